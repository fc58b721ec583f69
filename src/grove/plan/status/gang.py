"""The status of a PodGang, from its pods."""

from collections.abc import Callable
from datetime import datetime

from grove.api.podgang import PodGang, PodGangStatus
from grove.plan.gangs import Lineup, Member
from grove.plan.status import conditions
from grove.plan.status.conditions import GANG_INITIALIZED, GANG_READY, GANG_SCHEDULED, Finding


def gang_status(gang: PodGang, lineup: Lineup, now: datetime) -> PodGangStatus:
    old = gang.status
    scheduled = _quorate(GANG_SCHEDULED, lineup, lambda member: member.scheduled)
    ready = _quorate(GANG_READY, lineup, lambda member: member.ready)
    findings = [_initialized(old, lineup), scheduled, ready]
    status: dict[str, object] = {
        "conditions": conditions.revise(old, gang.metadata, now, findings),
        "phase": "Running" if ready.holds else "Starting" if scheduled.holds else "Pending",
    }
    if scheduled.holds and not old.says(GANG_SCHEDULED):
        status["last_scheduled"] = now
    if ready.holds and not old.says(GANG_READY):
        status["last_ready"] = now
    return old.model_copy(update=status)


def _initialized(old: PodGangStatus, lineup: Lineup) -> Finding:
    """Once True, always True."""
    short = [member.name for member in lineup.members if len(member.pods) < member.replicas]
    if short and not old.says(GANG_INITIALIZED):
        message = f"PodClique {short[0]} does not have all its pods"
        return Finding(GANG_INITIALIZED, False, "PodGangPodsCreationPending", message)
    return Finding(GANG_INITIALIZED, True, "PodGangPodsCreated", "all pods were created")


def _quorate(type_: str, lineup: Lineup, pods_of: Callable[[Member], int]) -> Finding:
    state = type_.lower()
    if not lineup.members:
        return Finding(type_, False, "PodGangEmpty", "every clique is scaled to zero")
    for member in lineup.members:
        if pods_of(member) < member.quorum:
            message = (
                f"PodClique {member.name} needs {conditions.count(member.quorum, 'pod')} {state}"
            )
            return Finding(type_, False, f"PodGangNot{type_}", message)
    return Finding(type_, True, f"PodGang{type_}", f"every clique has its minimum {state}")
