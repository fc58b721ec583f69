"""Reads the components of a set replica from its cliques, groups and pods."""

import itertools
from collections.abc import Iterable, Iterator, MutableMapping
from dataclasses import replace
from datetime import datetime

from grove.api import labels
from grove.api.core import Pod
from grove.api.meta import Object, is_open
from grove.api.podclique import PodClique, PodCliqueStatus
from grove.api.podcliqueset import CliqueTemplate, GroupTemplate
from grove.api.scalinggroup import PodCliqueScalingGroup, ScalingGroupStatus
from grove.plan.core.disruptions import disruptions_of
from grove.plan.core.keys import Replica, group_replica_of, is_leader
from grove.plan.core.layouts import unit_version
from grove.plan.core.surge import surge_of
from grove.plan.core.writes import earliest
from grove.plan.model.health import has_stopped, stops_at
from grove.plan.model.replicas import CliqueState, GroupState, SetReplicaState
from grove.plan.model.resolved import ResolvedSet
from grove.plan.model.sizes import capped_group
from grove.plan.rollout.components import Component
from grove.plan.rollout.shutdown import pods_in
from grove.plan.rollout.units import Unit, clique_units, group_replica_unit, missing_pod, pod_unit
from grove.plan.status.update import is_withheld

Memo = MutableMapping[Replica, Unit]
"""Caches the units of group replicas that have not changed. Clearing it only costs time."""


def components(set_replica: SetReplicaState, memo: Memo, now: datetime) -> Iterator[Component]:
    for state in set_replica.standalone.clique_states:
        yield clique_component(set_replica, state, set_replica.standalone.pods_of(state), now)
    for group in set_replica.group_states:
        yield _group_component(group, memo, now)


def clique_component(
    set_replica: SetReplicaState, state: CliqueState, pods: Iterable[Pod], now: datetime
) -> Component:
    """`pods` are those that count towards the clique's size."""
    resolved, (template, clique) = set_replica.resolved, state
    units = _with_unplaced(clique_units(resolved, state, pods), clique.status)
    component = _component(set_replica, template, clique, units, now)
    # Unless the clique has the newest template, a deleted pod would come back outdated.
    if not resolved.is_newest(template.name, clique):
        component = replace(component, opened=False)
    if not (resolved.may_surge(template) or surge_of(clique).indices):
        return component
    choice = set_replica.standalone.choice_of(state)
    extras = [
        pod_unit(resolved, state, choice.extras[i])
        if i in choice.extras
        else missing_pod(clique, i)
        for i in surge_of(clique).indices
    ]
    terminating = (pod for pod in set_replica.pods_of(clique) if pod.metadata.terminating)
    going = ((pod.index or 0, pod) for pod in (*terminating, *choice.surplus))
    return _with_extras(component, clique, extras, _still_running(going, now))


def _group_component(group: GroupState, memo: Memo, now: datetime) -> Component:
    set_replica, status = group.set_replica, group.group.status
    # As many missing replicas may count as placed as the group has ever had on nodes.
    existing = set(group.existing)
    vacant = (index for index in group.indices if index not in existing)
    indices = sorted([*existing, *itertools.islice(vacant, status.most_scheduled_replicas)])
    units = _with_unplaced([_cached_unit(group, index, memo) for index in indices], status)
    capped = capped_group(set_replica.resolved, group.group)
    component = _component(set_replica, group.template, capped, units, now)
    component = replace(component, quorum=group.quorum, absent=group.size - len(indices))
    extras = surge_of(group.group).indices
    if not (set_replica.resolved.may_surge(group.template) or extras):
        return component
    if group.size > capped.spec.replicas:  # It is not known yet which replicas a scale-in keeps.
        component = replace(component, opened=False)
    wanted = group.indices.including(extras)
    placed = ((group_replica_of(pod), pod) for pod in set_replica.pods_in(group.group))
    going = ((at.number, pod) for at, pod in placed if at and at.number not in wanted)
    undeleted = (index for index in set_replica.indices_in(group.group) if index not in wanted)
    units = [_extra_replica_unit(group, index) for index in extras]
    leaving = _still_running(going, now) | dict.fromkeys(undeleted)
    return _with_extras(component, group.group, units, leaving)


