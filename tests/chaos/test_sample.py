"""A seeded sample of `make chaos`, without the faults that take minutes."""

import random

import pytest

from tests.chaos import forgetful
from tests.chaos.campaign import open_campaign
from tests.chaos.faults import FAULTS
from tests.chaos.trial import Schedule

pytestmark = pytest.mark.control_plane

STORIES = ("create", "scale-in", "scale-out", "namesake")


@pytest.fixture(scope="module")
async def campaign():
    async with open_campaign() as campaign:
        yield campaign


async def test_no_fault_changes_the_outcome_or_breaks_an_invariant(campaign):
    chance = random.Random(0)
    faults = [f for f in FAULTS if f not in ("crash", "stale-standby", "silent-connections")]
    # Every run of these stories makes at least this many writes.
    schedules = [Schedule(chance.choice(STORIES), fault, chance.randint(1, 4)) for fault in faults]
    schedules.append(Schedule("create-featured", "crash", 8, period=25))
    schedules.append(Schedule("rollout", "crash", 4))
    schedules.append(Schedule("namesake", "stalled-collector", 1))
    # The standby takes over while a substitute has no node, and must wait for its list of nodes.
    schedules.append(Schedule("move-on-signal", "crash", 1))
    schedules.append(Schedule("move-for-drain", "crash", 1))

    results = await campaign.run(schedules)

    assert [each for each in results if each.problems or not each.struck] == []


async def test_an_operator_that_does_not_read_its_own_writes_is_caught(campaign):
    schedule = Schedule("scale-out", "stale-standby", 1)

    (sound,) = await campaign.run([schedule])
    (broken,) = await campaign.run([schedule], forgetful.launch)

    assert sound.problems == []
    assert any("pods were made, where 3 suffice" in each for each in broken.problems), broken
