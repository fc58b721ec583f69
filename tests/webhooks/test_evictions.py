"""What the webhook for evictions does around the decision: its deadline, failures and counter."""

import asyncio

import pytest
from prometheus_client import REGISTRY

from grove.api import kinds
from grove.plan.reconcile.evictions import Verdict
from grove.runtime.errors import TransportError
from grove.runtime.objects import Key
from grove.webhooks.admission.evictions import EvictionAdmission
from grove.webhooks.configurations import EVICTION_TIMEOUT_SECONDS
from grove.webhooks.protocol import AdmissionRequest, MalformedRequest
from tests.support.drains import eviction
from tests.support.manifests import clique, pcs
from tests.support.simulation import Simulation
from tests.support.virtual_time import clock, virtual_time

APP = Key("demo", "app")
GRANTED = Verdict(refusal=None, reason="", set_key=APP)
REFUSED = Verdict(refusal="the budget is spent", reason="Spent", set_key=APP)


class Scripted:
    """Gives the cliques `a` and `b` a budget. Each decision takes a while, and ends as given."""

    def __init__(self, result, seconds=0):
        self.sim = Simulation(pcs(clique("a", 2), clique("b"), clique("free"))).settle()
        self.admission = EvictionAdmission(self.sim.harness.view, self)
        self.dry_runs = []
        self._result, self._seconds = result, seconds

    def component_of(self, pod):
        name = pod.name.rpartition("-")[0]
        return Key(pod.namespace, name) if name in ("app-0-a", "app-0-b") else None

    async def admit(self, pod, *, dry_run):
        self.dry_runs.append(dry_run)
        await asyncio.sleep(self._seconds)
        if isinstance(self._result, Exception):
            raise self._result
        return self._result

    async def evict(self, hostname, options=None, **fields):
        """Returns the refusal or None, and the time of the answer."""
        name = self.sim.pods()[hostname].metadata.name
        kind = {"group": "policy", "version": "v1", "kind": "Eviction"}
        request = {"uid": "u", "kind": kind, "operation": "CREATE", "namespace": "demo"}
        request |= {"name": name, "object": eviction(name, **options or {})} | fields
        response = await self.admission.validate(AdmissionRequest.model_validate(request))
        return response.refusal, clock()


def counted(reason):
    series = {"namespace": "demo", "podcliqueset": "app", "reason": reason}
    return REGISTRY.get_sample_value("grove_evictions_refused_total", series)


@pytest.fixture
def scripted():
    made = []
    yield lambda *arguments: made.append(Scripted(*arguments)) or made[-1]
    for sim in (each.sim for each in made if each.sim.all(kinds.SET)):
        sim.remove(kinds.SET, "app")


@virtual_time
async def test_a_refusal_is_a_429_and_is_counted_for_as_long_as_its_set_exists(scripted):
    budgets = scripted(REFUSED)

    refusal, _ = await budgets.evict("app-0-a-0")
    await budgets.evict("app-0-a-1")

    assert refusal == {"code": 429, "reason": "TooManyRequests", "message": "the budget is spent"}
    assert counted("Spent") == 2
    budgets.sim.remove(kinds.SET, "app")
    assert counted("Spent") is None
    await budgets.evict("app-0-a-0")
    assert counted("Spent") is None


@pytest.mark.parametrize(
    ("fields", "is_dry_run"),
    [
        ({"dryRun": True}, True),
        ({"dryRun": False, "options": {"dryRun": ["All"]}}, True),
        ({"dryRun": False, "options": {"dryRun": [], "gracePeriodSeconds": 0}}, False),
    ],
    ids=["on the request", "in the Eviction", "nowhere"],
)
@virtual_time
async def test_a_dry_run_is_recognised_and_not_counted(scripted, fields, is_dry_run):
    budgets = scripted(REFUSED)

    refusal, _ = await budgets.evict("app-0-a-0", **fields)

    assert (refusal["code"], budgets.dry_runs) == (429, [is_dry_run])
    assert counted("Spent") == (None if is_dry_run else 1)


@pytest.mark.parametrize(
    ("result", "seconds", "cause"),
    [
        (TransportError("etcd is down"), 0, "it cannot be checked now: etcd is down"),
        (KeyError("a bug"), 0, "Grove failed to check it; see the operator's log"),
        (GRANTED, 60, "it could not be checked within 2 s"),
    ],
    ids=["error", "crash", "deadline"],
)
@virtual_time
async def test_without_a_decision_only_protected_pods_are_held(scripted, result, seconds, cause):
    budgets = scripted(result, seconds)

    *held, free = await asyncio.gather(
        *map(budgets.evict, ("app-0-a-0", "app-0-a-1", "app-0-free-0"))
    )

    assert free[0] is None
    for refusal, answered_at in held:
        assert refusal["code"] == 429
        assert refusal["message"] == f"app-0-a has a disruption budget, and {cause}"
        assert answered_at <= EVICTION_TIMEOUT_SECONDS / 2
    assert counted("Undecided") == 2


@virtual_time
async def test_evictions_take_turns_in_a_component_and_not_across_components(scripted):
    budgets = scripted(GRANTED, 0.5)

    answers = await asyncio.gather(*map(budgets.evict, ("app-0-a-0", "app-0-a-1", "app-0-b-0")))

    assert answers == [(None, 0.5), (None, 1), (None, 0.5)]


@virtual_time
async def test_a_name_that_no_pod_can_have_is_not_looked_up(scripted):
    budgets = scripted(REFUSED)

    assert await budgets.evict("app-0-a-0", name="app-0-a-x?watch") == (None, 0)
    assert budgets.dry_runs == []


@virtual_time
async def test_what_is_no_eviction_is_refused_with_its_cause(scripted):
    with pytest.raises(MalformedRequest, match="admits an Eviction, not a Pod"):
        await scripted(GRANTED).evict("app-0-a-0", kind={"version": "v1", "kind": "Pod"})
