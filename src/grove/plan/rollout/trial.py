"""Chooses the template of new units, where that is not simply the newest.

The first units that an update replaces are its trial. Until one of them serves, every other new
unit is built from the last template that has served, so that a bad template does not spread. And
as many units as `rollingUpdate.partition` says are built from the template that it holds back."""

import itertools
from collections.abc import Callable, Collection, Iterator
from dataclasses import replace
from datetime import datetime

from grove.api import labels
from grove.api.core import Pod
from grove.api.podclique import PodClique
from grove.api.podcliqueset import CliqueTemplate, GroupTemplate, RevisionData
from grove.api.scalinggroup import PodCliqueScalingGroup
from grove.plan.model.location import location_of
from grove.plan.model.replicas import CliqueState, GroupState, SetReplicaState
from grove.plan.model.resolved import ResolvedSet
from grove.plan.rollout import is_running
from grove.plan.rollout.components import Component
from grove.plan.rollout.observe import clique_component
from grove.plan.workload.cliques import on_revision


def pod_sources(
    resolved: ResolvedSet,
    set_replica_at: Callable[[int], SetReplicaState],
    now: datetime,
    clique: PodClique,
    pods: Collection[Pod],
) -> Iterator[PodClique]:
    """Yields the version of a clique to build each new pod from, beside the `pods` that stay."""
    location, template = location_of(resolved, clique), resolved.template_of(clique)
    is_standalone = location is not None and location.group is None and bool(resolved.earlier)
    if location and template and is_standalone and resolved.is_newest(template.name, clique):
        held, partition = _held(resolved, template, clique)
        if held:
            present = sum(resolved.is_held(template, template.name, pod) for pod in pods)
            old = on_revision(location, template, clique, held)
            yield from itertools.repeat(old, partition - present)
        set_replica = set_replica_at(location.replica)
        good = set_replica.last_good(template)
        component = good and clique_component(set_replica, CliqueState(template, clique), pods, now)
        if good and component and component.is_in_doubt:
            if component.opened and is_running(resolved, location.replica):
                yield from _trial(component, clique, pods)
            clique = on_revision(location, template, clique, good)
    yield from itertools.repeat(clique)


def group_replica_source(group: GroupState, index: int) -> RevisionData | None:
    """The revision to build a new group replica from, unless it is the usual one."""
    resolved = group.set_replica.resolved
    held, vacancies = _held(resolved, group.template, group.group)
    if held:
        existing = set(group.existing)
        for other in existing:
            states = group.replica_cliques(other).clique_states
            vacancies -= all(resolved.is_held(group.template, t.name, c) for t, c in states)
        missing = (other for other in group.indices if other not in existing)
        if index in itertools.islice(missing, max(0, vacancies)):
            return held
    is_kept = resolved.keeps_old_template(group.set_replica.replica)
    return (
        None
        if is_kept or resolved.is_retiring(group.template)
        else group.set_replica.last_good(group.template)
    )


def _held(
    resolved: ResolvedSet,
    template: CliqueTemplate | GroupTemplate,
    live: PodClique | PodCliqueScalingGroup,
) -> tuple[RevisionData | None, int]:
    """The revision that the component's partition keeps units on, if any, and how many."""
    partition = resolved.rolling_update_params(template, live).partition
    return resolved.held_revision(template) if partition else None, partition


def _trial(component: Component, clique: PodClique, pods: Collection[Pod]) -> Iterator[PodClique]:
    # Before the trial, the update also replaces the pods that wait for nodes.
    replaced = 0 if component.has_trial else clique.status.replicas - len(pods)
    # The annotation tells a pod that took a running one's place from those that never had a node.
    placed = sum(unit.scheduled or unit.had_nodes for unit in component.units)
    annotations = clique.metadata.annotations | {labels.TRIAL: "true"}
    marked = clique.model_copy(
        update={"metadata": replace(clique.metadata, annotations=annotations)}
    )
    lost = clique.status.most_scheduled_replicas - placed
    # Without `maxUnavailable` only extra pods are the trial, unless no pod was ready anyway.
    had_nothing_to_lose = clique.status.replicas and not clique.status.ready_replicas
    if lost > 0 and not (component.params.max_unavailable or had_nothing_to_lose):
        return
    for position in range(max(component.trial_vacancies, replaced)):
        yield marked if position < lost else clique
