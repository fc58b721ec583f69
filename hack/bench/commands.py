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
from grove.sandbox.cluster import Sandbox
from hack.bench.stage import NAMESPACE, open_stage
from tests.support.manifests import clique, pcs

PODS, ROUNDS = 5000, 9
GROVE = Path(sys.executable).with_name("grove")


def large_set(image: str) -> dict:
    """Each pod comes with half a clique and half a gang, which are read too."""
    metadata = {"namespace": NAMESPACE}
    return pcs(
        clique("worker", 2, image=image), name="large", replicas=PODS // 2, metadata=metadata
    )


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
    async with open_stage() as stage:
        sandbox = stage.sandbox
        await stage.start_operator()
        await stage.lap(stage.api(kinds.SET).create(large_set("model:1")), PODS)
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
