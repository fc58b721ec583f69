"""Decides which pods a PodClique creates and deletes, so that each index has exactly one pod.

`pod_manifest` builds each new pod with a scheduling gate, and `gang.release` removes the gate."""

import itertools
from collections.abc import Callable, Collection, Iterator, Sequence
from datetime import datetime, timedelta

from grove.api import kinds, labels
from grove.api.core import GROUP_FIELDS, Pod
from grove.api.podclique import PodClique
from grove.api.scalars import EPOCH
from grove.plan.core import incarnations
from grove.plan.core.surge import surge_of
from grove.plan.core.writes import Create, Delete, Plan, Update, Write, merge_patch
from grove.plan.model.backend import PodMutation
from grove.plan.model.environment import Environment
from grove.plan.model.health import BACKOFF_RESET, failure_streak
from grove.plan.model.location import component_of, location_of
from grove.plan.model.lost_levels import lacks_level
from grove.plan.model.pod_choice import choose_pods, indices_to_fill
from grove.plan.model.resolved import ResolvedSet
from grove.plan.model.sizes import capped_clique
from grove.plan.model.versions import awaits_new_shape, must_roll_back
from grove.plan.workload import failover
from grove.plan.workload.cliques import on_revision
from grove.plan.workload.pod_manifest import build_pod, has_its_resources, index_labels

_MAX_BACKOFF_SECONDS = 300
_LOCATING_LABELS = labels.LOCATING - {labels.MANAGED_BY, labels.SERVING}


Sources = Callable[[PodClique, Collection[Pod]], Iterator[PodClique]]
"""Given a clique and the pods that stay, yields the version of it to build each new pod from."""


def _itself(clique: PodClique, _: Collection[Pod]) -> Iterator[PodClique]:
    return itertools.repeat(clique)


def plan_pods(
    resolved: ResolvedSet,
    clique: PodClique,
    pods: Sequence[Pod],
    mutation: Callable[[], PodMutation | None],
    environment: Environment,
    now: datetime,
    sources: Sources = _itself,
    most: int | None = None,
) -> Plan:
    """Plans the writes that give a clique one pod for each index.

    `pods` are those that the clique controls. A terminating pod already counts as gone. `mutation`
    returns what the backend adds to new pods, or None if no pod may be created now. With `most`,
    the clique makes do with that many pods for the time being, and gives up gated ones beyond that.
    """
    clique = capped_clique(resolved, clique)
    size, incarnation = clique.spec.replicas, incarnations.of(clique)
    present = incarnations.current(pods, 0)

    # A recreated clique first deletes all its old pods, so that no new pod is released while an
    # old one still has its index.
    if incarnation and (old := [pod for pod in present if incarnations.of(pod) < incarnation]):
        return Plan(Delete(kinds.POD, pod.metadata) for pod in old)

    # Choose the pod to keep for each index.
    kept, extras, surplus, unreleased = choose_pods(resolved, clique, present)
    reserved = set(surge_of(clique).indices)

    # A container reads its rank when it starts, so a pod whose rank has moved is replaced.
    moved = _with_moved_rank(resolved, clique, kept)
    surplus += [kept.pop(index) for index in moved]

    if most is not None:
        gated = sorted((index for index, pod in kept.items() if pod.gated), reverse=True)
        unreleased += [kept.pop(index) for index in gated[: max(0, len(kept) - most)]]
        size = min(size, most)

    # Replace a pod that has finished once its backoff has passed, and fill the free indices.
    finished = {index: pod for index, pod in (kept | extras).items() if pod.finished}
    due = {index: pod for index, pod in finished.items() if replaceable_at(pod) <= now}
    kept = {index: pod for index, pod in kept.items() if index not in due}
    missing = size - len(kept)
    # The index of a pod that has ended comes first, so that its successor keeps the backoff.
    taken = {*kept, *due, *reserved}
    free = itertools.chain(sorted(due.keys() - reserved), indices_to_fill(clique, taken))
    vacant = sorted(itertools.islice(free, max(0, missing)))
    lowest_index = min((*kept, *vacant[:1]), default=0)
    if resolved.is_past_gang_limits and labels.BASE_GANG not in clique.metadata.labels:
        # An oversized base gang may replace the pods that it has had on nodes, but not grow.
        missing = min(missing, clique.status.most_scheduled_replicas - len(kept))
    if missing > 0 and (
        must_roll_back(resolved, clique) or awaits_new_shape(resolved, clique, present)
    ):
        missing = 0
    extras = {index: pod for index, pod in extras.items() if index not in due}
    versions = sources(clique, kept.values())
    if len(kept) >= size and most is None:  # An extra pod takes no quota that another one needs.
        vacant = sorted(reserved - extras.keys())
        versions = (_source_of_extra(resolved, clique, index) for index in vacant)
        missing = len(vacant)
    additions = mutation() if missing > 0 else None

    # If admission made the last pod unrecognisable, try a dry run first. Deleting another such pod
    # would trigger the next reconcile at once, with no backoff.
    dry_run = any(error.code == "ERR_RECOGNISE_POD" for error in clique.status.last_errors)

    def writes() -> Iterator[Write]:
        # A duplicate or a gated pod may have been released meanwhile, hence the precondition.
        yield from (Delete(kinds.POD, pod.metadata, if_unchanged=True) for pod in unreleased)
        yield from (Delete(kinds.POD, pod.metadata) for pod in (*surplus, *due.values()))
        # Labels come first, since creations that a quota refuses can use up a reconcile's writes.
        yield from _label_repairs(clique, kept | extras, lowest_index)
        if additions is None:
            return
        optional_fields = additions.spec.keys() & set(GROUP_FIELDS)
        # A moved pod's successor follows later. Should the deletion fail, it would be a duplicate.
        indices = (index for index in vacant[:missing] if index not in moved)
        for index, source in zip(indices, versions, strict=False):
            if not has_its_resources(resolved, source, index, environment.cluster_info):
                return
            streak = _next_streak(due[index], now) if index in due else 0
            pod = build_pod(
                resolved,
                source,
                index,
                additions,
                environment,
                failure_streak=streak,
                lowest_index=lowest_index,
            )
            yield Create(kinds.POD, pod, optional_fields, dry_run_first=dry_run)

    waiting = (replaceable_at(pod) for index, pod in finished.items() if index not in due)
    return Plan(writes(), min(waiting, default=None))


