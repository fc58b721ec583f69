"""The set's update: when it begins and ends, and which replica has the turn."""

from collections.abc import Mapping
from datetime import datetime

from grove.api import kinds
from grove.api.kinds import Kind
from grove.api.meta import is_open
from grove.api.podcliqueset import (
    PodCliqueSetStatus,
    ReplicaUpdateProgress,
    SetUpdateProgress,
    UpdateType,
)
from grove.plan.blueprint import Blueprint
from grove.plan.status.tally import Mark, Note, Summary, Total


def update_progress(
    blueprint: Blueprint, old: PodCliqueSetStatus, total: Total, now: datetime
) -> SetUpdateProgress | None:
    """An edit starts an update. So does any change of strategy that makes outdated pods due."""
    behind = total.behind.items() if blueprint.rolls else ()
    due = {index: summary for index, summary in behind if index >= blueprint.partition}
    before = old.update_progress
    edited = old.current_generation_hash not in (None, blueprint.revision.generation_hash)
    if edited or (due and not is_open(before)):
        started, ended = now, None
    elif before is not None:
        started, ended = before.update_started_at or now, before.update_ended_at
    else:
        return None

    coherent = due and blueprint.strategy is UpdateType.COHERENT
    cliques = before.in_scope_standalone_pod_cliques if before and not edited else []
    groups = before.in_scope_pod_clique_scaling_groups if before and not edited else []
    return SetUpdateProgress(
        update_started_at=started,
        update_ended_at=None if due else ended or now,
        updated_pod_cliques_count=total.counts[Note("updated", kinds.CLIQUE)],
        total_pod_cliques_count=blueprint.replicas * len(blueprint.standalone),
        updated_pod_clique_scaling_groups_count=total.counts[Note("updated", kinds.GROUP)],
        total_pod_clique_scaling_groups_count=blueprint.replicas * len(blueprint.groups),
        in_scope_standalone_pod_cliques=_scope(kinds.CLIQUE, cliques, total) if coherent else [],
        in_scope_pod_clique_scaling_groups=_scope(kinds.GROUP, groups, total) if coherent else [],
        currently_updating=_turn(blueprint, before, due, now),
    )


def stake(replica: Summary) -> list[bool]:
    """Those that have least to lose go first."""
    return [mark in replica.marks for mark in (Mark.SCHEDULED, Mark.UNBREACHED)]


def _turn(
    blueprint: Blueprint,
    before: SetUpdateProgress | None,
    due: Mapping[int, Summary],
    now: datetime,
) -> list[ReplicaUpdateProgress]:
    """A replica keeps its turn through further edits, so that bad ones all fall on the same."""
    current = before.currently_updating[0] if before and before.currently_updating else None
    if current is not None and current.replica_index in due:
        index, started = current.replica_index, current.update_started_at
    elif due and not blueprint.paused:
        index, started = min(due, key=lambda each: stake(due[each])), now
    else:
        return []
    message = wait.message if (wait := due[index].wait) else None
    return [ReplicaUpdateProgress(replica_index=index, update_started_at=started, message=message)]


def _scope(kind: Kind, so_far: list[str], total: Total) -> list[str]:
    notes = (each for each in total.counts if isinstance(each, Note))
    return sorted(
        {*so_far, *(n.template for n in notes if n.fact == "outdated" and n.kind == kind)}
    )
