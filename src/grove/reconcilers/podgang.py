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
from grove.plan.gang.podgangs import Handover, gang_writes, hand_over
from grove.plan.gang.release import Hold, head_start, release
from grove.plan.model.gang import Lineup, lineup_of
from grove.plan.model.resolved import Blueprint
from grove.plan.placement.place import Course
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

        outcome, look_again = Outcome(), None
        if key.group_replica is None:
            context.base_gangs.forget(key.set_replica)
        if blueprint := context.blueprints.get(set_key):
            look_again = await self._sync(blueprint, key, outcome)
        else:
            self._behind_base_gang.pop(key.set_replica, None)
            self._behind_step.pop(key.set_replica, None)
            self.placer.forget(key)
        if context.set_failures.post(set_key, key, outcome.failures) and blueprint:
            for failure in outcome.failures[:1]:
                context.warn(blueprint.owner, "PodGangSyncFailed", failure.description)
        if delay := seconds_until(look_again):  # Also where a failure would delay the next pass.
            self.controller.queue.add(key, delay=delay)
        return outcome.conclude()

    async def _sync(self, blueprint: Blueprint, key: GangKey, outcome: Outcome) -> datetime | None:
        """After each write it observes again: pods may have changed, and a release is for good."""
        writer, gangs = self._context.writer, self._cache.gangs_at
        lineup = self._lineup(blueprint, key)
        if lineup and not gangs[key] and self._may_await_its_pods(key, lineup):
            return now() + RECONSIDER
        environment = self._context.environment()
        if writes := list(
            gang_writes(blueprint, key, lineup, gangs[key], environment, self._has_pods)
        ):
            await writer.apply(blueprint.owner, writes, outcome)
            lineup = self._lineup(blueprint, key)
        handovers = self._handovers(key, lineup)
        if not outcome.stale and await self._hand_over(handovers, outcome):
            lineup = self._lineup(blueprint, key)
            handovers = self._handovers(key, lineup)
        if key.group_replica is None and (lineup is None or lineup.scheduled):
            for scaled in self._behind_base_gang.pop(key.set_replica, ()):
                self.controller.queue.add(scaled)
        if lineup is None:
            self.placer.forget(key)
        if lineup is None or outcome.stale:
            return None

        staggered = head_start(lineup, now())
        holds = [*filter(None, (staggered, self._step_hold(key, lineup)))]
        course = await self._release(key, lineup, handovers, holds, outcome)
        await writer.apply(blueprint.owner, startup.start(lineup), outcome)
        # Released pods bring another pass at once, which has more to report.
        if course.ungates and outcome.complete:
            return None
        report_again = await self._report(handovers, staggered, course.shortfall, outcome)
        return earliest((report_again, course.look_again, *(hold.until for hold in holds)))

    def _may_await_its_pods(self, key: GangKey, lineup: Lineup) -> bool:
        """A new gang that is written now has to be written again before it can be released."""
        if all(len(member.pods) >= member.quorum for member in lineup.members.values()):
            return False
        objects = self._cache.gang_objects(key)
        first = objects.cliques or objects.groups
        return bool(first) and all(self._context.tempo.is_new_in_a_rush(o.metadata) for o in first)

    def _step_hold(self, key: GangKey, lineup: Lineup) -> Hold | None:
        """The pass that finds a step complete wakes the other gangs that are in it."""
        blueprint, replica = lineup.place.blueprint, key.set_replica
        gated = any(pod.gated for part in lineup.parts for pod in part.pods)
        hold = None
        if is_stepping(blueprint, replica.number) and (gated or replica in self._behind_step):
            inventory = self._cache.inventory(blueprint, replica)
            hold = step_hold(inventory, self._context.unit_memos.of(replica), now())
        if hold is None:
            for other in self._behind_step.pop(replica, set()) - {key}:
                self.controller.queue.add(other)
        elif gated:
            self._behind_step.setdefault(replica, set()).add(key)
        return hold

    async def _hand_over(self, handovers: Sequence[Handover], outcome: Outcome) -> bool:
        """Returns whether there was anything to write."""
        for each in handovers:
            if each.gang is not None:
                owner = Owner(kinds.GANG, each.gang.metadata)
                await self._context.writer.apply(owner, each.writes, outcome)
                if each.error:
                    message = f"cannot hand gang {each.part.name} to its scheduler: {each.error}"
                    outcome.failures.append(Failure("ERR_MAP_PODGANG", message))
                    self._context.warn(owner, each.error.reason, message)
        return any(each.writes for each in handovers)

    async def _release(
        self,
        key: GangKey,
        lineup: Lineup,
        handovers: Sequence[Handover],
        holds: Sequence[Hold],
        outcome: Outcome,
    ) -> Course:
        def base_scheduled() -> bool:
            base = self._context.base_gangs.lineup(lineup.place.blueprint, key.set_replica)
            if base is not None and base.scheduled:
                return True
            self._behind_base_gang.setdefault(key.set_replica, set()).add(key)
            return False

        ungates = list(release(lineup, handovers, base_scheduled, holds))
        course = await self.placer.steer(key, lineup, handovers, ungates, outcome)
        gang = next((each.gang for each in handovers if each.gang), None)
        if gang is not None and course.ungates:
            owner = Owner(kinds.GANG, gang.metadata)
            await self._context.writer.apply(owner, course.ungates, outcome)
            if outcome.uncertain:
                self._uncertain.add(key)
        return course

    async def _report(
        self,
        handovers: Sequence[Handover],
        staggered: Hold | None,
        shortfall: str | None,
        outcome: Outcome,
    ) -> datetime | None:
        started, times = now(), list[datetime | None]()
        for each in handovers:
            if each.gang is not None:
                status, look_again = gang_status(each, handovers, started, staggered, shortfall)
                owner, old = Owner(kinds.GANG, each.gang.metadata), each.gang.status
                if is_coming_up(status) and self._context.tempo.may_stay_silent(
                    owner.metadata, old
                ):
                    times.append(started + RECONSIDER)
                else:
                    await self._context.writer.set_status(owner, old, status, outcome)
                times.append(look_again)
        return earliest(times)

    def _has_pods(self, gang: PodGang) -> bool:
        return key_of(gang) in self._cache.live_pods_in

    def _lineup(self, blueprint: Blueprint, key: GangKey) -> Lineup | None:
        return lineup_of(blueprint, key, self._cache.gang_objects(key))

    def _handovers(self, key: GangKey, lineup: Lineup | None) -> list[Handover]:
        if lineup is None:
            return []
        context, gangs = self._context, self._cache.gangs_at[key]
        objects_of = context.surroundings.objects_of
        return hand_over(lineup, gangs, objects_of, context.environment(), now())

    def _key_behind(self, scheduler_object: Object) -> GangKey | None:
        gang = self._cache.gangs.get(gang_of(scheduler_object))
        return gang_key_of(gang) if gang else None

    def _on_pod(self, change: Change[Pod]) -> None:
        """Releasing a new pod into a gang that has been running goes ahead of new gangs."""
        if change.old is None and change.new is not None and not change.replayed:
            key = gang_key_of(change.new)
            if key and any(gang.status.last_scheduled for gang in self._cache.gangs_at[key]):
                self.controller.queue.add(key, Priority.HIGH)

    def _on_departure(self, change: Change[Pod]) -> None:
        """A gang that Go Grove left, and that no place has adopted, goes with its last pod."""
        if change.old and (name := labelled_gang(change.old)) not in self._cache.live_pods_in:
            gang = self._cache.gangs.get(name)
            if gang and (key := gang_key_of(gang)):
                self.controller.queue.add(key, delay=GATHER)

    def _on_group(self, change: Change[PodCliqueScalingGroup]) -> None:
        old, new = change.old, change.new
        if old is None or new is None or relinked(old, new):
            for replica in filter(None, map(set_replica_of, change.objects)):
                self._wake(replica, self._cache.gangs_in[replica])
        elif old.spec.replicas != new.spec.replicas and (home := set_replica_of(new)):
            self._wake(home, (gang for gang in self._cache.gangs_in[home] if _beyond(gang, new)))
        elif new.available and not old.available and (home := set_replica_of(new)):
            self._wake(home, ())  # Pods may start after it.

    def _wake(self, replica: Replica, gangs: Iterable[Object]) -> None:
        """The base gang, which may not exist yet, and `gangs`."""
        self._enqueue(gangs, Priority.LOW)
        self.controller.queue.add(GangKey(replica), delay=self._context.tempo.gather())

    def _on_blueprint(self, replica: Replica) -> None:
        """A new replica's gangs follow its cliques, by when they have pods to list."""
        self._enqueue(
            [*self._cache.gangs_in[replica], *self._cache.cliques_in[replica]], Priority.LOW
        )

    def _enqueue(self, objects: Iterable[Object], priority: Priority) -> None:
        for key in filter(None, map(gang_key_of, objects)):
            self.controller.queue.add(key, priority)


def _beyond(gang: Object, group: PodCliqueScalingGroup) -> bool:
    replica = group_replica_of(gang)
    if replica is None or replica.parent != group.metadata.name:
        return False
    return replica.number >= group.spec.replicas
