"""For each kind of update and role edit, `grove diff` against the operator on a control plane."""

import asyncio
import itertools
import json
from collections import Counter

import pytest
import yaml

from grove.api import kinds, labels
from grove.runtime.client import Request
from tests.support.commands import grove
from tests.support.manifests import (
    EXPLICIT,
    ROOT,
    binding,
    clique,
    dump,
    gpus,
    group,
    pack,
    pcs,
    pod_spec,
)
from tests.support.namespace import tags, uids
from tests.support.placing import cluster_wide
from tests.support.waiting import eventually

pytestmark = [pytest.mark.usefixtures("operator"), pytest.mark.operator(webhooks=True)]

NO_DIP = {"maxSurge": 1, "maxUnavailable": 0}
ALL_COMPONENTS = {"type": "Coherent", "updateScope": "AllComponents"}


def serving(tag="1", pace=None, *, web=None, g=None, cliques=(), groups=(), **fields):
    return pcs(
        clique("web", 2, image=f"m:{tag}", pace=pace, **{"minAvailable": 1} | (web or {})),
        clique("w", image=f"m:{tag}"),
        *cliques,
        groups=[group("g", "w", replicas=2, rollingUpdate=pace) | (g or {}), *groups],
        cliqueStartupType=EXPLICIT,
        **fields,
    )


async def forecast_of(ns, manifest):
    (outcome,) = (await ns.ask("diff", "-", stdin=dump(manifest)))["sets"]
    assert outcome["result"] == "Changed", outcome["problems"]
    return outcome["forecast"]


def revisions_serving(pods):
    """The components that have a ready pod, for each routing revision."""
    found = {}
    for pod in pods:
        token = pod.metadata.labels[labels.ROUTING_REVISION]
        found.setdefault(token, set()).add(pod.spec.hostname.split("-")[2])
    return list(found.values())


async def carried_out_as_predicted(ns, manifest):
    """Returns the forecast, and the pods that were ready after each change of a pod."""
    forecast, before = await forecast_of(ns, manifest), uids(await ns.pods())
    async with ns.watching_pods(list) as seen:
        await ns.submit(manifest)
        result = await ns.grove("rollout", "status", "app", "--timeout=2m")
        assert result.code == 0, result.stderr
        after = uids(await ns.pods())
        final = set(after.values())
        await eventually(
            lambda: before == after or any({p.metadata.uid for p in s} == final for s in seen[-1:])
        )

    def predicted(*actions):
        steps = (step for step in forecast["steps"] if step["action"] in actions)
        return [(pod, step["step"]) for step in steps for pod in step["pods"]]

    states = [set(before.values()), *({pod.metadata.uid for pod in pods} for pods in seen)]
    hostnames = {uid: hostname for hostname, uid in before.items()}
    hostnames |= {pod.metadata.uid: pod.spec.hostname for pods in seen for pod in pods}
    created = Counter(name for uid, name in hostnames.items() if uid not in states[0])
    pairs = itertools.pairwise(states)
    went = [hostnames[uid] for old, new in pairs for uid in old - new]
    going = predicted("delete", "restart")
    assert created == Counter(pod for pod, _ in predicted("create", "restart"))
    assert Counter(went) == Counter(pod for pod, _ in going)
    for component in {name.split("-")[2] for name in went}:
        order = [dict(going)[name] for name in went if name.split("-")[2] == component]
        assert order == sorted(order)
    for low in forecast["lowestAvailability"]["components"]:
        own = ({hostnames[uid] for uid in state} for state in states)
        units = (
            {n.split("-")[3] for n in names if n.split("-")[2] == low["name"]} for names in own
        )
        assert min(map(len, units)) == low["available"]
    return forecast, seen


def amounts(forecast):
    return Counter(step["action"] for step in forecast["steps"] for _ in step["pods"])


async def test_surge_percentages_partitions_and_all_components(ns):
    await ns.submit(serving())
    await ns.progress("app", "Complete")
    whole = {"maxSurge": "100%", "maxUnavailable": "0%"}

    canary, _ = await carried_out_as_predicted(ns, serving("2", {"partition": 1}))
    assert (amounts(canary), len(canary["notes"])) == ({"restart": 2}, 2)
    assert (await ns.ask("rollout", "status", "app"))["heldPods"] == 2
    assert sorted(tags(await ns.pods())) == ["1", "1", "2", "2"]

    for manifest in (serving("3", NO_DIP), serving("4", whole)):
        surge, _ = await carried_out_as_predicted(ns, manifest)
        assert amounts(surge) == {"create": 4, "delete": 4}

    edit = serving("4", NO_DIP, strategy=ALL_COMPONENTS, web={"podSpec": pod_spec("m:5")})
    together, seen = await carried_out_as_predicted(ns, edit)
    assert amounts(together) == {"create": 4, "delete": 4}
    assert together["wholeRevision"]["atEveryStep"] is True
    assert all({"web", "g"} in revisions_serving(pods) for pods in seen)


