"""Of the pods that a gang would release: which go now, pinned to what, and which wait for room.

A released pod is given up if the scheduler does not bind it where it was sent. Affinity cannot be
taken off a pod, so it is deleted, and its replacement is placed afresh."""

from collections.abc import Collection, Iterator, Sequence
from datetime import datetime
from typing import NamedTuple

from grove.api import kinds
from grove.api.core import Pod, by_index
from grove.api.podgang import Shortfall
from grove.plan.core.keys import GangKey
from grove.plan.core.writes import Delete, Ungate, earliest
from grove.plan.model.gang import GangMember
from grove.plan.placement.layout import ConstraintScope, GangLayout
from grove.plan.placement.pod_tree import Affinity, Record, pinned, pod_id, record_of
from grove.plan.placement.queue import PlacementQueue
from grove.plan.placement.requests import (
    Answer,
    PlacementGroup,
    Request,
    lacking,
    placement_groups_of,
    request_for,
    request_to_follow,
)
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


class _Ask(NamedTuple):
    request: Request
    pods: Sequence[Pod]
    affinity: Affinity | None = None
    """Set for pods that follow others."""


def is_at_rest(layout: GangLayout) -> bool:
    """It then needs no knowledge of nodes."""
    return all(pod.scheduled for pod in layout.subgang.pods)


def place_gang(
    key: GangKey,
    layout: GangLayout,
    ungates: Sequence[Ungate],
    queue: PlacementQueue,
    now: datetime,
) -> PlacementResult:
    """`ungates` are for the pods of the gang, in any part, that nothing else holds back."""
    if not any(map(layout.is_unplaced, layout.subgang.members)):
        queue.forgive(key)
        if is_at_rest(layout):
            queue.post(key, [])
            return PlacementResult(ungates)
    timeout = timeout_of(layout, now)
    if timeout.pods:
        queue.note_timeout(key, timeout.tried, now, timed_out=bool(timeout.cause))
        # A pod that has been bound meanwhile may change the verdict.
        writes = [Delete(kinds.POD, p.metadata, if_unchanged=not p.scheduled) for p in timeout.pods]
        return PlacementResult(deletions=writes, timed_out=timeout.cause)
    releasable, placement_groups = (
        {each.target.uid for each in ungates},
        placement_groups_of(layout),
    )
    asking = list(_asking(layout, placement_groups, releasable))
    displaced = _displaced(layout, releasable, now) if not asking else []
    pinning: list[Ungate] = []
    for member, pods in (
        entry
        for placement_group in placement_groups
        for entry in _followers(layout, placement_group, releasable)
    ):
        affinity = layout.affinity_of(member)
        if any(requirements_of(pod.spec).wants_devices for pod in pods):
            # Left to the scheduler, it could take the nodes that another replacement has just left.
            asking.append(_Ask(request_to_follow(layout, member, pods), pods, affinity))
        else:
            pinning += (pinned(pod, affinity) for pod in pods)
    requests = [each.request for each in asking]
    if displaced:
        members = [m for m in layout.subgang.members if any(pod.gated for pod in m.pods)]
        requests.append(request_for(layout, PlacementGroup("displaced", members), ready=()))

    answers = queue.post(key, requests)[: len(asking)]
    for ask, answer in zip(asking, answers, strict=True):
        pinning += _granted(ask, answer, now) if answer else ()
    shortfall = next((answer.shortfall for answer in answers if answer and answer.shortfall), None)
    own = {pod.metadata.uid for pod in layout.subgang.pods}
    others = [each for each in ungates if each.target.uid not in own]
    if asking and not pinning and not any(subgang.holds_nodes for subgang in layout.gang.subgangs):
        others = []  # Another scheduler's part would take nodes to no use.
    return PlacementResult(
        [*pinning, *others],
        shortfall,
        pending=shortfall is None and None in answers,
        requeue_at=earliest((timeout.requeue_at, max(displaced, default=None))),
    )


def _asking(
    layout: GangLayout, placement_groups: Sequence[PlacementGroup], releasable: Collection[str]
) -> Iterator[_Ask]:
    """Where placement groups share a domain that is yet to be chosen, the first chooses for all."""
    waiting = [
        PlacementGroup(name, [m for m in members if _needs_room(layout, m)])
        for name, members in placement_groups
    ]
    while waiting:
        placement_group = waiting.pop(0)
        ready = [
            pod for m in placement_group.members for pod in m.pods if pod.metadata.uid in releasable
        ]
        # Room that is promised to pods which someone else still gates would stand idle.
        if ready and not any(pod.other_gates for pod in ready):
            open_scopes = _undecided(layout, placement_group)
            later = [each for each in waiting if open_scopes & _undecided(layout, each)]
            waiting = [each for each in waiting if not open_scopes & _undecided(layout, each)]
            yield _Ask(
                request_for(layout, placement_group, ready, [m for s in later for m in s.members]),
                ready,
            )


def _undecided(layout: GangLayout, placement_group: PlacementGroup) -> set[ConstraintScope]:
    return {
        scope
        for member in placement_group.members
        for scope in layout.scopes_of(member)
        if scope.undecided
    }


