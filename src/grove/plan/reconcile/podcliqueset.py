"""Reconciles a PodCliqueSet: accepts its template, publishes it, and sums up its replicas."""

from collections.abc import Iterable
from dataclasses import replace
from datetime import datetime, timedelta
from functools import partial

from grove.api import kinds, labels, volumes
from grove.api.core import Pod
from grove.api.meta import Object, Owner
from grove.api.podclique import PodClique
from grove.api.podcliqueset import PodCliqueSet, PodCliqueSetStatus, Revision
from grove.api.podgang import PodGang
from grove.api.scalars import EPOCH
from grove.plan.core import incarnations
from grove.plan.core.conditions import MOVING, Failure
from grove.plan.core.keys import Replica, direct_replica_of, set_key_of
from grove.plan.core.writes import earliest
from grove.plan.model import revisions
from grove.plan.model.accepted import AcceptedTemplate
from grove.plan.model.lost_levels import lost_levels
from grove.plan.model.resolved import ResolvedSet
from grove.plan.reconcile.caches import Aggregators, LayoutCache
from grove.plan.reconcile.context import RECHECK, Context, Reconciler
from grove.plan.reconcile.effects import Apply, Event, Outcome, StartWatch, Steps, When
from grove.plan.reconcile.set_revisions import SetRevisions
from grove.plan.reconcile.triggers import (
    DEBOUNCE,
    Trigger,
    by,
    edited,
    is_loss,
    itself,
    ownership_changed,
)
from grove.plan.recovery import restore
from grove.plan.resources import CliqueOrGroup
from grove.plan.resources.deletion import awaited, metadata_writes, teardown, teardown_status
from grove.plan.status import aggregate
from grove.plan.status.aggregate import AggregateStatus, ReplicaSummary
from grove.plan.status.gang import is_troubled
from grove.plan.status.observed import has_misleading_status
from grove.plan.status.readiness import has_lasted_at, is_failing
from grove.plan.status.set import new_troubles, only_advances, set_status
from grove.plan.status.summaries import summarise_set_replica
from grove.plan.workload.scale_in import with_chosen_replicas
from grove.runtime.objects import Key, Priority, key_of
from grove.runtime.store import Change

_COUNT_INTERVAL = timedelta(seconds=5)
"""A status that only reports progress waits this long, or each pod would cost a write."""
_UNTIL_RETRIED = timedelta(seconds=15)


