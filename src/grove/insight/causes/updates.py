"""Finds what an update waits for."""

from collections.abc import Iterator, Sequence
from datetime import datetime

from grove.api.core import Pod
from grove.api.podgang import HoldReason
from grove.insight.causes.cause import Advice, Cause, Why, short_duration, usage_advice
from grove.insight.snapshot import Snapshot
from grove.insight.tally import Tally, tally_of
from grove.plan.core.conditions import PROGRESSING, UPDATING, Reason, count
from grove.plan.core.keys import gang_key_of
from grove.plan.core.layouts import Role, components_of
from grove.plan.model.resolved import ResolvedSet
from grove.plan.rollout.components import Component
from grove.plan.rollout.repairs import RestOfSet, components_with_repairs, has_lost_nodes
from grove.plan.rollout.steps import unbegun
from grove.plan.rollout.units import Unit
from grove.plan.status.gang import hold_of


def of_update(
    snapshot: Snapshot, resolved: ResolvedSet, now: datetime, selected: Sequence[Pod] | None
) -> Iterator[Cause]:
    """`selected` are the pods of the part that was asked about, if any was."""
    name, update = snapshot.name, f"The update to revision {snapshot.history[0].revision}"
    outdated = list(snapshot.outdated_pods())
    uids = {pod.metadata.uid for pod in selected or ()}
    theirs = [pod for pod in outdated if pod.metadata.uid in uids]
    if selected and not theirs and all(pod.ready for pod in selected):
        return
    behind = sum(n in resolved.indices for n in resolved.layouts.behind) if resolved.layouts else 0
    left = f"{count(len(outdated), 'pod')} still on an earlier one"
    if behind and not outdated:
        left = f"{count(behind, 'set replica')} still on the layout of an earlier one"
    reported, number = snapshot.pcs.status.condition(PROGRESSING), resolved.updating_replica
    if resolved.paused:
        resume = [Advice("To go on:", ("grove", "rollout", "resume", name))]
        sentence = f"{update} is paused, with {left}"
        if not (outdated or behind):
            sentence = "Updates are paused, so the next edit will replace no pod"
        yield Cause(Why.ROLLOUT_PAUSED, sentence, resume, latent=not (outdated or behind))
    elif reported and reported.reason == Reason.TRIAL_FAILED:
        sentence = f"{update} has stalled, with {left}: {reported.message}"
        yield Cause(Why.ROLLOUT_STALLED, sentence, [_undo(name)])
    elif number is not None and resolved.takes_layout(number):
        yield from _under_way(
            snapshot,
            resolved.at(number),
            _components(snapshot, resolved, number, now),
            update,
            left,
        )
    elif outdated and not resolved.rolls:
        delete = ("kubectl", "delete", "pod", (theirs or outdated)[0].metadata.name)
        sentence = f"{update} waits for you, since the strategy is OnDelete, with {left}"
        yield Cause(Why.OUTDATED_PODS, sentence, [Advice("Delete each, as in:", delete)])
    elif outdated or behind:
        yield from _partitions(tally_of(snapshot, resolved), update, left)


def _under_way(
    snapshot: Snapshot, resolved: ResolvedSet, found: Sequence[Component], update: str, left: str
) -> Iterator[Cause]:
    name, waits = snapshot.name, list(_waits(snapshot, resolved, found))
    if stall := next(filter(None, (_stall(name, c) for c in found)), None):
        yield stall._replace(sentence=f"{update} has stalled, with {left}: {stall.sentence}")
    elif not waits:
        follow = Advice("Follow it:", ("grove", "rollout", "status", name))
        yield Cause(Why.UPDATING, f"{update} is under way, with {left}", [follow])
    yield from (cause._replace(sentence=f"{update} {cause.sentence}") for cause in waits)


def _components(
    snapshot: Snapshot, resolved: ResolvedSet, number: int, now: datetime
) -> list[Component]:
    """As the rollout sees them."""
    short = list(filter(has_lost_nodes, snapshot.own_cliques.values()))
    rest = RestOfSet.of(short, snapshot.pod_gangs)
    set_replica = snapshot.set_replica(resolved, number)
    return components_with_repairs(set_replica, rest, {}, now)


def _waits(
    snapshot: Snapshot, resolved: ResolvedSet, found: Sequence[Component]
) -> Iterator[Cause]:
    """Each sentence goes on from the update as its subject."""
    for c in found:
        if extra := next((u for u in c.extras if not u.scheduled and c.lacks_room_since(u)), None):
            yield _for_room(snapshot, c, extra)
        elif not c.may_add and unbegun(c) and len(c.extras) < c.params.max_surge:
            yield _for_drain(c) if c.drain_substitutes else _for_repair(c)
    staying = [c for c in found if not resolved.is_retiring(c.template)]
    if resolved.replaces_all:
        yield from _for_roles(staying)
    for c in found:
        if resolved.is_retiring(c.template):
            yield from _for_added(resolved, c, staying)


