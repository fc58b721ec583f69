"""One story under one fault, with an operator, a proxy and a namespace of its own."""

import asyncio
import itertools
import json
import os
import random
import time
from contextlib import AsyncExitStack, suppress
from pathlib import Path
from typing import NamedTuple

from grove.api import kinds
from grove.api.core import Pod
from grove.runtime.api import Api
from grove.runtime.errors import ClientError, NotFound
from grove.runtime.informer import Informer
from grove.sandbox.control_plane import private_address
from grove.sandbox.processes import Process
from tests.chaos import drains
from tests.chaos.invariants import Watchman
from tests.chaos.leftovers import leftovers
from tests.chaos.stories import CONFIG, SCALED_GANGS, Story
from tests.chaos.wire import OneNamespace, Wire
from tests.support.end_state import differences, end_state
from tests.support.forks import Fork
from tests.support.namespace import Namespace, uids
from tests.support.operator import remove_lease, with_own_lease
from tests.support.proxy import open_proxy
from tests.support.waiting import eventually, running

_QUIET = 0.6
"""Seconds without a write that count as rest: several times what the operator gathers for."""
_RETRYING = {"leaderElection": {"retryPeriod": "2s"}}
_SET = "PodCliqueSet app"
_numbers = itertools.count()


class Schedule(NamedTuple):
    story: str
    fault: str
    write: int

    def __str__(self):
        return "/".join(map(str, self))


class Calm(NamedTuple):
    """How a story goes when nothing disturbs it."""

    state: dict
    writes: int
    pods_created: int


