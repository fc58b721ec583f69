"""Whether an operator is looking after a set. A user's rights seldom reach the operator's pods."""

from collections.abc import Iterable, Iterator
from contextlib import suppress
from datetime import datetime, timedelta
from typing import NamedTuple

from grove.api.core import Builtin
from grove.api.meta import Status
from grove.api.scalars import EPOCH
from grove.insight.snapshot import Snapshot
from grove.plan import incarnations
from grove.plan.status.conditions import PROGRESSING


class Term(NamedTuple):
    """What the operators' Lease says."""

    lease: str
    holder: str
    renewed: datetime
    ends: datetime


def arrears(snapshot: Snapshot) -> str | None:
    """Something that a running operator would put right within moments."""
    pcs, reported = snapshot.pcs, snapshot.pcs.status.condition(PROGRESSING)
    if reported is None:
        return "the set has not been taken over" if snapshot.own_cliques else "the set is untouched"
    if reported.observed_generation != pcs.metadata.generation:
        what = "deletion" if pcs.metadata.terminating else "last edit"
        return f"the set's {what} has not been acted on"
    return None if pcs.metadata.terminating else next(_stale_children(snapshot), None)


def _stale_children(snapshot: Snapshot) -> Iterator[str]:
    for name, group in snapshot.own_groups.items():
        if group.status.observed_generation != group.metadata.generation:
            yield f"the last change to {name} has not been acted on"
    for name, clique in snapshot.own_cliques.items():
        status = clique.status
        pods = incarnations.current(snapshot.pods_of(clique), incarnations.of(clique))
        ready = sum(pod.live and pod.ready for pod in pods)
        if status.observed_generation != clique.metadata.generation:
            yield f"the last change to {name} has not been acted on"
        elif (status.replicas, status.ready_replicas) != (len(pods), ready):
            yield f"the status of {name} does not match its pods"


def statuses(snapshot: Snapshot) -> list[Status]:
    """Only an operator changes them."""
    groups, cliques = snapshot.groups, snapshot.cliques
    return [snapshot.pcs.status, *(g.status for g in groups), *(c.status for c in cliques)]


def last_term(leases: Iterable[Builtin], snapshot: Snapshot) -> Term | None:
    """None also if the set was looked after since it ended: that operator takes no Lease."""
    term = max(map(_term, leases), key=lambda each: each.ends, default=None)
    times = (c.last_transition_time for status in statuses(snapshot) for c in status.conditions)
    return term if term and max(times, default=EPOCH) <= term.ends else None


def _term(lease: Builtin) -> Term:
    spec, metadata, renewed = lease.spec, lease.metadata, lease.metadata.creation_timestamp
    with suppress(KeyError):
        renewed = datetime.fromisoformat(spec["renewTime"])
    ends = renewed + timedelta(seconds=spec.get("leaseDurationSeconds", 0))
    name = f"{metadata.namespace}/{metadata.name}"
    return Term(name, spec.get("holderIdentity") or "", renewed, ends)
