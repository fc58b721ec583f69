"""Startup order: an init container holds a pod back until its parent cliques are ready.

The container waits for an annotation on its own pod, which the operator sets once the parents are
ready. So pods need no credentials, and nothing polls the API server.

Whatever policy admits the pod must admit this container too. Policies differ: the restricted Pod
Security level demands a seccomp profile, OpenShift's `anyuid` forbids one, and its `restricted-v2`
forbids any user but the namespace's. So the container takes those settings from the pod."""

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

from grove.api import kinds, labels
from grove.api.base import Manifest, part_of
from grove.api.core import Pod
from grove.api.scalars import parse_quantity
from grove.plan.core.conditions import abridged
from grove.plan.core.writes import Update, annotating, merged
from grove.plan.model.environment import Environment
from grove.plan.model.gang import Gang

CONTAINER_NAME = "grove-initc"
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
COMMAND = ("sh", "-c", SCRIPT, CONTAINER_NAME)
"""Its arguments are the names of the parents and the volume's folder."""
_FOLDER = "/var/run/grove"
_MOST_NAMED = 10
_RESOURCES = {"cpu": "100m", "memory": "32Mi"}
_NOBODY = 65534
_UID_RANGE = "openshift.io/sa.scc.uid-range"


def add_init_container(
    pod_spec: Manifest, namespace: str, parents: Sequence[str], environment: Environment
) -> Manifest:
    settings, named = environment.startup, abridged(parents, _MOST_NAMED)
    fallback_user = _non_root_user(environment.cluster_info.namespace_annotations(namespace))
    security = _security_context(pod_spec, fallback_user, non_root_image=settings.non_root_image)
    container = {
        "name": CONTAINER_NAME,
        "image": settings.image,
        "command": [*COMMAND, named, _FOLDER],
        "resources": settings.resources
        or _resources(environment.cluster_info.limit_ranges(namespace)),
        "securityContext": merged(security, settings.security_context),
        "volumeMounts": [{"name": VOLUME, "mountPath": _FOLDER, "readOnly": True}],
    }
    state = {"path": FILE, "fieldRef": {"fieldPath": f"metadata.annotations['{labels.STARTUP}']"}}
    volume = {"name": VOLUME, "downwardAPI": {"items": [state]}}
    return pod_spec | {
        "initContainers": [*pod_spec.get("initContainers", ()), container],
        "volumes": [*pod_spec.get("volumes", ()), volume],
    }


def _resources(limit_ranges: Iterable[Manifest]) -> Manifest:
    """Fits the LimitRanges. Equal requests and limits meet any quota or ratio, and keep QoS."""
    amounts = dict(_RESOURCES)
    limits = (limit for spec in limit_ranges for limit in spec.get("limits") or ())
    for limit in (limit for limit in limits if limit["type"] == "Container"):
        for name, usual in amounts.items():
            raised = max(usual, limit.get("min", {}).get(name, usual), key=parse_quantity)
            amounts[name] = min(raised, limit.get("max", {}).get(name, raised), key=parse_quantity)
    return {"requests": amounts, "limits": dict(amounts)}


def _non_root_user(namespace_annotations: Mapping[str, str]) -> int:
    """A non-root UID. On OpenShift it is in the namespace's range, which every SCC admits."""
    uid_range = re.match(r"[0-9]{1,10}", namespace_annotations.get(_UID_RANGE, ""))
    return (int(uid_range[0]) if uid_range else 0) or _NOBODY


def _security_context(pod_spec: Manifest, fallback_user: int, *, non_root_image: bool) -> Manifest:
    containers = *pod_spec.get("containers", ()), *pod_spec.get("initContainers", ())
    of_pod = part_of(pod_spec, "securityContext")
    contexts = [of_pod, *(part_of(container, "securityContext") for container in containers)]

    def first(field: str) -> Any:
        """The pod's value, or else a container's. Root and false count as none."""
        return next(filter(None, (context.get(field) for context in contexts)), None)

    copied = {field: first(field) for field in ("runAsNonRoot", "runAsUser", "runAsGroup")}
    # Under runAsNonRoot, the kubelet refuses an image whose user is root.
    needs_user = of_pod.get("runAsUser") == 0 or (copied["runAsNonRoot"] and not non_root_image)
    if needs_user and not copied["runAsUser"]:
        copied["runAsUser"] = fallback_user
    # A profile that was made for the application might not let a shell run.
    copied["seccompProfile"] = first("seccompProfile") and {"type": "RuntimeDefault"}
    return {
        **{field: value for field, value in copied.items() if value},
        "allowPrivilegeEscalation": False,
        "readOnlyRootFilesystem": True,
        "capabilities": {"drop": ["ALL"]},
    }


def is_waiting(pod: Pod) -> bool:
    return pod.metadata.annotations.get(labels.STARTUP, RELEASED) != RELEASED


def start(gang: Gang) -> Iterator[Update]:
    """Lets pods start whose parents are all ready. A parent that fails later stops no pod."""
    for member in gang.members.values():
        waiting = list(filter(is_waiting, member.pods))
        if waiting and gang.parents_ready(member.name):
            patch = annotating({labels.STARTUP: RELEASED})
            yield from (Update(kinds.POD, p.metadata, patch, if_unchanged=False) for p in waiting)
