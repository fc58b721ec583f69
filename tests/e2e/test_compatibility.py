"""Manifests written for Go Grove run unchanged."""

import pytest

pytestmark = pytest.mark.usefixtures("operator")


async def test_every_go_grove_sample_becomes_available(sandbox, test_data):
    samples = test_data / "go-grove" / "samples"
    # Some name the namespace `default`, so they cannot have one of their own.
    sets = (await sandbox.kubectl("apply", "-f", samples, "-o", "name")).split()
    try:
        assert len(sets) == len(list(samples.glob("*.yaml"))) == 11
        waited = await sandbox.kubectl("wait", "--for=condition=Available", "--timeout=2m", *sets)
        assert waited.count("condition met") == 11
    finally:
        await sandbox.kubectl("delete", "--wait=false", *sets)
