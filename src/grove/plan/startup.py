"""Startup order. An init container waits for an annotation on its own pod, which the operator
sets once the parents are ready. So pods need no credentials, and nothing polls the API server."""

from collections.abc import Iterator

from grove.api import kinds, labels
from grove.api.core import Pod
from grove.plan.init_container import RELEASED
from grove.plan.lineup import Lineup
from grove.plan.writes import Update, annotating


def is_waiting(pod: Pod) -> bool:
    return pod.metadata.annotations.get(labels.STARTUP, RELEASED) != RELEASED


def start(lineup: Lineup) -> Iterator[Update]:
    """Let pods start whose parents are all ready. A parent that fails later stops none."""
    for member in lineup.members.values():
        waiting = list(filter(is_waiting, member.pods))
        if waiting and lineup.parents_ready(member.name):
            patch = annotating({labels.STARTUP: RELEASED})
            yield from (Update(kinds.POD, p.metadata, patch, if_unchanged=False) for p in waiting)
