"""Chooses the template of a standalone clique's new pods while its newest is in doubt.

The first units that an update replaces are its trial. Until one of them serves, every other new
pod is built from the last template that has served, so that a bad template does not spread."""

import itertools
from collections.abc import Callable, Collection, Iterator
from dataclasses import replace
from datetime import datetime

from grove.api import labels
from grove.api.core import Pod
from grove.api.podclique import PodClique
from grove.api.podcliqueset import CliqueTemplate, RevisionData
from grove.plan.model.location import location_of
from grove.plan.model.replicas import CliqueState
from grove.plan.model.resolved import ResolvedSet
from grove.plan.rollout import is_running
from grove.plan.rollout.components import Component, clique_component
from grove.plan.workload.cliques import on_revision


def pod_sources(
    resolved: ResolvedSet,
    last_good: Callable[[CliqueTemplate], RevisionData | None],
    now: datetime,
    clique: PodClique,
    pods: Collection[Pod],
) -> Iterator[PodClique]:
    """Yields the version of a clique to build each new pod from, beside the `pods` that stay."""
    location, template = location_of(resolved, clique), resolved.template_of(clique)
    if location and template and not location.group and resolved.is_newest(template.name, clique):
        good = last_good(template)
        component = good and clique_component(
            resolved, CliqueState(template, clique), pods, good, now
        )
        if good and component and component.is_in_doubt:
            if component.opened and is_running(resolved, location.replica):
                yield from _trial(component, clique, pods)
            clique = on_revision(location, template, clique, good)
    yield from itertools.repeat(clique)


def _trial(component: Component, clique: PodClique, pods: Collection[Pod]) -> Iterator[PodClique]:
    # Before the trial, the update also replaces the pods that wait for nodes.
    replaced = 0 if component.has_trial else clique.status.replicas - len(pods)
    # The annotation tells a pod that took a running one's place from those that never had a node.
    placed = sum(unit.scheduled or unit.had_nodes for unit in component.units)
    annotations = clique.metadata.annotations | {labels.TRIAL: "true"}
    marked = clique.model_copy(
        update={"metadata": replace(clique.metadata, annotations=annotations)}
    )
    for position in range(max(component.trial_vacancies, replaced)):
        yield marked if placed + position < clique.status.most_scheduled_replicas else clique
