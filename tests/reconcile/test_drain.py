"""With `maxSurge`, requests move to a new instance before the old one loses a rank."""

import pytest

from grove.api import kinds
from tests.reconcile.test_surge import NO_DIP
from tests.support.manifests import clique, group, instances, pcs
from tests.support.simulation import GRACE, Simulation


def app(tag, count=1):
    return instances(count, tag=tag, group_fields={"rollingUpdate": NO_DIP})


def one_clique(tag):
    ranks = clique("w", 3, image=f"m:{tag}")
    return pcs(ranks, groups=[group("g", "w", rollingUpdate=NO_DIP)])


def test_the_old_instance_stays_until_the_new_leader_has_its_label():
    sim = Simulation(app("1")).settle()
    before = sim.uids()
    sim.starts = lambda pod: False
    sim.apply(app("2")).settle()

    sim.starts = lambda pod: True
    sim.settle(without="gang")
    assert all(pod.ready for pod in sim.pods().values())
    assert sim.replaced_since(before) == []

    assert sim.settle().serving() == ["app-0-g-1-l-0"]


@pytest.mark.parametrize("build", [app, one_clique])
@pytest.mark.parametrize("node_answers", [True, False])
def test_the_old_workers_stay_until_their_leader_has_stopped(build, node_answers):
    sim = Simulation(build("1")).settle()
    before = sim.uids()
    leader, *_ = before
    sim.stops = lambda pod: pod.spec.hostname != leader

    sim.apply(build("2")).settle().restart().wait(GRACE).settle()
    assert sim.replaced_since(before) == [leader]
    assert sim.events("AllScheduledReplicasLost") == []

    if node_answers:
        sim.stops = lambda pod: True
    else:
        sim.wait(6)
    assert sim.settle().replaced_since(before) == list(before)


def test_an_instance_that_does_not_serve_goes_at_once():
    sim = Simulation(app("1", 2)).settle()
    sim.stops = lambda pod: False

    sim.unready("app-0-g-1-w-0").settle().scale(kinds.GROUP, "app-0-g", 1).settle()

    assert not sim.pods("app-0-g-1")


def test_an_instance_that_is_wanted_again_while_its_leader_stops_starts_afresh():
    sim = Simulation(app("1", 2)).settle()
    before = sim.uids("app-0-g-1")
    sim.stops = lambda pod: False
    sim.scale(kinds.GROUP, "app-0-g", 1).settle()

    sim.scale(kinds.GROUP, "app-0-g", 2).settle()
    assert sim.replaced_since(before) == sim.gated() == list(before)

    sim.stops = lambda pod: True
    assert sim.settle().serving() == ["app-0-g-0-l-0", "app-0-g-1-l-0"]


def test_a_predecessor_on_a_dead_node_is_not_taken_for_the_leader():
    sim = Simulation(app("1")).settle()
    sim.stops = lambda pod: False
    sim.delete(kinds.POD, sim.pods()["app-0-g-0-l-0"].metadata.name).settle().wait(2 * GRACE)
    before = sim.uids()

    sim.apply(app("2")).settle()

    assert sim.replaced_since(before) == ["app-0-g-0-l-0"]
