"""KAI's kinds and keys, and the translation of PodGangs and bindings into KAI's objects."""

from collections.abc import Collection, Iterator, Sequence

from grove.api import names
from grove.api.base import Manifest
from grove.api.kinds import Kind
from grove.api.podgang import GangTopologyConstraint, PodGang
from grove.plan.core.fields import FieldError
from grove.plan.model.accepted import SchedulerSubset
from grove.plan.model.backend import MappingError, TopologyFormat
from grove.plan.validation.naming import is_subdomain

POD_GROUP = Kind("scheduling.run.ai/v2alpha2", "PodGroup", "podgroups")
QUEUE = Kind("scheduling.run.ai/v2", "Queue", "queues")
TOPOLOGY = Kind("kai.scheduler/v1alpha1", "Topology", "topologies")

QUEUE_KEY = "kai.scheduler/queue"
NODE_POOL_KEY = "kai.scheduler/node-pool"
TOPOLOGY_KEY = "kai.scheduler/topology"
SUBGROUP_KEY = "kai.scheduler/subgroup-name"
POD_GROUP_KEY = "pod-group-name"
SKIP_GROUPER = {"kai.scheduler/skip-podgrouper": "true"}

MAPPING_FAILED = "KAIBackendMappingFailed"

_MAX_LEVELS = 16
_HOSTNAME = "kubernetes.io/hostname"


def subgroup_hierarchy(
    pod_gang: PodGang, cliques: Collection[str], topology: str | None, *, counts_children: bool
) -> Manifest:
    """Builds the spec of a PodGroup for these cliques of a gang. Parent sub-groups come first.

    Without `counts_children`, a parent has no `minSubGroup`, but still needs all its children.
    """
    groups = [group for group in pod_gang.spec.podgroups if group.name in cliques]
    parents = []
    parent_of: dict[str, str] = {}
    for config in pod_gang.spec.topology_constraint_group_configs:
        if children := [name for name in config.pod_group_names if name in cliques]:
            count = {"minSubGroup": len(children)} if counts_children else {}
            constraint = _constraint(topology, config.topology_constraint)
            parents.append({"name": config.name, **count, **constraint})
            parent_of |= dict.fromkeys(children, config.name)
    leaves = [
        {
            "name": group.name,
            "minMember": group.min_replicas,
            **({"parent": parent_of[group.name]} if group.name in parent_of else {}),
            **_constraint(topology, group.topology_constraint),
        }
        for group in groups
    ]
    return {
        "minMember": sum(group.min_replicas for group in groups),
        "subGroups": [*parents, *leaves],
        **_constraint(topology, pod_gang.spec.topology_constraint),
    }


def subgroup_collisions(subset: SchedulerSubset) -> Iterator[FieldError]:
    """Finds cliques named like the parent sub-group of a constrained replica in a base gang."""
    parents = {
        f"{group.name}-{index}": group.name
        for _, group in subset.groups
        for index in range(group.min_available if group.topology_constraint else 0)
    }
    for path, clique in subset.cliques if parents else ():
        group, leaves = subset.group_of.get(clique.name), [clique.name]
        if group is not None:
            leaves = [names.child(group.name, i, clique.name) for i in range(group.min_available)]
        for taken in sorted(parents.keys() & leaves)[:1]:
            message = f"in KAI it would share a name with a replica of group {parents[taken]!r}"
            yield FieldError(f"{path}.name", f"{message}; rename it")


def _constraint(topology: str | None, constraint: GangTopologyConstraint | None) -> Manifest:
    pack = constraint.pack_constraint if constraint else None
    if pack is None or not (pack.required or pack.preferred):
        return {}
    if not topology:
        raise MappingError(MAPPING_FAILED, "it has a topology constraint but names no topology")
    levels = {"requiredTopologyLevel": pack.required, "preferredTopologyLevel": pack.preferred}
    return {"topologyConstraint": {"topology": topology} | {k: v for k, v in levels.items() if v}}


def _topology_spec(keys: Sequence[str]) -> Manifest:
    return {"levels": [{"nodeLabel": key} for key in keys]}


def _topology_keys(spec: Manifest) -> list[str]:
    return [str(level.get("nodeLabel")) for level in spec.get("levels", ())]  # Aliases are ignored.


def _topology_flaw(keys: Sequence[str]) -> str | None:
    if len(keys) > _MAX_LEVELS:
        return f"KAI takes at most {_MAX_LEVELS} levels"
    if len(set(keys)) < len(keys):
        return "KAI takes each node label only once"
    if _HOSTNAME in keys[:-1]:
        return f"KAI takes {_HOSTNAME} only as the last level"
    for key in keys:
        if "/" in key and not is_subdomain(key.partition("/")[0]):
            return f"KAI needs a lower-case DNS name before the '/' of {key}"
    return None


TOPOLOGY_FORMAT = TopologyFormat(TOPOLOGY, _topology_spec, _topology_keys, _topology_flaw)
