"""The real API server calls the webhooks over TLS, and kubectl shows what they say."""

from functools import partial

import pytest
import yaml

from grove.api import kinds, labels
from grove.offline.validation import validate_set
from grove.plan.core.writes import annotating
from grove.runtime import errors
from grove.sandbox import SandboxError
from tests.support.manifests import (
    ALL,
    EVERY_SCHEDULER,
    IN_ORDER,
    chat,
    clique,
    disjoint,
    group,
    pcs,
    pod_spec,
    sharing,
)
from tests.support.namespace import ACCOUNT, condition, uids
from tests.support.proxy import Fault
from tests.support.views import ENVIRONMENT
from tests.support.waiting import eventually

OPTIONS = {"config": {"scheduler": EVERY_SCHEDULER}, "webhooks": True}
pytestmark = [pytest.mark.usefixtures("operator"), pytest.mark.operator(**OPTIONS)]

C0, C1 = "spec.template.cliques[0]", "spec.template.cliques[1]"
CREATED = "podcliqueset.grove.io/app created\n"


def causes(printed):
    """By path, what kubectl lists under a refusal."""
    assert 'The PodCliqueSet "' in printed, printed
    entries = printed.partition(" is invalid: ")[2].split("\n* ")
    return dict(entry.strip().split(": ", 1) for entry in entries if entry.strip())


def with_container(**fields):
    return pcs(clique("w", podSpec=pod_spec(container=fields)))


async def test_a_mix_of_schedulers_is_refused_by_default(ns):
    assert causes(await ns.submit(disjoint())) == {
        "spec.template.cliques": "must all use one scheduler, but use kai-scheduler (gpu) and "
        "lpx-scheduler (lpu); give them one schedulerName, or set "
        "scheduler.allowDisjointSchedulers in the operator's configuration"
    }
    assert await ns.list(kinds.SET) == {}


async def test_one_denial_lists_groves_problems_and_those_of_kubernetes(ns):
    container = {"resorces": {}, "ports": [{"containerPort": 70000}]}
    manifest = pcs(
        clique("a", 2, minAvailable=3, podSpec=pod_spec(container=container)),
        clique(
            "b", podSpec=pod_spec(container={"volumeMounts": [{"name": "v", "mountPath": "/"}]})
        ),
        groups=[group("g", "c")],
        terminationDelay="1d",
    )

    found = causes(await ns.submit(manifest))

    assert found.pop("spec.template.terminationDelay").startswith("'1d' is not a duration")
    assert found == {
        f"{C0}.spec.minAvailable": "3 is more than replicas (2); lower it, or raise replicas",
        "spec.template.podCliqueScalingGroups[0].cliqueNames[0]": "there is no clique 'c'; "
        "there are: a, b",
        f"{C0}.spec.podSpec.containers[0].resorces": "unknown field 'resorces'; "
        "did you mean 'resources'?",
        f"{C0}.spec.podSpec.containers[0].ports[0].containerPort": "Invalid value: 70000: "
        "must be between 1 and 65535, inclusive",
        f"{C1}.spec.podSpec.containers[0].volumeMounts[0].name": 'Not found: "v"',
    }


@pytest.mark.parametrize(
    ("container", "path", "advice"),
    [
        ({"env": [{"name": "N", "value": 8}]}, "env[0].value", "put it in quotes"),
        ({"resources": {"limits": {"memory": "8GB"}}}, "resources.limits[memory]", "'8GB' is not"),
        ({"command": "serve"}, "command", "must be a list"),
    ],
)
async def test_a_value_that_kubernetes_cannot_decode_is_located(ns, container, path, advice):
    found = causes(await ns.submit(with_container(**container)))

    assert advice in found.pop(f"{C0}.spec.podSpec.containers[0].{path}")
    assert found == {}


@pytest.mark.parametrize(
    ("manifest", "path"),
    [
        (pcs(clique("w"), replicas=-1), "spec.replicas"),
        (pcs(clique("w", -1)), f"{C0}.spec.replicas"),
        (pcs(clique("w"), groups=[group("g", "w", replicas=-1)]), "ScalingGroups[0].replicas"),
        (pcs(clique("w"), cliqueStartupType="Whenever"), "spec.template.cliqueStartupType"),
        (pcs(clique("w", "two")), f"{C0}.spec.replicas"),
        (pcs(clique("w"), clique("w")), "spec.template.cliques[1]"),
        (pcs(), "spec.template.cliques"),
        (pcs(clique("w", 10_001)), f"{C0}.spec.replicas"),
    ],
)
async def test_what_the_schema_or_the_limits_forbid_is_refused_at_its_path(ns, manifest, path):
    assert any(found.endswith(path) for found in causes(await ns.submit(manifest)))


