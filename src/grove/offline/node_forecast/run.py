"""Plays a drain or a loss of nodes on a virtual clock, until it is over or makes no progress."""

from collections.abc import Hashable, Iterator, Sequence
from dataclasses import replace
from datetime import datetime, timedelta

from grove.api import kinds
from grove.api.core import Pod
from grove.api.meta import is_open
from grove.insight.snapshot import Snapshot
from grove.offline.driver import Driver
from grove.offline.node_forecast.admission import PodAdmission
from grove.offline.node_forecast.drainer import Drainer
from grove.offline.node_forecast.inputs import Action, ClusterState, Scenario
from grove.offline.node_forecast.kubelet import Kubelets, failing_templates, unreachable
from grove.offline.node_forecast.notes import notes
from grove.offline.node_forecast.other_workloads import OtherWorkloads
from grove.offline.node_forecast.outcome import Cause, ComponentForecast, Exposure, NodeForecast
from grove.offline.node_forecast.scheduler import Scheduler
from grove.offline.node_forecast.tracker import ComponentTracker, ReplicaTracker
from grove.plan.core.keys import GangKey, Replica, set_replica_of
from grove.plan.core.writes import earliest
from grove.plan.model.environment import Environment
from grove.plan.reconcile.binding import BindingReconciler
from grove.plan.reconcile.podclique import CliqueReconciler
from grove.plan.reconcile.podcliqueset import SetReconciler
from grove.plan.reconcile.resources import ResourceReconciler
from grove.plan.reconcile.scalinggroup import GroupReplicaReconciler
from grove.plan.reconcile.triggers import is_loss
from grove.runtime.objects import Key, key_of
from grove.runtime.store import Change

PATIENCE = timedelta(minutes=15)
"""The forecast ends after this long without progress. It outlasts Grove's own waits for room."""
_MOST_ROUNDS = 1000
"""The most rounds of reconciles at one instant, so that time passes even if they never rest."""
_SECOND = timedelta(seconds=1)


def forecast_nodes(
    state: ClusterState, scenario: Scenario, environment: Environment, now: datetime
) -> NodeForecast:
    return _Run(state, scenario, environment, now.replace(microsecond=0)).result()


