"""An informer on the real API server, through a proxy that injects faults."""

import asyncio
import json

import pytest

from grove.api import kinds
from grove.api.core import Builtin
from grove.api.kinds import Kind
from grove.runtime import errors
from grove.runtime.api import Api, Selector
from grove.runtime.informer import Informer
from grove.runtime.manager import Manager, ManagerError
from grove.runtime.objects import Key
from grove.runtime.optional import Availability, OptionalInformer
from grove.sandbox import stand_ins
from tests.support.namespace import CONFIG_MAP
from tests.support.proxy import Fault
from tests.support.waiting import eventually, running

EXPIRED = json.dumps({"type": "ERROR", "object": {"kind": "Status", "code": 410}}).encode() + b"\n"


@pytest.fixture
async def informer(proxied_client, proxy, ns):
    informer = Informer(Api(proxied_client, CONFIG_MAP, Builtin), Selector({"test": ns.name}))
    async with running(informer.run()):
        await eventually(lambda: proxy.count("WATCH") == 1)
        yield informer


def selected(ns, name, **fields):
    return {"metadata": {"namespace": ns.name, "name": name, "labels": {"test": ns.name}}, **fields}


async def holds(informer, *names):
    await eventually(lambda: sorted(obj.metadata.name for obj in informer) == list(names))


async def test_it_follows_objects_into_and_out_of_its_selector(informer, ns):
    await ns.api(CONFIG_MAP).create(selected(ns, "huge", data={"k": "\x01" * 400_000}))
    await holds(informer, "huge")

    await ns.patch(CONFIG_MAP, "huge", {"metadata": {"labels": None}})
    await holds(informer)


async def test_a_listing_from_the_servers_cache_is_caught_up_by_the_watch(
    proxied_client, proxy, ns
):
    informer = Informer(Api(proxied_client, CONFIG_MAP, Builtin), Selector({"test": ns.name}))
    await ns.api(CONFIG_MAP).create(selected(ns, "before"))
    await informer.fill(may_lag=True)
    await ns.api(CONFIG_MAP).create(selected(ns, "between"))

    async with running(informer.run()):
        await holds(informer, "before", "between")
    assert (proxy.count("GET", "resourceVersion=0"), proxy.count("GET", "limit=500")) == (1, 0)


async def test_our_writes_show_although_the_watch_is_stalled(informer, proxy, ns):
    proxy.watches_flow.clear()

    kept = await informer.create(selected(ns, "kept"))
    kept = await informer.patch(kept.metadata, {"data": {"k": "v"}})
    await informer.delete((await informer.create(selected(ns, "brief"))).metadata)
    await informer.create({"metadata": {"namespace": ns.name, "name": "unlabelled"}})
    assert list(informer) == [kept]

    changes = []
    informer.subscribe(changes.append)
    proxy.watches_flow.set()
    await ns.api(CONFIG_MAP).create(selected(ns, "last"))
    await holds(informer, "kept", "last")
    assert [change.new.metadata.name for change in changes] == ["kept", "last"]
    assert [change.replayed for change in changes] == [True, False]


async def test_a_conflict_refreshes_the_object_for_the_next_decision(informer, proxy, ns):
    proxy.watches_flow.clear()
    stale = await informer.create(selected(ns, "a"))
    await ns.patch(CONFIG_MAP, "a", {"metadata": {"annotations": {"by": "someone"}}})

    with pytest.raises(errors.Conflict):
        await informer.patch(stale.metadata, {"data": {"k": "v"}})

    assert informer.get(Key(ns.name, "a")).metadata.annotations == {"by": "someone"}


@pytest.mark.parametrize(
    ("faults", "lists"),
    [
        ([], 1),
        ([Fault("WATCH", "", status=429)], 1),
        ([Fault("WATCH", "", status=410)], 2),
        ([Fault("WATCH", "", status=200, body=EXPIRED)], 2),
    ],
    ids=["dropped", "429", "410", "410 event"],
)
async def test_a_broken_watch_resumes_and_relists_only_when_it_must(
    informer, proxy, ns, faults, lists
):
    await ns.api(CONFIG_MAP).create(selected(ns, "before"))
    await holds(informer, "before")

    proxy.faults = faults
    proxy.cut_watches()
    await ns.delete(CONFIG_MAP, "before")
    await ns.api(CONFIG_MAP).create(selected(ns, "during"))

    await holds(informer, "during")
    assert proxy.count("GET", "limit=500") == lists


@pytest.mark.parametrize("creating", [False, True], ids=["idle", "creating"])
async def test_a_server_that_went_back_in_time_is_listed_again(informer, proxy, ns, creating):
    informer.resource_version = "9" * 12  # As it is when etcd was restored under us.
    proxy.watches_flow.clear()

    api = informer if creating else ns.api(CONFIG_MAP)
    async with running(api.create(selected(ns, "a"))) as create:
        await eventually(lambda: ns.get(CONFIG_MAP, "a"))
        proxy.cut_watches()
        await create

    if creating:
        assert informer.get(Key(ns.name, "a")) is not None
    await holds(informer, "a")


