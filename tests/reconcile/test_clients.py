"""What NVIDIA Dynamo, KAI's pod grouper, llm-d, Modelplane and Karta rely on.

The tests read manifests rather than models, since those clients know fields by their stored names.
"""

import re

import pytest

from grove import __version__
from grove.api import kinds
from grove.backends.kai.objects import POD_GROUP
from tests.support import dynamo
from tests.support.dynamo import graph
from tests.support.manifests import EVERY_SCHEDULER, KAI, clique, group, on_kai, pcs
from tests.support.simulation import Simulation
from tests.support.views import environment


def running(manifest):
    return Simulation(manifest, environment(EVERY_SCHEDULER, served={POD_GROUP})).settle()


def pods_of(sim):
    return {name: sim.manifest(kinds.POD, pod.metadata.name) for name, pod in sim.pods().items()}


def status_of(sim, kind=kinds.SET, name="app"):
    return sim.manifest(kind, name)["status"]


def is_rolled_out(sim):
    components = [sim.manifest(kind, name) for name, kind in dynamo.COMPONENTS.items()]
    return dynamo.is_rolled_out(sim.manifest(kinds.SET, "app"), components)


def environment_of(pod):
    """As the kubelet expands it."""
    values = {}
    for variable in pod["spec"]["containers"][0]["env"]:
        if source := variable.get("valueFrom"):
            value = pod["metadata"]["labels"][source["fieldRef"]["fieldPath"].split("'")[1]]
        else:
            value = re.sub(r"\$\((\w+)\)", lambda m: values.get(m[1], m[0]), variable["value"])
        values[variable["name"]] = value
    return values


def dns_name(pod):
    spec = pod["spec"]
    return (
        f"{spec['hostname']}.{spec['subdomain']}.{pod['metadata']['namespace']}.svc.cluster.local"
    )


def test_our_version_as_an_image_tag_is_not_taken_for_an_early_go_grove():
    assert not re.match(r"0\.1\.0-alpha\.", __version__)


def test_pods_find_their_peers_and_their_ranks():
    pods = pods_of(running(graph(instances=2)))

    ranks = [pods[f"app-0-d-1-d-{name}"] for name in ("ldr-0", "wkr-0", "wkr-1")]
    for rank, seen in enumerate(map(environment_of, ranks)):
        assert [seen["LEADER"], *seen["WORKERS"].split(",")] == list(map(dns_name, ranks))
        assert (seen["RANK"], seen["GROVE_PCSG_TEMPLATE_NUM_PODS"]) == (str(rank), "3")
        assert seen["FIRST"] == dns_name(ranks[min(rank, 1)])


def test_pods_keep_the_labels_and_fields_of_their_template():
    pods = pods_of(running(graph()))

    roles = [pod["metadata"]["labels"]["nvidia.com/selector"] for pod in pods.values()]
    assert roles == ["d-ldr", "d-wkr", "d-wkr", "fe"]
    for pod in pods.values():
        fields = [
            pod["spec"][key] for key in ("restartPolicy", "schedulerName", "serviceAccountName")
        ]
        assert fields == ["Never", KAI, "default"]


def test_the_service_selects_every_pod():
    sim = running(graph(instances=2))

    selector = sim.manifest(kinds.SERVICE, "app-0")["spec"]["selector"]

    assert sim.selected_by(",".join(map("=".join, selector.items()))) == list(sim.pods())


def test_owner_references_lead_from_a_member_to_the_set():
    sim = running(graph())
    obj = sim.manifest(kinds.CLIQUE, "app-0-d-0-d-wkr")

    for kind in kinds.GROUP, kinds.SET:
        (owner,) = obj["metadata"]["ownerReferences"]
        obj = sim.manifest(kind, owner["name"])
        assert (owner["apiVersion"], owner["kind"]) == ("grove.io/v1alpha1", kind.kind)
        assert (owner["uid"], owner["controller"]) == (obj["metadata"]["uid"], True)


