"""History, undo, restart and progress; and what applying a file changes."""

import dataclasses
import json

import pytest

from grove.api import kinds, labels
from grove.insight import history
from grove.insight.history import apply_patch, changes
from grove.insight.progress import RolloutState, progress_of
from grove.insight.undo import undo_patch
from grove.plan.core.writes import merged
from tests.support.manifests import clique, group, pcs
from tests.support.simulation import Simulation
from tests.support.views import lines, verdict

WEB = ["app-0-web-0", "app-0-web-1"]
MEMBERS = ["app-0-g-0-leader-0", "app-0-g-0-worker-0"]


def serving(tag="1", pods=2, **fields):
    web = clique("web", pods, minAvailable=1, image=f"m:{tag}", labels={"tag": tag})
    groups = [group("g", "leader", "worker")]
    return pcs(web, clique("leader"), clique("worker"), groups=groups, **fields)


def undo(sim):
    snapshot, stored = sim.snapshot(), sim.manifest(kinds.SET, "app")
    spec = undo_patch(snapshot, stored, history.previous(snapshot))
    sim.patch(kinds.SET, "app", {"spec": spec})
    return sim


def restart(sim, name):
    spec = history.restart_patch(history.components_of(sim.pcs)[name], sim.wait(1).now)
    sim.patch(kinds.SET, "app", {"spec": spec})
    return sim


def test_undo_takes_back_pods_and_leaves_sizes_and_a_second_one_goes_forward_again():
    sim = Simulation(serving()).settle().apply(serving("2", pods=3)).settle()

    assert undo(sim).settle().tags("app-0-web") == ["1"] * 3
    assert sim.pods()["app-0-web-0"].metadata.labels["tag"] == "1"
    assert undo(sim).settle().tags("app-0-web") == ["2"] * 3


def test_undo_takes_back_an_edit_that_no_operator_has_seen():
    sim = Simulation(serving()).settle().apply(serving("2")).settle()
    before = sim.uids()

    undo(sim.apply(serving("3"))).settle()

    assert sim.replaced_since(before) == []


def test_a_set_that_was_only_scaled_has_nothing_to_undo():
    sim = Simulation(serving()).settle().apply(serving(pods=3)).settle()

    assert history.previous(sim.snapshot()) is None


@pytest.mark.parametrize(("name", "pods"), [("web", WEB), ("g", MEMBERS), ("worker", MEMBERS)])
def test_a_restart_replaces_one_component_and_a_client_that_drops_the_field_no_more(name, pods):
    sim = Simulation(serving()).settle()
    before = sim.uids()

    assert restart(sim, name).settle().replaced_since(before) == pods
    before = sim.uids()
    assert sim.apply(serving()).settle().replaced_since(before) == []
    assert restart(sim, name).settle().replaced_since(before) == pods


def test_undo_withdraws_a_restart_and_spares_the_pods_that_it_had_not_reached():
    sim = Simulation(serving()).settle()
    before, sim.starts = sim.uids(), lambda pod: labels.RESTARTED_AT not in pod.metadata.annotations

    undo(restart(sim, "web").settle()).settle()

    assert sim.replaced_since(before) == ["app-0-web-0"]
    assert progress_of(sim.snapshot()).state is RolloutState.COMPLETE


def test_a_restart_of_a_clique_that_does_not_exist_is_pointed_out():
    manifest = serving()
    manifest["spec"]["restartedAt"] = {"wbe": "now"}

    assert lines(verdict(manifest).warnings) == [
        "spec.restartedAt[wbe]: is ignored: no clique has this name"
    ]


def test_history_counts_each_pod_under_the_newest_revision_that_has_its_template():
    sim = Simulation(serving()).settle().apply(serving("broken")).settle()

    first, second = history.history_entries(sim.snapshot())

    assert (first.pods, first.changes, second.pods) == (1, None, 3)
    assert [change.new for change in second.changes] == ["broken", "m:broken"]


