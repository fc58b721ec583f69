"""Counts a simulated set's units from its pods, as a router or a cluster's owner would."""

from collections import defaultdict
from typing import NamedTuple

from grove.api import kinds, labels


class Count(NamedTuple):
    live: int = 0
    """Units with a pod that runs or waits to, terminating ones too."""
    serving: int = 0


def units(sim, replica=0):
    """The pods of each unit, by component and index."""
    found, prefix = defaultdict(list), f"{sim.name}-{replica}-"
    for pod in sim.all(kinds.POD):
        own = pod.metadata.labels
        if pod.spec.hostname.startswith(prefix):
            group = own.get(labels.GROUP)
            index = int(own[labels.GROUP_REPLICA]) if group else pod.index
            found[(group or own[labels.CLIQUE]).removeprefix(prefix), index].append(pod)
    return found


def serves(sim, pods):
    """Whether a unit has as many ready pods as its ranks were told that it has."""
    ready = [pod for pod in pods if pod.live and pod.ready]
    if not ready:
        return False
    variables = sim.manifest(kinds.POD, ready[0].metadata.name)["spec"]["containers"][0]["env"]
    sizes = (int(v["value"]) for v in variables if v["name"].endswith("TEMPLATE_NUM_PODS"))
    return len(ready) >= next(sizes, 1)


def count(sim, replica=0):
    counts = defaultdict(Count)
    for (component, _), pods in units(sim, replica).items():
        live, serving = counts[component]
        counts[component] = Count(live + 1, serving + serves(sim, pods))
    return counts


def roles_by_revision(sim, replica=0):
    """The components that serve, by routing revision."""
    roles = defaultdict(set)
    for (component, _), pods in units(sim, replica).items():
        if serves(sim, pods):
            (revision,) = {p.metadata.labels[labels.ROUTING_REVISION] for p in pods if p.live}
            roles[revision].add(component)
    return roles


class Census:
    """Takes a count after every write of the operator."""

    def __init__(self, sim):
        self._sim, self.counts, self.revisions = sim, [count(sim)], [roles_by_revision(sim)]
        self.started = defaultdict(set)
        """By component, the units that have been created since, each as its first pod's UID."""
        self._known = {pod.metadata.uid for pod in sim.all(kinds.POD)}
        sim.after_write = self._take

    def _take(self, _):
        self.counts.append(count(self._sim))
        self.revisions.append(roles_by_revision(self._sim))
        for (component, _index), pods in units(self._sim).items():
            ranks = ((p, p.metadata.labels.get(labels.GROUP_POD_INDEX, "0")) for p in pods)
            firsts = {pod.metadata.uid for pod, rank in ranks if rank == "0"}
            self.started[component] |= firsts - self._known

    def fewest_serving(self, component):
        return min(counts[component].serving for counts in self.counts)

    def most_live(self, component):
        return max(counts[component].live for counts in self.counts)
