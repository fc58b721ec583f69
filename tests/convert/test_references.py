"""What selected, scaled or named the old pods does so for the new ones, or is reported."""

import pytest

from tests.support.lws import (
    DS,
    LWS,
    converted,
    disaggregated,
    group_spec,
    lws,
    pod_template,
    remarks,
    results,
)
from tests.support.simulation import Simulation

HELM = {"app.kubernetes.io/name": "vllm", "app.kubernetes.io/instance": "prod"}
COMPONENT = "app.kubernetes.io/component"
SOURCE = lws(
    2,
    leader=pod_template({"role": "leader", COMPONENT: "head", **HELM}),
    worker=pod_template({COMPONENT: "rank", **HELM}),
)
LEADERS = ["app-0-instance-0-leader-0", "app-0-instance-1-leader-0"]
WORKERS = ["app-0-instance-0-worker-0", "app-0-instance-1-worker-0"]
GROUP = {"apiVersion": "grove.io/v1alpha1", "kind": "PodCliqueScalingGroup"}


def manifest(kind, namespace=None, **spec):
    metadata = {"name": "x"} | ({"namespace": namespace} if namespace else {})
    return {"apiVersion": "v1", "kind": kind, "metadata": metadata, "spec": spec}


def expression(key, operator, *values):
    return {"matchExpressions": [{"key": key, "operator": operator, "values": list(values)}]}


def selected(source, selector):
    new_set, service = converted(source, manifest("Service", selector=selector))
    terms = (f"{key}={value}" for key, value in service["spec"]["selector"].items())
    return Simulation(new_set).settle().selected_by(",".join(terms))


@pytest.mark.parametrize(
    ("selector", "expected"),
    [
        ({f"{LWS}name": "app"}, sorted(LEADERS + WORKERS)),
        ({f"{LWS}name": "app", "role": "leader"}, LEADERS),
        ({f"{LWS}name": "app", f"{LWS}worker-index": "0"}, LEADERS),
        ({f"{LWS}worker-index": "1", f"{LWS}group-index": "1"}, WORKERS[1:]),
        ({"role": "leader"}, LEADERS),
        ({COMPONENT: "head", **HELM}, LEADERS),
        (HELM, sorted(LEADERS + WORKERS)),
    ],
)
def test_a_service_selects_the_same_ranks(selector, expected):
    assert selected(SOURCE, selector) == expected


@pytest.mark.parametrize(
    "selector", [{f"{DS}name": "app", f"{DS}role": "d", f"{DS}slice": "1"}, {"app": "app-1-d"}]
)
def test_a_service_selects_the_same_role_and_slice(selector):
    source = disaggregated(slices=2, p=group_spec(1, replicas=1), d=group_spec(1, replicas=1))

    assert selected(source, selector) == ["app-1-d-0-d-worker-0"]


@pytest.mark.parametrize(
    "other",
    [
        manifest("Service", selector={COMPONENT: "router", **HELM}),
        manifest("Service", "elsewhere", selector=HELM),
        manifest("Service", type="ExternalName"),
        manifest("Deployment", selector={"matchLabels": HELM}, template={"spec": {}}),
        manifest("ServiceMonitor", selector={"matchLabels": HELM}),
        manifest(
            "PodMonitor", selector={"matchLabels": HELM}, namespaceSelector={"matchNames": ["b"]}
        ),
        manifest(
            "NetworkPolicy",
            podSelector={"matchLabels": HELM},
            namespaceSelector={"matchLabels": {"kubernetes.io/metadata.name": "b"}},
        ),
    ],
)
def test_a_selector_of_other_pods_stays_as_it_is(other):
    source = SOURCE | {"metadata": {"name": "app", "namespace": "here"}}

    assert results(source, other)[1] == (other, [])


def test_a_role_does_not_gain_the_label_app_that_its_old_pods_never_had():
    role = group_spec(worker=pod_template({"app": "llm"}))

    assert selected(disaggregated(p=role, d=role), {"app": "llm"}) == []


