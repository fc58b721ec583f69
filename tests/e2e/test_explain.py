"""`grove explain` must name causes that take a server to stage or to find.

For a missing CRD, see the tests of the schedulers.
"""

from datetime import UTC, datetime

import pytest

from grove.api import kinds
from grove.backends.kai import objects as kai
from grove.runtime.election import LEASES
from grove.sandbox.nodes import HOLD
from tests.e2e.test_forecasts import reader_kubeconfig
from tests.support import chart
from tests.support.audit import Audit
from tests.support.commands import grove
from tests.support.manifests import (
    ALL,
    ROOT,
    clique,
    gpus,
    group,
    on_kai,
    pcs,
    pod_spec,
    sharing,
)
from tests.support.namespace import EVENT
from tests.support.operator import remove_lease
from tests.support.placing import CONFIG
from tests.support.waiting import eventually

pytestmark = [
    pytest.mark.usefixtures("operator"),
    pytest.mark.operator(config=CONFIG, webhooks=True),
]


async def stage(ns, reason, *manifests):
    for manifest in manifests:
        await ns.apply(manifest)
    await ns.progress(manifests[0]["metadata"]["name"], reason)


@pytest.mark.usefixtures("_free_nodes")
async def test_no_capacity_and_the_scaled_gang_that_waits_for_its_base_gang(ns):
    too_large = pcs(clique("w", podSpec=gpus(9)), groups=[group("g", "w", replicas=2)])
    await stage(ns, "WaitingForRoom", too_large)

    root, effect = await ns.explained("app", "NoCapacity", "WaitingForBaseGang")

    assert root.startswith("There is no capacity for gang app-0: it needs 9 nvidia.com/gpu for 1")
    assert effect == "Gang app-0-g-0 waits until its base gang, app-0, has nodes."
    gated = (await ns.pods())["app-0-g-1-w-0"]["metadata"]["name"]
    assert await ns.explained(gated, "NoCapacity", "WaitingForBaseGang") == [root, effect]
    screen = (await ns.grove("explain", "pcsg/app-0-g")).stdout.splitlines()
    assert screen[:3] == [root, "", "What to do:"]


async def test_a_missing_queue_even_once_the_set_names_another(ns):
    # The sandbox's stand-in for KAI would bind any pod that fits.
    await stage(ns, "Unschedulable", on_kai(clique("w", podSpec=gpus(9)), queue="typo"))
    await ns.patch(kinds.SET, "app", {"metadata": {"labels": {kai.QUEUE_KEY: "default-queue"}}})

    root, verdict = await ns.explained("app", "QueueUnusable", "NoCapacity")

    assert root.startswith("KAI has no Queue 'typo'")
    assert "Insufficient nvidia.com/gpu" in verdict


async def test_a_missing_claim_template_whether_shared_or_a_pods_own(ns):
    claims = [{"name": "device", "resourceClaimTemplateName": "mine"}]
    own = pcs(clique("w", podSpec=pod_spec(resourceClaims=claims)), name="own")
    await stage(ns, "WriteFailed", pcs(clique("w"), **sharing(("ours", ALL))), own)

    (shared,) = await ns.explained("app", "ClaimTemplateMissing")
    (direct,) = await ns.explained("own", "ClaimTemplateMissing")

    assert f"ResourceClaimTemplate {ns.name}/ours" in shared
    assert "needs ResourceClaimTemplate mine" in direct


async def test_a_quota_that_leaves_a_gang_short(ns):
    await ns.limit(pods="1")
    await stage(ns, "WriteFailed", pcs(clique("w", 2)))

    root, effect = await ns.explained("app", "QuotaExceeded", "WaitingForGang")

    assert "exceeded quota: cap" in root
    assert "app-0-w has 1 of the 2 pods that it needs" in effect


async def test_a_crash_loop_its_countdown_and_a_message_that_would_steer_the_terminal(ns):
    await ns.deploy(pcs(clique("a"), clique("b"), terminationDelay="1h"))
    pods = await ns.pods()

    await ns.crash(pods["app-0-a-0"])

    root, countdown = await ns.explained("app", "CrashLoop", "TerminationCountdown")
    assert root.endswith("is in a crash loop (exit code 1, 1 restart).")
    assert countdown.startswith(("In 59m", "In 58m"))
    assert "recreates all pods of set replica app-0" in countdown

    waiting = {"reason": "[red]Odd\x1b[2J", "message": "\x1b]0;x\x07[/bold]"}
    (container,) = pods["app-0-b-0"]["status"]["containerStatuses"]
    container |= {"ready": False, "state": {"waiting": waiting}}
    unready = [{"type": "Ready", "status": "False"}]
    await ns.set_pod_status(pods["app-0-b-0"], conditions=unready, containerStatuses=[container])
    assert "([red]Odd [2J): ]0;x [/bold]" in (await ns.grove("explain", "app")).stdout
    assert " [red]Odd [2J " in (await ns.grove("status")).stdout


