"""Follows whether some revision serves with all its components, through the steps of a forecast.

A router that keeps revisions apart can use only such a revision. It selects pods by their label
`grove.io/routing-revision`, in all set replicas."""

from collections import Counter
from collections.abc import Mapping
from typing import NamedTuple

from grove.offline.replica_forecast import ReplicaForecast
from grove.offline.unit_forecast import Serving
from grove.plan.core.layouts import Role, components_of
from grove.plan.model.resolved import ResolvedSet
from grove.plan.model.revisions import routing_revision_of


class WholeRevision(NamedTuple):
    steps_without: list[int]
    """The steps after which no revision has every component serving."""
    at_first: bool
    in_the_end: bool
    replaces_all: bool
    """`updateScope` is AllComponents."""
    depends_on_timing: bool
    """Components may get ahead of each other, with no other set replica to make up for it."""


class RevisionCensus:
    def __init__(self, resolved: ResolvedSet, replicas: Mapping[int, ReplicaForecast]) -> None:
        self._serving = {number: replica.serving for number, replica in replicas.items()}
        self._counts = Counter(pair for serving in self._serving.values() for pair in serving)
        sizes = {
            Role.of(c): c.sizes.replicas for c in components_of(resolved.revision.template).values()
        }
        live = Counter[Role]()
        for replica in replicas.values():
            live.update({Role.of(c.template): len(c.units) for c in replica.components})
        empty = {role for role, size in {**sizes, **live}.items() if not size}
        newest = sizes.keys() - empty
        # Pods keep their label through an edit that only removes another component.
        self._needs: dict[str, list[set[Role]]] = {}
        for revision in resolved.history:
            own = components_of(revision.template).keys() - empty
            self._needs.setdefault(routing_revision_of(revision), [newest]).append(own)
        # Pods that an earlier release or Go Grove created have no label.
        is_labelled = all(token is not None for token, _ in self._counts)
        self._is_telling = is_labelled and len(newest) > 1
        self._replaces_all, self._at_first = resolved.replaces_all, self._is_whole()
        is_alone = len(replicas) == 1 and not resolved.replaces_all
        self._may_race = is_alone and any(len(r.updating) > 1 for r in replicas.values())
        self._steps: dict[int, bool] = {}

    def update(self, replica: int, serving: Serving) -> None:
        self._counts.subtract(self._serving[replica] - serving)
        self._counts.update(serving - self._serving[replica])
        self._serving[replica] = serving

    def note(self, step: int, replica: int, serving: Serving) -> None:
        self.update(replica, serving)
        self._steps[step] = self._is_whole()

    def result(self) -> WholeRevision | None:
        if not (self._is_telling and self._steps):
            return None
        without = [step for step, is_whole in self._steps.items() if not is_whole]
        return WholeRevision(
            without, self._at_first, self._is_whole(), self._replaces_all, self._may_race
        )

    def _is_whole(self) -> bool:
        return any(
            roles and all(self._counts[token, role] for role in roles)
            for token, choices in self._needs.items()
            for roles in choices
        )
