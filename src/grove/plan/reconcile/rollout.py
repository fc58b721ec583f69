"""Reconciles the update of one set replica."""

from collections.abc import Iterator
from functools import partial

from grove.api import labels
from grove.api.meta import Object
from grove.api.podgang import PodGang
from grove.plan.core.keys import Replica, set_key_of, set_replica_of
from grove.plan.core.surge import surge_of
from grove.plan.core.writes import Plan
from grove.plan.reconcile.context import Context, Reconciler
from grove.plan.reconcile.effects import Apply, Outcome, Steps, When
from grove.plan.reconcile.stuck_extras import reindex_stuck_extra
from grove.plan.reconcile.triggers import DEBOUNCE, Trigger, pod_changed
from grove.plan.reconcile.unanswered import UnansweredWrites
from grove.plan.rollout import plan_rollout
from grove.plan.rollout.repairs import components_with_repairs
from grove.plan.status.gang import kept_out
from grove.runtime.objects import Key
from grove.runtime.store import Change


class RolloutReconciler(Reconciler[Replica]):
    """Replaces the outdated units of the replica that is being updated, and keeps extra ones."""

    name = "rollout"

    def __init__(self, context: Context) -> None:
        super().__init__(context)
        self._unanswered = UnansweredWrites(self.view)
        self._with_extras = [
            s.index(_set_if_surging) for s in (self.view.cliques, self.view.groups)
        ]

    def reconcile(self, key: Replica, outcome: Outcome) -> Steps[When | None]:
        plan, resolved, units = Plan(), self.sets.get(key.parent_key), self.context.units
        if resolved and self._has_work(key):
            set_replica = self.view.set_replica(resolved, key)
            rest = units.rest_of_set(resolved, key)
            plan = plan_rollout(set_replica, rest, units.of(key), self.now())
            if until := self._unanswered.delay(key, plan.writes, self.now()):
                return until
            yield Apply(resolved.owner, plan.writes)
            if outcome.uncertain:
                self._unanswered.note(key, plan.writes, self.now())
            if resolved.has_volume_claims and outcome.complete and not outcome.applied:
                found = components_with_repairs(set_replica, rest, units.of(key), self.now())
                for state, component in zip(set_replica.component_states, found, strict=True):
                    writes = yield from reindex_stuck_extra(
                        self.view, set_replica, state, component
                    )
                    yield Apply(resolved.owner, writes)
        self.context.set_errors.report(key.parent_key, (self.name, key), outcome.failures)
        return plan.requeue_at

    def triggers(self) -> list[Trigger[Replica]]:
        view, affected = self.view, self._affected_by
        return [
            Trigger("pod", view.pods, affected, pod_changed, delay=DEBOUNCE),
            Trigger("clique", view.cliques, affected, delay=DEBOUNCE),
            Trigger("group", view.groups, affected, delay=DEBOUNCE),
            Trigger("gang", view.pod_gangs, affected, _holds_changed, delay=DEBOUNCE),
            Trigger(
                "set", self.sets.replicas_changed, partial(filter, self._has_work), delay=DEBOUNCE
            ),
        ]

    def set_of(self, key: Replica) -> Key:
        return key.parent_key

    def _affected_by(self, change: Change[Object]) -> Iterator[Replica]:
        """Extra units also give way to repairs in other replicas."""
        for own in filter(None, map(set_replica_of, change.objects)):
            if resolved := self.sets.get(own.parent_key):
                number = resolved.updating_replica if resolved.surges else None
                updating = () if number is None else (own._replace(number=number),)
                yield from filter(
                    self._has_work, (own, *updating, *self._surging_in(own.parent_key))
                )

    def _has_work(self, replica: Replica) -> bool:
        resolved = self.sets.get(replica.parent_key)
        if resolved is None or replica.number not in resolved.indices:
            return False
        is_surging = replica in self._surging_in(replica.parent_key)
        return is_surging or resolved.takes_layout(replica.number)

    def _surging_in(self, key: Key) -> Iterator[Replica]:
        components = (component for index in self._with_extras for component in index[key])
        return filter(None, map(set_replica_of, components))


def _set_if_surging(component: Object) -> Key | None:
    """A record that has only substitutes is left to the reconcile of moves."""
    surge, has_record = surge_of(component), labels.SURGE_RECORD in component.metadata.annotations
    is_idle = surge.substitutes and not (surge.of_update or surge.retired or surge.gave_way_at)
    return set_key_of(component) if has_record and not is_idle else None


def _holds_changed(old: PodGang, new: PodGang) -> bool:
    return kept_out(old) != kept_out(new)
