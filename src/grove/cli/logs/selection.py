"""The pods that a name stands for, also after they have been replaced."""

import re
from dataclasses import dataclass, field

from grove.api import kinds, labels, names
from grove.api.core import Pod
from grove.api.kinds import Kind
from grove.api.meta import Object
from grove.api.podclique import PodClique
from grove.api.scalinggroup import PodCliqueScalingGroup
from grove.cli import CommandError, lookup
from grove.cli.cluster import ListOptions, Session, SetInformers
from grove.insight.history import components_of
from grove.insight.snapshot import Snapshot, replica_number
from grove.insight.units import instance_name
from grove.plan.core.conditions import abridged
from grove.plan.core.keys import group_replica_of
from grove.plan.core.surge import surge_of
from grove.plan.model.resolved import ResolvedSet
from grove.plan.model.sizes import counted_indices
from grove.runtime.store import Change

_INSTANCE = re.compile(r"(.+)\[([0-9]{1,6})\]")
_NEEDED = ListOptions(every_gang=False)
_LABEL_OF: dict[Kind, str] = {
    kinds.GANG: labels.GANG,
    kinds.GROUP: labels.GROUP,
    kinds.CLIQUE: labels.CLIQUE,
}


@dataclass
class Selection:
    name: str
    wanted: dict[str, str] = field(default_factory=dict)
    """The labels that the pods have."""
    component: str | None = None
    """A clique or group as the template names it, which is selected in every set replica."""
    pod: str | None = None
    """The one pod that was named, which `wanted` selects together with its replacements."""
    resolved: ResolvedSet | None = None
    _indices: dict[str, int | None] = field(default_factory=dict)
    """By UID, those of the pods in the wanted clique. A clique's record names pods by UID."""

    def includes(self, pod: Pod) -> bool:
        found = pod.metadata.labels
        if labels.POD_INDEX in self.wanted and found.get(labels.CLIQUE) == self._clique:
            self._indices[pod.metadata.uid] = pod.index
        return self.wanted.items() <= found.items() and (
            self.component is None or _is_in(pod, self.component)
        )

    def move_on(self, change: Change[PodClique] | Change[PodCliqueScalingGroup]) -> str | None:
        """If an extra unit takes the selected unit's place, selects it and returns a notice."""
        old, new, wanted = change.old, change.new, self.wanted
        label = labels.GROUP_REPLICA if labels.GROUP in wanted else labels.POD_INDEX
        parent = wanted.get(labels.GROUP, self._clique)
        if not (old and new and label in wanted and new.metadata.name == parent):
            return None
        index = int(wanted[label])
        if (successor := self._successors(old, new).get(index)) is None:
            return None
        wanted[label] = str(successor)
        if label == labels.POD_INDEX:
            before, after = (names.hostname(parent, i) for i in (index, successor))
        else:
            before, after = (instance_name(parent, i) for i in (index, successor))
            if member := self._clique.removeprefix(names.child(parent, index, "")):
                wanted[labels.CLIQUE] = names.child(parent, successor, member)
        return f"{after} takes the place of {before}"

    @property
    def _clique(self) -> str:
        return self.wanted.get(labels.CLIQUE, "")

    def _successors(self, old: Object, new: Object) -> dict[int, int]:
        """One write promotes extra units and gives up as many others."""
        before, after = surge_of(old), surge_of(new)
        promoted = set(before.indices) - set(after.indices)
        if isinstance(old, PodCliqueScalingGroup) and isinstance(new, PodCliqueScalingGroup):
            if not (promoted and self.resolved):
                return {}
            counted = set(counted_indices(self.resolved, new))
            gone = {*counted_indices(self.resolved, old), *promoted} - counted
        else:
            retired = map(self._indices.get, set(after.retired) - set(before.retired))
            gone = {index for index in retired if index is not None}
        promoted, gone = promoted - gone, gone - promoted  # The others were withdrawn.
        moves = ((move.unit_index, index) for index, move in before.substitutes.items())
        pairs = {unit: index for unit, index in moves if unit in gone and index in promoted}
        others = sorted(gone - pairs.keys()), sorted(promoted - set(pairs.values()))
        return pairs | dict(zip(*others, strict=False))


def _is_in(pod: Pod, component: str) -> bool:
    found, instance = pod.metadata.labels, group_replica_of(pod)
    direct = names.child(found.get(labels.PART_OF, ""), replica_number(pod) or 0, component)
    if instance is None:
        return found.get(labels.CLIQUE) == direct
    member = names.child(instance.parent, instance.number, component)
    return instance.parent == direct or found.get(labels.CLIQUE) == member


async def select(session: Session, typed: str, part: str | None) -> tuple[SetInformers, Selection]:
    """Finds what NAME stands for, or PART within the set NAME."""
    if part is not None:
        informers = await lookup.find_one_set(session, typed, _NEEDED)
        (pcs,) = informers.sets
        name, components = pcs.metadata.name, list(components_of(pcs))
        if part in components:
            return informers, Selection(f"{part} of {name}", component=part)
        if not part.startswith(f"{name}-"):
            advice = lookup.suggest(part, components)
            raise CommandError(f"{name} has no clique or group {part!r}; {advice}")
        typed = part
    if instance := _INSTANCE.fullmatch(typed):
        group = f"pcsg/{lookup.parse(instance[1])[1]}"
        informers, child = await lookup.find_set_or_child(session, group, _NEEDED)
        assert child is not None
        selection = _of_instance(informers.snapshots()[0], child.metadata.name, int(instance[2]))
    else:
        informers, child = await lookup.find_set_or_child(session, typed, _NEEDED)
        selection = _of_child(child) if child else Selection(lookup.parse(typed)[1])
    selection.resolved = informers.snapshots()[0].resolved
    return informers, selection


def _of_child(child: lookup.Child) -> Selection:
    name, found = child.metadata.name, child.metadata.labels
    own = {} if child.kind == kinds.POD else {_LABEL_OF[child.kind]: name}
    place = (labels.GROUP, labels.GROUP_REPLICA, labels.CLIQUE, labels.POD_INDEX)
    if child.kind in (kinds.POD, kinds.CLIQUE):
        own |= {label: found[label] for label in place if label in found}
    return Selection(name, own, pod=name if child.kind == kinds.POD else None)


def _of_instance(snapshot: Snapshot, group: str, index: int) -> Selection:
    name, objects = instance_name(group, index), list[Object]((*snapshot.cliques, *snapshot.pods))
    indices = {r.number for r in map(group_replica_of, objects) if r and r.parent == group}
    if index not in indices:
        others = abridged([instance_name(group, i) for i in sorted(indices)])
        raise CommandError(f"there is no instance {name}; the group has {others or 'none'}")
    return Selection(name, {labels.GROUP: group, labels.GROUP_REPLICA: str(index)})
