"""`grove diff`, `rollout` and `status`, with a user's rights and a user's mistakes."""

import asyncio
import json
import os
import re
import signal
import subprocess
from collections import Counter
from pathlib import Path

import pytest
import yaml

from grove.api import kinds
from grove.runtime.client import Request
from grove.sandbox.cluster import GROVE
from grove.sandbox.control_plane import free_port
from tests.support.commands import grove, run
from tests.support.manifests import (
    IN_ORDER,
    ROOT,
    ZONE,
    clique,
    dump,
    group,
    on_volcano,
    pcs,
    pod_spec,
)
from tests.support.namespace import uids
from tests.support.placing import NODES
from tests.support.proxy import Fault, kubeconfig_for
from tests.support.waiting import eventually

pytestmark = [pytest.mark.usefixtures("operator"), pytest.mark.operator(webhooks=True)]


def serving(web="1", worker="1", *, pods=3, instances=2, least=1, budget=None, **fields):
    pace = {"maxUnavailable": budget} if budget else None
    return pcs(
        clique("web", pods, minAvailable=least, image=f"m:{web}", pace=pace),
        clique("leader"),
        clique("worker", image=f"m:{worker}"),
        groups=[group("g", "leader", "worker", replicas=instances)],
        **fields,
    )


def component_of(hostname):
    return hostname.split("-")[2]


def available(ready):
    """Units, by set replica and component."""
    units = Counter(name.split("-worker")[0].split("-leader")[0] for name in ready)
    whole = (unit for unit, pods in units.items() if pods == (2 if "-g-" in unit else 1))
    return Counter((unit.split("-")[1], component_of(unit)) for unit in whole)


async def rolled_out(ns):
    result = await ns.grove("rollout", "status", "app", "--timeout=2m")
    assert result.code == 0, result.stderr
    return result.stdout.splitlines()[-1]


async def carried_out_as_predicted(ns, manifest):
    (outcome,) = (await ns.ask("diff", "-", stdin=dump(manifest)))["sets"]
    steps, before = outcome["forecast"]["steps"], uids(await ns.pods())
    async with ns.watching(frozenset) as seen:
        await ns.submit(manifest)
        await rolled_out(ns)
        after = uids(pods := await ns.pods())
        ready = {name for name, pod in pods.items() if pod["status"]["phase"] == "Running"}
        await eventually(lambda: before == after or (seen and seen[-1] == ready) or False)

    predicted = {
        action: [pod for each in steps if each["action"] == action for pod in each["pods"]]
        for action in ("create", "delete", "restart")
    }
    assert {action: set(names) for action, names in predicted.items()} == {
        "create": after.keys() - before.keys(),
        "delete": before.keys() - after.keys(),
        "restart": {name for name in before.keys() & after.keys() if before[name] != after[name]},
    }
    step_of = {pod: each["step"] for each in steps for pod in each["pods"]}
    went = sorted(predicted["restart"], key=lambda pod: [pod in each for each in seen].index(False))
    for component in ("web", "g"):
        order = [step_of[pod] for pod in went if component_of(pod) == component]
        assert order == sorted(order)
    lowest = outcome["forecast"]["lowestAvailability"]
    for each in lowest["components"]:
        homes = map(str, range(lowest["replicas"]))
        counts = [available(ready)[home, each["name"]] for home in homes for ready in seen]
        assert min(counts) == each["available"]
    return {action: len(names) for action, names in predicted.items() if names}


async def test_what_diff_predicts_for_one_edit_after_another_is_what_the_operator_does(ns):
    edits = [
        (serving(), {"create": 7}),
        (serving("2"), {"restart": 3}),
        (serving("3", "2", strategy="Coherent"), {"restart": 7}),
        (serving("3", "2", pods=2, instances=1), {"delete": 3}),
        (serving("3", "2", pods=2, instances=1, replicas=2), {"create": 4}),
        (serving("3", "3", pods=2, instances=1, replicas=2), {"restart": 4}),
        (
            serving("4", "3", pods=2, instances=1, replicas=2, strategy={"partition": 1}),
            {"restart": 2},
        ),
        (serving("4", "3", pods=1, instances=2), {"restart": 1, "delete": 5, "create": 2}),
    ]

    for manifest, expected in edits:
        assert await carried_out_as_predicted(ns, manifest) == expected


