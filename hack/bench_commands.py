"""Times the `grove` command, from a cold start, against a sandbox with 5,000 ready pods."""

import asyncio
import json
import statistics
import subprocess
import sys
import time
from pathlib import Path

from grove.api import kinds
from grove.runtime import logs
from grove.runtime.api import Api
from grove.runtime.objects import Key
from grove.sandbox.cluster import Sandbox, open_sandbox

PODS, NODES, ROUNDS = 5000, 100, 9
WRITES_AT_REST = 10
"""In a second. Leases are renewed even when nothing happens."""
GROVE = Path(sys.executable).with_name("grove")


def clique(name: str, replicas: int, image: str) -> dict:
    spec = {"replicas": replicas, "podSpec": {"containers": [{"name": "main", "image": image}]}}
    return {"name": name, "spec": spec}


def large_set(image: str) -> dict:
    """Each pod comes with half a clique and half a gang, which are read too."""
    spec = {"replicas": PODS // 2, "template": {"cliques": [clique("worker", 2, image)]}}
    metadata = {"name": "large", "namespace": "default"}
    head = {"apiVersion": kinds.SET.api_version, "kind": kinds.SET.kind}
    return head | {"metadata": metadata, "spec": spec}


async def bring_up(sandbox: Sandbox) -> None:
    operator = sandbox.start_operator(None)
    await sandbox.wait_for_admission(operator)
    sets = Api(sandbox.client, kinds.SET, dict)
    await sets.create(large_set("model:1"))
    while True:
        operator.check_running()
        conditions = (await sets.get(Key("default", "large"))).get("status", {}).get("conditions")
        if any(each["reason"] == "Complete" for each in conditions or ()):
            return
        await asyncio.sleep(1)


async def come_to_rest(sandbox: Sandbox) -> None:
    """The statuses of a set's parts trail its own, and writing them takes both cores."""
    sets, before = Api(sandbox.client, kinds.SET, dict), 0
    while (version := int(await sets.latest_version())) > before + WRITES_AT_REST:
        before = version
        await asyncio.sleep(1)


async def seconds(sandbox: Sandbox, command: str, expected: str) -> float:
    program, *arguments = command.split()
    started = time.perf_counter()
    process = await asyncio.create_subprocess_exec(
        GROVE if program == "grove" else sandbox.kubectl_path,
        *arguments,
        stdout=subprocess.PIPE,
        env={"KUBECONFIG": str(sandbox.kubeconfig), "HOME": str(sandbox.folder)},
        cwd=sandbox.folder,
    )
    output, _ = await process.communicate()
    if expected not in output.decode():
        sys.exit(f"{command} did not print {expected!r}")
    return time.perf_counter() - started


CASES = [
    ("grove --help", "Commands:", 0.3),
    ("grove status", f"{PODS}/{PODS} pods", 3),
    ("grove status -o json", f'"readyPods": {PODS}', None),
    ("grove status --topology", "free GPUs", None),
    ("grove explain large", f"{PODS} of {PODS} pods ready", None),
    ("grove diff edited.json", f"restart {PODS} pods", None),
    ("kubectl get pods", f"large-{PODS // 2 - 1}-worker", None),
]


async def measure() -> dict[str, list[float]]:
    """The commands take turns, so that a slow spell of the machine falls on all of them."""
    times: dict[str, list[float]] = {command: [] for command, *_ in CASES}
    async with open_sandbox(NODES) as sandbox:
        await bring_up(sandbox)
        await come_to_rest(sandbox)
        (sandbox.folder / "edited.json").write_text(json.dumps(large_set("model:2")))
        for command, expected, _ in CASES * ROUNDS:
            times[command].append(await seconds(sandbox, command, expected))
    return times


def main() -> None:
    logs.configure("warning", "text")
    times, missed = asyncio.run(measure()), []
    print("| Command | Median | Slowest | Target |\n|---|---|---|---|")
    for command, _, target in CASES:
        median, goal = statistics.median(times[command]), f"{target} s" if target else ""
        print(f"| `{command}` | {median:.2f} s | {max(times[command]):.2f} s | {goal} |")
        missed += [command] if target and median >= target else []
    if missed:
        sys.exit(f"The target is missed by: {', '.join(missed)}")


if __name__ == "__main__":
    main()
