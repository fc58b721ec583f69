"""ClusterTopologyBinding: its schedulers' topology objects, and whether they agree with it."""

from grove.api import kinds
from grove.api.meta import ObjectMeta, Owner
from grove.api.topology import DEFAULT_BINDING, BindingStatus, ClusterTopologyBinding
from grove.plan.core.conditions import BINDING_INVALID, DRIFT
from grove.plan.status.binding import binding_status, compare, missing_default
from grove.reconcilers.context import Context, new_controller, now
from grove.reconcilers.writer import Outcome
from grove.runtime.controller import Requeue
from grove.runtime.objects import Key, key_of


class BindingReconciler:
    def __init__(self, context: Context) -> None:
        self._context = context
        self._bindings = context.surroundings.bindings
        self.controller = new_controller("clustertopologybinding", self.reconcile, workers=1)
        self.controller.watch(self._bindings, key_of, when=context.writer.disturbed)
        for format_ in context.environment().schedulers.topology_formats.values():
            context.surroundings.read[format_.kind].subscribe(self._enqueue_all)
        context.surroundings.observe(self._enqueue_all)
        self.controller.queue.add(Key("", DEFAULT_BINDING))

    async def reconcile(self, key: Key) -> Requeue | None:
        context, outcome, binding = self._context, Outcome(), self._bindings.get(key)
        if binding is None and key.name == DEFAULT_BINDING:
            owner = Owner(kinds.BINDING, ObjectMeta(key.name))
            await context.writer.apply(owner, missing_default(context.environment()), outcome)
        elif binding is not None and not binding.metadata.terminating:
            await self._sync(binding, outcome)
        return outcome.conclude()

    async def _sync(self, binding: ClusterTopologyBinding, outcome: Outcome) -> None:
        context, owner = self._context, Owner(kinds.BINDING, binding.metadata)
        environment, failures = context.environment(), {}
        comparisons = compare(binding, environment)
        for each in comparisons:
            before = len(outcome.failures)
            await context.writer.apply(owner, each.writes, outcome)
            failures[each.entry.scheduler_name] = outcome.failures[before:]
        if not outcome.stale:
            status = binding_status(binding, comparisons, failures, environment, now())
            if await context.writer.set_status(owner, binding.status, status, outcome):
                self._announce(owner, binding.status, status)

    def _announce(self, owner: Owner, old: BindingStatus, new: BindingStatus) -> None:
        for condition in (each for each in new.conditions if not old.says(each.type, each.status)):
            if (condition.type, condition.status) == (DRIFT, "False"):
                self._context.events.record(
                    owner.kind, owner.metadata, "Normal", "TopologyInSync", condition.message
                )
            elif (condition.type, condition.status) == (DRIFT, "True"):
                self._context.warn(owner, "TopologyDriftDetected", condition.message)
            elif condition.type == BINDING_INVALID:
                self._context.warn(owner, condition.reason, condition.message)

    def _enqueue_all(self, *_: object) -> None:
        """A cluster has a handful."""
        for binding in self._bindings:
            self.controller.queue.add(key_of(binding))
