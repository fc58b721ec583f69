"""Warns about an edit whose rollout takes the last serving unit of a component down."""

from collections.abc import Iterable, Iterator, Mapping

from grove.api.podclique import PodClique
from grove.api.podcliqueset import (
    GroupTemplate,
    PodCliqueSet,
    UpdateScope,
    UpdateType,
)
from grove.api.scalinggroup import PodCliqueScalingGroup
from grove.plan.core import fields, keys
from grove.plan.core.fields import Component, FieldError
from grove.plan.core.layouts import Role, clique_names_of, components_of
from grove.plan.core.pace import least_step, rolling_update_params
from grove.plan.model import revisions
from grove.plan.model.accepted import AcceptedTemplate

LiveSizes = Mapping[Role, int]
"""The sizes that components have in the cluster."""


def live_sizes(children: Iterable[PodClique | PodCliqueScalingGroup]) -> LiveSizes:
    """Reads the sizes from the groups and cliques of a set that has one replica."""
    sizes: dict[Role, int] = {}
    for child in children:
        if (replica := keys.direct_replica_of(child)) and not child.metadata.terminating:
            role = Role(
                not isinstance(child, PodClique), replica.template_name(child.metadata.name)
            )
            sizes[role] = child.spec.replicas
    return sizes


def check_downtime(
    pcs: PodCliqueSet,
    previous: AcceptedTemplate,
    accepted: AcceptedTemplate,
    sizes: LiveSizes,
) -> Iterator[FieldError]:
    """`accepted` must be valid. Several set replicas are updated in turn, so others serve."""
    strategy = pcs.strategy
    rolls = strategy.type is not UpdateType.ON_DELETE and not strategy.partition
    if not rolls or pcs.spec.replicas != 1 or previous.template == accepted.template:
        return
    earlier = components_of(previous.template)
    exposed = []
    for path, component in fields.top_level(accepted.template):
        if before := earlier.get(role := Role.of(component)):
            size = _size(before, component, sizes.get(role))
            params = rolling_update_params(component, strategy.type, size)
            if params.max_surge < size <= params.max_unavailable and not params.partition:
                exposed.append((path, before, component, size))
    changed = _changed_cliques(previous, accepted) if exposed else set()
    everything = bool(changed) and strategy.update_scope is UpdateScope.ALL_COMPONENTS
    for path, before, component, size in exposed:
        cliques = clique_names_of(component)
        if everything or cliques != clique_names_of(before) or changed.intersection(cliques):
            yield _warning(path, component, size, strategy.type)


def _size(before: Component, after: Component, live: int | None) -> int:
    """The size during the rollout, or 0 for a component that has nothing to take down."""
    present = before.sizes.replicas if live is None else live
    resized = before.sizes.replicas != after.sizes.replicas and not fields.scaling_of(after)
    return after.sizes.replicas if resized and present else present


def _changed_cliques(previous: AcceptedTemplate, accepted: AcceptedTemplate) -> set[str]:
    """The cliques that the edit adds, removes, moves or gives another pod template."""
    old, new = (revisions.describe(each, []).pod_template_hashes for each in (previous, accepted))
    moved = fields.places(previous.template) ^ fields.places(accepted.template)
    return {name for name, _ in old.items() ^ new.items()} | {place.clique for place in moved}


def _warning(path: str, component: Component, size: int, strategy: UpdateType) -> FieldError:
    unit = "instance" if isinstance(component, GroupTemplate) else "pod"
    units = f"the only {unit}" if size == 1 else f"all {size} {unit}s"
    surge = least_step(component, strategy)
    message = f"this edit takes {units} of {component.name!r} down before a new one is ready"
    advice = f"to keep serving, set maxSurge: {surge} and maxUnavailable: 0"
    return FieldError(f"{path}.rollingUpdate", f"{message}; {advice}", fatal=False)
