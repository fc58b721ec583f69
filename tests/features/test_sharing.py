"""Shared ResourceClaims: which exist, which pods get them, and when they go."""

from dataclasses import replace

import pytest

from grove.api import kinds, labels
from grove.features.sharing import ClaimSharing
from grove.offline import validation
from grove.plan.resources import ScopeState
from tests.support.manifests import (
    ALL,
    EACH,
    IN_ORDER,
    claim_template,
    clique,
    gpus,
    group,
    nvlink,
    pcs,
    sharing,
)
from tests.support.resources import Equipped
from tests.support.views import ENVIRONMENT, NOW, lines, resolved_set_of, verdict

CLAIM, BOTH = kinds.CLAIM, sharing(("b", EACH), ("a", ALL))
TEMPLATES = [claim_template("a"), claim_template("b")]
SET, GROUP = "resourceSharing[0]", "podCliqueScalingGroups[0].resourceSharing[0]"


def model(whole=None, instance=None, worker=None, *, solo=None, **fields):
    """A standalone clique and a group are both called `g`."""
    return pcs(
        clique("g", 2, minAvailable=1) | (solo or {}),
        clique("leader"),
        clique("worker", 2, podSpec=gpus(1)) | (worker or {}),
        groups=[group("g", "leader", "worker", replicas=2) | (instance or {})],
        **{"resourceClaimTemplates": TEMPLATES} | (whole or {}) | fields,
    )


def claims_of(sim, hostname):
    return [each.resource_claim_name for each in sim.pods()[hostname].spec.resource_claims]


def test_each_level_and_scope_has_its_name_owner_and_labels():
    sim = Equipped(model(BOTH, BOTH, BOTH)).settle()
    group_, worker = "app-0-g", "app-0-g-1-worker"

    expected = {
        "app-all-a": ("app", {}),
        "app-0-b": ("app", {labels.SET_REPLICA: "0"}),
        f"{group_}-all-a": (group_, {labels.GROUP: group_}),
        f"{group_}-1-b": (group_, {labels.GROUP: group_, labels.GROUP_REPLICA: "1"}),
        f"{worker}-all-a": (worker, {labels.CLIQUE: worker}),
        f"{worker}-1-b": (worker, {labels.CLIQUE: worker, labels.POD_INDEX: "1"}),
    }

    assert claims_of(sim, f"{worker}-1") == list(expected)
    assert len(sim.names(CLAIM)) == 2 + 3 + 2 * 3
    for name, (owner, own) in expected.items():
        claim = sim.get(CLAIM, name)
        assert claim.metadata.controller.name == owner
        assert claim.metadata.labels == labels.of_set("app") | own | {
            labels.COMPONENT: "resource-claim"
        }
        assert (claim.metadata.annotations, claim.metadata.finalizers) == ({}, ())
        assert claim.spec == TEMPLATES[0]["templateSpec"]["spec"]


def test_claims_go_into_pods_only_after_nvlink_and_not_into_groves_own_container():
    worker = clique("worker", podSpec=gpus(1) | {"initContainers": [{"name": "i", "image": "i"}]})
    fields = {"cliqueStartupType": IN_ORDER, "metadata": {"annotations": nvlink("x")}}
    plain = pcs(clique("first"), worker, **fields)
    shared = pcs(
        clique("first"), worker, resourceClaimTemplates=TEMPLATES, **sharing(("a", ALL)), **fields
    )

    sim = Equipped(shared).settle()

    spec = sim.pod_spec("app-0-worker-0")
    assert spec["resourceClaims"][1:] == [{"name": "app-all-a", "resourceClaimName": "app-all-a"}]
    assert {
        each["name"]: [claim["name"] for claim in each["resources"].get("claims", ())]
        for each in spec["initContainers"] + spec["containers"]
    } == {"i": ["app-all-a"], "grove-initc": [], "main": ["mnnvl-claim", "app-all-a"]}
    assert "app-all-a" not in str(sim.get(kinds.CLIQUE, "app-0-worker").spec)
    hashes = resolved_set_of(plain).revision.pod_template_hashes
    assert sim.resolved.revision.pod_template_hashes == hashes


