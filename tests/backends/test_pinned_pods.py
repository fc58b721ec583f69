"""On KAI, a pod with its own required pod affinity is kept in its set's domain by node affinity."""

import pytest

from grove.api import kinds
from grove.plan.core.pod_specs import REQUIRED
from grove.plan.placement.node_cache import takes_room
from grove.plan.placement.pod_tree import record_of
from tests.support.gang_schedulers import on_kai_with
from tests.support.manifests import RACK, ZONE, binding, clique, group, pack, pod_spec

TERMS = [{"labelSelector": {"matchLabels": {"app": "cache"}}, "topologyKey": RACK}]
SPEC = pod_spec(affinity={"podAffinity": {REQUIRED: TERMS}})
WORKER, GROUPS = clique("w", podSpec=SPEC), [group("g", "w", replicas=3)]
BASE, FIRST, SECOND = (f"app-0-g-{index}-w-0" for index in range(3))


def zones(sim):
    """The zone that each pod is pinned to. Every pod keeps its own affinity."""
    found = []
    for hostname in sim.pods("app-0-g"):
        affinity = sim.pod_spec(hostname)["affinity"]
        assert affinity["podAffinity"] == {REQUIRED: TERMS}
        terms = affinity.get("nodeAffinity", {}).get(REQUIRED, {}).get("nodeSelectorTerms", ())
        pins = {each["key"]: each["values"] for t in terms for each in t["matchExpressions"]}
        found += pins.get(ZONE, [None])
    return found


def without_room(sim, *hostnames):
    sim.room = {hostname.removesuffix("-0"): 0 for hostname in hostnames}
    return sim


def in_zone(sim, zone):
    """The simulated scheduler binds every pod to this node."""
    return sim.patch(kinds.NODE, "node", {"metadata": {"labels": {ZONE: zone}}})


@pytest.fixture
def sim():
    return on_kai_with(WORKER, groups=GROUPS, **pack("zone")).rest()


def test_scaled_gangs_and_later_pods_are_pinned_to_the_zone_of_the_bound_pods(sim):
    assert zones(sim) == [None, "zone0", "zone0"]
    assert zones(sim.lose(BASE).rest()) == ["zone0"] * 3
    assert zones(on_kai_with(WORKER, groups=GROUPS, **pack(preferred="zone")).rest()) == [None] * 3


def test_when_all_nodes_are_lost_the_base_gang_chooses_the_zone_and_the_others_follow(sim):
    without_room(sim, BASE, FIRST, SECOND).lose(SECOND).rest()
    assert (sim.gated(), takes_room(sim.pods()[SECOND])) == ([], False)

    assert sim.lose(BASE, FIRST).rest().gated() == [FIRST, SECOND]
    (hold,) = sim.get(kinds.GANG, "app-0-g-1").status.holds
    assert (hold.reason, ZONE in hold.message) == ("BaseGang", True)

    assert zones(without_room(in_zone(sim, "zone1")).rest()) == [None, "zone1", "zone1"]
    assert sim.waiting() == []


def test_the_lowest_gang_chooses_if_the_base_gang_has_no_cliques(sim):
    sim.unready(BASE).settle().scale(kinds.GROUP, "app-0-g", 2).rest()

    without_room(sim, FIRST, SECOND).lose(FIRST, SECOND).rest()

    assert (sim.waiting(), sim.gated()) == ([FIRST, SECOND], [SECOND])
    assert zones(without_room(sim).rest()) == [None, "zone0"]


def test_a_pod_waits_until_the_zone_of_its_peers_is_known(sim):
    assert in_zone(sim, None).lose(FIRST).rest().gated() == [FIRST]
    assert zones(in_zone(sim, "zone0").rest()) == [None, "zone0", "zone0"]


def test_a_pinned_pod_that_waits_is_recreated_when_the_level_gets_another_node_label(sim):
    without_room(sim, SECOND).lose(SECOND).rest()

    sim.add(kinds.BINDING, binding(levels={"zone": RACK})).rest()

    assert (zones(sim)[2], record_of(sim.pods()[SECOND]).required) == (None, {RACK: "rack0"})


def test_pinned_workers_that_find_no_room_hold_up_no_frontend():
    sim = on_kai_with(clique("web", 2), clique("w", 2, podSpec=SPEC), **pack("zone")).rest()
    sim.room["app-0-w"] = 0

    sim.lose("app-0-w-0", "app-0-w-1", "app-0-web-0").rest()

    assert sim.waiting() == ["app-0-w-0", "app-0-w-1"]
