"""Stands in for the schedulers, with the node filters and the search of Grove's own placement.

kube-scheduler binds pods one at a time, since Grove has kept their gang gated and has pinned their
domains. The others bind a gang's minimum whole, and choose its domains themselves.
"""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from datetime import timedelta
from functools import partial
from itertools import compress

from grove.api import kinds, labels
from grove.api.base import entries_of, part_of
from grove.api.config import KUBE_SCHEDULER_PROFILES
from grove.api.core import Demands, Node, Pod, by_index
from grove.backends.pod_groups import is_past_first_placement
from grove.offline.cluster import Cluster
from grove.offline.driver import Driver
from grove.plan.core.keys import GangKey, gang_key_of, labelled_pod_gang
from grove.plan.core.pod_specs import PREFERRED, REQUIRED
from grove.plan.model.backend import PlacementPolicy, SyncInput
from grove.plan.model.gang import Gang, GangMember, SubGang
from grove.plan.model.topology import packing_of
from grove.plan.placement import search
from grove.plan.placement.layout import GangLayout, Peers
from grove.plan.placement.moves import NO_PEERS
from grove.plan.placement.node_cache import NodeCache
from grove.plan.placement.nodes import NodeSnapshot
from grove.plan.placement.pod_tree import PodTree
from grove.plan.placement.requests import tree_of
from grove.plan.placement.requirements import Filter, admits, node_info, requirements_of
from grove.runtime.objects import Key, key_of
from grove.runtime.store import Change

_NO_POLICY = PlacementPolicy(holds=False, timeout=timedelta(0))

_Batch = Mapping[str, Sequence[Pod]]
"""By clique, pods that are bound together or not at all."""


