"""How units move between a gang's PodGroups on KAI and Volcano, and what their minimums are."""

from collections import Counter
from dataclasses import replace

import pytest

from grove.api import kinds, labels
from grove.api.topology import BindingSpec
from grove.plan.core.pod_specs import REQUIRED
from grove.plan.core.writes import Create, Update
from tests.support.gang_schedulers import (
    KAI_V14,
    KAI_V15,
    clique_of,
    on_kai_with,
    on_volcano_with,
)
from tests.support.manifests import RACK, ZONE, binding, clique, group, pack, pod_spec

EITHER = pytest.mark.parametrize("start", [on_kai_with, on_volcano_with], ids=["kai", "volcano"])
W, WEB = "app-0-w", "app-0-web"
CLIQUES = clique("web", 4), clique("w", 3)


def pod_groups(sim):
    """The minimums in each PodGroup, by the suffix of its name."""
    return {name.partition(".")[2]: sim.minimums(name) for name in sim.names(sim.kind)}


def specs(sim):
    return {name: manifest["spec"] for name, manifest in sim.manifests(sim.kind).items()}


def both_wait(sim):
    """The workers have fewer pods on nodes than the frontend, so it is they that move."""
    sim.room = {W: 1, WEB: 3}
    return sim.lose(f"{W}-1", f"{W}-2", f"{WEB}-3").settle()


@EITHER
def test_a_unit_leaves_only_while_it_waits_with_another_and_then_all_is_as_before(start):
    sim = start(*CLIQUES).rest()
    before, (gang,) = specs(sim), sim.all(kinds.GANG)

    assert pod_groups(both_wait(sim).wait(4).settle()) == {"": {WEB: 4, W: 2}}
    pods = sim.uids()
    assert pod_groups(sim.wait(1).settle()) == {"": {WEB: 4}, "w": {W: 2}}
    assert all(each.metadata.controlled_by(gang.metadata) for each in sim.all(sim.kind))

    sim.room.clear()
    assert (specs(sim.rest()), sim.uids(), sim.waiting()) == (before, pods, [])
    assert set(map(sim.group_of, sim.pods().values())) == before.keys()


@EITHER
def test_a_replacement_that_finds_a_node_costs_no_write_to_a_pod_group(start):
    sim = start(*CLIQUES).rest()
    sim.writes.clear()

    sim.lose(f"{W}-0", f"{WEB}-0").rest()

    assert sim.waiting() == []
    assert [write for write in sim.writes if write.kind == sim.kind] == []


@EITHER
def test_no_write_exposes_a_serving_pod_as_surplus_or_lets_a_pod_be_placed_without_its_peers(start):
    sim, seen = both_wait(start(*CLIQUES).rest()), set()

    def check(write):
        pods = sim.pods().values()
        present = Counter((sim.group_of(pod), clique_of(pod)) for pod in pods)
        bound = Counter((sim.group_of(pod), clique_of(pod)) for pod in pods if pod.scheduled)
        for (name, member), number in present.items():
            minimum = sim.minimums(name)[member]
            assert bound[name, member] <= minimum
            if number < len(sim.pods(f"{member}-")):
                seen.add(name)
                assert number < minimum

    sim.after_write = check
    sim.rest()

    assert seen == specs(sim).keys()


@EITHER
def test_a_unit_stays_where_it_is_while_its_pod_group_is_refused(start):
    sim = start(*CLIQUES).rest()
    (main,) = specs(sim)
    sim.refuse(lambda kind, manifest: kind == sim.kind)

    both_wait(sim).rest()

    assert set(map(sim.group_of, sim.pods().values())) == {main}
    assert pod_groups(sim) == {"": {WEB: 4, W: 2}}


@EITHER
def test_an_operator_that_dies_after_any_write_of_a_move_finishes_it(start):
    for limit in range(1, 7):
        sim = both_wait(start(*CLIQUES).rest()).wait(5)
        key = next(iter(sim.harness.queues["podgang"].timers))
        sim.run("gang", key, min(limit, 1)).run("gang", key, limit - 1).restart()

        assert pod_groups(sim.settle()) == {"": {WEB: 4}, "w": {W: 2}}
        assert len(set(map(sim.group_of, sim.pods(f"{W}-").values()))) == 1


