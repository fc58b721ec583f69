"""Pods whose GPUs come by DRA get an NVLink channel, like those that request `nvidia.com/gpu`."""

from unittest.mock import patch

import pytest

from grove.api import kinds, labels
from grove.features import gpu_claims, mnnvl
from grove.features.mnnvl import COMPUTE_DOMAIN as DOMAIN
from grove.insight.causes import explain
from grove.insight.causes.cause import Evidence
from grove.plan.validation import validate_set
from tests.support.manifests import (
    ALL,
    EACH,
    budget,
    claim_template,
    clique,
    group,
    nvlink,
    pack,
    pcs,
    pod_spec,
    sharing,
)
from tests.support.resources import Equipped
from tests.support.views import ENVIRONMENT, environment, verdict, view

OWN = {"name": "mnnvl-claim", "resourceClaimTemplateName": "app-0-x"}
EXTENDED = "deviceclass.resource.kubernetes.io/gpu.nvidia.com"
CHANNEL_CLASS = "compute-domain-default-channel.nvidia.com"


def claiming(**sources):
    """A pod whose first container uses the claims. A source is a template's name, or a field."""
    fields = (
        s if isinstance(s, dict) else {"resourceClaimTemplateName": s} for s in sources.values()
    )
    claims = [{"name": name, **field} for name, field in zip(sources, fields, strict=True)]
    uses = {"resources": {"claims": [{"name": name} for name in sources]}}
    spec = pod_spec(container=uses, resourceClaims=claims)
    return spec | {"containers": [*spec["containers"], {"name": "sidecar", "image": "i"}]}


def linked(*cliques, name="x", **fields):
    return pcs(*cliques, metadata={"annotations": nvlink(name)}, **pack("rack"), **fields)


def with_template(sim, name, device_class="gpu.nvidia.com"):
    spec = claim_template(name, device_class)["templateSpec"]
    return sim.add(kinds.CLAIM_TEMPLATE, {"metadata": {"name": name}, "spec": spec})


def channel_of(sim, hostname):
    claims = sim.pod_spec(hostname).get("resourceClaims", ())
    return next((claim for claim in claims if claim["name"] == labels.MNNVL_CLAIM), None)


def shared_channels(sim):
    channels = {name: channel_of(sim, name) for name in sim.pods()}
    return {name: channel["resourceClaimName"] for name, channel in channels.items() if channel}


def engines(**fields):
    """As Dynamo's GPU memory service: a pod holds the weights, and two engines use its GPUs."""
    only = {"filter": {"childCliqueNames": ["gms", "engine"]}}
    instances = group("g", "gms", "engine", "router", replicas=2) | sharing(("t", EACH, only))
    cliques = clique("gms"), clique("engine", 2), clique("router")
    templates = [claim_template("t")]
    return linked(*cliques, groups=[instances], resourceClaimTemplates=templates, **fields)


@pytest.mark.parametrize(
    ("classes", "expected"),
    [
        (["gpu.nvidia.com"], OWN),
        (["rdma.example.com", "large-gpus.example.com"], OWN),
        (["rdma.example.com"], None),
        (["gpu.nvidia.com", CHANNEL_CLASS], None),
    ],
)
def test_a_pod_with_a_template_for_gpus_gets_a_channel_unless_it_has_one(classes, expected):
    names = [f"t{number}" for number in range(len(classes))]
    manifest = linked(clique("w", podSpec=claiming(**{name: name for name in names})))
    sim = Equipped(manifest)
    for name, device_class in zip(names, classes, strict=True):
        with_template(sim, name, device_class)

    assert channel_of(sim.settle(), "app-0-w-0") == expected
    main, sidecar = sim.pod_spec("app-0-w-0")["containers"]
    assert ({"name": "mnnvl-claim"} in main["resources"]["claims"]) == bool(expected)
    assert "resources" not in sidecar
    assert verdict(manifest).warnings == []


def test_a_gpu_among_alternatives_or_as_an_extended_resource_counts():
    request = {"name": "any", "firstAvailable": [{"deviceClassName": "gpu.nvidia.com"}]}
    template = {"metadata": {"name": "t"}, "spec": {"spec": {"devices": {"requests": [request]}}}}
    limits = {EXTENDED: 1}
    extended = clique("b", podSpec=pod_spec(container={"resources": {"limits": limits}}))
    sim = Equipped(linked(clique("a", podSpec=claiming(gpus="t")), extended))

    sim.add(kinds.CLAIM_TEMPLATE, template).settle()

    assert channel_of(sim, "app-0-a-0") == channel_of(sim, "app-0-b-0") == OWN


