"""Held gangs beside a node autoscaler, through the real reconciles."""

import pytest

from grove.api import kinds
from grove.plan.placement.pod_tree import narrowing_of
from grove.sandbox import nodes
from tests.support.datacenter import Datacenter
from tests.support.maintenance import role
from tests.support.manifests import GANG_SCHEDULING, RACK, ZONE, clique, group, pack, pcs
from tests.support.node_pool import Autoscaled

RACK0, RACK1, RACK2, RACK3 = (range(first, first + 4) for first in range(0, 16, 4))


def asking(sim):
    return [hostname for hostname, pod in sim.pods().items() if pod.lacks_a_node]


@pytest.mark.parametrize(
    ("config", "constraint"), [(GANG_SCHEDULING, {}), ({}, pack("rack"))], ids=["held", "required"]
)
def test_a_gang_starts_on_a_pool_that_had_no_node(config, constraint):
    site = Autoscaled(RACK0, config=config)
    sim = site.add(pcs(role("w", 3) | constraint))
    before = site.settle().sets[0].uids()
    assert sim.gated() == asking(sim) == list(before)
    assert not any(pod.unschedulable for pod in sim.pods().values())

    site.run(1)

    assert (sim.progress(), sim.uids()) == ("Complete: all pods are ready", before)
    assert len(site.added) == 3


def test_scaled_gangs_and_pods_beyond_the_minimum_get_nodes_after_it():
    site = Autoscaled(range(16))
    instances = group("g", "l", "w", replicas=2) | pack("rack")
    sim = site.add(pcs(role("l"), role("w", 3, minAvailable=1), groups=[instances]))

    site.settle()
    assert asking(sim) == ["app-0-g-0-l-0", "app-0-g-0-w-0"]

    site.run(6)
    assert sim.progress().startswith("Complete")


def test_half_a_gang_keeps_its_nodes_only_for_a_part_of_each_hour():
    site = Autoscaled(RACK0[:2])
    sims = [site.add(pcs(role("w", 3), name="a"))]
    site.run(20)
    sims.append(site.add(pcs(role("w", 3), name="b")))
    site.run(100)
    site.paid_minutes = 0

    site.run(120)
    assert 0 < site.paid_minutes < 2 * 60
    assert [sim.released() for sim in sims] == [[], []]

    site.pool = range(6)
    site.run(61)
    assert [sim.gated() for sim in sims] == [[], []]


def test_a_gang_asks_on_while_nodes_keep_coming_or_none_comes():
    site = Autoscaled([])
    sim = site.add(pcs(role("w", 4)))
    site.run(40)
    for count in range(1, 5):
        site.pool = RACK0[:count]
        assert len(asking(sim)) == 4
        site.run(12)

    assert sim.progress().startswith("Complete")


def test_a_pod_that_is_replaced_after_a_long_wait_asks_too():
    site = Autoscaled([])
    sim = site.add(pcs(role("w", 2)))
    site.run(16)

    sim.lose("app-0-w-0")

    assert len(asking(site.settle().sets[0])) == 2


def test_a_gang_gets_nodes_although_its_pods_would_fit_into_several_racks():
    site = Autoscaled([*RACK1[1:], *RACK0[2:]], fixed=[*RACK0[:2], RACK1[0]])
    sim = site.add(pcs(role("w", 3) | pack("rack")))
    before = site.settle().sets[0].uids()

    site.run(3)

    assert (sim.domains(RACK), site.added, sim.uids()) == ({"rack0"}, ["rack0-node2"], before)


def test_another_domain_gets_its_turn_if_the_roomiest_cannot_grow():
    site = Autoscaled(RACK1[1:], fixed=[*RACK0[:2], RACK1[0]])
    sim = site.add(pcs(role("w", 3) | pack("rack")))

    site.run(80)

    assert sim.domains(RACK) == {"rack1"}


def test_nodes_that_an_autoscaler_spreads_over_zones_lead_to_one():
    site = Autoscaled([0, 8, 1, 9, 2, 10, 3, 11])
    sim = site.add(pcs(role("w", 4), **pack("zone")))

    site.run(20)

    assert (len(sim.domains(ZONE)), len(site.added)) == (1, 4)


def test_a_scaled_gang_gets_nodes_only_in_the_zone_of_its_set():
    site = Autoscaled([*RACK0, *RACK3], fixed=RACK2[:2])
    sim = site.add(pcs(role("w", 2), groups=[group("g", "w", replicas=2)], **pack("zone")))

    site.run(2)

    assert (sim.domains(ZONE), site.added) == ({"zone1"}, ["rack3-node0", "rack3-node1"])


def test_room_in_a_domain_that_was_excluded_is_used_and_goes_to_no_other_gang():
    site = Datacenter(8, taken=dict.fromkeys(["rack0-node0", "rack0-node1"], 8))
    site.occupy({f"rack1-node{number}": 8 for number in range(3)})
    sim = site.add(pcs(role("w", 3) | pack("rack")))
    site.settle().wait(60).settle()
    assert "NotIn" in str(sim.pod_spec("app-0-w-0")["affinity"])
    later = site.wait(5).add(pcs(role("w", 3) | pack("rack"), name="later"))
    site.settle()

    site.occupy({"rack1-node0": 0, "rack1-node1": 0}).settle()

    assert (sim.domains(RACK), later.released()) == ({"rack1"}, [])


def test_a_gang_whose_pods_are_recreated_each_hour_still_counts_its_whole_wait():
    site = Datacenter(8, taken={f"rack{rack}-node0": 8 for rack in (0, 1)})
    site.occupy({"rack1-node1": 8, "rack1-node2": 8}).run_other("old", "rack0-node1", 8, age=86400)
    sim = site.add(pcs(role("w", 3) | pack("rack")))
    before = site.settle().sets[0].uids()
    for minutes in range(0, 250, 10):
        if minutes == 180:
            site.run_other("old", "rack0-node1", 0).run_other("young", "rack0-node1", 8)
        site.wait(600).settle()
    assert sim.replaced_since(before)

    small = site.add(pcs(role("w", 2), name="small"))
    site.settle()

    assert "the room that it could use is kept for gang app-0" in small.progress()


@pytest.mark.parametrize(("racks", "excluded"), [(101, 100), (102, 0)])
def test_pods_get_no_long_list_of_domains(racks, excluded):
    site = Datacenter(0)
    for number in range(racks):
        node = nodes.node(number)
        node["metadata"]["labels"] |= {ZONE: "zone0", RACK: f"rack{number}"}
        site.harness.cluster.create(kinds.NODE, node)
    sim = site.add(pcs(role("w", 2) | pack("rack")))

    site.settle().wait(60).settle()

    assert sum(len(t.values) for t in narrowing_of(sim.pods()["app-0-w-0"]).terms) == excluded
    assert len(asking(sim)) == 2


def test_pods_that_something_else_holds_ask_for_no_node():
    site = Autoscaled([])
    sim = site.add(pcs(clique("web"), role("w", 2)))
    site.settle()
    assert len(asking(sim)) == 3

    sim.refuse(lambda kind, manifest: kind == kinds.POD).lose("app-0-w-1")
    site.settle()

    assert asking(sim) == []
