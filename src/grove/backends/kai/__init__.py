"""The backend for KAI Scheduler: a PodGroup for each gang, with a sub-group for each clique."""

import hashlib
from collections.abc import Iterable, Iterator, Mapping
from datetime import datetime

from grove.api import labels, names
from grove.api.base import Manifest
from grove.api.config import Section
from grove.api.core import Builtin, Pod, Stateful
from grove.api.podgang import PodGang
from grove.backends.kai import objects, preemptibility, set_domain
from grove.backends.kai.objects import POD_GROUP, POD_GROUP_KEY, QUEUE_KEY, SKIP_GROUPER
from grove.backends.pod_groups import PodGroups
from grove.plan.core import fields
from grove.plan.core.canonical import as_text
from grove.plan.core.fields import FieldError
from grove.plan.model import backend
from grove.plan.model.accepted import SchedulerSubset
from grove.plan.model.backend import Backend, DesiredObjects, PodMutation, SyncInput
from grove.plan.model.cluster_info import ClusterInfo
from grove.plan.validation.naming import is_subdomain

_OWNED = ("minMember", "minSubGroup", "priorityClassName", "subGroups", "topologyConstraint")
_STALENESS, _NEVER_STALE = "stalenessGracePeriod", "-1s"
_STARTED = "kai.scheduler/last-start-timestamp"
"""KAI counts a queue's minimum runtime, in which it preempts no pod, from this time."""
_REGROUPS = "KAI is older than v0.15, so its own pod grouper may regroup the pods; upgrade it"
_EVICTS = (
    "KAI is older than v0.17, so it may evict a whole gang that loses a pod while the operator is "
    "down; upgrade it"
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
        yield from _quota_warnings(subset, previous, cluster_info)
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

    def claim_labels(self, subset: SchedulerSubset, made: Iterable[Builtin]) -> Mapping[str, str]:
        """KAI places no pod with a shared claim for GPUs unless the claim names the pod's queue."""
        queues = backend.queues_in_use(made, objects.chosen(subset, QUEUE_KEY))
        usable = [name for name in queues if is_subdomain(name) and len(name) <= names.MAX_LABEL]
        return {QUEUE_KEY: usable[0]} if usable else {}

    def status_matters(self, old: Stateful, new: Stateful) -> bool:
        return preemptibility.is_over_quota(old) != preemptibility.is_over_quota(new)

    def pod_mutations(self, sync_input: SyncInput) -> Mapping[str, PodMutation]:
        homes, affinity = self._pod_groups(sync_input).homes, set_domain.affinity(sync_input)
        return {clique: _pod_mutation(clique, home, affinity) for clique, home in homes.items()}

    def sync_pod_gang(
        self, sync_input: SyncInput, pod_gang: PodGang, now: datetime
    ) -> DesiredObjects:
        groups, degradation = self._pod_groups(sync_input, now), None
        mutations = {c: _pod_mutation(c, name) for c, name in groups.destinations.items()}
        if _regroups(sync_input.cluster_info):
            degradation = backend.Degradation("SchedulerTooOld", _REGROUPS)
            for member in sync_input.subgang.members:
                if any(_main_of(pod) != groups.main for pod in member.pods):
                    mutations.pop(member.name, None)  # The grouper would undo every repair.
        return DesiredObjects(
            [_pod_group(groups, pod_gang, name) for name in groups.minimums],
            retained=[groups.main],
            mutations=mutations,
            pods_to_recreate=set_domain.outdated(sync_input),
            pods_to_pin=set_domain.to_pin(sync_input),
            requeue_at=groups.requeue_at,
            degradation=degradation,
        )

    def _pod_groups(self, sync_input: SyncInput, now: datetime | None = None) -> PodGroups:
        return PodGroups(
            sync_input,
            POD_GROUP,
            POD_GROUP_KEY,
            self._main_name(sync_input),
            now,
            evicts=not sync_input.cluster_info.has_field(POD_GROUP, _STALENESS),
            least_minimum=1 if _regroups(sync_input.cluster_info) else 0,
            separable=set_domain.is_kept(sync_input),
        )

    def _main_name(self, sync_input: SyncInput) -> str:
        """The name of the gang's PodGroup. A name in use is kept, whatever the setting says now."""
        subgang = sync_input.subgang
        namespace = hashlib.sha256(subgang.subset.metadata.namespace.encode()).hexdigest()[:8]
        candidates = [subgang.name, f"{subgang.name}-{namespace}"]
        if self.settings.unique_pod_group_names:
            candidates.reverse()
        in_use = set(map(_main_of, subgang.pods))
        in_use |= {obj.metadata.name for obj in sync_input.objects.get(POD_GROUP, ())}
        return next((name for name in candidates if name in in_use), candidates[0])


def _main_of(pod: Pod) -> str:
    """The name of the pod's PodGroup, without the suffix that a unit's own has."""
    return pod.metadata.annotations.get(POD_GROUP_KEY, "").partition(".")[0]


def _pod_mutation(clique: str, pod_group: str, affinity: Manifest | None = None) -> PodMutation:
    record = {labels.SCHEDULING_FIELDS: as_text(affinity)} if affinity else {}
    annotations = {POD_GROUP_KEY: pod_group, **SKIP_GROUPER, **record}
    return PodMutation({objects.SUBGROUP_KEY: clique}, annotations, pod_affinity=affinity)


def _regroups(cluster_info: ClusterInfo) -> bool:
    """Whether KAI ignores `skip-podgrouper`, which came in the same release as `minSubGroup`."""
    return not cluster_info.has_field(POD_GROUP, "minSubGroup")


def _pod_group(groups: PodGroups, pod_gang: PodGang, name: str) -> backend.SchedulerObject:
    """A unit's PodGroup starts as a copy of the main one, so that it is no easier to preempt."""
    sync_input, minimums = groups.sync_input, groups.minimums[name]
    subset, cluster_info = sync_input.subgang.subset, sync_input.cluster_info
    existing = sync_input.find(POD_GROUP, name)
    live = existing or sync_input.find(POD_GROUP, groups.main)
    live_spec, live_labels = (live.spec, live.metadata.labels) if live else ({}, {})
    topology, is_recent = _topology(pod_gang, cluster_info), not _regroups(cluster_info)
    spec = objects.subgroup_hierarchy(pod_gang, minimums, topology, counts_children=is_recent)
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
    record = list(chosen)
    if _leaves_preemption_open(subset) and preemptibility.is_protected(sync_input, spec["queue"]):
        chosen[preemptibility.FIELD] = preemptibility.NON_PREEMPTIBLE
        record.append(preemptibility.BY_DEFAULT)
    # A field that the set no longer asks for is removed. A field that others wrote stays.
    withdrawn = preemptibility.fields_of_grove(live).intersection(objects.FIELDS) if live else set()
    if cluster_info.has_field(POD_GROUP, _STALENESS):
        # `terminationDelay` is to decide when a broken gang goes, unless someone says otherwise.
        theirs = None if _STALENESS in withdrawn else live_spec.get(_STALENESS)
        spec[_STALENESS] = theirs or _NEVER_STALE
    repaired = {*_OWNED, *spec, *chosen, *withdrawn}
    annotations = {labels.CHOSEN_FIELDS: ",".join(record)} if record else {}
    if live and not existing:
        spec |= {key: value for key, value in live_spec.items() if key not in repaired}
        if started := live.metadata.annotations.get(_STARTED):
            annotations[_STARTED] = started
    return backend.SchedulerObject(
        POD_GROUP,
        name,
        spec | chosen,
        repaired=repaired,
        labels=moved,
        annotations=annotations,
        copies_annotations=True,
    )


def _topology(pod_gang: PodGang, cluster_info: ClusterInfo) -> str | None:
    """The Topology has its binding's name, unless the binding refers to another."""
    annotations = pod_gang.metadata.annotations
    name = annotations.get(labels.TOPOLOGY_NAME)
    binding = cluster_info.bindings.get(name or "")
    referenced = binding.references.get(Kai.name) if binding else None
    return referenced or name or annotations.get(objects.TOPOLOGY_KEY)


def _queue(subset: SchedulerSubset) -> str | None:
    for problem in objects.queue_problems(subset):
        raise backend.MappingError(objects.MAPPING_FAILED, str(problem))
    return objects.chosen(subset, QUEUE_KEY)


def _pods_priority(subset: SchedulerSubset) -> str | None:
    return objects.first_label(subset, "priorityClassName") or backend.pods_priority_class(subset)


def _leaves_preemption_open(subset: SchedulerSubset) -> bool:
    """KAI derives the preemptibility from a priority class, so naming one is a choice too."""
    has_priority = subset.template.priority_class_name or _pods_priority(subset)
    return not has_priority and preemptibility.FIELD not in objects.spec_fields(subset)[0]


def _quota_warnings(
    subset: SchedulerSubset, previous: SchedulerSubset | None, cluster_info: ClusterInfo
) -> Iterator[FieldError]:
    before = previous and objects.chosen(previous, QUEUE_KEY)
    for path, name in objects.choices(subset, QUEUE_KEY)[:1]:
        lacking = preemptibility.without_gpu_quota(name, cluster_info)
        if lacking and name != before and _leaves_preemption_open(subset):
            problem = f"Queue {lacking!r} has no GPU quota, so KAI may evict pods that use GPUs"
            message = f"{problem}, even to move them; give it a quota"
            yield FieldError(path, message, fatal=False, external=True)


def _name_clashes(subset: SchedulerSubset, cluster_info: ClusterInfo) -> Iterator[FieldError]:
    name = subset.gang_name(names.replica(subset.metadata.name, 0))
    others = set(cluster_info.namespaces_with(POD_GROUP, name)) - {subset.metadata.namespace}
    for other in sorted(others)[:1]:
        problem = f"KAI would mix up PodGroup {name} with its namesake in namespace {other}"
        advice = "rename the set, or set uniquePodGroupNames in the profile's config"
        yield FieldError("metadata.name", f"{problem}; {advice}", fatal=False, external=True)
