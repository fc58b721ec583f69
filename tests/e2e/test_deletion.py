"""What can be deleted while no operator runs."""

import pytest

from grove.api import kinds, labels
from grove.features.mnnvl import COMPUTE_DOMAIN
from tests.support.manifests import chat, clique, gpus, nvlink, pcs
from tests.support.namespace import GENERATED, Namespace
from tests.support.placing import CONFIG
from tests.support.waiting import eventually

pytestmark = pytest.mark.operator(config=CONFIG | {"authorizer": {"enabled": True}}, webhooks=True)


async def test_a_set_and_a_namespace_go_without_an_operator(operator, ns):
    doomed = await Namespace.create(ns.sandbox, f"{ns.name}-doomed")
    for each in ns, doomed:
        await each.deploy(chat())
    operator.kill()

    await ns.kubectl("delete", "pcs/chat", f"namespace/{doomed.name}", "--timeout=2m")

    for kind in GENERATED:
        await ns.has_exactly(kind, [])


@pytest.mark.usefixtures("operator", "_free_nodes")
async def test_a_set_has_a_finalizer_only_while_it_has_compute_domains(ns):
    async def has(finalizers):
        assert (await ns.get(kinds.SET, "app"))["metadata"].get("finalizers", []) == finalizers

    await ns.deploy(pcs(clique("w", podSpec=gpus(1)), metadata={"annotations": nvlink("x")}))
    await eventually(lambda: has([labels.SET_FINALIZER]))

    await ns.kubectl("scale", "pcs/app", "--replicas=0")

    await ns.has_exactly(COMPUTE_DOMAIN, [])
    await eventually(lambda: has([]))
