"""What a set reports of containers that fail, and which of its pods count as broken."""

import pytest

from grove.api import kinds
from tests.support.kubelet import backing_off, ending, report, running, terminated, waiting
from tests.support.manifests import clique, pcs, pod_spec
from tests.support.simulation import Simulation

W = "app-0-w-0"
HELPERS = [
    {"name": "fetch", "image": "model:1"},
    {"name": "proxy", "image": "model:1", "restartPolicy": "Always"},
]
UP = running(ready=True)


def deployed():
    spec = pod_spec(initContainers=HELPERS)
    return Simulation(pcs(clique("w", podSpec=spec), terminationDelay="10m")).settle()


@pytest.mark.parametrize(
    ("name", "code", "others"),
    [
        ("main", 1, []),
        ("main", 0, []),
        ("proxy", 0, [UP]),
        ("fetch", 2, [waiting("PodInitializing")]),
    ],
)
def test_a_set_says_the_same_in_every_phase_of_a_crash_loop(name, code, others):
    sim, end, said = deployed(), ending(code), set()
    phases = [
        terminated(end, name),
        running(name, last=end, started=False),
        running(name, last=end),
        terminated(end, name, end),
        backing_off(end, name),
    ]

    for phase in phases:
        said.add(report(sim, W, phase, *others).settle().progress())

    pod = sim.pods()[W].metadata.name
    assert said == {f"PodsFailing: container {name} of pod {pod} exited with {code}"}


@pytest.mark.parametrize(
    "containers",
    [
        pytest.param([running(since=19, last=ending(1))], id="has served since"),
        pytest.param([running("fetch", 1, ending(0)), waiting("PodInitializing")], id="init again"),
        pytest.param([running("proxy"), UP], id="sidecar"),
    ],
)
def test_a_pod_in_which_nothing_has_crashed_lately_is_only_not_ready(containers):
    sim = report(deployed(), W, *containers, unready_for=5).settle()

    assert sim.says("Progressing") == ("True", "PodsNotReady")


def test_the_successor_of_a_pod_that_ended_early_is_failing_until_it_has_been_ready():
    sim = deployed()
    sim.starts = lambda pod: False

    assert sim.fail(W).settle().says("Progressing") == ("True", "PodsFailing")
    assert (
        report(sim, W, running(), unready_for=5).settle().says("Progressing")[1] == "PodsNotReady"
    )


@pytest.mark.parametrize(
    ("containers", "unready_for", "is_broken"),
    [
        pytest.param([running("proxy"), UP], 5, True, id="turned unready"),
        pytest.param([backing_off(ending(1), "proxy"), UP], 60, True, id="crashes"),
        pytest.param([running("proxy"), UP], 60, False, id="never ready"),
        pytest.param([running("proxy"), waiting("PodInitializing")], 60, False, id="before main"),
    ],
)
def test_a_sidecar_that_warms_up_costs_no_pod_and_a_broken_one_does(
    containers, unready_for, is_broken
):
    sim = report(deployed(), W, *containers, unready_for=unready_for).settle()
    before = sim.uids()

    assert sim.says("MinAvailableBreached", kinds.CLIQUE, "app-0-w")[0] == str(is_broken)
    assert sim.wait(600).settle().replaced_since(before) == [W] * is_broken
