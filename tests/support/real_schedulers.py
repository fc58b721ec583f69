"""Sandboxes with the real KAI, Volcano or Kueue."""

import os
from contextlib import asynccontextmanager
from pathlib import Path

import pytest

from grove.sandbox import network_namespace
from grove.sandbox.cluster import open_sandbox
from grove.sandbox.real_schedulers import SCHEDULERS


def real_scheduler(name):
    """Takes the name of a profile, and skips the test if that scheduler's variable is not set.

    A test may change the result's `flags` and `crds`, and Kueue's `config`.
    """
    scheduler = SCHEDULERS[name]
    if not (folder := os.environ.get(scheduler.variable)):
        pytest.skip(f"{scheduler.variable} does not name a folder with {scheduler.title}")
    if why := network_namespace.why_not_permitted():
        pytest.skip(f"{scheduler.title} needs a network namespace, but {why}")
    return scheduler(Path(folder))


@asynccontextmanager
async def open_real_sandbox(name, adjust=None, **options):
    """`adjust` is called with the scheduler before it starts. `options` are `open_sandbox`'s."""
    scheduler = real_scheduler(name)
    if adjust:
        adjust(scheduler)
    async with open_sandbox(real_schedulers=[scheduler], **options) as sandbox:
        yield sandbox
