"""Stands in for NVIDIA's DRA driver, so that the real scheduler can allocate claims.

Each node offers one NVLink channel and its GPUs. Each ComputeDomain gets its claim template.
"""

import asyncio
from collections.abc import Iterable, Iterator
from contextlib import suppress

from grove.api import kinds
from grove.api.base import Manifest
from grove.api.core import Builtin
from grove.api.kinds import Kind
from grove.api.meta import Owner
from grove.features.mnnvl import COMPUTE_DOMAIN
from grove.plan.children import new_manifest
from grove.plan.writes import Update, finalizer_writes
from grove.runtime import errors
from grove.runtime.api import Api
from grove.runtime.client import Client
from grove.runtime.controller import Controller
from grove.runtime.objects import Json, Key, key_of
from grove.runtime.optional import OptionalInformer
from grove.sandbox.nodes import GPUS

CHANNEL_CLASS, GPU_CLASS = "compute-domain-default-channel.nvidia.com", "gpu.nvidia.com"

_CLASS = Kind(kinds.CLAIM.api_version, "DeviceClass", "deviceclasses")
_SLICE = Kind(kinds.CLAIM.api_version, "ResourceSlice", "resourceslices")
_FINALIZER = "resource.nvidia.com/computeDomain"
# By class: the driver, and its devices on one node.
_DEVICES = {
    CHANNEL_CLASS: ("compute-domain.nvidia.com", ["channel-0"]),
    GPU_CLASS: ("gpu.nvidia.com", [f"gpu-{number}" for number in range(GPUS)]),
}


class Driver:
    def __init__(self, client: Client) -> None:
        self._client = client
        self._templates: Api[Json] = Api(client, kinds.CLAIM_TEMPLATE, dict)
        self.domains = OptionalInformer(Api(client, COMPUTE_DOMAIN, Builtin))
        self.controller = Controller("dra-driver", self._reconcile, workers=2, max_backoff=5)
        self.controller.watch(self.domains, key_of)

    async def publish(self, nodes: Iterable[str]) -> None:
        with suppress(errors.NotFound):  # Before Kubernetes 1.34.
            objects = _inventory(list(nodes))
            await asyncio.gather(*(Api(self._client, k, dict).create(each) for k, each in objects))

    async def _reconcile(self, key: Key) -> None:
        if (domain := self.domains.get(key)) is None:
            return
        owner = Owner(COMPUTE_DOMAIN, domain.metadata)
        name = domain.spec["channel"]["resourceClaimTemplate"]["name"]
        if domain.metadata.terminating:
            with suppress(errors.NotFound):
                template = await self._templates.get(Key(key.namespace, name))
                await self._templates.delete(
                    Key(key.namespace, name), uid=template["metadata"]["uid"]
                )
        else:
            request = {"name": "channel", "exactly": {"deviceClassName": CHANNEL_CLASS}}
            spec = {"spec": {"devices": {"requests": [request]}}}
            with suppress(errors.AlreadyExists):
                await self._templates.create(
                    new_manifest(owner, kinds.CLAIM_TEMPLATE, {"name": name}, spec=spec)
                )
        for write in finalizer_writes(owner, _FINALIZER):
            assert isinstance(write, Update)
            with suppress(errors.Conflict, errors.NotFound):  # The change brings another pass.
                await self.domains.patch(write.target, write.patch)


def _inventory(nodes: list[str]) -> Iterator[tuple[Kind, Manifest]]:
    for name, (driver, devices) in _DEVICES.items():
        selector = {"cel": {"expression": f"device.driver == '{driver}'"}}
        yield _CLASS, {"metadata": {"name": name}, "spec": {"selectors": [selector]}}
        for node in nodes:
            spec = {
                "driver": driver,
                "nodeName": node,
                "pool": {"name": node, "generation": 1, "resourceSliceCount": 1},
                "devices": [{"name": device} for device in devices],
            }
            yield _SLICE, {"metadata": {"name": f"{node}-{driver}"}, "spec": spec}
