"""Gangs that kube-scheduler binds in part, with `gangScheduling` off."""

import random

import pytest

from grove.api import kinds, labels
from grove.plan.reconcile import effects
from grove.sandbox import nodes
from tests.plan.test_placement import workers
from tests.plan.test_priority import MINUTE, engine
from tests.support.datacenter import Datacenter, each_with_a_part
from tests.support.manifests import clique, gpus, group, pcs


def instance(name, pods=4):
    return engine(name, pods=pods, within=None)


def bound(site):
    return [sum(map(bool, app.nodes())) for app in site.sets]


def test_the_later_gang_gives_its_nodes_back_and_is_held_until_it_fits():
    site = each_with_a_part(instance("z"), instance("later"))
    first, later = site.sets
    kept = first.uids()
    assert bound(site.wait(MINUTE - 3).settle()) == [3, 3]

    site.wait(3).settle()
    assert (bound(site), first.uids(), len(later.gated())) == ([4, 0], kept, 4)
    (event,) = later.events("PlacementDeadlock")
    assert event.startswith("gang later-0 gives its nodes back to gang z-0")

    site.restart().settle().wait(10 * MINUTE).settle()
    assert bound(site) == [4, 0]
    assert later.progress().startswith("WaitingForRoom")

    first.delete(kinds.SET, "z")
    assert bound(site.settle()) == [0, 4]
    assert labels.HELD not in later.get(kinds.GANG, "later-0").metadata.annotations


@pytest.mark.parametrize("seed", range(6))
def test_in_any_order_and_with_restarts_as_many_gangs_start_as_fit(seed):
    chance = random.Random(seed)
    site = each_with_a_part(*(instance(name, 3) for name in "abcd"), share=2)
    site.sets[0].after_write = lambda write: site.restart() if chance.random() < 0.1 else None

    for _ in range(4):
        site.wait(MINUTE).settle(chance)

    assert bound(site).count(3) == 2


def test_a_gang_that_could_never_be_completed_gives_way_to_a_later_one():
    site = each_with_a_part(instance("huge", 7), instance("later"))

    assert bound(site.wait(MINUTE).settle()) == [0, 4]


def test_nothing_is_given_back_where_it_would_complete_no_gang():
    site = each_with_a_part(instance("a", 7), instance("b", 7))

    assert bound(site.wait(MINUTE).settle()) == [3, 3]


def test_a_standalone_clique_below_its_minimum_gives_only_what_is_needed():
    site = each_with_a_part(workers(4, "a", minimum=4), workers(4, "b", minimum=4))

    assert bound(site.wait(MINUTE).settle().wait(MINUTE).settle()) == [4, 2]


def test_no_pod_is_taken_from_what_serves():
    def with_frontend(name):
        front, ranks = (
            clique("f", 2, podSpec=gpus(8)),
            clique("w", 4, podSpec=gpus(8), minAvailable=4),
        )
        return pcs(front, ranks, name=name)

    site = each_with_a_part(with_frontend("a"), with_frontend("b"))
    before = [app.uids() for app in site.sets]
    assert [all(app.nodes(f"{app.name}-0-f")) for app in site.sets] == [True, True]

    site.wait(MINUTE).settle()

    assert [app.uids() for app in site.sets] == before


def test_a_clique_that_has_had_its_minimum_keeps_its_pods():
    site = Datacenter(5, config={})
    old = site.add(workers(4, "old", minimum=4)).settle()
    site.add(instance("new", 2)).settle().wait(1)
    site.occupy(dict.fromkeys(old.nodes()[:2], 8))
    old.lose("old-0-w-0", "old-0-w-1").settle()

    assert bound(site.wait(2 * MINUTE).settle()) == [2, 1]


def test_a_gang_without_a_rival_stays_at_the_scheduler_and_no_node_is_watched(monkeypatch):
    watched = []
    monkeypatch.setattr(
        "grove.plan.reconcile.placement.StartWatch",
        lambda kind, wait: watched.append(kind) or effects.Pause(),
    )
    site = each_with_a_part(instance("fits", 3), instance("alone"))

    site.wait(10 * MINUTE).settle()
    assert (bound(site), site.sets[1].gated(), watched) == ([3, 3], [], [])

    each_with_a_part(instance("a"), instance("b")).wait(MINUTE).settle()
    assert kinds.NODE in watched


