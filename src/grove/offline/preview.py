"""Everything that the operator would create for a new set, by running its own decisions."""

from collections.abc import Iterable, Iterator
from datetime import UTC, datetime
from functools import partial
from typing import TypeVar

from pydantic import BaseModel

from grove.api import kinds
from grove.api.base import Manifest
from grove.api.kinds import Kind
from grove.api.podclique import PodClique
from grove.api.podcliqueset import PodCliqueSet
from grove.api.podgang import PodGang
from grove.api.scalinggroup import PodCliqueScalingGroup
from grove.plan.core.children import without
from grove.plan.core.keys import GangKey, Replica, gang_key_of
from grove.plan.core.writes import Create, Write
from grove.plan.gang.podgangs import gang_writes, pod_mutations, sync_backends
from grove.plan.model import revisions
from grove.plan.model.accepted import AcceptedTemplate
from grove.plan.model.environment import Environment
from grove.plan.model.gang import GangObjects, build_gang
from grove.plan.model.resolved import ResolvedSet
from grove.plan.resources import CliqueOrGroup, ResourceSync, ScopeState, kind_of
from grove.plan.workload.cliques import member_writes
from grove.plan.workload.pods import plan_pods
from grove.plan.workload.set_replica import ReplicaObjects, replica_writes

M = TypeVar("M", bound=BaseModel)

_ANY_TIME = datetime.fromtimestamp(0, UTC)


def preview(
    pcs: PodCliqueSet, accepted: AcceptedTemplate, environment: Environment
) -> Iterator[Manifest]:
    """As each is first written. Owner references have no UID, and gangs list no pods yet."""
    resolved = ResolvedSet.of(pcs, revisions.describe(accepted, []), features=environment.features)
    yield from _manifests(revisions.record(accepted, []))
    yield from _manifests(_resources(resolved, None, None))
    for replica in range(resolved.replicas):
        yield from _manifests(_replica(resolved, replica, environment))


def _replica(resolved: ResolvedSet, replica: int, environment: Environment) -> Iterator[Write]:
    writes = list(replica_writes(resolved, replica, ReplicaObjects()))
    groups = _stored(writes, kinds.GROUP, PodCliqueScalingGroup)
    writes += _resources(resolved, None, replica)
    for group in groups:
        writes += _resources(resolved, group, None)
        for index in range(group.spec.replicas):
            writes += _resources(resolved, group, index)
            writes += member_writes(resolved, group, index, [])
    yield from writes

    base = GangKey(Replica(resolved.metadata.namespace, resolved.name, replica))
    cliques_of: dict[GangKey, list[PodClique]] = {base: []}
    for clique in _stored(writes, kinds.CLIQUE, PodClique):
        if key := gang_key_of(clique):
            cliques_of.setdefault(key, []).append(clique)
    for key, cliques in cliques_of.items():
        yield from _gang(resolved, key, GangObjects(groups, cliques), environment)


def _gang(
    resolved: ResolvedSet, key: GangKey, live: GangObjects, environment: Environment
) -> Iterator[Write]:
    gang = build_gang(resolved, key, live)
    assert gang is not None, "the key comes from the set's own cliques"
    writes = list(gang_writes(resolved, key, gang, [], environment))
    yield from writes
    pod_gangs = _stored(writes, kinds.GANG, PodGang)
    for result in sync_backends(gang, pod_gangs, lambda _: {}, environment, _ANY_TIME):
        yield from result.writes
    mutations_by_clique = pod_mutations(gang, lambda _: {}, environment)
    for clique in live.cliques:
        yield from _resources(resolved, clique, None)
        mutations = partial(mutations_by_clique.get, clique.metadata.name)
        yield from plan_pods(resolved, clique, [], mutations, environment, _ANY_TIME).writes


def _resources(
    resolved: ResolvedSet, holder: CliqueOrGroup | None, number: int | None
) -> Iterator[Write]:
    """Without those whose template is in the cluster."""
    kind = kind_of(holder) if holder else kinds.SET
    home = ScopeState(kind, number, resolved.metadata, resolved, holder)
    for feature in resolved.features:
        yield from ResourceSync(feature, home.owner(feature), home.wanted(feature), {}).creations(
            {}
        )


def _stored(writes: Iterable[Write], kind: Kind, model: type[M]) -> list[M]:
    created = (each.manifest for each in writes if isinstance(each, Create) and each.kind == kind)
    return [
        model.model_validate(m | {"metadata": m["metadata"] | {"uid": m["metadata"]["name"]}})
        for m in created
    ]


def _manifests(writes: Iterable[Write]) -> Iterator[Manifest]:
    for write in writes:
        assert isinstance(write, Create), "there is nothing to change yet"
        metadata = write.manifest["metadata"]
        owners = [without(owner, ["uid"]) for owner in metadata["ownerReferences"]]
        yield write.manifest | {"metadata": metadata | {"ownerReferences": owners}}
