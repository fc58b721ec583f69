"""Validates startup order, and the parts of a pod spec that Grove edits or a dry run misses."""

import re
from collections.abc import Iterator
from graphlib import CycleError, TopologicalSorter

from grove.api.base import Manifest
from grove.api.podcliqueset import SetTemplate, StartupType
from grove.plan.core import fields
from grove.plan.core.fields import FieldError
from grove.plan.core.pod_specs import CONTAINER_LISTS
from grove.plan.workload.startup import CONTAINER_NAME, VOLUME

_VARIABLE_NAME = re.compile(r"[ -<>-~]+")  # Printable ASCII without "=".

_RESERVED = {"containers": CONTAINER_NAME, "initContainers": CONTAINER_NAME, "volumes": VOLUME}


def check_pod_specs(template: SetTemplate) -> Iterator[FieldError]:
    for path, clique in fields.cliques(template):
        yield from _pod_spec(f"{path}.spec.podSpec", clique.spec.pod_spec)


def wrapper_in(spec: Manifest) -> str | None:
    """Where the containers are, if a pod template was written in place of a pod spec."""
    if "containers" not in spec:
        for wrapper in ("spec", "template"):
            if isinstance(inner := spec.get(wrapper), dict):
                return f"{wrapper}.spec" if "spec" in inner else wrapper
    return None


def _pod_spec(path: str, spec: Manifest) -> Iterator[FieldError]:
    if wrapper := wrapper_in(spec):
        yield FieldError(
            path,
            f"takes a pod's spec, but this is a pod template with its containers under {wrapper}; "
            f"move what is under {wrapper} directly under podSpec, and labels and annotations "
            "to the clique",
        )
        return
    if not spec.get("containers"):
        yield FieldError(f"{path}.containers", "add at least one container")
    if spec.get("nodeName"):
        yield FieldError(f"{path}.nodeName", "would bypass the scheduler; use nodeSelector instead")
    if spec["restartPolicy"] != "Always":
        message = "a pod that ends is deleted and replaced, even if it succeeded"
        yield FieldError(f"{path}.restartPolicy", message, fatal=False)

    for key in ("schedulingGates", *CONTAINER_LISTS):
        entries = spec.get(key, [])
        if not _is_list_of_objects(entries):
            yield FieldError(f"{path}.{key}", "must be a list of objects")
        elif key in CONTAINER_LISTS:
            for position, container in enumerate(entries):
                yield from _image(f"{path}.{key}[{position}].image", container.get("image", ""))
                yield from _variables(f"{path}.{key}[{position}].env", container.get("env", []))


def _image(path: str, image: object) -> Iterator[FieldError]:
    """Kubernetes refuses white space around an image in a pod, but not in a pod template."""
    if image == "":
        yield FieldError(path, "is required; add it")
    elif isinstance(image, str) and image != image.strip():
        yield FieldError(path, f"{image!r} begins or ends with white space; remove it")


def _variables(path: str, env: list[Manifest]) -> Iterator[FieldError]:
    if not _is_list_of_objects(env):
        yield FieldError(path, "must be a list of objects, each with a name")
        return
    seen = set()
    for position, variable in enumerate(env):
        name = variable.get("name")
        if not isinstance(name, str) or not _VARIABLE_NAME.fullmatch(name):
            yield FieldError(f"{path}[{position}].name", "must be printable ASCII text without '='")
        elif name in seen:
            yield FieldError(f"{path}[{position}].name", f"{name!r} is set twice; remove one")
        else:
            seen.add(name)


def _is_list_of_objects(value: object) -> bool:
    return isinstance(value, list) and all(isinstance(item, dict) for item in value)


def check_startup(template: SetTemplate) -> Iterator[FieldError]:
    yield from _reserved_names(template)
    if template.clique_startup_type is StartupType.EXPLICIT:
        yield from _graph(template)
        return
    for path, clique in fields.cliques(template):
        if clique.spec.starts_after:
            message = f"has no effect unless cliqueStartupType is {StartupType.EXPLICIT}"
            yield FieldError(f"{path}.spec.startsAfter", message, fatal=False)


def _reserved_names(template: SetTemplate) -> Iterator[FieldError]:
    for position, (path, clique) in enumerate(fields.cliques(template)):
        waits = {StartupType.IN_ORDER: position, StartupType.EXPLICIT: clique.spec.starts_after}
        for key, name in _RESERVED.items() if waits.get(template.clique_startup_type) else ():
            entries, field = clique.spec.pod_spec.get(key, []), f"{path}.spec.podSpec.{key}"
            if not isinstance(entries, list):
                if key == "volumes":  # `check_pod_specs` reports the lists of containers.
                    yield FieldError(field, "must be a list of objects")
            elif any(isinstance(entry, dict) and entry.get("name") == name for entry in entries):
                message = f"Grove needs the name {name!r} for startup order; use another"
                yield FieldError(field, message)


def _graph(template: SetTemplate) -> Iterator[FieldError]:
    parents: dict[str, list[str]] = {clique.name: [] for clique in template.cliques}
    for path, clique in fields.cliques(template):
        for position, parent in enumerate(clique.spec.starts_after):
            entry = f"{path}.spec.startsAfter[{position}]"
            if parent == clique.name:
                yield FieldError(entry, "a clique cannot start after itself")
            elif parent not in parents:
                message = f"there is no clique {parent!r}; there are: {', '.join(parents)}"
                yield FieldError(entry, message)
            elif parent in parents[clique.name]:
                yield FieldError(entry, f"{parent!r} is listed twice; remove one")
            else:
                parents[clique.name].append(parent)
    try:
        TopologicalSorter(parents).prepare()
    except CycleError as error:
        cycle = " starts after ".join(reversed(error.args[1]))
        yield FieldError(fields.CLIQUES, f"none of these could ever start: {cycle}")
