"""Converts the objects that refer to a LeaderWorkerSet or a DisaggregatedSet, or to its pods."""

from collections.abc import Iterator, Sequence

from grove.api import kinds, labels, names
from grove.api.base import Manifest, entries_of, part_of
from grove.offline.convert.cliques import copied
from grove.offline.convert.leftovers import leftovers
from grove.offline.convert.members import Member
from grove.offline.convert.remarks import Remark
from grove.offline.convert.selectors import POLICY_KINDS, rewrite_selectors
from grove.offline.convert.sets import SCALE_FIRST

_ROLE_SCALER = "DisaggregatedSetRoleScaler"
_FROM_THE_SERVER = ("uid", "resourceVersion", "generation", "creationTimestamp", "managedFields")
_IF_REWRITTEN = {
    kinds.SERVICE.kind: Remark(
        "note", "kind", "apply this with --server-side, or kubectl may keep the old selector too"
    ),
    kinds.POD_BUDGET.kind: Remark(
        "note", "kind", "this counts pods; a disruptionBudget on the group counts whole instances"
    ),
} | dict.fromkeys(
    POLICY_KINDS,
    Remark(
        "warning",
        "metadata.name",
        "the old pods need the old policy; apply this under another name, before the new set",
    ),
)


def other_object(
    raw: Manifest, everyone: Sequence[Member], remarks: list[Remark]
) -> Manifest | None:
    """Returns the object's new form, or None if it goes with the old object."""
    manifest = copied(raw)
    metadata = part_of(manifest, "metadata")
    local = [member for member in everyone if member.is_in(metadata.get("namespace"))]
    owners = [(o.get("kind"), o.get("name")) for o in entries_of(metadata, "ownerReferences")]
    for member in local:
        if (member.source.kind.kind, member.source.name) in owners or _is_scaled(
            member, raw["kind"], metadata.get("name")
        ):
            remarks.append(
                Remark(
                    "note", "kind", f"left out, since it belongs to the old {member.source.name}"
                )
            )
            return None
    if raw["kind"] == kinds.SERVICE.kind:
        remarks += _name_clashes(metadata.get("name"), local)
    remarks += rewrite_selectors(manifest, "", metadata.get("namespace"), everyone)
    remarks += _retarget(part_of(manifest, "spec", "scaleTargetRef"), local)
    if manifest != raw:
        remarks += filter(None, [_IF_REWRITTEN.get(raw["kind"])])
        manifest.pop("status", None)
        part_of(metadata, "annotations").pop(labels.LAST_APPLIED, None)
        for key in _FROM_THE_SERVER:  # An export with these can be applied only once.
            metadata.pop(key, None)
    remarks += leftovers(manifest, "", everyone)
    return manifest


def _name_clashes(name: object, members: Sequence[Member]) -> Iterator[Remark]:
    set_name, _, index = str(name).rpartition("-")
    number = labels.parse_index(index)
    for source in (member.source for member in members):
        if source.name == set_name and number is not None and number < source.slices:
            message = "Grove needs this name for the Service that gives its pods their DNS names"
            yield Remark("error", "metadata.name", f"{message}; rename this one, or the set")


def _is_scaled(member: Member, kind: object, name: object) -> bool:
    """Whether this is the object whose scale subresource had the size of the member's role."""
    source, role = member.source, member.role.name
    scaled = (_ROLE_SCALER, f"{source.name}-{role}") if role else (source.kind.kind, source.name)
    return (kind, name) == scaled


def _retarget(target: Manifest, members: Sequence[Member]) -> Iterator[Remark]:
    """Points a HorizontalPodAutoscaler or KEDA's ScaledObject at the group."""
    for member in members:
        if _is_scaled(member, target.get("kind"), target.get("name")):
            group = names.child(member.source.name, 0, member.group)
            target.update(apiVersion=kinds.GROUP.api_version, kind=kinds.GROUP.kind, name=group)
            yield Remark("note", "spec.scaleTargetRef", f"now scales {kinds.GROUP.kind} {group}")
            if not member.role.is_autoscaled:
                yield Remark("warning", "spec.scaleTargetRef", SCALE_FIRST)
