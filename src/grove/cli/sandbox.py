"""`grove sandbox`."""

import asyncio
import shlex
import signal
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import uvloop
from rich.console import Console, Group
from rich.live import Live

from grove.api.podcliqueset import PodCliqueSet
from grove.cli.config import load_config
from grove.cli.exits import CommandError
from grove.cli.tree import printable, set_tree
from grove.plan.status.conditions import AVAILABLE, PROGRESSING
from grove.plan.status.progress import Reason
from grove.reconcilers.cache import Cache
from grove.runtime import logs
from grove.runtime.errors import ClientError
from grove.runtime.manager import Manager, ManagerError, stop_on_signals, unless_stopped
from grove.runtime.objects import key_of
from grove.sandbox import SandboxError
from grove.sandbox.cluster import Sandbox, open_sandbox

_REDRAW_SECONDS = 0.25
_SETTLE_SECONDS = 5
"""How long --once lets pods beyond the minimum come up, so that the last picture shows them."""


@dataclass(frozen=True)
class Options:
    files: list[Path]
    once_within: float | None
    nodes: int
    config: Path | None
    operator: bool


def run_sandbox(options: Options) -> None:
    load_config(options.config)  # Fail before the wait, not after it.
    for file in options.files:
        if str(file) != "-" and not file.exists():
            raise CommandError(f"there is no file {file}")
    logs.configure("error", "text")

    async def run() -> bool:
        stop = stop_on_signals()
        asyncio.get_running_loop().add_signal_handler(signal.SIGHUP, stop.set)
        return await unless_stopped(stop, _session(options, Console(highlight=False, markup=False)))

    try:
        finished = uvloop.run(run())
    except (SandboxError, ManagerError, ClientError) as error:
        raise CommandError(error) from error
    if not finished and options.once_within is not None:
        raise CommandError("interrupted before the sets were available")


async def _session(options: Options, console: Console) -> None:
    console.print(f"Starting a control plane with {options.nodes} simulated GPU nodes")
    async with open_sandbox(options.nodes) as sandbox:
        operator = sandbox.start_operator(options.config) if options.operator else None
        if options.once_within is None:
            _print_directions(sandbox, console)
        if options.files:
            flags = [f"--filename={file}" for file in options.files]
            console.out(await sandbox.kubectl("apply", *flags, stdin=None), end="")

        def check_running() -> None:
            sandbox.check_running()
            if operator is not None:
                operator.check_running()

        cache, manager = Cache(sandbox.client), Manager()
        manager.informers += cache.sets, cache.gangs, cache.cliques, cache.pods
        watching = asyncio.create_task(manager.run(asyncio.Event()))
        try:
            await manager.started.wait()
            if options.files and options.once_within is not None and not list(cache.sets):
                raise CommandError("there is no PodCliqueSet in the files to wait for")
            await _show(cache, console, options.once_within, check_running)
        finally:
            watching.cancel()
            await asyncio.gather(watching, return_exceptions=True)


def _print_directions(sandbox: Sandbox, console: Console) -> None:
    console.out(
        "The sandbox is up, until you press Ctrl-C. To use it from another terminal:\n"
        f"  export KUBECONFIG={shlex.quote(str(sandbox.kubeconfig))}\n"
        f"  alias kubectl={shlex.quote(str(sandbox.kubectl_path))}\n"
        f"Logs are in {sandbox.folder}"
    )


async def _show(
    cache: Cache, console: Console, once_within: float | None, check_running: Callable[[], None]
) -> None:
    """Draw all sets, for ever or until they are available. A pipe gets only settled pictures."""
    deadline = None if once_within is None else time.monotonic() + once_within
    printed = None
    with Live(console=console, auto_refresh=False, transient=True) as live:
        while True:
            check_running()
            sets = sorted(cache.sets, key=key_of)
            picture = Group(*(set_tree(pcs, cache) for pcs in sets))
            waiting = [pcs for pcs in sets if not pcs.status.says(AVAILABLE)]
            reasons = [_reason(pcs) for pcs in sets]
            complete = all(reason == Reason.COMPLETE for reason in reasons)
            if deadline is not None:
                if not waiting:
                    deadline = min(deadline, time.monotonic() + _SETTLE_SECONDS)
                if complete or Reason.INVALID_SPEC in reasons or time.monotonic() >= deadline:
                    break
            if console.is_terminal:
                live.update(picture, refresh=True)
            elif deadline is None and complete:
                state = [(pcs.metadata.uid, pcs.metadata.resource_version) for pcs in sets]
                if state != printed:
                    console.print(picture)
                    printed = state
            await asyncio.sleep(_REDRAW_SECONDS)

    console.print(picture)
    if waiting:
        raise CommandError("; ".join(map(_why_unavailable, waiting)))


def _reason(pcs: PodCliqueSet) -> str | None:
    progress = pcs.status.condition(PROGRESSING)
    return None if progress is None else progress.reason


def _why_unavailable(pcs: PodCliqueSet) -> str:
    progress = pcs.status.condition(PROGRESSING)
    cause = "no operator has seen it" if progress is None else printable(progress.message)
    return f"{key_of(pcs)} is not available: {cause}"