@pytest.mark.parametrize("strategy", [None, "Coherent"])
def test_a_restart_annotation_rolls_one_clique_and_the_status_tells_when(strategy):
    def restarted(at):
        return graph(frontends=2, strategy=strategy, annotations={"nvidia.com/restartAt": at})

    sim = running(graph(frontends=2, strategy=strategy))
    before, sim.starts = sim.uids(), lambda pod: False

    waiting = status_of(sim.apply(restarted("1")).settle())

    assert sim.progress().startswith("PodsNotReady")
    assert waiting["observedGeneration"] == sim.pcs.metadata.generation
    assert "updateEndedAt" not in waiting["updateProgress"]
    assert sim.says("UpdateInProgress")[0] == "True"
    assert not is_rolled_out(sim)

    sim.starts = lambda pod: True
    done = status_of(sim.apply(restarted("2")).settle())

    assert is_rolled_out(sim)
    assert sim.replaced_since(before) == ["app-0-fe-0", "app-0-fe-1"]
    for pod in sim.pods("app-0-fe").values():
        assert pod.metadata.annotations["nvidia.com/restartAt"] == "2"
    assert sim.says("UpdateInProgress") == ("False", "NoActiveUpdate")
    assert done["updateProgress"]["updateEndedAt"]
    assert done["availableReplicas"] == 1


def test_a_template_at_zero_is_rolled_out_with_no_pod():
    sim = running(graph(frontends=0, instances=0))

    assert is_rolled_out(sim)
    assert sim.pods() == {}


def test_gangs_list_every_pod_and_no_clique_at_zero():
    sim = running(graph(frontends=0, instances=0)).apply(graph(frontends=0, instances=2)).settle()

    assert status_of(sim, kinds.GROUP, "app-0-d")["availableReplicas"] == 2
    for pod in sim.pods().values():
        gang = sim.manifest(kinds.GANG, pod.metadata.labels["grove.io/podgang"])
        podgroups = {podgroup["name"]: podgroup for podgroup in gang["spec"]["podgroups"]}
        own = podgroups[pod.metadata.labels["grove.io/podclique"]]
        assert {"namespace": "demo", "name": pod.metadata.name} in own["podReferences"]
        assert [podgroup["minReplicas"] for podgroup in podgroups.values()] == [1, 2]


def test_pods_that_are_force_deleted_by_their_labels_are_recreated():
    sim = running(graph(instances=2))
    before = sim.uids()
    selector = (
        "grove.io/podcliquescalinggroup=app-0-d,"
        "grove.io/podcliquescalinggroup-replica-index=1,grove.io/podclique-pod-index=0"
    )

    sim.lose(*sim.selected_by(selector))

    assert sim.settle().replaced_since(before) == ["app-0-d-1-d-ldr-0", "app-0-d-1-d-wkr-0"]
    assert is_rolled_out(sim)


def test_lack_of_capacity_shows_in_the_counts_and_conditions():
    sim = running(pcs(clique("w", image="m:huge"), groups=[group("g", "w", replicas=2)]))

    assert sim.progress().startswith("Unschedulable")
    assert re.match("WaitingForGang: .*is gated", sim.progress(kinds.CLIQUE, "app-0-g-1-w"))
    for name, gated in ("app-0-g-0-w", 0), ("app-0-g-1-w", 1):
        status = status_of(sim, kinds.CLIQUE, name)
        scheduled = sim.says("PodCliqueScheduled", kinds.CLIQUE, name)
        assert scheduled == ("False", "InsufficientScheduledPods")
        assert (status["scheduledReplicas"], status["scheduleGatedReplicas"]) == (0, gated)
    assert status_of(sim, kinds.GROUP, "app-0-g")["scheduledReplicas"] == 0
    assert status_of(sim)["availableReplicas"] == 0


def test_an_unconstrained_set_lacks_no_topology_level():
    assert running(graph()).says("TopologyLevelsUnavailable")[0] == "False"


def test_sets_of_one_name_in_two_namespaces_have_different_kai_pod_groups():
    manifest = on_kai(clique("w"))
    elsewhere = manifest | {"metadata": manifest["metadata"] | {"namespace": "other"}}

    sim = running(manifest).add(kinds.SET, elsewhere).settle()

    names = {obj.metadata.namespace: obj.metadata.name for obj in sim.all(POD_GROUP)}
    named = {
        pod.metadata.namespace: pod.metadata.annotations["pod-group-name"]
        for pod in sim.all(kinds.POD)
    }
    assert named == names
    assert names["demo"] != names["other"]
