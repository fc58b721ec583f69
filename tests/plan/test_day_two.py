"""Random edits, scaling, failures and crashes, with the triggered reconciles in random order.

Whenever the operator is at rest, the harness reconciles every key and demands that none writes.
"""

import random
from functools import partial

import pytest
from hypothesis import Phase, settings
from hypothesis import strategies as st
from hypothesis.stateful import (
    RuleBasedStateMachine,
    initialize,
    invariant,
    rule,
    run_state_machine_as_test,
)

from grove.api import kinds, labels
from grove.plan.core.writes import Delete, Update
from tests.support.harness import MissedWakeUp
from tests.support.manifests import EXPLICIT, clique, group, pcs
from tests.support.simulation import Simulation

TAGS = st.sampled_from(["1", "2", "3", "broken", "crashing", "huge"])
STRATEGIES = st.sampled_from(["RollingRecreate", "Coherent", "OnDelete"])
SEEDS = st.integers(0, 2**16)
MEMBERS = ("leader", "worker")


def number(obj, key):
    return int(obj.metadata.annotations.get(key, 0))


class DayTwo(RuleBasedStateMachine):
    without_triggers = ()

    @initialize(
        replicas=st.integers(1, 2),
        minimums=st.tuples(st.integers(1, 2), st.integers(1, 2)),
        budgets=st.tuples(st.integers(1, 3), st.integers(1, 2)),
        strategy=STRATEGIES,
        min_ready=st.sampled_from([0, 30]),
        policy=st.sampled_from(["RecreateAfterDelay", "RecreateOnPodFailure"]),
    )
    def deploy(self, replicas, minimums, budgets, strategy, min_ready, policy):
        self.replicas, self.min_ready, self.policy = replicas, min_ready, policy
        self.minimums = dict(zip(("web", "g"), minimums, strict=True))
        self.budgets = dict(zip(("web", "g"), budgets, strict=True))
        self.strategy = {"type": strategy}
        self.tags = [dict.fromkeys(("web", *MEMBERS), "1")]
        self.sim = Simulation(self.manifest(), without_triggers=self.without_triggers).settle()
        self.sim.before_write, self.sim.after_write = self.count_before, self.judge

    def budget(self, component, strategy):
        least = self.minimums[component] if strategy == "Coherent" else 1
        return max(self.budgets[component], least)

    def manifest(self):
        tags, type_ = self.tags[-1], self.strategy["type"]

        def pace(component):
            fields = {
                "maxUnavailable": self.budget(component, type_),
                "minReadySeconds": self.min_ready,
            }
            return None if type_ == "OnDelete" else fields | {"progressDeadline": "10m"}

        instances = group("g", *MEMBERS, replicas=3, minAvailable=self.minimums["g"])
        instances |= {"recoveryPolicy": self.policy, "rollingUpdate": pace("g")}
        return pcs(
            clique(
                "web",
                6,
                minAvailable=self.minimums["web"],
                image=f"m:{tags['web']}",
                pace=pace("web"),
            ),
            clique("leader", image=f"m:{tags['leader']}"),
            clique("worker", image=f"m:{tags['worker']}", startsAfter=["leader"]),
            groups=[instances],
            replicas=self.replicas,
            strategy=self.strategy,
            cliqueStartupType=EXPLICIT,
            terminationDelay="1h",
        )

    # The budget, counted without the code under test.

    def serving(self, clique, incarnation):
        pods = [p for p in self.sim.pods_of(clique) if p.live and p.ready]
        current = {p.index for p in pods if number(p, labels.INCARNATION) >= incarnation}
        return min(len(current), clique.spec.replicas)

    def unavailable(self, target):
        """Units of the component that a pod or member clique belongs to."""
        sim, where = self.sim, target.labels
        if labels.GROUP not in where:
            web = sim.get(kinds.CLIQUE, where[labels.CLIQUE])
            return web.spec.replicas - self.serving(web, number(web, labels.INCARNATION))
        instances = sim.get(kinds.GROUP, where[labels.GROUP])
        cliques = {each.metadata.name: each for each in sim.all(kinds.CLIQUE)}
        down = 0
        for index in range(instances.spec.replicas):
            members = [cliques.get(f"{instances.metadata.name}-{index}-{name}") for name in MEMBERS]
            keys = (labels.INCARNATION, labels.UPDATE_INCARNATION)
            latest = max(
                number(each, key) for each in (instances, *members) if each for key in keys
            )
            down += not all(m and self.serving(m, latest) >= m.spec.quorum for m in members)
        return down

    def count_before(self, write):
        self.before = self.unavailable(write.target) if self.updates(write) else None

    def updates(self, write):
        """Whether the write is a step of an update, by what it does."""
        if isinstance(write, Update):
            annotations = write.patch.get("metadata", {}).get("annotations", {})
            return list(annotations) == [labels.UPDATE_INCARNATION]
        if not isinstance(write, Delete) or write.kind != kinds.POD:
            return False
        pod = self.sim.get(kinds.POD, write.target.name)
        owner = self.sim.get(kinds.CLIQUE, pod.metadata.labels[labels.CLIQUE])
        live = [each for each in self.sim.pods_of(owner) if not each.metadata.terminating]
        scaled_away = len(live) > owner.spec.replicas or pod.index >= owner.spec.replicas
        recreated = number(pod, labels.INCARNATION) < number(owner, labels.INCARNATION)
        return not (scaled_away or recreated or pod.finished)

    def judge(self, write):
        if self.before is None:
            return
        resolved, where = self.sim.resolved, write.target.labels
        assert resolved.rolls
        assert not resolved.paused
        assert int(where[labels.SET_REPLICA]) >= resolved.partition
        after = self.unavailable(write.target)
        budget = self.budget("g" if labels.GROUP in where else "web", resolved.strategy)
        assert after <= max(self.before, budget)

    # What may happen. After each, the operator and the nodes get some way.

    def work(self, chance):
        """Reconciles run in any order, some break off after a write or two, and some lag behind."""
        for _ in range(chance.choice([0, 2, 5, 9])):
            lagging = chance.sample(["members", "node", "node", "clique", "group", "set"], 2)
            self.sim.round(without=tuple(lagging[: chance.randrange(3)]), chance=chance)

    @rule(seed=SEEDS, changes=st.dictionaries(st.sampled_from(["web", *MEMBERS]), TAGS, min_size=1))
    def edit(self, seed, changes):
        self.tags.append(self.tags[-1] | changes)
        self.sim.apply(self.manifest())
        self.work(random.Random(seed))

    @rule(seed=SEEDS)
    def edit_everything_or_revert(self, seed):
        chance = random.Random(seed)
        if len(self.tags) > 1 and chance.random() < 0.5:
            self.tags.pop()
        else:
            self.tags.append(dict.fromkeys(self.tags[0], str(len(self.tags) + 3)))
        self.sim.apply(self.manifest())
        self.work(chance)

    @rule(seed=SEEDS, type_=STRATEGIES, paused=st.booleans(), partition=st.sampled_from([0, 0, 1]))
    def switch_strategy(self, seed, type_, paused, partition):
        self.strategy = {"type": type_, "paused": paused, "partition": partition}
        self.sim.apply(self.manifest())
        self.work(random.Random(seed))

    @rule(seed=SEEDS)
    def scale(self, seed):
        self.resize(random.Random(seed))
        self.work(random.Random(seed))

    def resize(self, chance, *, members=True):
        scalable = kinds.SET, kinds.GROUP, kinds.CLIQUE
        targets = [(kind, obj) for kind in scalable for obj in self.sim.all(kind)]
        kind, target = chance.choice(
            [(k, obj) for k, obj in targets if members or labels.GROUP not in obj.metadata.labels]
        )
        size = chance.randrange(3 if kind == kinds.SET else 6)
        if kind == kinds.SET:
            self.replicas = size
        self.sim.scale(kind, target.metadata.name, size)

    @rule(seed=SEEDS, fate=st.sampled_from(["lose", "crash", "fail"]))
    def hurt_a_pod(self, seed, fate):
        chance = random.Random(seed)
        if running := [name for name, pod in self.sim.pods().items() if pod.ready and pod.live]:
            getattr(self.sim, fate)(chance.choice(running))
        self.work(chance)

    @rule(seed=SEEDS, count=st.sampled_from([30, 700, 4000]))
    def time_passes(self, seed, count):
        self.sim.wait(count)
        self.work(random.Random(seed))

    @rule(seed=SEEDS)
    def the_operator_restarts(self, seed):
        self.sim.restart()
        self.work(random.Random(seed))

    @rule()
    def the_operator_comes_to_rest(self):
        self.sim.settle()

    @invariant()
    def no_two_released_pods_share_a_hostname(self):
        cliques = {each.metadata.uid for each in self.sim.all(kinds.CLIQUE)}
        pods = [p for p in self.sim.all(kinds.POD) if p.live and not p.gated]
        names = [p.spec.hostname for p in pods if p.metadata.controller.uid in cliques]
        assert len(names) == len(set(names))

    # Once changes stop.

    def rest(self):
        while self.sim.settle().changes != self.sim.wait(301).settle().changes:
            pass

    def teardown(self):
        if not hasattr(self, "sim"):
            return
        sim = self.sim
        self.rest()  # So that what follows may be a change of only the strategy.
        assert sim.changes == sim.restart().settle().changes  # No cache has kept a stale entry.
        self.tags.append({n: t if t.isdigit() else "1" for n, t in self.tags[-1].items()})
        rolling = self.strategy["type"].replace("OnDelete", "RollingRecreate")
        self.strategy = {"type": rolling}
        sim.apply(self.manifest())
        for hostname, pod in sim.pods().items():
            if pod.status.phase == "Running" and not pod.ready and sim.image_of(pod)[-1].isdigit():
                sim.heal(hostname)
        self.rest()

        self.check_converged()
        assert sim.changes == sim.restart().settle().changes
        self.check_that_scaling_restarts_nothing()

    def check_converged(self):
        sim, status = self.sim, self.sim.pcs.status
        for hostname, pod in sim.pods().items():
            assert pod.ready
            assert sim.image_of(pod) == f"m:{self.tags[-1][hostname.split('-')[-2]]}"
        assert len(sim.pods()) == sum(each.spec.replicas for each in sim.all(kinds.CLIQUE))
        assert sim.says("Progressing") == ("True", "Complete")
        assert status.updated_replicas == status.available_replicas == self.replicas
        for obj in (sim.pcs, *sim.all(kinds.GROUP), *sim.all(kinds.CLIQUE)):
            assert obj.status.says("UpdateInProgress", "False")
            assert obj.status.update_progress is None or obj.status.update_progress.update_ended_at
            assert obj.status.updated_replicas == obj.status.replicas == obj.spec.replicas
            if obj is not sim.pcs:
                assert (
                    obj.status.current_pod_clique_set_generation_hash
                    == status.current_generation_hash
                )

    def check_that_scaling_restarts_nothing(self):
        sim, chance = self.sim, random.Random(self.sim.changes)
        start, sizes = len(sim.writes), {}
        for _ in range(3):
            # Scaling a member moves the ranks after it, and so does restart pods.
            for step in partial(self.resize, members=False), self.work:
                step(chance)
                for scaled in sim.all(kinds.CLIQUE):
                    name, size = scaled.metadata.name, scaled.spec.replicas
                    sizes[name] = min(size, sizes.get(name, size))
        self.rest()

        assert not [write for write in sim.writes[start:] if getattr(write, "notice", None)]
        for write in sim.writes[start:]:
            if isinstance(write, Delete) and write.kind == kinds.POD:
                where = write.target.labels
                assert int(where[labels.POD_INDEX]) >= sizes.get(where[labels.CLIQUE], 0)
        self.check_converged()


DayTwo.TestCase.settings = settings(max_examples=25, stateful_step_count=15)
TestNoStepExceedsItsBudgetAndEveryUpdateEnds = DayTwo.TestCase


@pytest.mark.parametrize(
    "trigger",
    [
        ("podclique", "base gang"),
        ("podclique", "set"),
        ("podgang", "pod"),
        ("podcliquescalinggroup", "member"),
        ("podcliquescalinggroup-replica", "rank"),
    ],
    ids=" by ".join,
)
def test_the_property_test_notices_a_missing_trigger(trigger):
    crippled = type("DayTwo", (DayTwo,), {"without_triggers": [trigger]})
    first_failure = settings(
        DayTwo.TestCase.settings, phases=[Phase.generate], report_multiple_bugs=False
    )

    with pytest.raises(MissedWakeUp):
        run_state_machine_as_test(crippled, settings=first_failure)
