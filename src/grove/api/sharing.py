"""Resource claims that several pods of a set share."""

from typing import Literal

from pydantic import Field

from grove.api.base import Compact, Items, Manifest, Model


class ClaimTemplate(Model):
    """A claim template that `resourceSharing` entries of this set can name."""

    name: str
    """Unique within the set."""
    compact_template_spec: Compact = Field(alias="templateSpec")
    """The claim to create, as in `kubectl explain resourceclaimtemplate.spec`."""

    @property
    def template_spec(self) -> Manifest:
        return self.compact_template_spec.manifest()


class Sharing(Model):
    """A ResourceClaim made from a template and shared by pods."""

    name: str
    """An entry of `resourceClaimTemplates`, or else a ResourceClaimTemplate object."""
    namespace: str | None = None
    """Where the ResourceClaimTemplate object is. Defaults to the set's namespace."""
    scope: Literal["AllReplicas", "PerReplica"]
    """One claim for all replicas at this level, or one for each."""


class CliqueFilter(Model):
    """Limits a claim to some pods. Without it every pod gets the claim."""

    child_clique_names: Items[str] = []
    """The cliques whose pods get the claim."""


class ChildFilter(CliqueFilter):
    """Limits a claim to some pods. Without it every pod gets the claim."""

    child_scaling_group_names: Items[str] = []
    """The scaling groups whose pods get the claim."""


class GroupSharing(Sharing):
    """A ResourceClaim shared by the pods of a scaling group."""

    filter: CliqueFilter | None = None


class SetSharing(Sharing):
    """A ResourceClaim shared by the pods of a set."""

    filter: ChildFilter | None = None
