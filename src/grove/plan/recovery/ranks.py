"""Recreates a group replica as soon as one of its pods fails or is gone, if its policy says so.

The replica's pods are recorded in an annotation, the roster: under RecreateOnPodFailure once they
are ready, and under RecreateOnPodRestart once they have started. Comparing with the roster finds a
loss later, even if the pod was replaced while the operator was down."""

from collections.abc import Callable, Iterator
from datetime import datetime

from pydantic import Field

from grove.api import kinds, labels
from grove.api.base import Model
from grove.api.core import Pod
from grove.api.podclique import PodClique
from grove.api.podcliqueset import GroupTemplate, RecoveryPolicy
from grove.api.scalars import EPOCH
from grove.plan.core import incarnations
from grove.plan.core.incarnations import Recovery
from grove.plan.core.pod_specs import containers_of
from grove.plan.core.writes import Plan, Update, annotating
from grove.plan.model.health import last_exit
from grove.plan.model.lost_levels import lacks_level
from grove.plan.model.replicas import ReplicaCliques

PodNamed = Callable[[str], Pod | None]


class _PodEntry(Model):
    index: int
    restarts: int


class _CliqueEntry(Model):
    generation: int
    """The clique's generation. If it has risen, a pod may have been scaled away."""
    pods: dict[str, _PodEntry]


class _Roster(Model):
    incarnation: int
    cliques: dict[str, _CliqueEntry]
    starting: bool = Field(False, exclude_if=lambda value: not value)
    """Whether a member has yet to start its minimum of pods."""


def watches_ranks(group: GroupTemplate | None) -> bool:
    return group is not None and group.recovery_policy not in (None, RecoveryPolicy.AFTER_DELAY)


def plan_ranks(replica: ReplicaCliques, pod_named: PodNamed, now: datetime) -> Plan:
    """Updates a group replica's roster, or recreates the replica if a listed pod has failed.

    Pods are looked up by name, since a pod that has lost its clique or its owner still runs.
    """
    if not replica.cliques:
        return Plan()
    first_clique = replica.cliques[0]
    if not watches_ranks(replica.location.group):
        # Remove the roster, or turning the policy on again would react to old losses.
        left = labels.ROSTER in first_clique.metadata.annotations
        return _record(replica, None) if left else _forget_failures(replica)

    roster = incarnations.stored(_Roster, first_clique, labels.ROSTER)
    if roster is None or roster.incarnation != replica.incarnation:
        roster = None
    elif cause := next(_failures(replica, roster, pod_named), None):
        # Recreating a replica whose pods have yet to start would only interrupt their pulls.
        waits = roster.starting and not replica.has_minimum(_has_started)
        return Plan() if waits else _recreate(replica, cause, now)
    if (present := _roster(replica, roster)) not in (None, roster):
        return _record(replica, present)
    return _forget_failures(replica) if replica.serves else Plan()


def _forget_failures(replica: ReplicaCliques) -> Plan:
    last = incarnations.last_recovery(replica.cliques)
    return Plan(incarnations.completion(replica.cliques, last) if last and last.failures else [])


def _failures(replica: ReplicaCliques, roster: _Roster, pod_named: PodNamed) -> Iterator[str]:
    cliques = {clique.metadata.name: clique for clique in replica.cliques}
    for name, listed in roster.cliques.items():
        clique = cliques.get(name)
        for pod_name, entry in listed.pods.items():
            pod = pod_named(pod_name)
            if pod is None or pod.metadata.terminating:
                if not (clique and _may_be_scaled_away(clique, listed, entry)):
                    yield f"pod {pod_name} was lost"
            elif pod.finished or _restarts(pod, clique) > entry.restarts:
                yield f"a container of pod {pod_name} ended{_last_ending(pod)}"


def _last_ending(pod: Pod) -> str:
    """Says how the last container ended, since the recreation deletes the pod's status."""
    endings = ((c.name, last_exit(c)) for c in pod.containers)
    ended = [(name, ending) for name, ending in endings if ending]
    if not ended:
        return ""
    name, ending = max(ended, key=lambda entry: entry[1].finished_at or EPOCH)
    return f" ({name}: {ending.reason or 'Error'}, exit code {ending.exit_code})"


