"""The pods that go and come in one step of a forecast."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from grove.plan.core.layouts import Role


class NewPod(NamedTuple):
    hostname: str
    component: Role
    instance: int | None
    """The index of its group replica."""
    clique: str
    """The name of its template."""
    template_hash: str | None


class PodChange(NamedTuple):
    """What happens to one unit, or to all that a set replica gains and loses at once."""

    gone: Sequence[str] = ()
    """Hostnames. One that a new pod has too stands for a restart."""
    new: Sequence[NewPod] = ()
    is_extra: bool = False
    max_unavailable: int = 0
    """For an extra unit, the budget within which its update goes on if it finds no room."""

    def renamed(self, rename: Callable[[str], str]) -> "PodChange":
        new = [NewPod(rename(pod.hostname), *pod[1:]) for pod in self.new]
        return PodChange(list(map(rename, self.gone)), new, self.is_extra, self.max_unavailable)

    @property
    def is_restart(self) -> bool:
        return list(self.gone) == [pod.hostname for pod in self.new]


class ScheduledChange(NamedTuple):
    step: int
    """0 for what happens at once, whichever set replica is being updated."""
    replica: int
    change: PodChange
