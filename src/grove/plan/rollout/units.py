"""The units that an update replaces: pods of standalone cliques, and replicas of groups."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from datetime import datetime

from grove.api import kinds, labels
from grove.api.core import Pod
from grove.api.meta import Object
from grove.api.podclique import PodClique
from grove.api.scalars import EPOCH
from grove.plan.core import incarnations
from grove.plan.core.writes import Delete, Update, Write, annotating, earliest
from grove.plan.model.health import is_in_trouble, pod_refusals, ready_since
from grove.plan.model.replicas import CliqueState, GroupState, ReplicaCliques
from grove.plan.model.resolved import ResolvedSet
from grove.plan.model.versions import awaits_new_shape
from grove.plan.workload import startup
from grove.plan.workload.cliques import member_writes


@dataclass(frozen=True, slots=True)
class Unit:
    """What an update replaces at once: a pod of a standalone clique, or a replica of a group.

    A Unit does not depend on the time. The defaults describe a missing unit, which counts as
    updated.
    """

    cliques: Sequence[str]
    index: int | None = None
    """None for a standalone clique's pod that is missing, unless it is an extra one."""
    id: str = ""
    """Names the unit in records, until it is replaced. Empty for a missing one."""
    pods: Sequence[Pod] = ()
    """Those that count towards it, finished ones included."""
    replacement: Write | None = None
    """The write that replaces the unit. It is set only if the unit is outdated."""
    in_place_updates: Sequence[Write] = ()
    """Updates the members that have an earlier template although none of their pods has."""
    version: tuple[str | None, ...] = ()
    has_served: bool = False
    """The unit's clique, or each of its members, was once available on this version."""
    never_placed: bool = False
    """The unit is beyond the most units that its component has ever had on nodes."""
    had_nodes: bool = False
    """The unit is known to have taken the place of one that had nodes."""
    has_its_pods: bool = False
    scheduled: bool = False
    unschedulable: bool = False
    in_trouble: bool = False
    awaits_parents: bool = False
    gated_since: datetime | None = None
    pending_since: datetime | None = None
    """When the first was created of the unit's pods that have no node."""
    refused_since: datetime | None = None
    """Since when the API server has refused to create a pod that the unit lacks."""
    ready_since: datetime | None = None
    is_selectable: bool = True
    """False for an extra group replica whose leader has yet to be labelled as serving, and for
    an extra unit that is about to be evicted."""


def clique_units(resolved: ResolvedSet, state: CliqueState, pods: Iterable[Pod]) -> list[Unit]:
    """A standalone clique's units: its pods, oldest first, then those that are missing."""
    pods = sorted(pods, key=lambda pod: pod.metadata.creation_timestamp)
    missing = [missing_pod(state.clique)] * (state.clique.spec.replicas - len(pods))
    return [pod_unit(resolved, state, pod) for pod in pods] + missing


def missing_pod(clique: PodClique, index: int | None = None) -> Unit:
    return Unit([clique.metadata.name], index, refused_since=_refused_since(clique))


def _refused_since(clique: PodClique) -> datetime | None:
    return earliest(error.observed_at for error in pod_refusals(clique))


def _pending_since(pods: Iterable[Pod]) -> datetime | None:
    return earliest(p.metadata.creation_timestamp for p in pods if p.live and not p.scheduled)


def pod_unit(resolved: ResolvedSet, state: CliqueState, pod: Pod) -> Unit:
    since = pod.ready_since if pod.live else None
    # A pod that was chosen for being down may have come up meanwhile, hence the precondition.
    deletion = Delete(kinds.POD, pod.metadata, if_unchanged=since is None)
    return Unit(
        [state.clique.metadata.name],
        pod.index,
        pod.metadata.uid,
        [pod],
        None if resolved.is_newest(state.template.name, pod) else deletion,
        version=(resolved.own_hash(state.template.name, pod.template_hash),),
        has_served=_has_served(state, pod),
        had_nodes=labels.TRIAL in pod.metadata.annotations,
        has_its_pods=True,
        scheduled=pod.scheduled,
        unschedulable=pod.unschedulable,
        in_trouble=is_in_trouble(pod),
        awaits_parents=startup.is_waiting(pod),
        gated_since=pod.metadata.creation_timestamp if pod.gated else None,
        pending_since=_pending_since([pod]),
        ready_since=since,
    )


