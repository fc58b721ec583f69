"""default-scheduler with `gangScheduling`."""

import re
from dataclasses import replace

import pytest
from kubernetes_asyncio.client import models

from grove.api import kinds
from grove.api.core import GROUP_FIELDS
from grove.backends.workload.api import COMPOSITE, KINDS
from grove.plan.core.writes import Create, Delete, merged
from grove.webhooks.admission import schemas
from tests.support.datacenter import Datacenter
from tests.support.manifests import (
    ALL,
    EACH,
    GANG_SCHEDULING,
    HOST,
    RACK,
    ZONE,
    claim_template,
    clique,
    gpus,
    group,
    pack,
    pcs,
    pod_spec,
    sharing,
)
from tests.support.manual import BASE_GANG, SETTLING, Manual
from tests.support.simulation import Simulation
from tests.support.views import NOW, environment, lines, seconds, verdict
from tests.support.workload_api import V135, V136, V137, V137_COMPOSITE, published_schemas

A, B = "app-0-a", "app-0-b"
PAIR = pcs(clique("a", 3, minAvailable=2), clique("b", 3, minAvailable=2))
TWENTY = pcs(*(clique(f"c{n}", 2) for n in range(20)), name="n" * 50)
GROUPED = pcs(
    clique("a"),
    clique("b", 2),
    groups=[group("g", "b", replicas=3, minAvailable=2)],
    priorityClassName="high",
)
PACKED = pcs(
    clique("a"),
    clique("b", 2) | pack("host"),
    clique("c") | pack(preferred="host"),
    groups=[group("g", "b", "c", replicas=3, minAvailable=2) | pack("rack")],
    **pack("zone"),
)


def cluster(release=V135, config=GANG_SCHEDULING):
    return environment(config, served=frozenset(release.kinds), priority_classes={"high", "low"})


def counts(sim):
    workloads = sim.manifests(V135.workload).items()
    return {name: w["spec"]["podGroups"][0]["policy"]["gang"]["minCount"] for name, w in workloads}


def references(sim, prefix=""):
    return [pod.scheduling_group for pod in sim.pods(prefix).values()]


def degradation(sim):
    return sim.get(kinds.GANG, "app-0").status.condition("GangSchedulingDegraded")


def pod_deletions(sim):
    return [w for w in sim.writes if isinstance(w, Delete) and w.kind == kinds.POD]


def recreate(sim):
    """Has gang termination recreate the set replica. Its old pods stay, terminating."""
    for hostname in sim.pods():
        sim.heal(hostname)
    sim.settle()
    for hostname in sim.pods(A):
        sim.crash(hostname)
    return sim.settle().wait(sim.resolved.termination_delay.total_seconds()).settle()


def without_old_pods(sim):
    for pod in sim.all(kinds.POD):
        if not pod.live:
            sim.remove(kinds.POD, pod.metadata.name)
    return sim.settle()


def test_in_1_35_a_gang_is_one_flat_group():
    sim = Manual(PAIR, cluster()).settle()

    assert sim.manifests(V135.workload)["app-0"]["spec"] == {
        "controllerRef": {"apiGroup": "scheduler.grove.io", "kind": "PodGang", "name": "app-0"},
        "podGroups": [{"name": "gang", "policy": {"gang": {"minCount": 4}}}],
    }
    specs = map(sim.pod_spec, sim.pods())
    assert [spec["workloadRef"] for spec in specs] == [{"name": "app-0", "podGroup": "gang"}] * 6


@pytest.mark.parametrize("release", [V135, V136, V137, V137_COMPOSITE], ids=str)
def test_the_scheduler_gets_each_cliques_minimum_and_the_rest_once_all_are_bound(release):
    sim = Manual(PAIR, cluster(release)).settle_past_delay()
    minimums = [f"{A}-0", f"{A}-1", f"{B}-0", f"{B}-1"]
    assert sim.released() == minimums

    sim.bind(f"{A}-0", f"{A}-1")
    assert sim.settle().released() == minimums
    sim.bind(f"{B}-0", f"{B}-1")
    assert len(sim.settle().released()) == 6


