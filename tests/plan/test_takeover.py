"""Adopting what Go Grove was running."""

import pytest

from grove.api import kinds, labels
from grove.plan.core.writes import Delete
from grove.plan.model import revisions
from grove.plan.workload import takeover
from tests.support.go_grove import GENERATION, Leftovers, as_stored, as_written, owned_by
from tests.support.simulation import Simulation

EITHER_NAMING = pytest.mark.parametrize("epochs", [False, True], ids=["stable", "epochs"])
UNSURE = {"status": {"currentGenerationHash": GENERATION}}
"""Go Grove has not confirmed the present spec."""


def take_over(leftovers, pcs=None):
    sim = Simulation(pcs or as_stored())
    for kind, manifest, owner in leftovers.objects:
        sim.add(kind, owned_by(manifest, *owner, sim.get(*owner).metadata.uid))
    for hostname in sim.pods():
        sim.heal(hostname)
    before = sim.uids()
    # A set that has run but has no observed generation is taken for one from a backup, at first.
    return sim.wait(5).settle(), before


def relabel(leftovers, key, value, *names):
    for name in names:
        leftovers.find(name)["metadata"]["labels"][key] = value


def gang_names(sim):
    return sorted(gang.metadata.name for gang in sim.all(kinds.GANG))


@EITHER_NAMING
@pytest.mark.parametrize("status", [{}, UNSURE], ids=["confirmed", "unconfirmed"])
def test_nothing_is_deleted_or_renamed_and_no_update_starts(epochs, status):
    leftovers = Leftovers(epochs=epochs)

    sim, before = take_over(leftovers, as_stored() | status)

    assert sim.uids() == before
    assert not [write for write in sim.writes if isinstance(write, Delete)]
    assert gang_names(sim) == sorted(leftovers.gangs)
    assert sim.says("Progressing") == ("True", "Complete")
    assert (sim.pcs.status.current_generation_hash, sim.pcs.status.update_progress) == (
        GENERATION,
        None,
    )


@EITHER_NAMING
def test_the_next_edit_rolls_only_what_it_changes_within_the_adopted_gangs(epochs):
    leftovers = Leftovers(epochs=epochs)
    sim, before = take_over(leftovers)

    assert sim.apply(as_written()).settle().uids() == before
    assert sim.apply(as_written(worker="m:2")).settle().replaced_since(before) == list(
        sim.pods("app-0-g")
    )
    assert gang_names(sim) == sorted(leftovers.gangs)
    assert {pod.metadata.labels[labels.GANG] for pod in sim.pods().values()} == set(leftovers.gangs)


def test_a_hole_stays_until_the_pod_beyond_it_is_replaced():
    sim, _ = take_over(Leftovers())

    assert list(sim.lose("app-0-web-2").settle().pods("app-0-web")) == [
        "app-0-web-0",
        "app-0-web-1",
    ]


@pytest.mark.parametrize("status", [{}, UNSURE], ids=["confirmed", "unconfirmed"])
def test_several_hashes_for_one_template_are_all_current(status):
    leftovers = Leftovers()
    relabel(leftovers, labels.TEMPLATE_HASH, "older", "app-0-g-1-worker", "app-0-g-1-worker-go0")

    sim, before = take_over(leftovers, as_stored() | status)

    assert sim.uids() == before
    edited = sim.apply(as_written(web="m:2", revisionHistoryLimit=0)).settle()
    assert edited.replaced_since(before) == ["app-0-web-0", "app-0-web-2"]


def test_a_revision_stays_while_a_pod_runs_it_under_an_alias():
    leftovers = Leftovers()
    relabel(leftovers, labels.TEMPLATE_HASH, "older", "app-0-g-1-worker", "app-0-g-1-worker-go0")
    sim, _ = take_over(leftovers)
    sim.apply(as_written(worker="m:2", updateStrategy={"type": "OnDelete"})).settle()
    history = revisions.history_of(sim.pcs.metadata, sim.all(kinds.REVISION))

    assert revisions.prune(history, {"older"}.__contains__, 0) == []
    assert len(revisions.prune(history, set().__contains__, 0)) == 1


def test_claims_that_go_grove_added_to_a_clique_are_no_difference():
    leftovers = Leftovers()
    pod_spec = leftovers.find("app-0-web")["spec"]["podSpec"]
    pod_spec["resourceClaims"] = [{"name": "shared", "resourceClaimName": "c"}]
    pod_spec["containers"][0]["resources"] = {"claims": [{"name": "shared"}]}

    sim, before = take_over(leftovers, as_stored() | UNSURE)

    assert sim.uids() == before


