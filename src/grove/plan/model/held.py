"""Chooses the revision that a component's `rollingUpdate.partition` keeps units on.

The choice is stored with each new revision, so that it outlasts the pods and the statuses."""

from collections.abc import Callable, Iterable, Iterator, Sequence

from grove.api import names
from grove.api.podclique import PodClique
from grove.api.podcliqueset import CliqueTemplate, GroupTemplate, RevisionData
from grove.api.scalinggroup import PodCliqueScalingGroup
from grove.plan.core.keys import direct_replica_of
from grove.plan.core.layouts import Role, components_of, unit_version

Child = PodClique | PodCliqueScalingGroup


def with_held(
    new: RevisionData,
    history: Sequence[RevisionData],
    children: Callable[[], Iterable[Child]],
    in_use: Callable[[str], bool],
) -> RevisionData:
    """`in_use` says whether any pod of the set has a template hash."""
    held = {}
    for role, component in components_of(new.template).items() if history else ():
        if component.rolling_update and component.rolling_update.partition:
            reached = set(_reached(role, children()))
            if revision := _choose(component, history, reached, in_use):
                held[str(role)] = revision.generation_hash
    return new.model_copy(update={"held": held})


def _choose(
    component: CliqueTemplate | GroupTemplate,
    history: Sequence[RevisionData],
    reached: set[str | None],
    in_use: Callable[[str], bool],
) -> RevisionData | None:
    """The one that is held already, or else the last that all units had, unless none has it now."""
    known = [revision for revision in history if unit_version(revision, component)]
    before = history[0].held.get(str(Role.of(component)))
    preferred = [
        *(revision for revision in known if revision.generation_hash == before),
        *(revision for revision in reversed(known) if revision.generation_hash in reached),
    ]
    if not (known and known[0] is history[0]):  # The edit adds the component.
        return None
    candidates = (*preferred, *reversed(known))
    running = (r for r in candidates if all(map(in_use, unit_version(r, component) or ())))
    return next(running, [*preferred, *known][0])


def _reached(role: Role, children: Iterable[Child]) -> Iterator[str | None]:
    for child in children:
        replica, is_group = direct_replica_of(child), isinstance(child, PodCliqueScalingGroup)
        name = replica and names.child(replica.parent, replica.number, role.name)
        if (is_group, child.metadata.name) == (role.is_group, name):
            yield child.status.current_pod_clique_set_generation_hash
