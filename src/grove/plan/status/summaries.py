"""Summarises a set replica or a group replica from the statuses of its children."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace

from grove.api import kinds, labels, names
from grove.api.meta import is_open
from grove.api.podclique import PodClique
from grove.api.podcliqueset import CliqueTemplate, GroupTemplate
from grove.api.scalinggroup import PodCliqueScalingGroup
from grove.plan.core import conditions, incarnations
from grove.plan.core.children import owned
from grove.plan.core.conditions import Blocker, Failure, Reason
from grove.plan.core.keys import kind_of
from grove.plan.core.layouts import Role, components_of
from grove.plan.core.surge import surge_of
from grove.plan.model.location import Location
from grove.plan.model.resolved import ResolvedSet
from grove.plan.status.aggregate import ChildFlag, ReplicaFlag, ReplicaSummary, Units
from grove.plan.status.units import units_of
from grove.plan.status.update import why_outdated


def summarise_set_replica(
    resolved: ResolvedSet,
    index: int,
    cliques: Iterable[PodClique],
    groups: Iterable[PodCliqueScalingGroup],
) -> ReplicaSummary:
    resolved, live = resolved.at(index), owned(resolved.metadata, groups)
    standalone, least = owned(resolved.metadata, cliques), incarnations.highest(live.values())
    parts = list(_cliques(Location(resolved, index), standalone, least))
    for template in resolved.groups:
        name = names.child(resolved.name, index, template.name)
        if group := live.get(name):
            status = group.status
            flags = {
                ReplicaFlag.SCHEDULED: status.scheduled_replicas >= group.spec.quorum,
                ReplicaFlag.AVAILABLE: group.available,
                ReplicaFlag.NOT_OUTDATED: not status.outdated_replicas,
            }
            parts.append(_child(resolved, template, group, flags))
        else:
            parts.append(_missing(kinds.GROUP, name))
    whole = _with_layout(resolved, index, parts) if resolved.has_other_layouts else _combine(parts)
    return replace(whole, units=_units(resolved, index, standalone, live))


def _units(
    resolved: ResolvedSet,
    index: int,
    cliques: Mapping[str, PodClique],
    groups: Mapping[str, PodCliqueScalingGroup],
) -> Units:
    total = Units()
    incarnation = max(incarnations.highest(cliques.values()), incarnations.highest(groups.values()))
    for component in resolved.components:
        if not resolved.is_retiring(component):
            name = names.child(resolved.name, index, component.name)
            child = groups.get(name) if isinstance(component, GroupTemplate) else cliques.get(name)
            total = total.plus(units_of(resolved, component, child, incarnation))
    return total


def _with_layout(resolved: ResolvedSet, index: int, parts: list[ReplicaSummary]) -> ReplicaSummary:
    """Sums up a set replica's components. One that is retiring only keeps the update open."""
    found = list(zip(resolved.components, parts, strict=True))
    staying = [
        (component, part) for component, part in found if not resolved.is_retiring(component)
    ]
    leaving = [part for component, part in found if resolved.is_retiring(component)]
    whole = _combine([part for _, part in staying])
    before = components_of(resolved.settled.template)
    added = (part for component, part in staying if Role.of(component) not in before)
    is_starting = not all(ReplicaFlag.AVAILABLE in part.flags for part in added)
    is_changing = resolved.layouts is not None and index in resolved.layouts.behind
    if not (is_starting or is_changing):
        return whole
    lacking = {ReplicaFlag.UPDATED, ReplicaFlag.CURRENT, ReplicaFlag.LAID_OUT}
    # Units that a partition holds back may need a retiring component, so that is held back too.
    is_held = leaving and ReplicaFlag.CURRENT not in whole.flags and resolved.rolls
    if is_starting or resolved.layout.is_behind or not is_held:
        lacking.add(ReplicaFlag.NOT_DUE)
    elif ReplicaFlag.NOT_DUE in whole.flags:
        leaving = []
    blockers = [whole.blocker, *(part.blocker for part in leaving)]
    blocker = conditions.most_pressing([*blockers, _why_not_laid_out(resolved, index)])
    return replace(whole, flags=whole.flags - lacking, blocker=blocker)


def _why_not_laid_out(resolved: ResolvedSet, index: int) -> Blocker:
    subject = f"set replica {index} has the components, minimums or order of an earlier template"
    if resolved.paused or index < resolved.partition:
        return why_outdated(resolved, index, subject)
    return Blocker(Reason.OUTDATED_PODS, f"{subject}, and waits for its turn")


def summarise_group_replica(
    location: Location, group: PodCliqueScalingGroup, members: Iterable[PodClique]
) -> ReplicaSummary:
    live = owned(group.metadata, members)
    location, resolved = location.as_found(live.values()), location.resolved
    summary = _combine(list(_cliques(location, live, incarnations.of(group))))
    if ReplicaFlag.AVAILABLE not in summary.flags and (
        loop := incarnations.describe_crash_loop(live.values())
    ):
        failing = Blocker(Reason.PODS_FAILING, f"{location.subject} {loop}")
        summary = replace(summary, blocker=conditions.most_pressing([failing, summary.blocker]))
    if location.group and resolved.revision.held and ReplicaFlag.NOT_OUTDATED not in summary.flags:
        found = ((t.name, live.get(location.clique_name(t.name))) for t in location.templates)
        if all(resolved.is_held(location.group, name, clique) for name, clique in found if clique):
            return replace(summary, child_flags=(*summary.child_flags, ChildFlag("held")))
    return summary


