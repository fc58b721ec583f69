"""Decides which of a gang's pods are released to their scheduler.

Every pod is created with a scheduling gate, so no scheduler sees half a gang. To release a pod is
to remove that gate. A clique's quorum is its `minAvailable`, or its size if that is less.
"""

from collections import Counter
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from grove.api.core import Pod, by_index
from grove.api.podgang import HoldReason, PodGang
from grove.plan.core.writes import Ungate
from grove.plan.gang.holds import Hold
from grove.plan.gang.podgangs import BackendResult
from grove.plan.model.gang import Gang, GangMember


class Release(NamedTuple):
    ungates: list[Ungate]
    holds: list[Hold]
    """Why the other gated pods stay gated."""


def lists_quorum(pod_gang: PodGang) -> bool:
    """Whether a PodGang lists the minimum number of pods for each of its cliques."""
    return all(len(group.pod_references) >= group.min_replicas for group in pod_gang.spec.podgroups)


def release(
    gang: Gang,
    results: Sequence[BackendResult],
    holds: Sequence[Hold],
    without: frozenset[str] = frozenset(),
) -> Release:
    """Releases each pod that neither `holds` nor the gang's own minimum keeps gated.

    The pods named in `without` stay gated, and do not count towards a minimum.
    """
    decision = Release([], list(holds))
    if not any(pod.gated for pod in gang.pods):
        return decision
    held = {name for hold in holds if not hold.pod for name in hold.cliques}
    held_pods = {hold.pod for hold in holds if hold.pod}
    held_pods |= {pod.metadata.name for member in gang.members.values() for pod in member.surplus}
    without |= held_pods
    preceded = {name for h in holds if h.reason is HoldReason.PREDECESSOR for name in h.cliques}
    lacking = preceded | {name for hold in holds if hold.pod for name in hold.cliques}
    eligible = [entry for result in results for entry in _eligible_pods(result, without)]
    short = [m for m, pods in eligible if len(pods) < m.quorum or m.name in preceded]
    is_first_placement = gang.is_first_placement
    on_nodes = {id(member.location) for member, _ in eligible if member.bound_pods}
    for member, pods in eligible:
        gated = sum(pod.gated and pod.metadata.name not in held_pods for pod in member.pods)
        if member.name in held or not gated:
            continue
        if member.bound_pods:  # The clique has nodes already, so each of its pods goes as it comes.
            awaited = None
        elif is_first_placement:  # The gang is released whole, apart from cliques that are held.
            awaited = next(iter(short), None)
        else:  # A replacement does not wait for other components, which may never come.
            goes_alone = member.established and id(member.location) in on_nodes
            needed = (m for m in short if m is member or (_are_peers(member, m) and not goes_alone))
            awaited = next(needed, None)
        ungates = [] if awaited else [Ungate(pod.metadata) for pod in pods if pod.gated]
        decision.ungates.extend(ungates)
        if len(ungates) < gated:
            decision.holds.append(_why_gated(member, awaited, lacking))
    return decision


def _why_gated(member: GangMember, awaited: GangMember | None, lacking: set[str]) -> Hold:
    if awaited and (len(awaited.pods) < awaited.quorum or awaited.name in lacking):
        message = f"PodClique {awaited.name} has its minimum of pods to release"
        return Hold(HoldReason.INCOMPLETE, message, [member.name])
    return Hold(HoldReason.SCHEDULER, "the scheduler is ready for them", [member.name])


def _are_peers(member: GangMember, other: GangMember) -> bool:
    """Peers are released together if their group replica is new, recreated, or has no node left."""
    return member.location.group is not None and member.location is other.location


def _eligible_pods(
    result: BackendResult, without: frozenset[str]
) -> Iterator[tuple[GangMember, list[Pod]]]:
    """Yields each clique with the pods that count towards its quorum, by rising index.

    A gated pod counts once the stored PodGang lists it and its scheduler has the objects for it.
    """
    groups = result.pod_gang.spec.podgroups if result.pod_gang else ()
    listed = (result.schedulable_pods - without) & {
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
