"""Runs the operator in memory, beside stand-ins for the scheduler and the kubelets.

Only the keys that triggers have queued are reconciled. Whenever the operator comes to rest, every
key is reconciled once more and must write nothing, so that a missed wake-up fails the test.
"""

from collections import Counter
from functools import partial

from grove.api import kinds, kueue
from grove.offline.driver import Driver
from grove.plan.core.keys import GangKey, Replica, ScopeKey, gang_key_of, scope_key_of, set_key_of
from grove.plan.model.volume_claims import made_for
from grove.plan.reconcile.placement import CYCLE, DEADLOCKS
from grove.runtime.objects import key_of
from tests.support.views import NOW

RECONCILERS = {
    "binding": "clustertopologybinding",
    "set": "podcliqueset",
    "replica": "podcliqueset-replica",
    "rollout": "rollout",
    "disruption": "disruption",
    "termination": "gang-termination",
    "group": "podcliquescalinggroup",
    "members": "podcliquescalinggroup-replica",
    "resources": "companions",
    "clique": "podclique",
    "retention": "volume-retention",
    "claim deletion": "volume-deletion",
    "gang": "podgang",
    "placement": "placement",
}
"""By the short names that tests use. A step is named by one of these or `node`, and its key."""


class MissedWakeUp(AssertionError):
    pass


class _Interrupted(Exception):
    pass


class Harness(Driver):
    def __init__(self, environment, without_triggers=()):
        super().__init__(environment, NOW)
        self.sets = {}
        """The `Simulation` of each set, by its key."""
        self.writes = []
        self._without_triggers, self._writes_left = without_triggers, None
        self.admit, self.on_write = self._admit, self._on_write
        self.start_earlier(without_triggers)

    def restart(self):
        self.start(self._without_triggers)
        return self

    def run(self, reconciler, key, limit=None):
        """Runs one reconcile. It breaks off after `limit` writes, statuses too, and is retried."""
        self._writes_left = limit
        try:
            self.reconcile(RECONCILERS[reconciler], key)
        except _Interrupted:
            self.queues[RECONCILERS[reconciler]].add(key)
        finally:
            self._writes_left = None

    def round(self, *, without=(), chance=None):
        """Runs all that is due, except steps whose names begin with one of `without`.

        With `chance`, steps are shuffled and some break off. Returns whether anything happened.
        """
        before, ran = self.cluster.version, False
        steps = self._shuffled(chance) if chance else self._steps()
        for name, step in steps:
            if not name.startswith(without):
                ran |= not name.startswith("node")
                step(chance.choice([None] * 6 + [0, 1]) if chance else None)
        return ran or self.cluster.version > before

    def settle(self, *, without=()):
        self._drain(without)
        if without in ((), "node", ("node",)):
            self._sweep()
            self._check_hostnames()
        return self

    def _check_hostnames(self):
        """Tests list pods by hostname, which would hide a duplicate."""
        present = (pod for pod in self.view.pods if not pod.metadata.terminating)
        counts = Counter((pod.metadata.namespace, pod.spec.hostname) for pod in present)
        shared = [hostname for hostname, count in counts.items() if count > 1]
        assert not shared, f"several pods have the hostname {shared}"

    def _drain(self, without):
        for _ in range(500):
            if not self.round(without=without):
                return
        due = [name for name, _ in self._steps() if not name.startswith("node")]
        raise AssertionError(f"the operator does not come to rest: {due} {self.writes[-3:]}")

    def _steps(self):
        for reconciler, name in RECONCILERS.items():
            for key in self.queues[name].due(self.now):
                label = str(key).partition("/")[2]
                yield f"{reconciler} {label}", partial(self.run, reconciler, key)
        for pod in self.view.pods:
            yield f"node {pod.metadata.name}", partial(self.node_step, key_of(pod))

    def _shuffled(self, chance):
        steps = sorted(self._steps(), key=lambda step: step[0])
        return chance.sample(steps, len(steps))

    def node_step(self, key, limit=None):
        if (pod := self.view.pods.get(key)) and set_key_of(pod) in self.sets:
            self.sets[set_key_of(pod)].node_step(pod)

    def _sweep(self):
        before, start = self.cluster.version, len(self.writes)
        timers = {name: dict(queue.timers) for name, queue in self.queues.items()}
        for reconciler, key in list(self._all_keys()):
            if key not in self.queues[RECONCILERS[reconciler]].retries:
                self.run(reconciler, key)
            if self.cluster.version > before:
                what = self.writes[start:] or "a status"
                raise MissedWakeUp(f"nothing woke {reconciler} {key}, which wrote {what}")
        self._drain("node")
        if self.cluster.version > before:
            raise MissedWakeUp(f"a reconcile at rest led to writes: {self.writes[start:]}")
        for name, queue in self.queues.items():
            for key, due in queue.timers.items():
                if key not in timers[name] or due < timers[name][key]:
                    raise MissedWakeUp(f"no timer would have woken {name} {key} at {due}")
            queue.timers = timers[name]

    def _all_keys(self):
        view = self.view
        # Slow start holds new replicas back on purpose while others are failing to get pods.
        wanted = not any(queue.retries for queue in self.queues.values())
        for pcs in view.sets:
            key, resolved = key_of(pcs), self.context.sets.get(key_of(pcs))
            yield from (("set", key), ("resources", ScopeKey(*key, kinds.SET, key.name)))
            size = min(resolved.replicas, 32) if resolved and wanted else 0
            for number in sorted({*range(size), *view.indices_in_set(key)}):
                replica = Replica(*key, number)
                yield from (
                    (name, replica) for name in ("replica", "rollout", "disruption", "termination")
                )
                yield "resources", ScopeKey(*key, kinds.SET, key.name, number)
                if view.cliques_in[replica] or view.groups_in[replica]:
                    yield "gang", GangKey(replica)
        for group in view.groups:
            key, size = key_of(group), min(group.spec.replicas, 4) if wanted else 0
            scope = partial(ScopeKey, *set_key_of(group), kinds.GROUP, key.name)
            yield from (("group", key), ("resources", scope()))
            for number in sorted({*range(size), *view.indices_in_group(group)}):
                yield from (("members", Replica(*key, number)), ("resources", scope(number)))
        for clique in filter(set_key_of, view.cliques):
            yield "clique", key_of(clique)
            yield "resources", ScopeKey(*set_key_of(clique), kinds.CLIQUE, clique.metadata.name)
        workloads = view.stores[kueue.WORKLOAD]
        gangs = dict.fromkeys(map(gang_key_of, (*view.cliques, *view.pod_gangs, *workloads)))
        yield from (("gang", key) for key in gangs if key)
        scopes = (scope_key_of(obj) for store in view.resource_stores.values() for obj in store)
        yield from (("resources", key) for key in scopes if key)
        made = dict.fromkeys(map(scope_key_of, filter(made_for, view.volume_claims)))
        yield from (("retention", key) for key in made if key)
        yield from (("binding", key_of(binding)) for binding in view.bindings)
        yield from (("placement", CYCLE), ("placement", DEADLOCKS))

    def set_status(self, owner, status):
        self._count_write()
        return super().set_status(owner, status)

    def _count_write(self):
        if self._writes_left is not None:
            if not self._writes_left:
                raise _Interrupted
            self._writes_left -= 1

    def _admit(self, write):
        self._count_write()
        for simulation in self.sets.values():
            write = simulation.admit(write)
            simulation.before_write(write)
        return write

    def _on_write(self, write):
        self.writes.append(write)
        for simulation in self.sets.values():
            simulation.after_write(write)
