"""Builds the Workload API's objects, which differ in each release of Kubernetes."""

from abc import ABC, abstractmethod
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import ClassVar

from grove.api import kinds
from grove.api.base import Manifest
from grove.api.kinds import Kind
from grove.plan.model.accepted import SchedulerSubset
from grove.plan.model.backend import SchedulerObject
from grove.plan.model.cluster_info import ClusterInfo
from grove.plan.model.gang import GangMember
from grove.plan.model.topology import Packing, PackKeys

MAX_TEMPLATES = 8
_TEMPLATE = "gang"
_ROOT_TEMPLATE = "grove-root"
_PARENT = "parentCompositePodGroupName"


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
class WorkloadSpec:
    """Pods that are to bind together or not at all. The objects built from it are immutable."""

    gang: str
    suffix: str
    """Ends the objects' names: empty for a gang's first Workload, then `.1`, `.2`, ..."""
    needs: Sequence[tuple[GangMember, int]]
    """How many pods each clique must supply. A clique that needs none is left out."""
    priority_class: str | None
    packing: Packing

    @property
    def name(self) -> str:
        return self.gang + self.suffix

    @property
    def size(self) -> int:
        return sum(need for _, need in self.needs)

    @property
    def keys(self) -> PackKeys:
        return self.packing.of_gang(self.needs[0][0].location) if self.needs else PackKeys()

    @property
    def required_keys(self) -> list[str | None]:
        """The required node label at every level, or an empty list if no level has one."""
        packing, members = self.packing, [member for member, _ in self.needs]
        levels = (k for m in members for k in (packing.of_group(m.location), packing.of_clique(m)))
        keys = [level.required for level in (self.keys, *levels)]
        return keys if any(keys) else []


@dataclass(frozen=True)
class WorkloadAPI(ABC):
    version: str

    composite: ClassVar[bool] = False
    takes_surplus: ClassVar[bool] = True
    """Whether a group may have pods beyond its count. From 1.37, a gated extra pod holds up the
    whole group, and a released one can take the nodes of another clique's minimum."""
    takes_shared_claims: ClassVar[bool] = True
    """On 1.35 the first pod waits for its gang, and the others for its claim to be allocated."""
    needs_one_priority: ClassVar[bool] = False
    pod_field: ClassVar[str] = "schedulingGroup"

    def group_name(self, gang: str, member: GangMember) -> str:
        """The name that a member's pods refer to, without the Workload's suffix."""
        return gang

    def reference(self, group: str) -> Manifest:
        return {self.pod_field: {"podGroupName": group}}

    @abstractmethod
    def objects(self, workload: WorkloadSpec) -> list[SchedulerObject]:
        """Builds the objects. Each comes after those that it refers to."""

    def _workload(self, workload: WorkloadSpec, field: str, template: Manifest) -> SchedulerObject:
        gang = {"apiGroup": kinds.GANG.group, "kind": kinds.GANG.kind, "name": workload.gang}
        spec = {"controllerRef": gang, field: [template]}
        return SchedulerObject(workload_kind(self.version), workload.name, spec)


class Flat135(WorkloadAPI):
    takes_shared_claims = False
    pod_field = "workloadRef"

    def reference(self, group: str) -> Manifest:
        return {self.pod_field: {"name": group, "podGroup": _TEMPLATE}}

    def objects(self, workload: WorkloadSpec) -> list[SchedulerObject]:
        group = {"name": _TEMPLATE, "policy": {"gang": {"minCount": workload.size}}}
        return [self._workload(workload, "podGroups", group)]


class Flat136(WorkloadAPI):
    def objects(self, workload: WorkloadSpec) -> list[SchedulerObject]:
        rules = _rules(workload, workload.keys, minCount=workload.size)
        spec = rules | self._from_template(workload, _TEMPLATE)
        return [
            self._workload(workload, "podGroupTemplates", {"name": _TEMPLATE, **rules}),
            self._pod_group(workload.name, spec),
        ]

    def _pod_group(self, name: str, spec: Manifest) -> SchedulerObject:
        return SchedulerObject(pod_group_kind(self.version), name, spec, ["schedulingPolicy"])

    def _from_template(self, workload: WorkloadSpec, template: str) -> Manifest:
        source = {"workloadName": workload.name, "podGroupTemplateName": template}
        return {"podGroupTemplateRef": {"workload": source}}


