"""The status of a PodCliqueSet, from the total of its replicas."""

from collections.abc import Iterator, Sequence
from datetime import datetime

from grove.api import labels
from grove.api.meta import Condition, is_open
from grove.api.podcliqueset import PodCliqueSet, PodCliqueSetStatus
from grove.api.podgang import PodGang
from grove.plan import limits
from grove.plan.blueprint import Blueprint
from grove.plan.environment import Environment
from grove.plan.problems import Problem
from grove.plan.status import conditions
from grove.plan.status.conditions import Failure, Finding, count
from grove.plan.status.progress import Reason, Wait, progressing
from grove.plan.status.set_update import update_progress
from grove.plan.status.tally import Mark, Note, Total
from grove.plan.status.topology import levels_finding
from grove.plan.status.update import update_finding
from grove.plan.validation import size

_MAX_PROBLEMS = 20
_TROUBLES = (conditions.DEGRADED, conditions.LEVELS_UNAVAILABLE, conditions.DOMAINS_UNAVAILABLE)


def set_status(
    pcs: PodCliqueSet,
    built: tuple[Blueprint, Total] | None,
    errors: Sequence[Problem],
    failures: Sequence[Failure],
    troubled: Sequence[PodGang],
    environment: Environment,
    now: datetime,
    *,
    recorded: bool = True,
) -> PodCliqueSetStatus:
    """`built` is None while no template of the set has been accepted and stored.

    `troubled` are its gangs that are so. Unless its template is `recorded` as a revision, its
    generation is not observed: clients would take the old pods for its outcome.
    """
    blueprint, total = built or (None, Total())
    metadata, old = pcs.metadata, pcs.status
    replicas = blueprint.replicas if blueprint else pcs.spec.replicas
    waits = [_invalid(errors, running=blueprint is not None), total.wait]
    if room := _first(troubled, conditions.WAITING_FOR_ROOM):
        waits.append(Wait(Reason.WAITING_FOR_ROOM, room.message))
    waits += _unavailable_schedulers(blueprint, environment) if blueprint else ()
    if blueprint and blueprint.is_past_gang_limits and total.wait:
        cause = size.gang_excess(limits.base_gang(blueprint.template))
        waits.append(Wait(Reason.LIMIT_EXCEEDED, f"no pod is added to its base gangs: {cause}"))
    failures = [*failures, *total.failures]
    available = total.counts[Mark.AVAILABLE]
    serving = blueprint is not None and available == replicas
    update = update_progress(blueprint, old, total, now) if blueprint else old.update_progress
    newest = blueprint.revision.generation_hash if blueprint else None
    findings = [
        Finding(
            conditions.AVAILABLE,
            serving,
            "AllReplicasAvailable" if serving else "ReplicasUnavailable",
            f"{available} of {count(replicas, 'replica')} available",
        ),
        progressing(waits, failures),
        update_finding(
            is_open=is_open(update),
            paused=blueprint is not None and blueprint.paused,
            stalled=total.counts[Note("stalled")] > 0,
        ),
        *_degradation(troubled),
        *(_placement(blueprint, environment) if blueprint else ()),
    ]
    return old.model_copy(
        update={
            "observed_generation": metadata.generation if recorded else old.observed_generation,
            "conditions": conditions.revise(old, metadata, now, findings),
            "last_errors": conditions.last_errors(old.last_errors, failures, now),
            "replicas": replicas,
            "available_replicas": available,
            "updated_replicas": total.counts[Mark.UPDATED],
            "hpa_pod_selector": labels.selector(
                labels.of_set(metadata.name) | {labels.REPRESENTS_SET_REPLICA: "true"}
            ),
            "current_generation_hash": newest,
            "settled_generation_hash": _settled_hash(blueprint, total) if blueprint else None,
            "update_progress": update,
        }
    )


def _settled_hash(blueprint: Blueprint, total: Total) -> str:
    """Children that are yet to be adopted, or to report, may still be on an earlier template."""
    unreported = total.wait is not None and total.wait.reason is Reason.RECONCILING
    unsettled = total.behind or unreported or blueprint.withholds(0)
    return (blueprint.settled_hash if unsettled else None) or blueprint.revision.generation_hash


def new_troubles(old: PodCliqueSetStatus, new: PodCliqueSetStatus) -> Iterator[Condition]:
    """Conditions that deserve an Event. A failed write has had its own."""
    for condition in new.conditions:
        if condition.type == conditions.PROGRESSING:
            troubling = condition.status == "False" and condition.reason != Reason.WRITE_FAILED
        else:
            troubling = condition.type in _TROUBLES and condition.status != "False"
        if troubling and condition != old.condition(condition.type):
            yield condition


def _unavailable_schedulers(blueprint: Blueprint, environment: Environment) -> Iterator[Wait]:
    for scheduler in blueprint.intent.shares:
        backend = environment.schedulers.backends.get(scheduler)
        if backend and (cause := backend.why_unavailable(environment.facts)):
            message = f"no pod is released to {scheduler}: {cause}"
            yield Wait(Reason.SCHEDULER_UNAVAILABLE, message)


def _placement(blueprint: Blueprint, environment: Environment) -> Iterator[Finding]:
    yield from levels_finding(blueprint.template, environment)
    for feature in blueprint.features:
        yield from feature.findings(blueprint.intent, environment.facts)


def _first(gangs: Sequence[PodGang], type_: str) -> Condition | None:
    saying = (gang for gang in gangs if gang.status.says(type_))
    first = min(saying, key=lambda gang: gang.metadata.name, default=None)
    return first.status.condition(type_) if first else None


def _degradation(gangs: Sequence[PodGang]) -> Iterator[Finding]:
    if condition := _first(gangs, conditions.DEGRADED):
        yield Finding(conditions.DEGRADED, True, condition.reason, condition.message)


def _invalid(errors: Sequence[Problem], *, running: bool) -> Wait | None:
    if not errors:
        return None
    listed = [str(error) for error in errors[:_MAX_PROBLEMS]]
    if len(errors) > _MAX_PROBLEMS:
        listed.append(f"and {len(errors) - _MAX_PROBLEMS} more")
    effect = "the last valid template stays in effect" if running else "nothing was created"
    return Wait(Reason.INVALID_SPEC, f"the spec is invalid, so {effect}: {'; '.join(listed)}")
