"""Stands in for the controllers of the pods that no reconcile of the forecast looks after."""

from collections.abc import Iterable
from dataclasses import replace
from typing import NamedTuple

from grove.api import kinds
from grove.api.core import Pod, PodStatus
from grove.offline.cluster import Cluster
from grove.offline.driver import Driver
from grove.plan.reconcile.triggers import is_loss
from grove.runtime.objects import Key, key_of
from grove.runtime.store import Change, Store

_MIRROR = "kubernetes.io/config.mirror"


class OtherPods(NamedTuple):
    """What becomes of those that are evicted or lost, by the names that they have now."""

    replaced: list[Key]
    pending: list[Key]
    """Their replacements find no node."""
    not_replaced: list[Key]
    """They have no controller."""


def belongs_to_its_node(pod: Pod) -> bool:
    """A drain leaves the pods of DaemonSets and static pods alone, and no other node takes them."""
    controller = pod.metadata.controller
    is_daemon = controller is not None and controller.kind == "DaemonSet"
    return is_daemon or _MIRROR in pod.metadata.annotations


class OtherWorkloads:
    """Replaces each pod that has a controller as soon as it is evicted or lost."""

    def __init__(self, driver: Driver, pods: Iterable[Pod]) -> None:
        self.cluster = Cluster(lambda: driver.now)
        self.cluster.skip_ahead()
        self.cluster.add(kinds.POD, (pod for pod in pods if pod.scheduled and not pod.finished))
        self.pods: Store[Pod] = self.cluster.stores[kinds.POD]
        self._driver, self._gone, self._unanswered = driver, list[Pod](), list[Pod]()
        self.pods.subscribe(self._on_pod)

    def run(self) -> None:
        gone, self._unanswered = self._unanswered, []
        self._gone += gone
        for pod in (pod for pod in gone if pod.metadata.controller):
            metadata = replace(
                pod.metadata,
                name=_successor(pod).name,
                uid=f"after-{pod.metadata.uid}",
                creation_timestamp=self._driver.now,
            )
            spec = replace(pod.spec, node_name="")
            self.cluster.add(kinds.POD, [Pod(metadata, spec, PodStatus())])

    def result(self) -> OtherPods:
        found = OtherPods([], [], [])
        for pod in sorted(self._gone, key=key_of):
            if successor := self.pods.get(_successor(pod)):
                (found.replaced if successor.scheduled else found.pending).append(key_of(pod))
            else:
                found.not_replaced.append(key_of(pod))
        return found

    def _on_pod(self, change: Change[Pod]) -> None:
        """The operator watches only those of other workloads' pods that have nodes."""
        if change.new is None:
            self._driver.foreign_pods.evict(key_of(change.objects[0]))
        elif change.new.scheduled:
            self._driver.foreign_pods.watched(change.new)
        if change.old and is_loss(change) and not belongs_to_its_node(change.old):
            self._unanswered.append(change.old)


def _successor(pod: Pod) -> Key:
    """No real pod's name has a space."""
    return Key(pod.metadata.namespace, f"after {pod.metadata.name}")
