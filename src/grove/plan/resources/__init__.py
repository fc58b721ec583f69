"""Creates and deletes pod resources: the ResourceClaims and ComputeDomains that pods refer to.

Features say which resources each scope wants. A resource is created before its pods, and deleted
after the last of them has left."""

from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from datetime import datetime, timedelta
from functools import cached_property

from grove.api import kinds, labels
from grove.api.base import Manifest
from grove.api.core import Pod
from grove.api.kinds import Kind
from grove.api.meta import Object, ObjectMeta, Owner
from grove.api.podclique import PodClique
from grove.api.podcliqueset import PodCliqueSet, PodCliqueSetStatus
from grove.api.scalinggroup import PodCliqueScalingGroup
from grove.plan.core import conditions
from grove.plan.core.children import adoption, new_manifest, owned, without
from grove.plan.core.conditions import Blocker, ConditionUpdate, Reason, progressing
from grove.plan.core.keys import set_replica_of
from grove.plan.core.writes import (
    Create,
    Delete,
    Update,
    Write,
    earliest,
    finalizer_patch,
    finalizer_writes,
)
from grove.plan.model.accepted import AcceptedTemplate
from grove.plan.model.environment import Environment
from grove.plan.model.feature import Feature, PodResource, Scope, Source
from grove.plan.model.location import location_in, scope_of
from grove.plan.model.replicas import capped_clique, capped_group
from grove.plan.model.resolved import ResolvedSet

CliqueOrGroup = PodClique | PodCliqueScalingGroup

INDICES_AHEAD = 32

_OVERDUE = timedelta(minutes=5)
"""A pod that outlasts its grace period by this much is on a node that no longer answers."""


def indices_due(pods: Iterable[Pod], resources: Iterable[Object]) -> int:
    """A few indices beyond a clique's pods, so that refused pods leave no claims in bulk."""
    made = (labels.parse_index(each.metadata.labels.get(labels.POD_INDEX)) for each in resources)
    ahead = max((pod.index or 0 for pod in pods), default=0) + INDICES_AHEAD
    return max([ahead, *(index + 1 for index in made if index is not None)])


def kind_of(holder: CliqueOrGroup) -> Kind:
    return kinds.CLIQUE if isinstance(holder, PodClique) else kinds.GROUP


def is_orphaning(metadata: ObjectMeta) -> bool:
    """As after `kubectl delete --cascade=orphan`."""
    return "orphan" in metadata.finalizers


@dataclass(frozen=True)
class ScopeState:
    """A home as it is now."""

    kind: Kind
    number: int | None
    the_set: ObjectMeta | None
    resolved: ResolvedSet | None
    holder: CliqueOrGroup | None = None
    """The group or clique, if the home is in one and that exists."""
    governed: bool = True
    """Whether the set controls it."""
    indices: int | None = None
    """For a clique, how many pod indices get their pod resources yet. None means all."""

    @property
    def leaving(self) -> bool:
        return bool(self.the_set and self.the_set.terminating and not is_orphaning(self.the_set))

    def owner(self, feature: Feature) -> Owner | None:
        """None while it is not known what is wanted, as before an adoption. Nothing goes then."""
        known = self.resolved is not None and (self.holder is None or self.governed)
        if self.the_set is None or not (known or self.leaving):
            return None
        if self.holder is None or feature.finalizer:
            return Owner(kinds.SET, self.the_set)
        return Owner(kind_of(self.holder), self.holder.metadata)

    def wanted(self, feature: Feature) -> list[PodResource]:
        if self.resolved is None or feature not in self.resolved.features:
            return []
        return [each for scope in self._scopes(self.resolved) for each in feature.resources(scope)]

    def _scopes(self, resolved: ResolvedSet) -> list[Scope]:
        holder, number = self.holder, self.number
        if self.kind == kinds.SET:
            return (
                [resolved.scope.at(number)] if number is None or number < resolved.replicas else []
            )
        replica = set_replica_of(holder) if holder and self.governed else None
        if holder is None or replica is None or replica.number >= resolved.replicas:
            return []
        if isinstance(holder, PodClique):
            scope, size = scope_of(resolved, holder), capped_clique(resolved, holder).spec.replicas
            indices = range(size)[: self.indices]
            return [replace(scope, idle=not size), *map(scope.at, indices)] if scope else []
        location, size = (
            location_in(resolved, holder, 0),
            capped_group(resolved, holder).spec.replicas,
        )
        return (
            [location.scope().at(number)] if location and (number is None or number < size) else []
        )


