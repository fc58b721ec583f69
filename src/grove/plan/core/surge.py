"""The record of a component's extra units, on its group or standalone clique.

One write of the record adds, promotes or withdraws extra units, so no crash leaves half of that."""

from contextlib import suppress
from enum import StrEnum
from functools import lru_cache
from typing import Annotated

from pydantic import Field, ValidationError

from grove.api import labels
from grove.api.base import Model
from grove.api.core import Pod
from grove.api.meta import Object
from grove.api.scalars import StrictTime
from grove.plan.core import incarnations
from grove.plan.core.limits import MAX_SET_PODS, MAX_SUBSTITUTES, MAX_SURGE

_Index = Annotated[int, Field(ge=0, lt=MAX_SET_PODS)]


class MoveCause(StrEnum):
    """Why a unit moves, the most urgent first."""

    EVICTION = "eviction"
    REQUEST = "request"
    NODE_SIGNAL = "node_signal"
    LOST_DOMAIN = "compute_domain"


class AvoidedNodes(Model):
    """The nodes that a substitute's pods may not use."""

    names: tuple[str, ...] = ()
    labelled: bool = False
    """Also every node that has the label of a node signal."""


class Substitute(Model):
    """An extra unit that is to take the place of one that moves."""

    unit: str
    """The ID of the unit that moves."""
    unit_index: _Index
    cause: MoveCause
    generation: str | None = None
    """The generation hash of the revision that it is built from, unless that is the usual one."""
    newest: str
    """The set's generation hash when it was added."""
    avoids: AvoidedNodes = AvoidedNodes()
    added_at: StrictTime


class Surge(Model):
    indices: Annotated[tuple[_Index, ...], Field(max_length=MAX_SURGE + MAX_SUBSTITUTES)] = ()
    """The units at these indices are extra: they do not count towards the component's size."""
    substitutes: dict[_Index, Substitute] = Field(default_factory=dict)
    """By index, those of them that belong to a move and not to an update."""
    retired: tuple[str, ...] = ()
    """The UIDs of a clique's pods that are to go without a replacement."""
    added_at: StrictTime | None = None
    """When the latest of them was added."""
    gave_way_at: StrictTime | None = None
    """When an extra unit was last withdrawn while a repair waited. It is kept while one waits."""
    incarnation: int = 0
    """The record holds for one incarnation, so a recreated set replica has no extra units."""

    @property
    def of_update(self) -> list[int]:
        """The indices of the extra units that are no substitutes."""
        return [index for index in self.indices if index not in self.substitutes]

    def split(self, pods: list[Pod]) -> tuple[list[Pod], list[Pod]]:
        """Returns a clique's pods that count towards its size, and the extra ones of an update."""
        if not (self.indices or self.retired):
            return pods, []
        indices, of_update, retired = set(self.indices), set(self.of_update), set(self.retired)
        staying = [pod for pod in pods if pod.metadata.uid not in retired]
        counted = [pod for pod in staying if pod.index not in indices]
        return counted, [pod for pod in staying if pod.index in of_update]


_NONE = Surge()


def surge_of(component: Object) -> Surge:
    text = component.metadata.annotations.get(labels.SURGE_RECORD)
    if text and (surge := _parse(text)).incarnation == incarnations.of(component):
        return surge
    return _NONE


def surge_record(component: Object, surge: Surge) -> dict[str, str | None]:
    """The annotation, with None to remove it."""
    stamped = surge.model_copy(update={"incarnation": incarnations.of(component)})
    text = stamped.model_dump_json(exclude_defaults=True)
    return {labels.SURGE_RECORD: None if surge == _NONE else text}


@lru_cache(maxsize=256)
def _parse(text: str) -> Surge:
    with suppress(ValidationError):
        return Surge.model_validate_json(text)
    return _NONE
