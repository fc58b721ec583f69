"""Fixtures. Whatever needs an API server shares one real sandbox, and has a namespace in it."""

import itertools
import os
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

from grove.runtime.client import Client
from grove.runtime.credentials import Credentials
from grove.sandbox.cluster import open_sandbox

pytest.register_assert_rewrite("tests.support")

from tests.support.namespace import Namespace  # noqa: E402
from tests.support.proxy import open_proxy  # noqa: E402

settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    suppress_health_check=[HealthCheck.too_slow],
)
settings.load_profile("seeded")

_namespace_numbers = itertools.count()


@pytest.fixture(scope="session")
async def sandbox():
    async with open_sandbox() as sandbox:
        yield sandbox


@pytest.fixture
async def new_namespace(sandbox):
    created = []

    async def create():
        created.append(await Namespace.create(sandbox, f"test-{next(_namespace_numbers)}"))
        return created[-1]

    yield create
    for namespace in created:
        await namespace.clear()


@pytest.fixture
async def ns(new_namespace):
    return await new_namespace()


@pytest.fixture
async def proxy(sandbox, tmp_path):
    async with open_proxy(sandbox, tmp_path) as proxy:
        yield proxy


@pytest.fixture
async def proxied_client(proxy):
    async with Client(Credentials(str(proxy.kubeconfig)), "test") as client:
        yield client


@pytest.fixture(scope="session")
def test_data():
    if "GROVE_TEST_DATA" not in os.environ:
        pytest.skip("GROVE_TEST_DATA does not name a folder with Go Grove's CRDs and samples")
    return Path(os.environ["GROVE_TEST_DATA"])
