"""A stand-in for a storage driver, so that the real scheduler and controllers can bind claims.

Its volumes hold no data. Like a cloud's disks, they can be used only in the zone in which they were
made, unless their claim asks for ReadWriteMany or ReadOnlyMany."""

from contextlib import suppress

from grove.api import kinds
from grove.api.base import Manifest
from grove.api.core import Stateful
from grove.api.volumes import SELECTED_NODE
from grove.runtime import errors
from grove.runtime.api import Api
from grove.runtime.client import Client
from grove.runtime.controller import Controller
from grove.runtime.informer import Informer
from grove.runtime.objects import Json, Key, key_of
from grove.sandbox.nodes import ZONE_LABEL, Kubelet

DRIVER = "volumes.sandbox.grove.io"
DEFAULT_CLASS = {
    "metadata": {
        "name": "default",
        "annotations": {"storageclass.kubernetes.io/is-default-class": "true"},
    },
    "provisioner": DRIVER,
    "volumeBindingMode": "WaitForFirstConsumer",
}
_SHARED_MODES = frozenset({"ReadOnlyMany", "ReadWriteMany"})
_PROVISIONER = "volume.kubernetes.io/storage-provisioner"
_PROVISIONED_BY = "pv.kubernetes.io/provisioned-by"


class Provisioner:
    def __init__(self, client: Client, kubelet: Kubelet) -> None:
        self._client, self._nodes = client, kubelet.nodes
        self._claims = Informer(Api(client, kinds.VOLUME_CLAIM, Stateful))
        self._volumes = Informer(Api(client, kinds.VOLUME, Stateful))
        self.informers = self._claims, self._volumes
        self.controller = Controller("provisioner", self._reconcile, workers=2, max_backoff=5)
        for informer in self.informers:
            self.controller.watch(informer, key_of)

    async def publish(self) -> None:
        await Api[Json](self._client, kinds.STORAGE_CLASS, dict).create(DEFAULT_CLASS)

    async def _reconcile(self, key: Key) -> None:
        """A key with a namespace is a claim's, and one without a volume's."""
        if claim := self._claims.get(key):
            is_ours = claim.metadata.annotations.get(_PROVISIONER) == DRIVER
            if is_ours and not claim.spec.get("volumeName"):
                with suppress(errors.AlreadyExists):
                    await self._volumes.create(self._volume_for(claim))
        elif volume := self._volumes.get(key):
            is_ours = volume.metadata.annotations.get(_PROVISIONED_BY) == DRIVER
            policy = volume.spec["persistentVolumeReclaimPolicy"]
            if is_ours and (volume.status.get("phase"), policy) == ("Released", "Delete"):
                with suppress(errors.NotFound):
                    await self._volumes.delete(volume.metadata)

    def _volume_for(self, claim: Stateful) -> Manifest:
        metadata, name = claim.metadata, f"pvc-{claim.metadata.uid}"
        copied = ("accessModes", "storageClassName", "volumeMode")
        spec = {field: claim.spec[field] for field in copied} | {
            "capacity": claim.spec["resources"]["requests"],
            "claimRef": {**key_of(claim)._asdict(), "uid": metadata.uid},
            "csi": {"driver": DRIVER, "volumeHandle": name},
            "persistentVolumeReclaimPolicy": "Delete",
        }
        node = self._nodes.get(Key("", metadata.annotations.get(SELECTED_NODE, "")))
        zone = node.metadata.labels.get(ZONE_LABEL) if node else None
        if zone and _SHARED_MODES.isdisjoint(spec["accessModes"]):
            term = {"matchExpressions": [{"key": ZONE_LABEL, "operator": "In", "values": [zone]}]}
            spec["nodeAffinity"] = {"required": {"nodeSelectorTerms": [term]}}
        return {"metadata": {"name": name, "annotations": {_PROVISIONED_BY: DRIVER}}, "spec": spec}
