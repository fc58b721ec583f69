"""Gang termination, lost ranks and startup order."""

import pytest

from grove.api import kinds, labels
from grove.api.config import MetricsServer
from grove.runtime.objects import Key
from grove.sandbox.nodes import HOLD
from tests.support.manifests import IN_ORDER, clique, group, pcs, pod_spec
from tests.support.metrics import Scrape
from tests.support.namespace import uids
from tests.support.waiting import eventually

pytestmark = pytest.mark.usefixtures("operator")


def serving(delay, **options):
    return pcs(
        clique("web", 2),
        clique("leader"),
        clique("worker"),
        groups=[group("g", "leader", "worker", replicas=2, **options)],
        terminationDelay=delay,
    )


async def test_a_clique_scaled_from_two_to_five_returns_with_five(ns):
    await ns.deploy(serving("1s"))
    await ns.kubectl("scale", "pclq/app-0-web", "--replicas=5")
    await ns.progress("app-0-web", "Complete", kind=kinds.CLIQUE)
    before, cliques = await ns.pods(), uids(await ns.list(kinds.CLIQUE))

    for index in range(4):
        await ns.crash(before[f"app-0-web-{index}"])

    assert len(await ns.replaced(before, before)) == 5 + 4
    assert uids(await ns.list(kinds.CLIQUE)) == cliques
    event = await ns.event("PodCliqueSetReplicaDeleteSuccessful")
    assert "PodClique app-0-web is below minAvailable" in event["message"]
    await ns.progress("app", "Complete")


async def test_with_the_policy_a_restart_or_a_loss_recreates_the_replica_at_once(ns):
    await ns.deploy(serving("4h", recoveryPolicy="RecreateOnPodFailure"))
    before = await ns.pods()

    async def watched():
        leaders = [await ns.get(kinds.CLIQUE, f"app-0-g-{j}-leader") for j in range(2)]
        return all(labels.ROSTER in each["metadata"]["annotations"] for each in leaders)

    await eventually(watched)
    await ns.crash(before["app-0-g-0-worker-0"], recovers=True)
    await ns.delete(kinds.POD, before["app-0-g-1-leader-0"]["metadata"]["name"])

    await ns.replaced(before, [name for name in before if "-g-" in name])
    await ns.event("PodCliqueScalingGroupReplicaDeleteSuccessful")
    scrape = await Scrape.at(ns.sandbox.operator_address, MetricsServer().port)
    assert scrape("grove_gang_terminations_total", namespace=ns.name, cause="pod_failure") == 2


async def test_the_real_init_container_holds_a_pod_back_under_restricted_security(ns):
    restricted = {"metadata": {"labels": {"pod-security.kubernetes.io/enforce": "restricted"}}}
    await ns.api(kinds.NAMESPACE).patch(Key("", ns.name), restricted)
    await ns.limit(**{"limits.cpu": "9", "requests.memory": "9Gi"})
    security = {
        "runAsNonRoot": True,
        "allowPrivilegeEscalation": False,
        "capabilities": {"drop": ["ALL"]},
        "seccompProfile": {"type": "RuntimeDefault"},
    }
    own = {"securityContext": security, "resources": {"limits": {"cpu": 1, "memory": "1Gi"}}}
    spec = pod_spec(container=own, automountServiceAccountToken=False)
    parent = clique("db", podSpec=spec, annotations={HOLD: ""})

    await ns.apply(pcs(parent, clique("api", podSpec=spec), cliqueStartupType=IN_ORDER))

    await ns.progress("app-0-api", "WaitingForParents", "app-0-db", kind=kinds.CLIQUE)

    async def initializing():
        pods = await ns.pods()
        assert pods["app-0-api-0"]["status"].get("message") == "PodInitializing"
        return pods

    pods = await eventually(initializing)
    assert pods["app-0-api-0"]["status"]["qosClass"] == "Guaranteed"
    await ns.let_start(pods["app-0-db-0"])
    await ns.progress("app", "Complete")
    assert (
        await ns.kubectl("get", "secrets,roles,rolebindings,sa", "-o", "name")
        == "serviceaccount/default\n"
    )