def test_a_rollout_is_complete_only_when_every_pod_is_new_and_ready():
    sim = Simulation(serving(replicas=2)).settle().apply(serving("2", replicas=2))
    while True:
        complete = progress_of(sim.snapshot()).state is RolloutState.COMPLETE
        web = [pod for name, pod in sim.pods().items() if "web" in name]
        assert not complete or [(sim.image_of(p), p.ready) for p in web] == [("m:2", True)] * 4
        if not sim.round():
            break

    assert progress_of(sim.snapshot())[2:] == (2, 8, 8, 8, 0, False)
    assert complete
    scaled = progress_of(sim.scale(kinds.GROUP, "app-0-g", 2).snapshot())
    assert (scaled.state, scaled.desired) == (RolloutState.PROGRESSING, 10)


def test_a_status_that_lags_behind_ready_pods_is_not_quoted():
    sim = Simulation(serving())
    sim.starts = lambda _: False
    lagging = sim.settle().snapshot()
    sim.starts = lambda _: True
    caught_up = sim.settle().snapshot()

    assert "is not ready" in progress_of(lagging).message
    assert progress_of(dataclasses.replace(caught_up, pcs=lagging.pcs))[:2] == (
        RolloutState.PROGRESSING,
        "the operator has yet to confirm it",
    )


@pytest.mark.parametrize(
    ("strategy", "state", "words"),
    [
        ({"paused": True}, RolloutState.PAUSED, "paused"),
        ({"partition": 1}, RolloutState.COMPLETE, "2 pods below the partition"),
        ("OnDelete", RolloutState.FAILED, "until you delete them"),
    ],
)
def test_a_rollout_that_is_held_back_says_so(strategy, state, words):
    sim = Simulation(serving(replicas=2)).settle()

    progress = progress_of(
        sim.apply(serving("2", replicas=2, strategy=strategy)).settle().snapshot()
    )

    assert progress.state is state
    assert words in progress.message


def test_a_pause_is_told_even_while_pods_fail():
    sim = Simulation(serving()).settle().apply(serving("broken")).settle()

    sim.apply(serving("broken", strategy={"paused": True})).settle()

    assert progress_of(sim.snapshot()).state is RolloutState.PAUSED
    assert "ImagePullBackOff" in progress_of(sim.snapshot()).message


def test_a_passed_deadline_fails_its_own_rollout_and_never_the_undo():
    def web(tag):
        pace = {"progressDeadline": "1m"}
        return pcs(clique("web", 2, minAvailable=1, image=f"m:{tag}", pace=pace))

    sim = Simulation(web("1")).settle().apply(web("broken")).settle().wait(61).settle()
    assert progress_of(sim.snapshot()).state is RolloutState.FAILED

    undo(sim)
    while sim.round():
        assert progress_of(sim.snapshot()).state is not RolloutState.FAILED
    assert progress_of(sim.snapshot()).state is RolloutState.COMPLETE


def test_applying_removes_only_what_the_last_apply_wrote():
    last = {"metadata": {"labels": {"a": "1"}}, "spec": {"replicas": 2, "mine": {"x": 1, "y": 2}}}
    annotations = {labels.LAST_APPLIED: json.dumps(last), "theirs": "1"}
    theirs = {"metadata": {"annotations": annotations}, "spec": {"paused": True, "mine": {"z": 3}}}
    stored = merged(last, theirs)

    edited = merged(stored, apply_patch(stored, {"spec": {"mine": {"x": 5}}, "status": {"a": 1}}))

    assert edited == {
        "metadata": {"annotations": annotations},
        "spec": {"paused": True, "mine": {"x": 5, "z": 3}},
    }


@pytest.mark.parametrize("garbled", ["", "{", "[]", "null", '{"metadata": 1}'])
def test_a_garbled_record_of_the_last_apply_removes_nothing(garbled):
    stored = {"metadata": {"annotations": {labels.LAST_APPLIED: garbled}}, "spec": {"a": 1}}

    assert merged(stored, apply_patch(stored, {"spec": {}})) == stored


def test_changes_follow_items_by_name_and_notice_their_order():
    a, b, c = ({"name": name, "value": "1"} for name in "abc")
    old = {"env": [a, b], "args": ["x"], "labels": {"k.io/v": "1"}, "volume": {}}
    new = {"env": [b | {"value": "2"}, a, c], "args": ["y"]}

    assert list(changes(old, new)) == [
        ("env[b].value", "1", "2"),
        ("env[c]", None, c),
        ("env", ["a", "b"], ["b", "a", "c"]),
        ("args", ["x"], ["y"]),
        ("labels[k.io/v]", "1", None),
        ("volume", {}, None),
    ]
