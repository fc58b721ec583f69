"""Pods that Grove is about to replace, or would like to: recreations and updates."""

from collections.abc import Iterator, Sequence
from datetime import datetime

from grove.api import names
from grove.api.core import Pod
from grove.insight.causes.cause import Advice, Cause, Why, span
from grove.insight.snapshot import Snapshot, replica_number
from grove.plan.blueprint import Blueprint
from grove.plan.recovery.termination import regressed_since, verdicts_on
from grove.plan.rollout import is_running
from grove.plan.rollout.components import Component, components
from grove.plan.status.conditions import UPDATING, count
from grove.plan.status.gang import is_partly_placed


def of_countdowns(snapshot: Snapshot, blueprint: Blueprint, now: datetime) -> Iterator[Cause]:
    """The soonest comes first."""
    split = [key for key, gangs in snapshot.gangs_at.items() if any(map(is_partly_placed, gangs))]
    regressed = [c for c in snapshot.own_cliques.values() if regressed_since(c.status)]
    numbers = {*map(replica_number, regressed), *(key.set_replica.number for key in split)}
    verdicts = []
    for number in sorted(each for each in numbers if each is not None):
        keys = (key for key in split if key.set_replica.number == number)
        lineups = [(each, snapshot.gangs_at[k]) for k in keys if (each := snapshot.lineup(k))]
        here = [clique for clique in snapshot.cliques_in[number] if regressed_since(clique.status)]
        found = verdicts_on(snapshot.inventory(blueprint, number), here, lineups, now)
        verdicts += [(verdict, number) for verdict in found]
    advice = [Advice("Cure the cause before then, or raise spec.template.terminationDelay.")]
    for verdict, number in sorted(verdicts, key=lambda entry: entry[0].due):
        subject = f"set replica {names.replica(blueprint.name, number)}"
        cliques = [clique.metadata.name for clique in snapshot.cliques_in[number]]
        if place := verdict.group_replica:
            subject = f"replica {place.group_replica} of {place.group_name}"
            cliques = [place.clique_name(each.name) for each in place.templates]
        when = f"In {span(verdict.due - now)}, at {verdict.due:%Y-%m-%d %H:%M:%S} UTC,"
        sentence = f"{when} Grove recreates all pods of {subject}, because {verdict.cause}"
        yield Cause(Why.TERMINATION_COUNTDOWN, sentence, advice, cliques, noun="replica")


def of_update(
    snapshot: Snapshot, blueprint: Blueprint, now: datetime, asked: Sequence[Pod] | None
) -> Iterator[Cause]:
    """`asked` are the pods of the part that was asked about, if any was."""
    name, update = snapshot.name, f"The update to revision {snapshot.history[0].revision}"
    outdated = list(snapshot.outdated_pods())
    uids = {pod.metadata.uid for pod in asked or ()}
    theirs = [pod for pod in outdated if pod.metadata.uid in uids]
    if asked and not theirs and all(pod.ready for pod in asked):
        return
    left = f"{count(len(outdated), 'pod')} still on an earlier one"
    follow = Advice("Follow it:", ("grove", "rollout", "status", name))
    if blueprint.paused:
        resume = [Advice("To go on:", ("grove", "rollout", "resume", name))]
        sentence = f"{update} is paused, with {left}"
        if not outdated:
            sentence = "Updates are paused, so the next edit will replace no pod"
        yield Cause(Why.ROLLOUT_PAUSED, sentence, resume, latent=not outdated)
    elif blueprint.turn is not None and is_running(blueprint, blueprint.turn):
        inventory = snapshot.inventory(blueprint, blueprint.turn)
        stalls = filter(None, (_stall(name, each, now) for each in components(inventory, {}, now)))
        if stall := next(stalls, None):
            yield stall._replace(sentence=f"{update} has stalled, with {left}: {stall.sentence}")
        else:
            yield Cause(Why.UPDATING, f"{update} is under way, with {left}", [follow])
    elif outdated and not blueprint.rolls:
        delete = ("kubectl", "delete", "pod", (theirs or outdated)[0].metadata.name)
        sentence = f"{update} waits for you, since the strategy is OnDelete, with {left}"
        yield Cause(Why.OUTDATED_PODS, sentence, [Advice("Delete each, as in:", delete)])
    elif outdated and blueprint.partition:
        advice = [Advice("Lower spec.updateStrategy.partition to go on.")]
        yield Cause(Why.OUTDATED_PODS, f"{update} ends at its partition, with {left}", advice)


def _stall(set_name: str, component: Component, now: datetime) -> Cause | None:
    name, progress = component.template.name, component.status.update_progress
    advice = [Advice("To go back:", ("grove", "rollout", "undo", set_name))]
    unplaced = sum(unit.never_placed for unit in component.units)
    if not component.opened:
        return None
    if unplaced >= component.pace.max_unavailable and component.still_serving:
        text = (
            f"{name} has {count(unplaced, component.noun)} without nodes, which uses up its budget"
        )
        advice.insert(0, Advice("Scale it in, or raise its rollingUpdate.maxUnavailable."))
    elif component.status.says(UPDATING, "Unknown") and progress and progress.last_progressed_at:
        idle = span(now - progress.last_progressed_at)
        text = f"{name} has made no progress for {idle}, which is past its progressDeadline"
    elif any(unit.in_trouble and unit.scheduled for unit in component.updated):
        text = f"the new pods of {name} do not come up"
    else:
        return None
    return Cause(Why.ROLLOUT_STALLED, text, advice)
