"""What a set's children are built from, and where each of them belongs."""

from dataclasses import dataclass
from functools import cached_property, partial
from typing import NamedTuple, Self

from grove.api import kinds, labels, names
from grove.api.meta import Object, ObjectMeta, Owner
from grove.api.podcliqueset import (
    CliqueTemplate,
    GroupTemplate,
    PodCliqueSet,
    SetTemplate,
    UpdateStrategy,
    UpdateType,
)
from grove.api.revision import RevisionData
from grove.plan import limits
from grove.plan.intent import Intent


class Replica(NamedTuple):
    """One replica of a set or of a scaling group."""

    namespace: str
    parent: str
    number: int

    def __str__(self) -> str:
        return f"{self.namespace}/{self.parent}[{self.number}]"


def set_replica_of(obj: Object) -> Replica | None:
    return _replica_of(obj.metadata, labels.PART_OF, labels.SET_REPLICA)


def group_replica_of(obj: Object) -> Replica | None:
    return _replica_of(obj.metadata, labels.GROUP, labels.GROUP_REPLICA)


def _replica_of(metadata: ObjectMeta, parent_label: str, index_label: str) -> Replica | None:
    parent = metadata.labels.get(parent_label)
    index = labels.parse_index(metadata.labels.get(index_label))
    return None if parent is None or index is None else Replica(metadata.namespace, parent, index)


@dataclass(frozen=True)
class Blueprint:
    """A set's last accepted template, with the set's present size, strategy and metadata."""

    metadata: ObjectMeta
    replicas: int
    strategy: UpdateType
    revision: RevisionData

    @classmethod
    def of(cls, pcs: PodCliqueSet, revision: RevisionData) -> Self:
        strategy = pcs.spec.update_strategy or UpdateStrategy()
        most = limits.most_set_replicas(revision.template)
        replicas = limits.held(pcs.spec.replicas, most, pcs.status.replicas)
        return cls(pcs.metadata, replicas, strategy.type, revision)

    @property
    def name(self) -> str:
        return self.metadata.name

    @property
    def owner(self) -> Owner:
        return Owner(kinds.SET, self.metadata)

    @property
    def template(self) -> SetTemplate:
        return self.revision.template

    @property
    def groups(self) -> list[GroupTemplate]:
        return self.template.pod_clique_scaling_groups

    @cached_property
    def intent(self) -> Intent:
        return Intent(self.metadata, self.template, self.revision.default_scheduler)

    @cached_property
    def most_pods(self) -> dict[str, int]:
        """By template, the size that one PodClique may be scaled to."""
        most = partial(limits.most_clique_replicas, self.template, self.replicas)
        return {clique.name: most(clique) for clique in self.template.cliques}

    @cached_property
    def most_replicas(self) -> dict[str, int]:
        """By template, the size that one group may be scaled to."""
        most = partial(limits.most_group_replicas, self.template, self.replicas)
        return {group.name: most(group) for group in self.groups}

    @cached_property
    def cliques(self) -> dict[str, CliqueTemplate]:
        return {clique.name: clique for clique in self.template.cliques}

    @cached_property
    def group_of(self) -> dict[str, GroupTemplate]:
        """The group of each clique that is in one."""
        return {name: group for group in self.groups for name in group.clique_names}

    @cached_property
    def standalone(self) -> list[CliqueTemplate]:
        return [clique for clique in self.template.cliques if clique.name not in self.group_of]

    @cached_property
    def gang_labels(self) -> dict[str, str]:
        return _mirrored(self.metadata.labels)

    @cached_property
    def gang_annotations(self) -> dict[str, str]:
        return _mirrored(self.metadata.annotations)

    def builds_like(self, other: "Blueprint") -> bool:
        """Whether a replica that exists under both is the same under both."""
        return self._essence() == other._essence()

    def _essence(self) -> tuple[object, ...]:
        annotations = self.metadata.annotations.copy()
        annotations.pop(labels.LAST_APPLIED, None)
        return self.metadata.uid, self.metadata.labels, annotations, self.strategy, self.revision

    def child_labels(self, replica: int, component: str) -> dict[str, str]:
        return labels.of_set(self.name) | {
            labels.COMPONENT: component,
            labels.SET_REPLICA: str(replica),
        }

    def group_named(self, replica: int, object_name: str) -> GroupTemplate | None:
        for group in self.groups:
            if names.child(self.name, replica, group.name) == object_name:
                return group
        return None

    def template_of(self, clique: Object) -> CliqueTemplate | None:
        parent = group_replica_of(clique) or set_replica_of(clique)
        if parent is None:
            return None
        prefix = names.child(parent.parent, parent.number, "")
        return self.cliques.get(clique.metadata.name.removeprefix(prefix))

    def template_hash_of(self, clique: Object) -> str | None:
        """The hash of the pod template that a PodClique should have."""
        template = self.template_of(clique)
        return self.revision.pod_template_hashes.get(template.name) if template else None


def _mirrored(metadata: dict[str, str]) -> dict[str, str]:
    return {
        key: value
        for key, value in metadata.items()
        if not key.startswith("grove.io/") and key != labels.LAST_APPLIED
    }
