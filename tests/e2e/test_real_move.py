"""A move loses no request to a lone instance."""

from grove.api import kinds, labels
from tests.support import engine, under_load
from tests.support.waiting import eventually

pytestmark = engine.MARKS


async def test_no_request_fails_while_an_instance_moves(ns):
    address = await under_load.deploy(ns, under_load.INSTANCE, pace={})
    old = await under_load.leader(ns)

    async def is_gone():
        return not any(
            "-0-leader-" in name or "-0-worker-" in name for name in await ns.list(kinds.POD)
        )

    async with under_load.under_load(address) as answers:
        await ns.kubectl("annotate", "pcs/app", f"{labels.MOVE}={old}")
        # There is one node, which the substitute may use once it has found no other for 30 s.
        await eventually(is_gone)
        new = await under_load.leader(ns)
        await eventually(lambda: answers[-1] == engine.Answer(ok=True, pod=new))

    assert under_load.failures(answers) == {}
    assert list(dict.fromkeys(answer.pod for answer in answers)) == [old, new]