def test_a_service_does_not_take_other_pods_that_are_part_of_the_same_name():
    _, service = converted(SOURCE, manifest("Service", selector={f"{LWS}name": "app"}))

    assert service["spec"]["selector"]["app.kubernetes.io/managed-by"] == "grove-operator"


@pytest.mark.parametrize(
    ("selector", "warning"),
    [
        ({f"{LWS}name": "another"}, f"refers to {LWS}name"),
        ({f"{LWS}name": "app", f"{LWS}group-key": "0a1b"}, f"refers to {LWS}group-key"),
        ({f"{LWS}group-index": "0"}, "by its index"),
        (HELM, "no longer selects other pods"),
        ({"app.kubernetes.io/part-of": "app"}, "now selects the pods of app too"),
        ({"role": "leader", "apps.kubernetes.io/pod-index": "0"}, "the new pods lack apps."),
        (
            expression(f"{LWS}name", "In", "app", "b"),
            f"no longer selects the pods with {LWS}name=b",
        ),
        (expression(f"{LWS}name", "DoesNotExist"), "also excludes other workloads"),
        (expression(COMPONENT, "DoesNotExist"), "check what this excludes"),
    ],
)
def test_a_selector_that_cannot_mean_the_same_gets_a_warning(selector, warning):
    _, service = results(SOURCE, manifest("PodMonitor", selector=selector))

    (message,) = remarks(service, "warning").values()

    assert warning in message


def test_a_selector_goes_on_excluding_other_pods_by_a_label_that_grove_sets():
    _, new = converted(SOURCE, manifest("PodMonitor", selector=expression(COMPONENT, "NotIn", "a")))

    keys = [each["key"] for each in new["spec"]["selector"]["matchExpressions"]]
    assert keys == ["app.grove.io/component", COMPONENT]


@pytest.mark.parametrize(
    ("spec", "warning"),
    [
        ({"target": {"matchLabels": HELM}}, "change app.kubernetes.io/name to app.grove.io/name"),
        ({"args": ["--selector", "app.kubernetes.io/name=vllm"]}, "now app.grove.io/name"),
        ({"url": "http://app.prod.svc:8000"}, "whose Service LWS deletes"),
        ({"query": 'up{pod=~"app-[0-9]+"}'}, "names do not match"),
        ({"keep": "__meta_kubernetes_pod_label_leaderworkerset_sigs_k8s_io_name"}, "objects lack"),
    ],
)
def test_any_other_use_of_an_old_name_gets_a_warning(spec, warning):
    (message,) = remarks(results(SOURCE, manifest("Any", **spec))[1], "warning").values()

    assert warning in message


def test_an_exported_service_loses_what_the_server_added_and_that_of_lws_itself_is_left_out():
    plain = manifest("Service", selector={f"{LWS}name": "app"})
    exported = plain | {"metadata": {"name": "x", "uid": "1", "resourceVersion": "2"}, "status": {}}
    owner = {"kind": "LeaderWorkerSet", "name": "app"}
    owned = plain | {"metadata": {"name": "app", "ownerReferences": [owner]}}

    assert converted(SOURCE, exported, owned)[1:] == [converted(SOURCE, plain)[1], None]


def test_a_service_may_not_have_the_name_of_the_sets_own():
    service = manifest("Service") | {"metadata": {"name": "app-0"}}

    assert list(remarks(results(SOURCE, service)[1], "error")) == ["metadata.name"]


@pytest.mark.parametrize(
    ("kind", "key"),
    [
        ("NetworkPolicy", "podSelector"),
        ("CiliumNetworkPolicy", "endpointSelector"),
        ("AuthorizationPolicy", "selector"),
    ],
)
def test_a_policy_is_not_to_replace_the_one_that_guards_the_old_pods(kind, key):
    policy = manifest(kind, **{key: {"matchLabels": {f"{LWS}name": "app"}}})

    assert "under another name" in remarks(results(SOURCE, policy)[1], "warning")["metadata.name"]


