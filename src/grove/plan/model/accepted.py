"""What a set asks for, and each scheduler's share of it."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Self

from grove.api import labels, names
from grove.api.meta import ObjectMeta
from grove.api.podcliqueset import CliqueTemplate, GroupTemplate, RevisionData, SetTemplate
from grove.plan.core import fields


@dataclass(frozen=True)
class SchedulerSubset:
    """The part of a set that one scheduler places. Components come with their field paths.

    Admission and reconciliation give a backend this same view, so they cannot disagree.
    """

    scheduler: str
    metadata: ObjectMeta
    template: SetTemplate
    """Whole: read only its own fields, not its lists of components."""
    cliques: Sequence[tuple[str, CliqueTemplate]]
    groups: Sequence[tuple[str, GroupTemplate]]
    """Those that have a member among `cliques`."""

    @property
    def disjoint(self) -> bool:
        """Whether other schedulers have a share too."""
        return len(self.cliques) < len(self.template.cliques)

    @cached_property
    def group_of(self) -> dict[str, GroupTemplate]:
        """By the name of a member."""
        return {name: group for _, group in self.groups for name in group.clique_names}

    @property
    def labelled(self) -> list[tuple[str, ObjectMeta | CliqueTemplate]]:
        """What has labels and annotations: the set, then these cliques."""
        return [("metadata", self.metadata), *self.cliques]

    def gang_name(self, whole: str) -> str:
        return names.gang_part(whole, self.scheduler) if self.disjoint else whole

    def topology_constraints(self) -> Iterator[str]:
        """The paths of those that cover only these cliques."""
        own = {clique.name for _, clique in self.cliques}
        parts: list[tuple[str, fields.Level]] = (
            [] if self.disjoint else [(fields.TEMPLATE, self.template)]
        )
        parts += (
            entry
            for entry in self.groups
            if own.issuperset(entry[1].clique_names) or not self.disjoint
        )
        parts += self.cliques
        return (f"{path}.topologyConstraint" for path, part in parts if part.topology_constraint)


@dataclass(frozen=True)
class AcceptedTemplate:
    metadata: ObjectMeta
    template: SetTemplate
    """With defaults filled in."""
    default_scheduler: str
    """The operator's default when it first saw the set. A later default must not move its pods."""
    stored_annotations: Mapping[str, str] | None = None

    @classmethod
    def stored(cls, metadata: ObjectMeta, revision: RevisionData) -> Self:
        return cls(
            metadata, revision.template, revision.default_scheduler, revision.fixed_annotations
        )

    @property
    def fixed_annotations(self) -> Mapping[str, str]:
        """As they were accepted, if this comes from a revision."""
        if self.stored_annotations is not None:
            return self.stored_annotations
        return {
            key: value for key, value in self.metadata.annotations.items() if key in labels.FIXED
        }

    def scheduler_of(self, clique: CliqueTemplate) -> str:
        return self._schedulers[clique.name]

    @cached_property
    def _schedulers(self) -> dict[str, str]:
        """Kept by clique, since reading a pod spec parses it."""
        named = ((c.name, c.spec.pod_spec.get("schedulerName")) for c in self.template.cliques)
        return {name: str(scheduler or self.default_scheduler) for name, scheduler in named}

    @cached_property
    def subsets(self) -> dict[str, SchedulerSubset]:
        """In the order of the schedulers' names."""
        schedulers = sorted(set(map(self.scheduler_of, self.template.cliques)))
        return {scheduler: self._subset(scheduler) for scheduler in schedulers}

    def _subset(self, scheduler: str) -> SchedulerSubset:
        cliques = [e for e in fields.cliques(self.template) if self.scheduler_of(e[1]) == scheduler]
        own = {clique.name for _, clique in cliques}
        groups = [e for e in fields.groups(self.template) if own.intersection(e[1].clique_names)]
        return SchedulerSubset(scheduler, self.metadata, self.template, cliques, groups)
