"""One set replica: recreate it, or some of its group replicas, when their time is up.

A pass reads the whole replica, so none runs before a timer may have expired.
"""

from collections.abc import Iterator
from typing import Any

from grove.plan.blueprint import Blueprint, Replica, set_replica_of
from grove.plan.lineup import gang_key_of, lineup_of
from grove.plan.recovery.termination import StoredLineup, plan_termination, regressed_since
from grove.plan.status.gang import is_partly_placed
from grove.plan.writes import earliest
from grove.reconcilers.cache import parent_key
from grove.reconcilers.changes import GATHER
from grove.reconcilers.context import Context, new_controller, now, seconds_until
from grove.reconcilers.writer import Outcome
from grove.runtime.controller import Requeue
from grove.runtime.store import Change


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
        for informer in (cache.cliques, cache.groups, cache.gangs):
            informer.subscribe(self._on_change)
        context.blueprints.subscribe(self._schedule)

    async def reconcile(self, replica: Replica) -> Requeue | None:
        context, outcome, look_again = self._context, Outcome(), None
        if blueprint := context.blueprints.get(parent_key(replica)):
            inventory = self._cache.inventory(blueprint, replica)
            plan = plan_termination(inventory, list(self._lineups(blueprint, replica)), now())
            await context.writer.apply(blueprint.owner, plan.writes, outcome)
            look_again = plan.look_again
        context.set_failures.post(parent_key(replica), ("termination", replica), outcome.failures)
        return outcome.conclude(seconds_until(look_again))

    def _lineups(self, blueprint: Blueprint, replica: Replica) -> Iterator[StoredLineup]:
        for key in filter(None, set(map(gang_key_of, self._split[replica]))):
            if lineup := lineup_of(blueprint, key, self._cache.gang_objects(key)):
                yield lineup, self._cache.gangs_at[key]

    def _on_change(self, change: Change[Any]) -> None:
        """Any object may decide whether the breach of another is acted on, and at which level."""
        if replica := set_replica_of(change.objects[-1]):
            self._schedule(replica)

    def _schedule(self, replica: Replica) -> None:
        if replica not in self._regressed and replica not in self._split:
            return
        if blueprint := self._context.blueprints.get(parent_key(replica)):
            times = (regressed_since(clique.status) for clique in self._regressed[replica])
            since = None if replica in self._split else earliest(times)
            delay = seconds_until(since and since + blueprint.termination_delay)
            self.controller.queue.add(replica, delay=delay or GATHER)
