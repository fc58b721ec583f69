"""kube-scheduler. It binds pods one at a time, unless they are in a Workload."""

from collections.abc import Iterator, Mapping
from datetime import datetime, timedelta
from typing import Annotated

from pydantic import Field

from grove.api import labels
from grove.api.base import entries_of
from grove.api.config import DEFAULT_SCHEDULER, Duration, Section
from grove.api.core import GROUP_FIELDS, Pod
from grove.api.podgang import PodGang
from grove.backends import rules
from grove.backends.rules import Choice
from grove.backends.workload import Placement, choose_formation, suffix_of
from grove.backends.workload.api import KINDS, Layout, layout_for
from grove.plan.core import fields
from grove.plan.core.canonical import as_text
from grove.plan.core.fields import Problem, unchecked
from grove.plan.model.accepted import Share
from grove.plan.model.backend import Arrangement, Backend, Caveat, Marks, Situation, Steering
from grove.plan.model.cluster_info import Facts
from grove.plan.model.gang import Member
from grove.plan.workload.pod_manifest import priority_class_of

_SETTLING = timedelta(seconds=3)
"""How long a replacement waits to see if its whole gang is going, and so must be placed anew."""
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

    def why_unavailable(self, facts: Facts) -> str | None:
        """Not knowing whether the API is served is no reason to release gangs without it."""
        return next((facts.why_not_served(k) for k in self.writes if k in facts.unanswered), None)

    def validate(self, share: Share, previous: Share | None, facts: Facts) -> Iterator[Problem]:
        if not self.settings.gang_scheduling:
            return
        layout = layout_for(share, facts)
        if layout is None:
            if facts.offline:
                yield unchecked(fields.CLIQUES, "whether the Workload API is served")
            elif facts.forbidden.intersection(KINDS):
                yield Problem(fields.CLIQUES, _FORBIDDEN, fatal=False, external=True)
            return
        for path, clique in share.cliques:
            for field in filter(clique.spec.pod_spec.get, GROUP_FIELDS):
                message = "is set by Grove, since gangScheduling is on; remove it"
                yield Problem(f"{path}.spec.podSpec.{field}", message, external=True)
        if layout.needs_one_priority:
            problems = rules.disagreements(_priorities(share, facts), "priority class")
            yield from (problem._replace(external=True) for problem in problems)

    def marks(self, situation: Situation) -> Mapping[str, Marks]:
        placement = self._placement(situation)
        if not isinstance(placement, Placement):
            return {}
        awaited = filter(placement.awaits, situation.part.members)
        return {member.name: _marks(placement, member) for member in awaited}

    def arrange(self, situation: Situation, gang: PodGang, now: datetime) -> Arrangement:
        part, placement = situation.part, self._placement(situation)
        in_use = {suffix_of(pod.scheduling_group) for pod in (*part.pods, *part.leaving)}
        existing = (obj.metadata.name for objects in situation.objects.values() for obj in objects)
        retained = {name for name in existing if suffix_of(name) in in_use}
        holds = self.settings.gang_scheduling and not isinstance(placement, Placement)
        steered = holds or bool(situation.packing.binding)
        steering = Steering(holds, self.settings.placement_timeout) if steered else None
        if not isinstance(placement, Placement):
            # A reference that Grove did not write would only come back on the replacement.
            stranded = [
                p for p in part.pods if _asked(p) and p.scheduling_group and not p.scheduled
            ]
            return Arrangement(
                retained=retained, misfits=stranded, caveat=placement, steering=steering
            )

        misfits = {p.metadata.uid: p for m in part.members for p in _misfits(placement, m)}
        surplus = list(placement.surplus())
        if not part.holds_nodes:  # Released before the gang lost its nodes.
            misfits |= {pod.metadata.uid: pod for pod in surplus if not pod.gated}
        replacements = [
            pod
            for member in part.members
            for pod in (() if placement.awaits(member) else member.pods)
            if pod.gated and not _asked(pod)
        ]
        young = [p for p in replacements if abs(now - p.metadata.creation_timestamp) < _SETTLING]
        return Arrangement(
            placement.objects,
            retained,
            misfits=list(misfits.values()),
            withheld=[*surplus, *young],
            independent=replacements,
            look_again=min(
                (p.metadata.creation_timestamp + _SETTLING for p in young), default=None
            ),
            steering=steering,
        )

    def _placement(self, situation: Situation) -> Placement | Caveat | None:
        """Without one, the scheduler binds pods one by one."""
        if not self.settings.gang_scheduling:
            return None
        part, facts = situation.part, situation.facts
        layout = layout_for(part.share, facts)
        if layout is None:
            forbidden = facts.forbidden.intersection(KINDS)
            return Caveat("WorkloadAPIUnavailable", _FORBIDDEN) if forbidden else None
        if any(_lost_its_reference(pod, layout) for pod in part.pods):
            return Caveat("PodReferenceDropped", _DROPPED)
        if not layout.takes_shared_claims:
            sharers = (m.quorum for m in part.members if _may_share_a_claim(part.share, m))
            if sum(sharers) > 1:
                return Caveat("SharedClaims", _SHARED)
        classes = {choice.value for choice in _priorities(part.share, facts)}
        if len(classes) > 1 and layout.needs_one_priority:
            return Caveat("MixedPriorities", _MIXED)
        priority_class = classes.pop() if len(classes) == 1 else ""
        return choose_formation(situation, layout, priority_class or None)