async def test_pod_annotations_and_metrics_are_checked_too(ns):
    cost = "controller.kubernetes.io/pod-deletion-cost"
    target = {"type": "Utilization", "averageUtilization": "80%"}
    metric = {"type": "Resource", "resource": {"name": "cpu", "target": target}}
    scaling = {"maxReplicas": 2, "metrics": [metric]}

    printed = await ns.submit(pcs(clique("w", annotations={cost: "x"}, autoScalingConfig=scaling)))

    assert causes(printed).keys() == {
        f"{C0}.annotations[{cost}]",
        f"{C0}.spec.autoScalingConfig.metrics[0].resource.target.averageUtilization",
    }


async def test_warnings_reach_the_user_with_either_verdict(ns):
    once = clique("w", podSpec=pod_spec(restartPolicy="Never"))
    warning = f"Warning: {C0}.spec.podSpec.restartPolicy: a pod that ends is deleted and replaced"

    refused = await ns.submit(pcs(once, terminationDelay="0s"))
    admitted = await ns.submit(pcs(once))

    assert refused.startswith(warning)
    assert list(causes(refused)) == ["spec.template.terminationDelay"]
    assert admitted.startswith(warning)
    assert admitted.endswith(CREATED)


@pytest.mark.parametrize(("version", "minimum"), [("v1alpha1", 3), ("v1beta1", 1)])
async def test_defaults_are_stored_and_nothing_else_changes(ns, version, minimum):
    written = pod_spec(container={"resources": {"requests": {"cpu": 0.5}}}, hostname="~/odd")
    manifest = pcs(
        clique("a", 3, podSpec=written, autoScalingConfig={"maxReplicas": 5}),
        {"name": "b", "spec": {"podSpec": pod_spec()}},
        groups=[group("g", "b", replicas=3, scaleConfig={"maxReplicas": 5})],
    )

    assert await ns.submit(manifest | {"apiVersion": f"grove.io/{version}"}) == CREATED

    spec = (await ns.get(kinds.SET, "app"))["spec"]
    template = spec["template"]
    a, b = (each["spec"] for each in template["cliques"])
    scaling = {"minReplicas": minimum, "maxReplicas": 5}
    assert a["podSpec"] == written | {
        "restartPolicy": "Always",
        "terminationGracePeriodSeconds": 30,
    }
    assert (a["minAvailable"], a["autoScalingConfig"]) == (minimum, scaling)
    assert (b["replicas"], b.get("minAvailable")) == (1, None)
    assert template["podCliqueScalingGroups"][0]["scaleConfig"] == scaling
    assert template["terminationDelay"] == "4h0m0s"
    assert template["headlessServiceConfig"] == {"publishNotReadyAddresses": True}
    assert spec["updateStrategy"] == {"type": "RollingRecreate"}


@pytest.mark.parametrize("flags", [(), ("--server-side",)], ids=["client-side", "server-side"])
async def test_applying_a_manifest_again_changes_nothing_even_after_an_edit(ns, flags):
    def sized(replicas):
        scaled = clique("a", replicas, autoScalingConfig={"maxReplicas": 9})
        groups = [group("g", "b", replicas=replicas, scaleConfig={"maxReplicas": 9})]
        return pcs(scaled, clique("b", replicas), groups=groups)

    async def accepted():
        stored = await ns.get(kinds.SET, "app")
        return labels.ACCEPTED in stored["metadata"].get("annotations", {}) and stored

    for manifest in sized(2), sized(3), sized(1):
        assert "podcliqueset.grove.io/app" in await ns.submit(manifest, *flags)
        before = await eventually(accepted)

        assert "podcliqueset.grove.io/app" in await ns.submit(manifest, *flags)

        after = await ns.get(kinds.SET, "app")
        for field in "generation", "labels", "annotations":
            assert after["metadata"].get(field) == before["metadata"].get(field)
        minimums = [c["spec"].get("minAvailable") for c in after["spec"]["template"]["cliques"]]
        assert minimums == [2, None]


