"""Runs the reconciles that build a set replica in a fixed order, parents before their children.

Commands use it to learn what the operator would write. Triggers would give an order that depends
on timing, and would cost many reconciles that write nothing.
"""

from collections.abc import Hashable, Iterator
from datetime import datetime
from typing import Any

from grove.api import kinds
from grove.api.kinds import Kind
from grove.api.podclique import PodClique
from grove.offline.driver import Driver
from grove.plan.core.keys import GangKey, Replica, ScopeKey, gang_key_of
from grove.plan.core.writes import Create, Write
from grove.plan.model.environment import Environment
from grove.plan.model.resolved import ResolvedSet
from grove.plan.model.sizes import group_indices
from grove.plan.reconcile import effects
from grove.plan.reconcile.effects import Effect, Outcome
from grove.runtime.objects import key_of


class OrderedDriver(Driver):
    """Writes no status, and makes all writes that a reconcile plans, however many."""

    def __init__(self, environment: Environment, now: datetime) -> None:
        super().__init__(environment, now)
        self._only: Kind | None = None
        self.reset()

    def run(self, name: str, key: Hashable, only: Kind | None = None) -> Iterator[Write]:
        """Reconciles a key, and again after a change that may have held other writes back."""
        self._only = only
        yield from (done := self.reconcile(name, key).applied)
        if not only and not all(isinstance(write, Create) for write in done):
            yield from self.run(name, key)

    def build(self, resolved: ResolvedSet, key: Replica, *, gangs: bool = True) -> Iterator[Write]:
        """Yields the writes for one replica of a published set. Gangs are written before pods."""
        view, base = self.view, GangKey(key)
        yield from self.run("podcliqueset-replica", key)
        yield from self.resources(resolved, kinds.SET, key.parent, key.number)
        for group in view.groups_in[key]:
            yield from self.run("podcliquescalinggroup", key_of(group))
            name = group.metadata.name
            indices = group_indices(resolved, view.groups.get(key_of(group)) or group)
            yield from self.resources(resolved, kinds.GROUP, name)
            for index in sorted({*indices, *view.indices_in_group(group)}):
                yield from self.resources(resolved, kinds.GROUP, name, index)
                yield from self.run("podcliquescalinggroup-replica", Replica(*key_of(group), index))

        cliques_of: dict[GangKey | None, list[PodClique]] = {base: []}
        for clique in view.cliques_in[key]:
            cliques_of.setdefault(gang_key_of(clique), []).append(clique)
        for gang, cliques in cliques_of.items() if key.number in resolved.indices else ():
            yield from self.run("podgang", gang) if gangs else ()
            for clique in cliques:
                # The claims of a large clique are made only a little ahead of its pods.
                pods = list(self.run("podclique", key_of(clique)))
                yield from (*self.resources(resolved, kinds.CLIQUE, clique.metadata.name), *pods)
            if gang == base and len(cliques_of) > 1:  # The others wait for it to list its pods.
                yield from self.run("podgang", base, only=kinds.GANG)

    def resources(
        self, resolved: ResolvedSet, kind: Kind, name: str, number: int | None = None
    ) -> Iterator[Write]:
        if resolved.features:
            yield from self.run("companions", ScopeKey(*key_of(resolved), kind, name, number))

    def _perform(self, effect: Effect, outcome: Outcome, *, is_retry: bool) -> Any:
        if isinstance(effect, effects.SetStatus | effects.IsRetryDue):
            return True
        if not isinstance(effect, effects.Apply):
            return super()._perform(effect, outcome, is_retry=is_retry)
        answer = Outcome()
        for write in [w for w in effect.writes if self._only in (None, w.kind)]:
            self._write(effect.owner, write, answer)
        outcome.merge(answer)
        return answer
