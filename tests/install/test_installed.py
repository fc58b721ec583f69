"""The chart in a sandbox of its own: helm, two replicas, and what can befall them."""

import asyncio
import base64
import itertools
import json
import signal
import time
from datetime import UTC, datetime, timedelta

import pytest
import yaml

from grove import __version__
from grove.api import kinds, labels
from grove.runtime import errors
from grove.runtime.api import Api, Selector
from grove.runtime.client import Client, Limits
from grove.runtime.credentials import POD_ACCOUNT, Credentials
from grove.runtime.election import LEASES
from grove.runtime.objects import Key
from grove.sandbox.cluster import open_sandbox
from grove.webhooks.certs import pki
from grove.webhooks.configurations import DEFAULTING, EVICTIONS, MUTATING, VALIDATING, VALIDATION
from tests.support import chart, monitoring
from tests.support.audit import Audit
from tests.support.drains import (
    evict,
    eviction_webhooks,
    fails_closed_for,
    lowest,
    watching_units,
)
from tests.support.installation import open_installation, streaming
from tests.support.manifests import EXPLICIT, HOST, budget, clique, gpus, group, pcs, pod_spec
from tests.support.metrics import Scrape
from tests.support.namespace import Namespace, uids
from tests.support.operator import new_token
from tests.support.placing import vacate
from tests.support.proxy import kubeconfig_for
from tests.support.waiting import eventually

pytestmark = pytest.mark.control_plane

ELECTION = {"leaseDuration": "7s", "renewDeadline": "5s", "retryPeriod": "1s"}
VALUES = {"config": {"leaderElection": ELECTION}}
HOSTS = pki.service_names("grove-operator", chart.HOME, "cluster.local")
ORDERED = pcs(clique("a") | budget(0), clique("b", startsAfter=["a"]), cliqueStartupType=EXPLICIT)
PROTECTED = pcs(clique("w") | budget(0))
_numbers = itertools.count()


@pytest.fixture(scope="module")
async def installation():
    async with open_sandbox(node_count=2) as sandbox, open_installation(sandbox) as installation:
        yield installation


@pytest.fixture
async def ns(installation):
    yield await Namespace.create(installation.sandbox, f"test-{next(_numbers)}")
    assert installation.audit.new_denials() == []
    logs = (entry for pod in installation.pods if pod.process for entry in pod.log())
    assert [entry for entry in logs if entry["level"] == "error"] == []


@pytest.fixture
async def replicas(installation):
    """The leader and the standby."""
    if installation.values != VALUES:
        await installation.deploy("upgrade" if installation.values else "install", VALUES)
    return await installation.settled()


async def lease_of(installation):
    return (await installation.home.get(LEASES, chart.LEASE_NAME))["spec"]


def identity_of(pod):
    return next(entry["identity"] for entry in pod.log() if entry["msg"] == "Elected")


async def test_an_install_brings_the_crds_and_two_ready_replicas_on_two_nodes(installation, ns):
    if installation.values:
        await installation.uninstall()
    await ns.kubectl("delete", "crd", "--all")

    installed = await installation.deploy("install", VALUES)

    assert installed.stderr == ""  # It would have any warning about Pod Security.
    placed = await installation.home.list(kinds.POD)
    assert len({pod["spec"]["nodeName"] for pod in placed.values()}) == 2
    assert [e for pod in installation.pods for e in pod.log() if e["level"] != "info"] == []
    assert len({await pod.certificate() for pod in installation.pods}) == 1
    assert "is invalid" in await ns.submit(pcs())


async def test_no_rotation_fails_a_request(installation, replicas, ns):
    first = await installation.secret()
    key = pki.new_key()
    aged = pki.new_authority(key, datetime.now(UTC) - timedelta(days=3600))

    async with streaming(ns) as stream:
        await installation.store({"tls.crt": b"", "tls.key": b""})
        second = await installation.rotated(first)
        assert second["ca.crt"] == first["ca.crt"]

        await installation.store({"ca.crt": pki.pem([aged]), "ca.key": pki.key_pem(key)})
        third = await installation.rotated(second)
        await stream.goes_on()

        await installation.home.delete(kinds.SECRET, chart.SECRET_NAME)
        fourth = await installation.rotated(third)

    assert stream.failures == []
    assert len({each["ca.key"] for each in (second, third, fourth)} - {pki.key_pem(key)}) == 3
    assert [pod.exit_code for pod in replicas] == [None, None]
    # The operator made the Secret, and helm must not stumble over that.
    rendering = VALUES | {"webhookServerSecret": {"enabled": True}}
    await installation.helm("upgrade", "grove", chart.CHART, values=rendering)
    assert await installation.secret() == fourth