def test_a_pod_is_outdated_only_if_its_cliques_label_says_so():
    leftovers = Leftovers()
    relabel(leftovers, labels.TEMPLATE_HASH, "older", "app-0-web-go0")

    sim, before = take_over(leftovers)

    assert sim.replaced_since(before) == ["app-0-web-0"]


@pytest.mark.parametrize("paused", [False, True])
def test_an_edit_that_go_grove_had_not_carried_out_is_rolled_unless_paused(paused):
    edited = as_stored(worker="m:2", updateStrategy={"paused": paused}) | UNSURE

    sim, before = take_over(Leftovers(), edited)

    assert sim.replaced_since(before) == ([] if paused else list(sim.pods("app-0-g")))
    replaced = sim.lose("app-0-g-1-worker-0").settle().pods()["app-0-g-1-worker-0"]
    assert sim.image_of(replaced) == ("m:1" if paused else "m:2")
    assert replaced.metadata.labels["role"] == "worker"


def test_pods_in_a_second_anchor_join_the_first_and_keep_running():
    leftovers = Leftovers(epochs=True)
    relabel(leftovers, labels.GANG, "app-0-1800", "app-0-web-go2")
    kind, anchor, owner = next(each for each in leftovers.objects if each[0] == kinds.GANG)
    leftovers.objects.append(
        (kind, anchor | {"metadata": anchor["metadata"] | {"name": "app-0-1800"}}, owner)
    )

    sim, before = take_over(leftovers)

    assert sim.uids() == before
    assert gang_names(sim) == sorted(leftovers.gangs)
    assert len(sim.get(kinds.GANG, "app-0-1600").spec.podgroups[0].pod_references) == 2


def test_losing_the_revisions_later_neither_rolls_nor_hides_what_is_outdated():
    sim, before = take_over(Leftovers(epochs=True))
    sim.apply(as_written(worker="m:2", updateStrategy={"partition": 1})).settle()
    names = gang_names(sim)
    for revision in sim.all(kinds.REVISION):
        sim.remove(kinds.REVISION, revision.metadata.name)

    assert sim.settle().uids() == before
    assert gang_names(sim) == names
    assert sim.apply(as_written(worker="m:2")).settle().replaced_since(before) == list(
        sim.pods("app-0-g")
    )


@pytest.mark.parametrize(
    ("status", "replaced"), [({}, 0), (UNSURE, 2)], ids=["confirmed", "unconfirmed"]
)
@pytest.mark.parametrize("part", ["spec", "labels"])
def test_a_difference_counts_only_if_go_grove_has_not_vouched_for_the_spec(part, status, replaced):
    leftovers = Leftovers()
    if part == "spec":
        leftovers.find("app-0-web")["spec"]["podSpec"]["hostIPC"] = True
    else:
        relabel(leftovers, "role", "earlier", "app-0-web")

    sim, before = take_over(leftovers, as_stored() | status)

    assert len(sim.replaced_since(before)) == replaced


def test_scaling_adopted_pods_in_keeps_those_that_serve():
    sim, _ = take_over(Leftovers())
    sim.scale(kinds.CLIQUE, "app-0-web", 3).settle()

    sim.lose("app-0-web-0").scale(kinds.CLIQUE, "app-0-web", 2).settle()

    assert list(sim.pods("app-0-web")) == ["app-0-web-1", "app-0-web-2"]


def test_a_pod_that_is_labelled_for_a_scaled_gang_joins_its_cliques():
    leftovers = Leftovers()
    relabel(leftovers, labels.BASE_GANG, "app-0", "app-0-g-0-leader-go0")

    sim, _ = take_over(leftovers)

    assert sim.says("Ready", kinds.GANG, "app-0")[0] == "True"


def test_gangs_whose_names_do_not_fit_into_the_revision_get_the_usual_ones(monkeypatch):
    monkeypatch.setattr(takeover, "MOST_ADOPTED_NAMES", 2)

    sim, before = take_over(Leftovers(epochs=True))

    assert sim.uids() == before
    assert gang_names(sim) == ["app-0-1600", "app-0-1700-g-1", "app-0-g-1"]
