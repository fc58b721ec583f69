"""Plans which lower priorities make room for a held gang, and who removes them.

The gang's pods are released with required affinity for their planned nodes, and kube-scheduler
evicts the victims. It knows nothing of instances, though: on one node it spares the higher
priority, and then the older pod. Where that could hit another pod than the planned one, Grove
deletes its own victims first, and the gang stays gated until they are gone. It also deletes
them where the scheduler may evict nothing: for DRA devices, and for the pods of a PodGroup."""

import math
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from grove.api import labels
from grove.api.core import Pod
from grove.api.pod_budget import PodDisruptionBudget
from grove.plan.core.grouping import grouped
from grove.plan.core.keys import controller_uid, group_replica_of, set_key_of
from grove.plan.placement.nodes import BoundPod, NodeSnapshot
from grove.plan.placement.pod_tree import Assignment, PodTree
from grove.plan.placement.search import FailedDomains
from grove.plan.placement.victims import (
    Choice,
    Victim,
    choose,
    cost_of,
    demands_of,
    pods_in_the_way,
)
from grove.runtime.objects import Key

_MAX_TRIES = 4


class Preemptor(NamedTuple):
    priority: int
    """The lowest among its pods. Victims are below it."""
    highest_priority: int
    own_set: Key
    """It takes nothing from its own set, whose updates have a budget."""
    in_pod_group: bool
    """kube-scheduler may preempt nothing for the pods of a PodGroup."""


class UnitBudget(NamedTuple):
    """A component's `disruptionBudget`."""

    component_uid: str
    fewest_serving: int


class Protections(NamedTuple):
    """What the choice of victims must know beyond their pods."""

    budgets: Iterable[PodDisruptionBudget]
    needs_every_pod: Callable[[Pod], bool]
    """Whether a pod's standalone clique has no pod above its minimum."""
    unit_budget: Callable[[Pod], UnitBudget | None] = lambda pod: None


class PreemptionPlan(NamedTuple):
    assignments: Mapping[str, Assignment]
    victims: Sequence[BoundPod] = ()
    at_risk: Sequence[BoundPod] = ()
    """Grove's pods that the scheduler may evict in place of other workloads' victims."""
    deletes: bool = False
    """Whether Grove must delete those of the victims that are its own."""
    stays_gated: bool = False
    """Whether the scheduler could take other pods for as long as those are terminating."""
    waits: bool = False
    """Whether it needs the room of terminating pods, and so must preempt nothing yet."""


class Rooms(NamedTuple):
    """Snapshots in which lower priorities have lost all that is only kept for them."""

    now: NodeSnapshot
    after_terminations: NodeSnapshot
    bound_only: NodeSnapshot


