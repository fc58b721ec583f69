"""Writes that are refused: by a quota, by a policy, or because a name is taken."""

import pytest

from grove.api import kinds, labels
from grove.offline.driver import Refusal
from grove.plan.core.writes import Delete
from tests.support.manifests import EACH, claim_template, clique, group, pcs, sharing
from tests.support.quota import BACKOFF, Quota
from tests.support.simulation import Simulation

COMPLETE = "True", "Complete"


def limited(manifest, pods):
    sim = Simulation(manifest)
    quota = Quota(sim, pods)
    return sim.settle(), quota


def wide(count):
    return pcs(clique("w"), replicas=count)


def tall(count):
    return pcs(clique("w"), groups=[group("g", "w", replicas=count)])


def instances():
    groups = [group("g", "leader", "worker", replicas=3)]
    return pcs(clique("leader"), clique("worker", 3), groups=groups)


# Quotas.


def test_a_refused_pod_shows_in_the_sets_status():
    sim, _ = limited(pcs(clique("w", 3), groups=[group("g", "w")]), pods=2)

    (error,) = sim.pcs.status.last_errors
    assert sim.says("Progressing") == ("False", "WriteFailed")
    assert error.code == "ERR_CREATE_POD"
    assert 'pods "app-0-g-0-w-*" is forbidden: exceeded quota' in error.description
    assert [pod.gated for pod in sim.pods().values()] == [True, True]


def test_scaled_gangs_ask_for_no_pod_while_the_base_gang_is_short():
    sim, quota = limited(instances(), pods=3)

    sim.wait(BACKOFF).settle()

    assert len(sim.pods("app-0-g-0")) == 3
    assert set(quota.refused) == {"app-0-g-0-worker"}
    assert sim.progress(kinds.CLIQUE, "app-0-g-1-leader").startswith("WaitingForGang")


def test_a_tight_quota_goes_to_the_base_gang_first():
    sim = Simulation(instances())
    Quota(sim, pods=5)

    sim.settle(without="clique app-0-g-0")  # The cliques of the scaled gangs have the first go.
    sim.settle()

    assert sim.says("Available")[0] == "True"
    assert sim.says("Progressing") == ("False", "WriteFailed")
    assert "exceeded quota" in sim.progress()


def test_claims_are_made_only_a_little_ahead_of_their_pods():
    worker = clique("w", 10_000, minAvailable=10_000) | sharing(("gpu", EACH))

    sim, _ = limited(pcs(worker, resourceClaimTemplates=[claim_template("gpu")]), pods=3)

    assert "exceeded quota" in sim.progress()
    assert sim.names(kinds.CLAIM) == sorted(f"app-0-w-{index}-gpu" for index in range(34))


# Slow start.


@pytest.mark.parametrize("build", [wide, tall])
def test_few_replicas_are_begun_while_pods_are_refused(build):
    sim, _ = limited(build(150_000), pods=0)

    assert "exceeded quota" in sim.progress()
    assert len(sim.all(kinds.CLIQUE)) == 32


@pytest.mark.parametrize("build", [wide, tall])
def test_the_other_replicas_follow_once_the_quota_is_raised(build):
    sim, quota = limited(build(36), pods=0)

    quota.pods = 36

    assert sim.wait(BACKOFF).settle().says("Progressing") == COMPLETE
    assert len(sim.pods()) == 36


# A refusal stands until there is a reason to ask again.


def test_a_refused_pod_is_asked_for_again_only_after_the_backoff():
    sim, quota = limited(wide(1), pods=0)
    quota.pods = 1

    sim.patch(kinds.CLIQUE, "app-0-w", {"metadata": {"labels": {"touched": "yes"}}}).settle()

    assert sim.pods() == {}
    assert sim.wait(BACKOFF).settle().says("Progressing") == COMPLETE
    assert sim.pcs.status.last_errors == []


def test_a_retry_that_is_refused_again_writes_nothing():
    sim, quota = limited(wide(1), pods=0)
    attempts, changes = len(quota.refused), sim.changes

    sim.wait(BACKOFF).settle()

    assert (len(quota.refused), sim.changes) == (attempts + 1, changes)


