"""A member's `replicas` and `minAvailable` are part of the revision, and roll whole instances."""

import pytest

from grove.api import kinds, labels
from grove.insight import history
from grove.insight.undo import undo_patch
from grove.plan.core.defaults import with_defaults
from grove.plan.core.writes import annotating, merged
from tests.support.manifests import instances
from tests.support.simulation import Simulation
from tests.support.views import view


def shaped(workers, minimum=None, count=3, **fields):
    manifest = instances(count, workers, **fields)
    if minimum:
        manifest["spec"]["template"]["cliques"][1]["spec"]["minAvailable"] = minimum
    return manifest


def sizes(sim, replica=0):
    """For each instance that has pods, their number, once all of them are told that number."""
    found = []
    for index in range(9):
        if pods := sim.pods(f"app-{replica}-g-{index}-"):
            told = {sim.variables(name)["GROVE_PCSG_TEMPLATE_NUM_PODS"] for name in pods}
            assert told == {str(len(pods))}
            found.append(len(pods))
    return found


def whole(sim):
    """How many instances have as many ready pods as those pods expect."""
    count = 0
    for index in range(3):
        ready = [name for name, pod in sim.pods(f"app-0-g-{index}-").items() if pod.ready]
        told = {sim.variables(name)["GROVE_PCSG_TEMPLATE_NUM_PODS"] for name in ready}
        count += told == {str(len(ready))}
    return count


def undo(sim):
    snapshot, stored = sim.snapshot(), sim.manifest(kinds.SET, "app")
    patch = undo_patch(snapshot, stored, history.previous(snapshot))
    return sim.apply({"spec": merged(stored["spec"], patch)})


@pytest.mark.parametrize(("before", "after"), [(3, 1), (1, 3), (0, 2), (2, 0)])
def test_resizing_replaces_one_whole_instance_at_a_time(before, after):
    sim, serving = Simulation(shaped(before)).settle(), []
    uids = sim.uids()
    sim.after_write = lambda _: serving.append(whole(sim))

    sim.apply(shaped(after)).settle()

    assert min(serving) == 2
    assert sizes(sim) == [1 + after] * 3
    assert sim.replaced_since(uids) == list(uids)
    assert sim.progress().startswith("Complete")


def test_the_gang_needs_every_rank_of_the_new_shape():
    sim = Simulation(shaped(1)).settle().apply(shaped(3)).settle()

    assert [g.min_replicas for g in sim.get(kinds.GANG, "app-0").spec.podgroups] == [1, 3]


def test_changing_a_members_minimum_rolls_its_instances():
    sim = Simulation(shaped(3, 1)).settle()
    sim.starts = lambda pod: False

    sim.apply(shaped(3, 2)).settle()

    workers = (sim.get(kinds.CLIQUE, f"app-0-g-{index}-w") for index in range(3))
    assert [clique.spec.min_available for clique in workers] == [2, 1, 1]


def test_a_paused_set_heals_and_scales_in_its_old_shape():
    sim = Simulation(shaped(3)).settle()
    uids = sim.uids()

    sim.apply(shaped(1, strategy={"paused": True})).settle()
    assert sim.uids() == uids

    sim.lose("app-0-g-0-l-0", "app-0-g-1-w-2").scale(kinds.GROUP, "app-0-g", 4).settle()
    assert sizes(sim) == [4] * 4


def test_replicas_below_the_partition_keep_their_shape():
    sim = Simulation(shaped(3, replicas=2)).settle()

    sim.apply(shaped(1, replicas=2, strategy={"partition": 1})).settle()

    assert (sizes(sim, 0), sizes(sim, 1)) == ([4] * 3, [2] * 3)


def test_undo_returns_to_the_old_shape_with_the_old_pods():
    sim = Simulation(shaped(3)).settle().apply(shaped(1, tag="2")).settle()

    undo(sim).settle()

    assert (sizes(sim), set(sim.tags())) == ([4] * 3, {"1"})


def test_undo_takes_back_a_minimum_that_was_added():
    sim = Simulation(shaped(3)).settle().apply(shaped(3, 1)).settle()

    undo(sim).settle()

    assert sim.get(kinds.CLIQUE, "app-0-g-2-w").spec.min_available == 3


