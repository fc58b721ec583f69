"""A view of users' PodDisruptionBudgets."""

from collections.abc import Mapping
from dataclasses import dataclass

from grove.api.base import View
from grove.api.meta import ObjectMeta


@dataclass(frozen=True, slots=True)
class _Expression(View):
    key: str
    operator: str
    values: tuple[str, ...] = ()

    def matches(self, labels: Mapping[str, str]) -> bool:
        if self.operator in ("In", "NotIn"):
            return (labels.get(self.key) in self.values) == (self.operator == "In")
        return (self.key in labels) == (self.operator == "Exists")


@dataclass(frozen=True, slots=True)
class _Selector(View):
    match_labels: dict[str, str] | None = None
    match_expressions: tuple[_Expression, ...] = ()


@dataclass(frozen=True, slots=True)
class _Spec(View):
    selector: _Selector | None = None
    unhealthy_pod_eviction_policy: str = ""


@dataclass(frozen=True, slots=True)
class _Condition(View):
    reason: str = ""
    message: str = ""


@dataclass(frozen=True, slots=True)
class _Status(View):
    desired_healthy: int = 0
    expected_pods: int = 0
    disruptions_allowed: int = 0
    conditions: tuple[_Condition, ...] = ()


@dataclass(frozen=True, slots=True)
class PodDisruptionBudget(View):
    metadata: ObjectMeta
    spec: _Spec = _Spec()
    status: _Status = _Status()

    def selects(self, labels: Mapping[str, str]) -> bool:
        """An empty selector takes every pod, and a missing one takes none."""
        selector = self.spec.selector
        if selector is None or not (selector.match_labels or {}).items() <= labels.items():
            return False
        return all(expression.matches(labels) for expression in selector.match_expressions)
