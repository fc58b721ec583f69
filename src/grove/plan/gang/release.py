"""Decides which of a gang's pods are released to their scheduler.

Every pod is created with a scheduling gate, so no scheduler sees half a gang. To release a pod is
to remove that gate. A clique's quorum is its `minAvailable`, or its size if that is less.
"""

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
    """Keeps the pods of some cliques gated until a deadline."""

    cliques: Collection[str]
    until: datetime


def lists_quorum(pod_gang: PodGang) -> bool:
    """Whether a PodGang lists the minimum number of pods for each of its cliques."""
    return all(len(group.pod_references) >= group.min_replicas for group in pod_gang.spec.podgroups)


def recovery_hold(gang: Gang, now: datetime) -> Hold | None:
    """Holds back the other schedulers' pods after one scheduler failed to place its subgang.

    The failure had the gang recreated. Without the hold, the other subgangs would take their nodes
    again at once, and occupy them to no use.
    """
    held: set[str] = set()
    deadlines = []
    resolved = gang.location.resolved
    scheduler_of = resolved.accepted.scheduler_of
    for recovery, members in gang.recoveries:
        first = [m for m in members if scheduler_of(m.template) == recovery.first_scheduler]
        until = recovery.at + resolved.termination_delay
        if now < until and any(m.bound_pods < m.quorum and not m.established for m in first):
            held |= {member.name for member in members} - {member.name for member in first}
            deadlines.append(until)
    return Hold(held, min(deadlines)) if deadlines else None


def release(
    gang: Gang,
    results: Sequence[BackendResult],
    base_scheduled: Callable[[], bool],
    holds: Sequence[Hold] = (),
) -> Iterator[Ungate]:
    """Yields an Ungate for each pod that may be released now.

    A scaled gang also waits until its base gang is scheduled, so that it cannot take the nodes
    without which nothing serves. It does not wait for readiness: base pods may need it to start.
    """
    if not any(pod.gated for subgang in gang.subgangs for pod in subgang.pods):
        return
    if gang.location.scaled and not base_scheduled():
        return

    eligible = [entry for result in results for entry in _eligible_pods(result)]
    below_quorum = [member for member, pods in eligible if len(pods) < member.quorum]
    has_bound_pod = any(subgang.holds_nodes for subgang in gang.subgangs)
    for member, pods in eligible:
        if any(member.name in hold.cliques for hold in holds):
            continue
        if member.bound_pods:  # The clique has nodes already, so each of its pods goes as it comes.
            waits = False
        elif has_bound_pod:  # A replacement does not wait for other cliques, which may never come.
            waits = any(_waits_for(member, other) for other in below_quorum)
        else:  # A new gang is released whole, apart from cliques that are held.
            waits = bool(below_quorum)
        if not waits:
            yield from (Ungate(pod.metadata) for pod in pods if pod.gated)


def _waits_for(member: GangMember, other: GangMember) -> bool:
    """A clique waits for its own quorum, and in a new or recreated group replica for its peers'."""
    in_same_group_replica = member.location.group is not None and member.location is other.location
    return other is member or (in_same_group_replica and not member.established)


def _eligible_pods(result: BackendResult) -> Iterator[tuple[GangMember, list[Pod]]]:
    """Yields each clique with the pods that count towards its quorum, by rising index.

    A gated pod counts once the stored PodGang lists it and its scheduler has the objects for it.
    """
    groups = result.pod_gang.spec.podgroups if result.pod_gang else ()
    listed = result.schedulable_pods & {
        ref.name for group in groups for ref in group.pod_references
    }
    for member in result.subgang.members:
        pods_at = Counter(pod.index for pod in member.pods)
        # Two pods with one index stay gated until their clique has deleted the duplicate.
        pods = [
            pod
            for pod in member.pods
            if not pod.gated or (pod.metadata.name in listed and pods_at[pod.index] == 1)
        ]
        yield member, by_index(pods)