@pytest.mark.parametrize("release", [V137, V137_COMPOSITE], ids=str)
def test_on_1_37_no_pod_of_a_group_stays_gated_and_no_other_goes_before_it(release):
    sim = Manual(PAIR, cluster(release)).create_children()
    sim.run("clique", A).run("clique", B).lose(f"{A}-0").wait(SETTLING).run("gang", BASE_GANG)
    assert sim.released() == []

    sim.settle_past_delay()

    assert [(p.gated, bool(p.scheduling_group)) for p in sim.pods(A).values()] == [
        (False, True),
        (False, True),
        (True, False),
    ]


@pytest.mark.parametrize("release", [V135, V136, V137_COMPOSITE], ids=str)
def test_a_clique_that_cannot_fit_holds_back_the_surplus_until_it_is_scaled_to_zero(release):
    manifest = pcs(clique("a", 3, minAvailable=1), clique("b", image="m:huge"))

    sim = Simulation(manifest, cluster(release)).settle().wait(SETTLING).settle()
    assert sim.progress().startswith("Unschedulable")
    assert sim.gated() == [f"{A}-1", f"{A}-2"]

    sim.scale(kinds.CLIQUE, B, 0).settle().wait(SETTLING).settle()
    assert sim.progress().startswith("Complete")
    assert sim.gated() == []


@pytest.mark.parametrize("release", [V135, V136, V137_COMPOSITE], ids=str)
def test_a_surplus_takes_no_room_from_another_cliques_minimum(release):
    site = Datacenter(2)
    site.environment = cluster(release)
    app = site.add(pcs(*(clique(name, 2, minAvailable=1, podSpec=gpus(8)) for name in "ab")))

    site.settle().wait(SETTLING).settle()

    assert app.says("Available")[0] == "True"
    assert [name for name, pod in app.pods().items() if pod.scheduled] == [f"{A}-0", f"{B}-0"]
    assert app.delete(kinds.SET, "app").settle().all(kinds.POD) == []


def test_with_composites_each_clique_has_a_pod_group():
    sim = Manual(GROUPED, cluster(V137_COMPOSITE)).settle()

    workload, pod_group, _ = V137_COMPOSITE.kinds
    priority = {"priorityClassName": "high"}
    (tree,) = sim.manifests(workload)["app-0"]["spec"]["compositePodGroupTemplates"]
    assert [each["name"] for each in tree["podGroupTemplates"]] == ["a", "b"]
    assert sim.manifests(COMPOSITE)["app-0"]["spec"] == priority | {
        "schedulingPolicy": {"gang": {"minGroupCount": 3}},
        "workloadRef": {"workloadName": "app-0", "templateName": tree["name"]},
    }
    assert sim.manifests(pod_group)["app-0-g-1-b"]["spec"] == priority | {
        "schedulingPolicy": {"gang": {"minCount": 2}},
        "parentCompositePodGroupName": "app-0",
        "workloadRef": {"workloadName": "app-0", "templateName": "b"},
    }
    assert references(sim, "app-0-g-1-b") == ["app-0-g-1-b"] * 2
    made = [w.kind.kind for w in sim.writes if isinstance(w, Create) and w.kind in KINDS]
    assert made[:3] == ["Workload", "CompositePodGroup", "PodGroup"]


def keys_of(manifests):
    constraints = {n: each["spec"].get("schedulingConstraints") for n, each in manifests.items()}
    return {name: each and each["topology"][0]["key"] for name, each in constraints.items()}


@pytest.mark.parametrize("release", [V136, V137], ids=str)
def test_a_flat_group_gets_the_gangs_required_level(release):
    sim = Manual(PACKED, cluster(release)).settle()

    assert keys_of(sim.manifests(release.kinds[1])) == {"app-0": ZONE, "app-0-g-0": RACK}


def test_composites_nest_as_the_required_levels_do():
    sim = Manual(PACKED, cluster(V137_COMPOSITE)).settle()
    composites, leaves = sim.manifests(COMPOSITE), sim.manifests(V137_COMPOSITE.kinds[1])

    assert keys_of(composites) == {
        "app-0": ZONE,
        "app-0-g-0-base": RACK,
        "app-0-g-1-base": RACK,
        "app-0-g-0": RACK,
    }
    assert {name for name, key in keys_of(leaves).items() if key} == {
        f"app-0-g-{k}-b" for k in range(3)
    }
    assert keys_of(leaves)["app-0-g-1-b"] == HOST
    specs = {name: each["spec"] for name, each in (composites | leaves).items()}
    parents = [spec.get("parentCompositePodGroupName") for spec in specs.values()]
    for name in composites:
        assert specs[name]["schedulingPolicy"]["gang"]["minGroupCount"] == parents.count(name)
    assert specs["app-0-g-1-b"]["parentCompositePodGroupName"] == "app-0-g-1-base"


