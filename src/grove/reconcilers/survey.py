"""Watches nodes and everyone's pods, but only from the moment that some gang needs them."""

from collections.abc import Callable
from typing import Any

from grove.api import kinds, labels
from grove.api.capacity import ForeignPod, Node
from grove.api.core import Pod
from grove.plan.placement.nodes import NodeCache, node_info
from grove.runtime.api import Api
from grove.runtime.client import Client
from grove.runtime.optional import Availability, OptionalInformer
from grove.runtime.selector import Selector
from grove.runtime.store import Change, Store


class Survey:
    def __init__(self, client: Client, own_pods: Store[Pod]) -> None:
        self.node_cache = NodeCache()
        self._own_pods = own_pods
        self._nodes = OptionalInformer(Api(client, kinds.NODE, Node))
        self._foreign_pods = OptionalInformer(
            Api(client, kinds.POD, ForeignPod),
            Selector().not_equal(labels.MANAGED_BY, labels.OPERATOR),
            Selector().not_equal("spec.nodeName", "").not_equal("status.phase", "Succeeded"),
        )
        self.informers: list[OptionalInformer[Any]] = [self._nodes, self._foreign_pods]
        self._started = False
        self._observers: list[Callable[[], None]] = []

    def observe(self, observer: Callable[[], None]) -> None:
        """`observer` is called when there may be more room, or the survey's state has changed."""
        self._observers.append(observer)

    def is_ready(self) -> bool:
        """Whether the server has answered, if only with a refusal. Asking starts the survey."""
        if not self._started:
            self._start()
        return all(each.availability is not Availability.UNANSWERED for each in self.informers)

    @property
    def obstacle(self) -> str | None:
        denied = next((each.api.resource for each in self.informers if not each.served), None)
        return f"the operator may not list {denied.plural}; allow it to" if denied else None

    def _start(self) -> None:
        self._started = True
        self._own_pods.subscribe(self._on_pod)
        self._foreign_pods.subscribe(self._on_pod)
        self._nodes.subscribe(self._on_node)
        for informer in self.informers:
            informer.observe(self._announce)
            informer.demand()

    def _on_pod(self, change: Change[Pod] | Change[ForeignPod]) -> None:
        if self.node_cache.set_pod(change.objects[-1], gone=change.new is None):
            self._announce()

    def _on_node(self, change: Change[Node]) -> None:
        host = node_info(change.new) if change.new else None
        if self.node_cache.set_node(change.objects[0].metadata.name, host):
            self._announce()

    def _announce(self) -> None:
        for observer in self._observers:
            observer()