async def test_a_tool_that_heals_drift_finds_none(installation, replicas, ns):
    await ns.deploy(PROTECTED)
    await fails_closed_for(ns, "app")
    rendered = await chart.render(installation.with_held_pods(VALUES))
    desired = json.dumps({"apiVersion": "v1", "kind": "List", "items": list(rendered.values())})

    flags = "--server-side", "--force-conflicts", "--field-manager=gitops", "--filename=-"
    assert await installation.sandbox.kubectl("diff", *flags, stdin=desired.encode()) == ""
    await ns.clear()


async def test_evictions_at_one_moment_through_both_replicas_keep_to_the_budget(replicas, ns):
    """Five groups run 20 rounds each. Their pods fit only one node, so no substitute starts."""
    pinned = pod_spec(nodeSelector={HOST: "rack0-node0"})
    groups = [group("g", "w", replicas=3, **budget(1))]
    sizes = {f"app-{number}-g": 2 for number in range(5)}
    await ns.deploy(pcs(clique("w", 2, podSpec=pinned), replicas=len(sizes), groups=groups))
    await fails_closed_for(ns, "app")

    async def evict_everything(name, client):
        """Returns the instances that have lost a pod, once the group is whole before that."""

        async def ready_pods():
            listed = await ns.list(kinds.POD, labels=Selector({labels.GROUP: name}))
            ready = {n: pod["metadata"] for n, pod in listed.items() if is_serving(pod)}
            assert len(ready) == 6
            return ready

        pods = await eventually(ready_pods)
        answers = await asyncio.gather(*(evict(ns, pod, client=client) for pod in pods))
        assert {answer.code for answer in answers if answer} <= {404, 429}
        gone = (pods[pod] for pod, answer in zip(pods, answers, strict=True) if answer is None)
        return {metadata["labels"][labels.GROUP_REPLICA] for metadata in gone}

    async def run_rounds(name):
        async with Client(Credentials(ns.sandbox.kubeconfig), "test") as client:
            for _ in range(20):
                # A replica whose cache lags may refuse all, and such a round does not count.
                async def takes_one():
                    return await evict_everything(name, client) or False

                assert len(await eventually(takes_one)) == 1

    async with watching_units(ns, sizes) as counts:
        await asyncio.gather(*map(run_rounds, sizes))

    assert lowest(counts) == dict.fromkeys(sizes, 2)
    for scrape in [await Scrape.of(pod) for pod in replicas]:
        assert scrape("grove_evictions_refused_total", namespace=ns.name, reason="Budget") >= 50
    await vacate(ns)


def is_serving(pod):
    return pod["status"]["phase"] == "Running" and "deletionTimestamp" not in pod["metadata"]


async def test_a_blanked_bundle_is_written_again(installation, replicas, ns):
    for hook in (DEFAULTING, VALIDATION):
        blank = [{"op": "remove", "path": "/webhooks/0/clientConfig/caBundle"}]
        target = f"{hook.kind.kind}/{hook.configuration}"
        await ns.kubectl("patch", target, "--type=json", f"--patch={json.dumps(blank)}")

    async def restored():
        assert await installation.bundles() == {(await installation.secret())["ca.crt"]}
        assert "created" in await ns.submit(pcs(clique("w")))

    await eventually(restored)


