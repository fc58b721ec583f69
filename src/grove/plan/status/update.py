"""Works out the state of one clique's or group's update, for its status."""

from dataclasses import dataclass
from datetime import datetime

from grove.api.meta import is_open
from grove.api.podclique import CliqueUpdateProgress, PodCliqueStatus
from grove.api.podcliqueset import SetUpdateProgress, UpdateType
from grove.api.scalinggroup import GroupUpdateProgress, ScalingGroupStatus
from grove.plan.core.conditions import RANKS, UPDATING, Blocker, ConditionUpdate, Reason, count
from grove.plan.core.pace import RollingUpdateParams
from grove.plan.model.resolved import ResolvedSet

AnyProgress = CliqueUpdateProgress | GroupUpdateProgress | SetUpdateProgress


@dataclass(frozen=True)
class UpdateState:
    fields: dict[str, object] | None
    """The fields of `updateProgress` that cliques and groups share. None keeps the old value."""
    open: bool = False
    paused: bool = False
    deadline: datetime | None = None
    """The progress deadline, unless it has passed."""
    stalled: bool = False
    withheld: bool = False
    """A scale-in has removed a trial that was failing."""

    @property
    def delays_termination(self) -> bool:
        """Whether the pods that are being replaced are exempt from `terminationDelay`."""
        return self.open and not (self.paused or self.stalled or self.withheld)

    @property
    def condition_update(self) -> ConditionUpdate:
        return update_condition(
            is_open=self.open, paused=self.paused, stalled=self.stalled, withheld=self.withheld
        )

    def blocker(self, subject: str, cause: Blocker | None) -> Blocker | None:
        if self.withheld:
            return trial_failed(subject)
        return _stall(subject, cause) if self.stalled else cause


def failed_at(before: int | None, size: int, *, failing: bool | None) -> int | None:
    """The next `failedAtReplicas`. `failing` is None if the trial has no unit to judge by."""
    if failing is None:
        return before
    return max(before or 0, size) if failing else None


def is_withheld(progress: AnyProgress | None, size: int) -> bool:
    """Whether a scale-in has removed a failing trial, which must not be repeated on what serves."""
    return progress is not None and size < (progress.failed_at_replicas or 0)


def trial_failed(subject: str) -> Blocker:
    return Blocker(
        Reason.TRIAL_FAILED,
        f"the new template was failing when {subject} was scaled in, so it is not tried on the "
        "pods that are left; edit the template, or try again with `grove rollout restart`",
    )


def update_state_of(
    resolved: ResolvedSet,
    old: CliqueUpdateProgress | GroupUpdateProgress | None,
    params: RollingUpdateParams,
    now: datetime,
    size: int,
    *,
    failing: bool | None,
    has_served: bool,
    running: bool,
    advanced: bool,
    outdated: bool,
    is_held: bool,
    all_available: bool,
) -> UpdateState:
    """`advanced` says that a unit was replaced since the last report.

    `failing` says whether the trial is, as for `failed_at`, and `has_served` that it has
    succeeded.
    """
    target = resolved.revision.generation_hash
    same = old is not None and old.pod_clique_set_generation_hash == target
    continued = old if same and is_open(old) else None
    fields: dict[str, object] = {
        "pod_clique_set_generation_hash": target,
        "update_started_at": continued.update_started_at if continued else now,
    }
    if not running:
        # Under OnDelete, or if a partition holds it back, an update is over once it is noticed.
        ends = is_open(old) or (outdated and not same and (is_held or not resolved.rolls))
        return UpdateState(fields | {"update_ended_at": now} if ends else None)
    before = continued.failed_at_replicas if continued else None
    fields["failed_at_replicas"] = failed = failed_at(
        before, size, failing=False if has_served else failing
    )
    if size < (failed or 0) and not resolved.paused:
        return UpdateState(fields, open=True, withheld=True)
    # The deadline starts afresh after a pause, and after waiting for other components' steps.
    if resolved.paused or (all_available and resolved.strategy is UpdateType.COHERENT):
        return UpdateState(fields, open=True, paused=resolved.paused)
    progressed = (continued.last_progressed_at if continued and not advanced else None) or now
    deadline = progressed + params.deadline if params.deadline else None
    stalled = deadline is not None and deadline <= now
    fields["last_progressed_at"] = progressed
    # Without `maxUnavailable` only extra units are the trial, and no scale-in removes those.
    if stalled and params.max_unavailable and not has_served:
        fields["failed_at_replicas"] = size
    return UpdateState(fields, open=True, deadline=None if stalled else deadline, stalled=stalled)


def served_hash(
    resolved: ResolvedSet,
    component: str,
    old: PodCliqueStatus | ScalingGroupStatus,
    size: int,
    *,
    any_serves: bool,
    updated_serves: bool,
) -> str | None:
    """A component's `servedGenerationHash`. At zero it has nothing to lose to a bad template."""
    if not size:
        return None
    if updated_serves:
        return resolved.revision.generation_hash
    restored = None if old.observed_generation else resolved.recorded_good.get(component)
    return old.served_generation_hash or restored or (resolved.settled_hash if any_serves else None)


def update_condition(
    *, is_open: bool, paused: bool, stalled: bool, withheld: bool
) -> ConditionUpdate:
    if not is_open:
        return ConditionUpdate(UPDATING, False, "NoActiveUpdate", "no update is running")
    if paused:
        return ConditionUpdate(UPDATING, True, "Paused", "updates are paused")
    if withheld:
        message = "the new template was failing before a scale-in"
        return ConditionUpdate(UPDATING, None, Reason.TRIAL_FAILED.value, message)
    if stalled:
        message = "the update has made no progress within progressDeadline"
        return ConditionUpdate(UPDATING, None, Reason.PROGRESS_DEADLINE_EXCEEDED.value, message)
    return ConditionUpdate(UPDATING, True, "Progressing", "pods are being replaced")


def _stall(subject: str, cause: Blocker | None) -> Blocker:
    message = f"the update of {subject} has made no progress within progressDeadline"
    detail = f": {cause.message}" if cause else ""
    return Blocker(Reason.PROGRESS_DEADLINE_EXCEEDED, message + detail)


def held_back(subject: str, noun: str, units: int) -> Blocker:
    message = (
        f"rollingUpdate.partition keeps {count(units, noun)} of {subject} on an earlier template"
    )
    return Blocker(Reason.OUTDATED_PODS, message)


def retiring(subject: str, cause: Blocker | None) -> Blocker:
    """The blocker of a component that an edit has removed, unless `cause` is more pressing."""
    message = f"{subject} is no longer in the template, and goes once the others are updated"
    own = Blocker(Reason.UPDATING, message)
    return cause if cause and RANKS[cause.reason] < RANKS[own.reason] else own


def of_extra(subject: str, params: RollingUpdateParams, cause: Blocker) -> Blocker:
    """Says that a blocker is about an extra unit, and what the update does if that lacks room."""
    message = f"{subject} is extra for the update: {cause.message}"
    if cause.reason is Reason.UNSCHEDULABLE and not params.max_unavailable:
        message = f"{message.rstrip('.')}; the update waits for room, since maxUnavailable is 0"
    return Blocker(cause.reason, message)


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
