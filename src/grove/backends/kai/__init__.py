"""The backend for KAI Scheduler: one PodGroup for each gang, with a sub-group for each clique."""

import hashlib
from collections.abc import Iterable, Iterator, Mapping, Sequence
from datetime import datetime

from grove.api import labels, names
from grove.api.base import Manifest
from grove.api.config import Section
from grove.api.core import Builtin
from grove.api.podgang import PodGang
from grove.backends.kai import objects
from grove.backends.kai.objects import POD_GROUP, POD_GROUP_KEY, QUEUE_KEY, SKIP_GROUPER
from grove.plan.core import fields
from grove.plan.core.fields import FieldError
from grove.plan.model import backend
from grove.plan.model.accepted import SchedulerSubset
from grove.plan.model.backend import Backend, DesiredObjects, PodMutation, SyncInput
from grove.plan.model.cluster_info import ClusterInfo
from grove.plan.model.gang import GangMember

_OWNED = ("minMember", "minSubGroup", "priorityClassName", "subGroups", "topologyConstraint")
_STALENESS, _NEVER_STALE = "stalenessGracePeriod", "-1s"
_REGROUPS = "KAI is older than v0.15, so its own pod grouper may regroup the pods; upgrade it"
_EVICTS = (
    "KAI is older than v0.17, so it evicts a whole gang after a minute below any minAvailable, "
    "whatever terminationDelay says; upgrade it"
)


class KaiSettings(Section):
    zero_means_default = False

    unique_pod_group_names: bool = True
    """Ends the name of each new PodGroup with a hash of its namespace. KAI mixes up PodGroups
    that share a name, even across namespaces. A gang that exists keeps its name."""


class Kai(Backend):
    name = "kai-scheduler"
    Settings = KaiSettings
    settings: KaiSettings
    writes = (POD_GROUP,)
    reads = (objects.QUEUE, objects.TOPOLOGY)
    gang_annotations = SKIP_GROUPER
    places_by_topology = True
    topology_format = objects.TOPOLOGY_FORMAT
    queue_kind = objects.QUEUE

    def why_unavailable(self, cluster_info: ClusterInfo) -> str | None:
        return cluster_info.why_not_served(POD_GROUP)

    def validate(
        self, subset: SchedulerSubset, previous: SchedulerSubset | None, cluster_info: ClusterInfo
    ) -> Iterator[FieldError]:
        yield from objects.queue_problems(subset)
        yield from objects.spec_fields(subset)[1]
        yield from objects.subgroup_collisions(subset)
        yield from objects.queue_warnings(subset, previous, cluster_info)
        yield from objects.node_pool_warnings(subset, previous)
        if not cluster_info.has_field(POD_GROUP, _STALENESS):
            message = _REGROUPS if _regroups(cluster_info) else _EVICTS
            yield FieldError(fields.CLIQUES, message, fatal=False, external=True)
        if previous is None and not self.settings.unique_pod_group_names:
            yield from _name_clashes(subset, cluster_info)

    def queue_flaws(
        self, subset: SchedulerSubset, made: Iterable[Builtin], cluster_info: ClusterInfo
    ) -> Iterable[str]:
        names = backend.queues_in_use(made, objects.chosen(subset, QUEUE_KEY))
        return filter(None, (objects.queue_flaw(name, cluster_info) for name in names))

    def pod_mutations(self, sync_input: SyncInput) -> Mapping[str, PodMutation]:
        return _pod_mutations(self._pod_group_names(sync_input))

    def sync_pod_gang(
        self, sync_input: SyncInput, pod_gang: PodGang, now: datetime
    ) -> DesiredObjects:
        pod_groups = self._pod_group_names(sync_input)
        cliques_in: dict[str, set[str]] = {}
        for clique, pod_group in pod_groups.items():
            cliques_in.setdefault(pod_group, set()).add(clique)
        desired = [_pod_group(sync_input, pod_gang, *entry) for entry in cliques_in.items()]
        if _regroups(sync_input.cluster_info):  # Its grouper would undo every repair of a pod.
            too_old = backend.Degradation("SchedulerTooOld", _REGROUPS)
            return DesiredObjects(desired, degradation=too_old)
        return DesiredObjects(desired, mutations=_pod_mutations(pod_groups))

    def _pod_group_names(self, sync_input: SyncInput) -> dict[str, str]:
        """Chooses each clique's PodGroup.

        Where eviction cannot be turned off, a clique that returns from zero must not join a serving
        PodGroup: if that clique found no nodes within a minute, KAI would evict all the others.
        """
        members, main = sync_input.subgang.members, self._main_name(sync_input)
        if sync_input.cluster_info.has_field(POD_GROUP, _STALENESS):
            return {member.name: main for member in members}
        live = sync_input.find(POD_GROUP, main)
        listed = {sub.get("name") for sub in live.spec.get("subGroups", ())} if live else set()
        serving = any(member.bound_pods for member in members if member.name in listed)

        def pod_group_of(member: GangMember) -> str:
            location = member.location
            unit = f"{location.group.name}-{location.group_replica}" if location.group else None
            own = f"{main}.{unit or member.template.name}"
            moved = any(pod.metadata.annotations.get(POD_GROUP_KEY) == own for pod in member.pods)
            returning = serving and member.name not in listed and not member.bound_pods
            return own if moved or returning else main

        return {member.name: pod_group_of(member) for member in members}

    def _main_name(self, sync_input: SyncInput) -> str:
        """The name of the gang's PodGroup. A name in use is kept, whatever the setting says now."""
        subgang = sync_input.subgang
        namespace = hashlib.sha256(subgang.subset.metadata.namespace.encode()).hexdigest()[:8]
        candidates = [subgang.name, f"{subgang.name}-{namespace}"]
        if self.settings.unique_pod_group_names:
            candidates.reverse()
        in_use = {pod.metadata.annotations.get(POD_GROUP_KEY) for pod in subgang.pods}
        in_use |= {obj.metadata.name for obj in sync_input.objects.get(POD_GROUP, ())}
        return next((name for name in candidates if name in in_use), candidates[0])


