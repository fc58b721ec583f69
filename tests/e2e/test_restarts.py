"""The cluster is the only state: crashes, lost answers and late watches change no outcome."""

import asyncio
import signal

import aiohttp
import pytest

from grove.api import kinds
from grove.runtime.election import LEASES
from tests.support import chart
from tests.support.end_state import differences, end_state
from tests.support.manifests import chat, clique, pcs, pod_spec
from tests.support.namespace import GENERATED, Namespace
from tests.support.placing import CONFIG
from tests.support.proxy import Fault
from tests.support.waiting import eventually


async def test_killing_the_operator_mid_creation_changes_nothing(operator, new_namespace):
    calm, stormy = await new_namespace(), await new_namespace()
    await calm.deploy(chat(replicas=8))

    await stormy.apply(chat(replicas=8))
    pods_at_kills = []
    for progress in (2, 25, 25, 25, 25):
        goal = len(stormy.operator_writes()) + progress
        async with asyncio.timeout(60):
            while len(stormy.operator_writes()) < goal:
                await asyncio.sleep(0.005)
        await operator.launch()
        pods_at_kills.append(len(await stormy.pods()))
    await stormy.progress("chat", "Complete")

    assert any(0 < pods < 88 for pods in pods_at_kills), pods_at_kills
    assert list(differences(await end_state(stormy), await end_state(calm))) == []
    assert len(await stormy.list(kinds.POD)) == 88
    assert stormy.pod_writes("delete") == []


async def test_at_rest_and_after_a_restart_nothing_is_written(operator, ns, new_namespace):
    metric = {
        "type": "Resource",
        "resource": {"name": "cpu", "target": {"type": "AverageValue", "averageValue": "0.5"}},
    }
    awkward = clique(
        "w",
        labels={"tier": ""},
        podSpec=pod_spec(container={"resources": {"requests": {"cpu": 0.1}}}, affinity=None),
        autoScalingConfig={"maxReplicas": 2, "metrics": [metric]},
    )
    await ns.deploy(chat(replicas=2))
    await ns.deploy(pcs(awkward, headlessServiceConfig={"publishNotReadyAddresses": False}))
    await ns.apply(pcs(clique("w"), name="invalid", terminationDelay="never"))
    await (await new_namespace()).run_a_canary()
    settled = ns.operator_writes()
    assert settled

    await (await new_namespace()).run_a_canary()
    assert ns.operator_writes() == settled

    await operator.start()
    await (await new_namespace()).run_a_canary()
    assert ns.operator_writes() == settled


async def test_with_dead_watches_and_lost_answers_each_pod_is_created_once(operator, proxy, ns):
    operator.kill()
    await ns.apply(pcs(clique("w", 6)))
    proxy.watches_flow.clear()
    proxy.faults += [
        Fault("POST", f"{ns.name}/podcliques", commit=True),
        Fault("POST", f"{ns.name}/pods", commit=True),
        Fault("POST", f"{ns.name}/pods", commit=True, status=504, headers={"Retry-After": "0"}),
        Fault("PATCH", f"{ns.name}/pods", commit=True),
    ]
    await operator.start(kubeconfig=proxy.kubeconfig)

    await ns.ready_pods([f"app-0-w-{i}" for i in range(6)])
    proxy.watches_flow.set()
    await ns.progress("app", "Complete")

    assert not any(fault.times for fault in proxy.faults)
    assert (len(ns.pod_writes("create")), ns.pod_writes("delete")) == (6, [])
    operator.kill()


async def test_sigterm_ends_the_operator_cleanly(operator):
    operator.process.popen.send_signal(signal.SIGTERM)

    await eventually(lambda: operator.process.popen.poll() is not None)
    assert operator.process.popen.returncode == 0
    assert [entry["msg"] for entry in operator.log()[-2:]] == ["Stopping", "Released the Lease"]


async def test_nothing_starts_while_another_operator_holds_the_lease(operator, ns):
    name, home = chart.LEASE_NAME, Namespace(ns.sandbox, chart.HOME)
    spec = {"holderIdentity": "go-grove", "leaseDurationSeconds": 3600}
    operator.kill()
    await home.patch(LEASES, name, {"spec": spec})
    await operator.launch(config={"leaderElection": {"retryPeriod": "1s"}}, keeps_lease=True)
    await operator.says("Standing by")
    await ns.apply(pcs(clique("w")))
    assert "Started" not in [entry["msg"] for entry in operator.log()]

    # As if its holder had died: nobody renews it.
    await home.patch(LEASES, name, {"spec": {"leaseDurationSeconds": 1}})
    await ns.progress("app", "Complete")


async def test_it_is_alive_but_not_ready_while_it_waits_and_an_outage_fails_no_probe(
    operator, proxy, sandbox
):
    async def probes():
        async with aiohttp.ClientSession(f"http://{sandbox.operator_address}:2751") as session:
            answers = [await session.get(path) for path in ("/healthz", "/readyz")]
            return [(answer.status, await answer.text()) for answer in answers]

    proxy.faults.append(stall := Fault("GET", "/pods?", status=500, times=10**6))
    await operator.launch(kubeconfig=proxy.kubeconfig)
    await operator.says("Watch interrupted")
    assert await probes() == [(200, "ok"), (503, "the caches are not filled")]

    stall.times = 0
    await operator.says("Started")
    proxy.faults += [outage := Fault("GET", "", times=10**6), Fault("WATCH", "", times=10**6)]
    proxy.cut_watches()
    await eventually(lambda: outage.times < 10**6 - 10)

    assert await probes() == [(200, "ok"), (200, "ok")]
    operator.kill()


@pytest.mark.operator(config=CONFIG | {"authorizer": {"enabled": True}}, webhooks=True)
async def test_a_set_and_a_namespace_go_without_an_operator(operator, ns):
    doomed = await Namespace.create(ns.sandbox, f"{ns.name}-doomed")
    for namespace in ns, doomed:
        await namespace.deploy(chat())
    operator.kill()

    await ns.kubectl("delete", "pcs/chat", f"namespace/{doomed.name}", "--timeout=2m")

    for kind in GENERATED:
        await ns.has_exactly(kind, [])
