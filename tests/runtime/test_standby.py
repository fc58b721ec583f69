"""A standby that wins the Lease, on the real API server, while its watches are held back."""

import asyncio
import json
from contextlib import AsyncExitStack

import pytest

from grove.api.core import Builtin
from grove.runtime import informer as informer_module
from grove.runtime.api import Api, Selector
from grove.runtime.controller import Controller
from grove.runtime.election import LEASES, Elector, Timing
from grove.runtime.informer import Informer
from grove.runtime.manager import Manager
from grove.runtime.objects import Key
from grove.runtime.optional import Availability, OptionalInformer
from tests.support.namespace import CONFIG_MAP
from tests.support.proxy import Fault, Proxy, open_proxy
from tests.support.waiting import eventually, running

# A standby asks for the Lease only when its watch shows a release.
TIMING = Timing(lease_duration=3000, renew_deadline=2000, retry_period=1000)
EXPIRED = json.dumps({"type": "ERROR", "object": {"kind": "Status", "code": 410}}).encode() + b"\n"
LIST, LATEST = "limit=500", "limit=1"
LAST_WRITES = {"changed": {"by": "leader"}, "created": {}}


def is_short_watch(request):
    return request.query.get("timeoutSeconds") == str(informer_module._SHORT_WATCH)


class Lagging(Proxy):
    """Holds back the long watches of ConfigMaps. `watches_flow` applies to the short ones."""

    def __init__(self, *arguments):
        super().__init__(*arguments)
        self.short_watch_began = asyncio.Event()
        self.connections = []
        """Of each read of the latest version, and each short watch."""

    async def relay(self, request):
        if is_short_watch(request) or request.query.get("limit") == "1":
            self.connections.append(request.transport)
        return await super().relay(request)

    async def _before_events(self, request):
        if is_short_watch(request):
            self.short_watch_began.set()
            await self.watches_flow.wait()
        elif "configmaps" in request.path:
            await asyncio.Event().wait()


@pytest.fixture
async def proxy(sandbox, tmp_path):
    async with open_proxy(sandbox, tmp_path, Lagging) as proxy:
        yield proxy


@pytest.fixture(autouse=True)
def no_kind_is_small(monkeypatch):
    monkeypatch.setattr(informer_module, "_FEW_OBJECTS", 0)
    monkeypatch.setattr(informer_module, "_CATCH_UP_TIMEOUT", 60)


class Replica:
    """A manager whose one reconcile notes what the cache holds."""

    def __init__(self, client, ns, kind=Informer):
        self.ns, self.stop, self.seen = ns, asyncio.Event(), []
        self.informer = kind(Api(client, CONFIG_MAP, Builtin), Selector({"test": ns.name}))
        self.elector = Elector(client, [Key(ns.name, "lock")], TIMING)
        self.manager = Manager(self.elector)
        self.manager.informers.append(self.informer)

    def run(self):
        return self.manager.run(self.stop, self._controllers())

    def _controllers(self):
        controller = Controller("test", self._reconcile)
        controller.queue.add("only")
        yield controller

    async def _reconcile(self, _):
        self.seen.append({o.metadata.name: dict(o.metadata.annotations) for o in self.informer})

    async def first_view(self):
        await eventually(lambda: bool(self.seen))
        return self.seen[0]


async def create(ns, name, *, selected=True):
    labels = {"test": ns.name} if selected else {}
    metadata = {"namespace": ns.name, "name": name, "labels": labels}
    await ns.api(CONFIG_MAP).create({"metadata": metadata})


async def release(ns):
    await ns.patch(LEASES, "lock", {"spec": {"holderIdentity": ""}})


@pytest.fixture
async def standby(proxied_client, proxy, ns):
    """Starts a standby, and then makes the writes that its watch does not show."""

    async def start(replica=None):
        replica = replica or Replica(proxied_client, ns)
        replica.task = await stack.enter_async_context(running(replica.run()))
        await eventually(replica.manager.synced.is_set)
        await create(ns, "created")
        await ns.patch(CONFIG_MAP, "changed", {"metadata": {"annotations": {"by": "leader"}}})
        await ns.delete(CONFIG_MAP, "deleted")
        assert replica.manager.controllers == []
        proxy.requests.clear()
        return replica

    spec = {"holderIdentity": "leader", "leaseDurationSeconds": 3000, "leaseTransitions": 4}
    await ns.api(LEASES).create({"metadata": {"namespace": ns.name, "name": "lock"}, "spec": spec})
    for name in ("changed", "deleted"):
        await create(ns, name)
    async with AsyncExitStack() as stack:
        yield start