async def test_another_tool_can_take_over_a_manifest_and_then_drop_its_autoscaling(ns):
    def manifest(scaling):
        scaled = clique("a", autoScalingConfig=scaling) if scaling else clique("a")
        groups = [group("g", "b", **({"scaleConfig": scaling} if scaling else {}))]
        return pcs(scaled, clique("b"), groups=groups)

    await ns.submit(manifest({"maxReplicas": 3}), "--server-side", "--field-manager=first")
    shared = await ns.submit(manifest({"maxReplicas": 3}), "--server-side")
    assert (await ns.get(kinds.SET, "app"))["metadata"]["generation"] == 1, shared
    assert shared.endswith("serverside-applied\n")
    await ns.progress("app", "Complete")

    async def follows_the_template():
        assert [hpa["spec"]["maxReplicas"] for hpa in (await ns.list(kinds.HPA)).values()] == [4, 4]

    await ns.submit(manifest({"maxReplicas": 4}), "--server-side", "--force-conflicts")
    await eventually(follows_the_template)

    for manager in "first", "kubectl":
        printed = await ns.submit(manifest(None), "--server-side", f"--field-manager={manager}")
        assert printed.endswith("serverside-applied\n")
    await ns.has_exactly(kinds.HPA, [])


@pytest.mark.parametrize(
    "mark", [None, {"finalizers": [labels.SET_FINALIZER]}], ids=["ours", "released"]
)
async def test_a_set_that_was_scaled_below_its_minimum_can_be_restored(ns, new_namespace, mark):
    await ns.deploy(pcs(clique("w", 3)))
    await ns.deploy(pcs(clique("w", 2)))
    saved = await ns.get(kinds.SET, "app")

    metadata = {"name": "app", **(mark or {"annotations": saved["metadata"]["annotations"]})}
    restored = await (await new_namespace()).deploy(saved | {"metadata": metadata})

    assert restored["spec"] == saved["spec"]


async def test_an_edit_gets_its_own_mistakes_and_its_forbidden_changes_in_one_denial(ns):
    await ns.deploy(pcs(clique("w", 2)))
    edit = clique("w", 2, podSpec=pod_spec(container={"imagePullPolicy": "Now"}))

    found = causes(await ns.submit(pcs(edit, cliqueStartupType=IN_ORDER)))

    assert found.keys() == {
        "spec.template.cliqueStartupType",
        f"{C0}.spec.podSpec.containers[0].imagePullPolicy",
    }
    assert found["spec.template.cliqueStartupType"].startswith(
        f"cannot be changed from CliqueStartupTypeAnyOrder to {IN_ORDER}; restore it"
    )


async def test_a_generated_name_and_a_dry_run_are_admitted(ns):
    manifest = pcs(clique("w")) | {"metadata": {"namespace": ns.name, "generateName": "app-"}}

    created = await ns.api(kinds.SET).create(manifest, dry_run=True)

    assert created["spec"]["template"]["terminationDelay"] == "4h0m0s"
    assert await ns.list(kinds.SET) == await ns.list(kinds.POD_TEMPLATE) == {}


async def test_every_go_grove_sample_is_admitted_and_can_be_applied_again(sandbox, test_data):
    apply = ("apply", "--filename", test_data / "go-grove" / "samples")
    generations = ("get", "pcs", "-o", "jsonpath={.items[*].metadata.generation}")
    try:
        await sandbox.kubectl(*apply)
        await sandbox.kubectl(*apply)
        assert (await sandbox.kubectl(*generations)).split() == ["1"] * 11
    finally:
        await sandbox.kubectl("delete", "pcs", "--all", "--timeout=60s")


async def test_the_set_that_dynamo_generates_is_admitted_and_runs_once_it_has_its_account(
    ns, test_data
):
    manifest = yaml.safe_load((test_data / "manifests/dynamo-trtllm-multinode.yaml").read_text())
    name, account = manifest["metadata"]["name"], "workers-k8s-service-discovery"

    await ns.apply(manifest)
    await ns.progress(name, "WriteFailed", f'serviceaccount "{account}" not found')
    await ns.api(ACCOUNT).create({"metadata": {"namespace": ns.name, "name": account}})

    assert condition(await ns.progress(name, "Complete"), "Available")["status"] == "True"
    assert (await ns.apply(manifest))["metadata"]["generation"] == 1


