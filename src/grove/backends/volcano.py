"""The backend for Volcano: a PodGroup for each gang, with a sub-group policy for each clique."""

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from datetime import datetime
from functools import partial
from typing import NamedTuple

from grove.api import labels
from grove.api.base import Manifest, entries_of, part_of
from grove.api.core import Builtin
from grove.api.kinds import Kind
from grove.api.podgang import PodGang
from grove.backends.pod_groups import PodGroups
from grove.plan.core.fields import FieldError, unchecked
from grove.plan.core.pod_specs import containers_of, requests_any
from grove.plan.core.writes import merged
from grove.plan.model import backend
from grove.plan.model.accepted import SchedulerSubset
from grove.plan.model.backend import Backend, Choice, DesiredObjects, PodMutation, SyncInput
from grove.plan.model.cluster_info import ClusterInfo
from grove.plan.validation.naming import SUBDOMAIN_RULE, is_subdomain
from grove.plan.validation.plugins import gains_cliques

POD_GROUP = Kind("scheduling.volcano.sh/v1beta1", "PodGroup", "podgroups")
QUEUE = Kind("scheduling.volcano.sh/v1beta1", "Queue", "queues")

QUEUE_KEY = "scheduling.grove.io/volcano-queue"
VOLCANOS_QUEUE_KEY = "scheduling.volcano.sh/queue-name"
"""Volcano reads this annotation from pods and from namespaces."""
_DEFAULT_QUEUE = "default"
_GROUP_KEYS = ("scheduling.volcano.sh/group-name", "scheduling.k8s.io/group-name")
_QUOTA_FORBIDS_CPU = re.compile(r"exceeded quota: .* requested: \S*cpu=|failed quota: ")
"""A quota with the scope NotBestEffort fails a pod that requests only some of what it counts."""


class Volcano(Backend):
    name = "volcano"
    writes = (POD_GROUP,)
    reads = (QUEUE,)
    queue_kind = QUEUE

    def why_unavailable(self, cluster_info: ClusterInfo) -> str | None:
        if not cluster_info.has_field(POD_GROUP, "subGroupPolicy"):
            return "its PodGroups have no subGroupPolicy; upgrade to Volcano 1.14 or later"
        return cluster_info.why_not_served(POD_GROUP)

    def validate(
        self, subset: SchedulerSubset, previous: SchedulerSubset | None, cluster_info: ClusterInfo
    ) -> Iterator[FieldError]:
        yield from backend.no_topology(subset)
        problems = list(_queue_problems(subset))
        yield from problems
        queue, before = _queue(subset, cluster_info), previous and _queue(previous, cluster_info)
        is_other = not before or before.value != queue.value
        if not problems and (is_other or gains_cliques(subset, previous)):
            yield from _queue_state(queue, cluster_info)
        if is_other and before and not _choices(subset):
            message = f"only new gangs go to queue {queue.value!r}; move all with {QUEUE_KEY}"
            yield FieldError(queue.path, message, fatal=False)
        for path, name in () if problems else _choices(subset, VOLCANOS_QUEUE_KEY):
            if name != queue.value:
                message = f"is ignored: a gang has one queue, which is {queue.value!r}"
                yield FieldError(path, message, fatal=False)

    def queue_flaws(
        self, subset: SchedulerSubset, made: Iterable[Builtin], cluster_info: ClusterInfo
    ) -> Iterable[str]:
        names = backend.queues_in_use(made, _queue(subset, cluster_info).value)
        return [flaw.what for name in names if (flaw := _queue_flaw(name, cluster_info))]

    def pod_mutations(self, sync_input: SyncInput) -> Mapping[str, PodMutation]:
        edit = partial(_with_a_request, sync_input)
        mutations = _pod_mutations(_pod_groups(sync_input).homes)
        return {clique: replace(each, edit_spec=edit) for clique, each in mutations.items()}

    def sync_pod_gang(
        self, sync_input: SyncInput, pod_gang: PodGang, now: datetime
    ) -> DesiredObjects:
        groups = _pod_groups(sync_input, now)
        return DesiredObjects(
            [_pod_group(groups, pod_gang, name) for name in groups.minimums],
            retained=[groups.main],
            mutations=_pod_mutations(groups.destinations),
            requeue_at=groups.requeue_at,
        )


def _pod_groups(sync_input: SyncInput, now: datetime | None = None) -> PodGroups:
    return PodGroups(sync_input, POD_GROUP, _GROUP_KEYS[1], sync_input.subgang.name, now)


def _pod_mutations(pod_groups: Mapping[str, str]) -> dict[str, PodMutation]:
    return {
        clique: PodMutation(annotations=dict.fromkeys(_GROUP_KEYS, name))
        for clique, name in pod_groups.items()
    }


def _pod_group(groups: PodGroups, pod_gang: PodGang, name: str) -> backend.SchedulerObject:
    subset, minimums = groups.sync_input.subgang.subset, groups.minimums[name]
    main = groups.sync_input.find(POD_GROUP, groups.main)
    problem = next(_queue_problems(subset), None)
    if problem and not main:
        raise backend.MappingError("VolcanoBackendMappingFailed", str(problem))
    # Volcano itself reads its own annotations only when a PodGroup is created.
    keeps_queue = problem or not _choices(subset)
    queue = _queue(subset, groups.sync_input.cluster_info)
    cliques = [group.name for group in pod_gang.spec.podgroups if group.name in minimums]
    spec: Manifest = {
        "minMember": sum(minimums.values()),
        "subGroupPolicy": [_policy(clique, minimums[clique]) for clique in cliques],
        "queue": (main and keeps_queue and main.spec.get("queue")) or queue.value,
    }
    if priority := pod_gang.spec.priority_class_name or backend.pods_priority_class(subset):
        spec["priorityClassName"] = priority
    repaired = ["minMember", "subGroupPolicy", "priorityClassName"]
    repaired += [] if keeps_queue else ["queue"]
    return backend.SchedulerObject(POD_GROUP, name, spec, repaired)


