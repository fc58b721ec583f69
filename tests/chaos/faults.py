"""What goes wrong. Each fault is given a trial and the write at which it strikes, and answers that.

What outlasts the write goes into `trial.aftermath`, and the trial waits for its end.
"""

import asyncio
import json
import random
from functools import partial

from aiohttp import web

from tests.chaos.wire import NO_ANSWER, is_write, plural_of

_STORM_REQUESTS = 12


def refusal(code, reason, **headers):
    status = {"kind": "Status", "code": code, "reason": reason, "message": f"injected {code}"}
    return web.Response(status=code, text=json.dumps(status), headers=headers)


async def crash(trial, request):
    """`kill -9`, after the write has landed and before its answer has."""
    await trial.wire.commit(request)
    trial.crash()
    return trial.wire.drop(request)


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
    _freeze(trial, share=0.6)
    return await trial.wire.relay(request)


async def crash_into_stale_watches(trial, request):
    """Its successor sees nothing beyond its first lists, but for its own writes."""
    answer = await crash(trial, request)
    _freeze(trial, share=1)
    return answer


def _lot(trial, watch):
    """From 0 to 1, and the same for each watch of a kind, in whatever order they come."""
    return random.Random(f"{trial.schedule}/{plural_of(watch)}").random()


def _freeze(trial, share):
    thawed = asyncio.Event()

    async def hold(request):
        if _lot(trial, request) < share:
            await thawed.wait()

    async def thaw():
        await trial.has_written(30)
        thawed.set()

    trial.wire.before_events = hold
    trial.aftermath(thaw())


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
    "crash": crash,
    "lost-answer": lost_answer,
    "late-commit": late_commit,
    "stale-watches": stale_watches,
    "crash-into-stale-watches": crash_into_stale_watches,
    "delayed-watches": delayed_watches,
    "silent-connections": silent_connections,
    "storm-410": partial(storm, _gone),
    "storm-429": partial(storm, _throttled),
    "storm-5xx": partial(storm, _failing),
}
