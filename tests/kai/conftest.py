"""Each module here has a sandbox with the real KAI, and an operator with topology turned on."""

import pytest

from tests.support.manifests import KAI
from tests.support.operator import Operator
from tests.support.placing import TOPOLOGY, vacate
from tests.support.real_schedulers import open_real_sandbox

CONFIG = {"scheduler": {"profiles": [{"name": KAI}]}, "topologyAwareScheduling": TOPOLOGY}


@pytest.fixture(scope="module")
def adjust():
    """A module overrides this to change the scheduler before it starts."""


@pytest.fixture(scope="module")
async def sandbox(adjust):
    async with open_real_sandbox(KAI, adjust) as sandbox:
        yield sandbox


@pytest.fixture(scope="module")
async def operator(sandbox):
    operator = Operator(sandbox)
    await operator.start(config=CONFIG, webhooks=True)
    yield operator
    operator.kill()


@pytest.fixture(autouse=True)
async def _an_empty_cluster_and_no_errors(sandbox, operator, ns):
    yield
    await vacate(ns)
    await ns.kubectl("uncordon", "--selector=kubernetes.io/os")
    sandbox.check_running()
    assert [entry for entry in operator.log() if entry["level"] == "error"] == []
