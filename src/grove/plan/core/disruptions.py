"""The record of the evictions that were granted or refused, on a group or a standalone clique.

Whoever is about to take a serving unit writes the record first, by resource version. So webhook
replicas and an update cannot spend the same budget twice, however far their caches lag. Only the
leader removes an entry, and until then a unit with a grant counts as down."""

from datetime import datetime, timedelta
from functools import lru_cache

from pydantic import Field, ValidationError

from grove.api import labels
from grove.api.base import Model
from grove.api.meta import Object
from grove.api.scalars import StrictTime

LIFETIME = timedelta(minutes=2)
"""How long an entry stands if nothing follows, as when a PodDisruptionBudget refuses an eviction
that Grove has granted. Kubernetes waits as long for the evictions that it has granted."""
_RENEWAL = timedelta(seconds=30)


class Entry(Model):
    at: StrictTime

    def is_fresh(self, now: datetime) -> bool:
        """Whether the entry will stand for long enough without being written again."""
        return now < self.at + _RENEWAL


class Grant(Entry):
    pods: tuple[str, ...] = ()
    """The pods that may be evicted. A grant without any is an update's, for the whole unit."""


class Refusal(Entry):
    since: StrictTime
    nodes: tuple[str, ...]
    """Those of the pods whose eviction was refused."""


class Disruptions(Model):
    """Both maps are by the ID of a unit, which changes when the unit is replaced."""

    granted: dict[str, Grant] = Field(default_factory=dict)
    refused: dict[str, Refusal] = Field(default_factory=dict)

    def granting(self, grants: dict[str, Grant]) -> "Disruptions":
        refused = {unit: entry for unit, entry in self.refused.items() if unit not in grants}
        return Disruptions(granted=self.granted | grants, refused=refused)

    def is_evicting(self, unit: str) -> bool:
        return unit in self.granted and bool(self.granted[unit].pods)

    @property
    def annotation(self) -> dict[str, str | None]:
        """With None to remove it."""
        is_empty = not (self.granted or self.refused)
        return {
            labels.DISRUPTIONS: None if is_empty else self.model_dump_json(exclude_defaults=True)
        }


def disruptions_of(component: Object) -> Disruptions:
    return _parse(component.metadata.annotations.get(labels.DISRUPTIONS, "{}"))


@lru_cache(maxsize=256)
def _parse(text: str) -> Disruptions:
    try:
        return Disruptions.model_validate_json(text)
    except ValidationError:
        return Disruptions()
