"""The backend for kube-scheduler, which binds pods one at a time unless they are in a Workload."""

from collections.abc import Iterator, Mapping
from datetime import datetime, timedelta
from typing import Annotated

from pydantic import Field

from grove.api import labels
from grove.api.base import entries_of
from grove.api.config import DEFAULT_SCHEDULER, Duration, Section
from grove.api.core import GROUP_FIELDS, Pod
from grove.api.podgang import PodGang
from grove.backends.workload import WorkloadState, choose_workloads, suffix_of
from grove.backends.workload.api import KINDS, WorkloadAPI, workload_api_for
from grove.plan.core import fields
from grove.plan.core.canonical import as_text
from grove.plan.core.fields import FieldError, unchecked
from grove.plan.core.writes import earliest
from grove.plan.model import backend
from grove.plan.model.accepted import SchedulerSubset
from grove.plan.model.backend import Backend, Choice, DesiredObjects, PodMutation, SyncInput
from grove.plan.model.cluster_info import ClusterInfo
from grove.plan.model.gang import GangMember, SubGang
from grove.plan.workload.pod_manifest import priority_class_of

_REPLACEMENT_DELAY = timedelta(seconds=3)
"""How long a replacement waits to see if its peers are going too, and must be placed with it."""
_ONE_BY_ONE = "so a gang is only held until it fits, and may be placed in part"
_FORBIDDEN = (
    f"the operator may not list Workloads and PodGroups of scheduling.k8s.io, {_ONE_BY_ONE}"
)
_DROPPED = (
    f"the API server dropped the pods' reference to their Workload, {_ONE_BY_ONE}; turn on the "
    "feature gate GenericWorkload on every API server, and update any webhook that rewrites pods"
)
_MIXED = f"cliques of different priority cannot share a PodGroup, {_ONE_BY_ONE}"
_SHARED = f"Kubernetes 1.35 never places a Workload whose pods share a ResourceClaim, {_ONE_BY_ONE}"


class DefaultSchedulerSettings(Section):
    gang_scheduling: bool = False
    """Places each gang whole or not at all: by the Workload API where the cluster serves it, and
    elsewhere by keeping the gang gated until its minimum fits."""
    placement_timeout: Annotated[Duration, Field(gt=timedelta(0))] = timedelta(minutes=5)
    """How long a gang that Grove found room for may stay partly placed, before it gives its nodes
    back and tries again."""


class DefaultScheduler(Backend):
    name = DEFAULT_SCHEDULER
    Settings = DefaultSchedulerSettings
    settings: DefaultSchedulerSettings
    places_by_topology = True

    def __init__(self, settings: Section) -> None:
        super().__init__(settings)
        self.writes = KINDS if self.settings.gang_scheduling else ()

    def why_unavailable(self, cluster_info: ClusterInfo) -> str | None:
        """Keeps gangs gated until the API server has said whether it serves the Workload API."""
        unanswered = (kind for kind in self.writes if kind in cluster_info.unanswered)
        return next(map(cluster_info.why_not_served, unanswered), None)

    def validate(
        self, subset: SchedulerSubset, previous: SchedulerSubset | None, cluster_info: ClusterInfo
    ) -> Iterator[FieldError]:
        if not self.settings.gang_scheduling:
            return
        workload_api = workload_api_for(subset, cluster_info)
        if workload_api is None:
            if cluster_info.offline:
                yield unchecked(fields.CLIQUES, "whether the Workload API is served")
            elif cluster_info.forbidden.intersection(KINDS):
                yield FieldError(fields.CLIQUES, _FORBIDDEN, fatal=False, external=True)
            return
        for path, clique in subset.cliques:
            for field in filter(clique.spec.pod_spec.get, GROUP_FIELDS):
                message = "is set by Grove, since gangScheduling is on; remove it"
                yield FieldError(f"{path}.spec.podSpec.{field}", message, external=True)
        if workload_api.needs_one_priority:
            problems = backend.disagreements(_priorities(subset, cluster_info), "priority class")
            yield from (problem._replace(external=True) for problem in problems)

    def pod_mutations(self, sync_input: SyncInput) -> Mapping[str, PodMutation]:
        states = self._workload_states(sync_input)
        if not isinstance(states, list):
            return {}
        return {
            m.name: _pod_mutation(s, m) for s in states for m in s.cohort.members if s.awaits(m)
        }

    def sync_pod_gang(
        self, sync_input: SyncInput, pod_gang: PodGang, now: datetime
    ) -> DesiredObjects:
        subgang, states = sync_input.subgang, self._workload_states(sync_input)
        in_use = {suffix_of(pod.scheduling_group) for pod in (*subgang.pods, *subgang.leaving)}
        existing = (obj.metadata.name for objects in sync_input.objects.values() for obj in objects)
        retained = {name for name in existing if suffix_of(name) in in_use}
        gave_way = labels.HELD in pod_gang.metadata.annotations  # In a deadlock, or preempted.
        holds = (self.settings.gang_scheduling or gave_way) and not isinstance(states, list)
        policy = None
        if holds or gave_way or sync_input.packing.binding:
            policy = backend.PlacementPolicy(holds, self.settings.placement_timeout)
        if not isinstance(states, list):
            # Unbound pods must leave their Workload, unless the reference is the user's own, which
            # would only come back on the replacement.
            unbound = (pod for pod in subgang.pods if not pod.scheduled)
            stale = [pod for pod in unbound if _requested_fields(pod) and pod.scheduling_group]
            return DesiredObjects(
                retained=retained,
                pods_to_recreate=stale,
                degradation=states,
                placement_policy=policy,
            )

        members = [(state, member) for state in states for member in state.cohort.members]
        recreate = {p.metadata.uid: p for s, m in members for p in _pods_to_recreate(s, m)}
        surplus = []
        for state in states:
            surplus += (own := list(state.surplus()))
            if state.cohort.starts_afresh:  # Surplus pods were released before the nodes were lost.
                recreate |= {pod.metadata.uid: pod for pod in own if not pod.gated}
        placed = [member for state, member in members if not state.awaits(member)]
        replacements = [
            (m, p) for m in placed for p in m.pods if p.gated and not _requested_fields(p)
        ]
        young = [p for m, p in replacements if _may_lose_its_peers(subgang, m, p, now)]
        return DesiredObjects(
            [obj for state in states for obj in state.objects],
            retained,
            pods_to_recreate=list(recreate.values()),
            withheld=[*surplus, *young],
            independent=[pod for _, pod in replacements],
            requeue_at=earliest(p.metadata.creation_timestamp + _REPLACEMENT_DELAY for p in young),
            placement_policy=policy,
        )

    def _workload_states(
        self, sync_input: SyncInput
    ) -> list[WorkloadState] | backend.Degradation | None:
        """The gang's Workloads, or else why it has none. None if the API is off or not served."""
        if not self.settings.gang_scheduling:
            return None
        subgang, cluster_info = sync_input.subgang, sync_input.cluster_info
        workload_api = workload_api_for(subgang.subset, cluster_info)
        if workload_api is None:
            forbidden = cluster_info.forbidden.intersection(KINDS)
            return backend.Degradation("WorkloadAPIUnavailable", _FORBIDDEN) if forbidden else None
        if any(_lost_its_reference(pod, workload_api) for pod in subgang.pods):
            return backend.Degradation("PodReferenceDropped", _DROPPED)
        if not workload_api.takes_shared_claims:
            sharers = (m.quorum for m in subgang.members if _may_share_a_claim(subgang.subset, m))
            if sum(sharers) > 1:
                return backend.Degradation("SharedClaims", _SHARED)
        classes = {choice.value for choice in _priorities(subgang.subset, cluster_info)}
        if len(classes) > 1 and workload_api.needs_one_priority:
            return backend.Degradation("MixedPriorities", _MIXED)
        priority_class = classes.pop() if len(classes) == 1 else ""
        return choose_workloads(sync_input, workload_api, priority_class or None)


