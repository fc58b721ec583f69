"""Admits the kinds that users edit: PodCliqueSets and ClusterTopologyBindings.

Sets are defaulted and validated. Bindings are validated, and keep the levels that sets require.
Any other change to one that sets use gets a warning.
"""

import asyncio
import itertools
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from pydantic import ValidationError

from grove.api import kinds, labels
from grove.api.base import Manifest, part_of
from grove.api.config_file import describe_errors
from grove.api.podcliqueset import CliqueTemplate, PodCliqueSet, SetTemplate
from grove.api.topology import DEFAULT_BINDING, BindingSpec
from grove.plan.core import fields
from grove.plan.core.defaults import effective_template, with_defaults
from grove.plan.core.fields import FieldError
from grove.plan.model.accepted import AcceptedTemplate
from grove.plan.model.environment import Environment
from grove.plan.model.topology import binding_of
from grove.plan.validation import ValidationResult, bounded, validate_set
from grove.plan.validation.downtime import LiveSizes, check_downtime, live_sizes
from grove.plan.validation.topology import check_binding, consequences, old_spellings, refusals
from grove.runtime.client import Client
from grove.runtime.objects import key_of
from grove.webhooks.admission import ClusterState
from grove.webhooks.admission.access import added_references, check_access
from grove.webhooks.admission.dry_run import check_pod_specs
from grove.webhooks.admission.schemas import embedded_problems, read, shape_problems, size_problems
from grove.webhooks.protocol import (
    AdmissionRequest,
    AdmissionResponse,
    MalformedRequest,
    invalid,
    refused,
)


class SetAdmission:
    def __init__(self, cluster: ClusterState, client: Client) -> None:
        self._cluster = cluster
        self._client = client

    async def default(self, request: AdmissionRequest) -> AdmissionResponse:
        """Patches in the defaults. An unreadable set is left for the schema and `validate`."""
        raw = _edited(request, "spec")
        pcs = _read(raw)
        if raw is None or pcs is None:
            return AdmissionResponse()
        previous = None
        if old := _stored(request):
            accepted = self._cluster.accepted(old.metadata)
            previous = accepted.template if accepted else with_defaults(old.spec.template)
        template = with_defaults(pcs.spec.template, previous, request.kind.version)
        strategy = pcs.strategy
        filled: Manifest = {"template": template.manifest(), "updateStrategy": strategy.manifest()}
        filled["replicas"] = (old or pcs).spec.replicas
        deprecated = _replaced_pack_domains(pcs.spec.template, is_new=old is None)
        removals = ({"op": "remove", "path": pointer} for pointer in deprecated)
        patch = [*_additions(raw["spec"], filled, "/spec"), *removals]
        return AdmissionResponse(warnings=list(map(str, deprecated.values())), patch=patch)

    async def validate(self, request: AdmissionRequest) -> AdmissionResponse:
        raw = _edited(request, "spec", "labels", "annotations")
        if raw is None:
            return AdmissionResponse()
        if excesses := size_problems(raw):
            # A set that was stored with such a spec can still be labelled.
            new = [p for p in excesses if p.path == "metadata" or _edited(request, "spec")]
            return invalid(request, request.name[:253], new, []) if new else AdmissionResponse()
        pcs, old = read(raw), _stored(request)
        if pcs is None:
            causes = "; ".join(map(str, itertools.islice(shape_problems(raw), 10)))
            raise MalformedRequest(
                f"the object is not a PodCliqueSet: {causes or 'it cannot be read'}"
            )

        if binding := binding_of(pcs.spec.template):
            await self._cluster.look_for_binding(binding)
        await asyncio.sleep(0)  # Let others run: parsing and validating a large set are slow.
        environment, version = self._cluster.environment_of(pcs), request.kind.version
        previous = self._previous(old, environment) if old else None
        verdict = validate_set(pcs, previous, environment, version)
        await asyncio.sleep(0)
        stored = None
        if old is not None:
            stored = effective_template(old.spec, previous.template if previous else None, version)
        if old and stored == verdict.accepted.template:
            verdict = _without_old_problems(
                verdict, validate_set(old, previous, environment, version)
            )
        else:
            verdict = verdict.extended(embedded_problems(verdict.accepted.template))
            changed = _cliques_with_changed_pods(verdict, stored)
            verdict = verdict.extended(
                await check_pod_specs(self._client, request.namespace, changed)
            )
        if not verdict.errors:
            before = previous.template if previous else None
            added = added_references(environment.features, verdict.accepted, before)
            verdict = verdict.extended(await check_access(self._client, request, added))
        if previous and not verdict.errors and stored != verdict.accepted.template:
            await asyncio.sleep(0)
            sizes = self._live_sizes(pcs)
            verdict = verdict.extended(check_downtime(pcs, previous, verdict.accepted, sizes))

        warnings = [str(warning) for warning in verdict.warnings]
        if verdict.errors:
            return invalid(request, pcs.metadata.name, verdict.errors, warnings)
        return AdmissionResponse(warnings=warnings)

    def _live_sizes(self, pcs: PodCliqueSet) -> LiveSizes:
        if pcs.spec.replicas != 1 or self._cluster.accepted(pcs.metadata) is None:
            return {}
        view, key = self._cluster.view, key_of(pcs)
        return live_sizes([*view.groups_of[key], *view.cliques_of[key]])

    def _previous(self, old: PodCliqueSet, environment: Environment) -> AcceptedTemplate | None:
        """Returns the last accepted template, since the stored set may hold an invalid edit."""
        if accepted := self._cluster.accepted(old.metadata):
            return accepted
        unseen = validate_set(old, None, environment)
        return None if unseen.lasting_errors else unseen.accepted


