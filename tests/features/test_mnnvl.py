"""Multi-node NVLink: who is enrolled, what they get, and when a ComputeDomain goes."""

import random
from dataclasses import replace

import pytest

from grove.api import kinds, labels
from grove.api.meta import Owner
from grove.features.mnnvl import COMPUTE_DOMAIN as DOMAIN
from grove.features.mnnvl import Mnnvl
from grove.plan.core.children import new_manifest
from grove.plan.core.writes import Delete, Update
from grove.plan.model.accepted import AcceptedTemplate
from grove.plan.model.cluster_info import ClusterInfo
from grove.plan.resources.deletion import awaited, teardown
from grove.plan.validation import validate_set
from tests.support.manifests import (
    EACH,
    claim_template,
    clique,
    gpus,
    group,
    nvlink,
    pack,
    pcs,
    pod_spec,
    sharing,
)
from tests.support.resources import Equipped
from tests.support.simulation import GRACE
from tests.support.views import (
    ENVIRONMENT,
    NOW,
    accepted_template_of,
    environment,
    lines,
    resolved_set_of,
    verdict,
    view,
)

FINALIZER, KEY = "grove.io/computedomain-finalizer", f"annotations[{labels.MNNVL_GROUP}]"
OFF = environment(mnnvl=False)


def model(whole=None, instance=None, *, solo=None, leader=None, spec=None, **fields):
    """Arguments are annotations. The router has no GPU."""
    return pcs(
        clique("router"),
        clique("solo", annotations=solo, podSpec=spec or gpus(1)),
        clique("leader", annotations=leader, podSpec=spec or gpus(1)),
        clique("worker", podSpec=spec or gpus(1)),
        groups=[group("g", "leader", "worker", replicas=2, annotations=instance or {})],
        metadata={"annotations": whole or {}},
        **pack("rack") | fields,
    )


def domains_of_pods(sim):
    found = {name: pod.spec.resource_claims for name, pod in sim.pods().items()}
    return {
        name.removeprefix("app-0-").removesuffix("-0"): claims[0].resource_claim_template_name
        for name, claims in found.items()
        if claims
    }


def instances(first, second=None):
    both = {"g-0": first, "g-1": second or first}
    return {f"{k}-{role}": name for k, name in both.items() for role in ("leader", "worker")}


@pytest.mark.parametrize(
    ("manifest", "expected"),
    [
        (model(), {}),
        (model(nvlink("x")), {"solo": "app-0-x"} | instances("app-0-x")),
        (model(nvlink("x"), nvlink("y")), {"solo": "app-0-x"} | instances("app-0-y")),
        (model(None, nvlink("x"), solo=nvlink("x")), {"solo": "app-0-x"} | instances("app-0-x")),
        (
            model(nvlink("x"), nvlink("none"), solo=nvlink("none"), leader=nvlink("z")),
            {"g-0-leader": "app-0-z", "g-1-leader": "app-0-z"},
        ),
        (
            model(nvlink("x", "group-replica")),
            {"solo": "app-0-x"} | instances("app-0-g-0-x", "app-0-g-1-x"),
        ),
        (
            model(nvlink("x"), nvlink("none"), solo={labels.MNNVL_SCOPE: "clique"}),
            {"solo": "app-0-solo-x"},
        ),
    ],
)
def test_the_innermost_annotation_decides_and_each_domain_in_use_exists(manifest, expected):
    sim = Equipped(manifest).settle()

    assert domains_of_pods(sim) == expected
    assert sim.names(DOMAIN) == sorted(set(expected.values()))


def test_a_domain_is_as_the_driver_and_go_grove_expect_it():
    sim = Equipped(model(nvlink("x"), replicas=2)).settle()

    domain = sim.manifest(DOMAIN, "app-1-x")

    assert domain["spec"] == {
        "numNodes": 0,
        "channel": {"resourceClaimTemplate": {"name": "app-1-x"}},
    }
    assert domain["metadata"]["labels"] == labels.of_set("app") | {
        labels.COMPONENT: "pcs-computedomain",
        labels.NAME: "app-1-x",
        labels.SET_REPLICA: "1",
        labels.MNNVL_GROUP: "x",
    }
    assert domain["metadata"]["finalizers"] == [FINALIZER]
    assert sim.get(DOMAIN, "app-1-x").metadata.controlled_by(sim.pcs.metadata)
    assert sim.get(kinds.GROUP, "app-1-g").metadata.annotations[labels.MNNVL_GROUP] == "x"
    assert labels.MNNVL_GROUP not in sim.pods()["app-1-solo-0"].metadata.annotations


