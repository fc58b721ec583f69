"""The backend for Volcano: a PodGroup for each gang, with a sub-group policy for each clique."""

from collections.abc import Iterable, Iterator, Mapping
from datetime import datetime

from grove.api import labels
from grove.api.base import Manifest
from grove.api.core import Builtin
from grove.api.kinds import Kind
from grove.api.podgang import PodGang
from grove.backends.pod_groups import PodGroups
from grove.plan.core.fields import FieldError, unchecked
from grove.plan.model import backend
from grove.plan.model.accepted import SchedulerSubset
from grove.plan.model.backend import Backend, Choice, DesiredObjects, PodMutation, SyncInput
from grove.plan.model.cluster_info import ClusterInfo
from grove.plan.validation.naming import SUBDOMAIN_RULE, is_subdomain
from grove.plan.validation.plugins import gains_cliques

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
        is_other = previous is None or _queue(previous).value != queue.value
        if not problems and (is_other or gains_cliques(subset, previous)):
            yield from _queue_state(queue, cluster_info)

    def queue_flaws(
        self, subset: SchedulerSubset, made: Iterable[Builtin], cluster_info: ClusterInfo
    ) -> Iterable[str]:
        names = backend.queues_in_use(made, _queue(subset).value)
        return filter(None, (_queue_flaw(name, cluster_info) for name in names))

    def pod_mutations(self, sync_input: SyncInput) -> Mapping[str, PodMutation]:
        return _pod_mutations(_pod_groups(sync_input).homes)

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
    main, problem = (
        groups.sync_input.find(POD_GROUP, groups.main),
        next(_queue_problems(subset), None),
    )
    if problem and not main:
        raise backend.MappingError("VolcanoBackendMappingFailed", str(problem))
    # With no queue chosen, Volcano may put the namespace's in place of the default.
    keeps_queue = problem or not _choices(subset)
    cliques = [group.name for group in pod_gang.spec.podgroups if group.name in minimums]
    spec: Manifest = {
        "minMember": sum(minimums.values()),
        "subGroupPolicy": [_policy(clique, minimums[clique]) for clique in cliques],
        "queue": (main and keeps_queue and main.spec.get("queue")) or _queue(subset).value,
    }
    if pod_gang.spec.priority_class_name:
        spec["priorityClassName"] = pod_gang.spec.priority_class_name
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
