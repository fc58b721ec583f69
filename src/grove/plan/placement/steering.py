"""Of the pods that a gang would release: which go now, pinned to what, and which wait for room."""

from collections.abc import Callable, Collection, Iterator, Sequence
from datetime import datetime
from functools import partial
from typing import NamedTuple

from grove.api import kinds
from grove.api.core import Pod
from grove.plan.lineup import GangKey, Member
from grove.plan.placement.board import Answer, Board, Request
from grove.plan.placement.layout import Layout
from grove.plan.placement.pins import Record, pinned
from grove.plan.placement.requests import lacking, pod_id, request_for
from grove.plan.placement.setbacks import setback_of
from grove.plan.writes import Delete, Ungate


class Course(NamedTuple):
    ungates: Sequence[Ungate] = ()
    shortfall: str | None = ""
    """Why pods wait for room. Empty if none does, and None until that is known."""
    deletions: Sequence[Delete] = ()
    timed_out: str = ""
    """Why the gang gives its nodes back, if it does."""
    look_again: datetime | None = None


def is_at_rest(layout: Layout) -> bool:
    """It then needs no knowledge of nodes."""
    return all(pod.scheduled for pod in layout.part.pods)


def steer(
    key: GangKey, layout: Layout, ungates: Sequence[Ungate], board: Board, now: datetime
) -> Course:
    """`ungates` are for the pods of the gang, in any part, that nothing else holds back."""
    if not any(map(layout.is_unplaced, layout.part.members)) and is_at_rest(layout):
        board.forget(key)
        return Course(ungates)
    setback = setback_of(layout, now)
    if setback.pods:
        board.note_setback(key, setback.tried, now, timed_out=bool(setback.cause))
        # A pod that has been bound meanwhile may change the verdict.
        writes = [Delete(kinds.POD, p.metadata, if_unchanged=not p.scheduled) for p in setback.pods]
        return Course(deletions=writes, timed_out=setback.cause)
    releasable = {each.target.uid for each in ungates}
    pinning, shortfall = _release(layout, releasable, partial(board.post, key), now)
    own = {pod.metadata.uid for pod in layout.part.pods}
    others = (each for each in ungates if each.target.uid not in own)
    return Course([*pinning, *others], shortfall, look_again=setback.look_again)


def _release(
    layout: Layout,
    releasable: Collection[str],
    ask: Callable[[Sequence[Request]], Sequence[Answer | None]],
    now: datetime,
) -> tuple[list[Ungate], str | None]:
    ungates: list[Ungate] = []
    asking: list[tuple[Request, list[Pod]]] = []
    for squad, members in _squads(layout).items():
        pods = {m.name: [p for p in m.pods if p.metadata.uid in releasable] for m in members}
        settling = any(layout.insists(m) and layout.is_unplaced(m) for m in members)
        seekers = [member for member in members if _needs_room(layout, member)]
        for member in members:
            if not _needs_room(layout, member):
                ungates += _followers(layout, member, pods[member.name], settling=settling)
        ready = [pod for member in seekers for pod in pods[member.name]]
        # Room that is promised to pods which someone else still gates would stand idle.
        if ready and not any(pod.other_gates for pod in ready):
            asking.append((request_for(layout, squad, seekers, ready), ready))

    answers = ask([request for request, _ in asking])
    for (request, ready), answer in zip(asking, answers, strict=True):
        ungates += _granted(request, ready, answer, now) if answer else ()
    causes = (answer.shortfall for answer in answers if answer)
    return ungates, next(filter(None, causes), None if None in answers else "")


def _squads(layout: Layout) -> dict[str, list[Member]]:
    """Cliques that get room together or not at all. A gang that serves repairs each on its own."""
    squads: dict[str, list[Member]] = {}
    for member in layout.part.members:
        place, name = member.place, "gang"
        if layout.was_placed and layout.part.holds_nodes:
            name = f"{place.group.name}-{place.group_replica}" if place.group else member.name
        squads.setdefault(name, []).append(member)
    return squads


def _needs_room(layout: Layout, member: Member) -> bool:
    if any(cell.undecided for cell in layout.cells_of(member)):
        return True
    # A replacement goes to the scheduler at once, where it can preempt or bring up a node.
    placing = layout.is_unplaced(member) or not layout.part.holds_nodes
    return layout.insists(member) and placing and lacking(member) > 0


def _followers(
    layout: Layout, member: Member, pods: list[Pod], *, settling: bool
) -> Iterator[Ungate]:
    """While the squad's minimum is being bound, a surplus could take its room."""
    pods.sort(key=lambda pod: pod.index or 0)
    pins = layout.pins_of(member)
    for pod in pods[: lacking(member)] if settling and layout.insists(member) else pods:
        yield pinned(pod, pins)


def _granted(
    request: Request, ready: Sequence[Pod], answer: Answer, now: datetime
) -> Iterator[Ungate]:
    attempt = None if request.optional else request.squad
    for pod in ready if answer.spots is not None else ():
        if spot := (answer.spots or {}).get(pod_id(pod)):
            yield pinned(pod, spot.pins, Record(node=spot.node, planned_at=now, attempt=attempt))
        elif not answer.spots:
            yield Ungate(pod.metadata)
