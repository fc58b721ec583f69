"""The sandbox with the real schedulers, and with folders that lack a part of one."""

import os

import pytest

from grove.api import kinds
from grove.sandbox.real_schedulers import SCHEDULERS
from tests.support.commands import grove
from tests.support.manifests import KAI, clique, dump, gpus, on_kai, on_volcano, pod_spec
from tests.support.namespace import Namespace
from tests.support.real_schedulers import open_real_sandbox, real_scheduler
from tests.support.waiting import eventually

CRD = "{kind: CustomResourceDefinition, spec: {versions: []}}"
KUEUE = "kueue.x-k8s.io"


def only(name, folder):
    """The environment with this scheduler's variable, and no other's."""
    others = dict.fromkeys((each.variable for each in SCHEDULERS.values()), "")
    return os.environ | others | {SCHEDULERS[name].variable: str(folder)}


@pytest.mark.parametrize(
    ("name", "files", "complaint"),
    [
        (KAI, {}, "KAI_ASSETS names {}, which has no program scheduler; add KAI's, or unset"),
        (KAI, {"scheduler": "", "binder": ""}, "which has no program podgrouper;"),
        ("volcano", {"scheduler": ""}, "VOLCANO_ASSETS names {}, which has no program webhook-"),
        ("kueue", {"kueue": ""}, "which has no CustomResourceDefinition in crds/*.yaml;"),
        ("kueue", {"kueue": "", "crds/a.yaml": "{"}, "cannot read {}/crds/a.yaml: "),
        ("kueue", {"kueue": "", "crds/a.yaml": CRD}, "WebhookConfiguration in webhooks/*.yaml;"),
    ],
)
async def test_a_folder_that_lacks_a_part_is_refused(tmp_path, name, files, complaint):
    (tmp_path / "crds").mkdir()
    for file, content in files.items():
        (tmp_path / file).write_text(content)
        (tmp_path / file).chmod(0o700)

    result = await grove("sandbox", "--once", env=only(name, tmp_path))

    assert complaint.format(tmp_path) in result.complaint()


@pytest.mark.control_plane
@pytest.mark.parametrize(("name", "on"), [(KAI, on_kai), ("volcano", on_volcano)])
async def test_the_command_brings_a_set_up_on_the_real_scheduler(name, on):
    scheduler = real_scheduler(name)
    manifest = dump(on(clique("w", 2, podSpec=gpus(8))))

    result = await grove("sandbox", "--once", "-", stdin=manifest, env=only(name, scheduler.folder))

    assert result.code == 0, result.stderr
    assert f"Using the real {scheduler.title} from" in result.stdout + result.stderr


@pytest.mark.control_plane
async def test_kueue_gates_a_pod_of_a_default_queue_through_its_webhook_and_admits_it():
    async with open_real_sandbox("kueue", node_count=1) as sandbox:
        ns = await Namespace.create(sandbox, "team")
        queue = {"apiVersion": f"{KUEUE}/v1beta2", "kind": "LocalQueue"}
        await ns.apply(
            queue | {"metadata": {"name": "default"}, "spec": {"clusterQueue": "default"}}
        )
        pod = {"apiVersion": "v1", "kind": "Pod", "metadata": {"generateName": "p-"}}

        async def is_gated_on_creation():
            created = await ns.api(kinds.POD).create(
                pod | {"metadata": pod["metadata"] | {"namespace": ns.name}, "spec": pod_spec()}
            )
            assert {"name": f"{KUEUE}/admission"} in created["spec"].get("schedulingGates", ())
            return created["metadata"]["name"]

        name = await eventually(is_gated_on_creation)

        async def runs():
            return (await ns.get(kinds.POD, name))["status"]["phase"] == "Running"

        await eventually(runs)


@pytest.mark.control_plane
async def test_volcano_refuses_a_queue_through_its_webhook():
    async with open_real_sandbox("volcano", node_count=1) as sandbox:
        queue = {"apiVersion": "scheduling.volcano.sh/v1beta1", "kind": "Queue"}
        queue |= {"metadata": {"name": "orphan"}, "spec": {"parent": "absent"}}

        printed = await Namespace(sandbox, "default").submit(queue)

    assert 'admission webhook "validatequeue.volcano.sh" denied the request' in printed
