"""When a gang's pods may be created, and when they are released to their scheduler."""

from collections import Counter
from collections.abc import Callable, Collection, Iterator, Sequence
from datetime import datetime
from typing import NamedTuple

from grove.api.core import Pod, by_index
from grove.api.podgang import PodGang
from grove.plan.core.writes import Ungate
from grove.plan.gang.podgangs import BackendResult
from grove.plan.model.gang import Gang, GangMember


class Hold(NamedTuple):
    """Keeps the pods of some cliques gated, but never for good."""

    cliques: Collection[str]
    until: datetime


def has_its_pods(pod_gang: PodGang) -> bool:
    """Until a base gang has, its scaled gangs create none.

    Gated pods count against quotas. If all gangs created theirs at once, a tight quota could leave
    each of them short, and none would ever be released.
    """
    return all(len(group.pod_references) >= group.min_replicas for group in pod_gang.spec.podgroups)


def head_start(gang: Gang, now: datetime) -> Hold | None:
    """After a half placement, the part that found no nodes is released first.

    Otherwise the others would take theirs again at once, and hold them to no use.
    """
    held: set[str] = set()
    ends = []
    resolved = gang.location.resolved
    for recovery, members in gang.recoveries:
        first = [
            m
            for m in members
            if resolved.accepted.scheduler_of(m.template) == recovery.first_scheduler
        ]
        until = recovery.at + resolved.termination_delay
        if now < until and any(m.scheduled < m.quorum and not m.established for m in first):
            held |= {member.name for member in members} - {member.name for member in first}
            ends.append(until)
    return Hold(held, min(ends)) if ends else None


def release(
    gang: Gang,
    results: Sequence[BackendResult],
    base_scheduled: Callable[[], bool],
    holds: Sequence[Hold] = (),
) -> Iterator[Ungate]:
    """Ungate the pods that the stored PodGangs list, if the gang can be whole in all its parts.

    A scaled gang also waits for its base gang to be scheduled, so that it cannot take the room
    without which nothing serves. It does not wait for readiness: base pods may need it to start.
    """
    if not any(pod.gated for subgang in gang.subgangs for pod in subgang.pods):
        return
    if gang.location.scaled and not base_scheduled():
        return

    eligible = [entry for result in results for entry in _eligible(result)]
    short = [member for member, pods in eligible if len(pods) < member.quorum]
    holds_nodes = any(subgang.holds_nodes for subgang in gang.subgangs)
    for member, pods in eligible:
        # In a gang that runs already, a replacement does not wait for pods that may never come.
        alone = holds_nodes and not any(_depends_on(member, other) for other in short)
        held = any(member.name in hold.cliques for hold in holds)
        if (not short or member.scheduled or alone) and not held:
            yield from (Ungate(pod.metadata) for pod in pods if pod.gated)


def _depends_on(member: GangMember, other: GangMember) -> bool:
    """A group replica that is new or recreated is of use only as a whole."""
    if other is member:
        return True
    return (
        member.location.group is not None
        and member.location is other.location
        and not member.established
    )


def _eligible(result: BackendResult) -> Iterator[tuple[GangMember, list[Pod]]]:
    """Each member's pods that are released or could be, by rising index."""
    groups = result.pod_gang.spec.podgroups if result.pod_gang else ()
    listed = result.cleared & {ref.name for group in groups for ref in group.pod_references}
    for member in result.subgang.members:
        claims = Counter(pod.index for pod in member.pods)
        # A contested index stays gated until its clique has deleted the loser.
        pods = [
            pod
            for pod in member.pods
            if not pod.gated or (pod.metadata.name in listed and claims[pod.index] == 1)
        ]
        yield member, by_index(pods)
