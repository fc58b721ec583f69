"""Stands in for the metrics server, so that the real HorizontalPodAutoscaler controller can act.

A CRD serves `metrics.k8s.io`. A pod has metrics while it has the annotation `CPU`.
"""

from contextlib import suppress

from grove.api import kinds
from grove.api.base import Manifest
from grove.api.kinds import Kind
from grove.api.meta import Object, ObjectMeta, Owner
from grove.plan.children import new_manifest
from grove.runtime import errors
from grove.runtime.api import Api
from grove.runtime.client import Client
from grove.runtime.controller import Controller
from grove.runtime.objects import Json, Key, key_of
from grove.sandbox import stand_ins
from grove.sandbox.kubelet import Kubelet

CPU = "sandbox.grove.io/cpu"
"""The CPU that a pod's first container uses, as a quantity. The others use none."""

POD_METRICS = Kind("metrics.k8s.io/v1beta1", "PodMetrics", "pods")
# The controller ignores a sample from before its pod was ready, and none for being old.
_SAMPLED_AT = "2999-01-01T00:00:00Z"


def definition() -> Manifest:
    crd = stand_ins.definition(POD_METRICS, "Namespaced")
    crd["metadata"]["annotations"] = {"api-approved.kubernetes.io": "unapproved, a stand-in"}
    return crd


class MetricsApi:
    def __init__(self, client: Client, kubelet: Kubelet) -> None:
        self._pods = kubelet.pods
        self._metrics: Api[Json] = Api(client, POD_METRICS, dict)
        self.controller = Controller("metrics-api", self._reconcile, max_backoff=5)
        self.controller.watch(self._pods, _key_if_annotated)

    async def _reconcile(self, key: Key) -> None:
        if (pod := self._pods.get(key)) is None:
            return  # The garbage collector removes its metrics.
        if CPU in pod.metadata.annotations:
            names = [container.name for container in pod.spec.containers]
            await self._metrics.apply(_sample(pod.metadata, names), field_manager="metrics-api")
        else:
            with suppress(errors.NotFound):
                stored = await self._metrics.get(key)
                await self._metrics.delete(key, uid=stored["metadata"]["uid"])


def _key_if_annotated(pod: Object) -> Key | None:
    return key_of(pod) if CPU in pod.metadata.annotations else None


def _sample(pod: ObjectMeta, containers: list[str]) -> Manifest:
    usage = [
        {"name": name, "usage": {"cpu": "0" if position else pod.annotations[CPU]}}
        for position, name in enumerate(containers)
    ]
    metadata = {"name": pod.name, "labels": pod.labels}
    body = {"timestamp": _SAMPLED_AT, "window": "15s", "containers": usage}
    return new_manifest(Owner(kinds.POD, pod), POD_METRICS, metadata, **body)
