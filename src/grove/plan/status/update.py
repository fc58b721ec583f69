"""Works out the state of one clique's or group's update, for its status."""

from dataclasses import dataclass
from datetime import datetime

from grove.api.meta import is_open
from grove.api.podclique import CliqueUpdateProgress
from grove.api.podcliqueset import UpdateType
from grove.api.scalinggroup import GroupUpdateProgress
from grove.plan.core.conditions import UPDATING, Blocker, ConditionUpdate, Reason
from grove.plan.model.resolved import ResolvedSet, RollingUpdateParams


@dataclass(frozen=True)
class UpdateState:
    fields: dict[str, object] | None
    """The fields of `updateProgress` that cliques and groups share. None keeps the old value."""
    open: bool = False
    paused: bool = False
    deadline: datetime | None = None
    """The progress deadline, unless it has passed."""
    stalled: bool = False

    @property
    def delays_termination(self) -> bool:
        """Whether the pods that are being replaced are exempt from `terminationDelay`."""
        return self.open and not (self.paused or self.stalled)

    @property
    def condition_update(self) -> ConditionUpdate:
        return update_condition(is_open=self.open, paused=self.paused, stalled=self.stalled)


def update_state_of(
    resolved: ResolvedSet,
    old: CliqueUpdateProgress | GroupUpdateProgress | None,
    params: RollingUpdateParams,
    now: datetime,
    *,
    running: bool,
    advanced: bool,
    outdated: bool,
    all_available: bool,
) -> UpdateState:
    """`advanced` says that a unit was replaced since the last report."""
    target = resolved.revision.generation_hash
    same = old is not None and old.pod_clique_set_generation_hash == target
    continued = old if same and is_open(old) else None
    fields: dict[str, object] = {
        "pod_clique_set_generation_hash": target,
        "update_started_at": continued.update_started_at if continued else now,
    }
    if not running:
        # Under OnDelete an update is over as soon as it is noticed.
        ends = is_open(old) or (outdated and not same and not resolved.rolls)
        return UpdateState(fields | {"update_ended_at": now} if ends else None)
    # The deadline starts afresh after a pause, and after waiting for other components' steps.
    if resolved.paused or (all_available and resolved.strategy is UpdateType.COHERENT):
        return UpdateState(fields, open=True, paused=resolved.paused)
    progressed = (continued.last_progressed_at if continued and not advanced else None) or now
    deadline = progressed + params.deadline if params.deadline else None
    stalled = deadline is not None and deadline <= now
    fields["last_progressed_at"] = progressed
    return UpdateState(fields, open=True, deadline=None if stalled else deadline, stalled=stalled)


def served_hash(
    resolved: ResolvedSet, old: str | None, size: int, *, any_serves: bool, updated_serves: bool
) -> str | None:
    """A component's `servedGenerationHash`. At zero it has nothing to lose to a bad template."""
    if not size:
        return None
    if updated_serves:
        return resolved.revision.generation_hash
    return old or (resolved.settled_hash if any_serves else None)


def update_condition(*, is_open: bool, paused: bool, stalled: bool) -> ConditionUpdate:
    if not is_open:
        return ConditionUpdate(UPDATING, False, "NoActiveUpdate", "no update is running")
    if paused:
        return ConditionUpdate(UPDATING, True, "Paused", "updates are paused")
    if stalled:
        message = "the update has made no progress within progressDeadline"
        return ConditionUpdate(UPDATING, None, Reason.PROGRESS_DEADLINE_EXCEEDED.value, message)
    return ConditionUpdate(UPDATING, True, "Progressing", "pods are being replaced")


def stall(subject: str, cause: Blocker | None) -> Blocker:
    message = f"the update of {subject} has made no progress within progressDeadline"
    detail = f": {cause.message}" if cause else ""
    return Blocker(Reason.PROGRESS_DEADLINE_EXCEEDED, message + detail)


def why_outdated(resolved: ResolvedSet, replica: int, subject: str) -> Blocker:
    """`subject` is a clause that says what is on an earlier template."""
    if replica < resolved.partition:
        return Blocker(Reason.OUTDATED_PODS, f"{subject}, and is below updateStrategy.partition")
    if resolved.paused:
        return Blocker(Reason.UPDATE_PAUSED, f"{subject}; `grove rollout resume` goes on")
    if not resolved.rolls:
        return Blocker(Reason.OUTDATED_PODS, f"{subject}; delete a pod to update it")
    if resolved.is_updating(replica):
        return Blocker(Reason.UPDATING, f"{subject}, to be replaced as availability allows")
    return Blocker(Reason.OUTDATED_PODS, f"{subject}, and waits for its set replica's turn")