def _cliques(
    location: Location, live: Mapping[str, PodClique], least: int
) -> Iterator[ReplicaSummary]:
    incarnation = max(least, incarnations.highest(live.values()))
    for template in location.templates:
        name = location.clique_name(template.name)
        if clique := live.get(name):
            status, on_newest = clique.status, location.resolved.is_newest(template.name, clique)
            # A status may describe the pods of an earlier incarnation.
            holds = status.incarnation >= incarnation
            available = holds and status.ready_replicas >= clique.spec.quorum
            flags = {
                ReplicaFlag.SCHEDULED: holds and status.says(conditions.CLIQUE_SCHEDULED),
                ReplicaFlag.AVAILABLE: available,
                ReplicaFlag.WAS_AVAILABLE: status.was_available,
                ReplicaFlag.NOT_OUTDATED: on_newest and status.updated_replicas >= status.replicas,
            }
            if not holds:
                flags[ReplicaFlag.UNBREACHED] = False
                last_update = incarnations.of_last_update(live.values())
                flags[ReplicaFlag.TOLERATED] = status.incarnation < last_update
            yield _child(location.resolved, template, clique, flags)
        else:
            yield _missing(kinds.CLIQUE, name)


def _missing(kind: kinds.Kind, name: str) -> ReplicaSummary:
    blocker = Blocker(Reason.RECONCILING, f"{kind.kind} {name} is being created")
    flags = {
        ReplicaFlag.NOT_OUTDATED,
        ReplicaFlag.CURRENT,
        ReplicaFlag.NOT_DUE,
        ReplicaFlag.LAID_OUT,
    }
    return ReplicaSummary(frozenset(flags), blocker)


def _child(
    resolved: ResolvedSet,
    template: CliqueTemplate | GroupTemplate,
    child: PodClique | PodCliqueScalingGroup,
    own_flags: dict[ReplicaFlag, bool],
) -> ReplicaSummary:
    metadata, status, newest = child.metadata, child.status, resolved.revision.generation_hash
    kind = kind_of(child)
    reached = status.current_pod_clique_set_generation_hash
    # After a revert, the status may name the right generation while some pods are not from it.
    at_rest = not (is_open(status.update_progress) or surge_of(child).of_update)
    quiet = own_flags[ReplicaFlag.NOT_OUTDATED] and at_rest
    converged = quiet and reached == newest
    flags = {
        # A child that has not reported yet is not known to be healthy.
        ReplicaFlag.UNBREACHED: status.says(conditions.BREACHED, "False"),
        ReplicaFlag.TOLERATED: status.says(conditions.BREACHED, "False")
        or status.says(conditions.BREACHED, "Unknown"),
        ReplicaFlag.UPDATED: converged and own_flags[ReplicaFlag.AVAILABLE],
        ReplicaFlag.LAID_OUT: True,
        ReplicaFlag.CURRENT: quiet and reached in (newest, None),
    } | own_flags
    is_held = at_rest and not quiet and _is_held(resolved, template, child)
    flags[ReplicaFlag.NOT_DUE] = flags[ReplicaFlag.CURRENT] or is_held
    progress = status.update_progress
    child_flags = {
        ChildFlag("updated", kind): flags[ReplicaFlag.UPDATED],
        ChildFlag("outdated", kind, template.name): not quiet,
        ChildFlag("stalled"): status.says(conditions.UPDATING, "Unknown"),
        ChildFlag("failing"): progress is not None
        and progress.pod_clique_set_generation_hash == newest
        and progress.failed_at_replicas is not None,
    }

    reported = status.condition(conditions.PROGRESSING)
    caught_up = (
        converged
        and status.observed_generation == metadata.generation
        and status.incarnation >= incarnations.of(child)
        and metadata.annotations.get(labels.TEMPLATE_REPLICAS) == str(template.sizes.replicas)
    )
    blocker = None
    if (
        reported is not None
        and reported.reason in conditions.RANKS
        and reported.reason != Reason.COMPLETE
    ):
        blocker = Blocker(Reason(reported.reason), reported.message)
    elif not caught_up:
        message = f"{kind.kind} {metadata.name} is being brought up to date"
        blocker = Blocker(Reason.RECONCILING, message)
    return ReplicaSummary(
        frozenset(flag for flag, holds in flags.items() if holds),
        blocker,
        tuple(map(Failure.of, status.last_errors)),
        tuple(flag for flag, holds in child_flags.items() if holds),
    )


def _is_held(
    resolved: ResolvedSet,
    template: CliqueTemplate | GroupTemplate,
    child: PodClique | PodCliqueScalingGroup,
) -> bool:
    """Whether all of a component's outdated units are within its partition."""
    if isinstance(child, PodCliqueScalingGroup):
        outdated = child.status.outdated_replicas
    elif resolved.is_newest(template.name, child):
        outdated = child.status.replicas - child.status.updated_replicas
    else:
        return False
    progress = child.status.update_progress
    partition = resolved.rolling_update_params(template, child).partition
    is_fresh = (
        progress and progress.pod_clique_set_generation_hash == resolved.revision.generation_hash
    )
    return bool(is_fresh) and outdated <= min(partition, child.status.held_back_replicas)


def _combine(parts: list[ReplicaSummary]) -> ReplicaSummary:
    return ReplicaSummary(
        frozenset(ReplicaFlag).intersection(*(part.flags for part in parts)),
        conditions.most_pressing(part.blocker for part in parts),
        tuple(failure for part in parts for failure in part.failures),
        tuple(flag for part in parts for flag in part.child_flags),
    )