def _priorities(share: Share, facts: Facts) -> list[Choice]:
    return [
        Choice(
            f"{path}.spec.podSpec.priorityClassName",
            priority_class_of(share.template, clique.spec.pod_spec, facts) or "",
        )
        for path, clique in share.cliques
    ]


def _may_share_a_claim(share: Share, member: Member) -> bool:
    """Filters are not looked at: a gang that is only held is better than one that never starts."""
    clique = member.template
    group = share.group_of.get(clique.name)
    own = entries_of(clique.spec.pod_spec, "resourceClaims")
    return (
        bool(share.template.resource_sharing)
        or bool(group and group.resource_sharing)
        or any(entry.scope == "AllReplicas" for entry in clique.resource_sharing)
        or any(claim.get("resourceClaimName") for claim in own)
    )


def _marks(placement: Placement, member: Member) -> Marks:
    """The annotation keeps what was asked for. Servers and webhooks may make the spec differ."""
    spec = placement.layout.reference(placement.group_of(member))
    if placement.layout.needs_one_priority:
        spec["priorityClassName"] = placement.priority_class
    below = None if placement.layout.takes_surplus else member.quorum
    return Marks({}, {labels.SCHEDULING_FIELDS: as_text(spec)}, spec, below)


def _asked(pod: Pod) -> str:
    return pod.metadata.annotations.get(labels.SCHEDULING_FIELDS, "")


def _lost_its_reference(pod: Pod, layout: Layout) -> bool:
    """Not so a pod from before an upgrade of Kubernetes, whose field no longer exists."""
    return pod.scheduling_group is None and f'"{layout.pod_field}":' in _asked(pod)


def _misfits(placement: Placement, member: Member) -> Iterator[Pod]:
    marks, group = _marks(placement, member), placement.group_of(member)
    fields = marks.annotations[labels.SCHEDULING_FIELDS]
    for pod in member.pods:
        inside = (
            not placement.lone and pod.scheduling_group == group and _asked(pod) in (fields, "")
        )
        index, plain = pod.index or 0, not _asked(pod)
        if not placement.awaits(member):
            fits = inside or plain
        else:
            # A pod beyond its clique's size leaves vacant an index that the formation may need.
            fits = inside if marks.apply_to(index) else plain and index < member.replicas
        if not (pod.scheduled or fits):
            yield pod
