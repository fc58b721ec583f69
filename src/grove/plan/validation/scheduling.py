"""The choice of scheduler, and what a set asks for that it will not get."""

from collections.abc import Iterator

from grove.api import labels
from grove.api.meta import ObjectMeta
from grove.api.podcliqueset import SetTemplate, StartupType
from grove.plan.environment import Environment, Problem
from grove.plan.validation import paths


def check(
    metadata: ObjectMeta, template: SetTemplate, environment: Environment
) -> Iterator[Problem]:
    yield from _schedulers(template, environment)
    priority = template.priority_class_name
    if priority and priority not in environment.facts.priority_classes:
        message = f"there is no PriorityClass {priority!r}, so pods get the default priority"
        yield Problem(f"{paths.TEMPLATE}.priorityClassName", message, fatal=False)
    for path in _unimplemented(metadata, template):
        yield Problem(path, "is accepted, but has no effect in this release", fatal=False)


def _schedulers(template: SetTemplate, environment: Environment) -> Iterator[Problem]:
    schedulers = environment.schedulers
    users: dict[str, list[str]] = {}
    for path, clique in paths.cliques(template):
        name = schedulers.name_for(clique.spec.pod_spec)
        users.setdefault(name, []).append(clique.name)
        if name not in schedulers.backends:
            yield Problem(
                f"{path}.spec.podSpec.schedulerName",
                f"{name!r} is not available; use one of: {', '.join(schedulers.backends)}",
            )
    if len(users) > 1:
        uses = " and ".join(f"{name} ({', '.join(cliques)})" for name, cliques in users.items())
        yield Problem(paths.CLIQUES, f"all cliques must use one scheduler, but they use {uses}")
    for name in users:
        if backend := schedulers.backends.get(name):
            yield from backend.validate(template)


def _unimplemented(metadata: ObjectMeta, template: SetTemplate) -> Iterator[str]:
    if template.clique_startup_type is not StartupType.ANY_ORDER:
        yield f"{paths.TEMPLATE}.cliqueStartupType"
    if template.resource_sharing:
        yield f"{paths.TEMPLATE}.resourceSharing"
    if metadata.annotations.get(labels.MNNVL_GROUP, "none") != "none":
        yield f"metadata.annotations[{labels.MNNVL_GROUP}]"
    for path, component in paths.components(template):
        if component.rolling_update:
            yield f"{path}.rollingUpdate"
        if component.resource_sharing:
            yield f"{path}.resourceSharing"
        if component.annotations.get(labels.MNNVL_GROUP, "none") != "none":
            yield f"{path}.annotations[{labels.MNNVL_GROUP}]"