def _with_extras(
    component: Component, live: Object, extras: list[Unit], leaving: dict[int, datetime | None]
) -> Component:
    surge, disruptions = surge_of(live), disruptions_of(live)
    of_update, substitutes, awaited = list[Unit](), list[Unit](), list[Unit]()
    for unit in extras:
        move = surge.substitutes.get(unit.index or 0)
        extra = _waiting_since(move.added_at if move else surge.added_at, unit)
        if disruptions.is_evicting(unit.id):
            extra = replace(extra, is_selectable=False)
        (substitutes if move else of_update).append(extra)
        if move and move.unit in disruptions.refused and not extra.scheduled:
            awaited.append(extra)
    serving = (unit for unit in component.units if disruptions.granted and unit.ready_since)
    return replace(
        component,
        extras=of_update,
        substitutes=substitutes,
        drain_substitutes=awaited,
        evicting=sum(disruptions.is_evicting(unit.id) for unit in serving),
        leaving=leaving,
    )


def _extra_replica_unit(group: GroupState, index: int) -> Unit:
    """An extra replica is available only once Services can select its leader."""
    unit, replica = group_replica_unit(group, index), group.replica_cliques(index)
    leaders = (pod for pod in pods_in(replica) if pod.live and is_leader(pod))
    is_labelled = all(labels.SERVING in pod.metadata.labels for pod in leaders)
    return replace(unit, is_selectable=is_labelled)


def _waiting_since(added_at: datetime | None, extra: Unit) -> Unit:
    """An extra unit waits for nodes from when it was added, even if it has no pods."""
    is_new = not (extra.scheduled or extra.had_nodes)
    return (
        replace(extra, pending_since=earliest((extra.pending_since, added_at))) if is_new else extra
    )


def _component(
    set_replica: SetReplicaState,
    template: CliqueTemplate | GroupTemplate,
    live: PodClique | PodCliqueScalingGroup,
    units: list[Unit],
    now: datetime,
) -> Component:
    resolved, good = set_replica.resolved, set_replica.last_good(template)
    params = resolved.rolling_update_params(template, live)
    status = live.status
    size = live.spec.replicas
    held = resolved.held_revision(template) if params.partition else None
    return Component(
        template,
        units,
        min(size, template.sizes.min_available or size),
        params,
        status,
        _shows_update(resolved, status, size),
        now,
        good_version=unit_version(good, template) if good else None,
        awaits_other_roles=good is not None and set_replica.lagging_revision is not None,
        is_retiring=resolved.is_retiring(template),
        gave_way_at=_gave_way_at(live),
        held_version=unit_version(held, template) if held else None,
    )


def _gave_way_at(live: PodClique | PodCliqueScalingGroup) -> datetime | None:
    """A later edit may be the fix, and is tried at once."""
    time, progress = surge_of(live).gave_way_at, live.status.update_progress
    started = progress.update_started_at if progress else None
    return None if time and started and time < started else time


def _still_running(pods: Iterable[tuple[int, Pod]], now: datetime) -> dict[int, datetime | None]:
    """By index, until when pods may run. One on a dead node stays long after it has stopped."""
    running: dict[int, datetime | None] = {}
    for index, pod in pods:
        if not has_stopped(pod, now):
            running[index] = earliest((running.get(index), stops_at(pod)))
    return running


def _shows_update(
    resolved: ResolvedSet, status: PodCliqueStatus | ScalingGroupStatus, size: int
) -> bool:
    progress = status.update_progress
    target = progress.pod_clique_set_generation_hash if progress else None
    is_current = is_open(progress) and target == resolved.revision.generation_hash
    return is_current and not is_withheld(progress, size)


def _with_unplaced(units: list[Unit], status: PodCliqueStatus | ScalingGroupStatus) -> list[Unit]:
    """Sets `never_placed`, by count: any waiting unit may take the nodes of a replaced one."""
    waiting = [index for index, unit in enumerate(units) if not unit.scheduled]
    waiting.sort(key=lambda i: (units[i].had_nodes, not units[i].has_its_pods, units[i].has_served))
    for index in waiting[: max(0, len(units) - status.most_scheduled_replicas)]:
        units[index] = replace(units[index], never_placed=True)
    return units


def _cached_unit(group: GroupState, index: int, memo: Memo) -> Unit:
    key = group.replica(index)
    if key not in memo:
        memo[key] = group_replica_unit(group, index)
    return memo[key]
