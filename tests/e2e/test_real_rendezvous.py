"""The workers of a new instance find their own leader, while the old one still listens."""

import asyncio
from functools import partial

from tests.support import engine
from tests.support.namespace import uids
from tests.support.waiting import eventually

pytestmark = engine.MARKS

CRASHING = [f"crash{number}" for number in range(5)]
UPDATED = [f"update{number}" for number in range(5)]
SETS, WORKERS = CRASHING + UPDATED, 2
instance = partial(
    engine.instances, workers=WORKERS, drain_seconds=25, recoveryPolicy="RecreateOnPodFailure"
)


def leader_of(name):
    return f"{name}-0-g-0-leader-0"


def workers_of(name):
    return [f"{name}-0-g-0-worker-{index}" for index in range(WORKERS)]


async def test_no_worker_joins_the_leader_from_before_a_recovery_or_an_update(ns):
    old = await engine.deploy(ns, *map(instance, SETS))

    for name in CRASHING:
        await engine.crash(old[workers_of(name)[0]])
    for name in UPDATED:
        await ns.apply(instance(name, image=engine.IMAGES[1]))

    async def answers_while_it_stops(name):
        return (await engine.status(old[leader_of(name)])).draining

    async def every_new_worker_has_joined():
        new = await ns.pods()
        assert new.keys() == old.keys()
        assert not uids(new).items() & uids(old).items()
        joined = {}
        for name in SETS:
            for worker in workers_of(name):
                joined[worker] = (await engine.status(new[worker])).joined
                assert joined[worker], f"{worker} has joined no leader"
        return new, joined

    await asyncio.gather(*(eventually(partial(answers_while_it_stops, name)) for name in SETS))
    new, joined = await eventually(every_new_worker_has_joined)

    astray = {
        worker: joined[worker]
        for name in SETS
        for worker in workers_of(name)
        if joined[worker] != new[leader_of(name)]["metadata"]["name"]
    }
    assert not astray, f"{len(astray)} of {len(joined)} workers joined an old leader: {astray}"
    for name in SETS:
        assert (await engine.request(engine.address_of(new[leader_of(name)]))).ok
