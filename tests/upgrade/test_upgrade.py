"""The working tree's operator and CRDs take over from those of the last release."""

import json

import pytest

from grove.api import kinds, kueue, labels
from grove.backends import volcano
from grove.backends.kai import objects as kai
from grove.backends.kai.preemptibility import FIELD
from grove.features.mnnvl import COMPUTE_DOMAIN
from grove.plan.core.pod_specs import REQUIRED
from grove.runtime.objects import Key
from grove.sandbox import stand_ins
from grove.sandbox.cluster import open_sandbox
from tests.support import release
from tests.support.audit import Audit
from tests.support.commands import grove, run
from tests.support.drains import evict, fails_closed_for
from tests.support.manifests import (
    ALL,
    EACH,
    LPX,
    ZONE,
    chat,
    claim_template,
    clique,
    disjoint,
    gpus,
    group,
    nvlink,
    on_kai,
    on_volcano,
    pack,
    pcs,
    pod_spec,
    sharing,
)
from tests.support.namespace import GENERATED, Namespace, tags, uids
from tests.support.operator import Operator
from tests.support.placing import CONFIG, lose
from tests.support.queues import local_queue
from tests.support.waiting import eventually

pytestmark = pytest.mark.control_plane

OPTIONS = {
    "config": CONFIG | {"scheduler": CONFIG["scheduler"] | {"allowDisjointSchedulers": True}},
    "webhooks": True,
}
MADE = (*GENERATED, kai.POD_GROUP, volcano.POD_GROUP, COMPUTE_DOMAIN, kinds.CLAIM)


def instances(**fields):
    return [group("g", "leader", "worker", replicas=2, **fields)]


def engine(tag="1", build=pcs, groups=None, **fields):
    cliques = clique("leader", image=f"m:{tag}"), clique("worker", 2, image=f"m:{tag}")
    return build(*cliques, groups=groups or instances(), **fields)


def paused(tag, *, is_paused=False):
    """A new instance never counts as ready for long enough, so the update stops after one."""
    pace = {} if tag != "3" else {"rollingUpdate": {"minReadySeconds": 3600}}
    strategy = {"paused": is_paused}
    return engine(tag, name="paused", groups=instances(**pace), strategy=strategy)


def resized(workers):
    return pcs(clique("leader"), clique("worker", workers), name="resized", groups=instances())


def without_lpus(tag):
    spec = pod_spec(f"m:{tag}", schedulerName=LPX)
    return pcs(clique("w", podSpec=spec), name="lpx")


def with_dra_gpus(tag):
    return pcs(
        clique("w", image=f"m:{tag}") | sharing(("gpu", EACH)),
        name="dra",
        resourceClaimTemplates=[claim_template("gpu")],
        metadata={"annotations": nvlink("x")},
    )


PEER = {"labelSelector": {"matchLabels": labels.of_set("near")}, "topologyKey": "kubernetes.io/os"}
NEAR = pod_spec(affinity={"podAffinity": {REQUIRED: [PEER]}})
BETA = engine(name="beta") | {"apiVersion": "grove.io/v1beta1"}
"""The release gives its members a `minAvailable` of 1."""
AT_REST = [
    chat(),
    engine(name="ranks", groups=instances(recoveryPolicy="RecreateOnPodFailure")),
    engine(name="coherent", strategy="Coherent"),
    engine(name="kai", build=on_kai, **pack("zone")),
    engine(name="volcano", build=on_volcano),
    engine(name="autoscaled", groups=instances(scaleConfig={"maxReplicas": 4})),
    disjoint(name="disjoint"),
    pcs(
        clique("w", 2, podSpec=gpus(1)),
        name="nvlink",
        groups=[group("g", "w", replicas=2) | pack("rack")],
        metadata={"annotations": nvlink("x", "group-replica")},
    ),
    pcs(
        clique("w", 2) | sharing(("gpu", EACH)),
        name="claims",
        resourceClaimTemplates=[claim_template("gpu")],
    ),
    pcs(
        clique("w"),
        name="shared",
        resourceClaimTemplates=[claim_template("gpu")],
        **sharing(("gpu", ALL)),
    ),
    pcs(clique("w", 2), name="lazy", strategy="OnDelete"),
    pcs(clique("w"), name="canary", replicas=2, strategy={"partition": 1}),
    pcs(clique("w"), name="restarted"),
    pcs(clique("web"), clique("w"), name="scaled", groups=[group("g", "w")]),
    engine(name="shifted"),
    resized(1),
    BETA,
    on_kai(clique("w"), name="unlimited", queue="unlimited"),
    on_kai(clique("w", 2, podSpec=NEAR), name="near", **pack("zone")),
    pcs(clique("w", 2), name="queued", metadata={"labels": {kueue.QUEUE_KEY: "team"}}),
    without_lpus("1"),
    with_dra_gpus("1"),
]


