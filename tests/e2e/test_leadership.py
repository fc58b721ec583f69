"""Operators with no configuration, as on laptops, beside each other and an installed one."""

import asyncio
import signal
from unittest.mock import Mock

import pytest

from grove import app
from grove.api.config import OperatorConfiguration
from grove.runtime.api import Api
from grove.runtime.credentials import Credentials
from grove.runtime.election import LEASES
from grove.runtime.errors import NotLeading
from grove.sandbox.cluster import open_sandbox
from grove.webhooks.configurations import VALIDATING
from tests.support import chart
from tests.support.manifests import clique, pcs
from tests.support.namespace import CONFIG_MAP, Namespace
from tests.support.operator import Operator, remove_lease
from tests.support.views import ENVIRONMENT
from tests.support.waiting import eventually, running


@pytest.fixture(scope="module")
async def sandbox():
    async with open_sandbox(node_count=1) as sandbox:
        yield sandbox


@pytest.fixture
async def start(sandbox):
    operators = []

    async def start(webhook_url=False, **election):
        """Without `resourceNamespace`, it is installed nowhere."""
        operators.append(operator := Operator(sandbox, f"operator-{len(operators)}"))
        operator.launch_as_administrator({"leaderElection": election}, webhook_url=webhook_url)
        return operator

    await sandbox.ensure_namespace(chart.HOME)
    yield start
    for operator in operators:
        operator.kill()
    await sandbox.kubectl("delete", "leases", "--all", f"--namespace={chart.HOME}")
    await remove_lease(sandbox, "default")


def has_started(operator):
    return "Started" in [entry["msg"] for entry in operator.log()]


async def test_of_two_on_laptops_one_acts_and_the_other_follows_it(start, ns):
    first = await start()
    await first.says("Started")
    second = await start(webhook_url=True, enabled=False)
    await second.says("Standing by")
    await ns.deploy(pcs(clique("w")))
    assert not has_started(second)
    assert (await ns.api(VALIDATING).list()).items == []

    first.process.popen.send_signal(signal.SIGTERM)

    await second.says("Serving admission")
    assert has_started(second)


@pytest.mark.parametrize("name", [chart.LEASE_NAME, "renamed"])
async def test_one_on_a_laptop_waits_for_an_installed_one(start, name):
    installed = await start(resourceNamespace=chart.HOME, resourceName=name)
    await installed.says("Started")

    await (laptop := await start()).says("Standing by")

    assert not has_started(laptop)


async def test_an_installed_one_that_comes_back_waits_for_the_laptop(start, sandbox):
    released = {"metadata": {"namespace": chart.HOME, "name": chart.LEASE_NAME}, "spec": {}}
    await Namespace(sandbox, chart.HOME).api(LEASES).create(released)
    await (await start()).says("Started")

    await (installed := await start(resourceNamespace=chart.HOME)).says("Standing by")

    assert not has_started(installed)


async def test_one_on_a_laptop_gives_way_to_a_new_installation(start):
    await (laptop := await start()).says("Started")

    await (await start(resourceNamespace=chart.HOME)).says("Started")

    await eventually(lambda: laptop.process.popen.poll() is not None)
    last_line = laptop.process.log.read_text().splitlines()[-1]
    assert last_line.endswith(f"has started, with the Lease {chart.HOME}/{chart.LEASE_NAME}")
    assert laptop.process.popen.returncode == 6


async def test_no_setting_of_the_election_lets_two_revisions_overlap(start):
    old = await start(resourceNamespace=chart.HOME, resourceName="old", enabled=False)
    await old.says("Started")

    await (new := await start(resourceNamespace=chart.HOME, resourceName="new")).says("Standing by")

    assert not has_started(new)


async def test_the_reconcilers_client_refuses_to_write_without_the_lease(sandbox, ns, monkeypatch):
    """A leader whose term has run out is stopped by the same check as this standby."""
    held = {"holderIdentity": "another", "leaseDurationSeconds": 3600}
    metadata = {"namespace": ns.name, "name": chart.LEASE_NAME}
    await ns.api(LEASES).create({"metadata": metadata, "spec": held})
    config = OperatorConfiguration.model_validate(
        {"leaderElection": {"resourceNamespace": ns.name}}
    )
    config = config.model_copy(update={"server": config.server.bound_to(sandbox.operator_address)})
    monkeypatch.setattr(app, "Driver", driver := Mock(wraps=app.Driver))

    async with running(
        app.run(config, ENVIRONMENT, Credentials(sandbox.kubeconfig), asyncio.Event())
    ):
        await eventually(lambda: driver.called)
        client = driver.call_args.args[0]

        with pytest.raises(NotLeading):
            await Api(client, CONFIG_MAP, dict).create({"metadata": metadata})
    await ns.delete(LEASES, chart.LEASE_NAME)
