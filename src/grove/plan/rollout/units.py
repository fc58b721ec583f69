"""What an update replaces: the pods of a standalone clique, and the replicas of a group."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from datetime import datetime

from grove.api import kinds, labels
from grove.api.core import Pod
from grove.api.meta import Object
from grove.api.scalars import EPOCH
from grove.plan import incarnations, startup
from grove.plan.cliques import member_writes
from grove.plan.inventory import Crew, Fleet, Role
from grove.plan.status.health import is_in_trouble, ready_since
from grove.plan.writes import Delete, Update, Write, annotating, earliest


@dataclass(frozen=True, slots=True)
class Unit:
    """It does not depend on the time. The defaults describe a vacancy, which counts as updated."""

    cliques: Sequence[str]
    replacement: Write | None = None
    """Set if it is outdated."""
    relabelling: Sequence[Write] = ()
    """For members that are on an earlier template although none of their pods is."""
    version: Hashable = None
    has_served: bool = False
    """Its clique, or all its members, once served on this version."""
    never_placed: bool = False
    """It is beyond the most that its component has ever had on nodes."""
    has_its_pods: bool = False
    scheduled: bool = False
    in_trouble: bool = False
    awaits_parents: bool = False
    gated_since: datetime | None = None
    ready_since: datetime | None = None


def of_clique(crew: Crew, role: Role) -> list[Unit]:
    """Oldest first, then the vacancies."""
    pods = sorted(crew.pods_of(role), key=lambda pod: pod.metadata.creation_timestamp)
    vacancies = [Unit([role.clique.metadata.name])] * (role.clique.spec.replicas - len(pods))
    return [_pod(crew, role, pod) for pod in pods] + vacancies


def _pod(crew: Crew, role: Role, pod: Pod) -> Unit:
    since = pod.ready_since if pod.live else None
    # One that was chosen for being down may have come up meanwhile.
    deletion = Delete(kinds.POD, pod.metadata, if_unchanged=since is None)
    return Unit(
        [role.clique.metadata.name],
        None if crew.place.blueprint.is_newest(role.template.name, pod) else deletion,
        version=pod.template_hash,
        has_served=_has_served(role, pod),
        has_its_pods=True,
        scheduled=pod.scheduled,
        in_trouble=is_in_trouble(pod),
        awaits_parents=startup.is_waiting(pod),
        gated_since=pod.metadata.creation_timestamp if pod.gated else None,
        ready_since=since,
    )


def of_group_replica(fleet: Fleet, index: int) -> Unit:
    crew = fleet.crew(index)
    names = [clique.metadata.name for clique in crew.cliques]
    last_update = incarnations.of_last_update(crew.cliques)
    if any(incarnations.of(clique) < last_update for clique in crew.cliques):
        return Unit(names)  # Its update has yet to reach a member.

    blueprint, outdated, everyone = crew.place.blueprint, False, []
    has_its_pods = scheduled = crew.complete
    times = [EPOCH if crew.complete else None]
    for role in crew.roles:
        (template, clique), pods = role, crew.pods_of(role)
        # With no pods, what counts is what they would be built from.
        evidence: Sequence[Object] = pods if pods or not clique.spec.replicas else [clique]
        outdated |= not all(blueprint.is_newest(template.name, each) for each in evidence)
        live, quorum = [pod for pod in pods if pod.live], clique.spec.quorum
        has_its_pods &= len(live) >= quorum
        scheduled &= sum(pod.scheduled for pod in live) >= quorum
        times.append(ready_since(live, quorum))
        everyone += pods
    return Unit(
        names,
        _order(crew) if outdated else None,
        () if outdated else _relabelling(fleet, crew),
        version=tuple(clique.metadata.labels.get(labels.TEMPLATE_HASH) for clique in crew.cliques),
        has_served=all(_has_served(r, r.clique) for r in crew.roles if r.clique.spec.replicas),
        has_its_pods=has_its_pods,
        scheduled=scheduled,
        in_trouble=any(map(is_in_trouble, everyone)),
        awaits_parents=any(map(startup.is_waiting, everyone)),
        gated_since=earliest(pod.metadata.creation_timestamp for pod in everyone if pod.gated),
        ready_since=max(filter(None, times)) if all(times) else None,
    )


def _has_served(role: Role, obj: Object) -> bool:
    status, hash_ = role.clique.status, obj.metadata.labels.get(labels.TEMPLATE_HASH)
    return status.was_available and hash_ == status.current_pod_template_hash


def _order(crew: Crew) -> Update:
    return Update(
        kinds.CLIQUE,
        crew.cliques[0].metadata,
        annotating({labels.UPDATE_INCARNATION: str(crew.next_incarnation)}),
        notice=crew.notice("its template has changed"),
    )


def _relabelling(fleet: Fleet, crew: Crew) -> list[Write]:
    blueprint, index = crew.place.blueprint, crew.place.group_replica
    if all(blueprint.is_newest(template.name, clique) for template, clique in crew.roles):
        return []
    writes = member_writes(blueprint, fleet.group, index, crew.cliques, in_place=True)
    return [write for write in writes if isinstance(write, Update)]