@pytest.mark.parametrize("number", [signal.SIGKILL, signal.SIGTERM], ids=lambda n: n.name)
async def test_the_standby_takes_over(installation, replicas, ns, number):
    leader, standby = replicas
    await ns.deploy(pcs(clique("w", 2)))
    before, pods = await lease_of(installation), await ns.pods()
    assert before["holderIdentity"] == identity_of(leader)

    async with streaming(ns) as stream:
        leader.signal(number)
        await eventually(lambda: leader.exit_code is not None)
        await stream.goes_on()
        await eventually(lambda: standby.said("Started"))

    after = await lease_of(installation)
    assert after["holderIdentity"] == identity_of(standby)
    assert after["leaseTransitions"] == before["leaseTransitions"] + 1
    if number == signal.SIGTERM:
        assert (leader.exit_code, leader.said("Released the Lease")) == (0, True)
        assert stream.failures == []
    await ns.delete(kinds.POD, pods["app-0-w-1"]["metadata"]["name"])

    async def replaced():
        now = uids(await ns.pods())
        assert [now.get(name) == uid for name, uid in sorted(uids(pods).items())] == [True, False]
        assert "app-0-w-1" in now

    await eventually(replaced)


async def test_a_leader_that_was_frozen_past_its_lease_starts_no_write(installation, replicas, ns):
    leader, standby = replicas
    await ns.apply(pcs(clique("w", 40, minAvailable=1)))
    async with asyncio.timeout(60):
        while not ns.pod_writes("create"):
            await asyncio.sleep(0.005)
    leader.signal(signal.SIGSTOP)
    assert len(ns.pod_writes("create")) < 40, "it was to be caught in the middle of its writes"
    await eventually(lambda: standby.said("Started"))
    await ns.progress("app", "Complete")
    audit, witness = Audit(installation.sandbox), Audit(installation.sandbox)

    leader.signal(signal.SIGCONT)
    await eventually(lambda: leader.exit_code is not None)

    assert leader.exit_code == 6
    await eventually(lambda: witness.new_writes(standby.name) != [])  # The log names the pod.
    # Only writes that had passed the fence may still arrive, and each of them held a write slot.
    late = audit.new_writes(leader.name)
    renewals = [entry for entry in late if entry["objectRef"]["resource"] == "leases"]
    assert len(late) - len(renewals) <= Limits().concurrent_writes
    assert [entry for entry in renewals if entry["responseStatus"]["code"] < 300] == []

    async def has_no_extra_pod():
        assert len(await ns.pods()) == 40

    await eventually(has_no_extra_pod)
    await ns.clear()


async def test_a_leader_whose_lease_is_taken_says_so_and_exits(installation, replicas, ns):
    leader, _ = replicas
    taken = {"spec": {"holderIdentity": "go-grove", "leaseDurationSeconds": 3600}}

    await installation.home.patch(LEASES, chart.LEASE_NAME, taken)

    await eventually(lambda: leader.exit_code is not None)
    last_line = leader.process.log.read_text().splitlines()[-1]
    assert (leader.exit_code, last_line.endswith("is now held by go-grove")) == (6, True)
    assert (await lease_of(installation))["holderIdentity"] == "go-grove"
    await installation.home.patch(LEASES, chart.LEASE_NAME, {"spec": {"holderIdentity": ""}})


async def test_a_token_is_replaced_without_a_restart(installation, replicas, ns, tmp_path):
    sandbox, home = installation.sandbox, installation.home
    leader, standby = replicas
    anchor = await home.apply({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "a"}})
    bound = {"apiVersion": "v1", "kind": "Secret", "name": "a", "uid": anchor["metadata"]["uid"]}
    mortal = await new_token(sandbox, boundObjectRef=bound)
    standby.signal(signal.SIGKILL)
    standby.write(POD_ACCOUNT / "token", mortal.encode())
    await eventually(lambda: standby.exit_code is not None)
    await installation.settled()
    process = standby.process

    await standby.mount_volumes()
    await home.delete(kinds.SECRET, "a")
    cluster = yaml.safe_load(sandbox.kubeconfig.read_text())["clusters"][0]["cluster"]
    file = kubeconfig_for(tmp_path / "k", user={"token": mortal}, **cluster)
    async with Client(Credentials(file), "test") as client:

        async def is_void():
            try:
                await Api(client, kinds.SET, dict).latest_version()
            except errors.ApiError as error:
                return error.code == 401
            return False

        await eventually(is_void)
    leader.signal(signal.SIGTERM)

    await ns.deploy(pcs(clique("w")))
    assert (standby.process, standby.exit_code, standby.said("Started")) == (process, None, True)


