"""`grove sandbox`."""

import asyncio
import shlex
import signal
import sys
import time
from collections.abc import AsyncGenerator, AsyncIterator, Callable, Iterable
from contextlib import aclosing, nullcontext
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import orjson
import uvloop
import yaml

from grove.api.base import Manifest
from grove.api.config import DEFAULT_SCHEDULER, OperatorConfiguration
from grove.api.config_file import parse_configuration
from grove.api.podcliqueset import PodCliqueSet
from grove.api.scalars import printable
from grove.backends import BACKENDS
from grove.cli import CommandError
from grove.cli.cluster import Session, SetInformers
from grove.cli.config import EVERY_FEATURE, load_config, load_environment
from grove.cli.flags import Target
from grove.cli.manifests import STANDARD_INPUT
from grove.cli.screens import tree
from grove.cli.screens.lines import Line, Terminal
from grove.insight.outline import outline
from grove.plan.core.conditions import AVAILABLE, PROGRESSING, Reason
from grove.runtime import logs
from grove.runtime.errors import ClientError
from grove.runtime.manager import ManagerError, stop_on_signals, unless_stopped
from grove.runtime.objects import key_of
from grove.sandbox import SandboxError, real_schedulers, stand_ins
from grove.sandbox.cluster import LASTING_LEASE, Sandbox, open_sandbox
from grove.sandbox.nodes import LEVELS

_FRAMES_TO_SETTLE = 4
_SURPLUS_SECONDS = 5
"""How long --once lets pods beyond the minimum come up, so that the last tree shows them."""

Frames = AsyncIterator[list[PodCliqueSet]]
Screen = Callable[[int], list[Line]]
"""Draws the sets in at most so many rows."""


@dataclass(frozen=True)
class Options:
    files: list[Path]
    once_within: float | None
    nodes: int
    config: Path | None
    operator: bool


def run_sandbox(options: Options) -> None:
    # Mistakes are reported before the wait, not after it.
    config, content = load_config(options.config) if options.config else _all_features_config()
    load_environment(config)
    for file in options.files:
        if file != STANDARD_INPUT and not file.exists():
            raise CommandError(f"there is no file {file}")
    stdin = sys.stdin.buffer.read() if STANDARD_INPUT in options.files else b""
    logs.configure("error", "text")

    async def run() -> bool:
        stop = stop_on_signals()
        asyncio.get_running_loop().add_signal_handler(signal.SIGHUP, stop.set)
        return await unless_stopped(stop, _run(options, config, content, stdin))

    try:
        finished = uvloop.run(run())
    except (SandboxError, ManagerError, ClientError) as error:
        raise CommandError(error) from error
    if not finished and options.once_within is not None:
        raise CommandError("interrupted before the sets were available")


def _all_features_config() -> tuple[OperatorConfiguration, bytes]:
    gangs = {DEFAULT_SCHEDULER: {"gangScheduling": True}}
    profiles = [{"name": name, "config": gangs.get(name, {})} for name in BACKENDS]
    levels = [{"domain": domain, "key": key} for domain, key in LEVELS.items()]
    topology = {"topologyAwareScheduling": {"enabled": True, "levels": levels}}
    content = orjson.dumps(EVERY_FEATURE | topology | {"scheduler": {"profiles": profiles}})
    return parse_configuration(content), content


def _with_lasting_lease(content: bytes) -> str:
    """Lengthens the Lease to outlast Ctrl-Z or a suspended laptop, as there is no standby."""
    document: Manifest = next(filter(None, yaml.safe_load_all(content)), {})
    election = (document.get("leaderElection") or {}) | LASTING_LEASE
    return yaml.safe_dump(document | {"leaderElection": election})


