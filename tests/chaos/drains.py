"""What a trial needs to drain a node: two nodes of its own, the eviction webhook, and a drainer."""

import asyncio
import base64
import json
from contextlib import asynccontextmanager, suppress

from grove.api import kinds
from grove.runtime.api import Selector
from grove.runtime.errors import ClientError, NotFound
from grove.runtime.objects import Key
from grove.sandbox import nodes
from grove.webhooks.certs import pki
from grove.webhooks.configurations import EVICTIONS, configuration
from tests.chaos.wire import OneNamespace
from tests.support.drains import evict
from tests.support.endpoints import Pair
from tests.support.manifests import HOST
from tests.support.waiting import eventually

_OWNER = "chaos.grove.io/trial"
"""The label of a trial's nodes, and the taint that keeps other trials' pods off them."""
_PORT = 2750
_RETRY_SECONDS = 0.5


def drained_node(ns):
    return f"{ns.name}-drained"


def _other_node(ns):
    return f"{ns.name}-other"


class OnOwnNodes(OneNamespace):
    """Keeps a trial's pods on its nodes, as the admission plugin PodNodeSelector would.

    A selector in the template would give each trial other hashes.
    """

    def __init__(self, ns, on_drained_node):
        super().__init__(ns.name)
        self._ns = ns
        self.on_drained_node = on_drained_node
        """The hostnames that start there. With None, a new pod may get either node."""

    def request(self, url, body):
        if not (body and url.partition("?")[0].endswith("/pods")):
            return body
        pod, selector = json.loads(body), {_OWNER: self._ns.name}
        if self.on_drained_node is not None:
            is_there = pod["spec"]["hostname"] in self.on_drained_node
            selector[HOST] = (drained_node if is_there else _other_node)(self._ns)
        tolerations = [{"key": _OWNER, "operator": "Exists"}]
        pod["spec"] |= {"nodeSelector": selector, "tolerations": tolerations}
        return json.dumps(pod).encode()


@asynccontextmanager
async def _existing(api, manifest):
    metadata = (await api.create(manifest))["metadata"]
    try:
        yield
    finally:
        await api.delete(Key("", metadata["name"]), uid=metadata["uid"])


@asynccontextmanager
async def own_nodes(ns):
    def node(name):
        metadata = {"name": name, "labels": {HOST: name, _OWNER: ns.name}}
        taints = [{"key": _OWNER, "effect": "NoSchedule"}]
        return nodes.node(0) | {"metadata": metadata, "spec": {"taints": taints}}

    api = ns.api(kinds.NODE)
    async with _existing(api, node(drained_node(ns))), _existing(api, node(_other_node(ns))):
        yield


@asynccontextmanager
async def eviction_webhook(ns, address, folder):
    """Registers it for one namespace, and yields the settings with which an operator serves it.

    Its policy is Fail, so no eviction passes while the operator is dead.
    """
    pair = Pair.new(address)
    (folder / pki.CERTIFICATE).write_bytes(pair.certificate)
    (folder / pki.KEY).write_bytes(pair.key)
    client_config = {
        "url": f"https://{address}:{_PORT}{EVICTIONS.path}",
        "caBundle": base64.b64encode(pair.certificate).decode(),
    }
    manifest = configuration(EVICTIONS, ns.name, lambda hook: client_config, [])
    namespaces = {"matchLabels": {"kubernetes.io/metadata.name": ns.name}}
    (webhook,) = manifest["webhooks"]
    webhook |= {"namespaceSelector": namespaces, "failurePolicy": "Fail"}

    async def is_called():
        return "failed calling webhook" in str(await evict(ns, "app-0-web-zzzzz"))

    async with _existing(ns.api(EVICTIONS.kind), manifest):
        await eventually(is_called)
        settings = {"certProvisionMode": "manual", "serverCertDir": str(folder), "port": _PORT}
        yield {"server": {"webhooks": settings}}


async def patch_drained_node(ns, patch):
    await ns.api(kinds.NODE).patch(Key("", drained_node(ns)), patch)


async def pods_on_drained_node(ns):
    return list(await ns.list(kinds.POD, fields=Selector({"spec.nodeName": drained_node(ns)})))


async def evict_all(ns, names):
    """As `kubectl drain` does, but it tries again sooner, and after any error."""

    async def insist(name):
        while True:
            with suppress(ClientError):
                if isinstance(await evict(ns, name), NotFound | None):
                    return
            await asyncio.sleep(_RETRY_SECONDS)

    await asyncio.gather(*map(insist, names))
