"""The levels of a set, from the whole down to one pod."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

from grove.api import kinds, labels, names
from grove.api.kinds import Kind
from grove.api.podcliqueset import CliqueTemplate, GroupTemplate, SetTemplate
from grove.plan.core.fields import Level
from grove.plan.model.accepted import AcceptedTemplate


@dataclass(frozen=True)
class Scope:
    """A set, a group or a clique, or one of its replicas. Those of a clique are its pods."""

    accepted: AcceptedTemplate
    earlier: tuple[SetTemplate, ...] = ()
    """Other templates of the set that pods may still be built from."""
    replica: int | None = None
    group: GroupTemplate | None = None
    group_replica: int | None = None
    clique: CliqueTemplate | None = None
    pod: int | None = None
    idle: bool = False
    """It is a clique that is scaled to zero."""

    @property
    def kind(self) -> Kind:
        return kinds.CLIQUE if self.clique else kinds.GROUP if self.group else kinds.SET

    @property
    def level(self) -> Level:
        return self.clique or self.group or self.accepted.template

    @property
    def index(self) -> int | None:
        """None for the object as a whole."""
        return self.pod if self.clique else self.group_replica if self.group else self.replica

    @property
    def name(self) -> str:
        """Of the set, the group or the clique."""
        name = self.accepted.metadata.name
        if self.group:
            name = names.child(name, self.replica or 0, self.group.name)
        if self.clique:
            index = self.group_replica if self.group else self.replica
            name = names.child(name, index or 0, self.clique.name)
        return name

    @property
    def labels(self) -> dict[str, str]:
        """The fewest that lead back here."""
        holder, index = _LABELS[self.kind]
        numbered = {} if self.index is None else {index: str(self.index)}
        return labels.of_set(self.accepted.metadata.name) | {holder: self.name} | numbered

    def at(self, index: int | None) -> "Scope":
        """One replica of the same object, or with None the whole of it."""
        if self.clique:
            return replace(self, pod=index)
        return replace(self, group_replica=index) if self.group else replace(self, replica=index)

    def and_enclosing(self) -> Iterator["Scope"]:
        """From the outside in."""
        if self.index is not None:
            yield from self.at(None).and_enclosing()
        elif self.clique:
            yield from replace(self, clique=None, idle=False).and_enclosing()
        elif self.group:
            yield from replace(self, group=None).and_enclosing()
        yield self


_LABELS = {
    kinds.SET: (labels.PART_OF, labels.SET_REPLICA),
    kinds.GROUP: (labels.GROUP, labels.GROUP_REPLICA),
    kinds.CLIQUE: (labels.CLIQUE, labels.POD_INDEX),
}
