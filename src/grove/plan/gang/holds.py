"""The reasons outside a gang's own minimum for which its pods stay gated."""

from collections.abc import Collection, Hashable, Iterator
from datetime import datetime, timedelta
from typing import NamedTuple

from grove.api import labels
from grove.api.core import Pod
from grove.api.podgang import HoldReason
from grove.plan.core import incarnations
from grove.plan.core.grouping import grouped
from grove.plan.core.keys import controller_uid, controlling_clique, group_replica_of
from grove.plan.model.gang import Gang
from grove.plan.model.health import has_stopped, stops_at
from grove.plan.model.lost_levels import describe_levels, required_levels

_BASE_GANG_WAIT = timedelta(seconds=30)
"""How long an added group replica waits for the scheduler to try the base gang's new pods."""


class Hold(NamedTuple):
    """Keeps the pods of some cliques gated."""

    reason: HoldReason
    message: str
    cliques: Collection[str]
    until: datetime | None = None
    """When the hold expires, if it does."""
    pod: str | None = None
    """The name of the only pod that is held, if the rest of its clique is not."""


def level_hold(gang: Gang, lost: frozenset[str]) -> Hold | None:
    """Holds the cliques whose required level is `lost`, and those that are placed with them."""
    template = gang.location.resolved.template
    needs = {
        member.name: lost & required_levels((template, member.location.group, member.template))
        for member in (gang.members.values() if lost else ())
    }
    held = [gang.members[name] for name, levels in needs.items() if levels]
    if not held:
        return None
    unplaced = [member for member in held if not member.established]
    cliques = {member.name for member in held}
    if unplaced and not gang.placed:
        cliques.update(gang.members)
    for location in (member.location for member in unplaced if member.location.group):
        cliques.update(location.clique_name(peer.name) for peer in location.templates)
    levels = describe_levels(template, frozenset[str]().union(*needs.values()))
    return Hold(HoldReason.TOPOLOGY_LEVEL, f"{levels} exists", cliques)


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
    message = "the part that found no nodes last time has them"
    return Hold(HoldReason.OTHER_SCHEDULER, message, held, min(deadlines)) if deadlines else None


def base_gang_hold(gang: Gang, base: Gang | None, now: datetime) -> Hold | None:
    """Keeps a scaled gang from taking the nodes without which nothing serves.

    In the first placement, it waits until the base gang is scheduled, but not for readiness: base
    pods may need it to start. Afterwards only an added group replica waits, and only briefly.
    """
    name = gang.location.base_gang_name
    hold = Hold(HoldReason.BASE_GANG, f"base gang {name} is scheduled", gang.members)
    if base is None or not (base.placed or base.scheduled):
        return hold
    if any(member.established or member.recreated for member in gang.members.values()):
        return None
    until = awaits_scheduler_until(base, now)
    return hold._replace(until=until) if until else None


def awaits_scheduler_until(base: Gang, now: datetime) -> datetime | None:
    """Until when a base gang has pods that it needs, and that its scheduler has yet to try."""
    short = (member for member in base.members.values() if member.bound_pods < member.quorum)
    untried = (pod for member in short for pod in member.pods if not _was_tried(pod))
    ends = (pod.metadata.creation_timestamp + _BASE_GANG_WAIT for pod in untried)
    return max((end for end in ends if now < end), default=None)


def _was_tried(pod: Pod) -> bool:
    """Volcano calls a pod Schedulable that would fit if the rest of its gang did."""
    verdict = pod.condition("PodScheduled")
    return pod.scheduled or pod.unschedulable or bool(verdict and verdict.reason == "Schedulable")


def predecessor_holds(gang: Gang, now: datetime) -> Iterator[Hold]:
    """Keeps new pods apart from those that they replace.

    No two pods may answer to one hostname or have one rank. And a recreated unit waits until its
    old pods have stopped, or a new worker could join the old leader while that drains.
    """
    gated = [pod for pod in gang.pods if pod.gated]
    if not gated:
        return
    by_unit: dict[Hashable, list[Pod]] = {}
    for pod in gated:
        by_unit.setdefault(_unit_of(pod), []).append(pod)
    for old in _still_stopping(gang, now):
        if (unit := _unit_of(old)) in by_unit:
            yield _behind(old, "has stopped", by_unit.pop(unit), stops_at(old))

    named = {p.spec.hostname: p for p in gang.leaving if p.live or is_published(p)}
    with_rank = (pod for pod in gang.pods if labels.GROUP_POD_INDEX in pod.metadata.labels)
    ranked = grouped(with_rank, _rank_of)
    for pod in (pod for pods in by_unit.values() for pod in pods):
        if rival := named.get(pod.spec.hostname):
            yield _behind(rival, "has left DNS", [pod])
        elif rivals := [other for other in ranked.get(_rank_of(pod), ()) if other is not pod]:
            yield _behind(rivals[0], "has given up its rank", [pod])


def is_published(pod: Pod) -> bool:
    """Whether the headless Service selects a pod, and so gives it a DNS name."""
    return labels.PUBLISHED in pod.metadata.labels


def replaced_pods(gang: Gang, now: datetime) -> Iterator[Pod]:
    """The terminating pods whose hostname a successor needs now."""
    if terminating := [pod for pod in gang.leaving if pod.metadata.terminating]:
        awaited = {_unit_of(pod) for pod in _still_stopping(gang, now)}
        due = {p.spec.hostname for p in gang.pods if not (p.gated and _unit_of(p) in awaited)}
        yield from (pod for pod in terminating if pod.spec.hostname in due)


def _still_stopping(gang: Gang, now: datetime) -> Iterator[Pod]:
    """The pods of earlier incarnations or cliques that may still run."""
    if not gang.leaving:
        return
    incarnation_of = {_unit_of(pod): incarnations.of(pod) for pod in gang.pods}
    owner_of = {controlling_clique(pod): controller_uid(pod) for pod in gang.pods}
    for pod in sorted(gang.leaving, key=lambda pod: pod.spec.hostname):
        owner = controller_uid(pod)
        superseded = incarnations.of(pod) < incarnation_of.get(_unit_of(pod), 0)
        is_earlier = superseded or owner_of.get(controlling_clique(pod), owner) != owner
        if is_earlier and not has_stopped(pod, now):
            yield pod


def _unit_of(pod: Pod) -> Hashable:
    """A member's group replica, or a standalone pod's clique."""
    return group_replica_of(pod) or controlling_clique(pod)


def _rank_of(pod: Pod) -> Hashable:
    return group_replica_of(pod), pod.metadata.labels.get(labels.GROUP_POD_INDEX)


def _behind(old: Pod, event: str, new: Collection[Pod], until: datetime | None = None) -> Hold:
    cliques = {clique.name for clique in map(controlling_clique, new) if clique}
    return Hold(HoldReason.PREDECESSOR, f"pod {old.metadata.name} {event}", cliques, until)
