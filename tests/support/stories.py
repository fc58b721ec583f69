"""What must hold under every scheduler. `build` makes a set for one from cliques and fields.

These stories need a real kube-scheduler. tests/backends/test_every_backend.py has their rules.
"""

from grove.api import kinds
from grove.runtime.objects import Key
from grove.sandbox import nodes
from tests.support.manifests import clique, group, pod_spec
from tests.support.waiting import eventually


def serving(build, tag="1", delay="1h", **spec):
    return build(
        clique("web"),
        clique("solo", 2),
        clique("leader", podSpec=pod_spec(**spec)),
        clique("worker", 2, image=f"m:{tag}"),
        groups=[group("g", "leader", "worker", replicas=2)],
        terminationDelay=delay,
    )


async def workers_go_to_zero_and_return(ns, build):
    await ns.deploy(serving(build))
    before = await ns.pods()

    await ns.kubectl("scale", "pcsg/app-0-g", "pclq/app-0-solo", "--replicas=0")
    await ns.ready_pods(["app-0-web-0"])
    for kind, name in (kinds.GROUP, "app-0-g"), (kinds.CLIQUE, "app-0-solo"):
        await ns.progress(name, "Complete", kind=kind)
        await ns.says(kind, name, "MinAvailableBreached", "False")
    await ns.progress("app", "Complete")
    await ns.says(kinds.SET, "app", "Available", "True")

    await ns.kubectl("scale", "pcsg/app-0-g", "pclq/app-0-solo", "--replicas=2")
    await ns.replaced(before, before.keys() - {"app-0-web-0"})


async def a_dead_node_blocks_nothing(ns, build):
    """Pods stay terminating on it, through healing, an update and gang termination."""
    api, name = ns.api(kinds.NODE), f"doomed-{ns.name}"
    node = nodes.node(99)
    node["metadata"] = {"name": name, "labels": {"doomed": ns.name}}
    node["spec"] = {"taints": [{"key": "doomed", "effect": "NoSchedule"}]}
    uid = (await api.create(node))["metadata"]["uid"]
    there = {
        "weight": 100,
        "preference": {"matchExpressions": [{"key": "doomed", "operator": "Exists"}]},
    }
    drawn = {
        "terminationGracePeriodSeconds": 1,
        "tolerations": [{"key": "doomed"}],
        "affinity": {"nodeAffinity": {"preferredDuringSchedulingIgnoredDuringExecution": [there]}},
    }
    try:
        await ns.deploy(serving(build, **drawn))
        pods = await ns.pods()
        stuck = {pods[f"app-0-g-{j}-leader-0"]["metadata"]["name"] for j in range(2)}
        await api.patch(Key("", name), {"spec": {"unschedulable": True}})
        lost = {"status": {"conditions": [{"type": "Ready", "status": "Unknown"}]}}
        await api.patch(Key("", name), lost, subresource="status")
        await eventually(lambda: ns.sandbox.kubelet.is_dead(name))

        await ns.delete(kinds.POD, pods["app-0-g-0-leader-0"]["metadata"]["name"])
        pods = await ns.replaced(pods, ["app-0-g-0-leader-0"])
        await ns.deploy(serving(build, "2", **drawn))
        pods = await ns.replaced(pods, [each for each in pods if "-g-" in each])
        await ns.deploy(serving(build, "2", "1s", **drawn))
        await ns.crash(pods["app-0-web-0"])
        await ns.replaced(pods, pods)

        assert stuck <= (await ns.list(kinds.POD)).keys()
    finally:
        await ns.clear()
        await api.patch(Key("", name), {"status": node["status"]}, subresource="status")
        await ns.has_exactly(kinds.POD, [])
        await api.delete(Key("", name), uid=uid)
