"""The chart, installed in a sandbox by the real helm, with its pods running and its Service."""

import asyncio
import base64
import itertools
import json
from contextlib import asynccontextmanager, suppress

from grove.api import kinds
from grove.api.core import Builtin
from grove.runtime.api import Api
from grove.runtime.informer import Informer
from grove.sandbox import SandboxError
from grove.sandbox.nodes import HOLD
from grove.webhooks.configurations import MUTATING, VALIDATING
from tests.support import chart
from tests.support.audit import Audit
from tests.support.endpoints import pipe
from tests.support.manifests import clique, pcs
from tests.support.namespace import Namespace
from tests.support.pods import OperatorPod
from tests.support.waiting import eventually, running


class Installation:
    def __init__(self, sandbox, tasks):
        self.sandbox = sandbox
        self.home = Namespace(sandbox, chart.HOME)
        self.values = None
        self.audit = Audit(sandbox)
        self._tasks = tasks
        self._pods = {}
        self._routes = {}
        self._turns = itertools.count()

    @property
    def pods(self):
        return [pod for pod in self._pods.values() if not pod.deleted.is_set()]

    @staticmethod
    def with_held_pods(values):
        """The simulated kubelet is to call a pod ready only when it is."""
        return values | {"podAnnotations": {HOLD: ""}}

    async def helm(self, *arguments, values=None):
        values = None if values is None else self.with_held_pods(values)
        cluster = f"--kubeconfig={self.sandbox.kubeconfig}"
        result = await chart.helm(cluster, *arguments, values=values)
        assert result.code == 0, result.stderr
        return result

    async def deploy(self, verb, values):
        result = await self.helm(verb, "grove", chart.CHART, values=values)
        self.values = values
        await self.settled()
        return result

    async def uninstall(self):
        assert self.audit.new_denials() == []
        await self.helm("uninstall", "grove")
        self.values = None
        await self.home.has_exactly(kinds.POD, [])
        self.audit.news()  # helm takes their rights from the pods while they are stopping.

    async def settled(self):
        """Restarts what has ended, and returns the leader and the standbys once all are ready."""
        await self.home.kubectl("rollout", "status", "deployment/grove-operator", "--timeout=2m")

        def check():
            for pod in self.pods:
                if pod.process and pod.exit_code is not None:
                    pod.may_restart.set()
            assert all(pod.ready and pod.exit_code is None for pod in self.pods)
            leaders = [pod for pod in self.pods if pod.said("Started")]
            assert len(leaders) == 1
            return *leaders, *(pod for pod in self.pods if pod not in leaders)

        return await eventually(check)

    async def secret(self):
        data = (await self.home.get(kinds.SECRET, chart.SECRET_NAME)).get("data", {})
        return {name: base64.b64decode(text or "") for name, text in data.items()}

    async def store(self, data):
        encoded = {name: base64.b64encode(value).decode() for name, value in data.items()}
        await self.home.patch(kinds.SECRET, chart.SECRET_NAME, {"data": encoded})

    async def bundles(self):
        listings = [await self.home.api(kind).list() for kind in (MUTATING, VALIDATING)]
        hooks = (
            hook for listing in listings for each in listing.items for hook in each["webhooks"]
        )
        return {base64.b64decode(hook["clientConfig"].get("caBundle", "")) for hook in hooks}

    async def rotated(self, before):
        """Wait until every replica serves a new certificate, which is the Secret's."""

        async def check():
            secret = await self.secret()
            assert secret["tls.crt"] not in (before["tls.crt"], b"")
            assert await self.bundles() == {secret["ca.crt"]}
            assert {await pod.certificate() for pod in self.pods} == {secret["tls.crt"]}
            return secret

        return await eventually(check)

    def on_pod(self, change):
        pod, uid = change.new, change.objects[0].metadata.uid
        if pod is None or pod.metadata.terminating:
            if uid in self._pods:
                self._pods[uid].deleted.set()
        elif uid not in self._pods and pod.spec.get("nodeName"):
            self._pods[uid] = OperatorPod(self.sandbox, pod)
            self._tasks(self._pods[uid].live())

    def on_service(self, change):
        if change.new is None:
            self._routes.pop(change.old.metadata.uid).cancel()
        elif change.old is None:
            self._routes[change.new.metadata.uid] = self._tasks(self._route(change.new.spec))

    async def _route(self, service):
        """As kube-proxy: each connection goes to one ready pod, and stays with it."""
        (port,) = (each for each in service["ports"] if each["name"] == "webhooks")

        async def connect(reader, writer):
            selected = (p for p in self.pods if service["selector"].items() <= p.labels.items())
            with suppress(OSError):
                if ready := [pod for pod in selected if pod.ready]:
                    pod = ready[next(self._turns) % len(ready)]
                    far = await asyncio.open_connection(pod.address, pod.port(port["targetPort"]))
                    await asyncio.gather(pipe(reader, far[1]), pipe(far[0], writer))
            writer.close()

        server = await asyncio.start_server(connect, service["clusterIP"], port["port"])
        try:
            await asyncio.Future()
        finally:
            server.close()


@asynccontextmanager
async def open_installation(sandbox):
    """Nothing is installed yet. Its namespace admits only restricted pods."""
    await sandbox.ensure_namespace(chart.HOME)
    restricted = (f"pod-security.kubernetes.io/{mode}=restricted" for mode in ("enforce", "warn"))
    await sandbox.kubectl("label", "namespace", chart.HOME, *restricted)
    tasks = []

    def start(work):
        tasks.append(asyncio.create_task(work))
        return tasks[-1]

    installation = Installation(sandbox, start)
    for kind, on_change in (
        (kinds.POD, installation.on_pod),
        (kinds.SERVICE, installation.on_service),
    ):
        informer = Informer(Api(sandbox.client, kind, Builtin), namespace=chart.HOME)
        informer.subscribe(on_change)
        start(informer.run())
    try:
        yield installation
    finally:
        for task in tasks:
            task.cancel()
        results = await asyncio.gather(*tasks, return_exceptions=True)
    assert [each for each in results if isinstance(each, Exception)] == []


class Stream:
    """`kubectl apply`, again and again, each time with an edit that both webhooks must see."""

    def __init__(self, ns):
        self.applied, self.failures = 0, []
        self._ns = ns

    async def run(self, pause):
        for number in itertools.count():
            marked = {"annotations": {"edit": str(number)}}
            manifest = json.dumps(pcs(clique("w"), name="stream", metadata=marked)).encode()
            try:
                await self._ns.kubectl("apply", "--validate=false", "-f", "-", stdin=manifest)
                self.applied += 1
            except SandboxError as error:
                self.failures.append(str(error))
            await asyncio.sleep(pause)

    async def goes_on(self):
        goal = self.applied + 3
        await eventually(lambda: self.applied >= goal)


@asynccontextmanager
async def streaming(ns, pause=0.3):
    stream = Stream(ns)
    async with running(stream.run(pause)):
        await stream.goes_on()
        yield stream
        await stream.goes_on()
