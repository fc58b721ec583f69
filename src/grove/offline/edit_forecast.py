"""What an edit would do to a set's pods, if each new pod gets a node and becomes ready."""

from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from datetime import datetime
from enum import StrEnum
from typing import NamedTuple

from grove.api.podcliqueset import PodCliqueSet, UpdateType
from grove.insight.snapshot import Snapshot
from grove.offline.capacity import Demand, Fit
from grove.offline.pod_changes import PodChange, ScheduledChange
from grove.offline.replica_forecast import ReplicaForecast, replica_forecasts
from grove.offline.unit_forecast import Low
from grove.offline.whole_revisions import RevisionCensus, WholeRevision
from grove.plan.core.conditions import count
from grove.plan.core.defaults import effective_template
from grove.plan.model import revisions
from grove.plan.model.accepted import AcceptedTemplate
from grove.plan.model.environment import Environment
from grove.plan.model.health import is_in_trouble
from grove.plan.model.held import with_held
from grove.plan.model.resolved import ResolvedSet, replaces_all
from grove.plan.rollout.components import Component
from grove.plan.workload.takeover import inherited_revision

_RACING = (
    "Under Coherent the steps depend on when added pods get their nodes, so the order may differ."
)
_ADDING = (
    "A set replica counts as unavailable until its added components are ready, although its other "
    "pods go on serving."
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
    is_extra: bool = False


@dataclass
class Forecast:
    replicas: int
    demand: Demand
    moves: list[Move] = field(default_factory=list)
    lows: dict[tuple[str, str], Low] = field(default_factory=dict)
    """Of the components that lose pods, by name and unit."""
    fewest_replicas: int = 0
    """The fewest set replicas that are available at any time."""
    whole_revision: WholeRevision | None = None
    """None where it tells nothing, as for a set with one component."""
    fit: Fit | None = None
    """For the caller to set from `demand`, since it takes the cluster's nodes."""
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
    result = Forecast(resolved.replicas, Demand(snapshot, resolved, environment))
    for number, replica in replicas.items():
        result.moves += (move for change in replica.at_once for move in _moves(1, change))
        changes = (*replica.at_once, *replica.extras_without_nodes)
        result.demand.changes += (ScheduledChange(0, number, change) for change in changes)
    result.moves.sort(key=lambda move: list(Action).index(move.action))
    _note_lows(result, (Low.of(c) for replica in staying.values() for c in replica.shrunk))
    _take_turns(result, resolved, staying)

    updating = [c for replica in staying.values() for c in replica.updating]
    racing = [c for replica in staying.values() for c in replica.racing]
    for c in racing:
        least = max(0, len(c.units) - c.params.max_unavailable)
        _note_lows(result, [Low.of(c)._replace(available=least)])
    # A component that grows may be at its lowest before the added pods are ready.
    outset = [Low.of(c) for n, r in staying.items() if snapshot.cliques_in[n] for c in r.components]
    _note_lows(result, [low for low in outset if low[:2] in result.lows])

    doubts = list(_doubts(updating))
    result.notes += [*doubts, _RACING] if racing else doubts
    result.notes += _uncertain_indices(resolved, updating)
    result.notes += _moving(updating)
    is_shown = result.lows or result.hostnames(Action.DELETE)
    result.notes += (
        [_ADDING] if is_shown and any(r.adds_components for r in staying.values()) else []
    )
    result.notes += _held_back(resolved, staying)
    result.notes += [] if doubts else _troubles_left(snapshot, result)
    return result


def _take_turns(
    result: Forecast, resolved: ResolvedSet, replicas: Mapping[int, ReplicaForecast]
) -> None:
    """Adds the steps of one set replica after another."""
    serving = {number for number, replica in replicas.items() if replica.serves}
    census = RevisionCensus(resolved, replicas)
    result.fewest_replicas, step = len(serving), 0
    due = [number for number, replica in replicas.items() if replica.updating or replica.steps]
    due.sort(key=lambda n: (n != resolved.updating_replica, replicas[n].update_order))
    for position, number in enumerate(due):
        replica = replicas[number]
        serving.discard(number)
        # New pods that are still starting may use up all of the budget.
        step += position == 0 and bool(result.moves) and not replica.may_begin
        for changes, lows, serves, revisions_serving in replica.steps:
            step += 1
            new = {pod.hostname for c in replica.at_once for pod in c.new} if step == 1 else ()
            result.moves += (move for change in changes for move in _moves(step, change, new))
            result.demand.changes += (ScheduledChange(step, number, c) for c in changes)
            _note_lows(result, lows)
            result.fewest_replicas = min(result.fewest_replicas, len(serving) + serves)
            census.note(step, number, revisions_serving)
        serving.add(number)
        census.update(number, replica.finally_serving)
    result.whole_revision = census.result()


def _moves(step: int, change: PodChange, just_created: Collection[str] = ()) -> Iterator[Move]:
    gone, new = dict.fromkeys(change.gone), dict.fromkeys(pod.hostname for pod in change.new)
    pods = {
        Action.DELETE: [name for name in gone if name not in new],
        Action.CREATE: [name for name in new if name not in gone],
        Action.RESTART: [name for name in new if name in gone and name not in just_created],
    }
    return (Move(step, action, names, change.is_extra) for action, names in pods.items() if names)


def _resolved(snapshot: Snapshot, edited: PodCliqueSet, accepted: AcceptedTemplate) -> ResolvedSet:
    history = [revision.data for revision in snapshot.history]
    if not history and snapshot.own_cliques:  # It is yet to be taken over.
        stored = replace(accepted, template=effective_template(snapshot.pcs.spec, None))
        history = [inherited_revision(snapshot.pcs, stored, snapshot.cliques, snapshot.pods_of)]
    newest = revisions.describe(accepted, history, replaces_all=replaces_all(edited))
    in_use = {pod.template_hash for pod in snapshot.pods}
    newest = with_held(
        newest, history, lambda: [*snapshot.groups, *snapshot.cliques], in_use.__contains__
    )
    return snapshot.with_replicas(ResolvedSet.of(edited, newest, *history))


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
    """Notes the unhealthy pods that the edit leaves alone, if it creates others."""
    replaced = {*result.hostnames(Action.RESTART), *result.hostnames(Action.DELETE)}
    left = (pod for pod in snapshot.pods if pod.live and pod.spec.hostname not in replaced)
    troubled = sum(not pod.scheduled or is_in_trouble(pod) for pod in left)
    if not troubled or all(move.action is Action.DELETE for move in result.moves):
        return []
    pods = count(troubled, "other pod")
    return [f"The set has {pods} without nodes or failing, so new ones may not come up either."]


def _uncertain_indices(resolved: ResolvedSet, scope: Sequence[Component]) -> list[str]:
    """An extra unit takes an index that is free at that moment, unless it is in the first step."""
    overlapping = (c for c in scope if c.params.max_surge and c.pace > 1)
    is_coherent = resolved.strategy is UpdateType.COHERENT
    racing = (c for c in overlapping if c.due > (1 if is_coherent else c.pace))
    if not (names := ", ".join(dict.fromkeys(c.template.name for c in racing))):
        return []
    cause = "depend on the order in which pods start and stop, so hostnames may differ"
    return [f"Several units of {names} are replaced at once. Their successors' indices {cause}."]


def _moving(scope: Sequence[Component]) -> list[str]:
    """A substitute is no part of the update, but may take a unit's place before its turn."""
    names = ", ".join(dict.fromkeys(c.template.name for c in scope if c.substitutes))
    return (
        [f"Units of {names} are moving off their nodes, so hostnames may differ."] if names else []
    )


def _held_back(resolved: ResolvedSet, replicas: Mapping[int, ReplicaForecast]) -> Iterator[str]:
    pods, layouts, retiring = Counter[str](), Counter[str](), dict[str, None]()
    for number, replica in replicas.items():
        until = None
        if resolved.paused:
            until = "you resume the rollout"
        elif number < resolved.partition:
            until = "you lower updateStrategy.partition"
        if until:
            layouts[until] += replica.keeps_layout
        else:
            retiring |= dict.fromkeys(replica.retiring)
        if not resolved.rolls:
            until = "you delete them, since the strategy is OnDelete"
        for name, outdated in replica.outdated_pods.items():
            pods[until or f"you lower rollingUpdate.partition of {name}"] += outdated
    for until, number in (+pods).items():
        yield f"{count(number, 'pod')} would stay on an earlier template until {until}."
    for until, number in (+layouts).items():
        kept = "the components, minimums and startup order of an earlier template"
        yield f"{count(number, 'set replica')} would keep {kept} until {until}."
    for name in retiring:
        yield f"{name} would stay until the other components are updated and available."