def test_expressions_are_rewritten_wherever_pods_are_selected():
    def objects(name, index, **managed):
        expressions = [
            {"key": name, "operator": "In", "values": ["app"]},
            {"key": index, "operator": "NotIn", "values": ["0"]},
        ]
        selector = {"matchExpressions": expressions, **managed}
        term = {"labelSelector": selector, "topologyKey": "zone"}
        pod = {"affinity": {"podAffinity": {"required": [term]}}}
        return [
            manifest("PodDisruptionBudget", selector=selector),
            manifest("InferencePool", selector=selector),
            manifest("NetworkPolicy", ingress=[{"from": [{"podSelector": selector}]}]),
            manifest("Deployment", template={"spec": pod}),
        ]

    assert converted(SOURCE, *objects(f"{LWS}name", f"{LWS}worker-index"))[1:] == objects(
        "app.kubernetes.io/part-of",
        "grove.io/podcliquescalinggroup-pod-index",
        matchLabels={"app.kubernetes.io/managed-by": "grove-operator"},
    )


@pytest.mark.parametrize(
    ("source", "kind", "name", "group"),
    [
        (SOURCE, "LeaderWorkerSet", "app", "app-0-instance"),
        (lws(name="x" * 50), "LeaderWorkerSet", "x" * 50, "x" * 50 + "-0-g"),
        (
            disaggregated(p=group_spec(), d=group_spec()),
            "DisaggregatedSetRoleScaler",
            "app-d",
            "app-0-d",
        ),
    ],
)
def test_an_autoscaler_scales_the_group(source, kind, name, group):
    target = {"apiVersion": source["apiVersion"], "kind": kind, "name": name}

    _, scaler = results(source, manifest("ScaledObject", scaleTargetRef=target))

    assert scaler.manifest["spec"]["scaleTargetRef"] == GROUP | {"name": group}
    assert "scale it before it gets requests" in remarks(scaler, "warning")["spec.scaleTargetRef"]


def reading(field):
    return {"env": [{"name": "X", "valueFrom": {"fieldRef": {"fieldPath": field}}}]}


@pytest.mark.parametrize(
    ("field", "value"),
    [
        (f"metadata.labels['{LWS}worker-index']", "2"),
        (f"metadata.labels['{LWS}group-index']", "1"),
        (f"metadata.labels['{LWS}name']", "app"),
        ("metadata.labels['app.kubernetes.io/name']", "vllm"),
        (f"metadata.annotations['{LWS}size']", "$(GROVE_PCSG_TEMPLATE_NUM_PODS)"),
    ],
)
def test_the_downward_api_gives_the_same_values(field, value):
    sim = Simulation(*converted(lws(3, worker=pod_template(HELM, container=reading(field)))))

    assert sim.settle().variables("app-0-instance-1-worker-2")["X"] == value


@pytest.mark.parametrize(
    ("container", "path"),
    [
        (
            reading(f"metadata.annotations['{LWS}leader-name']"),
            "env[0].valueFrom.fieldRef.fieldPath",
        ),
        (
            reading("metadata.labels['apps.kubernetes.io/pod-index']"),
            "env[0].valueFrom.fieldRef.fieldPath",
        ),
        (reading(f"metadata.labels['{LWS}name']"), "env[0].valueFrom.fieldRef.fieldPath"),
        ({"args": ["--leader=app-0.app.default"]}, "args[0]"),
        ({"args": ["--peer=app-$(GROUP)-1.app:80"]}, "args[0]"),
        ({"args": ["RANK=${HOSTNAME##*-}"]}, "args[0]"),
        ({"args": ["RANK=$(hostname | cut -d- -f3)"]}, "args[0]"),
        ({"args": ["PEER=${LWS_LEADER_ADDRESS%%.*}-1"]}, "args[0]"),
        ({"args": [f"kubectl get pods -l {LWS}name=app"]}, "args[0]"),
    ],
)
def test_a_pod_that_relies_on_old_names_gets_a_warning(container, path):
    (result,) = results(lws(worker=pod_template(container=container)))

    prefix = "spec.leaderWorkerTemplate.workerTemplate.spec.containers[0]"
    assert list(remarks(result, "warning")) == [f"{prefix}.{path}"]
