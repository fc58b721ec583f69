"""Asks the API server whether a set's pod specs are valid.

The rules are thus those of the cluster's own version, and no admission webhook for pods runs."""

import asyncio
import itertools
import re
from collections.abc import Iterator, Mapping

from grove.api import kinds
from grove.api.base import Manifest, entries_of, part_of
from grove.api.podclique import claim_template_name
from grove.api.podcliqueset import CliqueTemplate
from grove.plan.core.fields import FieldError
from grove.plan.core.pod_specs import with_volumes
from grove.plan.validation import MAX_PROBLEMS
from grove.runtime import errors
from grove.runtime.api import Api
from grove.runtime.client import Client
from grove.runtime.objects import Json
from grove.webhooks.admission import schemas
from grove.webhooks.configurations import TIMEOUT_SECONDS

_DRY_RUN_SECONDS = TIMEOUT_SECONDS / 2
_ROOT, _POD_SPEC = "template.spec", ".spec.podSpec"
_OVERRIDDEN = ("hostname", "subdomain")
_UNDECODABLE = "cannot be handled as a PodTemplate: "
_IN_VOLUME = re.compile(r"\.podSpec\.volumes\[(\d+)\](\.ephemeral.*)?")
_UNKNOWN_FIELD = re.compile(rf'unknown field "{re.escape(_ROOT)}\.((?:[^"\\]|\\.)*)"')


async def check_pod_specs(
    client: Client, namespace: str, cliques: Mapping[str, CliqueTemplate]
) -> list[FieldError]:
    """Validates the cliques, given by path. A clique that cannot be checked gets a warning."""
    found = await asyncio.gather(
        *(_check_pod_spec(client, namespace, *item) for item in cliques.items())
    )
    return [problem for problems in found for problem in problems]


async def _check_pod_spec(
    client: Client, namespace: str, path: str, clique: CliqueTemplate
) -> list[FieldError]:
    spec = {key: value for key, value in clique.spec.pod_spec.items() if key not in _OVERRIDDEN}
    claims = clique.spec.volume_claim_templates
    spec = with_volumes(spec, [_as_volume(claim) for claim in claims if claim_template_name(claim)])
    manifest = {
        "metadata": {"namespace": namespace, "generateName": "grove-check-"},
        "template": {"metadata": {"annotations": clique.annotations}, "spec": spec},
    }
    problems: list[FieldError] = []
    try:
        async with asyncio.timeout(_DRY_RUN_SECONDS):
            refusal = await _try_create(client, manifest, strict=True)
            problems += _unknown_fields(path + _POD_SPEC, refusal) if refusal else ()
            if problems:  # Unknown fields stop the server before it checks any value.
                refusal = await _try_create(client, manifest, strict=False)
            problems += _invalid_values(path, spec, refusal) if refusal else ()
    except (errors.ClientError, TimeoutError) as error:
        message = f"could not be checked: {str(error) or 'the API server did not answer in time'}"
        problems.append(FieldError(path + _POD_SPEC, message, fatal=False))
    return [_at_claim_template(problem, path, spec, claims) for problem in problems]


def _as_volume(claim: Manifest) -> Manifest:
    """An ephemeral volume is checked by the rules for claims, and counts against no quota."""
    source = {"volumeClaimTemplate": {"spec": part_of(claim, "spec")}}
    return {"name": claim_template_name(claim), "ephemeral": source}


def _at_claim_template(
    problem: FieldError, path: str, spec: Manifest, claims: list[Manifest]
) -> FieldError:
    """Moves a problem from a volume of `_as_volume` to its entry in `volumeClaimTemplates`."""
    found, volumes = _IN_VOLUME.search(problem.path), entries_of(spec, "volumes")
    names = list(map(claim_template_name, claims))
    if not (found and names) or (name := volumes[int(found[1])].get("name")) not in names:
        return problem
    field = (found[2] or ".metadata.name").removeprefix(".ephemeral.volumeClaimTemplate")
    return problem._replace(path=f"{path}.spec.volumeClaimTemplates[{names.index(name)}]{field}")


async def _try_create(client: Client, manifest: Manifest, *, strict: bool) -> errors.Invalid | None:
    try:
        await Api[Json](client, kinds.POD_TEMPLATE, dict).create(
            manifest, dry_run=True, strict=strict
        )
    except errors.Invalid as error:
        return error
    return None


def _unknown_fields(path: str, refusal: errors.Invalid) -> Iterator[FieldError]:
    _, undecodable, causes = str(refusal).partition(_UNDECODABLE)
    for field in _UNKNOWN_FIELD.findall(causes) if undecodable else ():
        parent, _, name = field.rpartition(".")
        known = schemas.schema_at(schemas.builtin("PodSpec"), parent)
        if name in known.get("properties", ()):
            message = f"unknown field {name!r} in this version of Kubernetes; remove it"
            yield FieldError(f"{path}.{field}", message)
        else:
            yield schemas.unknown_field(f"{path}.{field}", name, known)


def _invalid_values(path: str, spec: Manifest, refusal: errors.Invalid) -> list[FieldError]:
    """Maps the causes to the set's paths. Raises an error that is not about the pod spec.

    A policy that forbids PodTemplates gives such an error.
    """
    _, undecodable, detail = str(refusal).partition(_UNDECODABLE)
    if undecodable:  # The server stops at the first value of a wrong type, and gives no path.
        located = schemas.check(spec, schemas.builtin("PodSpec"), path + _POD_SPEC)
        return list(itertools.islice(located, MAX_PROBLEMS)) or [
            FieldError(path + _POD_SPEC, detail)
        ]
    problems = [
        FieldError(
            path + ours + cause["field"].removeprefix(theirs), cause.get("message", "is invalid")
        )
        for cause in refusal.causes
        for theirs, ours in ((_ROOT, _POD_SPEC), ("template.annotations", ".annotations"))
        if cause.get("field", "").startswith(theirs)
    ]
    if not problems:
        raise refusal
    return problems
