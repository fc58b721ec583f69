"""`helm upgrade` from the last release's chart, with its operator running a workload."""

import itertools

import pytest

from grove.api import kinds
from grove.runtime.objects import Key
from grove.sandbox.cluster import open_sandbox
from grove.sandbox.nodes import BROKEN_TAG
from tests.support import chart, release
from tests.support.installation import open_installation, streaming
from tests.support.manifests import chat
from tests.support.namespace import CONFIG_MAP, Namespace, uids
from tests.support.waiting import eventually

pytestmark = pytest.mark.control_plane

# What the release's README gives. Its chart and ours have one version, so the tag tells them apart.
DOCUMENTED = {"image": {"repository": "example/grove-operator"}}
RELEASED = {"image": DOCUMENTED["image"] | {"tag": release.TAG}}

_numbers = itertools.count()


@pytest.fixture(scope="module")
async def installation():
    async with open_sandbox(node_count=2) as sandbox, open_installation(sandbox) as installation:
        yield installation


@pytest.fixture
async def ns(installation):
    """The release runs a set in it, and none of that set's pods may be replaced."""
    sandbox = installation.sandbox
    ns = await Namespace.create(sandbox, f"test-{next(_numbers)}")
    await release.install_crds(sandbox)
    folder = release.path("manifests/chart")
    await installation.helm("install", "grove", folder, "--skip-crds", values=RELEASED)
    await installation.settled()
    await ns.deploy(chat())
    before = await ns.pods()
    yield ns
    assert uids(await ns.pods()).items() >= uids(before).items()
    await ns.clear()
    await ns.has_exactly(kinds.POD, [])
    await installation.uninstall()
    await installation.home.has_exactly(CONFIG_MAP, ["kube-root-ca.crt"])
    await installation.home.kubectl("delete", "secrets", "--all")


async def test_a_plain_upgrade_brings_the_crds_keeps_the_secret_and_fails_no_request(
    installation, ns
):
    async def authority():
        secret = await installation.secret()
        return secret["ca.crt"], secret["ca.key"]

    old, before = installation.pods, await authority()

    async with streaming(ns) as stream:
        await installation.deploy("upgrade", DOCUMENTED)
        await eventually(lambda: [pod.exit_code for pod in old] == [0, 0])

    assert stream.failures == []
    assert await authority() == before
    crd = await ns.api(kinds.CRD).get(Key("", kinds.SET.resource))
    assert crd["metadata"]["annotations"]["kustomize.toolkit.fluxcd.io/prune"] == "disabled"
    await installation.deploy("upgrade", DOCUMENTED)
    assert list(await installation.home.list(CONFIG_MAP)) == ["kube-root-ca.crt"]
    assert await authority() == before

    assert installation.audit.new_denials() == []
    newer = installation.pods
    await installation.helm("rollback", "grove", "1", *await chart.forcing_conflicts())
    await installation.settled()
    await eventually(lambda: None not in [pod.exit_code for pod in newer])
    installation.audit.news()  # The rollback took rights from pods that were still running.
    assert await authority() == before


async def test_failed_upgrades_leave_replicas_that_can_be_replaced(installation, ns):
    async def fail_and_lose_every_replica(level):
        serving = installation.pods
        flags = (
            "--reuse-values",
            f"--set=image.tag={BROKEN_TAG.lstrip(':')},config.logLevel={level}",
        )
        await installation.helm("upgrade", "grove", chart.CHART, *flags)
        for pod in serving:
            await installation.home.delete(kinds.POD, pod.name)
        await eventually(lambda: not set(serving) & set(installation.pods))
        await eventually(lambda: sum(pod.ready for pod in installation.pods) == 2)

    await fail_and_lose_every_replica("debug")
    flags = "--reset-then-reuse-values", "--set=image.tag=next"
    await installation.helm("upgrade", "grove", chart.CHART, *flags)
    await installation.settled()
    await fail_and_lose_every_replica("error")