async def test_deleting_what_is_gone_already_succeeds_and_leaves_nothing_behind(
    informer, proxy, ns
):
    proxy.watches_flow.clear()
    created = await informer.create(selected(ns, "a"))
    await ns.delete(CONFIG_MAP, "a")

    await informer.delete(created.metadata)

    assert list(informer) == []


async def test_an_object_may_be_gone_from_the_request_to_delete_it_unless_that_fails(
    informer, proxy, ns
):
    metadata = (await informer.create(selected(ns, "a"))).metadata
    proxy.faults = [Fault("DELETE", "configmaps", status=403)]

    refused = asyncio.create_task(informer.delete(metadata))
    await asyncio.sleep(0)
    assert informer.may_be_gone(metadata)
    with pytest.raises(errors.ApiError):
        await refused
    assert not informer.may_be_gone(metadata)

    await informer.delete(metadata)
    assert informer.may_be_gone(metadata)
    namesake = (await informer.create(selected(ns, "a"))).metadata
    assert informer.may_be_gone(metadata)
    assert not informer.may_be_gone(namesake)


@pytest.mark.parametrize("commit", [True, False])
async def test_after_a_write_times_out_the_store_shows_its_outcome_without_the_watch(
    proxied_client, proxy, ns, commit
):
    informer = Informer(Api(proxied_client, CONFIG_MAP, Builtin), Selector({"test": ns.name}))
    await informer.fill()
    metadata = (await informer.create(selected(ns, "a"))).metadata
    proxy.faults = [Fault(verb, "configmaps", 504, commit=commit) for verb in ("PATCH", "DELETE")]

    with pytest.raises(errors.ApiError):
        await informer.patch(metadata, {"metadata": {"labels": {"new": ""}}})
    assert ["new" in obj.metadata.labels for obj in informer] == [commit]

    with pytest.raises(errors.ApiError):
        await informer.delete(metadata)
    assert informer.may_be_gone(metadata) == commit


async def test_a_404_from_a_proxy_is_not_a_deletion(informer, proxy, ns):
    obj = await informer.create(selected(ns, "a"))
    proxy.faults = [Fault("DELETE", "configmaps", status=404, body=b"no such upstream")]

    with pytest.raises(errors.ApiError, match="no such upstream"):
        await informer.delete(obj.metadata)

    assert list(informer) == [obj]


@pytest.mark.parametrize(
    ("status", "timeout", "complaint"),
    [(403, 60, "the ConfigMap informer failed: HTTP 403"), (500, 0.1, "could not list configmaps")],
)
async def test_a_cache_that_cannot_fill_ends_the_manager(
    proxied_client, proxy, status, timeout, complaint
):
    proxy.faults = [Fault("GET", "configmaps", status=status, times=99)]
    manager = Manager(sync_timeout=timeout)
    manager.informers.append(Informer(Api(proxied_client, CONFIG_MAP, Builtin)))

    with pytest.raises(ManagerError, match=complaint):
        await manager.run(asyncio.Event())
    assert not manager.started.is_set()


async def test_a_list_that_times_out_is_asked_for_in_smaller_pages(proxy, proxied_client):
    proxy.faults.append(Fault("GET", "limit=500", status=504, times=1000))
    informer = Informer(Api(proxied_client, kinds.NAMESPACE, Builtin))

    async with running(informer.run()):
        await eventually(informer.synced.is_set)

    assert informer.get(Key("", "default"))


async def test_an_optional_informer_follows_a_kind_that_comes_and_goes(sandbox):
    kind = Kind("optional.test.grove.io/v1", "Thing", "things")
    informer, changes = OptionalInformer(Api(sandbox.client, kind, Builtin)), []
    informer.observe(lambda: changes.append(informer.served))

    async with running(informer.run()):
        await eventually(informer.synced.is_set)
        assert informer.availability is Availability.ABSENT

        await sandbox.install([stand_ins.definition(kind, "Cluster")])
        await informer.api.create(
            {"apiVersion": kind.api_version, "kind": kind.kind, "metadata": {"name": "a"}}
        )
        informer.expect()
        await holds(informer, "a")

        await sandbox.kubectl("delete", "crd", kind.resource)
        await eventually(lambda: not informer.served)

    assert (changes, list(informer)) == ([False, True, False], [])


@pytest.mark.parametrize(
    ("status", "meaning"), [(403, Availability.FORBIDDEN), (500, Availability.UNANSWERED)]
)
async def test_an_optional_informer_that_cannot_list_keeps_no_one_waiting(
    proxied_client, proxy, status, meaning
):
    proxy.faults = [refusal := Fault("GET", "configmaps", status=status, times=1000)]
    informer = OptionalInformer(Api(proxied_client, CONFIG_MAP, Builtin))

    async with running(informer.run()):
        await eventually(informer.synced.is_set)
        assert informer.availability is meaning

        refusal.times = 0
        await eventually(lambda: informer.served)
