"""Which containers of a pod are read, what marks their lines, and why one may have no log."""

from collections.abc import Sequence
from typing import NamedTuple

from grove.api import labels
from grove.api.core import ContainerStatus, Pod, StateDetail
from grove.insight.units import instance_name
from grove.plan.core.keys import group_replica_of
from grove.plan.workload import startup

_DEFAULT_CONTAINER = "kubectl.kubernetes.io/default-container"


class Source(NamedTuple):
    """One container of one pod."""

    namespace: str
    pod: str
    container: str
    hostname: str
    instance: str | None
    rank: int | None
    mark: str


def container_names(pod: Pod) -> list[str]:
    return [container.name for container in (*pod.spec.containers, *pod.spec.init_containers)]


def sources_in(pod: Pod, wanted: Sequence[str]) -> list[Source]:
    """Returns those of the wanted containers that the pod has, or else its default container."""
    names = container_names(pod)
    default = pod.metadata.annotations.get(_DEFAULT_CONTAINER)
    if wanted:
        names = [name for name in names if name in wanted]
    else:
        names = [default] if default in names and default != startup.CONTAINER_NAME else names[:1]
    metadata, hostname = pod.metadata, pod.spec.hostname or pod.metadata.name
    replica = group_replica_of(pod)
    instance = instance_name(replica.parent, replica.number) if replica else None
    rank = labels.parse_index(metadata.labels.get(labels.GROUP_POD_INDEX))
    mark = f"{instance} rank {rank}" if instance and rank is not None else hostname
    marks = (f"{mark} {name}" if len(wanted) > 1 else mark for name in names)
    return [
        Source(metadata.namespace, metadata.name, name, hostname, instance, rank, mark)
        for name, mark in zip(names, marks, strict=True)
    ]


def lacking(wanted: Sequence[str]) -> str:
    return f"no container {' or '.join(wanted)}"


def in_rank_order(source: Source) -> tuple[int, str, int, int, str]:
    """Shorter names come first, so that 2 comes before 10."""
    instance = source.instance or ""
    return len(instance), instance, source.rank or 0, len(source.hostname), source.hostname


def status_of(pod: Pod, container: str) -> ContainerStatus:
    found = (status for status in pod.containers if status.name == container)
    return next(found, ContainerStatus(container))


def latest_run(status: ContainerStatus) -> StateDetail | None:
    """Returns the run whose log the kubelet serves, unless it is asked for the previous one.

    When a pod ends, the kubelet also reports containers as terminated that have never started.
    """
    runs = status.state.running, status.state.terminated, status.last_state.terminated
    return next((run for run in runs if run and run.started_at), None)


def why_no_log(pod: Pod, container: str) -> str:
    if pod.finished:
        return f"no log: its pod has ended ({pod.status.reason or pod.status.phase})"
    return f"no log yet: {_why_not_started(pod, container)}"


def _why_not_started(pod: Pod, container: str) -> str:
    if not pod.scheduled:
        return "its pod is gated" if pod.spec.scheduling_gates else "its pod has no node"
    for init in pod.status.init_container_statuses:
        if init.name == container:
            break
        ended = init.state.terminated
        if init.started if init in pod.sidecars else ended and ended.exit_code == 0:
            continue
        if init.name == startup.CONTAINER_NAME:
            return "it waits for the cliques that it starts after"
        return f"it waits for the init container {init.name}; see -c {init.name}"
    waiting = status_of(pod, container).state.waiting
    return waiting.reason if waiting and waiting.reason else "its pod is starting"