async def test_as_a_file_it_has_two_values_that_kubectl_takes_for_false(ns, test_data):
    text = (test_data / "manifests/dynamo-trtllm-multinode.yaml").read_text()
    apply = partial(ns.kubectl, "apply", "--dry-run=server", "--filename=-")
    text = text.replace("\n  namespace: ", "\n  # namespace: ")

    with pytest.raises(SandboxError, match="not false; put it in quotes") as refusal:
        await apply(stdin=text.encode())

    assert len(causes(str(refusal.value))) == text.count("value: n\n") == 2
    assert "created" in await apply(stdin=text.replace("value: n\n", "value: 'n'\n").encode())


async def test_a_pod_template_in_place_of_a_pod_spec_is_named(ns, test_data):
    file = test_data / "manifests/invalid-template-under-podspec.yaml"
    manifest = next(yaml.safe_load_all(file.read_text()))
    del manifest["metadata"]["namespace"]

    found = causes(await ns.submit(manifest))

    for each in C0, C1:
        assert "this is a pod template with its containers under spec" in found.pop(
            f"{each}.spec.podSpec"
        )
    assert found == {}


async def test_a_set_that_has_become_invalid_can_be_managed_and_deleted(ns, operator):
    manifest = pcs(clique("w"), metadata={"finalizers": ["test.io/hold"]})
    await operator.start()
    await ns.deploy(manifest)
    pods = uids(await ns.pods())
    await ns.apply(
        manifest := manifest | {"spec": pcs(clique("w", pace={"maxUnavailable": 0}))["spec"]}
    )
    await operator.start(**OPTIONS)
    await ns.progress("app", "InvalidSpec", "maxUnavailable")

    await ns.apply(manifest)
    await ns.kubectl("label", "pcs/app", "team=x")
    with pytest.raises(errors.Invalid, match="maxUnavailable"):
        await ns.patch(kinds.SET, "app", {"spec": {"template": {"terminationDelay": "1h"}}})
    assert uids(await ns.pods()) == pods

    await ns.delete(kinds.SET, "app")
    await ns.patch(kinds.SET, "app", {"metadata": {"finalizers": None}})
    await ns.has_exactly(kinds.SET, [])


async def test_finalizers_can_be_removed_even_while_no_webhook_answers(ns, operator):
    for name in "live", "doomed":
        await ns.deploy(pcs(clique("w"), name=name, metadata={"finalizers": ["test.io/hold"]}))
    operator.kill()
    await ns.delete(kinds.SET, "doomed")

    for edit in {"spec": {"replicas": 2}}, annotating({"a": "b"}):
        with pytest.raises(errors.ApiError, match="failed calling webhook"):
            await ns.patch(kinds.SET, "live", edit)
    for value in None, "true":
        await ns.patch(kinds.SET, "live", annotating({labels.ACCEPTED: value}))
    for name in "live", "doomed":
        await ns.patch(kinds.SET, name, {"metadata": {"finalizers": None}})

    (live,) = (await ns.list(kinds.SET)).values()
    assert "finalizers" not in live["metadata"]


@pytest.mark.parametrize("cliques", [1, 101])
async def test_an_invalid_edit_that_was_stored_without_webhooks_can_only_be_taken_back(
    ns, operator, cliques
):
    await operator.start()
    await ns.submit(chat())
    await ns.progress("chat", "Complete")
    await ns.submit(pcs(*(clique(f"c{n}") for n in range(cliques)), name="chat"))
    await ns.progress("chat", "InvalidSpec")
    await operator.start(**OPTIONS)

    assert "cannot be changed" in await ns.submit(pcs(clique("new"), name="chat"))
    assert (await ns.submit(chat())).endswith("chat configured\n")

    await ns.progress("chat", "Complete")


async def test_a_pod_spec_that_cannot_be_checked_is_admitted_with_a_warning(ns, operator, proxy):
    await operator.start(kubeconfig=proxy.kubeconfig, webhooks=True)
    proxy.faults = [Fault("POST", "podtemplates", status=403, body=b"no", times=9)]

    printed = await ns.submit(with_container(resorces={}))

    assert printed.startswith(f"Warning: {C0}.spec.podSpec: could not be checked: ")
    assert printed.endswith(CREATED)


