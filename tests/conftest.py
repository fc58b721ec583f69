"""Fixtures. Whatever needs an API server shares one real sandbox, and has a namespace in it."""

import gc
import importlib
import itertools
import os
import pkgutil
import signal
import time
from pathlib import Path

import pytest
import yaml
from hypothesis import HealthCheck, settings

import grove
from grove.runtime.client import Client
from grove.runtime.credentials import Credentials
from grove.sandbox import stand_ins
from grove.sandbox.cluster import open_sandbox

pytest.register_assert_rewrite("tests.support")

from tests.support import attached  # noqa: E402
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

# Hypothesis also draws the constants of the project's loaded modules. With all that tests use
# loaded, a test gets the same examples alone as after any other test.
_MODULES = [module.name for module in pkgutil.walk_packages(grove.__path__, "grove.")]
for _name in [*_MODULES, "hack.tools", "hack.bench.scale.waits"]:
    if _name != "grove.__main__":
        importlib.import_module(_name)

# The suite is bound by the CPU, so it trades memory for fewer collections, here and in Kubernetes'
# programs. Three sandboxes run at once, and each gets its share of the cores.
gc.set_threshold(50_000)
os.environ.setdefault("GOGC", "400")
os.environ.setdefault("GOMEMLIMIT", "1GiB")
os.environ.setdefault("GOMAXPROCS", str(max(1, (os.cpu_count() or 1) // 3)))

# A shell starts a background job with Ctrl-C ignored, and every process would inherit that.
signal.signal(signal.SIGINT, signal.default_int_handler)

_TEST_DATA = Path(os.environ["GROVE_TEST_DATA"]) if "GROVE_TEST_DATA" in os.environ else None
# A real cluster still has the namespaces of earlier runs.
_namespace_numbers = itertools.count(int(time.time()) if attached.KUBECONFIG else 0)
# Processes that test side by side share a real cluster.
_PREFIX = f"test-{os.getpid()}" if attached.KUBECONFIG else "test"


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """Marks the tests that use the shared sandbox. One that starts its own has to mark itself."""
    for item in items:
        if "sandbox" in item.fixturenames:
            item.add_marker(pytest.mark.control_plane)


@pytest.fixture(scope="session")
def scheduler_crds():
    """KAI's, Volcano's and NVIDIA's own where they are at hand, and otherwise stand-ins."""
    if _TEST_DATA is None:
        return list(stand_ins.definitions(["kai-scheduler", "volcano"]))
    files = sorted(_TEST_DATA.glob("crds/*/*.yaml"))
    crds = [yaml.safe_load(file.read_text()) for file in files]
    for crd in crds:
        crd["spec"]["names"].pop("shortNames", None)  # `pg` is to mean PodGang here.
    return crds


@pytest.fixture(scope="session")
async def sandbox(scheduler_crds, tmp_path_factory):
    if attached.KUBECONFIG:
        cluster = attached.attach(tmp_path_factory.mktemp("cluster"))
    else:
        cluster = open_sandbox(definitions=scheduler_crds)
    async with cluster as sandbox:
        yield sandbox


@pytest.fixture
async def new_namespace(sandbox):
    created = []

    async def create():
        created.append(await Namespace.create(sandbox, f"{_PREFIX}-{next(_namespace_numbers)}"))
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
    async with Client(Credentials(proxy.kubeconfig), "test") as client:
        yield client


@pytest.fixture(scope="session")
def test_data():
    if _TEST_DATA is None:
        pytest.skip("GROVE_TEST_DATA does not name a folder with third-party CRDs and manifests")
    return _TEST_DATA


@pytest.fixture(scope="session")
def optional_test_data():
    return _TEST_DATA
