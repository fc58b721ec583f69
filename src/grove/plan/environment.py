"""What decisions need to know beyond the objects that they are about."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from grove.api.config import STARTUP_IMAGE
from grove.plan.backend import Backend
from grove.plan.facts import Facts


@dataclass(frozen=True)
class Schedulers:
    """The enabled profiles."""

    backends: Mapping[str, Backend]
    default: str
    allow_disjoint: bool = False


@dataclass(frozen=True)
class Environment:
    schedulers: Schedulers
    cluster_domain: str
    facts: Facts = field(default_factory=Facts)
    startup_image: str = STARTUP_IMAGE
