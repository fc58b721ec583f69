"""A Service on the label `grove.io/serving` leads only to the leaders of whole instances."""

import asyncio

from grove.api import kinds
from tests.support import engine
from tests.support.waiting import eventually, running

pytestmark = engine.MARKS

SERVICE = engine.service({"grove.io/serving": "true"})
# kube-proxy chooses at random, so one of two pods gets none of these once in 2^40 times.
IN_A_ROW = 40


async def send_requests(address, answers):
    while True:
        answers.append(await engine.request(address))
        await asyncio.sleep(0.05)


async def test_requests_go_only_to_the_leaders_of_whole_instances(ns):
    address = (await ns.apply(SERVICE))["spec"]["clusterIP"]
    pods = await engine.deploy(ns, engine.instances(replicas=2))
    broken, whole = (pods[f"app-0-g-{j}-leader-0"]["metadata"]["name"] for j in (0, 1))
    worker, answers = pods["app-0-g-0-worker-1"], []

    async def served_by(*leaders):
        """Wait until just these answer, and with success. Returns where in `answers` that began."""
        start, expected = len(answers), {engine.Answer(ok=True, pod=pod) for pod in leaders}

        def check():
            assert len(answers) >= start + IN_A_ROW
            assert set(answers[-IN_A_ROW:]) == expected
            return len(answers) - IN_A_ROW

        return await eventually(check)

    async def has_restarted():
        pod = await ns.get(kinds.POD, worker["metadata"]["name"])
        return pod["status"]["containerStatuses"][0]["restartCount"] > 0

    async with running(send_requests(address, answers)):
        first = await served_by(broken, whole)

        # The leader stays ready, so only the label can take it out of the Service.
        await engine.crash(worker)
        noticed = await served_by(whole)
        await eventually(has_restarted)

        await ns.delete(kinds.POD, worker["metadata"]["name"])
        await served_by(broken, whole)

    assert {answer.pod for answer in answers[first:]} == {broken, whole}
    # Requests fail only at the leader that lost a rank, and only until the loss is noticed.
    assert {answer.pod for answer in answers[first:noticed] if not answer.ok} <= {broken}
    assert [answer for answer in answers[noticed:] if not answer.ok] == []
