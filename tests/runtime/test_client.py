"""Requests to the real API server, through a proxy that injects faults."""

import asyncio
from contextlib import aclosing

import pytest

from grove.runtime import errors
from grove.runtime.api import Api, Selector
from grove.runtime.client import Client, Limits
from grove.runtime.credentials import Credentials
from grove.runtime.flowcontrol import TokenBucket
from grove.runtime.objects import Key
from tests.support.namespace import CONFIG_MAP
from tests.support.proxy import Fault
from tests.support.waiting import eventually, running

NOW = {"Retry-After": "0"}


@pytest.fixture
def api(proxied_client):
    return Api(proxied_client, CONFIG_MAP, dict)


def named(ns, name, **fields):
    return {"metadata": {"namespace": ns.name, "name": name}, **fields}


async def test_a_list_is_paged_and_starts_over_unpaged_when_its_token_expires(api, proxy, ns):
    await asyncio.gather(*(api.create(named(ns, name)) for name in "abcde"))

    for faults in ([], [Fault("GET", "continue=", status=410)]):
        proxy.faults, proxy.requests = faults, []
        listing = await api.list(ns.name, page_size=2)

        names = [item["metadata"]["name"] for item in listing.items]
        assert [name for name in names if len(name) == 1] == list("abcde")
        assert {item["kind"] for item in listing.items} == {"ConfigMap"}
        assert proxy.count("GET") == 3
        assert proxy.count("GET", "resourceVersion") == 0
    assert "limit" not in proxy.requests[-1][1]


async def test_retry_after_is_obeyed_ten_times_and_no_more(api, proxy, ns):
    proxy.faults = [Fault("POST", "configmaps", 429, NOW, b"busy", times=10)]
    await api.create(named(ns, "patient"))

    proxy.faults = [Fault("GET", "patient", 503, NOW, times=99)]
    with pytest.raises(errors.ApiError, match="HTTP 503"):
        await api.get(Key(ns.name, "patient"))

    assert (proxy.count("POST"), proxy.count("GET")) == (11, 11)


async def test_throttled_writes_do_not_hold_up_others(api, proxy, ns):
    proxy.faults = [Fault("PATCH", "", 429, {"Retry-After": "3600"}, times=99)]
    count = Limits.concurrent_writes + 1

    async def write():
        await asyncio.gather(*(api.patch(Key(ns.name, "a"), {}) for _ in range(count)))

    async with running(write()):
        await eventually(lambda: proxy.count("PATCH") == count, timeout=30)


@pytest.mark.parametrize("fault", [{}, {"status": 504, "headers": NOW}], ids=["dropped", "timeout"])
async def test_a_create_that_may_have_committed_is_not_sent_again(api, proxy, ns, fault):
    proxy.faults = [Fault("POST", "configmaps", commit=True, **fault)]

    with pytest.raises(errors.ClientError) as raised:
        await api.create({"metadata": {"namespace": ns.name, "generateName": "once-"}})

    assert raised.value.may_have_committed
    assert len([name for name in await ns.list(CONFIG_MAP) if name.startswith("once-")]) == 1


async def test_a_create_that_a_stopping_server_turned_away_is_sent_again(api, proxy, ns):
    status = b'{"kind": "Status", "message": "apiserver is shutting down"}'
    proxy.faults = [Fault("POST", "configmaps", 503, NOW, status)]

    await api.create({"metadata": {"namespace": ns.name, "generateName": "once-"}})

    assert proxy.count("POST") == 2
    assert len([name for name in await ns.list(CONFIG_MAP) if name.startswith("once-")]) == 1


async def test_a_delete_spares_a_namesake_and_does_not_mind_absence(api, ns):
    key = Key(ns.name, "a")
    uid = (await api.create(named(ns, "a")))["metadata"]["uid"]

    with pytest.raises(errors.Conflict):
        await api.delete(key, uid="a-predecessor")
    assert await api.delete(key, uid=uid) is None
    assert await api.delete(key, uid=uid) is None
    assert "a" not in await ns.list(CONFIG_MAP)


async def test_a_silent_watch_ends_as_if_the_server_had_ended_it(proxy, ns):
    limits = Limits(watch_silence=2)
    async with Client(Credentials(proxy.kubeconfig), "test", limits) as client:
        api = Api(client, CONFIG_MAP, dict)
        version = (await api.list(ns.name)).resource_version
        proxy.watches_flow.clear()

        assert [event async for event in api.watch(version)] == []


def test_a_rate_limit_allows_its_burst_and_then_spaces_requests():
    bucket = TokenBucket(rate=2, burst=2, now=0)

    assert [bucket.reserve(0) for _ in range(4)] == [0, 0, 0.5, 1]
    assert [bucket.take(100) for _ in range(3)] == [True, True, False]


async def test_the_sandbox_serves_a_watch_that_names_no_version(api, ns):
    await api.create(named(ns, "earlier"))
    await ns.kubectl("create", "serviceaccount", "later")  # The kind's cache is now behind etcd.

    async with aclosing(api.watch("", ns.name, fields=Selector({"metadata.name": "earlier"}))) as w:
        event = await anext(w)

    assert (event.type, event.object["metadata"]["name"]) == ("ADDED", "earlier")