@EITHER
def test_a_units_pod_group_is_in_the_queue_that_its_gang_was_moved_to(start):
    sim = start(*CLIQUES).rest()
    sim.patch(sim.kind, *specs(sim), {"spec": {"queue": "moved"}})

    assert [spec["queue"] for spec in specs(both_wait(sim).rest()).values()] == ["moved"] * 2


def test_a_unit_that_moves_is_no_easier_to_preempt():
    sim = on_kai_with(*CLIQUES, priorityClassName="high").rest()
    started = {"kai.scheduler/last-start-timestamp": "noon"}
    metadata = {"annotations": started, "labels": {"kai.scheduler/node-pool": "gpus"}}
    theirs = {"metadata": metadata, "spec": {"preemptibility": "non-preemptible"}}
    (main,) = specs(sim)
    sim.patch(sim.kind, main, theirs)

    own = both_wait(sim).rest().get(sim.kind, f"{main}.w")

    assert (own.spec["priorityClassName"], own.spec["preemptibility"]) == (
        "high",
        "non-preemptible",
    )
    assert own.metadata.annotations.items() >= started.items()
    assert own.metadata.labels["kai.scheduler/node-pool"] == "gpus"


def test_an_instance_takes_its_topology_constraints_along():
    members = clique("l"), clique("w", 2) | pack("host")
    sim = on_kai_with(
        clique("web", 2),
        *members,
        groups=[group("g", "l", "w") | pack("rack")],
        **pack(None, "zone"),
    ).rest()
    ((main, whole),) = specs(sim).items()
    sim.room = {"app-0-g-0-w": 0, WEB: 1}

    own = specs(sim.lose(*sim.pods("app-0-g-"), f"{WEB}-0").rest())[f"{main}.g-0"]

    assert own["subGroups"] == [each for each in whole["subGroups"] if each["name"] != WEB]
    assert own["subGroups"][0]["topologyConstraint"]["requiredTopologyLevel"] == RACK
    assert own["topologyConstraint"] == whole["topologyConstraint"]


@pytest.mark.parametrize(
    "lost",
    [
        [f"{WEB}-0"],
        [f"{WEB}-0", f"{WEB}-1"],
        ["app-0-g-0-w-0", "app-0-g-1-l-0"],
        ["app-0-g-0-l-0", "app-0-g-0-w-0", "app-0-g-0-w-1", f"{WEB}-1"],
    ],
    ids=["of a clique", "a clique", "of instances", "an instance"],
)
def test_where_kai_always_evicts_no_pod_group_with_nodes_stays_short(lost):
    cliques = clique("web", 2), clique("l"), clique("w", 2)
    groups = [group("g", "l", "w", replicas=2)]
    sim = on_kai_with(*cliques, groups=groups, fields=KAI_V15).rest()
    before = specs(sim)
    sim.room = Counter(clique_of(pod) for name, pod in sim.pods().items() if name not in lost)
    sim.room = {name: sim.room[name] for name in sim.names(kinds.CLIQUE)}

    sim.lose(*lost).settle()

    assert (sim.waiting(), sim.stale()) == (sorted(lost), [])
    sim.room.clear()
    assert specs(sim.rest()) == before


def test_before_v0_15_no_minimum_is_zero_and_a_returning_clique_comes_home():
    cliques = clique("web"), clique("l"), clique("w")
    sim = on_kai_with(*cliques, groups=[group("g", "l", "w")], fields=KAI_V14).rest()
    before = specs(sim)
    sim.room = {"app-0-g-0-l": 0, WEB: 0}

    sim.lose("app-0-g-0-l-0", f"{WEB}-0").rest()

    assert pod_groups(sim) == {"": {"app-0-g-0-l": 1, "app-0-g-0-w": 1}, "web": {WEB: 1}}
    sim.room.clear()
    assert specs(sim.rest()) == before


PEERS = labels.of_set("app") | {labels.SET_REPLICA: "0", labels.PUBLISHED: "true"}
TIED = {"labelSelector": {"matchLabels": PEERS}, "topologyKey": ZONE}


def pod_affinity(sim, hostname):
    return sim.pod_spec(hostname).get("affinity", {}).get("podAffinity", {}).get(REQUIRED)