def assert_within_limits(value, field=""):
    """Those that the schemas do not state."""
    if field == "topology":
        assert len(value) == 1
    elif isinstance(value, list):
        assert 1 <= len(value) <= 8
        assert len({item["name"] for item in value}) == len(value)
        for item in value:
            assert re.fullmatch(r"[a-z0-9]([-a-z0-9]{0,61}[a-z0-9])?", item["name"])
            assert_within_limits(item)
    elif isinstance(value, dict):
        for key, content in value.items():
            assert_within_limits(content, key)
    elif field in ("minCount", "minGroupCount"):
        assert value >= 1


SETS = {"pair": PAIR, "grouped": GROUPED, "twenty": TWENTY, "packed": PACKED}


def scheduler_objects(sim):
    return [(kind, manifest) for kind in KINDS for manifest in sim.manifests(kind).values()]


@pytest.mark.parametrize("release", [V135, V136], ids=str)
@pytest.mark.parametrize("manifest", SETS.values(), ids=SETS)
def test_objects_and_pods_fit_the_published_schemas(test_data, release, manifest):
    published = published_schemas(test_data, release)

    sim = Manual(manifest, cluster(release)).bind_all()

    assert {kind for kind, _ in scheduler_objects(sim)} == set(release.kinds)
    for kind, each in scheduler_objects(sim):
        assert list(schemas.check(each, published[kind.kind])) == []
        assert_within_limits(each["spec"])
    for pod in sim.manifests(kinds.POD).values():
        (field,) = pod["spec"].keys() & set(GROUP_FIELDS)
        assert list(schemas.check({field: pod["spec"][field]}, published["PodSpec"])) == []


def assert_fits_model(value, type_name):
    if isinstance(value, list):
        for item in value:
            assert_fits_model(item, re.fullmatch(r"list\[(.*)\]", type_name)[1])
    elif isinstance(value, dict):
        model = getattr(models, type_name)
        attributes = {field: attribute for attribute, field in model.attribute_map.items()}
        model(**{attributes[field]: content for field, content in value.items()})
        for field, content in value.items():
            assert_fits_model(content, model.openapi_types[attributes[field]])
    else:
        assert type(value).__name__ == type_name


@pytest.mark.parametrize("release", [V137, V137_COMPOSITE], ids=str)
@pytest.mark.parametrize("manifest", SETS.values(), ids=SETS)
def test_objects_and_pods_fit_the_models_of_1_37(release, manifest):
    sim = Manual(manifest, cluster(release)).bind_all()

    expected = V137.kinds if manifest is TWENTY else release.kinds
    assert {kind for kind, _ in scheduler_objects(sim)} == set(expected)
    for kind, each in scheduler_objects(sim):
        assert_fits_model(each["spec"], f"{kind.version.capitalize()}{kind.kind}Spec")
        assert_within_limits(each["spec"])
    specs = [pod["spec"] for pod in sim.manifests(kinds.POD).values()]
    grouped = [spec["schedulingGroup"] for spec in specs if "schedulingGroup" in spec]
    assert len(grouped) == sum(each.spec.quorum for each in sim.all(kinds.CLIQUE))
    for reference in grouped:
        assert_fits_model(reference, "V1PodSchedulingGroup")


def test_a_changed_minimum_gets_a_new_workload_and_only_unbound_pods_move():
    sim = Manual(PAIR, cluster()).settle()

    sim.scale(kinds.CLIQUE, A, 1)

    assert counts(sim.settle()) == {"app-0.1": 3}
    assert references(sim) == ["app-0.1"] * 4


