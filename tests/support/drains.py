"""Drains and evictions as their senders make them, and what serves meanwhile."""

import asyncio
import json
from collections import Counter, defaultdict
from contextlib import asynccontextmanager

from grove.api import labels
from grove.runtime.client import Request
from grove.runtime.errors import ApiError
from grove.runtime.objects import Key
from grove.webhooks.configurations import EVICTIONS
from tests.support.waiting import eventually


async def drain(sandbox, *nodes, timeout=120, selector=""):
    """Cordons the nodes, and runs `kubectl drain` on all at once. Returns what it printed.

    kubectl repeats a refused eviction every 5 s. After `timeout` seconds, SandboxError is raised.
    A label `selector` spares the pods that other tests have left.
    """
    await sandbox.kubectl("cordon", *nodes)
    flags = (
        "--force",
        "--delete-emptydir-data",
        f"--timeout={timeout}s",
        f"--pod-selector={selector}",
    )
    drains = (sandbox.kubectl("drain", node, *flags, with_warnings=True) for node in nodes)
    results = await asyncio.gather(*drains, return_exceptions=True)
    if failure := next((each for each in results if isinstance(each, Exception)), None):
        raise failure
    return "".join(results)


@asynccontextmanager
async def under_maintenance(sandbox, *nodes):
    """Uncordons the nodes at the end, also after a failure, since other tests need them."""
    try:
        yield
    finally:
        await sandbox.kubectl("uncordon", *nodes)


def eviction(name, **delete_options):
    head = {"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": name}}
    return head | ({"deleteOptions": delete_options} if delete_options else {})


async def evict(ns, name, *, query=None, client=None, **delete_options):
    """Sends one eviction. Returns None if it is granted, and otherwise the ApiError."""
    path = f"/api/v1/namespaces/{ns.name}/pods/{name}/eviction"
    body = json.dumps(eviction(name, **delete_options)).encode()
    try:
        await (client or ns.sandbox.client).call(Request("POST", path, query or {}, body))
    except ApiError as error:
        return error
    return None


async def eviction_webhooks(ns):
    return (await ns.api(EVICTIONS.kind).get(Key("", EVICTIONS.configuration)))["webhooks"]


async def fails_closed_for(ns, *sets):
    """Waits until the chart's configuration has the webhook with the policy Fail for these sets."""

    async def check():
        strict = str([w for w in await eviction_webhooks(ns) if w["failurePolicy"] == "Fail"])
        return all(f"{ns.name}/{name}" in strict for name in sets)

    await eventually(check)


def whole_units(ready_pods, sizes):
    """For each component, the number of its units whose pods are all among `ready_pods`.

    `sizes` has the pods of one unit, by the name of a group or of a standalone clique, such as
    `{"app-0-decode": 4, "app-0-router": 1}`. No status of Grove's is read.
    """
    hostnames = defaultdict(set)
    for pod in ready_pods:
        found = pod.metadata.labels
        if labels.GROUP in found:
            # Ranks from before and after a recreation do not make a whole instance together.
            incarnation = pod.metadata.annotations.get(labels.INCARNATION)
            unit = found[labels.GROUP], found[labels.GROUP_REPLICA], incarnation
        else:
            unit = found.get(labels.CLIQUE), pod.metadata.uid
        hostnames[unit].add(pod.spec.hostname)
    whole = Counter(unit[0] for unit, own in hostnames.items() if len(own) == sizes.get(unit[0]))
    return {component: whole[component] for component in sizes}


def watching_units(ns, sizes):
    """Yields a list that gets `whole_units` after every pod event."""
    return ns.watching_pods(lambda ready: whole_units(ready, sizes))


def lowest(counts):
    """Each component's lowest count in the list that `watching_units` has yielded."""
    assert counts, "no pod has changed"
    return {component: min(each[component] for each in counts) for component in counts[0]}
