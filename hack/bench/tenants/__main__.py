"""Measures what the largest sets cost everyone else. Fails if a target is missed.

The last release admits them first, and then the working tree's operator is sent them again.
"""

import asyncio
import json
import os
import signal
import sys
import time
from pathlib import Path

from grove.runtime import logs
from hack.bench.scale.probes import Probed, Probes, open_probes
from hack.bench.stage import CONTENDER, Stage, open_stage
from hack.bench.tenants.sets import Tenants
from tests.support import release
from tests.support.audit import Audit
from tests.support.commands import grove
from tests.support.namespace import uids
from tests.support.operator import Operator
from tests.support.waiting import eventually

_PROBE_SECONDS = _REST_SECONDS = 60
_QUIET_SECONDS = 10
_WITHIN_ONE_GIB = 150
"""Cliques of the large template that the last release makes before it runs out of memory."""
_TIMED = Path(__file__).with_name("timed.py")


async def store_with_the_release(stage: Stage) -> Tenants:
    sandbox, old = stage.sandbox, Tenants(stage.sandbox, "old")
    await release.install_crds(sandbox)
    operator = Operator(sandbox)
    await operator.start(released=True, webhook_url=True)
    await old.submit_all(heavy_cliques=_WITHIN_ONE_GIB, most_heavy_cliques=_WITHIN_ONE_GIB)
    await old.namespaces["cliques"].kubectl("scale", "pcsg/app-0-g", "--replicas=5000")
    operator.kill()
    await operator.unregister()
    await old.namespaces["heavy"].limit(pods="0")
    upgrade = await grove("crds", "--install", f"--kubeconfig={sandbox.kubeconfig}")
    assert upgrade.code == 0, upgrade
    return old


async def running_pods(tenants: Tenants) -> set[str]:
    found = [await ns.pods() for ns in tenants.namespaces.values()]
    running = ({n: p for n, p in pods.items() if p["spec"].get("nodeName")} for pods in found)
    return {uid for pods in running for uid in uids(pods).values()}


async def probe(probes: Probes, work: object = None) -> Probed:
    """For a minute, and for as long as `work` takes."""
    task, end = asyncio.ensure_future(work or asyncio.sleep(0)), time.monotonic() + _PROBE_SECONDS
    probed = await probes.run(lambda: task.done() and time.monotonic() > end)
    await task
    return probed


async def come_to_rest(stage: Stage) -> None:
    """Wait until only refused writes and the Lease's are left."""
    audit = Audit(stage.sandbox)
    while True:
        await asyncio.sleep(_QUIET_SECONDS)
        done = (e["objectRef"] for e in audit.new_writes() if e["responseStatus"]["code"] < 300)
        if all(each["resource"] in ("leases", "events") for each in done):
            return


async def stop(stage: Stage) -> float:
    """Returns the most memory that the operator has had. It must not have ended by itself."""
    stage.contender.check_running()
    peak = stage.memory("VmHWM")
    stage.contender.popen.send_signal(signal.SIGTERM)
    await eventually(lambda: stage.contender.popen.poll() == 0)
    return peak


async def measure(stage: Stage) -> list[tuple[str, float, float | None]]:
    """Each figure, with the most that it may be."""
    old, new = await store_with_the_release(stage), Tenants(stage.sandbox, "new")
    before, steps = await running_pods(old), stage.sandbox.folder / "steps"
    program = sys.executable, "-P", _TIMED, steps

    await stage.start_operator(program)
    async with open_probes(stage.sandbox) as probes:
        probed = [await probe(probes, new.submit_all(heavy_cliques=32))]
        peaks = [await stop(stage)]
        restart = await stage.start_operator(program)
        probed.append(await probe(probes))

    await come_to_rest(stage)
    log, cpu = stage.contender.log, stage.cpu()[CONTENDER]
    lines = len(log.read_bytes().splitlines())
    await asyncio.sleep(_REST_SECONDS)
    busy = (stage.cpu()[CONTENDER] - cpu) / _REST_SECONDS
    entries = list(map(json.loads, log.read_bytes().splitlines()))
    peaks.append(await stop(stage))

    longest = max(map(str.split, steps.read_text().splitlines()), key=lambda line: float(line[0]))
    print("The longest step was in", *longest[1:], file=sys.stderr)
    replacements = [end - start for each in probed for start, end in each.replacements]
    return [
        ("Stored by the last release", old.stored, None),
        ("Stored now", new.stored, None),
        ("Refused now", new.refused, None),
        ("Peak memory, MiB", max(peaks), 400),
        ("Longest step of the event loop, s of CPU", float(longest[0]), 0.5),
        ("From a restart to running controllers, s", restart, None),
        (
            "Longest time with no renewal of the Lease, s",
            max(p.longest_unrenewed for p in probed),
            10,
        ),
        (
            f"Slowest of {len(replacements)} replacements in another namespace, s",
            max(replacements),
            2,
        ),
        ("Failed admissions there", sum(each.failed_admissions for each in probed), 0),
        (f"Lost of {len(before)} running pods", len(before - await running_pods(old)), 0),
        ("CPU at rest, % of a core", 100 * busy, 5),
        ("Log lines in a minute at rest", len(entries) - lines, 10),
        ("Errors in the log since the restart", sum(e["level"] == "error" for e in entries), 0),
    ]


async def main() -> bool:
    # The API server would otherwise take most of the memory for these objects.
    os.environ.setdefault("GOMEMLIMIT", "10GiB")
    logs.configure("error", "text")
    async with open_stage() as stage:
        figures = await measure(stage)
    print("| Figure | Target | Measured |\n|---|---|---|")
    missed = [name for name, value, most in figures if most is not None and value > most]
    for name, value, most in figures:
        target, verdict = "" if most is None else f"≤ {most}", ", missed" * (name in missed)
        print(f"| {name} | {target} | {value:.3g}{verdict} |")
    return not missed


if __name__ == "__main__":
    sys.exit(not asyncio.run(main()))
