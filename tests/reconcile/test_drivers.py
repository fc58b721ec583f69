"""The tests in memory prove the operator only while both drivers run the same code."""

import pytest
from prometheus_client import CollectorRegistry

from grove.api.config import Controllers
from grove.app import KINDS
from grove.offline import driver as offline
from grove.offline.cluster import MODELS
from grove.reconcilers import podcliqueset, podgang
from grove.reconcilers.shared.driver import Driver
from grove.reconcilers.shared.informers import Informers
from grove.runtime.client import Client
from grove.runtime.credentials import Credentials
from tests.support.views import ENVIRONMENT, NOW


@pytest.fixture
async def client():
    """It sends no request, since no informer or controller is started."""
    async with Client(Credentials(), "test") as client:
        yield client


@pytest.fixture
def informers(client):
    of_kinds = (i for kind in KINDS for i in kind.informers(client, ENVIRONMENT))
    return Informers(client, ENVIRONMENT, of_kinds)


async def test_both_drivers_have_the_same_reconcilers(client, informers, monkeypatch):
    for module in (podcliqueset, podgang):
        monkeypatch.setattr(module, "REGISTRY", CollectorRegistry())
    driver, in_memory = Driver(client, informers), offline.Driver(ENVIRONMENT, NOW)
    in_memory.start()

    names = [c.name for kind in KINDS for c in kind.controllers(driver, Controllers())]

    assert sorted(names) == sorted(in_memory.queues)


async def test_both_drivers_decode_a_kind_with_the_same_model(informers):
    assert {kind: informers.by_kind[kind].api.model for kind in MODELS} == MODELS