def _may_be_scaled_away(clique: PodClique, listed: _CliqueEntry, entry: _PodEntry) -> bool:
    """Whether a scale-in may explain a loss. After two edits, the size in between is unknown."""
    changes = clique.metadata.generation - listed.generation
    return changes > 1 or (changes == 1 and entry.index >= clique.spec.replicas)


def _restarts(pod: Pod, clique: PodClique | None, *, init_only: bool = False) -> int:
    """Counts restarts. A main container that has ended counts too, as it may never restart.

    A container that a webhook has injected, such as a mesh proxy, is no part of the rank.
    """
    init = pod.status.init_container_statuses
    main = () if init_only else pod.status.container_statuses
    counts = [(c.name, c.restart_count) for c in (*init, *main) if c.restart_count]
    counts += [(c.name, 1) for c in main if c.state.terminated]
    if not (counts and clique):
        return 0
    own = {container.get("name") for container in containers_of(clique.spec.pod_spec)}
    return sum(number for name, number in counts if name in own)


def _watches_from_start(replica: ReplicaCliques) -> bool:
    group = replica.location.group
    return group is not None and group.recovery_policy is RecoveryPolicy.ON_POD_RESTART


def _has_started(pod: Pod) -> bool:
    return pod.live and pod.status.phase == "Running"


def _roster(replica: ReplicaCliques, old: _Roster | None) -> _Roster | None:
    """The current roster, or None while the policy watches no pod. A pod stays listed."""
    known = {name for listed in old.cliques.values() for name in listed.pods} if old else set()
    from_start, available = _watches_from_start(replica), replica.serves

    def is_listed(pod: Pod) -> bool:
        is_watched = pod.ready or pod.metadata.name in known or (from_start and _has_started(pod))
        return pod.live and is_watched

    def entry(pod: Pod, clique: PodClique) -> _PodEntry:
        """Listed restarts are forgiven. A loading replica may not get over a main container's."""
        loading = from_start and not available and pod.metadata.name not in known
        return _PodEntry(index=pod.index or 0, restarts=_restarts(pod, clique, init_only=loading))

    cliques = {
        state.clique.metadata.name: _CliqueEntry(
            generation=state.clique.metadata.generation,
            pods={
                pod.metadata.name: entry(pod, state.clique)
                for pod in filter(is_listed, replica.pods_of(state))
            },
        )
        for state in replica.clique_states
    }
    if not (old or available or (from_start and any(each.pods for each in cliques.values()))):
        return None
    starting = (old is None or old.starting) and not replica.has_minimum(is_listed)
    return _Roster(incarnation=replica.incarnation, cliques=cliques, starting=starting)


def _record(replica: ReplicaCliques, roster: _Roster | None) -> Plan:
    patch = annotating({labels.ROSTER: roster and roster.model_dump_json()})
    return Plan([Update(kinds.CLIQUE, replica.cliques[0].metadata, patch)])


def _recreate(replica: ReplicaCliques, cause: str, now: datetime) -> Plan:
    if (group := replica.location.group) and lacks_level(replica.location.resolved, group):
        return Plan()  # The roster stays as it is, so the loss is found again.
    last = incarnations.last_recovery(replica.cliques)
    repeats = incarnations.repeats_after(last, now, incarnations.BACKOFF_RESETS_AFTER)
    if last and repeats:
        due = last.at + incarnations.backoff_after(last.repeats)
        if now < due:
            return Plan(requeue_at=due)
    recovery = Recovery(incarnation=replica.next_incarnation, at=now, repeats=repeats)
    if _watches_from_start(replica):
        failures = incarnations.failures_since_available(replica.cliques) + 1
        recovery = recovery.model_copy(update={"failures": failures, "cause": cause})
    return Plan([incarnations.recreation(replica.cliques[0], recovery, replica.notice(cause))])