def test_a_pod_waits_for_its_template_and_for_its_domain():
    sim = Equipped(linked(clique("w", podSpec=claiming(gpus="t")))).settle(without="resources")
    assert "cannot read ResourceClaimTemplate demo/t" in sim.progress()

    assert with_template(sim, "t").wait(30).settle(without="resources").pods() == {}
    assert channel_of(sim.settle(), "app-0-w-0") == OWN


def test_pods_that_share_gpus_share_a_channel_which_goes_with_the_last_of_them():
    sim = Equipped(engines()).settle()

    first, second = (shared_channels(sim)[f"app-0-g-{k}-gms-0"] for k in "01")
    pods = "engine-0", "engine-1", "gms-0"
    expected = {
        f"app-0-g-{k}-{pod}": name for k, name in enumerate((first, second)) for pod in pods
    }
    assert (shared_channels(sim), first != second) == (expected, True)
    (config,) = sim.get(kinds.CLAIM, first).spec["devices"]["config"]
    assert config["opaque"]["parameters"]["domainID"] == sim.get(DOMAIN, "app-0-x").metadata.uid

    assert first in sim.delete(kinds.CLAIM, first).settle().names(kinds.CLAIM)
    assert second in sim.scale(kinds.GROUP, "app-0-g", 1).settle(without="node").names(kinds.CLAIM)
    assert sim.settle().names(kinds.CLAIM) == ["app-0-g-0-t", first]
    sim.delete(kinds.SET, "app").settle()
    assert sim.names(kinds.CLAIM) == sim.names(DOMAIN) == []


def test_pods_that_name_one_claim_themselves_share_a_channel():
    sim = Equipped(linked(clique("w", 2, podSpec=claiming(gpus={"resourceClaimName": "own"}))))
    spec = claim_template("own")["templateSpec"]["spec"]

    sim.add(kinds.CLAIM, {"metadata": {"name": "own"}, "spec": spec}).settle()

    first, second = shared_channels(sim).values()
    assert (first, sim.names(kinds.CLAIM)) == (second, [first, "own"])


@pytest.mark.parametrize(("device_class", "pods"), [("gpu.nvidia.com", 1), ("rdma.example.com", 0)])
def test_a_shared_claim_from_an_external_template_counts_by_its_class(device_class, pods):
    sim = with_template(Equipped(linked(clique("w") | sharing(("t", ALL)))), "t", device_class)

    assert (len(shared_channels(sim.settle())), len(sim.released())) == (pods, 1)


def test_a_domain_that_is_created_again_gets_new_shared_channels_and_pods():
    sim = Equipped(engines()).settle()
    before = set(shared_channels(sim).values())

    after = set(shared_channels(sim.wait(1).delete(DOMAIN, "app-0-x").settle()).values())

    assert (len(after), before & after) == (2, set())
    assert set(sim.names(kinds.CLAIM)) == {"app-0-g-0-t", "app-0-g-1-t", *after}


def with_one_channel_per_node(sim):
    """All pods are on one node, whose channel stays allocated while a bound pod claims it."""

    def channels(pod):
        claims = pod.spec.resource_claims
        return {c.resource_claim_name for c in claims if c.name == labels.MNNVL_CLAIM}

    sim.fits = lambda pod: all(
        channels(other) == channels(pod) for other in sim.all(kinds.POD) if other.scheduled
    )
    return sim


def on_one_claim(replicas=3, fields=None, of_solo=None, image="model:1"):
    """Instances, and with `of_solo` a standalone pod too, that all have the same GPUs."""
    instances = group("g", "w", replicas=replicas) | (fields or {})
    solo = [] if of_solo is None else [clique("solo") | of_solo]
    claims = {"resourceClaimTemplates": [claim_template("t")], **sharing(("t", ALL))}
    return linked(clique("w", image=image), *solo, groups=[instances], **claims)


def without_its_domain(manifest):
    sim = with_one_channel_per_node(Equipped(manifest)).settle()
    before = sim.uids()
    sim.wait(1).delete(DOMAIN, "app-0-x")
    return sim, before


def is_recreated(sim, before):
    assert sim.settle().wait(60).settle().progress().startswith("Complete")
    return (sim.says("Moving"), set(before.values()) & set(sim.uids().values())) == (None, set())


def needed_budget(sim):
    assert sim.settle().wait(600).settle().says("Moving") == ("True", "ExceedsBudget")
    causes = explain(sim.snapshot(), Evidence(), sim.now)
    cause = next(cause for cause in causes if cause.why == "MoveExceedsBudget")
    return cause.sentence.partition("maxUnavailable ")[2].partition(";")[0]


