"""KAI Scheduler: one PodGroup for each gang, with a sub-group for each clique."""

import hashlib
from collections.abc import Iterable, Iterator, Mapping, Sequence
from datetime import datetime

from grove.api import labels, names
from grove.api.base import Manifest
from grove.api.config import Section
from grove.api.core import Builtin
from grove.api.podgang import PodGang
from grove.backends import rules
from grove.backends.kai import options
from grove.backends.kai.objects import (
    MAPPING_FAILED,
    NODE_POOL_KEY,
    POD_GROUP,
    POD_GROUP_KEY,
    QUEUE,
    QUEUE_KEY,
    SKIP_GROUPER,
    SUBGROUP_KEY,
    TOPOLOGY,
    TOPOLOGY_FORMAT,
    TOPOLOGY_KEY,
    subgroup_collisions,
    subgroup_hierarchy,
)
from grove.plan.core import fields
from grove.plan.core.fields import Problem, unchecked
from grove.plan.model.accepted import Share
from grove.plan.model.backend import (
    Arrangement,
    Backend,
    Caveat,
    MappingError,
    Marks,
    SchedulerObject,
    Situation,
)
from grove.plan.model.cluster_info import Facts
from grove.plan.model.gang import Member

_OWNED = ("minMember", "minSubGroup", "priorityClassName", "subGroups", "topologyConstraint")
_STALENESS, _NEVER_STALE = "stalenessGracePeriod", "-1s"
_REGROUPS = "KAI is older than v0.15, so its own pod grouper may regroup the pods; upgrade it"
_EVICTS = (
    "KAI is older than v0.17, so it evicts a whole gang after a minute below any minAvailable, "
    "whatever terminationDelay says; upgrade it"
)


class KaiSettings(Section):
    zero_means_default = False

    unique_pod_group_names: bool = True
    """Ends the name of each new PodGroup with a hash of its namespace. KAI mixes up PodGroups
    that share a name, even across namespaces. A gang that exists keeps its name."""


class Kai(Backend):
    name = "kai-scheduler"
    Settings = KaiSettings
    settings: KaiSettings
    writes = (POD_GROUP,)
    reads = (QUEUE, TOPOLOGY)
    gang_annotations = SKIP_GROUPER
    places_by_topology = True
    topology_format = TOPOLOGY_FORMAT
    queue_kind = QUEUE

    def why_unavailable(self, facts: Facts) -> str | None:
        return facts.why_not_served(POD_GROUP)

    def validate(self, share: Share, previous: Share | None, facts: Facts) -> Iterator[Problem]:
        yield from options.queue_problems(share)
        yield from options.spec_fields(share)[1]
        yield from subgroup_collisions(share)
        yield from _queue_warnings(share, previous, facts)
        yield from _node_pool_warnings(share, previous)
        if not facts.has_field(POD_GROUP, _STALENESS):
            message = _REGROUPS if _regroups(facts) else _EVICTS
            yield Problem(fields.CLIQUES, message, fatal=False, external=True)
        if previous is None and not self.settings.unique_pod_group_names:
            yield from _namesakes(share, facts)

    def queue_flaws(self, share: Share, made: Iterable[Builtin], facts: Facts) -> Iterable[str]:
        names = rules.queues_in_use(made, options.chosen(share, QUEUE_KEY))
        return filter(None, (_queue_flaw(name, facts) for name in names))

    def marks(self, situation: Situation) -> Mapping[str, Marks]:
        return _marks(self._homes(situation))

    def arrange(self, situation: Situation, gang: PodGang, now: datetime) -> Arrangement:
        homes = self._homes(situation)
        cliques_in: dict[str, set[str]] = {}
        for clique, pod_group in homes.items():
            cliques_in.setdefault(pod_group, set()).add(clique)
        objects = [_pod_group(situation, gang, *entry) for entry in cliques_in.items()]
        if _regroups(situation.facts):  # Restoring the marks would be an endless fight.
            return Arrangement(objects, caveat=Caveat("SchedulerTooOld", _REGROUPS))
        return Arrangement(objects, marks=_marks(homes))

    def _homes(self, situation: Situation) -> dict[str, str]:
        """Each clique's PodGroup.

        Where eviction cannot be turned off, a clique that returns from zero must not join a
        serving PodGroup: if it found no room within a minute, KAI would evict all the others.
        """
        members, main = situation.part.members, self._main_name(situation)
        if situation.facts.has_field(POD_GROUP, _STALENESS):
            return {member.name: main for member in members}
        live = situation.find(POD_GROUP, main)
        listed = {each.get("name") for each in live.spec.get("subGroups", ())} if live else set()
        serving = any(member.scheduled for member in members if member.name in listed)

        def home(member: Member) -> str:
            place = member.place
            unit = f"{place.group.name}-{place.group_replica}" if place.group else None
            own = f"{main}.{unit or member.template.name}"
            moved = any(pod.metadata.annotations.get(POD_GROUP_KEY) == own for pod in member.pods)
            returning = serving and member.name not in listed and not member.scheduled
            return own if moved or returning else main

        return {member.name: home(member) for member in members}

    def _main_name(self, situation: Situation) -> str:
        """A gang keeps the name that it has, whatever the setting says now."""
        part = situation.part
        namespace = hashlib.sha256(part.share.metadata.namespace.encode()).hexdigest()[:8]
        candidates = [part.name, f"{part.name}-{namespace}"]
        if self.settings.unique_pod_group_names:
            candidates.reverse()
        in_use = {pod.metadata.annotations.get(POD_GROUP_KEY) for pod in part.pods}
        in_use |= {each.metadata.name for each in situation.objects.get(POD_GROUP, ())}
        return next((name for name in candidates if name in in_use), candidates[0])


