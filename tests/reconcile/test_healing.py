"""Whatever is lost or tampered with returns."""

import json

import pytest

from grove.api import kinds, labels
from grove.plan.core.writes import Delete, annotating
from tests.support.manifests import chat, clique, group, pcs
from tests.support.simulation import Simulation

COMPLETE = "True", "Complete"


def running(manifest):
    sim = Simulation(manifest).settle()
    return sim, sim.uids()


# Pods.


def delete(sim, name):
    sim.delete(kinds.POD, name).settle()


def fail(sim, name):
    sim.patch(kinds.POD, name, {"status": {"phase": "Failed"}}).settle()


def succeed(sim, name):
    sim.patch(kinds.POD, name, {"status": {"phase": "Succeeded"}}).settle()


def evict(sim, name):
    sim.patch(kinds.POD, name, {"status": {"phase": "Failed", "reason": "Evicted"}}).settle()


def hang_while_terminating(sim, name):
    sim.delete(kinds.POD, name).settle(without=f"node {name}")
    assert sim.get(kinds.POD, name).metadata.terminating


@pytest.mark.parametrize("lose", [delete, fail, succeed, evict, hang_while_terminating])
def test_a_lost_pod_is_replaced_at_the_same_index(lose):
    sim, before = running(pcs(clique("w", 3)))

    lose(sim, sim.pods()["app-0-w-1"].metadata.name)

    pods = sim.pods().values()
    (podgroup,) = sim.get(kinds.GANG, "app-0").spec.podgroups
    assert sim.replaced_since(before) == ["app-0-w-1"]
    assert [pod.ready for pod in pods] == [True] * 3
    assert [ref.name for ref in podgroup.pod_references] == sorted(p.metadata.name for p in pods)


def test_a_pod_that_keeps_failing_is_replaced_after_a_pause():
    def streak():
        return sim.pods()["app-0-w-0"].metadata.annotations[labels.FAILURE_STREAK]

    sim, _ = running(pcs(clique("w")))

    sim.fail("app-0-w-0").settle()
    assert streak() == "1"
    sim.fail("app-0-w-0").settle()
    assert streak() == "1"
    sim.wait(60).settle()
    assert streak() == "2"
    assert sim.says("Progressing") == ("True", "PodsFailing")  # It has no probe.
    assert sim.wait(600).settle().says("Progressing") == COMPLETE


def test_a_second_pod_for_an_index_is_deleted_while_gated():
    sim, before = running(pcs(clique("w")))
    original = sim.manifest(kinds.POD, *sim.names(kinds.POD))
    metadata = {key: original["metadata"][key] for key in ("labels", "ownerReferences")}
    spec = original["spec"] | {"nodeName": "", "schedulingGates": [{"name": labels.GATE}]}
    sim.writes.clear()

    sim.add(kinds.POD, {"metadata": metadata | {"name": "twin"}, "spec": spec}).settle()

    to_pods = [(type(write), write.target.name) for write in sim.writes if write.kind == kinds.POD]
    assert to_pods == [(Delete, "twin")]
    assert sim.uids() == before


def test_losing_every_scheduled_pod_is_an_event_and_a_breach():
    sim, _ = running(pcs(clique("w")))
    sim.fits = lambda pod: False

    sim.lose("app-0-w-0").settle()

    (event,) = (event for event in sim.harness.events if event.reason == "AllScheduledReplicasLost")
    assert event.about.metadata.name == "app-0-w"
    assert sim.progress().startswith("Unschedulable")
    assert sim.says("Available")[0] == "False"
    breach = sim.says("MinAvailableBreached", kinds.CLIQUE, "app-0-w")
    assert breach == ("True", "ScheduledReplicasBelowMinAvailable")


def test_a_recovery_dated_9999_stops_no_healing():
    sim, before = running(pcs(clique("w", 2)))
    record = json.dumps({"incarnation": 0, "at": "9999-12-31T23:59:59Z"})

    sim.patch(kinds.CLIQUE, "app-0-w", annotating({labels.LAST_RECOVERY: record})).settle()

    assert sim.lose("app-0-w-0").settle().replaced_since(before) == ["app-0-w-0"]
    assert sim.says("Progressing") == COMPLETE


# Other objects.


