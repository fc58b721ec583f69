"""Volcano: one PodGroup for each gang, with a sub-group policy for each clique."""

from collections.abc import Iterable, Iterator, Mapping
from datetime import datetime

from grove.api import labels
from grove.api.base import Manifest
from grove.api.core import Builtin
from grove.api.kinds import Kind
from grove.api.podgang import PodGang, PodGroup
from grove.backends import rules
from grove.backends.rules import Choice
from grove.plan.core.fields import Problem, unchecked
from grove.plan.model.accepted import Share
from grove.plan.model.backend import (
    Arrangement,
    Backend,
    MappingError,
    Marks,
    SchedulerObject,
    Situation,
)
from grove.plan.model.cluster_info import Facts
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

    def why_unavailable(self, facts: Facts) -> str | None:
        if not facts.has_field(POD_GROUP, "subGroupPolicy"):
            return "its PodGroups have no subGroupPolicy; upgrade to Volcano 1.14 or later"
        return facts.why_not_served(POD_GROUP)

    def validate(self, share: Share, previous: Share | None, facts: Facts) -> Iterator[Problem]:
        yield from rules.no_topology(share)
        problems = list(_queue_problems(share))
        yield from problems
        queue = _queue(share)
        if not problems and (previous is None or _queue(previous).value != queue.value):
            yield from _queue_state(queue, facts)

    def queue_flaws(self, share: Share, made: Iterable[Builtin], facts: Facts) -> Iterable[str]:
        names = rules.queues_in_use(made, _queue(share).value)
        return filter(None, (_queue_flaw(name, facts) for name in names))

    def marks(self, situation: Situation) -> Mapping[str, Marks]:
        marks = Marks(annotations=dict.fromkeys(_GROUP_KEYS, situation.part.name))
        return {member.name: marks for member in situation.part.members}

    def arrange(self, situation: Situation, gang: PodGang, now: datetime) -> Arrangement:
        share = situation.part.share
        problem = next(_queue_problems(share), None)
        if problem and not situation.find(POD_GROUP, situation.part.name):
            raise MappingError("VolcanoBackendMappingFailed", str(problem))
        spec: Manifest = {
            "minMember": sum(group.min_replicas for group in gang.spec.podgroups),
            "subGroupPolicy": [_policy(group) for group in gang.spec.podgroups],
            "queue": _queue(share).value,
        }
        if gang.spec.priority_class_name:
            spec["priorityClassName"] = gang.spec.priority_class_name
        # With no queue chosen, Volcano may put the namespace's in place of the default.
        repaired = ["minMember", "subGroupPolicy", "priorityClassName"]
        repaired += ["queue"] if _choices(share) and not problem else []
        pod_group = SchedulerObject(POD_GROUP, situation.part.name, spec, repaired)
        return Arrangement([pod_group], marks=self.marks(situation))


def _policy(group: PodGroup) -> Manifest:
    return {
        "name": group.name,
        "labelSelector": {"matchLabels": {labels.CLIQUE: group.name}},
        "matchLabelKeys": [labels.CLIQUE],
        "subGroupSize": group.min_replicas,
        "minSubGroups": 1,
    }


def _choices(share: Share) -> list[Choice]:
    found = (_annotation(path, holder.annotations) for path, holder in share.labelled)
    return [choice for choice in found if choice.value]


def _annotation(path: str, annotations: Mapping[str, str]) -> Choice:
    return Choice(f"{path}.annotations[{QUEUE_KEY}]", annotations.get(QUEUE_KEY, "").strip())


def _queue(share: Share) -> Choice:
    return next(iter(_choices(share)), _annotation("metadata", {QUEUE_KEY: _DEFAULT_QUEUE}))


def _queue_problems(share: Share) -> Iterator[Problem]:
    choices = _choices(share)
    for path, name in choices:
        if not is_subdomain(name):
            yield Problem(path, f"{name!r} cannot name a Queue; {SUBDOMAIN_RULE}")
    if not _annotation("metadata", share.metadata.annotations).value:
        # A clique that names none is in the default queue, not in its siblings'.
        each = (_annotation(path, clique.annotations) for path, clique in share.cliques)
        choices = [Choice(path, name or _DEFAULT_QUEUE) for path, name in each]
    yield from rules.disagreements(choices, "queue")


def _queue_state(queue: Choice, facts: Facts) -> Iterator[Problem]:
    """Volcano refuses a new PodGroup unless its queue is open."""
    if facts.offline:
        yield unchecked(queue.path, f"whether Volcano's Queue {queue.value!r} is open")
    elif QUEUE in facts.served and (flaw := _queue_flaw(queue.value, facts)):
        cure = "open" if queue.value in facts.objects[QUEUE] else "create"
        yield Problem(queue.path, f"{flaw}; {cure} it, or name another", external=True)


def _queue_flaw(name: str, facts: Facts) -> str | None:
    found = facts.objects[QUEUE].get(name)
    if found is None:
        return f"Volcano has no Queue {name!r}"
    state = found.status.get("state", "not open yet")
    return None if state == "Open" else f"Volcano's Queue {name!r} is {state}"
