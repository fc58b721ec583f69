"""Ties a gated pod to its domains in the write that releases it, and leaves a record on it."""

from pydantic import Field

from grove.api import labels
from grove.api.base import Manifest, Model, Strings
from grove.api.core import Pod
from grove.api.scalars import StrictTime
from grove.plan.placement.shapes import PREFERRED, REQUIRED, shape_of
from grove.plan.placement.units import Pins
from grove.plan.recovery.record import stored
from grove.plan.writes import Ungate, annotating

_WEIGHT = 100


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
