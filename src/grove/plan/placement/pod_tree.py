"""Pods within the constraints that nest around them, and the affinity that ties each to domains."""

from collections import Counter
from collections.abc import Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

from pydantic import Field

from grove.api import labels
from grove.api.base import Manifest, Model, Strings
from grove.api.core import Pod
from grove.api.scalars import StrictTime
from grove.plan.core.incarnations import stored
from grove.plan.core.writes import Ungate, annotating
from grove.plan.placement.requirements import PREFERRED, REQUIRED, Shape, shape_of
from grove.plan.placement.snapshot import Domain, Level

Labels = Mapping[str, str]

_WEIGHT = 100


def id_for(namespace: str, hostname: str) -> str:
    """Known before the pod exists, so that room can be planned for it."""
    return f"{namespace}/{hostname}"


def pod_id(pod: Pod) -> str:
    return id_for(pod.metadata.namespace, pod.spec.hostname)


class Pins(NamedTuple):
    """The labels that a pod's node must have, and should have."""

    hard: Labels
    soft: Labels

    def within(self, required: Level, level: Level, domain: Domain) -> "Pins":
        """With those of a domain. `level` is `required` or a narrower one."""
        found = {key: value for key, value in zip(level, domain, strict=False) if value is not None}
        hard = {**self.hard, **{key: found[key] for key in required if key in found}}
        return Pins(hard, {k: v for k, v in {**self.soft, **found}.items() if k not in hard})


UNPINNED = Pins({}, {})


class Spot(NamedTuple):
    node: str
    """One that has room. The scheduler may choose another within the pins."""
    pins: Pins


@dataclass(frozen=True)
class Unit:
    """A set replica, a group replica or a clique, with the pods that it has yet to place."""

    title: str
    pods: Mapping[str, Shape] = field(default_factory=dict)
    parts: Sequence["Unit"] = ()
    required: Level = ()
    preferred: Level = ()
    """Empty, or narrower than `required`."""
    anchor: Domain = ()
    """Where its other pods are, as far down as they agree."""
    grows: bool = False
    """More pods than these may have to join it later."""

    def everything(self) -> Iterator[tuple[str, Shape]]:
        yield from self.pods.items()
        for part in self.parts:
            yield from part.everything()

    @cached_property
    def needs(self) -> Counter[Shape]:
        return sum((part.needs for part in self.parts), Counter(self.pods.values()))

    @cached_property
    def totals(self) -> Counter[str]:
        totals = Counter[str]()
        for shape, count in self.needs.items():
            totals.update({name: need * count for name, need in shape.requests})
        return totals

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
        """Equal for units that differ only in the names of their pods."""
        pods = frozenset(Counter(self.pods.values()).items())
        parts = tuple(part.signature for part in self.parts)
        return self.title, self.required, self.preferred, self.anchor, self.grows, pods, parts

    @cached_property
    def contents(self) -> list["Unit"]:
        """What is placed in its domain, piece by piece: constrained parts, and pods by shape."""
        constrained, loose = [], dict(self.pods)
        for part in self.parts:
            for piece in [part] if part.required or part.preferred else part.contents:
                if piece.required or piece.preferred:
                    constrained.append(piece)
                else:
                    loose |= piece.pods
        by_shape: dict[Shape, dict[str, Shape]] = {}
        for pod, shape in loose.items():
            by_shape.setdefault(shape, {})[pod] = shape
        return [*constrained, *(Unit(self.title, pods) for pods in by_shape.values())]

    def may_use(self, domain: Domain) -> bool:
        """A node may have the preferred label, and yet lack the required one."""
        labelled = not self.required or domain[len(self.required) - 1] is not None
        return labelled and domain[: len(self.anchor)] == self.anchor[: len(domain)]


class Record(Model):
    required: Strings = Field(default_factory=dict)
    preferred: Strings = Field(default_factory=dict)
    node: str | None = None
    """Where room was found."""
    planned_at: StrictTime | None = None
    """When its domains were chosen. A pod that merely follows others has none."""
    attempt: str | None = None
    """With the time, it names the pods that give their nodes back together."""


_NO_RECORD = Record()


def record_of(pod: Pod) -> Record:
    return stored(Record, pod, labels.PLACEMENT) or _NO_RECORD


def pinned(pod: Pod, pins: Pins, plan: Record = _NO_RECORD) -> Ungate:
    record = plan.model_copy(update={"required": dict(pins.hard), "preferred": dict(pins.soft)})
    if record == _NO_RECORD:
        return Ungate(pod.metadata)
    patch = annotating({labels.PLACEMENT: record.model_dump_json(exclude_none=True)})
    if affinity := _node_affinity(pod, pins, plan.node):
        patch["spec"] = {"affinity": {"nodeAffinity": affinity}}
    return Ungate(pod.metadata, patch)


def _node_affinity(pod: Pod, pins: Pins, node: str | None) -> Manifest:
    """A gated pod's requirements may only be added to, and a patch replaces each list whole."""
    own = (pod.spec.affinity or {}).get("nodeAffinity") or {}
    affinity: Manifest = {}
    if hard := [_is(key, value) for key, value in pins.hard.items()]:
        terms = (own.get(REQUIRED) or {}).get("nodeSelectorTerms")
        narrowed = [_narrowed(term, hard) for term in terms or ()] or [{"matchExpressions": hard}]
        affinity[REQUIRED] = {"nodeSelectorTerms": narrowed}
    wishes = [{"matchExpressions": [_is(key, value)]} for key, value in pins.soft.items()]
    shape = shape_of(pod.spec)
    if node and shape.wants_devices and not shape.opaque:
        # Left alone, the scheduler spreads small pods over the empty nodes that large ones need.
        wishes.append({"matchFields": [_is("metadata.name", node)]})
    if wishes:
        weighted = ({"weight": _WEIGHT, "preference": wish} for wish in wishes)
        affinity[PREFERRED] = [*own.get(PREFERRED, ()), *weighted]
    return affinity


def _narrowed(term: Manifest, requirements: list[Manifest]) -> Manifest:
    """An empty term matches no node, and must stay so."""
    expressions = [*term.get("matchExpressions", ()), *requirements]
    return term | {"matchExpressions": expressions} if any(term.values()) else term


def _is(key: str, value: str) -> Manifest:
    return {"key": key, "operator": "In", "values": [value]}
