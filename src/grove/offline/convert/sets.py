"""Builds the PodCliqueSet for a LeaderWorkerSet or a DisaggregatedSet.

Each role becomes a scaling group, since rollout budgets and restart policies count whole groups.
Each slice becomes a set replica.
"""

from collections.abc import Iterator, Sequence
from contextlib import suppress

from grove.api import kinds, labels, names
from grove.api.base import Manifest
from grove.api.podcliqueset import RecoveryPolicy, StartupType, UpdateScope, UpdateType
from grove.api.scalars import share_of
from grove.offline.convert.cliques import clique_of, queue_labels, without_empty
from grove.offline.convert.exclusive import GROUP_TOPOLOGY, SUBGROUP_TOPOLOGY
from grove.offline.convert.members import Member
from grove.offline.convert.remarks import Remark, field_path
from grove.offline.convert.sources import (
    DISAGGREGATED_SET,
    DS_PREFIX,
    LWS_PREFIX,
    RestartPolicy,
    Role,
    Source,
)
from grove.offline.validation import validate_set
from grove.plan.core import fields
from grove.plan.model.environment import Environment

_AFTER_START = f"{LWS_PREFIX}experimental-recreate-group-after-start"
_CONVERTED_ANNOTATIONS = (GROUP_TOPOLOGY, SUBGROUP_TOPOLOGY, _AFTER_START)
_RECREATING = (RestartPolicy.ON_POD_RESTART, RestartPolicy.AFTER_START)
_DEFAULT_PACE = {"maxUnavailable": 1, "maxSurge": 0, "partition": 0}
SCALE_FIRST = "the group does not start at the autoscaler's size; scale it before it gets requests"

Roles = Sequence[Sequence[Member]]
"""The members of each role."""


def set_of(
    source: Source, roles: Roles, everyone: Sequence[Member], remarks: list[Remark]
) -> Manifest:
    cliques = [clique_of(m, members[0], everyone, remarks) for members in roles for m in members]
    is_ordered = any("startsAfter" in clique["spec"] for clique in cliques)
    template = {
        "cliqueStartupType": StartupType.EXPLICIT.value if is_ordered else None,
        "podCliqueScalingGroups": list(map(_group, roles)),
        "cliques": cliques,
    }
    spec: Manifest = {"replicas": source.slices}
    if source.kind is DISAGGREGATED_SET:  # Its roles roll together, so each revision has them all.
        type_, scope = UpdateType.COHERENT.value, UpdateScope.ALL_COMPONENTS.value
        spec["updateStrategy"] = {"type": type_, "updateScope": scope}
    metadata = {
        "name": source.name,
        "namespace": source.namespace,
        "labels": _kept(source.metadata, "labels"),
        "annotations": _kept(source.metadata, "annotations"),
    }
    remarks += _set_remarks(source)
    remarks += (remark for members in roles for remark in _role_remarks(members))
    return {
        "apiVersion": kinds.SET.api_version,
        "kind": kinds.SET.kind,
        "metadata": without_empty(metadata),
        "spec": spec | {"template": without_empty(template)},
    }


def _group(members: Sequence[Member]) -> Manifest:
    role = members[0].role
    recreates = role.template.restart_policy in _RECREATING
    group = {
        "name": members[0].group,
        "annotations": _kept(role.metadata, "annotations") if role.name else {},
        "cliqueNames": [member.name for member in members],
        "replicas": None if role.is_autoscaled else role.spec.replicas,
        "recoveryPolicy": RecoveryPolicy.ON_POD_RESTART.value if recreates else None,
        "rollingUpdate": _pace(role),
    }
    return without_empty(group)


def _pace(role: Role) -> Manifest:
    """A DisaggregatedSet surges by one where its role gives no budget, or one that comes to 0."""
    given = role.spec.rollout_strategy.rolling_update_configuration
    pace = given.manifest() if given else {}
    if role.name:
        full = _DEFAULT_PACE | pace
        with suppress(ValueError):  # The validation of the set reports a malformed budget.
            down = share_of(full["maxUnavailable"], role.spec.replicas or 1) >= 1
            if not (given and (down or share_of(full["maxSurge"], 1))):
                return {"maxUnavailable": pace.get("maxUnavailable", 0), "maxSurge": 1}
    return {} if pace.items() <= _DEFAULT_PACE.items() else pace


def _kept(metadata: Manifest, part: str) -> dict[str, str]:
    dropped = (LWS_PREFIX, DS_PREFIX, labels.LAST_APPLIED)
    return {k: v for k, v in metadata.get(part, {}).items() if not k.startswith(dropped)}


