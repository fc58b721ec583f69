"""The parts of a pod spec that Grove edits. The API server judges the rest when it gets a pod."""

import re
from collections.abc import Iterator

from grove.api.base import Manifest, Model
from grove.api.podcliqueset import SetTemplate
from grove.plan.defaults import MAX_NESTING
from grove.plan.environment import Problem
from grove.plan.validation import paths
from grove.plan.variables import CONTAINER_LISTS

_VARIABLE_NAME = re.compile(r"[ -<>-~]+")  # Printable ASCII without "=".


def check(template: SetTemplate) -> Iterator[Problem]:
    if _is_too_deep(template, MAX_NESTING):
        yield Problem(paths.TEMPLATE, f"is nested more than {MAX_NESTING} levels deep")
    for path, clique in paths.cliques(template):
        yield from _pod_spec(f"{path}.spec.podSpec", clique.spec.pod_spec)


def _pod_spec(path: str, spec: Manifest) -> Iterator[Problem]:
    if not spec.get("containers"):
        hint = "; it belongs directly under podSpec" if spec.keys() & {"spec", "template"} else ""
        yield Problem(f"{path}.containers", f"at least one container is required{hint}")
    if spec.get("nodeName"):
        yield Problem(f"{path}.nodeName", "would bypass the scheduler; use nodeSelector instead")
    if spec["restartPolicy"] != "Always":
        message = "a pod that ends is deleted and replaced, even if it succeeded"
        yield Problem(f"{path}.restartPolicy", message, fatal=False)

    for key in ("schedulingGates", *CONTAINER_LISTS):
        entries = spec.get(key, [])
        if not _is_list_of_objects(entries):
            yield Problem(f"{path}.{key}", "must be a list of objects")
        elif key in CONTAINER_LISTS:
            for position, container in enumerate(entries):
                yield from _variables(f"{path}.{key}[{position}].env", container.get("env", []))


def _variables(path: str, env: list[Manifest]) -> Iterator[Problem]:
    if not _is_list_of_objects(env):
        yield Problem(path, "must be a list of objects, each with a name")
        return
    seen = set()
    for position, variable in enumerate(env):
        name = variable.get("name")
        if not isinstance(name, str) or not _VARIABLE_NAME.fullmatch(name):
            yield Problem(f"{path}[{position}].name", "must be printable ASCII text without '='")
        elif name in seen:
            yield Problem(f"{path}[{position}].name", f"{name!r} is set twice; remove one")
        else:
            seen.add(name)


def _is_list_of_objects(value: object) -> bool:
    return isinstance(value, list) and all(isinstance(item, dict) for item in value)


def _is_too_deep(value: object, levels: int) -> bool:
    if isinstance(value, Model):
        value = dict(value)
    if not isinstance(value, dict | list):
        return False
    children = value.values() if isinstance(value, dict) else value
    return levels == 0 or any(_is_too_deep(child, levels - 1) for child in children)
