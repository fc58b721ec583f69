"""The informers, controllers and metrics of PodCliqueSets and of what they own directly."""

from collections import Counter
from collections.abc import Iterable, Iterator
from typing import Any

from prometheus_client import REGISTRY, Metric
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily
from prometheus_client.registry import Collector

from grove.api import kinds, labels
from grove.api.config import Controllers
from grove.api.core import Builtin, Stateful
from grove.api.meta import Object, ObjectMeta, Owner, is_open
from grove.api.podcliqueset import PodCliqueSet, Revision
from grove.plan.core.disruptions import disruptions_of
from grove.plan.core.incarnations import is_recreation
from grove.plan.core.keys import set_key_of
from grove.plan.core.surge import MoveCause
from grove.plan.core.writes import Update, Write
from grove.plan.model.environment import Environment
from grove.plan.reconcile import set_replica
from grove.plan.reconcile.disruption import DisruptionReconciler
from grove.plan.reconcile.podcliqueset import SetReconciler
from grove.plan.reconcile.resources import ResourceReconciler
from grove.plan.reconcile.rollout import RolloutReconciler
from grove.plan.validation.size import StoredSet
from grove.reconcilers.shared.driver import Driver
from grove.reconcilers.shared.informers import MANAGED
from grove.reconcilers.shared.reporting import duration_histogram
from grove.runtime.api import Api
from grove.runtime.client import Client
from grove.runtime.controller import Controller
from grove.runtime.informer import Informer
from grove.runtime.metrics import SET_LABELS
from grove.runtime.objects import Key, key_of
from grove.runtime.optional import OptionalInformer
from grove.runtime.store import Change

_TERMINATIONS, _ROLLOUTS, _MOVES = "grove_gang_terminations", "grove_rollouts", "grove_moves"
_COUNTERS = {
    _TERMINATIONS: ("Replicas that were recreated whole.", "cause", ("breach", "pod_failure")),
    _ROLLOUTS: ("Updates that began and ended.", "event", ("started", "ended")),
    _MOVES: ("Units that were moved to other nodes.", "cause", (*map(str, MoveCause), "topology")),
}


def informers(client: Client, environment: Environment) -> Iterator[Informer[Any]]:
    revisions = MANAGED.equal({labels.COMPONENT: labels.REVISION_COMPONENT})
    yield Informer(Api(client, kinds.SET, StoredSet))
    yield Informer(Api(client, kinds.REVISION, Revision), revisions)
    yield Informer(Api(client, kinds.SERVICE, Builtin), MANAGED)
    yield Informer(Api(client, kinds.HPA, Builtin), MANAGED)
    for feature in environment.features:
        yield OptionalInformer(Api(client, feature.kind, Stateful), MANAGED)


def controllers(driver: Driver, settings: Controllers) -> Iterator[Controller[Any]]:
    REGISTRY.register(_Metrics(driver))
    context, workers = driver.context, settings.pod_clique_set.concurrent_syncs
    yield driver.controller(SetReconciler(context), workers)
    yield driver.controller(set_replica.SetReplicaReconciler(context), workers)
    yield driver.controller(RolloutReconciler(context), workers)
    yield driver.controller(DisruptionReconciler(context), workers)
    yield driver.controller(set_replica.TerminationReconciler(context), workers)
    yield driver.controller(ResourceReconciler(context), workers)


