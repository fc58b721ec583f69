"""Rollouts."""

import pytest

from grove.api import kinds
from grove.sandbox.kubelet import HOLD
from tests.support.manifests import clique, gpus, group, pcs
from tests.support.namespace import condition, tags, uids
from tests.support.proxy import Fault
from tests.support.waiting import eventually

pytestmark = pytest.mark.usefixtures("operator")

WEB = [f"app-0-web-{index}" for index in range(3)]
INSTANCES = [{f"app-0-g-{j}-leader-0", f"app-0-g-{j}-worker-0"} for j in range(3)]


def serving(web="1", worker="1", *, pace=None, hold=False, minimum=1, **fields):
    held, paced = {HOLD if hold else "note": ""}, {"rollingUpdate": pace} if pace else {}
    return pcs(
        clique("web", 3, minAvailable=minimum, image=f"m:{web}", pace=pace, annotations=held),
        clique("leader"),
        clique("worker", image=f"m:{worker}"),
        groups=[group("g", "leader", "worker", replicas=3, minAvailable=minimum, **paced)],
        **fields,
    )


def units_down(ready):
    """In the component that has more of them."""
    return max(len(set(WEB) - ready), sum(not instance <= ready for instance in INSTANCES))


async def has_tags(ns, *expected):
    async def check():
        pods = await ns.pods()
        assert sorted(tag for tag in tags(pods) if tag != "1") == sorted(expected)
        return pods

    return await eventually(check)


async def test_a_rollout_over_ready_pods_that_once_crashed_never_has_two_down(ns):
    await ns.deploy(serving())
    before = await ns.pods()
    for pod in before.values():
        await ns.crash(pod, recovers=True)

    async with ns.watching(units_down) as down:
        done = await ns.deploy(serving("2", "2"))

    assert max(down) == 1
    await ns.replaced(before, before)
    assert len(ns.pod_writes("delete")) == len(before)
    assert done["status"]["updateProgress"]["updateEndedAt"]
    assert "AllScheduledReplicasLost" not in await ns.kubectl("get", "events")


async def test_a_broken_image_stops_after_one_unit_and_reverting_it_recovers_unaided(ns):
    pace = {"progressDeadline": "2s"}
    await ns.deploy(serving(pace=pace))
    before = await ns.pods()

    async with ns.watching(units_down) as down:
        await ns.apply(serving("broken", "broken", pace=pace))
        for kind, name in (kinds.CLIQUE, "app-0-web"), (kinds.GROUP, "app-0-g"), (kinds.SET, "app"):
            await ns.says(kind, name, "UpdateInProgress", "Unknown", "ProgressDeadlineExceeded")
        stalled = await ns.progress("app", "ProgressDeadlineExceeded", "ImagePullBackOff")
        await has_tags(ns, "broken", "broken")
        await ns.event("ProgressDeadlineExceeded")

        done = await ns.deploy(serving(pace=pace))

    assert max(down) == 1
    assert condition(stalled, "Available")["status"] == "True"
    assert condition(done, "UpdateInProgress")["reason"] == "NoActiveUpdate"
    await ns.replaced(before, ["app-0-web-0", *INSTANCES[0]])


async def test_a_second_edit_and_a_crash_mid_rollout_converge(ns, operator):
    await ns.deploy(serving())

    async with ns.watching(units_down) as down:
        await ns.apply(serving("2", "broken", hold=True))
        await has_tags(ns, "2", "broken")
        deletions = len(ns.pod_writes("delete"))
        await ns.apply(serving("3", "3"))
        await eventually(lambda: len(ns.pod_writes("delete")) > deletions + 3)
        await operator.start()
        await ns.progress("app", "Complete")

    assert max(down) == 1
    assert tags(await ns.pods()) == ["1", "3"] * 3 + ["3"] * 3


async def test_a_deletion_whose_answer_is_lost_costs_no_second_pod(ns, operator, proxy):
    await ns.deploy(serving())
    proxy.faults += [Fault("DELETE", f"{ns.name}/pods", commit=True, times=3)]
    await operator.start(kubeconfig=proxy.kubeconfig)

    async with ns.watching(units_down) as down:
        await ns.deploy(serving("2"))

    assert (max(down), proxy.faults[0].times) == (1, 0)
    operator.kill()


async def test_a_canary_above_the_partition_soaks_and_a_pause_holds_the_rest(ns):
    def staged(tag, soak=2, **strategy):
        only = clique("w", image=f"m:{tag}", pace={"minReadySeconds": soak})
        return pcs(only, replicas=2, strategy=strategy)

    await ns.deploy(staged("1"))

    await ns.apply(staged("2", soak=3600, partition=1))
    await ns.progress("app", "Updating", "ready long enough")
    await ns.apply(staged("2", partition=1))
    await ns.progress("app", "OutdatedPods", "below updateStrategy.partition")
    await ns.says(kinds.SET, "app", "UpdateInProgress", "False")
    await ns.apply(staged("2", paused=True))
    await ns.progress("app", "UpdatePaused")
    before = await ns.pods()
    await ns.delete(kinds.POD, before["app-0-w-0"]["metadata"]["name"])

    assert tags(await ns.replaced(before, ["app-0-w-0"])) == ["1", "2"]
    await ns.deploy(staged("2"))
    assert tags(await ns.pods()) == ["2", "2"]


async def test_coherent_creates_a_whole_step_before_it_releases_any_of_it(ns):
    await ns.deploy(serving(minimum=2, strategy="Coherent"))
    gangs, start = uids(await ns.list(kinds.GANG)), len(ns.operator_writes())

    async with ns.watching(units_down) as down:
        await ns.deploy(serving("2", "2", minimum=2, strategy="Coherent"))

    verbs = [w[0] for w in ns.operator_writes()[start:] if w[1] == "pods" and w[3] < 300]
    assert [verb for verb in verbs if verb != "delete"] == (
        ["create"] * 6 + ["patch"] * 6 + ["create"] * 3 + ["patch"] * 3
    )
    assert max(down) == 2
    assert uids(await ns.list(kinds.GANG)) == gangs


async def test_an_edit_that_cannot_be_recorded_is_not_reported_as_observed(ns, operator, proxy):
    await ns.deploy(serving())
    proxy.faults += [Fault("POST", f"{ns.name}/controllerrevisions", status=403, times=10**6)]
    await operator.start(kubeconfig=proxy.kubeconfig)

    await ns.apply(serving("2"))

    assert (await ns.progress("app", "WriteFailed"))["status"]["observedGeneration"] == 1
    proxy.faults.clear()
    assert (await ns.progress("app", "Complete"))["status"]["observedGeneration"] == 2
    operator.kill()


async def test_a_stalled_update_that_ends_in_gang_termination_keeps_the_old_template(ns):
    def strict(count):
        only = clique("w", 3, podSpec=gpus(count), pace={"progressDeadline": "1s"})
        return pcs(only, terminationDelay="1s")

    await ns.deploy(strict(1))
    before = uids(await ns.pods())

    await ns.apply(strict(9))

    async def two_serve_again():
        pods = await ns.pods()
        assert not uids(pods).items() & before.items()
        assert sorted(pod["status"]["phase"] for pod in pods.values()) == [
            "Pending",
            "Running",
            "Running",
        ]

    await eventually(two_serve_again)
    await ns.deploy(strict(2))