def test_under_on_delete_an_instance_changes_shape_whole_when_it_loses_a_pod():
    sim = Simulation(shaped(3, strategy="OnDelete")).settle()
    uids = sim.uids()
    assert sim.apply(shaped(1, tag="2", strategy="OnDelete")).settle().uids() == uids

    sim.lose("app-0-g-1-w-0").settle(without="members").settle()

    assert sizes(sim) == [4, 2, 4]
    assert sim.tags("app-0-g-1-") == ["2", "2"]


def test_an_instance_that_lacks_a_rank_is_not_available():
    sim = Simulation(shaped(5, count=1))
    sim.fits = lambda pod: pod.index < 3

    assert sim.settle().says("Available")[0] == "False"
    assert sim.apply(shaped(3, count=1)).settle().says("Available")[0] == "True"


@pytest.mark.parametrize("version", ["v1alpha1", "v1beta1"])
def test_an_omitted_minimum_of_a_member_follows_its_size_and_a_stored_one_stays(version):
    def quorum(manifest, before=None):
        previous = before and with_defaults(view(before).spec.template, None, version)
        return with_defaults(view(manifest).spec.template, previous, version).cliques[1].spec.quorum

    assert quorum(shaped(5)) == 5
    assert quorum(shaped(7), before=shaped(5)) == 7
    assert quorum(shaped(5), before=shaped(5, 1)) == 1
    assert quorum(shaped(7), before=shaped(5, 5)) == 7


def test_a_hash_that_stood_for_two_shapes_is_not_taken_for_the_older():
    sim = Simulation(shaped(3)).settle()
    first = sim.manifest(kinds.REVISION, "app-rev-1")["data"]
    sim.apply(shaped(1)).settle()
    # An earlier release kept the hashes when only a size changed.
    hashes = sim.manifest(kinds.REVISION, "app-rev-2")["data"]["podTemplateHashes"]
    assert hashes != first["podTemplateHashes"]
    sim.patch(kinds.REVISION, "app-rev-1", {"data": {"podTemplateHashes": hashes}})

    sim.restart().apply(shaped(3)).settle()

    assert sizes(sim) == [4] * 3


def test_a_member_that_was_scaled_directly_keeps_its_size_through_an_update():
    sim = Simulation(shaped(2)).settle().scale(kinds.CLIQUE, "app-0-g-0-w", 3).settle()

    sim.apply(shaped(2, tag="2")).settle()

    ranks = [pod.metadata.labels[labels.GROUP_POD_INDEX] for pod in sim.pods("app-0-g-0").values()]
    assert ranks == ["0", "1", "2", "3"]


def test_members_that_an_earlier_release_resized_in_place_follow_a_revert():
    sim = Simulation(shaped(2)).settle().apply(shaped(3, tag="2", strategy={"paused": True}))
    resized = annotating({labels.TEMPLATE_REPLICAS: "3"}) | {"spec": {"replicas": 3}}
    for index in range(3):
        sim.settle().patch(kinds.CLIQUE, f"app-0-g-{index}-w", resized)
    assert len(sim.settle().pods()) == 12

    assert sizes(sim.apply(shaped(2)).settle()) == [3] * 3


def until_an_instance_is_due_for_replacement(sim):
    def is_due():
        leader = sim.get(kinds.CLIQUE, "app-0-g-0-l")
        return labels.UPDATE_INCARNATION in leader.metadata.annotations

    while not is_due():
        assert sim.round(without=("members",))


def test_an_edit_between_the_writes_to_two_members_leaves_them_one_shape():
    sim = Simulation(shaped(2, count=1)).settle()
    until_an_instance_is_due_for_replacement(sim.apply(shaped(3, count=1)))
    (instance,) = sim.harness.queues["podcliquescalinggroup-replica"].due(sim.now)
    sim.harness.run("members", instance, limit=1)
    written = [labels.INCARNATION in each.metadata.annotations for each in sim.all(kinds.CLIQUE)]
    assert sorted(written) == [False, True]

    sim.apply(shaped(1, count=1)).settle(without=("rollout",))

    assert sizes(sim) == [4]
    assert sizes(sim.settle()) == [2]


def test_a_member_that_is_lost_as_its_instance_is_replaced_comes_back_in_the_new_shape():
    sim = Simulation(shaped(2, count=1)).settle()
    until_an_instance_is_due_for_replacement(sim.apply(shaped(3, count=1)))

    sim.remove(kinds.CLIQUE, "app-0-g-0-w").settle(without=("rollout",))

    assert sizes(sim) == [4]
