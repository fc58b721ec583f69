"""Grove's decisions against a model of the gang plugin of Kubernetes 1.35, in any order."""

from collections import Counter

from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, rule

from grove.api import kinds, labels
from tests.support.harness import Harness
from tests.support.manifests import GANG_SCHEDULING, clique, pcs
from tests.support.manual import BASE_GANG, PARENTS, SETTLING, Manual
from tests.support.views import environment
from tests.support.workload_api import V135

CLUSTER = environment(GANG_SCHEDULING, served=frozenset(V135.kinds))
PICK = st.integers(0, 99)
DYING_AFTER = st.none() | st.integers(0, 3)


def pick(items, number):
    items = list(items)
    return items[number % len(items) :][:1] if items else []


class Plugin:
    """It counts pods and knows nothing of cliques. Gated and terminating pods count too."""

    def __init__(self, sim):
        self.sim = sim
        self.reserved = set()

    def queued(self):
        pods = self.sim.pods().values()
        return [p for p in pods if not (p.gated or p.scheduled or p.metadata.uid in self.reserved)]

    def reserve(self, pod):
        """Find the pod a node. Returns the pods that may then bind."""
        if pod.scheduling_group is None:
            return [pod]
        workload = self.sim.manifests(V135.workload).get(pod.scheduling_group)
        gang = [p for p in self.sim.all(kinds.POD) if p.scheduling_group == pod.scheduling_group]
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
        self.sim = Manual(pcs(*cliques), harness=Harness(CLUSTER)).create_children()
        self.plugin = Plugin(self.sim)
        self.was_whole = False
        self.catch_up()

    def catch_up(self):
        """The operator cannot answer for what it has had no chance to see."""
        self.minimums = {c.metadata.name: c.spec.quorum for c in self.sim.all(kinds.CLIQUE)}
        self.loss_unseen = False

    def bound(self):
        return [pod for pod in self.sim.pods().values() if pod.scheduled]

    @rule(which=PICK, limit=DYING_AFTER)
    def clique_is_reconciled(self, which, limit):
        self.sim.run("clique", *pick(self.minimums, which), limit)

    @rule(limit=DYING_AFTER)
    def gang_is_reconciled(self, limit):
        """It comes late, so that no replacement is held back merely for being new."""
        self.sim.wait(SETTLING).run("gang", BASE_GANG, limit)

    @rule()
    def operator_comes_to_rest(self):
        self.sim.settle(without=PARENTS).wait(SETTLING).settle(without=PARENTS)
        self.catch_up()

    @rule(order=st.lists(PICK, min_size=1, max_size=6))
    def scheduler_finds_nodes(self, order):
        for which in order:
            for pod in pick(self.plugin.queued(), which):
                self.bind(self.plugin.reserve(pod))

    def bind(self, pods):
        first = not (self.bound() or self.was_whole)
        self.sim.bind(*(pod.spec.hostname for pod in pods))
        if pods and first and not self.loss_unseen:
            bound = Counter(pod.metadata.labels[labels.CLIQUE] for pod in pods)
            assert all(bound[name] >= need for name, need in self.minimums.items()), bound
        self.note_if_whole()

    def note_if_whole(self):
        """Once every clique has had its minimum, pods are replaced one by one."""
        bound = Counter(pod.metadata.labels[labels.CLIQUE] for pod in self.bound())
        enough = (bound[name] >= need for name, need in self.minimums.items())
        self.was_whole |= bool(bound) and all(enough)

    @rule()
    def reservations_time_out(self):
        self.plugin.reserved.clear()

    @rule(which=PICK, everything=st.booleans(), forced=st.booleans())
    def pods_are_deleted(self, which, everything, forced):
        pods = self.sim.pods().values()
        for pod in pods if everything else pick(pods, which):
            self.loss_unseen |= pod.scheduled
            (self.sim.remove if forced else self.sim.delete)(kinds.POD, pod.metadata.name)

    @rule()
    def nodes_are_lost(self):
        for pod in self.sim.all(kinds.POD):
            if pod.scheduled:
                self.loss_unseen = True
                self.sim.remove(kinds.POD, pod.metadata.name)

    @rule(which=PICK, replicas=st.integers(0, 4))
    def clique_is_scaled(self, which, replicas):
        (name,) = pick(self.minimums, which)
        self.loss_unseen |= bool(self.bound())
        scaled = self.sim.scale(kinds.CLIQUE, name, replicas).get(kinds.CLIQUE, name)
        self.minimums[name] = min(self.minimums[name], scaled.spec.quorum)
        self.note_if_whole()

    def teardown(self):
        """Given room, every pod binds: none waits for a count that cannot be reached."""
        if not hasattr(self, "sim"):
            return
        wanted = sum(pclq.spec.replicas for pclq in self.sim.all(kinds.CLIQUE))
        for _ in range(3):
            self.operator_comes_to_rest()
            self.reservations_time_out()
            for pod in self.plugin.queued():
                self.bind(self.plugin.reserve(pod))
        assert len(self.bound()) == wanted


TestNoCliqueBindsAlone = Placement.TestCase
TestNoCliqueBindsAlone.settings = settings(max_examples=250, stateful_step_count=30)