async def test_diff_exits_as_kubectls_does_and_says_why_an_edit_would_be_refused(ns):
    await ns.submit(serving())
    stored = await ns.progress("app", "Complete")
    bad_value, unknown = serving(), serving()
    bad_value["spec"]["template"]["cliques"][0]["spec"]["podSpec"] = pod_spec(dnsPolicy="Odd")
    unknown["spec"]["replica"] = 2
    saved = serving("2")
    saved["metadata"]["resourceVersion"] = "1"

    same, different, immutable, invalid, misspelt, stale, unreadable = await asyncio.gather(
        *(
            ns.grove("diff", "-f", "-", stdin=dump(manifest))
            for manifest in (
                serving(),
                serving("2"),
                serving(cliqueStartupType=IN_ORDER),
                bad_value,
                unknown,
                saved,
                [],
            )
        )
    )

    assert (same.code, same.stdout) == (0, f"PodCliqueSet {ns.name}/app: no change\n")
    assert (different.code, different.stderr) == (1, "")
    assert "This would restart 3 pods:\n  1. restart app-0-web-0\n" in different.stdout
    assert [each.code for each in (immutable, invalid, misspelt, stale, unreadable)] == [2] * 5
    assert "template.cliqueStartupType: cannot be changed from" in immutable.stdout
    assert "error: spec.template.cliques[0].spec.podSpec.dnsPolicy: " in invalid.stdout
    assert "error: spec.replica: " in misspelt.stdout
    assert "the object has been modified" in stale.stdout
    assert "is not a Kubernetes object" in unreadable.complaint()
    assert (await ns.get(kinds.SET, "app"))["spec"] == stored["spec"]


async def test_a_restart_of_one_component_outlasts_the_next_apply_and_can_be_paused(ns):
    await ns.submit(serving(pods=1, instances=1))
    await ns.progress("app", "Complete")
    before = await ns.pods()
    mistaken = await ns.grove("rollout", "restart", "app", "wokrer")
    assert mistaken.complaint().endswith("no clique or group 'wokrer'; did you mean 'worker'?")

    await ns.grove("rollout", "restart", "pcs/app", "g")

    assert await rolled_out(ns) == "Revision 2 is rolled out: 3 of 3 pods updated and ready"
    before = await ns.replaced(before, ["app-0-g-0-leader-0", "app-0-g-0-worker-0"])
    assert (await ns.ask("rollout", "pause", "app"))["changed"] is True
    await ns.submit(serving("2", pods=1, instances=1))
    await ns.progress("app", "UpdatePaused")
    late = await ns.grove("rollout", "status", "app", "--timeout=1ms")
    assert "the update is paused" in late.stdout
    assert "was not complete after 1ms" in late.complaint()
    await ns.grove("rollout", "resume", "app")
    await rolled_out(ns)
    await ns.replaced(before, ["app-0-web-0"])
    revisions = (await ns.ask("rollout", "history", "app"))["revisions"]
    assert [(each["revision"], each["pods"]) for each in revisions] == [(1, 0), (2, 0), (3, 3)]


async def test_a_pause_outlasts_the_controller_that_owns_the_set(ns):
    anchor = await ns.apply({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "dgd"}})
    owner = {"apiVersion": "v1", "kind": "ConfigMap", "name": "dgd", "controller": True}
    owned = {"ownerReferences": [owner | {"uid": anchor["metadata"]["uid"]}]}
    await ns.deploy(pcs(clique("w"), metadata=owned))
    before = await ns.pods()

    await ns.grove("rollout", "pause", "app")
    whole_spec = {"op": "replace", "path": "/spec", "value": pcs(clique("w", image="m:2"))["spec"]}
    await ns.kubectl("patch", "pcs/app", "--type=json", f"--patch={json.dumps([whole_spec])}")

    paused = await ns.progress("app", "UpdatePaused")
    assert paused["metadata"]["annotations"]["grove.io/paused"] == "true"
    assert uids(await ns.pods()) == uids(before)
    await ns.grove("rollout", "resume", "app")
    await ns.replaced(before, ["app-0-w-0"])


async def test_a_folded_tree_says_of_its_gangs_what_the_whole_one_does(ns):
    await ns.submit(pcs(clique("w"), replicas=21))
    await rolled_out(ns)

    async def gangs(*flags):
        rows = (await ns.grove("status", *flags)).stdout
        return re.findall(r"gang (\S+) +(\w+) +1/1 pod .*?(\S+-scheduler)", rows)

    async def all_run():
        assert await gangs("--unfold") == every

    every = [(f"app-{number}", "Running", "default-scheduler") for number in range(21)]
    await eventually(all_run)
    assert await gangs() == every[:16]


