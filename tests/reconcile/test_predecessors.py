"""One name and one rank belong to one pod, and a recreated instance never meets the old one."""

import pytest

from grove.api import kinds, labels
from grove.insight.causes import explain
from grove.insight.causes.cause import Evidence
from tests.support.manifests import clique, instances, pcs
from tests.support.simulation import GRACE, Simulation

EAGER = {"recoveryPolicy": "RecreateOnPodFailure"}
LEADER, WORKERS = "app-0-g-0-l-0", ["app-0-g-0-w-0", "app-0-g-0-w-1"]


def watching_dns(sim):
    def check(_):
        assert len(sim.published()) == len(set(sim.published()))

    sim.after_write = check
    return sim


def with_slow_leader(**fields):
    sim = Simulation(instances(1, group_fields=EAGER, **fields)).settle()
    sim.stops = lambda pod: pod.spec.hostname != LEADER
    return watching_dns(sim)


def terminate_gang(sim):
    sim.apply(instances(1, terminationDelay="1s")).settle().crash(WORKERS[0]).settle().wait(1)


RECREATIONS = {
    "a lost rank": lambda sim: sim.crash(WORKERS[0]),
    "an update": lambda sim: sim.apply(instances(1, tag="2", group_fields=EAGER)),
    "gang termination": terminate_gang,
    "a return from zero": lambda sim: (
        sim.scale(kinds.GROUP, "app-0-g", 0).settle().scale(kinds.GROUP, "app-0-g", 1)
    ),
}


def test_a_replaced_pod_leaves_dns_before_its_successor_enters():
    sim = watching_dns(Simulation(pcs(clique("w", 2))).settle())
    old = sim.pods()["app-0-w-0"].metadata.name
    sim.stops = lambda pod: False

    sim.delete(kinds.POD, old).settle()

    assert sim.pods()["app-0-w-0"].ready
    assert sim.get(kinds.POD, old).metadata.terminating
    assert sim.published() == ["app-0-w-0", "app-0-w-1"]


def test_a_pod_without_a_successor_keeps_its_name_while_it_drains():
    sim = Simulation(pcs(clique("w", 2))).settle()
    sim.stops = lambda pod: False

    sim.scale(kinds.CLIQUE, "app-0-w", 1).settle()

    assert sim.published() == ["app-0-w-0", "app-0-w-1"]


@pytest.mark.parametrize("cause", RECREATIONS)
def test_a_recreated_instance_starts_once_its_old_pods_have_stopped(cause):
    sim = with_slow_leader()
    old = sim.pods()[LEADER].metadata.name

    RECREATIONS[cause](sim)

    assert sim.settle().wait(GRACE).restart().settle().gated() == [LEADER, *WORKERS]
    assert sim.progress() == (
        f"WaitingForPredecessor: gang app-0 has gated pods until pod {old} has stopped"
    )
    assert explain(sim.snapshot(), Evidence(), sim.now)[0].why == "WaitingForPredecessor"
    sim.stops = lambda pod: True
    assert sim.settle().progress().startswith("Complete")


@pytest.mark.parametrize("cause", RECREATIONS)
def test_a_pod_on_a_dead_node_holds_its_instance_up_only_for_its_grace_period(cause):
    sim = with_slow_leader()

    RECREATIONS[cause](sim)
    sim.settle().wait(GRACE + 5).settle()

    assert sim.progress().startswith("Complete")
    assert sim.published() == [LEADER, *WORKERS]


def test_the_old_pods_of_one_instance_hold_up_no_other_component():
    sim = with_slow_leader(others=[clique("web")])

    sim.crash(WORKERS[0]).lose("app-0-web-0").settle()

    assert sim.released() == ["app-0-web-0"]


def test_the_service_selects_the_label_only_after_adopted_pods_have_it():
    sim = Simulation(instances()).settle()
    everyone, unlabelled = sim.published(), {labels.PUBLISHED: None}
    sim.patch(kinds.SERVICE, "app-0", {"spec": {"selector": unlabelled}})
    for pod in sim.all(kinds.POD):
        sim.patch(kinds.POD, pod.metadata.name, {"metadata": {"labels": unlabelled}})
    seen = []
    sim.after_write = lambda _: seen.append(sim.published())

    sim.restart().settle(without="clique").settle()

    assert labels.PUBLISHED in sim.get(kinds.SERVICE, "app-0").spec["selector"]
    assert seen == [everyone] * 7


@pytest.mark.parametrize(("leaders", "lagging"), [(3, ()), (3, "members"), (1, ()), (1, "members")])
def test_scaling_a_member_never_leaves_two_pods_with_one_rank(leaders, lagging):
    sim = Simulation(instances(1)).settle().scale(kinds.CLIQUE, "app-0-g-0-l", 2).settle()
    started_as = {}

    def check(_=None):
        released = [pod for pod in sim.pods().values() if not pod.gated]
        for pod in released:
            rank = sim.variables(pod.spec.hostname)["GROVE_PCSG_POD_INDEX"]
            started_as.setdefault(pod.metadata.uid, int(rank))
        ranks = sorted(started_as[pod.metadata.uid] for pod in released)
        assert len(ranks) == len(set(ranks))
        return ranks

    check()
    sim.after_write = check
    sim.scale(kinds.CLIQUE, "app-0-g-0-l", leaders).settle(without=lagging).settle()

    assert check() == list(range(leaders + 2))
