"""Views of the kinds by which Dynamic Resource Allocation (DRA) offers devices."""

import sys
from dataclasses import dataclass
from typing import Annotated

from pydantic import AfterValidator

from grove.api.base import Manifest, View
from grove.api.meta import ObjectMeta


@dataclass(frozen=True, slots=True)
class Cel(View):
    expression: str = ""


@dataclass(frozen=True, slots=True)
class DeviceSelector(View):
    cel: Cel = Cel()


@dataclass(frozen=True, slots=True)
class DeviceClassSpec(View):
    selectors: tuple[DeviceSelector, ...] = ()
    extended_resource_name: str = ""


@dataclass(frozen=True, slots=True)
class DeviceClass(View):
    metadata: ObjectMeta
    spec: DeviceClassSpec = DeviceClassSpec()


def _strings(attributes: Manifest) -> Manifest:
    typed = ((name, value) for name, value in attributes.items() if isinstance(value, dict))
    return {sys.intern(name): sys.intern(str(v["string"])) for name, v in typed if "string" in v}


@dataclass(frozen=True, slots=True)
class DeviceTaint(View):
    effect: str = ""


@dataclass(frozen=True, slots=True)
class Device(View):
    attributes: Annotated[Manifest, AfterValidator(_strings)] | None = None
    """The values of those that are strings."""
    taints: tuple[DeviceTaint, ...] = ()


@dataclass(frozen=True, slots=True)
class Pool(View):
    name: str = ""
    generation: int = 0


@dataclass(frozen=True, slots=True)
class ResourceSliceSpec(View):
    driver: str = ""
    node_name: str = ""
    pool: Pool = Pool()
    devices: tuple[Device, ...] = ()


@dataclass(frozen=True, slots=True)
class ResourceSlice(View):
    metadata: ObjectMeta
    spec: ResourceSliceSpec = ResourceSliceSpec()
