"""The exclusive placement of a converted LeaderWorkerSet holds on the gang schedulers too."""

import pytest

from tests.support.lws import converted, exclusive, lws, pod_template
from tests.support.manifests import KAI, RACK
from tests.support.placing import domains

pytestmark = pytest.mark.schedulers(KAI, "volcano")


async def test_each_instance_has_a_rack_to_itself(ns, scheduler):
    gpu = {"resources": {"limits": {"nvidia.com/gpu": 4}}}
    worker = pod_template(container=gpu, schedulerName=scheduler.name)
    queue = {"labels": {"kai.scheduler/queue": "default-queue"}}

    await ns.deploy(*converted(lws(3, replicas=4, worker=worker, metadata=exclusive(RACK) | queue)))

    pods = await ns.pods()
    racks = [domains(pods, RACK, f"app-0-instance-{index}-") for index in range(4)]
    assert sorted(racks, key=min) == [{f"rack{index}"} for index in range(4)]
