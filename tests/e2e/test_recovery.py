"""Gang termination, lost ranks and startup order."""

from datetime import UTC, datetime, timedelta

import pytest

from grove.api import kinds, labels
from grove.api.config import MetricsServer
from grove.runtime.objects import Key
from grove.sandbox.kubelet import HOLD
from tests.support.manifests import IN_ORDER, clique, gpus, group, pcs, pod_spec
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


async def backdate(ns, kind, name, age):
    """As if all its conditions had been so for this long."""
    since = f"{datetime.now(UTC) - age:%Y-%m-%dT%H:%M:%SZ}"
    status = (await ns.get(kind, name))["status"]
    status["conditions"] = [each | {"lastTransitionTime": since} for each in status["conditions"]]
    status |= dict.fromkeys(status.keys() & {"fittedAt"}, since)
    await ns.patch(kind, name, {"status": status}, subresource="status")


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


async def test_the_timer_survives_a_restart_and_takes_only_the_broken_group_replica(ns, operator):
    await ns.deploy(serving("1h"))
    before = await ns.pods()
    await ns.crash(before["app-0-g-0-worker-0"])
    await ns.says(kinds.CLIQUE, "app-0-g-0-worker", "MinAvailableBreached", "True")
    operator.kill()

    for name in "app-0-g-0-leader", "app-0-g-0-worker":
        await backdate(ns, kinds.CLIQUE, name, timedelta(minutes=59, seconds=56))
    await operator.start()

    await ns.replaced(before, ["app-0-g-0-leader-0", "app-0-g-0-worker-0"])
    await ns.event("PodCliqueScalingGroupReplicaDeleteSuccessful")


async def test_a_set_that_never_fitted_is_never_recycled(ns, operator, new_namespace):
    unfit = pcs(clique("web"), clique("w", podSpec=gpus(9)), terminationDelay="1ms")
    await ns.apply(unfit)
    await ns.progress("app", "Unschedulable")
    await ns.progress("app-0-web", "Complete", kind=kinds.CLIQUE)
    await ns.crash((await ns.pods())["app-0-web-0"])
    await ns.says(kinds.CLIQUE, "app-0-web", "MinAvailableBreached", "True")
    operator.kill()

    for name in "app-0-web", "app-0-w":
        await backdate(ns, kinds.CLIQUE, name, timedelta(days=1))
    await operator.start()
    await (await new_namespace()).run_a_canary(pcs(clique("w")))

    assert ns.pod_writes("delete") == []
    await ns.says(kinds.CLIQUE, "app-0-w", "MinAvailableBreached", "True")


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


async def test_scaling_away_what_never_fitted_lets_an_overdue_termination_happen(ns):
    await ns.apply(pcs(clique("web"), clique("big", podSpec=gpus(9)), terminationDelay="1ms"))
    await ns.progress("app-0-web", "Complete", kind=kinds.CLIQUE)
    before = {"app-0-web-0": (await ns.pods())["app-0-web-0"]}
    await ns.crash(before["app-0-web-0"])
    await ns.says(kinds.CLIQUE, "app-0-web", "MinAvailableBreached", "True")

    await ns.kubectl("scale", "pclq/app-0-big", "--replicas=0")

    await ns.replaced(before, before)