def _dropped_keys(metadata: Manifest, path: str) -> Iterator[Remark]:
    for part in ("labels", "annotations"):
        for key in metadata.get(part, {}):
            if key.startswith((LWS_PREFIX, DS_PREFIX)) and key not in _CONVERTED_ANNOTATIONS:
                yield Remark("warning", field_path(f"{path}.{part}", key), "has no equivalent")


def _set_remarks(source: Source) -> Iterator[Remark]:
    if source.metadata.get("ownerReferences"):
        message = "left out; the owner will go on creating the old object, so convert it there"
        yield Remark("warning", "metadata.ownerReferences", message)
    if source.metadata.get("finalizers"):
        yield Remark("note", "metadata.finalizers", "left out, since they guard the old object")
    if source.kind is DISAGGREGATED_SET:
        yield from _dropped_keys(source.metadata, "metadata")
        message = "there are no Services for each revision, which end in -prv"
        advice = f"have routers read the pod label {labels.ROUTING_REVISION}"
        yield Remark("warning", "kind", f"{message}; {advice}")
    for role in (role for role in source.roles if role.is_autoscaled):
        yield Remark("warning", f"{role.prefix}scaling", SCALE_FIRST)
    if source.slices > 1:
        yield Remark("note", "spec.slices", "an update now takes one slice after the other")


def _role_remarks(members: Sequence[Member]) -> Iterator[Remark]:
    first = members[0]
    role, name, path = first.role, first.source.name, first.role.template_path
    spec, metadata = f"{role.prefix}spec", f"{role.prefix}metadata"
    group = names.child(name, 0, first.group)
    message = f"is now the group {first.group} of {kinds.SET.kind} {name}"
    yield Remark("note", spec, f"{message}; to scale it: kubectl scale pcsg/{group}")
    yield from _dropped_keys(role.metadata, metadata)
    if role.name:
        for key in sorted(role.metadata.get("labels", {}).keys() - queue_labels(first).keys()):
            at = field_path(f"{metadata}.labels", key)
            yield Remark("note", at, "left out, since a group has no labels; its pods keep theirs")
    if role.template.restart_policy not in _RECREATING:
        message = "an instance that has served and then stays broken for 4 hours is now recreated"
        yield Remark("note", f"{path}.restartPolicy", f"{message}; see terminationDelay")
    if role.template.leader_template and role.template.size == 1:
        yield Remark("note", f"{path}.workerTemplate", "left out, since a size of 1 has no workers")
    if role.template.volume_claim_templates:
        host = names.hostname(names.child(group, 0, first.name), 0)
        message = f"the claims get new names, such as <template>-{host}, and so start empty"
        yield Remark("warning", f"{path}.volumeClaimTemplates", message)
    if role.spec.network_config and role.spec.network_config.subdomain_policy != "Shared":
        message = "all instances now share one subdomain"
        if role.name is None:
            service = names.replica(name, 0)
            message += f". LWS has its Service {service}, so rename the set to run both at once"
        yield Remark("warning", f"{spec}.networkConfig.subdomainPolicy", message)
    if role.spec.group_identity:
        message = "has no equivalent; an instance has an index, and takes the lowest free one"
        yield Remark("note", f"{spec}.groupIdentity", message)
    annotations = role.metadata.get("annotations", {})
    if SUBGROUP_TOPOLOGY in annotations and not role.template.sub_group_policy:
        at = field_path(f"{metadata}.annotations", SUBGROUP_TOPOLOGY)
        yield Remark("warning", at, "left out, since there is no subGroupPolicy")


def refusals(manifest: Manifest, roles: Roles, environment: Environment) -> Iterator[Remark]:
    """Validates a converted set, and reports each error at the field that it came from."""
    origins = {"metadata": "metadata"}
    for position, members in enumerate(roles):
        at, spec = f"{fields.GROUPS}[{position}]", f"{members[0].role.prefix}spec"
        origins[at] = spec
        origins[f"{at}.rollingUpdate"] = f"{spec}.rolloutStrategy.rollingUpdateConfiguration"
    for position, member in enumerate(m for members in roles for m in members):
        at = f"{fields.CLIQUES}[{position}]"
        origins |= {
            at: f"{member.path}.metadata",
            f"{at}.name": "metadata.name",
            f"{at}.spec": member.role.template_path,
            f"{at}.spec.podSpec": f"{member.path}.spec",
        }
    for problem in validate_set(manifest, environment).problems:
        if problem.fatal:
            known = max(filter(problem.path.startswith, origins), key=len, default=None)
            path = origins[known] + problem.path.removeprefix(known) if known else "spec"
            yield Remark("error", path, f"Grove would refuse this: {problem.message}")
