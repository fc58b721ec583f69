"""How large a set may be. The limits lie far above real use, and keep a typo from doing harm."""

from typing import NamedTuple

from grove.api.podcliqueset import CliqueTemplate, GroupTemplate, SetTemplate

MAX_CLIQUES = 100
MAX_CLIQUE_PODS = 10_000
MAX_SET_PODS = 150_000
"""The most that Kubernetes supports in a whole cluster."""
MAX_EMPTY_COMPONENTS = 10_000
"""Cliques and groups of a set that the template has at zero. No quota on pods bounds them."""
MAX_SHARING = 32
"""Entries of one `resourceSharing`. Each may mean a claim for every pod."""
MAX_VOLUME_CLAIMS = 32
"""Entries of one `volumeClaimTemplates`. Each means a claim for every pod."""
MAX_GANG_PODS = 10_000
"""A PodGang lists its pods, and etcd stores no object of more than 1.5 MiB."""
MAX_GANG_CLIQUES = 1_000
"""A gang is reconciled as a whole, in one step of the event loop."""
MAX_SURGE = 1_000
"""Extra units of one component at once. A PodGang must list a clique's extra pods too."""
MAX_SUBSTITUTES = 16
"""Units of one component that move at once. An annotation describes each move."""
MAX_LABELS = 1_000
"""Labels and annotations of a set, a group or a clique. Every gang or pod has a copy of them."""
MAX_TEMPLATE_BYTES = 1024 * 1024
"""A template must fit into one revision, with room to spare below etcd's limit."""
MAX_VALUES = 50_000
"""Fields and list items in a template. A clique of a real engine has a few hundred."""
MAX_NESTING = 32
"""About three times the depth of the deepest field of a pod spec."""


def most_set_replicas(template: SetTemplate) -> int:
    most, empty = MAX_SET_PODS // pods_per_replica(template), empty_per_replica(template)
    return min(most, MAX_EMPTY_COMPONENTS // empty) if empty else most


def most_group_replicas(template: SetTemplate, set_replicas: int, group: GroupTemplate) -> int:
    """The largest size of one group, if all else has the size that the template gives it."""
    pods = sum(_pods(c) for c in template.cliques if c.name in group.clique_names)
    more = _pods_left(template, set_replicas) // max(1, pods)
    if empty := sum(not c.spec.replicas for c in template.cliques if c.name in group.clique_names):
        left = MAX_EMPTY_COMPONENTS - set_replicas * empty_per_replica(template)
        more = min(more, max(0, left) // empty)
    return _copies(group) + more


def most_clique_replicas(template: SetTemplate, set_replicas: int, clique: CliqueTemplate) -> int:
    """The largest size of one PodClique, if all else has the size that the template gives it."""
    in_gang = max(0, MAX_GANG_PODS - base_gang(template).pods)
    return min(MAX_CLIQUE_PODS, _pods(clique) + min(in_gang, _pods_left(template, set_replicas)))


class GangSize(NamedTuple):
    cliques: int
    pods: int

    @property
    def is_past_limits(self) -> bool:
        return self.cliques > MAX_GANG_CLIQUES or self.pods > MAX_GANG_PODS


def base_gang(template: SetTemplate) -> GangSize:
    """The size of a base gang, with each group at its minimum. No scaled gang is larger."""
    copies = {name: max(1, g.min_available) for name, g in template.groups_by_member().items()}
    sizes = [(copies.get(c.name, 1), _pods(c)) for c in template.cliques]
    return GangSize(sum(n for n, _ in sizes), sum(n * pods for n, pods in sizes))


def cliques_per_replica(template: SetTemplate) -> int:
    groups = template.groups_by_member()
    return sum(_copies(groups[c.name]) if c.name in groups else 1 for c in template.cliques)


def pods_per_replica(template: SetTemplate) -> int:
    """Counts a set replica's pods. A component at zero still costs objects, so counts as one."""
    groups = template.pod_clique_scaling_groups
    copies = {name: _copies(group) for group in groups for name in group.clique_names}
    return max(1, sum(_pods(c) * copies.get(c.name, 1) for c in template.cliques))


def empty_per_replica(template: SetTemplate) -> int:
    groups = template.groups_by_member()
    empty = (c.name for c in template.cliques if not c.spec.replicas)
    cliques = sum(groups[name].replicas if name in groups else 1 for name in empty)
    return cliques + sum(not group.replicas for group in template.pod_clique_scaling_groups)


def capped(wanted: int, most: int, last: int) -> int:
    """The size to act on: `wanted`, or `last` for an object that was scaled past its limit."""
    return wanted if wanted <= most else min(last, MAX_SET_PODS)


def _pods_left(template: SetTemplate, set_replicas: int) -> int:
    return max(0, MAX_SET_PODS - set_replicas * pods_per_replica(template))


def _pods(clique: CliqueTemplate) -> int:
    return max(1, clique.spec.replicas)


def _copies(group: GroupTemplate) -> int:
    return max(1, group.replicas, group.min_available)