def _marks(homes: Mapping[str, str]) -> dict[str, Marks]:
    return {
        clique: Marks({SUBGROUP_KEY: clique}, {POD_GROUP_KEY: pod_group, **SKIP_GROUPER})
        for clique, pod_group in homes.items()
    }


def _regroups(facts: Facts) -> bool:
    """The field came with the annotation that keeps the grouper out."""
    return not facts.has_field(POD_GROUP, "minSubGroup")


def _pod_group(
    situation: Situation, gang: PodGang, name: str, cliques: set[str]
) -> SchedulerObject:
    share, facts, live = situation.part.share, situation.facts, situation.find(POD_GROUP, name)
    live_spec, live_labels = (live.spec, live.metadata.labels) if live else ({}, {})
    if not facts.has_field(POD_GROUP, _STALENESS):
        gang = _within_reach(gang, situation.part.members, live_spec)
    spec = subgroup_hierarchy(
        gang, cliques, _topology(gang, facts), counts_children=not _regroups(facts)
    )
    if priority := gang.spec.priority_class_name or _pods_priority(share):
        spec["priorityClassName"] = priority
    # KAI moves PodGroups between queues and node pools, and must not be undone.
    spec["queue"] = live_spec.get("queue") or _queue(share)
    moved = {
        key: value
        for key in (QUEUE_KEY, NODE_POOL_KEY)
        if (value := live_labels.get(key) or _label(share, key))
    }
    chosen = {
        k: v for k, v in options.spec_fields(share)[0].items() if facts.has_field(POD_GROUP, k)
    }
    # What the set chose before goes when the set stops asking. What others wrote stays.
    record = live.metadata.annotations.get(labels.CHOSEN_FIELDS, "") if live else ""
    withdrawn = [field for field in options.FIELDS if field in record.split(",")]
    if facts.has_field(POD_GROUP, _STALENESS):
        # `terminationDelay` is to decide when a broken gang goes, unless someone says otherwise.
        theirs = None if _STALENESS in withdrawn else live_spec.get(_STALENESS)
        spec[_STALENESS] = theirs or _NEVER_STALE
    return SchedulerObject(
        POD_GROUP,
        name,
        spec | chosen,
        repaired={*_OWNED, *spec, *chosen, *withdrawn},
        labels=moved,
        annotations={labels.CHOSEN_FIELDS: ",".join(chosen)} if chosen else {},
        copies_annotations=True,
    )


