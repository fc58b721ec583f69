"""The in-memory driver: runs the operator's reconciles on a `Cluster`, with a virtual clock.

Like the operator, it runs only the keys that triggers have queued. It skips delays that merely
gather changes, and keeps deadlines, which pass only when its user moves `now`.
"""

import itertools
from collections.abc import Callable, Collection, Hashable, Iterator, Mapping
from contextlib import closing
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from typing import Any, TypeVar

from grove.api import kinds
from grove.api.base import Manifest
from grove.api.kinds import Kind
from grove.api.meta import Owner
from grove.offline.cluster import AlreadyExists, Cluster, Conflict
from grove.plan.core.children import is_leftover
from grove.plan.core.conditions import Failure
from grove.plan.core.writes import Create, Write, alike
from grove.plan.model.environment import Environment
from grove.plan.model.feature import Source
from grove.plan.model.view import View
from grove.plan.reconcile import effects, set_replica
from grove.plan.reconcile.binding import BindingReconciler
from grove.plan.reconcile.claim_deletion import ClaimDeletionReconciler
from grove.plan.reconcile.context import Context, Reconciler
from grove.plan.reconcile.disruption import DisruptionReconciler
from grove.plan.reconcile.effects import Effect, Outcome, Steps, When, name_is_taken, write_failure
from grove.plan.reconcile.evictions import Evictions, Verdict
from grove.plan.reconcile.placement import PlacementReconciler
from grove.plan.reconcile.podclique import CliqueReconciler
from grove.plan.reconcile.podcliqueset import SetReconciler
from grove.plan.reconcile.podgang import GangReconciler
from grove.plan.reconcile.resources import ResourceReconciler
from grove.plan.reconcile.retention import RetentionReconciler
from grove.plan.reconcile.rollout import RolloutReconciler
from grove.plan.reconcile.scalinggroup import GroupReconciler, GroupReplicaReconciler
from grove.plan.reconcile.triggers import WorkItems
from grove.runtime.objects import Key
from grove.runtime.store import Store

R = TypeVar("R")

_MAX_BACKOFF = 16


class Refusal(Exception):
    """Raised by `Driver.admit`, with the message that the API server would give."""


@dataclass
class Queue:
    """One reconciler's keys. Like a work queue, it keeps only the earliest request for a key."""

    reconciler: Reconciler[Any]
    ready: dict[Hashable, None] = field(default_factory=dict)
    timers: dict[Hashable, datetime] = field(default_factory=dict)
    retries: dict[Hashable, tuple[datetime, int]] = field(default_factory=dict)
    """For keys that failed, when their backoff ends and how often they have failed."""

    def add(self, key: Hashable, when: When = 0) -> None:
        if not isinstance(when, datetime):
            self.timers.pop(key, None)
            self.ready[key] = None
        elif key not in self.ready:
            self.timers[key] = min(when, self.timers.get(key, when))

    def add_items(self, items: WorkItems[Any]) -> None:
        for key in items.keys:
            self.add(key, items.when)

    def due(self, now: datetime) -> list[Hashable]:
        expired = [key for key, at in self.timers.items() if at <= now]
        for key in (*expired, *(key for key, (at, _) in self.retries.items() if at <= now)):
            self.add(key)
        return list(self.ready)


