"""Triggers, which turn changes into the keys to reconcile, and the predicates that they share."""

from collections.abc import Callable, Hashable, Iterable
from dataclasses import dataclass
from functools import partial
from operator import attrgetter
from typing import Any, Generic, NamedTuple, TypeVar

from grove.api.core import Builtin, Pod
from grove.api.meta import Object
from grove.api.podclique import PodClique
from grove.plan.core import incarnations
from grove.plan.model.cluster_view import Signal
from grove.plan.reconcile.effects import When
from grove.runtime.objects import Priority
from grove.runtime.store import Change, Store

K = TypeVar("K", bound=Hashable)
T = TypeVar("T", bound=Object)

DEBOUNCE = 0.1
"""Seconds to let related changes arrive, so that they cost one reconcile and one status write."""
_EDITABLE = attrgetter("generation", "annotations", "finalizers")
_OWNERSHIP = attrgetter("labels", "owner_references", "terminating")


class WorkItems(NamedTuple, Generic[K]):
    """Keys for a driver to add to a work queue."""

    keys: list[K]
    priority: Priority
    when: When
    overflow: Priority | None
    paced: bool = False


@dataclass(frozen=True)
class Trigger(Generic[K]):
    """Maps the events of one source to keys, like `Watches` in controller-runtime."""

    name: str
    source: Store[Any] | Signal[Any]
    keys: Callable[[Any], Iterable[K | None]]
    """Is given a store's `Change`, or a signal's event. It runs in the watch loop."""
    predicate: Callable[[Any, Any], bool] | None = None
    """Selects among updates, by the old and the new object. Additions and deletions always pass."""
    priority: Priority = Priority.NORMAL
    delay: float | Callable[[Any], When] = 0
    overflow: Priority | None = None
    """The priority of all keys after the first few, for an event that may bring thousands."""
    paced: bool = False
    """Whether the keys, all of one set, are new work that waits while controllers are behind."""

    def subscribe(self, enqueue: Callable[[WorkItems[K]], None]) -> None:
        self.source.subscribe(partial(self._on_event, enqueue))

    def _on_event(self, enqueue: Callable[[WorkItems[K]], None], event: Any) -> None:
        priority = self.priority
        if isinstance(event, Change):
            old, new = event.old, event.new
            if event.replayed:  # The first list or a resync must not hold up what happens now.
                priority = min(priority, Priority.LOW)
            elif self.predicate and old and new and not self.predicate(old, new):
                return
        if keys := [key for key in dict.fromkeys(self.keys(event)) if key is not None]:
            when = self.delay(event) if callable(self.delay) else self.delay
            enqueue(WorkItems(keys, priority, when, self.overflow, self.paced))


def by(key_of: Callable[[T], K | None]) -> Callable[[Change[T]], Iterable[K | None]]:
    """Maps a change to the key of its object, both as the object was and as it is."""
    return lambda change: map(key_of, change.objects)


def repairs(source: Signal[list[PodClique]], key_of: Callable[[PodClique], K | None]) -> Trigger[K]:
    """Puts the keys of cliques that await a repair ahead of the first reconcile of all others."""
    keys = partial(map, key_of)
    return Trigger("found repair", source, keys, priority=Priority.HIGH, overflow=Priority.NORMAL)


def itself(key: K) -> list[K]:
    """For a signal whose event is the key."""
    return [key]


def edited(old: Object, new: Object) -> bool:
    """Whether anything but the status of a custom resource changed."""
    return _EDITABLE(old.metadata) != _EDITABLE(new.metadata) or ownership_changed(old, new)


def ownership_changed(old: Object, new: Object) -> bool:
    """Whether an object and its children may now belong to another part of a set, or to none."""
    return bool(_OWNERSHIP(old.metadata) != _OWNERSHIP(new.metadata))


def incarnation_changed(old: Object, new: Object) -> bool:
    return incarnations.of(old) != incarnations.of(new)


def builtin_edited(old: Builtin, new: Builtin) -> bool:
    """Compares the specs too, since some built-in kinds have no generation."""
    return old.spec != new.spec or edited(old, new)


def pod_changed(old: Pod, new: Pod) -> bool:
    """The view holds only the fields that Grove reads, so other changes cost no reconcile."""
    return old.status != new.status or old.spec != new.spec or edited(old, new)


def is_loss(change: Change[Pod]) -> bool:
    """Whether a pod that ran or might have run has ended, is terminating or is gone."""
    return change.old is not None and change.old.live and not (change.new and change.new.live)
