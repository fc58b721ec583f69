"""The init container that holds a pod back until its parents are ready.

Whatever policy admits the pod must admit this container too. Policies differ: the restricted Pod
Security level demands a seccomp profile, OpenShift's `anyuid` forbids one, and its `restricted-v2`
forbids any user but the namespace's. So the container takes those settings from the pod.
"""

from collections.abc import Iterable, Sequence
from typing import Any

from grove.api import labels
from grove.api.base import Manifest
from grove.api.units import parse_quantity
from grove.plan.environment import Environment
from grove.plan.writes import merged

NAME = "grove-initc"
VOLUME, FILE = "grove-startup", "state"
WAITING, RELEASED = "waiting", "released"
# A shell runs a trap only between commands, hence `wait`. As process 1 it has no default handler.
SCRIPT = f"""\
trap 'exit 1' TERM INT
printf 'Waiting until these cliques have their minAvailable pods ready: %s\\n' "$1"
echo 'The operator then sets the annotation {labels.STARTUP} to {RELEASED}.'
until grep -qsx {RELEASED} "$2/{FILE}"; do
  [ -d "$2" ] || exit 1
  sleep 1 & wait $!
done
echo 'They are ready.'
"""
COMMAND = ("sh", "-c", SCRIPT, NAME)
"""The names of the parents and the volume's folder follow."""
_FOLDER = "/var/run/grove"
_MOST_NAMED = 10
_RESOURCES = {"cpu": "100m", "memory": "32Mi"}
_NOBODY = 65534


def add_to(
    pod_spec: Manifest, namespace: str, parents: Sequence[str], environment: Environment
) -> Manifest:
    settings, more = environment.startup, len(parents) - _MOST_NAMED
    named = ", ".join(parents[:_MOST_NAMED]) + (f" and {more} more" if more > 0 else "")
    has_user = settings.non_root_image or environment.assigns_users
    container = {
        "name": NAME,
        "image": settings.image,
        "command": [*COMMAND, named, _FOLDER],
        "resources": settings.resources or _resources(environment.facts.limit_ranges(namespace)),
        "securityContext": merged(_security_context(pod_spec, has_user), settings.security_context),
        "volumeMounts": [{"name": VOLUME, "mountPath": _FOLDER, "readOnly": True}],
    }
    state = {"path": FILE, "fieldRef": {"fieldPath": f"metadata.annotations['{labels.STARTUP}']"}}
    volume = {"name": VOLUME, "downwardAPI": {"items": [state]}}
    return pod_spec | {
        "initContainers": [*pod_spec.get("initContainers", ()), container],
        "volumes": [*pod_spec.get("volumes", ()), volume],
    }


def _resources(limit_ranges: Iterable[Manifest]) -> Manifest:
    """Equal requests and limits satisfy a quota and any ratio, and keep a Guaranteed pod so."""
    amounts = dict(_RESOURCES)
    limits = (each for spec in limit_ranges for each in spec.get("limits") or ())
    for limit in (each for each in limits if each["type"] == "Container"):
        for name, usual in amounts.items():
            raised = max(usual, limit.get("min", {}).get(name, usual), key=parse_quantity)
            amounts[name] = min(raised, limit.get("max", {}).get(name, raised), key=parse_quantity)
    return {"requests": amounts, "limits": dict(amounts)}


def _security_context(pod_spec: Manifest, has_user: bool) -> Manifest:
    """`has_user` says that the image or the cluster gives the container a user other than root."""
    containers = *pod_spec.get("containers", ()), *pod_spec.get("initContainers", ())
    of_pod, *of_containers = map(_context_of, (pod_spec, *containers))

    def first(field: str) -> Any:
        """The pod's value, or else a container's. Root and false count as none."""
        return next(filter(None, (each.get(field) for each in (of_pod, *of_containers))), None)

    copied = {f: first(f) for f in ("runAsNonRoot", "runAsUser", "runAsGroup", "seccompProfile")}
    inherits_root = of_pod.get("runAsUser") == 0
    if not copied["runAsUser"] and (inherits_root or (copied["runAsNonRoot"] and not has_user)):
        copied["runAsUser"] = _NOBODY  # The kubelet starts no root image under runAsNonRoot.
    return {
        **{field: value for field, value in copied.items() if value},
        "allowPrivilegeEscalation": False,
        "readOnlyRootFilesystem": True,
        "capabilities": {"drop": ["ALL"]},
    }


def _context_of(holder: Manifest) -> Manifest:
    context = holder.get("securityContext")
    return context if isinstance(context, dict) else {}
