"""Finds the repairs in a set whose room an extra unit must not take.

A repair is a unit that has had nodes, and waits for new ones."""

from collections.abc import Collection, Iterable, Iterator
from dataclasses import replace
from datetime import datetime, timedelta
from typing import NamedTuple, Self

from grove.api import labels
from grove.api.base import part_of
from grove.api.core import Pod
from grove.api.podclique import PodClique
from grove.api.podcliqueset import CliqueTemplate
from grove.api.podgang import PodGang
from grove.plan.core.keys import set_replica_of
from grove.plan.core.pod_specs import containers_of
from grove.plan.model.replicas import CliqueState, SetReplicaState
from grove.plan.rollout.components import LONGEST_GATED, LONGEST_WITHOUT_ROOM, Component
from grove.plan.rollout.observe import Memo, components
from grove.plan.rollout.units import Unit, missing_pod, pod_unit
from grove.plan.status.gang import kept_out


class RestOfSet(NamedTuple):
    """What an update must know of the whole set, if it has extra units."""

    short_cliques: Collection[PodClique] = ()
    """The cliques for which `has_lost_nodes` holds."""
    waiting_for_room: Collection[str] = ()

    @classmethod
    def of(cls, short_cliques: Collection[PodClique], pod_gangs: Iterable[PodGang]) -> Self:
        """`pod_gangs` must include those of the replica and those cliques that wait for room."""
        return cls(short_cliques, {name for pod_gang in pod_gangs for name in kept_out(pod_gang)})


class _Repair(NamedTuple):
    lacks_room_at: datetime | None
    needs_devices: bool


def has_lost_nodes(clique: PodClique) -> bool:
    is_short = clique.status.scheduled_replicas < clique.status.most_scheduled_replicas
    return is_short and labels.SURGE not in clique.metadata.labels


def components_with_repairs(
    set_replica: SetReplicaState, rest: RestOfSet, memo: Memo, now: datetime
) -> list[Component]:
    """A set replica's components, each with the repairs that its extra units would compete with."""
    observed = components(set_replica, memo, now)
    found = [replace(c, waiting_for_room=rest.waiting_for_room) for c in observed]
    if not (found and (set_replica.resolved.surges or any(c.extras for c in found))):
        return found
    repairs = [repair for c in found for repair in _within(set_replica, c)]
    repairs += _elsewhere(set_replica, found[0], rest.short_cliques)

    def rivals(c: Component) -> list[datetime | None]:
        competes = _needs_devices(_templates(set_replica, c))
        return [r.lacks_room_at for r in repairs if competes or not r.needs_devices]

    return [replace(c, repairs=rivals(c)) for c in found] if repairs else found


def _within(set_replica: SetReplicaState, c: Component) -> Iterator[_Repair]:
    if lost := [unit for unit in c.units if not (unit.scheduled or unit.never_placed)]:
        templates = _templates(set_replica, c)
        needs_devices = _needs_devices(templates)
        grace = max(map(_grace_period, templates), default=timedelta(0))
        for unit in lost:
            is_replaced = c.opened and not unit.replacement
            yield _repair(c, unit, grace, is_replaced=is_replaced, needs_devices=needs_devices)


def _elsewhere(
    set_replica: SetReplicaState, any_component: Component, cliques: Iterable[PodClique]
) -> Iterator[_Repair]:
    resolved = set_replica.resolved
    for clique in cliques:
        replica, template = set_replica_of(clique), resolved.template_of(clique)
        if not (replica and template) or replica.number == set_replica.replica:
            continue
        pods = [pod for pod in set_replica.pods_of(clique) if pod.live]
        had = min(clique.spec.replicas, clique.status.most_scheduled_replicas)
        if sum(pod.scheduled for pod in pods) < had:
            unit = _first_pending(set_replica, CliqueState(template, clique), pods)
            grace, devices = _grace_period(template), _needs_devices([template])
            yield _repair(any_component, unit, grace, is_replaced=False, needs_devices=devices)


def _first_pending(set_replica: SetReplicaState, state: CliqueState, pods: Iterable[Pod]) -> Unit:
    pending = (pod for pod in pods if not pod.scheduled)
    pod = min(pending, key=lambda p: (not p.unschedulable, p.index or 0), default=None)
    return pod_unit(set_replica.resolved, state, pod) if pod else missing_pod(state.clique)


def _repair(
    c: Component, unit: Unit, grace: timedelta, *, is_replaced: bool, needs_devices: bool
) -> _Repair:
    """A quota may count anything, so a refused pod competes with all others."""
    time = unit.pending_since and unit.pending_since + grace + LONGEST_GATED
    if since := c.lacks_room_since(unit):
        # A unit that the update has replaced gets the room of its predecessor once that stops.
        time = since + LONGEST_WITHOUT_ROOM + (grace if is_replaced else timedelta(0))
    return _Repair(time, needs_devices and not unit.refused_since)


def _templates(set_replica: SetReplicaState, c: Component) -> list[CliqueTemplate]:
    return set_replica.resolved.layout.cliques_of(c.template)


def _needs_devices(templates: Iterable[CliqueTemplate]) -> bool:
    """Whether pods ask for GPUs or other devices. Pods that do not cannot use up their room."""
    for pod_spec in (template.spec.pod_spec for template in templates):
        limits = (part_of(c, "resources", "limits") for c in containers_of(pod_spec))
        if pod_spec.get("resourceClaims") or any("/" in name for each in limits for name in each):
            return True
    return False


def _grace_period(template: CliqueTemplate) -> timedelta:
    seconds = template.spec.pod_spec.get("terminationGracePeriodSeconds")
    return timedelta(seconds=min(max(seconds, 0), 3600) if isinstance(seconds, int) else 0)
