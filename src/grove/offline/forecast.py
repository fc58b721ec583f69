"""What an edit would do to a set's pods, if each new pod gets a node and becomes ready."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from datetime import datetime
from enum import StrEnum
from typing import NamedTuple

from grove.api.podcliqueset import PodCliqueSet
from grove.insight.snapshot import Snapshot
from grove.offline.replica_forecast import Low, ReplicaForecast, replica_forecasts
from grove.plan.core.conditions import count
from grove.plan.core.defaults import effective_template
from grove.plan.model import revisions
from grove.plan.model.accepted import AcceptedTemplate
from grove.plan.model.environment import Environment
from grove.plan.model.health import is_in_trouble
from grove.plan.model.resolved import ResolvedSet, replaces_all
from grove.plan.rollout.components import Component
from grove.plan.workload.takeover import inherited_revision

_RACING = (
    "Under Coherent the steps depend on when added pods get their nodes, so the order may differ."
)


class Action(StrEnum):
    DELETE = "delete"
    CREATE = "create"
    RESTART = "restart"


class Move(NamedTuple):
    step: int
    action: Action
    hostnames: list[str]
    """A restart is that of one unit: a pod, or all pods of a group replica."""


@dataclass
class Forecast:
    replicas: int
    moves: list[Move] = field(default_factory=list)
    lows: dict[tuple[str, str], Low] = field(default_factory=dict)
    """Of the components that lose pods, by name and unit."""
    fewest_replicas: int = 0
    """The fewest set replicas that are available at any time."""
    notes: list[str] = field(default_factory=list)

    def hostnames(self, action: Action) -> list[str]:
        return [name for move in self.moves if move.action is action for name in move.hostnames]


def forecast(
    snapshot: Snapshot,
    edited: PodCliqueSet,
    accepted: AcceptedTemplate,
    environment: Environment,
    now: datetime,
) -> Forecast:
    """`accepted` is what validation made of `edited`. A new set has a snapshot with no objects."""
    resolved = _resolved(snapshot, edited, accepted)
    replicas = replica_forecasts(snapshot, resolved, environment, now)
    staying = {n: replica for n, replica in replicas.items() if n in resolved.indices}
    moves = (Move(1, action, _resized(r, action)) for action in Action for r in replicas.values())
    result = Forecast(resolved.replicas, [move for move in moves if move.hostnames])
    _note_lows(result, (Low.of(c) for replica in staying.values() for c in replica.shrunk))
    due = {n: replica for n, replica in staying.items() if replica.is_due}
    doubts = list(_doubts([c for replica in due.values() for c in replica.outdated]))
    racing = [c for replica in due.values() for c in replica.racing]
    result.notes += [*doubts, _RACING] if racing else doubts
    if held := sum(replica.outdated_pods for n, replica in staying.items() if n not in due):
        result.notes.append(_why_held(resolved, held))

    serving = {number for number, replica in staying.items() if replica.serves}
    result.fewest_replicas, step = len(serving), 0
    in_turn = sorted(due, key=lambda n: (n != resolved.updating_replica, due[n].update_order))
    for position, number in enumerate(in_turn):
        serving.discard(number)
        # New pods that are still starting may use up all of the budget.
        step += position == 0 and bool(result.moves) and not due[number].may_begin
        for restarted, lows, serves in due[number].steps:
            step += 1
            new = due[number].created if step == 1 else ()
            for hostnames in restarted:
                if pods := [name for name in hostnames if name not in new]:
                    result.moves.append(Move(step, Action.RESTART, pods))
            _note_lows(result, lows)
            result.fewest_replicas = min(result.fewest_replicas, len(serving) + serves)
        serving.add(number)
    for c in racing:
        least = max(0, len(c.units) - c.params.max_unavailable)
        _note_lows(result, [Low.of(c)._replace(available=least)])
    # A component that grows may be at its lowest before the added pods are ready.
    outset = [Low.of(c) for n, r in staying.items() if snapshot.cliques_in[n] for c in r.components]
    _note_lows(result, [low for low in outset if low[:2] in result.lows])
    result.notes += [] if doubts else _troubles_left(snapshot, result)
    return result


def _resolved(snapshot: Snapshot, edited: PodCliqueSet, accepted: AcceptedTemplate) -> ResolvedSet:
    history = [revision.data for revision in snapshot.history]
    if not history and snapshot.own_cliques:  # It is yet to be taken over.
        stored = replace(accepted, template=effective_template(snapshot.pcs.spec, None))
        history = [inherited_revision(snapshot.pcs, stored, snapshot.cliques, snapshot.pods_of)]
    newest = revisions.describe(accepted, history, replaces_all=replaces_all(edited))
    return snapshot.with_replicas(ResolvedSet.of(edited, newest, *history))


def _resized(replica: ReplicaForecast, action: Action) -> list[str]:
    if action is Action.DELETE:
        return [name for name in replica.deleted if name not in replica.created]
    return [n for n in replica.created if (n in replica.deleted) == (action is Action.RESTART)]


def _note_lows(result: Forecast, lows: Iterable[Low]) -> None:
    for low in lows:
        if low.available < result.lows.setdefault(low[:2], low).available:
            result.lows[low[:2]] = low


def _doubts(scope: list[Component]) -> Iterator[str]:
    """Where there is reason to think that new pods will not come up."""
    doubts = {}
    for c in scope:
        if unplaced := sum(unit.never_placed for unit in c.units):
            doubts[c.template.name] = (
                f"{count(unplaced, c.noun)} without nodes. The update goes on without them, so "
                "fewer may be available than this shows."
            )
        elif failing := sum(unit.in_trouble for unit in c.updated):
            doubts[c.template.name] = (
                f"{count(failing, c.noun)} failing on this template. That counts against "
                "maxUnavailable, and may stall the update."
            )
    return (f"{name} has {doubt}" for name, doubt in doubts.items())


def _troubles_left(snapshot: Snapshot, result: Forecast) -> list[str]:
    """Those of pods that the edit leaves alone, if it makes others."""
    replaced = {*result.hostnames(Action.RESTART), *result.hostnames(Action.DELETE)}
    left = (pod for pod in snapshot.pods if pod.live and pod.spec.hostname not in replaced)
    troubled = sum(not pod.scheduled or is_in_trouble(pod) for pod in left)
    if not troubled or all(move.action is Action.DELETE for move in result.moves):
        return []
    pods = count(troubled, "other pod")
    return [f"The set has {pods} without nodes or failing, so new ones may not come up either."]


def _why_held(resolved: ResolvedSet, pods: int) -> str:
    until = "you lower updateStrategy.partition"
    if not resolved.rolls:
        until = "you delete them, since the strategy is OnDelete"
    elif resolved.paused:
        until = "you resume the rollout"
    return f"{count(pods, 'pod')} would stay on an earlier template until {until}."
