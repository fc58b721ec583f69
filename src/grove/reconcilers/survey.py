"""Watches nodes and everyone's pods, but only from the moment that some gang needs them."""

import asyncio
from collections.abc import Callable

from grove.api import kinds, labels
from grove.api.capacity import ForeignPod, Node
from grove.api.core import Pod
from grove.plan.placement.hosts import host_of
from grove.plan.placement.ledger import Ledger
from grove.runtime.api import Api, other_than
from grove.runtime.client import Client
from grove.runtime.optional import Availability, OptionalInformer
from grove.runtime.store import Change, Store


class Survey:
    def __init__(self, client: Client, own_pods: Store[Pod]) -> None:
        self.ledger = Ledger()
        self._own_pods = own_pods
        self._nodes = OptionalInformer(Api(client, kinds.NODE, Node))
        self._foreign_pods = OptionalInformer(
            Api(client, kinds.POD, ForeignPod),
            other_than(labels.MANAGED_BY, labels.OPERATOR),
            other_than("spec.nodeName", "") | other_than("status.phase", "Succeeded"),
        )
        self._wanted = asyncio.Event()
        self._observers: list[Callable[[], None]] = []

    def observe(self, observer: Callable[[], None]) -> None:
        """`observer` is called when there may be more room, or the survey's state has changed."""
        self._observers.append(observer)

    def is_ready(self) -> bool:
        """Whether the server has answered, if only with a refusal. Asking starts the survey."""
        self._wanted.set()
        states = self._nodes.availability, self._foreign_pods.availability
        return Availability.UNANSWERED not in states

    @property
    def obstacle(self) -> str | None:
        for informer in (self._nodes, self._foreign_pods):
            if not informer.served:
                return f"the operator may not list {informer.api.resource.plural}; allow it to"
        return None

    async def run(self) -> None:
        await self._wanted.wait()
        for pod in self._own_pods:
            self.ledger.set_pod(pod)
        self._own_pods.subscribe(self._on_pod)
        self._foreign_pods.subscribe(self._on_pod)
        self._nodes.subscribe(self._on_node)
        async with asyncio.TaskGroup() as tasks:
            for informer in (self._nodes, self._foreign_pods):
                informer.observe(self._announce)
                tasks.create_task(informer.run())

    def _on_pod(self, change: Change[Pod] | Change[ForeignPod]) -> None:
        if self.ledger.set_pod(change.objects[-1], gone=change.new is None):
            self._announce()

    def _on_node(self, change: Change[Node]) -> None:
        host = host_of(change.new) if change.new else None
        if self.ledger.set_node(change.objects[0].metadata.name, host):
            self._announce()

    def _announce(self) -> None:
        for observer in self._observers:
            observer()