class Scheduler:
    def __init__(self, driver: Driver, others: Cluster) -> None:
        self._driver, self._nodes = driver, NodeCache()
        self._waiting: dict[str, tuple[Cluster, Pod]] = {}  # By UID.
        self._has_news = False
        self._refused: set[str] = set()
        self._is_first_pass = True
        driver.view.nodes.subscribe(self._on_node)
        for cluster in (others, driver.cluster):
            cluster.stores[kinds.POD].subscribe(partial(self._on_pod, cluster))

    def run(self) -> bool:
        """Tries every waiting pod, unless nothing has changed. Returns whether it tried any."""
        has_news, self._has_news = self._has_news, False
        if has_news and self._waiting:
            self._pass(self._nodes.snapshot())
        self._is_first_pass = False
        return has_news and bool(self._waiting or self._has_news)

    def _pass(self, snapshot: NodeSnapshot) -> None:
        pods = [pod for _, pod in self._waiting.values()]
        tried = set[GangKey]()
        for pod in sorted(pods, key=lambda p: (-p.spec.priority, p.metadata.creation_timestamp)):
            if (key := self._gang_of(pod)) is None:
                self._place_alone(pod, snapshot)
            elif key not in tried:
                tried.add(key)
                self._place_gang(key, snapshot)

    def _gang_of(self, pod: Pod) -> GangKey | None:
        view = self._driver.view
        pod_gang = (
            view.pod_gangs.get(labelled_pod_gang(pod)) if view.pods.get(key_of(pod)) else None
        )
        scheduler = pod_gang.metadata.labels.get(labels.SCHEDULER) if pod_gang else None
        return None if scheduler in (None, *KUBE_SCHEDULER_PROFILES) else gang_key_of(pod)

    def _place_alone(self, pod: Pod, snapshot: NodeSnapshot) -> None:
        """Takes the node that meets most preferences, and among those the emptiest."""
        needs, preferences = requirements_of(pod.spec), list(_preferences(pod))
        nodes, slots = snapshot.index.all, snapshot.slots(needs)

        def score(node: int) -> tuple[int, int]:
            met = (weight for weight, wish in preferences if admits(nodes[node], wish))
            return sum(met), slots[node]

        best = max(compress(range(len(nodes)), slots), key=score, default=None)
        if best is None:
            tree = PodTree("it", {pod.metadata.uid: needs})
            self._refuse([pod], search.shortfall(tree, snapshot, {}).message)
        else:
            self._bind([pod], {pod.metadata.uid: nodes[best].name}, snapshot)

    def _place_gang(self, key: GangKey, snapshot: NodeSnapshot) -> None:
        view = self._driver.view
        resolved = self._driver.context.sets.get(key.set_replica.parent_key)
        gang = view.gang(resolved, key) if resolved else None
        for subgang in gang.subgangs if gang else ():
            if gang and subgang.subset.scheduler not in KUBE_SCHEDULER_PROFILES:
                self._place_subgang(key, gang, subgang, snapshot)

    def _place_subgang(
        self, key: GangKey, gang: Gang, subgang: SubGang, snapshot: NodeSnapshot
    ) -> None:
        """After a gang's first placement, each group replica and standalone clique goes alone."""
        environment = self._driver.view.environment
        packing = packing_of(subgang.subset.template, environment.bindings)
        is_placed = is_past_first_placement(
            SyncInput(subgang, {}, environment.cluster_info, packing)
        )
        pod_gang = self._driver.view.pod_gangs.get(Key(key.set_replica.namespace, subgang.name))
        if pod_gang is None:
            return

        def place(members: Sequence[GangMember], batch: _Batch) -> str | None:
            bound = replace(subgang, members=list(map(self._with_bound_pods, subgang.members)))
            peers = self._peers(key, gang, batch)
            layout = GangLayout(
                replace(gang, subgangs=[bound]),
                *(bound, pod_gang, _NO_POLICY, packing, self._nodes.labels_of, peers),
            )
            needs = {
                m.name: {p.metadata.uid: requirements_of(p.spec) for p in batch.get(m.name, ())}
                for m in members
            }
            tree = tree_of(layout, members, needs)
            if (found := search.place(tree, snapshot)) is None:
                return search.shortfall(tree, snapshot, packing.domains).message
            nodes = {uid: assignment.node for uid, assignment in found.items()}
            self._bind([pod for pods in batch.values() for pod in pods], nodes, snapshot)
            return None

        for members in subgang.units.values() if is_placed else [subgang.members]:
            lack = None
            for batch in self._batches(members, is_placed=is_placed):
                lack = lack or place(members, batch)
                if lack:
                    self._refuse((pod for pods in batch.values() for pod in pods), lack)

    def _batches(self, members: Sequence[GangMember], *, is_placed: bool) -> Iterator[_Batch]:
        """Yields the pods that the minimums lack, and then each further pod."""
        waiting = {
            m.name: by_index(pod for pod in m.pods if pod.metadata.uid in self._waiting)
            for m in members
        }
        lacking = {m.name: max(0, m.quorum - m.bound_pods) for m in members}
        if is_placed and members[0].location.group is None and members[0].established:
            lacking = dict.fromkeys(lacking, 0)
        if any(len(waiting[name]) < number for name, number in lacking.items()):
            return
        if any(lacking.values()):
            yield {name: waiting[name][:number] for name, number in lacking.items()}
        for name, number in lacking.items():
            yield from ({name: [pod]} for pod in waiting[name][number:])

    def _with_bound_pods(self, member: GangMember) -> GangMember:
        """Only bound pods fix a domain for these schedulers."""
        current = (self._driver.view.pods.get(key_of(pod)) for pod in member.pods)
        return replace(member, pods=[pod for pod in current if pod and pod.scheduled])

    def _peers(self, key: GangKey, gang: Gang, batch: _Batch) -> Peers:
        """A gang keeps to the domain of its set replica's other gangs only by a pod affinity."""
        view, pods = self._driver.view, (pod for own in batch.values() for pod in own)
        if not any(part_of(pod.spec.affinity, "podAffinity").get(REQUIRED) for pod in pods):
            return NO_PEERS
        others = (pod for c in view.cliques_in[key.set_replica] for pod in view.pods_of(c))
        bound = [pod for pod in others if pod.scheduled]
        base = partial(view.gang, gang.location.resolved, GangKey(key.set_replica))
        return Peers(base, lambda: bound)

    def _bind(self, pods: Sequence[Pod], nodes: Mapping[str, str], snapshot: NodeSnapshot) -> None:
        """A pod that fits although its real scheduler has refused it lacks more than room."""
        if self._is_first_pass and any(pod.unschedulable for pod in pods):
            for uid in nodes:
                self._refused.add(uid)
                del self._waiting[uid]
            return
        for pod in pods:
            cluster, node = self._waiting[pod.metadata.uid][0], nodes[pod.metadata.uid]
            snapshot.take(snapshot.index.positions[node], requirements_of(pod.spec).requests)
            cluster.patch(kinds.POD, pod, {"spec": {"nodeName": node}, "status": None})

    def _refuse(self, pods: Iterable[Pod], message: str) -> None:
        verdict = {"type": "PodScheduled", "status": "False", "reason": "Unschedulable"}
        verdict |= {"message": message, "lastTransitionTime": self._driver.now.isoformat()}
        for pod in pods:
            if (old := pod.condition("PodScheduled")) is None or old.message != message:
                cluster = self._waiting[pod.metadata.uid][0]
                cluster.patch(kinds.POD, pod, {"status": {"conditions": [verdict]}})

    def _on_node(self, change: Change[Node]) -> None:
        info = node_info(change.new) if change.new else None
        self._has_news |= self._nodes.set_node(change.objects[0].metadata.name, info)

    def _on_pod(self, cluster: Cluster, change: Change[Pod]) -> None:
        pod, is_gone = change.objects[-1], change.new is None
        uid, was_waiting = pod.metadata.uid, pod.metadata.uid in self._waiting
        if pod.scheduled:
            self._has_news |= self._nodes.set_pod(pod, gone=is_gone)
        is_held = pod.scheduled or pod.spec.scheduling_gates or uid in self._refused
        if is_gone or is_held or not pod.live:
            self._waiting.pop(uid, None)
        else:
            self._waiting[uid] = cluster, pod
        self._has_news |= was_waiting != (uid in self._waiting)


def _preferences(pod: Pod) -> Iterator[tuple[int, Filter]]:
    tolerations = pod.spec.tolerations
    for term in entries_of(part_of(pod.spec.affinity, "nodeAffinity"), PREFERRED):
        wish = {"nodeAffinity": {REQUIRED: {"nodeSelectorTerms": [term["preference"]]}}}
        yield (
            term["weight"],
            requirements_of(Demands(affinity=wish, tolerations=tolerations)).filter,
        )
