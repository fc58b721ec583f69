"""Views of PersistentVolumeClaims, their volumes and their classes."""

from dataclasses import dataclass, field

from grove.api import kinds
from grove.api.base import Manifest, View
from grove.api.kinds import Kind
from grove.api.meta import ObjectMeta

SELECTED_NODE = "volume.kubernetes.io/selected-node"
"""The annotation by which the scheduler has a claim's volume made for a node."""
_CLASS_ANNOTATION = "volume.beta.kubernetes.io/storage-class"


@dataclass(frozen=True, slots=True)
class ClaimSpec(View):
    access_modes: tuple[str, ...] = ()
    storage_class_name: str = ""
    volume_name: str = ""


@dataclass(frozen=True, slots=True)
class VolumeClaim(View):
    metadata: ObjectMeta
    spec: ClaimSpec = ClaimSpec()

    @property
    def class_name(self) -> str:
        """Kubernetes still honours the annotation that came before the field."""
        return self.metadata.annotations.get(_CLASS_ANNOTATION, self.spec.storage_class_name)

    @property
    def is_exclusive(self) -> bool:
        """Whether pods on two nodes cannot have the volume at once.

        A pod asks to write, so ReadOnlyMany is of no help beside a mode that allows one writer.
        """
        modes = set(self.spec.access_modes)
        return "ReadWriteMany" not in modes and modes != {"ReadOnlyMany"}


@dataclass(frozen=True, slots=True)
class VolumeSpec(View):
    node_affinity: Manifest | None = None


@dataclass(frozen=True, slots=True)
class Volume(View):
    metadata: ObjectMeta
    spec: VolumeSpec = field(default_factory=VolumeSpec)


@dataclass(frozen=True, slots=True)
class StorageClass(View):
    metadata: ObjectMeta
    volume_binding_mode: str = "Immediate"
    allowed_topologies: tuple[Manifest, ...] = ()

    @property
    def waits_for_pod(self) -> bool:
        return self.volume_binding_mode == "WaitForFirstConsumer"


MODELS: dict[Kind, type[View]] = {
    kinds.VOLUME_CLAIM: VolumeClaim,
    kinds.VOLUME: Volume,
    kinds.STORAGE_CLASS: StorageClass,
}
