"""What an edit would do to each set replica.

The operator's reconciles resize a replica. Its update is then played on rollout units and not on
objects, which would take several reconciles for each pod.
"""

import copy
import re
from collections import defaultdict
from collections.abc import Hashable, Sequence
from dataclasses import replace
from datetime import datetime
from typing import NamedTuple, Self

from grove.api import kinds, labels, names
from grove.api.core import Pod, by_index
from grove.api.podcliqueset import CliqueTemplate, GroupTemplate, UpdateType
from grove.api.scalars import EPOCH
from grove.insight.snapshot import Snapshot
from grove.offline.cluster import Conflict
from grove.offline.ordered import OrderedDriver
from grove.plan.core.children import without
from grove.plan.core.keys import GangKey, Replica
from grove.plan.core.pace import rolling_update_params
from grove.plan.core.writes import Create, Delete, Update, Write
from grove.plan.model.environment import Environment
from grove.plan.model.health import is_in_trouble
from grove.plan.model.resolved import ResolvedSet
from grove.plan.resources import CliqueOrGroup
from grove.plan.rollout import next_steps
from grove.plan.rollout.coherent import blocking_components
from grove.plan.rollout.components import Component
from grove.plan.rollout.observe import components
from grove.plan.rollout.units import Unit
from grove.plan.status.aggregate import summarise_set_replica
from grove.plan.status.set import update_order
from grove.runtime.objects import Key, key_of

_POD_ANNOTATIONS = (
    labels.INCARNATION,
    labels.STARTUP,
    labels.TRIAL,
    labels.DELETION_COST,
    labels.POD_INDEX_OFFSET,
)
"""Those that resizing and updates read. Others name a pod's gang or node, and so always differ."""
_TIME = re.compile(r"\d{4}-\d\d-\d\dT[\d:.]+")


class Low(NamedTuple):
    """The fewest units that a component has available, in any one set replica."""

    component: str
    unit: str
    available: int
    size: int
    minimum: int

    @classmethod
    def of(cls, c: Component) -> "Low":
        return cls(c.template.name, c.noun, c.available, len(c.units), c.quorum)


class Step(NamedTuple):
    restarted: list[list[str]]
    """The hostnames of each unit that is replaced."""
    lows: list[Low]
    """Of the outdated components, while the successors of these units are starting."""
    serves: bool


class ReplicaForecast:
    def __init__(
        self, driver: OrderedDriver, snapshot: Snapshot, resolved: ResolvedSet, number: int
    ) -> None:
        self._number, self._resolved, self._view = number, resolved, driver.view
        self._in_turn = _pods_in_turn(snapshot, number)
        key, cliques = Replica(*key_of(resolved), number), snapshot.cliques_in[number]
        old = {clique.metadata.name: snapshot.pods_of(clique) for clique in cliques}
        driver.cluster.add(kinds.GROUP, snapshot.groups_in[number])
        driver.cluster.add(kinds.CLIQUE, cliques)
        driver.cluster.add(kinds.POD, (pod for pods in old.values() for pod in pods))
        driver.cluster.add(kinds.GANG, snapshot.pod_gangs_at[GangKey(key)])
        standalone, groups = driver.view.standalone_cliques_in[key], driver.view.groups_in[key]
        summary = summarise_set_replica(resolved, number, standalone, groups)
        self.update_order = update_order(summary)

        hostnames = {pod.metadata.uid: pod.spec.hostname for pod in self._in_turn}
        created, deleted = defaultdict(list), defaultdict(list)  # By clique.
        for write in driver.build(resolved, key, gangs=False):
            if write.kind == kinds.POD and isinstance(write, Create):
                hostname = write.manifest["spec"]["hostname"]
                created[hostname.rpartition("-")[0]].append(hostname)
            elif write.kind == kinds.POD and isinstance(write, Delete) and write.target.controller:
                deleted[write.target.controller.name].append(hostnames[write.target.uid])
        state = driver.view.set_replica(resolved, key)
        places = state.all_replica_cliques() if number in resolved.indices else ()
        self._cliques = {c.metadata.name: c for place in places for c in place.cliques}
        deleted |= {name: _hostnames(old[name]) for name in old if name not in self._cliques}
        order = [*self._cliques, *old]
        self.created = dict.fromkeys(hostname for name in order for hostname in created[name])
        self.deleted = dict.fromkeys(hostname for name in order for hostname in deleted[name])

        resized = components(state, {}, driver.now) if places else ()
        self.components = sorted(resized, key=_is_updated)
        """As they are once the replica is resized. A new pod has its node, and is not ready."""
        templates = (resolved.template_of(c) for c in cliques if deleted[c.metadata.name])
        shrunk = {resolved.group_of.get(t.name, t).name for t in templates if t}
        self.shrunk = [c for c in self.components if c.template.name in shrunk]
        self.outdated = [replace(c, opened=True) for c in self.components if not _is_updated(c)]
        self.outdated_pods = sum(
            len(self._pods(unit)) for c in self.outdated for unit in c.units if unit.replacement
        )
        self.serves = _serve(self.components)
        self.may_begin = bool(next_steps(resolved, self.outdated))
        rolls = resolved.rolls and not resolved.keeps_old_template(number)
        self.is_due = bool(self.outdated) and rolls
        self.steps = self._play() if self.is_due else []

    def renamed(self, number: int, in_turn: Sequence[Pod]) -> Self:
        """The forecast for another replica in the same state, whose pods may differ in age."""
        old, new = (names.child(self._resolved.name, n, "") for n in (self._number, number))
        pairs = zip(self._in_turn, in_turn, strict=True)
        instead = {ours.spec.hostname: theirs.spec.hostname for ours, theirs in pairs}

        def rename(unit: list[str]) -> list[str]:
            return [instead.get(name) or name.replace(old, new, 1) for name in unit]

        other = copy.copy(self)
        other.created = {name.replace(old, new, 1): None for name in self.created}
        other.deleted = {name.replace(old, new, 1): None for name in self.deleted}
        other.steps = [s._replace(restarted=list(map(rename, s.restarted))) for s in self.steps]
        return other

    @property
    def racing(self) -> list[Component]:
        """Coherent sizes its steps by the units that have nodes, which new ones get at any time."""
        coherent = self.outdated if self._resolved.strategy is UpdateType.COHERENT else ()
        return [c for c in coherent if len(c.units) > c.status.most_scheduled_replicas]

    def _play(self) -> list[Step]:
        """Plays the update through, with new pods that become ready as late as they can."""
        scope, strategy = self.outdated, self._resolved.strategy
        others_serve = _serve([c for c in self.components if _is_updated(c)])
        steps = []
        while True:
            if due := [u for step in next_steps(self._resolved, scope) for u in step.replaced]:
                scope = _replaced(scope, due, ready_since=None)
                restarted, lows = list(map(self._pods, due)), list(map(Low.of, scope))
                steps.append(Step(restarted, lows, others_serve and _serve(scope)))
                continue
            # Coherent steps may overlap, so no more becomes ready than the next step needs.
            blocking = blocking_components(scope) if strategy is UpdateType.COHERENT else ()
            starting = [unit for component in blocking for unit in _unproven(component)[:1]]
            if not (starting := starting or [unit for c in scope for unit in _unproven(c)]):
                return steps
            scope = _replaced(scope, starting, ready_since=EPOCH)

    def _pods(self, unit: Unit) -> list[str]:
        if isinstance(write := unit.replacement, Delete):
            pod = self._view.pods.get(Key(write.target.namespace, write.target.name))
            return _hostnames([pod] if pod else [])
        pods_of = self._view.pods_of
        return [h for name in unit.cliques for h in _hostnames(pods_of(self._cliques[name]))]