class Trial:
    def __init__(self, sandbox, story: Story, schedule: Schedule, launch=None):
        self.story, self.schedule = story, schedule
        self.chance = random.Random(str(schedule))
        self.patience = 60
        self.struck = self.is_over = False
        self.acted = asyncio.Event()
        self._sandbox, self._launch = sandbox, launch or self._fork
        self._fork_servers = itertools.cycle((0, 1))
        self._name = f"chaos-{next(_numbers)}"
        self._config, self._address = CONFIG | _RETRYING, private_address()
        self._aftermath = []
        self._starts = 0
        self._operator = self._watchman = None
        self._stack, self._watching = AsyncExitStack(), AsyncExitStack()

    async def in_calm(self) -> Calm:
        async with self._stack:
            await self._set_up()
            await self._act({})
            state = await self._at_rest(self._is_complete)
            return Calm(state, self.wire.writes, self._watchman.created)

    async def under(self, fault, calm: Calm) -> list[str]:
        """What went wrong."""

        async def strike(request):
            self.struck = True
            return await fault(self, request)

        def is_as_in_calm(state):
            wanted = calm.state
            if self.story.races:
                self._is_complete(state)
                state, wanted = state[_SET], wanted[_SET]
            assert not (found := list(differences(state, wanted))), "; ".join(found[:5])

        problems = []
        async with self._stack:
            await self._set_up()
            await self._act({self.schedule.write: strike}, calm)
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
            if self.story.on_drained_node and (left := await drains.pods_on_drained_node(self.ns)):
                problems.append(f"these are still on the drained node: {left}")
            problems += [f"the operator logged {e}" for e in self._log() if e["level"] == "error"]
            return problems or await self._leaks()

    def aftermath(self, work):
        self._aftermath.append(asyncio.create_task(work))

    def crash(self):
        self._kill_operator()
        self.aftermath(self._start_operator())

    async def has_written(self, count, quiet=_QUIET):
        """Returns after this many more writes, or once the operator has none left to make."""
        goal = self.wire.writes + count
        await self._has_started()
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

    async def _set_up(self):
        self._stack.callback(setattr, self, "is_over", True)
        self.ns = await Namespace.create(self._sandbox, self._name)
        self._folder = self._sandbox.folder / self._name
        self._folder.mkdir()
        self.wire = await self._stack.enter_async_context(
            open_proxy(self._sandbox, self._folder, Wire)
        )
        self.wire.translator = OneNamespace(self._name)
        self._pods = Informer(Api(self._sandbox.client, kinds.POD, Pod), namespace=self._name)
        if self.story.on_drained_node:
            await self._set_up_nodes()
        self._stack.push_async_callback(self._tear_down)
        await self._start_operator()
        if self.story.before:
            await self.ns.deploy(self.story.before)
        await self._has_started()
        self._before = await self._at_rest(lambda state: None)
        self._claims = uids(await self.ns.list(kinds.VOLUME_CLAIM))
        await self.watch_pods()

    async def _set_up_nodes(self):
        self.wire.translator = drains.OnOwnNodes(self.ns, self.story.on_drained_node)
        await self._stack.enter_async_context(drains.own_nodes(self.ns))
        if self.story.evicts:
            webhook = drains.eviction_webhook(self.ns, self._address, self._folder)
            self._config |= await self._stack.enter_async_context(webhook)

    async def _act(self, traps, calm=None):
        minimums = _minimums(self._before) | (_minimums(calm.state) if calm else {})
        minimums |= SCALED_GANGS if self.story.races else {}
        self._watchman = watchman = Watchman(self.story, minimums, self._pods)
        self._pods.subscribe(lambda c: c.replayed or watchman.see(c.old, c.new))
        self.wire.writes, self.wire.traps = 0, traps
        if self.story.unattended:
            self._kill_operator()
        if self.story.on_drained_node:
            self.wire.translator.on_drained_node = None
        await self.story.act(self.ns)
        if self.story.evicts:
            self.aftermath(drains.evict_all(self.ns, await drains.pods_on_drained_node(self.ns)))
        if self.story.unattended:
            await self._start_operator()
        self.acted.set()

    def _is_complete(self, state):
        pods = [each for name, each in state.items() if name.startswith("Pod ")]
        assert state != self._before or self._watchman.created, "nothing has happened"
        ready = [pod["status"].get("Ready") for pod in pods]
        assert ready == ["True"] * self.story.pods, ready
        assert not any(each["terminating"] or "gone" in each["owners"] for each in state.values())
        assert not (found := leftovers(state)), f"these are left over: {found}"
        assert not (found := self._watchman.survivors), f"these should have gone: {found}"
        if pcs := state.get(_SET):
            assert pcs["status"]["current"]
            assert pcs["status"]["conditions"]["Progressing"] == ["True", "Complete"]

    async def _at_rest(self, check):
        """The state, once it passes `check`, all faults are over and the operator is quiet."""
        started = time.monotonic()
        while True:
            self._check_operator()
            try:
                assert all(task.done() for task in self._aftermath), "a fault or drain never ended"
                assert self.wire.quiet_for > _QUIET, "the operator never came to rest"
                writes, state = self.wire.writes, await end_state(self.ns)
                check(state)
                assert self.wire.writes == writes, "the operator never came to rest"
                await asyncio.gather(*self._aftermath)
                return state
            except (AssertionError, ClientError) as error:
                if time.monotonic() > started + self.patience:
                    raise AssertionError(f"{self.schedule}: {error}") from error
            await asyncio.sleep(_QUIET / 2)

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
        self._kill_operator()
        for name in await self.ns.list(kinds.POD):
            with suppress(NotFound):
                await self.ns.delete(kinds.POD, name)

    def _kill_operator(self):
        if self._operator is not None:
            self._operator.kill()
        self._operator = None
        self._starts = sum(entry["msg"] == "Started" for entry in self._log())

    def _check_operator(self):
        if self._operator is not None:
            self._operator.check_running()

    async def _start_operator(self):
        await remove_lease(self._sandbox, self._name)
        config, log = self._folder / "config.json", self._folder / "operator.log"
        config.write_text(json.dumps(with_own_lease(self._config, self._name)))
        flags = {"config": config, "kubeconfig": self.wire.kubeconfig}
        arguments = [f"--{k}={v}" for k, v in (flags | {"bind-address": self._address}).items()]
        with Path(os.devnull).open("rb") as nothing, log.open("ab") as output:
            process = self._launch(["operator", *arguments], nothing, output, output)
        self._operator = Process("operator", process, log)

    def _fork(self, arguments, *streams):
        """A restart changes the hash seed, or a dependence on a set's order would not show."""
        return Fork(arguments, *streams, server=next(self._fork_servers))

    async def _has_started(self):
        def check():
            self._check_operator()
            return sum(entry["msg"] == "Started" for entry in self._log()) > self._starts

        await eventually(check)

    def _log(self):
        log = self._folder / "operator.log"
        *lines, _unfinished = log.read_bytes().split(b"\n") if log.exists() else [b""]
        return [json.loads(line) for line in lines]


def _minimums(state):
    return {
        name.removeprefix("PodGang "): {
            g["name"]: g["minReplicas"] for g in gang["spec"]["podgroups"]
        }
        for name, gang in state.items()
        if name.startswith("PodGang ")
    }
