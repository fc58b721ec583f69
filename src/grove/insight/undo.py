"""Builds the patch that takes a set back to an earlier revision."""

from grove.api.base import Manifest
from grove.api.podcliqueset import Revision, SetTemplate, StartupType, UpdateType
from grove.insight.snapshot import Snapshot
from grove.plan.core.children import without
from grove.plan.core.defaults import restart_stamps, without_restart_stamps


def undo_patch(snapshot: Snapshot, stored: Manifest, target: Revision) -> Manifest:
    """Returns the spec patch that goes back to `target`'s pod templates and layout.

    Components that stay keep their sizes and settings. Members get their sizes back, since those
    are part of the revision. A component that returns is as it was.
    """
    stamps, template = restart_stamps(target.data.template), stored["spec"]["template"]
    then, newest = without_restart_stamps(target.data.template), snapshot.history[0].data.template
    members, members_now = then.groups_by_member(), snapshot.pcs.spec.template.groups_by_member()
    present = {clique["name"]: clique for clique in template["cliques"]}
    cliques = []
    for old in _in_order(then, list(present)):
        name = old["name"]
        has_stayed = name in present and (name in members) == (name in members_now)
        clique = present[name] if has_stayed else old
        cliques.append(_clique(clique, old, newest, is_member=name in members))
    present = {group["name"]: group for group in template.get("podCliqueScalingGroups") or ()}
    olds = (group.manifest() for group in then.pod_clique_scaling_groups)
    groups = [_group(present.get(old["name"], old), old) for old in olds]
    if snapshot.pcs.strategy.type is UpdateType.ON_DELETE:
        cliques, groups = (
            [without(c, ["rollingUpdate"]) for c in own] for own in (cliques, groups)
        )

    known = {clique.name for clique in then.cliques}
    withdrawn = sorted({*restart_stamps(newest), *snapshot.pcs.spec.restarted_at})
    restarts = {name: "" if name in known else None for name in withdrawn} | stamps
    return {
        "template": {
            "cliques": cliques,
            "podCliqueScalingGroups": groups or None,
            "priorityClassName": then.priority_class_name,
        },
        "restartedAt": restarts or None,
    }


def _clique(clique: Manifest, old: Manifest, newest: SetTemplate, *, is_member: bool) -> Manifest:
    spec = _taking(clique["spec"], old["spec"], "podSpec", "volumeClaimTemplates", "startsAfter")
    if is_member:
        spec = without(spec, ["minAvailable"]) | _shape_of(old, newest)
    else:
        spec = _with_minimum(spec, old["spec"], "autoScalingConfig")
    return _taking(clique, old, "labels", "annotations") | {"spec": spec}


def _group(group: Manifest, old: Manifest) -> Manifest:
    return _with_minimum(_taking(group, old, "cliqueNames"), old, "scaleConfig")


def _with_minimum(sized: Manifest, old: Manifest, scaling: str) -> Manifest:
    """A size that is too small for the old minimum goes back with it."""
    minimum: int = old.get("minAvailable", 1)
    fields = ["minAvailable"]
    fields += ["replicas"] * (0 < sized.get("replicas", minimum) < minimum)
    fields += [scaling] * (0 < (sized.get(scaling) or {}).get("minReplicas", minimum) < minimum)
    return _taking(sized, old, *fields)


def _taking(own: Manifest, other: Manifest, *fields: str) -> Manifest:
    return without(own, fields) | {field: other[field] for field in fields if field in other}


def _shape_of(member: Manifest, newest: SetTemplate) -> Manifest:
    """A member's size and minimum. The latter is spelt out if omitting it would keep another."""
    shape = {k: v for k, v in member["spec"].items() if k in ("replicas", "minAvailable")}
    specs = (clique.spec for clique in newest.cliques if clique.name == member["name"])
    if any(spec.min_available and spec.replicas == shape["replicas"] for spec in specs):
        shape.setdefault("minAvailable", max(1, shape["replicas"]))
    return shape


def _in_order(template: SetTemplate, names: list[str]) -> list[Manifest]:
    """The cliques keep their present order, unless that is the order in which they start."""
    cliques = {clique.name: clique.manifest() for clique in template.cliques}
    is_free = template.clique_startup_type is not StartupType.IN_ORDER
    return [
        cliques[n] for n in (names if is_free and sorted(names) == sorted(cliques) else cliques)
    ]
