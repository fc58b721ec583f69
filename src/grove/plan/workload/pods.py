"""Which pods a clique creates and deletes, so that each index has exactly one."""

import itertools
from collections.abc import Callable, Iterator, Sequence
from datetime import UTC, datetime, timedelta
from functools import partial

from grove.api import kinds, labels
from grove.api.core import GROUP_FIELDS, Pod
from grove.api.podclique import PodClique
from grove.plan.core import incarnations
from grove.plan.core.writes import Create, Delete, Plan, Update, Write, annotating, merge_patch
from grove.plan.model.backend import PodMutation
from grove.plan.model.environment import Environment
from grove.plan.model.replicas import assign_indices, capped_clique, is_spared, scale_in
from grove.plan.model.resolved import ResolvedSet
from grove.plan.model.revisions import must_step_back
from grove.plan.workload.pod_manifest import build_pod, has_its_resources, index_labels

_LONGEST_REPLACEMENT_DELAY = 300
_FORGIVEN_AFTER = timedelta(minutes=10)
_PLACING_LABELS = labels.LOCATING - {labels.MANAGED_BY}


def plan_pods(
    resolved: ResolvedSet,
    clique: PodClique,
    pods: Sequence[Pod],
    mutation: Callable[[], PodMutation | None],
    environment: Environment,
    now: datetime,
) -> Plan:
    """`pods` are those that the clique controls. Terminating ones already count as gone.

    `mutation` gives those of new pods, or None if none may be created now.
    """
    clique = capped_clique(resolved, clique)
    present, incarnation = incarnations.current(pods, 0), incarnations.of(clique)
    if incarnation and (superseded := [p for p in present if incarnations.of(p) < incarnation]):
        # Alone, so that no successor can be released while one of these still has its index.
        return Plan(Delete(kinds.POD, pod.metadata) for pod in superseded)
    holders, duplicates = assign_indices(present)
    surplus = [holders.pop(index) for index in scale_in(resolved, clique, holders)]
    if spared := [
        p for i, p in holders.items() if i >= clique.spec.replicas and not is_spared(p, clique)
    ]:
        # Recorded first, or a pass after the deletions would take these for surplus as well.
        mark = annotating({labels.SPARED: "true"})
        return Plan(Update(kinds.POD, pod.metadata, mark) for pod in spared)

    finished = {index: pod for index, pod in holders.items() if pod.finished}
    due = {index: pod for index, pod in finished.items() if _replaceable_at(pod) <= now}
    holders = {index: pod for index, pod in holders.items() if index not in due}
    vacancies = clique.spec.replicas - len(holders)
    lowest = 0 if vacancies > 0 else min(holders, default=0)
    if resolved.is_past_gang_limits and labels.BASE_GANG not in clique.metadata.labels:
        # The base gang may replace the pods that it has had on nodes, but not grow.
        vacancies = min(vacancies, clique.status.most_scheduled_replicas - len(holders))
    new_mutation = mutation() if vacancies > 0 and not must_step_back(resolved, clique) else None

    # Deleting one more unrecognisable pod would bring the next pass at once, with no backoff.
    was_unrecognisable = any(e.code == "ERR_RECOGNISE_POD" for e in clique.status.last_errors)
    is_equipped = partial(
        has_its_resources, resolved, clique, cluster_info=environment.cluster_info
    )

    def writes() -> Iterator[Write]:
        # Guarded, since a duplicate that was ungated meanwhile may be the one to keep.
        yield from (Delete(kinds.POD, pod.metadata, if_unchanged=True) for pod in duplicates)
        yield from (Delete(kinds.POD, pod.metadata) for pod in (*surplus, *due.values()))
        # Before the creations, of which a quota may refuse more than one pass makes.
        yield from _relabelling(clique, holders, lowest)
        free = (index for index in itertools.count() if index not in holders)
        if new_mutation is not None:
            for index in itertools.takewhile(is_equipped, itertools.islice(free, vacancies)):
                streak = _next_streak(due[index], now) if index in due else 0
                pod = build_pod(
                    resolved, clique, index, new_mutation, environment, failure_streak=streak
                )
                optional_fields = new_mutation.spec.keys() & set(GROUP_FIELDS)
                yield Create(kinds.POD, pod, optional_fields, dry_run_first=was_unrecognisable)

    waiting = (_replaceable_at(pod) for index, pod in finished.items() if index not in due)
    return Plan(writes(), min(waiting, default=None))


def _relabelling(clique: PodClique, holders: dict[int, Pod], lowest: int) -> Iterator[Write]:
    """Undo edits to the labels that place a pod, and follow shifts of its group-wide index."""
    placing = {k: v for k, v in clique.metadata.labels.items() if k in _PLACING_LABELS}
    for index, pod in holders.items():
        wanted = placing | index_labels(clique, index, lowest)
        present = {k: v for k, v in pod.metadata.labels.items() if k in _PLACING_LABELS}
        if changed := merge_patch(present, wanted):
            yield Update(kinds.POD, pod.metadata, {"metadata": {"labels": changed}})


def _streak(pod: Pod) -> int:
    """How many pods in a row ended young at this index, before this one."""
    return labels.parse_index(pod.metadata.annotations.get(labels.FAILURE_STREAK)) or 0


def _next_streak(finished: Pod, now: datetime) -> int:
    young = now - finished.metadata.creation_timestamp < _FORGIVEN_AFTER
    return _streak(finished) + 1 if young else 0


def _replaceable_at(finished: Pod) -> datetime:
    """At once the first time. Pods that keep ending stay longer, and their logs with them."""
    streak = min(_streak(finished), 16)
    delay = min(2**streak, _LONGEST_REPLACEMENT_DELAY)
    created = finished.metadata.creation_timestamp
    return created + timedelta(seconds=delay) if streak else datetime.min.replace(tzinfo=UTC)
