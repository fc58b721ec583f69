"""A stand-in for Kueue, with no quotas."""

from contextlib import suppress
from datetime import UTC, datetime

from grove.api import kueue
from grove.api.core import Builtin
from grove.api.kueue import Workload
from grove.runtime import errors
from grove.runtime.api import Api
from grove.runtime.client import Client
from grove.runtime.controller import Controller
from grove.runtime.objects import Key, key_of
from grove.runtime.optional import OptionalInformer


class Admitter:
    """Admits each Workload whose LocalQueue exists, with no flavor."""

    def __init__(self, client: Client) -> None:
        self._workloads = OptionalInformer(Api(client, kueue.WORKLOAD, Workload))
        self._queues = OptionalInformer(Api(client, kueue.LOCAL_QUEUE, Builtin))
        self.informers = self._workloads, self._queues
        self.controller = Controller("kueue", self._reconcile, max_backoff=5)
        self.controller.watch(self._workloads, key_of)
        self._queues.subscribe(self._on_queue)

    def _on_queue(self, _: object) -> None:
        for workload in self._workloads:
            self.controller.queue.add(key_of(workload))

    async def _reconcile(self, key: Key) -> None:
        workload = self._workloads.get(key)
        if workload is None or workload.says("QuotaReserved"):
            return
        if not (queue := self._queues.get(Key(key.namespace, workload.spec.queue_name))):
            return
        now = f"{datetime.now(UTC):%Y-%m-%dT%H:%M:%SZ}"
        holds = {"status": "True", "message": "", "lastTransitionTime": now}
        status = {
            "admission": {
                "clusterQueue": queue.spec.get("clusterQueue", "default"),
                "podSetAssignments": [{"name": each.name} for each in workload.spec.pod_sets],
            },
            "conditions": [
                {"type": t, "reason": t, **holds} for t in ("QuotaReserved", "Admitted")
            ],
        }
        with suppress(errors.Conflict, errors.NotFound):  # The change brings another reconcile.
            await self._workloads.patch(workload.metadata, {"status": status}, subresource="status")
