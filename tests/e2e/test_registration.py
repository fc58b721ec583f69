"""`grove operator --webhook-url`."""

import signal
import socket

import pytest

from grove.runtime.api import Api
from grove.sandbox.control_plane import free_port
from grove.webhooks.configurations import MUTATING, VALIDATING
from tests.support import chart
from tests.support.commands import grove
from tests.support.manifests import clique, pcs
from tests.support.operator import remove_lease
from tests.support.waiting import eventually

OURS = [
    "grove-external-podcliqueset-defaulting-webhook",
    "grove-external-clustertopology-validating-webhook",
    "grove-external-grove-eviction-validating-webhook",
    "grove-external-podcliqueset-validating-webhook",
]


async def registered(sandbox):
    listings = [await Api(sandbox.client, kind, dict).list() for kind in (MUTATING, VALIDATING)]
    return [each["metadata"]["name"] for listing in listings for each in listing.items]


async def test_stale_configurations_are_replaced_and_a_clean_exit_leaves_none(operator, ns):
    await operator.unregister()
    await operator.start(config={"authorizer": {"enabled": True}}, webhook_url=True)
    assert len(await registered(ns.sandbox)) == 5

    await operator.start(webhook_url=True)
    assert await registered(ns.sandbox) == OURS
    assert "is invalid" in await ns.submit(pcs())

    operator.process.popen.send_signal(signal.SIGTERM)
    await eventually(lambda: operator.process.popen.poll() is not None)
    assert operator.process.popen.returncode == 0
    assert await registered(ns.sandbox) == []


async def test_a_crash_blocks_no_edit(operator, ns):
    await operator.start(config={"authorizer": {"enabled": True}}, webhook_url=True)
    await ns.deploy(pcs(clique("w")))

    operator.kill()

    assert len(await registered(ns.sandbox)) == 5
    assert (await ns.apply(pcs(clique("w", 2))))["metadata"]["generation"] == 2
    await ns.kubectl("label", "pclq/app-0-w", "team=x")


async def test_a_url_that_the_server_cannot_reach_is_an_error(operator, ns, tmp_path):
    config = tmp_path / "config.yaml"
    config.write_text("logLevel: error\nserver: {webhooks: {bindAddress: '127.0.0.1'}}")
    operator.kill()
    await remove_lease(ns.sandbox, chart.HOME)
    # Bound, so that nothing else can be what answers there.
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.2", free_port()))
        url = "https://{}:{}".format(*deaf.getsockname())

        result = await grove(
            "operator",
            f"--kubeconfig={ns.sandbox.kubeconfig}",
            f"--config={config}",
            f"--webhook-url={url}",
        )

    assert result.complaint().endswith("give a --webhook-url that the API server can reach")
    assert result.code == 4
    assert await registered(ns.sandbox) == []
    await operator.start()
    await ns.deploy(pcs(clique("w")))


async def test_a_port_in_use(operator, sandbox):
    operator.kill()
    await remove_lease(sandbox, chart.HOME)
    with socket.create_server(("127.0.0.1", 0)) as taken:
        address = f"127.0.0.1:{taken.getsockname()[1]}"

        result = await grove(
            "operator", f"--kubeconfig={sandbox.kubeconfig}", f"--webhook-url=https://{address}"
        )

    assert result.code == 4
    assert result.stderr.splitlines()[-1].startswith(f"grove: cannot serve admission on {address}")


@pytest.mark.parametrize(
    "url",
    ["", "http://localhost:1", "localhost:1", "https://localhost:x", "https://localhost/hook"],
)
async def test_what_is_not_a_url_for_it(url):
    result = await grove("operator", f"--webhook-url={url}")

    assert result.complaint().endswith("is not of the form https://HOST:PORT")
    assert result.code == 1
