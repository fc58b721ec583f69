"""The size at which a group or clique is served, which `/scale` cannot push past the limits."""

from typing import TypeVar

from grove.api import labels
from grove.api.meta import Owner
from grove.api.podclique import PodClique
from grove.api.scalinggroup import PodCliqueScalingGroup
from grove.plan import limits
from grove.plan.blueprint import Blueprint, set_replica_of
from grove.plan.status.progress import Reason, Wait
from grove.plan.writes import Update, Write, annotating

T = TypeVar("T", PodClique, PodCliqueScalingGroup)


def held_group(blueprint: Blueprint, group: PodCliqueScalingGroup) -> PodCliqueScalingGroup:
    return _held(blueprint, group, group.status.replicas)


def held_clique(blueprint: Blueprint, clique: PodClique) -> PodClique:
    status = clique.status
    last = status.replicas if status.accepted_replicas is None else status.accepted_replicas
    return _held(blueprint, clique, last)


def held_record(owner: Owner, wanted: int, held: int) -> list[Write]:
    """Note the size that an object is held at. The status has it too, but backups leave it out."""
    value = None if held == wanted else str(held)
    if owner.metadata.annotations.get(labels.HELD_REPLICAS) == value:
        return []
    return [Update(owner.kind, owner.metadata, annotating({labels.HELD_REPLICAS: value}))]


def _held(blueprint: Blueprint, scaled: T, last: int) -> T:
    most = _most(blueprint, scaled)
    if not (last or scaled.status.observed_generation):  # It may come from a backup.
        recorded = labels.parse_index(scaled.metadata.annotations.get(labels.HELD_REPLICAS))
        last = most if recorded is None else recorded
    return _resized(scaled, limits.held(scaled.spec.replicas, most, last))


def excess(blueprint: Blueprint, scaled: PodClique | PodCliqueScalingGroup) -> Wait | None:
    most = _most(blueprint, scaled)
    if scaled.spec.replicas <= most:
        return None
    return Wait(
        Reason.LIMIT_EXCEEDED,
        f"{type(scaled).__name__} {scaled.metadata.name} was scaled to {scaled.spec.replicas} and "
        f"stays as it is, since a gang may have {limits.MAX_GANG_PODS} pods and a set "
        f"{limits.MAX_SET_PODS}; scale it to at most {most}",
    )


def _most(blueprint: Blueprint, scaled: PodClique | PodCliqueScalingGroup) -> int:
    """0 for an object that the set does not call for."""
    if isinstance(scaled, PodClique):
        clique = blueprint.template_of(scaled)
        return blueprint.most_pods[clique.name] if clique else 0
    replica = set_replica_of(scaled)
    group = replica and blueprint.group_named(replica.number, scaled.metadata.name)
    return blueprint.most_replicas[group.name] if group else 0


def _resized(scaled: T, replicas: int) -> T:
    if replicas == scaled.spec.replicas:
        return scaled
    return scaled.model_copy(update={"spec": scaled.spec.model_copy(update={"replicas": replicas})})
