"""What an update replaces: the pods of a standalone clique, and the replicas of a group."""

from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass
from datetime import datetime
from functools import cached_property

from grove.api import kinds, labels
from grove.api.core import Pod
from grove.api.meta import EPOCH, Object, is_open
from grove.api.podclique import CliqueUpdateProgress
from grove.api.scalinggroup import GroupUpdateProgress
from grove.plan import incarnations
from grove.plan.blueprint import Blueprint, Pace
from grove.plan.cliques import member_writes
from grove.plan.inventory import Crew, Fleet, Inventory, Role
from grove.plan.status.health import ready_since
from grove.plan.writes import Delete, Update, Write, annotating, earliest


@dataclass(frozen=True)
class Unit:
    """The defaults describe a vacancy, which will be filled from the newest template."""

    replacement: Write | None = None
    """Set if it is outdated."""
    version: Hashable = None
    has_its_pods: bool = False
    scheduled: bool = False
    ready_since: datetime | None = None

    @property
    def outdated(self) -> bool:
        return self.replacement is not None

    @property
    def ready(self) -> bool:
        return self.ready_since is not None


@dataclass(frozen=True)
class Component:
    units: Sequence[Unit]
    """In the order of replacement."""
    quorum: int
    pace: Pace
    is_group: bool
    opened: bool
    """Its status shows this update, so that whoever reads it knows before a pod goes."""
    now: datetime
    cliques: Sequence[str] = ()
    relabelling: Sequence[Write] = ()
    """For members that are on an earlier template although none of their pods is."""

    @cached_property
    def updated(self) -> list[Unit]:
        return [unit for unit in self.units if not unit.outdated]

    @cached_property
    def still_serving(self) -> list[Unit]:
        return [unit for unit in self.units if unit.outdated and unit.ready]

    @cached_property
    def proven(self) -> int:
        """Updated units that have been ready for long enough."""
        return sum(due <= self.now for due in self._proven_at())

    @property
    def room(self) -> int:
        """How many more may be unavailable. Negative if too many are."""
        return self.pace.max_unavailable - (len(self.units) - self.proven - len(self.still_serving))

    @property
    def look_again(self) -> datetime | None:
        return earliest(due for due in self._proven_at() if due > self.now)

    @cached_property
    def expendable(self) -> list[Unit]:
        """Outdated units that are down, so that replacing them costs nothing.

        But while the newest template is on trial, one whose version still serves elsewhere stays:
        it may well come back, and a stalled update must not turn each hiccup into a loss.
        """
        on_trial = not self.proven and any(unit.has_its_pods for unit in self.updated)
        trusted = {unit.version for unit in self.still_serving} if on_trial else set()
        return [u for u in self.units if u.outdated and not u.ready and u.version not in trusted]

    def _proven_at(self) -> Iterator[datetime]:
        for unit in self.updated:
            if unit.ready_since is not None:
                # With no period to wait, a node's clock that is ahead must not delay anything.
                yield unit.ready_since + self.pace.min_ready if self.pace.min_ready else EPOCH


def components(inventory: Inventory, now: datetime) -> Iterator[Component]:
    for role in inventory.standalone.roles:
        yield _clique(inventory.standalone, role, now)
    for fleet in inventory.fleets:
        yield _group(inventory.blueprint, fleet, now)


def _clique(crew: Crew, role: Role, now: datetime) -> Component:
    blueprint, (template, clique) = crew.place.blueprint, role
    pods = sorted(crew.pods_of(role), key=lambda pod: pod.metadata.creation_timestamp)
    units = [_pod(pod, outdated=not blueprint.is_newest(template.name, pod)) for pod in pods]
    opened = _is_opened(blueprint, clique.status.update_progress)
    return Component(
        units + [Unit()] * (clique.spec.replicas - len(units)),
        clique.spec.quorum,
        blueprint.pace_of(template),
        is_group=False,
        # Or a pod that is deleted now would come back outdated.
        opened=opened and blueprint.is_newest(template.name, clique),
        now=now,
        cliques=[clique.metadata.name],
    )


def _pod(pod: Pod, *, outdated: bool) -> Unit:
    since = pod.ready_since if pod.live else None
    # One that was chosen for being down may have come up meanwhile.
    deletion = Delete(kinds.POD, pod.metadata, if_unchanged=since is None)
    return Unit(deletion if outdated else None, pod.template_hash, True, pod.scheduled, since)


def _group(blueprint: Blueprint, fleet: Fleet, now: datetime) -> Component:
    template, group, crews = fleet
    units = list(map(_replica, crews))
    relabelling = [
        write
        for crew, unit in zip(crews, units, strict=True)
        if not (unit.outdated or _is_ordered(crew))
        if not all(blueprint.is_newest(t.name, clique) for t, clique in crew.roles)
        for write in member_writes(
            blueprint, group, crew.place.group_replica, crew.cliques, in_place=True
        )
        if isinstance(write, Update)
    ]
    return Component(
        units,
        min(len(crews), template.min_available),
        blueprint.pace_of(template),
        is_group=True,
        opened=_is_opened(blueprint, group.status.update_progress),
        now=now,
        cliques=[clique.metadata.name for crew in crews for clique in crew.cliques],
        relabelling=relabelling,
    )


def _replica(crew: Crew) -> Unit:
    if _is_ordered(crew):
        return Unit()
    blueprint, outdated = crew.place.blueprint, False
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
    return Unit(
        _order(crew) if outdated else None,
        tuple(clique.metadata.labels.get(labels.TEMPLATE_HASH) for clique in crew.cliques),
        has_its_pods,
        scheduled,
        max(filter(None, times)) if all(times) else None,
    )


def _order(crew: Crew) -> Update:
    return Update(
        kinds.CLIQUE,
        crew.cliques[0].metadata,
        annotating({labels.UPDATE_INCARNATION: str(crew.next_incarnation)}),
        notice=crew.notice("its template has changed"),
    )


def _is_ordered(crew: Crew) -> bool:
    """Whether its update is committed, but has not yet reached every member."""
    last_update = incarnations.of_last_update(crew.cliques)
    return any(incarnations.of(clique) < last_update for clique in crew.cliques)


def _is_opened(
    blueprint: Blueprint, progress: CliqueUpdateProgress | GroupUpdateProgress | None
) -> bool:
    target = progress.pod_clique_set_generation_hash if progress else None
    return is_open(progress) and target == blueprint.revision.generation_hash
