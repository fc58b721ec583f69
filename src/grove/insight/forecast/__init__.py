"""What an edit would do to a set's pods, if each new pod gets a node and becomes ready."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from datetime import datetime
from enum import StrEnum
from typing import NamedTuple

from grove.api.podcliqueset import PodCliqueSet
from grove.insight.forecast.scaling import Scaled, scaled
from grove.insight.forecast.turn import Turn
from grove.insight.snapshot import Snapshot
from grove.plan.core.conditions import count
from grove.plan.core.defaults import effective_template
from grove.plan.model import revisions
from grove.plan.model.accepted import AcceptedTemplate
from grove.plan.model.environment import Environment
from grove.plan.model.health import is_in_trouble
from grove.plan.model.resolved import ResolvedSet
from grove.plan.rollout.components import Component, components
from grove.plan.status.aggregate import summarise_set_replica
from grove.plan.status.set import update_order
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


class Low(NamedTuple):
    """The fewest units that a component has available, in any one set replica."""

    component: str
    unit: str
    available: int
    size: int
    minimum: int


@dataclass
class Forecast:
    replicas: int
    moves: list[Move] = field(default_factory=list)
    lows: dict[str, Low] = field(default_factory=dict)
    """Of the components that lose pods."""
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
    numbers = sorted({*range(resolved.replicas), *snapshot.cliques_in})
    after = {n: scaled(snapshot, resolved, n, environment, now) for n in numbers}
    turns = {
        n: Turn(resolved.strategy, list(components(after[n].set_replica, {}, now)))
        for n in range(resolved.replicas)
    }
    result = Forecast(resolved.replicas, list(_scaling_moves(list(after.values()))))
    for number, turn in turns.items():
        _note_lows(result, [c for c in turn.components if c.template.name in after[number].shrunk])
    outdated = [number for number, turn in turns.items() if turn.scope]
    due = [n for n in outdated if resolved.rolls and not resolved.withholds(n)]
    doubts = list(_doubts([c for number in due for c in turns[number].scope]))
    result.notes += doubts
    if racing := [c for number in due for c in turns[number].racing]:
        result.notes.append(_RACING)
    if held := sum(
        len(after[n].hostnames(unit)) for n in {*outdated} - {*due} for unit in turns[n].outdated
    ):
        result.notes.append(_why_held(resolved, held))

    outset = [c for n, turn in turns.items() if snapshot.cliques_in[n] for c in turn.components]
    serving = {number for number, turn in turns.items() if turn.serves}
    result.fewest_replicas, step = len(serving), 0
    for position, number in enumerate(_in_turn(snapshot, resolved, due)):
        turn, replica = turns[number], after[number]
        serving.discard(number)
        # New pods that are still starting may use up all of the budget.
        step += position == 0 and bool(result.moves) and not turn.may_begin
        for units in turn.steps():
            step += 1
            for unit in units:
                new = replica.created if step == 1 else ()
                pods = [name for name in replica.hostnames(unit) if name not in new]
                result.moves += [Move(step, Action.RESTART, pods)] if pods else []
            _note_lows(result, turn.scope)
            result.fewest_replicas = min(result.fewest_replicas, len(serving) + turn.serves)
        serving.add(number)
    _note_lows(result, racing, whole_budget=True)
    # A component that grows may be at its lowest before the added pods are ready.
    _note_lows(result, [each for each in outset if _title(each) in result.lows])
    result.notes += [] if doubts else _troubles_left(snapshot, result)
    return result


def _resolved(snapshot: Snapshot, edited: PodCliqueSet, accepted: AcceptedTemplate) -> ResolvedSet:
    history = [each.data for each in snapshot.history]
    if not history and snapshot.own_cliques:  # It is yet to be taken over.
        stored = replace(accepted, template=effective_template(snapshot.pcs.spec, None))
        history = [inherited_revision(snapshot.pcs, stored, snapshot.cliques, snapshot.pods_of)]
    return ResolvedSet.of(edited, revisions.describe(accepted, history), *history)


def _scaling_moves(replicas: list[Scaled]) -> Iterator[Move]:
    for action in Action:
        for each in replicas:
            gone, new = each.deleted, each.created
            pods = {
                Action.DELETE: [name for name in gone if name not in new],
                Action.CREATE: [name for name in new if name not in gone],
                Action.RESTART: [name for name in new if name in gone],
            }[action]
            yield from [Move(1, action, pods)] if pods else ()


def _in_turn(snapshot: Snapshot, resolved: ResolvedSet, due: list[int]) -> list[int]:
    def rank(number: int) -> tuple[bool, list[bool]]:
        live = snapshot.set_replica(resolved, number)
        summary = summarise_set_replica(resolved, number, live.standalone_cliques, live.groups)
        return number != resolved.updating_replica, update_order(summary)

    return sorted(due, key=rank)


def _note_lows(result: Forecast, affected: list[Component], *, whole_budget: bool = False) -> None:
    for each in affected:
        name, available = each.template.name, each.available
        if whole_budget:
            available = max(0, len(each.units) - each.params.max_unavailable)
        low = Low(name, each.noun, available, len(each.units), each.quorum)
        known = result.lows.get(_title(each), low)
        result.lows[_title(each)] = min(known, low, key=lambda it: it.available)


def _title(component: Component) -> str:
    return f"{component.noun} {component.template.name}"


def _doubts(scope: list[Component]) -> Iterator[str]:
    """Where there is reason to think that new pods will not come up."""
    doubts = {}
    for each in scope:
        if unplaced := sum(unit.never_placed for unit in each.units):
            doubts[each.template.name] = f"{count(unplaced, each.noun)} without nodes"
        elif failing := sum(unit.in_trouble for unit in each.updated):
            doubts[each.template.name] = f"{count(failing, each.noun)} failing on this template"
    for name, doubt in doubts.items():
        yield f"{name} has {doubt}. That counts against maxUnavailable, and may stall the update."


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
