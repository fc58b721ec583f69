"""The input and output of a search: pods in nested constraints, and the affinity that pins each."""

from collections import Counter
from collections.abc import Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

from pydantic import Field

from grove.api import labels
from grove.api.base import Manifest, Model, Strings, part_of
from grove.api.core import Pod
from grove.api.scalars import StrictTime
from grove.plan.core.incarnations import stored
from grove.plan.core.pod_specs import PREFERRED, REQUIRED, narrowed_selector
from grove.plan.core.writes import Ungate, annotating
from grove.plan.placement.requirements import PodRequirements, requirements_of

Labels = Mapping[str, str]
LevelKeys = tuple[str, ...]
"""A topology level's node label, after those of broader levels: two zones may share a rack name."""
DomainValues = tuple[str | None, ...]
"""The values of those labels in one domain. That of a broader level may be missing."""

_WEIGHT = 100


def id_for(namespace: str, hostname: str) -> str:
    """Returns a pod's ID. It is known before the pod exists, so room can be reserved early."""
    return f"{namespace}/{hostname}"


def pod_id(pod: Pod) -> str:
    return id_for(pod.metadata.namespace, pod.spec.hostname)


class Affinity(NamedTuple):
    """The labels that a pod's node must have, and should have."""

    hard: Labels
    soft: Labels

    def within(self, required: LevelKeys, level: LevelKeys, domain: DomainValues) -> "Affinity":
        """Adds the labels of a domain. `level` is `required` or a narrower level."""
        found = {key: value for key, value in zip(level, domain, strict=False) if value is not None}
        hard = {**self.hard, **{key: found[key] for key in required if key in found}}
        return Affinity(hard, {k: v for k, v in {**self.soft, **found}.items() if k not in hard})


NO_AFFINITY = Affinity({}, {})


class Assignment(NamedTuple):
    node: str
    """A node that has room. The scheduler may choose any other that the affinity allows."""
    affinity: Affinity


@dataclass(frozen=True)
class PodTree:
    """A set replica, a group replica or a clique, with the pods that it has yet to place."""

    title: str
    pods: Mapping[str, PodRequirements] = field(default_factory=dict)
    parts: Sequence["PodTree"] = ()
    required: LevelKeys = ()
    preferred: LevelKeys = ()
    """Empty, or narrower than `required`."""
    anchor: DomainValues = ()
    """Where its other pods are, as far down as they agree."""
    grows: bool = False
    """Whether more pods may have to join these later."""

    def all_pods(self) -> Iterator[tuple[str, PodRequirements]]:
        yield from self.pods.items()
        for part in self.parts:
            yield from part.all_pods()

    @cached_property
    def needs(self) -> Counter[PodRequirements]:
        return sum((part.needs for part in self.parts), Counter(self.pods.values()))

    @cached_property
    def totals(self) -> Counter[str]:
        totals = Counter[str]()
        for requirements, count in self.needs.items():
            totals.update({name: need * count for name, need in requirements.requests})
        return totals

    @property
    def is_uniform(self) -> bool:
        """Whether it is only like pods, with no constraint of its own."""
        return not (self.required or self.preferred or self.parts) and len(self.needs) == 1

    @cached_property
    def has_preferences(self) -> bool:
        return bool(self.preferred) or any(part.has_preferences for part in self.parts)

    @cached_property
    def confinement(self) -> int:
        """How many levels down its most confined pods have no choice of domain."""
        own = min(len(self.anchor), len(self.required))
        return max([own, *(part.confinement for part in self.parts)])

    @cached_property
    def signature(self) -> Hashable:
        """A key that is equal for trees that differ only in the names of their pods."""
        pods = frozenset(Counter(self.pods.values()).items())
        parts = tuple(part.signature for part in self.parts)
        return self.title, self.required, self.preferred, self.anchor, self.grows, pods, parts

    @cached_property
    def contents(self) -> list["PodTree"]:
        """The pieces to place in the tree's domain: constrained parts, and lists of like pods."""
        constrained, loose = [], dict(self.pods)
        for part in self.parts:
            for piece in [part] if part.required or part.preferred else part.contents:
                if piece.required or piece.preferred:
                    constrained.append(piece)
                else:
                    loose |= piece.pods
        by_requirements: dict[PodRequirements, dict[str, PodRequirements]] = {}
        for pod, requirements in loose.items():
            by_requirements.setdefault(requirements, {})[pod] = requirements
        return [*constrained, *(PodTree(self.title, pods) for pods in by_requirements.values())]

    def may_use(self, domain: DomainValues) -> bool:
        """A node may have the preferred label, and yet lack the required one."""
        labelled = not self.required or domain[len(self.required) - 1] is not None
        return labelled and domain[: len(self.anchor)] == self.anchor[: len(domain)]


