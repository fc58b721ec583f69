"""`grove forecast` against what the real kubectl, kube-scheduler and operator then do."""

import asyncio
import json
from contextlib import asynccontextmanager

import pytest

from grove.api import kinds
from grove.plan.core.defaults import without_nulls
from grove.runtime.objects import Key
from grove.sandbox.nodes import HOLD
from tests.e2e.test_forecasts import reader_kubeconfig
from tests.support import chart
from tests.support.commands import grove
from tests.support.drains import drain, lowest, under_maintenance, watching_units
from tests.support.manifests import RACK, ROOT, budget, clique, pcs, pod_spec
from tests.support.namespace import Namespace, condition
from tests.support.node_forecasts import model
from tests.support.placing import CONFIG, NODES, occupy
from tests.support.waiting import eventually, running

pytestmark = [
    pytest.mark.usefixtures("operator", "_free_nodes"),
    pytest.mark.operator(webhooks=True, config=CONFIG),
]

SIZES = {"app-0-g": 2}


class Stage:
    """One set whose pods start only when the test lets them, as if they loaded a model."""

    def __init__(self, ns, operator):
        self.ns, self._config = ns, f"--config={operator.config_file}"

    async def deploy(self, manifest):
        for each in manifest["spec"]["template"]["cliques"]:
            each["annotations"] = {HOLD: "true"}
        await self.ns.apply(without_nulls(manifest))
        self.before = await self.complete()

    async def complete(self):
        async with running(self.start_pods()):
            await self.ns.progress("app", "Complete")
            return await eventually(self._all_ready)

    async def _all_ready(self):
        pods = await self.ns.pods()
        assert all(condition(pod, "Ready")["status"] == "True" for pod in pods.values())
        return pods

    async def start_pods(self):
        async def start():
            for pod in (await self.ns.pods()).values():
                if HOLD in pod["metadata"]["annotations"] and pod["spec"].get("nodeName"):
                    await self.ns.let_start(pod)
            return False

        await eventually(start)

    def nodes(self, *prefixes):
        return [p["spec"]["nodeName"] for h, p in self.before.items() if h.startswith(prefixes)]

    async def forecast(self, *arguments):
        result = await self.ns.grove("forecast", *arguments, self._config, "--output=json")
        assert result.stdout, result.stderr
        return result.code, json.loads(result.stdout)

    @asynccontextmanager
    async def holds(self, forecast):
        """Compares the forecast with the pods that the block replaces, and with a watch of pods."""
        moves = [move for component in forecast["components"] for move in component["moves"]]
        gone = {h: node for move in moves for h, node in move["from"]["pods"].items()}
        new = {h: node for move in moves for h, node in move["to"]["pods"].items()}
        ns, after = self.ns, {c["name"]: c["serving"]["after"] for c in forecast["components"]}
        maintenance = under_maintenance(ns.sandbox, *forecast["nodes"])
        async with maintenance, watching_units(ns, SIZES) as counts:
            yield
            async with running(self.start_pods()):
                final = {f"app-0-{name}": number for name, number in after.items()}
                await eventually(lambda: counts[-1:] == [final])
                pods = await eventually(self._all_ready) if moves else await ns.pods()

        def only_in(these, those):
            others = {pod["metadata"]["uid"] for pod in those.values()}
            own = ((h, pod) for h, pod in these.items() if pod["metadata"]["uid"] not in others)
            return {h: pod["spec"]["nodeName"] for h, pod in own if "nodeName" in pod["spec"]}

        came = only_in(pods, self.before)
        assert lowest(counts) == {
            f"app-0-{c['name']}": c["serving"]["lowest"] for c in forecast["components"]
        }
        assert only_in(self.before, pods) == gone
        assert racks(came) == racks(new)
        assert sorted(came.values()) == sorted(new.values())


def racks(nodes):
    return {hostname: NODES[node][RACK] for hostname, node in nodes.items()}


def causes(forecast):
    return [(m["cause"], m["to"]["unit"]) for c in forecast["components"] for m in c["moves"]]


