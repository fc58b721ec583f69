"""Under a tight quota, as many gangs run as fit."""

import random

import pytest

from grove.api import kinds
from grove.offline.driver import Refusal
from grove.plan.core.writes import Create
from tests.support.manifests import clique, instances, pcs
from tests.support.quota import BACKOFF, Quota
from tests.support.simulation import Simulation

SEEDS = pytest.mark.parametrize("seed", range(4))


def model(replicas=1, name="app"):
    return pcs(clique("l"), clique("w", 3), replicas=replicas, name=name)


def run(sim, seed):
    """Reconciles in a random order, and some break off, so that gangs get part of their pods."""
    chance = random.Random(seed)
    while sim.round(chance=chance):
        pass
    return sim.settle().wait(BACKOFF).settle()


@SEEDS
@pytest.mark.parametrize(("quota", "running"), [(4, 1), (7, 1), (8, 2), (12, 3)])
def test_as_many_set_replicas_run_as_fit(seed, quota, running):
    sim = Simulation(model(4))
    Quota(sim, quota)

    assert run(sim, seed).pcs.status.available_replicas == running


@SEEDS
def test_as_many_instances_run_as_fit(seed):
    sim = Simulation(instances(5, 3))
    Quota(sim, 12)

    assert len(run(sim, seed).serving()) == 3


@SEEDS
def test_two_sets_do_not_split_a_quota_that_holds_one(seed):
    sim = Simulation(model())
    other = Simulation(model(name="other"), harness=sim.harness)
    Quota(sim, 4)

    run(sim, seed)

    assert sim.pcs.status.available_replicas + other.pcs.status.available_replicas == 1


def test_the_surplus_of_one_clique_leaves_the_quota_to_the_minimum_of_another():
    sim = Simulation(pcs(clique("a", 6, minAvailable=1), clique("b", 2)))
    Quota(sim, 4)

    assert sim.settle().says("Available")[0] == "True"
    assert sim.released() == ["app-0-a-0", "app-0-a-1", "app-0-b-0", "app-0-b-1"]


@SEEDS
def test_a_recreated_gang_with_quota_for_its_minimum_rests_until_its_old_pods_stop(seed):
    sim = Simulation(pcs(clique("a", 3, minAvailable=1), clique("b", 2), terminationDelay="1m"))
    sim.settle().stops = lambda pod: False
    Quota(sim, 5 + 3)

    sim.crash("app-0-b-0").settle().wait(61)
    chance = random.Random(seed)
    for _ in range(5):
        sim.round(chance=chance)

    assert sim.settle().released() == []
    assert sum(pod.gated for pod in sim.all(kinds.POD)) == 3
    sim.stops = lambda pod: True
    assert len(run(sim, seed).released()) == 5


def test_waiting_gangs_say_why_write_nothing_and_follow_a_raised_quota():
    sim = Simulation(model(3))
    quota = Quota(sim, 6)
    written = len(run(sim, 0).writes)

    sim.restart().settle().wait(BACKOFF).settle()
    assert sim.writes[written:] == []
    assert "exceeded quota" in sim.progress()

    quota.pods = 12
    assert sim.wait(BACKOFF).settle().progress().startswith("Complete")


def test_a_set_that_can_never_fit_holds_up_no_set_whose_pods_are_smaller():
    sim = Simulation(model(name="a-huge"))
    small, refused = Simulation(model(name="small"), harness=sim.harness), {"a-huge", "small"}

    def admit(write):
        if isinstance(write, Create) and write.kind == kinds.POD:
            name = write.manifest["metadata"]["labels"]["app.kubernetes.io/part-of"]
            if name in refused:
                raise Refusal(f"exceeded quota: team, requested: cpu={len(name)}, used: cpu=0")
        return write

    sim.admit = admit
    sim.settle()
    refused.remove("small")

    assert small.wait(BACKOFF).settle().progress().startswith("Complete")


@SEEDS
def test_a_gang_that_waits_does_not_keep_the_quota_of_a_replaced_pod(seed):
    def served(tag, count):
        return instances(count, 3, others=[clique("web", 3, minAvailable=1, image=f"m:{tag}")])

    sim = Simulation(served("1", 1)).settle()
    Quota(sim, 8)
    run(sim.apply(served("1", 2)), seed).apply(served("2", 2))

    for _ in range(4):
        run(sim, seed)

    assert sim.tags("app-0-web") == ["2"] * 3


@SEEDS
def test_a_set_that_is_too_large_lets_a_later_one_run_that_fits(seed):
    sim = Simulation(pcs(clique("w", 10)))
    Quota(sim, 6)
    run(sim, seed)

    small = Simulation(pcs(clique("w", 2), name="small"), harness=sim.harness)

    assert run(small, seed).progress().startswith("Complete")


def test_waiting_instances_say_so_when_their_base_gang_loses_its_pods():
    sim = Simulation(instances(3, 3))
    quota = Quota(sim, 6)
    run(sim, 0)
    quota.pods = 0

    sim.delete(kinds.CLIQUE, "app-0-g-0-w").settle()

    assert "until base gang app-0 has its own" in sim.progress(kinds.CLIQUE, "app-0-g-2-l")
