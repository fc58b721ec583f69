"""The observed groups, cliques and pods of a set replica."""

import itertools
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from grove.api.core import Pod
from grove.api.meta import Object, ObjectMeta
from grove.api.podclique import PodClique
from grove.api.podcliqueset import CliqueTemplate, GroupTemplate, RevisionData
from grove.api.scalinggroup import PodCliqueScalingGroup
from grove.plan.core import incarnations
from grove.plan.core.children import owned
from grove.plan.core.indices import Indices
from grove.plan.core.keys import Replica
from grove.plan.core.surge import surge_of
from grove.plan.core.writes import Notice
from grove.plan.model.location import Location, base_replicas
from grove.plan.model.pod_choice import PodChoice, choose_pods
from grove.plan.model.resolved import ResolvedSet
from grove.plan.model.sizes import capped_clique, counted_indices

PodsOf = Callable[[PodClique], Sequence[Pod]]


class CliqueState(NamedTuple):
    """A PodClique that exists, with its capped size."""

    template: CliqueTemplate
    clique: PodClique

    @property
    def live(self) -> PodClique:
        return self.clique


class ReplicaCliques:
    """The cliques at one location: the standalone ones, or the members of one group replica."""

    def __init__(
        self,
        location: Location,
        owner: ObjectMeta,
        cliques: Iterable[PodClique],
        pods_of: PodsOf,
        least_incarnation: int,
    ) -> None:
        live = owned(owner, cliques)
        location = location.as_found(live.values())
        found = [(t, live.get(location.clique_name(t.name))) for t in location.templates]
        self.location = location
        self.cliques = [clique for _, clique in found if clique]
        resolved = location.resolved
        self.clique_states = [CliqueState(t, capped_clique(resolved, c)) for t, c in found if c]
        self.complete = len(self.clique_states) == len(found)
        self.incarnation = max(least_incarnation, incarnations.highest(self.cliques))
        self.all_pods_of = pods_of

    def pods_of(self, clique_state: CliqueState) -> list[Pod]:
        """The pods that count towards a clique's size, finished ones included, by rising index."""
        kept = self.choice_of(clique_state).kept
        return [kept[index] for index in sorted(kept)]

    def choice_of(self, clique_state: CliqueState) -> PodChoice:
        present = incarnations.current(self.all_pods_of(clique_state.clique), self.incarnation)
        return choose_pods(self.location.resolved, clique_state.clique, present)

    @property
    def serves(self) -> bool:
        """Whether every clique exists and has its minimum of ready pods."""
        return self.has_minimum(lambda pod: pod.live and pod.ready)

    def has_minimum(self, counts: Callable[[Pod], bool]) -> bool:
        """Whether every clique exists and has its minimum of the pods that count."""
        return self.complete and all(
            sum(map(counts, self.pods_of(state))) >= state.clique.spec.quorum
            for state in self.clique_states
        )

    @property
    def unit_id(self) -> str:
        """Names a group replica until it is recreated, or made anew at its index."""
        return f"{self.cliques[0].metadata.uid}@{self.incarnation}" if self.cliques else ""

    def notice(self, cause: str) -> Notice:
        """The Event that says that this group replica is being recreated."""
        message = f"Recreating {self.location.subject}: {cause}"
        return Notice("PodCliqueScalingGroupReplicaDelete", message)

    @property
    def next_incarnation(self) -> int:
        """An incarnation above that of every clique and pod. Adopted pods may be ahead."""
        pods = (pod for clique in self.cliques for pod in self.all_pods_of(clique))
        return max(self.incarnation, incarnations.highest(pods)) + 1


