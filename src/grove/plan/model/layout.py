"""The layout that one set replica has: its components, with those that an edit has removed.

An edit of the layout reaches one set replica at a time. Each group and standalone clique records
the layout that it belongs to, so a replica's layout can be read from its children."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple, TypeVar

from grove.api import labels
from grove.api.base import Model
from grove.api.meta import Object
from grove.api.podcliqueset import CliqueTemplate, GroupTemplate, RevisionData, SetTemplate
from grove.api.scalinggroup import PodCliqueScalingGroup
from grove.plan.core.keys import direct_replica_of
from grove.plan.core.layouts import Role, clique_names_of, components_of

M = TypeVar("M", bound=Model)

_BUDGETS = "rolling_update", "disruption_budget"


def recorded_layout(child: Object) -> str | None:
    return child.metadata.annotations.get(labels.LAYOUT)


class Recorded(NamedTuple):
    """What the children of a set replica record, if some are not on the newest layout."""

    hash: str | None
    """The latest layout among them."""
    behind: frozenset[tuple[Role, str | None]] = frozenset()
    """Those that are not on the newest layout, each with its own."""


class RecordedLayouts(NamedTuple):
    behind: Mapping[int, Recorded]
    current: frozenset[int]
    """The replicas whose children are all on the newest layout."""


def read_layouts(
    history: Sequence[RevisionData], children_on: Callable[[str | None], Iterable[Object]]
) -> RecordedLayouts:
    """`history` is newest first. `children_on` gives the set's own children with a record."""
    latest: dict[int, str | None] = {}
    behind: dict[int, set[tuple[Role, str | None]]] = {}
    for hash_, revision in {revision.layout_hash: revision for revision in history}.items():
        roles = components_of(revision.template)
        for child in children_on(hash_):
            replica = direct_replica_of(child)
            name = replica.template_name(child.metadata.name) if replica else ""
            role = Role(isinstance(child, PodCliqueScalingGroup), name)
            if replica and role in roles:  # Otherwise someone has edited the record.
                latest.setdefault(replica.number, hash_)
                if hash_ != history[0].layout_hash:
                    behind.setdefault(replica.number, set()).add((role, hash_))
    found = {number: Recorded(latest[number], frozenset(own)) for number, own in behind.items()}
    return RecordedLayouts(found, frozenset(latest.keys() - behind.keys()))


@dataclass(frozen=True)
class Layout:
    revision: RevisionData
    """The latest revision with this layout."""
    newest: RevisionData
    """Sizes and other settings that restart no pod are the newest in every layout."""
    retiring: Mapping[Role, RevisionData] = field(default_factory=dict)
    """The components that the layout lacks and the replica still has, with their revisions."""

    @classmethod
    def of(cls, recorded: Recorded, history: Sequence[RevisionData]) -> "Layout":
        by_hash = {revision.layout_hash: revision for revision in reversed(history)}
        revision = by_hash[recorded.hash]
        staying = components_of(revision.template)
        retiring = {
            role: by_hash[hash_]
            for role, hash_ in sorted(recorded.behind, key=lambda entry: entry[0])
            if role not in staying
        }
        return cls(revision, history[0], retiring)

    @property
    def is_behind(self) -> bool:
        return self.revision is not self.newest

    def source_of(self, component: CliqueTemplate | GroupTemplate) -> RevisionData:
        """The revision that describes a component."""
        return self.retiring.get(Role.of(component), self.revision)

    def record(self, component: CliqueTemplate | GroupTemplate) -> dict[str, str]:
        """The annotation for a component's object. The set's first layout needs none."""
        hash_ = self.source_of(component).layout_hash
        return {labels.LAYOUT: hash_} if hash_ else {}

    @cached_property
    def staying(self) -> SetTemplate:
        """The template without the retiring components."""
        own = self.revision.template
        return _with_settings(own, self.newest.template) if self.is_behind else own

    @cached_property
    def template(self) -> SetTemplate:
        """With the retiring components. Of two cliques with one name, it has the one that stays."""
        if not self.retiring:
            return self.staying
        cliques = {clique.name: clique for clique in self.staying.cliques}
        for component in self._retiring:
            for clique in self.cliques_of(component):
                cliques.setdefault(clique.name, clique)
        update = {"cliques": list(cliques.values()), "pod_clique_scaling_groups": self.groups}
        return self.staying.model_copy(update=update)

    @cached_property
    def standalone(self) -> list[CliqueTemplate]:
        components = (*components_of(self.staying).values(), *self._retiring)
        return [component for component in components if isinstance(component, CliqueTemplate)]

    @cached_property
    def groups(self) -> list[GroupTemplate]:
        retiring = (c for c in self._retiring if isinstance(c, GroupTemplate))
        return [*retiring, *self.staying.pod_clique_scaling_groups]

    @cached_property
    def group_of(self) -> dict[str, GroupTemplate]:
        alone = {
            c.name for c in components_of(self.staying).values() if isinstance(c, CliqueTemplate)
        }
        return {n: g for n, g in self.template.groups_by_member().items() if n not in alone}

    def cliques_of(self, component: CliqueTemplate | GroupTemplate) -> list[CliqueTemplate]:
        """A group's members in the order of their ranks, or a standalone clique itself."""
        if (role := Role.of(component)) not in self._cliques_of:
            source = self.retiring[role].template if role in self.retiring else self.staying
            cliques = {clique.name: clique for clique in source.cliques}
            self._cliques_of[role] = [cliques[name] for name in clique_names_of(component)]
        return self._cliques_of[role]

    @cached_property
    def _cliques_of(self) -> dict[Role, list[CliqueTemplate]]:
        return {}

    @cached_property
    def _retiring(self) -> list[CliqueTemplate | GroupTemplate]:
        return [components_of(source.template)[role] for role, source in self.retiring.items()]


def _with_settings(template: SetTemplate, newest: SetTemplate) -> SetTemplate:
    latest, members = components_of(newest), template.groups_by_member()

    def clique(own: CliqueTemplate) -> CliqueTemplate:
        other = None if own.name in members else latest.get(Role.of(own))
        if other is None:
            return own
        spec = _taking(own.spec, other.sizes, "replicas", "auto_scaling_config")
        return _taking(own, other, *_BUDGETS).model_copy(update={"spec": spec})

    def group(own: GroupTemplate) -> GroupTemplate:
        fields = "replicas", "scale_config", "recovery_policy", "annotations", *_BUDGETS
        return _taking(own, latest.get(Role.of(own), own), *fields)

    groups = list(map(group, template.pod_clique_scaling_groups))
    update = {"cliques": list(map(clique, template.cliques)), "pod_clique_scaling_groups": groups}
    resized = template.model_copy(update=update)
    return _taking(resized, newest, "termination_delay", "headless_service_config")


def _taking(own: M, other: Model, *fields: str) -> M:
    return own.model_copy(update={name: getattr(other, name) for name in fields})