def _policy(clique: str, minimum: int) -> Manifest:
    return {
        "name": clique,
        "labelSelector": {"matchLabels": {labels.CLIQUE: clique}},
        "matchLabelKeys": [labels.CLIQUE],
        "subGroupSize": minimum,
        "minSubGroups": 1,
    }


def _choices(subset: SchedulerSubset, key: str = QUEUE_KEY) -> list[Choice]:
    found = (_annotation(path, part.annotations, key) for path, part in subset.labelled)
    return [choice for choice in found if choice.value]


def _annotation(path: str, annotations: Mapping[str, str], key: str = QUEUE_KEY) -> Choice:
    return Choice(f"{path}.annotations[{key}]", annotations.get(key, "").strip())


def _queue(subset: SchedulerSubset, cluster_info: ClusterInfo) -> Choice:
    """From Grove's annotation, or else from Volcano's on the set, its cliques or its namespace."""
    of_namespace = cluster_info.namespace_annotations(subset.metadata.namespace)
    name = of_namespace.get(VOLCANOS_QUEUE_KEY, "").strip() or _DEFAULT_QUEUE
    given = [*_choices(subset), *_choices(subset, VOLCANOS_QUEUE_KEY)]
    return next(iter(given), _annotation("metadata", {QUEUE_KEY: name}))


def _queue_problems(subset: SchedulerSubset) -> Iterator[FieldError]:
    choices = _choices(subset)
    for path, name in choices:
        if not is_subdomain(name):
            yield FieldError(path, f"{name!r} cannot name a Queue; {SUBDOMAIN_RULE}")
    if not _annotation("metadata", subset.metadata.annotations).value:
        # A clique that names no queue is in the default one, not in that of the other cliques.
        given = (_annotation(path, clique.annotations) for path, clique in subset.cliques)
        choices = [Choice(path, name or _DEFAULT_QUEUE) for path, name in given]
    yield from backend.disagreements(choices, "queue")


def _queue_state(queue: Choice, cluster_info: ClusterInfo) -> Iterator[FieldError]:
    """Volcano refuses a new PodGroup unless its queue is open.

    It accepts one in a queue with children. With hierarchical queues, it then places no one's pods.
    """
    if cluster_info.offline:
        yield unchecked(queue.path, f"whether Volcano's Queue {queue.value!r} is open")
    elif QUEUE in cluster_info.served and (flaw := _queue_flaw(queue.value, cluster_info)):
        yield FieldError(queue.path, f"{flaw.what}; {flaw.advice}", external=True)


class _Flaw(NamedTuple):
    what: str
    advice: str


def _queue_flaw(name: str, cluster_info: ClusterInfo) -> _Flaw | None:
    queues = cluster_info.objects[QUEUE]
    if name not in queues:
        return _Flaw(f"Volcano has no Queue {name!r}", "create it, or name another")
    if (state := queues[name].status.get("state", "not open yet")) != "Open":
        return _Flaw(f"Volcano's Queue {name!r} is {state}", "open it, or name another")
    if any(queue.spec.get("parent") == name for queue in queues.values()):
        return _Flaw(f"Volcano's Queue {name!r} has child queues", "name one that has none")
    return None


def _with_a_request(sync_input: SyncInput, pod_spec: Manifest, errors: Sequence[str]) -> Manifest:
    """Volcano counts a waiting pod that requests nothing as placed, and binds its gang without it.

    So such a pod requests the least CPU that it can, unless a LimitRange gives it requests. If a
    quota has refused that, it requests a byte of ephemeral storage, which not every node reports.
    """
    ranges = sync_input.cluster_info.limit_ranges(sync_input.subgang.subset.metadata.namespace)
    limits = (limit for spec in ranges for limit in entries_of(spec, "limits"))
    defaults = {k: v for limit in limits for k, v in part_of(limit, "defaultRequest").items()}
    requests = (defaults | _requests_of(container) for container in containers_of(pod_spec))
    containers = entries_of(pod_spec, "containers")
    has_any = any(requests_any({"resources": {"requests": r}}, r) for r in requests)
    if has_any or _requests_of(pod_spec) or not containers:
        return pod_spec
    resources = part_of(containers[0], "resources")
    is_refused = any(map(_QUOTA_FORBIDS_CPU.search, errors))
    name, amount = ("ephemeral-storage", "1") if is_refused else ("cpu", "1m")
    least = resources | {"requests": part_of(resources, "requests") | {name: amount}}
    if name in part_of(resources, "limits") and not requests_any(containers[0], [name]):
        least = merged(least, {"limits": {name: None}})  # A limit of 0 would refuse the request.
    return pod_spec | {"containers": [containers[0] | {"resources": least}, *containers[1:]]}


def _requests_of(part: Manifest) -> Manifest:
    """Kubernetes takes the limit for a request that is left out."""
    return part_of(part, "resources", "limits") | part_of(part, "resources", "requests")
