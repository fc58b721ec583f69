"""Carries out a planned preemption, and tells both sides of it in Events."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import islice

from grove.api import kinds, labels
from grove.api.config import KUBE_SCHEDULER_PROFILES
from grove.api.core import Pod
from grove.api.meta import Owner
from grove.api.podclique import PodClique
from grove.plan.core.conditions import count
from grove.plan.core.grouping import grouped
from grove.plan.core.keys import (
    GangKey,
    controlling_clique,
    group_key_of,
    group_replica_of,
    labelled_pod_gang,
    set_key_of,
    set_replica_of,
)
from grove.plan.core.pace import fewest_serving
from grove.plan.core.writes import Delete, Update, annotating
from grove.plan.model.location import component_of
from grove.plan.model.view import View
from grove.plan.placement.preemption import PreemptionPlan, Protections, UnitBudget
from grove.plan.placement.requests import PlacementRequest
from grove.plan.reconcile.effects import MAX_WRITES, Apply, Event, Outcome, Steps
from grove.plan.reconcile.resolved_sets import ResolvedSets
from grove.runtime.objects import Key, key_of

_NAMES_SHOWN = 5


def protections_in(view: View, sets: ResolvedSets) -> Protections:
    """The functions run in another thread, where single lookups in a store are safe."""

    def clique_of(pod: Pod) -> PodClique | None:
        key = controlling_clique(pod)
        return view.cliques.get(key) if key else None

    def needs_every_pod(pod: Pod) -> bool:
        clique = clique_of(pod)
        return clique is not None and clique.spec.quorum == clique.spec.replicas

    def unit_budget(pod: Pod) -> UnitBudget | None:
        clique, replica, group = clique_of(pod), set_replica_of(pod), group_key_of(pod)
        resolved = sets.get(replica.parent_key) if replica else None
        if not (clique and replica and resolved and resolved.has_budgets):
            return None
        template = component_of(resolved.at(replica.number), clique)
        live = view.groups.get(group) if group else clique
        if not (live and template and (budget := resolved.budget_of(template))):
            return None
        size = min(live.spec.replicas, live.status.most_scheduled_replicas)
        return UnitBudget(live.metadata.uid, fewest_serving(budget, size))

    return Protections(list(view.stores[kinds.POD_BUDGET]), needs_every_pod, unit_budget)


def preempt(
    view: View, gang: GangKey, request: PlacementRequest, plan: PreemptionPlan
) -> Steps[bool]:
    """Returns whether every deletion succeeded.

    An Event names nothing of another namespace, which its readers may not be allowed to see.
    """
    namespace, priority = gang.set_replica.namespace, request.priority
    own, preempted, is_done = filter(None, (v.own for v in plan.victims)), list[Pod](), True
    for key, pods in grouped(own, set_key_of).items():
        # A set that has just been deleted leaves its pods to the garbage collector.
        if (owner := _owner(view, key)) is None:
            continue
        if plan.deletes:
            held: Outcome = yield Apply(owner, _holds(view, pods))
            if not (is_done := held.complete and (yield from delete_all(owner, pods))):
                break
        preempted += pods
        who = f"gang {request.gang_name}" if key.namespace == namespace else "a gang"
        message = f"{who} of priority {priority} preempts {_units(pods, key.namespace)}"
        yield Event(owner, "Preempted", message)
    others = sum(v.own is None for v in plan.victims) if is_done and not plan.stays_gated else 0
    parts = [_units(preempted, namespace)] if preempted else []
    parts += [f"{count(others, 'pod')} of other workloads"] if others else []
    if parts and (owner := _owner(view, gang.set_replica.parent_key)):
        message = f"gang {request.gang_name} preempts {' and '.join(parts)}"
        if others and (at_risk := [pod.own for pod in plan.at_risk if pod.own]):
            message += f"; the scheduler may take {_units(at_risk, namespace)} as well or instead"
        yield Event(owner, "Preempting", message, "Normal")
    return is_done


def _holds(view: View, victims: Iterable[Pod]) -> Iterator[Update]:
    """Makes the victims' replacements ask for room, or the scheduler could give it back.

    The annotation names one victim, so that it stays while the gang is still whole.
    """
    by_pod_gang = grouped(victims, labelled_pod_gang)
    for pod_gang in filter(None, map(view.pod_gangs.get, sorted(by_pod_gang))):
        metadata = pod_gang.metadata
        uids = {pod.metadata.uid for pod in by_pod_gang[key_of(pod_gang)]}
        is_ours = metadata.labels.get(labels.SCHEDULER) in KUBE_SCHEDULER_PROFILES
        if is_ours and metadata.annotations.get(labels.HELD) not in uids:
            hold = annotating({labels.HELD: min(uids)})
            yield Update(kinds.GANG, metadata, hold, if_unchanged=False)


def delete_all(owner: Owner, pods: Iterable[Pod], *, guarded: bool = False) -> Steps[bool]:
    """Deletes any number of pods, and returns whether all went. It stops at a failure."""
    writes = (Delete(kinds.POD, pod.metadata, if_unchanged=guarded) for pod in pods)
    while batch := list(islice(writes, MAX_WRITES)):
        outcome: Outcome = yield Apply(owner, batch)
        if not outcome.complete:
            return False
    return True


def _owner(view: View, key: Key) -> Owner | None:
    pcs = view.sets.get(key)
    return Owner(kinds.SET, pcs.metadata) if pcs else None


def _units(pods: Sequence[Pod], namespace: str) -> str:
    """Names the units that the pods belong to, as they are shown in one namespace."""
    units = sorted({(pod.metadata.namespace, _unit_name(pod)) for pod in pods})
    names = [name for home, name in units if home == namespace][:_NAMES_SHOWN]
    if not names:
        return f"{count(len(units), 'unit')} in other namespaces"
    return ", ".join(names) + (f" and {more} more" if (more := len(units) - len(names)) else "")


def _unit_name(pod: Pod) -> str:
    instance = group_replica_of(pod)
    return (
        f"instance {instance.parent}-{instance.number}" if instance else f"pod {pod.metadata.name}"
    )
