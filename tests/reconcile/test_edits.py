"""Edits that start no update: invalid ones, and those of metadata and autoscalers."""

import pytest

from grove.api import kinds, labels
from tests.support.manifests import IN_ORDER, clique, pack, pcs, pod_spec
from tests.support.simulation import Simulation
from tests.support.views import environment


@pytest.fixture
def invalidly_edited():
    sim = Simulation(pcs(clique("w", 2))).settle()
    return sim.apply(
        pcs(clique("w", 2, minAvailable=1, image="model:2"), cliqueStartupType=IN_ORDER)
    ).settle()


def test_an_invalid_edit_is_reported_and_changes_no_pod(invalidly_edited):
    sim = invalidly_edited

    (event,) = sim.events("InvalidSpec")
    assert sim.says("Progressing") == ("False", "InvalidSpec")
    assert "template.cliqueStartupType: cannot be" in sim.progress()
    assert "cliqueStartupType" in event
    assert sim.tags() == ["1", "1"]


def test_an_invalid_set_heals_from_its_last_valid_template(invalidly_edited):
    sim = invalidly_edited.restart().delete(kinds.CLIQUE, "app-0-w").settle()

    assert sim.get(kinds.CLIQUE, "app-0-w").spec.min_available == 2
    assert sim.tags() == ["1", "1"]


def test_taking_back_an_invalid_edit_clears_the_report(invalidly_edited):
    sim = invalidly_edited.apply(pcs(clique("w", 2))).settle()

    assert sim.progress().startswith("Complete")


@pytest.fixture
def never_valid():
    worker = clique("w", podSpec=pod_spec(schedulerName="nope"))
    return Simulation(pcs(worker, terminationDelay="1d")).settle()


def test_a_set_that_was_never_valid_lists_its_errors_and_creates_nothing(never_valid):
    progress = never_valid.progress()

    assert progress.startswith("InvalidSpec: the spec is invalid, so nothing was created")
    assert "'1d' is not a duration" in progress
    assert "'nope' is not enabled; use one of: default-scheduler" in progress
    assert never_valid.writes == []


def test_a_set_that_was_never_valid_can_be_deleted(never_valid):
    assert never_valid.delete(kinds.SET, "app").all(kinds.SET) == []


def test_a_constraint_that_is_not_in_effect_is_warned_about():
    switched_off = environment(topology={"enabled": False})

    sim = Simulation(pcs(clique("w"), **pack("rack")), switched_off).settle()

    (warning,) = sim.events("SpecWarning")
    assert "needs topologyAwareScheduling.enabled" in warning
    assert sim.says("TopologyLevelsUnavailable")[0] == "Unknown"
    assert sim.progress().startswith("Complete")


def test_gangs_inherit_the_sets_metadata_except_groves_own():
    queued = {"labels": {"kai.scheduler/queue": "a"}, "annotations": {"grove.io/private": "x"}}

    gang = Simulation(pcs(clique("w"), metadata=queued)).settle().get(kinds.GANG, "app-0")

    assert gang.metadata.labels["kai.scheduler/queue"] == "a"
    assert "grove.io/private" not in gang.metadata.annotations


def test_gangs_follow_the_sets_labels_and_keep_their_own():
    sim = Simulation(pcs(clique("w"), metadata={"labels": {"kai.scheduler/queue": "a"}})).settle()
    sim.patch(kinds.GANG, "app-0", {"metadata": {"labels": {"scheduler": "own"}}}).settle()

    edit = {"kai.scheduler/queue": None, "tier": "gold"}
    sim.patch(kinds.SET, "app", {"metadata": {"labels": edit}}).settle()

    on_gang = sim.get(kinds.GANG, "app-0").metadata.labels
    foreign = {k: v for k, v in on_gang.items() if not k.startswith(("app.", "grove.io/"))}
    assert foreign == {"tier": "gold", "scheduler": "own"}
    assert on_gang[labels.SCHEDULER] == "default-scheduler"


def autoscaled(most, **fields):
    return pcs(clique("w", autoScalingConfig={"maxReplicas": most, **fields}))


def behavior_of(sim):
    return sim.settle().get(kinds.HPA, "app-0-w").spec.get("behavior")


def edit_behavior(sim, **rules):
    return sim.patch(kinds.HPA, "app-0-w", {"spec": {"behavior": rules}})


def test_an_autoscaler_follows_the_template_but_keeps_its_behavior():
    sim = Simulation(autoscaled(3)).settle()
    behavior = {"scaleDown": {"stabilizationWindowSeconds": 900}}
    sim.patch(kinds.HPA, "app-0-w", {"spec": {"behavior": behavior}}).settle()

    spec = sim.apply(autoscaled(7)).settle().get(kinds.HPA, "app-0-w").spec

    assert (spec["maxReplicas"], spec["behavior"]) == (7, behavior)


def test_the_sets_behavior_replaces_one_made_by_hand_and_goes_with_the_field():
    sim = Simulation(autoscaled(3)).settle()
    pods, slow = sim.uids(), {"scaleDown": {"stabilizationWindowSeconds": 900}}
    edit_behavior(sim, scaleUp={"selectPolicy": "Disabled"}).settle()

    written = behavior_of(sim.apply(autoscaled(3, behavior=slow)))
    assert written["scaleDown"]["stabilizationWindowSeconds"] == 900
    assert written["scaleUp"]["selectPolicy"] == "Max"
    assert behavior_of(edit_behavior(sim, scaleDown={"tolerance": "1"})) == written
    assert behavior_of(sim.patch(kinds.HPA, "app-0-w", {"spec": {"behavior": None}})) == written

    assert behavior_of(sim.restart().apply(autoscaled(3))) is None
    assert behavior_of(edit_behavior(sim, **slow)) == slow
    assert sim.uids() == pods


@pytest.mark.parametrize("stored", ["50m", None], ids=["respelt", "dropped"])
def test_a_tolerance_is_written_once_whatever_the_server_makes_of_it(stored):
    sim = Simulation(autoscaled(3, behavior={"scaleUp": {"tolerance": 0.05}})).settle()

    found = behavior_of(edit_behavior(sim, scaleUp={"tolerance": stored}))
    assert found["scaleUp"].get("tolerance") == stored

    edited = autoscaled(3, behavior={"scaleUp": {"tolerance": "0.2"}})
    assert behavior_of(sim.apply(edited))["scaleUp"]["tolerance"] == "0.2"


def test_an_autoscaler_goes_when_it_leaves_the_template():
    sim = Simulation(autoscaled(3)).settle()
    assert sim.names(kinds.HPA) == ["app-0-w"]

    assert sim.apply(pcs(clique("w"))).settle().names(kinds.HPA) == []
