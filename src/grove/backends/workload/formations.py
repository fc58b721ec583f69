"""Chooses the formation that a gang's unbound pods belong in.

Neither a pod's reference nor the count that it refers to can be changed. So when a gang's needs
change, bound pods stay where they are, and a new formation asks for just what they do not supply.
A pod then never waits for a count that cannot be reached.
"""

import hashlib
import itertools
from collections.abc import Iterator
from dataclasses import replace

from grove.api import labels
from grove.api.core import Pod
from grove.backends.workload.layouts import Formation, Layout
from grove.plan.backend import SchedulerObject, Situation
from grove.plan.canonical import as_text
from grove.plan.lineup import Member


def suffix_of(name: str | None) -> str | None:
    """Of an object or a reference. The names of gangs and cliques have no dots."""
    return None if name is None else "".join(name.partition(".")[1:])


def choose(situation: Situation, layout: Layout, priority_class: str | None) -> Formation | None:
    """None if the gang has nodes and lacks at most one pod, which needs no company."""
    part = situation.part
    for suffix in _candidates(situation, layout):
        outside = [
            (m, m.scheduled - sum(p.scheduled for p in _within(situation, layout, m, suffix)))
            for m in part.members
        ]
        needs = [(member, member.quorum - n) for member, n in outside if member.quorum > n]
        formation = Formation(part.name, suffix, needs, priority_class)
        if _is_usable(situation, layout, formation):
            lone = formation.size <= 1 and any(n for _, n in outside)
            return None if lone else formation
    raise AssertionError("the candidates never end")


def objects_of(layout: Layout, formation: Formation) -> list[SchedulerObject]:
    """Each records what the formation was made for. Its spec would not tell: servers add and drop
    fields, and a sum hides which cliques are to supply it."""
    needs = [(member.name, need) for member, need in formation.needs]
    purpose = as_text([layout.stepped, formation.priority_class, sorted(needs)])
    record = {labels.FORMATION: hashlib.sha256(purpose.encode()).hexdigest()[:16]}
    return [replace(each, annotations=record) for each in layout.objects(formation)]


def premature(situation: Situation, layout: Layout, formation: Formation) -> Iterator[Pod]:
    """Released pods beyond their clique's need, left over from before the gang lost its nodes."""
    if layout.stepped and not _has_nodes(situation, layout, formation):
        for member, need in formation.needs:
            pods = _within(situation, layout, member, formation.suffix)
            yield from sorted((p for p in pods if not p.gated), key=lambda p: p.index or 0)[need:]


def _candidates(situation: Situation, layout: Layout) -> Iterator[str]:
    """First those that pods wait in, then others in use, so that as few as possible must move."""
    in_use = {
        (pod.scheduled, suffix)
        for member in situation.part.members
        for pod in member.pods
        if (suffix := suffix_of(pod.scheduling_group)) is not None
        and pod.scheduling_group == layout.group_name(situation.part.name, member) + suffix
    }
    yield from (suffix for _, suffix in sorted(in_use))
    yield ""
    yield from (f".{number}" for number in itertools.count(1))


def _is_usable(situation: Situation, layout: Layout, formation: Formation) -> bool:
    # The scheduler counts a terminating pod as bound, so new pods would bind before all fit.
    crowded = any(suffix_of(p.scheduling_group) == formation.suffix for p in situation.part.leaving)
    if crowded and not _has_nodes(situation, layout, formation):
        return False
    for desired in objects_of(layout, formation):
        if live := situation.find(desired.kind, desired.name):
            purpose = desired.annotations[labels.FORMATION]
            recorded = live.metadata.annotations.get(labels.FORMATION, purpose)
            if live.metadata.terminating or recorded != purpose:
                return False
    return True


def _has_nodes(situation: Situation, layout: Layout, formation: Formation) -> bool:
    return any(
        pod.scheduled
        for member in situation.part.members
        for pod in _within(situation, layout, member, formation.suffix)
    )


def _within(situation: Situation, layout: Layout, member: Member, suffix: str) -> list[Pod]:
    group = layout.group_name(situation.part.name, member) + suffix
    return [pod for pod in member.pods if pod.scheduling_group == group]
