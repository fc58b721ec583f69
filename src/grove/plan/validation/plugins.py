"""Validates the choice of scheduler and priority, and runs the checks of backends and features."""

from collections.abc import Iterator

from grove.plan.core import fields
from grove.plan.core.fields import FieldError, unchecked
from grove.plan.model.accepted import AcceptedTemplate, SchedulerSubset
from grove.plan.model.cluster_info import ClusterInfo
from grove.plan.model.environment import Environment
from grove.plan.model.feature import Submission
from grove.plan.validation.queues import check_queues
from grove.plan.validation.resource_names import adds_resources, check_resource_names


def check_scheduling(
    accepted: AcceptedTemplate, previous: AcceptedTemplate | None, environment: Environment
) -> Iterator[FieldError]:
    named = set(map(accepted.named_scheduler, accepted.template.cliques))
    if len(named) > 1 and len(accepted.by_scheduler) > 1:  # A fallback needs no permission.
        yield _disjoint(accepted, previous, environment)
    for subset in accepted.by_scheduler.values():
        before = previous.by_scheduler.get(subset.scheduler) if previous else None
        yield from _subset(subset, before, environment)
    yield from check_queues(accepted, environment.cluster_info)

    priority, cluster_info = accepted.template.priority_class_name, environment.cluster_info
    path, effect = f"{fields.TEMPLATE}.priorityClassName", "pods get the default priority"
    yield from _priority_class(path, priority, effect, cluster_info)
    for path, clique in fields.cliques(accepted.template):
        field = f"{path}.spec.podSpec.priorityClassName"
        priority = clique.spec.pod_spec.get("priorityClassName")
        yield from _priority_class(field, priority, "no pod can be created", cluster_info)


def _priority_class(
    path: str, name: object, effect: str, cluster_info: ClusterInfo
) -> Iterator[FieldError]:
    if not name or not isinstance(name, str):
        return
    if cluster_info.offline:
        yield unchecked(path, f"whether PriorityClass {name!r} exists")
    elif name not in cluster_info.priority_classes:
        message = f"there is no PriorityClass {name!r}, so {effect}"
        yield FieldError(path, message, fatal=False, external=True)


def _disjoint(
    accepted: AcceptedTemplate, previous: AcceptedTemplate | None, environment: Environment
) -> FieldError:
    uses = " and ".join(
        f"{scheduler} ({', '.join(clique.name for _, clique in subset.cliques)})"
        for scheduler, subset in accepted.by_scheduler.items()
    )
    if environment.schedulers.allow_disjoint or (previous and len(previous.by_scheduler) > 1):
        message = f"use {uses}, so one scheduler may place its part of a gang while another cannot"
        return FieldError(fields.CLIQUES, message, fatal=False)
    return FieldError(
        fields.CLIQUES,
        f"must all use one scheduler, but use {uses}; give them one schedulerName, or set "
        "scheduler.allowDisjointSchedulers in the operator's configuration",
    )


def _subset(
    subset: SchedulerSubset, previous: SchedulerSubset | None, environment: Environment
) -> Iterator[FieldError]:
    schedulers, cluster_info = environment.schedulers, environment.cluster_info
    name = subset.scheduler
    paths = [f"{path}.spec.podSpec.schedulerName" for path, _ in subset.cliques]
    backend = schedulers.backends.get(name)
    if backend is None or not (name in schedulers.enabled or previous):
        advice = f"use one of: {', '.join(schedulers.enabled)}"
        if backend is not None:
            advice = f"add it to scheduler.profiles in the operator's configuration, or {advice}"
        yield from (FieldError(f, f"{name!r} is not enabled; {advice}") for f in paths)
        return
    if name not in schedulers.enabled:
        message = f"{name!r} is no longer enabled; this set goes on, but cannot be created again"
        yield FieldError(paths[0], message, fatal=False)
        added = fields.added(previous.template if previous else None, subset.template)
        advice = "to add a clique, add it to scheduler.profiles in the operator's configuration"
        for field, (path, _) in zip(paths, subset.cliques, strict=True):
            if path in added:
                yield FieldError(field, f"{name!r} is not enabled; {advice}", external=True)
    if cause := backend.why_unavailable(cluster_info):
        yield FieldError(paths[0], f"pods will stay gated: {cause}", fatal=False, external=True)
    yield from backend.validate(subset, previous, cluster_info)


def check_features(submission: Submission, environment: Environment) -> Iterator[FieldError]:
    accepted, previous = submission.accepted, submission.previous
    is_edit = previous is not None and previous.template != accepted.template
    for feature in environment.features:
        problems = list(feature.validate(submission))
        yield from problems
        is_sound = feature.is_used_by(accepted) and not any(p.fatal for p in problems)
        if is_sound and (submission.is_new or is_edit):
            yield from check_resource_names(feature, accepted, previous)
            cluster_info = environment.cluster_info
            known = not cluster_info.offline and feature.kind not in cluster_info.unanswered
            cause = feature.why_unavailable(cluster_info) if known else None
            if cause and (previous is None or adds_resources(feature, accepted, previous)):
                message = f"pods that need a {feature.kind.kind} will not be created: {cause}"
                yield FieldError(fields.CLIQUES, message, fatal=False, external=True)


def gains_cliques(subset: SchedulerSubset, previous: SchedulerSubset | None) -> bool:
    """Whether a scheduler gets PodCliques that it did not have, as for a new set."""
    fresh = fields.added_or_moved(previous.template if previous else None, subset.template)
    return any(path in fresh for path, _ in subset.cliques)
