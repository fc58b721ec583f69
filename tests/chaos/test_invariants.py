"""Each check of the watchman can fail."""

from dataclasses import replace

import pytest

from grove.api import labels
from grove.api.core import Named, Pod, PodSpec
from grove.api.meta import ObjectMeta
from tests.chaos.invariants import Watchman
from tests.chaos.stories import Story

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


def test_a_story_may_ask_for_pods_that_serve():
    assert on_release(WAITING, serves=bool) == "too few pods serve: []"
