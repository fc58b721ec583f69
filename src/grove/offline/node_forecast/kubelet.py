"""Stands in for the kubelets: deleted pods stop soon, and new pods take time to become ready."""

from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from datetime import datetime, timedelta
from functools import partial

from grove.api import kinds
from grove.api.core import UNREACHABLE_TAINT, Node, Pod, PodStatus
from grove.api.meta import ObjectMeta
from grove.insight.snapshot import Snapshot
from grove.offline.cluster import Cluster
from grove.plan.core.keys import set_key_of
from grove.plan.model.health import is_healthy, is_in_trouble
from grove.plan.workload import startup
from grove.runtime.objects import Key, key_of
from grove.runtime.store import Change

STOP_TIME, START_TIME = timedelta(seconds=2), timedelta(minutes=1)
"""Only their order matters: every old pod has stopped before a new one is ready."""
_STUCK_AFTER = timedelta(minutes=5)
"""A pod that has outlasted its grace period by this much is not going to stop by itself."""

Template = tuple[Key | None, str | None]
"""A set, and the hash of one of its pod templates."""


def template_of(pod: Pod) -> Template:
    return set_key_of(pod), pod.template_hash


def unreachable(nodes: Iterable[Node]) -> set[str]:
    return {
        n.metadata.name for n in nodes if any(t.key == UNREACHABLE_TAINT for t in n.spec.taints)
    }


def failing_templates(snapshot: Snapshot) -> Iterator[tuple[Template, PodStatus]]:
    """The templates whose pods fail and have never served, each with such a pod's status."""
    served = {pod.template_hash for pod in snapshot.pods if pod.ready}
    served |= {
        c.status.current_pod_template_hash for c in snapshot.cliques if c.status.was_available
    }
    for pod in snapshot.pods:
        if pod.live and pod.scheduled and pod.template_hash not in served and is_in_trouble(pod):
            yield template_of(pod), pod.status


class Kubelets:
    def __init__(
        self,
        now: Callable[[], datetime],
        clusters: Iterable[Cluster],
        dead_nodes: Collection[str],
        failing: Mapping[Template, PodStatus],
    ) -> None:
        """A pod that fails now goes on failing, and so does a new one of a `failing` template."""
        self._now, self._dead_nodes, self._failing = now, dead_nodes, failing
        self._due: dict[tuple[Cluster, Key], datetime] = {}
        for cluster in clusters:
            cluster.stores[kinds.POD].subscribe(partial(self._on_pod, cluster))

    @property
    def next_time(self) -> datetime | None:
        return min(self._due.values(), default=None)

    def run(self) -> None:
        now = self._now()
        for cluster, key in [entry for entry, due in self._due.items() if due <= now]:
            pod = cluster.stores[kinds.POD].get(key)
            assert pod, "a pod that is gone is not due"
            if pod.metadata.terminating:
                cluster.remove(kinds.POD, pod)
            else:
                self._start(cluster, pod)

    def _start(self, cluster: Cluster, pod: Pod) -> None:
        ready = {"type": "Ready", "status": "True", "lastTransitionTime": self._now().isoformat()}
        status = {"phase": "Running", "conditions": [ready]}
        if failure := self._failing.get(template_of(pod)):
            failed = Pod(ObjectMeta(), status=failure)
            status = cluster.manifest(kinds.POD, failed)["status"]
        cluster.replace(kinds.POD, pod, cluster.manifest(kinds.POD, pod) | {"status": status})

    def _on_pod(self, cluster: Cluster, change: Change[Pod]) -> None:
        pod, entry = change.new, (cluster, key_of(change.objects[0]))
        if pod is None or (delay := self._delay(pod)) is None:
            self._due.pop(entry, None)
        else:
            due = self._now() + delay
            self._due[entry] = min(due, self._due.get(entry, due))

    def _delay(self, pod: Pod) -> timedelta | None:
        if not pod.scheduled or pod.spec.node_name in self._dead_nodes:
            return None
        if deadline := pod.metadata.deletion_timestamp:
            return STOP_TIME if self._now() < deadline + _STUCK_AFTER else None
        if pod.ready or startup.is_waiting(pod) or is_in_trouble(pod):
            return None
        return START_TIME if is_healthy(pod, self._now()) else None
