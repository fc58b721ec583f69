"""Each check of the watchman can fail."""

from dataclasses import replace

import pytest

from grove.api import labels
from grove.api.core import Named, Pod, PodCondition, PodSpec, PodStatus
from grove.api.meta import ObjectMeta
from tests.chaos.invariants import Watchman, writes_of_former_leaders
from tests.chaos.leftovers import leftovers
from tests.chaos.stories import Budget, Story

GATES = (Named(labels.GATE),)
MINIMUMS = {"app-0": {"app-0-a": 2, "app-0-b": 1}}


def pod(hostname, uid="", *, gated=False, incarnation=0):
    own = {labels.GANG: "app-0", labels.CLIQUE: f"app-0-{hostname[0]}"}
    annotations = {labels.INCARNATION: str(incarnation)}
    metadata = ObjectMeta(hostname, uid=hostname + uid, labels=own, annotations=annotations)
    return Pod(metadata, PodSpec(hostname=hostname, scheduling_gates=GATES if gated else ()))


def verdict(pods, old, new, **story):
    watchman = Watchman(Story("test", None, None, 0, **story), MINIMUMS, pods)
    watchman.see(old, new)
    return "; ".join(dict.fromkeys(watchman.violations))


def on_release(pods, **story):
    """Of the last one."""
    released = replace(pods[-1], spec=replace(pods[-1].spec, scheduling_gates=()))
    return verdict(pods, pods[-1], released, **story)


RUNNING = [pod("a-0"), pod("a-1"), pod("b-0")]
WAITING = [pod(hostname, gated=True) for hostname in ("a-0", "a-1", "b-0")]


@pytest.mark.parametrize(
    ("pods", "violation"),
    [
        (WAITING, ""),
        ([pod("a-0"), pod("b-0", gated=True)], ""),
        ([pod("removed-0"), pod("b-0", gated=True)], ""),
        (WAITING[1:], "b-0 was released while app-0-a was short"),
        (
            [pod("a-1", "twin", gated=True), *WAITING[1:]],
            "b-0 was released while app-0-a was short",
        ),
        (
            [*RUNNING[:2], pod("b-0", gated=True, incarnation=1)],
            "b-0 was released while app-0-a was short",
        ),
        ([*RUNNING, pod("a-1", "twin", gated=True)], "two ungated live pods have the index of a-1"),
    ],
)
def test_a_release(pods, violation):
    assert on_release(pods) == violation


def test_a_deletion_needs_a_cause_which_does_not_cover_the_successor():
    successor, causeless = pod("a-0", "new"), "a healthy pod of a-0 was deleted without cause"

    assert verdict(RUNNING, RUNNING[0], None) == causeless
    assert verdict(RUNNING, RUNNING[0], None, doomed={"a-0"}) == ""
    assert verdict(RUNNING[1:], successor, None, doomed={"a-0"}) == causeless
    assert verdict(WAITING, WAITING[0], None) == ""


def test_in_a_race_any_pod_on_a_first_template_may_go():
    successor = pod("a-0", "new")
    own = {**successor.metadata.labels, labels.TEMPLATE_HASH: "newer"}
    updated = replace(successor, metadata=replace(successor.metadata, labels=own))

    assert verdict(RUNNING[1:], successor, None, races=True) == ""
    assert verdict(RUNNING[1:], updated, None, races=True).endswith("deleted without cause")


@pytest.mark.parametrize(
    ("is_extra", "serves", "others_serve", "causeless"),
    [
        (True, True, False, ["a-1"]),
        (False, True, False, ["a-0", "a-1"]),
        (True, False, False, ["a-0", "a-1"]),
        (True, True, True, ["a-0", "a-1"]),
    ],
)
def test_in_a_race_a_serving_substitute_may_replace_one_updated_unit_that_is_down(
    is_extra, serves, others_serve, causeless
):
    def made(hostname, own, is_ready):
        plain = pod(hostname, "later")
        status = PodStatus(conditions=(PodCondition("Ready", str(is_ready)),))
        metadata = replace(plain.metadata, labels=plain.metadata.labels | own)
        return replace(plain, metadata=metadata, status=status)

    watchman = Watchman(Story("test", None, None, 0, races=True), MINIMUMS, RUNNING[2:])
    updated = [made(name, {labels.TEMPLATE_HASH: "newer"}, others_serve) for name in ("a-0", "a-1")]

    for each in *updated, made("a-2", {labels.SURGE: "true"} if is_extra else {}, serves):
        watchman.see(None, each)
    for each in updated:
        watchman.see(each, None)

    assert watchman.violations == [
        f"a healthy pod of {hostname} was deleted without cause" for hostname in causeless
    ]


