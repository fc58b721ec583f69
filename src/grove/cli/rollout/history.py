"""`grove rollout history`."""

import sys
from datetime import UTC, datetime

from grove.api.revision import Revision
from grove.cli.cluster import Target, lookup
from grove.cli.cluster.session import Session, run
from grove.cli.exits import CommandError
from grove.cli.manifests.writing import write_yaml
from grove.cli.screens import changes, lines
from grove.cli.screens.lines import STRONG, Line, Span
from grove.cli.screens.terminal import Terminal
from grove.insight.causes.cause import span
from grove.insight.history import Chapter, chapters
from grove.insight.snapshot import Snapshot


def run_history(target: Target, name: str, number: int | None, *, as_json: bool) -> None:
    async def read(session: Session) -> Snapshot:
        return (await lookup.find_one_set(session, name)).snapshots()[0]

    snapshot, terminal = run(target, read), Terminal()
    chosen = numbered(snapshot, number)
    if number is not None and as_json:
        terminal.json({"revision": number, "template": chosen.data.template.manifest()})
    elif number is not None:
        write_yaml([chosen.data.template.manifest()], sys.stdout.buffer, only_ascii=True)
    elif as_json:
        terminal.json({"revisions": [_as_json(each, chosen) for each in chapters(snapshot)]})
    else:
        terminal.show(_table(snapshot, terminal.width))


def numbered(snapshot: Snapshot, number: int | None) -> Revision:
    """By default the newest."""
    if not snapshot.history:
        raise CommandError(f"{snapshot.name} has no revision yet; see `grove explain`")
    for revision in snapshot.history:
        if number in (None, revision.revision):
            return revision
    kept = ", ".join(str(each.revision) for each in reversed(snapshot.history))
    raise CommandError(f"{snapshot.name} has no revision {number}; it has {kept}")


def _table(snapshot: Snapshot, width: int | None) -> list[Line]:
    rows, now = [("REVISION", "AGE", "PODS", "CHANGES")], datetime.now(UTC)
    for revision, pods, changed in chapters(snapshot):
        age = span(now - revision.metadata.creation_timestamp)
        told = "-" if changed is None else changes.in_brief(changed)
        rows.append((str(revision.revision), age, str(pods), told))
    drawn: list[Line] = []
    for number, age, running, told in rows:
        head, style = f"{number:10}{age:8}{running:7}", "" if drawn else STRONG
        first, *rest = lines.prose(told, width, style, " " * len(head))
        drawn += [Span(head, style), first[1]], *rest
    return drawn


def _as_json(chapter: Chapter, newest: Revision) -> dict[str, object]:
    return {
        "revision": chapter.revision.revision,
        "created": chapter.revision.metadata.creation_timestamp,
        "current": chapter.revision is newest,
        "pods": chapter.pods,
        "changes": None if chapter.changes is None else changes.as_json(chapter.changes),
    }
