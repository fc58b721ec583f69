"""What a new set becomes."""

import pytest

from grove.api import kinds
from tests.support.manifests import ROOT, chat, clique, gpus, group, pcs, pod_spec
from tests.support.namespace import condition
from tests.support.waiting import eventually

pytestmark = pytest.mark.usefixtures("operator")


@pytest.mark.real_nodes
async def test_a_set_with_a_group_yields_exactly_its_cliques_gangs_and_hostnames(ns):
    await ns.deploy(chat())

    gangs, cliques, pods = await ns.list(kinds.GANG), await ns.list(kinds.CLIQUE), await ns.pods()
    hostname_of = {pod["metadata"]["name"]: hostname for hostname, pod in pods.items()}
    members = {
        name: [
            (
                podgroup["name"],
                podgroup["minReplicas"],
                sorted(hostname_of[ref["name"]] for ref in podgroup["podReferences"]),
            )
            for podgroup in gang["spec"]["podgroups"]
        ]
        for name, gang in gangs.items()
    }
    assert members == {
        "chat-0": [
            ("chat-0-frontend", 1, ["chat-0-frontend-0", "chat-0-frontend-1"]),
            ("chat-0-prefill-0-leader", 1, ["chat-0-prefill-0-leader-0"]),
            ("chat-0-prefill-0-worker", 2, [f"chat-0-prefill-0-worker-{i}" for i in (0, 1)]),
            ("chat-0-prefill-1-leader", 1, ["chat-0-prefill-1-leader-0"]),
            ("chat-0-prefill-1-worker", 2, [f"chat-0-prefill-1-worker-{i}" for i in (0, 1)]),
        ],
        "chat-0-prefill-0": [
            ("chat-0-prefill-2-leader", 1, ["chat-0-prefill-2-leader-0"]),
            ("chat-0-prefill-2-worker", 2, [f"chat-0-prefill-2-worker-{i}" for i in (0, 1)]),
        ],
    }
    assert (len(cliques), len(pods)) == (7, 11)
    assert {pod["spec"]["subdomain"] for pod in pods.values()} == {"chat-0"}
    assert list(await ns.list(kinds.SERVICE)) == ["chat-0"]
    assert list(await ns.list(kinds.HPA)) == ["chat-0-frontend"]
    assert list(await ns.list(kinds.GROUP)) == ["chat-0-prefill"]


@pytest.mark.real_nodes
async def test_every_kind_reports_a_running_set(ns):
    status = (await ns.deploy(chat()))["status"]

    assert (status["replicas"], status["availableReplicas"], status["updatedReplicas"]) == (1, 1, 1)
    prefill = (await ns.get(kinds.GROUP, "chat-0-prefill"))["status"]
    assert [prefill[f"{state}Replicas"] for state in ("scheduled", "available", "updated")] == [
        3
    ] * 3
    frontend = (await ns.get(kinds.CLIQUE, "chat-0-frontend"))["status"]
    assert [frontend[f"{state}Replicas"] for state in ("scheduled", "ready", "updated")] == [2] * 3
    for child in (prefill, frontend):
        assert child["currentPodCliqueSetGenerationHash"] == status["currentGenerationHash"]

    async def gangs_are_running():
        for gang in (await ns.list(kinds.GANG)).values():
            assert [
                condition(gang, t)["status"] for t in ("Initialized", "Scheduled", "Ready")
            ] == ["True"] * 3
            assert gang["status"]["phase"] == "Running"

    await eventually(gangs_are_running)
    assert "Created Pod chat-0-" in (await ns.event("PodCreateSuccessful"))["message"]
    assert (await ns.get(kinds.SET, "chat"))["metadata"]["generation"] == 1


@pytest.mark.real_nodes
async def test_only_groves_gate_is_removed(ns):
    gates = [{"name": "example.com/budget"}]
    await ns.apply(pcs(clique("worker", podSpec=pod_spec(schedulingGates=gates))))

    await ns.progress("app", "SchedulingGated", "example.com/budget")
    assert (await ns.pods())["app-0-worker-0"]["spec"]["schedulingGates"] == gates


async def test_gpus_are_real_to_the_scheduler(ns):
    await ns.apply(pcs(clique("worker", podSpec=gpus(9))))

    await ns.progress("app", "Unschedulable", "Insufficient nvidia.com/gpu")


@pytest.mark.real_nodes
async def test_a_set_can_be_written_as_v1beta1(ns):
    await ns.deploy(pcs(clique("worker")) | {"apiVersion": "grove.io/v1beta1"})

    (owner,) = (await ns.get(kinds.CLIQUE, "app-0-worker"))["metadata"]["ownerReferences"]
    assert owner["apiVersion"] == "grove.io/v1alpha1"


@pytest.mark.parametrize(
    "example",
    [*sorted((ROOT / "examples").glob("*.yaml")), ROOT / "examples/llm-d/set.yaml"],
    ids=lambda p: p.stem,
)
async def test_example_comes_up(ns, example):
    name = (await ns.kubectl("apply", "-f", example, "-o", "name")).strip().rpartition("/")[2]

    assert condition(await ns.progress(name, "Complete"), "Available")["status"] == "True"


async def test_kubectl_explains_and_tabulates(ns):
    await ns.deploy(pcs(clique("worker", 2)))

    explanation = await ns.kubectl("explain", "pcs.spec.template.cliques.spec.minAvailable")
    assert "scheduled together" in " ".join(explanation.split())
    header, row = (await ns.kubectl("get", "pclq")).splitlines()
    assert header.split() == [
        "NAME",
        "MINAVAIL",
        "REPLICAS",
        "READY",
        "SCHEDULED",
        "UPDATED",
        "AGE",
    ]
    assert row.split()[:6] == ["app-0-worker", "2", "2", "2", "2", "2"]


async def test_what_a_rush_puts_off_is_written_with_no_further_event(operator, proxy, ns):
    """Slow writes make a backlog of it, and no gang ever gets all its pods."""
    proxy.write_latency = 0.5
    await operator.start(kubeconfig=proxy.kubeconfig)
    doomed = clique("d", podSpec=pod_spec(serviceAccountName="missing"))

    await ns.apply(pcs(doomed, clique("w"), groups=[group("g", "w")], replicas=12))

    async def all_report():
        for kind, count in ((kinds.GANG, 12), (kinds.GROUP, 12), (kinds.CLIQUE, 24)):
            assert ["status" in each for each in (await ns.list(kind)).values()] == [True] * count

    await eventually(all_report)
    operator.kill()