async def test_a_standby_catches_up_by_a_watch_and_lists_nothing(standby, proxy, ns, monkeypatch):
    monkeypatch.setattr(informer_module, "_SHORT_WATCH", 5)  # The bookmark follows our write below.
    replica = await standby()
    proxy.watches_flow.clear()

    await release(ns)
    await eventually(proxy.short_watch_began.is_set)
    # An old etcd reports no progress. A write that the informer never sees has the same effect.
    await create(ns, "unselected", selected=False)
    assert not replica.manager.started.is_set()
    proxy.watches_flow.set()

    assert await replica.first_view() == LAST_WRITES
    assert proxy.count("GET", LIST) == 0
    read, watch, *_ = proxy.connections
    assert read is watch

    replica.stop.set()
    await replica.task
    spec = (await ns.get(LEASES, "lock"))["spec"]
    assert (spec["holderIdentity"], spec["leaseDurationSeconds"]) == ("", 1)
    assert spec["leaseTransitions"] == 5


def bookmark(version):
    event = {"type": "BOOKMARK", "object": {"metadata": {"resourceVersion": version}}}
    return json.dumps(event).encode() + b"\n"


@pytest.mark.parametrize("trouble", ["silence", "410", "old bookmark", "error", "restore", "few"])
async def test_a_standby_whose_watch_proves_nothing_lists(standby, proxy, ns, monkeypatch, trouble):
    replica = await standby()
    match trouble:
        case "silence":
            proxy.watches_flow.clear()
            monkeypatch.setattr(informer_module, "_CATCH_UP_TIMEOUT", 0.5)
        case "410":
            proxy.faults.append(Fault("WATCH", "configmaps", status=200, body=EXPIRED))
        case "old bookmark":
            stale = bookmark(str(int(replica.informer.resource_version) + 1))
            proxy.faults.append(Fault("WATCH", "configmaps", status=200, body=stale))
        case "error":
            proxy.faults.append(Fault("GET", LATEST, status=500))
        case "restore":
            replica.informer.resource_version = "9" * 15
        case "few":
            monkeypatch.setattr(informer_module, "_FEW_OBJECTS", 10**6)

    await release(ns)

    assert await replica.first_view() == LAST_WRITES
    assert proxy.count("GET", LIST) == 1


async def test_an_optional_kind_that_cannot_be_read_is_unanswered_and_not_stale(
    standby, proxied_client, proxy, ns
):
    replica = await standby(Replica(proxied_client, ns, OptionalInformer))
    proxy.faults.append(Fault("GET", "configmaps", status=500, times=1000))

    await release(ns)

    assert await replica.first_view() == {}
    assert replica.informer.availability is Availability.UNANSWERED


@pytest.mark.parametrize("demanded_on_standby", [False, True])
async def test_an_informer_that_runs_on_demand_is_fresh_whenever_it_began(
    standby, proxied_client, proxy, ns, monkeypatch, demanded_on_standby
):
    monkeypatch.setattr(informer_module, "_FEW_OBJECTS", 10**6)
    replica = Replica(proxied_client, ns, OptionalInformer)
    replica.informer.await_demand()
    await standby(replica)
    if demanded_on_standby:
        replica.informer.demand()
        await replica.informer.synced.wait()
    await ns.delete(CONFIG_MAP, "changed")

    await release(ns)

    assert await replica.first_view() == ({"created": {}} if demanded_on_standby else {})
    replica.informer.demand()
    await replica.informer.synced.wait()
    assert [obj.metadata.name for obj in replica.informer] == ["created"]


async def test_a_process_that_finds_the_lease_free_takes_it_and_then_lists_once(
    proxied_client, proxy, ns
):
    await create(ns, "created")
    replica = Replica(proxied_client, ns)

    async with running(replica.run()):
        assert await replica.first_view() == {"created": {}}

    calls = [(method, "leases" in url) for method, url in proxy.requests if method != "WATCH"]
    assert calls == [("GET", True), ("POST", True), ("GET", False)]


async def test_a_standby_with_empty_caches_leaves_the_lease_to_others(proxied_client, proxy, ns):
    spec = {"holderIdentity": "leader", "leaseDurationSeconds": 3000}
    await ns.api(LEASES).create({"metadata": {"namespace": ns.name, "name": "lock"}, "spec": spec})
    proxy.faults.append(Fault("GET", "configmaps", status=500))
    replica = Replica(proxied_client, ns)

    async with running(replica.run()):
        await replica.elector.has_tried.wait()
        await release(ns)
        await eventually(replica.elector.elected.is_set)
        assert replica.manager.synced.is_set()
