"""Tells one story, with the faults and the order of steps that one seed gives."""

from contextlib import contextmanager
from functools import partial

from grove.api import kinds
from grove.plan.core.keys import controller_uid
from grove.runtime.objects import key_of
from tests.chaos.memory.faults import Crash, Injector
from tests.chaos.memory.process import Operator
from tests.chaos.memory.trace import described, phase_of, step_name
from tests.support.harness import RECONCILERS
from tests.support.maintenance import LAPSE, RETRY
from tests.support.views import seconds

_QUIET = seconds(LAPSE + 10)
"""The operator is at rest if it would write nothing for this long."""
_LONGEST_FAULT = seconds(20)
_MOST_ROUNDS = 1000
_STEPS = [*RECONCILERS, "node", "node"]


class Trial:
    """`site` has the true cluster, and plays the user, the scheduler and the kubelets."""

    def __init__(self, site, chance, faults=(), trace=None):
        self.site, self.sim, self._world = site, site.sim, site.sim.harness
        self._chance, self._trace, self._cluster = chance, trace, self._world.cluster
        # Which steps tend to lag, and how often a step lags, overlaps another, or lets a stale view
        # catch up a little.
        self._slow = chance.sample(_STEPS, chance.randint(1, 4))
        self._slowness = chance.choice([0.5, 0.8, 1])
        self._overlap = chance.choice([0, 0.1, 0.3]) if faults else 0
        self._trickle = chance.choice([0, 0, 0.3])
        self._running, self._drained, self._evict_at = [], set(), {}
        self.operator = self._standby = None
        self.injector = Injector(faults, self)
        if trace:
            self._cluster.stores[kinds.POD].subscribe(self._note_pod)

    # What stories use.

    def start_operator(self):
        self.note("the operator starts")
        self.operator = self._new_process()
        self._standby = self._new_process() if self._drained else None

    def empty_the_queues(self):
        """A new operator reconciles every key, which would hide that an act wakes too few."""
        with self._undisturbed():
            while self.operator.round():
                pass

    def drain(self, node):
        """From now on, each pod on the node is evicted, through a leader or a standby."""
        self._standby = self._new_process()
        self.sim.cordon(node)
        self._drained.add(node)

    def until(self, condition):
        """Runs until `condition` holds of the true cluster. Faults may be lasting then."""
        self._run(condition)
        assert condition(), "the operator came to rest before the story could go on"

    def rest(self):
        """Runs until no fault lasts and nothing happens. No wake-up may have been missed."""
        self._run(lambda: False)
        self.note("at rest")
        with self._undisturbed():
            self.operator.settle()

    @contextmanager
    def _undisturbed(self):
        disturbances = self.injector.faults, self._overlap
        self.injector.faults, self._overlap = [], 0
        yield
        self.injector.faults, self._overlap = disturbances

    def _new_process(self):
        return Operator(self._world, self.injector.send, self.meanwhile)

    # The order of steps.

    def meanwhile(self):
        """While a reconcile awaits an answer, events arrive, and other steps may run."""
        if self._chance.random() < 0.5:
            self._deliver()
        if len(self._running) > 2:
            return
        while self._chance.random() < self._overlap and (steps := self._steps()):
            self._take(*self._chance.choice(steps))

    def _run(self, is_done):
        version, changed_at, calm_at = None, self._world.now, self._world.now
        for _ in range(_MOST_ROUNDS):
            if is_done():
                return
            try:
                is_busy = self._round()
            except Crash:
                self._replace_operator()
                continue
            if version != self._cluster.version:
                version, changed_at = self._cluster.version, self._world.now
            if not self.injector.lasting:
                calm_at = self._world.now
            if not (is_busy or self._wait(changed_at + _QUIET, calm_at + _LONGEST_FAULT)):
                return
        raise AssertionError("the operator does not come to rest")

    def _round(self):
        """Takes the due steps in any order, and lets some lag. Returns whether any did work."""
        chance, version = self._chance, self._cluster.version
        self.injector.count_round()
        if chance.random() < 0.3 and any(q.retries for q in self.operator.queues.values()):
            self._world.now += seconds(1)  # A retry need not wait until all else is done.
        self._deliver(in_part=chance.random() < self._trickle)
        lagging = {
            chance.choice(_STEPS),
            *(s for s in self._slow if chance.random() < self._slowness),
        }
        steps = self._steps()
        chance.shuffle(steps)
        for are_lagging in (False, True):
            taken = [self._take(*step) for step in steps if (step[0] in lagging) == are_lagging]
            if any(taken) or self._cluster.version > version:
                return True
        return False

    def _steps(self):
        """Sorted, since triggers may queue keys in the order of a set."""
        operator, now, steps = self.operator, self._world.now, []
        for name, queue in RECONCILERS.items():
            due = sorted(operator.queues[queue].due(now), key=repr)
            steps += ((name, key, partial(self._reconcile, name)) for key in due)
        for pod in self._cluster.stores[kinds.POD]:
            if not (pod.gated or (pod.ready and pod.live)):
                steps.append(("node", key_of(pod), self._world.node_step))
            if pod.live and pod.spec.node_name in self._drained:
                steps.append(("evict", key_of(pod), self._evict))
        return steps + [("node", name, self._run_controller) for name in self.site.controllers]

    def _take(self, name, key, step):
        """Returns whether a reconcile ran. As on a work queue, no key runs twice at once."""
        if (name, key) in self._running:
            return False
        self._running.append((name, key))
        try:
            has_run = step(key)
        finally:
            self._running.pop()
        self._deliver()
        return has_run

    def _reconcile(self, name, key):
        if is_due := key in self.operator.queues[RECONCILERS[name]].ready:
            self.operator.run(name, key)
        return is_due

    def _run_controller(self, name):
        self.site.controllers[name]()

    def _evict(self, key):
        pods, now = self._cluster.stores[kinds.POD], self._world.now
        if (pod := pods.get(key)) and pod.live and self._evict_at.get(key, now) <= now:
            self._evict_at[key] = now + seconds(RETRY)
            asked = self._chance.choice([self.operator, self._standby])
            is_allowed = asked.allows_eviction(pod)
            who = "standby" if asked is self._standby else "leader"
            self.note(f"the {who} {'allows' if is_allowed else 'refuses'} the eviction")
            if is_allowed and (pod := pods.get(key)):
                self._cluster.evict(pod)

    def _deliver(self, *, in_part=False):
        def is_held(kind):
            return self.injector.holds(kind) and not (in_part and self._chance.random() < 0.7)

        for process in (self.operator, self._standby):
            if process and process.informers.undelivered:
                process.informers.deliver(is_held)

    def _replace_operator(self):
        """The nodes go on while no operator runs."""
        for _ in range(self._chance.choice([0, 0, 1, 3])):
            self._world.now += seconds(5)
            for pod in self._cluster.stores[kinds.POD]:
                self._world.node_step(key_of(pod))
        self.start_operator()

    def _wait(self, rests_at, faults_end_at):
        """Moves the clock to what is due next, or ends a fault. Returns False at rest."""
        queues, lasting = self.operator.queues.values(), self.injector.lasting
        times = [at for queue in queues for at in queue.timers.values()]
        times += (at for queue in queues for at, _ in queue.retries.values())
        times += (at for at in self._evict_at.values() if at > self._world.now)
        due = min(times, default=None)
        if lasting and not (due and due <= faults_end_at and self._chance.random() < 0.8):
            self.injector.end(self._chance.choice(lasting))
        elif due and due <= rests_at:
            self._world.now = max(due, self._world.now)
        else:
            return self._collect_garbage()
        return True

    def _collect_garbage(self):
        """Deletes what was created after its owner had gone. Returns whether there was any."""
        objects = [(kind, obj) for kind, store in self._cluster.stores.items() for obj in store]
        alive = {None, *(obj.metadata.uid for _, obj in objects)}
        garbage = [(kind, obj) for kind, obj in objects if controller_uid(obj) not in alive]
        version = self._cluster.version
        for kind, obj in garbage:
            self._cluster.delete(kind, obj)
        return self._cluster.version > version

    # The trace.

    def note(self, text, patch=None):
        if self._trace:
            steps = " > ".join(step_name(*step) for step in self._running)
            parts = steps and f"[{steps}]", text, patch and described(patch)
            self._trace(f"{self._world.now:%M:%S} {' '.join(filter(None, parts))}")

    def _note_pod(self, change):
        if not change.replayed and (phase := phase_of(change.new)) != phase_of(change.old):
            pod = change.objects[0]
            self.note(f"  {pod.spec.hostname} ({pod.metadata.name}) is {phase}")