def _pod_mutations(pod_groups: Mapping[str, str]) -> dict[str, PodMutation]:
    return {
        clique: PodMutation({objects.SUBGROUP_KEY: clique}, {POD_GROUP_KEY: name, **SKIP_GROUPER})
        for clique, name in pod_groups.items()
    }


def _regroups(cluster_info: ClusterInfo) -> bool:
    """Whether KAI ignores `skip-podgrouper`, which came in the same release as `minSubGroup`."""
    return not cluster_info.has_field(POD_GROUP, "minSubGroup")


def _pod_group(
    sync_input: SyncInput, pod_gang: PodGang, name: str, cliques: set[str]
) -> backend.SchedulerObject:
    subset, cluster_info = sync_input.subgang.subset, sync_input.cluster_info
    live = sync_input.find(POD_GROUP, name)
    live_spec, live_labels = (live.spec, live.metadata.labels) if live else ({}, {})
    if not cluster_info.has_field(POD_GROUP, _STALENESS):
        pod_gang = _with_reachable_minimums(pod_gang, sync_input.subgang.members, live_spec)
    topology, is_recent = _topology(pod_gang, cluster_info), not _regroups(cluster_info)
    spec = objects.subgroup_hierarchy(pod_gang, cliques, topology, counts_children=is_recent)
    if priority := pod_gang.spec.priority_class_name or _pods_priority(subset):
        spec["priorityClassName"] = priority
    # KAI moves PodGroups between queues and node pools, and Grove must not undo that.
    spec["queue"] = live_spec.get("queue") or _queue(subset)
    moved = {
        key: value
        for key in (QUEUE_KEY, objects.NODE_POOL_KEY)
        if (value := live_labels.get(key) or objects.first_label(subset, key))
    }
    requested, _ = objects.spec_fields(subset)
    chosen = {k: v for k, v in requested.items() if cluster_info.has_field(POD_GROUP, k)}
    # A field that the set no longer asks for is removed. A field that others wrote stays.
    record = live.metadata.annotations.get(labels.CHOSEN_FIELDS, "") if live else ""
    withdrawn = [field for field in objects.FIELDS if field in record.split(",")]
    if cluster_info.has_field(POD_GROUP, _STALENESS):
        # `terminationDelay` is to decide when a broken gang goes, unless someone says otherwise.
        theirs = None if _STALENESS in withdrawn else live_spec.get(_STALENESS)
        spec[_STALENESS] = theirs or _NEVER_STALE
    return backend.SchedulerObject(
        POD_GROUP,
        name,
        spec | chosen,
        repaired={*_OWNED, *spec, *chosen, *withdrawn},
        labels=moved,
        annotations={labels.CHOSEN_FIELDS: ",".join(chosen)} if chosen else {},
        copies_annotations=True,
    )


def _topology(pod_gang: PodGang, cluster_info: ClusterInfo) -> str | None:
    """The Topology has its binding's name, unless the binding refers to another."""
    annotations = pod_gang.metadata.annotations
    name = annotations.get(labels.TOPOLOGY_NAME)
    binding = cluster_info.bindings.get(name or "")
    referenced = binding.references.get(Kai.name) if binding else None
    return referenced or name or annotations.get(objects.TOPOLOGY_KEY)


def _with_reachable_minimums(
    pod_gang: PodGang, members: Sequence[GangMember], live_spec: Manifest
) -> PodGang:
    """Raises a serving clique's minimum only as its pods bind, or KAI might evict the gang."""
    before = {sub.get("name"): sub.get("minMember", 0) for sub in live_spec.get("subGroups", ())}
    serving = (member for member in members if member.bound_pods)
    reach = {m.name: max(m.bound_pods, before.get(m.name, m.quorum)) for m in serving}
    groups = [
        group.model_copy(update={"min_replicas": reach[group.name]})
        if reach.get(group.name, group.min_replicas) < group.min_replicas
        else group
        for group in pod_gang.spec.podgroups
    ]
    spec = pod_gang.spec.model_copy(update={"podgroups": groups})
    return pod_gang.model_copy(update={"spec": spec})


def _queue(subset: SchedulerSubset) -> str | None:
    for problem in objects.queue_problems(subset):
        raise backend.MappingError(objects.MAPPING_FAILED, str(problem))
    return objects.chosen(subset, QUEUE_KEY)


def _pods_priority(subset: SchedulerSubset) -> str | None:
    in_specs = (clique.spec.pod_spec.get("priorityClassName") for _, clique in subset.cliques)
    return objects.first_label(subset, "priorityClassName") or next(filter(None, in_specs), None)


def _name_clashes(subset: SchedulerSubset, cluster_info: ClusterInfo) -> Iterator[FieldError]:
    name = subset.gang_name(names.replica(subset.metadata.name, 0))
    others = set(cluster_info.namespaces_with(POD_GROUP, name)) - {subset.metadata.namespace}
    for other in sorted(others)[:1]:
        problem = f"KAI would mix up PodGroup {name} with its namesake in namespace {other}"
        advice = "rename the set, or set uniquePodGroupNames in the profile's config"
        yield FieldError("metadata.name", f"{problem}; {advice}", fatal=False, external=True)
