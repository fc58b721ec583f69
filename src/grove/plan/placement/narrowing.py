"""Node affinity on gated pods, by which a node autoscaler adds a gang's nodes to one domain.

An autoscaler looks at each pod alone. It adds no node while the pods would fit into several racks,
and may add nodes to a zone that the gang cannot use. So Grove keeps the waiting pods out of all
domains with free room but one. That is not meant for placement, which sees the pods without it.
"""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from datetime import datetime
from typing import NamedTuple

from grove.api import kinds, labels
from grove.api.base import Manifest, part_of
from grove.api.core import Pod
from grove.plan.core.pod_specs import REQUIRED, narrowed_selector
from grove.plan.core.writes import Ungate, Update, annotating
from grove.plan.model.gang import SubGang
from grove.plan.placement.nodes import NodeSnapshot
from grove.plan.placement.pod_tree import (
    DomainValues,
    Labels,
    LevelKeys,
    Narrowing,
    PodTree,
    Term,
    narrowing_of,
    own_affinity,
    pins_of,
)
from grove.plan.placement.search import reachable

_MAX_EXCLUSIONS = 3
"""The most for one level, or an autoscaler that puts each node into a new domain would not stop."""
_MAX_EXCLUDED = 100
"""Domains of one level. Every waiting pod lists them, and a level may have one for each node."""


class IdleDomain(NamedTuple):
    values: DomainValues
    pods: int
    newest: datetime


class IdleRoom(NamedTuple):
    """The room that some pods of a gang could have, and that is too little for all."""

    newest: datetime | None
    """When the newest node with such room was created. None if there is no such node."""
    domains: tuple[IdleDomain, ...]
    """By the narrowest level that the gang requires."""


def idle_room(tree: PodTree, snapshot: NodeSnapshot) -> IdleRoom:
    """Only pods with devices count, if there are any, since the others fit nearly everywhere."""
    snapshot = reachable(tree, snapshot)
    needs = [need for need in tree.needs if need.wants_devices] or list(tree.needs)
    slots = list(map(max, zip(*map(snapshot.slots, needs), strict=True)))
    idle, nodes = [node for node, count in enumerate(slots) if count], snapshot.index.all
    domains = snapshot.index.domains(idle, _narrowest(tree)) if idle else {}
    return IdleRoom(
        max((nodes[node].created for node in idle), default=None),
        tuple(
            IdleDomain(values, sum(slots[n] for n in own), max(nodes[n].created for n in own))
            for values, own in domains.items()
        ),
    )


def _narrowest(tree: PodTree) -> LevelKeys:
    return max([tree.required, *map(_narrowest, tree.parts)], key=len)


def wanted_terms(
    tree: PodTree, pods: Mapping[str, Pod], domains: Sequence[IdleDomain], turn: int
) -> Iterator[tuple[Pod, list[Term]]]:
    """Yields what each pod should require: the domains that it must join, and exclusions.

    The domain that is left open is the roomiest. A later `turn` takes the next, since the first may
    be one that cannot grow.
    """
    yield from _terms(tree, pods, domains, (), [], turn, 0)


def _terms(
    tree: PodTree,
    pods: Mapping[str, Pod],
    domains: Sequence[IdleDomain],
    chosen: LevelKeys,
    terms: list[Term],
    turn: int,
    sibling: int,
) -> Iterator[tuple[Pod, list[Term]]]:
    recorded = narrowing_of(pods[next(tree.all_pods())[0]]).terms
    for depth, key in list(enumerate(tree.required))[len(chosen) :]:
        if tree.anchor:
            value = tree.anchor[depth]
            terms = [*terms, Term(key=key, operator="In", values=(value,))] if value else terms
        else:
            earlier = [term for term in recorded if term.key == key and term.operator == "NotIn"]
            excluded = {value for term in earlier for value in term.values}
            ranked = [value for value in _ranked(domains, depth) if value not in excluded]
            rank = 0 if earlier else turn + sibling * (key == tree.required[-1])
            value = ranked.pop(rank % len(ranked)) if ranked else None
            is_few = len(earlier) < _MAX_EXCLUSIONS and len([*excluded, *ranked]) <= _MAX_EXCLUDED
            if ranked and is_few:
                terms = [*terms, Term(key=key, operator="NotIn", values=tuple(sorted(ranked)))]
        domains = [domain for domain in domains if domain.values[depth] == value]
    yield from ((pods[pod], terms) for pod in tree.pods)
    chosen = max(chosen, tree.required, key=len)
    for position, part in enumerate(part for part in tree.parts if part.needs):
        yield from _terms(part, pods, domains, chosen, terms, turn, position)


def _ranked(domains: Sequence[IdleDomain], depth: int) -> list[str]:
    """Among equally roomy domains, the one that has just grown is the likeliest to grow again."""
    found: dict[str, list[IdleDomain]] = {}
    for domain in domains:
        if value := domain.values[depth]:
            found.setdefault(value, []).append(domain)
    sizes = {v: (sum(d.pods for d in own), max(d.newest for d in own)) for v, own in found.items()}
    return sorted(sorted(sizes), key=sizes.__getitem__, reverse=True)


def narrow(pod: Pod, terms: Sequence[Term]) -> Update | None:
    """Returns the write that adds those of `terms` which the pod lacks."""
    recorded = narrowing_of(pod).terms
    if not (added := [term for term in terms if term not in recorded]):
        return None
    own = part_of(pod.spec.affinity, "nodeAffinity", REQUIRED)
    selector = narrowed_selector(own, {"matchExpressions": [term.manifest() for term in added]})
    record = Narrowing(terms=(*recorded, *added)).model_dump_json()
    spec: Manifest = {"affinity": {"nodeAffinity": {REQUIRED: selector}}}
    return Update(kinds.POD, pod.metadata, annotating({labels.NARROWING: record}) | {"spec": spec})


def excluded(pods: Iterable[Pod], released: Iterable[Ungate]) -> list[Pod]:
    """The pods whose narrowing keeps them out of the domains that they would be released to."""
    narrowed = {pod.metadata.uid: pod for pod in pods if narrowing_of(pod).terms}
    going = ((narrowed.get(ungate.target.uid), ungate) for ungate in released)
    return [pod for pod, ungate in going if pod and not _allows(pod, pins_of(ungate))]


def _allows(pod: Pod, pins: Labels) -> bool:
    return all(
        term.key in pins and (pins[term.key] in term.values) == (term.operator == "In")
        for term in narrowing_of(pod).terms
    )


def widened(subgang: SubGang) -> SubGang:
    """The subgang as placement is to see it."""

    def is_narrowed(pod: Pod) -> bool:
        return labels.NARROWING in pod.metadata.annotations and pod.gated

    def wide(pod: Pod) -> Pod:
        return replace(pod, spec=replace(pod.spec, affinity=own_affinity(pod)))

    if not any(map(is_narrowed, subgang.pods)):
        return subgang
    members = [
        replace(member, pods=[wide(pod) if is_narrowed(pod) else pod for pod in member.pods])
        for member in subgang.members
    ]
    return replace(subgang, members=members)
