import copy
from dataclasses import replace

import pytest

from grove.api import labels
from grove.plan.model.backend import PodMutation
from grove.plan.model.cluster_info import ClusterInfo
from grove.plan.workload.pod_manifest import build_pod
from tests.support.manifests import chat, clique, group, pcs, pod_spec
from tests.support.views import ENVIRONMENT, Built


def pod_of(manifest, name="app-0-w", index=0, **environment):
    built = Built(manifest)
    return build_pod(
        built.resolved,
        built.cliques[name],
        index,
        PodMutation(),
        replace(ENVIRONMENT, **environment),
    )


def field(label):
    return {"fieldRef": {"fieldPath": f"metadata.labels['grove.io/{label}']"}}


def test_a_pod_is_named_numbered_and_gated():
    pod = pod_of(chat(), "chat-0-prefill-2-worker", 1)

    assert pod["metadata"]["generateName"] == "chat-0-prefill-2-worker-"
    assert (pod["spec"]["hostname"], pod["spec"]["subdomain"]) == (
        "chat-0-prefill-2-worker-1",
        "chat-0",
    )
    assert pod["spec"]["schedulingGates"] == [{"name": "grove.io/podgang-pending-creation"}]
    assert {
        "grove.io/podclique": "chat-0-prefill-2-worker",
        "grove.io/podclique-pod-index": "1",
        "grove.io/podcliquescalinggroup-pod-index": "2",
        "grove.io/podgang": "chat-0-prefill-0",
    }.items() <= pod["metadata"]["labels"].items()


def test_groves_variables_come_first_once_each_in_every_container():
    env = [
        {"name": "MINE", "value": "$(GROVE_PCS_NAME)"},
        {"name": "GROVE_PCSG_INDEX", "value": "9"},
    ]
    spec = pod_spec(container={"env": env}, initContainers=[{"name": "fetch", "env": env}])
    manifest = pcs(clique("lead"), clique("w", 3, podSpec=spec), groups=[group("g", "lead", "w")])

    pod = pod_of(manifest, "app-0-g-0-w", cluster_domain="corp.example")

    assert pod["spec"]["containers"][0]["env"] == pod["spec"]["initContainers"][0]["env"]
    assert [tuple(each.values()) for each in pod["spec"]["containers"][0]["env"]] == [
        ("GROVE_PCS_NAME", "app"),
        ("GROVE_PCS_INDEX", "0"),
        ("GROVE_PCLQ_NAME", "app-0-g-0-w"),
        ("GROVE_HEADLESS_SERVICE", "app-0.demo.svc.corp.example"),
        ("GROVE_PCLQ_POD_INDEX", field("podclique-pod-index")),
        ("GROVE_PCSG_POD_INDEX", field("podcliquescalinggroup-pod-index")),
        ("GROVE_PCSG_NAME", field("podcliquescalinggroup")),
        ("GROVE_PCSG_TEMPLATE_NUM_PODS", "4"),
        ("GROVE_PCSG_INDEX", field("podcliquescalinggroup-replica-index")),
        ("MINE", "$(GROVE_PCS_NAME)"),
    ]


def test_a_standalone_pod_has_nothing_of_a_group():
    pod = pod_of(pcs(clique("w")))

    assert len(pod["spec"]["containers"][0]["env"]) == 5
    assert labels.GROUP_POD_INDEX not in pod["metadata"]["labels"]


def test_the_users_fields_arrive_and_groves_bookkeeping_does_not():
    own = {"serviceAccountName": "mine", "restartPolicy": "Never", "fieldOfTomorrow": {"a": 0}}
    annotations = {"note": "<b>é</b>", labels.TOPOLOGY_NAME: "x"}

    pod = pod_of(pcs(clique("w", annotations=annotations, podSpec=pod_spec(hostname="x", **own))))

    assert {key: pod["spec"][key] for key in own} == own
    assert pod["spec"]["hostname"] == "app-0-w-0"
    assert pod["metadata"]["annotations"] == {"note": "<b>é</b>", labels.INCARNATION: "0"}


def test_building_a_pod_leaves_the_cached_clique_as_it_was():
    built = Built(pcs(clique("w", podSpec=pod_spec(schedulingGates=[{"name": "mine"}]))))
    before = copy.deepcopy(built.cliques)

    pod = build_pod(built.resolved, built.cliques["app-0-w"], 0, PodMutation(), ENVIRONMENT)

    assert pod["spec"]["schedulingGates"] == [{"name": "mine"}, {"name": labels.GATE}]
    assert built.cliques == before


@pytest.mark.parametrize(
    ("own", "existing", "expected"),
    [
        ({}, {"high"}, "high"),
        ({}, set(), None),
        ({"priorityClassName": "low"}, {"high"}, "low"),
        ({"priority": 0}, {"high"}, None),
    ],
)
def test_a_pod_inherits_the_sets_priority_class_where_the_server_would_accept_it(
    own, existing, expected
):
    manifest = pcs(clique("w", podSpec=pod_spec(**own)), priorityClassName="high")

    pod = pod_of(manifest, cluster_info=ClusterInfo(frozenset(existing)))

    assert pod["spec"].get("priorityClassName") == expected
