"""What must hold under every scheduler, and under every release of the Workload API."""

import pytest

from grove.api import kinds
from grove.backends import volcano
from grove.backends.kai import objects as kai
from tests.support.manifests import (
    DISJOINT,
    GANG_SCHEDULING,
    clique,
    group,
    on_kai,
    on_lpx,
    on_several,
    on_volcano,
    pcs,
)
from tests.support.manual import SETTLING
from tests.support.simulation import GRACE, Simulation
from tests.support.stories import serving
from tests.support.views import environment, lines, verdict
from tests.support.workload_api import V135, V136, V137_COMPOSITE

SERVED = frozenset({kai.POD_GROUP, volcano.POD_GROUP})
CLUSTER = environment(DISJOINT, served=SERVED)
COMPLETE = ("True", "Complete")

EVERY = pytest.mark.parametrize(
    ("build", "cluster"),
    [
        *(
            pytest.param(build, CLUSTER, id=build.__name__)
            for build in (pcs, on_kai, on_volcano, on_lpx, on_several)
        ),
        *(
            pytest.param(pcs, environment(GANG_SCHEDULING, served=release.kinds), id=str(release))
            for release in (V135, V136, V137_COMPOSITE)
        ),
    ],
)
EITHER = pytest.mark.parametrize(
    ("build", "kind", "suffix"),
    [(on_kai, kai.POD_GROUP, "-2a97516c"), (on_volcano, volcano.POD_GROUP, "")],
    ids=["kai", "volcano"],
)


def replaced(sim, before):
    """Runs until the set is complete, and returns the hostnames whose pods are new."""
    for _ in range(10):
        sim.settle()
        if not sim.gated():
            break
        sim.wait(GRACE if sim.progress().startswith("WaitingForPredecessor") else SETTLING)
    assert sim.says("Progressing") == COMPLETE
    assert {name: pod.ready for name, pod in sim.pods().items()} == dict.fromkeys(before, True)
    return sim.replaced_since(before)


@EVERY
def test_workers_go_to_zero_and_return(build, cluster):
    sim = Simulation(serving(build), cluster).settle()
    before, workers = sim.uids(), [(kinds.GROUP, "app-0-g"), (kinds.CLIQUE, "app-0-solo")]

    for kind, name in workers:
        sim.scale(kind, name, 0)
    assert replaced(sim, {"app-0-web-0": before["app-0-web-0"]}) == []
    for kind, name in workers:
        assert sim.progress(kind, name).startswith("Complete")
        assert sim.says("MinAvailableBreached", kind, name)[0] == "False"
    assert sim.says("Available")[0] == "True"

    for kind, name in workers:
        sim.scale(kind, name, 2)
    assert replaced(sim, before) == [name for name in before if name != "app-0-web-0"]


@EVERY
def test_a_pod_stuck_on_a_dead_node_blocks_no_healing_update_or_gang_termination(build, cluster):
    sim = Simulation(serving(build), cluster).settle()
    stuck = [sim.pods()[f"app-0-g-{index}-leader-0"].metadata.name for index in range(2)]
    live_node_step = sim.node_step
    sim.node_step = lambda pod: pod.metadata.name in stuck or live_node_step(pod)

    before = sim.uids()
    assert replaced(sim.delete(kinds.POD, stuck[0]), before) == ["app-0-g-0-leader-0"]
    before = sim.uids()
    assert replaced(sim.apply(serving(build, "2")), before) == list(sim.pods("app-0-g-"))
    before = sim.uids()
    sim.apply(serving(build, "2", "1s")).settle().crash("app-0-web-0").settle().wait(1)
    assert replaced(sim, before) == list(before)

    assert all(sim.get(kinds.POD, name).metadata.terminating for name in stuck)


@EITHER
def test_a_pod_group_is_repaired_comes_back_and_goes_with_its_gang(build, kind, suffix):
    manifest = build(clique("w", 2), groups=[group("g", "w", replicas=2)])
    sim, name = Simulation(manifest, CLUSTER).settle(), f"app-0{suffix}"
    before, spec = sim.uids(), dict(sim.get(kind, name).spec)

    sim.patch(kind, name, {"metadata": {"labels": {"x": "y"}}, "spec": {"minMember": 9}}).settle()
    assert (sim.get(kind, name).spec, sim.get(kind, name).metadata.labels["x"]) == (spec, "y")
    # Whether running pods are within KAI's quota is unknown once their PodGroup is gone.
    spec.pop("preemptibility", None)
    assert sim.delete(kind, name).settle().get(kind, name).spec == spec
    assert sim.uids() == before

    assert sim.scale(kinds.GROUP, "app-0-g", 1).settle().names(kind) == [name]
    assert sim.delete(kinds.SET, "app").settle().names(kind) == []


@EITHER
def test_a_set_heals_scales_and_rolls_after_its_scheduler_has_left_the_profiles(
    build, kind, suffix
):
    sim = Simulation(build(clique("w", 2)), CLUSTER).settle()
    before, scheduler = sim.uids(), sim.pod_spec("app-0-w-0")["schedulerName"]
    sim.environment = environment(served=SERVED)

    assert replaced(sim.restart().lose("app-0-w-0"), before) == ["app-0-w-0"]
    assert sim.pod_spec("app-0-w-0")["schedulerName"] == scheduler
    sim.apply(build(clique("w", 2, image="model:2"), replicas=2)).settle()

    assert (sim.says("Progressing"), sim.tags()) == (COMPLETE, ["2"] * 4)
    assert sim.names(kind) == [f"app-0{suffix}", f"app-1{suffix}"]
    (error,) = lines(verdict(build(clique("w"), name="new"), None, sim.environment).errors)
    assert "is not enabled" in error
