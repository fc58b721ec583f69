"""When a gang's pods may be created, and when they are released to their scheduler."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence

from grove.api.core import Pod
from grove.api.podgang import PodGang
from grove.plan.handover import Handover
from grove.plan.lineup import Lineup, Member
from grove.plan.writes import Ungate


def has_its_pods(gang: PodGang) -> bool:
    """Until a base gang has, its scaled gangs create none.

    Gated pods count against quotas. If all gangs created theirs at once, a tight quota could leave
    each of them short, and none would ever be released.
    """
    return all(len(group.pod_references) >= group.min_replicas for group in gang.spec.podgroups)


def release(
    lineup: Lineup, handovers: Sequence[Handover], base_scheduled: Callable[[], bool]
) -> Iterator[Ungate]:
    """Ungate the pods that the stored PodGangs list, if the gang can be whole in all its parts.

    A scaled gang also waits for its base gang to be scheduled, so that it cannot take the room
    without which nothing serves. It does not wait for readiness: base pods may need it to start.
    """
    if not any(pod.gated for part in lineup.parts for pod in part.pods):
        return
    if lineup.place.scaled and not base_scheduled():
        return

    eligible = [entry for handover in handovers for entry in _eligible(handover)]
    whole = all(len(pods) >= member.quorum for member, pods in eligible)
    holds_nodes = any(part.holds_nodes for part in lineup.parts)
    for member, pods in eligible:
        # In a gang that runs already, a replacement does not wait for pods that may never come.
        if whole or member.scheduled or (holds_nodes and len(pods) >= member.quorum):
            yield from (Ungate(pod.metadata) for pod in pods if pod.gated)


def _eligible(handover: Handover) -> Iterator[tuple[Member, list[Pod]]]:
    """Each member's pods that are released or could be, by rising index."""
    groups = handover.gang.spec.podgroups if handover.gang else ()
    listed = handover.cleared & {ref.name for group in groups for ref in group.pod_references}
    for member in handover.part.members:
        claims = Counter(pod.index for pod in member.pods)
        # A contested index stays gated until its clique has deleted the loser.
        pods = [
            pod
            for pod in member.pods
            if not pod.gated or (pod.metadata.name in listed and claims[pod.index] == 1)
        ]
        yield member, sorted(pods, key=lambda pod: pod.index or 0)
