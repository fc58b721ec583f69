"""Sets under the tools that apply, wait for and scale them: Helm, Flux, Argo CD and KEDA."""

import json

import pytest
import yaml

from grove.api import kinds
from grove.runtime.objects import Key
from tests.support import chart
from tests.support.gitops import kstatus
from tests.support.manifests import (
    ROOT,
    binding,
    chat,
    clique,
    dump,
    gpus,
    instances,
    pcs,
    pod_spec,
)
from tests.support.namespace import GENERATED, uids
from tests.support.placing import cluster_wide
from tests.support.waiting import eventually

pytestmark = [pytest.mark.usefixtures("operator"), pytest.mark.operator(webhooks=True)]

SET, SCALED_OBJECT, POOL = (
    ROOT / "examples" / name
    for name in ("keda/set.yaml", "keda/scaled-object.yaml", "inference-pool/pool.yaml")
)


async def apply_on_server(ns, manifest, *flags):
    """Without force, as Helm and kubectl do."""
    flags = "--server-side", "--field-manager=gitops", "--output=json", *flags
    return json.loads(await ns.kubectl("apply", "--filename=-", *flags, stdin=dump(manifest)))


async def row(ns, *what):
    head, cells = (line.split() for line in (await ns.kubectl("get", *what)).splitlines())
    return dict(zip(head, cells, strict=True))


async def test_kubectl_get_shows_instances_that_are_down_and_all_levels(ns):
    await ns.deploy(instances(2, 1))
    await ns.crash((await ns.pods())["app-0-g-1-w-0"])

    async def check():
        shown = await row(ns, "pcs")
        assert list(shown)[1:-1] == ["REPLICAS", "AVAILABLE", "UPDATED", "SERVING", "STATUS"]
        assert (shown["AVAILABLE"], shown["SERVING"]) == ("1", "1/2")
        assert shown["STATUS"] in ("Degraded", "PodsFailing")
        assert "zone,rack,host" in await ns.kubectl("get", "clustertopologybindings", ns.name)

    async with cluster_wide(ns, kinds.BINDING, binding(ns.name)):
        await eventually(check)


async def test_helm_waits_until_a_set_serves(ns, tmp_path):
    if not await chart.forcing_conflicts():
        pytest.skip("Helm 3 does not wait for custom resources")
    (tmp_path / "templates").mkdir()
    (tmp_path / "Chart.yaml").write_text("{apiVersion: v2, name: app, version: 1.0.0}")

    async def release(timeout, **fields):
        (tmp_path / "templates/set.yaml").write_bytes(dump(pcs(clique("w", **fields))))
        cluster = f"--kubeconfig={ns.sandbox.kubeconfig}", f"--namespace={ns.name}"
        wait = "--wait", f"--timeout={timeout}"
        return await chart.helm(*cluster, "upgrade", "--install", "app", tmp_path, *wait)

    assert "InProgress" in (await release("1s", podSpec=gpus(9))).stderr
    result = await release("2m", image="model:2")
    assert result.code == 0, result.stderr
    (pod,) = (await ns.pods()).values()
    assert (pod["spec"]["containers"][0]["image"], pod["status"]["phase"]) == ("model:2", "Running")


async def test_a_set_that_is_applied_again_shows_no_drift_and_has_no_child_to_prune(ns):
    tracking = {
        "labels": {"app.kubernetes.io/instance": "app", "app.kubernetes.io/managed-by": "Helm"},
        "annotations": {"argocd.argoproj.io/tracking-id": "app:grove.io/PodCliqueSet:demo/chat"},
    }
    manifest = chat(metadata=tracking)

    assert kstatus(await apply_on_server(ns, manifest)) == "InProgress"
    live = await ns.says(kinds.SET, "chat", "Ready", "True")

    # Flux, and Argo CD's server-side diff, compare the stored object with a dry run.
    tried = await apply_on_server(ns, manifest, "--dry-run=server")
    assert tried["spec"] == live["spec"]
    assert [tried["metadata"][key] for key in tracking] == [live["metadata"][k] for k in tracking]
    # Argo CD counts an object with its label as part of an application only if it has no owner.
    children = [each for kind in GENERATED for each in (await ns.list(kind)).values()]
    assert {child["kind"] for child in children} == {kind.kind for kind in GENERATED}
    assert all(child["metadata"]["ownerReferences"] for child in children)


async def test_an_apply_after_an_undo_has_no_conflict_and_restores_the_manifest(ns):
    first = pcs(clique("w", podSpec=pod_spec("model:1", subdomain="old")), clique("gone"))
    second = pcs(clique("w", image="model:2"), clique("added"))
    for manifest in (first, second):
        wanted = (await apply_on_server(ns, manifest))["spec"]["template"]
        await ns.progress("app", "Complete")

    assert (await ns.ask("rollout", "undo", "app"))["changed"]

    assert (await apply_on_server(ns, second))["spec"]["template"] == wanted


