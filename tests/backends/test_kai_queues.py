"""What follows from a gang's queue on KAI: whether it is preemptible, and its claims' label."""

import pytest

from grove.api import kinds, labels
from grove.backends.kai.objects import POD_GROUP, QUEUE, QUEUE_KEY
from tests.support.gang_schedulers import KAI_V14, Kai, on_kai_with
from tests.support.manifests import (
    ALL,
    EACH,
    EVERY_SCHEDULER,
    claim_template,
    clique,
    group,
    on_kai,
    pcs,
    pod_spec,
    sharing,
)
from tests.support.simulation import Simulation
from tests.support.views import environment, verdict, view

BASE, SCALED = "app-0-2a97516c", "app-0-g-0-2a97516c"
TEMPLATES = {"resourceClaimTemplates": [claim_template("gpus")]}


def cluster(quota, of_parent=-1, others=()):
    def queue(name, amount, **spec):
        spec["resources"] = {each: {"quota": amount} for each in ("gpu", "cpu", "memory")}
        return view({"kind": "Queue", "metadata": {"name": name}, "spec": spec})

    queues = queue("default-queue", quota, parentQueue="root"), queue("root", of_parent)
    queues += tuple(queue(name, 0, parentQueue="root") for name in others)
    objects = {QUEUE: {each.metadata.name: each for each in queues}}
    return environment(EVERY_SCHEDULER, served=frozenset({POD_GROUP, QUEUE}), objects=objects)


def two_instances(quota=None, tag="1", fields=None, **template):
    own = group("g", "w", replicas=2) | (fields or {})
    sim = on_kai_with(clique("w", 2, image=f"m:{tag}"), groups=[own], **template)
    sim.quota = quota
    return sim.rest()


@pytest.mark.parametrize(("quota", "protected"), [(4, [BASE, SCALED]), (3, [BASE]), (0, [])])
def test_all_gangs_run_and_those_within_the_quota_are_non_preemptible(quota, protected):
    sim = two_instances(quota)

    assert (sim.waiting(), sim.non_preemptible()) == ([], protected)
    assert sim.restart().lose("app-0-g-1-w-0").rest().non_preemptible() == protected


def test_a_gang_that_is_made_anew_asks_for_quota_again():
    sim = two_instances(quota=2)
    sim.quota = 4

    sim.lose("app-0-g-1-w-0", "app-0-g-1-w-1").rest()

    assert sim.non_preemptible() == [BASE, SCALED]


def test_a_clique_that_outgrows_the_quota_while_it_waits_apart_makes_its_gang_preemptible():
    sim = on_kai_with(clique("web", 4), clique("w", 2))
    sim.quota = 6
    sim.rest().room = {"app-0-web": 3, "app-0-w": 1}
    sim.lose("app-0-web-3", "app-0-w-1").rest()
    assert sim.non_preemptible() == [BASE, f"{BASE}.w"]

    sim.room["app-0-w"] = 4
    sim.scale(kinds.CLIQUE, "app-0-w", 4).rest()

    assert (sim.waiting(), sim.non_preemptible()) == (["app-0-web-3"], [])


@pytest.mark.parametrize(
    "choice",
    [
        {"priorityClassName": "train"},
        {"labels": {"priorityClassName": "train"}},
        {"labels": {"kai.scheduler/preemptibility": "preemptible"}},
        {"fields": KAI_V14},
    ],
    ids=["a class", "a class as a label", "a preemptibility", "an old KAI"],
)
def test_a_set_that_makes_a_choice_or_a_kai_without_the_field_gets_no_default(choice):
    assert on_kai_with(clique("w"), **choice).rest().non_preemptible() == []


def test_nor_does_a_set_whose_pods_have_a_priority_class():
    worker = clique("w", podSpec=pod_spec(priorityClassName="train"))

    assert on_kai_with(worker).rest().non_preemptible() == []


def test_a_set_that_asks_to_be_non_preemptible_waits_for_quota():
    sim = two_instances(quota=2, labels={"kai.scheduler/preemptibility": "non-preemptible"})

    assert sim.waiting() == ["app-0-g-1-w-0", "app-0-g-1-w-1"]


