"""What a set does while its binding lacks a level that it requires."""

import pytest

from grove.api import kinds
from grove.backends.kai.objects import POD_GROUP
from grove.insight.causes import explain
from grove.insight.causes.cause import Evidence, Why
from tests.support.manifests import (
    EVERY_SCHEDULER,
    HOST,
    RACK,
    ZONE,
    binding,
    clique,
    group,
    on_kai,
    pack,
    pcs,
)
from tests.support.simulation import Simulation
from tests.support.views import environment, lines, verdict


def cluster(*bindings, **fields):
    return environment(EVERY_SCHEDULER, served={POD_GROUP}, bindings=bindings, **fields)


WHOLE, UNBOUND = cluster(binding()), cluster()
RENAMED = cluster(binding(levels={"zone": ZONE, "nvlink": RACK, "host": HOST}), binding("other"))
INSTANCE = ["app-0-g-0-l-0", "app-0-g-0-w-0", "app-0-g-0-w-1"]
RACKED = pack("rack")


def model(instance=RACKED, *, worker=(), tag="1", web="1", build=pcs, pace=None, **fields):
    return build(
        clique("web", image=f"m:{web}"),
        clique("l", image=f"m:{tag}"),
        clique("w", 2, image=f"m:{tag}") | dict(worker),
        groups=[group("g", "l", "w", replicas=2, **instance, **(pace or {}))],
        **fields,
    )


def after_the_loss(manifest, where=RENAMED):
    sim = Simulation(manifest, WHOLE).settle()
    sim.environment = where
    return sim


def holds(sim):
    return {hold.reason for gang in sim.all(kinds.GANG) for hold in gang.status.holds}


def cure(sim):
    sim.environment = WHOLE
    assert sim.settle().progress().startswith("Complete")
    return sim


@pytest.mark.parametrize("build", [pcs, on_kai])
@pytest.mark.parametrize("where", [RENAMED, UNBOUND])
def test_only_the_new_pods_that_require_the_level_wait_for_it(where, build):
    sim = after_the_loss(model(build=build), where)

    sim.lose("app-0-web-0", "app-0-g-0-w-1").settle(without="set")

    assert (sim.gated(), holds(sim)) == (["app-0-g-0-w-1"], {"TopologyLevel"})
    assert sim.settle().says("Progressing") == ("False", "TopologyLevelMissing")
    assert len(sim.events("TopologyLevelMissing")) == 1
    root, gang, *_ = explain(sim.snapshot(), Evidence(), sim.now)
    assert root.why is Why.TOPOLOGY_LEVEL_MISSING
    assert "restore it, or change or remove the constraints" in root.sentence
    assert gang.sentence.endswith("level rack of ClusterTopologyBinding grove-topology exists")
    assert cure(sim).gated() == []


def test_a_new_gang_or_instance_is_not_released_in_part():
    sim = after_the_loss(model({}, worker=RACKED))

    sim.scale(kinds.GROUP, "app-0-g", 3).scale(kinds.SET, "app", 2).settle()

    assert sim.gated() == [*sim.pods("app-0-g-2"), *sim.pods("app-1")]
    cure(sim)


@pytest.mark.parametrize(
    ("instance", "where"),
    [(pack("zone", "rack"), RENAMED), (RACKED, cluster(topology={"enabled": False}))],
)
def test_a_lost_preference_holds_nothing_and_nor_does_turning_topology_off(instance, where):
    sim = after_the_loss(model(instance), where)

    assert sim.lose(*INSTANCE).settle().progress().startswith("Complete")
    assert sim.says("TopologyLevelsUnavailable")[0] != "False"


@pytest.mark.parametrize("strategy", [None, "Coherent"])
@pytest.mark.parametrize("pace", [None, {"rollingUpdate": {"maxSurge": 1}}])
def test_an_update_replaces_no_unit_whose_successor_would_stay_gated(strategy, pace):
    sim = after_the_loss(model(strategy=strategy, pace=pace))
    before = sim.uids()

    sim.apply(model(web="2", strategy=strategy, pace=pace)).settle()
    assert sim.replaced_since(before) == ["app-0-web-0"]
    before = sim.uids()

    sim.apply(model(web="2", tag="2", strategy=strategy, pace=pace)).settle()
    assert sim.wait(3600).settle().uids() == before
    assert set(cure(sim).tags()) == {"2"}


@pytest.mark.parametrize("broken", ["app-0-web-0", "app-0-g-0-w-1"])
def test_gang_termination_waits_for_the_level(broken):
    sim = after_the_loss(model(terminationDelay="1m"))
    before = sim.uids()

    sim.crash(broken).settle().wait(3600).settle()

    assert sim.uids() == before
    causes = explain(sim.snapshot(), Evidence(), sim.now)
    assert Why.TERMINATION_COUNTDOWN not in [cause.why for cause in causes]
    assert set(cure(sim).replaced_since(before)) >= set(INSTANCE)


def test_an_instance_is_recreated_for_a_failure_only_once_the_level_is_back():
    sim = after_the_loss(model(RACKED | {"recoveryPolicy": "RecreateOnPodFailure"})).settle()
    before = sim.uids()

    assert sim.crash("app-0-g-0-w-1", recovers=True).settle().uids() == before
    assert cure(sim).replaced_since(before) == INSTANCE


def test_a_rank_that_has_moved_is_replaced_only_once_the_level_is_back():
    sim = after_the_loss(model()).settle()
    before = sim.uids()

    assert sim.scale(kinds.CLIQUE, "app-0-g-0-l", 2).settle().replaced_since(before) == []
    assert cure(sim).replaced_since(before) == INSTANCE[1:]


@pytest.mark.parametrize(
    "instance", [{}, pack(preferred="rack"), pack("nvlink"), pack("rack", name="other")]
)
def test_the_constraint_may_be_changed_while_its_level_is_lost_which_restarts_no_pod(instance):
    sim = after_the_loss(model()).lose("app-0-g-0-w-1").settle()
    before, both = sim.uids(), cluster(binding(), binding("other"))

    assert verdict(model(instance), model(), RENAMED).errors == []
    assert sim.apply(model(instance)).settle().progress().startswith("Complete")
    assert sim.uids() == before
    if "topologyName" not in instance.get("topologyConstraint", ()):
        assert "cannot be changed" in str(verdict(model(instance), model(), both).lasting_errors)


@pytest.mark.parametrize(
    ("edited", "expected"),
    [
        (model(pack("row"), **pack("zone")), "has no level 'row'"),
        (model(pack("nvlink")), "topologyConstraint: cannot be changed from required zone"),
    ],
)
def test_such_an_edit_must_name_a_level_that_exists_and_leave_other_constraints(edited, expected):
    (error,) = lines(verdict(edited, model(**pack("zone")), RENAMED).errors)

    assert expected in error


def test_a_renamed_group_keeps_serving_while_its_successor_is_gated():
    sim = after_the_loss(model({}, **RACKED)).settle()
    before = sim.uids()
    renamed = pcs(
        clique("web", image="m:1"), clique("v"), groups=[group("h", "v", replicas=2)], **RACKED
    )

    assert sim.apply(renamed).settle().wait(3600).settle().replaced_since(before) == []