@dataclass(frozen=True)
class Preemption:
    """One search for victims. Nothing that it reads changes, so it can run in another thread."""

    tree: PodTree
    preemptor: Preemptor
    rooms: Rooms
    bound: Sequence[BoundPod]
    doomed: Collection[str]
    """The UIDs of pods that other gangs are preempting. Their units cost nothing more."""
    protections: Protections
    failed: FailedDomains

    def plan(self) -> PreemptionPlan | None:
        excluded: set[str] = set()
        for _ in range(_MAX_TRIES):
            if (choice := self._choice(excluded)) is None:
                break
            plan = self._plan_for(choice)
            if not (nodes := {pod.node for pod in plan.at_risk if self._is_of_own_set(pod)}):
                return plan
            excluded |= {pod.uid for pod in plan.victims if pod.node in nodes and not pod.own}
        return None

    def _choice(self, excluded: Collection[str]) -> Choice | None:
        """Takes serving pods of a priority only if those of all lower ones are not enough.

        Otherwise the victim's replacement would go on to preempt the lower ones.
        """
        units = [(v, floor) for v, floor in self._units if v.pods[0].uid not in excluded]
        allowed = {b.metadata.uid: b.status.disruptions_allowed for b in self.protections.budgets}
        for budget, serving in Counter(self._unit_budgets.values()).items():
            allowed[budget.component_uid] = serving - budget.fewest_serving
        best = None
        for ceiling in sorted({floor for _, floor in units}):
            victims = [victim for victim, floor in units if floor <= ceiling]
            found = choose(self.tree, self.rooms.after_terminations, victims, allowed, self.failed)
            if found and not found.violations:
                return found
            if found and (best is None or found.violations < best.violations):
                best = found
        return best

    @cached_property
    def _lower(self) -> list[BoundPod]:
        """The pods that the scheduler may evict for one of the gang's pods."""
        return [pod for pod in self.bound if pod.priority < self.preemptor.highest_priority]

    @cached_property
    def _unit_budgets(self) -> dict[str, UnitBudget]:
        """By UID, the budget of each pod that stands for a serving unit."""
        staying = (pod for pod in self.bound if not pod.overdue_at and pod.uid not in self.doomed)
        serving = (pod.own for pod in staying if pod.own and _serves(pod))
        budget_of = self.protections.unit_budget
        return {pod.metadata.uid: budget for pod in serving if (budget := budget_of(pod))}

    @cached_property
    def _units(self) -> list[tuple[Victim, float]]:
        """Each victim, with its priority if it serves."""
        units = defaultdict[Hashable, list[BoundPod]](list)
        serving: set[Hashable] = set()
        for pod in (pod for pod in self.bound if not pod.overdue_at):
            if pod.own or pod.priority < self.preemptor.priority:
                unit = self._unit_of(pod)
                serving.update([unit] if _serves(pod) else ())
                if self._may_take(pod):
                    units[unit].append(pod)
        priorities = sorted({pod.priority for pods in units.values() for pod in pods})
        found = []
        for unit, pods in units.items():
            if any(pod.uid in self.doomed for pod in pods):
                found.append((Victim(pods, 0), -math.inf))
                continue
            priority, own = max(pod.priority for pod in pods), pods[0].own
            # At one priority Grove's own go first, since only they can be chosen for certain.
            in_minimum = own is None or (unit != own.metadata.uid and _is_in_base_gang(own))
            rank, serves = priorities.index(priority), unit in serving
            cost = cost_of(rank, own is None, in_minimum, len(pods), serves=serves)
            budgets = [budget.metadata.uid for pod in pods for budget in self._budgets_of(pod)]
            of_units = [b.component_uid for pod in pods if (b := self._unit_budgets.get(pod.uid))]
            found.append((Victim(pods, cost, budgets, of_units), priority if serves else -math.inf))
        return found

    def _unit_of(self, pod: BoundPod) -> Hashable:
        if pod.own is None:
            return pod.uid
        if instance := group_replica_of(pod.own):
            return instance
        return controller_uid(pod.own) if self.protections.needs_every_pod(pod.own) else pod.uid

    def _may_take(self, pod: BoundPod) -> bool:
        if pod.priority >= self.preemptor.priority or self._is_of_own_set(pod):
            return False
        return bool(pod.own) or not self._has_wanted_dra_devices(pod)

    def _is_of_own_set(self, pod: BoundPod) -> bool:
        return pod.own is not None and set_key_of(pod.own) == self.preemptor.own_set

    def _has_wanted_dra_devices(self, pod: BoundPod) -> bool:
        """The scheduler evicts no pod for the sake of these."""
        index = self.rooms.now.index
        by_dra = index.all[index.positions[pod.node]].by_dra if pod.node in index.positions else ()
        return any(name in by_dra and name in self.tree.totals for name, _ in pod.requests)

    @cached_property
    def _budgets_in(self) -> dict[str, list[PodDisruptionBudget]]:
        """By namespace. The scheduler ignores a budget whose selector is empty."""
        found = defaultdict[str, list[PodDisruptionBudget]](list)
        for budget in self.protections.budgets:
            selector = budget.spec.selector
            if selector and (selector.match_labels or selector.match_expressions):
                found[budget.metadata.namespace].append(budget)
        return dict(found)

    def _budgets_of(self, pod: BoundPod) -> list[PodDisruptionBudget]:
        budgets = self._budgets_in.get(pod.pod.metadata.namespace, ())
        found = pod.pod.metadata.labels if budgets else None
        return [budget for budget in budgets if budget.selects(found)] if found else []

    def _plan_for(self, choice: Choice) -> PreemptionPlan:
        demands, rooms = demands_of(self.tree, choice.assignments), self.rooms
        chosen = [pod for victim in choice.victims for pod in victim.pods if pod.node in demands]
        chosen.sort(key=_importance, reverse=True)
        victims = pods_in_the_way(demands, rooms.after_terminations, chosen)
        vacated = rooms.now.copy()
        vacated.vacate(victims)
        waits = any(vacated.lacks(node, demand) for node, demand in demands.items())
        is_up_to_grove = self.preemptor.in_pod_group or any(
            map(self._has_wanted_dra_devices, victims)
        )
        neighbours = grouped((pod for pod in self._lower if pod.node in demands), lambda p: p.node)
        uids = {pod.uid for pod in chosen}
        at_risk, is_uncertain = dict[str, BoundPod](), False
        for node, pods in neighbours.items():
            for planned, other in self._alternative_victims(
                node, pods, uids, choice, demands[node]
            ):
                if planned.own:
                    is_uncertain = True
                elif other.own:
                    at_risk[other.uid] = other
        deletes = (is_up_to_grove or is_uncertain) and any(pod.own for pod in victims)
        others = list(at_risk.values())
        return PreemptionPlan(
            choice.assignments, victims, others, deletes, deletes and is_uncertain, waits
        )

    def _alternative_victims(
        self,
        node: str,
        pods: Sequence[BoundPod],
        chosen: Collection[str],
        choice: Choice,
        demand: Counter[str],
    ) -> Iterator[tuple[BoundPod, BoundPod]]:
        """Yields each chosen pod that the scheduler might spare, with one that might go instead."""
        short, emptied = self.rooms.now.lacks(node, demand), self.rooms.bound_only.of([node])
        emptied.vacate(pods)
        rivals = [p for p in pods if not p.overdue_at and short.intersection(dict(p.requests))]
        coming = [r for pod, r in self.tree.all_pods() if choice.assignments[pod].node == node]
        for planned in (pod for pod in rivals if pod.uid in chosen):
            emptied.vacate([planned], -1)
            could_stay = any(emptied.fitting(0, requirements.requests) for requirements in coming)
            emptied.vacate([planned])
            # The scheduler first spares the pods whose budgets it would violate.
            is_first = bool(self._budgets_of(planned))
            for other in (pod for pod in rivals if could_stay and pod.uid not in chosen):
                if is_first or _importance(other) <= _importance(planned):
                    yield planned, other


def _importance(pod: BoundPod) -> tuple[int, float]:
    """The order in which kube-scheduler spares pods, the greatest first."""
    started = pod.pod.status.start_time
    return pod.priority, -started.timestamp() if started else -math.inf


def _serves(pod: BoundPod) -> bool:
    """Whether the pod shows that its unit serves. In an instance only rank 0 does."""
    if pod.own is None:
        return pod.pod.status.phase == "Running"
    found = pod.own.metadata.labels
    return labels.SERVING in found if labels.GROUP in found else pod.own.ready


def _is_in_base_gang(pod: Pod) -> bool:
    return labels.BASE_GANG not in pod.metadata.labels and labels.SURGE not in pod.metadata.labels