async def test_a_scrape_says_what_happened_and_has_all_that_the_alerts_and_dashboard_use(
    replicas, ns, tmp_path
):
    leader, standby = replicas
    before, app = await Scrape.of(leader), {"namespace": ns.name, "podcliqueset": "app"}
    await ns.deploy(pcs(clique("w"), terminationDelay="1s"))
    await ns.deploy(pcs(clique("w", image="model:2"), terminationDelay="1s"))
    await ns.crash((await ns.pods())["app-0-w-0"])
    await ns.event("PodCliqueSetReplicaDeleteSuccessful")
    await ns.progress("app", "Complete")
    await ns.apply(pcs(clique("w", podSpec=gpus(9)), name="big"))
    await ns.progress("big", "Unschedulable")

    async def check():
        scrape = await Scrape.of(leader)
        big = app | {"podcliqueset": "big"}
        assert scrape("grove_podgangs", **app, phase="Running", reason="PodGangReady") == 1
        assert scrape("grove_podgangs", **big, phase="Pending", reason="PodGangNotScheduled") == 1
        for type_ in ("Progressing", "Ready"):
            waiting = {"condition": type_, "reason": "Unschedulable"}
            assert scrape("grove_podcliqueset_condition", **big, **waiting) == 1
        assert scrape("grove_podcliqueset_replicas", **big, state="available") == 0
        units = (scrape("grove_podcliqueset_units", **big, state=s) for s in ("desired", "serving"))
        assert list(units) == [1, 0]
        return scrape

    scrape = await eventually(check)
    assert scrape("grove_gang_terminations_total", **app, cause="breach") == 1
    assert scrape("grove_gang_terminations_total", **app, cause="pod_failure") == 0
    assert [scrape("grove_rollouts_total", **app, event=e) for e in ("started", "ended")] == [1, 1]
    for histogram in ("podgang_time_to_scheduled", "podgang_time_to_ready", "rollout_duration"):
        count = f"grove_{histogram}_seconds_count"
        assert scrape(count) == before(count) + 1
    assert scrape("controller_runtime_reconcile_total", controller="podclique", result="success")
    assert scrape("rest_client_requests_total", code="201", method="POST")
    assert scrape("leader_election_master_status", name=chart.LEASE_NAME) == 1

    idle = await Scrape.of(standby)
    assert (idle("leader_election_master_status"), idle("grove_podgangs")) == (0, None)
    assert idle("workqueue_depth", controller="podclique") is None
    requests = "controller_runtime_webhook_requests_total"
    assert sum(each(requests, webhook=VALIDATION.path, code="200") for each in (scrape, idle)) >= 3

    # One of the two pods finds a substitute on the other node, and the other cannot.
    pinned = clique("stuck", podSpec=pod_spec(nodeSelector={HOST: "rack0-node0"}))
    await ns.deploy(pcs(clique("free") | budget(0), pinned | budget(0), name="drained"))
    await fails_closed_for(ns, "drained")
    began = int(time.time())  # The record has whole seconds.
    pods, drained = await ns.pods(), app | {"podcliqueset": "drained"}
    for hostname in ("drained-0-free-0", "drained-0-stuck-0"):
        assert (await evict(ns, pods[hostname]["metadata"]["name"])).code == 429

    async def has_moved_one():
        scrape = await Scrape.of(leader)
        assert scrape("grove_moves_total", **drained, cause="eviction") == 1
        assert 0 < (scrape("grove_eviction_wait_seconds", **drained) or 0) <= time.time() - began
        return scrape

    scrape = await eventually(has_moved_one)
    scrape.samples += (await Scrape.of(standby)).samples  # Either may have refused.
    assert scrape("grove_evictions_refused_total", **drained) == 2
    assert scrape("grove_moves_total", **drained) == 1
    assert scrape("grove_eviction_wait_seconds", **app) is None
    assert monitoring.missing_from(scrape) == []
    assert await monitoring.refused_by_prometheus(tmp_path) == []


