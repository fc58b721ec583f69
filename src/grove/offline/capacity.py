"""How many more devices a set would need during an edit, and whether the cluster has room."""

import itertools
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from enum import StrEnum
from functools import cached_property
from typing import NamedTuple

from grove.api import labels
from grove.api.core import ForeignPod, Node, Pod
from grove.api.podcliqueset import CliqueTemplate, GroupTemplate
from grove.api.topology import TopologyConstraint
from grove.insight.snapshot import Snapshot
from grove.offline.pod_changes import NewPod, ScheduledChange
from grove.offline.room import Piece, Room
from grove.plan.core.grouping import grouped
from grove.plan.core.keys import group_replica_of, set_replica_of
from grove.plan.model.environment import Environment
from grove.plan.model.location import Location
from grove.plan.model.resolved import ResolvedSet
from grove.plan.model.topology import binding_of, constraints_of, packing_of
from grove.plan.placement.pod_tree import LevelKeys
from grove.plan.placement.requirements import (
    UNIT,
    PodRequirements,
    is_device,
    requests_of,
    template_requirements,
)


class Consequence(StrEnum):
    """What the operator does about pods that find no room."""

    WAITS = "Waits"
    """The update waits for its extra unit, and takes nothing down."""
    WITHIN_MAX_UNAVAILABLE = "WithinMaxUnavailable"
    FEWER_EXTRAS = "FewerExtras"
    PENDING = "Pending"
    """The pods are not extra ones, and wait for nodes."""


class Lack(NamedTuple):
    step: int
    component: str | None
    """Set for an extra unit."""
    message: str
    consequence: Consequence


class Fit(NamedTuple):
    fits: bool | None
    lacks: Sequence[Lack] = ()
    """Those of the first step that does not fit."""
    caveat: str = ""
    """Why it is unknown, or what was not checked."""


class _Source(NamedTuple):
    """What a new pod is built from."""

    clique: CliqueTemplate
    group: GroupTemplate | None
    requirements: PodRequirements


