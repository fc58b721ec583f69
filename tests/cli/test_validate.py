"""`grove validate` and `grove render`."""

import json
import re
from collections import Counter

import pytest
import yaml

from grove.cli.manifests import objects_in
from grove.sandbox.cluster import GROVE
from tests.support.commands import grove, run
from tests.support.manifests import (
    DISJOINT,
    EVERY_SCHEDULER,
    GANG_SCHEDULING,
    ROOT,
    binding,
    chat,
    clique,
    disjoint,
    dump,
    gpus,
    nvlink,
    on,
    on_kai,
    on_kueue,
    on_volcano,
    pack,
    pcs,
    pod_spec,
)

MISTAKES = """\
apiVersion: v1
kind: ConfigMap
metadata: {name: other}
---
apiVersion: grove.io/v1alpha1
kind: PodCliqueSet
metadata:
  name: app
spec:
  template:
    cliques:
    - name: a
      spec:
        minAvailable: 2
        podSpec: &pod
          containers:
          - name: main
            image: model:1
            resorces: {}
    - name: b
      replicas: 2
      spec:
        podSpec: *pod
"""
C0, C1 = "spec.template.cliques[0]", "spec.template.cliques[1]"
MISSPELT = (
    "spec.podSpec.containers[0].resorces: unknown field 'resorces'; did you mean 'resources'?"
)
FINDINGS = [
    f"14: error: {C0}.spec.minAvailable: 2 is more than replicas (1); lower it, or raise replicas",
    f"19: error: {C0}.{MISSPELT}",
    f"19: error: {C1}.{MISSPELT}",
    f"21: error: {C1}.replicas: unknown field 'replicas'; remove it, or check its indentation",
]


def configured(folder, scheduler):
    (folder / "config.json").write_text(json.dumps({"scheduler": scheduler}))
    return f"--config={folder / 'config.json'}"


@pytest.mark.parametrize(
    ("encoding", "newline"), [("utf-8", "\n"), ("utf-8-sig", "\r\n"), ("utf-16", "\r\n")]
)
async def test_every_mistake_has_its_file_and_line(tmp_path, encoding, newline):
    file = tmp_path / "my set.yaml"
    file.write_text(MISTAKES, encoding=encoding, newline=newline)

    result = await run(*GROVE, "validate", file, "-", stdin=file.read_bytes())

    expected = [f"{name}:{finding}" for name in (file, "<stdin>") for finding in FINDINGS]
    assert result.stdout.splitlines() == expected
    assert (result.code, result.complaint()) == (1, "grove: found 8 errors")


async def test_a_character_that_the_output_cannot_hold_is_replaced():
    content = dump(pcs(clique("w") | {"clé": 1}))

    result = await run("env", "PYTHONIOENCODING=ascii", *GROVE, "validate", "-", stdin=content)

    assert "unknown field 'cl?'" in result.stdout
    assert result.complaint() == "grove: found 1 error"


async def test_an_item_of_a_json_list_has_its_line_too():
    items = [pcs(clique("w")), pcs(clique("w"), terminationDelay="1d")]
    content = dump({"apiVersion": "v1", "kind": "List", "items": items})

    result = await grove("validate", "-", stdin=content)

    line = content[: content.index(b'"1d"')].count(b"\n") + 1
    assert result.stdout.startswith(f"<stdin>:{line}: error: spec.template.terminationDelay: ")


@pytest.mark.parametrize(
    ("rules", "problem"),
    [
        ({"stabilizationWindowSeconds": 3601}, "stabilizationWindowSeconds: must be at most 3600"),
        ({"selectPolicy": "Off"}, "selectPolicy: 'Off' is not allowed; use one of: Max, Min"),
        ({"policies": []}, "policies: is empty"),
        (
            {"policies": [{"type": "Pods", "value": 0, "periodSeconds": 60}]},
            "policies[0].value: must be at least 1",
        ),
        ({"tolerance": -0.1}, "tolerance: must be at least 0"),
        ({"tolerance": {"of": "5%"}}, "tolerance: {'of': '5%'} is not a quantity"),
    ],
)
async def test_a_behavior_is_checked_as_an_autoscalers_would_be(rules, problem):
    scaling = {"maxReplicas": 2, "behavior": {"scaleDown": rules}}

    result = await grove("validate", "-", stdin=dump(pcs(clique("w", autoScalingConfig=scaling))))

    assert f"error: {C0}.spec.autoScalingConfig.behavior.scaleDown.{problem}" in result.stdout


async def test_the_examples_are_valid():
    result = await grove("validate", ROOT / "examples")

    count = len(list((ROOT / "examples").glob("*.yaml")))
    assert result.code == 0
    assert result.stdout.startswith(f"{count} PodCliqueSets valid. Not checked without a cluster")