def group_replica_unit(group: GroupState, index: int) -> Unit:
    replica = group.replica_cliques(index)
    names = [clique.metadata.name for clique in replica.cliques]
    last_update = incarnations.of_last_update(replica.cliques)
    if any(incarnations.of(clique) < last_update for clique in replica.cliques):
        return Unit(names, index, replica.unit_id, had_nodes=True)  # A member is yet to follow.

    resolved, outdated, all_pods = replica.location.resolved, False, []
    has_its_pods = scheduled = replica.complete
    times = [EPOCH if replica.complete else None]
    for state in replica.clique_states:
        (template, clique), pods = state, replica.pods_of(state)
        # A clique that lacks all its pods is judged by the template that they would get.
        evidence: Sequence[Object] = pods if pods or not clique.spec.replicas else [clique]
        outdated |= not all(resolved.is_newest(template.name, obj) for obj in evidence)
        live, quorum = [pod for pod in pods if pod.live], clique.spec.quorum
        has_its_pods &= len(live) >= quorum
        scheduled &= sum(pod.scheduled for pod in live) >= quorum
        times.append(ready_since(live, quorum))
        all_pods += pods
    sized = [state for state in replica.clique_states if state.clique.spec.replicas]
    return Unit(
        names,
        index,
        replica.unit_id,
        all_pods,
        _replacement(replica) if outdated else None,
        () if outdated else _in_place_updates(group, replica),
        version=tuple(
            resolved.own_hash(t.name, c.metadata.labels.get(labels.TEMPLATE_HASH))
            for t, c in replica.clique_states
        ),
        has_served=all(_has_served(state, state.clique) for state in sized),
        had_nodes=replica.complete and all(state.clique.status.fitted_at for state in sized),
        has_its_pods=has_its_pods,
        scheduled=scheduled,
        unschedulable=any(pod.unschedulable for pod in all_pods),
        in_trouble=any(map(is_in_trouble, all_pods)),
        awaits_parents=any(map(startup.is_waiting, all_pods)),
        gated_since=earliest(pod.metadata.creation_timestamp for pod in all_pods if pod.gated),
        pending_since=_pending_since(all_pods),
        refused_since=None if has_its_pods else earliest(map(_refused_since, replica.cliques)),
        ready_since=max(filter(None, times)) if all(times) else None,
    )


def reshaping_on_delete(replica: ReplicaCliques) -> Update | None:
    """Under OnDelete, replaces a group replica whole whose lost pods are due another shape."""
    resolved = replica.location.resolved
    if resolved.rolls or any(incarnations.of(c) < replica.incarnation for c in replica.cliques):
        return None
    due = (awaits_new_shape(resolved, s.clique, replica.pods_of(s)) for s in replica.clique_states)
    return _replacement(replica) if any(due) else None


def _has_served(state: CliqueState, obj: Object) -> bool:
    status, hash_ = state.clique.status, obj.metadata.labels.get(labels.TEMPLATE_HASH)
    return status.was_available and hash_ == status.current_pod_template_hash


def _replacement(replica: ReplicaCliques) -> Update:
    """Replaces a group replica, by raising its update incarnation."""
    patch = annotating({labels.UPDATE_INCARNATION: str(replica.next_incarnation)})
    notice = replica.notice("its template has changed")
    return Update(kinds.CLIQUE, replica.cliques[0].metadata, patch, notice=notice)


def _in_place_updates(group: GroupState, replica: ReplicaCliques) -> list[Write]:
    resolved, index = replica.location.resolved, replica.location.group_replica
    if all(resolved.is_newest(template.name, clique) for template, clique in replica.clique_states):
        return []
    writes = member_writes(
        resolved, group.group, index, replica.cliques, lambda: None, in_place=True
    )
    return [write for write in writes if isinstance(write, Update)]
