"""The benchmark's wait for a line in a log."""

import sys

import pytest

from grove.sandbox import SandboxError
from grove.sandbox.processes import ProcessGroup
from hack.bench.stage import says


@pytest.fixture
def ended():
    with ProcessGroup() as group:
        process = group.start("leader", [sys.executable, "-c", "print('Stopping')"])
        process.popen.wait()
        yield process


async def test_a_line_counts_although_the_process_has_ended(ended):
    await says(ended, "Stopping")


async def test_the_wait_fails_if_the_process_has_ended_without_the_line(ended):
    with pytest.raises(SandboxError, match="leader ended with status 0: Stopping"):
        await says(ended, "Started")
