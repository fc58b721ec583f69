"""Scaled gangs, the limits of scaling, and the selectors that autoscalers use."""

import pytest

from grove.api import kinds, labels
from tests.support.manifests import EXPLICIT, clique, group, pcs
from tests.support.namespace import GENERATED
from tests.support.simulation import Simulation


def test_a_scaled_gang_stays_gated_until_its_base_gang_is_scheduled():
    groups = [group("decode", "worker", replicas=2)]
    sim = Simulation(pcs(clique("frontend"), clique("worker"), groups=groups))
    sim.fits = lambda pod: "frontend" not in pod.spec.hostname

    waiting = sim.settle().progress(kinds.CLIQUE, "app-0-decode-1-worker")

    assert sim.progress().startswith("Unschedulable")
    assert sim.says("Available")[0] == "False"
    assert sim.progress(kinds.CLIQUE, "app-0-decode-0-worker").startswith("Complete")
    assert waiting.startswith("WaitingForGang")
    assert "base gang app-0" in waiting
    assert sim.says("Initialized", kinds.GANG, "app-0-decode-0")[0] == "True"
    assert sim.get(kinds.GANG, "app-0-decode-0").status.phase == "Pending"
    assert sim.pod_spec("app-0-decode-1-worker-0")["schedulingGates"] == [{"name": labels.GATE}]
    sim.fits = lambda pod: True
    assert sim.settle().progress().startswith("Complete")


# A base gang of many cliques is built once for all of them and for its scaled gangs, and that
# copy has to follow gains and losses.


@pytest.fixture
def large():
    cliques = clique("leader"), clique("w", startsAfter=["leader"])
    groups = [group("g", "leader", "w", replicas=10, minAvailable=9)]
    return Simulation(pcs(*cliques, groups=groups, cliqueStartupType=EXPLICIT))


def startup_of(sim, hostname):
    pod = sim.pods()[hostname]
    assert pod.scheduled
    return pod.metadata.annotations[labels.STARTUP]


def test_a_large_base_gang_starts_in_order_and_releases_its_scaled_gangs(large):
    large.starts = lambda pod: False

    assert startup_of(large.settle(), "app-0-g-9-w-0") == "waiting"
    large.starts = lambda pod: True
    assert large.settle().progress().startswith("Complete")


def test_a_replacement_in_a_large_base_gang_waits_only_while_a_parent_is_down(large):
    large.settle().starts = lambda pod: "leader" not in pod.spec.hostname

    assert startup_of(large.lose("app-0-g-1-w-0").settle(), "app-0-g-1-w-0") == "released"

    large.lose("app-0-g-0-leader-0").settle()
    assert large.says("Ready", kinds.GANG, "app-0")[0] == "False"
    assert large.progress(kinds.CLIQUE, "app-0-g-0-leader").startswith("PodsNotReady")
    assert startup_of(large.lose("app-0-g-1-w-0").settle(), "app-0-g-1-w-0") == "waiting"


@pytest.mark.parametrize(
    ("kind", "name", "reason"),
    [
        (kinds.SET, "app", "InvalidSpec"),
        (kinds.GROUP, "app-0-g", "LimitExceeded"),
        (kinds.CLIQUE, "app-0-a", "LimitExceeded"),
    ],
    ids=["set", "group", "clique"],
)
def test_scaling_past_a_limit_is_reported_and_changes_nothing(kind, name, reason):
    def uids():
        return {obj.metadata.uid for generated in GENERATED for obj in sim.all(generated)}

    sim = Simulation(pcs(clique("a", 2), clique("w"), groups=[group("g", "w", replicas=2)]))
    pods, before = sim.settle().uids(), uids()

    sim.scale(kind, name, 2_000_000_000).settle()

    assert sim.progress().startswith(reason)
    assert "at most" in sim.progress()
    assert uids() == before
    assert sim.scale(kind, name, 3).settle().progress().startswith("Complete")
    assert sim.uids().items() > pods.items()


def test_the_sets_selector_follows_the_first_component_that_has_pods():
    cliques = clique("web", 2), clique("leader"), clique("worker", 3)
    sim = Simulation(pcs(*cliques, groups=[group("g", "leader", "worker")])).settle()

    def selected_after_scaling(name, replicas):
        sim.scale(kinds.CLIQUE, name, replicas).settle()
        return sim.selected_by(sim.pcs.status.hpa_pod_selector)

    assert selected_after_scaling("app-0-web", 2) == ["app-0-web-0"]
    assert selected_after_scaling("app-0-web", 0) == ["app-0-g-0-leader-0"]
    assert selected_after_scaling("app-0-g-0-leader", 0) == ["app-0-g-0-worker-0"]
    assert selected_after_scaling("app-0-web", 1) == ["app-0-web-0"]


def test_a_gated_pod_that_its_clique_has_too_many_is_not_released():
    sim = Simulation(pcs(clique("web", 2))).settle()
    sim.scale(kinds.CLIQUE, "app-0-web", 4).settle(without="gang")

    sim.scale(kinds.CLIQUE, "app-0-web", 3).settle(without="clique")

    assert sim.gated() == ["app-0-web-3"]
    assert sim.settle().released() == list(sim.pods()) == [f"app-0-web-{n}" for n in range(3)]