@pytest.mark.parametrize(
    ("quotas", "protected"),
    [((-1, -1), [BASE]), ((0, 0), [BASE]), ((8, -1), []), ((-1, 8), [])],
    ids=str,
)
def test_a_running_gang_of_an_earlier_release_is_protected_if_no_quota_applies(quotas, protected):
    sim = Kai(on_kai(clique("w")), cluster(*quotas)).rest()
    before, unrecorded = sim.uids(), {"annotations": {labels.CHOSEN_FIELDS: None}}

    sim.patch(POD_GROUP, BASE, {"metadata": unrecorded, "spec": {"preemptibility": None}})

    assert (sim.restart().rest().non_preemptible(), sim.uids()) == (protected, before)


def in_the_queue_of_kais_chart():
    sim = Kai(on_kai(clique("w", 2)), cluster(0, 0))
    sim.quota = 0
    return sim.rest()


def test_in_the_only_queue_a_gang_without_quota_is_preemptible_only_while_a_pod_waits():
    sim = in_the_queue_of_kais_chart()
    assert (sim.waiting(), sim.non_preemptible()) == ([], [BASE])

    sim.room["app-0-w"] = 1
    assert sim.lose("app-0-w-1").rest().non_preemptible() == []

    sim.room.clear()
    assert (sim.rest().waiting(), sim.non_preemptible()) == ([], [BASE])


def test_it_becomes_preemptible_once_another_queue_could_reclaim_from_it():
    sim = in_the_queue_of_kais_chart()

    sim.environment = cluster(0, 0, others=["other"])

    assert sim.rest().non_preemptible() == []


def test_what_someone_writes_over_the_default_stays():
    sim = Kai(on_kai(clique("w")), cluster(-1)).rest()

    sim.patch(POD_GROUP, BASE, {"spec": {"preemptibility": "preemptible"}})

    assert sim.rest().lose("app-0-w-0").rest().non_preemptible() == []


@pytest.mark.parametrize(("quotas", "queue"), [((0, 8), "default-queue"), ((8, 0), "root")])
def test_a_queue_without_gpu_quota_is_warned_about_when_it_is_chosen(quotas, queue):
    manifest = on_kai(clique("w"))

    (warning,) = verdict(manifest, None, cluster(*quotas)).warnings

    assert warning.message.startswith(f"Queue {queue!r} has no GPU quota, so KAI may evict")
    assert verdict(manifest, manifest, cluster(*quotas)).warnings == []
    assert verdict(manifest, None, cluster(8)).warnings == []


def queues_of_claims(sim):
    return {c.metadata.name: c.metadata.labels.get(QUEUE_KEY) for c in sim.all(kinds.CLAIM)}


def with_claims(scope):
    return two_instances(fields=sharing(("gpus", scope)), **TEMPLATES)


def test_a_shared_claim_is_created_with_its_queue_and_one_that_lacks_it_gets_it():
    sim = with_claims(EACH)
    expected = {f"app-0-g-{index}-gpus": "default-queue" for index in range(2)}
    assert (queues_of_claims(sim), sim.waiting()) == (expected, [])
    assert {type(write).__name__ for write in sim.writes if write.kind == kinds.CLAIM} == {"Create"}

    sim.patch(kinds.CLAIM, "app-0-g-0-gpus", {"metadata": {"labels": {QUEUE_KEY: None}}})

    assert queues_of_claims(sim.restart().rest()) == expected


def test_a_claim_follows_a_pod_group_that_is_moved_while_its_pod_waits():
    sim = with_claims(EACH)
    sim.room["app-0-g-1-w"] = 1
    sim.lose("app-0-g-1-w-0").rest()

    sim.patch(POD_GROUP, SCALED, {"spec": {"queue": "other"}}).rest().room.clear()

    assert (sim.rest().waiting(), list(queues_of_claims(sim).values())) == (
        [],
        ["default-queue", "other"],
    )


def test_gangs_that_share_a_claim_heal_although_their_set_has_changed_its_queue():
    sim = with_claims(ALL)
    sim.patch(kinds.SET, "app", {"metadata": {"labels": {QUEUE_KEY: "other"}}}).rest()
    assert sim.scale(kinds.GROUP, "app-0-g", 3).rest().waiting() == []

    sim.lose("app-0-g-0-w-0", "app-0-g-2-w-0").rest()

    assert sim.waiting() == []
    assert {each.spec["queue"] for each in sim.all(POD_GROUP)} == {"default-queue", "other"}


def test_a_claim_on_another_scheduler_gets_no_queue():
    manifest = pcs(
        clique("w"), metadata={"labels": {QUEUE_KEY: "q"}}, **TEMPLATES, **sharing(("gpus", ALL))
    )

    assert queues_of_claims(Simulation(manifest).settle()) == {"app-all-gpus": None}