class _Metrics(Collector):
    """Reads the sets at each scrape, so that a set's series go when the set does."""

    def __init__(self, driver: Driver) -> None:
        view, self._now = driver.view, driver.context.now
        self._sets = view.sets
        self._with_refusals = [
            store.index(_set_if_refusing) for store in (view.cliques, view.groups)
        ]
        self._counts: dict[str, Counter[tuple[str, str]]] = {}  # By the set's UID.
        self._rollout = duration_histogram(
            "grove_rollout_duration_seconds", "How long an update took."
        )
        self._sets.subscribe(self._on_set)
        driver.written.subscribe(self._on_writes)

    def collect(self) -> Iterator[Metric]:
        sets = list(self._sets)
        yield _replicas(sets)
        yield _units(sets)
        yield condition_metric(sets)
        yield self._eviction_waits()
        for name, (meaning, label, values) in _COUNTERS.items():
            family = CounterMetricFamily(name, meaning, labels=[*SET_LABELS, label])
            for pcs in sets:
                counts = self._counts.get(pcs.metadata.uid) or Counter()
                for value in values:  # Zeros too, or Prometheus would miss the first rise.
                    family.add_metric([*key_of(pcs), value], counts[name, value])
            yield family
        yield from self._rollout.collect()

    def _eviction_waits(self) -> Metric:
        meaning = "For how long the oldest eviction that still waits has been refused."
        family = GaugeMetricFamily("grove_eviction_wait_seconds", meaning, labels=SET_LABELS)
        for key in {key for index in self._with_refusals for key in index}:
            records = (disruptions_of(c) for index in self._with_refusals for c in index[key])
            since = min(refusal.since for record in records for refusal in record.refused.values())
            family.add_metric(key, max(0, (self._now() - since).total_seconds()))
        return family

    def _count(self, pcs: ObjectMeta, name: str, value: str, times: int = 1) -> None:
        self._counts.setdefault(pcs.uid, Counter())[name, value] += times

    def _on_writes(self, event: tuple[str, Owner, list[Write]]) -> None:
        reconciler, owner, writes = event
        if owner.kind == kinds.SET and (replicas := sum(map(is_recreation, writes))):
            breach = reconciler == set_replica.TerminationReconciler.name
            cause = "breach" if breach else "pod_failure"
            self._count(owner.metadata, _TERMINATIONS, cause, replicas)
        for write in writes:
            if isinstance(write, Update) and write.notice and write.notice.cause:
                self._count(owner.metadata, _MOVES, write.notice.cause)

    def _on_set(self, change: Change[PodCliqueSet]) -> None:
        if change.new is None:
            self._counts.pop(change.objects[0].metadata.uid, None)
        if change.old is None or change.new is None:
            return
        old, new = change.old.status.update_progress, change.new.status.update_progress
        if new is None or new.update_started_at is None:
            return
        began = old is None or old.update_started_at != new.update_started_at
        if began:
            self._count(change.new.metadata, _ROLLOUTS, "started")
        if new.update_ended_at is not None and (began or is_open(old)):
            self._count(change.new.metadata, _ROLLOUTS, "ended")
            self._rollout.observe((new.update_ended_at - new.update_started_at).total_seconds())


def _set_if_refusing(component: Object) -> Key | None:
    return set_key_of(component) if disruptions_of(component).refused else None


def _replicas(sets: Iterable[PodCliqueSet]) -> Metric:
    family = GaugeMetricFamily(
        "grove_podcliqueset_replicas", "A set's replicas, by state.", labels=[*SET_LABELS, "state"]
    )
    for pcs in sets:
        family.add_metric([*key_of(pcs), "desired"], pcs.spec.replicas)
        family.add_metric([*key_of(pcs), "available"], pcs.status.available_replicas)
        family.add_metric([*key_of(pcs), "updated"], pcs.status.updated_replicas)
    return family


def _units(sets: Iterable[PodCliqueSet]) -> Metric:
    meaning = "A set's instances and pods of standalone cliques, by state."
    family = GaugeMetricFamily("grove_podcliqueset_units", meaning, labels=[*SET_LABELS, "state"])
    for pcs in sets:
        family.add_metric([*key_of(pcs), "desired"], pcs.status.units)
        family.add_metric([*key_of(pcs), "serving"], pcs.status.serving_units)
    return family


def condition_metric(sets: Iterable[PodCliqueSet]) -> Metric:
    family = GaugeMetricFamily(
        "grove_podcliqueset_condition",
        "1 for each condition that a set has now.",
        labels=[*SET_LABELS, "condition", "status", "reason"],
    )
    for pcs in sets:
        for condition in pcs.status.conditions:
            family.add_metric([*key_of(pcs), condition.type, condition.status, condition.reason], 1)
    return family
