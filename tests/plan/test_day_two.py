"""Random edits, scaling, shortages, drains, failures and crashes, with reconciles in random order.

Whenever the operator is at rest, the harness reconciles every key and demands that none writes.
`Promises` checks each write.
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
from tests.support.harness import MissedWakeUp
from tests.support.maintenance import DRIVER_UPGRADE
from tests.support.manifests import EXPLICIT, budget, clique, group, pcs
from tests.support.promises import Promises, is_group, name_of
from tests.support.quota import Quota
from tests.support.simulation import Simulation

TAGS = st.sampled_from(["1", "2", "3", "broken", "crashing", "huge"])
STRATEGIES = st.sampled_from(["RollingRecreate", "Coherent", "OnDelete"])
UNLIMITED = 10**6
RETRY = 3601
"""Seconds after which an extra unit that has given way to a repair has been tried again."""
SEEDS = st.integers(0, 2**16)
CLIQUES = ("web", "leader", "worker", "aux")
SURGES = (
    {"maxSurge": 1, "maxUnavailable": 0},
    {"maxSurge": 2, "maxUnavailable": 1},
    {"maxSurge": "34%", "maxUnavailable": "34%"},
    {"maxSurge": "100%", "maxUnavailable": "10%"},
)
PACES = st.sampled_from([{}, {}, {"maxUnavailable": "50%"}, *SURGES])
MOST_EVICTED = st.tuples(*[st.sampled_from([None, 0, 0, 1, 1, "50%"])] * 2)
NODES = [f"spare-{number}" for number in range(6)]
SOME_NODES = st.sets(st.sampled_from(NODES[:4]), max_size=3).map(sorted)


class DayTwo(RuleBasedStateMachine):
    """A clique `web`, and a group of `leader` and `worker`. Edits add and move `aux`."""

    without_triggers = ()
    all_components = False

    @initialize(
        replicas=st.integers(1, 2),
        minimums=st.tuples(st.integers(1, 2), st.integers(1, 2)),
        budgets=st.tuples(st.integers(1, 3), st.integers(1, 2)),
        strategy=STRATEGIES,
        min_ready=st.sampled_from([0, 30]),
        policy=st.sampled_from(
            ["RecreateAfterDelay", "RecreateOnPodFailure", "RecreateOnPodRestart"]
        ),
        paces=st.tuples(PACES, PACES),
        most_evicted=MOST_EVICTED,
    )
    def deploy(
        self,
        replicas,
        minimums,
        budgets,
        strategy,
        min_ready,
        policy,
        *,
        paces=({}, {}),
        most_evicted=(None, None),
    ):
        self.most_evicted, self.drained = dict(zip(("web", "g"), most_evicted, strict=True)), []
        self.replicas, self.min_ready, self.policy = replicas, min_ready, policy
        self.minimums = dict(zip(("web", "g"), minimums, strict=True))
        self.budgets = dict(zip(("web", "g"), budgets, strict=True))
        self.paces, self.partitions = dict(zip(("web", "g"), paces, strict=True)), {}
        self.strategy = {"type": strategy}
        self.tags = [dict.fromkeys(CLIQUES, "1")]
        self.workers, self.all_ranks_needed = {"replicas": 2}, True
        self.aux_in, self.group_name, self.parents = None, "g", {"worker": ["leader"]}
        self.sim = Simulation(self.manifest(), without_triggers=self.without_triggers)
        self.sim.node_names = lambda pod: random.Random(pod.metadata.name).sample(NODES, len(NODES))
        self.sim.settle()
        self.promises, self.quota = Promises(self.sim), Quota(self.sim, UNLIMITED)
        self.promises.keeps_a_whole_revision = self.all_components
        self.on_dead_nodes, self.had_trouble, self.room = self.promises.dead_pods, False, UNLIMITED
        self.sim.stops = lambda pod: pod.metadata.uid not in self.on_dead_nodes
        self.sim.fits = self.fits
        self.apply()

    def fits(self, pod):
        bound = (p for p in self.sim.all(kinds.POD) if p.scheduled and not p.finished)
        has_room = sum(p.metadata.uid not in self.on_dead_nodes for p in bound) < self.room
        self.had_trouble |= not has_room
        return has_room and not self.sim.image_of(pod).endswith(":huge")

    def apply(self):
        manifest = self.manifest()
        template = manifest["spec"]["template"]
        sizes = {each["name"]: each["spec"]["replicas"] for each in template["cliques"]}
        for names in (each["cliqueNames"] for each in template["podCliqueScalingGroups"]):
            members = {name: self.tags[-1][name] for name in names}
            self.promises.versions.append((members, sum(map(sizes.get, names))))
        self.promises.was_on_delete |= manifest["spec"]["updateStrategy"]["type"] == "OnDelete"
        self.sim.apply(manifest)

    def pace(self, component, type_):
        """`aux` has that of `web` where it is a component of its own."""
        given = self.paces[component]
        if self.all_components and not given.get("maxSurge"):
            given = SURGES[0]
        pace = {"maxUnavailable": self.budgets[component]} | given
        surge = pace.get("maxSurge", 0)
        if type_ == "Coherent" and isinstance(pace["maxUnavailable"], int):
            pace["maxUnavailable"] = max(pace["maxUnavailable"], self.minimums[component] - surge)
        pace |= {"minReadySeconds": self.min_ready, "progressDeadline": "10m"}
        return None if type_ == "OnDelete" else pace | {"partition": self.partitions.get(component)}

    def manifest(self):
        strategy = self.strategy
        if self.all_components:
            strategy = strategy | {"type": "Coherent", "updateScope": "AllComponents"}
        pace = partial(self.pace, type_=strategy["type"])

        def role(name, **fields):
            image, parents = f"m:{self.tags[-1][name]}", self.parents.get(name, [])
            return clique(name, image=image, startsAfter=parents, **fields)

        members = ["aux"] * (self.aux_in == "g") + ["leader", "worker"]
        instances = group(self.group_name, *members, replicas=3, minAvailable=self.minimums["g"])
        groups = [instances | {"recoveryPolicy": self.policy, "rollingUpdate": pace("g")}]
        groups[0] |= budget(self.most_evicted["g"])
        web = role("web", replicas=6, minAvailable=self.minimums["web"], pace=pace("web"))
        cliques = [
            web | budget(self.most_evicted["web"]),
            role("leader"),
            role("worker", **self.workers),
        ]
        if self.aux_in == "alone":
            cliques.append(role("aux", replicas=2, minAvailable=1, pace=pace("web")))
        elif self.aux_in:
            cliques.append(role("aux"))
        if self.aux_in == "h":
            groups.append(group("h", "aux", replicas=2, rollingUpdate=pace("web")))
        return pcs(
            *cliques,
            groups=groups,
            replicas=self.replicas,
            strategy=strategy,
            cliqueStartupType=EXPLICIT,
            terminationDelay="1h",
        )

    # What may happen. After each, the operator and the nodes get some way.

    def work(self, chance):
        """Reconciles run in any order, some break off after a write or two, and some lag behind."""
        for _ in range(chance.choice([0, 2, 5, 9])):
            lagging = chance.sample(["members", "node", "node", "clique", "group", "set"], 2)
            self.sim.round(without=tuple(lagging[: chance.randrange(3)]), chance=chance)
            if self.drained and chance.random() < 0.5:
                self.evict(chance)

    def evict(self, chance):
        """Tries each eviction of the drain that is under way. Returns whether any was refused."""
        on_them = [name for name, p in self.sim.pods().items() if p.spec.node_name in self.drained]
        self.had_trouble |= bool(on_them)
        refusals = [self.promises.evict(name) for name in chance.sample(on_them, len(on_them))]
        return any(refusals)

    @rule(seed=SEEDS, changes=st.dictionaries(st.sampled_from(CLIQUES), TAGS, min_size=1))
    def edit(self, seed, changes):
        self.tags.append(self.tags[-1] | changes)
        self.apply()
        self.work(random.Random(seed))

    @rule(seed=SEEDS)
    def edit_everything_or_revert(self, seed):
        chance = random.Random(seed)
        if len(self.tags) > 1 and chance.random() < 0.5:
            self.tags.pop()
        else:
            self.tags.append(dict.fromkeys(self.tags[0], str(len(self.tags) + 3)))
        self.apply()
        self.work(chance)

    @rule(seed=SEEDS, type_=STRATEGIES, paused=st.booleans(), partition=st.sampled_from([0, 0, 1]))
    def switch_strategy(self, seed, type_, paused, partition):
        self.strategy = {"type": type_, "paused": paused, "partition": partition}
        self.apply()
        self.work(random.Random(seed))

    @rule(seed=SEEDS, paces=st.tuples(PACES, PACES), partitions=st.tuples(*[st.integers(0, 3)] * 2))
    def change_the_pace(self, seed, paces, partitions):
        self.paces = dict(zip(("web", "g"), paces, strict=True))
        is_valid = all(partitions) or not self.all_components
        self.partitions = dict(zip(("web", "g"), partitions, strict=True)) if is_valid else {}
        self.apply()
        self.work(random.Random(seed))

    @rule(seed=SEEDS, place=st.sampled_from([None, "alone", "g", "h"]), name=st.sampled_from("ggk"))
    def add_move_or_remove_roles(self, seed, place, name):
        self.aux_in, self.group_name = place, name
        self.apply()
        self.work(random.Random(seed))

    @rule(
        seed=SEEDS,
        minimums=st.tuples(st.integers(1, 3), st.integers(1, 3)),
        parents=st.sampled_from([{}, {"worker": ["leader"]}, {"web": ["worker"], "aux": ["web"]}]),
    )
    def change_minimums_and_order(self, seed, minimums, parents):
        self.minimums, self.parents = dict(zip(("web", "g"), minimums, strict=True)), parents
        self.apply()
        self.work(random.Random(seed))

    @rule(seed=SEEDS, spare=st.sampled_from([-2, 0, 1, 3, 4, UNLIMITED]))
    def leave_little_room(self, seed, spare):
        self.room = sum(pod.scheduled for pod in self.sim.pods().values()) + spare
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
        self.all_ranks_needed &= labels.GROUP not in target.metadata.labels
        self.sim.scale(kind, target.metadata.name, size)

    @rule(seed=SEEDS, fate=st.sampled_from(["lose", "crash", "fail"]))
    def hurt_a_pod(self, seed, fate):
        chance = random.Random(seed)
        if running := [name for name, pod in self.sim.pods().items() if pod.ready and pod.live]:
            getattr(self.sim, fate)(chance.choice(running))
            self.had_trouble = True
        self.work(chance)

    @rule(seed=SEEDS, workers=st.integers(1, 3), minimum=st.sampled_from([None, None, 1]))
    def reshape(self, seed, workers, minimum):
        self.workers = {"replicas": workers} | ({"minAvailable": minimum} if minimum else {})
        self.all_ranks_needed &= minimum is None
        self.apply()
        self.work(random.Random(seed))

    @rule(seed=SEEDS, name=st.sampled_from(["set", "g", "web"]))
    def scale_in_while_the_lowest_units_are_broken(self, seed, name):
        sim, chance = self.sim, random.Random(seed)
        for prefix in ("app-0-web-0", "app-0-web-1", "app-0-g-0-", "app-0-g-1-")[
            seed % 2 :: 1 + seed % 3
        ]:
            sim.unready(*(hostname for hostname, pod in sim.pods(prefix).items() if pod.ready))
        self.had_trouble = True
        if name == "set":
            self.replicas = 1
            sim.scale(kinds.SET, "app", 1)
        elif f"app-0-{name}" in sim.names(kind := kinds.GROUP if name == "g" else kinds.CLIQUE):
            sim.scale(kind, f"app-0-{name}", chance.randint(1, 2))
        self.work(chance)

    @rule(seed=SEEDS, spare=st.sampled_from([-3, 0, 2, UNLIMITED]))
    def set_a_quota(self, seed, spare):
        self.quota.pods = len(self.sim.all(kinds.POD)) + spare
        self.work(random.Random(seed))

    @rule(seed=SEEDS)
    def lose_a_node(self, seed):
        """Its pods turn unready, are evicted, and stay terminating."""
        sim, chance = self.sim, random.Random(seed)
        bound = [pod for pod in sim.pods().values() if pod.scheduled and pod.live]
        for pod in chance.sample(bound, min(3, len(bound))):
            self.on_dead_nodes.add(pod.metadata.uid)
            sim.unready(pod.spec.hostname).delete(kinds.POD, pod.metadata.name)
        self.work(chance)

    @rule(seed=SEEDS, most_evicted=MOST_EVICTED)
    def change_the_disruption_budgets(self, seed, most_evicted):
        self.most_evicted = dict(zip(("web", "g"), most_evicted, strict=True))
        self.apply()
        self.sim.run("set")
        self.work(random.Random(seed))

    @rule(seed=SEEDS, nodes=SOME_NODES, is_edited=st.booleans())
    def drain(self, seed, nodes, is_edited):
        """Ends the drain before it. The evictions are retried during whatever follows."""
        if is_edited:
            self.edit_everything_or_revert(seed)
        self.sim.cordon(*self.drained, on=False).cordon(*nodes)
        self.drained = nodes
        self.evict(chance := random.Random(seed))
        self.work(chance)

    @rule(seed=SEEDS, nodes=SOME_NODES)
    def nodes_announce_trouble(self, seed, nodes):
        for name in NODES:
            state = {DRIVER_UPGRADE: "upgrade-required" if name in nodes else None}
            self.sim.patch(kinds.NODE, name, {"metadata": {"labels": state}})
        self.work(random.Random(seed))

    @rule(seed=SEEDS)
    def ask_to_move_a_unit(self, seed):
        chance, hostnames = random.Random(seed), list(self.sim.pods())
        self.sim.ask_to_move(*chance.sample(hostnames, min(1, len(hostnames))))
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
        self.promises.check_reports(all_ranks_needed=self.all_ranks_needed)
        self.promises.check_sizes()

    @invariant()
    def hostnames_and_ranks_are_unique_and_ranks_agree(self):
        self.promises.check_pods()

    # Once changes stop.

    def rest(self, seconds=301):
        for _ in range(200):
            if self.sim.settle().changes == self.sim.wait(seconds).settle().changes:
                return
        raise AssertionError("the operator keeps writing")

    def teardown(self):
        if not hasattr(self, "promises"):
            return
        sim = self.sim
        self.rest()  # So that what follows may be a change of only the strategy.
        self.the_operator_comes_to_rest()
        self.quota.pods = self.room = UNLIMITED
        self.rest()
        assert sim.changes == sim.restart().settle().changes  # No cache has kept a stale entry.
        self.tags.append({n: t if t.isdigit() else "1" for n, t in self.tags[-1].items()})
        rolling = self.strategy["type"].replace("OnDelete", "RollingRecreate")
        self.strategy, self.partitions = {"type": rolling}, {}
        self.apply()
        for hostname, pod in sim.pods().items():
            if pod.status.phase == "Running" and not pod.ready and sim.image_of(pod)[-1].isdigit():
                sim.heal(hostname)
        self.rest(RETRY)
        had_trouble = self.quota.refused or self.had_trouble or self.on_dead_nodes
        if had_trouble and sim.progress().startswith("TrialFailed"):
            # Trouble can fail the trial of a sound template, and the update then waits for an edit.
            self.tags.append(dict.fromkeys(self.tags[0], "99"))
            self.apply()
            self.rest(RETRY)

        self.check_that_the_drain_ends()
        self.check_converged()
        assert sim.changes == sim.restart().settle().changes
        self.check_that_scaling_restarts_nothing()
        self.check_reports_with_a_rank_down_in_every_instance()

    def check_that_the_drain_ends(self):
        """Afterwards, no unit with a budget is left on a node that has announced trouble."""
        chance = random.Random(self.sim.changes)
        for _ in range(20):
            is_waiting = self.evict(chance)
            self.rest()
            if not is_waiting:
                break
        assert set(self.drained).isdisjoint(p.spec.node_name for p in self.sim.pods().values())
        marked = {
            n.metadata.name for n in self.sim.all(kinds.NODE) if DRIVER_UPGRADE in n.metadata.labels
        }
        for hostname, pod in self.sim.pods().items():
            component = {"web": "web", self.group_name: "g"}.get(hostname.split("-")[2])
            assert self.most_evicted.get(component) is None or pod.spec.node_name not in marked
        self.drained = []
        self.nodes_announce_trouble(chance.randrange(100), [])
        self.rest()

    def check_converged(self):
        sim, status = self.sim, self.sim.pcs.status
        for hostname, pod in sim.pods().items():
            assert pod.ready
            assert labels.SURGE not in pod.metadata.labels
            assert sim.image_of(pod) == f"m:{self.tags[-1][hostname.split('-')[-2]]}"
        assert len(sim.pods()) == sum(each.spec.replicas for each in sim.all(kinds.CLIQUE))
        wanted = self.promises.roles(sim.resolved.revision.template)
        for replica in sim.resolved.indices:
            live = {(is_group(c), name_of(c)): c for c in self.promises.components(replica)}
            minimums = {role: component.spec.min_available for role, component in live.items()}
            assert minimums == {role: each.sizes.min_available for role, each in wanted.items()}
        assert sim.says("Progressing") == ("True", "Complete")
        assert status.updated_replicas == status.available_replicas == self.replicas
        for obj in (sim.pcs, *sim.all(kinds.GROUP), *sim.all(kinds.CLIQUE)):
            assert labels.SURGE_RECORD not in obj.metadata.annotations
            assert labels.DISRUPTIONS not in obj.metadata.annotations
            assert obj.status.condition("Moving") is None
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
        start, updates = len(sim.writes), len(self.promises.updates)
        for _ in range(3):
            # Scaling a member moves the ranks after it, and so does restart pods.
            for step in partial(self.resize, members=False), self.work:
                step(chance)
        self.rest()

        assert not [write for write in sim.writes[start:] if getattr(write, "notice", None)]
        assert not self.promises.updates[updates:]
        self.check_converged()

    def check_reports_with_a_rank_down_in_every_instance(self):
        self.sim.unready(*(name for name in self.sim.pods() if name.endswith("-worker-0")))
        self.the_operator_comes_to_rest()


# Shrinking a walk takes longer than a test may, and the timeout would hide the failure.
DayTwo.TestCase.settings = settings(
    max_examples=25, stateful_step_count=15, phases=[Phase.generate], report_multiple_bugs=False
)
TestNoStepExceedsItsBudgetAndEveryUpdateEnds = DayTwo.TestCase


class WithAllComponents(DayTwo):
    all_components = True


WithAllComponents.TestCase.settings = settings(DayTwo.TestCase.settings, max_examples=15)
TestSomeRevisionKeepsEveryRole = WithAllComponents.TestCase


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

    with pytest.raises(MissedWakeUp):
        run_state_machine_as_test(crippled, settings=DayTwo.TestCase.settings)


def test_a_gated_gang_reports_the_hold_of_a_coherent_step_that_begins_later():
    walk = DayTwo()
    walk.deploy(2, (1, 2), (3, 1), "Coherent", 30, "RecreateOnPodFailure")
    walk.edit(seed=123, changes={"worker": "3", "web": "huge"})
    walk.reshape(seed=217, workers=3, minimum=None)
    walk.switch_strategy(seed=14228, type_="Coherent", paused=False, partition=0)
    walk.set_a_quota(seed=6300, spare=2)
    walk.lose_a_node(seed=36)
    walk.the_operator_comes_to_rest()

    walk.edit(seed=131, changes={"web": "broken"})

    holds = walk.sim.settle().get(kinds.GANG, "app-0-g-0").status.holds
    assert [hold.reason for hold in holds] == ["Predecessor", "UpdateStep"]


def test_extra_units_of_a_reverted_edit_make_way_for_new_ones():
    walk = WithAllComponents()
    walk.deploy(1, (1, 1), (1, 1), "Coherent", 0, "RecreateAfterDelay", paces=SURGES[:1:-1])
    walk.edit(seed=59708, changes={"aux": "broken", "web": "crashing"})
    walk.edit_everything_or_revert(seed=64258)
    walk.change_minimums_and_order(22569, (3, 3), {"web": ["worker"], "aux": ["web"]})
    walk.edit_everything_or_revert(seed=64878)
    walk.teardown()


def test_a_retiring_group_that_was_being_updated_holds_up_no_coherent_step():
    walk = DayTwo()
    paces = {}, {"maxUnavailable": "50%"}
    walk.deploy(2, (2, 2), (2, 2), "Coherent", 30, "RecreateAfterDelay", paces=paces)
    walk.add_move_or_remove_roles(seed=33737, place="g", name="g")
    walk.set_a_quota(seed=7903, spare=0)
    walk.lose_a_node(seed=45429)
    walk.edit(seed=10424, changes={"leader": "crashing", "web": "2"})
    walk.add_move_or_remove_roles(seed=32697, place=None, name="g")
    walk.add_move_or_remove_roles(seed=16791, place="h", name="k")
    walk.teardown()


def test_the_last_step_does_not_count_a_unit_that_is_down_twice():
    walk = WithAllComponents()
    walk.deploy(1, (1, 2), (2, 2), "Coherent", 0, "RecreateAfterDelay")
    walk.scale_in_while_the_lowest_units_are_broken(seed=35209, name="set")
    walk.reshape(seed=5223, workers=3, minimum=None)
    walk.change_the_pace(58348, ({}, {}), (1, 1))
    walk.change_minimums_and_order(8198, (1, 2), {})
    walk.scale(seed=24650)
    walk.change_the_pace(28962, ({}, {}), (0, 0))
    walk.time_passes(seed=41933, count=4000)
    walk.change_the_pace(45026, (SURGES[3], {}), (0, 0))
    walk.change_minimums_and_order(6645, (1, 1), {"web": ["worker"], "aux": ["web"]})
    walk.scale_in_while_the_lowest_units_are_broken(seed=49749, name="web")
    walk.teardown()