async def ask_the_release(ns, *arguments):
    flags = f"--kubeconfig={ns.sandbox.kubeconfig}", f"--namespace={ns.name}"
    result = await run(*release.command(*flags, *arguments))
    assert result.code == 0, result
    return result.stdout


async def create_queues(ns, with_default_queue):
    resources = {name: {"quota": -1} for name in ("gpu", "cpu", "memory")}
    queue = {"apiVersion": kai.QUEUE.api_version, "kind": kai.QUEUE.kind}
    queue |= {"metadata": {"name": "unlimited"}, "spec": {"resources": resources}}
    await ns.api(kai.QUEUE).create(queue)
    await ns.apply(local_queue("team"))
    await with_default_queue.apply(local_queue("default"))


async def use_every_feature(ns):
    for manifest in (*AT_REST, paused("1")):
        await ns.apply(manifest)
    for manifest in (*AT_REST, paused("1")):
        await ns.progress(manifest["metadata"]["name"], "Complete")

    await ns.kubectl("scale", "pcs/scaled", "--replicas=2")
    await ns.kubectl("scale", "pclq/scaled-0-web", "pcsg/scaled-0-g", "--replicas=3")
    await ns.kubectl("scale", "pclq/shifted-0-g-0-leader", "--replicas=2")
    await ns.apply(resized(2))
    await ask_the_release(ns, "rollout", "restart", "restarted")
    await ns.apply(pcs(clique("w", 2, image="m:2"), name="lazy", strategy="OnDelete"))
    await ns.apply(
        pcs(clique("w", image="m:2"), name="canary", replicas=2, strategy={"partition": 1})
    )
    recreated = await pods_of(ns, "ranks-0-g-1")
    await ns.crash(recreated["ranks-0-g-1-worker-0"])
    await ns.deploy(paused("2"))
    await ns.apply(paused("3"))
    await eventually(lambda: runs(ns, "paused", "333222"))
    await ns.apply(paused("3", is_paused=True))

    async def recovered():
        pods = await pods_of(ns, "ranks-0-g-1")
        return len(uids(pods).items() - uids(recreated).items()) == 3

    await eventually(recovered)
    await eventually(lambda: runs(ns, "canary", "12"))
    await come_to_rest(ns)


async def come_to_rest(ns):
    held_back = {"paused": "Updating", "lazy": "OutdatedPods", "canary": "OutdatedPods"}
    for name in await ns.list(kinds.SET):
        await ns.progress(name, held_back.get(name, "Complete"))
    await ns.says(kinds.SET, "paused", "UpdateInProgress", "True", "Paused")
    await ns.ready_pods(await ns.pods())


async def pods_of(ns, prefix):
    return {name: pod for name, pod in (await ns.pods()).items() if name.startswith(f"{prefix}-")}


async def runs(ns, name, expected):
    assert "".join(tags(await pods_of(ns, name))) == expected


async def selects(ns, kind, name, pods):
    assert len(await ns.selected_by(kind, name)) == pods


async def only_domains_are_guarded(ns):
    listings = [await ns.list(kind) for kind in (kinds.SET, kinds.GROUP, kinds.CLIQUE)]
    guarded = [n for each in listings for n, obj in each.items() if "finalizers" in obj["metadata"]]
    assert guarded == ["nvlink"]
    domains = (await ns.list(COMPUTE_DOMAIN)).values()
    owners = [[owner["kind"] for owner in each["metadata"]["ownerReferences"]] for each in domains]
    assert owners == [["PodCliqueSet", "Namespace"]] * 2
    assert all(labels.ACCEPTED in each["metadata"]["annotations"] for each in listings[0].values())


async def services_select_all_pods(ns):
    selectors = [each["spec"]["selector"] for each in (await ns.list(kinds.SERVICE)).values()]
    assert all(labels.PUBLISHED in selector for selector in selectors)
    for pod in (await ns.pods()).values():
        assert any(s.items() <= pod["metadata"]["labels"].items() for s in selectors)


async def objects(ns):
    """Terminating pods are left out, since the release may just have replaced some."""
    found = {kind: uids(await ns.list(kind)) for kind in MADE}
    return found | {kinds.POD: uids(await ns.pods())}


