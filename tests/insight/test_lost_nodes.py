"""`grove explain` tells of pods on lost nodes once, and names the domain that those share."""

import pytest

from grove.api import kinds
from grove.api.topology import BindingSpec
from grove.insight.causes import Selection, explain
from grove.insight.causes.cause import Evidence, Why
from tests.support.datacenter import Datacenter
from tests.support.kubelet import backing_off, ending, report
from tests.support.manifests import RACK, ZONE, binding, clique, gpus, group, pack, pcs

BINDINGS = {"grove-topology": BindingSpec.model_validate(binding()["spec"])}


def rack(number):
    return [f"rack{number}-node{slot}" for slot in range(4)]


def lose(site, nodes, taint="unreachable"):
    """Does what the node controller does. It leaves the containers' statuses as they are."""
    sim, site.lingering = site.sets[0], True
    taints = [{"key": f"node.kubernetes.io/{taint}", "effect": "NoSchedule"}]
    for node in nodes:
        sim.patch(kinds.NODE, node, {"spec": {"taints": taints}})
    for pod in (pod for pod in sim.pods().values() if pod.spec.node_name in nodes and pod.ready):
        unready = {"conditions": [{"type": "Ready", "status": "False"}]}
        sim.patch(kinds.POD, pod.metadata.name, {"status": unready})
    return sim.settle()


def causes(sim, bindings=BINDINGS, selection=None):
    evidence = Evidence(nodes=sim.all(kinds.NODE), bindings=bindings)
    return explain(sim.snapshot(), evidence, sim.now, selection)


def follow(sim, cause):
    _kubectl, verb, _pod, *names, _no_wait = cause.advice[0].command
    assert verb == "delete"
    for name in names:
        sim.delete(kinds.POD, name)
    return sim.settle().wait(40).settle()


@pytest.fixture
def full():
    """Every node has one pod."""
    site = Datacenter()
    site.add(pcs(clique("w", 16, minAvailable=1, podSpec=gpus(8)))).settle()
    return site


@pytest.mark.parametrize(
    ("nodes", "openings"),
    [
        (rack(1), ["All of rack rack1 is down (4 nodes). 4 pods are on nodes that have stopped"]),
        (rack(1)[:3], ["In rack rack1, 3 of 4 nodes are down. 3 pods are"]),
        (rack(0) + rack(1), ["All of zone zone0 is down (8 nodes). 8 pods are"]),
        (rack(0) + rack(3), ["All of rack rack0 is down", "All of rack rack3 is down"]),
        (["rack0-node0", "rack1-node0"], ["In zone zone0, 2 of 8 nodes are down. 2 pods are"]),
        (["rack0-node0", "rack3-node0"], ["2 pods are on nodes that have stopped reporting: "]),
        ([*rack(1), "rack0-node2"], ["All of rack rack1 is down", "Pod app-0-w-"]),
    ],
)
def test_the_narrowest_domain_is_named_and_is_called_down_only_if_it_is(full, nodes, openings):
    found = sorted(causes(lose(full, nodes)), key=lambda cause: cause.sentence)

    assert [c.sentence[: len(o)] for c, o in zip(found, openings, strict=True)] == openings
    assert sum(cause.more + 1 for cause in found) == len(nodes)


def test_a_zone_that_is_down_is_named_beside_the_rack_that_has_the_pods():
    site = Datacenter()
    sim = site.add(pcs(clique("w", 4, podSpec=gpus(8)) | pack("rack"))).settle()
    (own,), (zone,) = sim.domains(RACK), sim.domains(ZONE)
    nodes = [name for name, node in site.nodes.items() if node["metadata"]["labels"][ZONE] == zone]

    root, *_ = causes(lose(site, nodes))

    assert root.sentence.startswith(f"All of rack {own} is down (4 nodes), as is the rest of zone")


def test_without_a_binding_the_well_known_labels_count_and_without_nodes_none(full):
    sim = lose(full, rack(1))

    (labelled,) = causes(sim, bindings={})
    (bare,) = explain(sim.snapshot(), Evidence(), sim.now)

    assert labelled.sentence.startswith("All of nvlink nvlink1 is down (4 nodes).")
    assert bare.sentence == (
        "4 pods are on nodes that have stopped reporting: "
        "rack1-node0, rack1-node1, rack1-node2 and 1 more"
    )


def test_a_pod_that_was_failing_when_its_node_went_down_is_lost_too(full):
    (sim,) = full.sets
    report(sim, "app-0-w-0", backing_off(ending(1)))
    node = sim.pods()["app-0-w-0"].spec.node_name

    (cause,) = causes(lose(full, [node], "not-ready"))

    assert cause.sentence.endswith(f"is on node {node}, which has stopped being ready")


def test_the_rack_is_still_named_while_the_replacements_of_its_pods_have_no_nodes(full):
    sim = lose(full, rack(1))
    follow(sim, causes(sim)[0])
    ready = next(pod.metadata.name for pod in sim.pods().values() if pod.ready)

    root, effect = causes(sim)

    assert root.sentence.startswith("All of rack rack1 is down")
    assert "delete" not in str(root.advice)
    assert (effect.why, effect.more) == (Why.UNSCHEDULABLE, 3)
    assert causes(sim, selection=Selection(["app-0-w"], ready)) == []


@pytest.mark.parametrize("lost", [4, 1])
def test_deleting_the_pods_brings_a_packed_instance_back_in_another_rack(lost):
    site = Datacenter()
    sim = site.add(pcs(clique("w", 4, podSpec=gpus(8)), groups=[group("g", "w") | pack("rack")]))
    before = sim.settle().domains(RACK)

    root, *_ = causes(lose(site, sim.nodes()[:lost]))
    follow(sim, root).wait(120).settle().wait(40).settle()

    assert sim.says("Available")[0] == "True"
    assert sim.domains(RACK) != before
    assert causes(sim) == []


def test_pods_with_claims_need_their_volumes_freed_too():
    volumes = [{"name": "cache", "persistentVolumeClaim": {"claimName": "weights"}}]
    site = Datacenter()
    sim = site.add(pcs(clique("w", 2, minAvailable=1, podSpec=gpus(8) | {"volumes": volumes})))
    node, _ = sim.settle().nodes()

    (cause,) = causes(lose(site, [node]))

    assert " ".join(cause.advice[1].command) == (
        f"kubectl taint node {node} node.kubernetes.io/out-of-service=nodeshutdown:NoExecute"
    )


def test_the_pods_of_a_node_that_is_back_are_not_to_be_deleted(full):
    sim = lose(full, ["rack0-node0"]).patch(kinds.NODE, "rack0-node0", {"spec": {"taints": []}})

    (cause,) = causes(sim)

    assert (cause.why, cause.sentence.endswith("that node is back")) == (Why.NOT_READY, True)
    assert not any("delete" in command for _, command in cause.advice)
