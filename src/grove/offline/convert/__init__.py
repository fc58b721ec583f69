"""Converts LeaderWorkerSets and DisaggregatedSets, and the objects that refer to them."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from grove.api import kinds, names
from grove.api.base import Manifest
from grove.offline.convert import sources
from grove.offline.convert.cliques import copied
from grove.offline.convert.leftovers import leftovers
from grove.offline.convert.members import Member, members_of
from grove.offline.convert.remarks import Remark
from grove.offline.convert.selectors import rewrite_selectors
from grove.offline.convert.sets import refusals, set_of
from grove.plan.model.environment import Environment
from grove.plan.workload.pod_manifest import part_of

_ROLE_SCALER = "DisaggregatedSetRoleScaler"
_IF_REWRITTEN = {
    kinds.POD_BUDGET.kind: Remark(
        "note", "kind", "this counts pods; a disruptionBudget on the group counts whole instances"
    ),
    "NetworkPolicy": Remark(
        "warning",
        "metadata.name",
        "the old pods need the old policy; apply this under another name, before the new set",
    ),
}


class Converted(NamedTuple):
    manifest: Manifest
    remarks: list[Remark]


def is_convertible(manifest: Manifest) -> bool:
    return sources.kind_of(manifest) is not None


def convert(objects: Sequence[Manifest], environment: Environment) -> Iterator[Converted]:
    """Yields one result for each object. The results are of use only if none has an error."""
    read = [sources.read(raw, kind) if (kind := sources.kind_of(raw)) else None for raw in objects]
    divided = [members_of(each) if isinstance(each, sources.Source) else [] for each in read]
    everyone = [member for roles in divided for members in roles for member in members]
    for raw, source, roles in zip(objects, read, divided, strict=True):
        if source is None:
            yield _other_object(raw, everyone)
        elif isinstance(source, list):
            yield Converted(raw, source)
        else:
            manifest = set_of(source, roles, everyone, remarks := list[Remark]())
            remarks += refusals(manifest, roles, environment)
            yield Converted(manifest, list(dict.fromkeys(remarks)))  # Cliques may share a template.


def _other_object(raw: Manifest, everyone: Sequence[Member]) -> Converted:
    manifest, namespace = copied(raw), part_of(raw, "metadata").get("namespace")
    remarks = list(rewrite_selectors(manifest, "", namespace, everyone))
    if manifest != raw and raw["kind"] in _IF_REWRITTEN:
        remarks.append(_IF_REWRITTEN[raw["kind"]])
    remarks += _retarget(part_of(manifest, "spec", "scaleTargetRef"), namespace, everyone)
    remarks += leftovers(manifest, "", {member.source.name for member in everyone})
    return Converted(manifest, remarks)


def _retarget(target: Manifest, namespace: object, everyone: Sequence[Member]) -> Iterator[Remark]:
    """Points a HorizontalPodAutoscaler or KEDA's ScaledObject at the group."""
    for member in everyone:
        source, role = member.source, member.role.name
        scaled = (
            (_ROLE_SCALER, f"{source.name}-{role}") if role else (source.kind.kind, source.name)
        )
        if (target.get("kind"), target.get("name")) == scaled and member.is_in(namespace):
            group = names.child(source.name, 0, member.group)
            target.update(apiVersion=kinds.GROUP.api_version, kind=kinds.GROUP.kind, name=group)
            yield Remark("note", "spec.scaleTargetRef", f"now scales {kinds.GROUP.kind} {group}")
            return
