"""What Grove stores in a ControllerRevision: one accepted template of a set."""

from pydantic import Field

from grove.api.base import Model, Strings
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
    aliases: dict[str, dict[str, str]] = Field({}, exclude_if=lambda value: not value)
    """For each clique, further hashes under which a pod template was adopted, and its own."""
    gang_names: Strings = {}
    """The names of adopted gangs, by the names that Grove would have given them."""
    fixed_annotations: Strings = {}
    """Those of the set's own annotations that pods are built from."""


class Revision(Model):
    metadata: ObjectMeta
    revision: int
    data: RevisionData
