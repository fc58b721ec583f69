"""Of the pods that a gang would release: which go now, pinned to what, and which wait for room.

A released pod is given up if the scheduler does not bind it where it was sent. Affinity cannot be
taken off a pod, so it is deleted, and its replacement is placed afresh."""

from collections.abc import Collection, Iterator, Sequence
from datetime import datetime
from typing import NamedTuple

from grove.api import kinds
from grove.api.core import Pod, by_index
from grove.plan.core.keys import GangKey
from grove.plan.core.writes import Delete, Ungate, earliest
from grove.plan.model.gang import Member
from grove.plan.placement.layout import Cell, Layout
from grove.plan.placement.pod_tree import Pins, Record, pinned, pod_id, record_of
from grove.plan.placement.queue import Board
from grove.plan.placement.requests import (
    Answer,
    Request,
    Squad,
    lacking,
    request_for,
    request_to_follow,
    squads_of,
)
from grove.plan.placement.requirements import shape_of


class Course(NamedTuple):
    ungates: Sequence[Ungate] = ()
    shortfall: str | None = ""
    """Why pods wait for room. Empty if none does, and None until that is known."""
    deletions: Sequence[Delete] = ()
    timed_out: str = ""
    """Why the gang gives its nodes back, if it does."""
    look_again: datetime | None = None


class _Ask(NamedTuple):
    request: Request
    pods: Sequence[Pod]
    pins: Pins | None = None
    """Set for pods that follow others."""


def is_at_rest(layout: Layout) -> bool:
    """It then needs no knowledge of nodes."""
    return all(pod.scheduled for pod in layout.part.pods)


def steer(
    key: GangKey, layout: Layout, ungates: Sequence[Ungate], board: Board, now: datetime
) -> Course:
    """`ungates` are for the pods of the gang, in any part, that nothing else holds back."""
    if not any(map(layout.is_unplaced, layout.part.members)):
        board.forgive(key)
        if is_at_rest(layout):
            board.post(key, [])
            return Course(ungates)
    setback = setback_of(layout, now)
    if setback.pods:
        board.note_setback(key, setback.tried, now, timed_out=bool(setback.cause))
        # A pod that has been bound meanwhile may change the verdict.
        writes = [Delete(kinds.POD, p.metadata, if_unchanged=not p.scheduled) for p in setback.pods]
        return Course(deletions=writes, timed_out=setback.cause)
    releasable, squads = {each.target.uid for each in ungates}, squads_of(layout)
    asking = list(_asking(layout, squads, releasable))
    displaced = _displaced(layout, releasable, now) if not asking else []
    pinning: list[Ungate] = []
    for member, pods in (
        entry for squad in squads for entry in _followers(layout, squad, releasable)
    ):
        pins = layout.pins_of(member)
        if any(shape_of(pod.spec).wants_devices for pod in pods):
            # Left to the scheduler, it could take the nodes that another replacement has just left.
            asking.append(_Ask(request_to_follow(layout, member, pods), pods, pins))
        else:
            pinning += (pinned(pod, pins) for pod in pods)
    requests = [each.request for each in asking]
    if displaced:
        members = [m for m in layout.part.members if any(pod.gated for pod in m.pods)]
        requests.append(request_for(layout, Squad("displaced", members), ready=()))

    answers = board.post(key, requests)[: len(asking)]
    for ask, answer in zip(asking, answers, strict=True):
        pinning += _granted(ask, answer, now) if answer else ()
    causes = (answer.shortfall for answer in answers if answer)
    own = {pod.metadata.uid for pod in layout.part.pods}
    others = [each for each in ungates if each.target.uid not in own]
    if asking and not pinning and not any(part.holds_nodes for part in layout.lineup.parts):
        others = []  # Another scheduler's part would take nodes to no use.
    return Course(
        [*pinning, *others],
        next(filter(None, causes), None if None in answers else ""),
        look_again=earliest((setback.look_again, max(displaced, default=None))),
    )


def _asking(layout: Layout, squads: Sequence[Squad], releasable: Collection[str]) -> Iterator[_Ask]:
    """Where squads share a domain that is yet to be chosen, the first chooses for all."""
    waiting = [
        Squad(name, [m for m in members if _needs_room(layout, m)]) for name, members in squads
    ]
    while waiting:
        squad = waiting.pop(0)
        ready = [pod for m in squad.members for pod in m.pods if pod.metadata.uid in releasable]
        # Room that is promised to pods which someone else still gates would stand idle.
        if ready and not any(pod.other_gates for pod in ready):
            open_cells = _undecided(layout, squad)
            later = [each for each in waiting if open_cells & _undecided(layout, each)]
            waiting = [each for each in waiting if not open_cells & _undecided(layout, each)]
            yield _Ask(
                request_for(layout, squad, ready, [m for s in later for m in s.members]), ready
            )


def _undecided(layout: Layout, squad: Squad) -> set[Cell]:
    return {cell for member in squad.members for cell in layout.cells_of(member) if cell.undecided}


