"""Startup order. An init container waits for an annotation on its own pod, which the operator
sets once the parents are ready. So pods need no credentials, and nothing polls the API server."""

from collections.abc import Iterator

from grove.api import kinds, labels
from grove.api.base import Manifest
from grove.api.core import Pod
from grove.plan.lineup import Lineup
from grove.plan.writes import Update, annotating

CONTAINER = "grove-initc"
VOLUME, FILE = "grove-startup", "state"
WAITING, RELEASED = "waiting", "released"

# A shell runs a trap only between commands, hence `wait`. As process 1 it has no default handler.
SCRIPT = f"""\
trap 'exit 1' TERM INT
until grep -qsx {RELEASED} "$1/{FILE}"; do
  [ -d "$1" ] || exit 1
  sleep 1 & wait $!
done
"""

_FOLDER = "/var/run/grove"
# Equal requests and limits satisfy a quota, and keep a Guaranteed pod so.
_RESOURCES = {"cpu": "100m", "memory": "32Mi"}
_NOBODY = 65534


def with_init_container(pod_spec: Manifest, image: str) -> Manifest:
    pod_security = pod_spec.get("securityContext")
    user = pod_security.get("runAsUser") if isinstance(pod_security, dict) else None
    container = {
        "name": CONTAINER,
        "image": image,
        "command": ["sh", "-c", SCRIPT, CONTAINER, _FOLDER],
        "resources": {"requests": dict(_RESOURCES), "limits": dict(_RESOURCES)},
        "securityContext": {
            "runAsNonRoot": True,
            "runAsUser": user or _NOBODY,
            "allowPrivilegeEscalation": False,
            "readOnlyRootFilesystem": True,
            "capabilities": {"drop": ["ALL"]},
            "seccompProfile": {"type": "RuntimeDefault"},
        },
        "volumeMounts": [{"name": VOLUME, "mountPath": _FOLDER, "readOnly": True}],
    }
    state = {"path": FILE, "fieldRef": {"fieldPath": f"metadata.annotations['{labels.STARTUP}']"}}
    volume = {"name": VOLUME, "downwardAPI": {"items": [state]}}
    return pod_spec | {
        "initContainers": [*pod_spec.get("initContainers", ()), container],
        "volumes": [*pod_spec.get("volumes", ()), volume],
    }


def is_waiting(pod: Pod) -> bool:
    return pod.metadata.annotations.get(labels.STARTUP, RELEASED) != RELEASED


def start(lineup: Lineup) -> Iterator[Update]:
    """Let pods start whose parents are all ready. A parent that fails later stops none."""
    for member in lineup.members.values():
        waiting = list(filter(is_waiting, member.pods))
        if waiting and lineup.parents_ready(member.name):
            patch = annotating({labels.STARTUP: RELEASED})
            yield from (Update(kinds.POD, p.metadata, patch, if_unchanged=False) for p in waiting)
