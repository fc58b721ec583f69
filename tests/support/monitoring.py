"""The queries of the alerts and the dashboard, and what they need."""

import asyncio
import json
import re
import subprocess
from contextlib import asynccontextmanager, suppress

import aiohttp
import yaml

from grove.sandbox.control_plane import ADDRESS, free_port
from hack import tools
from tests.support.chart import CHART
from tests.support.waiting import eventually

ALERTS, DASHBOARD = CHART / "files" / "alerts.yaml", CHART / "files" / "dashboard.json"
_ADDED_BY_PROMETHEUS = {"job", "instance"}
_LANGUAGE = {"absent", "by", "changes", "histogram_quantile", "increase", "max", "or", "rate"}
_LANGUAGE |= {"max_over_time", "sum", "time", "unless"}


def queries():
    """Each with the labels that its legend or its text shows."""
    for group in yaml.safe_load(ALERTS.read_text())["groups"]:
        for rule in group["rules"]:
            yield rule["expr"], re.findall(r"\$labels\.(\w+)", str(rule["annotations"]))
    dashboard = json.loads(DASHBOARD.read_text().replace("$__rate_interval", "5m"))
    for target in (t for panel in dashboard["panels"] for t in panel.get("targets", ())):
        yield target["expr"], re.findall(r"{{(\w+)}}", target["legendFormat"])
    for variable in dashboard["templating"]["list"]:
        if found := re.fullmatch(r"label_values\((.*), (\w+)\)", variable["query"]):
            yield found[1], [found[2]]


def missing_from(scrape):
    """Metrics, and labels of them, that some query uses and the scrape lacks."""
    missing = []
    for query, shown in queries():
        grouped = [name for by in re.findall(r"by \((.*?)\)", query) for name in by.split(", ")]
        used = {*shown, *grouped, *re.findall(r'(\w+)(?:=|!=|=~)"', query)} - _ADDED_BY_PROMETHEUS
        bare = re.sub(r"{.*?}|\[.*?\]|(by|on) \(.*?\)|offset \w+", " ", query)
        metrics = set(re.findall(r"[a-z_]\w*", bare)) - _LANGUAGE
        assert metrics, query
        for metric in metrics:
            if scrape(metric) is None:
                missing.append(metric)
            missing += [f"{metric}{{{label}}}" for label in used - scrape.labels_of(metric)]
    return missing


async def refused_by_prometheus(folder):
    async with prometheus(folder) as ask:
        verdicts = [await ask("query", query=query) for query, _ in queries()]
    return [each for each in verdicts if each["status"] != "success"]


@asynccontextmanager
async def prometheus(folder, **config):
    """Yields a function that calls its API. It does not start with alerts that it cannot read."""
    (folder / "prometheus.yml").write_text(json.dumps({"rule_files": [str(ALERTS)], **config}))
    address = f"{ADDRESS}:{free_port()}"
    server = await asyncio.create_subprocess_exec(
        await tools.locate("prometheus"),
        f"--web.listen-address={address}",
        cwd=folder,
        stderr=subprocess.PIPE,
    )
    try:
        async with aiohttp.ClientSession(f"http://{address}") as session:

            async def is_ready():
                if server.returncode is not None:
                    raise RuntimeError((await server.stderr.read()).decode())
                with suppress(aiohttp.ClientError):
                    async with session.get("/-/ready") as response:
                        return response.ok
                return False

            async def ask(path, **parameters):
                async with session.get(f"/api/v1/{path}", params=parameters) as response:
                    return await response.json()

            await eventually(is_ready)
            yield ask
    finally:
        with suppress(ProcessLookupError):
            server.kill()
        await server.wait()
