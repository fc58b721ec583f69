"""The verdict that a cluster would give on a set, as far as it can be known without one."""

import itertools
from collections.abc import Iterator
from functools import cache
from typing import NamedTuple

from pydantic import ValidationError

from grove.api.base import Manifest
from grove.api.openapi import structural_schema
from grove.api.podcliqueset import PodCliqueSet
from grove.plan.defaults import without_nulls
from grove.plan.environment import Environment
from grove.plan.intent import Intent
from grove.plan.problems import Problem
from grove.plan.validation import bounded, review
from grove.webhooks import builtin_schemas, schemas

_RANDOM_SUFFIX = "xxxxx"


class Judgement(NamedTuple):
    problems: list[Problem]
    admitted: tuple[PodCliqueSet, Intent] | None = None


def judge(raw: Manifest, environment: Environment) -> Judgement:
    """As for a new set. Where the API server would stop at the schema, this goes on if it can."""
    problems = list(bounded(shape_problems(raw)))
    try:
        pcs = read(raw)
    except ValidationError:
        return Judgement(problems or [Problem("spec", "cannot be read")])
    verdict = review(pcs, None, environment, raw["apiVersion"].rpartition("/")[2])
    pod_spec = builtin_schemas.pod_spec()
    verdict = verdict.extended(
        itertools.chain.from_iterable(
            schemas.check(spec, pod_spec, path) for path, spec in verdict.pod_specs.items()
        )
    )
    misshapen = {problem.path for problem in problems}
    problems += (p for p in (*verdict.errors, *verdict.warnings) if p.path not in misshapen)
    refused = any(problem.fatal for problem in problems)
    return Judgement(problems, None if refused else (pcs, verdict.intent))


def shape_problems(raw: Manifest) -> Iterator[Problem]:
    """What the CRD refuses."""
    return schemas.check(raw | {"status": None}, _set_schema())


def read(raw: Manifest) -> PodCliqueSet:
    """A set as a user sends it: perhaps with nulls, a generated name or someone's old status."""
    given = without_nulls({"metadata": raw.get("metadata") or {}, "spec": raw.get("spec")})
    metadata = given["metadata"]
    if isinstance(metadata, dict) and not metadata.get("name") and metadata.get("generateName"):
        metadata["name"] = f"{metadata['generateName']}{_RANDOM_SUFFIX}"
    return PodCliqueSet.model_validate(given, by_name=False)


@cache
def _set_schema() -> Manifest:
    schema = structural_schema(PodCliqueSet)
    schema["properties"]["metadata"] = builtin_schemas.object_meta()
    return schema
