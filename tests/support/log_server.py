"""Serves a `Simulation` as an API server would, with logs as its kubelets would."""

import asyncio
import json
import time
from collections import defaultdict
from contextlib import asynccontextmanager, suppress
from datetime import UTC, datetime

import yaml
from aiohttp import web

from grove.api import kinds
from grove.offline.cluster import MODELS
from grove.runtime.objects import Key
from tests.support.waiting import running

_KINDS = {kind.plural: kind for kind in MODELS}
_POLL_SECONDS = 0.01


def _status(code, message):
    return web.json_response({"kind": "Status", "code": code, "message": message}, status=code)


def _stamp(seconds):
    return f"{datetime.fromtimestamp(seconds, UTC):%Y-%m-%dT%H:%M:%S.%f}000Z"


def _selects(selector, values):
    def holds(term):
        key, has_value, value = term.lstrip("!").partition("=")
        return (values.get(key) == value if has_value else key in values) != term.startswith("!")

    return all(map(holds, filter(None, selector.split(","))))


class Run:
    """One run of a container."""

    def __init__(self):
        self.lines, self.has_ended = [], False
        self.started = {"startedAt": _stamp(time.time())}


class LogServer:
    def __init__(self, sim):
        self.sim, self.requests, self.open, self.most_open = sim, [], 0, 0
        self.refusals = {}
        """By hostname, the code and the message that answer a request for its log."""
        self.cuts = defaultdict(list)
        """By hostname, for each response: the bytes after which it ends, and whether abruptly."""
        self.trailers = {}
        """By hostname, an error that the kubelet appends to the log."""
        self.hanging, self.stalling, self.is_down = set(), set(), False
        """The hostnames whose requests get no answer, and those whose cuts are silent."""
        self._runs = {}  # By pod and container.
        self._events = defaultdict(list)
        self._cluster = sim.harness.cluster
        for kind in MODELS:
            self._cluster.stores[kind].subscribe(lambda change, k=kind: self._record(k, change))

    def start(self, *hostnames, container=None):
        """Starts, or starts again, one container or all that are no init containers."""
        for hostname in hostnames or self.sim.pods():
            pod = self.sim.pods()[hostname]
            for name in [container] if container else [c.name for c in pod.spec.containers]:
                self._runs.setdefault((pod.metadata.name, name), []).append(Run())
            self.report(hostname)
        return self

    def run_of(self, hostname, container=None):
        pod = self.sim.pods()[hostname]
        return self._runs[pod.metadata.name, container or pod.spec.containers[0].name][-1]

    def log(self, hostname, *texts, container=None, age=0, end=b"\n"):
        """All the lines get one time."""
        now = time.time() - age
        lines = (text if isinstance(text, bytes) else text.encode() for text in texts)
        self.run_of(hostname, container).lines += [(now, line + end) for line in lines]

    def restart_unreported(self, hostname):
        pod = self.sim.pods()[hostname]
        self.run_of(hostname).has_ended = True
        self._runs[pod.metadata.name, pod.spec.containers[0].name].append(Run())

    def report(self, hostname):
        """Writes the pod's status."""
        pod = self.sim.pods()[hostname]

        def state(run):
            ended = {"terminated": run.started | {"exitCode": 137, "reason": "OOMKilled"}}
            return ended if run.has_ended else {"running": run.started}

        def status(name):
            if not (runs := self._runs.get((pod.metadata.name, name))):
                return {"name": name, "state": {"waiting": {"reason": "PodInitializing"}}}
            last = {"lastState": state(runs[-2])} if runs[1:] else {}
            return {"name": name, "restartCount": len(runs) - 1, "state": state(runs[-1]), **last}

        statuses = {
            "containerStatuses": [status(c.name) for c in pod.spec.containers],
            "initContainerStatuses": [status(c.name) for c in pod.spec.init_containers],
        }
        self.sim.patch(kinds.POD, pod.metadata.name, {"status": statuses})

    @asynccontextmanager
    async def serving(self, folder):
        """Listens on loopback, and writes `kubeconfig`."""
        app = web.Application(middlewares=[self._unless_down])
        app.router.add_get("/api/v1/namespaces/demo/pods/{pod}/log", self._log)
        app.router.add_get("/{path:.*}", self._objects)
        runner = web.AppRunner(app, handler_cancellation=True, shutdown_timeout=0.01)
        await runner.setup()
        await web.TCPSite(runner, "127.0.0.1", 0).start()
        cluster = {"server": f"http://127.0.0.1:{runner.addresses[0][1]}"}
        config = {
            "clusters": [{"name": "c", "cluster": cluster}],
            "contexts": [{"name": "c", "context": {"cluster": "c", "namespace": "demo"}}],
            "current-context": "c",
        }
        self.kubeconfig = folder / "kubeconfig"
        self.kubeconfig.write_text(yaml.safe_dump(config))
        try:
            yield self
        finally:
            await runner.cleanup()

    @web.middleware
    async def _unless_down(self, request, handler):
        async with running(handler(request)) as task:
            while not (self.is_down or task.done()):
                await asyncio.wait([task], timeout=0.1)
            if self.is_down:
                request.transport.close()
                return web.Response()
            return task.result()

    def _record(self, kind, change):
        manifest = self._cluster.manifest(kind, change.objects[-1])
        if change.new is None:
            version = {"resourceVersion": str(self._cluster.version + 1)}
            manifest = manifest | {"metadata": manifest["metadata"] | version}
        self._events[kind].append(("MODIFIED" if change.new else "DELETED", manifest))

    async def _objects(self, request):
        kind, query = _KINDS.get(request.path.rpartition("/")[2]), request.query
        if kind is None:
            return _status(403, "forbidden")

        def is_selected(manifest):
            metadata, fields = manifest["metadata"], query.get("fieldSelector", "")
            has_labels = _selects(query.get("labelSelector", ""), metadata.get("labels", {}))
            return has_labels and _selects(fields, {"metadata.name": metadata["name"]})

        if "watch" not in query:
            items = (self._cluster.manifest(kind, obj) for obj in self._cluster.stores[kind])
            metadata = {"resourceVersion": str(self._cluster.version)}
            return web.json_response({"metadata": metadata, "items": [*filter(is_selected, items)]})
        response, sent = web.StreamResponse(), 0
        await response.prepare(request)
        while True:
            events, sent = self._events[kind][sent:], len(self._events[kind])
            for type_, manifest in events:
                is_new = int(manifest["metadata"]["resourceVersion"]) > int(
                    query["resourceVersion"]
                )
                if is_new and is_selected(manifest):
                    await response.write(json.dumps({"type": type_, "object": manifest}).encode())
                    await response.write(b"\n")
            await asyncio.sleep(_POLL_SECONDS)

    async def _log(self, request):
        name, query = request.match_info["pod"], request.query
        if not (pod := self._cluster.stores[kinds.POD].get(Key("demo", name))):
            return _status(404, f'pods "{name}" not found')
        hostname, runs = pod.spec.hostname, self._runs.get((name, query["container"]), [])
        self.requests.append((hostname, dict(query)))
        if hostname in self.hanging:
            await asyncio.Event().wait()
        if hostname in self.refusals:
            return _status(*self.refusals[hostname])
        if not (runs := runs[:-1] if "previous" in query else runs):
            return _status(400, f"container {query['container']} is not available")
        response = web.StreamResponse()
        await response.prepare(request)
        self.open += 1
        self.most_open = max(self.most_open, self.open)
        try:
            with suppress(ConnectionError):
                await self._send(request, response, runs[-1], hostname)
        finally:
            self.open -= 1
        return response

    async def _send(self, request, response, run, hostname):
        query, since, sent = request.query, 0, 0
        if "sinceTime" in query:
            since = datetime.strptime(query["sinceTime"], "%Y-%m-%dT%H:%M:%S%z").timestamp()
        elif "sinceSeconds" in query:
            since = time.time() - int(query["sinceSeconds"])
        position = max(0, len(run.lines) - int(query.get("tailLines", len(run.lines))))
        while True:
            is_last = run.has_ended or "follow" not in query or hostname in self.trailers
            lines, position = run.lines[position:], len(run.lines)
            body = b"".join(f"{_stamp(at)} ".encode() + text for at, text in lines if at >= since)
            if (cuts := self.cuts[hostname]) and sent + len(body) >= cuts[0][0]:
                size, is_abrupt = cuts.pop(0)
                await response.write(body[: max(0, size - sent)])
                if hostname in self.stalling:
                    await asyncio.Event().wait()
                if is_abrupt:
                    request.transport.close()
                return
            await response.write(body + self.trailers.get(hostname, b""))
            sent += len(body)
            await asyncio.sleep(_POLL_SECONDS)
            if is_last:
                return
