"""Compares what `grove diff` predicts with what all of the operator's reconciles then do."""

import re
from collections import Counter, defaultdict

from grove.api import kinds
from grove.offline.edit_forecast import Action, forecast
from grove.plan.validation import validate_set
from tests.support.census import count, roles_by_revision
from tests.support.views import changed, view

_INDEX = re.compile(r"^(\w+-\d+-\w+)-\d+")


def predicted(sim, manifest):
    snapshot, environment = sim.snapshot(), sim.environment
    edited = changed(sim.pcs, spec=dict(view(manifest).spec))
    verdict = validate_set(edited, snapshot.resolved.accepted, environment)
    assert not verdict.errors
    return forecast(snapshot, edited, verdict.accepted, environment, sim.now)


def steps(result):
    told = {}
    for step, action, hostnames, _ in result.moves:
        told.setdefault((step, action.value), []).extend(h.removeprefix("app-") for h in hostnames)
    return [(*key, " ".join(names)) for key, names in told.items()]


def lows(result):
    return {low.component: low.available for low in result.lows.values()}


class Outcome:
    """Carries an edit out. Pods stop, and then start, only when nothing else can happen."""

    def __init__(self, sim, manifest):
        self._sim, self._replicas = sim, range(manifest["spec"]["replicas"])
        self.created, self.deleted, self.lowest, self.revisions = Counter(), Counter(), {}, []
        self._live, started, stopped = self._pods(), set(), set()
        sim.starts = lambda pod: pod.metadata.uid in started
        sim.stops = lambda pod: pod.metadata.uid in stopped
        sim.after_write = lambda _: self._note_pods()
        sim.apply(manifest)
        while True:
            sim.settle().wait(1)
            self._measure()
            pods = sim.all(kinds.POD)
            if stopping := {pod.metadata.uid for pod in pods if pod.metadata.terminating}:
                stopped |= stopping
            elif (
                starting := {p.metadata.uid for p in pods if p.scheduled and not p.ready} - started
            ):
                started |= starting
            else:
                break
        sim.starts = sim.stops = lambda pod: True
        sim.after_write = lambda _: None

    def _pods(self):
        return {uid: hostname for hostname, uid in self._sim.uids().items()}

    def _note_pods(self):
        before, self._live = self._live, self._pods()
        self.created.update(name for uid, name in self._live.items() if uid not in before)
        self.deleted.update(name for uid, name in before.items() if uid not in self._live)

    def _measure(self):
        roles = defaultdict(set)
        for replica in self._replicas:
            for name, (_, serving) in count(self._sim, replica).items():
                self.lowest[name] = min(serving, self.lowest.get(name, serving))
            for revision, serving in roles_by_revision(self._sim, replica).items():
                roles[revision] |= serving
        self.revisions.append(list(roles.values()))

    def always_served(self, *layouts):
        """Whether at all times the components of one of these layouts served with one revision."""
        return all(any(r >= set(own) for r in roles for own in layouts) for roles in self.revisions)

    def check(self, result):
        """Where the forecast says that indices depend on timing, they are not compared."""
        has_indices = not any("hostnames may differ" in note for note in result.notes)

        def counted(names):
            return Counter(name if has_indices else _INDEX.sub(r"\1", name) for name in names)

        created, deleted, restarted = map(
            result.hostnames, (Action.CREATE, Action.DELETE, Action.RESTART)
        )
        assert counted(created + restarted) == counted(self.created.elements())
        assert counted(deleted + restarted) == counted(self.deleted.elements())
