"""Counts the DRA devices that pods can request as extended resources, which no node lists."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from grove.api.devices import Device, DeviceClass, ResourceSlice, ResourceSliceSpec
from grove.plan.placement.requirements import UNIT

_IMPLICIT_PREFIX = "deviceclass.resource.kubernetes.io/"
"""With a DeviceClass's name, an extended resource that every class has."""
_KEEPING_OUT = ("NoSchedule", "NoExecute")
_TEXT = r"""["']([^"'\\]*)["']"""
_DRIVER = re.compile(rf"device\.driver\s*==\s*{_TEXT}")
_ATTRIBUTE = re.compile(rf"device\.attributes\[{_TEXT}\](?:\.(\w+)|\[{_TEXT}\])\s*==\s*{_TEXT}")


class _Selection(NamedTuple):
    """The comparisons with strings that a class demands. Other CEL counts as true."""

    resources: tuple[str, ...]
    drivers: list[str]
    attributes: list[tuple[str, str, str]]
    """Domain, name and value."""

    def count(self, spec: ResourceSliceSpec) -> int:
        if any(driver != spec.driver for driver in self.drivers):
            return 0
        return sum(self._takes(device, spec.driver) for device in spec.devices)

    def _takes(self, device: Device, driver: str) -> bool:
        found = device.attributes or {}
        # An attribute's name without a domain is in that of its driver.
        return not any(taint.effect in _KEEPING_OUT for taint in device.taints) and all(
            found.get(f"{domain}/{name}", found.get(name) if domain == driver else None) == value
            for domain, name, value in self.attributes
        )


def _selection(device_class: DeviceClass) -> _Selection:
    names = _IMPLICIT_PREFIX + device_class.metadata.name, device_class.spec.extended_resource_name
    selection = _Selection(tuple(filter(None, names)), [], [])
    for expression in (selector.cel.expression for selector in device_class.spec.selectors):
        is_conjunction = not re.search(r"\|\||\?|!\s*\(", expression)
        for term in map(str.strip, expression.split("&&") if is_conjunction else ()):
            if match := _DRIVER.fullmatch(term):
                selection.drivers.append(match[1])
            elif match := _ATTRIBUTE.fullmatch(term):
                selection.attributes.append((match[1], match[2] or match[3], match[4]))
    return selection


class DeviceCounts:
    """Notes changes as they come, and counts later, since one class may concern every node."""

    def __init__(self) -> None:
        self._classes: dict[str, _Selection] = {}
        self._slices: dict[str, dict[str, ResourceSliceSpec]] = {}  # By node and name.
        self._changed: set[str] = set()

    def set_class(self, name: str, device_class: DeviceClass | None) -> None:
        self._classes.pop(name, None)
        self._classes.update({name: _selection(device_class)} if device_class else {})
        self._changed.update(self._slices)

    def set_slice(self, resource_slice: ResourceSlice, *, gone: bool) -> None:
        name, spec = resource_slice.metadata.name, resource_slice.spec
        if spec.node_name:
            slices = self._slices.pop(spec.node_name, {})
            slices.pop(name, None)
            slices.update({} if gone else {name: spec})
            self._slices.update({spec.node_name: slices} if slices else {})
            self._changed.add(spec.node_name)

    def recount(self) -> Iterator[tuple[str, Counter[str]]]:
        """Yields each node whose devices may have changed, with its amounts by resource."""
        while self._changed:
            node = self._changed.pop()
            yield node, self._amounts(self._slices.get(node, {}).values())

    def _amounts(self, slices: Iterable[ResourceSliceSpec]) -> Counter[str]:
        amounts, newest = Counter[str](), dict[tuple[str, str], int]()
        for spec in sorted(slices, key=lambda spec: -spec.pool.generation):
            pool = spec.pool
            if newest.setdefault((spec.driver, pool.name), pool.generation) == pool.generation:
                for selection in self._classes.values():
                    amounts.update(dict.fromkeys(selection.resources, selection.count(spec) * UNIT))
        return +amounts