async def test_role_edits(ns):
    await ns.submit(serving())
    await ns.progress("app", "Complete")
    added = {"cliques": [clique("cache"), clique("e")], "groups": [group("h", "e", replicas=2)]}
    members = {"cliques": [clique("x")], "g": {"cliqueNames": ["w", "x"]}}
    minimums = {"web": {"minAvailable": 2}, "g": members["g"] | {"minAvailable": 2}}
    order = {"web": {"minAvailable": 2, "startsAfter": ["w"]}}

    for edit, expected in [
        (added, {"create": 3}),
        ({}, {"delete": 3}),
        (members, {"restart": 2, "create": 2}),
        (members | minimums, {}),
        (members | minimums | order, {}),
    ]:
        forecast, _ = await carried_out_as_predicted(ns, serving(**edit))
        assert amounts(forecast) == expected

    web = (await ns.get(kinds.CLIQUE, "app-0-web"))["spec"]
    assert (web["minAvailable"], len(web["startsAfter"])) == (2, 2)
    assert (await ns.grove("rollout", "undo", "app", "--to-revision=2")).code == 0
    await ns.progress("app", "Complete")
    assert {name.split("-")[2] for name in await ns.pods()} == {"web", "g", "cache", "h"}


@pytest.mark.usefixtures("_free_nodes")
async def test_whether_an_extra_pod_fits_is_told_or_said_to_be_unknown(ns, tmp_path):
    def engine(tag, nodes):
        hosts = {"key": "kubernetes.io/hostname", "operator": "In", "values": nodes}
        terms = {"nodeSelectorTerms": [{"matchExpressions": [hosts]}]}
        affinity = {"nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": terms}}
        spec = gpus(8) | {"affinity": affinity}
        spec["containers"][0]["image"] = f"m:{tag}"
        return pcs(clique("w", podSpec=spec, pace=NO_DIP))

    nodes = sorted(node["metadata"]["name"] for node in (await ns.api(kinds.NODE).list()).items)
    await ns.submit(engine("1", nodes[:1]))
    await ns.progress("app", "Complete")
    cramped, roomy = engine("2", nodes[:1]), engine("3", nodes[:2])
    reader = await reader_kubeconfig(ns, tmp_path)

    async def as_reader():
        result = await grove(f"--kubeconfig={reader}", "diff", "-", stdin=dump(roomy))
        return result.code == 1 and result

    blind, forecast = await asyncio.gather(eventually(as_reader), forecast_of(ns, cramped))
    assert (
        "At its peak the set needs 8 more nvidia.com/gpu than it has now.\n"
        "Whether that fits the cluster is unknown: you may not list nodes across the cluster, "
        "and you may not list pods across the cluster.\n"
    ) in blind.stdout
    (lack,) = forecast["fit"]["lacks"]
    assert (forecast["fit"]["fits"], lack["consequence"]) == (False, "Waits")
    before = await ns.pods()
    await ns.submit(cramped)
    await ns.explained("app", "NoCapacity", "UpdateLacksRoom")
    assert uids(before).items() <= uids(await ns.pods()).items()

    await ns.submit(engine("1", nodes[:1]))
    await ns.progress("app", "Complete")
    await ns.has_exactly(kinds.POD, [pod["metadata"]["name"] for pod in before.values()])
    forecast, _ = await carried_out_as_predicted(ns, roomy)
    assert (forecast["extraDevices"], forecast["fit"]["fits"]) == ({"nvidia.com/gpu": 8}, True)


async def reader_kubeconfig(ns, folder):
    """Of an account that has only the documented role."""
    role = (ROOT / "manifests" / "reader-role.yaml").read_bytes()
    await ns.kubectl("apply", "--filename=-", stdin=role)
    binding = "--role=grove-reader", f"--serviceaccount={ns.name}:default"
    await ns.kubectl("create", "rolebinding", "reader", *binding)
    path = f"/api/v1/namespaces/{ns.name}/serviceaccounts/default/token"
    answer = await ns.sandbox.client.call(Request("POST", path, body=b'{"spec": {}}'))
    config = yaml.safe_load(ns.sandbox.kubeconfig.read_text())
    config["users"][0]["user"] = {"token": json.loads(answer)["status"]["token"]}
    config["contexts"][0]["context"]["namespace"] = ns.name
    (folder / "config").write_text(yaml.safe_dump(config))
    return folder / "config"


@pytest.mark.operator(webhooks=True, config={"topologyAwareScheduling": {"enabled": True}})
async def test_a_constraint_may_be_changed_once_its_binding_is_deleted(ns):
    async with cluster_wide(ns, kinds.BINDING, binding(ns.name)):
        await ns.deploy(pcs(clique("a"), **pack("rack", name=ns.name)))
    await ns.progress("app", "TopologyLevelMissing", "change or remove the constraints")

    async with cluster_wide(ns, kinds.BINDING, binding(other := f"{ns.name}-2")):
        await forecast_of(ns, pcs(clique("a"), **pack("zone", name=other)))
