"""Simulations whose scheduler binds pods by the rules of KAI, of Volcano or of the Workload API.

The rules are those of KAI v0.17 and Volcano v1.15, on which tests/schedulers has the same stories.
Every pod is taken to request resources.
"""

from collections import Counter

from grove.api import kinds, labels
from grove.backends import volcano
from grove.backends.kai import objects as kai
from grove.backends.workload.api import COMPOSITE, KINDS
from tests.support.manifests import EVERY_SCHEDULER, on_kai, on_volcano
from tests.support.simulation import Simulation
from tests.support.views import environment

KAI_V14 = frozenset({"minMember", "queue", "priorityClassName", "subGroups", "topologyConstraint"})
KAI_V15 = KAI_V14 | {"minSubGroup", "preemptibility"}
"""The fields of a PodGroup's spec."""


def clique_of(pod):
    return pod.metadata.labels[labels.CLIQUE]


class GangScheduler(Simulation):
    def __init__(self, manifest, environment):
        super().__init__(manifest, environment)
        self.room = {}
        """For how many of a PodClique's pods there are nodes, if not for all."""

    def group_of(self, pod):
        raise NotImplementedError

    def attempts(self, group, bound, pending):
        """Yields lists of pods, each of which is bound whole or not at all."""
        raise NotImplementedError

    def allows(self, group, pods):
        """Whether these pods may have nodes, if there are any."""
        return True

    def reason(self, pod):
        """Of the condition of a pod that has got no node."""
        return "Unschedulable"

    def waiting(self):
        return [hostname for hostname, pod in self.pods().items() if not pod.scheduled]

    def rest(self):
        """Runs until no short delay is left."""
        for _ in range(3):
            self.settle().wait(5)
        return self.settle()

    def node_step(self, pod):
        if pod.live and not (pod.gated or pod.scheduled):
            group = self.group_of(pod)
            peers = [p for p in self.pods().values() if self.group_of(p) == group and not p.gated]
            bound = Counter(clique_of(p) for p in peers if p.scheduled)
            attempts = self.attempts(group, bound, [p for p in peers if not p.scheduled])
            allowed = (pods for pods in attempts if pods and self.allows(group, pods))
            if pods := next(filter(self._have_room, allowed), None):
                for each in pods:
                    placed = {"spec": {"nodeName": "node"}, "status": None}
                    self.patch(kinds.POD, each.metadata.name, placed)
            elif (verdict := pod.condition("PodScheduled")) is None or (
                verdict.reason != self.reason(pod)
            ):
                refused = {"type": "PodScheduled", "status": "False", "reason": self.reason(pod)}
                self.patch(kinds.POD, pod.metadata.name, {"status": {"conditions": [refused]}})
        else:
            super().node_step(pod)

    def _have_room(self, pods):
        used = Counter(map(clique_of, (*pods, *(p for p in self.pods().values() if p.scheduled))))
        return all(used[name] <= self.room.get(name, used[name]) for name in map(clique_of, pods))


def _to_reach(minimums, bound, pending):
    """The pods that bring every clique to its minimum, or None if some are missing."""
    needed = []
    for name, minimum in minimums.items():
        own, short = [p for p in pending if clique_of(p) == name], max(0, minimum - bound[name])
        if len(own) < short:
            return None
        needed += own[:short]
    return needed


