"""`grove explain` names what a real kubelet and node controller report, and its cures work.

Each fault has a set of its own, and all are staged side by side.
"""

import asyncio
import shlex
from contextlib import aclosing

from grove.api import kinds
from grove.runtime.api import named
from grove.runtime.codec import ObjectEvent
from tests.support import engine
from tests.support.commands import grove, run
from tests.support.manifests import ZONE, clique, group, pcs, pod_spec
from tests.support.namespace import condition
from tests.support.waiting import eventually

pytestmark = engine.MARKS


def shell(script):
    return ["sh", "-c", script]


def probe(script, **fields):
    return {"exec": {"command": shell(script)}, "periodSeconds": 1, "timeoutSeconds": 10, **fields}


def sidecar(**fields):
    proxy = {"name": "proxy", "image": "model:1", "restartPolicy": "Always", **fields}
    return pod_spec(initContainers=[proxy])


class Staged:
    def __init__(self, ns, name):
        self.ns, self.name = ns, name

    async def apply(self, spec, size=1):
        """Several pods make an instance."""
        groups = [group("g", "w")] if size > 1 else []
        await self.ns.apply(pcs(clique("w", size, podSpec=spec), name=self.name, groups=groups))

    async def root(self, reason, *phrases):
        async def check():
            causes = (await self.ns.ask("explain", self.name))["causes"]
            assert causes
            assert causes[0]["reason"] == reason, causes
            said = " ".join([causes[0]["message"], *(a["text"] for a in causes[0]["advice"])])
            assert [phrase for phrase in phrases if phrase not in said] == [], said
            return causes[0]

        return await eventually(check)

    async def follow(self, cause, opening):
        """Runs the advised command that begins so, and returns its output."""
        commands = (advice["command"] or "" for advice in cause["advice"])
        (command,) = (command for command in commands if command.startswith(opening))
        program, *arguments = shlex.split(command)
        result = await (grove(*arguments) if program == "grove" else run(program, *arguments))
        assert result.code == 0, result.stderr
        return result.stdout

    async def log_says(self, opening, words):
        async def check():
            assert words in await self.follow(await self.root("CrashLoop"), opening)

        await eventually(check)

    async def is_cured(self, spec=None, size=1):
        if spec:
            await self.apply(spec, size)
        done = await self.ns.progress(self.name, "Complete")
        assert condition(done, "Available")["status"] == "True"
        await self.ns.explained(self.name)


async def unready_sidecar(app):
    await app.apply(sidecar(readinessProbe=probe("echo no upstream; exit 1", periodSeconds=2)))
    await app.root("NotReady", "Sidecar proxy of", "fails its readiness probe: no upstream")
    await app.is_cured(sidecar(readinessProbe=probe("true")))


async def crashing_sidecar(app):
    script = "sleep 2; echo no certificate | tee /dev/termination-log; exit 3"
    await app.apply(sidecar(command=shell(script)))
    await app.root("CrashLoop", "Sidecar proxy of", "exit code 3", "message is: no certificate")
    await app.log_says("kubectl logs", "no certificate")
    await app.is_cured(sidecar())


async def missing_command(app):
    await app.apply(pod_spec(container={"command": ["vllm"]}))
    cause = await app.root("ContainerError", "`vllm` not found", "Correct its command")
    assert "logs" not in str(cause["advice"])
    await app.is_cured(pod_spec())


async def missing_volume(app):
    source = {"name": "settings", "items": [{"key": "model", "path": "model"}]}
    mounts = {"volumeMounts": [{"name": "v", "mountPath": "/v"}]}
    await app.apply(pod_spec(container=mounts, volumes=[{"name": "v", "configMap": source}]))
    await app.root("VolumeError", "Create ConfigMap settings")
    await app.ns.kubectl("create", "configmap", "settings")
    await app.root("VolumeError", "Add the key model to the volume's ConfigMap")
    await app.ns.kubectl("patch", "configmap/settings", "--patch", '{"data": {"model": "m"}}')
    await app.is_cured()