@pytest.mark.parametrize("evicts", [True, False])
@pytest.mark.parametrize("worker_comes", range(3))
def test_in_a_drain_a_release_that_began_with_a_whole_instance_may_end_without(
    worker_comes, evicts
):
    def rank(hostname, *, gated):
        made = pod(hostname, gated=gated)
        own = {labels.GANG: "g", labels.GROUP: "g", labels.GROUP_REPLICA: "0"}
        own[labels.CLIQUE] = f"g-0-{hostname[0]}"
        return replace(made, metadata=replace(made.metadata, labels=own))

    story = Story("test", None, None, 0, {"a-0"}, evicts=evicts)
    waiting, leader = rank("a-0", gated=True), rank("a-0", gated=False)
    watchman = Watchman(story, {"g": {"g-0-a": 1, "g-0-b": 1}}, [waiting])
    changes = [(waiting, leader), (leader, None)]
    changes.insert(worker_comes, (None, rank("b-0", gated=True)))

    for change in *changes, (rank("b-0", gated=True), rank("b-0", gated=False)):
        watchman.see(*change)

    is_sound = "b-0 was released while g-0-a was short" not in watchman.violations
    assert is_sound == (evicts and worker_comes < 2)


def test_a_pod_that_has_a_cause_to_go_is_known_to_have_stayed():
    watchman = Watchman(Story("test", None, None, 0, {"a-0", "a-1"}), MINIMUMS, RUNNING)

    watchman.see(RUNNING[0], None)

    assert watchman.survivors == ["a-1"]


def test_a_story_may_ask_for_pods_that_serve():
    assert on_release(WAITING, serves=bool) == "too few pods serve: []"


def serving(hostname, revision="1", **more_labels):
    made = pod(hostname)
    own = {**made.metadata.labels, labels.ROUTING_REVISION: revision, **more_labels}
    status = PodStatus(conditions=(PodCondition("Ready", "True"),))
    return replace(made, metadata=replace(made.metadata, labels=own), status=status)


def on_loss(pods, **story):
    """Of the first one."""
    return verdict(pods, pods[0], None, doomed={pods[0].spec.hostname}, **story)


@pytest.mark.parametrize(
    ("count", "violation"),
    [(1, "only 0 units of app-0-a serve"), (2, ""), (3, ""), (4, "3 units of app-0-a run")],
)
def test_units_stay_within_their_budget(count, violation):
    pods = [serving(f"a-{index}") for index in range(count)]

    assert on_loss([*pods, serving("b-0")], budgets=[Budget(["app-0-a"], 1, 2)]) == violation


def test_an_instance_serves_only_with_all_its_pods():
    instance = {labels.GROUP: "g", labels.GROUP_REPLICA: "0"}
    pods = [serving(hostname, **instance) for hostname in ("a-0", "b-0")]

    assert on_loss(pods, budgets=[Budget(["g"], 1, 1, 2)]) == "only 0 units of g serve"


@pytest.mark.parametrize(
    ("revision", "violation"), [("2", ""), ("1", "no routing revision serves in every component")]
)
def test_a_story_may_ask_for_a_whole_revision(revision, violation):
    pods = [serving("a-0"), serving("a-1", "2"), serving("b-0", revision)]
    budgets = [Budget([name], 1, 2) for name in ("app-0-a", "app-0-b")]

    assert on_loss(pods, budgets=budgets, keeps_a_revision=True) == violation


@pytest.mark.parametrize(
    ("senders", "violations"),
    [("aabbc", []), ("abba", ["a sent write 3 after the first write of b"])],
)
def test_a_former_leader_writes_no_more(senders, violations):
    writes = [(sender, f"write {number}") for number, sender in enumerate(senders)]

    assert list(writes_of_former_leaders(writes)) == violations


def test_what_is_marked_as_extra_or_moving_or_used_by_no_pod_is_left_over():
    def entry(own=(), annotations=(), status=None, **spec):
        metadata = {"labels": dict(own), "annotations": dict(annotations)}
        return metadata | {"spec": spec, "status": status}

    claims = [{"resourceClaimTemplateName": "a"}]
    used = {"Pod a-0": entry({labels.CLIQUE: "a", labels.GANG: "a"}, resourceClaims=claims)}
    unused = {
        "Pod a-1": entry({labels.CLIQUE: "a", labels.SURGE: "true"}),
        "PodCliqueScalingGroup g": entry(annotations={labels.SURGE_RECORD: "{}"}),
        "PodCliqueScalingGroup h": entry(annotations={labels.DISRUPTIONS: "{}"}),
        "PodCliqueSet app": entry(status={"conditions": {"Moving": ["True", "WaitingForRoom"]}}),
    }
    for kind in "PodClique", "PodGang", "ComputeDomain":
        used[f"{kind} a"] = unused[f"{kind} b"] = entry()
    used["PersistentVolumeClaim cache-a-0"] = unused["PersistentVolumeClaim cache-b-0"] = entry()

    assert leftovers(used | unused) == list(unused)