async def _run(
    options: Options, config: OperatorConfiguration, content: bytes, stdin: bytes
) -> None:
    schedulers = [profile.name for profile in config.scheduler.enabled_profiles]
    terminal = Terminal()
    real = list(real_schedulers.from_environment())
    terminal.say(f"Starting a control plane with {options.nodes} simulated GPU nodes")
    for scheduler in real:
        terminal.say(f"Using the real {scheduler.title} from {scheduler.folder}")
    async with open_sandbox(options.nodes, stand_ins.definitions(schedulers), real) as sandbox:
        checks = [sandbox.check_running]
        if options.operator:
            config_file = sandbox.folder / "operator.yaml"
            config_file.write_text(_with_lasting_lease(content))
            if namespace := config.leader_election.resource_namespace:
                await sandbox.ensure_namespace(namespace)
            operator = sandbox.start_operator(config_file)
            checks.append(operator.check_running)
            await sandbox.wait_for_admission(operator)
        if options.once_within is None:
            _print_usage(sandbox)
            if options.operator:
                address = f"{sandbox.operator_address}:{config.server.metrics.port}"
                print(f"Metrics are at http://{address}/metrics", flush=True)
        if options.files:
            flags = map(_filename_flag, options.files)
            applied = await sandbox.kubectl("apply", *flags, stdin=stdin, with_warnings=True)
            print(applied, end="", flush=True)

        informers = SetInformers(Session(sandbox.client, Target(all_namespaces=True), "default"))
        screen = partial(_draw_sets, informers, terminal)
        async with aclosing(_frames(informers, terminal, screen, checks)) as frames:
            if options.once_within is None:
                await _follow(frames, terminal, screen)
                return
            sets = await _await_availability(frames, options.once_within)
        terminal.show(screen(tree.DEFAULT_ROWS))
        if options.files and not sets:
            raise CommandError("there is no PodCliqueSet in the files to wait for")
        if failed := [pcs for pcs in sets if not pcs.status.says(AVAILABLE)]:
            raise CommandError("; ".join(map(_why_unavailable, failed)))


def _filename_flag(file: Path) -> str:
    """Quotes a file name for kubectl, which reads the flag's value as a line of CSV."""
    quoted = str(file).replace('"', '""')
    return f'--filename="{quoted}"'


def _print_usage(sandbox: Sandbox) -> None:
    print(
        "The sandbox is up, until you press Ctrl-C. To use it from another terminal:\n"
        f"  export KUBECONFIG={shlex.quote(str(sandbox.kubeconfig))}\n"
        f"  alias kubectl={shlex.quote(str(sandbox.kubectl_path))}\n"
        f"Logs are in {sandbox.folder}",
        flush=True,
    )


async def _frames(
    informers: SetInformers,
    terminal: Terminal,
    screen: Screen,
    checks: Iterable[Callable[[], None]],
) -> AsyncGenerator[list[PodCliqueSet], None]:
    """Yields all sets several times a second, and redraws them if the output is a terminal."""
    await informers.fill()
    with terminal.live(transient=True) if terminal.is_live else nullcontext(None) as draw:
        async with aclosing(informers.frames()) as frames:
            async for changed in frames:
                for check in checks:
                    check()
                if draw and changed:
                    draw(screen(terminal.height - 1))
                yield sorted(informers.sets, key=key_of)


async def _follow(frames: Frames, terminal: Terminal, screen: Screen) -> None:
    """Runs until cancelled. A pipe gets the tree each time the sets have stopped changing."""
    last, unchanged = None, 0
    async for sets in frames:
        versions = [pcs.metadata.resource_version for pcs in sets]
        last, unchanged = versions, unchanged + 1 if versions == last else 0
        if unchanged == _FRAMES_TO_SETTLE and not terminal.is_live:
            terminal.show(screen(tree.DEFAULT_ROWS))


async def _await_availability(frames: Frames, timeout: float) -> list[PodCliqueSet]:
    """Returns the sets once they are available, or when the timeout is up."""
    deadline = time.monotonic() + timeout
    while True:
        sets = await anext(frames)
        reasons = set(map(_reason, sets))
        if all(pcs.status.says(AVAILABLE) for pcs in sets):
            deadline = min(deadline, time.monotonic() + _SURPLUS_SECONDS)
        if reasons <= {Reason.COMPLETE} or time.monotonic() >= deadline:
            return sets


def _draw_sets(informers: SetInformers, terminal: Terminal, rows: int) -> list[Line]:
    outlined = [(snapshot.pcs, outline(snapshot, {})) for snapshot in informers.snapshots()]
    return tree.draw(outlined, terminal.width, rows)


def _reason(pcs: PodCliqueSet) -> str | None:
    progress = pcs.status.condition(PROGRESSING)
    return None if progress is None else progress.reason


def _why_unavailable(pcs: PodCliqueSet) -> str:
    progress = pcs.status.condition(PROGRESSING)
    cause = "no operator has seen it" if progress is None else printable(progress.message)
    return f"{key_of(pcs)} is not available: {cause}"
