import pytest
from hypothesis import given
from hypothesis import strategies as st

from grove.api import labels
from grove.plan.model.backend import PodMutation
from grove.plan.workload.pod_manifest import build_pod
from tests.support.manifests import EXPLICIT, IN_ORDER, clique, group, pcs, pod_spec
from tests.support.views import ENVIRONMENT, Built, lines, verdict

C0, C1, G0 = "cliques[0]", "cliques[1]", "podCliqueScalingGroups[0]"
A, B = clique("a"), clique("b")


def explicit(*cliques):
    return pcs(*cliques, cliqueStartupType=EXPLICIT)


def with_pod(**fields):
    return pcs(clique("a", podSpec=pod_spec(**fields)))


def with_env(*env):
    return with_pod(container={"env": list(env)})


def scaling(**config):
    return clique("a", 3, minAvailable=2, autoScalingConfig=config)


def paced(strategy=None, groups=(), **pace):
    return pcs(clique("a", 2, pace=pace), strategy=strategy, groups=groups)


def second_in_order(**fields):
    return pcs(A, clique("b", podSpec=pod_spec(**fields)), cliqueStartupType=IN_ORDER)


PACE = f"{C0}.rollingUpdate"
REFUSED = [
    (pcs(A, name="9lives"), "metadata.name: '9lives' cannot name a Service"),
    (pcs(A, name="a.b"), "metadata.name: 'a.b' cannot name a Service"),
    (pcs(), "cliques: add at least one clique"),
    (pcs(A, terminationDelay="0s"), "terminationDelay: must be longer than zero"),
    (pcs(A, terminationDelay="1d"), "terminationDelay: '1d' is not a duration"),
    (paced(maxUnavailable=0), f"{PACE}.maxUnavailable: cannot be 0 while maxSurge is 0"),
    (paced("Coherent", maxUnavailable=1), f"{PACE}.maxUnavailable: must be at least minAvailable"),
    (paced(progressDeadline="0s"), f"{PACE}.progressDeadline: must be longer than zero"),
    (paced(progressDeadline=""), f"{PACE}.progressDeadline: '' is not a duration"),
    (
        paced(progressDeadline="1m", minReadySeconds=60),
        f"{PACE}.progressDeadline: must be longer than minReadySeconds (60)",
    ),
    (paced("OnDelete", maxUnavailable=1), f"{PACE}: has no meaning under the strategy OnDelete"),
    (
        paced(maxUnavailable=1, groups=[group("g", "a")]),
        f"{PACE}: a member is updated with its group; move it to group 'g'",
    ),
    (
        second_in_order(initContainers=[{"name": "grove-initc", "image": "x"}]),
        f"{C1}.spec.podSpec.initContainers: Grove needs the name 'grove-initc'",
    ),
    (
        second_in_order(volumes=[{"name": "grove-startup"}]),
        f"{C1}.spec.podSpec.volumes: Grove needs the name 'grove-startup'",
    ),
    (second_in_order(volumes=3), f"{C1}.spec.podSpec.volumes: must be a list of objects"),
    (pcs(clique("A_b")), f"{C0}.name: 'A_b' cannot be part of a hostname"),
    (pcs(A, A), f"{C1}.name: 'a' is used twice"),
    (pcs(clique("c" * 56)), f"{C0}.name: the hostname app-0-{'c' * 56}-0 is longer than 63"),
    (pcs(clique("c" * 55, 11)), f"{C0}.name: the hostname app-0-{'c' * 55}-10 is longer"),
    (pcs(clique("a", labels={"a b": "c"})), f"{C0}.labels: 'a b' is not a key"),
    (pcs(clique("a", labels={"k": "-v"})), f"{C0}.labels[k]: '-v' is not a label value"),
    (pcs(clique("a", annotations={"a/b/c": ""})), f"{C0}.annotations: 'a/b/c' is not a key"),
    (pcs(clique("a", annotations={"k": "v" * 2**18})), f"{C0}.annotations: 262145 bytes is more"),
    (pcs(clique("a", minAvailable=0)), f"{C0}.spec.minAvailable: must be at least 1"),
    (pcs(clique("a", 2, minAvailable=3)), f"{C0}.spec.minAvailable: 3 is more than replicas (2)"),
    (pcs(scaling(minReplicas=1, maxReplicas=5)), f"{C0}.spec.autoScalingConfig.minReplicas: must"),
    (pcs(scaling(minReplicas=2, maxReplicas=2)), f"{C0}.spec.autoScalingConfig.maxReplicas: must"),
    (pcs(scaling()), f"{C0}.spec.autoScalingConfig.maxReplicas: must be at least minReplicas (3)"),
    (explicit(clique("a", startsAfter=["a"])), f"{C0}.spec.startsAfter[0]: a clique cannot start"),
    (explicit(clique("a", startsAfter=["x"])), f"{C0}.spec.startsAfter[0]: there is no clique 'x'"),
    (explicit(clique("a", startsAfter=["b", "b"]), B), f"{C0}.spec.startsAfter[1]: 'b' is listed"),
    (
        explicit(clique("a", startsAfter=["b"]), clique("b", startsAfter=["a"])),
        "cliques: none of these could ever start: a starts after b starts after a",
    ),
    (pcs(clique("a", podSpec={})), f"{C0}.spec.podSpec.containers: add at least one container"),
    (pcs(clique("a", podSpec={"spec": pod_spec()})), f"{C0}.spec.podSpec: takes a pod's spec, but"),
    (
        pcs(clique("a", podSpec={"template": {"spec": pod_spec()}})),
        f"{C0}.spec.podSpec: takes a pod's spec, but this is a pod template with its containers "
        "under template.spec",
    ),
    (pcs(A, metadata={"labels": {"k": "a b"}}), "metadata.labels[k]: 'a b' is not a label value"),
    (pcs(A, terminationDelay="1s" * 17), "terminationDelay: '1s1s"),
    (pcs(A, metadata={"namespace": "Bad_NS"}), "metadata.namespace: 'Bad_NS' is no namespace"),
    (with_pod(image=None), f"{C0}.spec.podSpec.containers[0].image: is required"),
    (with_pod(image="m:1\n"), f"{C0}.spec.podSpec.containers[0].image: 'm:1\\n' begins or ends"),
    (
        pcs(clique("a", 4, autoScalingConfig={"maxReplicas": 3})),
        f"{C0}.spec.autoScalingConfig.maxReplicas: must be at least minAvailable (4); raise it, or",
    ),
    (
        pcs(clique("b-0-c"), clique("c"), groups=[group("a", "b-0-c"), group("a-7-b", "c")]),
        f"{C0}.name: 'a-7-b-0-c' is also the name of a member of group 'a-7-b'",
    ),
    (pcs(clique("")), f"{C0}.name: '' cannot be part of a hostname"),
    (explicit(clique("a", startsAfter=[""])), f"{C0}.spec.startsAfter[0]: there is no clique ''"),
    (
        with_pod(initContainers=[{"name": "i", "image": "i", "env": [{"name": ""}]}]),
        f"{C0}.spec.podSpec.initContainers[0].env[0].name: must be printable",
    ),
    (pcs(A, groups=[group("g", "a", minAvailable=0)]), f"{G0}.minAvailable: must be at least 1"),
    (pcs(A, groups=[group("g", "a", annotations={"a b": ""})]), f"{G0}.annotations: 'a b' is not"),
    (
        pcs(A, groups=[group("g", "a"), group("h", "a")]),
        "podCliqueScalingGroups[1].cliqueNames[0]: clique 'a' is already in group 'g'",
    ),
    (
        pcs(clique("c" * 30), groups=[group("g" * 30, "c" * 30)]),
        f"{C0}.name: the hostname app-0-{'g' * 30}-0-{'c' * 30}-0 is longer than 63",
    ),
    (
        pcs(A, groups=[group("g", "a", scaleConfig={"minReplicas": 0, "maxReplicas": 2})]),
        f"{G0}.scaleConfig.minReplicas: must be at least minAvailable (1)",
    ),
    (pcs(A, topologyConstraint={}), "topologyConstraint.pack: say where to pack"),
    (
        pcs(A, topologyConstraint={"packDomain": "rack", "pack": {"required": "rack"}}),
        "topologyConstraint.packDomain: is the old name of pack.required",
    ),
    (with_pod(containers="main"), f"{C0}.spec.podSpec.containers: must be a list of objects"),
    (with_pod(nodeName="n"), f"{C0}.spec.podSpec.nodeName: would bypass the scheduler"),
    (with_pod(schedulerName="x"), f"{C0}.spec.podSpec.schedulerName: 'x' is not enabled; use one"),
    (with_env({"name": "A=B"}), f"{C0}.spec.podSpec.containers[0].env[0].name: must be printable"),
    (
        with_env({"name": "A"}, {"name": "A"}),
        f"{C0}.spec.podSpec.containers[0].env[1].name: 'A' is",
    ),
    (pcs(A, groups=[group("g.h", "a")]), f"{G0}.name: 'g.h' cannot be part of a hostname"),
    (pcs(A, groups=[group("g")]), f"{G0}.cliqueNames: name at least one clique"),
    (
        pcs(A, groups=[group("g", "x")]),
        f"{G0}.cliqueNames[0]: there is no clique 'x'; there are: a",
    ),
    (pcs(A, groups=[group("g", "a", "a")]), f"{G0}.cliqueNames[1]: clique 'a' is already in group"),
    (
        pcs(A, B, groups=[group("g", "a"), group("g", "b")]),
        "podCliqueScalingGroups[1].name: 'g' is",
    ),
    (pcs(A, groups=[group("g", "a", minAvailable=2)]), f"{G0}.minAvailable: 2 is more than"),
    (pcs(A, groups=[group("g", "a", scaleConfig={})]), f"{G0}.scaleConfig.maxReplicas: must be"),
    (
        pcs(scaling(maxReplicas=5), groups=[group("g", "a")]),
        f"{C0}.spec.autoScalingConfig: a member of group 'g' scales with it",
    ),
    (
        pcs(clique("g-0-b"), B, groups=[group("g", "b")]),
        f"{C0}.name: 'g-0-b' is also the name of a member of group 'g'",
    ),
    (
        pcs(scaling(maxReplicas=5), B, groups=[group("a", "b", scaleConfig={"maxReplicas": 2})]),
        f"{C0}.name: its autoscaler and that of group 'a' would share a name",
    ),
]


