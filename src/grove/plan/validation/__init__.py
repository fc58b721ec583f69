"""Validates a PodCliqueSet, for the webhook, the operator and `grove validate` alike.

Every problem is reported, each at its field's path."""

import itertools
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, replace

from grove.api.podcliqueset import CliqueTemplate, PodCliqueSet
from grove.plan.core import fields
from grove.plan.core.defaults import effective_template, stray_restart_stamps
from grove.plan.core.fields import FieldError
from grove.plan.model.accepted import AcceptedTemplate
from grove.plan.model.environment import Environment
from grove.plan.model.feature import Submission
from grove.plan.validation import size
from grove.plan.validation.changes import check_changes, check_edit, ignored_changes
from grove.plan.validation.components import check_components
from grove.plan.validation.fallbacks import with_fallbacks
from grove.plan.validation.naming import check_default_budget, check_names
from grove.plan.validation.plugins import check_features, check_scheduling
from grove.plan.validation.pods import check_pod_specs, check_startup, wrapper_in
from grove.plan.validation.topology import check_constraints, old_spellings
from grove.plan.validation.updates import check_disruption_budgets, check_updates
from grove.plan.validation.volumes import check_volume_claims

__all__ = ["MAX_PROBLEMS", "ValidationResult", "bounded", "check_changes", "validate_set"]

MAX_PROBLEMS = 200
"""The most errors, and the most warnings. Messages quote the input, so they must be bounded."""
_MAX_MESSAGE = 600


@dataclass(frozen=True)
class ValidationResult:
    accepted: AcceptedTemplate
    errors: list[FieldError]
    warnings: list[FieldError]
    cliques: Mapping[str, CliqueTemplate]
    """The cliques whose pods are worth checking against Kubernetes' own rules, by path."""

    @property
    def lasting_errors(self) -> list[FieldError]:
        """The errors in the set itself. The cluster's state must not stop a set that is stored."""
        return [error for error in self.errors if not error.external]

    def extended(self, problems: Iterable[FieldError]) -> "ValidationResult":
        """Adds further problems, except about fields that have an error already."""
        faulty = {error.path for error in self.errors}
        added = (problem for problem in problems if problem.path not in faulty)
        kept = list(bounded(itertools.chain(self.errors, self.warnings, added)))
        errors, warnings = [p for p in kept if p.fatal], [p for p in kept if not p.fatal]
        return replace(self, errors=errors, warnings=warnings)


def validate_set(
    pcs: PodCliqueSet,
    previous: AcceptedTemplate | None,
    environment: Environment,
    version: str = "v1alpha1",
) -> ValidationResult:
    """Applies defaults and runs every check. `previous` was last accepted, or None if new.

    `version` is the API version that the set was written in, which decides some defaults.
    """
    before = previous.template if previous else None
    template = effective_template(pcs.spec, before, version)
    default = previous.default_scheduler if previous else environment.schedulers.default
    enrols = _enrols_dra_gpus(pcs, previous, environment)
    accepted = AcceptedTemplate(pcs.metadata, template, default, enrols_dra_gpus=enrols)
    if excesses := list(size.of_template(template.manifest())):
        return ValidationResult(accepted, excesses, [], {})
    accepted = with_fallbacks(accepted, previous, environment.schedulers)
    is_new = previous is None and not pcs.has_run
    problems = itertools.chain(
        size.of_pods(pcs.spec.replicas, template, before),
        size.of_labels(accepted, previous),
        check_names(pcs.metadata, pcs.spec.replicas, template),
        check_default_budget(
            pcs.metadata.name, pcs.spec.replicas, template, environment.disruption.default_budget
        ),
        check_components(template, before, is_new=is_new),
        check_pod_specs(template),
        check_startup(template),
        check_volume_claims(template, before),
        check_updates(template, pcs.strategy),
        check_disruption_budgets(template),
        stray_restart_stamps(pcs.spec),
        check_scheduling(accepted, previous, environment),
        check_constraints(accepted, previous, environment),
        old_spellings(pcs.spec.template),
        check_features(Submission(accepted, previous, pcs.spec.replicas, is_new), environment),
        check_edit(previous, accepted, environment) if previous else (),
        ignored_changes(pcs.spec.template, template),
    )
    checkable = {p: c for p, c in fields.cliques(template) if not wrapper_in(c.spec.pod_spec)}
    return ValidationResult(accepted, [], [], checkable).extended(problems)


def _enrols_dra_gpus(
    pcs: PodCliqueSet, previous: AcceptedTemplate | None, environment: Environment
) -> bool:
    """False for a set that is taken over, or that has used a feature under an earlier release."""
    if previous is None:
        return not (pcs.has_run and pcs.status.observed_generation)
    return previous.enrols_dra_gpus or not any(f.is_used_by(previous) for f in environment.features)


def bounded(problems: Iterable[FieldError]) -> Iterator[FieldError]:
    errors = warnings = 0
    for problem in problems:
        errors, warnings = errors + problem.fatal, warnings + (not problem.fatal)
        if errors > MAX_PROBLEMS:
            yield FieldError("spec", f"has more than {MAX_PROBLEMS} problems; fix these first")
            return
        if problem.fatal or warnings <= MAX_PROBLEMS:
            yield problem._replace(path=_short(problem.path), message=_short(problem.message))


def _short(text: str) -> str:
    """Cuts the middle out of a long text. The end stays, since it has the advice."""
    half = _MAX_MESSAGE // 2
    return text if len(text) <= _MAX_MESSAGE else f"{text[:half]}...{text[-half:]}"
