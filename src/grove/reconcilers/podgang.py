"""PodGang: list its pods, hand it to its schedulers, release and start it, and report on it."""

from collections.abc import Iterable, Sequence
from datetime import datetime

from grove.api import kinds, labels
from grove.api.core import Pod
from grove.api.meta import Object, Owner
from grove.api.podgang import PodGang
from grove.api.scalinggroup import PodCliqueScalingGroup
from grove.plan.core.conditions import Failure
from grove.plan.core.keys import GangKey, Replica, gang_key_of, group_replica_of, set_replica_of
from grove.plan.core.writes import earliest
from grove.plan.gang.podgangs import BackendResult, gang_writes, sync_backends
from grove.plan.gang.release import Hold, head_start, release
from grove.plan.model.gang import Gang, build_gang
from grove.plan.model.resolved import ResolvedSet
from grove.plan.placement.place import PlacementResult
from grove.plan.rollout import is_stepping, step_hold
from grove.plan.status.gang import gang_status, is_coming_up
from grove.plan.workload import startup
from grove.reconcilers.cache import labelled_gang, parent_key
from grove.reconcilers.changes import GATHER, builtin_edited, edited, pod_changed, relinked
from grove.reconcilers.context import Context, new_controller, now, seconds_until
from grove.reconcilers.placement import Placer
from grove.reconcilers.surroundings import gang_of
from grove.reconcilers.tempo import RECONSIDER
from grove.reconcilers.writer import Outcome
from grove.runtime.controller import Requeue
from grove.runtime.objects import key_of
from grove.runtime.priority import Priority
from grove.runtime.store import Change