async def test_events_are_read_for_few_pods_by_uid_and_only_if_the_user_may(ns, tmp_path):
    await stage(ns, "PodsNotReady", pcs(clique("w", 12, annotations={HOLD: ""})))
    creating = {"name": "main", "image": "model:1", "imageID": "", "ready": False}
    creating |= {"restartCount": 0, "state": {"waiting": {"reason": "ContainerCreating"}}}

    async def report(pod, uid, message):
        subject = {"kind": "Pod", "namespace": ns.name, "name": pod["metadata"]["name"], "uid": uid}
        event = {"involvedObject": subject, "reason": "FailedMount", "message": message}
        event["lastTimestamp"] = f"{datetime.now(UTC):%FT%TZ}"
        await ns.api(EVENT).create(
            event | {"metadata": {"namespace": ns.name, "generateName": "e"}}
        )

    async def held():
        pods = (await ns.pods()).values()
        assert ["containerStatuses" in pod["status"] for pod in pods] == [True] * 12
        return pods

    for pod in await eventually(held):
        unbuilt = [{"type": "PodReadyToStartContainers", "status": "False"}]
        await ns.set_pod_status(pod, conditions=unbuilt, containerStatuses=[creating])
        await report(pod, pod["metadata"]["uid"], 'secret "token" not found \x1b[2J[bold]')
        await report(pod, "of-an-earlier-pod", 'secret "stale" not found')
    config = await reader_kubeconfig(ns, tmp_path)

    async def explained(opening):
        result = await grove(f"--kubeconfig={config}", "explain", "app")
        assert opening in result.stdout
        return result

    await eventually(lambda: explained("11 more pods, 2 of them judged by status alone"))
    audit = Audit(ns.sandbox)
    named = await explained('secret "token" not found [2J[bold].')
    assert "events" not in named.stderr
    assert sum(":default" in e["user"]["username"] for e in audit.news('"events"')) == 10

    role = (ROOT / "manifests" / "reader-role.yaml").read_bytes()
    await ns.kubectl("apply", "--filename=-", stdin=role.replace(b"[events]", b"[services]"))
    unnamed = await eventually(lambda: explained("is still starting on node"))
    assert unnamed.stderr.count(f"warning: you may not list events in namespace '{ns.name}'") == 1


async def test_a_rollout_that_has_stalled_and_one_that_is_paused(ns):
    def web(**annotations):
        pace = {"progressDeadline": "1s"}
        return pcs(clique("web", 2, minAvailable=1, annotations=annotations, pace=pace))

    await ns.deploy(web())
    await stage(ns, "ProgressDeadlineExceeded", web(**{HOLD: ""}))

    _, stall = await ns.explained("app", "Starting", "RolloutStalled")
    assert stall.startswith("The update to revision 2 has stalled, with 1 pod still on an earlier")
    failed = (await ns.grove("rollout", "status", "app")).complaint()
    assert "cannot go on: the update of PodClique app-0-web has made no progress" in failed

    await ns.grove("rollout", "pause", "app")
    await ns.progress("app", "PodsNotReady")
    await ns.explained("app", "Starting", "RolloutPaused")


async def test_no_operator_whether_work_is_left_undone_or_only_the_lease_tells(ns, operator):
    await ns.deploy(pcs(clique("w"), name="idle"))
    await operator.unregister()
    operator.kill()
    for namespace in (chart.HOME, "default"):  # Other tests run operators outside the cluster.
        await remove_lease(ns.sandbox, namespace)
    await ns.apply(pcs(clique("w"), name="new"))
    (undone,) = await ns.explained("new", "NoOperator")
    await ns.explained("idle")

    spec = {"renewTime": f"{datetime.now(UTC):%FT%T.%fZ}", "leaseDurationSeconds": 1}
    lease = {"name": chart.LEASE_NAME, "namespace": ns.name}
    await ns.api(LEASES).create({"metadata": lease, "spec": spec})
    try:
        (lapsed,) = await ns.explained("idle", "NoOperator")
    finally:
        await ns.delete(LEASES, lease["name"])

    assert undone == "No operator is running, or it is far behind: the set is untouched."
    assert lapsed.startswith(f"No operator is running: the Lease {ns.name}/")


async def test_the_events_of_an_unbound_claim_are_quoted(ns):
    spec = {"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}}
    claim = {"apiVersion": "v1", "kind": "PersistentVolumeClaim", "metadata": {"name": "weights"}}
    await ns.submit(claim | {"spec": spec | {"storageClassName": "absent"}})
    volumes = [{"name": "v", "persistentVolumeClaim": {"claimName": "weights"}}]
    await ns.apply(pcs(clique("w", podSpec=pod_spec(volumes=volumes))))

    async def check():
        said = [cause["message"] for cause in (await ns.ask("explain", "app"))["causes"]]
        assert any('storageclass.storage.k8s.io "absent" not found' in each for each in said)

    await eventually(check)