class SetReconciler(Reconciler[Key]):
    name = "podcliqueset"

    def __init__(self, context: Context) -> None:
        super().__init__(context)
        self._aggregators, self._layouts = Aggregators(direct_replica_of), LayoutCache(self.view)
        self._revisions = SetRevisions(context)
        self._troubled_pod_gangs_of = self.view.pod_gangs.index(_set_if_troubled)
        self._failing_pods_of = self.view.pods.index(_set_if_failing)
        self._failing_members_of = self.view.cliques.index(_set_if_in_crash_loop)
        self._moving_of = [s.index(_set_if_moving) for s in (self.view.cliques, self.view.groups)]
        self._written_at: dict[Key, datetime] = {}
        self._began: datetime | None = None
        self.sets.replicas_changed.subscribe(self._aggregators.invalidate_replicas)

    def reconcile(self, key: Key, outcome: Outcome) -> Steps[When | None]:
        # Keep the finalizer on a set that needs it, or let a deleted set go.
        if pcs := self.view.sets.get(key):
            yield from self._finalize(pcs) if pcs.metadata.terminating else self._protect(pcs)
        pcs = self.view.sets.get(key)
        if pcs is None or pcs.metadata.terminating:
            self.sets.withdraw(key)
            self._layouts.forget(key)
            self._aggregators.forget(key)
            self._written_at.pop(key, None)
            return None
        owner = Owner(kinds.SET, pcs.metadata)

        # Leave a set from a backup alone while its other objects are still being restored.
        if until := self._revisions.awaits_restore(pcs):
            yield from self.set_status(owner, pcs.status, restore.awaiting_status(pcs, self.now()))
            return until

        # Take a set over afresh if Go Grove has updated it since an earlier takeover.
        if obsolete := self._revisions.obsolete(pcs):
            deleted: Outcome = yield Apply(owner, obsolete)
            if not deleted.complete:
                return None

        # Validate the template, and store a valid one as the newest revision.
        errors, recorded = yield from self._revisions.accept(pcs)
        if outcome.stale or outcome.unfinished:
            return None

        # Publish the last accepted template. That wakes the reconciles which build the replicas.
        history = revisions.history_of(pcs.metadata, self.view.revisions_of[key])
        resolved = self._resolve(pcs, history, recorded=recorded) if history else None
        if resolved:
            for kind in volumes.MODELS if resolved.has_volume_claims else ():
                yield StartWatch(kind)
            upkeep = self._revisions.upkeep(pcs, resolved, history)
            if self.sets.publish(key, resolved):
                self._aggregators.forget(key)
            yield Apply(owner, upkeep)

        # Sum up the replicas.
        recalled, recall_ends = self._earlier_failures(pcs)
        status = set_status(
            pcs,
            (resolved, self._aggregate(key, resolved)) if resolved else None,
            errors,
            [*outcome.failures, *(self.context.set_errors.of(key) or recalled)],
            self._troubled_pod_gangs_of[key],
            list(
                filter(None, (c.status.condition(MOVING) for i in self._moving_of for c in i[key]))
            ),
            self.view.environment,
            self.now(),
            observed=recorded and not (resolved and self._awaits_components(pcs, resolved)),
            failing=[*self._failing_pods_of[key], *self._failing_members_of[key]],
        )
        status, requeue_at = self._with_safe_selector(pcs, status)
        count_at = self._written_at.get(key, EPOCH) + _COUNT_INTERVAL
        in_backlog = self.backpressure.is_busy
        if self.now() < count_at and only_advances(pcs.status, status, in_backlog=in_backlog):
            return earliest((requeue_at, count_at))
        if (yield from self.set_status(owner, pcs.status, status)):
            self._written_at[key] = self.now()
            for trouble in new_troubles(pcs.status, status):
                yield Event(owner, trouble.reason, trouble.message)
            if resolved and (stored := self.view.sets.get(key)):
                # A replica is updated only once the status names it, so a restart picks the same.
                self.sets.publish(key, resolved.with_status(stored.status))
            if status.settled_generation_hash != pcs.status.settled_generation_hash:
                return DEBOUNCE  # The revision that was the settled one may be pruned now.
        return earliest((requeue_at, has_lasted_at(status, self.now()), recall_ends))

    def triggers(self) -> list[Trigger[Key]]:
        view, debounce, low = self.view, self.backpressure.debounce, Priority.LOW
        protected = [view.stores[f.kind] for f in view.environment.features if f.finalizer]
        return [
            Trigger("set", view.sets, by(key_of), self.changed_externally),
            Trigger("lost pod", view.pods, self._unpublished_with_loss, priority=Priority.HIGH),
            Trigger("revision", view.revisions, by(set_key_of)),
            Trigger("clique", view.cliques, self._aggregators.invalidate, delay=debounce),
            Trigger("group", view.groups, self._aggregators.invalidate, delay=debounce),
            *(
                Trigger("orphan", store, by(_set_if_orphaned), ownership_changed, delay=DEBOUNCE)
                for store in (view.groups, view.cliques, view.pods)
            ),
            Trigger("unused template", view.pods, self._with_unused_template, delay=DEBOUNCE),
            Trigger("first status", view.cliques, self._with_recorded_good, delay=DEBOUNCE),
            Trigger("troubled gang", view.pod_gangs, by(_set_if_troubled), delay=DEBOUNCE),
            Trigger("failing pod", view.pods, by(_set_if_failing), delay=debounce),
            Trigger("child error", self.context.set_errors.changed, itself, delay=DEBOUNCE),
            *(Trigger("resource", s, by(set_key_of), edited, delay=DEBOUNCE) for s in protected),
            Trigger("cluster", view.cluster_changed, self._all, priority=low, delay=DEBOUNCE),
        ]

    def initial_keys(self) -> list[Key]:
        """The sets that go first, since a repair waits until its set is published."""
        cliques = filter(self.sets.awaits_repair, self.view.cliques)
        return list(filter(None, map(set_key_of, cliques)))

    def set_of(self, key: Key) -> Key:
        return key

    def _all(self, _: None) -> Iterable[Key]:
        return map(key_of, self.view.sets)

    def _unpublished_with_loss(self, change: Change[Pod]) -> list[Key]:
        key = set_key_of(change.objects[0]) if is_loss(change) else None
        return [key] if key and self.sets.get(key) is None else []

    def _with_unused_template(self, change: Change[Pod]) -> list[Key | None]:
        """A revision past the history limit is kept only until the last of its pods is gone."""
        if change.old is None or change.new is not None:
            return []
        key = set_key_of(change.old)
        return [] if (key, change.old.template_hash) in self.view.pods_by_template else [key]

    def _with_recorded_good(self, change: Change[PodClique]) -> list[Key | None]:
        """The record of last good revisions changes only once every clique has a status."""
        if change.old is None or change.old.status.observed_generation:
            return []
        key = set_key_of(change.old)
        resolved = self.sets.get(key) if key else None
        return [key] if resolved and resolved.recorded_good else []

    # Deletion.

    def _protect(self, pcs: PodCliqueSet) -> Steps[None]:
        accepted = self.context.accepted(pcs.metadata)
        would_wait = self._deletion_awaits(pcs, accepted) is not None
        writes = metadata_writes(pcs, accepted=accepted is not None, would_wait=would_wait)
        yield Apply(Owner(kinds.SET, pcs.metadata), writes)

    def _finalize(self, pcs: PodCliqueSet) -> Steps[None]:
        owner = Owner(kinds.SET, pcs.metadata)
        awaited = self._deletion_awaits(pcs, self.context.accepted(pcs.metadata))
        children = (c for c in self.view.children_of(pcs.metadata) if isinstance(c, CliqueOrGroup))
        yield Apply(owner, teardown(owner, children, waiting=bool(awaited)))
        if awaited:
            status = teardown_status(pcs, awaited, self.now())
            yield from self.set_status(owner, pcs.status, status)

    def _deletion_awaits(self, pcs: PodCliqueSet, accepted: AcceptedTemplate | None) -> str | None:
        view, key = self.view, key_of(pcs)
        indexes = (view.groups_of, view.cliques_of, view.orphaned_pods_by_set)
        parts = (obj for index in indexes for obj in index[key]) if pcs.metadata.terminating else ()
        return awaited(
            pcs.metadata,
            accepted,
            lambda kind: view.resources_of[kind][key],
            view.environment,
            has_orphans=any(map(_set_if_orphaned, parts)),
        )

    # Publishing.

    def _resolve(
        self, pcs: PodCliqueSet, history: list[Revision], *, recorded: bool
    ) -> ResolvedSet:
        """Builds the `ResolvedSet`, and infers from the objects what a restored status lacks."""
        view, key = self.view, key_of(pcs)
        if not (pcs.status.observed_generation or pcs.status.replicas):
            # A set that is scaled past the limit, or has no `replicas`, keeps the size it had.
            size = len(view.indices_in_set(key))
            status = pcs.status.model_copy(update={"replicas": size})
            is_sized = "replicas" in pcs.spec.model_fields_set
            spec = pcs.spec if is_sized else pcs.spec.model_copy(update={"replicas": size})
            pcs = pcs.model_copy(update={"spec": spec, "status": status})
        data = (revision.data for revision in history)
        features, budget = view.environment.features, view.environment.disruption.default_budget
        resolved = ResolvedSet.of(pcs, *data, features=features, default_budget=budget)
        lost = lost_levels(resolved.template, view.environment)
        good = restore.recorded_good(history[0])
        resolved = replace(resolved, recorded_good=good, lost_levels=lost)
        if not recorded:  # The template that it would roll out is no longer the wanted one.
            resolved = replace(resolved, paused=True)
        if resolved.settled_hash is None and resolved.earlier:
            cliques, pods_of = view.cliques_of[key], view.pods_and_orphans_of
            settled = restore.settled_hash(resolved, history[0], cliques, pods_of)
            resolved = replace(resolved, settled_hash=settled)
        resolved = self._layouts.with_layouts(resolved)
        published = self.sets.get(key)
        return with_chosen_replicas(
            resolved,
            published.indices if published else None,
            lambda: [*view.groups_of[key], *view.cliques_of[key]],
            partial(view.replica_at, resolved),
        )

    # Status.

    def _earlier_failures(self, pcs: PodCliqueSet) -> tuple[list[Failure], datetime | None]:
        """The last operator's failed writes, and until when they stand without being repeated."""
        self._began = began = self._began or self.now()
        earlier = [Failure.of(e) for e in pcs.status.last_errors if e.observed_at < began]
        until = began + _UNTIL_RETRIED
        return (earlier, until) if earlier and self.now() < until else ([], None)

    def _awaits_components(self, pcs: PodCliqueSet, resolved: ResolvedSet) -> bool:
        """Only the first replica counts: Dynamo has no other, and thousands would take minutes."""
        is_edited = pcs.status.observed_generation not in (None, 0, pcs.metadata.generation)
        if not (is_edited and resolved.earlier and resolved.replicas):
            return False
        return has_misleading_status(self.view.replica_at(resolved, resolved.indices.lowest))

    def _aggregate(self, key: Key, resolved: ResolvedSet) -> AggregateStatus:
        def summarise(index: int) -> ReplicaSummary:
            replica = Replica(*key, index)
            cliques, groups = self.view.standalone_cliques_in[replica], self.view.groups_in[replica]
            return summarise_set_replica(resolved, index, cliques, groups)

        existing = partial(self.view.indices_in_set, key)
        return self._aggregators.aggregate(key, resolved.indices, existing, summarise)

    def _with_safe_selector(
        self, pcs: PodCliqueSet, status: PodCliqueSetStatus
    ) -> tuple[PodCliqueSetStatus, datetime | None]:
        """Keeps the old selector of the scale subresource until adopted pods match the new one."""
        old, new = pcs.status.hpa_pod_selector, status.hpa_pod_selector
        pods = self.view.pods_under(self.view.cliques_of, key_of(pcs))
        label = labels.REPRESENTS_SET_REPLICA
        if aggregate.would_miss_replicas(old, new, label, pods, status.available_replicas):
            return status.model_copy(update={"hpa_pod_selector": old}), self.now() + RECHECK
        return status, None


def _set_if_orphaned(part: Object) -> Key | None:
    return None if part.metadata.controller or part.metadata.terminating else set_key_of(part)


def _set_if_failing(pod: Pod) -> Key | None:
    return set_key_of(pod) if is_failing(pod) else None


def _set_if_in_crash_loop(member: PodClique) -> Key | None:
    return set_key_of(member) if incarnations.describe_crash_loop([member]) else None


def _set_if_moving(component: CliqueOrGroup) -> Key | None:
    return set_key_of(component) if component.status.says(MOVING) else None


def _set_if_troubled(pod_gang: PodGang) -> Key | None:
    return set_key_of(pod_gang) if is_troubled(pod_gang) else None
