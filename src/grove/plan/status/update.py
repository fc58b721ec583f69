"""The course of one clique's or group's update, as its status records it."""

from dataclasses import dataclass
from datetime import datetime

from grove.api.meta import is_open
from grove.api.podclique import CliqueUpdateProgress
from grove.api.podcliqueset import UpdateType
from grove.api.scalinggroup import GroupUpdateProgress
from grove.plan.core.conditions import UPDATING, Finding, Reason, Wait
from grove.plan.model.resolved import Blueprint, Pace

Progress = CliqueUpdateProgress | GroupUpdateProgress


@dataclass(frozen=True)
class Course:
    fields: dict[str, object] | None
    """Those that cliques and groups have in common. None leaves the old record as it is."""
    open: bool = False
    paused: bool = False
    deadline: datetime | None = None
    """If it is still to come."""
    stalled: bool = False

    @property
    def excuses(self) -> bool:
        """Whether what is being replaced is exempt from `terminationDelay`."""
        return self.open and not (self.paused or self.stalled)

    @property
    def finding(self) -> Finding:
        return update_finding(is_open=self.open, paused=self.paused, stalled=self.stalled)


def course_of(
    blueprint: Blueprint,
    old: Progress | None,
    pace: Pace,
    now: datetime,
    *,
    running: bool,
    advanced: bool,
    outdated: bool,
    all_available: bool,
) -> Course:
    """`advanced` says that a unit was replaced since the last report."""
    target = blueprint.revision.generation_hash
    same = old is not None and old.pod_clique_set_generation_hash == target
    continued = old if same and is_open(old) else None
    fields: dict[str, object] = {
        "pod_clique_set_generation_hash": target,
        "update_started_at": continued.update_started_at if continued else now,
    }
    if not running:
        # Under OnDelete an update is over as soon as it is noticed.
        ends = is_open(old) or (outdated and not same and not blueprint.rolls)
        return Course(fields | {"update_ended_at": now} if ends else None)
    # The deadline starts afresh after a pause, and after waiting for other components' steps.
    if blueprint.paused or (all_available and blueprint.strategy is UpdateType.COHERENT):
        return Course(fields, open=True, paused=blueprint.paused)
    progressed = (continued.last_progressed_at if continued and not advanced else None) or now
    deadline = progressed + pace.deadline if pace.deadline else None
    stalled = deadline is not None and deadline <= now
    fields["last_progressed_at"] = progressed
    return Course(fields, open=True, deadline=None if stalled else deadline, stalled=stalled)


def update_finding(*, is_open: bool, paused: bool, stalled: bool) -> Finding:
    if not is_open:
        return Finding(UPDATING, False, "NoActiveUpdate", "no update is running")
    if paused:
        return Finding(UPDATING, True, "Paused", "updates are paused")
    if stalled:
        message = "the update has made no progress within progressDeadline"
        return Finding(UPDATING, None, Reason.PROGRESS_DEADLINE_EXCEEDED.value, message)
    return Finding(UPDATING, True, "Progressing", "pods are being replaced")


def stall(subject: str, cause: Wait | None) -> Wait:
    message = f"the update of {subject} has made no progress within progressDeadline"
    return Wait(
        Reason.PROGRESS_DEADLINE_EXCEEDED, f"{message}: {cause.message}" if cause else message
    )


def why_outdated(blueprint: Blueprint, replica: int, subject: str) -> Wait:
    """`subject` is a clause that says what is on an earlier template."""
    if replica < blueprint.partition:
        return Wait(Reason.OUTDATED_PODS, f"{subject}, and is below updateStrategy.partition")
    if blueprint.paused:
        return Wait(Reason.UPDATE_PAUSED, f"{subject}; `grove rollout resume` goes on")
    if not blueprint.rolls:
        return Wait(Reason.OUTDATED_PODS, f"{subject}; delete a pod to update it")
    if blueprint.is_updating(replica):
        return Wait(Reason.UPDATING, f"{subject}, to be replaced as availability allows")
    return Wait(Reason.OUTDATED_PODS, f"{subject}, and waits for its set replica's turn")
