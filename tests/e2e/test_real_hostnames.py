"""A hostname leads to one pod, even while that pod's predecessor is terminating."""

import asyncio
import socket

from grove.api import kinds
from grove.runtime.codec import ObjectEvent
from grove.runtime.objects import ApiResource
from tests.support import engine
from tests.support.manifests import pcs
from tests.support.waiting import eventually, running

pytestmark = engine.MARKS

SLICE = ApiResource("discovery.k8s.io/v1", "EndpointSlice", "endpointslices")
HOSTNAME = "app-0-web-0"


async def resolve(name):
    try:
        found = await asyncio.get_running_loop().getaddrinfo(name, None, family=socket.AF_INET)
    except socket.gaierror:
        return set()
    return {address for *_, (address, _port) in found}


async def record_published(ns, since, history):
    """Add to `history` the addresses that DNS is given for the hostname, after every change.

    The cache in front of DNS shows only one of these states in 30 s.
    """
    by_slice = {}
    async for event in ns.api(SLICE).watch(since, ns.name):
        if isinstance(event, ObjectEvent):
            endpoints = event.type != "DELETED" and event.object["endpoints"]
            by_slice[event.object["metadata"]["name"]] = {
                address
                for each in endpoints or ()
                if each.get("hostname") == HOSTNAME and each["conditions"]["ready"]
                for address in each["addresses"]
            }
            history.append(set().union(*by_slice.values()))


async def test_a_hostname_never_resolves_to_a_pod_and_its_predecessor(ns):
    name = f"{HOSTNAME}.app-0.{ns.name}.svc.cluster.local."
    since = (await ns.api(SLICE).list(ns.name)).resource_version
    # It does not stop by itself during the test.
    old = (await engine.deploy(ns, pcs(engine.role("web", drain_seconds=600))))[HOSTNAME]
    published, resolved = [], []

    async def leads_to(pod):
        resolved.append(await resolve(name))
        return engine.address_of(pod) in resolved[-1]

    async def leads_to_the_successor():
        new = (await ns.pods()).get(HOSTNAME)
        return new is not None and await leads_to(new)

    async with running(record_published(ns, since, published)) as recording:
        await eventually(lambda: {engine.address_of(old)} in published)
        await eventually(lambda: leads_to(old))

        await ns.delete(kinds.POD, old["metadata"]["name"])

        await eventually(leads_to_the_successor)
        await eventually(lambda: resolved[-1] in published)
        assert not recording.done()

    assert (await engine.status(old)).draining
    assert [addresses for addresses in resolved if len(addresses) > 1] == []
    assert [addresses for addresses in published if len(addresses) > 1] == []
    assert engine.address_of(old) not in resolved[-1]
