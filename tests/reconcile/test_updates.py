"""Whole updates of a set with a standalone clique and a group, observed after every write."""

import pytest

from grove.api import kinds
from grove.plan.core.writes import Create, Delete, Ungate
from tests.support.manifests import clique, group, pcs
from tests.support.simulation import Simulation

WEB = {f"app-0-web-{index}" for index in range(3)}
INSTANCES = [{f"app-0-g-{j}-leader-0", f"app-0-g-{j}-worker-0"} for j in range(3)]
DEADLINE = {"progressDeadline": "1m"}


def serving(tag="1", *, pace=None, minimum=1, **fields):
    return pcs(
        clique("web", 3, minAvailable=minimum, image=f"m:{tag}", pace=pace),
        clique("leader"),
        clique("worker", image=f"m:{tag}"),
        groups=[
            group("g", "leader", "worker", replicas=3, minAvailable=minimum, rollingUpdate=pace)
        ],
        **fields,
    )


def watch_units_down(sim):
    """Returns a list that gets, after each write, how many units the worse component has down."""

    def measure(_):
        ready = {hostname for hostname, pod in sim.pods().items() if pod.ready}
        down.append(max(len(WEB - ready), sum(not pods <= ready for pods in INSTANCES)))

    down, sim.after_write = [], measure
    sim.writes.clear()
    return down


def pod_writes(sim):
    return [type(write) for write in sim.writes if write.kind == kinds.POD]


def test_an_update_of_ready_pods_that_once_crashed_never_has_two_down():
    sim = Simulation(serving()).settle()
    before = sim.uids()
    for hostname in before:
        sim.crash(hostname, recovers=True)
    down = watch_units_down(sim)

    sim.apply(serving("2")).settle()

    assert max(down) == 1
    assert sim.replaced_since(before) == list(before)
    assert pod_writes(sim).count(Delete) == len(before)
    assert sim.progress().startswith("Complete")
    assert sim.pcs.status.update_progress.update_ended_at
    assert sim.events("AllScheduledReplicasLost") == []


def test_a_broken_image_stalls_after_one_unit_of_each_component():
    sim = Simulation(serving(pace=DEADLINE)).settle()

    sim.apply(serving("broken", pace=DEADLINE)).settle().wait(60).settle()

    for kind, name in (kinds.CLIQUE, "app-0-web"), (kinds.GROUP, "app-0-g"), (kinds.SET, "app"):
        assert sim.says("UpdateInProgress", kind, name) == ("Unknown", "ProgressDeadlineExceeded")
    assert sim.progress().startswith("ProgressDeadlineExceeded")
    assert "ImagePullBackOff" in sim.progress()
    assert sim.events("ProgressDeadlineExceeded")
    assert sim.tags().count("broken") == 2
    assert sim.says("Available")[0] == "True"


def test_reverting_a_broken_image_recovers_unaided():
    sim = Simulation(serving(pace=DEADLINE)).settle()
    before, down = sim.uids(), watch_units_down(sim)
    sim.apply(serving("broken", pace=DEADLINE)).settle().wait(60).settle()

    sim.apply(serving(pace=DEADLINE)).settle()

    assert max(down) == 1
    assert set(sim.replaced_since(before)) == {"app-0-web-0", *INSTANCES[0]}
    assert sim.progress().startswith("Complete")
    assert sim.says("UpdateInProgress") == ("False", "NoActiveUpdate")


def test_coherent_creates_a_whole_step_before_it_releases_any_of_it():
    sim = Simulation(serving(minimum=2, strategy="Coherent")).settle()
    gangs, down = {gang.metadata.uid for gang in sim.all(kinds.GANG)}, watch_units_down(sim)

    sim.apply(serving("2", minimum=2, strategy="Coherent")).settle()

    assert [verb for verb in pod_writes(sim) if verb in (Create, Ungate)] == (
        [Create] * 6 + [Ungate] * 6 + [Create] * 3 + [Ungate] * 3
    )
    assert max(down) == 2
    assert {gang.metadata.uid for gang in sim.all(kinds.GANG)} == gangs
    assert sim.progress().startswith("Complete")


def staged(tag, **strategy):
    only = clique("w", image=f"m:{tag}", pace={"minReadySeconds": 60})
    return pcs(only, replicas=2, strategy=strategy)


@pytest.fixture
def canary():
    return Simulation(staged("1")).settle().wait(60).apply(staged("2", partition=1)).settle()


def test_a_canary_is_done_only_once_it_has_been_ready_long_enough(canary):
    assert canary.progress().startswith("Updating")
    assert "ready long enough" in canary.progress()

    canary.wait(60).settle()

    assert canary.progress().startswith("OutdatedPods")
    assert "below updateStrategy.partition" in canary.progress()
    assert canary.says("UpdateInProgress")[0] == "False"


def test_a_pause_holds_what_the_partition_held(canary):
    before = canary.wait(60).settle().uids()

    assert canary.apply(staged("2", paused=True)).settle().progress().startswith("UpdatePaused")
    assert canary.lose("app-0-w-0").settle().replaced_since(before) == ["app-0-w-0"]
    assert canary.tags() == ["1", "2"]
    assert canary.pods()["app-0-w-0"].ready

    canary.apply(staged("2")).settle().wait(60).settle()
    assert canary.tags() == ["2", "2"]
    assert canary.progress().startswith("Complete")
