"""Gangs that kube-scheduler binds in part, with `gangScheduling` off."""

import random

import pytest

from grove.api import kinds, labels
from grove.plan.reconcile import effects
from tests.plan.test_placement import workers
from tests.plan.test_priority import MINUTE, engine
from tests.support.datacenter import Datacenter
from tests.support.manifests import clique, gpus, pcs


def instance(name, pods=4):
    return engine(name, pods=pods, within=None)


def each_with_a_part(*manifests, share=3):
    """Each set gets `share` nodes, and is a second older than the next."""
    site = Datacenter(share * len(manifests), config={})
    names = list(site.nodes)
    for number, manifest in enumerate(manifests):
        own = names[number * share : (number + 1) * share]
        site.refuses = lambda pod, node, own=own: (
            node not in own or site.sets[-1].name != (pod.metadata.labels[labels.PART_OF])
        )
        site.add(manifest).settle().wait(1)
    site.refuses = lambda pod, node: False
    return site.settle()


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
