"""ResolvedSet: everything that a set's children are built from."""

import itertools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from datetime import timedelta
from functools import cached_property, partial
from typing import Self

from grove.api import kinds, labels, names
from grove.api.meta import Object, ObjectMeta, Owner
from grove.api.podcliqueset import (
    CliqueTemplate,
    GroupTemplate,
    PodCliqueSet,
    PodCliqueSetStatus,
    RevisionData,
    SetTemplate,
    UpdateScope,
    UpdateStrategy,
    UpdateType,
)
from grove.api.scalars import parse_duration
from grove.plan.core import limits
from grove.plan.core.defaults import TERMINATION_DELAY
from grove.plan.core.indices import Indices
from grove.plan.core.keys import group_replica_of, set_replica_of
from grove.plan.core.pace import RollingUpdateParams, rolling_update_params
from grove.plan.model.accepted import AcceptedTemplate
from grove.plan.model.feature import Feature, Scope


@dataclass(frozen=True)
class ResolvedSet:
    """A set's last accepted template, with the set's present size, strategy and metadata."""

    metadata: ObjectMeta
    indices: Indices
    strategy: UpdateType
    revision: RevisionData
    earlier: Sequence[RevisionData] = ()
    """The older revisions, newest first."""
    replaces_all: bool = False
    """`updateStrategy.updateScope` is AllComponents."""
    paused: bool = False
    held_replicas: int = 0
    """`updateStrategy.partition`: how many of the lowest replicas keep their template."""
    updating_replica: int | None = None
    """The set replica that the stored status names as being updated."""
    settled_hash: str | None = None
    known_features: Sequence[Feature] = ()
    recorded_good: Mapping[str, str] = field(default_factory=dict)
    """By component, the last generation hash that has served, for when statuses do not say."""

    @classmethod
    def of(
        cls,
        pcs: PodCliqueSet,
        revision: RevisionData,
        *earlier: RevisionData,
        features: Sequence[Feature] = (),
    ) -> Self:
        """Combines a set with its revisions, newest first. The set's own template is not read.

        The indices have no holes. `scale_in.with_chosen_replicas` gives those of a running set.
        """
        strategy, status = pcs.spec.update_strategy or UpdateStrategy(), pcs.status
        most = limits.most_set_replicas(revision.template)
        return cls(
            pcs.metadata,
            Indices.below(limits.capped(pcs.spec.replicas, most, status.replicas)),
            strategy.type,
            revision,
            earlier,
            replaces_all=replaces_all(pcs),
            paused=pcs.paused,
            held_replicas=strategy.partition or 0,
            known_features=features,
        ).with_status(status)

    def with_status(self, status: PodCliqueSetStatus) -> Self:
        updating = status.update_progress.currently_updating if status.update_progress else []
        replica = updating[0].replica_index if updating else None
        settled = status.settled_generation_hash
        if (replica, settled) == (self.updating_replica, self.settled_hash):
            return self
        return replace(self, updating_replica=replica, settled_hash=settled)

    @property
    def name(self) -> str:
        return self.metadata.name

    @cached_property
    def replicas(self) -> int:
        return len(self.indices)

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
    def accepted(self) -> AcceptedTemplate:
        return AcceptedTemplate.stored(self.metadata, self.revision)

    @cached_property
    def features(self) -> list[Feature]:
        """The features that the set uses."""
        return [feature for feature in self.known_features if feature.is_used_by(self.accepted)]

    @cached_property
    def scope(self) -> Scope:
        settled = self.settled_hash == self.revision.generation_hash
        return Scope(self.accepted, () if settled else tuple(r.template for r in self.earlier))

    @cached_property
    def template_bytes(self) -> int:
        """The size of the template's pod specs, as JSON."""
        return sum(len(clique.spec.compact_pod_spec) for clique in self.template.cliques)

    @cached_property
    def is_past_gang_limits(self) -> bool:
        """Whether the base gang is too large, which only an earlier release can have accepted."""
        return limits.base_gang(self.template).is_past_limits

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
        return self.template.groups_by_member()

    @cached_property
    def standalone(self) -> list[CliqueTemplate]:
        return [clique for clique in self.template.cliques if clique.name not in self.group_of]

    @cached_property
    def components(self) -> list[CliqueTemplate | GroupTemplate]:
        return [*self.standalone, *self.groups]

    @cached_property
    def gang_labels(self) -> dict[str, str]:
        return _inheritable(self.metadata.labels)

    @cached_property
    def gang_annotations(self) -> dict[str, str]:
        return _inheritable(self.metadata.annotations)

    def builds_like(self, other: "ResolvedSet") -> bool:
        """Whether both would build the same objects for a replica that both have."""
        return self._build_inputs() == other._build_inputs()

    def _build_inputs(self) -> tuple[object, ...]:
        unread = labels.LAST_APPLIED, labels.ACCEPTED
        annotations = {k: v for k, v in self.metadata.annotations.items() if k not in unread}
        strategy = self.strategy, self.replaces_all, self.paused, self.partition
        return self.metadata.uid, self.metadata.labels, annotations, strategy, self.revision

    def child_labels(self, replica: int, component: str) -> dict[str, str]:
        own = {labels.COMPONENT: component, labels.SET_REPLICA: str(replica)}
        return labels.of_set(self.name) | own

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

    @cached_property
    def termination_delay(self) -> timedelta:
        return parse_duration(self.template.termination_delay or TERMINATION_DELAY)

    # Versions of pod templates.

    @property
    def settled(self) -> RevisionData:
        """The last revision that all replicas had reached."""
        found = (r for r in self.earlier if r.generation_hash == self.settled_hash)
        return next(found, self.revision)

    def revision_with(self, template: str, hash_: str | None) -> RevisionData | None:
        """The newest revision in which a clique's pod template has this hash."""
        hash_ = self._without_alias(template, hash_)
        for revision in (self.revision, *self.earlier):
            if revision.pod_template_hashes.get(template) == hash_:
                return revision
        return None

    def is_newest(self, template: str, obj: Object) -> bool:
        """Whether a PodClique or pod of this template has its newest pod template."""
        hash_ = self._without_alias(template, obj.metadata.labels.get(labels.TEMPLATE_HASH))
        return hash_ == self.revision.pod_template_hashes[template]

    def _without_alias(self, template: str, hash_: str | None) -> str | None:
        aliases = self.revision.aliases.get(template)
        return aliases.get(hash_, hash_) if aliases and hash_ else hash_

    # Updates.

    @cached_property
    def partition(self) -> int:
        """The lowest index that an update reaches. Holes below it hold nothing back."""
        held = self.indices.resized(min(self.held_replicas, self.replicas))
        return max(self.held_replicas, held.runs[-1].stop if held else 0)

    @property
    def rolls(self) -> bool:
        return self.strategy is not UpdateType.ON_DELETE

    def keeps_old_template(self, replica: int) -> bool:
        """Whether a pause or the partition keeps the newest template from a set replica."""
        return self.paused or replica < self.partition

    @property
    def keeps_an_old_template(self) -> bool:
        return self.keeps_old_template(self.indices.lowest)

    def is_updating(self, replica: int) -> bool:
        """Whether the update has reached this set replica, even if it is paused."""
        in_range = self.partition <= replica and replica in self.indices
        return self.rolls and in_range and replica == self.updating_replica

    def rolling_update_params(
        self, component: CliqueTemplate | GroupTemplate, size: int
    ) -> RollingUpdateParams:
        return rolling_update_params(component, self.strategy, size)

    @cached_property
    def surges(self) -> bool:
        """Whether any component has a `maxSurge`."""
        paces = (component.rolling_update for component in self.components)
        return any(pace and pace.max_surge for pace in paces)

    def held_revision(self, reached: str | None) -> RevisionData:
        """The revision that `rollingUpdate.partition` keeps units on.

        `reached` is the last generation hash that all units of the component had.
        """
        return next((r for r in self.earlier if r.generation_hash == reached), self.settled)


def replaces_all(pcs: PodCliqueSet) -> bool:
    strategy = pcs.spec.update_strategy or UpdateStrategy()
    is_coherent = strategy.type is UpdateType.COHERENT
    return is_coherent and strategy.update_scope is UpdateScope.ALL_COMPONENTS


def _inheritable(metadata: dict[str, str]) -> dict[str, str]:
    """The keys that PodGangs inherit. Without webhooks, a set can have more than the limit."""
    return {
        key: value
        for key, value in itertools.islice(metadata.items(), limits.MAX_LABELS)
        if not key.startswith("grove.io/") and key != labels.LAST_APPLIED
    }