def test_a_refusal_stands_across_a_restart_and_is_still_retried():
    sim, quota = limited(wide(3), pods=0)
    quota.pods = 3

    assert sim.restart().settle().pods() == {}
    assert sim.says("Progressing") == ("False", "WriteFailed")
    assert sim.wait(BACKOFF).settle().says("Progressing") == COMPLETE


def test_a_lost_pod_is_replaced_at_once_despite_a_refusal():
    sim, _ = limited(pcs(clique("w", 3, minAvailable=1)), pods=2)

    assert list(sim.lose("app-0-w-0").settle().pods()) == ["app-0-w-0", "app-0-w-1"]


def test_an_edit_of_the_clique_ends_a_refusal():
    sim, quota = limited(pcs(clique("w", minAvailable=1)), pods=0)
    quota.pods = 2

    assert len(sim.scale(kinds.CLIQUE, "app-0-w", 2).settle().pods()) == 2


def test_an_edit_whose_revision_is_refused_is_not_reported_as_observed():
    sim = Simulation(pcs(clique("w", image="m:1"))).settle()
    sim.refuse(lambda kind, _: kind == kinds.REVISION)

    sim.apply(pcs(clique("w", image="m:2"))).settle()

    assert sim.progress().startswith("WriteFailed")
    assert (sim.pcs.status.observed_generation, sim.tags()) == (1, ["1"])
    sim.admit = lambda write: write
    assert sim.wait(BACKOFF).settle().says("Progressing") == COMPLETE
    assert (sim.pcs.status.observed_generation, sim.tags()) == (2, ["2"])


# Names that are taken.


def test_a_foreign_service_is_reported_and_left_alone():
    sim = Simulation(wide(1)).add(kinds.SERVICE, {"metadata": {"name": "app-0"}, "spec": {}})
    foreign = sim.manifest(kinds.SERVICE, "app-0")

    sim.settle()

    assert sim.says("Progressing") == ("False", "WriteFailed")
    assert "Service app-0: one of that name exists and is not Grove's" in sim.progress()
    assert sim.manifest(kinds.SERVICE, "app-0") == foreign
    assert sim.pods()["app-0-w-0"].ready
    assert sim.delete(kinds.SERVICE, "app-0").wait(BACKOFF).settle().says("Progressing") == COMPLETE


def test_two_sets_that_generate_one_name_do_not_fight():
    first = Simulation(pcs(clique("0-w"), name="a")).settle()
    contested = first.manifest(kinds.CLIQUE, "a-0-0-w")

    second = Simulation(pcs(clique("w"), clique("x"), name="a-0"), harness=first.harness)
    second.settle().wait(BACKOFF).settle()

    assert second.says("Progressing") == ("False", "WriteFailed")
    assert "belongs to PodCliqueSet a;" in second.progress()
    assert first.manifest(kinds.CLIQUE, "a-0-0-w") == contested
    assert (first.names(kinds.CLIQUE), second.names(kinds.CLIQUE)) == (["a-0-0-w"], ["a-0-0-x"])


def test_a_foreign_revision_with_the_next_name_is_skipped():
    sim = Simulation(pcs(clique("w", image="m:1"))).settle()
    metadata = {"name": "app-rev-2", "labels": {labels.PART_OF: "other"}}
    sim.add(kinds.REVISION, sim.manifest(kinds.REVISION, "app-rev-1") | {"metadata": metadata})
    foreign = sim.manifest(kinds.REVISION, "app-rev-2")

    sim.apply(pcs(clique("w", image="m:2"))).settle()

    assert (sim.tags(), sim.names(kinds.REVISION)) == (["2"], ["app-rev-1", "app-rev-3"])
    assert sim.manifest(kinds.REVISION, "app-rev-2") == foreign


def test_a_pod_whose_rank_has_moved_gets_no_successor_while_its_deletion_is_refused():
    sim = Simulation(pcs(clique("l"), clique("w"), groups=[group("g", "l", "w")])).settle()
    old = sim.uids()["app-0-g-0-w-0"]

    def protect(write):
        if isinstance(write, Delete) and write.target.uid == old:
            raise Refusal("a policy protects it")
        return write

    sim.admit = protect
    sim.scale(kinds.CLIQUE, "app-0-g-0-l", 2).settle()
    assert sim.uids()["app-0-g-0-w-0"] == old

    sim.admit = lambda write: write
    assert sim.wait(BACKOFF).settle().uids()["app-0-g-0-w-0"] != old
