"""A deleted set stays until its pods have left the pod resources that only Grove protects.

The garbage collector would delete those at the same time as the pods. So the set removes its
cliques and groups itself, and lets go once the pod resources have followed. Only such a set has a
finalizer, so that any other can be deleted with no operator running."""

from collections.abc import Callable, Iterable
from datetime import datetime

from grove.api import kinds, labels
from grove.api.kinds import Kind
from grove.api.meta import Object, ObjectMeta, Owner
from grove.api.podcliqueset import PodCliqueSet, PodCliqueSetStatus
from grove.plan.core import conditions
from grove.plan.core.children import owned
from grove.plan.core.conditions import Blocker, ConditionUpdate, Reason, progressing
from grove.plan.core.writes import Delete, Update, Write, finalizer_patch, finalizer_writes
from grove.plan.model.accepted import AcceptedTemplate
from grove.plan.model.environment import Environment
from grove.plan.resources.sync import CliqueOrGroup, is_orphaning, kind_of


def awaited(
    metadata: ObjectMeta,
    accepted: AcceptedTemplate | None,
    resources: Callable[[Kind], Iterable[Object]],
    environment: Environment,
) -> str | None:
    """What the set waits for if it is deleted. `resources` gives those with its labels."""
    for feature in () if is_orphaning(metadata) else environment.features:
        if feature.finalizer is None:
            continue
        # An empty cache is no proof that there are none.
        if (
            feature.kind in environment.cluster_info.unanswered
            and accepted
            and feature.is_used_by(accepted)
        ):
            return f"the API server to list {feature.kind.resource}"
        for each in (each.metadata for each in resources(feature.kind)):
            if each.controlled_by(metadata) and feature.finalizer in each.finalizers:
                return f"its pods to leave {feature.kind.kind} {each.name}"
    return None


def metadata_writes(pcs: PodCliqueSet, *, accepted: bool, would_wait: bool) -> list[Write]:
    """Keeps a live set's finalizer, and marks the set as one that has run.

    It is one write, since the finalizer is that mark on the sets of other releases.
    """
    patch = finalizer_patch(pcs.metadata, labels.SET_FINALIZER, wanted=would_wait)
    if (accepted or pcs.has_run) and labels.ACCEPTED not in pcs.metadata.annotations:
        patch["annotations"] = {labels.ACCEPTED: "true"}
    return [Update(kinds.SET, pcs.metadata, {"metadata": patch})] if patch else []


def teardown(the_set: Owner, holders: Iterable[CliqueOrGroup], *, waiting: bool) -> list[Write]:
    if not waiting:
        return finalizer_writes(the_set, labels.SET_FINALIZER)
    # Guarded, since the cache may not show yet that they were orphaned.
    children = owned(the_set.metadata, holders).values()
    return [Delete(kind_of(each), each.metadata, if_unchanged=True) for each in children]


def teardown_status(pcs: PodCliqueSet, waiting_for: str, now: datetime) -> PodCliqueSetStatus:
    condition_updates = [
        ConditionUpdate(
            conditions.AVAILABLE, False, "ReplicasUnavailable", "the set is being deleted"
        ),
        progressing([Blocker(Reason.RECONCILING, f"its deletion waits for {waiting_for}")], []),
    ]
    revised = conditions.revise(pcs.status, pcs.metadata, now, condition_updates)
    return pcs.status.model_copy(update={"conditions": revised, "available_replicas": 0})
