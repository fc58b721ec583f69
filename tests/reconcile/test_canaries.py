"""`rollingUpdate.partition`."""

import pytest

from grove.api import kinds
from tests.reconcile.test_surge import NO_DIP, Kind, assert_complete, extras, rest, tags
from tests.support.census import Census, units
from tests.support.manifests import clique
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


@pytest.mark.parametrize("tag", ["2", "broken"])
@pytest.mark.parametrize("through_zero", ["component", "set"])
def test_scaling_to_zero_and_back_promotes_no_canary(app, kind, tag, through_zero):
    def manifest(tag):
        built = app(tag, 2, size=3)
        return built | {"spec": built["spec"] | {"revisionHistoryLimit": 0}}

    sim = rest(Simulation(manifest("1")).settle().apply(manifest(tag)))
    target = (kinds.SET, "app", 1) if through_zero == "set" else (kind, "app-0-g", 3)

    rest(sim.scale(*target[:2], 0)).restart()

    assert tags(rest(sim.scale(*target))).count("1") >= 2
    assert tags(sim).count(tag) == 1


def test_a_partition_that_is_set_during_an_update_holds_what_is_left(app):
    sim = canary(app).apply(app("2", 0))
    sim.starts = lambda pod: False
    sim.settle().apply(app("2", 3))
    sim.starts = lambda pod: True

    assert mix(sim.settle()) == "11122"
    assert mix(sim.lose(*sim.pods()).settle()) == "11122"


def test_the_next_canary_holds_the_template_that_all_units_have_reached(app):
    sim = canary(app).apply(app("2", 0)).settle()

    sim.apply(app("3", 4)).settle()

    assert mix(sim.lose(*sim.pods()).settle()) == "22223"


def test_no_partition_holds_a_failed_canary(app):
    sim = rest(Simulation(app("1", 4)).settle().apply(app("broken", 4)))

    rest(sim.apply(app("3", 5)))

    assert "broken" not in tags(sim)
    assert sim.says("UpdateInProgress") == ("False", "NoActiveUpdate")


def test_a_canary_does_not_keep_other_components_on_an_old_revision(kind, strategy):
    def manifest(tag, other, **fields):
        others = [clique("web", image=f"m:{other}")]
        return Kind(kind, strategy)(3, tag, {"partition": 2}, others, **fields)

    sim = Simulation(manifest("1", "1")).settle().apply(manifest("2", "1")).settle()
    sim.apply(manifest("2", "2")).settle().apply(manifest("2", "2", paused=True)).settle()

    sim.delete(kinds.CLIQUE, "app-0-web").settle()

    assert sim.tags("app-0-web") == ["2"]