@pytest.mark.parametrize(("manifest", "complaint"), REFUSED, ids=[c[:70] for _, c in REFUSED])
def test_a_mistake_is_named_at_its_path(manifest, complaint):
    (line,) = lines(verdict(manifest).errors)

    assert line.startswith(complaint)


@pytest.mark.parametrize(
    "manifest",
    [
        pcs(clique("a", 0), B, groups=[group("g", "b", replicas=0)]),
        pcs(clique("a", roleName="same"), clique("b", roleName="same")),
        pcs(A, B, groups=[group("a", "b")]),
        pcs(clique("c" * 15, 100), name="s" * 15, groups=[group("g" * 15, "c" * 15, replicas=999)]),
        with_env({"name": "9 odd.name"}),
        with_pod(topologySpreadConstraints=[{"maxSkew": 1}]),
        pcs(clique("a", labels={"example.com/k": ""}, annotations={"Example.com/K": "any thing"})),
    ],
)
def test_what_kubernetes_can_run_is_accepted_without_a_word(manifest):
    result = verdict(manifest)

    assert (result.errors, result.warnings) == ([], [])


def test_all_mistakes_are_reported_together():
    mixed = pcs(clique("A"), clique("b", podSpec=pod_spec(schedulerName="x")), terminationDelay="")

    errors = lines(verdict(mixed).errors)

    assert len(errors) == 4
    assert any("but use default-scheduler (A) and x (b);" in error for error in errors)