def _topology(gang: PodGang, facts: Facts) -> str | None:
    """The Topology has its binding's name, unless the binding refers to another."""
    annotations = gang.metadata.annotations
    name = annotations.get(labels.TOPOLOGY_NAME)
    binding = facts.bindings.get(name or "")
    referenced = binding.references.get(Kai.name) if binding else None
    return referenced or name or annotations.get(TOPOLOGY_KEY)


def _within_reach(gang: PodGang, members: Sequence[Member], live_spec: Manifest) -> PodGang:
    """A serving clique's minimum rises only as its pods bind, or KAI might evict the gang."""
    before = {each.get("name"): each.get("minMember", 0) for each in live_spec.get("subGroups", ())}
    reach = {m.name: max(m.scheduled, before.get(m.name, m.quorum)) for m in members if m.scheduled}
    groups = [
        group.model_copy(update={"min_replicas": reach[group.name]})
        if reach.get(group.name, group.min_replicas) < group.min_replicas
        else group
        for group in gang.spec.podgroups
    ]
    return gang.model_copy(update={"spec": gang.spec.model_copy(update={"podgroups": groups})})


def _label(share: Share, key: str) -> str | None:
    return next(filter(None, (each.labels.get(key) for _, each in share.labelled)), None)


def _queue(share: Share) -> str | None:
    for problem in options.queue_problems(share):
        raise MappingError(MAPPING_FAILED, str(problem))
    return options.chosen(share, QUEUE_KEY)


def _pods_priority(share: Share) -> str | None:
    in_specs = (clique.spec.pod_spec.get("priorityClassName") for _, clique in share.cliques)
    return _label(share, "priorityClassName") or next(filter(None, in_specs), None)


def _queue_warnings(share: Share, previous: Share | None, facts: Facts) -> Iterator[Problem]:
    before = previous and options.chosen(previous, QUEUE_KEY)
    for path, name in options.choices(share, QUEUE_KEY)[:1]:
        if name == before:
            return
        if before:
            message = f"gangs that exist stay in queue {before!r}; only new ones go to {name!r}"
            yield Problem(path, message, fatal=False)
        if facts.offline:
            yield unchecked(path, f"whether KAI has a Queue {name!r}")
        elif QUEUE in facts.served and (flaw := _queue_flaw(name, facts)):
            yield Problem(path, f"{flaw}, so no pod will be scheduled", fatal=False, external=True)


def _node_pool_warnings(share: Share, previous: Share | None) -> Iterator[Problem]:
    before = _label(previous, NODE_POOL_KEY) if previous else None
    if before and before != _label(share, NODE_POOL_KEY):
        message = f"gangs that exist stay in node pool {before!r} until you relabel their PodGroups"
        yield Problem(f"metadata.labels[{NODE_POOL_KEY}]", message, fatal=False)


def _queue_flaw(name: str, facts: Facts) -> str | None:
    queues = facts.objects[QUEUE]
    if name not in queues:
        return f"KAI has no Queue {name!r}"
    if any(queue.spec.get("parentQueue") == name for queue in queues.values()):
        return f"Queue {name!r} has child queues"
    parent = queues[name].spec.get("parentQueue")
    return f"its parent Queue {parent!r} is missing" if parent and parent not in queues else None


def _namesakes(share: Share, facts: Facts) -> Iterator[Problem]:
    name = share.gang_name(names.replica(share.metadata.name, 0))
    for other in sorted(set(facts.namespaces_with(POD_GROUP, name)) - {share.metadata.namespace}):
        yield Problem(
            "metadata.name",
            f"KAI would mix up PodGroup {name} with its namesake in namespace {other}; rename the "
            "set, or set uniquePodGroupNames in the profile's config",
            fatal=False,
            external=True,
        )
        return