def _edited(request: AdmissionRequest, *parts: str) -> Manifest | None:
    """Returns the new set, or None if the request deletes it or changes none of `parts`."""
    request.expect(kinds.SET)
    new, old = request.object, request.old_object
    if request.operation not in ("CREATE", "UPDATE"):
        return None
    if new is None or (old is None) != (request.operation == "CREATE"):
        raise MalformedRequest("CREATE needs an object, and UPDATE an object and an oldObject")
    if old is None:
        return new
    same = all(_part(new, part) == _part(old, part) for part in parts)
    return None if same else new


def _part(obj: Manifest, name: str) -> object:
    return (obj if name == "spec" else part_of(obj, "metadata")).get(name) or None


def _read(raw: Manifest | None) -> PodCliqueSet | None:
    return None if raw is None or size_problems(raw) else read(raw)


def _stored(request: AdmissionRequest) -> PodCliqueSet | None:
    """Returns the old set, or only its metadata if it is too large to read.

    The metadata is enough to find the accepted template.
    """
    old = request.old_object
    if old is None:
        return None
    return _read(old) or _read(old | {"spec": {"template": {"cliques": []}}})


def _additions(raw: Any, filled: Any, pointer: str) -> Iterator[Manifest]:
    """Yields a JSON patch that adds to `raw` what only `filled` has, and changes nothing else."""
    if raw == filled:
        return
    if isinstance(raw, list) and isinstance(filled, list):
        for position, (given, complete) in enumerate(zip(raw, filled, strict=True)):
            yield from _additions(given, complete, f"{pointer}/{position}")
    elif isinstance(raw, dict) and isinstance(filled, dict):
        for key, value in filled.items():
            path = f"{pointer}/{key.replace('~', '~0').replace('/', '~1')}"
            if raw.get(key) in (None, "") and raw.get(key) != value:
                yield {"op": "add", "path": path, "value": value}
            else:
                yield from _additions(raw.get(key), value, path)


