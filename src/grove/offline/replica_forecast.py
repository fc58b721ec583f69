"""What an edit would do to each set replica.

The operator's reconciles resize a replica, and give it the newest layout when its turn comes. Its
update is then played on rollout units and not on objects, which would take several reconciles for
each pod.
"""

import copy
import re
from collections import Counter
from collections.abc import Hashable, Sequence
from dataclasses import replace
from datetime import datetime
from typing import Self

from grove.api import kinds, labels, names
from grove.api.core import Pod, by_index
from grove.api.meta import Object
from grove.api.podcliqueset import UpdateType
from grove.insight.snapshot import Snapshot
from grove.offline.cluster import Conflict
from grove.offline.ordered import OrderedDriver
from grove.offline.pod_changes import NewPod, PodChange
from grove.offline.unit_forecast import PlayedStep, UnitForecast
from grove.plan.core.children import without
from grove.plan.core.keys import GangKey, Replica
from grove.plan.core.layouts import Role
from grove.plan.core.pace import rolling_update_params
from grove.plan.core.writes import Create, Update, Write
from grove.plan.model.environment import Environment
from grove.plan.model.health import is_in_trouble
from grove.plan.model.layout import recorded_layout
from grove.plan.model.location import component_of
from grove.plan.model.resolved import ResolvedSet
from grove.plan.resources import CliqueOrGroup
from grove.plan.rollout import is_running
from grove.plan.rollout.components import Component
from grove.plan.status.set import update_order
from grove.plan.status.summaries import summarise_set_replica
from grove.runtime.objects import key_of

_POD_ANNOTATIONS = (
    labels.INCARNATION,
    labels.STARTUP,
    labels.TRIAL,
    labels.DELETION_COST,
    labels.POD_INDEX_OFFSET,
)
"""Those that resizing and updates read. Others name a pod's gang or node, and so always differ."""
_TIME = re.compile(r"\d{4}-\d\d-\d\dT[\d:.]+")


