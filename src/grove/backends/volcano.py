"""The backend for Volcano: one PodGroup for each gang, with a sub-group policy for each clique."""

from collections.abc import Iterable, Iterator, Mapping
from datetime import datetime

from grove.api import labels
from grove.api.base import Manifest
from grove.api.core import Builtin
from grove.api.kinds import Kind
from grove.api.podgang import PodGang, PodGroup
from grove.plan.core.fields import FieldError, unchecked
from grove.plan.model import backend
from grove.plan.model.accepted import SchedulerSubset
from grove.plan.model.backend import Backend, Choice, DesiredObjects, PodMutation, SyncInput
from grove.plan.model.cluster_info import ClusterInfo
from grove.plan.validation.naming import SUBDOMAIN_RULE, is_subdomain

POD_GROUP = Kind("scheduling.volcano.sh/v1beta1", "PodGroup", "podgroups")
QUEUE = Kind("scheduling.volcano.sh/v1beta1", "Queue", "queues")

QUEUE_KEY = "scheduling.grove.io/volcano-queue"
_DEFAULT_QUEUE = "default"
_GROUP_KEYS = ("scheduling.volcano.sh/group-name", "scheduling.k8s.io/group-name")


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
        queue = _queue(subset)
        if not problems and (previous is None or _queue(previous).value != queue.value):
            yield from _queue_state(queue, cluster_info)

    def queue_flaws(
        self, subset: SchedulerSubset, made: Iterable[Builtin], cluster_info: ClusterInfo
    ) -> Iterable[str]:
        names = backend.queues_in_use(made, _queue(subset).value)
        return filter(None, (_queue_flaw(name, cluster_info) for name in names))

    def pod_mutations(self, sync_input: SyncInput) -> Mapping[str, PodMutation]:
        mutations = PodMutation(annotations=dict.fromkeys(_GROUP_KEYS, sync_input.subgang.name))
        return {member.name: mutations for member in sync_input.subgang.members}

    def sync_pod_gang(
        self, sync_input: SyncInput, pod_gang: PodGang, now: datetime
    ) -> DesiredObjects:
        subset = sync_input.subgang.subset
        problem = next(_queue_problems(subset), None)
        if problem and not sync_input.find(POD_GROUP, sync_input.subgang.name):
            raise backend.MappingError("VolcanoBackendMappingFailed", str(problem))
        spec: Manifest = {
            "minMember": sum(group.min_replicas for group in pod_gang.spec.podgroups),
            "subGroupPolicy": [_policy(group) for group in pod_gang.spec.podgroups],
            "queue": _queue(subset).value,
        }
        if pod_gang.spec.priority_class_name:
            spec["priorityClassName"] = pod_gang.spec.priority_class_name
        # With no queue chosen, Volcano may put the namespace's in place of the default.
        repaired = ["minMember", "subGroupPolicy", "priorityClassName"]
        repaired += ["queue"] if _choices(subset) and not problem else []
        pod_group = backend.SchedulerObject(POD_GROUP, sync_input.subgang.name, spec, repaired)
        return DesiredObjects([pod_group], mutations=self.pod_mutations(sync_input))


def _policy(group: PodGroup) -> Manifest:
    return {
        "name": group.name,
        "labelSelector": {"matchLabels": {labels.CLIQUE: group.name}},
        "matchLabelKeys": [labels.CLIQUE],
        "subGroupSize": group.min_replicas,
        "minSubGroups": 1,
    }


def _choices(subset: SchedulerSubset) -> list[Choice]:
    found = (_annotation(path, part.annotations) for path, part in subset.labelled)
    return [choice for choice in found if choice.value]


def _annotation(path: str, annotations: Mapping[str, str]) -> Choice:
    return Choice(f"{path}.annotations[{QUEUE_KEY}]", annotations.get(QUEUE_KEY, "").strip())


def _queue(subset: SchedulerSubset) -> Choice:
    return next(iter(_choices(subset)), _annotation("metadata", {QUEUE_KEY: _DEFAULT_QUEUE}))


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
    """Volcano refuses a new PodGroup unless its queue is open."""
    if cluster_info.offline:
        yield unchecked(queue.path, f"whether Volcano's Queue {queue.value!r} is open")
    elif QUEUE in cluster_info.served and (flaw := _queue_flaw(queue.value, cluster_info)):
        verb = "open" if queue.value in cluster_info.objects[QUEUE] else "create"
        yield FieldError(queue.path, f"{flaw}; {verb} it, or name another", external=True)


def _queue_flaw(name: str, cluster_info: ClusterInfo) -> str | None:
    found = cluster_info.objects[QUEUE].get(name)
    if found is None:
        return f"Volcano has no Queue {name!r}"
    state = found.status.get("state", "not open yet")
    return None if state == "Open" else f"Volcano's Queue {name!r} is {state}"
