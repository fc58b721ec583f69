"""Adopting objects that have no owner: orphans, and those restored from a backup."""

import pytest

from grove.api import kinds, labels
from grove.insight import history
from grove.insight.undo import undo_patch
from grove.plan.core.writes import Delete
from tests.support.manifests import clique, group, pcs
from tests.support.namespace import GENERATED
from tests.support.simulation import Simulation

QUIET = 5
"""Seconds for which a restored set waits for more of its objects."""


def served(tag="good", *, paused=False):
    return pcs(
        clique("router", 3, minAvailable=1, image=f"m:{tag}"),
        clique("leader"),
        clique("worker", image=f"m:{tag}"),
        groups=[group("g", "leader", "worker", replicas=2, recoveryPolicy="RecreateOnPodFailure")],
        strategy={"paused": paused},
    )


def scale_both(sim, replicas):
    sim.scale(kinds.CLIQUE, "app-0-router", replicas)
    return sim.scale(kinds.GROUP, "app-0-g", replicas).settle()


# Orphans.


def delete_and_orphan(sim, kind, name):
    """Does what the garbage collector does for `kubectl delete --cascade=orphan`."""
    sim.patch(kind, name, {"metadata": {"finalizers": ["orphan"]}}).delete(kind, name).settle()
    orphans = list(children_of(sim, kind, name))
    for child in orphans:
        sim.patch(*child, {"metadata": {"ownerReferences": None}})
    sim.settle().remove(kind, name)
    return orphans


def children_of(sim, kind, name):
    owner = sim.get(kind, name).metadata
    for child_kind in GENERATED:
        for child in sim.all(child_kind):
            if child.metadata.controlled_by(owner):
                yield child_kind, child.metadata.name


@pytest.mark.parametrize(
    ("kind", "name"),
    [
        (kinds.CLIQUE, "app-0-router"),
        (kinds.CLIQUE, "app-0-g-0-leader"),
        (kinds.CLIQUE, "app-0-g-0-worker"),
        (kinds.GROUP, "app-0-g"),
    ],
    ids=lambda value: getattr(value, "kind", value),
)
def test_a_clique_or_group_returns_and_adopts_its_orphans(kind, name):
    sim = Simulation(served()).settle()
    before = sim.uids()

    orphans = delete_and_orphan(sim, kind, name)

    assert set(children_of(sim.settle(), kind, name)) == set(orphans)
    assert sim.uids() == before
    assert sim.progress().startswith("Complete")


def test_a_recreated_set_adopts_its_orphans():
    sim = Simulation(served()).settle()
    before = sim.uids()
    orphans = delete_and_orphan(sim, kinds.SET, "app")

    sim.settle().add(kinds.SET, served()).settle()

    assert set(children_of(sim, kinds.SET, "app")) == set(orphans)
    assert sim.uids() == before
    assert sim.progress().startswith("Complete")


def test_a_set_that_left_orphans_can_come_back_with_another_clique():
    sim = Simulation(pcs(clique("a"))).settle()
    before = sim.uids()
    delete_and_orphan(sim, kinds.SET, "app")

    sim.settle().add(kinds.SET, pcs(clique("a"), clique("b"))).settle()

    assert before.items() < sim.uids().items()
    assert sim.progress().startswith("Complete")


def test_a_recreated_set_adopts_nothing_that_awaits_the_garbage_collector():
    sim = Simulation(served()).settle()
    before = sim.uids()

    sim.remove(kinds.SET, "app").add(kinds.SET, served()).settle()

    assert sim.replaced_since(before) == list(before) == list(sim.pods())
    assert sim.progress().startswith("Complete")


# Backups.


def from_backup(manifest):
    """A backup leaves out UIDs, owners and statuses."""
    kept = manifest["metadata"].keys() & {"name", "labels", "annotations", "finalizers"}
    metadata = {key: manifest["metadata"][key] for key in kept}
    return {key: part for key, part in manifest.items() if key != "status"} | {"metadata": metadata}


def restore(source, *, set_first=False):
    """Returns another cluster, to which one kind came after another while its operator ran."""
    the_set = from_backup(source.manifest(kinds.SET, "app"))
    target = Simulation(the_set)
    if not set_first:
        target.remove(kinds.SET, "app")
    for kind in GENERATED if set_first else reversed(GENERATED):
        target.settle().wait(QUIET - 1 if source.all(kind) else 0)
        for name in source.names(kind):
            target.add(kind, from_backup(source.manifest(kind, name)))
    if not set_first:
        target.settle().add(kinds.SET, the_set)
    pods = target.uids()

    target.settle().wait(QUIET).settle()

    assert target.names(kinds.POD) == source.names(kinds.POD)
    assert target.uids() == pods
    return target


