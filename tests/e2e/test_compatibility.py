"""Manifests written for Go Grove run unchanged."""

import pytest
import yaml

from grove.api import kinds
from tests.support.namespace import ACCOUNT, condition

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


async def test_the_set_that_dynamo_generates_runs(ns, test_data):
    manifest = yaml.safe_load((test_data / "manifests/dynamo-trtllm-multinode.yaml").read_text())
    pod_specs = [each["spec"]["podSpec"] for each in manifest["spec"]["template"]["cliques"]]
    for account in {spec.get("serviceAccountName") for spec in pod_specs} - {None}:
        await ns.api(ACCOUNT).create({"metadata": {"namespace": ns.name, "name": account}})

    running = await ns.deploy(manifest)

    assert condition(running, "Available")["status"] == "True"
    assert len(await ns.list(kinds.REVISION)) == 1