def instances(name, count):
    """A base gang of `count` instances of two pods."""
    member = clique("w", 2, podSpec=gpus(8))
    return pcs(member, name=name, groups=[group("g", "w", replicas=count, minAvailable=count)])


def with_a_rival(site, manifest):
    """Adds a set that gets one new node, and needs another."""
    site.refuses = lambda pod, node: pod.metadata.labels[labels.PART_OF] != rival.name
    site.harness.cluster.create(kinds.NODE, nodes.node(len(site.nodes)))
    rival = site.add(manifest)
    site.settle().refuses = lambda pod, node: False
    return site


def test_a_clique_that_has_long_served_below_its_minimum_keeps_its_pods():
    site = Datacenter(3, config={})
    old = site.add(workers(8, "old", minimum=8)).settle().wait(60 * MINUTE)
    before = old.uids()

    with_a_rival(site, instance("new", 2)).wait(MINUTE).settle()

    assert (bound(site), old.uids()) == ([3, 1], before)


def test_an_instance_that_has_served_is_not_taken_while_a_probe_fails():
    site = Datacenter(2, config={})
    old = site.add(instances("old", 3)).settle()
    before, (first, _) = old.uids(), [name for name, pod in old.pods().items() if pod.ready]

    old.unready(first)
    with_a_rival(site, instance("new", 2)).wait(MINUTE).settle()

    assert (bound(site), old.uids()) == ([2, 1], before)


@pytest.mark.parametrize("whole", range(2))
def test_an_instance_that_loads_is_spared_if_one_without_all_its_nodes_is_enough(whole):
    site = Datacenter(3, config={})
    old = site.add(instances("old", 3))
    unbound = f"old-0-g-{1 - whole}-w-1", "old-0-g-2"
    site.refuses, old.starts = lambda pod, _: pod.spec.hostname.startswith(unbound), lambda _: False
    loading = old.settle().uids(f"old-0-g-{whole}")

    with_a_rival(site, instance("new", 2)).wait(MINUTE).settle()

    assert (bound(site), old.replaced_since(loading)) == ([2, 2], [])


def with_a_database(name):
    return pcs(clique("db"), clique("w", 2, podSpec=gpus(8)), name=name)


def test_a_gang_that_lacks_something_other_than_room_is_in_no_deadlock():
    site = Datacenter(2, config={})
    old = site.add(with_a_database("old"))
    site.refuses, old.starts = lambda pod, _: "-db-" in pod.spec.hostname, lambda _: False
    before = old.settle().uids()

    with_a_rival(site, instance("new", 2))
    site.refuses = lambda pod, _: not pod.scheduled
    for _ in range(10):
        site.wait(MINUTE).settle()

    assert (old.events("PlacementDeadlock"), old.uids()) == ([], before)


def after_giving_way(count):
    """Two instances, of which the first has `count` nodes and the other one."""
    site = Datacenter(count + 1, config={})
    old = site.add(instances("old", 3))
    own = ("old-0-g-0-w-0", "old-0-g-1-w-0", "old-0-g-0-w-1")[: count + 1]
    site.refuses = lambda pod, node: pod.spec.hostname not in own
    with_a_rival(site.settle(), instance("new", count % 2 + 2)).wait(MINUTE).settle()
    assert old.events("PlacementDeadlock")
    return site, old


def test_a_gang_that_gave_way_still_replaces_the_pods_of_what_serves():
    site, old = after_giving_way(2)

    old.lose("old-0-g-0-w-1").settle()
    assert bound(site) == [2, 2]

    old.lose("old-0-g-0-w-0", "old-0-g-0-w-1").settle()
    assert bound(site) == [2, 2]


def test_a_gang_that_gave_way_does_not_time_out_once_it_is_released():
    site, old = after_giving_way(1)
    site.refuses = lambda pod, node: pod.spec.hostname == "old-0-g-2-w-1"
    for manifest in map(nodes.node, range(3, 9)):
        site.harness.cluster.create(kinds.NODE, manifest)
    before = old.settle().uids()

    site.wait(10 * MINUTE).settle()

    assert (bound(site), old.uids(), old.timeouts) == ([5, 3], before, [])