async def test_upgrade_rollback_and_uninstall_restart_no_workload(installation, replicas, ns):
    async def has_no_certificate():
        return chart.SECRET_NAME not in await installation.home.list(kinds.SECRET)

    sandbox, crds = installation.sandbox, ns.api(kinds.CRD)
    await ns.deploy(ORDERED)
    workload = await ns.pods()
    assert (
        workload["app-0-b-0"]["spec"]["initContainers"][0]["image"]
        == f"grove-operator:{__version__}"
    )

    await fails_closed_for(ns, "app")
    guard = await ns.api(VALIDATING).get(Key("", EVICTIONS.configuration))
    gangs = await crds.get(Key("", kinds.GANG.resource))
    older = json.loads(json.dumps(gangs["spec"]).replace("placementScore", "formerScore"))
    await crds.patch(Key("", kinds.GANG.resource), {"spec": older})
    async with streaming(ns) as stream:
        newer = {"image": {"tag": "next"}}
        await installation.deploy("upgrade", VALUES | newer)
        await eventually(lambda: [pod.exit_code for pod in replicas] == [0, 0])

    assert stream.failures == []
    assert (await crds.get(Key("", kinds.GANG.resource)))["spec"] == gangs["spec"]
    await installation.helm("rollback", "grove")
    await installation.settled()
    # The generation would show it if Helm had removed the operator's additions for a moment.
    kept = await ns.api(VALIDATING).get(Key("", EVICTIONS.configuration))
    assert kept["metadata"]["generation"] == guard["metadata"]["generation"]
    other_lease = {"config": {"leaderElection": {"resourceName": "other"}}}
    planned = "upgrade", "grove", chart.CHART, "--dry-run=server"
    assert "type: Recreate" in (await installation.helm(*planned, values=other_lease)).stdout
    await installation.uninstall()

    assert uids(workload).items() <= uids(await ns.pods()).items()
    kinds_of_the_chart = ",".join({kind for kind, _ in await chart.render()})
    assert await sandbox.kubectl("get", kinds_of_the_chart, "-A", "-l", "release=grove") == ""
    await eventually(has_no_certificate)


async def test_with_manual_certificates_it_follows_the_files_and_writes_no_bundle(installation, ns):
    def issued():
        return pki.renew(authority.data | {"tls.crt": b""}, HOSTS, datetime.now(UTC)).data

    if installation.values:
        await installation.uninstall()
    authority = pki.renew({}, HOSTS, datetime.now(UTC))
    await installation.home.kubectl("delete", "secret", chart.SECRET_NAME, "--ignore-not-found")
    secret = {"apiVersion": "v1", "kind": "Secret", "metadata": {"name": chart.SECRET_NAME}}
    await installation.home.apply(secret)
    await installation.store(issued())
    folder = str(installation.sandbox.folder / "mounted")
    values = {
        "replicaCount": 1,
        "config": {
            "server": {"webhooks": {"certProvisionMode": "manual", "serverCertDir": folder}}
        },
        "webhooks": {"caBundle": base64.b64encode(authority.data["ca.crt"]).decode()},
    }
    audit = Audit(installation.sandbox)
    await installation.deploy("install", values)
    (pod,), first = installation.pods, await installation.secret()

    async with streaming(ns) as stream:
        await installation.store(issued())
        await pod.mount_volumes()
        await installation.rotated(first)

    assert stream.failures == []
    await ns.deploy(PROTECTED)
    await fails_closed_for(ns, "app")
    protected = (await ns.pods())["app-0-w-0"]["metadata"]["name"]
    assert (await evict(ns, protected, dryRun=["All"])).code == 429
    own, added = await eviction_webhooks(ns)
    assert added["clientConfig"] == own["clientConfig"]
    assert await installation.bundles() == {authority.data["ca.crt"]}
    targets = (entry["objectRef"] for entry in audit.news("objectRef"))
    guarded = "secrets", MUTATING.plural, VALIDATING.plural
    touched = {target["name"] for target in targets if target["resource"] in guarded}
    assert touched == {EVICTIONS.configuration}