def _source_of_extra(resolved: ResolvedSet, clique: PodClique, index: int) -> PodClique:
    """A substitute runs what the pod that moves does, whichever template its clique has."""
    move = surge_of(clique).substitutes.get(index)
    revision = resolved.revision_named(move.generation) if move else None
    location, template = location_of(resolved, clique), resolved.template_of(clique)
    if not (revision and location and template):
        return clique
    return on_revision(location, template, clique, revision)


def _with_moved_rank(resolved: ResolvedSet, clique: PodClique, pods: dict[int, Pod]) -> list[int]:
    """The indices of the pods to replace. They stay while their successors would stay gated."""
    component = component_of(resolved, clique) if resolved.lost_levels else None
    if component and lacks_level(resolved, component):
        return []
    return [index for index, pod in pods.items() if _has_moved(pod, clique)]


def _has_moved(pod: Pod, clique: PodClique) -> bool:
    """Whether a member before this one was scaled since the pod was created."""
    key, metadata = labels.POD_INDEX_OFFSET, pod.metadata
    offset = labels.parse_index(metadata.annotations.get(key))
    rank = labels.parse_index(metadata.labels.get(labels.GROUP_POD_INDEX))
    if offset is None and rank is not None:  # Another operator or release created the pod.
        offset = rank - (pod.index or 0)
    wanted = labels.parse_index(clique.metadata.annotations.get(key))
    return None not in (offset, wanted) and offset != wanted


def _label_repairs(clique: PodClique, pods: dict[int, Pod], lowest: int) -> Iterator[Write]:
    """Undoes edits to the labels that locate a pod, and adds those that an adopted pod lacks."""
    inherited = {k: v for k, v in clique.metadata.labels.items() if k in _LOCATING_LABELS}
    for index, pod in pods.items():
        wanted = inherited | index_labels(clique, index, lowest)
        present = {k: v for k, v in pod.metadata.labels.items() if k in _LOCATING_LABELS}
        if changed := merge_patch(present, wanted):
            yield Update(kinds.POD, pod.metadata, {"metadata": {"labels": changed}})


def _next_streak(finished: Pod, now: datetime) -> int:
    ended_early = now - finished.metadata.creation_timestamp < BACKOFF_RESET
    return failure_streak(finished) + 1 if ended_early else 0


def replaceable_at(finished: Pod) -> datetime:
    """When a finished pod is replaced."""
    if failover.is_in_engine(finished):
        return max(_backoff_ends(finished), failover.left_to_dynamo_until(finished))
    return _backoff_ends(finished)


def _backoff_ends(finished: Pod) -> datetime:
    """Repeated endings get a backoff, which keeps their logs."""
    streak = min(failure_streak(finished), 16)
    delay = min(2**streak, _MAX_BACKOFF_SECONDS)
    created = finished.metadata.creation_timestamp
    return created + timedelta(seconds=delay) if streak else EPOCH