def _for_room(snapshot: Snapshot, c: Component, extra: Unit) -> Cause:
    name, unit = c.template.name, f"an extra {c.noun} of {c.template.name}"
    sentence = f"waits for room for {unit}, and takes nothing down since maxUnavailable is 0"
    text = f"It goes on with more room, or with a rollingUpdate.maxUnavailable above 0 for {name}."
    if c.params.max_unavailable or any(other.scheduled for other in c.successors):
        rest = "within maxUnavailable" if c.params.max_unavailable else "with those that have nodes"
        sentence = f"has no room for {unit}, and goes on {rest}"
        text = "More room would let it use all of maxSurge."
    sentence += f": {lack}" if (lack := next(_lacks(snapshot, c, extra), None)) else ""
    advice = [Advice(text), usage_advice(snapshot.name)]
    return Cause(Why.UPDATE_LACKS_ROOM, sentence, advice, dedup_key=name)


def _lacks(snapshot: Snapshot, c: Component, extra: Unit) -> Iterator[str]:
    """What Grove, the scheduler or the API server has said of an extra unit."""
    for clique in (snapshot.own_cliques[name] for name in extra.cliques):
        key = gang_key_of(clique)
        for pod_gang in snapshot.pod_gangs_at[key] if key else ():
            if pod_gang.status.shortfall:
                yield pod_gang.status.shortfall.message
            if quota := hold_of(pod_gang, HoldReason.QUOTA):
                yield quota.message
        for pod in snapshot.pods_of(clique):
            if pod.unschedulable and (Role.of(c.template).is_group or pod.index == extra.index):
                yield from (x.message for x in pod.status.conditions if x.type == "PodScheduled")
        yield from (error.description for error in clique.status.last_errors)


def _for_repair(c: Component) -> Cause:
    sentence = (
        f"adds no extra {c.noun} to {c.template.name} while a repair waits for room: a pod or a "
        "group replica of the set has lost its nodes, and comes first"
    )
    advice = [Advice("It goes on by itself once that has nodes again.")]
    return Cause(Why.UPDATE_WAITS_FOR_REPAIR, sentence, advice, dedup_key=c.template.name)


def _for_drain(c: Component) -> Cause:
    sentence = f"adds no extra {c.noun} to {c.template.name} while a drain needs room for one"
    advice = [Advice("It goes on by itself once the drain's substitute has nodes.")]
    return Cause(Why.UPDATE_WAITS_FOR_DRAIN, sentence, advice, dedup_key=c.template.name)


def _for_roles(staying: Sequence[Component]) -> Iterator[Cause]:
    starting = [c for c in staying if c.new_available < len(c.updated) + len(c.extras)]
    names = [c.template.name for c in starting]
    ahead = [c.template.name for c in staying if c.due and c.template.name not in names]
    if names and ahead:
        sentence = (
            f"keeps {', '.join(ahead)} waiting until the new pods of {', '.join(names)} are "
            "available, since updateScope is AllComponents"
        )
        advice = [Advice("It goes on by itself then.")]
        yield Cause(Why.UPDATE_WAITS_FOR_COMPONENTS, sentence, advice, dedup_key="roles")


def _for_added(
    resolved: ResolvedSet, retiring: Component, staying: Sequence[Component]
) -> Iterator[Cause]:
    before = components_of(resolved.layout.source_of(retiring.template).template)
    added = (c for c in staying if Role.of(c.template) not in before)
    if starting := [
        c.template.name for c in added if c.updated_available < len(c.units) + c.absent
    ]:
        name = retiring.template.name
        sentence = f"removes {name} only once what it has added is available: {', '.join(starting)}"
        advice = [Advice(f"{name} serves until then, and goes by itself.")]
        yield Cause(Why.UPDATE_WAITS_FOR_COMPONENTS, sentence, advice, dedup_key=name)


def _partitions(tally: Tally, update: str, left: str) -> Iterator[Cause]:
    if tally.below_partition or tally.layouts_below_partition:
        advice = [Advice("Lower spec.updateStrategy.partition to go on.")]
        yield Cause(Why.OUTDATED_PODS, f"{update} ends at its partition, with {left}", advice)
    if tally.held:
        names = ", ".join(role.name for role in tally.held)
        advice = [Advice(f"Lower rollingUpdate.partition of {names} to go on.")]
        sentence = f"{update} ends at a canary: {'; '.join(tally.held_by_components())}"
        yield Cause(Why.OUTDATED_PODS, sentence, advice, dedup_key="components")


def _stall(set_name: str, component: Component) -> Cause | None:
    name, progress = component.template.name, component.status.update_progress
    if not component.opened:
        return None
    new = (*component.updated, *component.successors)
    if component.status.says(UPDATING, "Unknown") and progress and progress.last_progressed_at:
        idle = short_duration(component.now - progress.last_progressed_at)
        text = f"{name} has made no progress for {idle}, which is past its progressDeadline"
    elif any(unit.in_trouble and unit.scheduled for unit in new):
        text = f"the new pods of {name} do not come up"
    else:
        return None
    return Cause(Why.ROLLOUT_STALLED, text, [_undo(set_name)])


def _undo(set_name: str) -> Advice:
    return Advice("To go back:", ("grove", "rollout", "undo", set_name))
