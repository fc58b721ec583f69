"""Builds a gang's PodGangs, one for each scheduler, and the objects that the backends ask for."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from datetime import datetime

from grove.api import kinds, labels
from grove.api.base import Manifest
from grove.api.core import Builtin, Pod
from grove.api.meta import Owner
from grove.api.podgang import PodGang
from grove.plan.core.children import Child, converge, converge_one, owned
from grove.plan.core.keys import GangKey
from grove.plan.core.writes import Delete, Update, Write
from grove.plan.model.backend import (
    Degradation,
    DesiredObjects,
    MappingError,
    PlacementPolicy,
    PodMutation,
    SchedulerObject,
    SchedulerObjects,
    SyncInput,
)
from grove.plan.model.environment import Environment
from grove.plan.model.gang import Gang, SubGang
from grove.plan.model.location import Location
from grove.plan.model.queue import queue_of
from grove.plan.model.resolved import ResolvedSet
from grove.plan.model.topology import Packing, packing_of

ObjectsOf = Callable[[SubGang], SchedulerObjects]


def gang_writes(
    resolved: ResolvedSet,
    key: GangKey,
    gang: Gang | None,
    live: Iterable[PodGang],
    environment: Environment,
    has_pods: Callable[[PodGang], bool] = lambda _: False,
) -> Iterator[Write]:
    """Creates, updates and deletes the PodGangs of one gang."""
    is_wanted = key.group_replica is None and key.set_replica.number in resolved.indices
    if gang is None and is_wanted:  # The base gang is past the limits, and stays as it is.
        return iter(())
    desired = [_pod_gang(gang.location, s, environment) for s in gang.subgangs] if gang else []
    wanted, replica = {child.name for child in desired}, key.set_replica.number
    # A PodGang that Go Grove left may have this gang's labels, but hold another gang's pods.
    live = [g for g in live if not gang or g.metadata.name in wanted or not has_pods(g)]
    owner = resolved.owner
    return converge(owner, replica, kinds.GANG, desired, live, lambda g, _: g.spec.manifest())


def _pod_gang(location: Location, subgang: SubGang, environment: Environment) -> Child:
    resolved, scheduler = location.resolved, subgang.subset.scheduler
    backend, packing = environment.schedulers.backends.get(scheduler), Packing()
    if backend and backend.places_by_topology:
        packing = packing_of(resolved.template, environment.bindings)
    spec = _spec(location, subgang, packing)
    parts = (spec, *spec["podgroups"], *spec.get("topologyConstraintGroupConfigs", ()))
    annotations = dict(backend.gang_annotations) if backend else {}
    if any("topologyConstraint" in part for part in parts):
        annotations[labels.TOPOLOGY_NAME] = packing.binding
    return Child(
        subgang.name,
        spec,
        {
            **resolved.child_labels(location.replica, "podgang"),
            **(location.group_labels if location.scaled else {}),
            **({labels.WHOLE_GANG: location.gang_name} if subgang.subset.disjoint else {}),
            labels.SCHEDULER: scheduler,
        },
        annotations,
        inherited_labels=resolved.gang_labels,
        inherited_annotations=resolved.gang_annotations,
    )


def _spec(location: Location, subgang: SubGang, packing: Packing) -> Manifest:
    resolved = location.resolved
    podgroups = [
        {
            "name": member.name,
            "minReplicas": member.quorum,
            "podReferences": [
                {"namespace": resolved.metadata.namespace, "name": name}
                for name in sorted(pod.metadata.name for pod in member.pods)
            ],
            **packing.of_clique(member).fields(),
        }
        for member in subgang.members
    ]
    group_replicas = [
        {
            "name": name,
            "podGroupNames": [member.name for member in members],
            **packing.of_group(members[0].location).fields(),
        }
        for name, members in packing.group_replicas(subgang.members).items()
    ]
    optional = {
        "priorityClassName": resolved.template.priority_class_name,
        "topologyConstraintGroupConfigs": group_replicas,
    }
    given = {name: value for name, value in optional.items() if value}
    return {"podgroups": podgroups, **given, **packing.of_gang(location).fields()}


@dataclass(frozen=True)
class BackendResult:
    """What one subgang's backend still has to write, and which pods it is ready for."""

    subgang: SubGang
    pod_gang: PodGang | None
    packing: Packing
    writes: Sequence[Write] = ()
    schedulable_pods: frozenset[str] = frozenset()
    """The names of the pods for which the scheduler has all the objects that it needs."""
    requeue_at: datetime | None = None
    degradation: Degradation | None = None
    placement_policy: PlacementPolicy | None = None
    pods_to_pin: Sequence[Pod] = ()
    error: MappingError | None = None


def sync_backends(
    gang: Gang,
    pod_gangs: Iterable[PodGang],
    objects_of: ObjectsOf,
    environment: Environment,
    now: datetime,
) -> list[BackendResult]:
    """Asks each subgang's backend for its objects, and compares them with those that exist."""
    stored = owned(gang.location.resolved.metadata, pod_gangs)
    inputs = (_sync_input(subgang, objects_of, environment) for subgang in gang.subgangs)
    return [_sync_backend(i, stored.get(i.subgang.name), environment, now) for i in inputs]


