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
from grove.plan.gang.podgangs import gang_writes, hand_over, marks_of
from grove.plan.model import revisions
from grove.plan.model.accepted import Intent
from grove.plan.model.environment import Environment
from grove.plan.model.gang import GangObjects, lineup_of
from grove.plan.model.resolved import Blueprint
from grove.plan.resources.sync import Holder, Household, Stock, kind_of
from grove.plan.workload.cliques import member_writes
from grove.plan.workload.pods import plan_pods
from grove.plan.workload.set_replica import ReplicaObjects, replica_writes

M = TypeVar("M", bound=BaseModel)

_ANY_TIME = datetime.fromtimestamp(0, UTC)


def preview(pcs: PodCliqueSet, intent: Intent, environment: Environment) -> Iterator[Manifest]:
    """As each is first written. Owner references have no UID, and gangs list no pods yet."""
    blueprint = Blueprint.of(pcs, revisions.describe(intent, []), features=environment.features)
    yield from _manifests(revisions.record(intent, []))
    yield from _manifests(_companions(blueprint, None, None))
    for replica in range(blueprint.replicas):
        yield from _manifests(_replica(blueprint, replica, environment))


def _replica(blueprint: Blueprint, replica: int, environment: Environment) -> Iterator[Write]:
    writes = list(replica_writes(blueprint, replica, ReplicaObjects()))
    groups = _stored(writes, kinds.GROUP, PodCliqueScalingGroup)
    writes += _companions(blueprint, None, replica)
    for group in groups:
        writes += _companions(blueprint, group, None)
        for index in range(group.spec.replicas):
            writes += _companions(blueprint, group, index)
            writes += member_writes(blueprint, group, index, [])
    yield from writes

    base = GangKey(Replica(blueprint.metadata.namespace, blueprint.name, replica))
    cliques_of: dict[GangKey, list[PodClique]] = {base: []}
    for clique in _stored(writes, kinds.CLIQUE, PodClique):
        if key := gang_key_of(clique):
            cliques_of.setdefault(key, []).append(clique)
    for key, cliques in cliques_of.items():
        yield from _gang(blueprint, key, GangObjects(groups, cliques), environment)


def _gang(
    blueprint: Blueprint, key: GangKey, live: GangObjects, environment: Environment
) -> Iterator[Write]:
    lineup = lineup_of(blueprint, key, live)
    assert lineup is not None, "the key comes from the set's own cliques"
    writes = list(gang_writes(blueprint, key, lineup, [], environment))
    yield from writes
    gangs = _stored(writes, kinds.GANG, PodGang)
    for handover in hand_over(lineup, gangs, lambda _: {}, environment, _ANY_TIME):
        yield from handover.writes
    marks_by_clique = marks_of(lineup, lambda _: {}, environment)
    for clique in live.cliques:
        yield from _companions(blueprint, clique, None)
        marks = partial(marks_by_clique.get, clique.metadata.name)
        yield from plan_pods(blueprint, clique, [], marks, environment, _ANY_TIME).writes


def _companions(blueprint: Blueprint, holder: Holder | None, number: int | None) -> Iterator[Write]:
    """Without those whose template is in the cluster."""
    kind = kind_of(holder) if holder else kinds.SET
    home = Household(kind, number, blueprint.metadata, blueprint, holder)
    for feature in blueprint.features:
        yield from Stock(feature, home.owner(feature), home.wanted(feature), {}).creations({})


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
