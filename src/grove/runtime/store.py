"""An indexed cache of one kind that reflects our own writes at once. It does no I/O.

Two sources feed it: the watch, which is complete but late, and the responses to our own requests,
which are early. Resource versions put them in order:

- A response counts only if the watch has not yet passed its version. Otherwise the watch has
  already shown it, and perhaps what became of it.
- A watch event counts only if it is newer than what is cached.
- An object that we deleted stays hidden, with earlier ones of its name, until the watch reports
  the deletion.

Cached objects are shared. Never mutate them.
"""

from collections.abc import Callable, Hashable, Iterable, Iterator
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

from grove.runtime.objects import Key, Metadata, Object, is_newer, key_of

T = TypeVar("T", bound=Object)
T_co = TypeVar("T_co", bound=Object, covariant=True)
K = TypeVar("K", bound=Hashable)


OnError = Callable[[str, Object, Exception], None]
"""Is told what crashed, and on which object."""


def _raise(what: str, obj: Object, error: Exception) -> None:
    raise error


@dataclass(frozen=True, slots=True)
class Change(Generic[T_co]):
    """`old` is None for an addition, `new` for a deletion. With both, their UIDs are equal."""

    old: T_co | None
    new: T_co | None
    replayed: bool = False
    """Nothing happened just now: the object comes from the first list or from a resync."""

    @property
    def objects(self) -> list[T_co]:
        return [obj for obj in (self.old, self.new) if obj is not None]


class Index(Generic[K, T]):
    """Cached objects, grouped by a value computed from each. None leaves an object out."""

    def __init__(self, value_of: Callable[[T], K | None], on_error: OnError) -> None:
        self._value_of, self._on_error = value_of, on_error
        self._groups: dict[K, dict[str, T]] = {}

    def __getitem__(self, value: K) -> list[T]:
        group = self._groups.get(value)
        return list(group.values()) if group else []

    def __contains__(self, value: K) -> bool:
        return value in self._groups

    def __iter__(self) -> Iterator[K]:
        return iter(list(self._groups))

    def __len__(self) -> int:
        return len(self._groups)

    def update(self, old: T | None, new: T | None) -> None:
        if old is not None and (value := self._value(old)) is not None:
            del self._groups[value][old.metadata.uid]
            if not self._groups[value]:
                del self._groups[value]
        if new is not None and (value := self._value(new)) is not None:
            self._groups.setdefault(value, {})[new.metadata.uid] = new

    def _value(self, obj: T) -> K | None:
        try:
            return self._value_of(obj)
        except Exception as error:
            self._on_error("Leaving an object out of an index", obj, error)
            return None