@pytest.mark.parametrize(
    ("manifest", "warning"),
    [
        (pcs(clique("a", startsAfter=["b"]), B), f"{C0}.spec.startsAfter: has no effect unless"),
        (with_pod(restartPolicy="Never"), f"{C0}.spec.podSpec.restartPolicy: a pod that ends"),
        (pcs(A, priorityClassName="gone"), "priorityClassName: there is no PriorityClass 'gone'"),
        (
            pcs(
                A,
                groups=[
                    group("g", "a", replicas=4, scaleConfig={"minReplicas": 1, "maxReplicas": 3})
                ],
            ),
            f"{G0}.scaleConfig.maxReplicas: must be at least replicas (4)",
        ),
        (with_pod(priorityClassName="gone"), f"{C0}.spec.podSpec.priorityClassName: there is no"),
        (
            pcs(clique("a", 2, minAvailable=4), metadata={"finalizers": [labels.SET_FINALIZER]}),
            f"{C0}.spec.minAvailable: 4 is more than replicas (2); 2 will count as enough",
        ),
    ],
)
def test_what_works_but_may_surprise_is_a_warning(manifest, warning):
    result = verdict(manifest)

    assert result.errors == []
    (line,) = lines(result.warnings)
    assert line.startswith(warning)


def grouped(*members, **fields):
    return pcs(A, B, groups=[group("g", *members, replicas=2, **fields)])