@pytest.fixture
def stage(ns, operator):
    return Stage(ns, operator)


async def test_a_drain_within_the_budget(stage, sandbox):
    await stage.deploy(model(2, 1))
    nodes = stage.nodes("app-0-g-1-w")

    code, forecast = await stage.forecast("--drain", *nodes)

    assert (code, causes(forecast)) == (0, [("Evicted", "app-0-g[1]")])
    async with stage.holds(forecast):
        await drain(sandbox, *nodes)


async def test_a_drain_of_a_lone_instance(stage, sandbox):
    await stage.deploy(model(1, 0))
    nodes = stage.nodes("app-0-g-0-w")

    code, forecast = await stage.forecast("--drain", *nodes)

    assert (code, causes(forecast)) == (0, [("Substituted", "app-0-g[1]")])
    async with stage.holds(forecast), running(stage.start_pods()):
        await drain(sandbox, *nodes)


async def test_a_drain_that_blocks_for_lack_of_room(stage, sandbox, ns):
    await stage.deploy(model(1, 0))
    # Four nodes stay free, and no two in one rack.
    free = {NODES[node][RACK]: node for node in NODES if node not in stage.nodes("app")}
    await occupy(ns, dict.fromkeys(NODES.keys() - {*stage.nodes("app"), *free.values()}, 8))
    nodes = stage.nodes("app-0-g-0-w")

    async def is_blocked_as_forecast():
        moving = condition(await ns.get(kinds.GROUP, "app-0-g"), "Moving")
        assert (moving["reason"], moving["message"]) == (blocker["reason"], blocker["message"])

    code, forecast = await stage.forecast("--drain", *nodes)

    (blocker,) = forecast["blockers"]
    assert (code, forecast["finishes"], blocker["reason"]) == (1, False, "WaitingForRoom")
    async with stage.holds(forecast), running(drain(sandbox, *nodes)) as draining:
        await eventually(is_blocked_as_forecast)
        assert not draining.done()


async def test_a_drain_of_an_unprotected_set(stage, sandbox):
    await stage.deploy(model(2, None))
    nodes = stage.nodes("app")

    code, forecast = await stage.forecast("--drain", *nodes)

    (group,) = forecast["components"]
    assert (code, group["stopsServing"], group["unprotected"]) == (1, True, "NoBudget")
    async with stage.holds(forecast):
        await drain(sandbox, *nodes)


async def test_the_loss_of_a_rack(stage, sandbox, ns):
    await stage.deploy(model(4, 0))
    rack = NODES[stage.nodes("app-0-g-3")[0]][RACK]

    code, forecast = await stage.forecast("--lose", f"--selector={RACK}={rack}")

    assert (code, len(forecast["nodes"]), len(causes(forecast))) == (0, 4, 2)
    async with stage.holds(forecast):
        await sandbox.kubectl("cordon", *forecast["nodes"])
        lost = (
            p["metadata"] for p in stage.before.values() if p["spec"]["nodeName"].startswith(rack)
        )
        delete = ns.api(kinds.POD).delete  # As the garbage collector does once a node is gone.
        await asyncio.gather(
            *(delete(Key(ns.name, pod["name"]), uid=pod["uid"], grace_seconds=0) for pod in lost)
        )


async def test_mistakes_exit_with_2_and_name_their_cause(ns):
    cases = {
        ("--drain", "rack0-nod0"): "there is no node 'rack0-nod0'; did you mean 'rack0-node0'?",
        ("--lose", "-l", "rack=9"): "no node matches 'rack=9'; ",
        ("--lose", "-l", "a=(b"): "'a=(b' is not a label selector: ",
        ("--lose", "-l", " "): "the selector is empty; ",
        ("--lose", "-l", "a=b", "rack0-node0"): "name the nodes, or select them with -l, but not",
        ("--drain",): "name the nodes, ",
        ("--drain", "--lose", "rack0-node0"): "give either --drain or --lose",
        ("--drain", "rack0-node0", "-n", "absent"): "there is no namespace 'absent'",
    }

    results = await asyncio.gather(*(ns.grove("forecast", *arguments) for arguments in cases))

    for result, complaint in zip(results, cases.values(), strict=True):
        assert (result.code, result.stdout) == (2, "")
        assert result.complaint().startswith(f"grove: {complaint}")


