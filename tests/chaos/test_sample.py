"""A seeded sample of `make chaos`, without the faults that take minutes."""

import random

import pytest

from tests.chaos import forgetful
from tests.chaos.campaign import open_campaign
from tests.chaos.faults import FAULTS
from tests.chaos.trial import Schedule

pytestmark = pytest.mark.control_plane

STORIES = ("create", "scale-in", "rollout", "recovery", "delete-featured", "namesake")


@pytest.fixture(scope="module")
async def campaign():
    async with open_campaign() as campaign:
        yield campaign


async def test_no_fault_changes_the_outcome_or_breaks_an_invariant(campaign):
    chance = random.Random(0)
    faults = [fault for fault in FAULTS if fault not in ("crash", "silent-connections")]
    pairs = [(story, "crash") for story in STORIES] + [(chance.choice(STORIES), f) for f in faults]
    # Every run of these stories makes at least this many writes.
    schedules = [Schedule(*pair, chance.randint(1, 4)) for pair in pairs]
    schedules.append(Schedule("namesake", "stalled-collector", 1))
    schedules.append(Schedule("create-featured", "crash", 8))
    # The operator restarts while a substitute has no node, and must wait for its list of nodes.
    schedules.append(Schedule("move-on-signal", "crash", 1))
    schedules.append(Schedule("move-for-drain", "crash", 1))

    results = await campaign.run(schedules)

    assert [each for each in results if each.problems or not each.struck] == []


async def test_an_operator_that_does_not_read_its_own_writes_is_caught(campaign):
    schedule = Schedule("scale-out", "crash-into-stale-watches", 1)

    (sound,) = await campaign.run([schedule])
    (broken,) = await campaign.run([schedule], forgetful.launch)

    assert sound.problems == []
    assert any("pods were made, where 3 suffice" in each for each in broken.problems), broken