def only(cliques=(), groups=None):
    listed = {"childCliqueNames": list(cliques)}
    return sharing(
        ("a", ALL, {"filter": listed | ({"childScalingGroupNames": groups} if groups else {})})
    )


@pytest.mark.parametrize(
    ("manifest", "expected"),
    [
        (model(only(["g"])), {"g"}),
        (model(only(groups=["g"])), {"leader", "worker"}),
        (model(only(["g", "leader"])), {"g", "leader"}),
        (model(None, only(["worker"])), {"worker"}),
    ],
)
def test_a_filter_chooses_pods_and_each_list_matches_its_own_kind(manifest, expected):
    sim = Equipped(manifest).settle()

    assert {name.split("-")[-2] for name in sim.pods() if claims_of(sim, name)} == expected
    assert len(sim.names(CLAIM)) == 1


@pytest.mark.parametrize("name", ["gpus.example.com", "x" * 60])
def test_a_name_that_is_no_dns_label_is_shortened_within_the_pod(name):
    templates = [claim_template(f"{name}{n}") for n in "12"]
    whole = sharing((f"{name}1", ALL), (f"{name}2", ALL))

    sim = Equipped(model(whole, resourceClaimTemplates=templates)).settle()

    claims = sim.pods()["app-0-g-0"].spec.resource_claims
    assert [each.resource_claim_name for each in claims] == sim.names(CLAIM)
    assert len({each.name for each in claims}) == 2
    assert all(len(each.name) <= 63 and "." not in each.name for each in claims)


def test_a_templates_labels_and_annotations_are_copied_but_cannot_misplace_the_claim():
    given = {"team": "x", labels.CLIQUE: "other", labels.SET_REPLICA: "7", labels.PART_OF: "other"}
    template = claim_template("a", labels=given, annotations={"note": "é"})

    sim = Equipped(model(sharing(("a", ALL)), resourceClaimTemplates=[template])).settle()

    metadata = sim.get(CLAIM, "app-all-a").metadata
    assert metadata.labels == labels.of_set("app") | {
        "team": "x",
        labels.COMPONENT: "resource-claim",
    }
    assert metadata.annotations == {"note": "é"}


def test_an_external_template_is_needed_only_to_create():
    sim = Equipped(model(sharing(("n", ALL), ("f", EACH, {"namespace": "lib"}))))
    assert (sim.settle().pods(), sim.names(CLAIM)) == ({}, [])

    for namespace, name in ("demo", "n"), ("lib", "f"):
        metadata = {"namespace": namespace, "name": name}
        spec = claim_template("", name)["templateSpec"]
        sim.add(kinds.CLAIM_TEMPLATE, {"metadata": metadata, "spec": spec})
    assert "'deviceClassName': 'f'" in str(sim.wait(16).settle().get(CLAIM, "app-0-f").spec)

    for template in sim.all(kinds.CLAIM_TEMPLATE):
        sim.harness.cluster.remove(kinds.CLAIM_TEMPLATE, template)
    before = len(sim.writes)
    assert len(sim.lose("app-0-g-0").settle().pods()) == 8
    assert not [write for write in sim.writes[before:] if write.kind == CLAIM]


@pytest.mark.parametrize(
    ("kind", "name", "level"),
    [
        (kinds.SET, "app", "whole"),
        (kinds.GROUP, "app-0-g", "instance"),
        (kinds.CLIQUE, "app-0-g", "solo"),
    ],
)
def test_scaling_in_takes_the_claims_of_replicas_once_their_pods_are_gone(kind, name, level):
    sim = Equipped(model(**{level: BOTH})).settle()
    before = sim.names(CLAIM)

    assert sim.scale(kind, name, 0).settle(without=("node",)).names(CLAIM) == before
    assert sim.settle().names(CLAIM) == [f"{name}-all-a"]
    assert f"{name}-2-b" in sim.scale(kind, name, 3).settle().names(CLAIM)


