"""Stand-ins for a cluster's add-ons: schedulers' CRDs and queues, a DRA driver, and metrics."""

import asyncio
from collections.abc import Collection, Iterable, Iterator
from contextlib import suppress

from grove.api import kinds, kueue
from grove.api.base import Manifest
from grove.api.core import Builtin
from grove.api.kinds import Kind
from grove.api.meta import Object, ObjectMeta, Owner
from grove.backends import BACKENDS, volcano
from grove.backends.kai import objects as kai
from grove.features.mnnvl import COMPUTE_DOMAIN
from grove.plan.core.children import new_manifest
from grove.plan.core.writes import Update, finalizer_writes
from grove.runtime import errors
from grove.runtime.api import Api
from grove.runtime.client import Client
from grove.runtime.controller import Controller
from grove.runtime.objects import Json, Key, key_of
from grove.runtime.optional import OptionalInformer
from grove.sandbox.nodes import GPUS, Kubelet

_QUEUES: dict[Kind, Manifest] = {
    kai.QUEUE: {"metadata": {"name": "default-queue"}, "spec": {}},
    volcano.QUEUE: {"metadata": {"name": "default"}, "spec": {}, "status": {"state": "Open"}},
}

CHANNEL_CLASS, GPU_CLASS = "compute-domain-default-channel.nvidia.com", "gpu.nvidia.com"
_CLASS = Kind(kinds.CLAIM.api_version, "DeviceClass", "deviceclasses")
_SLICE = Kind(kinds.CLAIM.api_version, "ResourceSlice", "resourceslices")
_FINALIZER = "resource.nvidia.com/computeDomain"
# By class: the driver, and its devices on one node.
_DEVICES = {
    CHANNEL_CLASS: ("compute-domain.nvidia.com", ["channel-0"]),
    GPU_CLASS: ("gpu.nvidia.com", [f"gpu-{number}" for number in range(GPUS)]),
}
CPU = "sandbox.grove.io/cpu"
"""The CPU that a pod's first container uses, as a quantity. The others use none."""
POD_METRICS = Kind("metrics.k8s.io/v1beta1", "PodMetrics", "pods")
# The controller ignores a sample from before its pod was ready, and none for being old.
_SAMPLED_AT = "2999-01-01T00:00:00Z"


def definitions(schedulers: Collection[str]) -> Iterator[Manifest]:
    yield definition(COMPUTE_DOMAIN, "Namespaced")
    for backend in (BACKENDS[name] for name in schedulers):
        yield from (definition(kind, "Namespaced") for kind in backend.writes)
        yield from (definition(kind, "Cluster") for kind in backend.reads)
    if kueue.PROFILE in schedulers:
        yield from (definition(kind, "Namespaced") for kind in (kueue.WORKLOAD, kueue.LOCAL_QUEUE))
        yield from (definition(kind, "Cluster") for kind in (kueue.FLAVOR, kueue.PRIORITY_CLASS))


def definition(kind: Kind, scope: str) -> Manifest:
    schema = {"type": "object", "x-kubernetes-preserve-unknown-fields": True}
    version = {"name": kind.version, "served": True, "storage": True}
    version["subresources"] = {"status": {}}
    return {
        "apiVersion": kinds.CRD.api_version,
        "kind": kinds.CRD.kind,
        "metadata": {"name": kind.resource},
        "spec": {
            "group": kind.group,
            "names": {"kind": kind.kind, "plural": kind.plural},
            "scope": scope,
            "versions": [version | {"schema": {"openAPIV3Schema": schema}}],
        },
    }


def default_queues(installed: Collection[Kind]) -> Iterator[tuple[Kind, Manifest]]:
    for kind, queue in _QUEUES.items():
        if kind in installed:
            yield kind, {"apiVersion": kind.api_version, "kind": kind.kind, **queue}


class DraDriver:
    """Stands in for NVIDIA's DRA driver, so that the real scheduler can allocate claims.

    Each node offers one NVLink channel and its GPUs. Each ComputeDomain gets its claim template.
    """

    def __init__(self, client: Client) -> None:
        self._client = client
        self._templates: Api[Json] = Api(client, kinds.CLAIM_TEMPLATE, dict)
        self.domains = OptionalInformer(Api(client, COMPUTE_DOMAIN, Builtin))
        self.controller = Controller("dra-driver", self._reconcile, workers=2, max_backoff=5)
        self.controller.watch(self.domains, key_of)

    async def publish(self, nodes: Iterable[str], *, gpus: bool = True) -> None:
        with suppress(errors.NotFound):  # Before Kubernetes 1.34.
            objects = _inventory(list(nodes), gpus)
            await asyncio.gather(*(Api(self._client, k, dict).create(obj) for k, obj in objects))

    async def _reconcile(self, key: Key) -> None:
        if (domain := self.domains.get(key)) is None:
            return
        owner = Owner(COMPUTE_DOMAIN, domain.metadata)
        name = domain.spec["channel"]["resourceClaimTemplate"]["name"]
        if domain.metadata.terminating:
            await _delete(self._templates, Key(key.namespace, name))
        else:
            request = {"name": "channel", "exactly": {"deviceClassName": CHANNEL_CLASS}}
            spec = {"spec": {"devices": {"requests": [request]}}}
            with suppress(errors.AlreadyExists):
                await self._templates.create(
                    new_manifest(owner, kinds.CLAIM_TEMPLATE, {"name": name}, spec=spec)
                )
        for write in finalizer_writes(owner, _FINALIZER):
            assert isinstance(write, Update)
            with suppress(errors.Conflict, errors.NotFound):  # The change brings another reconcile.
                await self.domains.patch(write.target, write.patch)


def _inventory(nodes: list[str], gpus: bool) -> Iterator[tuple[Kind, Manifest]]:
    for name, (driver, _) in _DEVICES.items():
        selector = {"cel": {"expression": f"device.driver == '{driver}'"}}
        yield _CLASS, {"metadata": {"name": name}, "spec": {"selectors": [selector]}}
        if gpus or name != GPU_CLASS:
            yield from ((_SLICE, resource_slice(node, name)) for node in nodes)


def resource_slice(node: str, device_class: str) -> Manifest:
    driver, devices = _DEVICES[device_class]
    spec = {
        "driver": driver,
        "nodeName": node,
        "pool": {"name": node, "generation": 1, "resourceSliceCount": 1},
        "devices": [{"name": device} for device in devices],
    }
    head = {"apiVersion": _SLICE.api_version, "kind": _SLICE.kind}
    return head | {"metadata": {"name": f"{node}-{driver}"}, "spec": spec}


def metrics_definition() -> Manifest:
    crd = definition(POD_METRICS, "Namespaced")
    crd["metadata"]["annotations"] = {"api-approved.kubernetes.io": "unapproved, a stand-in"}
    return crd


class MetricsApi:
    """Stands in for the metrics server, so that the real autoscaler controller can act.

    A CRD serves `metrics.k8s.io`. A pod has metrics while it has the annotation `CPU`.
    """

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
            await _delete(self._metrics, key)


async def _delete(api: Api[Json], key: Key) -> None:
    with suppress(errors.NotFound):
        await api.delete(key, uid=(await api.get(key))["metadata"]["uid"])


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
