"""What no sandbox can show: the image, DNS, and the scheduler's own gang plugin."""

import pytest

from grove.api import kinds
from grove.runtime.election import LEASES
from tests.support import attached, chart
from tests.support.manifests import clique, pcs, pod_spec
from tests.support.namespace import Namespace
from tests.support.waiting import eventually
from tests.support.workload_api import V135

pytestmark = [
    pytest.mark.real_nodes,
    pytest.mark.skipif(not attached.KUBECONFIG, reason="needs `make test-node` or `make kind-e2e`"),
]


async def test_a_pod_reaches_its_leader_by_name(ns):
    leader = "$(GROVE_PCS_NAME)-$(GROVE_PCS_INDEX)-leader-0.$(GROVE_HEADLESS_SERVICE)"
    server = {"command": ["sh", "-c", "echo up > /tmp/index.html; httpd -f -h /tmp -p 8080"]}
    client = {
        "env": [{"name": "LEADER", "value": leader}],
        "readinessProbe": {
            "exec": {"command": ["sh", "-c", 'wget -qO- "http://$LEADER:8080/"']},
            "periodSeconds": 1,
        },
    }

    await ns.deploy(
        pcs(
            clique("leader", podSpec=pod_spec(container=server)),
            clique("worker", podSpec=pod_spec(container=client)),
        )
    )

    await ns.ready_pods(["app-0-leader-0", "app-0-worker-0"])


@pytest.mark.skipif(attached.ON_THE_NODE, reason="needs the gang plugin of Kubernetes 1.35")
async def test_no_pod_of_a_gang_binds_while_one_fits_nowhere(ns):
    picky = pod_spec(nodeSelector={"pool": ns.name})
    await ns.apply(pcs(clique("easy", 2), clique("picky", podSpec=picky)))

    await ns.progress("app", "Unschedulable")
    await ns.get(V135.workload, "app-0")
    assert [pod["spec"].get("nodeName") for pod in (await ns.pods()).values()] == [None] * 3

    await ns.kubectl("label", "--overwrite", "nodes", "--all", f"pool={ns.name}")
    await ns.progress("app", "Complete")


@pytest.mark.skipif(attached.ON_THE_NODE, reason="needs the operator to run in pods")
async def test_admission_and_healing_outlive_the_leaders_pod(ns):
    home = Namespace(ns.sandbox, chart.HOME)

    async def leader():
        lease = await home.get(LEASES, chart.LEASE_NAME)
        return lease["spec"].get("holderIdentity", "").partition("_")[0]

    first, answers = await leader(), []
    await home.delete(kinds.POD, first)

    async def succeeded():
        answers.append(await ns.submit(pcs()))
        return await leader() not in ("", first)

    await eventually(succeeded)
    assert [answer for answer in answers if "is invalid" not in answer] == []
    await ns.deploy(pcs(clique("w")))
