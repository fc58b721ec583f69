"""Validates sets and bindings as a cluster would, as far as that is possible without one."""

from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import partial
from typing import NamedTuple

from grove.api.base import Manifest
from grove.api.podcliqueset import PodCliqueSet
from grove.api.topology import BindingSpec, ClusterTopologyBinding
from grove.plan import validation
from grove.plan.core.defaults import without_nulls
from grove.plan.core.fields import FieldError
from grove.plan.core.writes import merged
from grove.plan.model.accepted import AcceptedTemplate
from grove.plan.model.environment import Environment
from grove.plan.validation import bounded, size
from grove.plan.validation.downtime import LiveSizes, check_downtime
from grove.plan.validation.naming import SUBDOMAIN_RULE, is_subdomain
from grove.plan.validation.topology import check_binding
from grove.webhooks.admission import schemas
from grove.webhooks.admission.schemas import embedded_problems, read, shape_problems, size_problems


class OfflineResult(NamedTuple):
    problems: list[FieldError]
    admitted: tuple[PodCliqueSet, AcceptedTemplate] | None = None
    problems_in: Callable[[Environment], Iterable[FieldError]] = lambda _: ()
    """Checks the object in another environment, without reading a set or its schemas again."""


def validate_set(
    raw: Manifest,
    environment: Environment,
    previous: AcceptedTemplate | None = None,
    sizes: LiveSizes | None = None,
) -> OfflineResult:
    """Validates a set. Unlike the API server, it goes on after schema errors if it can.

    The warning about downtime needs `sizes`, since a component may have been scaled.
    """
    if excesses := size_problems(raw):
        return OfflineResult(excesses)
    problems, pcs = list(bounded(shape_problems(raw))), read(raw)
    if pcs is None:
        return OfflineResult(problems or [FieldError("spec", "cannot be read")])
    version = raw["apiVersion"].rpartition("/")[2]
    check = partial(validation.validate_set, pcs, previous, version=version)
    verdict = check(environment)
    verdict = verdict.extended(embedded_problems(verdict.accepted.template))
    verdict = verdict.extended(
        problem
        for path, clique in verdict.cliques.items()
        for problem in schemas.check(
            clique.spec.pod_spec, schemas.builtin("PodSpec"), f"{path}.spec.podSpec"
        )
    )
    if previous and sizes is not None and not (verdict.errors or problems):
        verdict = verdict.extended(check_downtime(pcs, previous, verdict.accepted, sizes))
    reported = {problem.path for problem in problems}
    problems += (p for p in (*verdict.errors, *verdict.warnings) if p.path not in reported)
    refused = any(problem.fatal for problem in problems)
    admitted = None if refused else (pcs, verdict.accepted)
    return OfflineResult(problems, admitted, lambda other: check(other).errors)


def without_repeated_pack_domain(raw: Manifest) -> Manifest:
    """Drops a `packDomain` that repeats `pack.required`, as the defaulting webhook does."""
    with suppress(LookupError, TypeError):
        constraint = raw["spec"]["template"]["topologyConstraint"]
        if constraint["packDomain"] == constraint["pack"]["required"]:
            patch = {"spec": {"template": {"topologyConstraint": {"packDomain": None}}}}
            return dict(merged(raw, patch))
    return raw


def validate_binding(
    raw: Manifest, environment: Environment
) -> tuple[list[FieldError], dict[str, BindingSpec]]:
    """Returns a binding's problems, and its spec by its name if it would be admitted."""
    if excess := size.bulk(raw):
        return [FieldError("spec", excess)], {}
    if problems := list(bounded(shape_problems(raw, ClusterTopologyBinding))):
        return problems, {}
    given = without_nulls(raw)
    if not is_subdomain(name := given.get("metadata", {}).get("name", "")):
        message = f"{name!r} cannot name a binding; {SUBDOMAIN_RULE}"
        return [FieldError("metadata.name", message)], {}
    spec = BindingSpec.model_validate(given["spec"])
    problems = list(bounded(check_binding(spec, environment.schedulers)))
    return problems, {} if any(problem.fatal for problem in problems) else {name: spec}
