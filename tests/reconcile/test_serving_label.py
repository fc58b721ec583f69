"""Rank 0 of an instance is labelled as serving exactly while the whole instance serves."""

from grove.api import kinds
from tests.support.manifests import clique, instances
from tests.support.simulation import Simulation

FIRST, SECOND = "app-0-g-0-l-0", "app-0-g-1-l-0"


def test_the_label_waits_for_the_last_rank():
    sim = Simulation(instances(others=[clique("web")]))
    sim.starts = lambda pod: pod.spec.hostname != "app-0-g-0-w-1"
    assert sim.settle().serving() == [SECOND]

    sim.starts = lambda pod: True

    assert sim.settle().selected_by("grove.io/serving=true") == [FIRST, SECOND]


def test_the_label_goes_and_returns_with_a_worker():
    sim = Simulation(instances()).settle()

    assert sim.crash("app-0-g-1-w-0").settle().serving() == [FIRST]
    assert sim.heal("app-0-g-1-w-0").settle().serving() == [FIRST, SECOND]


def test_an_instance_that_drains_is_not_labelled():
    sim = Simulation(instances(3)).settle()
    sim.stops = lambda pod: False

    assert sim.scale(kinds.GROUP, "app-0-g", 2).settle().serving() == [FIRST, SECOND]
    assert sim.apply(instances(3, tag="2")).settle().serving() == [SECOND]


def test_neither_a_template_nor_an_edit_can_supply_the_label():
    manifest, label = instances(1), {"grove.io/serving": "true"}
    manifest["spec"]["template"]["cliques"][1]["labels"] = label
    sim = Simulation(manifest).settle()
    assert sim.serving() == [FIRST]

    worker = sim.pods()["app-0-g-0-w-0"].metadata.name
    sim.patch(kinds.POD, worker, {"metadata": {"labels": label}})

    assert sim.settle().serving() == [FIRST]