def test_the_claim_goes_into_the_clique_for_gpu_containers_only_and_changes_no_hash():
    def container(name, **resources):
        return {"name": name, "image": "i", "resources": resources}

    own = {"name": "own", "resourceClaimName": "own"}
    spec = {
        "resourceClaims": [own],
        "initContainers": [container("init", requests={"nvidia.com/gpu": "1"})],
        "containers": [
            container("gpu", limits={"nvidia.com/gpu": 1}, claims=[{"name": "own"}]),
            container("zero", limits={"nvidia.com/gpu": "0"}),
        ],
    }
    sim = Equipped(model(nvlink("x"), spec=spec)).settle()

    built = sim.get(kinds.CLIQUE, "app-0-solo").spec.pod_spec

    claim = {"name": "mnnvl-claim"}
    assert built["resourceClaims"] == [own, claim | {"resourceClaimTemplateName": "app-0-x"}]
    assert [
        c["resources"].get("claims") for c in built["initContainers"] + built["containers"]
    ] == [
        [claim],
        [{"name": "own"}, claim],
        None,
    ]
    plain = resolved_set_of(model(spec=spec)).revision
    assert sim.resolved.revision.pod_template_hashes == plain.pod_template_hashes


def test_a_pod_with_its_own_claim_of_that_name_gets_none_and_the_domain_is_still_made():
    spec = gpus(1) | {
        "resourceClaims": [{"name": "mnnvl-claim", "resourceClaimTemplateName": "own"}]
    }
    manifest = model(None, None, solo=nvlink("x"), spec=spec)

    sim = Equipped(manifest).settle()

    assert (sim.pod_spec("app-0-solo-0")["resourceClaims"], sim.names(DOMAIN)) == (
        spec["resourceClaims"],
        ["app-0-x"],
    )
    assert "has its own mnnvl-claim" in str(verdict(manifest).warnings)


def test_no_pod_is_created_before_its_domain():
    sim = Equipped(model(nvlink("x"))).settle(without="resources")

    assert list(sim.pods()) == ["app-0-router-0"]
    assert len(sim.settle().pods()) == 6


@pytest.mark.parametrize(
    ("scope", "kind", "name", "left"),
    [
        ("set-replica", kinds.SET, "app", []),
        ("set-replica", kinds.GROUP, "app-0-g", ["app-0-x"]),
        ("group-replica", kinds.GROUP, "app-0-g", ["app-0-x"]),
        ("clique", kinds.GROUP, "app-0-g", ["app-0-solo-x"]),
    ],
)
def test_a_domain_goes_with_its_scope_but_only_after_its_pods(scope, kind, name, left):
    sim = Equipped(model(nvlink("x", scope))).settle()
    before = sim.names(DOMAIN)

    sim.scale(kind, name, 0).settle(without=("node",))
    assert sim.names(DOMAIN) == before
    assert sim.settle().names(DOMAIN) == left
    assert sim.scale(kind, name, 1 if kind == kinds.SET else 2).settle().names(DOMAIN) == before


def test_a_clique_at_zero_has_no_domain_of_its_own():
    sim = Equipped(model(solo=nvlink("x", "clique"))).settle()

    assert sim.scale(kinds.CLIQUE, "app-0-solo", 0).settle().names(DOMAIN) == []


def test_a_pod_that_never_finishes_terminating_does_not_keep_its_domain_for_good():
    sim = Equipped(model(nvlink("x"))).settle()
    sim.scale(kinds.SET, "app", 0).settle(without=("node",))

    assert sim.wait(GRACE + 299).settle(without="node").names(DOMAIN) == ["app-0-x"]
    sim.before_write = lambda write: None  # The pods are still there, on purpose.
    assert sim.wait(1).settle(without="node").names(DOMAIN) == []


def test_an_update_keeps_the_domain_until_no_template_in_use_has_a_gpu():
    sim = Equipped(model(nvlink("x"))).settle()
    uid = sim.get(DOMAIN, "app-0-x").metadata.uid

    sim.apply(model(nvlink("x"), spec=gpus(2))).settle()
    sim.apply(model(nvlink("x"), spec=pod_spec(), strategy={"paused": True})).settle()
    for hostname in sim.pods():
        sim.lose(hostname)
    assert len(sim.settle().pods()) == 6
    assert sim.get(DOMAIN, "app-0-x").metadata.uid == uid

    assert sim.apply(model(nvlink("x"), spec=pod_spec())).settle().names(DOMAIN) == []


