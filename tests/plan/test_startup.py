"""Startup order."""

from grove.api import kinds, labels
from grove.backends.kai.objects import POD_GROUP
from grove.plan.workload import startup
from tests.support.manifests import (
    DISJOINT,
    EXPLICIT,
    IN_ORDER,
    chat,
    clique,
    disjoint,
    pcs,
    pod_spec,
)
from tests.support.simulation import Simulation
from tests.support.views import environment


def in_order(*cliques):
    return pcs(*cliques, cliqueStartupType=IN_ORDER)


def slow(manifest, *options):
    sim = Simulation(manifest, *options)
    sim.starts = lambda pod: False
    return sim.settle()


def waiting(sim):
    return [name for name, pod in sim.pods().items() if startup.is_waiting(pod)]


def test_a_clique_is_scheduled_at_once_but_starts_after_its_parents_minimum():
    sim = slow(in_order(clique("a", 3, minAvailable=2), clique("b"), clique("c")))

    assert all(pod.scheduled for pod in sim.pods().values())
    assert waiting(sim.heal("app-0-a-2").settle()) == ["app-0-b-0", "app-0-c-0"]
    progress = sim.get(kinds.CLIQUE, "app-0-c").status.condition("Progressing")
    assert progress.reason == "WaitingForParents"
    assert progress.message.endswith("starts once these are ready: app-0-b")
    assert waiting(sim.heal("app-0-a-0").settle()) == ["app-0-c-0"]


def test_all_parents_must_be_ready_at_one_time_and_a_later_failure_stops_nothing():
    child = clique("c", startsAfter=["a", "b"])
    sim = slow(pcs(clique("a"), clique("b"), child, cliqueStartupType=EXPLICIT))

    assert waiting(sim.heal("app-0-a-0").settle().crash("app-0-a-0").heal("app-0-b-0").settle())
    assert not waiting(sim.heal("app-0-a-0").settle().crash("app-0-a-0").settle())


def test_neither_a_namesake_nor_a_terminating_pod_counts_for_a_parent():
    child = clique("c", startsAfter=["db"])
    sim = slow(pcs(clique("db"), clique("db-proxy"), child, cliqueStartupType=EXPLICIT))

    sim.heal("app-0-db-proxy-0").heal("app-0-db-0")
    sim.delete(kinds.POD, sim.pods()["app-0-db-0"].metadata.name)

    assert waiting(sim.settle(without="node")) == ["app-0-c-0"]


def test_a_scaled_gang_waits_only_for_its_own_parents():
    sim = slow(chat()).heal("chat-0-prefill-2-leader-0").heal("chat-0-prefill-0-leader-0").settle()

    assert waiting(sim) == [n for n in sim.pods() if "leader" not in n and "prefill-2" not in n]


def test_a_parent_at_zero_holds_nothing_back():
    sim = slow(chat())

    assert waiting(sim.scale(kinds.GROUP, "chat-0-prefill", 0).settle()) == []


def test_a_parent_at_zero_passes_on_its_own_parents():
    sim = slow(in_order(clique("db"), clique("cache", 0), clique("api")))

    assert waiting(sim) == ["app-0-api-0"]
    assert waiting(sim.heal("app-0-db-0").settle()) == []


def test_a_group_that_serves_from_its_scaled_gangs_is_parent_enough():
    sim = Simulation(chat()).settle().crash("chat-0-prefill-0-worker-0").settle()

    assert waiting(sim.lose("chat-0-frontend-0").settle()) == []
    sim.crash("chat-0-prefill-2-worker-0").settle()
    assert waiting(sim.lose("chat-0-frontend-0").settle()) == ["chat-0-frontend-0"]


def test_order_holds_across_schedulers():
    manifest = disjoint(cliqueStartupType=IN_ORDER)
    sim = slow(manifest, environment(DISJOINT, served=frozenset({POD_GROUP})))

    sim.heal("app-0-g-0-gpu-0").heal("app-0-g-0-gpu-1").heal("app-0-g-1-gpu-0")

    assert waiting(sim.settle()) == ["app-0-g-1-lpu-0"]


def test_a_pod_whose_parents_are_ready_is_born_released():
    sim = Simulation(in_order(clique("a"), clique("b"))).settle().lose("app-0-b-0")

    sim.run("clique", "app-0-b")

    assert sim.pods()["app-0-b-0"].metadata.annotations[labels.STARTUP] == "released"


def test_after_a_recreation_the_old_parents_do_not_count():
    sim = Simulation(in_order(clique("a"), clique("b"))).settle()

    sim.crash("app-0-b-0").settle().wait(4 * 3600).settle(without="clique app-0-a")

    assert sim.pods()["app-0-a-0"].ready
    assert waiting(sim) == ["app-0-b-0"]


def test_the_init_container_comes_last_and_brings_no_credentials():
    own = pod_spec(serviceAccountName="mine", initContainers=[{"name": "fetch", "image": "f"}])
    sim = slow(in_order(clique("a"), clique("b", podSpec=own)))
    parent, child = (sim.manifest(kinds.POD, p.metadata.name)["spec"] for p in sim.pods().values())

    assert "initContainers" not in parent
    assert [each["name"] for each in child["initContainers"]] == ["fetch", "grove-initc"]
    assert child["serviceAccountName"] == "mine"
    assert [set(volume) for volume in child["volumes"]] == [{"name", "downwardAPI"}]
