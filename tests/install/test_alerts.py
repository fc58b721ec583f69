"""The alerts on serving, evaluated by Prometheus over the metrics of sets that were simulated."""

import time
from collections import defaultdict

import pytest
from aiohttp import web

from grove.api import kinds
from grove.reconcilers.podcliqueset import condition_metric
from grove.sandbox.control_plane import ADDRESS, free_port
from tests.support.manifests import IN_ORDER, budget, instances
from tests.support.monitoring import prometheus
from tests.support.simulation import Simulation
from tests.support.waiting import eventually

pytestmark = pytest.mark.control_plane  # Like those tests, it needs a program from the cache.

MINUTES, STEP = 64, 30
NO_LEADER = range(3 * 60, 4 * 60)
"""The seconds in which no replica of the operator exports anything."""


def break_rank(sim, instance=0):
    sim.crash(f"{sim.name}-0-g-{instance}-w-0")


def heal_rank(sim):
    sim.heal(f"{sim.name}-0-g-0-w-0")


def scale(size):
    return lambda sim: sim.scale(kinds.GROUP, f"{sim.name}-0-g", size)


def scale_without_room(sim):
    sim.fits = lambda pod: False
    scale(2)(sim)


def update(sim):
    sim.apply(instances(2, tag="2", name=sim.name))


def delete_group(sim):
    sim.delete(kinds.GROUP, f"{sim.name}-0-g")


def evict(sim):
    sim.apply(instances(2, name=sim.name, group_fields=budget(1))).settle()
    assert sim.evict(f"{sim.name}-0-g-0-w-0") is None


def invalidate(sim):
    sim.apply(instances(1, name=sim.name, cliqueStartupType=IN_ORDER))


STORIES = {
    # The number of instances, and what happens in which minute. No later pod finishes loading.
    "outage": (1, {1: break_rank, 20: heal_rank}),
    "blip": (1, {6: break_rank, 7: heal_rank}),
    "half": (2, {1: break_rank}),
    "idle": (1, {1: scale(0)}),
    "cold": (1, {1: scale(0), 2: scale(2)}),
    "new": (0, {0: scale(2)}),
    "stuck": (0, {0: scale_without_room}),
    "grows": (1, {1: scale(3)}),
    "deleted": (1, {1: delete_group, 9: scale(0)}),
    "drained": (2, {1: evict}),
    "invalid": (1, {1: invalidate}),
    "updates": (2, {1: update}),
}


def exposition(start):
    """All stories as one scrape, whose samples have the times of the past minutes."""
    lines = []
    for name, (size, events) in STORIES.items():
        sim = Simulation(instances(size, name=name)).settle()
        sim.starts = lambda pod: False
        for second in range(0, MINUTES * 60, STEP):
            if event := events.get(second / 60):
                event(sim)
            if second == NO_LEADER.stop:
                sim.restart()
            sim.settle().wait(STEP)
            leader = "first" if second < NO_LEADER.start else "second"
            for sample in () if second in NO_LEADER else condition_metric([sim.pcs]).samples:
                labels = ",".join(f'{key}="{value}"' for key, value in sample.labels.items())
                series = f'{sample.name}{{{labels},instance="{leader}"}}'
                lines.append(f"{series} {sample.value} {(start + second) * 1000}\n")
    return "".join(lines)


def firing(values, duration, start):
    """The first and last minute of each time that a result has lasted for the rule's `for`."""
    runs = defaultdict(list)
    for position, (moment, _) in enumerate(values):
        runs[moment - position * STEP].append(moment - start)
    lasting = (run for run in runs.values() if run[-1] - run[0] >= duration)
    return [((run[0] + duration) / 60, run[-1] / 60) for run in lasting]


async def test_only_outages_and_lasting_troubles_fire_and_a_new_leader_delays_none(tmp_path):
    start = int(time.time()) - MINUTES * 60
    text, port = exposition(start), free_port()

    async def metrics(_):
        return web.Response(text=text)

    runner = web.ServerRunner(web.Server(metrics))
    await runner.setup()
    await web.TCPSite(runner, ADDRESS, port).start()
    job = {"job_name": "grove-operator", "honor_labels": True, "scrape_interval": "1s"}
    job["static_configs"] = [{"targets": [f"{ADDRESS}:{port}"]}]
    fired = {}
    try:
        async with prometheus(tmp_path, scrape_configs=[job]) as ask:

            async def is_scraped():
                return bool((await ask("query", query="up == 1"))["data"]["result"])

            await eventually(is_scraped)
            rules = [r for group in (await ask("rules"))["data"]["groups"] for r in group["rules"]]
            span = {"start": start, "end": start + MINUTES * 60, "step": STEP}
            for rule in (r for r in rules if "grove_podcliqueset_condition" in r["query"]):
                answer = await ask("query_range", query=rule["query"], **span)
                for series in answer["data"]["result"]:
                    if times := firing(series["values"], rule["duration"], start):
                        fired[rule["name"], series["metric"]["podcliqueset"]] = times
    finally:
        await runner.cleanup()

    assert fired == {
        ("GroveSetNotServing", "outage"): [(5, 21.5)],
        ("GroveSetNotServing", "deleted"): [(5, 10.5)],
        ("GroveSetDegraded", "half"): [(31, 64)],
        ("GroveSetBlocked", "invalid"): [(11, 64)],
        ("GroveSetUnavailable", "cold"): [(62, 64)],
        ("GroveSetUnavailable", "stuck"): [(30, 64)],
        ("GroveSetUnavailable", "new"): [(60, 64)],
    }
