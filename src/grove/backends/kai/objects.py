"""Translates sets, PodGangs and bindings into KAI's objects, and finds what KAI cannot take.

A set's options come from the labels and annotations that KAI's pod grouper reads."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from datetime import timedelta
from typing import NamedTuple

from grove.api import names
from grove.api.base import Manifest
from grove.api.core import HOSTNAME_LABEL
from grove.api.kinds import Kind
from grove.api.podgang import GangTopologyConstraint, PodGang
from grove.api.scalars import parse_duration
from grove.plan.core.fields import FieldError, unchecked
from grove.plan.model import backend
from grove.plan.model.accepted import SchedulerSubset
from grove.plan.model.backend import Choice, MappingError, TopologyFormat
from grove.plan.model.cluster_info import ClusterInfo
from grove.plan.validation.naming import is_subdomain
from grove.plan.validation.plugins import gains_cliques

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


def subgroup_hierarchy(
    pod_gang: PodGang, minimums: Mapping[str, int], topology: str | None, *, counts_children: bool
) -> Manifest:
    """Builds the spec of a PodGroup for the cliques with these minimums. Parents come first.

    Without `counts_children`, a parent has no `minSubGroup`, but still needs all its children.
    """
    groups = [group for group in pod_gang.spec.podgroups if group.name in minimums]
    parents = []
    parent_of: dict[str, str] = {}
    for config in pod_gang.spec.topology_constraint_group_configs:
        if children := [name for name in config.pod_group_names if name in minimums]:
            count = {"minSubGroup": len(children)} if counts_children else {}
            constraint = _constraint(topology, config.topology_constraint)
            parents.append({"name": config.name, **count, **constraint})
            parent_of |= dict.fromkeys(children, config.name)
    leaves = [
        {
            "name": group.name,
            "minMember": minimums[group.name],
            **({"parent": parent_of[group.name]} if group.name in parent_of else {}),
            **_constraint(topology, group.topology_constraint),
        }
        for group in groups
    ]
    return {
        "minMember": sum(minimums.values()),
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
    if HOSTNAME_LABEL in keys[:-1]:
        return f"KAI takes {HOSTNAME_LABEL} only as the last level"
    for key in keys:
        if "/" in key and not is_subdomain(key.partition("/")[0]):
            return f"KAI needs a lower-case DNS name before the '/' of {key}"
    return None


TOPOLOGY_FORMAT = TopologyFormat(TOPOLOGY, _topology_spec, _topology_keys, _topology_flaw)


def choices(subset: SchedulerSubset, key: str) -> list[Choice]:
    """A key's values on the set, then on its cliques. A label wins over an annotation."""
    found = []
    for path, part in subset.labelled:
        if value := part.labels.get(key):
            found.append(Choice(f"{path}.labels[{key}]", value))
        elif value := part.annotations.get(key):
            found.append(Choice(f"{path}.annotations[{key}]", value))
    return found


def chosen(subset: SchedulerSubset, key: str) -> str | None:
    return next((choice.value for choice in choices(subset, key)), None)


def queue_problems(subset: SchedulerSubset) -> Iterator[FieldError]:
    queues = choices(subset, QUEUE_KEY)
    if not queues:
        message = f"{subset.scheduler} needs a queue; name one, such as default-queue"
        yield FieldError(f"metadata.labels[{QUEUE_KEY}]", message)
    yield from backend.disagreements(queues, "queue")


def _check_preemptibility(value: str) -> None:
    if value not in ("preemptible", "non-preemptible"):
        raise ValueError(f"{value!r} is neither preemptible nor non-preemptible")


def _check_delay(value: str) -> None:
    if parse_duration(value) < timedelta(0):
        raise ValueError(f"{value!r} is negative")


class _Option(NamedTuple):
    key: str
    field: str
    check: Callable[[str], object]


# The CRD takes any text for a duration, but KAI then cannot read its PodGroups.
_OPTIONS = (
    _Option("kai.scheduler/preemptibility", "preemptibility", _check_preemptibility),
    _Option("kai.scheduler/preemption-delay", "preemptionDelay", _check_delay),
    _Option("kai.scheduler/staleness-grace-period", "stalenessGracePeriod", parse_duration),
)
FIELDS = [option.field for option in _OPTIONS]


def spec_fields(subset: SchedulerSubset) -> tuple[dict[str, str], list[FieldError]]:
    """The PodGroup fields that the set asks for, and warnings about values that are ignored."""
    fields, problems = {}, []
    for option in _OPTIONS:
        for path, value in choices(subset, option.key)[:1]:
            try:
                option.check(value)
                fields[option.field] = value
            except ValueError as error:
                problems.append(FieldError(path, f"is ignored: {error}", fatal=False))
    return fields, problems


def first_label(subset: SchedulerSubset, key: str) -> str | None:
    return next(filter(None, (part.labels.get(key) for _, part in subset.labelled)), None)


def queue_warnings(
    subset: SchedulerSubset, previous: SchedulerSubset | None, cluster_info: ClusterInfo
) -> Iterator[FieldError]:
    before = previous and chosen(previous, QUEUE_KEY)
    for path, name in choices(subset, QUEUE_KEY)[:1]:
        if name == before and not gains_cliques(subset, previous):
            return
        if before and before != name:
            message = f"gangs that exist stay in queue {before!r}; only new ones go to {name!r}"
            yield FieldError(path, message, fatal=False)
        if cluster_info.offline:
            yield unchecked(path, f"whether KAI has a Queue {name!r}")
        elif QUEUE in cluster_info.served and (flaw := queue_flaw(name, cluster_info)):
            message = f"{flaw}, so no pod will be scheduled"
            yield FieldError(path, message, fatal=False, external=True)


def node_pool_warnings(
    subset: SchedulerSubset, previous: SchedulerSubset | None
) -> Iterator[FieldError]:
    before = first_label(previous, NODE_POOL_KEY) if previous else None
    if before and before != first_label(subset, NODE_POOL_KEY):
        message = f"gangs that exist stay in node pool {before!r} until you relabel their PodGroups"
        yield FieldError(f"metadata.labels[{NODE_POOL_KEY}]", message, fatal=False)


def queue_flaw(name: str, cluster_info: ClusterInfo) -> str | None:
    queues = cluster_info.objects[QUEUE]
    if name not in queues:
        return f"KAI has no Queue {name!r}"
    if any(queue.spec.get("parentQueue") == name for queue in queues.values()):
        return f"Queue {name!r} has child queues"
    parent = queues[name].spec.get("parentQueue")
    return f"its parent Queue {parent!r} is missing" if parent and parent not in queues else None