@pytest.mark.parametrize("cure", ["budget", "deletion"])
@pytest.mark.parametrize(
    ("replicas", "fields"), [(3, {}), (3, budget(2)), (3, budget(0)), (1, budget(1))]
)
def test_units_of_one_channel_that_exceed_their_budget_keep_running(replicas, fields, cure):
    sim, before = without_its_domain(on_one_claim(replicas, fields))

    assert needed_budget(sim) == "100% for app-0-g"
    assert before.items() <= sim.uids().items()
    if cure == "budget":
        sim.apply(on_one_claim(replicas, budget("100%")))
    else:
        sim.lose(*before)
    assert is_recreated(sim, before)


@pytest.mark.parametrize("event", ["lose", "unready"])
def test_one_of_them_that_fails_takes_no_other_with_it(event):
    sim, before = without_its_domain(on_one_claim())

    getattr(sim.settle(), event)("app-0-g-2-w-0")

    assert needed_budget(sim) == "100% for app-0-g"
    assert sim.replaced_since(before) == ["app-0-g-2-w-0"] * (event == "lose")
    assert is_recreated(sim.apply(on_one_claim(3, budget("100%"))), before)


def test_an_update_takes_them_no_further_and_ends_once_the_budget_spares_them():
    sim, before = without_its_domain(on_one_claim())

    assert needed_budget(sim.settle().apply(on_one_claim(image="model:2"))) == "100% for app-0-g"
    assert len(sim.replaced_since(before)) == 1
    assert is_recreated(sim.apply(on_one_claim(3, budget("100%"), image="model:2")), before)


def test_they_wait_for_the_budget_of_every_component_that_has_the_channel():
    sim, before = without_its_domain(on_one_claim(3, budget("100%"), budget(1)))

    assert (needed_budget(sim), sim.uids()) == ("100% for app-0-solo", before)
    assert is_recreated(sim.apply(on_one_claim(3, budget("100%"), budget("100%"))), before)


def test_instances_with_a_channel_each_go_one_at_a_time():
    sim = Equipped(engines()).settle()
    before, ready = sim.uids(), []
    sim.after_write = lambda _: ready.append(sum(p.live and p.ready for p in sim.pods().values()))

    assert is_recreated(sim.wait(1).delete(DOMAIN, "app-0-x"), before)
    assert min(ready) == len(before) // 2


def test_a_pod_gets_no_other_channel_than_its_peers_while_domains_cannot_be_listed():
    sim = Equipped(engines()).settle()
    before, domain = shared_channels(sim), sim.get(DOMAIN, "app-0-x")
    store = sim.harness.view.stores[DOMAIN]

    sim.environment = environment(forbidden={DOMAIN}, unlisted={DOMAIN})
    with patch.object(store, "get", return_value=None):
        sim.lose("app-0-g-0-engine-1").settle(without="resources")
    sim.environment = ENVIRONMENT

    assert sim.restart().settle().get(DOMAIN, "app-0-x") == domain
    assert shared_channels(sim) == before


def from_an_earlier_release(manifest, taken_over):
    """A running set whose revision is as an earlier release wrote it, or missing."""
    sim = with_template(Equipped(manifest), "t")
    with (
        patch.object(gpu_claims, "may_claim_gpus", return_value=False),
        patch.object(mnnvl, "_GPU_CLASS", mnnvl.GPU),
    ):
        sim.settle()
    sim.patch(kinds.REVISION, "app-rev-1", {"data": {"enrolsDraGpus": None}})
    return (sim.remove(kinds.REVISION, "app-rev-1") if taken_over else sim).wait(1).restart()


@pytest.mark.parametrize("taken_over", [False, True])
@pytest.mark.parametrize(
    "spec", [claiming(gpus="t"), pod_spec(container={"resources": {"limits": {EXTENDED: 1}}})]
)
def test_a_set_that_ran_without_channels_needs_none_since_its_pods_may_share_nodes(
    spec, taken_over
):
    sim = from_an_earlier_release(linked(clique("w", 2, podSpec=spec)), taken_over)
    before = sim.uids()

    assert sim.settle().uids() == before
    sim.apply(edited := linked(clique("w", 2, podSpec=spec | {"priority": 1}))).settle()

    assert sim.replaced_since(before) == list(before)
    assert ([channel_of(sim, name) for name in before], sim.names(DOMAIN)) == ([None, None], [])
    (warning,) = validate_set(view(edited), sim.resolved.accepted, ENVIRONMENT).warnings
    assert "create the set again" in str(warning)
