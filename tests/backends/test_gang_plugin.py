"""Grove's decisions against a model of the gang plugin of Kubernetes 1.35, in any order."""

from collections import Counter

from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, rule

from grove.api import kinds, labels
from tests.support.manifests import GANG_SCHEDULING, clique, pcs
from tests.support.views import environment
from tests.support.workload_api import V135
from tests.support.world import World

CLUSTER = environment(GANG_SCHEDULING, served=frozenset(V135.kinds))
PICK = st.integers(0, 99)
DYING_AFTER = st.none() | st.integers(0, 3)


def pick(items, number):
    items = list(items)
    return items[number % len(items) :][:1] if items else []


class Plugin:
    """It counts pods and knows nothing of cliques. Gated and terminating pods count too."""

    def __init__(self, world):
        self.world = world
        self.reserved = set()

    def queued(self):
        pods = self.world.pods()
        return [p for p in pods if not (p.gated or p.scheduled or p.metadata.uid in self.reserved)]

    def reserve(self, pod):
        """Find the pod a node. Returns the pods that may then bind."""
        if pod.scheduling_group is None:
            return [pod]
        workload = self.world.manifests(V135.workload).get(pod.scheduling_group)
        gang = [
            p for p in self.world.views(kinds.POD) if p.scheduling_group == pod.scheduling_group
        ]
        minimum = workload and workload["spec"]["podGroups"][0]["policy"]["gang"]["minCount"]
        if workload is None or len(gang) < minimum:
            return []
        self.reserved.add(pod.metadata.uid)
        waiting = [p for p in gang if p.metadata.uid in self.reserved and not p.scheduled]
        return waiting if len(waiting) + sum(p.scheduled for p in gang) >= minimum else []


class Placement(RuleBasedStateMachine):
    @initialize(
        sizes=st.lists(st.tuples(st.integers(1, 2), st.integers(0, 2)), min_size=2, max_size=3)
    )
    def create(self, sizes):
        cliques = [clique(f"c{n}", m + extra, minAvailable=m) for n, (m, extra) in enumerate(sizes)]
        self.world = World(pcs(*cliques), CLUSTER)
        self.plugin = Plugin(self.world)
        self.catch_up()

    def catch_up(self):
        """The operator cannot answer for what it has had no chance to see."""
        self.minimums = {name: each.spec.quorum for name, each in self.world.cliques.items()}
        self.loss_unseen = False

    @rule(which=PICK, limit=DYING_AFTER)
    def clique_pass(self, which, limit):
        self.world.clique_pass(*pick(self.world.cliques, which), limit)

    @rule(limit=DYING_AFTER)
    def gang_pass(self, limit):
        self.world.gang_pass(limit=limit)

    @rule()
    def operator_comes_to_rest(self):
        self.world.settle()
        self.catch_up()

    @rule(order=st.lists(PICK, min_size=1, max_size=6))
    def scheduler_finds_nodes(self, order):
        for which in order:
            for pod in pick(self.plugin.queued(), which):
                self.bind(self.plugin.reserve(pod))

    def bind(self, pods):
        first = not any(pod.scheduled for pod in self.world.pods())
        self.world.bind(*pods)
        if pods and first and not self.loss_unseen:
            bound = Counter(pod.metadata.labels[labels.CLIQUE] for pod in pods)
            assert all(bound[name] >= need for name, need in self.minimums.items()), bound

    @rule()
    def reservations_time_out(self):
        self.plugin.reserved.clear()

    @rule(which=PICK, everything=st.booleans(), forced=st.booleans())
    def pods_are_deleted(self, which, everything, forced):
        for pod in self.world.pods() if everything else pick(self.world.pods(), which):
            self.loss_unseen |= pod.scheduled
            (self.world.remove if forced else self.world.delete)(pod)

    @rule()
    def nodes_are_lost(self):
        for pod in [each for each in self.world.views(kinds.POD) if each.scheduled]:
            self.loss_unseen = True
            self.world.remove(pod)

    @rule(which=PICK, replicas=st.integers(0, 4))
    def clique_is_scaled(self, which, replicas):
        (name,) = pick(self.world.cliques, which)
        self.loss_unseen |= any(pod.scheduled for pod in self.world.pods())
        self.world.scale(name, replicas)
        self.minimums[name] = min(self.minimums[name], self.world.cliques[name].spec.quorum)

    def teardown(self):
        """Given room, every pod binds: none waits for a count that cannot be reached."""
        if not hasattr(self, "world"):
            return
        for _ in range(3):
            self.operator_comes_to_rest()
            self.reservations_time_out()
            for pod in self.plugin.queued():
                self.bind(self.plugin.reserve(pod))
        wanted = sum(each.spec.replicas for each in self.world.cliques.values())
        assert sum(pod.scheduled for pod in self.world.pods()) == wanted


TestNoCliqueBindsAlone = Placement.TestCase
TestNoCliqueBindsAlone.settings = settings(max_examples=250, stateful_step_count=30)
