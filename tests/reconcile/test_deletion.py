"""The set's finalizer, and what a deleted set waits for."""

import pytest

from grove.api import kinds, labels
from grove.features.mnnvl import COMPUTE_DOMAIN
from tests.support.manifests import chat, clique, gpus, group, nvlink, pcs
from tests.support.namespace import GENERATED
from tests.support.simulation import Simulation


@pytest.fixture
def sim():
    """A set with a ComputeDomain."""
    cliques = clique("solo", podSpec=gpus(1)), clique("w", podSpec=gpus(1))
    manifest = pcs(*cliques, groups=[group("g", "w")], metadata={"annotations": nvlink("x")})
    return Simulation(manifest).settle()


def remaining(sim):
    return [name for kind in (kinds.SET, COMPUTE_DOMAIN, *GENERATED) for name in sim.names(kind)]


def test_a_set_has_a_finalizer_only_while_it_has_compute_domains(sim):
    assert list(sim.pcs.metadata.finalizers) == [labels.SET_FINALIZER]

    sim.scale(kinds.SET, "app", 0).settle()

    assert sim.all(COMPUTE_DOMAIN) == []
    assert not sim.pcs.metadata.finalizers


def test_a_deleted_set_stays_until_its_pods_have_left_its_domains(sim):
    sim.delete(kinds.SET, "app").settle(without="node")

    assert sim.all(kinds.CLIQUE) == sim.all(kinds.GROUP) == []
    assert sim.names(COMPUTE_DOMAIN) == ["app-0-x"]
    assert "its deletion waits for its pods to leave ComputeDomain app-0-x" in sim.progress()
    assert sim.says("Available") == ("False", "ReplicasUnavailable")
    assert remaining(sim.settle()) == []


def test_a_deletion_is_finished_after_a_restart(sim):
    sim.delete(kinds.SET, "app").settle(without="node")

    assert remaining(sim.restart().settle()) == []


def test_a_set_that_is_deleted_with_orphaning_lets_go_at_once(sim):
    before = sim.uids()
    sim.patch(kinds.SET, "app", {"metadata": {"finalizers": [labels.SET_FINALIZER, "orphan"]}})

    sim.delete(kinds.SET, "app").settle()

    assert list(sim.pcs.metadata.finalizers) == ["orphan"]
    assert (sim.uids(), sim.names(COMPUTE_DOMAIN)) == (before, ["app-0-x"])


def test_a_set_without_domains_is_left_to_the_garbage_collector():
    sim = Simulation(chat()).settle()
    sim.writes.clear()

    assert remaining(sim.delete(kinds.SET, "chat").settle()) == []
    assert sim.writes == []
