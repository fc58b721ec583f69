"""Collects a gang's holds, and wakes the gangs whose holds another gang's reconcile changes."""

from collections.abc import Iterable

from grove.plan.core.keys import GangKey, Replica
from grove.plan.gang import holds
from grove.plan.gang.holds import Hold, awaits_scheduler_until
from grove.plan.gang.volume_holds import volume_holds
from grove.plan.model.cluster_view import Signal
from grove.plan.model.gang import Gang
from grove.plan.model.lost_levels import lost_levels
from grove.plan.reconcile.context import Context
from grove.plan.recovery.moves import leaving_hold
from grove.plan.rollout import is_stepping, step_hold


class GangHolds:
    def __init__(self, context: Context) -> None:
        self.changed = Signal[Iterable[GangKey]]()
        self.base_gang_may_hold = Signal[Iterable[GangKey]]()
        """The scaled gangs that their base gang may hold again, and which must report that."""
        self._context = context
        # By set replica, the gangs whose gated pods wait for another gang's reconcile.
        self._awaiting_base_gang: dict[Replica, set[GangKey]] = {}
        self._awaiting_step: dict[Replica, set[GangKey]] = {}
        # The scaled gangs with gated pods that their base gang does not hold, but may again.
        self._past_base_gang: dict[Replica, set[GangKey]] = {}
        # The gangs with gated pods that no Coherent step holds, which must report it if one does.
        self._gated_outside_step: dict[Replica, set[GangKey]] = {}

    def of(self, key: GangKey, gang: Gang) -> list[Hold]:
        now, gated = self._context.now(), any(pod.gated for pod in gang.pods)
        self._past_base_gang.get(key.set_replica, set()).discard(key)
        base = self._base_gang_hold(key, gang) if gated and key.group_replica else None
        found = base, holds.recovery_hold(gang, now), self._step_hold(key, gang, gated=gated)
        moving = leaving_hold(self._context.view.gang_objects(key).cliques) if gated else None
        level = self._level_hold(gang) if gated else None
        has_claims = gated and gang.location.resolved.has_volume_claims
        return [
            *holds.predecessor_holds(gang, now),
            *(volume_holds(gang, self._context.view, now) if has_claims else ()),
            *filter(None, (level, moving, *found)),
        ]

    def note_base_gang(self, replica: Replica, base: Gang | None) -> None:
        """Wakes the scaled gangs whose wait for a base gang may have ended or begun."""
        if not (self._awaiting_base_gang.get(replica) or self._past_base_gang.get(replica)):
            return
        is_tried = base and base.placed and not awaits_scheduler_until(base, self._context.now())
        if base is None or base.scheduled or is_tried:
            self.changed.send(self._awaiting_base_gang.pop(replica, ()))
        else:
            self.base_gang_may_hold.send(self._past_base_gang.pop(replica, ()))

    def forget(self, replica: Replica) -> None:
        self._awaiting_base_gang.pop(replica, None)
        self._past_base_gang.pop(replica, None)
        self._awaiting_step.pop(replica, None)
        self._gated_outside_step.pop(replica, None)

    def _level_hold(self, gang: Gang) -> Hold | None:
        """Reads the binding itself, since the resolved set learns of a loss a moment later."""
        template, environment = gang.location.resolved.template, self._context.view.environment
        return holds.level_hold(gang, lost_levels(template, environment))

    def _base_gang_hold(self, key: GangKey, gang: Gang) -> Hold | None:
        base = self._context.gangs.base_gang(gang.location.resolved, key.set_replica)
        if hold := holds.base_gang_hold(gang, base, self._context.now()):
            self._awaiting_base_gang.setdefault(key.set_replica, set()).add(key)
        elif not any(member.established for member in gang.members.values()):
            self._past_base_gang.setdefault(key.set_replica, set()).add(key)
        return hold

    def _step_hold(self, key: GangKey, gang: Gang, *, gated: bool) -> Hold | None:
        """Under the update strategy Coherent, holds the new pods of a step until all exist."""
        context, resolved, replica = self._context, gang.location.resolved, key.set_replica
        held, unheld, hold = self._awaiting_step, self._gated_outside_step, None
        stepping = is_stepping(resolved, replica.number)
        unheld.get(replica, set()).discard(key)
        if stepping and (gated or held.get(replica) or unheld.get(replica)):
            set_replica = context.view.set_replica(resolved, replica)
            rest = context.units.rest_of_set(resolved, replica)
            hold = step_hold(set_replica, rest, context.units.of(replica), context.now())
        same, changed = (held, unheld) if hold else (unheld, held)
        self.changed.send(changed.pop(replica, set()) - {key})
        if stepping and gated:
            same.setdefault(replica, set()).add(key)
        return hold if gated else None
