"""Whether a set may be built. Every problem is reported, each at its real path."""

from dataclasses import dataclass

from grove.api.podcliqueset import PodCliqueSet, SetTemplate
from grove.plan.defaults import with_defaults
from grove.plan.environment import Environment, Problem
from grove.plan.validation import changes, components, naming, pod_specs, scheduling, startup


@dataclass(frozen=True)
class Verdict:
    template: SetTemplate
    """With defaults filled in."""
    errors: list[Problem]
    warnings: list[Problem]


def review(pcs: PodCliqueSet, previous: SetTemplate | None, environment: Environment) -> Verdict:
    """`previous` is the last accepted template, or None for a new set."""
    template = with_defaults(pcs.spec.template, previous)
    problems = [
        *naming.check(pcs.metadata.name, pcs.spec.replicas, template),
        *components.check(template, is_new=previous is None),
        *pod_specs.check(template),
        *startup.check(template),
        *scheduling.check(pcs.metadata, template, environment),
        *(changes.check(previous, template, environment.schedulers) if previous else ()),
    ]
    return Verdict(
        template,
        errors=[problem for problem in problems if problem.fatal],
        warnings=[problem for problem in problems if not problem.fatal],
    )
