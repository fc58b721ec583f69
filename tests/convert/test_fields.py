"""Every field is converted, reported or refused."""

import pytest

from grove.offline.convert import is_convertible
from tests.support.fuzzing import attempts, mutated
from tests.support.lws import (
    LWS,
    converted,
    disaggregated,
    exclusive,
    group_spec,
    lws,
    pod_template,
    remarks,
    results,
)

TEMPLATE = "spec.leaderWorkerTemplate"
WORKER = f"{TEMPLATE}.workerTemplate"
CLAIM = {
    "metadata": {"name": "cache"},
    "spec": {"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}},
}
QUEUE = {"kueue.x-k8s.io/queue-name": "team"}
TPUS = {"resources": {"limits": {"google.com/tpu": 4}}}


def test_a_plain_set_needs_no_warning():
    assert remarks(*results(lws(leader=pod_template({"role": "leader"}))), "warning") == {}


@pytest.mark.parametrize(
    ("source", "path"),
    [
        (lws(worker=pod_template(container=TPUS)), f"{WORKER}.spec"),
        (lws(volumeClaimTemplates=[CLAIM]), f"{TEMPLATE}.volumeClaimTemplates"),
        (lws(metadata={"annotations": {f"{LWS}new": "x"}}), f"metadata.annotations[{LWS}new]"),
        (
            lws(
                metadata={
                    "ownerReferences": [{"apiVersion": "v1", "kind": "A", "name": "a", "uid": "1"}]
                }
            ),
            "metadata.ownerReferences",
        ),
        (lws(worker=pod_template({f"{LWS}name": "app"})), f"{WORKER}.metadata.labels[{LWS}name]"),
        (
            lws(worker=pod_template(annotations={"kueue.x-k8s.io/podset-group-name": "g"})),
            f"{WORKER}.metadata.annotations[kueue.x-k8s.io/podset-group-name]",
        ),
        (
            lws(worker=pod_template() | {"metadata": {"finalizers": ["a/b"]}}),
            f"{WORKER}.metadata.finalizers",
        ),
        (
            lws(spec={"networkConfig": {"subdomainPolicy": "UniquePerReplica"}}),
            "spec.networkConfig.subdomainPolicy",
        ),
        (
            lws(metadata=exclusive("rack", "subgroup-")),
            f"metadata.annotations[{LWS}subgroup-exclusive-topology]",
        ),
        (disaggregated(p=group_spec(), d=group_spec()), "kind"),
    ],
)
def test_what_has_no_equivalent_gets_a_warning_at_its_field(source, path):
    assert list(remarks(*results(source), "warning")) == [path]


@pytest.mark.parametrize(
    ("source", "path", "cause"),
    [
        (lws(spec={"replica": 2}), "spec.replica", "did you mean 'replicas'"),
        (lws("3"), f"{TEMPLATE}.size", "must be a whole number"),
        (lws(0), f"{TEMPLATE}.size", "at least 1"),
        (lws(restartPolicy="Always"), f"{TEMPLATE}.restartPolicy", "use one of"),
        (
            lws(6, subGroupPolicy={"subGroupSize": 4}),
            f"{TEMPLATE}.subGroupPolicy.subGroupSize",
            "does not divide",
        ),
        (
            lws(10**9, subGroupPolicy={"subGroupSize": 1}),
            f"{TEMPLATE}.subGroupPolicy.subGroupSize",
            "99",
        ),
        (lws(worker=pod_template(volume=[])), f"{WORKER}.spec.volume", "did you mean 'volumes'"),
        (lws(worker=pod_template(nodeName="n")), f"{WORKER}.spec.nodeName", "Grove would refuse"),
        (lws(name="x" * 60), "metadata.name", "longer than 63"),
        (lws(name=None), "metadata.name", "is required"),
        (lws() | {"apiVersion": f"{LWS}v1"}, "apiVersion", "leaderworkerset.x-k8s.io/v1"),
        (lws() | {"kind": "LeaderworkerSet"}, "kind", "must be LeaderWorkerSet"),
        (
            disaggregated(p=group_spec(), placement={"type": "ExclusiveSlice"}),
            "spec.placementPolicy.topology",
            "is required",
        ),
    ],
)
def test_an_error_names_its_field_and_its_cause(source, path, cause):
    errors = remarks(*results(source), "error")

    assert list(errors) == [path]
    assert cause in errors[path]


def test_an_export_from_a_cluster_gives_the_same_set_as_its_manifest():
    stored = {"uid": "1", "resourceVersion": "2", "generation": 3, "managedFields": [{}]}
    applied = {"kubectl.kubernetes.io/last-applied-configuration": "{}"}
    pace = {"maxUnavailable": 1, "maxSurge": 0, "partition": 0}
    defaults = {
        "startupPolicy": "LeaderCreated",
        "networkConfig": {"subdomainPolicy": "Shared"},
        "rolloutStrategy": {"type": "RollingUpdate", "rollingUpdateConfiguration": pace},
    }
    exported = lws(
        metadata=stored | {"annotations": applied},
        worker=pod_template() | {"metadata": {"creationTimestamp": None}},
        volumeClaimTemplates=[CLAIM | {"status": {}}],
        spec=defaults,
    ) | {"status": {"replicas": 2}}

    assert results(exported) == results(lws(volumeClaimTemplates=[CLAIM]))


def test_claim_templates_and_their_policy_reach_leader_and_workers():
    storage = {
        "volumeClaimTemplates": [CLAIM],
        "persistentVolumeClaimRetentionPolicy": {"whenScaled": "Delete"},
    }

    (new,) = converted(lws(leader=pod_template(), **storage))

    specs = [clique["spec"] for clique in new["spec"]["template"]["cliques"]]
    assert [{key: spec[key] for key in storage} for spec in specs] == [storage, storage]


def test_a_template_with_both_affinities_for_the_exclusive_label_gets_no_more():
    terms = {"requiredDuringSchedulingIgnoredDuringExecution": [{"topologyKey": "rack"}]}
    own = {"podAffinity": terms, "podAntiAffinity": terms}

    (new,) = converted(lws(worker=pod_template(affinity=own), metadata=exclusive("rack")))

    assert new["spec"]["template"]["cliques"][0]["spec"]["podSpec"]["affinity"] == own


def test_a_queue_stays_with_its_set_or_its_role():
    source = disaggregated(p=group_spec(), d=group_spec())
    source["spec"]["roles"][1] |= {"metadata": {"labels": QUEUE}, "scaling": {"mode": "External"}}

    whole, by_role = converted(lws(name="one", metadata={"labels": QUEUE}), source)

    template = by_role["spec"]["template"]
    assert whole["metadata"]["labels"] == QUEUE
    assert [QUEUE.items() <= c["labels"].items() for c in template["cliques"]] == [False, True]
    assert [group.get("replicas") for group in template["podCliqueScalingGroups"]] == [2, None]


def test_damaged_input_is_converted_or_refused_and_never_meets_a_bug():
    term = {"labelSelector": {"matchLabels": {f"{LWS}name": "app"}}, "topologyKey": "zone"}
    required = {
        "requiredDuringSchedulingIgnoredDuringExecution": [term | {"matchLabelKeys": ["a"]}]
    }
    pod = pod_template(
        {"app.kubernetes.io/name": "a"},
        container={
            "env": [{"name": "A", "valueFrom": {"fieldRef": {"fieldPath": "metadata.name"}}}]
        },
        affinity={"podAffinity": required},
    )
    expressions = [{"key": f"{LWS}name", "operator": "In", "values": ["app"]}]
    spec = {
        "selector": {"matchExpressions": expressions},
        "scaleTargetRef": {"kind": "LeaderWorkerSet", "name": "app"},
    }
    objects = [
        lws(
            4,
            worker=pod,
            metadata=exclusive("rack"),
            subGroupPolicy={"subGroupSize": 2},
            volumeClaimTemplates=[CLAIM],
        ),
        disaggregated(
            name="d",
            p=group_spec(leader=pod),
            placement={"type": "ExclusiveSlice", "topology": "rack"},
        ),
        {"apiVersion": "v1", "kind": "PodMonitor", "metadata": {"namespace": "a"}, "spec": spec},
    ]
    outcomes = set()

    for chance in attempts(300):
        given = list(objects)
        index = chance.randrange(len(given))
        parts = {
            key: mutated(given[index][key], chance)
            for key in [chance.choice(["metadata", "spec", "spec"])]
        }
        given[index] = given[index] | parts
        result = results(*given)[index]
        outcomes.add((is_convertible(given[index]), bool(remarks(result, "error"))))

    assert outcomes == {(True, True), (True, False), (False, False)}