async def test_a_watch_prints_each_new_state_until_it_is_interrupted(ns):
    flags = f"--kubeconfig={ns.sandbox.kubeconfig}", "-n", ns.name, "-o", "json"
    process = await asyncio.create_subprocess_exec(
        *GROVE, "status", "--watch", *flags, stdout=subprocess.PIPE, stderr=subprocess.PIPE
    )
    try:
        assert json.loads(await process.stdout.readline()) == {"version": 1, "sets": []}
        await ns.apply(pcs(clique("w")))
        async for line in process.stdout:
            if [each["reason"] for each in json.loads(line)["sets"]] == ["Complete"]:
                break
    finally:
        process.send_signal(signal.SIGINT)

    assert ((await process.communicate())[1], process.returncode) == (b"", 130)
    (whole,) = json.loads(line)["sets"]
    (pod,) = whole["children"][0]["children"][0]["children"][0]["children"]
    stored = (await ns.pods())["app-0-w-0"]
    assert pod == {
        "kind": "Pod",
        "name": stored["metadata"]["name"],
        "index": 0,
        "state": "Ready",
        "readyPods": 1,
        "desiredPods": 1,
        "revisions": [1],
        "scheduler": None,
        "scaled": False,
        "extra": False,
        "substitute": False,
        "moving": None,
        "retiring": False,
        "earlierLayout": False,
        "node": stored["spec"]["nodeName"],
        "domains": pod["domains"] | {"zone": NODES[stored["spec"]["nodeName"]][ZONE]},
        "children": [],
    }


async def test_a_watch_says_when_it_has_lost_the_server_and_goes_on_afterwards(ns, proxy):
    outage = Fault("WATCH", "/podcliquesets", times=10**6)
    proxy.faults.append(outage)
    flags = f"--kubeconfig={proxy.kubeconfig}", "-n", ns.name
    process = await asyncio.create_subprocess_exec(
        *GROVE, "status", "--watch", *flags, stdout=subprocess.PIPE, stderr=subprocess.PIPE
    )
    try:
        assert (await process.stderr.readline()).startswith(b"warning: out of date, and trying")
        outage.times = 0
        await ns.apply(pcs(clique("w")))
        await process.stdout.readuntil(f"PodCliqueSet {ns.name}/app".encode())
    finally:
        process.send_signal(signal.SIGINT)
        await process.communicate()


async def test_a_wrong_name_or_namespace_gives_one_line_with_a_near_match(ns, new_namespace):
    await ns.deploy(pcs(clique("w"), name="chatbot"))
    empty = await new_namespace()
    expected = {
        "status chatbto": f"'chatbto' in namespace '{ns.name}'; did you mean 'chatbot'?",
        "explain chatbot-0-x": "did you mean 'chatbot-0-w'?",
        "rollout undo Chatbot": "did you mean 'chatbot'?",
        "rollout history chatbot-0-w": "is a PodClique, and part of a set; did you mean 'chatbot'?",
        "rollout undo chatbot --to-revision=7": "chatbot has no revision 7; it has 1",
        f"explain chatbot -n {empty.name}": f"did you mean -n {ns.name}?",
        "status -n defualt": "there is no namespace 'defualt'; did you mean 'default'?",
        "status -n ../x": "there is no namespace '../x'",
    }

    results = await asyncio.gather(*(ns.grove(*command.split()) for command in expected))

    for result, ending in zip(results, expected.values(), strict=True):
        assert result.complaint().endswith(ending)
        assert result.stdout == ""
    nothing = await empty.grove("status")
    assert (nothing.code, nothing.stdout) == (0, "")
    assert "-A shows those in " in nothing.stderr


async def test_no_cluster_gives_one_line(tmp_path):
    server = f"https://127.0.0.1:{free_port()}"
    down = f"--kubeconfig={kubeconfig_for(tmp_path / 'config', server)}"

    unreachable, absent, mistyped, diff = await asyncio.gather(
        grove("explain", "app", down),
        grove("status", f"--kubeconfig={tmp_path / 'none'}"),
        grove("status", down, "--context=tset"),
        grove("diff", down, "-", stdin=dump(serving())),
    )

    assert unreachable.complaint().startswith(f"grove: {server}: cannot connect")
    assert "there is no kubeconfig at" in absent.complaint()
    assert mistyped.complaint().endswith("did you mean 'test'?")
    assert (diff.code, diff.complaint()) == (2, unreachable.complaint())


