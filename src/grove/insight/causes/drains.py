"""Finds what the units wait for that move off their nodes, and so what a drain waits for."""

from collections.abc import Iterator, Sequence

from grove.api import labels
from grove.api.podclique import PodClique
from grove.api.scalinggroup import PodCliqueScalingGroup
from grove.insight.causes.cause import Advice, Cause, Why, capitalised, usage_advice
from grove.insight.snapshot import Snapshot
from grove.insight.units import moving_units
from grove.plan.core.conditions import MOVING, MoveReason
from grove.plan.core.disruptions import disruptions_of
from grove.plan.core.surge import MoveCause

_REASONS: dict[str, tuple[Why, str]] = {
    MoveReason.EXCEEDS_BUDGET: (
        Why.MOVE_EXCEEDS_BUDGET,
        "When those pods may stop, put that budget in the set's template, or delete them all.",
    ),
    MoveReason.SUBSTITUTE_FAILING: (
        Why.SUBSTITUTE_FAILING,
        "Cure what keeps the substitute from starting. The move then goes on by itself.",
    ),
    MoveReason.WAITING_FOR_ROOM: (
        Why.MOVE_LACKS_ROOM,
        "Make room for the substitute on other nodes: add or uncordon some, or free what others "
        "have. The move then goes on by itself.",
    ),
    MoveReason.WAITING_FOR_REPAIR: (
        Why.MOVE_WAITS_FOR_REPAIR,
        "The move goes on by itself once those have nodes again.",
    ),
    MoveReason.WAITING_FOR_BUDGET: (Why.MOVING, "Wait, or delete its pods to recreate it now."),
}
_STARTING = Why.MOVING, "Wait: the move ends once the substitute serves."


def of_moves(snapshot: Snapshot) -> Iterator[Cause]:
    moving = list(moving_units(snapshot))
    for component in snapshot.components:
        if (condition := component.status.condition(MOVING)) is None:
            continue
        why, cure = _REASONS.get(condition.reason, _STARTING)
        causes = [cause for each, cause in moving if each.component is component]
        advice = [Advice(cure)] + [usage_advice(snapshot.name)] * (why is Why.MOVE_LACKS_ROOM)
        if why is not Why.MOVING:
            advice += _ways_out(snapshot, component, causes)
        sentence = capitalised(condition.message)
        if MoveCause.EVICTION in causes:
            sentence = f"A drain waits: {condition.message}"
        name = component.metadata.name
        cliques = [
            own
            for own, clique in snapshot.own_cliques.items()
            if name in (own, clique.metadata.labels.get(labels.GROUP))
        ]
        yield Cause(why, sentence, advice, cliques, dedup_key=name)


def _ways_out(
    snapshot: Snapshot, component: PodClique | PodCliqueScalingGroup, causes: Sequence[MoveCause]
) -> Iterator[Advice]:
    """Says how to end a blocked move without its substitute."""
    refused = disruptions_of(component).refused.values()
    if nodes := sorted({node for refusal in refused for node in refusal.nodes}):
        yield Advice(
            "To let the drain go on with less in service, raise disruptionBudget.maxUnavailable "
            "in the set's template. Only 100% gives up the last unit that serves."
        )
        yield Advice("To call the drain off, stop it, and run:", ("kubectl", "uncordon", *nodes))
    if MoveCause.REQUEST in causes:
        command = ("kubectl", "annotate", f"pcs/{snapshot.name}", f"{labels.MOVE}-")
        yield Advice("To call off every move that users have asked of this set:", command)
