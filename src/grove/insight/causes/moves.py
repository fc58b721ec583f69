"""Advises on a pod that finds no node in the topology domain of its peers."""

from grove.api import labels
from grove.api.podclique import PodClique
from grove.insight.causes.cause import Advice, usage_advice
from grove.insight.snapshot import Snapshot
from grove.plan.core.keys import gang_key_of
from grove.plan.recovery import moves


def move_advice(snapshot: Snapshot, clique: PodClique) -> list[Advice]:
    """Says whether Grove will move the clique. Empty if no earlier placement ties it down."""
    key = gang_key_of(clique)
    gang = snapshot.gang(key) if key else None
    member = gang.members.get(clique.metadata.name) if gang else None
    if member is None or not member.established:
        return []
    location, resolved = member.location, member.location.resolved
    around = (member.template, location.group, resolved.template)
    levels = [
        p and p.topology_constraint and p.topology_constraint.domains.required for p in around
    ]
    move = moves.of_member(snapshot.set_replica(resolved, location.replica), member)
    if move is None or not (level := next(filter(None, levels), None)):
        return []

    there = f"Free room in the {level} of its other pods, or bring back a node there"
    look = usage_advice(snapshot.name)
    if member.bound_pods >= member.quorum:
        return [Advice(f"{there}. {member.name} has its minimum, so Grove does not move it."), look]
    if not any(levels[:2]):
        when = f"once nothing of it serves and it fits into another {level}"
        return [Advice(f"{there}. Grove moves the whole set replica {when}."), look]
    if not move.bound_pods:
        return []
    if move.keeps_templates:
        within = f" of its {levels[2]}" if levels[2] not in (None, level) else ""
        text = f"Grove moves {move.subject} as soon as all of it fits into another {level}{within}"
        manual = "Grove counts no DRA devices, volumes or pod affinity. To move it regardless:"
    else:
        text = f"Grove does not move {move.subject}, since its pods would get another template"
        manual = "To move it regardless:"
    own = location.group_labels if location.group else {labels.CLIQUE: member.name}
    delete = Advice(manual, ("kubectl", "delete", "pods", "-l", labels.selector(own)))
    return [Advice(f"{there}. {text}."), look, delete]