@asynccontextmanager
async def operator_pod(ns, values):
    """A pod with the labels and annotations that the chart gives the operator's."""
    deployment = (await chart.render(values))["Deployment", "grove-operator"]
    metadata = deployment["spec"]["template"]["metadata"] | {"name": "like-the-operator"}
    spec = pod_spec(nodeName="rack3-node3")
    await ns.apply({"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": spec})
    try:
        await ns.kubectl("wait", "--for=condition=Ready", f"pod/{metadata['name']}")
        yield
    finally:
        await ns.delete(kinds.POD, metadata["name"])


async def test_it_needs_only_the_shipped_role_and_says_what_it_cannot_read(ns, sandbox, tmp_path):
    await ns.deploy(pcs(clique("web")))
    node = (await ns.pods())["app-0-web-0"]["spec"]["nodeName"]
    reader, no_config = await reader_kubeconfig(ns, tmp_path), ["ConfigurationUnknown"]

    async def forecasts(gaps, *expected):
        result = await grove(f"--kubeconfig={reader}", "forecast", "--drain", node, "-ojson")
        assert result.stdout, result.stderr
        told = json.loads(result.stdout)
        assert [gap["code"] for gap in told["gaps"]] == gaps
        assert result.stderr.splitlines() == [f"warning: {gap['message']}" for gap in told["gaps"]]
        (own,) = (c for c in told["components"] if c["namespace"] == ns.name)
        blockers = [b["message"] for b in told["blockers"] if b["pods"][0]["namespace"] == ns.name]
        assert (own["serving"]["lowest"], own["unprotected"], blockers) == expected

    async def grant(role):
        account = f"--serviceaccount={ns.name}:default"
        name = f"{role}-{ns.name}"
        await ns.kubectl("create", "clusterrolebinding", name, f"--clusterrole={role}", account)

    refused = await grove(f"--kubeconfig={reader}", "forecast", "--drain", node)
    assert refused.code == 2
    assert "you may not list nodes across the cluster" in refused.complaint()

    await ns.kubectl("create", "clusterrole", "list-nodes", "--verb=list", "--resource=nodes")
    await grant("list-nodes")
    gaps = ["SetsUnread", "PodsUnread", "PodDisruptionBudgetsUnread", "WebhookUnread"]
    await eventually(lambda: forecasts([*gaps, *no_config], 0, "NoBudget", []))

    await ns.kubectl("apply", f"--filename={ROOT / 'manifests' / 'forecast-role.yaml'}")
    await grant("grove-forecast")
    values = {"config": {"disruption": {"defaultBudget": {"maxUnavailable": 1}}}}
    async with operator_pod(ns, values):  # Outside the namespace of the webhook, it is no evidence.
        await eventually(lambda: forecasts(no_config, 0, "NoBudget", []))
        async with operator_pod(Namespace(sandbox, chart.HOME), values):
            await forecasts([], 1, None, [])

    await ns.kubectl("create", "pdb", "all", "--selector=grove.io/podclique", "--min-available=1")
    refusal = f"PodDisruptionBudget {ns.name}/all needs 1 healthy pod, and has 1"
    try:
        await eventually(lambda: forecasts(no_config, 1, "NoBudget", [refusal]))
    finally:
        await ns.kubectl("delete", "pdb", "all")


async def test_it_sees_a_missing_webhook_and_that_of_an_operator_outside_the_cluster(ns, operator):
    await ns.deploy(pcs(clique("web") | budget(0)))
    node = (await ns.pods())["app-0-web-0"]["spec"]["nodeName"]

    async def forecast():
        (web,) = (await ns.ask("forecast", "--drain", node))["components"]
        return web["serving"]["lowest"], web["unprotected"]

    operator.kill()
    await operator.unregister()
    assert await forecast() == (0, "NoWebhook")
    await operator.start(webhook_url=True)
    assert await forecast() == (1, None)
