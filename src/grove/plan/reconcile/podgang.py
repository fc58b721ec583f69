"""Reconciles a gang: writes its PodGang and its scheduler's objects, then releases its pods.

A gang whose cliques name different schedulers has one subgang, and one PodGang, for each of them.
"""

from collections.abc import Iterable, Iterator, Sequence
from datetime import datetime

from grove.api import kinds, labels
from grove.api.core import Pod, Stateful
from grove.api.meta import Object, Owner
from grove.api.podclique import PodClique
from grove.api.podgang import PodGang
from grove.api.scalinggroup import PodCliqueScalingGroup
from grove.plan.core.conditions import Failure
from grove.plan.core.keys import (
    GangKey,
    Replica,
    direct_replica_of,
    gang_key_of,
    group_replica_of,
    labelled_pod_gang,
    pod_gang_key_of,
    set_replica_of,
)
from grove.plan.core.writes import earliest
from grove.plan.gang import routing
from grove.plan.gang.holds import Hold
from grove.plan.gang.podgangs import BackendResult, gang_writes, sync_backends
from grove.plan.gang.release import release
from grove.plan.model.gang import Gang
from grove.plan.model.resolved import ResolvedSet
from grove.plan.model.sizes import group_indices, may_differ_in_gangs, may_differ_in_indices
from grove.plan.placement.place import PlacementResult
from grove.plan.reconcile.context import RECHECK, Context, Reconciler
from grove.plan.reconcile.effects import Apply, Event, List, Outcome, Steps, When
from grove.plan.reconcile.gang_holds import GangHolds
from grove.plan.reconcile.placement import PlacementReconciler
from grove.plan.reconcile.queueing import Queueing
from grove.plan.reconcile.set_domains import SetDomains
from grove.plan.reconcile.triggers import (
    DEBOUNCE,
    Trigger,
    builtin_edited,
    by,
    edited,
    itself,
    ownership_changed,
    pod_changed,
    repairs,
)
from grove.plan.reconcile.volumes import VolumeTriggers, keep_to_volumes
from grove.plan.status.gang import gang_status, is_coming_up
from grove.plan.workload import startup
from grove.runtime.objects import Priority, key_of
from grove.runtime.store import Change


