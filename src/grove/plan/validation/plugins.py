"""The rules that backends and features add, and the choice of scheduler and priority."""

from collections.abc import Iterator
from dataclasses import replace

from grove.plan.core import fields
from grove.plan.core.fields import Problem, unchecked
from grove.plan.model.accepted import Intent, Share
from grove.plan.model.cluster_info import Facts
from grove.plan.model.environment import Environment
from grove.plan.model.feature import Feature, Submission
from grove.plan.model.scope import Site
from grove.plan.validation.naming import is_subdomain

_ANY_INDEX = 918_273_645
"""Stands for every index. No set is that large."""
_MOST_COMPARED = 500


def check_scheduling(
    intent: Intent, previous: Intent | None, environment: Environment
) -> Iterator[Problem]:
    if len(intent.shares) > 1:
        yield _disjoint(intent, previous, environment)
    for share in intent.shares.values():
        before = previous.shares.get(share.scheduler) if previous else None
        yield from _share(share, before, environment)

    priority = intent.template.priority_class_name
    path, effect = f"{fields.TEMPLATE}.priorityClassName", "pods get the default priority"
    yield from _priority_class(path, priority, effect, environment.facts)
    for path, clique in fields.cliques(intent.template):
        field = f"{path}.spec.podSpec.priorityClassName"
        priority = clique.spec.pod_spec.get("priorityClassName")
        yield from _priority_class(field, priority, "no pod can be created", environment.facts)


def _priority_class(path: str, name: object, effect: str, facts: Facts) -> Iterator[Problem]:
    if not name or not isinstance(name, str):
        return
    if facts.offline:
        yield unchecked(path, f"whether PriorityClass {name!r} exists")
    elif name not in facts.priority_classes:
        message = f"there is no PriorityClass {name!r}, so {effect}"
        yield Problem(path, message, fatal=False, external=True)


def _disjoint(intent: Intent, previous: Intent | None, environment: Environment) -> Problem:
    uses = " and ".join(
        f"{scheduler} ({', '.join(clique.name for _, clique in share.cliques)})"
        for scheduler, share in intent.shares.items()
    )
    if environment.schedulers.allow_disjoint or (previous and len(previous.shares) > 1):
        message = f"use {uses}, so one scheduler may place its part of a gang while another cannot"
        return Problem(fields.CLIQUES, message, fatal=False)
    return Problem(
        fields.CLIQUES,
        f"must all use one scheduler, but use {uses}; give them one schedulerName, or set "
        "scheduler.allowDisjointSchedulers in the operator's configuration",
    )


def _share(share: Share, previous: Share | None, environment: Environment) -> Iterator[Problem]:
    schedulers, facts, name = environment.schedulers, environment.facts, share.scheduler
    fields = [f"{path}.spec.podSpec.schedulerName" for path, _ in share.cliques]
    backend = schedulers.backends.get(name)
    if backend is None or not (name in schedulers.enabled or previous):
        advice = f"use one of: {', '.join(schedulers.enabled)}"
        if backend is not None:
            advice = f"add it to scheduler.profiles in the operator's configuration, or {advice}"
        yield from (Problem(f, f"{name!r} is not enabled; {advice}") for f in fields)
        return
    if name not in schedulers.enabled:
        message = f"{name!r} is no longer enabled; this set goes on, but cannot be created again"
        yield Problem(fields[0], message, fatal=False)
    if cause := backend.why_unavailable(facts):
        yield Problem(fields[0], f"pods will stay gated: {cause}", fatal=False, external=True)
    yield from backend.validate(share, previous, facts)


def check_features(submission: Submission, environment: Environment) -> Iterator[Problem]:
    intent, is_new = submission.intent, submission.is_new
    for feature in environment.features:
        problems = list(feature.validate(submission))
        yield from problems
        if is_new and feature.is_used_by(intent) and not any(each.fatal for each in problems):
            yield from _clashes(feature, intent)
            facts = environment.facts
            known = not facts.offline and feature.kind not in facts.unanswered
            if known and (cause := feature.why_unavailable(facts)):
                message = f"pods that need a {feature.kind.kind} will not be created: {cause}"
                yield Problem(fields.CLIQUES, message, fatal=False, external=True)


def _clashes(feature: Feature, intent: Intent) -> Iterator[Problem]:
    seen: dict[tuple[str, ...], list[tuple[str, list[str]]]] = {}
    for path, site in _sites(intent):
        for companion in feature.companions(site):
            words, kind = companion.name.split("-"), feature.kind.kind
            if not is_subdomain(name := companion.name.replace(str(_ANY_INDEX), "0")):
                yield Problem(path, f"the name of its {kind} {name} is too long; shorten it")
            alike = seen.setdefault(tuple("" if w.isdigit() else w for w in words), [])
            for other_path, other in alike[:_MOST_COMPARED]:
                if common := _common_name(words, other):
                    # One that takes a higher index may never come about.
                    firsts = {
                        "-".join(each).replace(str(_ANY_INDEX), "0") for each in (words, other)
                    }
                    message = f"its {kind} {common} is also one of {other_path}; rename either"
                    yield Problem(path, message, fatal=len(firsts) == 1)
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


def _sites(intent: Intent) -> Iterator[tuple[str, Site]]:
    replica, group_of = Site(intent, replica=_ANY_INDEX), intent.template.groups_by_member()
    wholes = [(fields.TEMPLATE, Site(intent))]
    wholes += (
        (path, replace(replica, group=each)) for path, each in fields.groups(intent.template)
    )
    for path, clique in fields.cliques(intent.template):
        group = group_of.get(clique.name)
        index = _ANY_INDEX if group else None
        wholes.append((path, replace(replica, group=group, group_replica=index, clique=clique)))
    return ((path, each) for path, whole in wholes for each in (whole, whole.at(_ANY_INDEX)))
