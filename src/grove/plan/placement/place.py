"""Decides which of a gang's pods are released now, with what affinity, and which wait for room.

Affinity cannot be taken off a pod. So a released pod that the scheduler does not bind in its domain
is deleted, and its replacement is placed afresh."""

from collections.abc import Collection, Iterator, Sequence
from datetime import datetime
from typing import NamedTuple

from grove.api import kinds
from grove.api.core import Pod, by_index
from grove.api.podgang import Shortfall
from grove.plan.core.conditions import GANG_SCHEDULED
from grove.plan.core.keys import GangKey
from grove.plan.core.writes import Delete, Plan, Ungate, Write, earliest
from grove.plan.model.gang import GangMember
from grove.plan.placement import narrowing, requests
from grove.plan.placement.autoscaling import Need, ask_for_nodes
from grove.plan.placement.layout import ConstraintScope, GangLayout
from grove.plan.placement.pod_tree import (
    Affinity,
    PlacementRecord,
    pinned,
    pod_id,
    record_of,
)
from grove.plan.placement.queue import PlacementQueue
from grove.plan.placement.requests import Answer, PlacementGroup, PlacementRequest, lacking
from grove.plan.placement.requirements import requirements_of


class PlacementResult(NamedTuple):
    ungates: Sequence[Ungate] = ()
    shortfall: Shortfall | None = None
    pending: bool = False
    """Whether it is not known yet if pods must wait for room."""
    deletions: Sequence[Delete] = ()
    timed_out: str = ""
    """Why the gang gives its nodes back, if it does."""
    requeue_at: datetime | None = None
    for_autoscalers: Sequence[Write] = ()


class _PendingPods(NamedTuple):
    request: PlacementRequest
    pods: Sequence[Pod]
    affinity: Affinity | None = None
    """Set for pods that join domains which are already chosen."""


def place_gang(
    key: GangKey,
    layout: GangLayout,
    ungates: Sequence[Ungate],
    queue: PlacementQueue,
    now: datetime,
) -> PlacementResult:
    """`ungates` are for the pods of the gang, in any subgang, that nothing else holds back."""
    subgang = layout.subgang
    if not any(map(layout.is_unplaced, subgang.members)):
        queue.clear_backoff(key)
        if layout.is_bound:
            queue.post(key, [])
            return PlacementResult(ungates)
    expired, cause, expires_at = _expired(layout, now)
    if expired:
        failed = {pin for p in expired if not p.scheduled for pin in record_of(p).required.items()}
        queue.note_timeout(key, failed, now, timed_out=bool(cause))
        # A pod that has been bound meanwhile may change the decision.
        writes = [Delete(kinds.POD, p.metadata, if_unchanged=not p.scheduled) for p in expired]
        return PlacementResult(deletions=writes, timed_out=cause)

    releasable, groups = {ungate.target.uid for ungate in ungates}, requests.groups_of(layout)
    pending = list(_needing_room(layout, groups, releasable))
    blocked_until = None if pending else _blocked_until(layout, releasable, now)
    released: list[Ungate] = []
    for member, pods in (entry for g in groups for entry in _joining(layout, g, releasable)):
        affinity = layout.affinity_of(member)
        if layout.gave_way or any(requirements_of(pod.spec).wants_devices for pod in pods):
            # Left to the scheduler, these could take the nodes nominated for another replacement.
            pending.append(_PendingPods(requests.to_join(layout, member, pods), pods, affinity))
        else:
            released += (pinned(pod, affinity) for pod in pods)
    posted = [entry.request for entry in pending]
    if blocked_until:
        members = [m for m in subgang.members if any(pod.gated for pod in m.pods)]
        posted.append(requests.for_group(layout, PlacementGroup("blocked", members), ready=()))

    answers = queue.post(key, posted)[: len(pending)]
    result = _follow(layout, pending, answers, released, ungates, now)
    if excluded := narrowing.excluded(subgang.pods, result.ungates):
        for entry in pending:
            queue.note_move(entry.request, now)
        writes = [Delete(kinds.POD, pod.metadata, if_unchanged=True) for pod in excluded]
        return PlacementResult(pending=True, deletions=writes)
    return result._replace(requeue_at=earliest((expires_at, blocked_until, result.requeue_at)))


