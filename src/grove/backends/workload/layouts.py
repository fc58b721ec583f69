"""The objects by which each release of Kubernetes describes a gang."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar

from grove.api import kinds
from grove.api.base import Manifest
from grove.api.kinds import Kind
from grove.plan.backend import SchedulerObject
from grove.plan.facts import Facts
from grove.plan.intent import Share
from grove.plan.lineup import Member

MAX_TEMPLATES = 8
_TEMPLATE = "gang"
_ROOT_TEMPLATE = "grove-root"


def workload_kind(version: str) -> Kind:
    return Kind(f"scheduling.k8s.io/{version}", "Workload", "workloads")


def pod_group_kind(version: str) -> Kind:
    return Kind(f"scheduling.k8s.io/{version}", "PodGroup", "podgroups")


COMPOSITE = Kind("scheduling.k8s.io/v1alpha3", "CompositePodGroup", "compositepodgroups")
_GROUPED_VERSIONS = ("v1beta1", "v1alpha3", "v1alpha2")
KINDS = (
    *(kind(version) for version in _GROUPED_VERSIONS for kind in (workload_kind, pod_group_kind)),
    workload_kind("v1alpha1"),
    COMPOSITE,
)


@dataclass(frozen=True)
class Formation:
    """Pods that are to bind together or not at all. Its objects cannot be changed."""

    gang: str
    suffix: str
    """Ends the names of its objects: empty for a gang's first formation, then `.1`, `.2`, ..."""
    needs: Sequence[tuple[Member, int]]
    """How many pods each clique must supply. A clique that needs none is left out."""
    priority_class: str | None

    @property
    def name(self) -> str:
        return self.gang + self.suffix

    @property
    def size(self) -> int:
        return sum(need for _, need in self.needs)


@dataclass(frozen=True)
class Layout(ABC):
    version: str

    composite: ClassVar[bool] = False
    takes_surplus: ClassVar[bool] = True
    """Whether a group may have pods beyond its count. From 1.37, one that is gated holds up the
    whole group, and one that is not can take the room of another clique's minimum."""
    needs_one_priority: ClassVar[bool] = False
    pod_field: ClassVar[str] = "schedulingGroup"

    def group_name(self, gang: str, member: Member) -> str:
        """What the member's pods refer to, before the formation's suffix."""
        return gang

    def reference(self, group: str) -> Manifest:
        return {self.pod_field: {"podGroupName": group}}

    @abstractmethod
    def objects(self, formation: Formation) -> list[SchedulerObject]:
        """Each comes after those that it refers to."""

    def _workload(self, formation: Formation, field: str, template: Manifest) -> SchedulerObject:
        gang = {"apiGroup": kinds.GANG.group, "kind": kinds.GANG.kind, "name": formation.gang}
        spec = {"controllerRef": gang, field: [template]}
        return SchedulerObject(workload_kind(self.version), formation.name, spec)


class Flat135(Layout):
    pod_field = "workloadRef"

    def reference(self, group: str) -> Manifest:
        return {self.pod_field: {"name": group, "podGroup": _TEMPLATE}}

    def objects(self, formation: Formation) -> list[SchedulerObject]:
        group = {"name": _TEMPLATE, "policy": {"gang": {"minCount": formation.size}}}
        return [self._workload(formation, "podGroups", group)]


class Flat136(Layout):
    def objects(self, formation: Formation) -> list[SchedulerObject]:
        rules = _rules(formation, minCount=formation.size)
        spec = rules | self._from_template(formation, _TEMPLATE)
        return [
            self._workload(formation, "podGroupTemplates", {"name": _TEMPLATE, **rules}),
            self._pod_group(formation.name, spec),
        ]

    def _pod_group(self, name: str, spec: Manifest) -> SchedulerObject:
        return SchedulerObject(pod_group_kind(self.version), name, spec, ["schedulingPolicy"])

    def _from_template(self, formation: Formation, template: str) -> Manifest:
        source = {"workloadName": formation.name, "podGroupTemplateName": template}
        return {"podGroupTemplateRef": {"workload": source}}


class Flat137(Flat136):
    takes_surplus = False
    needs_one_priority = True

    def _from_template(self, formation: Formation, template: str) -> Manifest:
        return {"workloadRef": {"workloadName": formation.name, "templateName": template}}


class Composite137(Flat137):
    """A PodGroup for each clique, under one CompositePodGroup that needs them all."""

    composite = True

    def group_name(self, gang: str, member: Member) -> str:
        return member.name

    def objects(self, formation: Formation) -> list[SchedulerObject]:
        templates: dict[str, Manifest] = {}
        leaves = []
        for member, need in formation.needs:
            name, rules = member.template.name, _rules(formation, minCount=need)
            templates.setdefault(name, {"name": name, **rules})
            parent = {"parentCompositePodGroupName": formation.name}
            spec = rules | parent | self._from_template(formation, name)
            leaves.append(self._pod_group(member.name + formation.suffix, spec))
        root, rules = _ROOT_TEMPLATE, _rules(formation, minGroupCount=len(leaves))
        while root in templates:
            root += "0"
        tree = {"name": root, **rules, "podGroupTemplates": list(templates.values())}
        return [
            self._workload(formation, "compositePodGroupTemplates", tree),
            SchedulerObject(
                COMPOSITE, formation.name, rules | self._from_template(formation, root)
            ),
            *leaves,
        ]


def layout_for(share: Share, facts: Facts) -> Layout | None:
    """The most capable one that the cluster serves and that the set fits into."""
    for version in _GROUPED_VERSIONS:
        if {workload_kind(version), pod_group_kind(version)} <= facts.served:
            if version == "v1alpha2":
                return Flat136(version)
            fits = COMPOSITE in facts.served and len(share.cliques) <= MAX_TEMPLATES
            return Composite137(version) if fits else Flat137(version)
    return Flat135("v1alpha1") if workload_kind("v1alpha1") in facts.served else None


def _rules(formation: Formation, **minimum: int) -> Manifest:
    priority = {"priorityClassName": formation.priority_class} if formation.priority_class else {}
    return {"schedulingPolicy": {"gang": minimum}, **priority}