def _needs_room(layout: Layout, member: Member) -> bool:
    """If not, it goes to the scheduler even without, where it can preempt or bring up a node."""
    if any(cell.undecided for cell in layout.cells_of(member)):
        return True
    part = layout.part
    lost_all = not part.holds_nodes and sum(each.quorum for each in part.members) > 1
    return (
        layout.insists(member) and (layout.is_unplaced(member) or lost_all) and lacking(member) > 0
    )


def _followers(
    layout: Layout, squad: Squad, releasable: Collection[str]
) -> Iterator[tuple[Member, list[Pod]]]:
    """While the squad's minimum is being bound, a surplus could take its room."""
    settling = any(layout.insists(each) and layout.is_unplaced(each) for each in squad.members)
    for member in (each for each in squad.members if not _needs_room(layout, each)):
        pods = by_index(pod for pod in member.pods if pod.metadata.uid in releasable)
        if going := pods[: lacking(member)] if settling else pods:
            yield member, going


def _displaced(layout: Layout, releasable: Collection[str], now: datetime) -> list[datetime]:
    """Until when room is kept for each new pod of a gang that has had nodes, while something else
    holds it back, such as its base gang. Newcomers would take what its predecessor has left."""
    pods = layout.part.pods if layout.gang.status.last_scheduled else ()
    held = (p for p in pods if p.gated and not p.other_gates and p.metadata.uid not in releasable)
    ends = (pod.metadata.creation_timestamp + layout.steering.timeout for pod in held)
    return [end for end in ends if now < end]


def _granted(ask: _Ask, answer: Answer, now: datetime) -> Iterator[Ungate]:
    attempt = None if ask.request.optional else ask.request.squad
    for pod in ask.pods if answer.spots is not None else ():
        spot = (answer.spots or {}).get(pod_id(pod))
        if ask.pins is not None:
            yield pinned(pod, ask.pins, Record(node=spot.node if spot else None))
        elif spot:
            yield pinned(pod, spot.pins, Record(node=spot.node, planned_at=now, attempt=attempt))
        elif not answer.spots:
            yield Ungate(pod.metadata)


class Setback(NamedTuple):
    pods: Sequence[Pod] = ()
    """To delete, in this order."""
    cause: str = ""
    """Set if a whole attempt has run out of time."""
    look_again: datetime | None = None

    @property
    def tried(self) -> set[tuple[str, str]]:
        """The domains in which pods found no node."""
        unbound = (record_of(pod) for pod in self.pods if not pod.scheduled)
        return {pin for record in unbound for pin in record.required.items()}


def setback_of(layout: Layout, now: datetime) -> Setback:
    members, times = layout.part.members, []
    for member in members:
        pods, due = _attempt(layout, member)
        if due and due <= now:
            cause = f"PodClique {member.name} has {member.scheduled} of {member.quorum} pods bound"
            # The unbound go last: they are the reason, should the operator die half way.
            return Setback(sorted(pods, key=lambda pod: not pod.scheduled), cause)
        times.append(due)
    strays = [entry for member in members for entry in _strays(layout, member, now)]
    overdue = [pod for pod, due in strays if due <= now]
    return Setback(overdue, look_again=earliest((*times, *(due for _, due in strays if due > now))))


def _attempt(layout: Layout, member: Member) -> tuple[list[Pod], datetime | None]:
    """The pods that were released on the promise that it would be placed, and when that ends."""
    unbound = [pod.metadata.creation_timestamp for pod in member.pods if not pod.scheduled]
    if not (unbound and layout.insists(member) and layout.is_unplaced(member)):
        return [], None
    stamps = layout.attempts
    # In a gang that has been whole, other attempts have succeeded and their pods are serving.
    concerned = member.pods if layout.was_placed else layout.part.pods
    own = {stamps[pod.metadata.uid] for pod in concerned if pod.metadata.uid in stamps}
    if not own:
        return [], None
    pods = [pod for pod in layout.part.pods if stamps.get(pod.metadata.uid) in own]
    return pods, max(min(own)[0], min(unbound)) + layout.steering.timeout


def _strays(layout: Layout, member: Member, now: datetime) -> Iterator[tuple[Pod, datetime]]:
    """Unbound pods that are pinned to a domain which their unit is not, or no longer, in."""
    unbound = [pod for pod in member.pods if not (pod.gated or pod.scheduled)]
    settled = layout.pins_of(member, bound_only=True).hard if unbound else {}
    for pod in unbound:
        record = record_of(pod)
        deserted = [
            cell
            for cell in layout.cells_of(member)
            if cell.required and not cell.bound and cell.required[-1] in record.required
        ]
        plans = [
            t for cell in deserted[:1] for p in cell.released if (t := record_of(p).planned_at)
        ]
        if any(settled.get(key, value) != value for key, value in record.required.items()):
            yield pod, now
        elif deserted and not plans:
            yield pod, now  # It followed pods that are gone.
        elif deserted and pod.unschedulable:
            yield pod, max(plans) + layout.steering.timeout