async def test_the_llm_d_example_is_valid_beside_its_routers_file():
    result = await grove("validate", ROOT / "examples/llm-d")

    assert (result.code, "warning" in result.stdout) == (0, False)
    assert result.stdout.startswith("1 PodCliqueSet valid")


async def test_the_disjoint_example_is_valid_under_its_configuration():
    folder = ROOT / "examples/disjoint"

    result = await grove("validate", f"--config={folder / 'operator.yaml'}", folder / "set.yaml")

    assert (result.code, "assumed" in result.stdout) == (0, False)


KAI_BINDING = binding() | {
    "spec": binding()["spec"]
    | {"schedulerTopologyBindings": [{"schedulerName": "kai-scheduler", "topologyReference": "t"}]}
}


@pytest.mark.parametrize("command", ["validate", "render"])
@pytest.mark.parametrize(
    ("manifest", "setting"),
    [
        (on_kai(clique("a"), clique("b")), "'kai-scheduler' is not enabled"),
        (on_volcano(clique("w")), "'volcano' is not enabled"),
        (on_kueue(clique("w")), "'kueue' is not enabled"),
        (disjoint(), "scheduler.allowDisjointSchedulers"),
        (pcs(clique("w"), **pack("rack")), "topologyAwareScheduling.enabled"),
        (pcs(clique("w", podSpec=gpus(1), annotations=nvlink("a"))), "network.autoMNNVLEnabled"),
        (KAI_BINDING, "'kai-scheduler' is not enabled"),
    ],
    ids=["KAI", "Volcano", "Kueue", "two schedulers", "topology", "NVLink", "binding"],
)
async def test_what_needs_a_setting_is_noted_unless_a_configuration_refuses_it(
    tmp_path, command, manifest, setting
):
    assumed = await grove(command, "-", stdin=dump(manifest))
    refused = await grove(command, "-", configured(tmp_path, {}), stdin=dump(manifest))

    (note,) = (line for line in (assumed.stdout + assumed.stderr).splitlines() if setting in line)
    assert re.match(r"<stdin>:\d+: note: \S+ assumed to be allowed, since no --config is", note)
    assert (assumed.code, refused.code, setting in refused.stdout + refused.stderr) == (0, 1, True)


async def test_a_scheduler_that_no_configuration_has_is_refused():
    result = await grove("validate", "-", stdin=dump(pcs(on("kai", clique("w")))))

    (line,) = result.stdout.splitlines()
    assert ": error: " in line
    assert "'kai' is not enabled; use one of: default-scheduler, kai-scheduler" in line


async def test_a_replacement_character_is_kept_and_latin_1_is_refused():
    text = yaml.safe_dump(pcs(clique("w", annotations={"note": "MARK"})))

    valid = await grove("render", "-", "-ojson", stdin=text.replace("MARK", "caf\ufffd").encode())
    latin = await grove("render", "-", stdin=text.replace("MARK", "café").encode("latin-1"))

    (pod,) = (item for item in json.loads(valid.stdout)["items"] if item["kind"] == "Pod")
    assert pod["metadata"]["annotations"]["note"] == "caf\ufffd"
    line = text[: text.index("MARK")].count("\n") + 1
    assert (latin.code, latin.stdout) == (1, "")
    assert f"<stdin>:{line}: error: is not valid UTF-8 here" in latin.stderr


@pytest.mark.parametrize("file", ["topology/set.yaml", "gb200/nvl72.yaml"])
async def test_the_placement_examples_are_valid_under_their_configuration(file):
    path = ROOT / "examples" / file

    result = await grove("validate", f"--config={path.parent / 'operator.yaml'}", path)

    assert (result.code, "warning" in result.stdout, "binding '" in result.stdout) == (
        0,
        False,
        False,
    )


async def test_a_set_is_judged_by_a_binding_in_the_same_files():
    packed, flat = pcs(clique("w"), **pack("rack")), binding(levels={"host": "h"})
    twice = binding("twice", [("a", "x"), ("a", "y")])

    alone = await grove("validate", "-", stdin=dump(packed))
    together = await grove(
        "validate", "-", stdin=dump(packed) + dump(flat) + dump(twice) + dump(binding("Big"))
    )

    assert (alone.code, together.code) == (0, 1)
    assert "not checked without a cluster: whether binding 'grove-topology'" in alone.stdout
    assert "binding 'grove-topology' has no level 'rack'" in together.stdout
    assert "error: metadata.name: 'Big' cannot name a binding" in together.stdout
    assert "error: spec.levels[1].domain: 'a' is listed twice" in together.stdout


async def test_go_groves_samples_are_valid_and_a_real_mistake_is_named(test_data):
    samples = await grove("validate", test_data / "go-grove/samples")
    mistake = await grove("validate", test_data / "manifests/invalid-template-under-podspec.yaml")

    assert samples.stdout.splitlines()[-1].startswith("11 PodCliqueSets valid")
    assert (
        f":22: error: {C0}.spec.podSpec: takes a pod's spec, but this is a pod t" in mistake.stdout
    )