class Driver:
    def __init__(self, environment: Environment, now: datetime) -> None:
        self.now = now
        self.cluster = Cluster(lambda: self.now)
        self.events: list[effects.Event] = []
        self.admit: Callable[[Write], Write] = lambda write: write
        """Sees each write before it is made. It may change the write, or raise `Refusal`."""
        self.on_write: Callable[[Write], None] = lambda write: None
        """Sees each write after it was made."""
        self.foreign_pods = Store[Any]()
        self._environment = environment
        self.queues: dict[str, Queue] = {}
        self.view: View

    def reset(self) -> None:
        """Makes the reconcilers as a new process would, with no state but the cluster's."""
        if self.queues:
            self._environment, foreign_pods = self.view.given_environment, self.foreign_pods
            self.foreign_pods = Store()
            self.foreign_pods.finish_list(foreign_pods, foreign_pods.resource_version)
            self.cluster.relist()
        self.view = View(self._environment, self._stores(), Store(), self.foreign_pods)
        self.view.set_node_access(answered=True)
        self.context = Context(self.view, lambda: self.now)
        self._evictions = Evictions(self.context)
        self.queues = {r.name: Queue(r) for r in _reconcilers(self.context)}

    def _stores(self) -> Mapping[Kind, Store[Any]]:
        """What the reconciles read. Here it is the cluster itself."""
        return self.cluster.stores

    def start(self, without_triggers: Collection[tuple[str, str]] = ()) -> None:
        """Resets, and subscribes all triggers but those named by reconciler and trigger."""
        self.reset()
        for name, queue in self.queues.items():
            for trigger in queue.reconciler.triggers():
                if (name, trigger.name) not in without_triggers:
                    trigger.subscribe(queue.add_items)
            queue.ready.update(dict.fromkeys(queue.reconciler.initial_keys()))

    def start_earlier(self, without_triggers: Collection[tuple[str, str]] = ()) -> None:
        """Starts a second ago, so that no pod which is made now counts as left by a restart."""
        now, self.now = self.now, self.now - timedelta(seconds=1)
        self.start(without_triggers)
        self.now = now

    def reconcile(self, name: str, key: Hashable) -> Outcome:
        """Runs one reconcile, and queues its key again as its outcome and its result demand."""
        queue, outcome = self.queues[name], Outcome()
        queue.ready.pop(key, None)
        queue.timers.pop(key, None)
        is_retry = key in queue.retries and queue.retries[key][0] <= self.now
        steps = queue.reconciler.reconcile(key, outcome)
        if (when := self._run(steps, outcome, is_retry=is_retry)) is not None:
            queue.add(key, when)
        retry_at, failures = queue.retries.pop(key, (self.now, 0))
        if outcome.failures or (outcome.stale and failures):
            if retry_at <= self.now:
                retry_at = self.now + timedelta(seconds=min(2**failures, _MAX_BACKOFF))
            queue.retries[key] = retry_at, failures + 1
        elif outcome.stale:
            queue.retries[key] = self.now, 1
        elif outcome.unfinished:
            queue.add(key)
        return outcome

    def admit_eviction(self, pod: Key, *, dry_run: bool = False) -> Verdict:
        """Calls the webhook, as the API server does before it looks at PodDisruptionBudgets."""
        return self._run(self._evictions.admit(pod, dry_run=dry_run), Outcome())

    def evict(self, key: Key) -> Verdict:
        verdict, pod = self.admit_eviction(key), self.view.pods.get(key)
        if pod and verdict.refusal is None:
            self.cluster.evict(pod)
        return verdict

    def _run(self, steps: Steps[R], outcome: Outcome, *, is_retry: bool = False) -> R:
        answer = None
        with closing(steps):
            while True:
                try:
                    effect = steps.send(answer)
                except StopIteration as end:
                    result: R = end.value
                    return result
                answer = self._perform(effect, outcome, is_retry=is_retry)

    def _perform(self, effect: Effect, outcome: Outcome, *, is_retry: bool) -> Any:
        answer: Any = None
        match effect:
            case effects.Apply(owner, writes, error_code):
                answer = Outcome()
                for _, run in itertools.groupby(answer.take(writes), alike):
                    failures = len(answer.failures)
                    for write in run:
                        self._write(owner, write, answer)
                        if write.kind == kinds.POD and len(answer.failures) > failures:
                            break
                outcome.merge(answer, error_code)
            case effects.SetStatus(owner, _, new):
                answer = self.set_status(owner, new.manifest())
                outcome.stale |= not answer
            case effects.Event():
                self.events.append(effect)
            case effects.Get(kind, name):
                found = self.cluster.stores[kind].get(name)
                answer = found.metadata if found else None
            case effects.GetTemplate(source):
                answer = self._template(source)
            case effects.IsRetryDue():
                answer = is_retry
            case effects.Compute(function):
                answer = function()
            case effects.List() | effects.StartWatch() | effects.Pause():
                pass  # The view is never behind the cluster here.
        return answer

    def _write(self, owner: Owner, write: Write, outcome: Outcome) -> None:
        namespace = owner.metadata.namespace
        try:
            self.cluster.apply(self.admit(write))
        except Conflict:
            outcome.stale = True
        except Refusal as refusal:
            outcome.add_failure(namespace, write_failure(write, str(refusal)), refused=True)
        except AlreadyExists as conflict:
            assert isinstance(write, Create), "only a creation needs a name"
            live = self.cluster.current(write.kind, conflict.live, if_unchanged=False)
            if conflict.live.controlled_by(owner.metadata):  # It has lost the labels to find it by.
                wanted = {"labels": write.manifest["metadata"].get("labels", {})}
                self.cluster.patch(write.kind, live, {"metadata": wanted})
            elif is_leftover(conflict.live, owner):
                self.cluster.delete(write.kind, live)
            else:
                failure = write_failure(write, name_is_taken(conflict.live))
                outcome.add_failure(namespace, failure, refused=False)
                return
            outcome.stale = True
        else:
            outcome.applied.append(write)
            self.on_write(write)

    def set_status(self, owner: Owner, status: Manifest) -> bool:
        """Returns False if the object has changed since it was read."""
        try:
            obj = self.cluster.current(owner.kind, owner.metadata, if_unchanged=True)
        except Conflict:
            return False
        manifest = self.cluster.manifest(owner.kind, obj)
        self.cluster.replace(owner.kind, obj, manifest | {"status": status})
        return True

    def _template(self, source: Source) -> Manifest | Failure:
        if found := self.cluster.stores[source.kind].get(Key(source.namespace, source.name)):
            return dict(found.spec)
        return effects.template_failure(source, "it does not exist", not_found=True)


def _reconcilers(context: Context) -> Iterator[Reconciler[Any]]:
    """All that the operator has, parents before their children."""
    placement = PlacementReconciler(context)
    yield BindingReconciler(context)
    yield SetReconciler(context)
    yield set_replica.SetReplicaReconciler(context)
    yield RolloutReconciler(context)
    yield DisruptionReconciler(context)
    yield set_replica.TerminationReconciler(context)
    yield GroupReconciler(context)
    yield GroupReplicaReconciler(context)
    yield ResourceReconciler(context)
    yield CliqueReconciler(context)
    yield RetentionReconciler(context)
    yield ClaimDeletionReconciler(context)
    yield GangReconciler(context, placement)
    yield placement
