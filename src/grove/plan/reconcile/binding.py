"""Reconciles a ClusterTopologyBinding: keeps each scheduler's topology object in step with it."""

from collections.abc import Iterable

from grove.api import kinds
from grove.api.meta import ObjectMeta, Owner
from grove.api.topology import DEFAULT_BINDING, BindingStatus
from grove.plan.core.conditions import BINDING_INVALID, DRIFT
from grove.plan.reconcile.context import Reconciler
from grove.plan.reconcile.effects import Apply, Event, Outcome, Steps, When
from grove.plan.reconcile.triggers import Trigger, by
from grove.plan.status.binding import binding_status, compare, missing_default
from grove.runtime.objects import Key, key_of


class BindingReconciler(Reconciler[Key]):
    name = "clustertopologybinding"

    def reconcile(self, key: Key, outcome: Outcome) -> Steps[When | None]:
        binding, environment = self.view.bindings.get(key), self.view.environment
        if binding is None and key.name == DEFAULT_BINDING:
            yield Apply(Owner(kinds.BINDING, ObjectMeta(key.name)), missing_default(environment))
        if binding is None or binding.metadata.terminating:
            return None

        owner, failures = Owner(kinds.BINDING, binding.metadata), {}
        comparisons = compare(binding, environment)
        for comparison in comparisons:
            written: Outcome = yield Apply(owner, comparison.writes)
            failures[comparison.entry.scheduler_name] = written.failures
        if not outcome.stale:
            status = binding_status(binding, comparisons, failures, environment, self.now())
            if (yield from self.set_status(owner, binding.status, status)):
                yield from _events(owner, binding.status, status)
        return None

    def triggers(self) -> list[Trigger[Key]]:
        view, formats = self.view, self.view.environment.schedulers.topology_formats.values()
        return [
            Trigger("binding", view.bindings, by(key_of), self.changed_externally),
            Trigger("cluster", view.cluster_changed, self._all),
            *(Trigger("topology", view.stores[format_.kind], self._all) for format_ in formats),
        ]

    def initial_keys(self) -> list[Key]:
        return [Key("", DEFAULT_BINDING)]

    def _all(self, _: object) -> Iterable[Key]:
        return map(key_of, self.view.bindings)  # A cluster has a handful.


def _events(owner: Owner, old: BindingStatus, new: BindingStatus) -> Steps[None]:
    for condition in (c for c in new.conditions if not old.says(c.type, c.status)):
        if (condition.type, condition.status) == (DRIFT, "False"):
            yield Event(owner, "TopologyInSync", condition.message, "Normal")
        elif (condition.type, condition.status) == (DRIFT, "True"):
            yield Event(owner, "TopologyDriftDetected", condition.message)
        elif condition.type == BINDING_INVALID:
            yield Event(owner, condition.reason, condition.message)