async def test_the_configuration_counts_and_what_needs_a_cluster_is_noted(tmp_path):
    content = dump(disjoint())

    enforced = await grove("validate", "-", configured(tmp_path, EVERY_SCHEDULER), stdin=content)
    relaxed = await grove("validate", "-", configured(tmp_path, DISJOINT), stdin=content)

    assert (enforced.code, relaxed.code) == (1, 0)
    assert "scheduler.allowDisjointSchedulers" in enforced.stdout
    assert "note: metadata.labels[kai.scheduler/queue]: not checked without a c" in relaxed.stdout


@pytest.mark.parametrize(
    ("content", "complaint"),
    [
        (b"", "found no PodCliqueSet"),
        (b"{apiVersion: v1, kind: Pod}", "found no PodCliqueSet"),
        (dump(chat() | {"kind": "PodGangSet"}), "'PodGangSet'; did you mean PodCliqueSet?"),
        (dump(chat() | {"metadata": {}}), "metadata.name: is required"),
        (
            dump(pcs(clique("w", autoScalingConfig={"maxReplicas": 2, "metrics": [{}]}))),
            "autoScalingConfig.metrics[0].type: is required",
        ),
        (dump(chat() | {"apiVersion": "grove.io/v1"}), "use grove.io/v1alpha1 or grove.io/v1beta1"),
        (dump(chat() | {"spec": []}), "spec: must be a mapping, not a list"),
        (dump(pcs(clique("w"), replicas=2**31)), "spec.replicas: must be at most 2147483647"),
        (
            dump(pcs(clique("w", labels={"gpus": 8}))),
            "labels[gpus]: must be text, not 8; put it in",
        ),
        (dump(pcs(clique("w") | {"\x1b[2J": 1})), "cliques[0]. [2J: unknown field"),
    ],
)
async def test_what_is_no_sound_set_never_passes(content, complaint):
    result = await grove("validate", "-", stdin=content)

    assert complaint in result.stdout + result.complaint()


async def test_what_kubernetes_lets_be_empty_is_not_required():
    probe = {"httpGet": {"port": 80, "httpHeaders": [{"name": "Accept"}]}}
    manifest = pcs(clique("w", podSpec=pod_spec(container={"readinessProbe": probe})))

    assert (await grove("validate", "-", stdin=dump(manifest))).code == 0


async def test_a_mistyped_api_version_is_not_taken_for_one_that_is_not_served():
    result = await grove("render", "-", "--api-versions=scheduling.k8s.io/v1alpah1")

    assert "scheduling.k8s.io has only v1, v1alpha1, v1alpha2" in result.complaint()


async def test_a_missing_file(tmp_path):
    result = await grove("validate", tmp_path / "no.yaml")

    assert result.complaint() == f"grove: cannot read {tmp_path}/no.yaml: No such file or directory"


async def test_render_prints_yaml_that_means_the_same_as_its_json_to_kubectl():
    odd = ["y", "1e3", "010", "12:30", ".inf", "two\nlines ", "", "é"]
    content = dump(pcs(clique("w", 2, podSpec=pod_spec(container={"args": odd}))))

    as_yaml = await run(*GROVE, "render", "-", stdin=content)
    as_json = await grove("render", "-", "-o", "json", stdin=content)

    items = json.loads(as_json.stdout)["items"]
    assert [node.value for node in objects_in(as_yaml.stdout.encode())] == items
    assert list(yaml.safe_load_all(as_yaml.stdout)) == items
    assert items[-1]["spec"]["containers"][0]["args"] == odd


@pytest.mark.parametrize(
    ("served", "expected"),
    [
        ("apps/v1", {}),
        ("scheduling.k8s.io/v1alpha1", {"Workload": 2}),
        ("scheduling.k8s.io/v1alpha2", {"Workload": 2, "PodGroup": 2}),
        (
            "scheduling.k8s.io/v1beta1,scheduling.k8s.io/v1alpha3",
            {"Workload": 2, "CompositePodGroup": 2, "PodGroup": 7},
        ),
    ],
)
async def test_render_uses_the_workload_api_that_is_said_to_be_served(tmp_path, served, expected):
    flags = configured(tmp_path, GANG_SCHEDULING), f"--api-versions={served}", "-ojson"

    result = await grove("render", "-", *flags, stdin=dump(chat()))

    items = json.loads(result.stdout)["items"]
    assert Counter(i["kind"] for i in items if "scheduling.k8s.io" in i["apiVersion"]) == expected


async def test_render_prints_nothing_for_what_would_be_refused(tmp_path):
    result = await grove("render", "-", configured(tmp_path, {}), stdin=dump(on_kai(clique("w"))))

    assert (result.code, result.stdout) == (1, "")
    assert "'kai-scheduler' is not enabled; add it to scheduler.profiles" in result.stderr
