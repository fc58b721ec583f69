"""What a gang asks of the board, and what it is told."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime
from enum import IntEnum
from typing import NamedTuple

from grove.plan.placement.units import Spot, Unit


class Tier(IntEnum):
    REPAIR = 0
    DISPLACED = 1
    """Its pods cannot be released yet. It gets no answer, and only keeps room from newcomers."""
    NEWCOMER = 2


class Rank(NamedTuple):
    """The least goes first."""

    tier: Tier
    negated_priority: int
    negated_confinement: int
    """A repair that must stay in its rack goes before one that could take any rack."""
    since: datetime


@dataclass(frozen=True)
class Request:
    squad: str
    """Names the pods within their gang."""
    options: Sequence[Unit]
    """From all that would be good to have room for, down to the least that is of use."""
    ready: frozenset[str]
    """The pods that can be released now."""
    rank: Rank
    level_names: Mapping[str, str]
    optional: bool = False
    """Unless room is about to come free, its pods are released without."""
    chooses_for_set: bool = False
    """It settles a domain that the other gangs of its set replica must share."""

    @property
    def pods(self) -> list[str]:
        return [pod for pod, _ in self.options[0].everything()]


class Answer(NamedTuple):
    spots: Mapping[str, Spot] | None
    shortfall: str = ""
