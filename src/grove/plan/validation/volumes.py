"""Validates `volumeClaimTemplates`, as far as Grove reads them or no claim could be made."""

from collections.abc import Iterator

from grove.api.base import Manifest, entries_of, part_of
from grove.api.podclique import PodCliqueSpec, claim_template_name
from grove.api.podcliqueset import CliqueTemplate, SetTemplate
from grove.plan.core import fields, limits
from grove.plan.core.canonical import canonical
from grove.plan.core.fields import FieldError
from grove.plan.validation.naming import DNS_RULE, check_annotations, check_labels, is_label
from grove.plan.workload.startup import VOLUME

_ACCESS_MODES = ("ReadWriteOnce", "ReadWriteOncePod", "ReadOnlyMany", "ReadWriteMany")


def check_volume_claims(
    template: SetTemplate, previous: SetTemplate | None
) -> Iterator[FieldError]:
    for path, clique in fields.cliques(template):
        yield from _clique(f"{path}.spec", clique.spec)
    for path, old, new in fields.counterparts(previous, template) if previous else ():
        if isinstance(old, CliqueTemplate) and isinstance(new, CliqueTemplate):
            yield from _edits(f"{path}.spec.volumeClaimTemplates", old.spec, new.spec)


def _clique(path: str, spec: PodCliqueSpec) -> Iterator[FieldError]:
    claims, field = spec.volume_claim_templates, f"{path}.volumeClaimTemplates"
    if not claims:
        return
    if len(claims) > limits.MAX_VOLUME_CLAIMS:
        message = f"has {len(claims)} entries, and the limit is {limits.MAX_VOLUME_CLAIMS}"
        yield FieldError(field, f"{message}; remove some")
        return
    if not isinstance(spec.pod_spec.get("volumes", []), list):
        yield FieldError(f"{path}.podSpec.volumes", "must be a list of objects")
    volumes = [volume.get("name") for volume in entries_of(spec.pod_spec, "volumes")]
    names = [(f"{field}[{i}].metadata.name", claim_template_name(c)) for i, c in enumerate(claims)]
    for entry, name in names:
        if not name:
            yield FieldError(entry, "is required; add the name that volumeMounts refer to")
        elif not is_label(name):
            yield FieldError(entry, f"{name!r} cannot name a volume; {DNS_RULE}")
        elif name == VOLUME:
            yield FieldError(entry, f"Grove needs the name {name!r} for startup order; use another")
        elif name in volumes:
            message = f"takes the place of the volume {name!r} in podSpec.volumes; remove that"
            yield FieldError(entry, message, fatal=False)
    yield from fields.repeats(entry for entry in names if entry[1])
    for position, claim in enumerate(claims):
        yield from _metadata(f"{field}[{position}].metadata", part_of(claim, "metadata"))
        yield from _spec(f"{field}[{position}].spec", part_of(claim, "spec"))


def _metadata(path: str, metadata: Manifest) -> Iterator[FieldError]:
    for key, check in (("labels", check_labels), ("annotations", check_annotations)):
        found = metadata.get(key, {})
        if isinstance(found, dict) and all(isinstance(value, str) for value in found.values()):
            yield from check(f"{path}.{key}", found)
        else:
            yield FieldError(f"{path}.{key}", "must map keys to text; put each value in quotes")


def _spec(path: str, spec: Manifest) -> Iterator[FieldError]:
    modes = spec.get("accessModes")
    if not (modes and isinstance(modes, list) and all(mode in _ACCESS_MODES for mode in modes)):
        message = f"must list one or more of: {', '.join(_ACCESS_MODES)}"
        yield FieldError(f"{path}.accessModes", message)
    if "storage" not in part_of(spec, "resources", "requests"):
        message = "is required; add a size, such as 100Gi"
        yield FieldError(f"{path}.resources.requests[storage]", message)


def _edits(path: str, old: PodCliqueSpec, new: PodCliqueSpec) -> Iterator[FieldError]:
    before = {claim_template_name(claim): claim for claim in old.volume_claim_templates}
    for position, claim in enumerate(new.volume_claim_templates):
        earlier = before.get(claim_template_name(claim), claim)
        if any(canonical(earlier.get(p)) != canonical(claim.get(p)) for p in ("metadata", "spec")):
            message = (
                "the change applies only to claims that are created from now on; edit those that "
                "exist, or rename the template to give every pod a new one"
            )
            yield FieldError(f"{path}[{position}]", message, fatal=False)