class ReplicaForecast:
    def __init__(
        self, driver: OrderedDriver, snapshot: Snapshot, resolved: ResolvedSet, number: int
    ) -> None:
        self._driver, self._resolved, self._number = driver, resolved, number
        self._key = Replica(*key_of(resolved), number)
        self._in_turn = _pods_in_turn(snapshot, number)
        key, view, cliques = self._key, driver.view, snapshot.cliques_in[number]
        driver.cluster.add(kinds.GROUP, snapshot.groups_in[number])
        driver.cluster.add(kinds.CLIQUE, cliques)
        driver.cluster.add(kinds.POD, self._in_turn)
        driver.cluster.add(kinds.GANG, snapshot.pod_gangs_at[GangKey(key)])
        standalone, groups = view.standalone_cliques_in[key], view.groups_in[key]
        summary = summarise_set_replica(resolved, number, standalone, groups)
        self.update_order = update_order(resolved, number, summary)

        present = (pod for pod in self._in_turn if not pod.metadata.terminating)
        self._hostnames = {pod.metadata.uid: pod.spec.hostname for pod in present}
        self._created = set[str]()
        self.at_once = [self._build(resolved)]
        """What happens before it is the replica's turn."""
        lost = (c for c in cliques if any(map(self._is_gone, snapshot.pods_of(c))))
        shrunk = {Role.of(own) for clique in lost if (own := component_of(resolved, clique))}

        units = UnitForecast(view.set_replica(resolved, key), self._created, driver.now)
        if units.components and not is_running(resolved, number):
            self.at_once += units.withdraw_extras()
        self.components = sorted(units.staying, key=lambda c: not c.outdated)
        """As they are once the replica is resized. A new pod has its node, and is not ready."""
        self.shrunk = [c for c in self.components if Role.of(c.template) in shrunk]
        self.serves, self.serving = units.serves, units.serving
        self.extras_without_nodes = list(units.extras_without_nodes())

        layout = resolved.at(number).layout
        is_held = resolved.paused or number < resolved.partition or number not in resolved.indices
        self.keeps_layout = is_held and bool(layout.is_behind or layout.retiring)
        self.updating: list[Component] = []
        """The components that are updated in the replica's turn, as they are at its start."""
        self.steps: list[PlayedStep] = []
        self.may_begin, self.adds_components = True, False
        rolls = resolved.rolls and any(c.opened for c in units.components)
        if not is_held and (rolls or layout.is_behind or layout.retiring):
            units = self._take_turn(units)
        self.finally_serving = units.serving
        self.outdated_pods = Counter(
            {c.template.name: units.pod_count(c, c.outdated) for c in units.staying}
        )
        """By component, those that stay on an earlier template."""
        self.retiring = [c.template.name for c in units.retiring]
        """The components that the edit has removed, and that stay all the same."""

    def _is_gone(self, pod: Pod) -> bool:
        return not (pod.metadata.terminating or pod.metadata.uid in self._hostnames)

    def _build(self, resolved: ResolvedSet) -> PodChange:
        """Runs the replica's reconciles, and compares its pods with those that it had."""
        driver, before, new = self._driver, self._hostnames, []
        driver.context.sets.publish(key_of(resolved), resolved)
        for _ in driver.build(resolved, self._key, gangs=False):
            pass
        state, self._hostnames = driver.view.set_replica(resolved, self._key), {}
        for place in state.all_replica_cliques() if self._number in resolved.indices else ():
            group = place.location.group
            instance = place.location.group_replica if group else None
            for template, clique in place.clique_states:
                role, pods = Role.of(group or template), by_index(driver.view.pods_of(clique))
                for pod in (pod for pod in pods if not pod.metadata.terminating):
                    self._hostnames[pod.metadata.uid] = hostname = pod.spec.hostname
                    if pod.metadata.uid not in before:
                        new.append(
                            NewPod(hostname, role, instance, template.name, pod.template_hash)
                        )
        self._created.update(pod.hostname for pod in new)
        return PodChange([name for uid, name in before.items() if uid not in self._hostnames], new)

    def _take_turn(self, units: UnitForecast) -> UnitForecast:
        """Gives the replica the newest layout, and plays its update to the end."""
        first = []
        if self._resolved.at(self._number).layout.is_behind:
            view, key = self._driver.view, self._key
            children: list[Object] = [*view.groups_in[key], *view.standalone_cliques_in[key]]
            resolved = replace(self._resolved, updating_replica=self._number, layouts=None)
            resolved = resolved.with_layouts(
                lambda h: (c for c in children if recorded_layout(c) == h)
            )
            if any((change := self._build(resolved))[:2]):
                first.append(change)
            self.adds_components = bool(change.new)
            units = UnitForecast(view.set_replica(resolved, key), self._created, self._driver.now)
        self.updating = [c for c in units.staying if c.opened and self._resolved.rolls]
        may_begin, outset = units.may_begin, PlayedStep(first, [], units.serves, units.serving)
        self.may_begin, self.steps = may_begin or bool(first), list(units.steps())
        if first and may_begin:
            self.steps[0].changes[:0] = first
        elif first:
            self.steps.insert(0, outset)
        return units

    @property
    def only_restarts(self) -> bool:
        """Whether no hostname is lost or gained other than by growing."""
        changes = (change for step in self.steps for change in step.changes)
        return not any(c.gone for c in self.at_once) and all(c.is_restart for c in changes)

    def renamed(self, number: int, in_turn: Sequence[Pod]) -> Self:
        """The forecast for another replica in the same state, whose pods may differ in age."""
        if number == self._number:
            return self
        old, new = (names.child(self._resolved.name, n, "") for n in (self._number, number))
        pairs = zip(self._in_turn, in_turn, strict=True)
        instead = {ours.spec.hostname: theirs.spec.hostname for ours, theirs in pairs}

        def rename(name: str) -> str:
            return instead.get(name) or name.replace(old, new, 1)

        def renamed(changes: Sequence[PodChange]) -> list[PodChange]:
            return [change.renamed(rename) for change in changes]

        other = copy.copy(self)
        other.at_once = [c.renamed(lambda name: name.replace(old, new, 1)) for c in self.at_once]
        other.extras_without_nodes = renamed(self.extras_without_nodes)
        other.steps = [step._replace(changes=renamed(step.changes)) for step in self.steps]
        return other

    @property
    def racing(self) -> list[Component]:
        """Coherent sizes its steps by the units that have nodes, which new ones get at any time."""
        coherent = self.updating if self._resolved.strategy is UpdateType.COHERENT else ()
        return [c for c in coherent if len(c.units) > c.status.most_scheduled_replicas]