@pytest.mark.parametrize(
    ("before", "after", "path"),
    [
        (pcs(A), explicit(A), "cliqueStartupType"),
        (with_pod(schedulerName="volcano"), with_pod(), f"{C0}.spec.podSpec.schedulerName"),
    ],
)
def test_what_gangs_are_built_on_cannot_change(before, after, path):
    (line,) = lines(verdict(after, before).errors)

    assert line.startswith(f"{path}: cannot be changed from")


@pytest.mark.parametrize(
    ("before", "after"),
    [
        (pcs(A), pcs(A, B)),
        (pcs(A, B), pcs(A)),
        (pcs(A), pcs(B)),
        (pcs(A, B, cliqueStartupType=IN_ORDER), pcs(B, A, cliqueStartupType=IN_ORDER)),
        (pcs(clique("a", 2)), pcs(clique("a", 2, minAvailable=1))),
        (explicit(A, B), explicit(clique("a", startsAfter=["b"]), B)),
        (pcs(A, B), grouped("a")),
        (grouped("a"), pcs(A, B)),
        (grouped("a"), pcs(A, B, groups=[group("h", "a")])),
        (grouped("a"), grouped("a", "b")),
        (grouped("a"), grouped("a", minAvailable=2)),
        (explicit(A, B), explicit(B, A)),
        (grouped("a", "b"), grouped("b", "a")),
        (
            explicit(A, B, clique("c", startsAfter=["a", "b"])),
            explicit(A, B, clique("c", startsAfter=["b", "a"])),
        ),
        (
            pcs(A, B, groups=[group("g", "a"), group("h", "b")]),
            pcs(A, B, groups=[group("h", "b"), group("g", "a")]),
        ),
        (pcs(clique("a", 2)), pcs(clique("a", 5))),
        (pcs(clique("a", 4)), pcs(clique("a", 2))),
        (pcs(clique("a", roleName="x")), pcs(clique("a", roleName="y"))),
        (with_pod(), with_pod(schedulerName="default-scheduler", image="model:2")),
    ],
)
def test_other_edits_are_accepted(before, after):
    assert verdict(after, before).errors == []


def test_a_new_order_of_members_is_said_to_have_no_effect():
    (warning,) = lines(verdict(grouped("b", "a"), grouped("a", "b")).warnings)

    assert warning == f"{G0}.cliqueNames: ranks keep the order [a, b] until the members change"


FIELD_NAMES = st.sampled_from(
    ["containers", "initContainers", "env", "name", "schedulingGates", "limits", "schedulerName"]
)
JUNK = st.recursive(
    st.none() | st.booleans() | st.integers(-2, 2) | st.sampled_from(["", "a", "1Gi"]),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(FIELD_NAMES, inner, max_size=3),
    max_leaves=8,
)


@given(
    st.dictionaries(FIELD_NAMES, JUNK, max_size=2), st.dictionaries(FIELD_NAMES, JUNK, max_size=2)
)
def test_any_pod_spec_is_either_refused_or_can_be_built(fields, container):
    manifest = with_pod(container=container, **fields)

    if not verdict(manifest).errors:
        built = Built(manifest)
        pod = build_pod(built.resolved, built.cliques["app-0-a"], 0, PodMutation(), ENVIRONMENT)
        assert pod["spec"]["containers"][0]["env"][0]["name"] == "GROVE_PCS_NAME"