def _replaced_pack_domains(written: SetTemplate, *, is_new: bool) -> dict[str, FieldError]:
    """Returns a warning, by JSON pointer, for each `packDomain` that `pack.required` replaces.

    Applying the same file again sends both fields.
    """
    pointers = [
        "/spec/template",
        *(
            f"/spec/template/podCliqueScalingGroups/{i}"
            for i in range(len(written.pod_clique_scaling_groups))
        ),
        *(f"/spec/template/cliques/{i}" for i in range(len(written.cliques))),
    ]
    warnings, replaced = {warning.path: warning for warning in old_spellings(written)}, {}
    for pointer, (path, level) in zip(pointers, fields.levels(written), strict=True):
        if (constraint := level.topology_constraint) and constraint.pack_domain:
            required = constraint.pack and constraint.pack.required
            if required is None or (required == constraint.pack_domain and not is_new):
                warning = warnings[f"{path}.topologyConstraint.packDomain"]
                replaced[f"{pointer}/topologyConstraint/packDomain"] = warning
    return replaced


def _without_old_problems(verdict: ValidationResult, before: ValidationResult) -> ValidationResult:
    """Turns errors that the stored set has too into warnings, so the set can still be managed.

    An edit made while no webhook ran can leave an invalid set.
    """
    known = {*before.errors, *before.warnings}
    tolerated = [error._replace(fatal=False) for error in verdict.errors if error in known]
    return replace(
        verdict,
        errors=[error for error in verdict.errors if error not in known],
        warnings=[*tolerated, *(warning for warning in verdict.warnings if warning not in known)],
    )


def _cliques_with_changed_pods(
    verdict: ValidationResult, stored: SetTemplate | None
) -> dict[str, CliqueTemplate]:
    def checked(clique: CliqueTemplate) -> object:
        return clique.annotations, clique.spec.pod_spec, clique.spec.volume_claim_templates

    before = {c.name: checked(c) for c in (stored.cliques if stored else ())}
    return {p: c for p, c in verdict.cliques.items() if before.get(c.name) != checked(c)}


class BindingAdmission:
    def __init__(self, cluster: ClusterState) -> None:
        self._cluster = cluster

    async def validate(self, request: AdmissionRequest) -> AdmissionResponse:
        request.expect(kinds.BINDING)
        new, old = _binding_spec(request.object), _binding_spec(request.old_object)
        if new == old:
            return AdmissionResponse()
        environment = self._cluster.environment()
        problems = list(bounded(check_binding(new, environment.schedulers))) if new else []
        warnings = [str(problem) for problem in problems if not problem.fatal]
        if errors := [problem for problem in problems if problem.fatal]:
            return invalid(request, request.name[:253], errors, warnings)
        if old and environment.topology.enabled:
            name = _binding_name(request)
            users = self._cluster.sets_bound_to(name)
            if new is None and name == DEFAULT_BINDING:  # The configuration may bring it back.
                new = environment.topology.implied_binding
            if not _allows_removal(request) and (cause := refusals(old, new, users)):
                return refused(403, "Forbidden", cause)
            warnings += consequences(old, new, users)
        return AdmissionResponse(warnings=warnings)


def _allows_removal(request: AdmissionRequest) -> bool:
    annotations = part_of(request.object or request.old_object, "metadata", "annotations")
    return annotations.get(labels.ALLOW_LEVEL_REMOVAL) == "true"


def _binding_name(request: AdmissionRequest) -> str:
    """Returns the binding's name, which the request itself lacks in a `deletecollection`."""
    metadata = (request.old_object or {}).get("metadata")
    return str(metadata.get("name")) if isinstance(metadata, dict) else request.name


def _binding_spec(obj: Manifest | None) -> BindingSpec | None:
    try:
        return None if obj is None else BindingSpec.model_validate(obj.get("spec"), by_name=False)
    except ValidationError as error:
        causes = describe_errors(error)[:1000]
        raise MalformedRequest(
            f"the object is not a {kinds.BINDING.kind}: spec: {causes}"
        ) from None