async def test_the_documented_role_is_enough_and_a_missing_right_is_named(ns, tmp_path):
    await ns.deploy(serving(pods=1, instances=1))
    path = f"/api/v1/namespaces/{ns.name}/serviceaccounts/default/token"
    answer = await ns.sandbox.client.call(Request("POST", path, body=b'{"spec": {}}'))
    config = yaml.safe_load(ns.sandbox.kubeconfig.read_text())
    config["users"][0]["user"] = {"token": json.loads(answer)["status"]["token"]}
    config["contexts"][0]["context"]["namespace"] = ns.name
    (tmp_path / "config").write_text(yaml.safe_dump(config))

    def as_user(*arguments, **options):
        return grove(f"--kubeconfig={tmp_path / 'config'}", *arguments, **options)

    assert (await as_user("status")).complaint() == (
        "grove: you may not list podcliquesets.grove.io, pods, podcliques.grove.io, "
        "podgangs.scheduler.grove.io, podcliquescalinggroups.grove.io in namespace "
        f"'{ns.name}'; ask for that right"
    )
    role = (ROOT / "manifests" / "reader-role.yaml").read_bytes()
    await ns.kubectl("apply", "--filename=-", stdin=role)
    binding = "--role=grove-reader", f"--serviceaccount={ns.name}:default"
    await ns.kubectl("create", "rolebinding", "reader", *binding)

    async def allowed():
        result = await as_user("status")
        return result.code == 0 and result

    status = await eventually(allowed)
    user = f"--as=system:serviceaccount:{ns.name}:default"
    assert (await as_user("logs", "app")).complaint() == (
        f"grove: you may not get pods/log in namespace '{ns.name}'; ask for that right"
    )
    await ns.kubectl("create", "rolebinding", "logs", "--role=grove-log-reader", binding[1])

    async def may_read_logs():
        return "pods/log" in await ns.kubectl("auth", "can-i", "--list", user)

    await eventually(may_read_logs)
    assert (await ns.grove("logs", "app", "-f")).complaint() == (
        "grove: the sandbox's nodes are simulated: no container runs or writes a log"
    )
    explain, diff, pause, topology = await asyncio.gather(
        as_user("explain", "app"),
        as_user("diff", "-", stdin=dump(serving("2", pods=1, instances=1))),
        as_user("rollout", "pause", "app"),
        as_user("status", "--topology"),
    )

    assert "pod app-0-web-" in status.stdout
    assert status.stderr.startswith("warning: you may not list nodes across the cluster, so ")
    assert explain.stdout == "Nothing holds up PodCliqueSet app: 3 of 3 pods ready.\n"
    assert (diff.code, "restart app-0-web-0" in diff.stdout) == (1, True)
    assert "you may not patch podcliquesets.grove.io" in diff.stderr
    assert "you may not patch podcliquesets.grove.io" in pause.complaint()
    assert "you may not list nodes" in topology.complaint()

    less = role.replace(b"list, watch", b"list")
    await ns.kubectl("apply", "--filename=-", stdin=less)

    async def withdrawn():
        return not re.search(r"pods .*watch", await ns.kubectl("auth", "can-i", "--list", user))

    await eventually(withdrawn)
    assert "grove: you may not watch " in (await as_user("status", "--watch")).stderr


async def test_bash_completes_commands_and_the_names_in_the_cluster(ns):
    await ns.apply(serving(replicas=0))
    script = f"""
        source <(grove completion bash)
        offer() {{
            COMP_WORDS=(grove "$@") COMP_CWORD=$#
            _grove_completion grove
            echo ${{COMPREPLY[*]}}
        }}
        offer rollout res
        offer rollout restart -n {ns.name} app w
    """
    path = f"{Path(GROVE[0]).parent}{os.pathsep}{os.environ['PATH']}"
    environment = os.environ | {"KUBECONFIG": str(ns.sandbox.kubeconfig), "PATH": path}

    result = await run("bash", "-c", script, env=environment)

    assert result.stdout.splitlines() == ["resume restart", "web worker"]


@pytest.mark.operator(webhooks=False)
async def test_diff_says_which_setting_it_assumes_where_no_webhook_answers(ns, tmp_path):
    (tmp_path / "config.yaml").write_text("{}")
    content = dump(on_volcano(clique("w")))

    assumed, refused = await asyncio.gather(
        ns.grove("diff", "-", stdin=content),
        ns.grove("diff", "-", f"--config={tmp_path / 'config.yaml'}", stdin=content),
    )

    assert (assumed.code, refused.code) == (1, 2), assumed.stdout
    assert "since no --config is given; with the default configuration: 'volcano'" in assumed.stdout
