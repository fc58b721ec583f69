"""When released pods are given up, because the scheduler does not bind them where they were sent.

Pins cannot be taken off a pod, so it is deleted, and its replacement is placed afresh.
"""

from collections.abc import Iterator, Sequence
from datetime import datetime
from typing import NamedTuple

from grove.api.core import Pod
from grove.plan.lineup import Member
from grove.plan.placement.layout import Layout
from grove.plan.placement.pins import record_of
from grove.plan.writes import earliest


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
