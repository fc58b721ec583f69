"""Validates the choice of scheduler and priority, and runs the checks of backends and features."""

from collections.abc import Iterator
from dataclasses import replace

from grove.plan.core import fields
from grove.plan.core.fields import FieldError, unchecked
from grove.plan.model.accepted import AcceptedTemplate, SchedulerSubset
from grove.plan.model.cluster_info import ClusterInfo
from grove.plan.model.environment import Environment
from grove.plan.model.feature import Feature, Scope, Submission
from grove.plan.validation.naming import is_subdomain

_ANY_INDEX = 918_273_645
"""Stands for every index. No set is that large."""
_MOST_COMPARED = 500


def check_scheduling(
    accepted: AcceptedTemplate, previous: AcceptedTemplate | None, environment: Environment
) -> Iterator[FieldError]:
    if len(accepted.by_scheduler) > 1:
        yield _disjoint(accepted, previous, environment)
    for subset in accepted.by_scheduler.values():
        before = previous.by_scheduler.get(subset.scheduler) if previous else None
        yield from _subset(subset, before, environment)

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
    if cause := backend.why_unavailable(cluster_info):
        yield FieldError(paths[0], f"pods will stay gated: {cause}", fatal=False, external=True)
    yield from backend.validate(subset, previous, cluster_info)


def check_features(submission: Submission, environment: Environment) -> Iterator[FieldError]:
    accepted, is_new = submission.accepted, submission.is_new
    for feature in environment.features:
        problems = list(feature.validate(submission))
        yield from problems
        if is_new and feature.is_used_by(accepted) and not any(p.fatal for p in problems):
            yield from _clashes(feature, accepted)
            cluster_info = environment.cluster_info
            known = not cluster_info.offline and feature.kind not in cluster_info.unanswered
            if known and (cause := feature.why_unavailable(cluster_info)):
                message = f"pods that need a {feature.kind.kind} will not be created: {cause}"
                yield FieldError(fields.CLIQUES, message, fatal=False, external=True)


def _clashes(feature: Feature, accepted: AcceptedTemplate) -> Iterator[FieldError]:
    """Finds the resources whose names are too long, or the same as another's at some index."""
    seen: dict[tuple[str, ...], list[tuple[str, list[str]]]] = {}
    for path, scope in _scopes(accepted):
        for resource in feature.resources(scope):
            words, kind = resource.name.split("-"), feature.kind.kind
            if not is_subdomain(name := resource.name.replace(str(_ANY_INDEX), "0")):
                yield FieldError(path, f"the name of its {kind} {name} is too long; shorten it")
            alike = seen.setdefault(tuple("" if w.isdigit() else w for w in words), [])
            for other_path, other in alike[:_MOST_COMPARED]:
                if common := _common_name(words, other):
                    # A clash that needs an index above 0 may never happen, so is only a warning.
                    firsts = {"-".join(w).replace(str(_ANY_INDEX), "0") for w in (words, other)}
                    message = f"its {kind} {common} is also one of {other_path}; rename either"
                    yield FieldError(path, message, fatal=len(firsts) == 1)
                    break
            alike.append((path, words))


def _common_name(one: list[str], other: list[str]) -> str | None:
    words = []
    for pair in zip(one, other, strict=True):
        fixed = set(pair) - {str(_ANY_INDEX)}
        if len(fixed) > 1:
            return None
        words.append(fixed.pop() if fixed else "0")
    return "-".join(words)


def _scopes(accepted: AcceptedTemplate) -> Iterator[tuple[str, Scope]]:
    replica, group_of = Scope(accepted, replica=_ANY_INDEX), accepted.template.groups_by_member()
    wholes = [(fields.TEMPLATE, Scope(accepted))]
    wholes += ((path, replace(replica, group=g)) for path, g in fields.groups(accepted.template))
    for path, clique in fields.cliques(accepted.template):
        group = group_of.get(clique.name)
        index = _ANY_INDEX if group else None
        wholes.append((path, replace(replica, group=group, group_replica=index, clique=clique)))
    return ((path, scope) for path, whole in wholes for scope in (whole, whole.at(_ANY_INDEX)))
