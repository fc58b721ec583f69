"""A set's accepted template, and the subset of its cliques that each scheduler places."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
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
    """The whole set's template. Its lists of cliques and groups are not filtered."""
    cliques: Sequence[tuple[str, CliqueTemplate]]
    groups: Sequence[tuple[str, GroupTemplate]]
    """The groups that have a member among `cliques`."""

    @property
    def disjoint(self) -> bool:
        """Whether the set also uses other schedulers."""
        return len(self.cliques) < len(self.template.cliques)

    @cached_property
    def group_of(self) -> dict[str, GroupTemplate]:
        """The group of each clique that is in one, by the clique's name."""
        return {name: group for _, group in self.groups for name in group.clique_names}

    @property
    def labelled(self) -> list[tuple[str, ObjectMeta | CliqueTemplate]]:
        """The sources of labels and annotations: the set, then the subset's cliques."""
        return [("metadata", self.metadata), *self.cliques]

    def gang_name(self, whole: str) -> str:
        return names.gang_part(whole, self.scheduler) if self.disjoint else whole

    def topology_constraints(self) -> Iterator[str]:
        """The paths of the topology constraints that cover only this subset's cliques."""
        own = {clique.name for _, clique in self.cliques}
        whole = [] if self.disjoint else [(fields.TEMPLATE, self.template)]
        groups = [e for e in self.groups if not self.disjoint or own.issuperset(e[1].clique_names)]
        parts: list[tuple[str, fields.TemplateLevel]] = [*whole, *groups, *self.cliques]
        return (f"{path}.topologyConstraint" for path, part in parts if part.topology_constraint)


@dataclass(frozen=True)
class AcceptedTemplate:
    """A set's template with its defaults filled in, as validation sees and a revision stores it."""

    metadata: ObjectMeta
    template: SetTemplate
    default_scheduler: str
    """The operator's default when it first saw the set. A later default must not move its pods."""
    stored_annotations: Mapping[str, str] | None = None
    fallback_schedulers: Mapping[str, str] = field(default_factory=dict)
    """By the name of a clique that its own scheduler cannot place, the scheduler that does."""
    enrols_dra_gpus: bool = True

    @classmethod
    def stored(cls, metadata: ObjectMeta, revision: RevisionData) -> Self:
        return cls(
            metadata,
            revision.template,
            revision.default_scheduler,
            revision.fixed_annotations,
            revision.fallback_schedulers,
            revision.enrols_dra_gpus,
        )

    @property
    def fixed_annotations(self) -> Mapping[str, str]:
        """The set's immutable annotations. A revision has them as they were accepted."""
        if self.stored_annotations is not None:
            return self.stored_annotations
        return {k: v for k, v in self.metadata.annotations.items() if k in labels.FIXED}

    def scheduler_of(self, clique: CliqueTemplate) -> str:
        """The clique may be from an earlier template."""
        return self._schedulers.get(clique.name) or self._read_scheduler(clique)

    def _read_scheduler(self, clique: CliqueTemplate) -> str:
        return self.fallback_schedulers.get(clique.name) or self.named_scheduler(clique)

    def named_scheduler(self, clique: CliqueTemplate) -> str:
        """The scheduler that a clique asks for, which need not be the one that places it."""
        return str(clique.spec.pod_spec.get("schedulerName") or self.default_scheduler)

    @cached_property
    def _schedulers(self) -> dict[str, str]:
        """Each clique's scheduler. It is cached because reading a pod spec parses JSON."""
        return {clique.name: self._read_scheduler(clique) for clique in self.template.cliques}

    @cached_property
    def by_scheduler(self) -> dict[str, SchedulerSubset]:
        """Each scheduler's subset, in the order of the schedulers' names."""
        schedulers = sorted(set(map(self.scheduler_of, self.template.cliques)))
        return {scheduler: self._subset(scheduler) for scheduler in schedulers}

    def _subset(self, scheduler: str) -> SchedulerSubset:
        cliques = [e for e in fields.cliques(self.template) if self.scheduler_of(e[1]) == scheduler]
        own = {clique.name for _, clique in cliques}
        groups = [e for e in fields.groups(self.template) if own.intersection(e[1].clique_names)]
        return SchedulerSubset(scheduler, self.metadata, self.template, cliques, groups)