class Store(Generic[T]):
    def __init__(self, on_error: OnError = _raise) -> None:
        """Unless `on_error` raises, an index or subscriber that crashes affects no other."""
        self._on_error = on_error
        self.resource_version = ""
        """How far the list and the watch have come."""
        self._objects: dict[Key, T] = {}
        self._indexes: list[Index[Any, T]] = []
        self._subscribers: list[Callable[[Change[T]], None]] = []
        self._tombstones: dict[Key, Metadata] = {}
        self._touched_during_list: set[str] | None = None  # UIDs

    def get(self, key: Key) -> T | None:
        return self._objects.get(key)

    def __iter__(self) -> Iterator[T]:
        return iter(list(self._objects.values()))

    def index(self, value_of: Callable[[T], K | None]) -> Index[K, T]:
        index = Index(value_of, self._on_error)
        for obj in self:
            index.update(None, obj)
        self._indexes.append(index)
        return index

    def subscribe(self, subscriber: Callable[[Change[T]], None]) -> None:
        """Call `subscriber` for each cached object, and then for each change.

        Subscribers run inside the watch loop, so they must only take notes or enqueue.
        """
        self._subscribers.append(subscriber)
        for obj in self:
            self._deliver(subscriber, Change(None, obj, replayed=True))

    def resync(self) -> None:
        for obj in self:
            self._notify(Change(obj, obj, replayed=True))

    # What the list and the watch report.

    def begin_list(self) -> None:
        self._touched_during_list = set()

    def as_cached(self, obj: T) -> T:
        """Return the cached object if it is equal, so that a relist does not double memory."""
        cached = self._objects.get(key_of(obj))
        return cached if cached is not None and cached.metadata == obj.metadata else obj

    def finish_list(self, items: Iterable[T], resource_version: str) -> None:
        """Replace the contents with a list, but keep our own writes that came after it."""
        first = not self.resource_version
        touched, self._touched_during_list = self._touched_during_list or set(), None
        listed = {key_of(obj): obj for obj in items}
        self.resource_version = resource_version
        self._tombstones = {
            key: dead
            for key, dead in self._tombstones.items()
            if dead.uid in touched
            and (self._is_ahead(dead) or (key in listed and listed[key].metadata.uid == dead.uid))
        }

        for key in [*listed, *(self._objects.keys() - listed.keys())]:
            cached, obj = self._objects.get(key), listed.get(key)
            if obj is not None and self._has_tombstone(obj):
                obj = None
            if not (cached and cached.metadata.uid in touched and self._is_ahead(cached.metadata)):
                self._set(key, obj, replayed=first)

    def watched(self, obj: T, *, deleted: bool = False) -> None:
        key, metadata = key_of(obj), obj.metadata
        self.resource_version = metadata.resource_version
        if self._has_tombstone(obj):
            if deleted and self._tombstones[key].uid == metadata.uid:
                del self._tombstones[key]
        elif (cached := self._objects.get(key)) is None or not self._is_ahead(cached.metadata):
            self._set(key, None if deleted else obj)

    def evict(self, key: Key) -> None:
        self._set(key, None)

    # What our own requests reveal.

    def remember(self, obj: T) -> None:
        """Cache the response to a write or a live read, unless the watch has passed it."""
        key, metadata = key_of(obj), obj.metadata
        if self._has_tombstone(obj) or not self._is_ahead(metadata):
            return
        cached = self._objects.get(key)
        if cached is None or is_newer(metadata.resource_version, cached.metadata.resource_version):
            self._touch(metadata.uid)
            self._set(key, obj)

    def forget(self, key: Key, uid: str) -> None:
        """Drop a deleted object, and hide it until the watch reports the deletion."""
        cached = self._objects.get(key)
        if cached is not None and cached.metadata.uid == uid:
            self._tombstones[key] = cached.metadata
            self._touch(uid)
            self._set(key, None)

    def _is_ahead(self, metadata: Metadata) -> bool:
        return is_newer(metadata.resource_version, self.resource_version)

    def _has_tombstone(self, obj: T) -> bool:
        dead, metadata = self._tombstones.get(key_of(obj)), obj.metadata
        return dead is not None and (
            dead.uid == metadata.uid or is_newer(dead.resource_version, metadata.resource_version)
        )

    def _touch(self, uid: str) -> None:
        if self._touched_during_list is not None:
            self._touched_during_list.add(uid)

    def _set(self, key: Key, new: T | None, *, replayed: bool = False) -> None:
        old = self._objects.get(key)
        if old is not None and new is not None:
            if old.metadata.uid != new.metadata.uid:
                self._set(key, None)
                old = None
            elif old.metadata.resource_version == new.metadata.resource_version:
                return
        if new is not None:
            self._objects[key] = new
        elif self._objects.pop(key, None) is None:
            return
        for index in self._indexes:
            index.update(old, new)
        self._notify(Change(old, new, replayed))

    def _notify(self, change: Change[T]) -> None:
        for subscriber in self._subscribers:
            self._deliver(subscriber, change)

    def _deliver(self, subscriber: Callable[[Change[T]], None], change: Change[T]) -> None:
        try:
            subscriber(change)
        except Exception as error:
            self._on_error("A subscriber crashed", change.objects[0], error)