class GangReconciler(Reconciler[GangKey]):
    name = "podgang"
    strict_deadlines = True  # Holds and placement attempts must end on time.

    def __init__(self, context: Context, placement: PlacementReconciler) -> None:
        super().__init__(context)
        self._placement = placement
        self._uncertain: set[GangKey] = set()  # Gangs with a release that went unanswered.
        self._holds, self._queueing = GangHolds(context), Queueing(context)
        self._domains = SetDomains(context)
        self._waiting_in = self.view.pods.index(_replica_if_waiting_in_scaled_gang)

    def reconcile(self, key: GangKey, outcome: Outcome) -> Steps[When | None]:
        replica, set_key = key.set_replica, key.set_replica.parent_key
        self._domains.forget(key)
        # A release that went unanswered must be counted, or one pod too many could follow.
        if key in self._uncertain:
            own = {labels.PART_OF: set_key.name, labels.SET_REPLICA: str(replica.number)}
            yield List(kinds.POD, set_key.namespace, own)
            self._uncertain.remove(key)
        if key.group_replica is None:
            self.context.gangs.forget([replica])

        requeue_at = None
        if resolved := self.sets.get(set_key):
            requeue_at = yield from self._sync(resolved, key, outcome)
        else:
            self._holds.forget(replica)
            self._placement.forget(key)

        is_news = self.context.set_errors.report(set_key, key, outcome.failures)
        if is_news and resolved and outcome.failures:
            yield Event(resolved.owner, "PodGangSyncFailed", outcome.failures[0].description)
        return requeue_at

    def _sync(
        self, resolved: ResolvedSet, key: GangKey, outcome: Outcome
    ) -> Steps[datetime | None]:
        """Reads the gang again after each step that wrote, since a release cannot be undone."""
        view, gang = self.view, self.view.gang(resolved, key)

        # 1. Keep the labels that Services select by. Then write the PodGang, which lists the pods
        #    that exist and each clique's minimum.
        if labelling := list(routing.label_writes(gang, view.gang_objects(key).pods, self.now())):
            yield Apply(resolved.owner, labelling)
            gang = view.gang(resolved, key)
        stored = view.pod_gangs_by_gang[key]
        if gang and not stored and self._may_await_its_pods(key, gang):
            return self.now() + RECHECK
        writes = list(gang_writes(resolved, key, gang, stored, view.environment, self._has_pods))
        if writes:
            yield Apply(resolved.owner, writes)
            gang = view.gang(resolved, key)

        # 2. Write the objects that the scheduler needs, such as a KAI PodGroup.
        results = self._backend_results(key, gang)
        if not outcome.stale and (yield from self._apply_results(results, outcome)):
            gang = view.gang(resolved, key)
            results = self._backend_results(key, gang)
        if key.group_replica is None:
            self._holds.note_base_gang(key.set_replica, gang)
        if gang is None:
            self._placement.forget(key)
            return (yield from self._queueing.admit(resolved, key, None)).requeue_at
        if outcome.stale:
            return None

        # 3. Choose the pods to release. They may first need quota from Kueue. On kube-scheduler,
        #    `place` may then request room for them, whose answer triggers this reconcile again, or
        #    delete pods that found no node in time.
        given = self._holds.of(key, gang)
        releasable, holds = release(gang, results, given)
        admitted = yield from self._queueing.admit(resolved, key, gang, releasable, given)
        if admitted.wrote and not outcome.failures:
            return None
        if admitted.waiting:
            releasable = release(gang, results, given, admitted.waiting).ungates
        releasable, undecided = yield from self._domains.pin(key, results, releasable)
        releasable = yield from keep_to_volumes(view, key, results, releasable)
        holds += [*admitted.holds, *undecided]
        placed = yield from self._placement.place(key, gang, results, releasable)

        # 4. Release them: remove the scheduling gate.
        pod_gang = next((result.pod_gang for result in results if result.pod_gang), None)
        if pod_gang is not None and placed.ungates:
            yield Apply(Owner(kinds.GANG, pod_gang.metadata), placed.ungates)
            if outcome.uncertain:
                self._uncertain.add(key)

        # 5. Let the pods start whose `startsAfter` cliques are ready.
        yield Apply(resolved.owner, startup.start(gang))

        # 6. Report. Released pods trigger another reconcile at once, which has more to say.
        if placed.ungates and outcome.complete:
            return None
        report_at = yield from self._report(gang, results, holds, placed)
        ends = (hold.until for hold in holds)
        return earliest((report_at, admitted.requeue_at, placed.requeue_at, *ends))

    def triggers(self) -> list[Trigger[GangKey]]:
        view, placement, its_gang = self.view, self._placement, by(gang_key_of)
        debounce, low = self.backpressure.debounce, Priority.LOW
        return [
            Trigger("pod gang", view.pod_gangs, its_gang, self.changed_externally, delay=debounce),
            Trigger("clique", view.cliques, its_gang, edited, delay=debounce),
            Trigger("pod", view.pods, its_gang, pod_changed, delay=debounce),
            Trigger("replacement", view.pods, self._with_replacement, priority=Priority.HIGH),
            repairs(self.sets.repairs_found, self._gang_if_gated),
            Trigger("last pod", view.pods, self._without_pods, delay=DEBOUNCE),
            Trigger("group of base gang", view.groups, _base_gangs_of, delay=debounce),
            Trigger("group of scaled gang", view.groups, self._scaled_gangs_of, priority=low),
            Trigger("parent pod", view.pods, self._starting_after, _is_newly_ready, delay=debounce),
            Trigger("parent clique", view.cliques, self._starting_after, edited, delay=debounce),
            Trigger(
                "parent group", view.groups, self._starting_after, _has_recovered, delay=debounce
            ),
            Trigger("set", self.sets.replicas_changed, self._gangs_in, priority=low),
            Trigger("cluster", view.cluster_changed, self._all, priority=low),
            Trigger("other gang", self._holds.changed, iter),
            Trigger("new hold", self._holds.base_gang_may_hold, iter, priority=low, delay=DEBOUNCE),
            *self._queueing.triggers(),
            *self._domains.triggers(),
            *VolumeTriggers(view).triggers(),
            Trigger("placement answer", placement.answered, itself),
            Trigger("shared domain", placement.domain_freed, iter, priority=low, delay=DEBOUNCE),
            *(
                Trigger("scheduler object", s, by(self._gang_of), self._matters, delay=debounce)
                for s in view.scheduler_stores.values()
            ),
        ]

    def _may_await_its_pods(self, key: GangKey, gang: Gang) -> bool:
        """In a backlog, a new PodGang is written only once it can list its minimum of pods."""
        if all(len(member.pods) >= member.quorum for member in gang.members.values()):
            return False
        objects = self.view.gang_objects(key)
        first = objects.cliques or objects.groups
        return bool(first) and all(self.backpressure.is_new_in_backlog(o.metadata) for o in first)

    def _has_pods(self, pod_gang: PodGang) -> bool:
        return key_of(pod_gang) in self.view.live_pods_by_pod_gang

    def _backend_results(self, key: GangKey, gang: Gang | None) -> list[BackendResult]:
        if gang is None:
            return []
        view, stored = self.view, self.view.pod_gangs_by_gang[key]
        return sync_backends(gang, stored, view.scheduler_objects, view.environment, self.now())

    def _apply_results(self, results: Sequence[BackendResult], outcome: Outcome) -> Steps[bool]:
        """Returns whether there was anything to write."""
        for result in results:
            if result.pod_gang is not None:
                owner = Owner(kinds.GANG, result.pod_gang.metadata)
                yield Apply(owner, result.writes)
                if error := result.error:
                    message = f"cannot hand gang {result.subgang.name} to its scheduler: {error}"
                    outcome.failures.append(Failure("ERR_MAP_PODGANG", message))
                    yield Event(owner, error.reason, message)
        return any(result.writes for result in results)

    def _report(
        self,
        gang: Gang,
        results: Sequence[BackendResult],
        holds: Sequence[Hold],
        placed: PlacementResult,
    ) -> Steps[datetime | None]:
        now, times = self.now(), list[datetime | None]()
        for result in results:
            if (pod_gang := result.pod_gang) is None:
                continue
            status, requeue_at = gang_status(
                result,
                results,
                now,
                holds,
                placed.shortfall,
                pending=placed.pending,
                empty=gang.is_empty,
            )
            metadata, old = pod_gang.metadata, pod_gang.status
            if is_coming_up(status) and self.backpressure.may_delay_status(metadata, old):
                times.append(now + RECHECK)
            else:
                yield from self.set_status(Owner(kinds.GANG, metadata), old, status)
            times.append(requeue_at)
        return earliest(times)

    # The keys of the triggers.

    def _all(self, _: None) -> Iterable[GangKey | None]:
        return map(gang_key_of, self.view.pod_gangs)

    def _matters(self, old: Stateful, new: Stateful) -> bool:
        backends = self.view.given_environment.schedulers.backends.values()
        return builtin_edited(old, new) or any(b.status_matters(old, new) for b in backends)

    def _gang_of(self, scheduler_object: Object) -> GangKey | None:
        pod_gang = self.view.pod_gangs.get(pod_gang_key_of(scheduler_object))
        return gang_key_of(pod_gang) if pod_gang else None

    def _with_replacement(self, change: Change[Pod]) -> Iterator[GangKey]:
        """A new pod in a gang that has been running is released ahead of new gangs."""
        is_new = change.old is None and not change.replayed
        key = gang_key_of(change.objects[0]) if is_new else None
        if key and any(stored.status.last_scheduled for stored in self.view.pod_gangs_by_gang[key]):
            yield key

    def _gang_if_gated(self, clique: PodClique) -> GangKey | None:
        return gang_key_of(clique) if any(p.gated for p in self.view.pods_of(clique)) else None

    def _without_pods(self, change: Change[Pod]) -> Iterator[GangKey | None]:
        """A PodGang that Go Grove left, and that no gang has adopted, goes with its last pod."""
        name = labelled_pod_gang(change.old) if change.old else None
        if name and name not in self.view.live_pods_by_pod_gang:
            pod_gang = self.view.pod_gangs.get(name)
            yield gang_key_of(pod_gang) if pod_gang else None

    def _scaled_gangs_of(self, change: Change[PodCliqueScalingGroup]) -> Iterator[GangKey | None]:
        """All gangs if a group comes or goes, and those that it gains or loses in scaling."""
        old, new = change.old, change.new
        if (
            old is None
            or new is None
            or ownership_changed(old, new)
            or may_differ_in_gangs(old, new)
        ):
            for replica in filter(None, map(set_replica_of, change.objects)):
                yield from map(gang_key_of, self.view.pod_gangs_in[replica])
        elif may_differ_in_indices(old, new) and (resolved := self.sets.controlling(new)):
            before, after = group_indices(resolved, old), group_indices(resolved, new)
            for index in self.view.indices_in_group(new) | self._with_pod_gangs(new):
                if (index not in before or index not in after) and (home := set_replica_of(new)):
                    yield GangKey(home, Replica(*key_of(new), index))

    def _starting_after(self, change: Change[Object]) -> Iterator[GangKey | None]:
        """Scaled gangs of a group with surge or volume claims may start after other components."""
        replica = direct_replica_of(change.objects[-1])
        resolved = self.sets.get(replica.parent_key) if replica else None
        if (
            replica
            and resolved
            and (resolved.at(replica.number).surges or resolved.has_volume_claims)
        ):
            yield from map(gang_key_of, self._waiting_in[replica])

    def _with_pod_gangs(self, group: PodCliqueScalingGroup) -> set[int]:
        home = set_replica_of(group)
        replicas = map(group_replica_of, self.view.pod_gangs_in[home] if home else ())
        return {r.number for r in replicas if r and r.parent == group.metadata.name}

    def _gangs_in(self, replicas: list[Replica]) -> Iterator[GangKey | None]:
        """A new replica has none yet. Its gangs follow its cliques, when there are pods to list."""
        for replica in replicas:
            yield from map(gang_key_of, self.view.pod_gangs_in[replica])
            yield from map(gang_key_of, self.view.cliques_in[replica])


def _replica_if_waiting_in_scaled_gang(pod: Pod) -> Replica | None:
    is_scaled = labels.BASE_GANG in pod.metadata.labels
    return set_replica_of(pod) if is_scaled and startup.is_waiting(pod) else None


def _is_newly_ready(old: Pod, new: Pod) -> bool:
    return new.ready and not old.ready


def _has_recovered(old: PodCliqueScalingGroup, new: PodCliqueScalingGroup) -> bool:
    """Whether a group has become available, or is so in a new incarnation."""
    return new.available and (not old.available or old.status.incarnation != new.status.incarnation)


def _base_gangs_of(change: Change[PodCliqueScalingGroup]) -> Iterator[GangKey]:
    """A base gang has members of each group, and its pods may start after a group is available."""
    old, new = change.old, change.new
    if old and new and not ownership_changed(old, new):
        became_available = new.available and not old.available
        if not (
            may_differ_in_indices(old, new) or may_differ_in_gangs(old, new) or became_available
        ):
            return
    yield from map(GangKey, filter(None, map(set_replica_of, change.objects)))