def test_a_replacement_gets_the_same_claims_and_a_spared_pod_keeps_its_own():
    sim = Equipped(model(solo=BOTH, strategy="OnDelete")).settle()
    uids = {each.metadata.uid for each in sim.all(CLAIM)}
    edited = model(solo=clique("g", 2, minAvailable=1, image="model:2") | BOTH, strategy="OnDelete")

    sim.apply(edited).settle().lose("app-0-g-1").settle()
    given_up = sim.get(CLAIM, "app-0-g-0-b").metadata.uid
    sim.scale(kinds.CLIQUE, "app-0-g", 1).settle()

    assert claims_of(sim, "app-0-g-1") == ["app-0-g-all-a", "app-0-g-1-b"]
    assert {each.metadata.uid for each in sim.all(CLAIM)} == uids - {given_up}


@pytest.mark.parametrize(
    ("edit", "missing", "lost", "repairs"),
    [
        ({"ownerReferences": None}, 0, 0, 1),
        ({"labels": {labels.COMPONENT: None}}, 0, 0, 1),
        ({"ownerReferences": None, "labels": {labels.PART_OF: None}}, 1, 0, 0),
        (
            {
                "ownerReferences": [
                    {"apiVersion": "v1", "kind": "Pod", "name": "p", "uid": "u", "controller": True}
                ]
            },
            1,
            0,
            0,
        ),
        ({"deletionTimestamp": NOW}, 0, 1, 0),
    ],
)
def test_only_a_claim_with_our_labels_is_adopted_and_a_terminating_one_is_lost(
    edit, missing, lost, repairs
):
    sim = Equipped(model(sharing(("a", ALL)))).settle()
    sim.patch(CLAIM, "app-all-a", {"metadata": edit})
    before = len(sim.writes)

    errors = " ".join(error.description for error in sim.settle().pcs.status.last_errors)

    found = errors.count("one of that name exists"), errors.count("was deleted")
    assert (*found, len(sim.writes) - before) == (missing, lost, repairs)


def test_no_pod_is_given_the_claim_of_its_cliques_predecessor():
    sim = Equipped(model(solo=sharing(("a", ALL)))).settle()
    for hostname in "app-0-g-0", "app-0-g-1":
        sim.lose(hostname)
    sim.remove(kinds.CLIQUE, "app-0-g")

    assert "app-0-g-0" not in sim.settle().pods()
    sim.remove(CLAIM, "app-0-g-all-a")  # The garbage collector has caught up.
    assert claims_of(sim.settle(), "app-0-g-0") == ["app-0-g-all-a"]


def test_pods_stop_waiting_for_claims_when_it_turns_out_that_grove_may_not_list_them():
    def with_claims(**state):
        cluster_info = replace(ENVIRONMENT.cluster_info, served=frozenset(), **state)
        return replace(ENVIRONMENT, cluster_info=cluster_info)

    sim = Equipped(
        model(solo=sharing(("a", ALL))), with_claims(unanswered=frozenset({CLAIM}))
    ).settle()
    assert "app-0-g-0" not in sim.pods()

    sim.environment = with_claims(forbidden=frozenset({CLAIM}), unlisted={CLAIM})

    assert claims_of(sim.settle(), "app-0-g-0") == ["app-0-g-all-a"]


def test_a_clique_that_is_yet_to_be_adopted_loses_no_claim():
    sim = Equipped(model(solo=BOTH)).settle()
    clique_ = sim.get(kinds.CLIQUE, "app-0-g")

    orphan = ScopeState(
        kinds.CLIQUE, None, sim.pcs.metadata, sim.resolved, clique_, controlled=False
    )

    (feature,) = sim.resolved.features
    assert (orphan.wanted(feature), orphan.owner(feature)) == ([], None)


def test_failures_have_go_groves_codes():
    assert [
        ClaimSharing().failure_code(k, "SYNC") for k in (kinds.SET, kinds.GROUP, kinds.CLIQUE)
    ] == [
        "ERR_SYNC_PCS_RESOURCE_CLAIM",
        "ERR_SYNC_PCSG_RESOURCE_CLAIM",
        "ERR_SYNC_PCLQ_RESOURCE_CLAIM",
    ]


