"""What goes wrong between the operator and the cluster, and at which writes."""

import math
from collections import Counter
from dataclasses import dataclass
from typing import NamedTuple

from grove.runtime import errors

CRASH, LOST_ANSWER, LOST_REQUEST = "crash", "lost-answer", "lost-request"
LATE_COMMIT, STALE_VIEW = "late-commit", "stale-view"
FAULTS = CRASH, LOST_ANSWER, LOST_REQUEST, LATE_COMMIT, STALE_VIEW


class Crash(BaseException):
    """Ends the operator's process. No handler of the operator may see it."""


class Fault(NamedTuple):
    name: str
    write: int
    """How many writes the operator has sent before it."""
    rounds: float
    """How long a late write or a stale view lasts. Infinity is until the operator is idle."""
    kinds: frozenset = frozenset()
    """Those whose events a stale view holds back."""
    stalls_watch: bool = False
    """The timeout comes with a stale view of the kind that was written."""

    def __str__(self):
        of = f" of {', '.join(sorted(kind.kind for kind in self.kinds))}" if self.kinds else ""
        return f"{self.name}{of} at write {self.write}"


def draw(chance, names, writes, changed):
    """Faults come close together more often than not, since some do harm only with another."""
    faults, write = [], chance.randrange(writes)
    for _ in range(chance.choice([2, 3, 4, 6, 8, 12])):
        name = chance.choice(names)
        rounds = chance.choice([1, 2, 4, 8, math.inf, math.inf])
        if name == STALE_VIEW:
            share = chance.choice([0, 0.3, 0.6, 1])
            held = [k for k in sorted(set(changed)) if chance.random() < share]
            start = 0 if chance.random() < 0.2 else max(0, write - chance.randrange(6))
            faults.append(Fault(name, start, rounds, frozenset([*held, chance.choice(changed)])))
        elif not any(fault.write == write and not fault.kinds for fault in faults):
            faults.append(Fault(name, write, rounds, stalls_watch=chance.random() < 0.5))
        write = chance.randrange(writes) if chance.random() < 0.4 else write + chance.randrange(3)
    return sorted(faults, key=lambda fault: fault.write)


@dataclass(eq=False)
class _Lasting:
    fault: Fault
    rounds_left: float
    store: object = None
    """Stores a late write."""
    has_struck: bool = False


class Injector:
    """Every write of the operator passes through `send`."""

    def __init__(self, faults, trial):
        self.writes = 0
        self.struck = Counter()
        self.late_creations = []
        """The kind and the name of each object."""
        self.lasting = []
        """The stale views and the writes that are yet to be stored."""
        self.faults, self._trial = list(faults), trial
        self._begin_stale_views()

    def send(self, store, verb, kind, name, patch=None):
        fault = next((f for f in self.faults if f.write == self.writes and not f.kinds), None)
        self._begin_stale_views()
        what, note = f"{verb} {kind.kind} {name}", self._trial.note
        note(f"write {self.writes}: {what}", patch)
        self.writes += 1
        self._trial.meanwhile()
        try:
            if fault:
                self._strike(fault, store, verb, kind, name)
            answer = store()
        except errors.ApiError as error:
            note(f"{what} fails: {error}")
            raise
        self._trial.meanwhile()
        return answer

    def _strike(self, fault, store, verb, kind, name):
        """A fault that needs the write to be stored does not strike one that is refused."""

        def store_late():
            store()
            self.struck[LATE_COMMIT] += 1
            if verb == "create":
                self.late_creations.append((kind, name))

        if fault.name == LATE_COMMIT:
            self.lasting.append(_Lasting(fault, fault.rounds, store_late))
        else:
            if fault.name != LOST_REQUEST:
                store()
            self.struck[fault.name] += 1
        self._trial.note(f"FAULT {fault}")
        if fault.name == CRASH:
            self.lasting = [each for each in self.lasting if each.store]
            raise Crash
        if fault.stalls_watch:
            self._begin(Fault(STALE_VIEW, fault.write, fault.rounds, frozenset([kind])))
        raise errors.ApiError(504, "the request timed out")

    def _begin_stale_views(self):
        for fault in [f for f in self.faults if f.kinds and f.write <= self.writes]:
            self.faults.remove(fault)
            self._begin(fault)

    def _begin(self, stale_view):
        self._trial.note(f"FAULT {stale_view}")
        self.lasting.append(_Lasting(stale_view, stale_view.rounds))

    def holds(self, kind):
        """Is asked for an event that is due, so a stale view that holds it has struck."""
        holding = next((each for each in self.lasting if kind in each.fault.kinds), None)
        if holding and not holding.has_struck:
            holding.has_struck = True
            self.struck[STALE_VIEW] += 1
        return holding is not None

    def count_round(self):
        for each in list(self.lasting):
            each.rounds_left -= 1
            if each.rounds_left < 0:
                self.end(each)

    def end(self, lasting):
        self.lasting.remove(lasting)
        self._trial.note(f"END of {lasting.fault}")
        try:
            if lasting.store:
                lasting.store()
        except errors.ApiError as error:
            self._trial.note(f"it fails: {error}")