def pod_mutations(
    gang: Gang, objects_of: ObjectsOf, environment: Environment
) -> dict[str, PodMutation]:
    """What to add to a new pod, by clique. A clique whose scheduler is unknown is left out."""
    mutations = {}
    for subgang in gang.subgangs:
        backend = environment.schedulers.backends.get(subgang.subset.scheduler)
        if backend is not None and subgang.members:
            own = backend.pod_mutations(_sync_input(subgang, objects_of, environment))
            for member in subgang.members:
                mutation = own.get(member.name, PodMutation())
                mutations[member.name] = replace(
                    mutation,
                    scheduler=mutation.scheduler or backend.name,
                    queue=queue_of(subgang.subset, member.template, environment.cluster_info),
                    parents_ready=gang.parents_ready(member.name),
                )
    return mutations


def _sync_input(subgang: SubGang, objects_of: ObjectsOf, environment: Environment) -> SyncInput:
    packing = packing_of(subgang.subset.template, environment.bindings)
    return SyncInput(subgang, objects_of(subgang), environment.cluster_info, packing)


def _sync_backend(
    sync_input: SyncInput, pod_gang: PodGang | None, environment: Environment, now: datetime
) -> BackendResult:
    subgang, packing = sync_input.subgang, sync_input.packing
    backend = environment.schedulers.backends.get(subgang.subset.scheduler)
    # A clique may have been scaled while its PodGang was written. Another reconcile then follows.
    if pod_gang is None or not _is_up_to_date(pod_gang, subgang):
        return BackendResult(subgang, pod_gang, packing)
    if backend is None or backend.why_unavailable(sync_input.cluster_info):
        return BackendResult(subgang, pod_gang, packing)
    desired = DesiredObjects()
    try:
        if subgang.members:
            desired = backend.sync_pod_gang(sync_input, pod_gang, now)
    except MappingError as error:
        return BackendResult(subgang, pod_gang, packing, error=error)

    needed = [
        *_object_writes(sync_input, pod_gang, desired.objects),
        *(Delete(kinds.POD, pod.metadata, if_unchanged=True) for pod in desired.pods_to_recreate),
        *_restored_mutations(subgang, desired),
    ]
    present = (sync_input.find(obj.kind, obj.name) for obj in desired.objects)
    ready = not needed and all(obj and owned(pod_gang.metadata, [obj]) for obj in present)
    schedulable = {pod.metadata.name for pod in (subgang.pods if ready else desired.independent)}
    return BackendResult(
        subgang,
        pod_gang,
        packing,
        [*needed, *_leftovers(sync_input, pod_gang, desired)],
        frozenset(schedulable - {pod.metadata.name for pod in desired.withheld}),
        desired.requeue_at,
        desired.degradation,
        desired.placement_policy,
        desired.pods_to_pin,
    )


def _is_up_to_date(pod_gang: PodGang, subgang: SubGang) -> bool:
    stored = [(group.name, group.min_replicas) for group in pod_gang.spec.podgroups]
    return stored == [(member.name, member.quorum) for member in subgang.members]


def _object_writes(
    sync_input: SyncInput, pod_gang: PodGang, objects: Iterable[SchedulerObject]
) -> Iterator[Write]:
    owner, metadata = Owner(kinds.GANG, pod_gang.metadata), pod_gang.metadata
    identity = {key: value for key, value in metadata.labels.items() if key in labels.PLACING}
    for desired in objects:
        live = sync_input.find(desired.kind, desired.name)
        # The label leads to the PodGang if the object loses its ownerReference.
        gang_label = {} if desired.name == metadata.name else {labels.GANG: metadata.name}
        child = Child(
            desired.name,
            desired.spec,
            {**identity, **gang_label, **desired.labels, **labels.MANAGED},
            desired.annotations,
            inherited_labels=metadata.labels,
            inherited_annotations=metadata.annotations if desired.copies_annotations else {},
        )
        yield from converge_one(owner, desired.kind, child, live, _repaired_part(desired))


def _repaired_part(desired: SchedulerObject) -> Callable[[Builtin, Child], Manifest]:
    def spec_of(live: Builtin, _: Child) -> Manifest:
        unrepaired = {k: v for k, v in desired.spec.items() if k not in desired.repaired}
        return unrepaired | {k: v for k, v in live.spec.items() if k in desired.repaired}

    return spec_of


def _restored_mutations(subgang: SubGang, desired: DesiredObjects) -> Iterator[Write]:
    for member in subgang.members:
        if (mutation := desired.mutations.get(member.name)) is None:
            continue
        for pod in member.pods:
            found = pod.metadata
            missing = {
                "labels": dict(mutation.labels.items() - found.labels.items()),
                "annotations": dict(mutation.annotations.items() - found.annotations.items()),
            }
            if patch := {name: keys for name, keys in missing.items() if keys}:
                yield Update(kinds.POD, pod.metadata, {"metadata": patch})


def _leftovers(
    sync_input: SyncInput, pod_gang: PodGang, desired: DesiredObjects
) -> Iterator[Write]:
    # One object can be served as several API versions, so only resources are compared.
    wanted = {(obj.kind.resource, obj.name) for obj in desired.objects}
    deleted = set()
    for kind, objects in sync_input.objects.items():
        for name, obj in owned(pod_gang.metadata, objects).items():
            stays = (kind.resource, name) in wanted or name in desired.retained
            if not stays and obj.metadata.uid not in deleted:
                deleted.add(obj.metadata.uid)
                yield Delete(kind, obj.metadata)
