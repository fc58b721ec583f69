"""`grove rollout status` and `grove rollout history`."""

import sys
import time
from collections.abc import Callable
from contextlib import aclosing, nullcontext
from datetime import UTC, datetime

from grove.api.podcliqueset import Revision
from grove.api.scalars import parse_duration
from grove.cli import CommandError, lookup
from grove.cli.cluster import Session, SetInformers, run
from grove.cli.flags import Target
from grove.cli.kubectl_yaml import write_yaml
from grove.cli.screens import changes, lines
from grove.cli.screens.lines import BOLD, DIM, GOOD, WARNING, Line, Span, Terminal
from grove.insight.causes.cause import short_duration
from grove.insight.history import HistoryEntry, history_entries
from grove.insight.progress import Progress, RolloutState, progress_of
from grove.insight.snapshot import Snapshot
from grove.plan.core.conditions import count

_BAR_WIDTH = 24


def run_status(target: Target, name: str, timeout: str, *, watch: bool, as_json: bool) -> None:
    try:
        seconds = parse_duration(f"{timeout}s" if timeout.isdecimal() else timeout).total_seconds()
    except ValueError as error:
        raise CommandError(f"--timeout: {error}") from None

    async def follow(session: Session) -> None:
        informers, terminal = await lookup.find_one_set(session, name), Terminal()
        set_name = next(iter(informers.sets)).metadata.name
        with terminal.live() if terminal.is_live and not as_json else nullcontext(None) as draw:

            def report(progress: Progress) -> None:
                if draw:
                    draw(_with_bar(progress, terminal.width))
                else:
                    _append(terminal, progress, as_json=as_json)

            progress = await _await_end(informers, report, seconds, watch=watch)
        command = " ".join(["grove", "explain", set_name, *session.flags])
        if progress.state is RolloutState.FAILED:
            raise CommandError(f"the rollout cannot go on: {progress.message}; see `{command}`")
        if watch and progress.state is not RolloutState.COMPLETE:
            raise CommandError(f"the rollout was not complete after {timeout}; see `{command}`")

    run(target, follow)


async def _await_end(
    informers: SetInformers, report: Callable[[Progress], None], seconds: float, *, watch: bool
) -> Progress:
    """Reports progress until the rollout ends, or for `seconds` unless that is 0."""
    deadline, reported, progress = time.monotonic() + seconds, None, _progress(informers)
    async with aclosing(informers.frames()) as frames:
        async for changed in frames:
            progress = _progress(informers) if changed else progress
            current = progress
            if informers.outage:
                current = progress._replace(
                    message=f"out of date, and trying again: {informers.outage}"
                )
            if current != reported:
                report(reported := current)
            late = seconds != 0 and time.monotonic() > deadline
            if late or not watch or progress.state in (RolloutState.COMPLETE, RolloutState.FAILED):
                break
    return progress


def _progress(informers: SetInformers) -> Progress:
    for snapshot in informers.snapshots():
        return progress_of(snapshot)
    raise CommandError("the set was deleted")


def _headline(progress: Progress) -> str:
    if progress.revision is None:
        return "No revision yet"
    pods = f"{progress.ready} of {count(progress.desired, 'pod')} updated and ready"
    held = f"{count(progress.held, 'pod')} held back" if progress.held else ""
    if progress.is_partial and not progress.desired:
        return f"Revision {progress.revision} has updated nothing{held and f': {held}'}"
    done = " is rolled out" + " up to the partition" * progress.is_partial
    done = done if progress.state is RolloutState.COMPLETE else ""
    return f"Revision {progress.revision}{done}: {pods}{held and f', {held}'}"


def _append(terminal: Terminal, progress: Progress, *, as_json: bool) -> None:
    if not as_json:
        terminal.say("; ".join(filter(None, (_headline(progress), _detail(progress)))))
        return
    content: dict[str, object] = {
        "state": progress.state,
        "message": progress.message,
        "revision": progress.revision,
        "desiredPods": progress.desired,
        "updatedPods": progress.updated,
        "readyPods": progress.ready,
        "heldPods": progress.held,
    }
    terminal.json(content, one_line=True)


def _detail(progress: Progress) -> str:
    """Returns the progress message, except for a failure, whose message goes into the error."""
    return "" if progress.state is RolloutState.FAILED else progress.message


def _with_bar(progress: Progress, width: int | None) -> list[Line]:
    ready, starting = progress.ready, progress.updated - progress.ready
    parts = [(ready, Span("█", GOOD)), (starting, Span("▒", WARNING))]
    bar = lines.bar(parts, progress.desired, _BAR_WIDTH)
    detail = lines.prose(_detail(progress), width, DIM) if _detail(progress) else []
    return [[*bar, Span(f"  {_headline(progress)}")], *detail]


def run_history(target: Target, name: str, number: int | None, *, as_json: bool) -> None:
    async def read(session: Session) -> Snapshot:
        return (await lookup.find_one_set(session, name)).snapshots()[0]

    snapshot, terminal = run(target, read), Terminal()
    chosen = find_revision(snapshot, number)
    if number is not None and as_json:
        terminal.json({"revision": number, "template": chosen.data.template.manifest()})
    elif number is not None:
        write_yaml([chosen.data.template.manifest()], sys.stdout.buffer, only_ascii=True)
    elif as_json:
        terminal.json(
            {"revisions": [_as_json(entry, chosen) for entry in history_entries(snapshot)]}
        )
    else:
        terminal.show(_table(snapshot, terminal.width))


def find_revision(snapshot: Snapshot, number: int | None) -> Revision:
    """Returns the revision with this number, or the newest if the number is None."""
    if not snapshot.history:
        raise CommandError(f"{snapshot.name} has no revision yet; see `grove explain`")
    for revision in snapshot.history:
        if number in (None, revision.revision):
            return revision
    kept = ", ".join(str(stored.revision) for stored in reversed(snapshot.history))
    raise CommandError(f"{snapshot.name} has no revision {number}; it has {kept}")


def _table(snapshot: Snapshot, width: int | None) -> list[Line]:
    rows, now = [("REVISION", "AGE", "PODS", "CHANGES")], datetime.now(UTC)
    for revision, pods, changed in history_entries(snapshot):
        age = short_duration(now - revision.metadata.creation_timestamp)
        summary = "-" if changed is None else changes.summarize(changed)
        rows.append((str(revision.revision), age, str(pods), summary))
    drawn: list[Line] = []
    for number, age, running, summary in rows:
        head, style = f"{number:10}{age:8}{running:7}", "" if drawn else BOLD
        drawn += lines.beside([Span(head, style)], summary, width, style)
    return drawn


def _as_json(entry: HistoryEntry, newest: Revision) -> dict[str, object]:
    return {
        "revision": entry.revision.revision,
        "created": entry.revision.metadata.creation_timestamp,
        "current": entry.revision is newest,
        "pods": entry.pods,
        "changes": None if entry.changes is None else changes.as_json(entry.changes),
    }
