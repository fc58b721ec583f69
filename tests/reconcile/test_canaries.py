"""`rollingUpdate.partition`."""

import pytest

from grove.api import kinds
from tests.reconcile.test_surge import NO_DIP, Kind, assert_complete, extras, rest, tags
from tests.support.census import Census, units
from tests.support.simulation import Simulation


@pytest.fixture(params=["RollingRecreate", "Coherent"])
def strategy(request):
    return request.param


@pytest.fixture(params=[kinds.GROUP, kinds.CLIQUE], ids=lambda kind: kind.kind)
def kind(request):
    return request.param


@pytest.fixture(params=[{}, NO_DIP], ids=["in place", "with surge"])
def app(request, kind, strategy):
    return lambda tag, partition, size=5: Kind(kind, strategy)(
        size, tag, request.param | {"partition": partition}
    )


def mix(sim):
    return "".join(sorted(tags(sim)))


def canary(app):
    return Simulation(app("1", 4)).settle().apply(app("2", 4)).settle()


def test_the_update_ends_at_the_partition_and_goes_on_when_that_is_lowered(app):
    sim = canary(app)

    assert mix(sim) == "11112"
    assert not extras(sim)
    assert sim.says("UpdateInProgress") == ("False", "NoActiveUpdate")
    assert sim.progress().startswith("OutdatedPods: rollingUpdate.partition keeps 4 ")
    assert sim.pcs.status.updated_replicas == 0

    census = Census(sim)
    assert mix(sim.apply(app("2", 2)).settle()) == "11222"
    assert_complete(sim.apply(app("2", 0)).settle(), ["2"] * 5)
    assert len(census.started["g"]) == 4


def test_a_lost_unit_comes_back_on_its_own_template(app):
    sim = canary(app)

    for pods in list(units(sim).values()):
        sim.lose(*(pod.spec.hostname for pod in pods)).settle()
        assert mix(sim) == "11112"

    assert mix(sim.lose(*sim.pods()).restart().settle()) == "11112"


def test_a_second_edit_replaces_the_canary_and_a_revert_only_that(app):
    sim = canary(app)
    held = {name: uid for name, uid in sim.uids().items() if sim.tags(name) == ["1"]}

    assert mix(sim.apply(app("3", 4)).settle()) == "11113"
    assert_complete(sim.apply(app("1", 4)).settle(), ["1"] * 5)
    assert not sim.replaced_since(held)


def test_scaling_keeps_that_many_units_on_the_old_template(app, kind):
    sim = canary(app)

    for size, expected in (6, "111122"), (4, "1111"), (2, "11"), (5, "11112"):
        assert mix(sim.scale(kind, "app-0-g", size).settle()) == expected


def test_a_bad_canary_takes_down_no_other_unit(app):
    sim = Simulation(app("1", 4)).settle()
    census = Census(sim)

    rest(sim.apply(app("broken", 4)))

    assert tags(sim).count("broken") == 1
    assert census.fewest_serving("g") >= 4


def test_a_partition_of_the_whole_size_replaces_nothing(app):
    sim = Simulation(app("1", 9)).settle()
    before = sim.uids()

    sim.apply(app("2", 9)).settle()

    assert sim.uids() == before
    assert sim.says("UpdateInProgress") == ("False", "NoActiveUpdate")


def test_each_set_replica_has_its_canary_and_so_has_a_new_one(app):
    def manifest(tag, replicas):
        built = app(tag, 2, size=3)
        return built | {"spec": built["spec"] | {"replicas": replicas}}

    sim = Simulation(manifest("1", 2)).settle().apply(manifest("2", 2)).settle()
    sim.apply(manifest("2", 3)).settle()

    for replica in range(3):
        images = (sim.image_of(pods[0]) for pods in units(sim, replica).values())
        assert sorted(images) == ["m:1", "m:1", "m:2"]