class Flat137(Flat136):
    takes_surplus = False
    needs_one_priority = True

    def _from_template(self, workload: WorkloadSpec, template: str) -> Manifest:
        return {"workloadRef": {"workloadName": workload.name, "templateName": template}}


class Composite137(Flat137):
    """A PodGroup for each clique, under one CompositePodGroup that needs them all.

    A group replica that must share a domain has a CompositePodGroup of its own in between.
    """

    composite = True

    def group_name(self, gang: str, member: GangMember) -> str:
        return member.name

    def objects(self, workload: WorkloadSpec) -> list[SchedulerObject]:
        packing, cliques = workload.packing, {m.template.name for m, _ in workload.needs}
        root = _unused(_ROOT_TEMPLATE, cliques)
        branches = {
            name: members
            for name, members in packing.group_replicas(m for m, _ in workload.needs).items()
            if packing.of_group(members[0].location).required
        }
        inner = {member.name for members in branches.values() for member in members}
        direct = [member for member, _ in workload.needs if member.name not in inner]
        rules = _rules(workload, workload.keys, minGroupCount=len(direct) + len(branches))
        tree, objects = self._branch(workload, workload.name, root, rules, direct)
        subtrees: dict[str, Manifest] = {}
        for name, members in branches.items():
            location = members[0].location
            template = _unused(f"{location.templates[0].name}-group", cliques)
            rules = _rules(workload, packing.of_group(location), minGroupCount=len(members))
            # Without "-base" this would be the name of a scaled gang.
            branch = f"{name}-base{workload.suffix}"
            subtree, below = self._branch(workload, branch, template, rules, members)
            subtrees.setdefault(template, subtree)
            objects += below
        if subtrees:
            tree["compositePodGroupTemplates"] = list(subtrees.values())
        return [self._workload(workload, "compositePodGroupTemplates", tree), *objects]

    def _branch(
        self,
        workload: WorkloadSpec,
        name: str,
        template: str,
        rules: Manifest,
        members: list[GangMember],
    ) -> tuple[Manifest, list[SchedulerObject]]:
        """A CompositePodGroup with the PodGroups directly under it, and its template."""
        needs = {member.name: need for member, need in workload.needs}
        parent = {} if name == workload.name else {_PARENT: workload.name}
        spec = rules | parent | self._from_template(workload, template)
        objects = [SchedulerObject(COMPOSITE, name, spec)]
        leaves: dict[str, Manifest] = {}
        for member in members:
            leaf, keys = member.template.name, workload.packing.of_clique(member)
            own = _rules(workload, keys, minCount=needs[member.name])
            leaves.setdefault(leaf, {"name": leaf, **own})
            spec = own | {_PARENT: name} | self._from_template(workload, leaf)
            objects.append(self._pod_group(member.name + workload.suffix, spec))
        children = {"podGroupTemplates": list(leaves.values())} if leaves else {}
        return {"name": template, **rules, **children}, objects


def workload_api_for(subset: SchedulerSubset, cluster_info: ClusterInfo) -> WorkloadAPI | None:
    """The most capable Workload API that the cluster serves and that the set fits into."""
    for version in _GROUPED_VERSIONS:
        if {workload_kind(version), pod_group_kind(version)} <= cluster_info.served:
            if version == "v1alpha2":
                return Flat136(version)
            fits = COMPOSITE in cluster_info.served and len(subset.cliques) <= MAX_TEMPLATES
            return Composite137(version) if fits else Flat137(version)
    return Flat135("v1alpha1") if workload_kind("v1alpha1") in cluster_info.served else None


def _unused(name: str, taken: Collection[str]) -> str:
    """Makes a name unique, since all templates of a Workload need different names."""
    return _unused(f"{name}0", taken) if name in taken else name


def _rules(workload: WorkloadSpec, keys: PackKeys, **minimum: int) -> Manifest:
    """A group's policy. The API has no preferences, and drops topology without its feature gate."""
    priority = {"priorityClassName": workload.priority_class} if workload.priority_class else {}
    topology = {"topology": [{"key": keys.required}]}
    constraints = {"schedulingConstraints": topology} if keys.required else {}
    return {"schedulingPolicy": {"gang": minimum}, **priority, **constraints}
