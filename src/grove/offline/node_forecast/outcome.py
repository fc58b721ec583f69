"""What a forecast for nodes finds. The values of the enums are part of the command's JSON."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from enum import StrEnum
from typing import NamedTuple

from grove.api import names
from grove.offline.node_forecast.inputs import Scenario
from grove.offline.node_forecast.other_workloads import OtherPods
from grove.plan.core.keys import Replica
from grove.runtime.objects import Key


class Cause(StrEnum):
    LOST = "Lost"
    EVICTED = "Evicted"
    SUBSTITUTED = "Substituted"
    """The unit served until another had taken its place."""
    RECREATED = "Recreated"
    """Grove replaced the unit by itself, as in a recovery or an update."""


class State(StrEnum):
    SERVING = "Serving"
    PENDING = "Pending"
    NOT_READY = "NotReady"


class Exposure(StrEnum):
    NO_BUDGET = "NoBudget"
    NO_WEBHOOK = "NoWebhook"


class Move(NamedTuple):
    """A unit that loses pods, and the unit that has its place in the end."""

    unit: str
    successor: str
    cause: Cause
    old_pods: Mapping[str, str]
    """The nodes of the pods that go, by hostname."""
    new_pods: Mapping[str, str]
    """The same for the pods that come. One that finds no node has an empty name."""
    state: State
    message: str
    """Why the successor does not serve."""
    is_planned: bool
    """Whether Grove chooses the nodes, and not a scheduler."""


class ComponentForecast(NamedTuple):
    replica: Replica
    name: str
    is_group: bool
    size: int
    minimum: int
    before: int
    lowest: int
    after: int
    exposure: Exposure | None
    moves: Sequence[Move]

    @property
    def object_name(self) -> str:
        return names.child(self.replica.parent, self.replica.number, self.name)

    @property
    def stops(self) -> bool:
        return self.before > 0 and self.lowest == 0


class Blocker(NamedTuple):
    """Pods that stay on the drained nodes for one reason."""

    reason: str
    message: str
    set_key: Key | None
    pods: Mapping[Key, str]
    """Their nodes."""


class Note(NamedTuple):
    code: str
    message: str


@dataclass(frozen=True)
class NodeForecast:
    scenario: Scenario
    components: Sequence[ComponentForecast]
    """Those that have pods on the nodes, or that lose others as a consequence."""
    blockers: Sequence[Blocker]
    other_pods: OtherPods
    notes: Sequence[Note]

    @property
    def is_safe(self) -> bool:
        return not (self.blockers or any(component.stops for component in self.components))
