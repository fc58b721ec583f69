"""A pod's replacement reads what its predecessor wrote to a volume of a real kubelet."""

from grove.api import kinds
from tests.support import engine
from tests.support.manifests import cached, clique, pcs, pod_spec, volume_claim
from tests.support.waiting import eventually

pytestmark = engine.MARKS

SCRIPT = """
say() { echo "$1 $HOSTNAME" >> /cache/log; }
trap 'sleep 2; say stopped; exit' TERM
say started
cat /cache/log
sleep 600 & wait
"""


def volume(name, path):
    spec = {
        "accessModes": ["ReadWriteOnce"],
        "capacity": {"storage": "10Gi"},
        "storageClassName": "host",
        "hostPath": {"path": str(path), "type": "DirectoryOrCreate"},
    }
    return {"metadata": {"name": name}, "spec": spec}


async def test_a_replacement_finds_all_that_its_predecessor_wrote_and_nothing_else(ns, tmp_path):
    for index in range(2):
        await ns.api(kinds.VOLUME).create(volume(f"{ns.name}-{index}", tmp_path / str(index)))
    mount = {"name": "cache", "mountPath": "/cache"}
    container = {"command": ["sh", "-c", SCRIPT], "volumeMounts": [mount]}
    spec = pod_spec("model:1", container, terminationGracePeriodSeconds=30)
    claim = volume_claim(storageClassName="host")
    await engine.deploy(ns, pcs(clique("web", 2, podSpec=spec, **cached(claim))))

    async def finds(*words):
        async def check():
            name = (await ns.pods())["app-0-web-1"]["metadata"]["name"]
            log = await ns.kubectl("logs", name)
            assert log.splitlines() == [f"{word} app-0-web-1" for word in words]

        await eventually(check)

    await finds("started")
    pods = await ns.pods()
    await ns.delete(kinds.POD, pods["app-0-web-1"]["metadata"]["name"])
    await ns.replaced(pods, ["app-0-web-1"])

    await finds("started", "stopped", "started")