@pytest.mark.parametrize("seed", range(4))
def test_in_any_order_no_domain_leaks_or_goes_from_under_a_pod(seed):
    chance, sim = random.Random(seed), Equipped(model(nvlink("x", "group-replica"))).settle()

    for _ in range(12):
        sim.scale(kinds.SET, "app", chance.randrange(3)).round(chance=chance)
        for each in sim.all(kinds.GROUP):
            sim.scale(kinds.GROUP, each.metadata.name, chance.randrange(3))
        sim.round(chance=chance)

    assert sim.settle().names(DOMAIN) == sorted(set(domains_of_pods(sim).values()))


def test_a_domain_that_someone_deletes_is_released_and_pods_that_await_it_are_replaced():
    sim = Equipped(model(nvlink("x"), nvlink("y"))).settle()
    sim.starts = lambda pod: False
    before = sim.lose("app-0-solo-0").settle().uids()
    sim.patch(
        DOMAIN, "app-0-x", {"metadata": {"deletionTimestamp": NOW, "finalizers": ["a", FINALIZER]}}
    )

    assert sim.settle().get(DOMAIN, "app-0-x").metadata.finalizers == ("a",)
    assert "app-0-x was deleted" in sim.pcs.status.last_errors[0].description
    sim.wait(1).remove(DOMAIN, "app-0-x")

    assert sim.settle().names(DOMAIN) == ["app-0-x", "app-0-y"]
    assert sim.replaced_since(before) == ["app-0-solo-0"]


def test_a_deleted_set_removes_its_children_and_waits_for_its_domains():
    sim = Equipped(model(nvlink("x"))).settle()
    leaving = replace(sim.pcs.metadata, deletion_timestamp=NOW, finalizers=(labels.SET_FINALIZER,))
    orphaning = replace(leaving, finalizers=(*leaving.finalizers, "orphan"))
    holders = [*sim.all(kinds.CLIQUE), *sim.all(kinds.GROUP)]

    def cause(metadata, domains, where=ENVIRONMENT):
        return awaited(metadata, sim.resolved.accepted, lambda _: domains, where)

    def writes(*, waiting):
        found = teardown(Owner(kinds.SET, leaving), holders, waiting=waiting)
        return [(type(each), each.target.name) for each in found]

    assert cause(leaving, sim.all(DOMAIN)) == "its pods to leave ComputeDomain app-0-x"
    assert "to list computedomains" in cause(leaving, [], environment(unanswered={DOMAIN}))
    assert cause(leaving, []) is cause(orphaning, sim.all(DOMAIN)) is None
    assert writes(waiting=True) == [(Delete, f"app-0-{name}") for name in ("router", "solo", "g")]
    assert writes(waiting=False) == [(Update, "app")]


def test_a_set_that_runs_already_keeps_its_pods_domains_and_claims():
    old_spelling = {"topologyConstraint": {"packDomain": "rack"}}
    shared = sharing(("t", EACH)) | {"resourceClaimTemplates": [claim_template("t")]}
    sim = Equipped(model(nvlink("x"), **old_spelling, **shared)).settle()
    sim.remove(kinds.REVISION, "app-rev-1")
    sim.restart().writes.clear()

    sim.settle()

    assert [write.kind for write in sim.writes] == [kinds.REVISION]


def test_a_domain_of_an_early_go_grove_goes_with_its_last_pod():
    claim = {"name": "mnnvl-claim", "resourceClaimTemplateName": "app-0"}
    sim = Equipped(model(spec=gpus(1) | {"resourceClaims": [claim]})).settle()
    own = labels.of_set("app") | {labels.SET_REPLICA: "0"}
    sim.add(DOMAIN, new_manifest(sim.resolved.owner, DOMAIN, {"name": "app-0", "labels": own}))

    assert sim.settle().names(DOMAIN) == ["app-0"]
    assert sim.apply(model()).settle().names(DOMAIN) == []


@pytest.mark.parametrize(
    ("manifest", "expected"),
    [
        (model(nvlink("")), f"metadata.{KEY}: '' cannot name a group"),
        (model(None, nvlink("Big")), f"podCliqueScalingGroups[0].{KEY}: 'Big' cannot name"),
        (model(solo=nvlink("x" * 64)), f"cliques[1].{KEY}: 'xxx"),
        (model(nvlink("x", "rack")), "metadata.annotations[grove.io/mnnvl-scope]: 'rack' is not a"),
        (model(solo=nvlink("x" * 58)), "cliques[1].name: ComputeDomain app-0-xxx"),
        (model(solo=nvlink("x" * 57), replicas=11), "cliques[1].name: ComputeDomain app-10-xxx"),
        (
            model(None, nvlink("solo-x"), solo=nvlink("x", "clique")),
            "cliques[1]: its ComputeDomain app-0-solo-x is also one of spec.template;",
        ),
    ],
)
def test_a_mistake_is_named_at_its_path(manifest, expected):
    (error,) = lines(verdict(manifest).errors)

    assert error.startswith(expected)


