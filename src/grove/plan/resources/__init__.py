"""Creates and deletes pod resources: the ResourceClaims and ComputeDomains that pods refer to.

Features say which resources each scope wants. A resource is created before its pods, and deleted
after the last of them has left.

A resource with a finalizer stops working as soon as it is deleted. Its namespace is its second
owner, which keeps the garbage collector from deleting it with the set: the collector then only
removes the reference to the set. Grove deletes the resource, even if the set is gone by then."""

import itertools
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import datetime, timedelta
from functools import cached_property

from grove.api import kinds, labels
from grove.api.base import Manifest
from grove.api.core import Pod
from grove.api.kinds import Kind
from grove.api.meta import Object, ObjectMeta, Owner
from grove.api.podclique import PodClique
from grove.api.scalinggroup import PodCliqueScalingGroup
from grove.plan.core.children import adoption, new_manifest, with_second_owner, without
from grove.plan.core.keys import kind_of, set_replica_of
from grove.plan.core.writes import (
    Create,
    Delete,
    Update,
    Write,
    earliest,
    finalizer_writes,
)
from grove.plan.model.feature import Feature, PodResource, Scope, Source
from grove.plan.model.location import location_in, scope_of
from grove.plan.model.pod_choice import pod_indices
from grove.plan.model.resolved import ResolvedSet
from grove.plan.model.sizes import capped_clique, group_indices
from grove.plan.resources.replacements import ResourceHistory

CliqueOrGroup = PodClique | PodCliqueScalingGroup

INDICES_AHEAD = 32

_OVERDUE = timedelta(minutes=5)
"""A pod that outlasts its grace period by this much is on a node that no longer answers."""


def indices_due(pods: Iterable[Pod], resources: Iterable[Object]) -> int:
    """How many pod indices get resources. Few run ahead, so refused pods leave few claims."""
    made = (labels.parse_index(r.metadata.labels.get(labels.POD_INDEX)) for r in resources)
    ahead = max((pod.index or 0 for pod in pods), default=0) + INDICES_AHEAD
    return max([ahead, *(index + 1 for index in made if index is not None)])


def is_orphaning(metadata: ObjectMeta) -> bool:
    """Whether an object is being deleted with `--cascade=orphan`."""
    return "orphan" in metadata.finalizers


@dataclass(frozen=True)
class ScopeState:
    """The observed set, group or clique that a ScopeKey refers to."""

    kind: Kind
    number: int | None
    set_metadata: ObjectMeta | None
    resolved: ResolvedSet | None
    child: CliqueOrGroup | None = None
    """The scope's group or clique, if it has one and that exists."""
    controlled: bool = True
    """Whether the set controls that group or clique."""
    indices: int | None = None
    """For a clique, how many pod indices get their pod resources yet. None means all."""
    pods: Sequence[Pod] = ()
    """A clique's pods."""

    @property
    def leaving(self) -> bool:
        metadata = self.set_metadata
        return metadata is not None and metadata.terminating and not is_orphaning(metadata)

    def owner(self, feature: Feature) -> Owner | None:
        """The resources' owner. None until it is known what is wanted, so nothing is deleted."""
        known = self.resolved is not None and (self.child is None or self.controlled)
        if self.set_metadata is None or not (known or self.leaving):
            return None
        if self.child is None or feature.finalizer:
            return Owner(kinds.SET, self.set_metadata)
        return Owner(kind_of(self.child), self.child.metadata)

    def wanted(self, feature: Feature) -> list[PodResource]:
        if self.resolved is None or feature not in self.resolved.features:
            return []
        return [r for scope in self._scopes(self.resolved) for r in feature.resources(scope)]

    def _scopes(self, resolved: ResolvedSet) -> list[Scope]:
        child, number = self.child, self.number
        if self.kind == kinds.SET:
            is_wanted = number is None or number in resolved.indices
            own = resolved if number is None else resolved.at(number)
            return [own.scope.at(number)] if is_wanted else []
        replica = set_replica_of(child) if child and self.controlled else None
        if child is None or replica is None or replica.number not in resolved.indices:
            return []
        if isinstance(child, PodClique):
            scope, size = scope_of(resolved, child), capped_clique(resolved, child).spec.replicas
            indices = _pod_indices(resolved, child, self.pods, self.indices)
            return [replace(scope, idle=not size), *map(scope.at, indices)] if scope else []
        location = location_in(resolved, child, 0)
        is_wanted = number is None or number in group_indices(resolved, child)
        return [location.scope().at(number)] if location and is_wanted else []


def _pod_indices(
    resolved: ResolvedSet, clique: PodClique, pods: Sequence[Pod], below: int | None
) -> Iterator[int]:
    indices = pod_indices(resolved, capped_clique(resolved, clique), pods)
    return itertools.takewhile(lambda index: below is None or index < below, indices)


