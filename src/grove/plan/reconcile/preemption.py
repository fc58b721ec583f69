"""Carries out a planned preemption, and tells both sides of it in Events."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from itertools import islice

from grove.api import kinds
from grove.api.core import Pod
from grove.api.meta import Owner
from grove.plan.core.conditions import count
from grove.plan.core.keys import GangKey, controlling_clique, group_replica_of, set_key_of
from grove.plan.core.writes import Delete
from grove.plan.model.view import View
from grove.plan.placement.nodes import BoundPod
from grove.plan.placement.preemption import Plan, Protections
from grove.plan.placement.requests import PlacementRequest
from grove.plan.reconcile.effects import MAX_WRITES, Apply, Event, Outcome, Steps
from grove.runtime.objects import Key

_NAMES_SHOWN = 5


def protections_in(view: View) -> Protections:
    def needs_every_pod(pod: Pod) -> bool:
        """Runs in another thread, where one lookup in a store is safe."""
        key = controlling_clique(pod)
        clique = view.cliques.get(key) if key else None
        return clique is not None and clique.spec.quorum == clique.spec.replicas

    return Protections(list(view.stores[kinds.POD_BUDGET]), needs_every_pod)


def preempt(view: View, gang: GangKey, request: PlacementRequest, plan: Plan) -> Steps[None]:
    """An Event names nothing of another namespace, which its readers may not be allowed to see."""
    namespace, priority = gang.set_replica.namespace, request.priority
    own, struck = _by_set(plan.victims), list[Pod]()
    for key, pods in own.items():
        if (owner := _owner(view, key)) is None:
            continue
        if plan.deletes and not (yield from delete_all(owner, pods)):
            continue
        struck += pods
        who = f"gang {request.gang_name}" if key.namespace == namespace else "a gang"
        message = f"{who} of priority {priority} preempts {_units(pods, key.namespace)}"
        yield Event(owner, "Preempted", message)
    others = 0 if plan.deletes else sum(victim.own is None for victim in plan.victims)
    parts = [_units(struck, namespace)] if struck else []
    parts += [f"{count(others, 'pod')} of other workloads"] if others else []
    if parts and (owner := _owner(view, gang.set_replica.parent_key)):
        message = f"gang {request.gang_name} preempts {' and '.join(parts)}"
        if others and (at_risk := [pod.own for pod in plan.at_risk if pod.own]):
            message += f"; the scheduler may take {_units(at_risk, namespace)} as well or instead"
        yield Event(owner, "Preempting", message, "Normal")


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


def _by_set(victims: Iterable[BoundPod]) -> dict[Key, list[Pod]]:
    found = defaultdict[Key, list[Pod]](list)
    for pod in filter(None, (victim.own for victim in victims)):
        if key := set_key_of(pod):
            found[key].append(pod)
    return found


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
