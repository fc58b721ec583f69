"""Has gangs take turns at a ResourceQuota that cannot hold them all.

Gated pods count against a quota, so gangs that each got some of their pods would wait for each
other for good. Of the gangs that a quota has left below their minimum, only the first in a set
keeps its pods and tries again. The same goes across sets for gangs whose refused pods ask for the
same amounts. All of this is derived from the refusals in the cliques' statuses.
"""

import re
from collections.abc import Iterable, Iterator
from datetime import datetime
from typing import NamedTuple

from grove.api.podclique import PodClique
from grove.api.podcliqueset import PodCliqueSet
from grove.plan.core import limits
from grove.plan.core.conditions import Failure
from grove.plan.core.keys import GangKey, gang_key_of
from grove.plan.model.cluster_view import Signal
from grove.plan.model.health import pod_refusals
from grove.plan.model.view import View
from grove.runtime.objects import Key, key_of
from grove.runtime.store import Change

# The API server gives no code for this, only these words.
_EXCEEDED = re.compile(r"exceeded quota(?:: (?P<quota>[^,]*))?(?:, requested: (?P<request>\S*))?")


class _Waiter(NamedTuple):
    """A clique that a quota has left below its minimum, or running with fewer pods than it had."""

    is_new: bool
    """The clique has never had nodes. Replacements go first."""
    position: tuple[object, ...]
    quota: str
    request: str
    gang: GangKey


class _Turn(NamedTuple):
    """Sorts in the order of turns. Small gangs go first, since a large one may never fit."""

    is_new: bool
    is_scaled: bool
    pods: int
    set_age: tuple[datetime, str]
    waiter: _Waiter


def _turns(pcs: PodCliqueSet, waiters: Iterable[_Waiter]) -> Iterator[_Turn]:
    template, metadata = pcs.spec.template, pcs.metadata
    base = limits.base_gang(template).pods
    sizes = {c.name: c.spec.replicas for c in template.cliques}
    groups = template.pod_clique_scaling_groups
    scaled = {g.name: sum(sizes.get(name, 0) for name in g.clique_names) for g in groups}
    for waiter in waiters:
        home, replica = waiter.gang
        pods = scaled.get(home.template_name(replica.parent), 0) if replica else base
        age = metadata.creation_timestamp, metadata.name
        yield _Turn(waiter.is_new, replica is not None, pods, age, waiter)


def refusal_of(clique: PodClique) -> Failure | None:
    """Why the clique's last pod was not created."""
    return next(map(Failure.of, pod_refusals(clique)), None)


def _waiter(clique: PodClique | None) -> _Waiter | None:
    if clique is None or not clique.status.last_errors or clique.metadata.terminating:
        return None
    refusal, gang, status = refusal_of(clique), gang_key_of(clique), clique.status
    found = refusal and _EXCEEDED.search(refusal.description)
    # A clique that does not run may have only its minimum, so it must not wait for more.
    had = min(clique.spec.replicas, status.most_scheduled_replicas) if _runs(clique) else 0
    if not (found and gang) or status.replicas >= max(clique.spec.quorum, had):
        return None
    replica = gang.group_replica
    position = gang.set_replica.number, *((replica.number, replica.parent) if replica else ())
    quota, request = found["quota"] or "", found["request"] or ""
    return _Waiter(status.fitted_at is None, position, quota, request, gang)


def _runs(clique: PodClique | None) -> bool:
    status = clique.status if clique else None
    return bool(status and (status.established or status.replicas > status.schedule_gated_replicas))


class QuotaTurns:
    def __init__(self, view: View) -> None:
        self.changed = Signal[Iterable[Key]]()
        """The cliques of gangs whose turn has come or gone."""
        self._view = view
        self._waiters: dict[Key, dict[str, _Waiter]] = {}  # By set, then by clique.
        self._waiting = view.cliques.index(
            lambda c: waiter.gang if (waiter := _waiter(c)) else None
        )
        self._first: dict[str, dict[Key, list[_Turn]]] = {}  # By namespace and set, per quota.
        self._leading: dict[str, set[GangKey]] = {}  # By namespace.
        view.cliques.subscribe(self._on_clique)
        view.sets.subscribe(self._on_set)

    def most_pods(self, clique: PodClique) -> int | None:
        """How many pods a clique may have: its minimum in its gang's turn, and otherwise none."""
        gang = gang_key_of(clique)
        if gang is None or gang not in self._waiting:
            return None
        if any(map(_runs, self._view.gang_objects(gang).cliques)):
            return None
        is_leading = gang in self._leading.get(clique.metadata.namespace, ())
        return clique.spec.quorum if is_leading else 0

    def leading_in(self, namespace: str) -> list[Key]:
        """The refused cliques of the gangs whose turn it is."""
        return [key_of(c) for gang in self._leading.get(namespace, ()) for c in self._waiting[gang]]

    def _on_clique(self, change: Change[PodClique]) -> None:
        old, new = _waiter(change.old), _waiter(change.new)
        name = change.objects[0].metadata.name
        if old != new:
            if old:
                del self._waiters[old.gang.set_replica.parent_key][name]
            if new:
                self._waiters.setdefault(new.gang.set_replica.parent_key, {})[name] = new
            gangs = {waiter.gang for waiter in (old, new) if waiter}
            for set_key in {gang.set_replica.parent_key for gang in gangs}:
                self._reorder(set_key)
            self._announce(gangs)
        elif _runs(change.old) != _runs(change.new):
            gang = gang_key_of(change.objects[-1])
            self._announce([gang] if gang and gang in self._waiting else [])

    def _on_set(self, change: Change[PodCliqueSet]) -> None:
        old, new, key = change.old, change.new, key_of(change.objects[0])
        is_same = old and new and old.metadata.generation == new.metadata.generation
        if key in self._waiters and not is_same:
            self._reorder(key)

    def _reorder(self, set_key: Key) -> None:
        namespace, waiters = set_key.namespace, self._waiters[set_key].values()
        first = self._first.setdefault(namespace, {})
        first.pop(set_key, None)
        if not waiters:
            del self._waiters[set_key]
        elif pcs := self._view.sets.get(set_key):  # What a deleted set left behind does not wait.
            turns = sorted(_turns(pcs, waiters), reverse=True)
            first[set_key] = list({turn.waiter.quota: turn for turn in turns}.values())
        ranked = sorted((turn for turns in first.values() for turn in turns), reverse=True)
        by_request = {(w.quota, w.request): w.gang for *_, w in ranked}
        before, after = self._leading.get(namespace, set()), set(by_request.values())
        self._leading[namespace] = after
        if not first:
            del self._first[namespace], self._leading[namespace]
        self._announce(before ^ after)

    def _announce(self, gangs: Iterable[GangKey]) -> None:
        cliques = (c for gang in gangs for c in self._view.gang_objects(gang).cliques)
        self.changed.send(sorted(map(key_of, cliques)))