def replica_forecasts(
    snapshot: Snapshot, resolved: ResolvedSet, environment: Environment, now: datetime
) -> dict[int, ReplicaForecast]:
    """Reconciles one set replica for each distinct state, so that a large set costs little more."""
    driver = OrderedDriver(environment, now)
    driver.admit = _admit
    driver.cluster.skip_ahead()
    driver.cluster.add(kinds.SET, [snapshot.pcs])
    driver.context.sets.publish(key_of(resolved), resolved)
    templates: list[CliqueTemplate | GroupTemplate] = [*resolved.standalone, *resolved.groups]
    proven = now - max(rolling_update_params(t, resolved.strategy, 1).min_ready for t in templates)
    known, forecasts = dict[Hashable, ReplicaForecast](), {}
    for n in sorted({*resolved.indices, *snapshot.cliques_in}):
        pods = _pods_in_turn(snapshot, n)
        stays, keeps_old = n in resolved.indices, resolved.keeps_old_template(n)
        state: Hashable = stays, keeps_old, _state(snapshot, n, pods, proven)
        if state in known and known[state].deleted and known[state].steps:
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


def _state(snapshot: Snapshot, number: int, pods: Sequence[Pod], proven: datetime) -> Hashable:
    """All that a forecast reads of a set replica, without its number and the times in statuses.

    Pods that have been ready since `proven` are alike, since no `minReadySeconds` is longer.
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
            since and max(since, proven),
            pod.scheduled,
            pod.gated,
            is_in_trouble(pod),
            pod.unschedulable,
        )
        annotations = tuple(map(pod.metadata.annotations.get, _POD_ANNOTATIONS))
        return pod.template_hash, annotations, health if pod.live else pod.metadata.uid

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


def _hostnames(pods: Sequence[Pod]) -> list[str]:
    return [pod.spec.hostname for pod in by_index(pods) if not pod.metadata.terminating]


def _is_updated(component: Component) -> bool:
    return len(component.updated) == len(component.units)


def _serve(scope: Sequence[Component]) -> bool:
    return all(component.available >= component.quorum for component in scope)


def _unproven(component: Component) -> list[Unit]:
    return [unit for unit in component.updated if unit.ready_since != EPOCH]


def _replaced(
    scope: Sequence[Component], units: Sequence[Unit], ready_since: datetime | None
) -> list[Component]:
    """Turns the units into updated ones that have their nodes."""
    new = {
        id(unit): Unit(
            unit.cliques, unit.index, has_its_pods=True, scheduled=True, ready_since=ready_since
        )
        for unit in units
    }
    return [replace(c, units=[new.get(id(unit), unit) for unit in c.units]) for c in scope]
