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
    return Simulation(manifest).add(kinds.NAMESPACE, {"metadata": {"name": "demo"}}).settle()


def owners(sim):
    return [owner.kind for owner in sim.get(COMPUTE_DOMAIN, "app-0-x").metadata.owner_references]


def orphan(sim):
    """Deletes the set with orphaning, and does the garbage collector's part before Grove acts."""
    sim.delete(kinds.SET, "app")
    for kind in COMPUTE_DOMAIN, *GENERATED:
        for obj in (o for o in sim.all(kind) if o.metadata.controlled_by(sim.pcs.metadata)):
            references = sim.manifest(kind, obj.metadata.name)["metadata"]["ownerReferences"]
            others = [each for each in references if not each.get("controller")]
            sim.patch(kind, obj.metadata.name, {"metadata": {"ownerReferences": others}})
    return sim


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


def test_a_domain_gets_its_second_owner_when_the_namespace_is_seen_and_no_pod_restarts(sim):
    spec = sim.manifest(kinds.SET, "app")["spec"]
    late = Simulation(pcs(metadata={"annotations": nvlink("x")}) | {"spec": spec}).settle()
    before = late.uids()
    assert owners(late) == ["PodCliqueSet"]

    late.add(kinds.NAMESPACE, {"metadata": {"name": "demo"}}).settle()

    assert (owners(late), late.uids()) == (["PodCliqueSet", "Namespace"], before)


@pytest.mark.parametrize("operator_is_down", [False, True])
def test_a_domain_goes_after_its_pods_if_the_finalizer_was_removed(sim, operator_is_down):
    sim.delete(kinds.SET, "app").patch(kinds.SET, "app", {"metadata": {"finalizers": None}})
    assert owners(sim.settle(without="node")) == ["Namespace"]

    for pod in sim.all(kinds.POD):
        sim.remove(kinds.POD, pod.metadata.name)

    assert remaining((sim.restart() if operator_is_down else sim).settle()) == []


def test_an_orphaned_domain_keeps_no_set_and_goes_with_its_last_pod(sim):
    before = sim.uids()

    orphan(sim).settle()

    assert (sim.names(kinds.SET), sim.uids(), owners(sim)) == ([], before, ["Namespace"])
    sim.delete(kinds.GROUP, "app-0-g").delete(kinds.CLIQUE, "app-0-solo")
    assert sim.settle(without="node").names(COMPUTE_DOMAIN) == ["app-0-x"]
    assert sim.settle().names(COMPUTE_DOMAIN) == []


@pytest.mark.parametrize(("name", "expected"), [("x", "app-0-x"), ("y", "app-0-y")])
def test_a_namesake_adopts_a_domain_that_it_wants_and_deletes_another(sim, name, expected):
    spec, uid = sim.manifest(kinds.SET, "app")["spec"], sim.all(COMPUTE_DOMAIN)[0].metadata.uid
    sim.delete(kinds.SET, "app").patch(kinds.SET, "app", {"metadata": {"finalizers": None}})

    sim.add(kinds.SET, pcs(metadata={"annotations": nvlink(name)}) | {"spec": spec})

    assert "app-0-x" in sim.settle(without="node").names(COMPUTE_DOMAIN)
    (domain,) = sim.settle().all(COMPUTE_DOMAIN)
    assert (domain.metadata.name, domain.metadata.uid == uid) == (expected, name == "x")
    assert domain.metadata.controlled_by(sim.pcs.metadata)
    assert sim.progress().startswith("Complete")


def test_a_set_without_domains_is_left_to_the_garbage_collector():
    sim = Simulation(chat()).settle()
    sim.writes.clear()

    assert remaining(sim.delete(kinds.SET, "chat").settle()) == []
    assert sim.writes == []


def test_a_domain_that_is_restored_before_its_pods_and_its_set_stays(sim):
    domain = sim.manifest(COMPUTE_DOMAIN, "app-0-x")
    sim.delete(kinds.SET, "app").settle()
    kept = {key: domain["metadata"][key] for key in ("name", "labels", "finalizers")}

    sim.add(COMPUTE_DOMAIN, domain | {"metadata": kept}).settle()

    assert sim.names(COMPUTE_DOMAIN) == ["app-0-x"]