async def test_an_undo_leaves_each_applier_its_own_fields(ns):
    async def apply_both(tag):
        for name in ("w", "side"):
            manifest = pcs(clique(name, image=f"model:{tag}"))
            await apply_on_server(ns, manifest, f"--field-manager={name}")
            live = await ns.progress("app", "Complete")
        return {each["name"] for each in live["spec"]["template"]["cliques"]}

    async def prioritise(scope):
        spec = {"template": {"priorityClassName": f"system-{scope}-critical"}}
        await apply_on_server(ns, pcs() | {"spec": spec}, "--field-manager=priorities")
        await ns.progress("app", "Complete")

    await apply_both(1)
    await prioritise("node")
    await apply_both(2)
    await prioritise("cluster")

    assert (await ns.ask("rollout", "undo", "app", "--to-revision=3"))["changed"]

    shown = await ns.kubectl("get", "pcs/app", "--output=json", "--show-managed-fields")
    entries = json.loads(shown)["metadata"]["managedFields"]
    owners = [each["manager"] for each in entries if "f:priorityClassName" in str(each)]
    assert owners == ["priorities"]
    assert await apply_both(3) == {"w", "side"}


async def test_a_pause_a_restart_and_a_move_outlast_an_apply_unless_it_names_them(ns):
    await apply_on_server(ns, pcs(clique("w")))
    await ns.progress("app", "Complete")
    (pod,) = await ns.list(kinds.POD)
    for command in (("restart", "app", pod), ("restart", "app"), ("pause", "app")):
        assert (await ns.ask("rollout", *command))["changed"]

    kept = await apply_on_server(ns, pcs(clique("w", image="model:2")))
    assert kept["spec"]["updateStrategy"]["paused"]
    assert list(kept["spec"]["restartedAt"]) == ["w"]
    assert kept["metadata"]["annotations"]["grove.io/move"] == pod

    moves = {"annotations": {"grove.io/move": ""}}
    named = pcs(clique("w"), strategy={"paused": False}, metadata=moves)
    named["spec"]["restartedAt"] = {"w": ""}
    assert not (await apply_on_server(ns, named))["spec"]["updateStrategy"]["paused"]


async def test_a_group_goes_to_zero_and_back_as_keda_scales_it_and_the_pool_follows(ns):
    manifest, scaled, pool = (yaml.safe_load(f.read_text()) for f in (SET, SCALED_OBJECT, POOL))
    target = scaled["spec"]["scaleTargetRef"]
    assert (target["apiVersion"], target["kind"]) == (kinds.GROUP.api_version, kinds.GROUP.kind)
    name, selector = target["name"], pool["spec"]["selector"]["matchLabels"]
    url = f"/apis/{target['apiVersion']}/namespaces/{ns.name}/{kinds.GROUP.plural}/{name}/scale"

    async def scale_to(size):
        """Go's clients put the whole Scale, and leave out a size of 0."""
        scale = await ns.scale_of(kinds.GROUP, name)
        scale["spec"] = {"replicas": size} if size else {}
        await ns.kubectl("replace", "--raw", url, "--filename=-", stdin=dump(scale))

    async def pool_has(*indices):
        async def check():
            pods = (await ns.pods()).items()
            found = [n for n, pod in pods if selector.items() <= pod["metadata"]["labels"].items()]
            assert sorted(found) == [f"{name}-{index}-leader-0" for index in indices]

        await eventually(check)

    await apply_on_server(ns, manifest)
    await ns.says(kinds.SET, "llm", "Ready", "True", "Ready")
    await scale_to(0)
    await ns.says(kinds.SET, "llm", "Ready", "True", "ScaledToZero")

    manifest["spec"]["template"]["terminationDelay"] = "1h"
    await apply_on_server(ns, manifest, "--force-conflicts")
    assert kstatus(await ns.progress("llm", "Complete")) == "Current"
    assert (await ns.scale_of(kinds.GROUP, name))["status"]["replicas"] == 0
    await ns.has_exactly(kinds.POD, [])

    await scale_to(2)
    await pool_has(0, 1)
    assert await ns.selected_by(kinds.GROUP, name) == [f"{name}-{j}-leader-0" for j in (0, 1)]
    pods = await ns.pods()
    unready = [{"type": "Ready", "status": "False"}]
    await ns.set_pod_status(pods[f"{name}-0-worker-0"], conditions=unready)
    await pool_has(1)
    assert uids(await ns.pods()) == uids(pods)


@pytest.mark.parametrize(
    ("example", "crd"),
    [(SCALED_OBJECT, "keda/keda.sh_scaledobjects.yaml"), (POOL, "gateway/inferencepools.yaml")],
    ids=["keda", "pool"],
)
async def test_an_example_fits_its_projects_crd(ns, test_data, example, crd):
    if not (test_data / crd).exists():
        pytest.skip(f"GROVE_TEST_DATA has no {crd}")
    definitions = ns.api(kinds.CRD)
    created = (await definitions.create(yaml.safe_load((test_data / crd).read_text())))["metadata"]
    try:
        await ns.kubectl("wait", "--for=condition=Established", f"crd/{created['name']}")
        manifest = yaml.safe_load(example.read_text())
        assert "created" in await ns.submit(manifest, "--dry-run=server", "--validate=strict")
    finally:
        await definitions.delete(Key("", created["name"]), uid=created["uid"])
