"""What a forecast for nodes starts from: the cluster as a user's own requests found it."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from enum import StrEnum
from typing import NamedTuple

from grove.api.core import Node, Pod
from grove.api.pod_budget import PodDisruptionBudget
from grove.insight.snapshot import Snapshot


class Action(StrEnum):
    DRAIN = "Drain"
    LOSE = "Lose"


class Scenario(NamedTuple):
    action: Action
    nodes: Collection[str]


@dataclass(frozen=True)
class ClusterState:
    nodes: Sequence[Node]
    sets: Sequence[Snapshot]
    other_pods: Sequence[Pod] = ()
    """The pods that are in none of `sets`."""
    pod_budgets: Sequence[PodDisruptionBudget] = ()
    has_webhook: bool = True
    """Whether the API server asks Grove before it evicts a pod."""