@dataclass
class Demand:
    """The pods that a set gains and loses. One that is deleted frees its room within its step."""

    snapshot: Snapshot
    resolved: ResolvedSet
    environment: Environment
    changes: list[ScheduledChange] = field(default_factory=list)
    _sources: dict[tuple[str, str | None], _Source] = field(default_factory=dict)

    @cached_property
    def extra_devices(self) -> dict[str, int]:
        """By resource, the most that the set's pods request beyond what they do now."""
        new = (pod for _, _, change in self.changes for pod in change.new)
        if not any(self._source(pod).requirements.wants_devices for pod in new):
            return {}
        held = {pod.spec.hostname: requests_of(pod.spec) for pod in self._present}
        extra, peak = Counter[str](), Counter[str]()
        for _, changes in self._by_step():
            for _, _, change in changes:
                for name, amount in (entry for h in change.gone for entry in held.pop(h, ())):
                    extra[name] -= amount
                for pod in change.new:
                    for name, amount in held.get(pod.hostname, ()):
                        extra[name] -= amount
                    held[pod.hostname] = self._source(pod).requirements.requests
                    for name, amount in held[pod.hostname]:
                        extra[name] += amount
            peak |= extra
        return {name: -(-peak[name] // UNIT) for name in sorted(peak) if is_device(name)}

    def fit(self, nodes: Iterable[Node], pods: Iterable[ForeignPod]) -> Fit:
        """Places each step's new pods. `pods` are all in the cluster that have nodes."""
        template = self.resolved.revision.template
        packing = packing_of(template, self.environment.bindings)
        is_confined = any(constraint.domains.required for _, constraint in constraints_of(template))
        if is_confined and packing.spec is None and self.environment.topology.enabled:
            return Fit(
                None, caveat=f"the ClusterTopologyBinding {binding_of(template)} cannot be read"
            )
        room = Room(nodes, pods, packing.domains)
        for pod in (pod for pod in self._present if pod.scheduled):
            room.adopt(pod, self._scopes_of(pod))
        for step, changes in self._by_step():
            if lacks := list(self._place(room, max(1, step), changes)):
                needs = (n for s in self._sources.values() for n, _ in s.requirements.requests)
                if name := min(room.unlisted.intersection(needs), default=None):
                    return Fit(None, caveat=f"{name} comes by DRA, whose devices are not counted")
                return Fit(False, lacks)
        if any(source.requirements.has_unknowns for source in self._sources.values()):
            return Fit(True, caveat="pod affinity, topology spread and claims are not checked")
        return Fit(True)

    def _place(self, room: Room, step: int, changes: Sequence[ScheduledChange]) -> Iterator[Lack]:
        """Extra units come last, as they do in the operator."""
        for _, _, change in changes:
            room.release([*change.gone, *(pod.hostname for pod in change.new)])
        needed = {pod.hostname: (n, pod) for _, n, c in changes if not c.is_extra for pod in c.new}
        by_replica = grouped(needed.values(), lambda entry: entry[0])
        pieces = [self._piece(n, [pod for _, pod in own]) for n, own in by_replica.items()]
        if pieces and (message := room.take(pieces)):
            yield Lack(step, None, message, Consequence.PENDING)
        extras = (entry for entry in changes if entry.change.is_extra and entry.change.new)
        for role, own in grouped(extras, lambda entry: entry.change.new[0].component).items():
            for position, (_, replica, change) in enumerate(own):
                if message := room.take([self._piece(replica, change.new)]):
                    consequence = Consequence.FEWER_EXTRAS
                    if not position and change.max_unavailable:
                        consequence = Consequence.WITHIN_MAX_UNAVAILABLE
                    elif not position:
                        consequence = Consequence.WAITS
                    yield Lack(step, role.name, message, consequence)
                    break

    def _by_step(self) -> Iterator[tuple[int, list[ScheduledChange]]]:
        return (
            (step, list(own)) for step, own in itertools.groupby(self.changes, lambda c: c.step)
        )

    @cached_property
    def _present(self) -> list[Pod]:
        """An extra pod that waits for a node is not among what the set has."""
        live = (pod for pod in self.snapshot.pods if pod.live)
        return [pod for pod in live if pod.scheduled or labels.SURGE not in pod.metadata.labels]

    def _piece(self, replica: int, pods: Sequence[NewPod]) -> Piece:
        """The pods, within the constraints of their set replica, group replicas and cliques."""
        parts = []
        for (role, instance), own in grouped(pods, lambda p: (p.component, p.instance)).items():
            cliques = []
            for name, ranks in grouped(own, lambda pod: pod.clique).items():
                needs = {pod.hostname: self._source(pod).requirements for pod in ranks}
                level = self._level(self._source(ranks[0]).clique.topology_constraint)
                scope = ranks[0].hostname.rpartition("-")[0]
                cliques.append(Piece(f"clique {name}", scope, level, needs))
            if (group := self._source(own[0]).group) and instance is not None:
                scope = Location(self.resolved, replica, group, instance).clique_name("")
                level = self._level(group.topology_constraint)
                cliques = [Piece(f"group {role.name}", scope, level, {}, cliques)]
            parts += cliques
        level = self._level(self.resolved.revision.template.topology_constraint)
        return Piece(f"set replica {replica}", str(replica), level, {}, parts)

    def _scopes_of(self, pod: Pod) -> list[str]:
        """The names that `_piece` would give the scopes of a pod."""
        replica, instance = set_replica_of(pod), group_replica_of(pod)
        scopes = [pod.spec.hostname.rpartition("-")[0], *([str(replica.number)] if replica else ())]
        return [*scopes, f"{instance.parent}-{instance.number}-"] if instance else scopes

    def _level(self, constraint: TopologyConstraint | None) -> LevelKeys:
        return self._levels.get(constraint.domains.required or "", ()) if constraint else ()

    @cached_property
    def _levels(self) -> dict[str, LevelKeys]:
        domains = packing_of(self.resolved.revision.template, self.environment.bindings).domains
        return {name: tuple(domains)[:depth] for depth, name in enumerate(domains.values(), 1)}

    def _source(self, pod: NewPod) -> _Source:
        if (key := (pod.clique, pod.template_hash)) not in self._sources:
            resolved = replace(
                self.resolved, known_features=self.environment.features, layouts=None
            )
            revisions = (resolved.revision_with(*key), *resolved.history)
            template = next(
                r.template for r in revisions if r and pod.clique in r.pod_template_hashes
            )
            clique = next(own for own in template.cliques if own.name == pod.clique)
            group, pod_spec = template.groups_by_member().get(pod.clique), clique.spec.pod_spec
            for feature in resolved.features:
                pod_spec = feature.clique_spec(Location(resolved, 0, group).scope(clique), pod_spec)
            self._sources[key] = _Source(clique, group, template_requirements(pod_spec))
        return self._sources[key]
