"""A module here gets a sandbox and an operator for each real scheduler that it runs on.

It runs on all of `SCHEDULERS`, unless it names some with the marker `schedulers`.
"""

from collections.abc import Callable
from dataclasses import dataclass

import pytest

from grove.api import kueue
from grove.api.kinds import Kind
from grove.backends import volcano
from grove.backends.kai import objects as kai
from tests.support.manifests import GANG_SCHEDULING, KAI, on_kai, on_kueue, on_volcano
from tests.support.operator import Operator
from tests.support.placing import TOPOLOGY, vacate
from tests.support.queues import local_queue
from tests.support.real_schedulers import open_real_sandbox


@dataclass(frozen=True)
class Scheduler:
    name: str
    on: Callable
    """Builds a set for this scheduler, from the arguments of `pcs`."""
    kind: Kind
    """What Grove creates for a gang."""
    packs: bool = True
    """Whether a set may have topology constraints."""
    needs: tuple = ()
    """Manifests that each namespace needs, such as a queue."""
    profiles: tuple = ()
    """The profiles beside its own."""
    short_of_nodes: str = "Unschedulable"
    """The reason that a set gives while a gang lacks nodes."""


SCHEDULERS = {
    each.name: each
    for each in (
        Scheduler(KAI, on_kai, kai.POD_GROUP),
        Scheduler("volcano", on_volcano, volcano.POD_GROUP, packs=False),
        Scheduler(
            "kueue",
            on_kueue,
            kueue.WORKLOAD,
            needs=(local_queue("team"),),
            profiles=tuple(GANG_SCHEDULING["profiles"]),
            short_of_nodes="WaitingForRoom",
        ),
    )
}


def pytest_generate_tests(metafunc):
    if "scheduler" in metafunc.fixturenames:
        marker = metafunc.definition.get_closest_marker("schedulers")
        names = marker.args if marker else list(SCHEDULERS)
        metafunc.parametrize("scheduler", names, indirect=True, scope="module")


@pytest.fixture(scope="module")
def scheduler(request):
    return SCHEDULERS[request.param]


@pytest.fixture(scope="module")
def adjust():
    """A module overrides this to change the scheduler before it starts."""


@pytest.fixture(scope="module")
async def sandbox(scheduler, adjust):
    async with open_real_sandbox(scheduler.name, adjust) as sandbox:
        yield sandbox


@pytest.fixture(scope="module")
async def operator(sandbox, scheduler):
    profiles = [{"name": scheduler.name}, *scheduler.profiles]
    config = {"scheduler": {"profiles": profiles}, "topologyAwareScheduling": TOPOLOGY}
    operator = Operator(sandbox)
    await operator.start(config=config, webhooks=True)
    yield operator
    operator.kill()


@pytest.fixture
async def ns(ns, sandbox, scheduler, operator):
    """A test leaves all nodes free, and the operator's log without errors."""
    logged = len(operator.log())
    for manifest in scheduler.needs:
        await ns.apply(manifest)
    yield ns
    await vacate(ns)
    await ns.kubectl("uncordon", "--selector=kubernetes.io/os")
    sandbox.check_running()
    assert [entry for entry in operator.log()[logged:] if entry["level"] == "error"] == []
