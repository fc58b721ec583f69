"""Converts LeaderWorkerSets and DisaggregatedSets, and the objects that refer to them."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from grove.api.base import Manifest
from grove.offline.convert import sources
from grove.offline.convert.members import members_of
from grove.offline.convert.others import other_object
from grove.offline.convert.remarks import Remark
from grove.offline.convert.sets import refusals, set_of
from grove.plan.model.environment import Environment


class Converted(NamedTuple):
    manifest: Manifest | None
    """None for an object that is left out."""
    remarks: list[Remark]


def is_convertible(manifest: Manifest) -> bool:
    return sources.kind_of(manifest) is not None


def convert(objects: Sequence[Manifest], environment: Environment) -> Iterator[Converted]:
    """Yields one result for each object. The results are of use only if none has an error."""
    read = [sources.read(raw, kind) if (kind := sources.kind_of(raw)) else None for raw in objects]
    divided = [members_of(each) if isinstance(each, sources.Source) else [] for each in read]
    everyone = [member for roles in divided for members in roles for member in members]
    for raw, source, roles in zip(objects, read, divided, strict=True):
        remarks = list[Remark]()
        if source is None:
            manifest = other_object(raw, everyone, remarks)
        elif isinstance(source, list):
            manifest, remarks = None, source
        else:
            manifest = set_of(source, roles, everyone, remarks)
            remarks += refusals(manifest, roles, environment)
        yield Converted(manifest, list(dict.fromkeys(remarks)))  # Several members may cause one.
