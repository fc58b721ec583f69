"""The scripts of a LeaderWorkerSet run unchanged on a real node."""

from functools import partial

from tests.support import engine
from tests.support.lws import converted, lws, pod_template
from tests.support.waiting import eventually

pytestmark = engine.MARKS

# The leader keeps a file for each rank that calls, and answers with its hostname.
LEADER = """
mkdir /tmp/ranks && cd /tmp/ranks && touch "$LWS_WORKER_INDEX"
nc -ll -p 2000 -e sh -c 'read rank; touch "$rank"; hostname' &
until [ "$(ls | wc -l)" = "$LWS_GROUP_SIZE" ]; do sleep 1; done
echo ranks $(ls) of "$LWS_GROUP_SIZE"
wait
"""
# The shell expands the index, and Kubernetes the address.
WORKER = """
until echo "$LWS_WORKER_INDEX" | nc -w 2 $(LWS_LEADER_ADDRESS) 2000 | grep . > /tmp/leader
do sleep 1; done
echo joined `cat /tmp/leader`
sleep 86400
"""


def running(script):
    return pod_template(
        container={"command": ["sh", "-c", script]}, terminationGracePeriodSeconds=1
    )


async def test_each_leader_and_its_workers_find_each_other_by_the_variables_of_lws(ns):
    pods = await engine.deploy(
        ns, *converted(lws(3, leader=running(LEADER), worker=running(WORKER)))
    )

    async def says(hostname, line):
        log = await ns.kubectl("logs", pods[hostname]["metadata"]["name"])
        assert line in log.splitlines(), log

    for instance in "app-0-instance-0", "app-0-instance-1":
        leader = f"{instance}-leader-0"
        lines = {f"{instance}-worker-{index}": f"joined {leader}" for index in (0, 1)}
        for hostname, line in (lines | {leader: "ranks 0 1 2 of 3"}).items():
            await eventually(partial(says, hostname, line))
