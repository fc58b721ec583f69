"""One story under one fault, with replicas, webhooks, a proxy and a namespace of its own."""

import asyncio
import itertools
import random
import time
from contextlib import AsyncExitStack, suppress
from typing import NamedTuple

from grove.api import kinds
from grove.api.core import Pod
from grove.runtime.api import Api
from grove.runtime.errors import ClientError, NotFound
from grove.runtime.informer import Informer
from tests.chaos import acts, nodes, webhooks
from tests.chaos.faults import Fault
from tests.chaos.invariants import Watchman, writes_of_former_leaders
from tests.chaos.isolation import Isolation
from tests.chaos.leftovers import leftovers
from tests.chaos.replicas import Replicas, fork
from tests.chaos.stories import SCALED_GANGS, Story
from tests.chaos.user import User
from tests.chaos.wire import QUIET, describe, open_wire
from tests.support.end_state import differences, end_state
from tests.support.namespace import uids
from tests.support.waiting import eventually, running

_SET = "PodCliqueSet app"
_MOST_WRITES = 1000
_numbers = itertools.count()


class Schedule(NamedTuple):
    story: str
    fault: str
    write: int
    period: int = 0
    """The fault strikes again after this many writes, until the story ends."""

    def __str__(self):
        return f"{self.story}/{self.fault}/{self.write}" + f"+{self.period}" * bool(self.period)

    @property
    def writes(self):
        return range(self.write, _MOST_WRITES, self.period or _MOST_WRITES)


class Calm(NamedTuple):
    """How a story goes when nothing disturbs it."""

    state: dict
    writes: int
    pods_created: int


