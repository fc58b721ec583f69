"""Turns a seed into a trial, and judges the trial against its story's run without faults."""

import random
import traceback
from collections import Counter
from functools import cache
from typing import NamedTuple

from structlog.testing import capture_logs

from grove.api import kinds, labels
from tests.chaos.invariants import Watchman
from tests.chaos.leftovers import leftovers
from tests.chaos.memory import faults
from tests.chaos.memory.sites import DRAINED
from tests.chaos.memory.stories import STORIES
from tests.chaos.memory.trial import Trial
from tests.chaos.stories import SCALED_GANGS
from tests.support.end_state import differences, state_of

SCHEDULES = 10_000
_SET = f"{kinds.SET.kind} app"


class Calm(NamedTuple):
    """A story's run without faults."""

    state: dict
    writes: int
    pods_created: int
    minimums: dict
    kinds: list
    """Those that changed, each as often as it did."""


class Result(NamedTuple):
    seed: int
    story: str
    faults: list
    struck: Counter
    problems: list


def story_of(seed):
    return list(STORIES)[seed % len(STORIES)]


def seeds_of(story):
    return range(list(STORIES).index(story), SCHEDULES, len(STORIES))


def run(seed, trace=None, among=faults.FAULTS):
    """`trace` is called with each line of the trace."""
    story, chance = STORIES[story_of(seed)], random.Random(seed)
    calm = calm_run(story.name)
    drawn = faults.draw(chance, among, calm.writes, calm.kinds)
    trial = Trial(_site_of(story), chance, drawn, trace)
    watchman, claims = _watch(trial, story, calm.minimums), _claims(trial)
    problems = _tell(trial, story)
    if not problems:
        state = _state(trial)
        problems += _flaws(trial, story, state, watchman)
        found, wanted = (s.get(_SET) if story.races else s for s in (state, calm.state))
        problems += (f"the end state differs: {each}" for each in differences(found, wanted))
        needed = 3 * story.pods if story.races else calm.pods_created
        late = sum(kind == kinds.POD for kind, _ in trial.injector.late_creations)
        allowed = needed + late + len(story.stopgaps)
        if watchman.created > allowed:
            problems.append(f"{watchman.created} pods were made, where {allowed} suffice")
        if lost := [name for name, uid in _claims(trial).items() if claims.get(name, uid) != uid]:
            problems.append(f"these claims were deleted and made again: {lost}")
    problems = [*dict.fromkeys(watchman.violations), *problems]
    return Result(seed, story.name, drawn, trial.injector.struck, problems)


@cache
def calm_run(name):
    story, minimums, changed = STORIES[name], {}, []
    trial = Trial(_site_of(story), random.Random(0))
    stores = trial.sim.harness.cluster.stores

    def learn(change):
        if change.new and (groups := change.new.spec.podgroups):
            minimums[change.new.metadata.name] = {g.name: g.min_replicas for g in groups}

    stores[kinds.GANG].subscribe(learn)
    for kind, store in stores.items():
        store.subscribe(lambda change, kind=kind: change.replayed or changed.append(kind))
    watchman = _watch(trial, story, minimums)
    problems = _tell(trial, story) or list(_flaws(trial, story, _state(trial), watchman))
    assert not (problems := watchman.violations + problems), f"{name} without faults: {problems}"
    minimums = SCALED_GANGS | minimums  # Timing decides whether an extra instance gets that far.
    return Calm(_state(trial), trial.injector.writes, watchman.created, minimums, sorted(changed))


@cache
def _beginning(name):
    """The harness on which the story's first set has come to rest."""
    story = STORIES[name]
    site = story.site(story.before)
    site.settle(story)
    return site.sim.harness


def _site_of(story):
    site = story.site(story.before)
    world = site.sim.harness
    world.reset()  # It only keeps the true cluster, and so needs no triggers.
    if story.is_new:
        world.cluster.skip_ahead()
    else:
        world.cluster.copy_from(_beginning(story.name).cluster)
        world.now = _beginning(story.name).now
    return site


def _watch(trial, story, minimums):
    pods = trial.sim.harness.cluster.stores[kinds.POD]
    watchman = Watchman(story, minimums, pods)

    def see(change):
        if not change.replayed:
            known = len(watchman.violations)
            if change.old is None:
                watchman.note_peers(change.new, trial.operator.view.pods)
            watchman.see(change.old, change.new)
            watchman.violations += trial.site.violations(change)
            for violation in watchman.violations[known:]:
                trial.note(f"VIOLATION: {violation}")

    pods.subscribe(see)
    return watchman


def _tell(trial, story):
    """Returns what ended the story early, and the errors that the operator logged."""
    with capture_logs() as log:
        try:
            if not story.unattended:
                trial.start_operator()
            if not (story.unattended or story.is_new):
                trial.empty_the_queues()
            story.act(trial)
            if story.unattended:
                trial.start_operator()
            trial.rest()
        except AssertionError as error:
            return [f"{type(error).__name__}: {error}"[:600]]
        except Exception:
            return [traceback.format_exc()]
    return [f"the operator logged {entry}" for entry in log if entry["log_level"] == "error"]


def _state(trial):
    """Without the nodes in affinities, victims' UIDs, and superseded revisions' annotations."""
    cluster = trial.sim.harness.cluster
    state = state_of(
        [
            cluster.manifest(kind, obj) | {"apiVersion": kind.api_version, "kind": kind.kind}
            for kind, store in cluster.stores.items()
            for obj in store
            if kind == kinds.SET or labels.MANAGED_BY in obj.metadata.labels
        ]
    )
    for kind, name in trial.injector.late_creations:
        if kind == kinds.VOLUME_CLAIM and _SET not in state:  # It may have come after its set went.
            state.pop(f"{kind.kind} {name}", None)
    for name, each in state.items():
        if name.startswith("Pod ") and "affinity" in each["spec"]:
            each["spec"]["affinity"] = sorted(each["spec"]["affinity"])
        if labels.HELD in each["annotations"]:
            each["annotations"][labels.HELD] = "true"
    for superseded in sorted(trial.sim.all(kinds.REVISION), key=lambda r: r.revision)[:-1]:
        state[f"{kinds.REVISION.kind} {superseded.metadata.name}"]["annotations"] = {}
    return state


def _claims(trial):
    return {c.metadata.name: c.metadata.uid for c in trial.sim.all(kinds.VOLUME_CLAIM)}


def _flaws(trial, story, state, watchman):
    """What is wrong at rest, whatever the run without faults came to."""
    pods = list(trial.sim.harness.cluster.stores[kinds.POD])
    on_drained_node = [p.spec.hostname for p in pods if p.spec.node_name == DRAINED]
    found = {
        "are left over": leftovers(state),
        "should have gone": watchman.survivors,
        "are still terminating": [name for name, each in state.items() if each["terminating"]],
        "are still on the drained node": story.on_drained_node and on_drained_node,
    }
    if (ready := sum(pod.ready for pod in pods)) != story.pods:
        yield f"{ready} pods are ready, and not {story.pods}"
    yield from (f"these {what}: {names}" for what, names in found.items() if names)