def test_with_the_switch_off_new_sets_may_only_opt_out_and_stored_ones_say_so():
    enrolled = model(nvlink("x"))

    (error,) = verdict(enrolled, None, OFF).errors
    (condition_update,) = Mnnvl(enabled=False).condition_updates(
        accepted_template_of(enrolled), OFF.cluster_info
    )

    assert (error.external, "network.autoMNNVLEnabled" in error.message) == (True, True)
    assert verdict(model(nvlink("none")), None, OFF).errors == []
    assert verdict(enrolled, enrolled, OFF).errors == []
    assert condition_update.reason == "MNNVLDisabled"
    assert not list(
        Mnnvl(enabled=True).condition_updates(
            accepted_template_of(enrolled), ENVIRONMENT.cluster_info
        )
    )
    assert (
        next(
            Mnnvl(enabled=True).condition_updates(accepted_template_of(enrolled), ClusterInfo())
        ).reason
        == "ComputeDomainsNotServed"
    )


def test_switched_off_it_creates_no_domain_and_still_heals_and_cleans_up():
    sim = Equipped(model(nvlink("x"))).settle()
    before, claims = sim.uids(), sim.pod_spec("app-0-solo-0")["resourceClaims"]
    sim.environment = OFF

    assert sim.restart().settle().says("ComputeDomainsUnavailable") == ("True", "MNNVLDisabled")
    assert sim.lose("app-0-solo-0").settle().replaced_since(before) == ["app-0-solo-0"]
    assert sim.pods()["app-0-solo-0"].ready
    assert sim.pod_spec("app-0-solo-0")["resourceClaims"] == claims

    progress = sim.scale(kinds.SET, "app", 2).settle().progress()
    assert progress.startswith("WriteFailed")
    assert "cannot create ComputeDomain app-1-x" in progress
    assert sim.pcs.status.last_errors[0].code == "ERR_SYNC_COMPUTEDOMAIN"

    sim.delete(kinds.SET, "app").settle()
    assert (sim.names(kinds.SET), sim.names(DOMAIN)) == ([], [])


@pytest.mark.parametrize(
    ("edited", "expected"),
    [
        (model(), f"metadata.{KEY}: cannot be changed from x to absent"),
        (model(nvlink("y")), f"metadata.{KEY}: cannot be changed from x to y"),
        (model(nvlink("x"), nvlink("none")), f"podCliqueScalingGroups[0].{KEY}: cannot be changed"),
        (model(nvlink("x"), solo=nvlink("x")), f"cliques[1].{KEY}: cannot be changed from absent"),
        (model(nvlink("x", "clique")), "metadata.annotations[grove.io/mnnvl-scope]: cannot be"),
    ],
)
def test_enrolment_stays_as_it_was_accepted_even_if_the_stored_set_was_edited(edited, expected):
    stored = view(edited)
    accepted = AcceptedTemplate.stored(
        stored.metadata, resolved_set_of(model(nvlink("x"))).revision
    )

    (error,) = lines(validate_set(stored, accepted, ENVIRONMENT).lasting_errors)

    assert error.startswith(expected)


@pytest.mark.parametrize(
    ("manifest", "expected"),
    [
        (model(nvlink("x"), spec=pod_spec()), "cliques: MNNVL group 'x' gets no NVLink"),
        (
            model({"grove.io/auto-mnnvl": "enabled"}),
            "metadata.annotations[grove.io/auto-mnnvl]: has",
        ),
        (model(nvlink("x"), **pack(preferred="rack")), "cliques[1]: pods in different NVLink dom"),
        (model(nvlink("x", "group-replica"), **pack(preferred="rack")), "cliques[2]: pods in diff"),
    ],
)
def test_what_would_leave_pods_without_nvlink_is_warned_about(manifest, expected):
    result = verdict(manifest)

    (warning,) = lines(result.warnings)
    assert (result.errors, warning[: len(expected)]) == ([], expected)
    assert verdict(model(nvlink("x"))).warnings == []