def test_a_later_pod_is_tied_to_the_zone_of_its_gang_and_keeps_its_node_affinity():
    own = {"nodeAffinity": {REQUIRED: {"nodeSelectorTerms": []}}}
    workers = clique("w", 2, podSpec=pod_spec(affinity=own))
    sim = on_kai_with(clique("web", 2), workers, **pack("zone")).rest()
    assert pod_affinity(sim, f"{W}-0") is None
    sim.room[W] = 0

    sim.lose(f"{W}-0", f"{W}-1", f"{WEB}-0").rest()

    assert sim.waiting() == [f"{W}-0", f"{W}-1"]
    assert sim.pod_spec(f"{W}-0")["affinity"] == own | {"podAffinity": {REQUIRED: [TIED]}}


def test_a_gang_that_has_no_node_left_in_its_zone_is_placed_whole_and_anywhere():
    sim = on_kai_with(clique("web", 2), clique("w", 2), **pack("zone")).rest()
    before = specs(sim)
    sim.room[W] = 0
    sim.lose(f"{W}-0", f"{W}-1", f"{WEB}-0").rest()

    sim.lose(f"{WEB}-0", f"{WEB}-1").rest()

    assert (len(sim.waiting()), specs(sim)) == (4, before)
    assert [pod_affinity(sim, hostname) for hostname in sim.pods()] == [None] * 4


def three_instances(**template):
    return on_kai_with(clique("w"), groups=[group("g", "w", replicas=3)], **template)


def test_scaled_gangs_are_tied_to_the_zone_that_their_set_requires():
    sim = three_instances(**pack("zone")).rest()

    assert [pod_affinity(sim, hostname) for hostname in sim.pods()] == [None, [TIED], [TIED]]
    assert all(PEERS.items() <= pod.metadata.labels.items() for pod in sim.pods().values())
    free = three_instances(**pack(preferred="zone")).rest()
    assert [pod_affinity(free, hostname) for hostname in free.pods()] == [None] * 3


def test_a_base_gang_that_has_lost_its_nodes_returns_to_the_zone_of_its_scaled_gangs():
    sim = three_instances(**pack("zone")).rest()

    sim.lose("app-0-g-0-w-0").rest()

    assert pod_affinity(sim, "app-0-g-0-w-0") == [TIED]


def test_a_scaled_gang_that_was_added_while_the_level_was_lost_is_tied_to_it_all_the_same():
    sim = three_instances(**pack("zone")).rest()
    whole, before = sim.environment, sim.uids()
    lacking = BindingSpec.model_validate(binding(levels={"rack": RACK})["spec"])
    bindings = {"grove-topology": lacking}
    sim.environment = replace(whole, cluster_info=replace(whole.cluster_info, bindings=bindings))
    assert sim.scale(kinds.GROUP, "app-0-g", 4).rest().gated() == ["app-0-g-3-w-0"]

    sim.environment = whole

    assert (pod_affinity(sim.rest(), "app-0-g-3-w-0"), sim.waiting()) == ([TIED], [])
    assert sim.replaced_since(before) == []


@EITHER
def test_an_added_instance_does_not_wait_for_a_base_gang_that_was_found_to_fit_in_part(start):
    sim = start(clique("w", 2), clique("x"), groups=[group("g", "x")]).rest()
    sim.scale(kinds.CLIQUE, W, 0).rest().room[W] = 1
    sim.scale(kinds.CLIQUE, W, 2).settle()

    sim.scale(kinds.GROUP, "app-0-g", 2).settle()

    assert sim.waiting() == [f"{W}-0", f"{W}-1"]


def test_pods_that_an_earlier_release_left_in_a_pod_group_of_their_own_come_home():
    sim = on_kai_with(*CLIQUES, fields=KAI_V15).rest()
    before, pods = specs(sim), sim.uids()
    (main,) = before
    copy = sim.manifest(sim.kind, main)
    kept = {key: copy["metadata"][key] for key in ("labels", "annotations", "ownerReferences")}
    sim.add(sim.kind, {"metadata": kept | {"name": f"{main}.w"}, "spec": copy["spec"]})
    for pod in sim.pods(f"{W}-").values():
        marks = {"annotations": {"pod-group-name": f"{main}.w"}}
        sim.patch(kinds.POD, pod.metadata.name, {"metadata": marks})
    sim.writes.clear()

    assert (specs(sim.restart().rest()), sim.uids()) == (before, pods)
    assert not any(isinstance(write, Create) for write in sim.writes)
    assert sum(isinstance(w, Update) and w.kind == kinds.POD for w in sim.writes) == 3
