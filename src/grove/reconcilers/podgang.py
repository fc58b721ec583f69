"""The informers, controllers and metrics of PodGangs and of their schedulers' objects."""

from collections import Counter
from collections.abc import Iterator
from datetime import datetime
from typing import Any

from prometheus_client import REGISTRY, Histogram, Metric
from prometheus_client.core import GaugeMetricFamily
from prometheus_client.registry import Collector

from grove.api import kinds, kueue, labels
from grove.api.config import Controllers
from grove.api.core import Stateful
from grove.api.podgang import PodGang
from grove.plan.core.keys import set_key_of
from grove.plan.model.environment import Environment
from grove.plan.reconcile.context import Context
from grove.plan.reconcile.placement import PlacementReconciler
from grove.plan.reconcile.podgang import GangReconciler
from grove.plan.status.gang import phase_reason
from grove.reconcilers.shared.driver import Driver
from grove.reconcilers.shared.informers import MANAGED
from grove.reconcilers.shared.reporting import duration_histogram
from grove.runtime.api import Api, Selector
from grove.runtime.client import Client
from grove.runtime.controller import Controller
from grove.runtime.informer import Informer
from grove.runtime.metrics import SET_LABELS
from grove.runtime.objects import key_of
from grove.runtime.optional import OptionalInformer
from grove.runtime.store import Change


def informers(client: Client, environment: Environment) -> Iterator[Informer[Any]]:
    yield Informer(Api(client, kinds.GANG, PodGang))
    for backend in environment.schedulers.backends.values():
        yield from (OptionalInformer(Api(client, k, Stateful), MANAGED) for k in backend.writes)
    for kind, model in kueue.MODELS.items():
        selector = MANAGED if kind == kueue.WORKLOAD else Selector()
        yield OptionalInformer[Any](Api(client, kind, model), selector)


def controllers(driver: Driver, settings: Controllers) -> Iterator[Controller[Any]]:
    REGISTRY.register(_Metrics(driver.context))
    placement = PlacementReconciler(driver.context)
    gangs = GangReconciler(driver.context, placement)
    yield driver.controller(gangs, settings.pod_gang.concurrent_syncs)
    yield driver.controller(placement, workers=1)


class _Metrics(Collector):
    """Counts the PodGangs at each scrape, and times them as their statuses change."""

    def __init__(self, context: Context) -> None:
        self._view, self._now = context.view, context.now
        self._filled_at: dict[str, datetime] = {}  # By UID, for PodGangs that stood empty.
        self._to_scheduled = duration_histogram(
            "grove_podgang_time_to_scheduled_seconds",
            "From a gang's creation until its minimum has nodes.",
        )
        self._to_ready = duration_histogram(
            "grove_podgang_time_to_ready_seconds",
            "From a gang's creation until its minimum is ready.",
        )
        self._view.pod_gangs.subscribe(self._on_pod_gang)

    def collect(self) -> Iterator[Metric]:
        family = GaugeMetricFamily(
            "grove_podgangs", "Gangs, by phase and reason.", labels=[*SET_LABELS, "phase", "reason"]
        )
        counts = Counter(
            (*key, pod_gang.status.phase, phase_reason(pod_gang.status))
            for pod_gang in self._view.pod_gangs
            if (key := set_key_of(pod_gang))
        )
        for values, count in counts.items():
            family.add_metric(values, count)
        yield family
        yield from self._to_scheduled.collect()
        yield from self._to_ready.collect()

    def _on_pod_gang(self, change: Change[PodGang]) -> None:
        old, new = change.old, change.new
        if new is None:
            self._filled_at.pop(change.objects[0].metadata.uid, None)
        if old is None or new is None:
            return
        if new.spec.podgroups and not old.spec.podgroups:
            self._filled_at[new.metadata.uid] = self._now()
        if new.status.last_scheduled and not old.status.last_scheduled:
            self._time(self._to_scheduled, new, new.status.last_scheduled)
        if new.status.last_ready and not old.status.last_ready:
            self._time(self._to_ready, new, new.status.last_ready)

    def _time(self, histogram: Histogram, pod_gang: PodGang, reached: datetime) -> None:
        """Leaves out a gang of Go Grove's pods, which got there long before it was adopted."""
        pods, metadata = self._view.live_pods_by_pod_gang[key_of(pod_gang)], pod_gang.metadata
        if all(labels.INCARNATION in pod.metadata.annotations for pod in pods):
            since = self._filled_at.get(metadata.uid, metadata.creation_timestamp)
            histogram.observe(max(0, (reached - since).total_seconds()))
