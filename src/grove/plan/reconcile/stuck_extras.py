"""Gives an extra unit a higher index, when the claims that it found at its own keep it from nodes.

An extra unit takes the lowest free index, so that retained claims are used again and do not pile
up. But a local volume may be on a node that is full, drained or gone."""

from collections.abc import Iterator
from datetime import timedelta

from grove.api import kinds
from grove.api.core import Pod
from grove.api.podgang import HoldReason
from grove.api.volumes import VolumeClaim
from grove.plan.core.keys import gang_key_of
from grove.plan.core.surge import surge_of
from grove.plan.core.writes import Notice, Write
from grove.plan.gang.volume_holds import other_user
from grove.plan.model.replicas import CliqueState, GroupState, SetReplicaState
from grove.plan.model.view import View
from grove.plan.model.volume_claims import templated_claims
from grove.plan.placement.volumes import VolumeTopology
from grove.plan.reconcile.effects import StartWatch, Steps
from grove.plan.rollout.components import Component
from grove.plan.rollout.records import surge_writes
from grove.plan.rollout.steps import Step
from grove.plan.rollout.units import Unit
from grove.plan.status.gang import hold_of

_CLOCK_SKEW = timedelta(seconds=10)


def reindex_stuck_extra(
    view: View, set_replica: SetReplicaState, state: CliqueState | GroupState, c: Component
) -> Steps[list[Write]]:
    extras = (*c.substitutes, *c.extras) if set_replica.resolved.has_volume_claims else ()
    for extra in filter(c.is_stuck, extras):
        for pod, claim in _retained_claims(view, extra):
            yield StartWatch(kinds.NODE)
            if other_user(view, claim, pod) or VolumeTopology(view).is_local(claim):
                return list(surge_writes(set_replica, state, _step(state, c, extra, claim)))
    return []


def _retained_claims(view: View, extra: Unit) -> Iterator[tuple[Pod, VolumeClaim]]:
    """The claims that are older than the unit, unless quota is what it lacks."""
    pods = [pod for pod in extra.pods if not pod.scheduled]
    gangs = (g for key in set(map(gang_key_of, pods)) if key for g in view.pod_gangs_by_gang[key])
    if extra.refused_since or any(hold_of(gang, HoldReason.QUOTA) for gang in gangs):
        return
    since = extra.pending_since
    for pod in pods:
        for claim in filter(None, (view.volume_claims.get(c.key) for c in templated_claims(pod))):
            if since and claim.metadata.creation_timestamp + _CLOCK_SKEW < since:
                yield pod, claim


def _step(state: CliqueState | GroupState, c: Component, extra: Unit, claim: VolumeClaim) -> Step:
    index = extra.index or 0
    move = surge_of(state.live).substitutes.get(index)
    message = (
        f"Giving extra {c.noun} {index} of {state.live.metadata.name} a higher index: it gets no "
        f"node with the retained {kinds.VOLUME_CLAIM.kind} {claim.metadata.name}"
    )
    return Step(
        c,
        added=0 if move else 1,
        withdrawn=[extra],
        substitute=move and move.model_copy(update={"added_at": c.now}),
        notice=Notice("Substitute" if move else "Surge", message),
        lowest_index=index + 1,
    )
