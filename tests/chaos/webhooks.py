"""The chart's default webhooks, for the namespace of one trial."""

import base64
from contextlib import AsyncExitStack, asynccontextmanager
from functools import cache

import yaml

from grove.runtime.objects import Key
from grove.sandbox.control_plane import private_address
from grove.webhooks.certs import pki
from grove.webhooks.configurations import EVICTIONS, HOOKS, MUTATING, VALIDATING
from grove.webhooks.protected_pods import FAILING_CLOSED
from tests.support.endpoints import Pair
from tests.support.manifests import ROOT
from tests.support.waiting import eventually

_KINDS = {kind.kind: kind for kind in (MUTATING, VALIDATING)}
_PORT = 2750


def configuration_name(namespace, in_the_chart):
    return f"{namespace}.{in_the_chart}"


@cache
def _of_the_chart():
    manifests = yaml.load_all((ROOT / "manifests/install.yaml").read_text(), yaml.CSafeLoader)
    return [each for each in manifests if each and each["kind"] in _KINDS]


@asynccontextmanager
async def registered(ns, folder):
    """Yields the settings with which a replica serves them.

    All replicas listen on one address. So the kernel does what a Service would: it gives each new
    connection to one of those that serve.
    """
    address = private_address()
    pair = Pair.new(address)
    (folder / pki.CERTIFICATE).write_bytes(pair.certificate)
    (folder / pki.KEY).write_bytes(pair.key)

    def for_the_trial(webhook):
        (path,) = (hook.path for hook in HOOKS if webhook["name"].endswith(hook.name))
        url = f"https://{address}:{_PORT}{path}"
        return webhook | {
            "clientConfig": {"url": url, "caBundle": base64.b64encode(pair.certificate).decode()},
            "namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": ns.name}},
        }

    async with AsyncExitStack() as stack:
        for each in _of_the_chart():
            api = ns.api(_KINDS[each["kind"]])
            name = configuration_name(ns.name, each["metadata"]["name"])
            webhooks = list(map(for_the_trial, each["webhooks"]))
            created = await api.create({"metadata": {"name": name}, "webhooks": webhooks})
            stack.push_async_callback(api.delete, Key("", name), uid=created["metadata"]["uid"])
        manual = {"certProvisionMode": "manual", "serverCertDir": str(folder)}
        yield manual | {"bindAddress": address, "port": _PORT, "serviceNamespace": ns.name}


async def evictions_fail_closed(ns):
    """Waits until the leader has added the webhook that fails closed."""
    key = Key("", configuration_name(ns.name, EVICTIONS.configuration))

    async def check():
        stored = await ns.api(EVICTIONS.kind).get(key)
        assert FAILING_CLOSED in [each["name"] for each in stored["webhooks"]]

    await eventually(check)
