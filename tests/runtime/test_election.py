"""Expiry as a function, and the election on the real API server."""

import asyncio
from contextlib import AsyncExitStack

import pytest
from hypothesis import given
from hypothesis import strategies as st

from grove.runtime import election, errors
from grove.runtime.api import Api
from grove.runtime.client import Client
from grove.runtime.credentials import Credentials
from grove.runtime.election import LEASES, ElectionError, Elector, ObservedLease, Timing
from grove.runtime.objects import Key
from tests.support.namespace import CONFIG_MAP
from tests.support.proxy import Fault
from tests.support.waiting import eventually, running

# No term runs out by itself in these tests. Where one should, they move the clock.
TIMING = Timing(lease_duration=900, renew_deadline=600, retry_period=0.05)


def lease(version, holder="other", **spec):
    return {"metadata": {"resourceVersion": version}, "spec": {"holderIdentity": holder, **spec}}


def test_a_lease_expires_by_our_clock_from_when_we_last_saw_it_change():
    observed, ancient = ObservedLease(), {"renewTime": "1999-01-01T00:00:00.000000Z"}

    assert observed.time_left(None, 100) == 0
    assert observed.time_left(lease("1", leaseDurationSeconds=20, **ancient), 100) == 20
    assert observed.time_left(lease("1", leaseDurationSeconds=20, **ancient), 119) == 1
    assert observed.time_left(lease("2"), 119) == 15
    assert observed.time_left(None, 130) == 4
    assert observed.time_left(None, 134) == 0
    assert observed.time_left(lease("3", holder="", leaseDurationSeconds=20), 135) == 0


@given(*[st.floats(0.01, 100)] * 3)
def test_a_term_covers_the_deadline_and_ends_before_a_rival_may_start(retry, deadline, margin):
    timing = Timing(deadline + margin, deadline, retry)

    assert deadline < timing.term < timing.lease_duration
    assert Timing().term == 12


@pytest.fixture
def skip_time(monkeypatch):
    def skip(seconds):
        before = election.clock
        monkeypatch.setattr(election, "clock", lambda: before() + seconds)

    return skip


@pytest.fixture
async def candidate(proxied_client, ns):
    async def start(*further, foreign=()):
        keys = [Key(ns.name, name) for name in ("lock", *further)]
        elector = Elector(proxied_client, keys, TIMING, foreign=foreign)
        elector.task = await stack.enter_async_context(running(elector.run()))
        return elector

    async with AsyncExitStack() as stack:
        yield start


async def leader(candidate):
    elector = await candidate()
    await eventually(elector.elected.is_set)
    return elector


async def spec_of(ns):
    return (await ns.get(LEASES, "lock"))["spec"]


async def more_requests(proxy, method):
    goal = proxy.count(method, "leases") + 3
    await eventually(lambda: proxy.count(method, "leases") >= goal)


async def held_by_another(ns):
    spec = {"holderIdentity": "go-grove", "leaseDurationSeconds": 500, "leaseTransitions": 4}
    await ns.api(LEASES).create({"metadata": {"namespace": ns.name, "name": "lock"}, "spec": spec})


async def test_of_many_candidates_one_leads_and_a_release_frees_the_way(candidate, proxy, ns):
    electors = [await candidate() for _ in range(4)]
    await more_requests(proxy, "PATCH")
    (first,) = (each for each in electors if each.elected.is_set())
    assert (await spec_of(ns))["holderIdentity"] == first.identity

    first.task.cancel()
    await asyncio.wait([first.task])
    proxy.faults.append(Fault("PATCH", "leases", status=409))
    await first.release()

    with pytest.raises(errors.NotLeading):
        first.check()
    await eventually(lambda: sum(each.elected.is_set() for each in electors) == 2)
    assert (await spec_of(ns))["leaseTransitions"] == 1


async def test_another_holder_is_waited_out_even_if_the_lease_is_deleted(
    candidate, proxy, ns, skip_time
):
    await held_by_another(ns)
    elector = await candidate()
    await more_requests(proxy, "GET")
    await ns.delete(LEASES, "lock")
    skip_time(400)
    await more_requests(proxy, "GET")
    assert not elector.elected.is_set()

    skip_time(100)
    await eventually(elector.elected.is_set)


