"""Decides on one eviction, from a component's budget, its record and its serving units."""

from collections.abc import Mapping
from datetime import datetime
from enum import StrEnum
from typing import NamedTuple

from grove.api import labels
from grove.api.core import Pod
from grove.plan.core.conditions import MOVING, count
from grove.plan.core.disruptions import Disruptions, Grant, Refusal, disruptions_of
from grove.plan.core.keys import kind_of
from grove.plan.core.pace import fewest_serving
from grove.plan.core.writes import Update, annotating
from grove.plan.model.replicas import CliqueState, GroupState
from grove.plan.model.resolved import ResolvedSet

_MOST_NAMES = 32
"""The most pods or nodes that one entry of the record names."""
_MOST_REFUSALS = 64
"""Far more than can move at once. A drainer retries, and so gets its entry later."""
_LONGEST_RECORD = 96 * 1024
"""Characters. An object's annotations may have 256 KiB in all."""


class RefusalReason(StrEnum):
    BUDGET = "Budget"
    FINISHING_REQUESTS = "FinishingRequests"
    BUSY = "Busy"


class Decision(NamedTuple):
    write: Update | None = None
    """The decision holds only once this is stored."""
    reason: RefusalReason | None = None
    refusal: str | None = None


def units_in_service(state: CliqueState | GroupState, serving: int) -> int:
    """The size that a budget applies to. As in an update, units that never had nodes are out."""
    size = state.size if isinstance(state, GroupState) else state.clique.spec.replicas
    return min(
        size, state.live.spec.replicas, max(serving, state.live.status.most_scheduled_replicas)
    )


class Candidate(NamedTuple):
    """The unit of the pod that is to be evicted."""

    id: str
    serves: bool
    is_extra: bool


def decide(
    pod: Pod,
    unit: Candidate,
    state: CliqueState | GroupState,
    resolved: ResolvedSet,
    serving: Mapping[str, str | None],
    now: datetime,
) -> Decision:
    """`serving` has the routing revision of each unit that counts and serves, by its ID."""
    live, record = state.live, disruptions_of(state.live)
    if unit.serves and (why := _why_needed(pod, unit, state, resolved, serving)):
        moving = live.status.condition(MOVING)
        outlook = (
            moving.message
            if moving
            else "Grove starts a substitute, after which the eviction can go on"
        )
        message = f"evicting pod {pod.metadata.name} would {why}"
        message += "" if unit.is_extra else f"; {outlook}"
        return Decision(
            _write(state, _refusing(record, pod, unit.id, now)), RefusalReason.BUDGET, message
        )
    write = _write(state, _granting(record, pod, unit.id, now))
    if write and len(live.metadata.annotations.get(labels.DISRUPTIONS, "")) > _LONGEST_RECORD:
        return busy(live.metadata.name)
    return Decision(write)


def _why_needed(
    pod: Pod,
    unit: Candidate,
    state: CliqueState | GroupState,
    resolved: ResolvedSet,
    serving: Mapping[str, str | None],
) -> str | None:
    """What the eviction of a serving unit would do, if the budget forbids that."""
    live, budget = state.live, resolved.budget_of(state.template)
    going = {unit.id, *disruptions_of(live).granted}
    is_unlisted = not unit.is_extra and unit.id not in serving
    counted = len(serving) + is_unlisted
    size = units_in_service(state, counted)
    needed = fewest_serving(budget, size) if budget else 0
    # Beyond the size, a scale-in is about to take units, and it may take any.
    left = min(counted, size) - is_unlisted - sum(u in serving for u in going)
    component = f"{kind_of(live).kind} {live.metadata.name}"
    noun = "whole replica" if isinstance(state, GroupState) else "pod"
    if left < needed:
        units = f"{max(0, left)} of {count(size, noun)}"
        return f"leave {units} of {component} serving, and its disruptionBudget needs {needed}"
    # A router pairs only units of one revision, so each revision needs every component.
    revision = pod.metadata.labels.get(labels.ROUTING_REVISION)
    alike = (u for u, other in serving.items() if other == revision and u not in going)
    if resolved.replaces_all and needed and not (unit.is_extra or any(alike)):
        return f"leave no {noun} of {component} serving on routing revision {revision}"
    return None


def unadopted(component: str) -> Decision:
    return Decision(None, RefusalReason.BUSY, f"Grove has yet to adopt {component}; try again")


def busy(component: str) -> Decision:
    message = f"too many evictions of {component} are under way; try again"
    return Decision(None, RefusalReason.BUSY, message)


def finishing_requests(pod: Pod) -> Decision:
    message = f"pod {pod.metadata.name} stops as soon as its leader has finished its requests"
    return Decision(None, RefusalReason.FINISHING_REQUESTS, message)


def _granting(record: Disruptions, pod: Pod, unit: str, now: datetime) -> Disruptions:
    name, old = pod.metadata.name, record.granted.get(unit)
    if old and name in old.pods and old.is_fresh(now):
        return record
    pods = tuple(dict.fromkeys((*(old.pods if old else ()), name)))
    return record.granting({unit: Grant(at=now, pods=pods[-_MOST_NAMES:])})


def _refusing(record: Disruptions, pod: Pod, unit: str, now: datetime) -> Disruptions:
    old = record.refused.get(unit)
    nodes = tuple(sorted({pod.spec.node_name, *(old.nodes if old else ())}))[:_MOST_NAMES]
    if (old.nodes == nodes and old.is_fresh(now)) if old else len(record.refused) >= _MOST_REFUSALS:
        return record
    refusal = Refusal(at=now, since=old.since if old else now, nodes=nodes)
    return record.model_copy(update={"refused": record.refused | {unit: refusal}})


def _write(state: CliqueState | GroupState, record: Disruptions) -> Update | None:
    if record == disruptions_of(live := state.live):
        return None
    return Update(kind_of(live), live.metadata, annotating(record.annotation))