def replica_forecasts(
    snapshot: Snapshot, resolved: ResolvedSet, environment: Environment, now: datetime
) -> dict[int, ReplicaForecast]:
    """Reconciles one set replica for each distinct state, so that a large set costs little more."""
    driver = OrderedDriver(environment, now)
    driver.admit = _admit
    driver.cluster.skip_ahead()
    driver.cluster.add(kinds.SET, [snapshot.pcs])
    params = (rolling_update_params(c, resolved.strategy, 1) for c in resolved.components)
    ready_by = now - max(each.min_ready for each in params)
    known, forecasts = dict[Hashable, ReplicaForecast](), {}
    for n in sorted({*resolved.indices, *snapshot.cliques_in}):
        pods = _pods_in_turn(snapshot, n)
        turn = n in resolved.indices, n < resolved.partition, n == resolved.updating_replica
        state: Hashable = turn, _state(snapshot, n, pods, ready_by)
        if state in known and known[state].steps and not known[state].only_restarts:
            state = state, tuple(pod.index for pod in pods)  # Pods go both by index and by age.
        if state not in known:
            known[state] = ReplicaForecast(driver, snapshot, resolved, n)
        forecasts[n] = known[state].renamed(n, pods)
    return forecasts


def _pods_in_turn(snapshot: Snapshot, number: int) -> list[Pod]:
    """Clique by clique, in the order in which an update names them."""
    pods = []
    for clique in snapshot.cliques_in[number]:
        own, is_member = by_index(snapshot.pods_of(clique)), labels.GROUP in clique.metadata.labels
        pods += own if is_member else sorted(own, key=lambda pod: pod.metadata.creation_timestamp)
    return pods


def _state(snapshot: Snapshot, number: int, pods: Sequence[Pod], ready_by: datetime) -> Hashable:
    """All that a forecast reads of a set replica, without its number and the times in statuses.

    Pods that have been ready since `ready_by` are alike, since no `minReadySeconds` is longer.
    """
    prefix = names.child(snapshot.name, number, "")

    def of_parent(obj: CliqueOrGroup) -> Hashable:
        status = obj.status.model_dump_json(exclude={"selector", "hpa_pod_selector"})
        name, hash_ = obj.metadata.name, obj.metadata.labels.get(labels.TEMPLATE_HASH)
        annotations = frozenset(without(obj.metadata.annotations, [labels.ROSTER]).items())
        size = obj.spec.replicas
        return name.removeprefix(prefix), hash_, annotations, size, _TIME.sub("", status)

    def of_pod(pod: Pod) -> Hashable:
        since = pod.ready_since
        health = (
            since and max(since, ready_by),
            pod.scheduled,
            pod.gated,
            is_in_trouble(pod),
            pod.unschedulable,
        )
        annotations = tuple(map(pod.metadata.annotations.get, _POD_ANNOTATIONS))
        version = pod.template_hash, pod.metadata.labels.get(labels.ROUTING_REVISION)
        return version, annotations, health if pod.live else pod.metadata.uid

    parents: list[CliqueOrGroup] = [*snapshot.groups_in[number], *snapshot.cliques_in[number]]
    states = tuple(map(of_pod, pods))
    hostnames = (pod.spec.hostname.removeprefix(prefix) for pod in pods)
    return tuple(map(of_parent, parents)), states, frozenset(zip(hostnames, states, strict=True))


def _admit(write: Write) -> Write:
    """Gives a new pod its node at once. Drops recoveries, which are no effect of the edit."""
    if isinstance(write, Update) and write.notice:
        raise Conflict
    if isinstance(write, Create) and write.kind == kinds.POD:
        spec = {"hostname": write.manifest["spec"]["hostname"], "nodeName": "any"}
        return Create(kinds.POD, write.manifest | {"spec": spec})
    return write
