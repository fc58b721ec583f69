"""Users' PodDisruptionBudgets, as the API server applies them to an eviction."""

from collections import Counter
from collections.abc import Iterable
from typing import NamedTuple

from grove.api.core import Pod
from grove.api.pod_budget import PodDisruptionBudget
from grove.plan.core.conditions import count
from grove.plan.core.grouping import grouped
from grove.runtime.objects import key_of
from grove.runtime.store import Change, Store


class Objection(NamedTuple):
    reason: str
    message: str


class PodBudgets:
    """Counts each budget's healthy pods. How many it wants is taken from its status."""

    def __init__(
        self, budgets: Iterable[PodDisruptionBudget], stores: Iterable[Store[Pod]]
    ) -> None:
        self._in = grouped(budgets, lambda budget: budget.metadata.namespace)
        self._healthy = Counter[str]()  # By the budget's name and namespace.
        for store in stores:
            store.subscribe(self._on_pod)

    def objection(self, pod: Pod) -> Objection | None:
        """Why the API server would not evict a pod now."""
        budgets = self._selecting(pod) if pod.live and pod.status.phase != "Pending" else []
        if len(budgets) > 1:
            names = " and ".join(budget.metadata.name for budget in budgets)
            message = f"the PodDisruptionBudgets {names} overlap, so the API server evicts neither"
            return Objection("SeveralPodDisruptionBudgets", f"{message}'s pods")
        if budgets and (refusal := self._refusal(budgets[0], pod)):
            name = f"PodDisruptionBudget {key_of(budgets[0])}"
            return Objection("PodDisruptionBudget", f"{name} {refusal}")
        return None

    def _refusal(self, budget: PodDisruptionBudget, pod: Pod) -> str | None:
        healthy, desired = self._healthy[str(key_of(budget))], budget.status.desired_healthy
        is_always_allowed = budget.spec.unhealthy_pod_eviction_policy == "AlwaysAllow"
        if not pod.ready and (is_always_allowed or healthy >= desired > 0):
            return None
        if failure := next((c for c in budget.status.conditions if c.reason == "SyncFailed"), None):
            return f"allows no eviction, since its controller fails: {failure.message}"
        if healthy > desired and budget.status.expected_pods:
            return None
        return f"needs {count(desired, 'healthy pod')}, and has {healthy}"

    def _selecting(self, pod: Pod) -> list[PodDisruptionBudget]:
        budgets = self._in.get(pod.metadata.namespace, ())
        return [budget for budget in budgets if budget.selects(pod.metadata.labels)]

    def _on_pod(self, change: Change[Pod]) -> None:
        for pod, sign in ((change.old, -1), (change.new, 1)):
            for budget in self._selecting(pod) if pod and pod.live and pod.ready else ():
                self._healthy[str(key_of(budget))] += sign