def test_cliques_that_return_from_zero_each_bind_whole_and_hold_up_no_serving_clique():
    sim = Manual(pcs(clique("a", 2), clique("b", 2), clique("web")), cluster()).bind_all()
    for replicas in 0, 3:
        sim.scale(kinds.CLIQUE, A, replicas)
        sim.scale(kinds.CLIQUE, B, replicas)
        sim.settle()

    sim.scale(kinds.CLIQUE, "app-0-web", 2)
    sim.settle_past_delay().bind("app-0-web-1")
    sim.lose("app-0-web-0").settle_past_delay()

    assert references(sim) == ["app-0.a"] * 3 + ["app-0.b"] * 3 + [None, None]
    assert counts(sim) == {"app-0": 5, "app-0.a": 2, "app-0.b": 2}
    assert sim.gated() == [f"{A}-2", f"{B}-2"]


@pytest.mark.parametrize("release", [V135, V136, V137_COMPOSITE], ids=str)
def test_in_a_gang_that_has_nodes_a_replacement_waits_for_no_other_pod(release):
    sim = Manual(pcs(clique("a", 2), clique("b", 2), clique("c")), cluster(release)).bind_all()
    sim.refuse(lambda kind, manifest: manifest["metadata"].get("generateName") == f"{B}-")

    sim.lose(*sim.pods(A), *sim.pods(B)).settle_past_delay()

    assert [(p.gated, p.scheduling_group) for p in sim.pods(A).values()] == [(False, None)] * 2
    assert sim.pods(B) == {}


def test_a_bound_surplus_does_not_stand_in_for_a_clique_that_returns():
    sim = Manual(PAIR, cluster()).bind_all()
    sim.scale(kinds.CLIQUE, A, 0)
    sim.settle()

    sim.scale(kinds.CLIQUE, A, 2)
    sim.run("clique", A)

    assert references(sim) == ["app-0.a"] * 2 + ["app-0"] * 3


def test_a_surplus_that_was_released_before_an_instance_lost_its_nodes_is_gated_again():
    manifest = pcs(clique("a", 4, minAvailable=1), clique("b"), groups=[group("g", "a", "b")])
    sim = Manual(manifest, cluster()).settle()
    minimums = sim.released()
    sim.bind(*minimums)
    assert len(sim.settle().released()) == 5

    sim.lose(*minimums)

    assert sim.settle_past_delay().released() == ["app-0-g-0-a-0", "app-0-g-0-b-0"]


def test_an_instance_whose_pods_are_deleted_one_after_another_is_placed_whole():
    manifest = pcs(*PAIR["spec"]["template"]["cliques"], groups=[group("g", "a", "b")])
    sim = Manual(manifest, cluster()).bind_all()
    first, *others = sim.pods()

    sim.lose(first).settle().wait(2)
    assert len(sim.settle().released()) == 5
    assert sim.gang_deadline() == NOW + seconds(3)
    for hostname in others:
        sim.lose(hostname).settle()

    assert set(references(sim)) == set(counts(sim))
    assert (len(sim.released()), list(counts(sim).values())) == (4, [4])


def test_cliques_that_recover_get_their_minimums_before_any_surplus():
    manifest = pcs(clique("a", 2, minAvailable=1), clique("b", 2, minAvailable=1), clique("web"))
    sim = Manual(manifest, cluster()).bind_all()

    sim.lose(*sim.pods(A), *sim.pods(B))

    assert sim.settle_past_delay().released() == [f"{A}-0", f"{B}-0", "app-0-web-0"]


def test_a_workload_that_is_refused_holds_up_no_replacement():
    sim = Manual(pcs(clique("a", 0, minAvailable=2), clique("b", 2)), cluster()).bind_all()
    sim.refuse(lambda kind, manifest: kind == V135.workload)

    sim.scale(kinds.CLIQUE, A, 2)
    sim.lose(f"{B}-0")

    assert sim.settle_past_delay().released() == [f"{B}-0", f"{B}-1"]


def test_the_pod_of_a_clique_that_is_leaving_cannot_fill_a_new_count():
    sim = Manual(pcs(clique("a"), clique("b")), cluster()).settle()

    sim.scale(kinds.CLIQUE, A, 0)
    for _ in range(3):
        sim.run("gang", BASE_GANG)

    assert references(sim, A) == ["app-0"]
    assert counts(sim) == {"app-0": 2, "app-0.1": 1}


