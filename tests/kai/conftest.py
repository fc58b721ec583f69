"""Each module here has a sandbox with the real KAI, and an operator with topology turned on."""

import pytest

from tests.support.manifests import KAI
from tests.support.operator import Operator
from tests.support.placing import TOPOLOGY, vacate
from tests.support.real_kai import open_kai_sandbox

CONFIG = {"scheduler": {"profiles": [{"name": KAI}]}, "topologyAwareScheduling": TOPOLOGY}


@pytest.fixture(scope="module")
def kai_options():
    """A module overrides this to pass options to `open_kai_sandbox`."""
    return {}


@pytest.fixture(scope="module")
async def sandbox(kai_options):
    async with open_kai_sandbox(**kai_options) as sandbox:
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
