"""The parts of a pod spec that Grove edits, or that a dry run does not check."""

import re
from collections.abc import Iterator

from grove.api.base import Manifest
from grove.api.podcliqueset import SetTemplate
from grove.plan import paths
from grove.plan.problems import Problem
from grove.plan.variables import CONTAINER_LISTS

_VARIABLE_NAME = re.compile(r"[ -<>-~]+")  # Printable ASCII without "=".


def check(template: SetTemplate) -> Iterator[Problem]:
    for path, clique in paths.cliques(template):
        yield from _pod_spec(f"{path}.spec.podSpec", clique.spec.pod_spec)


def wrapper_in(spec: Manifest) -> str | None:
    """Where the containers are, if a pod template was written in place of a pod spec."""
    if "containers" not in spec:
        for wrapper in ("spec", "template"):
            if isinstance(inner := spec.get(wrapper), dict):
                return f"{wrapper}.spec" if "spec" in inner else wrapper
    return None


def _pod_spec(path: str, spec: Manifest) -> Iterator[Problem]:
    if wrapper := wrapper_in(spec):
        yield Problem(
            path,
            f"takes a pod's spec, but this is a pod template with its containers under {wrapper}; "
            f"move what is under {wrapper} directly under podSpec, and labels and annotations "
            "to the clique",
        )
        return
    if not spec.get("containers"):
        yield Problem(f"{path}.containers", "add at least one container")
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
                yield from _image(f"{path}.{key}[{position}].image", container.get("image", ""))
                yield from _variables(f"{path}.{key}[{position}].env", container.get("env", []))


def _image(path: str, image: object) -> Iterator[Problem]:
    """Kubernetes minds white space in a pod, but not in a template."""
    if image == "":
        yield Problem(path, "is required; add it")
    elif isinstance(image, str) and image != image.strip():
        yield Problem(path, f"{image!r} begins or ends with white space; remove it")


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