def _follow(
    layout: GangLayout,
    pending: Sequence[_PendingPods],
    answers: Sequence[Answer | None],
    joining: Sequence[Ungate],
    ungates: Sequence[Ungate],
    now: datetime,
) -> PlacementResult:
    """Releases the pods that have room, and asks for nodes for the others."""
    subgang, released = layout.subgang, list(joining)
    for entry, answer in zip(pending, answers, strict=True):
        released += _ungates(entry, answer, now) if answer else ()
    shortfall = next((answer.shortfall for answer in answers if answer and answer.shortfall), None)
    # While this subgang waits, another scheduler's subgang would take nodes to no use.
    if released or not pending or any(other.holds_nodes for other in layout.gang.subgangs):
        own = {pod.metadata.uid for pod in subgang.pods}
        released += (ungate for ungate in ungates if ungate.target.uid not in own)
    unanswered = None in answers and not shortfall
    asking = Plan() if released else _ask_for_nodes(layout, pending, answers, now)
    writes, requeue_at = list(asking.writes), asking.requeue_at
    return PlacementResult(released, shortfall, unanswered, (), "", requeue_at, writes)


def _ask_for_nodes(
    layout: GangLayout,
    pending: Sequence[_PendingPods],
    answers: Sequence[Answer | None],
    now: datetime,
) -> Plan:
    """Nothing changes until each request is answered, nor while room is about to be free."""
    if None in answers or (answers and not any(answer and answer.idle for answer in answers)):
        return Plan()
    trees = (entry.request.options[-1] for entry in pending)
    needs = [Need(t, a.idle) for t, a in zip(trees, answers, strict=True) if a and a.idle]
    since = layout.pod_gang.status.since(GANG_SCHEDULED, "False") or now
    return ask_for_nodes(layout.gang.pods, needs, since, now)


def _needing_room(
    layout: GangLayout, groups: Sequence[PlacementGroup], releasable: Collection[str]
) -> Iterator[_PendingPods]:
    """Where placement groups share a domain that is yet to be chosen, the first chooses for all."""

    def undecided(group: PlacementGroup) -> set[ConstraintScope]:
        return {scope for m in group.members for scope in layout.scopes_of(m) if scope.undecided}

    left = [g._replace(members=[m for m in g.members if _needs_room(layout, m)]) for g in groups]
    while left:
        group = left.pop(0)
        ready = [pod for m in group.members for pod in m.pods if pod.metadata.uid in releasable]
        # Room that is reserved for pods which another controller still gates would stand idle.
        if ready and not any(pod.other_gates for pod in ready):
            scopes = undecided(group)
            later = [m for other in left if scopes & undecided(other) for m in other.members]
            left = [other for other in left if not scopes & undecided(other)]
            yield _PendingPods(requests.for_group(layout, group, ready, later), ready)


def _needs_room(layout: GangLayout, member: GangMember) -> bool:
    """If not, its pods are released even without room, so that they can preempt or add a node."""
    if any(scope.undecided for scope in layout.scopes_of(member)):
        return True
    subgang = layout.subgang
    lost_all = not subgang.holds_nodes and sum(m.quorum for m in subgang.members) > 1
    unplaced = layout.is_unplaced(member) or lost_all
    return layout.must_fit(member) and unplaced and lacking(member) > 0


def _joining(
    layout: GangLayout, group: PlacementGroup, releasable: Collection[str]
) -> Iterator[tuple[GangMember, list[Pod]]]:
    """Yields the pods that can be released into domains which are already chosen.

    Pods above the minimum wait until the group's minimum is bound, or they could take its room.
    """
    binding = any(layout.must_fit(m) and layout.is_unplaced(m) for m in group.members)
    for member in (m for m in group.members if not _needs_room(layout, m)):
        pods = by_index(pod for pod in member.pods if pod.metadata.uid in releasable)
        if going := pods[: lacking(member)] if binding else pods:
            yield member, going