async def test_only_changed_pod_specs_are_checked_again(ns):
    def checks():
        return sum(resource == "podtemplates" for _, resource, *_ in ns.operator_writes())

    await ns.deploy(pcs(clique("a"), clique("b")))
    await eventually(lambda: checks() == 2)

    await ns.deploy(pcs(clique("a", 2), clique("b")))
    await ns.submit(pcs(clique("a", 2), clique("b", podSpec=pod_spec("model:2"))))

    await ns.progress("app", "Complete")
    assert checks() == 3


async def test_the_api_server_and_the_offline_check_agree_about_budgets(ns):
    sound = [0, 3, 2**31 - 1, "0%", "25%", "100%"]
    unsound = [-1, 2**31, True, False, 0.5, "1", "", "1.5%", "abc", "101%", [1], {}]

    for amount in (*sound, *unsound):
        manifest = pcs(clique("w", pace={"maxSurge": amount}))
        printed = await ns.submit(manifest, "--dry-run=server", "--validate=false")
        offline = {p.path for p in validate_set(manifest, ENVIRONMENT).problems}

        is_sound = any(amount is each for each in sound)
        assert offline == (set() if is_sound else {f"{C0}.rollingUpdate.maxSurge"}), amount
        # After a wrong type, the API server adds a remark that has no path.
        refused = set() if "created" in printed else causes(printed).keys() - {"<nil>"}
        assert refused == offline, printed


async def test_an_edit_needs_the_right_to_read_each_template_that_it_adds(ns, new_namespace):
    library = await new_namespace()
    await ns.kubectl("create", "role", "author", "--verb=*", "--resource=podcliquesets")
    await ns.kubectl("create", "rolebinding", "author", "--role=author", "--user=author")
    elsewhere = {"namespace": library.name}
    own = sharing(("t", ALL, elsewhere))

    def manifest(*added, selected=("w",)):
        only = {"filter": {"childCliqueNames": list(selected)}}
        whole = sharing(("u", ALL, elsewhere | only))
        return pcs(clique("w") | own, *added, replicas=0, **whole)

    async def submit(edit):
        return await ns.submit(edit, "--as=author", "--dry-run=server")

    async def admits(edit):
        return (await submit(edit)).endswith("configured (server dry run)\n")

    assert await ns.submit(manifest()) == CREATED
    await eventually(partial(admits, manifest(clique("x"))))
    own_entry, wider_filter = manifest(clique("x") | own), manifest(clique("x"), selected="wx")

    for edit, level, name in (own_entry, C1, "t"), (wider_filter, "spec.template", "u"):
        ((path, message),) = causes(await submit(edit)).items()
        assert path == f"{level}.resourceSharing[0].namespace"
        assert message.startswith("author may not get resourceclaimtemplates")
        assert f" {name} in namespace {library.name};" in message

    await library.kubectl("create", "role", "r", "--verb=get", "--resource=resourceclaimtemplates")
    await library.kubectl("create", "rolebinding", "r", "--role=r", "--user=author")
    for edit in own_entry, wider_filter:
        await eventually(partial(admits, edit))


async def test_an_edit_that_takes_the_last_unit_down_is_warned_about_by_live_size(ns):
    def manifest(image):
        cliques = clique("a", image=image), clique("b", image=image)
        return pcs(*cliques, groups=[group("g", "b", replicas=2)])

    async def warns_of(units):
        *warnings, _ = (await ns.submit(manifest("m:2"), "--dry-run=server")).splitlines()
        assert len(warnings) == 1
        assert f"takes {units} down before a new one is ready" in warnings[0]
        assert "set maxSurge: 1" in warnings[0]

    assert await ns.submit(manifest("m:1")) == CREATED
    await ns.progress("app", "Complete")
    await warns_of("the only pod of 'a'")

    await ns.kubectl("scale", "pclq/app-0-a", "--replicas=2")
    await ns.kubectl("scale", "pcsg/app-0-g", "--replicas=1")

    await eventually(partial(warns_of, "the only instance of 'g'"))
