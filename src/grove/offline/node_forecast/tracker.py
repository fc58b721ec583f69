"""Follows the units of one set replica through a forecast, and counts those that serve."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass

from grove.api import names
from grove.api.core import Pod
from grove.api.podcliqueset import GroupTemplate
from grove.insight.units import instance_name
from grove.offline.driver import Driver
from grove.offline.node_forecast.outcome import Cause, ComponentForecast, Exposure, Move, State
from grove.offline.unit_forecast import Low
from grove.plan.core.grouping import grouped
from grove.plan.core.keys import Replica, gang_key_of, group_replica_of
from grove.plan.core.layouts import Role
from grove.plan.model.view import View
from grove.plan.placement.pod_tree import record_of
from grove.plan.placement.requirements import requirements_of
from grove.plan.rollout.components import Component
from grove.plan.rollout.observe import components
from grove.runtime.objects import Key

Causes = Mapping[str, Cause]
"""The pods that have been evicted or lost, by UID."""


@dataclass
class _Trace:
    """A unit as it was at the start, and the one that has its place now."""

    origin: int
    old_pods: Sequence[Pod]
    was_outdated: bool
    index: int | None
    """None while no unit has its place."""
    is_substituted: bool = False


class ComponentTracker:
    def __init__(self, view: View, replica: Replica, c: Component, nodes: Collection[str]) -> None:
        self._view, self._replica, self._nodes = view, replica, nodes
        self._key = Key(
            replica.namespace, names.child(replica.parent, replica.number, c.template.name)
        )
        self._now, self._before = c, Low.of(c)
        self._lowest, self._pods = self._before.available, self._pods_by_index()
        self._counted = {u.index for u in c.units if u.index is not None and self._pods[u.index]}
        self._traces = [
            _Trace(u.index, self._pods[u.index], u.replacement is not None, u.index)
            for u in c.units
            if u.index is not None and u.index in self._counted
        ]
        self._traces.sort(key=lambda trace: trace.origin)
        self.is_on_nodes = any(self._is_on_nodes(pods) for pods in self._pods.values())

    @property
    def latest(self) -> Component:
        return self._now

    def observe(self, c: Component, causes: Causes) -> None:
        """Pairs each unit that is no longer counted with one that newly is."""
        extras = {unit.index for unit in (*self._now.extras, *self._now.substitutes)}
        counted = {unit.index for unit in c.units if unit.index is not None}
        arrived = sorted(counted - self._counted, reverse=True)
        for trace in self._traces:
            if trace.index not in counted and trace.origin in arrived:
                arrived.append(arrived.pop(arrived.index(trace.origin)))
            if trace.index not in counted:
                trace.index = arrived.pop() if arrived else None
                trace.is_substituted |= trace.index in extras and not _cause(trace.old_pods, causes)
        self._now, self._counted, self._pods = c, counted, self._pods_by_index()
        self._lowest = min(self._lowest, Low.of(c).available)

    @property
    def has_recovered(self) -> bool:
        serving = {unit.index for unit in self._now.units if unit.ready_since}
        return all(
            trace.index in serving and all(pod.scheduled for pod in self._pods[trace.index])
            for trace, _ in self._moved()
            if trace.index is not None
        ) and Low.of(self._now).available >= min(self._before.available, len(self._now.units))

    def result(self, causes: Causes, exposure: Exposure | None) -> ComponentForecast | None:
        """None if nothing has touched the component."""
        moves = [self._move(trace, gone, causes) for trace, gone in self._moved()]
        if not (moves or self.is_on_nodes):
            return None
        before, template = self._before, self._now.template
        return ComponentForecast(
            self._replica,
            template.name,
            isinstance(template, GroupTemplate),
            before.size + self._now.absent,
            before.minimum,
            before.available,
            self._lowest,
            Low.of(self._now).available,
            exposure if self.is_on_nodes else None,
            moves,
        )

    def _pods_by_index(self) -> dict[int, list[Pod]]:
        if isinstance(self._now.template, GroupTemplate):
            live = (pod for pod in self._view.pods_by_group[self._key] if pod.live)
            return grouped(live, lambda pod: (at := group_replica_of(pod)) and at.number)
        live = (pod for pod in self._view.pods_by_owner_name[self._key] if pod.live)
        return grouped(live, lambda pod: pod.index)

    def _is_on_nodes(self, pods: Sequence[Pod]) -> bool:
        return any(pod.spec.node_name in self._nodes for pod in pods)

    def _moved(self) -> Iterator[tuple[_Trace, list[Pod]]]:
        """Yields the units that have lost bound pods, but not those that only an update took."""
        live = {pod.metadata.uid for pods in self._pods.values() for pod in pods}
        for trace in self._traces:
            gone = [p for p in trace.old_pods if p.scheduled and p.metadata.uid not in live]
            if gone and (self._is_on_nodes(gone) or not trace.was_outdated):
                yield trace, gone

    def _move(self, trace: _Trace, gone: Sequence[Pod], causes: Causes) -> Move:
        index = trace.origin if trace.index is None else trace.index
        old = {pod.metadata.uid for pod in trace.old_pods if pod.scheduled}
        new = [
            p for p in self._pods[index] if p.metadata.uid not in old and trace.index is not None
        ]
        cause = Cause.SUBSTITUTED if trace.is_substituted else _cause(gone, causes)
        state, message = self._state(index, new)
        return Move(
            self._unit_name(trace.origin),
            self._unit_name(index),
            cause or Cause.RECREATED,
            _nodes_by_hostname(gone),
            _nodes_by_hostname(new),
            state,
            message,
            bool(new) and all(map(_is_planned, new)),
        )

    def _unit_name(self, index: int) -> str:
        is_group = isinstance(self._now.template, GroupTemplate)
        return (instance_name if is_group else names.hostname)(self._key.name, index)

    def _state(self, index: int, new: Sequence[Pod]) -> tuple[State, str]:
        if not new:
            return State.PENDING, "Grove creates no new pod for it"
        if any(unit.index == index and unit.ready_since for unit in self._now.units):
            return State.SERVING, ""
        if unbound := [pod for pod in new if not pod.scheduled]:
            return State.PENDING, _why_unbound(self._view, unbound)
        if any(unit.index == index and unit.in_trouble for unit in self._now.units):
            return State.NOT_READY, "its pods fail, as those of the same template do now"
        return State.NOT_READY, "it waits for pods that are not ready"


def _cause(pods: Sequence[Pod], causes: Causes) -> Cause | None:
    return next(filter(None, (causes.get(pod.metadata.uid) for pod in pods)), None)


def _why_unbound(view: View, pods: Sequence[Pod]) -> str:
    """In the words of Grove's placement, or else of the scheduler or of a hold."""
    gangs = filter(None, dict.fromkeys(map(gang_key_of, pods)))
    statuses = [pod_gang.status for key in gangs for pod_gang in view.pod_gangs_by_gang[key]]
    verdicts = (pod.condition("PodScheduled") for pod in pods if pod.unschedulable)
    messages = (
        *(verdict.message for verdict in verdicts if verdict),
        *(status.shortfall.message for status in statuses if status.shortfall),
        *(hold.message for status in statuses for hold in status.holds),
    )
    return next(iter(messages), "its pods get no nodes")


def _nodes_by_hostname(pods: Sequence[Pod]) -> dict[str, str]:
    return dict(sorted((pod.spec.hostname, pod.spec.node_name) for pod in pods))


def _is_planned(pod: Pod) -> bool:
    """Grove steers only pods with devices to the node where it has found room."""
    return record_of(pod).node == pod.spec.node_name and requirements_of(pod.spec).wants_devices


class ReplicaTracker:
    def __init__(self, driver: Driver, replica: Replica, nodes: Collection[str]) -> None:
        self._driver, self._replica = driver, replica
        self.components = {
            Role.of(c.template): ComponentTracker(driver.view, replica, c, nodes)
            for c in self._observed()
        }

    def observe(self, causes: Causes) -> None:
        for c in self._observed():
            if tracker := self.components.get(Role.of(c.template)):
                tracker.observe(c, causes)

    def _observed(self) -> Iterator[Component]:
        """Leaves out components that an edit has removed, since they are meant to stop."""
        driver = self._driver
        if resolved := driver.context.sets.get(self._replica.parent_key):
            state, memo = driver.view.set_replica(resolved, self._replica), driver.context.units
            found = components(state, memo.of(self._replica), driver.now)
            yield from (c for c in found if not c.is_retiring)
