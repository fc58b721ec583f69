"""Times a change of leader with the chart's defaults, under a steady stream of `kubectl apply`."""

import asyncio
import random
import signal
import time
from datetime import datetime

from grove.api import kinds
from grove.runtime import logs
from grove.sandbox.cluster import open_sandbox
from tests.support import chart
from tests.support.audit import Audit
from tests.support.installation import Installation, open_installation, streaming
from tests.support.namespace import Namespace
from tests.support.waiting import eventually

_ROUNDS = {signal.SIGKILL: 5, signal.SIGTERM: 5, signal.SIGSTOP: 3}
_RETRY_PERIOD = 2


async def fail_over(grove: Installation, ns: Namespace, number: int) -> tuple[float, int, int, int]:
    """Seconds until the standby's controllers run, applies, failed ones, and late writes."""
    leader, standby = await grove.settled()
    async with streaming(ns, pause=0) as stream:
        await asyncio.sleep(random.uniform(0, _RETRY_PERIOD))  # At any point between renewals.
        struck = time.time()
        leader.signal(number)
        await eventually(lambda: standby.said("Started"))
        audit = Audit(grove.sandbox)
        if number == signal.SIGSTOP:
            leader.signal(signal.SIGCONT)
        await eventually(lambda: leader.exit_code is not None)
    started = next(entry["ts"] for entry in standby.log() if entry["msg"] == "Started")
    seconds = datetime.fromisoformat(started).timestamp() - struck
    failed = len(stream.failures)
    return seconds, stream.applied + failed, failed, len(audit.new_writes(leader.name))


async def main() -> None:
    logs.configure("error", "text")
    async with open_sandbox(node_count=2) as sandbox, open_installation(sandbox) as grove:
        await grove.deploy("install", {})
        ns = await Namespace.create(sandbox, "bench")
        for number, rounds in _ROUNDS.items():
            results = [await fail_over(grove, ns, number) for _ in range(rounds)]
            times, applies, failed, late = zip(*results, strict=True)
            print(
                f"{number.name}, {rounds} times: {min(times):.1f} to {max(times):.1f} s; "
                f"{sum(failed)} of {sum(applies)} applies failed; {sum(late)} late writes"
            )

        await grove.settled()
        async with streaming(ns, pause=0) as stream:
            for _ in range(5):
                before = await grove.secret()
                await grove.home.delete(kinds.SECRET, chart.SECRET_NAME)
                await grove.rotated(before)
        print(f"New authority, 5 times: {len(stream.failures)} of {stream.applied} applies failed")

        async with streaming(ns, pause=0) as stream:
            old = grove.pods
            await grove.deploy("upgrade", {"image": {"tag": "next"}})
            await eventually(lambda: all(pod.exit_code is not None for pod in old))
        print(f"helm upgrade: {len(stream.failures)} of {stream.applied} applies failed")


if __name__ == "__main__":
    asyncio.run(main())