async def test_lost_answers_edits_and_a_deletion_cost_no_leadership(candidate, proxy, ns):
    proxy.faults += [Fault("POST", "leases", commit=True), Fault("PATCH", "leases", commit=True)]
    elector = await leader(candidate)
    await more_requests(proxy, "PATCH")
    await ns.patch(LEASES, "lock", {"metadata": {"labels": {"a": "b"}}})
    await more_requests(proxy, "PATCH")
    await ns.delete(LEASES, "lock")

    spec = await eventually(lambda: spec_of(ns))

    assert (spec["holderIdentity"], spec["leaseTransitions"]) == (elector.identity, 0)
    assert not elector.task.done()


async def test_a_leader_that_finds_another_holder_gives_up_and_releases_nothing(candidate, ns):
    elector = await leader(candidate)

    await ns.patch(LEASES, "lock", {"spec": {"holderIdentity": "rival"}})

    with pytest.raises(errors.NotLeading, match="now held by rival"):
        await elector.task
    await elector.release()
    assert (await spec_of(ns))["holderIdentity"] == "rival"


async def test_a_leader_outlasts_failures_until_its_term_is_over(candidate, proxy, skip_time):
    elector = await leader(candidate)
    proxy.faults.append(Fault("PATCH", "leases", status=500, times=10**6))
    await more_requests(proxy, "PATCH")
    elector.check()

    skip_time(TIMING.term)

    with pytest.raises(errors.NotLeading, match="was not renewed"):
        await elector.task


async def test_a_lease_that_is_out_of_reach_is_an_error(proxied_client):
    with pytest.raises(ElectionError, match='namespaces "nowhere" not found'):
        await Elector(proxied_client, [Key("nowhere", "lock")], TIMING).run()


async def test_of_several_leases_all_are_needed_and_all_are_released(candidate, proxy, ns):
    await held_by_another(ns)
    elector = await candidate("custom")
    await more_requests(proxy, "GET")
    assert (elector.elected.is_set(), list(await ns.list(LEASES))) == (False, ["lock"])

    await ns.patch(LEASES, "lock", {"spec": {"holderIdentity": ""}})
    await eventually(elector.elected.is_set)
    await ns.patch(LEASES, "custom", {"spec": {"holderIdentity": "rival"}})

    with pytest.raises(errors.NotLeading, match="custom is now held by rival"):
        await elector.task
    await elector.release()
    assert (await spec_of(ns))["holderIdentity"] == ""


async def test_an_installations_own_standby_has_time_to_go_first(
    candidate, proxy, new_namespace, skip_time
):
    home = await new_namespace()
    await held_by_another(home)
    elector = await candidate(foreign=[Key(home.name, "lock")])
    await more_requests(proxy, "GET")

    await home.patch(LEASES, "lock", {"spec": {"holderIdentity": ""}})
    for _ in range(2):
        await more_requests(proxy, "GET")
    assert not elector.elected.is_set()

    skip_time(TIMING.lease_duration)
    await eventually(elector.elected.is_set)
    assert (await spec_of(home))["holderIdentity"] == elector.identity


@pytest.mark.parametrize("while_leading", [False, True])
async def test_an_installations_lease_that_is_gone_is_not_needed(
    candidate, proxy, new_namespace, while_leading
):
    home = await new_namespace()
    if while_leading:
        await home.api(LEASES).create({"metadata": {"namespace": home.name, "name": "lock"}})
    elector = await candidate(foreign=[Key(home.name, "lock"), Key("uninstalled", "lock")])
    await eventually(elector.elected.is_set)

    await home.kubectl("delete", "leases", "--all")
    for _ in range(2):
        await more_requests(proxy, "PATCH")

    elector.check()
    assert await home.list(LEASES) == {}


async def test_a_fence_stops_writes_but_no_read(sandbox, ns):
    def fence():
        raise errors.NotLeading("deposed")

    async with Client(Credentials(sandbox.kubeconfig), "test", fence=fence) as client:
        api = Api(client, CONFIG_MAP, dict)
        with pytest.raises(errors.NotLeading):
            await api.create({"metadata": {"namespace": ns.name, "name": "late"}})
        with pytest.raises(errors.NotFound):
            await api.get(Key(ns.name, "late"))