def test_a_clash_that_takes_a_higher_index_is_only_a_warning():
    result = verdict(model(sharing(("g-8-a", EACH)), sharing(("a", EACH))))

    assert (result.errors, "app-0-g-8-a is also one of" in str(result.warnings)) == ([], True)


def with_templates(*templates):
    return model(resourceClaimTemplates=list(templates))


def with_spec(**template_spec):
    return with_templates({"name": "a", "templateSpec": template_spec})


@pytest.mark.parametrize(
    ("manifest", "expected"),
    [
        (with_templates(claim_template("")), "resourceClaimTemplates[0].name: is required"),
        (with_templates(*TEMPLATES, TEMPLATES[0]), "resourceClaimTemplates[2].name: 'a' is listed"),
        (with_spec(spec={}), "resourceClaimTemplates[0].templateSpec.spec.devices.requests: req"),
        (
            with_spec(spec={"devices": {"requests": [{"name": "a", "exactlly": {}}]}}),
            "resourceClaimTemplates[0].templateSpec.spec.devices.requests[0].exactlly: unknown",
        ),
        (model(sharing(("", ALL))), f"{SET}.name: '' cannot be part of a claim's name"),
        (model(sharing(("a", ALL), ("a", EACH))), "resourceSharing[1].name: 'a' is listed twice"),
        (model(None, sharing(("a", ALL, {"namespace": "n"}))), f"{GROUP}.namespace: 'a' is also"),
        (model(sharing(("c", ALL, {"namespace": "../n"}))), f"{SET}.namespace: '../n' is no name"),
        (model(sharing(("a", "Some"))), f"{SET}.scope: 'Some' is not allowed"),
        (
            model(sharing(("a" * 250, ALL))),
            "spec.template: the name of its ResourceClaim app-all-a",
        ),
        (model(only()), f"{SET}.filter: lists nothing"),
        (model(only(["x"])), f"{SET}.filter.childCliqueNames[0]: there is no 'x' here"),
        (model(only(groups=["leader"])), f"{SET}.filter.childScalingGroupNames[0]: there is no"),
        (model(None, only(["g"])), f"{GROUP}.filter.childCliqueNames[0]: there is no 'g' here"),
        (
            model(None, sharing(("a", ALL)), solo=sharing(("a", ALL))),
            "cliques[0]: its ResourceClaim app-0-g-all-a is also one of spec.template.podCliqueSc",
        ),
        (
            model(sharing(("g-0-a", EACH)), sharing(("a", EACH))),
            "podCliqueScalingGroups[0]: its ResourceClaim app-0-g-0-a is also one of spec.template",
        ),
    ],
)
def test_a_mistake_is_named_at_its_path(manifest, expected):
    problems = validation.validate_set(manifest, ENVIRONMENT).problems
    (error,) = lines(problem for problem in problems if problem.fatal)

    assert error.startswith(expected)


@pytest.mark.parametrize(
    ("edited", "path"),
    [
        (
            model(BOTH, resourceClaimTemplates=[TEMPLATES[0], claim_template("b", "other")]),
            "resourceClaimTemplates[1]",
        ),
        (model(sharing(("a", ALL), ("b", EACH))), "resourceSharing"),
        (model(BOTH, BOTH), "podCliqueScalingGroups[0].resourceSharing"),
        (model(BOTH, None, BOTH), "cliques[2].resourceSharing"),
    ],
)
def test_nothing_of_it_can_be_changed(edited, path):
    (error,) = lines(verdict(edited, model(BOTH)).errors)

    assert error.startswith(f"{path}: cannot be changed")


def test_what_go_groves_crd_added_and_dropped_is_no_change():
    def tolerating(**fields):
        exactly = {"deviceClassName": "gpu", "tolerations": [{"key": "k", **fields}]}
        return {"devices": {"requests": [{"name": "a", "exactly": exactly}]}}

    written = with_spec(metadata={"labels": {"a": "b"}}, spec=tolerating())

    assert verdict(written, with_spec(metadata={}, spec=tolerating(operator="Equal"))).errors == []