def test_a_gang_that_is_half_way_through_binding_is_left_alone():
    sim = without_old_pods(recreate(Manual(PAIR, cluster()).bind_all()))
    before, (workload,) = sim.uids(), counts(sim)

    sim.bind(f"{A}-0")

    assert references(sim.settle_past_delay()) == [workload] * 6
    assert (len(sim.released()), sim.uids()) == (4, before)


def test_so_are_two_cliques_that_return_from_zero():
    sim = Manual(pcs(clique("a", 2), clique("b", 2), clique("web")), cluster()).bind_all()
    for replicas in 0, 2:
        sim.scale(kinds.CLIQUE, A, replicas).scale(kinds.CLIQUE, B, replicas).settle()
    before = sim.uids()

    sim.bind(f"{A}-0", f"{B}-0")

    assert counts(sim.settle_past_delay()).items() >= {("app-0.a", 2), ("app-0.b", 2)}
    assert (sim.gated(), sim.uids()) == ([], before)


def test_a_clique_that_starts_at_zero_later_binds_whole():
    sim = Manual(pcs(clique("a", 0, minAvailable=3), clique("b")), cluster()).bind_all()

    sim.scale(kinds.CLIQUE, A, 4)

    assert counts(sim.settle()) == {"app-0": 1, "app-0.a": 3}
    assert references(sim.bind_all()) == ["app-0.a"] * 4 + ["app-0"]
    assert pod_deletions(sim) == []


def test_a_gang_that_ran_before_the_setting_keeps_its_pods_and_next_binds_whole():
    sim = Manual(PAIR, cluster(config={})).bind_all()
    sim.environment = cluster()
    assert (counts(sim.restart().settle()), pod_deletions(sim)) == ({}, [])

    without_old_pods(recreate(sim))

    assert counts(sim) == {"app-0": 4}
    assert len(pod_deletions(sim)) == 6


def test_after_an_upgrade_from_1_35_only_waiting_pods_move_and_nothing_is_blamed():
    running, waiting = Manual(PAIR, cluster()).bind_all(), Manual(PAIR, cluster()).settle()

    for sim in running, waiting:
        for pod in sim.pods().values():
            sim.patch(kinds.POD, pod.metadata.name, {"spec": {"workloadRef": None}})
        sim.environment = cluster(V136)
        assert degradation(sim.settle()) is None

    assert pod_deletions(running) == []
    assert references(waiting) == ["app-0"] * 6


def test_a_recreated_gang_is_not_counted_together_with_its_terminating_pods():
    sim = Manual(PAIR, cluster()).bind_all()

    recreate(sim)

    assert references(sim) == ["app-0.1"] * 6
    assert counts(without_old_pods(sim)) == {"app-0.1": 4}
    assert len(pod_deletions(sim)) == 6


def test_a_pod_group_that_is_being_deleted_takes_no_new_pods():
    sim = Manual(PAIR, cluster(V136)).settle()
    sim.patch(V136.kinds[1], "app-0", {"metadata": {"deletionTimestamp": NOW}})

    sim.lose(*sim.pods())

    assert references(sim.bind_all()) == ["app-0.1"] * 6


def test_turning_the_setting_off_frees_waiting_pods_and_no_others():
    sim = Manual(PAIR, cluster()).settle()
    sim.bind(f"{A}-0", f"{A}-1")

    sim.environment = cluster(config={})
    sim.restart()

    assert references(sim.settle()) == ["app-0", "app-0", None, None, None, None]


def test_a_dropped_reference_is_reported_and_nothing_loops():
    def drop_reference(write):
        if isinstance(write, Create) and write.kind == kinds.POD:
            return replace(write, manifest=merged(write.manifest, {"spec": {"workloadRef": None}}))
        return write

    sim = Manual(PAIR, cluster())
    sim.admit = drop_reference

    sim.settle()

    assert len(sim.released()) == 6
    assert pod_deletions(sim) == []
    assert degradation(sim).reason == "PodReferenceDropped"


def test_without_the_api_grove_holds_the_gang_itself():
    plain, denied = environment(GANG_SCHEDULING), environment(GANG_SCHEDULING, forbidden=set(KINDS))

    sim = Manual(PAIR, plain).settle()

    assert (verdict(PAIR, None, plain).warnings, set(references(sim))) == ([], {None})
    assert sim.backend_results()[0].placement_policy == (True, seconds(300))
    assert Manual(PAIR, cluster()).settle().backend_results()[0].placement_policy is None
    assert Manual(PACKED, cluster()).settle().backend_results()[0].placement_policy.holds is False
    (warning,) = verdict(PAIR, None, denied).warnings
    assert degradation(Manual(PAIR, denied).settle()).message == warning.message
    assert "may not list Workloads" in warning.message


