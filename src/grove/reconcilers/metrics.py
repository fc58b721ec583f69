"""Metrics about sets and gangs. Only the leader has them, so a sum counts nothing twice."""

from collections import Counter
from collections.abc import Iterable, Iterator
from datetime import UTC, datetime

from prometheus_client import Histogram
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from grove.api import labels
from grove.api.meta import ObjectMeta, is_open
from grove.api.podcliqueset import PodCliqueSet
from grove.api.podgang import PodGang
from grove.plan.core.incarnations import is_recreation
from grove.plan.core.writes import Write
from grove.plan.status.gang import phase_reason
from grove.reconcilers.cache import Cache, set_key_of
from grove.runtime.objects import key_of
from grove.runtime.store import Change

_SET = ("namespace", "podcliqueset")
_SECONDS = (1, 2, 5, 10, 20, 30, 60, 120, 300, 600, 1200, 1800, 3600, 7200, 21600, 86400)
_TERMINATIONS, _ROLLOUTS = "grove_gang_terminations", "grove_rollouts"
_COUNTERS = {
    _TERMINATIONS: ("Replicas that were recreated whole.", "cause", ("breach", "pod_failure")),
    _ROLLOUTS: ("Updates that began and ended.", "event", ("started", "ended")),
}


class Meters(Collector):
    """Reads the cache at each scrape, so a set's series go when the set does."""

    def __init__(self, cache: Cache) -> None:
        self._cache = cache
        self._counts: dict[str, Counter[tuple[str, str]]] = {}  # By the set's UID.
        self._filled: dict[str, datetime] = {}  # Gangs that stood empty, by UID.
        self._to_scheduled = _histogram(
            "grove_podgang_time_to_scheduled_seconds",
            "From a gang's creation until its minimum has nodes.",
        )
        self._to_ready = _histogram(
            "grove_podgang_time_to_ready_seconds",
            "From a gang's creation until its minimum is ready.",
        )
        self._rollout = _histogram("grove_rollout_duration_seconds", "How long an update took.")

    def follow(self) -> None:
        self._cache.sets.subscribe(self._on_set)
        self._cache.gangs.subscribe(self._on_gang)

    def terminated(self, pcs: ObjectMeta, cause: str, done: Iterable[Write]) -> None:
        if replicas := sum(map(is_recreation, done)):
            self._count(pcs, _TERMINATIONS, cause, replicas)

    def collect(self) -> Iterator[Metric]:
        sets = list(self._cache.sets)
        yield _gangs(self._cache.gangs)
        yield _replicas(sets)
        yield _conditions(sets)
        for name, (meaning, label, values) in _COUNTERS.items():
            family = CounterMetricFamily(name, meaning, labels=[*_SET, label])
            for pcs in sets:
                counts = self._counts.get(pcs.metadata.uid) or Counter()
                for value in values:  # Zeros too, or Prometheus would miss the first rise.
                    family.add_metric([*key_of(pcs), value], counts[name, value])
            yield family
        for histogram in (self._to_scheduled, self._to_ready, self._rollout):
            yield from histogram.collect()

    def _count(self, pcs: ObjectMeta, name: str, value: str, times: int = 1) -> None:
        self._counts.setdefault(pcs.uid, Counter())[name, value] += times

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

    def _on_gang(self, change: Change[PodGang]) -> None:
        old, new = change.old, change.new
        if new is None:
            self._filled.pop(change.objects[0].metadata.uid, None)
        if old is None or new is None:
            return
        if new.spec.podgroups and not old.spec.podgroups:
            self._filled[new.metadata.uid] = datetime.now(UTC).replace(microsecond=0)
        if new.status.last_scheduled and not old.status.last_scheduled:
            self._time(self._to_scheduled, new, new.status.last_scheduled)
        if new.status.last_ready and not old.status.last_ready:
            self._time(self._to_ready, new, new.status.last_ready)

    def _time(self, histogram: Histogram, gang: PodGang, reached: datetime) -> None:
        """Not for a gang of Go Grove's pods: it got there long before it was adopted."""
        pods = self._cache.live_pods_in[key_of(gang)]
        if all(labels.INCARNATION in pod.metadata.annotations for pod in pods):
            since = self._filled.get(gang.metadata.uid, gang.metadata.creation_timestamp)
            histogram.observe(max(0, (reached - since).total_seconds()))


def _histogram(name: str, meaning: str) -> Histogram:
    return Histogram(name, meaning, buckets=_SECONDS, registry=None)


def _gangs(gangs: Iterable[PodGang]) -> Metric:
    family = GaugeMetricFamily(
        "grove_podgangs", "Gangs, by phase and reason.", labels=[*_SET, "phase", "reason"]
    )
    counts = Counter(
        (*key, gang.status.phase, phase_reason(gang.status))
        for gang in gangs
        if (key := set_key_of(gang))
    )
    for values, count in counts.items():
        family.add_metric(values, count)
    return family


def _replicas(sets: Iterable[PodCliqueSet]) -> Metric:
    family = GaugeMetricFamily(
        "grove_podcliqueset_replicas", "A set's replicas, by state.", labels=[*_SET, "state"]
    )
    for pcs in sets:
        family.add_metric([*key_of(pcs), "desired"], pcs.spec.replicas)
        family.add_metric([*key_of(pcs), "available"], pcs.status.available_replicas)
        family.add_metric([*key_of(pcs), "updated"], pcs.status.updated_replicas)
    return family


def _conditions(sets: Iterable[PodCliqueSet]) -> Metric:
    family = GaugeMetricFamily(
        "grove_podcliqueset_condition",
        "1 for each condition that a set has now.",
        labels=[*_SET, "condition", "status", "reason"],
    )
    for pcs in sets:
        for each in pcs.status.conditions:
            family.add_metric([*key_of(pcs), each.type, each.status, each.reason], 1)
    return family