def _may_lose_its_peers(subgang: SubGang, member: GangMember, pod: Pod, now: datetime) -> bool:
    """After the first placement, a pod of a standalone clique has no peers."""
    has_peers = member.location.group is not None or not subgang.placed
    return has_peers and abs(now - pod.metadata.creation_timestamp) < _REPLACEMENT_DELAY


def _priorities(subset: SchedulerSubset, cluster_info: ClusterInfo) -> list[Choice]:
    choices = []
    for path, clique in subset.cliques:
        name = priority_class_of(subset.template, clique.spec.pod_spec, cluster_info)
        choices.append(Choice(f"{path}.spec.podSpec.priorityClassName", name or ""))
    return choices


def _may_share_a_claim(subset: SchedulerSubset, member: GangMember) -> bool:
    """Ignores filters: a gang that is only held is better than one that never starts."""
    clique = member.template
    group = subset.group_of.get(clique.name)
    own = entries_of(clique.spec.pod_spec, "resourceClaims")
    return (
        bool(subset.template.resource_sharing)
        or bool(group and group.resource_sharing)
        or any(entry.scope == "AllReplicas" for entry in clique.resource_sharing)
        or any(claim.get("resourceClaimName") for claim in own)
    )


def _pod_mutation(state: WorkloadState, member: GangMember) -> PodMutation:
    """An annotation records the requested fields, as servers and webhooks may change the spec."""
    spec = state.workload_api.reference(state.group_of(member))
    if state.workload_api.needs_one_priority:
        spec["priorityClassName"] = state.priority_class
    below = None if state.workload_api.takes_surplus else member.quorum
    return PodMutation({}, {labels.SCHEDULING_FIELDS: as_text(spec)}, spec, below)


def _requested_fields(pod: Pod) -> str:
    return pod.metadata.annotations.get(labels.SCHEDULING_FIELDS, "")


def _lost_its_reference(pod: Pod, workload_api: WorkloadAPI) -> bool:
    """Whether the pod's reference was dropped. A field of an older Kubernetes does not count."""
    return pod.scheduling_group is None and f'"{workload_api.pod_field}":' in _requested_fields(pod)


def _pods_to_recreate(state: WorkloadState, member: GangMember) -> Iterator[Pod]:
    mutation, group = _pod_mutation(state, member), state.group_of(member)
    fields = mutation.annotations[labels.SCHEDULING_FIELDS]
    for pod in member.pods:
        index, requested = pod.index or 0, _requested_fields(pod)
        matches = pod.scheduling_group == group and requested in (fields, "")
        inside, plain = matches and not state.needs_no_workload, not requested
        if not state.awaits(member):
            fits = inside or plain
        else:
            # A pod beyond its clique's size leaves vacant an index that the Workload may need.
            fits = inside if mutation.apply_to(index) else plain and index < member.replicas
        if not (pod.scheduled or fits):
            yield pod