def _needs_room(layout: GangLayout, member: GangMember) -> bool:
    """If not, it goes to the scheduler even without, where it can preempt or bring up a node."""
    if any(scope.undecided for scope in layout.scopes_of(member)):
        return True
    subgang = layout.subgang
    lost_all = not subgang.holds_nodes and sum(each.quorum for each in subgang.members) > 1
    return (
        layout.insists(member) and (layout.is_unplaced(member) or lost_all) and lacking(member) > 0
    )


def _followers(
    layout: GangLayout, placement_group: PlacementGroup, releasable: Collection[str]
) -> Iterator[tuple[GangMember, list[Pod]]]:
    """While the placement group's minimum is being bound, a surplus could take its room."""
    settling = any(
        layout.insists(each) and layout.is_unplaced(each) for each in placement_group.members
    )
    for member in (each for each in placement_group.members if not _needs_room(layout, each)):
        pods = by_index(pod for pod in member.pods if pod.metadata.uid in releasable)
        if going := pods[: lacking(member)] if settling else pods:
            yield member, going


def _displaced(layout: GangLayout, releasable: Collection[str], now: datetime) -> list[datetime]:
    """Until when room is kept for each new pod of a gang that has had nodes, while something else
    holds it back, such as its base gang. Newcomers would take what its predecessor has left."""
    pods = layout.subgang.pods if layout.pod_gang.status.last_scheduled else ()
    held = (p for p in pods if p.gated and not p.other_gates and p.metadata.uid not in releasable)
    ends = (pod.metadata.creation_timestamp + layout.placement_policy.timeout for pod in held)
    return [end for end in ends if now < end]


def _granted(ask: _Ask, answer: Answer, now: datetime) -> Iterator[Ungate]:
    attempt = None if ask.request.optional else ask.request.placement_group
    for pod in ask.pods if answer.assignments is not None else ():
        assignment = (answer.assignments or {}).get(pod_id(pod))
        if ask.affinity is not None:
            yield pinned(pod, ask.affinity, Record(node=assignment.node if assignment else None))
        elif assignment:
            yield pinned(
                pod,
                assignment.affinity,
                Record(node=assignment.node, planned_at=now, attempt=attempt),
            )
        elif not answer.assignments:
            yield Ungate(pod.metadata)


class Timeout(NamedTuple):
    pods: Sequence[Pod] = ()
    """To delete, in this order."""
    cause: str = ""
    """Set if a whole attempt has run out of time."""
    requeue_at: datetime | None = None

    @property
    def tried(self) -> set[tuple[str, str]]:
        """The domains in which pods found no node."""
        unbound = (record_of(pod) for pod in self.pods if not pod.scheduled)
        return {pin for record in unbound for pin in record.required.items()}


def timeout_of(layout: GangLayout, now: datetime) -> Timeout:
    members, times = layout.subgang.members, []
    for member in members:
        pods, due = _attempt(layout, member)
        if due and due <= now:
            cause = f"PodClique {member.name} has {member.scheduled} of {member.quorum} pods bound"
            # The unbound go last: they are the reason, should the operator die half way.
            return Timeout(sorted(pods, key=lambda pod: not pod.scheduled), cause)
        times.append(due)
    strays = [entry for member in members for entry in _strays(layout, member, now)]
    overdue = [pod for pod, due in strays if due <= now]
    return Timeout(overdue, requeue_at=earliest((*times, *(due for _, due in strays if due > now))))


def _attempt(layout: GangLayout, member: GangMember) -> tuple[list[Pod], datetime | None]:
    """The pods that were released on the promise that it would be placed, and when that ends."""
    unbound = [pod.metadata.creation_timestamp for pod in member.pods if not pod.scheduled]
    if not (unbound and layout.insists(member) and layout.is_unplaced(member)):
        return [], None
    stamps = layout.attempts
    # In a gang that has been whole, other attempts have succeeded and their pods are serving.
    concerned = member.pods if layout.was_placed else layout.subgang.pods
    own = {stamps[pod.metadata.uid] for pod in concerned if pod.metadata.uid in stamps}
    if not own:
        return [], None
    pods = [pod for pod in layout.subgang.pods if stamps.get(pod.metadata.uid) in own]
    return pods, max(min(own)[0], min(unbound)) + layout.placement_policy.timeout


def _strays(
    layout: GangLayout, member: GangMember, now: datetime
) -> Iterator[tuple[Pod, datetime]]:
    """Unbound pods that are pinned to a domain which their unit is not, or no longer, in."""
    unbound = [pod for pod in member.pods if not (pod.gated or pod.scheduled)]
    settled = layout.affinity_of(member, bound_only=True).hard if unbound else {}
    for pod in unbound:
        record = record_of(pod)
        deserted = [
            scope
            for scope in layout.scopes_of(member)
            if scope.required and not scope.bound and scope.required[-1] in record.required
        ]
        plans = [
            t for scope in deserted[:1] for p in scope.released if (t := record_of(p).planned_at)
        ]
        if any(settled.get(key, value) != value for key, value in record.required.items()):
            yield pod, now
        elif deserted and not plans:
            yield pod, now  # It followed pods that are gone.
        elif deserted and pod.unschedulable:
            yield pod, max(plans) + layout.placement_policy.timeout
