"""What Grove stores in a ControllerRevision: one accepted template of a set."""

from grove.api.base import Model
from grove.api.config import DEFAULT_SCHEDULER
from grove.api.meta import ObjectMeta
from grove.api.podcliqueset import SetTemplate


class RevisionData(Model):
    template: SetTemplate
    """The template as it was written, with defaults filled in."""
    pod_template_hashes: dict[str, str]
    """The name of each clique's pod template. Stored, never recomputed, so that a release that
    hashes differently still recognises every pod."""
    generation_hash: str
    """The name of all pod templates together."""
    default_scheduler: str = DEFAULT_SCHEDULER
    """The scheduler of cliques that name none: the operator's default when it first saw the set."""


class Revision(Model):
    metadata: ObjectMeta
    revision: int
    data: RevisionData
