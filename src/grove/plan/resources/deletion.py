"""The finalizer of a set, and the deletion of a set whose pod resources must outlast its pods."""

from collections.abc import Callable, Iterable
from datetime import datetime

from grove.api import kinds, labels
from grove.api.kinds import Kind
from grove.api.meta import Object, ObjectMeta, Owner
from grove.api.podcliqueset import PodCliqueSet, PodCliqueSetStatus
from grove.plan.core import conditions
from grove.plan.core.children import owned
from grove.plan.core.conditions import Blocker, ConditionUpdate, Reason, progressing
from grove.plan.core.keys import kind_of
from grove.plan.core.writes import (
    Delete,
    Update,
    Write,
    finalizer_patch,
    finalizer_writes,
)
from grove.plan.model.accepted import AcceptedTemplate
from grove.plan.model.environment import Environment
from grove.plan.resources import CliqueOrGroup, is_orphaning


def awaited(
    metadata: ObjectMeta,
    accepted: AcceptedTemplate | None,
    resources: Callable[[Kind], Iterable[Object]],
    environment: Environment,
    *,
    has_orphans: bool = False,
) -> str | None:
    """What a set's deletion must wait for, if anything. `resources` lists those with its labels.

    A resource loses its controller in a foreground deletion, and in one that orphans. After the
    latter the set `has_orphans`, whose pods are never going to leave.
    """
    for feature in () if is_orphaning(metadata) else environment.features:
        if feature.finalizer is None:
            continue
        # An empty cache is no proof that there are none.
        unanswered = feature.kind in environment.cluster_info.unanswered
        if unanswered and accepted and feature.is_used_by(accepted):
            return f"the API server to list {feature.kind.resource}"
        for live in (resource.metadata for resource in resources(feature.kind)):
            is_let_go = metadata.terminating and not (live.controller or has_orphans)
            if (is_let_go or live.controlled_by(metadata)) and feature.finalizer in live.finalizers:
                return f"its pods to leave {feature.kind.kind} {live.name}"
    return None


def metadata_writes(pcs: PodCliqueSet, *, accepted: bool, would_wait: bool) -> list[Write]:
    """Adds or removes a live set's finalizer, and annotates the set as one that has run.

    Both are one write, because on the sets of other releases the finalizer shows that they ran.
    """
    patch = finalizer_patch(pcs.metadata, labels.SET_FINALIZER, wanted=would_wait)
    if (accepted or pcs.has_run) and labels.ACCEPTED not in pcs.metadata.annotations:
        patch["annotations"] = {labels.ACCEPTED: "true"}
    return [Update(kinds.SET, pcs.metadata, {"metadata": patch})] if patch else []


def teardown(owner: Owner, labelled: Iterable[CliqueOrGroup], *, waiting: bool) -> list[Write]:
    """Deletes a terminating set's cliques and groups, and its finalizer once it waits for nothing.

    The garbage collector would delete pod resources at the same time as the pods that use them.
    Only a set whose resources need this has a finalizer, so others are deleted with no operator.
    """
    if not waiting:
        return finalizer_writes(owner, labels.SET_FINALIZER)
    # The precondition matters because the cache may not show yet that a child was orphaned.
    children = owned(owner.metadata, labelled).values()
    return [Delete(kind_of(child), child.metadata, if_unchanged=True) for child in children]


def teardown_status(pcs: PodCliqueSet, waiting_for: str, now: datetime) -> PodCliqueSetStatus:
    message = "the set is being deleted"
    unavailable = ConditionUpdate(conditions.AVAILABLE, False, "ReplicasUnavailable", message)
    blocker = Blocker(Reason.RECONCILING, f"its deletion waits for {waiting_for}")
    unready = ConditionUpdate(conditions.READY, False, "Terminating", message)
    updates = [unavailable, progressing([blocker], []), unready]
    ended = (*conditions.ONLY_WHILE_FOUND, *conditions.ONLY_WHILE_UNREADY)
    revised = conditions.revise(pcs.status, pcs.metadata, now, updates, ended)
    counts = {"available_replicas": 0, "serving_units": 0, "serving": None}
    return pcs.status.model_copy(update={"conditions": revised, **counts})
