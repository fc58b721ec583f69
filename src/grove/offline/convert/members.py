"""Divides the pods of each role into cliques, and maps their old labels to their new ones."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from itertools import count

from grove.api import labels, names
from grove.offline.convert.sources import DS_PREFIX, LWS_PREFIX, PodTemplate, Role, Source

OWN_PREFIX = "app.grove.io/"
"""Begins the labels that a conversion adds to a template. The operator reads none of them."""
SUBGROUP = f"{OWN_PREFIX}subgroup-index"
SET_NAME, GROUP_INDEX = f"{LWS_PREFIX}name", f"{LWS_PREFIX}group-index"
GROUP_KEY = f"{LWS_PREFIX}group-key"
_REVISIONS = (f"{LWS_PREFIX}template-revision-hash", f"{DS_PREFIX}revision")
HASHES = (GROUP_KEY, *_REVISIONS)
"""Labels whose new counterparts have other values."""

ORDINALS = ("statefulset.kubernetes.io/pod-name", "apps.kubernetes.io/pod-index")
"""The labels that the old pods had from their StatefulSets, and that have no counterpart."""

OVERWRITTEN = {
    key: OWN_PREFIX + key.rpartition("/")[2]
    for key in (labels.NAME, labels.COMPONENT, labels.PART_OF, labels.MANAGED_BY)
}
"""The common labels that Grove sets on every pod, and where a template's own value goes."""

_HIGHEST_INDEX = 999
"""Names leave room for an autoscaler to reach this index."""

Labels = Mapping[str, str | None]
"""None stands for a value that differs from pod to pod."""


@dataclass(frozen=True, slots=True)
class Member:
    """Pods of one group that become one clique."""

    source: Source
    role: Role
    group: str
    name: str
    replicas: int
    template: PodTemplate
    path: str
    """The path of its template."""
    subgroup: int | None = None

    @property
    def labels(self) -> dict[str, str]:
        """The labels of its clique.

        A pod must not keep LWS's own labels, because LWS's webhook would refuse it. The name and
        role of a DisaggregatedSet stay, since routers select by them.
        """
        given = self.template.metadata.get("labels", {}).items()
        own = {OVERWRITTEN.get(k, k): v for k, v in given if not k.startswith(LWS_PREFIX)}
        if self.role.name:
            own.pop("app", None)  # A DisaggregatedSet overwrites it.
            own |= {f"{DS_PREFIX}name": self.source.name, f"{DS_PREFIX}role": self.role.name}
        return own | ({} if self.subgroup is None else {SUBGROUP: str(self.subgroup)})

    @property
    def renamed(self) -> dict[str, str]:
        """For each label that its pods lose, the label that says the same."""
        own = self.template.metadata.get("labels", {})
        keys = {old: new for old, new in OVERWRITTEN.items() if old in own} | {
            GROUP_INDEX: labels.GROUP_REPLICA,
            f"{LWS_PREFIX}worker-index": labels.GROUP_POD_INDEX,
            f"{LWS_PREFIX}subgroup-index": SUBGROUP,
            **dict.fromkeys(_REVISIONS, labels.ROUTING_REVISION),
        }
        if self.role.name:
            return keys | {f"{DS_PREFIX}slice": labels.SET_REPLICA, "app": labels.GROUP}
        return keys | {SET_NAME: labels.PART_OF, GROUP_KEY: labels.GANG}

    def is_in(self, namespace: object) -> bool:
        """An object that names no namespace may be applied to any."""
        return not namespace or self.source.namespace in (None, namespace)

    def old_labels(self) -> Iterator[Labels]:
        """Yields the labels that its pods had, in each slice."""
        own = self.template.metadata.get("labels", {})
        common = dict.fromkeys((*self.renamed, *ORDINALS)) | self.labels | own
        if self.role.name is None:
            yield common | {SET_NAME: self.source.name}
            return
        for index in range(min(self.source.slices, _HIGHEST_INDEX)):
            yield common | {"app": names.child(self.source.name, index, self.role.name)}

    def new_labels(self) -> Labels:
        """The labels that a selector may ask for without knowing of Grove."""
        return self.labels | labels.of_set(self.source.name)


def members_of(source: Source) -> list[list[Member]]:
    """Returns the members of each role in the order of ranks, with short names if need be."""
    roles = [list(_members(source, role)) for role in source.roles]
    if all(len(_longest_hostname(m)) <= names.MAX_LABEL for members in roles for m in members):
        return roles
    numbers = count()
    return [
        [replace(m, group=m.role.name or "g", name=f"c{next(numbers)}") for m in members]
        for members in roles
    ]


def _members(source: Source, role: Role) -> Iterator[Member]:
    template, policy = role.template, role.template.sub_group_policy

    def member(name: str, replicas: int, subgroup: int | None, *, leads: bool = False) -> Member:
        own = template.leader_template if leads else None
        path = f"{role.template_path}.{'leader' if own else 'worker'}Template"
        group, name = role.name or "instance", f"{role.name}-{name}" if role.name else name
        pod = own or template.worker_template
        return Member(source, role, group, name, replicas, pod, path, subgroup)

    if not (template.leader_template or policy or role.spec.startup_policy == "LeaderReady"):
        yield member("worker", template.size, None)
        return
    in_subgroup = policy and policy.sub_group_policy_type == "LeaderWorker"
    yield member("leader", 1, 0 if in_subgroup else None, leads=True)
    if policy is None:
        yield from [member("worker", template.size - 1, None)] if template.size > 1 else ()
        return
    # The leader takes a place in the first subgroup only if the size is a multiple of theirs.
    size = policy.sub_group_size
    first = size - 1 if in_subgroup and template.size % size == 0 else size
    sizes = [first] + [size] * ((template.size - 1 - first) // size) if template.size > 1 else []
    yield from (member(f"worker{i}", pods, i) for i, pods in enumerate(sizes) if pods)


def _longest_hostname(member: Member) -> str:
    group = names.child(member.source.name, member.source.slices - 1, member.group)
    index = max(_HIGHEST_INDEX, member.role.spec.replicas or 0)
    return names.hostname(names.child(group, index, member.name), member.replicas - 1)