@dataclass(frozen=True)
class GroupState:
    """A group that exists. It may have thousands of replicas, so they are looked up one by one."""

    set_replica: "SetReplicaState"
    template: GroupTemplate
    group: PodCliqueScalingGroup
    indices: Indices
    """Without those of extra replicas."""

    @property
    def live(self) -> PodCliqueScalingGroup:
        return self.group

    @property
    def size(self) -> int:
        return len(self.indices)

    @property
    def quorum(self) -> int:
        return min(self.size, self.template.min_available)

    @cached_property
    def base(self) -> int:
        """How many indices are in the base gang."""
        return base_replicas(self.set_replica.resolved, self.group) or self.template.min_available

    @property
    def existing(self) -> list[int]:
        """The sorted indices of the replicas that are wanted and have a clique."""
        return sorted(i for i in self.set_replica.indices_in(self.group) if i in self.indices)

    def replica(self, index: int) -> Replica:
        return Replica(self.group.metadata.namespace, self.group.metadata.name, index)

    def replica_cliques(self, index: int) -> ReplicaCliques:
        parent, owner = self.set_replica, self.group.metadata
        location = Location(parent.resolved, parent.replica, self.template, index, self.base)
        members = parent.members_in(self.replica(index))
        return ReplicaCliques(location, owner, members, parent.pods_of, parent.incarnation)


@dataclass(frozen=True)
class SetReplicaState:
    """One set replica, with the objects that are labelled for it, whoever controls them."""

    resolved: ResolvedSet
    replica: int
    groups: Sequence[PodCliqueScalingGroup]
    standalone_cliques: Sequence[PodClique]
    members_in: Callable[[Replica], Sequence[PodClique]]
    pods_of: PodsOf
    indices_in: Callable[[PodCliqueScalingGroup], Iterable[int]]
    """The indices of a group's replicas that have a clique."""
    last_served: Callable[[CliqueTemplate | GroupTemplate], RevisionData | None] = lambda _: None
    """See `versions.last_good`."""
    pods_in: Callable[[PodCliqueScalingGroup], Iterable[Pod]] = lambda _: ()
    """The pods that are labelled for a group, even if their clique is gone."""

    def __post_init__(self) -> None:
        object.__setattr__(self, "resolved", self.resolved.at(self.replica))

    def last_good(self, component: CliqueTemplate | GroupTemplate) -> RevisionData | None:
        """The revision that new units outside the trial are built from, unless it is the newest."""
        lagging = self.resolved.if_outdated(component, self.lagging_revision)
        return lagging or self.last_served(component)

    @cached_property
    def lagging_revision(self) -> RevisionData | None:
        """Under AllComponents, the revision of a component that has yet to serve on the newest.

        Until all have, the newest revision is of no use to a router.
        """
        resolved = self.resolved
        if not (resolved.replaces_all and resolved.earlier):
            return None
        for state in self.component_states:
            template, child = state.template, state.live
            size, served = child.spec.replicas, child.status.served_generation_hash
            revision = next((r for r in resolved.earlier if r.generation_hash == served), None)
            is_due = resolved.rolling_update_params(template, child).partition < size
            is_due &= not resolved.is_retiring(template)
            if is_due and resolved.if_outdated(template, revision):
                return revision
        return None

    @cached_property
    def children(self) -> list[Object]:
        """The groups and standalone cliques, which carry the replica's incarnation.

        Groups come first, because every gang of the replica sees them.
        """
        owner = self.resolved.metadata
        groups, cliques = owned(owner, self.groups), owned(owner, self.standalone_cliques)
        return [*(groups[n] for n in sorted(groups)), *(cliques[n] for n in sorted(cliques))]

    @cached_property
    def incarnation(self) -> int:
        return incarnations.highest(self.children)

    @cached_property
    def standalone(self) -> ReplicaCliques:
        location, owner = Location(self.resolved, self.replica), self.resolved.metadata
        cliques = self.standalone_cliques
        return ReplicaCliques(location, owner, cliques, self.pods_of, self.incarnation)

    @cached_property
    def group_states(self) -> list[GroupState]:
        resolved, live = self.resolved, owned(self.resolved.metadata, self.groups)
        return [
            GroupState(self, template, group, counted_indices(resolved, group))
            for template in resolved.groups
            if (group := live.get(Location(resolved, self.replica, template).group_name))
        ]

    @property
    def component_states(self) -> list[CliqueState | GroupState]:
        return [*self.standalone.clique_states, *self.group_states]

    def all_replica_cliques(self, *, base_only: bool = False) -> Iterator[ReplicaCliques]:
        yield self.standalone
        for group in self.group_states:
            indices = itertools.islice(group.indices, group.quorum) if base_only else group.existing
            extras = () if base_only else surge_of(group.group).indices
            yield from map(group.replica_cliques, (*indices, *extras))
