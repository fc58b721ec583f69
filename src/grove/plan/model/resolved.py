"""ResolvedSet: everything that a set's children are built from."""

import itertools
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from datetime import timedelta
from functools import cached_property
from typing import Self

from grove.api import kinds, labels, names
from grove.api.disruption import DisruptionBudget
from grove.api.meta import Object, ObjectMeta, Owner
from grove.api.podclique import PodClique, RetentionPolicy
from grove.api.podcliqueset import (
    CliqueTemplate,
    GroupTemplate,
    PodCliqueSet,
    PodCliqueSetStatus,
    RevisionData,
    SetTemplate,
    UpdateScope,
    UpdateType,
)
from grove.api.scalars import parse_duration
from grove.api.scalinggroup import PodCliqueScalingGroup
from grove.plan.core import fields, limits
from grove.plan.core.defaults import TERMINATION_DELAY
from grove.plan.core.indices import Indices
from grove.plan.core.keys import controller_uid, group_replica_of, set_replica_of
from grove.plan.core.layouts import Role, unit_version
from grove.plan.core.pace import RollingUpdateParams, rolling_update_params
from grove.plan.model.accepted import AcceptedTemplate
from grove.plan.model.feature import Feature, Scope
from grove.plan.model.layout import Layout, Recorded, RecordedLayouts, read_layouts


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
    has_been_ready: bool = False
    """With its present spec. A component that is missing or new then has been deleted."""
    known_features: Sequence[Feature] = ()
    default_budget: DisruptionBudget | None = None
    recorded_good: Mapping[str, str] = field(default_factory=dict)
    """By component, the last generation hash that has served, for when statuses do not say."""
    lost_levels: frozenset[str] = frozenset()
    """The topology levels that the set requires, and that its binding lacks."""
    layouts: RecordedLayouts | None = None
    """None if every replica has the newest layout, and every new one gets it."""
    seen_from: tuple["ResolvedSet", Layout] | None = None
    """Set on the result of `at`: the whole set, and the layout of the replica."""

    @classmethod
    def of(
        cls,
        pcs: PodCliqueSet,
        revision: RevisionData,
        *earlier: RevisionData,
        features: Sequence[Feature] = (),
        default_budget: DisruptionBudget | None = None,
    ) -> Self:
        """Combines a set with its revisions, newest first. The set's own template is not read.

        The indices have no holes. `scale_in.with_chosen_replicas` gives those of a running set.
        """
        strategy, status = pcs.strategy, pcs.status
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
            default_budget=default_budget,
        ).with_status(status)

    def with_status(self, status: PodCliqueSetStatus) -> Self:
        updating = status.update_progress.currently_updating if status.update_progress else []
        replica = updating[0].replica_index if updating else None
        settled = status.settled_generation_hash
        ready = status.ready_generation == self.metadata.generation
        known = self.updating_replica, self.settled_hash, self.has_been_ready
        if (replica, settled, ready) == known:
            return self
        return replace(self, updating_replica=replica, settled_hash=settled, has_been_ready=ready)

    def with_layouts(self, children_on: Callable[[str | None], Iterable[Object]]) -> Self:
        """`children_on` gives the groups and standalone cliques that record a layout hash."""

        def own(hash_: str | None) -> Iterable[Object]:
            """Orphans count, since the set adopts them."""
            children = (c for c in children_on(hash_) if not c.metadata.terminating)
            return [c for c in children if controller_uid(c) in (None, self.metadata.uid)]

        known = {r.layout_hash for r in self.earlier} - {self.revision.layout_hash}
        may_start_old = (self.paused or self.held_replicas) and self.settled.layout_hash in known
        if not (may_start_old or any(map(own, known))):
            return self
        return replace(self, layouts=read_layouts(self.history, own))

    def at(self, replica: int) -> "ResolvedSet":
        """The set as one replica has it: with that replica's layout."""
        if self.layouts is None:
            return self
        whole = self.seen_from[0] if self.seen_from else self
        recorded, newest = self.layouts.behind.get(replica), self.revision.layout_hash
        if recorded is None:
            is_new = replica not in self.layouts.current
            recorded = Recorded(whole._layout_of_new(replica) if is_new else newest)
        if self.takes_layout(replica):
            recorded = recorded._replace(hash=newest)
        if recorded not in whole._by_layout:
            layout = Layout.of(recorded, self.history)
            whole._by_layout[recorded] = replace(whole, seen_from=(whole, layout))
        return whole._by_layout[recorded]

    def _layout_of_new(self, replica: int) -> str | None:
        """A new replica gets the newest layout if another has got it, or none has an old one."""
        assert self.layouts is not None
        is_tried = not (self.layouts.behind and self.layouts.current <= {self.updating_replica})
        is_held = self.paused or replica < self.partition
        return (self.revision if is_tried and not is_held else self.settled).layout_hash

    @cached_property
    def _by_layout(self) -> dict[Recorded, "ResolvedSet"]:
        return {}

    @cached_property
    def layout(self) -> Layout:
        return self.seen_from[1] if self.seen_from else Layout(self.revision, self.revision)

    @cached_property
    def has_other_layouts(self) -> bool:
        return any(r.layout_hash != self.revision.layout_hash for r in self.earlier)

    def is_retiring(self, component: CliqueTemplate | GroupTemplate) -> bool:
        """Whether an edit has removed a component that this replica still has."""
        return bool(self.layout.retiring) and Role.of(component) in self.layout.retiring

    @property
    def history(self) -> tuple[RevisionData, ...]:
        """All revisions, newest first."""
        return self.revision, *self.earlier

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
        return self.layout.template

    @property
    def groups(self) -> list[GroupTemplate]:
        return self.layout.groups

    @cached_property
    def accepted(self) -> AcceptedTemplate:
        return replace(
            AcceptedTemplate.stored(self.metadata, self.revision), template=self.template
        )

    @cached_property
    def features(self) -> list[Feature]:
        """The features that the set uses, in any template that pods may be built from."""
        templates = self.revision.template, *(self.scope.earlier if self.has_other_layouts else ())
        in_use = [replace(self.accepted, template=template) for template in templates]
        return [feature for feature in self.known_features if any(map(feature.is_used_by, in_use))]

    @cached_property
    def scope(self) -> Scope:
        settled = self.settled_hash == self.revision.generation_hash and self.layouts is None
        settled &= not any(map(self.held_revision, self.components))
        return Scope(self.accepted, () if settled else tuple(r.template for r in self.earlier))

    @cached_property
    def template_bytes(self) -> int:
        """The size of the template's pod specs, as JSON."""
        return sum(len(clique.spec.compact_pod_spec) for clique in self.template.cliques)

    @cached_property
    def is_past_gang_limits(self) -> bool:
        """Whether the base gang is too large, which only an earlier release can have accepted."""
        return limits.base_gang(self.template).is_past_limits

    def most_pods(self, clique: CliqueTemplate) -> int:
        """The size that one PodClique may be scaled to."""
        if (key := (False, clique.name, clique.spec.replicas)) not in self._most:
            self._most[key] = limits.most_clique_replicas(self.template, self.replicas, clique)
        return self._most[key]

    def most_replicas(self, group: GroupTemplate) -> int:
        """The size that one group may be scaled to."""
        if (key := (True, group.name, group.replicas)) not in self._most:
            self._most[key] = limits.most_group_replicas(self.template, self.replicas, group)
        return self._most[key]

    @cached_property
    def _most(self) -> dict[tuple[bool, str, int], int]:
        return {}

    @cached_property
    def cliques(self) -> dict[str, CliqueTemplate]:
        return {clique.name: clique for clique in self.template.cliques}

    @property
    def group_of(self) -> dict[str, GroupTemplate]:
        """The group of each clique that is in one."""
        return self.layout.group_of

    @property
    def standalone(self) -> list[CliqueTemplate]:
        return self.layout.standalone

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
        strategy = self.strategy, self.replaces_all, self.paused, self.partition, self.lost_levels
        return self.metadata.uid, self.metadata.labels, annotations, strategy, self.revision

    def child_labels(self, replica: int, component: str) -> dict[str, str]:
        own = {labels.COMPONENT: component, labels.SET_REPLICA: str(replica)}
        return labels.of_set(self.name) | own

    def group_named(self, replica: int, object_name: str) -> GroupTemplate | None:
        for group in self.at(replica).groups:
            if names.child(self.name, replica, group.name) == object_name:
                return group
        return None

    def template_of(self, clique: Object) -> CliqueTemplate | None:
        parent = group_replica_of(clique) or set_replica_of(clique)
        if parent is None:
            return None
        name = parent.template_name(clique.metadata.name)
        if not (self.has_other_layouts and (replica := set_replica_of(clique))):
            return self.cliques.get(name)
        own = self.at(replica.number)
        candidates = own.standalone
        if parent != replica and (group := own.group_named(replica.number, parent.parent)):
            # A group replica keeps a member that an edit has removed, until it is replaced.
            revision = self.revision_with(name, clique.metadata.labels.get(labels.TEMPLATE_HASH))
            earlier = revision.template.cliques if revision else []
            candidates = [*own.layout.cliques_of(group), *earlier]
        return next((template for template in candidates if template.name == name), None)

    @cached_property
    def termination_delay(self) -> timedelta:
        return parse_duration(self.template.termination_delay or TERMINATION_DELAY)

    # Versions of pod templates.

    @property
    def settled(self) -> RevisionData:
        """The last revision that all replicas had reached, if it fits this replica's layout."""
        found = (r for r in self.earlier if r.generation_hash == self.settled_hash)
        settled, own = next(found, self.revision), self.layout.revision
        return own if self.layout.is_behind and settled.layout_hash != own.layout_hash else settled

    def revision_named(self, generation_hash: str | None) -> RevisionData | None:
        return next((r for r in self.history if r.generation_hash == generation_hash), None)

    def revision_with(self, template: str, hash_: str | None) -> RevisionData | None:
        """The newest revision in which a clique's pod template has this hash."""
        hash_ = self.own_hash(template, hash_)
        for revision in self.history:
            if hash_ and revision.pod_template_hashes.get(template) == hash_:
                return revision
        return None

    def is_newest(self, template: str, obj: Object) -> bool:
        """Whether a PodClique or pod of this template has its newest pod template."""
        hash_ = self.own_hash(template, obj.metadata.labels.get(labels.TEMPLATE_HASH))
        return hash_ is not None and hash_ == self.revision.pod_template_hashes.get(template)

    def own_hash(self, template: str, hash_: str | None) -> str | None:
        """The hash that an alias from a takeover stands for, or else the hash itself."""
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
        """Whether a pause, the partition or its layout keeps the newest template from a replica."""
        return self.paused or replica < self.partition or self.at(replica).layout.is_behind

    @property
    def keeps_an_old_template(self) -> bool:
        """Whether a pause or the partition keeps the newest template from some replica."""
        return self.paused or self.indices.lowest < self.partition

    def takes_layout(self, replica: int) -> bool:
        """Whether it is a replica's turn to get the newest layout, under any strategy."""
        return self._has_turn(replica) and not self.paused

    def _has_turn(self, replica: int) -> bool:
        in_range = self.partition <= replica and replica in self.indices
        return in_range and replica == self.updating_replica

    def is_updating(self, replica: int) -> bool:
        """Whether the update has reached this set replica, even if it is paused."""
        return self.rolls and self._has_turn(replica)

    def rolling_update_params(
        self, component: CliqueTemplate | GroupTemplate, live: PodClique | PodCliqueScalingGroup
    ) -> RollingUpdateParams:
        """A partition holds nothing back after a revert."""
        params = rolling_update_params(component, self.strategy, live.spec.replicas)
        if params.partition and self.held_revision(component) is None:
            return params._replace(partition=0)
        return params

    @cached_property
    def surges(self) -> bool:
        """Whether any component may have extra units."""
        return any(map(self.may_surge, self.components))

    def may_surge(self, component: CliqueTemplate | GroupTemplate) -> bool:
        """Whether an update or a move may give a component extra units."""
        pace = component.rolling_update
        own = rf"{re.escape(self.name)}-[0-9]+-{re.escape(component.name)}-"
        may_move = self.budget_of(component) or any(re.match(own, p) for p in self.pods_to_move)
        return bool(may_move or (pace and pace.max_surge))

    def held_revision(self, component: CliqueTemplate | GroupTemplate) -> RevisionData | None:
        """The revision that `rollingUpdate.partition` keeps units on, unless that is the newest."""
        held = self.revision.held.get(str(Role.of(component))) if self.revision.held else None
        if (key := (held, Role.of(component))) not in self._held:
            self._held[key] = self.if_outdated(component, self.revision_named(held))
        return self._held[key]

    @cached_property
    def _held(self) -> dict[tuple[str | None, Role], RevisionData | None]:
        return {}

    def is_held(
        self, component: CliqueTemplate | GroupTemplate, template: str, obj: Object
    ) -> bool:
        """Whether a PodClique or pod of a component has the pod template of its `held_revision`."""
        held, hash_ = self.held_revision(component), obj.metadata.labels.get(labels.TEMPLATE_HASH)
        return held is not None and held.pod_template_hashes.get(template) == self.own_hash(
            template, hash_
        )

    def if_outdated(
        self, component: CliqueTemplate | GroupTemplate, revision: RevisionData | None
    ) -> RevisionData | None:
        """The revision, if it has the component with other pod templates than the newest."""
        if revision is None or revision is self.revision:
            return None
        same = None, unit_version(self.revision, component)
        return None if unit_version(revision, component) in same else revision

    # Volume claims.

    @property
    def has_volume_claims(self) -> bool:
        return bool(self.groups_with_claims)

    @cached_property
    def groups_with_claims(self) -> set[str | None]:
        """The groups with volume claims in any revision. None stands for standalone cliques."""
        templates = (revision.template for revision in self.history)
        cliques = (entry for t in templates for entry in fields.templates_by_place(t).items())
        return {place.group for place, clique in cliques if clique.spec.volume_claim_templates}

    @cached_property
    def retention_policies(self) -> dict[fields.Place, RetentionPolicy]:
        """The newest apply to all claims at once, whichever template their pods have."""
        return fields.retention_policies(self.revision.template)

    # Disruptions.

    def budget_of(self, component: CliqueTemplate | GroupTemplate) -> DisruptionBudget | None:
        return component.disruption_budget or self.default_budget

    @cached_property
    def has_budgets(self) -> bool:
        return any(map(self.budget_of, self.components))

    @cached_property
    def pods_to_move(self) -> frozenset[str]:
        return pods_to_move(self.metadata.annotations)


def pods_to_move(annotations: Mapping[str, str]) -> frozenset[str]:
    """The names of the pods whose units a user has asked to move, from the set's annotations."""
    return frozenset(annotations.get(labels.MOVE, "").replace(",", " ").split())


def replaces_all(pcs: PodCliqueSet) -> bool:
    strategy = pcs.strategy
    is_coherent = strategy.type is UpdateType.COHERENT
    return is_coherent and strategy.update_scope is UpdateScope.ALL_COMPONENTS


def _inheritable(metadata: dict[str, str]) -> dict[str, str]:
    """The keys that PodGangs inherit. Without webhooks, a set can have more than the limit."""
    return {
        key: value
        for key, value in itertools.islice(metadata.items(), limits.MAX_LABELS)
        if not key.startswith("grove.io/") and key != labels.LAST_APPLIED
    }
