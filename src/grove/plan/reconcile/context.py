"""What a reconciler is, and the state that all reconcilers share.

All of that state is derived from the view. A restart loses it, which costs time and nothing else.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Sequence
from dataclasses import replace
from datetime import datetime, timedelta
from typing import Any, ClassVar, Generic, TypeVar

from grove.api.base import Model
from grove.api.meta import ObjectMeta, Owner, Status
from grove.api.podcliqueset import PodCliqueSet
from grove.plan.core.conditions import Failure
from grove.plan.model import revisions
from grove.plan.model.accepted import AcceptedTemplate
from grove.plan.model.cluster_view import Signal
from grove.plan.model.environment import Environment
from grove.plan.model.view import View
from grove.plan.reconcile.caches import GangCache, UnitCache
from grove.plan.reconcile.effects import Outcome, SetStatus, Steps, When
from grove.plan.reconcile.resolved_sets import ResolvedSets
from grove.plan.reconcile.triggers import DEBOUNCE, Trigger, edited
from grove.plan.workload.takeover import default_scheduler_in_use, schedulers_in_use
from grove.runtime.objects import Key, key_of

K = TypeVar("K", bound=Hashable)

RECHECK = timedelta(seconds=3)
"""How soon a write that was put off is considered again, if nothing happens sooner."""


class Backpressure:
    """Saves writes while they queue up for the API server, so that pods come sooner."""

    _LONGEST_DEBOUNCE = 1.0
    BUSY_AFTER = 1.0
    """Seconds of backlog. A small set causes a backlog too, but is done before that."""
    _NEW_FOR = timedelta(seconds=10)

    def __init__(self, backlog_age: Callable[[], float], now: Callable[[], datetime]) -> None:
        self._backlog_age, self._now = backlog_age, now

    def debounce(self, _: object = None) -> float:
        """`DEBOUNCE`, or more the longer a backlog has lasted."""
        return min(self._LONGEST_DEBOUNCE, max(DEBOUNCE, self._backlog_age() / 4))

    @property
    def is_busy(self) -> bool:
        return self._backlog_age() >= self.BUSY_AFTER

    def is_new_in_backlog(self, metadata: ObjectMeta) -> bool:
        return self.is_busy and abs(self._now() - metadata.creation_timestamp) < self._NEW_FOR

    def may_delay_status(self, metadata: ObjectMeta, status: Status) -> bool:
        """Whether an object's first status may wait, if it would only say that pods are coming."""
        return not status.conditions and self.is_new_in_backlog(metadata)


class ChildErrors:
    """Carries the failures of reconciles that write no status to the set or group that does.

    A failed reconcile is always retried, so each entry is in time replaced or cleared.
    """

    def __init__(self) -> None:
        self.changed = Signal[Key]()
        self._reported: dict[Key, dict[Hashable, Sequence[Failure]]] = {}

    def report(self, parent: Key, source: Hashable, failures: Sequence[Failure]) -> bool:
        """Replaces the failures of one source. Returns whether they differ from its last."""
        entries = self._reported.get(parent, {})
        if list(entries.get(source, ())) == list(failures):
            return False
        if failures:
            entries[source] = failures
            self._reported[parent] = entries
        else:
            del entries[source]
            if not entries:
                del self._reported[parent]
        self.changed.send(parent)
        return True

    def sources(self, parent: Key) -> list[Hashable]:
        return list(self._reported.get(parent, ()))

    def of(self, parent: Key) -> list[Failure]:
        return sorted(f for failures in self._reported.get(parent, {}).values() for f in failures)


class Context:
    """The view, the driver's clock, and the state that reconcilers hand to each other."""

    def __init__(
        self, view: View, now: Callable[[], datetime], backlog_age: Callable[[], float] = float
    ) -> None:
        """`now` gives whole seconds, as the API server stores times."""
        self.view, self.now = view, now
        self.backpressure = Backpressure(backlog_age, now)
        self.sets = ResolvedSets(view)
        self.gangs = GangCache(view, self.sets)
        self.units = UnitCache(view, self.sets)
        self.set_errors = ChildErrors()
        self.group_errors = ChildErrors()

    def accepted(self, metadata: ObjectMeta) -> AcceptedTemplate | None:
        """The template that a set is being built from, or None if it never had a valid one."""
        key = Key(metadata.namespace, metadata.name)
        if stored := revisions.last_accepted(metadata, self.view.revisions_of[key]):
            return stored
        resolved = self.sets.get(key)  # Someone may have deleted the revisions.
        if resolved and resolved.metadata.uid == metadata.uid:
            return replace(resolved.accepted, metadata=metadata)
        return None

    def environment_of(self, pcs: PodCliqueSet) -> Environment:
        """For a set that is being taken over, the schedulers are those of its gangs and pods."""
        view, key, given = self.view, key_of(pcs), self.view.environment.schedulers
        if self.accepted(pcs.metadata):
            return view.environment
        default = default_scheduler_in_use(pcs, view.pod_gangs_of[key]) or given.default
        pod_gangs = (g.metadata for g in view.pod_gangs_of[key])
        is_taken_over = any(
            g.controller is None or g.controlled_by(pcs.metadata) for g in pod_gangs
        )
        cliques = view.cliques_of[key] if is_taken_over else ()
        in_use = schedulers_in_use(cliques, view.pods_and_orphans_of)
        return replace(view.environment, schedulers=replace(given, default=default, in_use=in_use))


class Reconciler(ABC, Generic[K]):
    """One reconcile and its triggers. A driver gives each reconciler a work queue of its own."""

    name: ClassVar[str]
    """The `controller` label of its metrics and log lines."""
    strict_deadlines: ClassVar[bool] = False
    """Whether the time that a reconcile returns holds at normal priority, even during a backoff."""

    def __init__(self, context: Context) -> None:
        self.context, self.view, self.sets = context, context.view, context.sets
        self.now, self.backpressure = context.now, context.backpressure
        self._status_writes: set[str] = set()  # By UID, those that await their answer.

    @abstractmethod
    def reconcile(self, key: K, outcome: Outcome) -> Steps[When | None]:
        """Acts on the state that it finds, and returns when to run again if nothing triggers it.

        Each `Apply` is answered with the outcome of its own writes. The driver also adds that to
        `outcome`, which so covers all writes until then, and retries the key if any failed.
        """

    @abstractmethod
    def triggers(self) -> list[Trigger[K]]:
        """Every change that can make a reconcile come out differently must be among these."""

    def initial_keys(self) -> list[K]:
        """Keys to reconcile at the start, before those that the triggers find in the stores."""
        return []

    def set_of(self, key: K) -> Key | None:
        """The set whose pod templates a reconcile of this key handles, if it handles any."""
        return None

    def set_status(self, owner: Owner, old: Model, new: Model) -> Steps[bool]:
        """Writes a status if it differs, and returns whether it was written."""
        if old == new:
            return False
        self._status_writes.add(owner.metadata.uid)
        try:
            return bool((yield SetStatus(owner, old, new)))
        finally:
            self._status_writes.discard(owner.metadata.uid)

    def changed_externally(self, old: Any, new: Any) -> bool:
        """A predicate that passes all but this reconciler's own status writes.

        A write that went unanswered passes, since it may land after the retry that followed it.
        """
        if edited(old, new):
            return True
        return new.metadata.uid not in self._status_writes and old.status != new.status
