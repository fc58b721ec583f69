"""`grove logs` against a real kubelet."""

from grove.api import kinds
from tests.support import engine
from tests.support.commands import started
from tests.support.manifests import clique, group, pcs, pod_spec
from tests.support.waiting import eventually

pytestmark = engine.MARKS

COUNTING = """
trap 'printf "$POD stops after $((n + 1))"; exit' TERM
n=-1; while true; do echo "$POD $((n += 1))"; sleep 1 & wait; done
"""
CRASHING_ONCE = r"""
if [ -e /dev/shm/crashed ]; then echo again; trap exit TERM; sleep 999 & wait; exit; fi
echo waiting; until [ -e /dev/shm/crashed ]; do sleep 0.2; done; sleep 1
printf 'load 1%%\rload 99%%\r\ncaf\351\n'; head -c 40000 /dev/zero | tr '\0' x; printf '\nfatal'
exit 3
"""
POD = {"name": "POD", "valueFrom": {"fieldRef": {"fieldPath": "metadata.name"}}}


def running(name, script, replicas=1, **fields):
    container = {"name": name, "command": ["sh", "-c", script], "env": [POD]}
    return clique(name, replicas, podSpec=pod_spec(container=container, **fields))


def texts(output, mark):
    pairs = (line.split(" | ", 1) for line in output.splitlines())
    return [text for found, text in pairs if found.rstrip() == mark]


async def test_an_instance_is_followed_through_a_recreation_and_a_container_through_a_restart(ns):
    setup = {"name": "setup", "image": "model:1", "command": ["echo", "set up"]}
    manifest = pcs(
        running("leader", COUNTING),
        running("worker", COUNTING),
        running("lone", CRASHING_ONCE, initContainers=[setup]),
        groups=[group("g", "leader", "worker", recoveryPolicy="RecreateOnPodFailure")],
    )
    logs = f"--kubeconfig={ns.sandbox.kubeconfig}", f"--namespace={ns.name}", "logs", "-f"
    ranks = "app-0-g-0-leader-0", "app-0-g-0-worker-0"
    await ns.apply(manifest)
    with started(*logs, "app", "lone") as lone:
        old = await engine.deploy(ns)
        await eventually(lambda: "waiting" in lone.stdout)
        name = old["app-0-lone-0"]["metadata"]["name"]
        await ns.kubectl("exec", name, "--", "touch", "/dev/shm/crashed")
        with started(*logs, "app-0-g[0]") as instance:

            def has_lines_of(pods):
                return all(f"{pods[r]['metadata']['name']} 1\n" in instance.stdout for r in ranks)

            await eventually(lambda: has_lines_of(old))
            await ns.delete(kinds.POD, old[ranks[1]]["metadata"]["name"])

            async def has_lines_of_new_pods():
                new = await ns.pods()
                assert all(r in new and new[r]["metadata"]["uid"] != uid(r) for r in ranks)
                return has_lines_of(new) and new

            def uid(rank):
                return old[rank]["metadata"]["uid"]

            new = await eventually(has_lines_of_new_pods)
            followed, notices = instance.stdout, instance.stderr
        await eventually(lambda: "again" in lone.stdout and "exit code" in lone.stderr)
        restarted, restart_notices = lone.stdout, lone.stderr

    print(followed, notices, restart_notices, sep="\n")
    for rank, hostname in enumerate(ranks):
        lines = texts(followed, f"app-0-g[0] rank {rank}")
        before, after = (pods[hostname]["metadata"]["name"] for pods in (old, new))
        assert f"app-0-g[0] rank {rank}: new pod {after}" in notices
        count = sum(line.startswith(before) for line in lines) - 1
        assert lines == [
            *(f"{before} {n}" for n in range(count)),
            f"{before} stops after {count}",
            *(f"{after} {n}" for n in range(len(lines) - count - 1)),
        ]
    assert "may be missing" not in notices

    crashed = ["waiting", "load 1%", "load 99%", r"caf\xe9", "x" * 40000, "fatal"]
    assert texts(restarted, "app-0-lone-0") == [*crashed, "again"]
    assert "app-0-lone-0: container ended with exit code 3 (Error)" in restart_notices
    previous = await ns.grove("logs", "app-0-lone-0", "--previous")
    assert (previous.code, texts(previous.stdout, "app-0-lone-0")) == (0, crashed)
    init = await ns.grove("logs", "app", "lone", "-c", "setup", "--since=1h", "--tail=5")
    assert init == (0, "app-0-lone-0 | set up\n", "")