class GangReconciler:
    def __init__(self, context: Context, workers: int) -> None:
        self._context = context
        self._cache = cache = context.cache
        self._uncertain: set[GangKey] = set()
        self._behind_base_gang: dict[Replica, set[GangKey]] = {}
        self._behind_step: dict[Replica, set[GangKey]] = {}
        self.controller = new_controller("podgang", self.reconcile, workers)
        self.placer = Placer(context, self.controller.queue)
        gather = context.tempo.gather
        self.controller.watch(cache.gangs, gang_key_of, when=context.writer.disturbed, delay=gather)
        self.controller.watch(cache.cliques, gang_key_of, when=edited, delay=gather)
        self.controller.watch(cache.pods, gang_key_of, when=pod_changed, delay=gather)
        for informer in context.surroundings.written.values():
            self.controller.watch(informer, self._key_behind, when=builtin_edited, delay=gather)
        cache.pods.subscribe(self._on_pod)
        cache.pods.subscribe(self._on_departure)
        cache.groups.subscribe(self._on_group)
        context.blueprints.subscribe(self._on_blueprint)
        context.surroundings.observe(lambda: self._enqueue(cache.gangs, Priority.LOW))

    async def reconcile(self, key: GangKey) -> Requeue | None:
        context, set_key = self._context, parent_key(key.set_replica)
        if key in self._uncertain:
            # A release that went unanswered must be counted, or one pod too many could follow.
            replica = {
                labels.PART_OF: set_key.name,
                labels.SET_REPLICA: str(key.set_replica.number),
            }
            await self._cache.pods.list_live(set_key.namespace, replica)
            self._uncertain.remove(key)

        outcome, requeue_at = Outcome(), None
        if key.group_replica is None:
            context.base_gangs.forget(key.set_replica)
        if resolved := context.blueprints.get(set_key):
            requeue_at = await self._sync(resolved, key, outcome)
        else:
            self._behind_base_gang.pop(key.set_replica, None)
            self._behind_step.pop(key.set_replica, None)
            self.placer.forget(key)
        if context.set_failures.post(set_key, key, outcome.failures) and resolved:
            for failure in outcome.failures[:1]:
                context.warn(resolved.owner, "PodGangSyncFailed", failure.description)
        if delay := seconds_until(requeue_at):  # Also where a failure would delay the next pass.
            self.controller.queue.add(key, delay=delay)
        return outcome.conclude()

    async def _sync(self, resolved: ResolvedSet, key: GangKey, outcome: Outcome) -> datetime | None:
        """After each write it observes again: pods may have changed, and a release is for good."""
        writer, pod_gangs = self._context.writer, self._cache.gangs_at
        gang = self._gang(resolved, key)
        if gang and not pod_gangs[key] and self._may_await_its_pods(key, gang):
            return now() + RECONSIDER
        environment = self._context.environment()
        if writes := list(
            gang_writes(resolved, key, gang, pod_gangs[key], environment, self._has_pods)
        ):
            await writer.apply(resolved.owner, writes, outcome)
            gang = self._gang(resolved, key)
        results = self._results(key, gang)
        if not outcome.stale and await self._hand_over(results, outcome):
            gang = self._gang(resolved, key)
            results = self._results(key, gang)
        if key.group_replica is None and (gang is None or gang.scheduled):
            for scaled in self._behind_base_gang.pop(key.set_replica, ()):
                self.controller.queue.add(scaled)
        if gang is None:
            self.placer.forget(key)
        if gang is None or outcome.stale:
            return None

        staggered = head_start(gang, now())
        holds = [*filter(None, (staggered, self._step_hold(key, gang)))]
        course = await self._release(key, gang, results, holds, outcome)
        await writer.apply(resolved.owner, startup.start(gang), outcome)
        # Released pods bring another pass at once, which has more to report.
        if course.ungates and outcome.complete:
            return None
        report_again = await self._report(results, staggered, course.shortfall, outcome)
        return earliest((report_again, course.requeue_at, *(hold.until for hold in holds)))

    def _may_await_its_pods(self, key: GangKey, gang: Gang) -> bool:
        """A new gang that is written now has to be written again before it can be released."""
        if all(len(member.pods) >= member.quorum for member in gang.members.values()):
            return False
        objects = self._cache.gang_objects(key)
        first = objects.cliques or objects.groups
        return bool(first) and all(self._context.tempo.is_new_in_a_rush(o.metadata) for o in first)

    def _step_hold(self, key: GangKey, gang: Gang) -> Hold | None:
        """The pass that finds a step complete wakes the other gangs that are in it."""
        resolved, replica = gang.location.resolved, key.set_replica
        gated = any(pod.gated for subgang in gang.subgangs for pod in subgang.pods)
        hold = None
        if is_stepping(resolved, replica.number) and (gated or replica in self._behind_step):
            set_replica = self._cache.set_replica(resolved, replica)
            hold = step_hold(set_replica, self._context.unit_memos.of(replica), now())
        if hold is None:
            for other in self._behind_step.pop(replica, set()) - {key}:
                self.controller.queue.add(other)
        elif gated:
            self._behind_step.setdefault(replica, set()).add(key)
        return hold

    async def _hand_over(self, results: Sequence[BackendResult], outcome: Outcome) -> bool:
        """Returns whether there was anything to write."""
        for each in results:
            if each.pod_gang is not None:
                owner = Owner(kinds.GANG, each.pod_gang.metadata)
                await self._context.writer.apply(owner, each.writes, outcome)
                if each.error:
                    message = f"cannot hand gang {each.subgang.name} to its scheduler: {each.error}"
                    outcome.failures.append(Failure("ERR_MAP_PODGANG", message))
                    self._context.warn(owner, each.error.reason, message)
        return any(each.writes for each in results)

    async def _release(
        self,
        key: GangKey,
        gang: Gang,
        results: Sequence[BackendResult],
        holds: Sequence[Hold],
        outcome: Outcome,
    ) -> PlacementResult:
        def base_scheduled() -> bool:
            base = self._context.base_gangs.gang(gang.location.resolved, key.set_replica)
            if base is not None and base.scheduled:
                return True
            self._behind_base_gang.setdefault(key.set_replica, set()).add(key)
            return False

        ungates = list(release(gang, results, base_scheduled, holds))
        course = await self.placer.place_gang(key, gang, results, ungates, outcome)
        pod_gang = next((each.pod_gang for each in results if each.pod_gang), None)
        if pod_gang is not None and course.ungates:
            owner = Owner(kinds.GANG, pod_gang.metadata)
            await self._context.writer.apply(owner, course.ungates, outcome)
            if outcome.uncertain:
                self._uncertain.add(key)
        return course

    async def _report(
        self,
        results: Sequence[BackendResult],
        staggered: Hold | None,
        shortfall: str | None,
        outcome: Outcome,
    ) -> datetime | None:
        started, times = now(), list[datetime | None]()
        for each in results:
            if each.pod_gang is not None:
                status, requeue_at = gang_status(each, results, started, staggered, shortfall)
                owner, old = Owner(kinds.GANG, each.pod_gang.metadata), each.pod_gang.status
                if is_coming_up(status) and self._context.tempo.may_stay_silent(
                    owner.metadata, old
                ):
                    times.append(started + RECONSIDER)
                else:
                    await self._context.writer.set_status(owner, old, status, outcome)
                times.append(requeue_at)
        return earliest(times)

    def _has_pods(self, pod_gang: PodGang) -> bool:
        return key_of(pod_gang) in self._cache.live_pods_in

    def _gang(self, resolved: ResolvedSet, key: GangKey) -> Gang | None:
        return build_gang(resolved, key, self._cache.gang_objects(key))

    def _results(self, key: GangKey, gang: Gang | None) -> list[BackendResult]:
        if gang is None:
            return []
        context, pod_gangs = self._context, self._cache.gangs_at[key]
        objects_of = context.surroundings.objects_of
        return sync_backends(gang, pod_gangs, objects_of, context.environment(), now())

    def _key_behind(self, scheduler_object: Object) -> GangKey | None:
        pod_gang = self._cache.gangs.get(gang_of(scheduler_object))
        return gang_key_of(pod_gang) if pod_gang else None

    def _on_pod(self, change: Change[Pod]) -> None:
        """Releasing a new pod into a gang that has been running goes ahead of new gangs."""
        if change.old is None and change.new is not None and not change.replayed:
            key = gang_key_of(change.new)
            if key and any(
                pod_gang.status.last_scheduled for pod_gang in self._cache.gangs_at[key]
            ):
                self.controller.queue.add(key, Priority.HIGH)

    def _on_departure(self, change: Change[Pod]) -> None:
        """A gang that Go Grove left, and that no place has adopted, goes with its last pod."""
        if change.old and (name := labelled_gang(change.old)) not in self._cache.live_pods_in:
            pod_gang = self._cache.gangs.get(name)
            if pod_gang and (key := gang_key_of(pod_gang)):
                self.controller.queue.add(key, delay=GATHER)

    def _on_group(self, change: Change[PodCliqueScalingGroup]) -> None:
        old, new = change.old, change.new
        if old is None or new is None or relinked(old, new):
            for replica in filter(None, map(set_replica_of, change.objects)):
                self._wake(replica, self._cache.gangs_in[replica])
        elif old.spec.replicas != new.spec.replicas and (home := set_replica_of(new)):
            self._wake(
                home,
                (pod_gang for pod_gang in self._cache.gangs_in[home] if _beyond(pod_gang, new)),
            )
        elif new.available and not old.available and (home := set_replica_of(new)):
            self._wake(home, ())  # Pods may start after it.

    def _wake(self, replica: Replica, pod_gangs: Iterable[Object]) -> None:
        """The base gang, which may not exist yet, and `gangs`."""
        self._enqueue(pod_gangs, Priority.LOW)
        self.controller.queue.add(GangKey(replica), delay=self._context.tempo.gather())

    def _on_blueprint(self, replica: Replica) -> None:
        """A new replica's gangs follow its cliques, by when they have pods to list."""
        self._enqueue(
            [*self._cache.gangs_in[replica], *self._cache.cliques_in[replica]], Priority.LOW
        )

    def _enqueue(self, objects: Iterable[Object], priority: Priority) -> None:
        for key in filter(None, map(gang_key_of, objects)):
            self.controller.queue.add(key, priority)


def _beyond(pod_gang: Object, group: PodCliqueScalingGroup) -> bool:
    replica = group_replica_of(pod_gang)
    if replica is None or replica.parent != group.metadata.name:
        return False
    return replica.number >= group.spec.replicas
