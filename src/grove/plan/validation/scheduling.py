"""The choice of scheduler, and of priority."""

from collections.abc import Iterator

from grove.plan import paths
from grove.plan.environment import Environment
from grove.plan.facts import Facts
from grove.plan.intent import Intent, Share
from grove.plan.problems import Problem, unchecked


def check(intent: Intent, previous: Intent | None, environment: Environment) -> Iterator[Problem]:
    if len(intent.shares) > 1:
        yield _disjoint(intent, previous, environment)
    for share in intent.shares.values():
        before = previous.shares.get(share.scheduler) if previous else None
        yield from _share(share, before, environment)

    priority = intent.template.priority_class_name
    path, effect = f"{paths.TEMPLATE}.priorityClassName", "pods get the default priority"
    yield from _priority_class(path, priority, effect, environment.facts)
    for path, clique in paths.cliques(intent.template):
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
        return Problem(paths.CLIQUES, message, fatal=False)
    return Problem(
        paths.CLIQUES,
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
