"""`grove explain`: reads a set and what surrounds it, and prints why it is not ready."""

import asyncio
import shlex
import time
from collections.abc import Iterator, Sequence
from dataclasses import replace
from datetime import UTC, datetime

from grove.api import kinds, labels
from grove.api.config import LEASE_NAME
from grove.api.core import Builtin
from grove.api.kinds import Kind
from grove.cli import CommandError, lookup
from grove.cli.cluster import Session, SetInformers, run
from grove.cli.evidence import gather_evidence
from grove.cli.flags import Target
from grove.cli.lookup import Child
from grove.cli.screens import lines
from grove.cli.screens.lines import BOLD, GOOD, Line, Span, Terminal, warn
from grove.insight import progress
from grove.insight.causes import Selection, explain
from grove.insight.causes.cause import Advice, Cause, Why
from grove.insight.progress import LeaseInfo
from grove.insight.snapshot import Snapshot
from grove.plan.core.conditions import count
from grove.runtime.api import named
from grove.runtime.election import LEASES

_LEASE = Kind(*LEASES)
_PROBE_SECONDS, _POLL_SECONDS = 5, 0.5
"""A leader renews its Lease every 2 s by default, and answers an edit sooner."""
_NEED_NO_ADVICE = (
    Why.WAITING_FOR_OTHER_SCHEDULER,
    Why.WAITING_FOR_GANG,
    Why.WAITING_FOR_BASE_GANG,
    Why.WAITING_FOR_PARENTS,
)


def run_explain(target: Target, name: str, *, as_json: bool) -> None:
    run(target, lambda session: _explain(session, name, as_json=as_json))


async def _explain(session: Session, name: str, *, as_json: bool) -> None:
    informers, child = await lookup.find_set_or_child(session, name)
    snapshot, lease, no_operator = await _probe_operator(session, informers)
    selection = _selection(snapshot, child) if child else None
    evidence = await gather_evidence(session, snapshot, selection)
    evidence = replace(evidence, lease=lease, no_operator=no_operator)
    causes = explain(snapshot, evidence, datetime.now(UTC), selection)

    terminal, kind = Terminal(), (child.kind if child else kinds.SET).kind
    metadata = child.metadata if child else snapshot.pcs.metadata
    warn(session.warnings)
    if as_json:
        about = {"kind": kind, "namespace": metadata.namespace, "name": metadata.name}
        described = [_as_json(cause, session.flags) for cause in causes]
        terminal.json(about | {"set": snapshot.name, "causes": described})
    else:
        ready_message = (
            f"Nothing holds up {kind} {metadata.name}: {_readiness(snapshot, selection)}."
        )
        terminal.show(draw(causes, ready_message, session.flags, terminal.width))


def _readiness(snapshot: Snapshot, selection: Selection | None) -> str:
    cliques = [
        c for name, c in snapshot.own_cliques.items() if not selection or name in selection.cliques
    ]
    pods = [pod for clique in cliques for pod in snapshot.pods_of(clique) if pod.live]
    if selection and selection.pod:
        found = any(pod.metadata.name == selection.pod for pod in pods)
        return "it is ready" if found else "it is being deleted"
    ready = sum(pod.ready for pod in pods)
    return f"{ready} of {count(len(pods), 'pod')} ready" if pods else "it is scaled to zero"


def _selection(snapshot: Snapshot, child: Child) -> Selection:
    name = child.metadata.name
    if child.kind == kinds.POD:
        return Selection([child.metadata.labels.get(labels.CLIQUE, "")], name)
    if child.kind == kinds.CLIQUE:
        return Selection([name])
    label, cliques = labels.GANG if child.kind == kinds.GANG else labels.GROUP, snapshot.own_cliques
    return Selection([key for key in cliques if cliques[key].metadata.labels.get(label) == name])


async def _probe_operator(
    session: Session, informers: SetInformers
) -> tuple[Snapshot, LeaseInfo | None, bool]:
    """Returns the latest snapshot and Lease, and whether the set seems to have no operator.

    An operator that is only a moment behind gets time to catch up.
    """
    first = snapshot = _only_snapshot(informers)
    consequence = "a stopped operator shows only once it leaves work undone"
    by_name = named(LEASE_NAME)
    leases = await session.try_list(_LEASE, Builtin, consequence, fields=by_name)
    first_lease = lease = progress.latest_lease(leases or (), snapshot)
    deadline = time.monotonic() + _PROBE_SECONDS
    while progress.statuses(snapshot) == progress.statuses(first):
        # The Lease's times come from another clock, so any renewal counts as proof of life.
        lapsed = lease is not None and lease == first_lease and lease.ends < datetime.now(UTC)
        if not (lapsed or progress.unreconciled(snapshot)):
            break
        if time.monotonic() > deadline:
            return snapshot, lease, True
        await asyncio.sleep(_POLL_SECONDS)
        await informers.fill()
        snapshot = _only_snapshot(informers)
        leases = leases and await session.try_list(_LEASE, Builtin, None, fields=by_name)
        lease = progress.latest_lease(leases or (), snapshot)
    return snapshot, lease, False


def _only_snapshot(informers: SetInformers) -> Snapshot:
    for snapshot in informers.snapshots():
        return snapshot
    raise CommandError("the set has just been deleted")


def draw(
    causes: Sequence[Cause], ready_message: str, flags: Sequence[str], width: int | None
) -> Iterator[Line]:
    """Draws the root cause with its advice, then the others. With none, says `ready_message`."""
    rest = list(causes)
    if rest and not rest[0].latent:
        root = rest.pop(0)
        yield from lines.prose(_sentence(root), width, BOLD)
        yield from ([], [Span("What to do:")])
        yield from _advice(root.advice, flags, width, 2)
    else:
        yield from lines.prose(ready_message, width, GOOD)
    if rest:
        yield from ([], [Span("Also:")])
    for cause in rest:
        yield from lines.prose(_sentence(cause), width, lead="- ")
        yield from _advice(() if cause.why in _NEED_NO_ADVICE else cause.advice, flags, width, 4)


def _sentence(cause: Cause) -> str:
    sentence = f"{cause.sentence.rstrip('. ')}."
    if cause.more and cause.noun:
        guessed = f", {cause.unread} of them judged by status alone" if cause.unread else ""
        sentence += f" The same goes for {count(cause.more, f'more {cause.noun}')}{guessed}."
    return sentence


def _advice(
    steps: Sequence[Advice], flags: Sequence[str], width: int | None, indent: int
) -> Iterator[Line]:
    for text, words in steps:
        yield from lines.prose(text, width, lead=" " * indent)
        yield from [lines.command(_with_flags(words, flags), indent + 2)] if words else ()


def _with_flags(words: Sequence[str], flags: Sequence[str]) -> list[str]:
    everywhere = "-A" in words and flags[:1] == ["-n"]
    return [*words, *flags[2 * everywhere :]]


def _as_json(cause: Cause, flags: Sequence[str]) -> dict[str, object]:
    return {
        "reason": cause.why,
        "message": _sentence(cause),
        "count": cause.more + 1,
        "latent": cause.latent,
        "advice": [
            {"text": text, "command": shlex.join(_with_flags(words, flags)) if words else None}
            for text, words in cause.advice
        ],
    }