def _blocked_until(
    layout: GangLayout, releasable: Collection[str], now: datetime
) -> datetime | None:
    """Until when room is kept from new gangs for replacements that, say, wait for a base gang."""
    pods = layout.subgang.pods if layout.pod_gang.status.last_scheduled else ()
    held = (p for p in pods if p.gated and not p.other_gates and p.metadata.uid not in releasable)
    ends = (pod.metadata.creation_timestamp + layout.policy.timeout for pod in held)
    return max((end for end in ends if now < end), default=None)


def _ungates(pending: _PendingPods, answer: Answer, now: datetime) -> Iterator[Ungate]:
    if answer.assignments is None:
        return
    attempt = None if pending.request.optional else pending.request.name
    for pod in pending.pods:
        assignment = answer.assignments.get(pod_id(pod))
        node = assignment.node if assignment else None
        if pending.affinity is not None:
            yield pinned(pod, pending.affinity, PlacementRecord(node=node))
        elif assignment:
            victims = answer.victims[assignment.node] if answer.victims else None
            at = now + answer.grace
            record = PlacementRecord(node=node, planned_at=at, attempt=attempt, victims=victims)
            yield pinned(pod, assignment.affinity, record)
        elif not answer.assignments:
            yield Ungate(pod.metadata)


def _expired(layout: GangLayout, now: datetime) -> tuple[list[Pod], str, datetime | None]:
    """Returns the pods to delete in order, why if an attempt timed out, and the next deadline."""
    members, times = layout.subgang.members, []
    for member in members:
        pods, due = _attempt(layout, member)
        if due and due <= now:
            cause = f"PodClique {member.name} has {member.bound_pods} of {member.quorum} pods bound"
            # Unbound pods go last, so that an operator that restarts half way sees the timeout too.
            return sorted(pods, key=lambda pod: not pod.scheduled), cause, None
        times.append(due)
    misplaced = [entry for member in members for entry in _misplaced(layout, member, now)]
    times += (due for _, due in misplaced if due > now)
    return [pod for pod, due in misplaced if due <= now], "", earliest(times)


def _attempt(layout: GangLayout, member: GangMember) -> tuple[list[Pod], datetime | None]:
    """Returns the pods that were released together with an unplaced member, and their deadline."""
    unbound = [pod.metadata.creation_timestamp for pod in member.pods if not pod.scheduled]
    if not (unbound and layout.must_fit(member) and layout.is_unplaced(member)):
        return [], None
    attempts = layout.attempts
    # In a gang that has been placed, other attempts have succeeded and their pods are serving.
    concerned = member.pods if layout.was_placed else layout.subgang.pods
    own = {attempts[pod.metadata.uid] for pod in concerned if pod.metadata.uid in attempts}
    pods = [pod for pod in layout.subgang.pods if attempts.get(pod.metadata.uid) in own]
    return pods, max(min(own)[0], min(unbound)) + layout.policy.timeout if own else None


def _misplaced(
    layout: GangLayout, member: GangMember, now: datetime
) -> Iterator[tuple[Pod, datetime]]:
    """Yields unbound pods that are pinned to a domain their peers are not in, with deadlines."""
    unbound = [pod for pod in member.pods if not (pod.gated or pod.scheduled)]
    settled = layout.affinity_of(member, bound_only=True).hard if unbound else {}
    for pod in unbound:
        pins = record_of(pod).required
        scopes = (s for s in layout.scopes_of(member) if s.required and s.required[-1] in pins)
        if any(settled.get(key, value) != value for key, value in pins.items()):
            yield pod, now
        elif empty := next((scope for scope in scopes if not scope.bound), None):
            planned = [time for peer in empty.released if (time := record_of(peer).planned_at)]
            if not planned:
                yield pod, now  # The pods that it was to join are gone.
            elif pod.unschedulable:
                yield pod, max(planned) + layout.policy.timeout