async def stop_serving(ns):
    await ns.deploy(pcs(clique("w"), groups=[group("g", "w")]))
    await ns.crash((await ns.pods())["app-0-g-0-w-0"])
    await ns.says(kinds.SET, "app", "Available", "False")
    return ns


async def a_replacement_is_queued(ns, queue):
    before = await ns.pods()
    assert await ns.list(kueue.WORKLOAD) == {}

    await lose(ns, "queued-0-w-1")

    pod = (await ns.replaced(before, ["queued-0-w-1"]))["queued-0-w-1"]
    ((name, workload),) = (await ns.list(kueue.WORKLOAD)).items()
    (pod_set,) = workload["spec"]["podSets"]
    assert (workload["spec"]["queueName"], pod_set["count"]) == (queue, 1)
    assert pod["metadata"]["annotations"]["kueue.x-k8s.io/workload"] == name


async def are_protected(ns, *expected, opted_out=()):
    specs = {name: each["spec"] for name, each in (await ns.list(kai.POD_GROUP)).items()}
    found = {name: spec[FIELD] for name, spec in specs.items() if FIELD in spec}
    protected = dict.fromkeys(expected, "non-preemptible")
    assert found == protected | dict.fromkeys(opted_out, "preemptible")


async def kai_gangs_are_protected_within_their_quota(ns):
    """A gang that has run preemptible may be beyond its quota, until KAI places it afresh."""
    await eventually(lambda: are_protected(ns, "unlimited-0"))
    assert (await ns.grove("rollout", "restart", "kai")).code == 0
    await eventually(lambda: are_protected(ns, "unlimited-0", "kai-0", "kai-0-g-0"))
    await ns.progress("kai", "Complete")


async def only_new_pods_get_a_request_or_a_zone(ns):
    before, lost = await ns.pods(), ["near-0-w-1", "volcano-0-g-0-worker-1"]
    await lose(ns, *lost)
    pods = await ns.replaced(before, lost)

    (term,) = pods[lost[0]]["spec"]["affinity"]["nodeAffinity"][REQUIRED]["nodeSelectorTerms"]
    assert [each["key"] for each in term["matchExpressions"]] == [ZONE]
    resources = [each[lost[1]]["spec"]["containers"][0]["resources"] for each in (before, pods)]
    assert resources == [{}, {"requests": {"cpu": "1m"}}]


async def edits_keep_the_scheduler_and_add_no_channel(ns):
    """The release's revisions have neither `fallbackSchedulers` nor `enrolsDraGpus`."""
    await ns.deploy(without_lpus("2"))
    await ns.deploy(with_dra_gpus("2"))

    pods = await ns.pods()
    assert tags({name: pods[name] for name in ("lpx-0-w-0", "dra-0-w-0")}) == ["2", "2"]
    assert pods["lpx-0-w-0"]["spec"]["schedulerName"] == LPX
    claims = pods["dra-0-w-0"]["spec"]["resourceClaims"]
    assert [claim["name"] for claim in claims] == ["dra-0-w-0-gpu"]


async def a_default_budget_protects_the_releases_pods(ns, operator):
    before, budget = await objects(ns), {"disruption": {"defaultBudget": {"maxUnavailable": 0}}}
    await operator.start(**OPTIONS | {"config": OPTIONS["config"] | budget})
    await fails_closed_for(ns, "coherent")
    await (await Namespace.create(ns.sandbox, "another")).run_a_canary()
    assert await objects(ns) == before

    pod = (await ns.pods())["coherent-0-g-0-worker-0"]
    assert (await evict(ns, pod["metadata"]["name"])).code == 429

    async def has_moved():
        assert {name.split("-")[3] for name in await pods_of(ns, "coherent")} == {"1", "2"}

    await eventually(has_moved)
    replaced = before[kinds.POD].items() - uids(await ns.pods()).items()
    assert {name.rsplit("-", 2)[0] for name, _ in replaced} == {"coherent-0-g-0"}


