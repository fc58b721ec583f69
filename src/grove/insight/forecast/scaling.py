"""One set replica just after an edit: resized and relabelled, but with no pod updated yet."""

from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from datetime import datetime
from functools import cached_property
from typing import TypeVar

from pydantic import TypeAdapter

from grove.api import kinds
from grove.api.base import Manifest
from grove.api.core import Pod, PodSpec, by_index
from grove.api.kinds import Kind
from grove.api.meta import ObjectMeta
from grove.api.podclique import PodClique
from grove.api.scalinggroup import PodCliqueScalingGroup
from grove.insight.snapshot import Snapshot, grouped
from grove.plan.core.keys import Replica, group_replica_of
from grove.plan.core.writes import Create, Delete, Update, Write, merged
from grove.plan.model.backend import PodMutation
from grove.plan.model.environment import Environment
from grove.plan.model.replicas import SetReplicaState, capped_group
from grove.plan.model.resolved import ResolvedSet
from grove.plan.rollout.components import Unit
from grove.plan.workload.cliques import member_writes
from grove.plan.workload.pods import plan_pods
from grove.plan.workload.set_replica import ReplicaObjects, replica_writes

T = TypeVar("T", PodClique, PodCliqueScalingGroup)

_METADATA = TypeAdapter(ObjectMeta)


@dataclass
class Scaled:
    set_replica: SetReplicaState
    pods: dict[str, list[Pod]]
    """By clique."""
    created: dict[str, None] = field(default_factory=dict)
    """Hostnames, in order. So are those that were deleted."""
    deleted: dict[str, None] = field(default_factory=dict)
    shrunk: set[str] = field(default_factory=set)
    """The components that lost pods, by template."""

    def hostnames(self, unit: Unit) -> list[str]:
        if isinstance(unit.replacement, Delete):
            return [self._hostnames[unit.replacement.target.uid]]
        return [pod.spec.hostname for clique in unit.cliques for pod in by_index(self.pods[clique])]

    @cached_property
    def _hostnames(self) -> dict[str, str]:
        return {p.metadata.uid: p.spec.hostname for pods in self.pods.values() for p in pods}


def scaled(
    snapshot: Snapshot, resolved: ResolvedSet, number: int, environment: Environment, now: datetime
) -> Scaled:
    before, pods = snapshot.set_replica(resolved, number), dict[str, list[Pod]]()
    after = _with_children(before, snapshot.cliques_in[number], now)
    result = Scaled(replace(after, pods_of=lambda clique: pods[clique.metadata.name]), pods)
    wanted = {
        c.metadata.name: c
        for replica_cliques in after.all_replica_cliques()
        for c in replica_cliques.cliques
    }
    for name, clique in (
        wanted | {c.metadata.name: c for c in snapshot.cliques_in[number]}
    ).items():
        pods[name] = [pod for pod in snapshot.pods_of(clique) if not pod.metadata.terminating]
        lost = len(result.deleted)
        if name in wanted:
            _resize(result, wanted[name], environment, now)
        else:
            result.deleted |= {pod.spec.hostname: None for pod in by_index(pods.pop(name))}
        if len(result.deleted) > lost and (template := resolved.template_of(clique)):
            result.shrunk.add(resolved.group_of.get(template.name, template).name)
    return result


def _with_children(
    live: SetReplicaState, cliques: Iterable[PodClique], now: datetime
) -> SetReplicaState:
    resolved, present = live.resolved, grouped(cliques, group_replica_of)
    objects = ReplicaObjects(cliques=live.standalone_cliques, groups=live.groups)
    writes = list(replica_writes(resolved, live.replica, objects))
    standalone = _after(writes, kinds.CLIQUE, PodClique, live.standalone_cliques, now)
    groups = _after(writes, kinds.GROUP, PodCliqueScalingGroup, live.groups, now)
    members = {}
    for group in groups:
        for index in range(capped_group(resolved, group).spec.replicas):
            key = Replica(group.metadata.namespace, group.metadata.name, index)
            changes = member_writes(resolved, group, index, present[key])
            members[key] = _after(changes, kinds.CLIQUE, PodClique, present[key], now)
    return replace(
        live, groups=groups, standalone_cliques=standalone, members_in=members.__getitem__
    )


def _after(
    writes: Iterable[Write], kind: Kind, model: type[T], live: Iterable[T], now: datetime
) -> list[T]:
    objects = {each.metadata.name: each for each in live}
    for write in (each for each in writes if each.kind == kind):
        if isinstance(write, Create):
            metadata = _born(write.manifest["metadata"], write.manifest["metadata"]["name"], now)
            objects[metadata.name] = model.model_validate(write.manifest | {"metadata": metadata})
        elif isinstance(write, Update):
            old = objects[write.target.name]
            spec = merged(old.spec.manifest(), write.patch.get("spec", {}))
            fields = {"metadata": _patched(old.metadata, write.patch), "status": old.status}
            objects[write.target.name] = model.model_validate(fields | {"spec": spec})
        else:
            del objects[write.target.name]
    return list(objects.values())


def _resize(result: Scaled, clique: PodClique, environment: Environment, now: datetime) -> None:
    """A new pod has its node at once, and is not ready."""
    resolved, name = result.set_replica.resolved, clique.metadata.name
    pods = {pod.metadata.uid: pod for pod in result.pods[name]}
    while writes := list(
        plan_pods(resolved, clique, list(pods.values()), PodMutation, environment, now).writes
    ):
        for write in writes:
            if isinstance(write, Create):
                hostname = write.manifest["spec"]["hostname"]
                metadata = _born(write.manifest["metadata"], hostname, now)
                pods[metadata.uid] = Pod(metadata, PodSpec(node_name="any", hostname=hostname))
                result.created[hostname] = None
            elif isinstance(write, Update):
                patched = _patched(write.target, write.patch)
                pods[patched.uid] = replace(pods[patched.uid], metadata=patched)
            else:
                result.deleted[pods.pop(write.target.uid).spec.hostname] = None
    result.pods[name] = list(pods.values())


def _born(metadata: Manifest, name: str, now: datetime) -> ObjectMeta:
    given = {"name": name, "uid": f"new {name}", "creationTimestamp": now}
    return _METADATA.validate_python(metadata | given)


def _patched(metadata: ObjectMeta, patch: Manifest) -> ObjectMeta:
    parts = patch.get("metadata", {})
    return replace(
        metadata,
        labels=merged(metadata.labels, parts.get("labels", {})),
        annotations=merged(metadata.annotations, parts.get("annotations", {})),
    )