@dataclass(frozen=True)
class ResourceSync:
    """One feature's pod resources at one home: those that are wanted, and those that there are."""

    feature: Feature
    owner: Owner | None
    wanted: Sequence[PodResource]
    live: Mapping[str, ObjectMeta]
    """By name, those that are labelled for the home or have a wanted name."""
    users: Callable[[str], Collection[Pod]] = field(default=lambda _: ())

    @cached_property
    def missing(self) -> list[PodResource]:
        """A foreign one counts: creating it fails, and so tells the user what is in the way."""
        return [each for each in self.wanted if not self._is_ours(self.live.get(each.name))]

    @property
    def lost(self) -> list[str]:
        """Those that someone has deleted. They are made again once they are gone."""
        found = (self.live.get(each.name) for each in self.wanted)
        return [each.name for each in found if each and each.terminating and self._is_ours(each)]

    def creations(self, templates: Mapping[Source, Manifest]) -> Iterator[Write]:
        for each in self.missing:
            given = each.template
            template = templates.get(given) if isinstance(given, Source) else given
            if self.owner and template is not None:
                yield Create(self.feature.kind, self._manifest(self.owner, each, template))

    def repairs(self) -> Iterator[Write]:
        kind, finalizer = self.feature.kind, self.feature.finalizer
        for each in self.wanted:
            live = self.live.get(each.name)
            if self.owner is None or live is None or live.terminating or not self._is_ours(live):
                continue
            if live.controller is None:
                yield adoption(self.owner, kind, live)
            elif lacking := dict(each.labels.items() - live.labels.items()):
                yield Update(kind, live, {"metadata": {"labels": lacking}})
            elif finalizer:
                yield from finalizer_writes(Owner(kind, live), finalizer)

    def removals(self, now: datetime) -> Iterator[Write]:
        kind, wanted = self.feature.kind, {each.name for each in self.wanted}
        for name, live in self.live.items():
            if live.terminating:
                # Its driver dismantles it regardless, so holding on would only block a new one.
                finalizer = self.feature.finalizer
                yield from finalizer_writes(Owner(kind, live), finalizer) if finalizer else ()
            elif name in wanted:
                yield from self._outdated_pods(live)
            elif self._owns(live) and not any(_uses(pod, now) for pod in self.users(name)):
                # Guarded, since it may have been orphaned on purpose.
                yield Delete(kind, live, if_unchanged=True)

    def requeue_at(self, now: datetime) -> datetime | None:
        unwanted = self.live.keys() - {each.name for each in self.wanted}
        deadlines = (p.metadata.deletion_timestamp for name in unwanted for p in self.users(name))
        return earliest(each + _OVERDUE for each in deadlines if each and now < each + _OVERDUE)

    def _outdated_pods(self, live: ObjectMeta) -> Iterator[Write]:
        for pod in self.users(live.name) if self.feature.outdates_pods and self._owns(live) else ():
            older = pod.metadata.creation_timestamp < live.creation_timestamp
            if older and pod.live and pod.status.phase == "Pending":
                yield Delete(kinds.POD, pod.metadata, if_unchanged=True)

    def _owns(self, live: ObjectMeta) -> bool:
        return self.owner is not None and live.controlled_by(self.owner.metadata)

    def _is_ours(self, live: ObjectMeta | None) -> bool:
        """Or a predecessor's, which is about to be collected, or an orphan of the same set."""
        if live is None or self.owner is None:
            return False
        if controller := live.controller:
            return (controller.kind, controller.name) == (
                self.owner.kind.kind,
                self.owner.metadata.name,
            )
        return live.labels.get(labels.PART_OF) == self.wanted[0].labels[labels.PART_OF]

    def _manifest(self, owner: Owner, resource: PodResource, template: Manifest) -> Manifest:
        given = template.get("metadata") or {}
        copied = without(given.get("labels") or {}, {*labels.PLACING, labels.SET_REPLICA})
        metadata = {
            "name": resource.name,
            "labels": copied | dict(resource.labels),
            "annotations": given.get("annotations"),
            "finalizers": list(filter(None, [self.feature.finalizer])),
        }
        return new_manifest(owner, self.feature.kind, metadata, spec=template.get("spec"))


def _uses(pod: Pod, now: datetime) -> bool:
    deadline = pod.metadata.deletion_timestamp
    return not pod.finished and (deadline is None or now < deadline + _OVERDUE)


def awaited(
    metadata: ObjectMeta,
    accepted: AcceptedTemplate | None,
    resources: Callable[[Kind], Iterable[Object]],
    environment: Environment,
) -> str | None:
    """What the set waits for if it is deleted. `resources` gives those with its labels."""
    for feature in () if is_orphaning(metadata) else environment.features:
        if feature.finalizer is None:
            continue
        # An empty cache is no proof that there are none.
        if (
            feature.kind in environment.cluster_info.unanswered
            and accepted
            and feature.is_used_by(accepted)
        ):
            return f"the API server to list {feature.kind.resource}"
        for each in (each.metadata for each in resources(feature.kind)):
            if each.controlled_by(metadata) and feature.finalizer in each.finalizers:
                return f"its pods to leave {feature.kind.kind} {each.name}"
    return None


def metadata_writes(pcs: PodCliqueSet, *, accepted: bool, would_wait: bool) -> list[Write]:
    """Keeps a live set's finalizer, and marks the set as one that has run.

    It is one write, since the finalizer is that mark on the sets of other releases.
    """
    patch = finalizer_patch(pcs.metadata, labels.SET_FINALIZER, wanted=would_wait)
    if (accepted or pcs.has_run) and labels.ACCEPTED not in pcs.metadata.annotations:
        patch["annotations"] = {labels.ACCEPTED: "true"}
    return [Update(kinds.SET, pcs.metadata, {"metadata": patch})] if patch else []


def teardown(the_set: Owner, holders: Iterable[CliqueOrGroup], *, waiting: bool) -> list[Write]:
    if not waiting:
        return finalizer_writes(the_set, labels.SET_FINALIZER)
    # Guarded, since the cache may not show yet that they were orphaned.
    children = owned(the_set.metadata, holders).values()
    return [Delete(kind_of(each), each.metadata, if_unchanged=True) for each in children]


def teardown_status(pcs: PodCliqueSet, waiting_for: str, now: datetime) -> PodCliqueSetStatus:
    condition_updates = [
        ConditionUpdate(
            conditions.AVAILABLE, False, "ReplicasUnavailable", "the set is being deleted"
        ),
        progressing([Blocker(Reason.RECONCILING, f"its deletion waits for {waiting_for}")], []),
    ]
    revised = conditions.revise(pcs.status, pcs.metadata, now, condition_updates)
    return pcs.status.model_copy(update={"conditions": revised, "available_replicas": 0})
