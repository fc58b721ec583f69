"""One set replica: recreate it, or some of its group replicas, when their time is up."""

from collections.abc import Callable, Iterator
from datetime import datetime
from functools import partial
from typing import NamedTuple, TypeVar

from grove.api.meta import Object
from grove.api.podclique import PodClique
from grove.api.podgang import PodGang
from grove.api.scalinggroup import PodCliqueScalingGroup
from grove.plan.core.conditions import BREACHED, GANG_SCHEDULED
from grove.plan.core.keys import Replica, gang_key_of, set_replica_of
from grove.plan.model.gang import build_gang
from grove.plan.model.resolved import ResolvedSet
from grove.plan.recovery.termination import StoredGang, plan_termination, regressed_since
from grove.plan.status.gang import is_partly_placed
from grove.reconcilers.cache import parent_key
from grove.reconcilers.changes import GATHER
from grove.reconcilers.context import Context, new_controller, now, seconds_until
from grove.reconcilers.writer import Outcome
from grove.runtime.controller import Requeue
from grove.runtime.store import Change

T = TypeVar("T", bound=Object)

_RECONSIDER_AFTER = 5
"""Seconds. A change that starts no timer may still settle what another's expiry leads to."""


class _Timer(NamedTuple):
    """All that a verdict reads of an object."""

    since: datetime | None
    circumstance: object


class TerminationReconciler:
    def __init__(self, context: Context, workers: int) -> None:
        self._context = context
        self._cache = cache = context.cache
        self._regressed = cache.cliques.index(
            lambda clique: set_replica_of(clique) if regressed_since(clique.status) else None
        )
        self._split = cache.gangs.index(
            lambda gang: set_replica_of(gang) if is_partly_placed(gang) else None
        )
        self.controller = new_controller("gang-termination", self.reconcile, workers)
        cache.cliques.subscribe(partial(self._on_change, _clique_timer))
        cache.groups.subscribe(partial(self._on_change, _group_timer))
        cache.gangs.subscribe(partial(self._on_change, _gang_timer))
        context.blueprints.subscribe(partial(self._schedule, GATHER))

    async def reconcile(self, replica: Replica) -> Requeue | None:
        context, outcome, requeue_at = self._context, Outcome(), None
        if resolved := context.blueprints.get(parent_key(replica)):
            set_replica = self._cache.set_replica(resolved, replica)
            split = list(self._gangs(resolved, replica))
            plan = plan_termination(set_replica, self._regressed[replica], split, now())
            await context.writer.apply(resolved.owner, plan.writes, outcome)
            context.meters.terminated(resolved.metadata, "breach", outcome.done)
            requeue_at = plan.requeue_at
        context.set_failures.post(parent_key(replica), ("termination", replica), outcome.failures)
        return outcome.conclude(seconds_until(requeue_at))

    def _gangs(self, resolved: ResolvedSet, replica: Replica) -> Iterator[StoredGang]:
        for key in filter(None, set(map(gang_key_of, self._split[replica]))):
            if gang := build_gang(resolved, key, self._cache.gang_objects(key)):
                yield gang, self._cache.gangs_at[key]

    def _on_change(self, timer_of: Callable[[T], _Timer], change: Change[T]) -> None:
        """The queue keeps the earliest time that it is given, so no other object need be read."""
        old, new = (timer_of(obj) if obj else None for obj in (change.old, change.new))
        replica = set_replica_of(change.objects[-1])
        resolved = replica and self._context.blueprints.get(parent_key(replica))
        if replica is None or resolved is None or old == new:
            return
        due = new.since + resolved.termination_delay if new and new.since else None
        self._schedule(seconds_until(due) or _RECONSIDER_AFTER, replica)

    def _schedule(self, delay: float, replica: Replica) -> None:
        if replica in self._regressed or replica in self._split:
            self.controller.queue.add(replica, delay=delay)


def _clique_timer(clique: PodClique) -> _Timer:
    return _Timer(regressed_since(clique.status), (clique.status.fitted_at, clique.spec.replicas))


def _group_timer(group: PodCliqueScalingGroup) -> _Timer:
    return _Timer(group.status.since(BREACHED), group.spec.replicas)


def _gang_timer(gang: PodGang) -> _Timer:
    scheduled = gang.status.condition(GANG_SCHEDULED)
    return _Timer(scheduled.last_transition_time if scheduled else None, is_partly_placed(gang))
