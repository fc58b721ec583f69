"""Checks the flags, finds the pods, and either follows their logs or reads them once."""

import signal
import time
from collections.abc import Sequence
from typing import NamedTuple

from grove.api import kinds
from grove.api.core import Pod, Stateful
from grove.api.scalars import parse_duration
from grove.cli import CommandError
from grove.cli.cluster import Session, run
from grove.cli.flags import Target
from grove.cli.logs.follow import Following
from grove.cli.logs.once import Reading
from grove.cli.logs.output import Output
from grove.cli.logs.reader import LogRequest, Window
from grove.cli.logs.selection import select
from grove.cli.logs.sources import container_names, lacking, sources_in
from grove.cli.lookup import suggest
from grove.plan.core.conditions import abridged
from grove.plan.workload import startup
from grove.sandbox import nodes


class Options(NamedTuple):
    name: str
    part: str | None
    follow: bool
    previous: bool
    timestamps: bool
    as_json: bool


def log_request(containers: list[str], since: str | None, tail: int, most: int) -> LogRequest:
    try:
        seconds = parse_duration(since or "0").total_seconds()
    except ValueError as error:
        raise CommandError(f"--since: {error}") from None
    if seconds < 0:
        raise CommandError("--since must not be negative")
    window = Window(time.monotonic(), seconds or None, None if tail < 0 else tail)
    return LogRequest(list(dict.fromkeys(containers)), window, most)


def run_logs(target: Target, options: Options, request: LogRequest) -> None:
    if options.follow and options.previous:
        raise CommandError("give either --follow or --previous: a previous log gets no new lines")
    # Python's own handler would wait for a write that a stalled pipe blocks.
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    output = Output(timestamps=options.timestamps, as_json=options.as_json)
    run(target, lambda session: _print_logs(session, options, request, output))


async def _print_logs(
    session: Session, options: Options, request: LogRequest, output: Output
) -> None:
    informers, selection = await select(session, options.name, options.part)
    pods = [pod for pod in informers.pods if selection.includes(pod)]
    if selection.pod and not options.follow:
        pods = [pod for pod in informers.pods if pod.metadata.name == selection.pod]
    _check_containers(selection.name, pods, request.containers, output)
    await _refuse_the_sandbox(session)
    sources = {source: pod for pod in pods for source in sources_in(pod, request.containers)}
    output.expect(sources)
    if not options.follow:
        if not pods:
            raise CommandError(
                f"{selection.name} has no pods; see `grove explain`, or wait with -f"
            )
        await Reading(session.client, output, request, previous=options.previous).run(sources)
    elif len(sources) > request.most_streams:
        raise CommandError(
            f"{selection.name} has {len(sources)} logs, and at most {request.most_streams} are "
            "followed at once; name a group or an instance, or raise --max-log-requests"
        )
    else:
        await Following(session.client, informers, selection, output, request).run()


def _check_containers(name: str, pods: list[Pod], wanted: Sequence[str], output: Output) -> None:
    """Refuses a container that no pod has, and says what the choice of containers leaves out."""
    known = sorted({container for pod in pods for container in container_names(pod)})
    for container in (each for each in wanted if pods and each not in known):
        raise CommandError(f"{name} has no container {container!r}; {suggest(container, known)}")
    left_out = set[str]()
    for pod in pods:
        if shown := {source.container for source in sources_in(pod, wanted)}:
            left_out |= {*container_names(pod)} - shown - {startup.CONTAINER_NAME}
        else:
            output.notice(lacking(wanted), *sources_in(pod, ()))
    if left_out and not wanted:
        others = abridged(sorted(left_out))
        output.notice(f"showing each pod's default container; -c also takes {others}")


async def _refuse_the_sandbox(session: Session) -> None:
    candidates = await session.try_list(kinds.NODE, Stateful, None, labels=nodes.SELECTOR)
    if any(map(nodes.is_simulated, candidates or ())):
        raise CommandError("the sandbox's nodes are simulated: no container runs or writes a log")