class Kai(GangScheduler):
    kind = kai.POD_GROUP
    quota = None
    """How many pods of non-preemptible PodGroups may have nodes, if not all."""

    def group_of(self, pod):
        return pod.metadata.annotations[kai.POD_GROUP_KEY]

    def minimums(self, group):
        leaves = self.manifests(self.kind).get(group, {}).get("spec", {}).get("subGroups", ())
        return {leaf["name"]: leaf["minMember"] for leaf in leaves if "minMember" in leaf}

    def attempts(self, group, bound, pending):
        """All that is short together. Otherwise only one pod, of the least served clique."""
        minimums = self.minimums(group)

        def share(pod):
            name = clique_of(pod)
            return not minimums[name], bound[name] / (minimums[name] or 1), name

        if (needed := _to_reach(minimums, bound, pending)) is not None:
            yield needed or sorted((p for p in pending if clique_of(p) in minimums), key=share)[:1]

    def allows(self, group, pods):
        """Shared claims must name the PodGroup's queue, and a non-preemptible one needs quota."""
        spec, protected = self.get(self.kind, group).spec, self.non_preemptible()
        used = sum(p.scheduled and self.group_of(p) in protected for p in self.pods().values())
        is_over = group in protected and self.quota is not None and used + len(pods) > self.quota
        conditions = [{"reasons": [{"reason": "NonPreemptibleOverQuota"}]}] if is_over else None
        if self.get(self.kind, group).status.get("schedulingConditions") != conditions:
            self.patch(self.kind, group, {"status": {"schedulingConditions": conditions}})
        names = {claim.resource_claim_name for pod in pods for claim in pod.spec.resource_claims}
        claims = (claim for claim in self.all(kinds.CLAIM) if claim.metadata.name in names)
        queues = {claim.metadata.labels.get(kai.QUEUE_KEY) for claim in claims}
        return not is_over and queues <= {spec["queue"]}

    def non_preemptible(self):
        groups = (
            g for g in self.all(self.kind) if g.spec.get("preemptibility") == "non-preemptible"
        )
        return sorted(group.metadata.name for group in groups)

    def stale(self):
        """The PodGroups that KAI evicts after a minute, unless it is told not to."""
        bound = Counter(
            (self.group_of(p), clique_of(p)) for p in self.pods().values() if p.scheduled
        )
        groups = sorted({group for group, _ in bound})
        return [g for g in groups if any(bound[g, c] < n for c, n in self.minimums(g).items())]


class Volcano(GangScheduler):
    kind = volcano.POD_GROUP

    def group_of(self, pod):
        return pod.metadata.annotations["scheduling.k8s.io/group-name"]

    def minimums(self, group):
        policies = (
            self.manifests(self.kind).get(group, {}).get("spec", {}).get("subGroupPolicy", ())
        )
        return {policy["name"]: policy["subGroupSize"] for policy in policies}

    def reason(self, pod):
        """Of the pods that have room alone, the first is told so."""
        first = next(p for p in self.pods().values() if clique_of(p) == clique_of(pod))
        fits = pod.metadata.uid == first.metadata.uid and self._have_room([pod])
        return "Schedulable" if fits else "Unschedulable"

    def attempts(self, group, bound, pending):
        """All that is short together. Otherwise any pod, even one that no policy selects."""
        minimums = self.minimums(group)
        if minimums and (needed := _to_reach(minimums, bound, pending)) is not None:
            yield from [needed] if needed else ([pod] for pod in pending)


class WorkloadApi(GangScheduler):
    def group_of(self, pod):
        """The topmost group that the pod is in."""
        name = pod.scheduling_group
        while parent := self._specs().get(name, {}).get("parentCompositePodGroupName"):
            name = parent
        return name

    def attempts(self, group, bound, pending):
        """It counts the pods of each PodGroup, and knows nothing of cliques."""
        specs = self._specs()
        if group is not None and group not in specs:
            return
        peers = [p for p in self.pods().values() if self.group_of(p) == group]
        needed = []
        for name in {pod.scheduling_group for pod in peers} - {None}:
            spec = specs[name]
            policy = spec.get("schedulingPolicy") or spec["podGroups"][0]["policy"]
            own = [p for p in pending if p.scheduling_group == name]
            short = policy["gang"]["minCount"] - sum(
                p.scheduled for p in peers if p.scheduling_group == name
            )
            if len(own) < short:
                return
            needed += own[: max(0, short)]
        yield from [needed] if needed else ([pod] for pod in pending)

    def _specs(self):
        """PodGroups by name, or else composites, or else the Workloads of 1.35."""
        order = sorted(KINDS, key=lambda kind: (kind.kind == "PodGroup", kind == COMPOSITE))
        return {name: m["spec"] for kind in order for name, m in self.manifests(kind).items()}


def on_kai_with(*cliques, fields=None, **template):
    known = {kai.POD_GROUP: fields} if fields else {}
    cluster = environment(EVERY_SCHEDULER, served=frozenset({kai.POD_GROUP}), spec_fields=known)
    return Kai(on_kai(*cliques, **template), cluster)


def on_volcano_with(*cliques, **template):
    cluster = environment(EVERY_SCHEDULER, served=frozenset({volcano.POD_GROUP}))
    return Volcano(on_volcano(*cliques, **template), cluster)