@pytest.mark.parametrize(
    ("kind", "name", "restarts"),
    [
        (kinds.SERVICE, "chat-0", 0),
        (kinds.HPA, "chat-0-frontend", 0),
        (kinds.GANG, "chat-0", 0),
        (kinds.GANG, "chat-0-prefill-0", 0),
        (kinds.REVISION, "chat-rev-1", 0),
        (kinds.CLIQUE, "chat-0-frontend", 2),
        (kinds.CLIQUE, "chat-0-prefill-2-worker", 2),
        (kinds.GROUP, "chat-0-prefill", 9),
    ],
    ids=lambda value: getattr(value, "kind", value),
)
def test_a_deleted_object_returns(kind, name, restarts):
    sim, before = running(chat())
    old = sim.get(kind, name)

    sim.delete(kind, name).settle()

    assert sim.get(kind, name).metadata.uid != old.metadata.uid
    assert (list(sim.pods()), len(sim.replaced_since(before))) == (list(before), restarts)
    assert sim.says("Progressing") == COMPLETE


def test_losing_the_revisions_does_not_change_a_kept_minimum():
    sim = Simulation(pcs(clique("w", 2))).settle().apply(pcs(clique("w", 3))).settle()
    old = sim.manifest(kinds.REVISION, "app-rev-2")
    assert sim.names(kinds.REVISION) == ["app-rev-2"]

    sim.delete(kinds.REVISION, "app-rev-2").settle()

    assert sim.names(kinds.REVISION) == ["app-rev-1"]
    assert sim.manifest(kinds.REVISION, "app-rev-1")["data"] == old["data"]


@pytest.mark.parametrize(
    ("kind", "name", "edit"),
    [
        (kinds.CLIQUE, "app-0-w", {"minAvailable": 1}),
        (kinds.SERVICE, "app-0", {"selector": {"a": "b"}}),
        (kinds.HPA, "app-0-w", {"maxReplicas": 99}),
    ],
    ids=["clique", "service", "autoscaler"],
)
@pytest.mark.parametrize("relabelling", [{}, {labels.SET_REPLICA: "x"}], ids=["spec", "label too"])
def test_edits_to_what_grove_owns_are_undone_and_others_stay(kind, name, edit, relabelling):
    sim, _ = running(pcs(clique("w", 2, autoScalingConfig={"maxReplicas": 3})))
    before = sim.get(kind, name)

    sim.patch(kind, name, {"metadata": {"labels": {"team": "ml"} | relabelling}, "spec": edit})

    after = sim.settle().get(kind, name)
    assert after.spec == before.spec
    assert after.metadata.labels == {**before.metadata.labels, "team": "ml"}


@pytest.mark.parametrize(
    ("kind", "name", "field", "wrong", "right"),
    [
        (kinds.GANG, "app-0", "phase", "Pending", "Running"),
        (kinds.SET, "app", "availableReplicas", 0, 1),
        (kinds.GROUP, "app-0-g", "availableReplicas", 0, 1),
        (kinds.CLIQUE, "app-0-g-0-w", "readyReplicas", 0, 1),
    ],
    ids=["gang", "set", "group", "clique"],
)
def test_a_status_that_something_else_wrote_is_put_right(kind, name, field, wrong, right):
    """A write of the operator's own that lands after it has timed out looks the same."""
    sim, _ = running(pcs(clique("w"), groups=[group("g", "w")]))

    sim.patch(kind, name, {"status": {field: wrong}}).settle()

    assert sim.manifest(kind, name)["status"][field] == right


def test_changes_made_while_the_operator_is_down_are_caught_up_with():
    sim, before = running(pcs(clique("w", 3, minAvailable=1), replicas=3))

    sim.scale(kinds.SET, "app", 1).scale(kinds.CLIQUE, "app-0-w", 2)
    sim.lose(*(f"app-{replica}-w-{index}" for replica in range(3) for index in (0, 2)))
    sim.restart().settle()

    assert list(sim.pods()) == ["app-0-w-0", "app-0-w-1"]
    assert sim.uids()["app-0-w-1"] == before["app-0-w-1"]
    assert sim.names(kinds.GANG) == sim.names(kinds.SERVICE) == ["app-0"]
    assert sim.says("Progressing") == COMPLETE
