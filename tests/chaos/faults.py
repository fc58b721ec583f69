"""What goes wrong. Each fault is given a trial and the write at which it strikes, and answers that.

What outlasts the write goes into `trial.aftermath`, and the trial waits for its end.
"""

import asyncio
import json
import random
import time
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import NamedTuple

from aiohttp import web

from grove.sandbox.cluster import LASTING_LEASE
from tests.chaos.wire import NO_ANSWER, QUIET, is_write, plural_of
from tests.support.waiting import eventually

_STORM_REQUESTS = 20
_SHORT_LEASE = {"leaseDuration": "10s", "renewDeadline": "8s", "retryPeriod": "1s"}
_CATCH_UP_SECONDS = 5


class Fault(NamedTuple):
    strike: Callable | None = None
    trials: int = 1
    """For each story."""
    period: int = 0
    """A trial is struck again after this many writes. With as many trials, every write is."""
    prepare: Callable = lambda trial, standby: None
    """Called before the user acts."""
    lease: dict = LASTING_LEASE


def refusal(code, reason, **headers):
    status = {"kind": "Status", "code": code, "reason": reason, "message": f"injected {code}"}
    return web.Response(status=code, text=json.dumps(status), headers=headers)


async def crash(trial, request):
    """`kill -9` of the sender, after the write has landed and before its answer has."""
    leader, _ = await trial.replicas.both()
    await trial.wire.commit(request)
    (sender := trial.wire.sender_of(request)).kill()
    if sender is leader:
        trial.aftermath(trial.fail_over())
    return trial.wire.drop(request)


async def sigterm(trial, request):
    """The leader must release the Lease, and exit with 0."""
    if trial.wire.sender_of(request).exit_code is not None:  # It has had its signal.
        return await trial.wire.relay(request)
    leader, _ = await trial.replicas.both()
    leader.terminate()

    async def hand_over():
        await leader.ends()
        if leader.has_said("Leaving the Lease to expire"):  # The machine is slow.
            await trial.replicas.expire_the_lease()
        await trial.has_written(1)

    trial.aftermath(hand_over())
    return await trial.wire.relay(request)


async def frozen_leader(trial, request):
    """It wakes to the answers to its writes, after its Lease has expired and another has written.

    It is frozen once it has sent all that it can. So a write that arrives later was started later.
    """
    leader, _ = await trial.replicas.both()
    await eventually(lambda: time.monotonic() - trial.wire.last_arrival > QUIET)
    leader.freeze()

    async def wake():
        await trial.replicas.have_a_leader()
        await trial.has_written(1)
        leader.wake()
        await leader.ends()

    trial.aftermath(wake())
    return await trial.wire.relay(request)


def stall_the_standby(trial, standby):
    """Its watches miss the whole story, and once it writes, so do any that it has started anew.

    They flow when it has done all that it can, or if it will not lead without them.
    """
    wire, stalled, flow = trial.wire, trial.wire.open_watches(), asyncio.Event()

    async def hold(watch):
        if wire.sender_of(watch) is standby and plural_of(watch) != "leases":
            has_led = bool(wire.leaders_writes) and wire.leaders_writes[-1][0] is standby
            if has_led or watch.transport in stalled:
                await flow.wait()

    async def release():
        since = time.monotonic()

        def is_never_struck():
            return min(wire.quiet_for, time.monotonic() - since) > _CATCH_UP_SECONDS

        await eventually(lambda: standby.has_said("Elected") or is_never_struck())
        with suppress(AssertionError):
            await eventually(lambda: standby.has_said("Started"), timeout=_CATCH_UP_SECONDS)
            await trial.has_written(30)
        flow.set()

    wire.before_events = hold
    trial.aftermath(release())


async def lost_answer(trial, request):
    await trial.wire.commit(request)
    return refusal(504, "Timeout") if trial.chance.random() < 0.5 else trial.wire.drop(request)


async def late_commit(trial, request):
    """The caller is told of a timeout, and acts on. Only then does the write land."""

    async def land():
        await trial.has_written(trial.chance.randint(1, 6))
        await trial.wire.commit(request)

    trial.wire.doubtful_creations += (request.method, plural_of(request)) == ("POST", "pods")
    trial.aftermath(land())
    return refusal(504, "Timeout")


async def stale_watches(trial, request):
    """Some kinds stand still until the operator has done all it can."""
    thawed = asyncio.Event()

    async def hold(request):
        if _lot(trial, request) < 0.6:
            await thawed.wait()

    async def thaw():
        await trial.has_written(30)
        thawed.set()

    trial.wire.before_events = hold
    trial.aftermath(thaw())
    return await trial.wire.relay(request)


def _lot(trial, watch):
    """From 0 to 1, and the same for each watch of a kind, in whatever order they come."""
    return random.Random(f"{trial.schedule}/{plural_of(watch)}").random()


async def delayed_watches(trial, request):
    """For the rest of the story, each kind's events come in bursts of a rhythm of its own."""
    trial.wire.before_events = lambda watch: asyncio.sleep(0.05 + 0.75 * _lot(trial, watch))
    return await trial.wire.relay(request)


async def silent_connections(trial, request):
    """The watches and this request stay open, and nothing ever comes through them again."""
    trial.wire.silence_watches()
    trial.patience += 150  # Only the operator's own timeouts end it.
    await trial.wire.commit(request)
    return NO_ANSWER


async def storm(refuse, trial, request):
    """Watches are cut, and two of three requests fail for a while."""
    left = _STORM_REQUESTS

    async def hazard(request):
        nonlocal left
        if left > 0 and trial.chance.random() < 2 / 3:
            answer = await refuse(trial, request)
            left -= answer is not None
            return answer
        return None

    trial.wire.hazard = hazard
    trial.wire.cut_watches()
    answer = await refuse(trial, request)
    return await trial.wire.relay(request) if answer is None else answer


async def _gone(trial, request):
    return refusal(410, "Expired") if request.query.get("watch") else None


async def _throttled(trial, request):
    return refusal(429, "TooManyRequests", **{"Retry-After": "1"})


async def _failing(trial, request):
    if is_write(request) and trial.chance.random() < 0.5:
        await trial.wire.commit(request)
    return refusal(trial.chance.choice([500, 502, 503, 504]), "InternalError")


FAULTS = {
    "crash": Fault(crash, trials=6, period=6),
    "sigterm": Fault(sigterm, period=12),
    "frozen-leader": Fault(frozen_leader, lease=_SHORT_LEASE),
    "stale-standby": Fault(crash, prepare=stall_the_standby),
    "lost-answer": Fault(lost_answer, trials=2, period=8),
    "late-commit": Fault(late_commit, trials=2, period=12),
    "stale-watches": Fault(stale_watches, trials=2),
    "delayed-watches": Fault(delayed_watches),
    "silent-connections": Fault(silent_connections),
    "storm-410": Fault(partial(storm, _gone)),
    "storm-429": Fault(partial(storm, _throttled)),
    "storm-5xx": Fault(partial(storm, _failing)),
}
