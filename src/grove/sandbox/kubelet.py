"""Stands in for the kubelet of every node. No container runs.

A pod turns Running and Ready once bound, and is removed once deleted. A started pod's status is
never touched again, so whoever wants a pod to fail can patch it.
"""

import itertools
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import UTC, datetime

from grove.api import kinds
from grove.api.base import Manifest, View
from grove.api.meta import ObjectMeta
from grove.runtime import errors
from grove.runtime.api import Api, PatchType
from grove.runtime.client import Client
from grove.runtime.controller import Controller
from grove.runtime.informer import Informer
from grove.runtime.objects import Key, key_of
from grove.sandbox.nodes import loopback_address

_CONDITIONS = ("PodReadyToStartContainers", "Initialized", "ContainersReady", "Ready")


@dataclass(frozen=True, slots=True)
class _Container(View):
    name: str
    image: str = ""
    restart_policy: str = ""


@dataclass(frozen=True, slots=True)
class _Spec(View):
    node_name: str = ""
    containers: tuple[_Container, ...] = ()
    init_containers: tuple[_Container, ...] = ()


@dataclass(frozen=True, slots=True)
class _Status(View):
    phase: str = ""
    start_time: str = ""


@dataclass(frozen=True, slots=True)
class _Pod(View):
    metadata: ObjectMeta
    spec: _Spec
    status: _Status = field(default_factory=_Status)


class Kubelet:
    def __init__(self, client: Client) -> None:
        self.pods = Informer(Api(client, kinds.POD, _Pod))
        self.controller = Controller("kubelet", self._reconcile, workers=8, max_backoff=5)
        self.controller.watch(self.pods, key_of)
        self._pod_numbers = itertools.count()

    async def _reconcile(self, key: Key) -> None:
        pod = self.pods.get(key)
        if pod is None or not pod.spec.node_name:
            return
        # Either means that the pod has changed, which brings another pass.
        with suppress(errors.Conflict, errors.NotFound):
            if pod.metadata.terminating:
                await self.pods.delete(pod.metadata, grace_seconds=0)
            elif pod.status.phase == "Pending" and not pod.status.start_time:
                patch = {"status": self._running(pod)}
                await self.pods.patch(
                    pod.metadata, patch, type_=PatchType.STRATEGIC, subresource="status"
                )

    def _running(self, pod: _Pod) -> Manifest:
        now = datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%SZ")
        return {
            "phase": "Running",
            "startTime": now,
            "podIP": loopback_address(2, next(self._pod_numbers)),
            "conditions": [
                {"type": type_, "status": "True", "lastTransitionTime": now}
                for type_ in _CONDITIONS
            ],
            "initContainerStatuses": [
                _container_status(each, now, running=each.restart_policy == "Always")
                for each in pod.spec.init_containers
            ],
            "containerStatuses": [
                _container_status(each, now, running=True) for each in pod.spec.containers
            ],
        }


def _container_status(container: _Container, now: str, *, running: bool) -> Manifest:
    finished = {"exitCode": 0, "reason": "Completed", "startedAt": now, "finishedAt": now}
    return {
        "name": container.name,
        "image": container.image,
        "imageID": "",
        "ready": True,
        "started": running,
        "restartCount": 0,
        "state": {"running": {"startedAt": now}} if running else {"terminated": finished},
    }