@pytest.mark.parametrize("set_first", [False, True], ids=["set last", "set first"])
def test_a_restored_set_keeps_its_pods_counts_and_history(set_first):
    source = scale_both(Simulation(served("old")).settle().apply(served()).settle(), 4)
    assert sum(labels.ROSTER in c.metadata.annotations for c in source.all(kinds.CLIQUE)) == 4

    sim = restore(source, set_first=set_first)

    assert sim.progress().startswith("Complete")
    assert len(sim.pods()) == 12
    assert [write for write in sim.writes if isinstance(write, Delete)] == []
    assert sorted(revision.revision for revision in sim.snapshot().history) == [1, 2]


@pytest.fixture
def restored_mid_update():
    source = Simulation(served()).settle().apply(served("broken")).settle()
    source.apply(served("broken", paused=True)).settle()
    assert source.says("UpdateInProgress") == ("True", "Paused")
    return restore(source)


def test_a_restored_update_stays_paused(restored_mid_update):
    sim, before = restored_mid_update, restored_mid_update.uids()
    assert sim.progress().startswith("PodsFailing")

    tags = scale_both(sim, 4).tags()

    assert (tags.count("good"), tags.count("broken")) == (6, 2)
    assert sim.replaced_since(before) == []


def test_a_restored_update_can_be_undone(restored_mid_update):
    sim = scale_both(restored_mid_update, 4)
    snapshot = sim.snapshot()

    spec = undo_patch(snapshot, sim.manifest(kinds.SET, "app"), history.previous(snapshot))
    sim.patch(kinds.SET, "app", {"spec": spec})
    tags = (
        sim.patch(kinds.SET, "app", {"spec": {"updateStrategy": {"paused": False}}}).settle().tags()
    )

    assert (tags.count("good"), tags.count("broken")) == (8, 0)


def test_a_restored_pause_holds_for_a_group_that_was_at_zero():
    def idle(tag, paused):
        groups = [group("g", "worker", replicas=0)]
        return pcs(clique("worker", image=f"m:{tag}"), groups=groups, strategy={"paused": paused})

    sim = restore(Simulation(idle("good", False)).settle().apply(idle("broken", True)).settle())

    assert sim.progress().startswith("Complete")
    assert sim.scale(kinds.GROUP, "app-0-g", 1).settle().tags() == ["good"]


def test_a_restored_set_that_was_held_at_its_limits_keeps_its_pods():
    source = scale_both(Simulation(served()).settle().scale(kinds.SET, "app", 999_999), 999_999)
    for kind, name in (kinds.CLIQUE, "app-0-router"), (kinds.GROUP, "app-0-g"):
        assert source.progress(kind, name).startswith("LimitExceeded")

    sim = restore(source)

    assert sim.progress().startswith("InvalidSpec")
    assert "999999 replicas" in sim.progress()
    assert sim.says("Available")[0] == "True"
    assert all(pod.ready for pod in sim.pods().values())


def restored_without_pods(source):
    """The pods that the restored set creates take their time to start."""
    the_set = from_backup(source.manifest(kinds.SET, "app"))
    sim = Simulation(the_set).remove(kinds.SET, "app")
    sim.starts = lambda pod: False
    for kind in (kinds.REVISION, kinds.GROUP, kinds.CLIQUE):
        for manifest in source.manifests(kind).values():
            sim.add(kind, from_backup(manifest))
    return sim.add(kinds.SET, the_set).settle().wait(QUIET).settle().wait(60).settle()


def test_a_restored_update_that_had_stalled_does_not_spread():
    stalled = Simulation(served()).settle().apply(served("broken")).settle()

    sim = restored_without_pods(stalled)

    assert sim.tags().count("broken") == stalled.tags().count("broken") == 2


def test_a_restored_set_whose_replicas_were_removed_keeps_its_size():
    source = Simulation(pcs(clique("w"), replicas=2)).settle()
    source.patch(kinds.SET, "app", {"spec": {"replicas": None}}).settle()

    assert list(restored_without_pods(source).pods()) == ["app-0-w-0", "app-1-w-0"]
