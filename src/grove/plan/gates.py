"""When a gang's pods may be created, and when they are released to their scheduler."""

from collections import Counter
from collections.abc import Callable, Iterator

from grove.api.core import Pod
from grove.api.podgang import PodGang
from grove.plan.gangs import Lineup, Member
from grove.plan.writes import Ungate


def has_its_pods(gang: PodGang) -> bool:
    """Until a base gang has, its scaled gangs create none.

    Gated pods count against quotas. If all gangs created theirs at once, a tight quota could leave
    each of them short, and none would ever be released.
    """
    return all(len(group.pod_references) >= group.min_replicas for group in gang.spec.podgroups)


def release(gang: PodGang, lineup: Lineup, base_scheduled: Callable[[], bool]) -> Iterator[Ungate]:
    """Ungate the pods that the stored `gang` lists, if the gang can be whole.

    A scaled gang also waits for its base gang to be scheduled, so that it cannot take the room
    without which nothing serves. It does not wait for readiness: base pods may need it to start.
    """
    if not any(pod.gated for member in lineup.members for pod in member.pods):
        return
    if lineup.place.scaled and not base_scheduled():
        return

    listed = {ref.name for group in gang.spec.podgroups for ref in group.pod_references}
    eligible = [(member, _eligible(member, listed)) for member in lineup.members]
    whole = all(len(pods) >= member.quorum for member, pods in eligible)
    holds_nodes = any(member.scheduled for member in lineup.members)
    for member, pods in eligible:
        # In a gang that runs already, a replacement does not wait for pods that may never come.
        if whole or member.scheduled or (holds_nodes and len(pods) >= member.quorum):
            lowest_first = sorted(pods, key=lambda pod: pod.index or 0)
            yield from (Ungate(pod.metadata) for pod in lowest_first if pod.gated)


def _eligible(member: Member, listed: set[str]) -> list[Pod]:
    """A gated pod whose index is contested stays gated until its clique has deleted the loser."""
    claims = Counter(pod.index for pod in member.pods)
    return [
        pod
        for pod in member.pods
        if pod.metadata.name in listed and (claims[pod.index] == 1 or not pod.gated)
    ]