@dataclass(frozen=True)
class ResourceSync:
    """Compares the resources that one feature wants in one scope with those that exist."""

    feature: Feature
    owner: Owner | None
    wanted: Sequence[PodResource]
    live: Mapping[str, ObjectMeta]
    """The resources that are labelled for the scope or have a wanted name, by name."""
    users: Callable[[str], Collection[Pod]]
    histories: Sequence[ResourceHistory]
    """The wanted resources with their replacements, if pods can hold them."""
    namespace: ObjectMeta | None
    set_is_gone: bool

    @cached_property
    def missing(self) -> list[PodResource]:
        """The resources to create. If a foreign object has the name, the failure tells the user."""
        return [r for r in self.wanted if not self._is_ours(self.live.get(r.name))]

    @property
    def lost(self) -> list[str]:
        """The wanted resources that someone has deleted. They are created again once gone."""
        found = (self.live.get(r.name) for r in self.wanted)
        return [r.name for r in found if r and r.terminating and self._is_ours(r)]

    def creations(self, templates: Mapping[Source, Manifest]) -> Iterator[Write]:
        for resource in self.missing:
            given = resource.template
            template = templates.get(given) if isinstance(given, Source) else given
            if self.owner and template is not None:
                yield Create(self.feature.kind, self._manifest(self.owner, resource, template))

    def repairs(self) -> Iterator[Write]:
        kind, finalizer = self.feature.kind, self.feature.finalizer
        for resource in self.wanted:
            live = self.live.get(resource.name)
            if self.owner is None or live is None or live.terminating or not self._is_ours(live):
                continue
            if live.controller is None:
                yield adoption(self.owner, kind, live)
            elif lacking := dict(resource.labels.items() - live.labels.items()):
                yield Update(kind, live, {"metadata": {"labels": lacking}})
            elif finalizer:
                yield from finalizer_writes(Owner(kind, live), finalizer)

    def protections(self) -> Iterator[Write]:
        """Adds the second owner, also to a resource that only waits for its pods to leave."""
        if not (self._second_owner and self.owner) or self.owner.metadata.terminating:
            return
        for live in filter(self._owns, self.live.values()):
            uids = (reference.uid for reference in live.owner_references)
            if not live.terminating and self._second_owner.metadata.uid not in uids:
                references = with_second_owner(live.owner_references, self._second_owner)
                yield Update(self.feature.kind, live, {"metadata": {"ownerReferences": references}})

    def removals(self, now: datetime) -> Iterator[Write]:
        kind, wanted = self.feature.kind, {resource.name for resource in self.wanted}
        needless = {name for history in self.histories for name in history.needless}
        for name, live in self.live.items():
            if live.terminating:
                # The DRA driver dismantles it regardless, so the finalizer only blocks a new one.
                finalizer = self.feature.finalizer
                yield from finalizer_writes(Owner(kind, live), finalizer) if finalizer else ()
            elif name in wanted:
                yield from self._outdated_pods(live)
            elif self._may_delete(live) and (name in needless or not self._is_in_use(name, now)):
                # The precondition protects a resource that has just been orphaned on purpose.
                yield Delete(kind, live, if_unchanged=True)

    def requeue_at(self, now: datetime) -> datetime | None:
        unwanted = self.live.keys() - {resource.name for resource in self.wanted}
        deadlines = (p.metadata.deletion_timestamp for name in unwanted for p in self.users(name))
        overdue = (time + _OVERDUE for time in deadlines if time and now < time + _OVERDUE)
        return earliest((*overdue, *(history.requeue_at for history in self.histories)))

    def _is_in_use(self, name: str, now: datetime) -> bool:
        return any(_uses(pod, now) for pod in self.users(name))

    def _outdated_pods(self, live: ObjectMeta) -> Iterator[Write]:
        for pod in self.users(live.name) if self.feature.outdates_pods and self._owns(live) else ():
            older = pod.metadata.creation_timestamp < live.creation_timestamp
            if older and pod.live and pod.status.phase == "Pending":
                yield Delete(kinds.POD, pod.metadata, if_unchanged=True)

    @property
    def _second_owner(self) -> Owner | None:
        is_due = self.feature.finalizer is not None
        return Owner(kinds.NAMESPACE, self.namespace) if is_due and self.namespace else None

    def _may_delete(self, live: ObjectMeta) -> bool:
        """One with no owner at all may come from a backup, ahead of its set and its pods."""
        is_left = self.feature.finalizer is not None and live.controller is None
        has_outlived_set = self.set_is_gone and bool(live.owner_references)
        return self._owns(live) or (is_left and (self.owner is not None or has_outlived_set))

    def _owns(self, live: ObjectMeta) -> bool:
        return self.owner is not None and live.controlled_by(self.owner.metadata)

    def _is_ours(self, live: ObjectMeta | None) -> bool:
        """Whether the owner or an earlier one of its name controls it, or the set orphaned it."""
        if live is None or self.owner is None:
            return False
        if controller := live.controller:
            kind, metadata = self.owner.kind, self.owner.metadata
            return controller.kind == kind.kind and controller.name == metadata.name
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
        manifest = new_manifest(owner, self.feature.kind, metadata, spec=template.get("spec"))
        if self._second_owner:
            manifest["metadata"]["ownerReferences"] += with_second_owner((), self._second_owner)
        return manifest


def _uses(pod: Pod, now: datetime) -> bool:
    deadline = pod.metadata.deletion_timestamp
    return not pod.finished and (deadline is None or now < deadline + _OVERDUE)