class PlacementRecord(Model):
    """The annotation in which a released pod records where Grove sent it."""

    required: Strings = Field(default_factory=dict)
    preferred: Strings = Field(default_factory=dict)
    node: str | None = None
    """Where room was found."""
    planned_at: StrictTime | None = None
    """When its domains were chosen, or when its gang's victims have had their grace period. A pod
    that only joins others has none."""
    attempt: str | None = None
    """Pods with the same attempt and time give their nodes back together."""
    victims: list[str] | None = None
    """Set if its gang preempts: the UIDs of the pods to go from `node`, the only one it may use."""
    may_queue: bool | None = None
    """Set if its scheduler may keep it waiting for a queue, so that it takes no room yet."""


_NO_RECORD = PlacementRecord()


def record_of(pod: Pod) -> PlacementRecord:
    return stored(PlacementRecord, pod, labels.PLACEMENT) or _NO_RECORD


class Term(Model):
    """A requirement of a node selector term."""

    key: str
    operator: str
    values: tuple[str, ...]


class Narrowing(Model):
    """The annotation that lists what Grove has added to a gated pod's affinity, for autoscalers."""

    terms: tuple[Term, ...] = ()


_NO_NARROWING = Narrowing()


def narrowing_of(pod: Pod) -> Narrowing:
    return stored(Narrowing, pod, labels.NARROWING) or _NO_NARROWING


def pinned(pod: Pod, affinity: Affinity, plan: PlacementRecord = _NO_RECORD) -> Ungate:
    """Returns the write that releases a pod with its affinity and its record.

    `pod` is without its narrowing, which the write keeps.
    """
    pins = {"required": dict(affinity.hard), "preferred": dict(affinity.soft)}
    record = plan.model_copy(update=pins)
    if record == _NO_RECORD:
        return Ungate(pod.metadata)
    patch = annotating({labels.PLACEMENT: record.model_dump_json(exclude_none=True)})
    if node_affinity := _node_affinity(pod, affinity, plan):
        patch["spec"] = {"affinity": {"nodeAffinity": node_affinity}}
    return Ungate(pod.metadata, patch)


def pins_of(ungate: Ungate) -> Labels:
    """The labels that a write of `pinned` requires."""
    text = part_of(ungate.patch, "metadata", "annotations").get(labels.PLACEMENT)
    return PlacementRecord.model_validate_json(text).required if text else {}


def own_affinity(pod: Pod) -> Manifest:
    """Returns a pod's affinity without the terms that Grove has appended."""
    record, affinity = record_of(pod), pod.spec.affinity or {}
    node_affinity = dict(part_of(affinity, "nodeAffinity"))
    if appended := _requirements(pod, record.required, record):
        terms = []
        for term in part_of(node_affinity, REQUIRED).get("nodeSelectorTerms", ()):
            own = term | {part: term.get(part, [])[: -len(more)] for part, more in appended.items()}
            # A term that is all Grove's goes. One that was empty matches no node, and stays.
            terms += [own] if any(own.values()) or not any(term.values()) else []
        node_affinity[REQUIRED] = {"nodeSelectorTerms": terms}
    added = _preferences(record.preferred, record.node)
    node_affinity[PREFERRED] = [t for t in node_affinity.get(PREFERRED, ()) if t not in added]
    return affinity | {"nodeAffinity": node_affinity}


def _node_affinity(pod: Pod, affinity: Affinity, plan: PlacementRecord) -> Manifest:
    """A gated pod's requirements may only be added to, and a patch replaces each list whole."""
    own = part_of(pod.spec.affinity, "nodeAffinity")
    node_affinity: Manifest = {}
    if hard := _requirements(pod, affinity.hard, plan):
        node_affinity[REQUIRED] = narrowed_selector(part_of(own, REQUIRED), hard)
    requirements = requirements_of(pod.spec)
    # Left alone, the scheduler spreads small pods over the empty nodes that large ones need.
    is_steered = requirements.wants_devices and not requirements.has_unknowns
    if preferences := _preferences(affinity.soft, plan.node if is_steered else None):
        node_affinity[PREFERRED] = [*own.get(PREFERRED, ()), *preferences]
    return node_affinity


def _requirements(pod: Pod, hard: Labels, plan: PlacementRecord) -> dict[str, list[Manifest]]:
    """What Grove appends to each required term."""
    node = plan.node if plan.victims is not None else None
    narrowed = (term.manifest() for term in narrowing_of(pod).terms)
    parts = {
        "matchExpressions": [*narrowed, *(_is(key, value) for key, value in hard.items())],
        "matchFields": [_is("metadata.name", node)] if node else [],
    }
    return {part: requirements for part, requirements in parts.items() if requirements}


def _preferences(soft: Labels, node: str | None) -> list[Manifest]:
    terms = [{"matchExpressions": [_is(key, value)]} for key, value in soft.items()]
    terms += [{"matchFields": [_is("metadata.name", node)]}] if node else []
    return [{"weight": _WEIGHT, "preference": term} for term in terms]


def _is(key: str, value: str) -> Manifest:
    return {"key": key, "operator": "In", "values": [value]}
