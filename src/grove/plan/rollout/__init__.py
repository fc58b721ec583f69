"""Which outdated units to replace next, in the set replica whose turn it is.

This reads pods, never the counts in a status, which lag. It stores nothing of its own.
"""

from collections.abc import Sequence
from datetime import datetime, timedelta

from grove.api.podcliqueset import UpdateType
from grove.plan.blueprint import Blueprint
from grove.plan.gates import Hold
from grove.plan.inventory import Inventory
from grove.plan.rollout import coherent
from grove.plan.rollout.units import Component, Unit, components
from grove.plan.writes import Plan, earliest

_LONGEST_HOLD = timedelta(minutes=2)
"""Pods that a quota refuses must not keep the others, which may be replacements, gated for good."""


def is_running(blueprint: Blueprint, replica: int) -> bool:
    return blueprint.is_updating(replica) and not blueprint.paused


def is_stepping(blueprint: Blueprint, replica: int) -> bool:
    return blueprint.strategy is UpdateType.COHERENT and is_running(blueprint, replica)


def plan_rollout(inventory: Inventory, now: datetime) -> Plan:
    if not is_running(inventory.blueprint, inventory.replica):
        return Plan()
    everything = list(components(inventory, now))
    if inventory.blueprint.strategy is UpdateType.COHERENT:
        units = _together(coherent.scope_of(everything))
    else:
        opened = (each for each in everything if each.opened)
        units = [u for c in opened for u in (*c.expendable, *c.still_serving[: max(0, c.room)])]
    writes = [unit.replacement for unit in units if unit.replacement]
    writes += [write for component in everything for write in component.relabelling]
    return Plan(writes, earliest(component.look_again for component in everything))


def step_hold(inventory: Inventory, now: datetime) -> Hold | None:
    """Keeps the new pods of a Coherent step gated until all of them exist, in whichever gangs."""
    scope = coherent.scope_of(list(components(inventory, now)))
    if not _together(scope) and all(u.has_its_pods for c in scope for u in c.updated):
        return None
    names = {name for component in scope for name in component.cliques}
    cliques = (clique for clique in inventory.cliques if clique.metadata.name in names)
    gated = (pod for clique in cliques for pod in inventory.pods_of(clique) if pod.gated)
    first = earliest(pod.metadata.creation_timestamp for pod in gated)
    return Hold(names, first + _LONGEST_HOLD) if first and now < first + _LONGEST_HOLD else None


def _together(scope: Sequence[Component]) -> list[Unit]:
    if not all(component.opened for component in scope):
        return []
    expendable = [unit for component in scope for unit in component.expendable]
    return expendable + coherent.next_units(scope)
