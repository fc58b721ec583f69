"""Starting on what Go Grove has left."""

import re

import pytest

from grove.api import kinds
from grove.backends.kai.objects import POD_GROUP
from grove.runtime.objects import Key
from grove.sandbox.cluster import open_sandbox
from tests.support.audit import Audit
from tests.support.commands import grove
from tests.support.go_grove import GENERATION, Leftovers, as_stored, as_written, owned_by
from tests.support.manifests import EVERY_SCHEDULER, KAI
from tests.support.namespace import Namespace, uids
from tests.support.operator import Operator
from tests.support.waiting import eventually

CONFIG = {"scheduler": EVERY_SCHEDULER}


async def leave(ns, leftovers):
    """Returns the pods, once they run."""

    async def create(kind, manifest):
        placed = manifest | {"metadata": manifest["metadata"] | {"namespace": ns.name}}
        name = manifest["metadata"]["name"]
        owners[kind, name] = (await ns.api(kind).create(placed))["metadata"]["uid"]
        if status := manifest.get("status"):
            await ns.patch(kind, name, {"status": status}, subresource="status")

    owners, stored = {}, as_stored()
    await create(kinds.SET, stored)
    for kind, manifest, owner in leftovers.objects:
        await create(kind, owned_by(manifest, *owner, owners[owner]))
    return await ns.ready_pods(await ns.pods())


async def adopts_and_then_rolls_only_the_workers(ns, before):
    adopted = await ns.progress("app", "Complete")

    assert adopted["status"]["currentGenerationHash"] == GENERATION
    assert "updateProgress" not in adopted["status"]
    assert [write for write in ns.operator_writes() if write[0] == "delete"] == []
    assert uids(await ns.pods()) == uids(before)

    async def one_pod_for_each_replica():
        for kind in kinds.SET, kinds.GROUP:
            for name, each in (await ns.list(kind)).items():
                assert len(await ns.selected_by(kind, name)) == each["spec"]["replicas"]

    await eventually(one_pod_for_each_replica)

    await ns.api(kinds.SET).patch(Key(ns.name, "app"), {"spec": as_written(worker="m:2")["spec"]})
    await ns.progress("app", "Complete")
    return await ns.replaced(before, [name for name in before if "-g-" in name])


@pytest.mark.operator(config=CONFIG)
async def test_no_pod_is_deleted_and_gangs_keep_their_names_and_objects(operator, ns):
    operator.kill()
    leftovers = Leftovers(epochs=True, scheduler=KAI)
    before = await leave(ns, leftovers)
    kept = [uids(await ns.list(kind)) for kind in (kinds.GANG, POD_GROUP, kinds.CLIQUE)]
    shown = (await ns.grove("status")).stdout
    assert [name for name in kept[0] if not re.search(rf"gang {name} +Pending", shown)] == []

    await operator.start(config=CONFIG)

    after = await adopts_and_then_rolls_only_the_workers(ns, before)
    assert [uids(await ns.list(kind)) for kind in (kinds.GANG, POD_GROUP, kinds.CLIQUE)] == kept
    assert {pod["spec"]["schedulerName"] for pod in after.values()} == {KAI}


async def test_the_documented_procedure_works_from_go_groves_own_crds(test_data):
    async with open_sandbox(node_count=2) as sandbox:
        await sandbox.kubectl("replace", "--filename", test_data / "go-grove/crds")
        ns = await Namespace.create(sandbox, "theirs")
        before = await leave(ns, Leftovers())
        config = {
            "clientConfig": {"url": "https://127.0.0.1:1"},
            "conversionReviewVersions": ["v1"],
        }
        conversion = {"spec": {"conversion": {"strategy": "Webhook", "webhook": config}}}
        await ns.api(kinds.CRD).patch(Key("", kinds.SET.resource), conversion)
        operator, audit = Operator(sandbox), Audit(sandbox)
        await operator.launch()
        await eventually(lambda: operator.process.popen.poll() is not None)
        assert (
            "once Go Grove is stopped, upgrade it with `grove crds --install`"
            in operator.process.log.read_text()
        )

        upgrade = await grove("crds", "--install", f"--kubeconfig={sandbox.kubeconfig}")
        assert upgrade.stdout.count(" upgraded\n") == 5, upgrade
        await operator.start()

        await adopts_and_then_rolls_only_the_workers(ns, before)
        assert audit.new_denials() == []
