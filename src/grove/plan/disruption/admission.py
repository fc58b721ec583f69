"""Decides on one eviction, from a component's budget, its record and its serving units."""

from collections.abc import Collection
from datetime import datetime
from enum import StrEnum
from typing import NamedTuple

from grove.api import labels
from grove.api.core import Pod
from grove.api.disruption import DisruptionBudget
from grove.plan.core.conditions import MOVING, count
from grove.plan.core.disruptions import Disruptions, Grant, Refusal, disruptions_of
from grove.plan.core.keys import kind_of
from grove.plan.core.pace import fewest_serving
from grove.plan.core.writes import Update, annotating
from grove.plan.model.replicas import CliqueState, GroupState

_MOST_NAMES = 32
"""Of pods or nodes in one entry."""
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


def decide(
    pod: Pod,
    unit: str,
    state: CliqueState | GroupState,
    budget: DisruptionBudget,
    serving: Collection[str],
    now: datetime,
) -> Decision:
    """`unit` is the ID of the pod's unit, and `serving` has those that count and serve."""
    record, size = disruptions_of(state.live), units_in_service(state, len(serving))
    # Beyond the size, a scale-in is about to take units, and it may take any.
    left = min(len(serving), size) - sum(u in serving for u in {unit, *record.granted})
    needed = fewest_serving(budget, size)
    if unit in serving and left < needed:
        message = _over_budget(pod, state, max(0, left), size, needed)
        return Decision(
            _write(state, _refusing(record, pod, unit, now)), RefusalReason.BUDGET, message
        )
    write = _write(state, _granting(record, pod, unit, now))
    if write and len(state.live.metadata.annotations.get(labels.DISRUPTIONS, "")) > _LONGEST_RECORD:
        return busy(state.live.metadata.name)
    return Decision(write)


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


def _over_budget(
    pod: Pod, state: CliqueState | GroupState, left: int, size: int, needed: int
) -> str:
    live, noun = state.live, "whole replica" if isinstance(state, GroupState) else "pod"
    moving = live.status.condition(MOVING)
    outlook = (
        moving.message
        if moving
        else "Grove starts a substitute, after which the eviction can go on"
    )
    return (
        f"evicting pod {pod.metadata.name} would leave {left} of {count(size, noun)} of "
        f"{kind_of(live).kind} {live.metadata.name} serving, "
        f"and its disruptionBudget needs {needed}; {outlook}"
    )