def test_while_the_server_does_not_say_whether_it_has_the_api_no_pod_is_released():
    unsure = environment(GANG_SCHEDULING, unanswered=frozenset(V135.kinds))
    sim = Manual(PAIR, unsure).settle()
    assert sim.released() == []

    sim.environment = cluster()

    assert references(sim.settle()) == ["app-0"] * 6


def test_a_users_own_reference_is_refused_only_while_grove_sets_one():
    manifest = pcs(clique("a", podSpec=pod_spec(workloadRef={"name": "mine", "podGroup": "p"})))

    (error,) = lines(verdict(manifest, None, cluster()).errors)

    assert error.startswith("cliques[0].spec.podSpec.workloadRef: is set by Grove")
    assert verdict(manifest, None, cluster(config={})).errors == []
    assert references(Manual(manifest, cluster(config={})).settle()) == ["mine"]


def claiming(**source):
    return pod_spec(resourceClaims=[{"name": "t", **source}])


@pytest.mark.parametrize(
    ("manifest", "shared"),
    [
        (pcs(clique("a"), clique("b"), **sharing(("t", EACH))), True),
        (pcs(clique("a", 2), groups=[group("g", "a") | sharing(("t", EACH))]), True),
        (pcs(clique("a", 2) | sharing(("t", ALL))), True),
        (pcs(clique("a", 2, podSpec=claiming(resourceClaimName="t"))), True),
        (pcs(clique("a", 2, podSpec=claiming(resourceClaimTemplateName="t"))), False),
        (pcs(clique("a", 2) | sharing(("t", EACH))), False),
        (pcs(clique("a", 2, minAvailable=1) | sharing(("t", ALL)), clique("b")), False),
    ],
)
def test_on_1_35_pods_that_must_bind_together_and_share_a_claim_join_no_workload(manifest, shared):
    def outcome(release):
        sim = Manual(manifest, cluster(release))
        template = {"metadata": {"name": "t"}, "spec": claim_template("t")["templateSpec"]}
        assert sim.add(kinds.CLAIM_TEMPLATE, template).settle().pods()
        return any(references(sim)), (said := degradation(sim)) and said.reason

    assert outcome(V135) == ((False, "SharedClaims") if shared else (True, None))
    assert outcome(V136) == (True, None)


def test_on_1_37_the_cliques_of_a_gang_need_one_priority():
    low = clique("b", podSpec=pod_spec(priorityClassName="low"))
    manifest = pcs(clique("a"), low, priorityClassName="high")

    (error,) = lines(verdict(manifest, None, cluster(V137)).errors)

    assert error.startswith("cliques[1].spec.podSpec.priorityClassName: 'low' differs from 'high'")
    assert verdict(manifest, None, cluster(V136)).errors == []
    stored = Manual(manifest, cluster(V137)).settle()
    assert (len(stored.released()), degradation(stored).reason) == (2, "MixedPriorities")


def test_on_1_37_a_pod_never_waits_in_a_group_of_another_priority():
    def classes(kind):
        return {each["spec"].get("priorityClassName") for each in sim.manifests(kind).values()}

    before_the_class = environment(GANG_SCHEDULING, served=frozenset(V137.kinds))
    sim = Manual(pcs(clique("a", 2), priorityClassName="high"), before_the_class)
    sim.create_children().run("clique", A)
    sim.environment = cluster(V137)
    sim.settle()
    assert classes(kinds.POD) == classes(V137.kinds[1]) == {"high"}

    # The set is edited, and its PodCliques have yet to follow.
    sim = Manual(pcs(clique("a", 2, podSpec=pod_spec(priorityClassName="low"))), cluster(V137))
    sim.settle().apply(pcs(clique("a", 2))).settle(without=("replica", "rollout"))
    assert sim.get(kinds.CLIQUE, A).spec.pod_spec["priorityClassName"] == "low"
    assert classes(kinds.POD) == classes(V137.kinds[1]) == {None}
