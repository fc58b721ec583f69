"""kube-scheduler. It binds pods one at a time, unless they are in a Workload."""

from collections.abc import Iterator, Mapping
from typing import NamedTuple

from grove.api import labels
from grove.api.config import DEFAULT_SCHEDULER, Section
from grove.api.core import GROUP_FIELDS, Pod
from grove.api.podgang import PodGang
from grove.backends import rules
from grove.backends.rules import Choice
from grove.backends.workload import formations, layouts
from grove.backends.workload.layouts import Formation, Layout
from grove.plan import paths
from grove.plan.backend import Arrangement, Backend, Caveat, Marks, Situation
from grove.plan.facts import Facts
from grove.plan.intent import Share
from grove.plan.pod_manifest import priority_class_of
from grove.plan.problems import Problem, unchecked

_ONE_BY_ONE = "so a gang may be placed only in part"


class DefaultSchedulerSettings(Section):
    gang_scheduling: bool = False
    """Places each gang whole or not at all, where the cluster serves the Workload API."""


class _Plan(NamedTuple):
    """With no formation, unbound pods go to the scheduler one by one."""

    layout: Layout | None = None
    formation: Formation | None = None
    caveat: Caveat | None = None

    def groups(self) -> dict[str, str]:
        """By PodClique, what its unbound pods must refer to."""
        layout, formation = self.layout, self.formation
        if layout is None or formation is None:
            return {}
        return {
            member.name: layout.group_name(formation.gang, member) + formation.suffix
            for member, _ in formation.needs
        }


class DefaultScheduler(Backend):
    name = DEFAULT_SCHEDULER
    Settings = DefaultSchedulerSettings
    settings: DefaultSchedulerSettings

    def __init__(self, settings: Section) -> None:
        super().__init__(settings)
        self.writes = layouts.KINDS if self.settings.gang_scheduling else ()

    def validate(self, share: Share, previous: Share | None, facts: Facts) -> Iterator[Problem]:
        yield from rules.ignored_topology(share)
        if not self.settings.gang_scheduling:
            return
        layout = layouts.layout_for(share, facts)
        if layout is None:
            yield _not_served(facts)
            return
        for path, clique in share.cliques:
            for field in filter(clique.spec.pod_spec.get, GROUP_FIELDS):
                message = "is set by Grove, since gangScheduling is on; remove it"
                yield Problem(f"{path}.spec.podSpec.{field}", message, external=True)
        if layout.needs_one_priority:
            problems = rules.disagreements(_priorities(share, facts), "priority class")
            yield from (problem._replace(external=True) for problem in problems)

    def marks(self, situation: Situation) -> Mapping[str, Marks]:
        plan = self._plan(situation)
        return {
            # The annotation shows what was asked for, should the server drop the reference.
            clique: Marks({}, {labels.SCHEDULING_GROUP: group}, plan.layout.reference(group))
            for clique, group in plan.groups().items()
            if plan.layout
        }

    def arrange(self, situation: Situation, gang: PodGang) -> Arrangement:
        part, plan = situation.part, self._plan(situation)
        groups = plan.groups()
        misfits = [
            pod
            for member in part.members
            for pod in member.pods
            if not pod.scheduled and _is_misfit(pod, groups.get(member.name))
        ]
        in_use = {formations.suffix_of(pod.scheduling_group) for pod in (*part.pods, *part.leaving)}
        existing = (obj.metadata.name for objects in situation.objects.values() for obj in objects)
        retained = {name for name in existing if formations.suffix_of(name) in in_use}
        if plan.layout is None or plan.formation is None:
            return Arrangement(retained=retained, misfits=misfits, caveat=plan.caveat)
        return Arrangement(
            formations.objects_of(plan.layout, plan.formation),
            retained,
            misfits=[*misfits, *formations.premature(situation, plan.layout, plan.formation)],
            stepped=plan.layout.stepped,
        )

    def _plan(self, situation: Situation) -> _Plan:
        part, facts = situation.part, situation.facts
        layout = layouts.layout_for(part.share, facts) if self.settings.gang_scheduling else None
        if layout is None:
            return _Plan()
        if any(map(_lost_its_reference, part.pods)):
            message = (
                f"the API server dropped the pods' reference to their Workload, {_ONE_BY_ONE}; "
                "turn on the feature gate GenericWorkload on every API server, and update any "
                "webhook that rewrites pods"
            )
            return _Plan(caveat=Caveat("PodReferenceDropped", message))
        classes = {choice.value for choice in _priorities(part.share, facts)}
        if len(classes) > 1 and layout.needs_one_priority:
            message = f"cliques of different priority cannot share a PodGroup, {_ONE_BY_ONE}"
            return _Plan(caveat=Caveat("MixedPriorities", message))
        priority_class = classes.pop() if len(classes) == 1 else ""
        return _Plan(layout, formations.choose(situation, layout, priority_class or None))


def _not_served(facts: Facts) -> Problem:
    if facts.offline:
        return unchecked(paths.CLIQUES, "whether the Workload API is served")
    cause = "the cluster does not serve the Workload API"
    if facts.forbidden.intersection(layouts.KINDS):
        cause = "the operator may not list Workloads and PodGroups of scheduling.k8s.io"
    message = f"gangScheduling is on, but {cause}, {_ONE_BY_ONE}"
    return Problem(paths.CLIQUES, message, fatal=False, external=True)


def _priorities(share: Share, facts: Facts) -> list[Choice]:
    return [
        Choice(
            f"{path}.spec.podSpec.priorityClassName",
            priority_class_of(share.template, clique.spec.pod_spec, facts) or "",
        )
        for path, clique in share.cliques
    ]


def _lost_its_reference(pod: Pod) -> bool:
    asked = pod.metadata.annotations.get(labels.SCHEDULING_GROUP)
    return asked is not None and asked != pod.scheduling_group


def _is_misfit(pod: Pod, group: str | None) -> bool:
    if group is not None:
        return pod.scheduling_group != group
    # A reference that Grove did not write would only come back on the replacement.
    return labels.SCHEDULING_GROUP in pod.metadata.annotations and not _lost_its_reference(pod)