class Trial:
    def __init__(self, sandbox, story: Story, schedule: Schedule, launch=fork):
        self.story, self.schedule = story, schedule
        self.chance = random.Random(str(schedule))
        self.patience = 60
        """Seconds to come to rest in, from the last write that was struck."""
        self.struck = []
        """The number and a description of each write that the fault has struck."""
        self.is_over = False
        self._sandbox, self._launch = sandbox, launch
        self._name = f"chaos-{next(_numbers)}"
        self._aftermath = []
        self._stack, self._watching = AsyncExitStack(), AsyncExitStack()

    async def in_calm(self) -> Calm:
        async with self._stack:
            await self._set_up(Fault())
            await self._act(Fault(), {})
            state = await self._at_rest(self._is_complete)
            return Calm(state, self.wire.writes, self._watchman.created)

    async def under(self, fault: Fault, calm: Calm) -> list[str]:
        """What went wrong."""

        async def strike(request):
            self.struck.append(f"{self.wire.writes}: {describe(request)}")
            self._waiting_since = time.monotonic()
            try:
                return await fault.strike(self, request)
            except AssertionError as error:
                problems.append(f"the fault could not strike: {error}")
                return self.wire.drop(request)

        def is_as_in_calm(state):
            wanted = calm.state
            if self.story.races:
                self._is_complete(state)
                state, wanted = state[_SET], wanted[_SET]
            found = [d for d in differences(state, wanted) if not d.startswith(self.story.varies)]
            assert not found, "; ".join(found[:5])

        problems = []
        async with self._stack:
            await self._set_up(fault)
            await self._act(fault, dict.fromkeys(self.schedule.writes, strike), calm)
            try:
                await self._at_rest(is_as_in_calm)
            except AssertionError as error:
                problems.append(f"the end state differs: {error}")
            # In a race, a unit may get a substitute, be recreated for an eviction, and be updated.
            needed = 3 * self.story.pods if self.story.races else calm.pods_created
            allowed = needed + self.wire.doubtful_creations + len(self.story.stopgaps)
            if self._watchman.created > allowed:
                problems.append(f"{self._watchman.created} pods were made, where {allowed} suffice")
            problems += dict.fromkeys(self._watchman.violations)
            claims = uids(await self.ns.list(kinds.VOLUME_CLAIM))
            if lost := [name for name, uid in self._claims.items() if claims.get(name, uid) != uid]:
                problems.append(f"these claims were deleted and made again: {lost}")
            if self.story.nodes and (left := await nodes.pods_on_drained_node(self.ns)):
                problems.append(f"these are still on the drained node: {left}")
            problems += itertools.islice(writes_of_former_leaders(self.wire.leaders_writes), 3)
            problems += (problem for each in self.replicas.all for problem in each.problems())
            return problems or await self._leaks()

    def aftermath(self, work):
        self._aftermath.append(asyncio.create_task(work))

    async def fail_over(self):
        """After the death of the leader."""
        await self.replicas.expire_the_lease()
        await self.has_written(1)

    async def has_written(self, count, quiet=QUIET):
        """Returns after this many more writes, or once the leader has none left to make."""
        goal = self.wire.writes + count
        await self.replicas.have_a_leader()
        since = time.monotonic()

        def is_done():
            return min(self.wire.quiet_for, time.monotonic() - since) > quiet

        await eventually(lambda: self.wire.writes >= goal or is_done())

    async def watch_pods(self):
        """Anew, from a list."""
        await self._watching.aclose()
        self._pods.invalidate()
        await self._watching.enter_async_context(running(self._pods.run()))
        await self._pods.synced.wait()

    async def _set_up(self, fault):
        story, enter = self.story, self._stack.enter_async_context
        self._stack.callback(setattr, self, "is_over", True)
        self.ns = await User.create(self._sandbox, self._name)
        folder = self._sandbox.folder / self._name
        folder.mkdir()
        self.wire = await enter(open_wire(self._sandbox, Isolation(self._name, story)))
        config = story.config | {
            "leaderElection": fault.lease | {"enabled": True},
            "server": {"webhooks": await enter(webhooks.registered(self.ns, folder))},
        }
        self.replicas = Replicas(self.ns, self.wire, folder, config, self._launch)
        self._pods = Informer(Api(self._sandbox.client, kinds.POD, Pod), namespace=self._name)
        self._stack.push_async_callback(self._tear_down)
        await nodes.add(self.ns, *story.nodes)
        await self.replicas.both()
        if story.prepare:
            await story.prepare(self.ns)
        if story.before:
            await self.ns.deploy(story.before)
        if story.evicts:
            await webhooks.evictions_fail_closed(self.ns)
        self._before = await self._at_rest(lambda state: None)
        self._claims = uids(await self.ns.list(kinds.VOLUME_CLAIM))
        await self.watch_pods()

    async def _act(self, fault, traps, calm=None):
        minimums = _minimums(self._before) | (_minimums(calm.state) if calm else {})
        minimums |= SCALED_GANGS if self.story.races else {}
        self._watchman = watchman = Watchman(self.story, minimums, self._pods)
        self._pods.subscribe(lambda c: c.replayed or watchman.see(c.old, c.new))
        leader, standby = await self.replicas.both()
        self.wire.writes, self.wire.traps = 0, traps
        self.wire.translator.on_drained_node = ()
        fault.prepare(self, standby)

        async def act():
            if self.story.unattended:
                leader.kill()
            await self.story.act(self.ns)
            if self.story.evicts:
                await acts.evict_all(self.ns)
            if self.story.unattended:
                await self.fail_over()

        self.aftermath(act())

    def _is_complete(self, state):
        pods = [each for name, each in state.items() if name.startswith("Pod ")]
        assert state != self._before or self._watchman.created, "nothing has happened"
        ready = [pod["status"].get("Ready") for pod in pods]
        assert ready == ["True"] * self.story.pods, ready
        assert not any(each["terminating"] or "gone" in each["owners"] for each in state.values())
        assert not (found := leftovers(state)), f"these are left over: {found}"
        assert not (found := self._watchman.survivors), f"these should have gone: {found}"
        if pcs := state.get(_SET):
            assert "terminationDelay" in pcs["spec"]["template"], "no webhook has defaulted it"
            assert pcs["status"]["current"]
            assert pcs["status"]["conditions"]["Progressing"] == ["True", "Complete"]

    async def _at_rest(self, check):
        """The state, once it passes `check`, all faults are over and the operator is quiet."""
        self._waiting_since = time.monotonic()
        while True:
            for task in self._aftermath:
                if task.done():
                    task.result()
            try:
                assert self.replicas.leader, "no replica leads"
                assert all(task.done() for task in self._aftermath), "a fault or act never ended"
                assert self.wire.quiet_for > QUIET, "the operator never came to rest"
                writes, state = self.wire.writes, await end_state(self.ns, self.story.kinds)
                check(state)
                assert self.wire.writes == writes, "the operator never came to rest"
                return state
            except (AssertionError, ClientError) as error:
                if time.monotonic() > self._waiting_since + self.patience:
                    raise AssertionError(f"{self.schedule}: {error}") from error
            await asyncio.sleep(QUIET / 2)

    async def _leaks(self):
        self.wire.traps, self.wire.hazard, self.wire.before_events = {}, None, None
        await self.ns.clear()

        def is_empty(state):
            assert not state, ", ".join(state)

        try:
            await self._at_rest(is_empty)
        except AssertionError as error:
            return [f"these outlived their set: {error}"]
        return []

    async def _tear_down(self):
        """Pods that stayed would take the GPUs of later trials."""
        for task in self._aftermath:
            task.cancel()
        await self._watching.aclose()
        await self.replicas.kill_all()
        for name in await self.ns.list(kinds.POD):
            with suppress(NotFound):
                await self.ns.delete(kinds.POD, name)
        if self.story.nodes:
            await nodes.remove_all(self.ns)


def _minimums(state):
    return {
        name.removeprefix("PodGang "): {
            g["name"]: g["minReplicas"] for g in gang["spec"]["podgroups"]
        }
        for name, gang in state.items()
        if name.startswith("PodGang ")
    }