async def test_an_upgrade_restarts_no_pod_keeps_the_history_and_finishes_a_rollout(scheduler_crds):
    crds = [*stand_ins.definitions([kueue.PROFILE]), *scheduler_crds]
    crds = list({crd["metadata"]["name"]: crd for crd in crds}.values())
    async with open_sandbox(definitions=crds) as sandbox:
        ns, operator = await Namespace.create(sandbox, "upgraded"), Operator(sandbox)
        with_default_queue = await Namespace.create(sandbox, "team")
        await create_queues(ns, with_default_queue)
        await release.install_crds(sandbox)
        await operator.start(**OPTIONS, released=True)
        await with_default_queue.deploy(pcs(clique("w", 2), name="queued"))
        await use_every_feature(ns)
        outage = await stop_serving(await Namespace.create(sandbox, "outage"))
        operator.kill()
        before, unqueued = await objects(ns), await objects(with_default_queue)
        history = json.loads(
            await ask_the_release(ns, "rollout", "history", "paused", "--output=json")
        )
        assert len(history["revisions"]) == 3

        audit = Audit(sandbox)
        try:
            upgrade = await grove("crds", "--install", f"--kubeconfig={sandbox.kubeconfig}")
            assert upgrade.code == 0, upgrade
            await operator.start(**OPTIONS)
            await (await Namespace.create(sandbox, "bystander")).run_a_canary()
            await come_to_rest(ns)
            for name, reason in (("scaled", "Ready"), ("canary", "OutdatedPods")):
                await ns.says(kinds.SET, name, "Ready", "True", reason)
            await ns.says(kinds.SET, "paused", "Ready", "False", "UpdatePaused")
            await outage.says(kinds.SET, "app", "Degraded", "True", "NotServing")

            await eventually(lambda: only_domains_are_guarded(ns))
            await eventually(lambda: services_select_all_pods(ns))
            assert "podcliqueset.grove.io/beta" in await ns.submit(BETA)
            await ns.progress("beta", "Complete")
            assert (await objects(ns), await objects(with_default_queue)) == (before, unqueued)
            assert await ns.ask("rollout", "history", "paused") == history
            assert len(await pods_of(ns, "scaled")) == 8
            await eventually(lambda: selects(ns, kinds.SET, "scaled", 2))
            await eventually(lambda: selects(ns, kinds.GROUP, "autoscaled-0-g", 2))

            await ns.kubectl("scale", "pcsg/paused-0-g", "--replicas=3")
            await eventually(lambda: runs(ns, "paused", "333222222"))
            resumed = engine("3", name="paused", strategy={"paused": False})
            await ns.deploy(resumed)
            await runs(ns, "paused", "333333333")
            replaced = before[kinds.POD].items() - uids(await ns.pods()).items()
            assert {name.rsplit("-", 2)[0] for name, _ in replaced} == {"paused-0-g-1"}

            assert (await ns.grove("rollout", "undo", "paused")).code == 0
            await eventually(lambda: runs(ns, "paused", "222222222"))
            await ns.progress("paused", "Complete")

            await a_replacement_is_queued(ns, "team")
            await a_replacement_is_queued(with_default_queue, "default")
            await kai_gangs_are_protected_within_their_quota(ns)
            await only_new_pods_get_a_request_or_a_zone(ns)
            await edits_keep_the_scheduler_and_add_no_channel(ns)
            assert [entry for entry in operator.log() if entry["level"] == "error"] == []

            await a_default_budget_protects_the_releases_pods(ns, operator)
            assert [entry for entry in operator.log() if entry["level"] == "error"] == []
            assert audit.new_denials() == []
        finally:
            operator.kill()


async def test_running_gangs_in_the_only_queue_of_kai_are_protected_unless_they_opt_out(
    scheduler_crds,
):
    no_quota = {"resources": {name: {"quota": 0} for name in ("gpu", "cpu", "memory")}}
    opted_out = {"kai.scheduler/preemptibility": "preemptible"}
    async with open_sandbox(definitions=scheduler_crds) as sandbox:
        ns, operator = await Namespace.create(sandbox, "upgraded"), Operator(sandbox)
        await ns.api(kai.QUEUE).patch(Key("", "default-queue"), {"spec": no_quota})
        await release.install_crds(sandbox)

        try:
            await operator.start(**OPTIONS, released=True)
            await ns.deploy(on_kai(clique("w", 2), name="serving"))
            await ns.deploy(on_kai(clique("w", 2), name="batch", labels=opted_out))
            assert len(await ns.list(kai.POD_GROUP)) == 2
            await are_protected(ns, opted_out=["batch-0"])
            operator.kill()
            before = await objects(ns)

            upgrade = await grove("crds", "--install", f"--kubeconfig={sandbox.kubeconfig}")
            assert upgrade.code == 0, upgrade
            await operator.start(**OPTIONS)
            await (await Namespace.create(sandbox, "bystander")).run_a_canary()

            await eventually(lambda: are_protected(ns, "serving-0", opted_out=["batch-0"]))
            assert await objects(ns) == before
        finally:
            operator.kill()
