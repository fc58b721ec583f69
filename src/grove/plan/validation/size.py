"""Checks a set against the limits in `core.limits`."""

from collections.abc import Iterator
from typing import Any

import orjson
from pydantic import model_validator

from grove.api import labels
from grove.api.base import Manifest
from grove.api.podcliqueset import PodCliqueSet, SetTemplate
from grove.plan.core import fields, limits
from grove.plan.core.fields import FieldError
from grove.plan.model.accepted import AcceptedTemplate

_COLLECTIONS = (dict, list)
_INT64 = range(-(2**63), 2**63)


def of_spec(spec: Manifest) -> Iterator[FieldError]:
    """Checks the limits of a spec that has not been parsed, and so may have any shape."""
    if isinstance(template := spec.get("template"), dict):
        yield from of_template(template)
    if excess := bulk(spec.get("restartedAt")):
        yield FieldError("spec.restartedAt", excess)


def of_template(template: Manifest) -> Iterator[FieldError]:
    """Checks the limits that keep every other check quick. The template may have any shape."""
    for field in ("cliques", "podCliqueScalingGroups"):
        parts = template.get(field)
        if isinstance(parts, list) and len(parts) > limits.MAX_CLIQUES:
            message = f"has {len(parts)} entries, and the limit is {limits.MAX_CLIQUES}"
            yield FieldError(f"{fields.TEMPLATE}.{field}", f"{message}; split the set")
    if excess := bulk(template):
        yield FieldError(fields.TEMPLATE, excess)
    elif (size := len(orjson.dumps(template))) > limits.MAX_TEMPLATE_BYTES:
        message = f"takes {size} bytes as JSON, and the limit is {limits.MAX_TEMPLATE_BYTES}"
        yield FieldError(fields.TEMPLATE, f"{message}; move scripts and data into ConfigMaps")


def bulk(value: object) -> str | None:
    """Says what in a value is too many, too deep or too large. Reads no more than the limits."""
    level, values = [value], 0
    for _ in range(limits.MAX_NESTING + 1):
        if huge := [item for item in level if isinstance(item, int) and item not in _INT64]:
            return f"has the number {huge[0]}, which Kubernetes cannot hold; quote it if it is text"
        nested = [item for item in level if isinstance(item, _COLLECTIONS)]
        values += sum(map(len, nested))
        if not nested:
            return None
        if values > limits.MAX_VALUES:
            return f"has more than {limits.MAX_VALUES} fields and list items; split the set"
        level = [v for c in nested for v in (c.values() if isinstance(c, dict) else c)]
    return (
        f"is nested more than {limits.MAX_NESTING} levels deep, and no pod spec needs that; "
        "check its indentation and anchors"
    )


def of_pods(
    replicas: int, template: SetTemplate, previous: SetTemplate | None
) -> Iterator[FieldError]:
    large = [e for e in fields.cliques(template) if e[1].spec.replicas > limits.MAX_CLIQUE_PODS]
    for path, clique in large:
        message = f"{clique.spec.replicas} is past the limit of {limits.MAX_CLIQUE_PODS} pods"
        yield FieldError(f"{path}.spec.replicas", f"{message} in a clique; lower it")
    pods, most = limits.pods_per_replica(template), limits.most_set_replicas(template)
    limit = f"past the limit of {limits.MAX_SET_PODS} in a set"
    empty = max(1, replicas) * limits.empty_per_replica(template)
    if empty > limits.MAX_EMPTY_COMPONENTS:
        message = (
            f"the set has {empty} cliques and groups at zero, past the limit of "
            f"{limits.MAX_EMPTY_COMPONENTS}; lower it, or the replicas of their groups"
        )
        yield FieldError("spec.replicas", message)
    elif most == 0 and not large:
        message = f"one replica has {pods} pods, {limit}; lower the replicas of its groups"
        yield FieldError(fields.TEMPLATE, message)
    elif replicas > most > 0:
        message = f"{replicas} replicas have {replicas * pods} pods, {limit}; use at most {most}"
        yield FieldError("spec.replicas", message)
    if most > 0 and not large:
        yield from _of_gangs(template, previous)


def _of_gangs(template: SetTemplate, previous: SetTemplate | None) -> Iterator[FieldError]:
    """A set that an earlier release accepted past these limits may be edited, but not grow."""
    size = limits.base_gang(template)
    before = limits.base_gang(previous) if previous else limits.GangSize(0, 0)
    if size.is_past_limits:
        grows = size.cliques > before.cliques or size.pods > before.pods
        yield FieldError(fields.TEMPLATE, gang_excess(size), fatal=grows)


def gang_excess(size: limits.GangSize) -> str:
    count, most, noun = size.pods, limits.MAX_GANG_PODS, "pods"
    if size.cliques > limits.MAX_GANG_CLIQUES:
        count, most, noun = size.cliques, limits.MAX_GANG_CLIQUES, "cliques"
    return (
        f"a base gang has {count} {noun}, past the limit of {most} in a gang; spread them over "
        "more replicas of the set, or over a group with a lower minAvailable"
    )


def of_labels(
    accepted: AcceptedTemplate, previous: AcceptedTemplate | None
) -> Iterator[FieldError]:
    """A set that an earlier release accepted past this limit may be edited, but not get more."""
    before = max(_label_counts(previous.template).values(), default=0) if previous else 0
    for path, count in _label_counts(accepted.template).items():
        if count > max(limits.MAX_LABELS, before):
            yield FieldError(path, _too_many_labels(count))
    annotations = accepted.metadata.annotations.keys() - {labels.ACCEPTED}
    if (count := len(accepted.metadata.labels) + len(annotations)) > limits.MAX_LABELS:
        yield FieldError("metadata", _too_many_labels(count), external=True)


def _label_counts(template: SetTemplate) -> dict[str, int]:
    cliques = {path: len(c.labels) + len(c.annotations) for path, c in fields.cliques(template)}
    return cliques | {path: len(group.annotations) for path, group in fields.groups(template)}


def _too_many_labels(count: int) -> str:
    return f"has {count} labels and annotations, and the limit is {limits.MAX_LABELS}; remove some"


class StoredSet(PodCliqueSet):
    """A set as a store holds it. A spec past the limits is dropped, to cost no memory or time."""

    excesses: list[FieldError] = []  # noqa: RUF012 (pydantic copies it.)
    """The limits that the set exceeds. If there are any, its template is empty."""

    @model_validator(mode="before")
    @classmethod
    def _without_excess(cls, raw: Any) -> Any:
        spec = raw.get("spec") if isinstance(raw, dict) else None
        if not isinstance(spec, dict) or not (excesses := list(of_spec(spec))):
            return raw
        emptied: Manifest = {"template": {"cliques": []}, "restartedAt": {}}
        return raw | {"spec": spec | emptied, "excesses": excesses}