async def slow_start(app):
    def loading(tries):
        script = "trap exit TERM; sleep 15 & wait; touch /tmp/up; sleep 86400 & wait"
        check = probe("test -e /tmp/up || { echo loading; exit 1; }", failureThreshold=tries)
        return pod_spec(container={"command": shell(script), "startupProbe": check})

    await app.apply(loading(2))
    cure = "more than 2s to start, raise startupProbe.failureThreshold"
    await app.root("CrashLoop", "because its startup probe fails: loading", cure)
    await app.is_cured(loading(120))


async def crash_loop(app):
    ns, script = app.ns, "sleep 2; echo CUDA error; exit 1"
    never = probe("false", periodSeconds=10)
    await app.apply(pod_spec(container={"command": shell(script), "readinessProbe": never}), size=2)
    since = (await ns.progress(app.name, "PodsFailing"))["metadata"]["resourceVersion"]

    async def has_run_again():
        (status,) = (await ns.pods())[f"{app.name}-0-g-0-w-0"]["status"]["containerStatuses"]
        return status["restartCount"] >= 2 and "running" not in status["state"]

    async def keeps_its_reason_until_the_edit():
        changes = ns.api(kinds.SET).watch(since, ns.name, fields=named(app.name))
        async with aclosing(changes):
            async for change in (c async for c in changes if isinstance(c, ObjectEvent)):
                if change.object["metadata"]["generation"] > 1:
                    return
                assert condition(change.object, "Progressing")["reason"] == "PodsFailing"

    async with asyncio.TaskGroup() as tasks:
        tasks.create_task(keeps_its_reason_until_the_edit())
        await eventually(has_run_again)
        await app.log_says("kubectl logs", "CUDA error")
        await app.log_says("grove logs", "CUDA error")
        await app.is_cured(pod_spec(), size=2)


async def lost_rack(app):
    """Two Node objects have no kubelet. The test reports their pods as ready, and no more."""
    ns, pool = app.ns, {"test.grove.io/pool": app.ns.name}
    room = {"cpu": "8", "memory": "8Gi", "pods": "2"}
    names = [f"{ns.name}-{letter}" for letter in "ab"]
    (real,) = (await ns.api(kinds.NODE).list()).items
    try:
        for name in names:
            place = {ZONE: "east", "nvidia.com/gpu.clique": "rack7"}
            status = {"allocatable": room, "conditions": [{"type": "Ready", "status": "True"}]}
            spec = {"taints": [{"key": ns.name, "effect": "NoSchedule"}]}
            metadata = {"name": name, "labels": pool | place}
            await ns.api(kinds.NODE).create({"metadata": metadata, "spec": spec, "status": status})
        await app.apply(pod_spec(nodeSelector=pool, tolerations=[{"key": ns.name}]), size=4)

        async def bound():
            pods = [pod for name, pod in (await ns.pods()).items() if name.startswith(app.name)]
            assert [pod["spec"].get("nodeName") in names for pod in pods] == [True] * 4
            return pods

        *started, _still_starting = await eventually(bound)
        main = {"name": "main", "image": "model:1", "imageID": "", "restartCount": 0, "ready": True}
        for pod in started:
            ready = [{"type": "Ready", "status": "True"}]
            await ns.set_pod_status(
                pod, phase="Running", conditions=ready, containerStatuses=[main]
            )

        async def are_unreachable():
            nodes = (await ns.api(kinds.NODE).list()).items
            return sum("unreachable" in str(node["spec"]) for node in nodes) == len(names)

        await eventually(are_unreachable)
        cause = await app.root("NodeLost", "All of nvlink rack7 is down (2 nodes). 4 pods are on")
        await ns.explained(app.name, "NodeLost")

        await ns.kubectl("label", "node", real["metadata"]["name"], *map("=".join, pool.items()))
        await app.follow(cause, "kubectl delete")
        await app.is_cured()
    finally:
        await ns.kubectl("delete", "node", "--ignore-not-found", *names)


FAULTS = (
    lost_rack,
    unready_sidecar,
    crashing_sidecar,
    missing_command,
    missing_volume,
    slow_start,
    crash_loop,
)


async def test_each_fault_is_named_and_its_cure_works(ns):
    async with asyncio.TaskGroup() as tasks:
        for stage in FAULTS:
            tasks.create_task(stage(Staged(ns, stage.__name__.replace("_", "-"))))
