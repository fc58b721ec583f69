"""The default scheduler of a set that runs already, but has no revision to say which it is."""

from collections.abc import Iterable

from grove.api import labels, names
from grove.api.podcliqueset import PodCliqueSet
from grove.api.podgang import PodGang


def default_scheduler_in_use(pcs: PodCliqueSet, gangs: Iterable[PodGang]) -> str | None:
    """`gangs` are those that are labelled for the set's first replica."""
    name, template = pcs.metadata.name, pcs.spec.template
    parents = {
        member: names.child(name, 0, group.name)
        for group in template.pod_clique_scaling_groups
        for member in group.clique_names
    }
    defaulted = {
        names.child(parents.get(clique.name, name), 0, clique.name)
        for clique in template.cliques
        if not clique.spec.pod_spec.get("schedulerName")
    }
    for gang in gangs:
        inherited = gang.metadata.controller is None or gang.metadata.controlled_by(pcs.metadata)
        if inherited and any(group.name in defaulted for group in gang.spec.podgroups):
            return gang.metadata.labels.get(labels.SCHEDULER)
    return None
