"""Times the `grove` command, from a cold start, against a sandbox with 5,000 ready pods."""

import asyncio
import json
import statistics
import subprocess
import sys
import time
from pathlib import Path

from grove.api import kinds
from grove.runtime.api import Api
from grove.runtime.objects import Key
from grove.sandbox.cluster import Sandbox, open_sandbox

PODS, NODES, RUNS = 5000, 100, 7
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


async def seconds(sandbox: Sandbox, arguments: str, expected: str) -> list[float]:
    environment, times = {"KUBECONFIG": str(sandbox.kubeconfig)}, []
    for _ in range(RUNS):
        started = time.perf_counter()
        process = await asyncio.create_subprocess_exec(
            GROVE, *arguments.split(), stdout=subprocess.PIPE, env=environment, cwd=sandbox.folder
        )
        output, _ = await process.communicate()
        times.append(time.perf_counter() - started)
        if expected not in output.decode():
            sys.exit(f"grove {arguments} did not print {expected!r}")
    return times


CASES = [
    ("--help", "Commands:", 0.3),
    ("status", f"{PODS}/{PODS} pods", 3),
    ("status -o json", f'"readyPods": {PODS}', None),
    ("status --topology", "free GPUs", None),
    ("explain large", f"{PODS} of {PODS} pods ready", None),
    ("diff edited.json", f"restart {PODS} pods", None),
]


async def main() -> None:
    missed = []
    async with open_sandbox(NODES) as sandbox:
        await bring_up(sandbox)
        (sandbox.folder / "edited.json").write_text(json.dumps(large_set("model:2")))
        print("| `grove` | Median | Slowest | Target |\n|---|---|---|---|")
        for arguments, expected, target in CASES:
            times = await seconds(sandbox, arguments, expected)
            median, goal = statistics.median(times), f"{target} s" if target else ""
            print(f"| `{arguments}` | {median:.2f} s | {max(times):.2f} s | {goal} |", flush=True)
            missed += [arguments] if target and median >= target else []
    if missed:
        sys.exit(f"The target is missed by: {', '.join(missed)}")


if __name__ == "__main__":
    asyncio.run(main())