class _Run:
    def __init__(
        self, state: ClusterState, scenario: Scenario, environment: Environment, now: datetime
    ) -> None:
        self._state, self._scenario, self._nodes = state, scenario, frozenset(scenario.nodes)
        self._sets, resting = self._divide(state.sets)
        self._driver = driver = _driver_with(self._sets, state, environment, now)
        self._others = OtherWorkloads(driver, (*state.other_pods, *resting))
        self._clusters = driver.cluster, self._others.cluster
        failing = dict(entry for snapshot in self._sets for entry in failing_templates(snapshot))
        self._kubelets = Kubelets(
            lambda: driver.now, self._clusters, unreachable(state.nodes), failing
        )
        self._scheduler = Scheduler(driver, self._others.cluster)

        self._publish_sets()
        on_nodes = (pod for pod in driver.view.pods if pod.spec.node_name in self._nodes)
        replicas = sorted(set(filter(None, map(set_replica_of, on_nodes))))
        self._trackers = {key: ReplicaTracker(driver, key, self._nodes) for key in replicas}
        self._changed, self._progress_at, self._began_at = set[Replica](), now, now
        for cluster in self._clusters:
            cluster.stores[kinds.POD].subscribe(self._on_pod)
        self._drainer: Drainer | None = None
        self._causes: dict[str, Cause] = {}

    def _divide(self, sets: Sequence[Snapshot]) -> tuple[list[Snapshot], list[Pod]]:
        """Returns the sets to reconcile, and the pods of those that only take up room."""
        active, resting = [], list[Pod]()
        for snapshot in sets:
            if is_open(snapshot.pcs.status.update_progress) or any(map(self._stirs, snapshot.pods)):
                active.append(snapshot)
            else:
                resting += snapshot.pods
        return active, resting

    def _stirs(self, pod: Pod) -> bool:
        """Whether a pod may make its set replica take or free room."""
        return pod.spec.node_name in self._nodes or not (pod.live and pod.ready)

    def _publish_sets(self) -> None:
        """Then drops the keys of set replicas at rest. A trigger can still queue them again."""
        driver, view = self._driver, self._driver.view
        for key in driver.queues[SetReconciler.name].due(driver.now):
            driver.reconcile(SetReconciler.name, key)
        active = {set_replica_of(pod) for pod in view.pods if self._stirs(pod)}
        for snapshot in self._sets:
            resolved = driver.context.sets.get(key_of(snapshot.pcs))
            if resolved and resolved.updating_replica is not None:
                active.add(Replica(*key_of(resolved), resolved.updating_replica))
        resting = set(filter(None, map(set_replica_of, view.pods))) - active
        for name, queue in driver.queues.items():
            queue.ready = {k: None for k in queue.ready if self._replica_of(name, k) not in resting}

    def _replica_of(self, reconciler: str, key: Hashable) -> Replica | None:
        view = self._driver.view
        if isinstance(key, GangKey):
            return key.set_replica
        if isinstance(key, Replica) and reconciler != GroupReplicaReconciler.name:
            return key
        if not isinstance(key, Key | Replica) or reconciler == SetReconciler.name:
            return None
        store = view.cliques if reconciler == CliqueReconciler.name else view.groups
        found = store.get(key.parent_key if isinstance(key, Replica) else key)
        return set_replica_of(found) if found else None

    def result(self) -> NodeForecast:
        self._come_to_rest()
        if self._scenario.action is Action.DRAIN:
            self._drainer = Drainer(self._driver, self._others.cluster, self._state, self._nodes)
        else:
            self._lose_nodes()
        self._play()
        components = list(self._components())
        environment = self._driver.view.environment
        return NodeForecast(
            self._scenario,
            components,
            self._drainer.blockers() if self._drainer else [],
            self._others.result(),
            list(notes(self._scenario, self._state, components, environment)),
        )

    def _lose_nodes(self) -> None:
        """The nodes go with their pods, as when a cloud deletes them."""
        for node in (n for n in self._driver.view.nodes if n.metadata.name in self._nodes):
            self._driver.cluster.remove(kinds.NODE, node)
        for cluster in self._clusters:
            for pod in (p for p in cluster.stores[kinds.POD] if p.spec.node_name in self._nodes):
                self._causes[pod.metadata.uid] = Cause.LOST
                cluster.remove(kinds.POD, pod)

    def _play(self) -> None:
        driver = self._driver
        while True:
            if self._drainer:
                self._causes |= dict.fromkeys(self._drainer.run(), Cause.EVICTED)
            self._others.run()
            self._come_to_rest()
            if self._is_over():
                return
            time = self._next_time()
            if time is None or time > self._progress_at + PATIENCE:
                return
            driver.now = max(time, driver.now + _SECOND)
            self._kubelets.run()
            # An update would take its next unit at once, which is no effect of the nodes.
            if self._is_over():
                return

    def _come_to_rest(self) -> None:
        driver = self._driver
        for _ in range(_MOST_ROUNDS):
            is_busy = self._scheduler.run()
            for name, queue in driver.queues.items():
                for key in queue.due(driver.now):
                    driver.reconcile(name, key)
                    is_busy = True
            if not is_busy:
                return

    def _next_time(self) -> datetime | None:
        times = [self._kubelets.next_time, self._drainer.next_time if self._drainer else None]
        for queue in self._driver.queues.values():
            times += (*queue.timers.values(), *(at for at, _ in queue.retries.values()))
        return earliest(times)

    def _is_over(self) -> bool:
        """Also counts what serves, since every instant passes through here."""
        while self._changed:
            self._trackers[self._changed.pop()].observe(self._causes)
        if self._driver.now == self._began_at or (self._drainer and not self._drainer.is_done):
            return False
        trackers = (c for replica in self._trackers.values() for c in replica.components.values())
        return all(tracker.has_recovered for tracker in trackers)

    def _on_pod(self, change: Change[Pod]) -> None:
        """The end of a pod from before the forecast is progress. There are only so many."""
        pod, replica = change.objects[-1], set_replica_of(change.objects[-1])
        if replica and replica in self._trackers:
            self._changed.add(replica)
        is_watched = replica in self._trackers or pod.spec.node_name in self._nodes
        has_ended = is_loss(change) or change.new is None
        if is_watched and has_ended and pod.metadata.creation_timestamp <= self._began_at:
            self._progress_at = self._driver.now

    def _components(self) -> Iterator[ComponentForecast]:
        for replica in self._trackers.values():
            for tracker in replica.components.values():
                if found := tracker.result(self._causes, self._exposure(tracker)):
                    yield found

    def _exposure(self, tracker: ComponentTracker) -> Exposure | None:
        """No budget holds against a loss."""
        if self._drainer is None:
            return None
        default = self._driver.view.environment.disruption.default_budget
        if not (tracker.latest.template.disruption_budget or default):
            return Exposure.NO_BUDGET
        return None if self._state.has_webhook else Exposure.NO_WEBHOOK


def _driver_with(
    sets: Sequence[Snapshot], state: ClusterState, environment: Environment, now: datetime
) -> Driver:
    """Claims and ComputeDomains are not read. They count as present, and are left as they are."""
    unlisted = frozenset(feature.kind for feature in environment.features)
    cluster_info = replace(environment.cluster_info, unlisted=unlisted)
    driver = Driver(replace(environment, cluster_info=cluster_info), now)
    cluster = driver.cluster
    cluster.skip_ahead()
    cluster.add(kinds.NODE, state.nodes)
    for snapshot in sets:
        cluster.add(kinds.SET, [snapshot.pcs])
        cluster.add(kinds.REVISION, snapshot.revisions)
        cluster.add(kinds.GROUP, snapshot.groups)
        cluster.add(kinds.CLIQUE, snapshot.cliques)
        cluster.add(kinds.GANG, snapshot.pod_gangs)
        cluster.add(kinds.POD, snapshot.pods)
    driver.admit = PodAdmission(cluster, cluster.stores[kinds.POD])
    driver.start_earlier()
    del driver.queues[ResourceReconciler.name], driver.queues[BindingReconciler.name]
    return driver
