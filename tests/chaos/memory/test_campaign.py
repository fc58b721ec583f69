"""A sample of the in-memory campaign, and proof that it notices the loss of a safeguard."""

import os
import subprocess
import sys

import pytest

from grove.api import kinds, labels
from grove.plan.core.writes import annotating
from grove.plan.reconcile.effects import Outcome
from grove.runtime.informer import Informer
from grove.runtime.store import Store
from tests.chaos.memory import __main__ as command
from tests.chaos.memory import faults
from tests.chaos.memory.campaign import calm_run, run, seeds_of
from tests.chaos.memory.stories import STORIES
from tests.chaos.memory.trial import Trial
from tests.support.manifests import ROOT


@pytest.mark.parametrize("story", STORIES)
def test_faults_change_nothing_in_the_outcome(story):
    result = next(each for each in map(run, seeds_of(story)) if each.struck or each.problems)

    assert not result.problems, f"replay it with --seed {result.seed}"


def without_the_list_after_an_unanswered_write(monkeypatch):
    async def list_nothing(*_):
        return []

    monkeypatch.setattr(Informer, "list_live", list_nothing)


def without_resource_versions(monkeypatch):
    patch = Informer.patch

    def unguarded(*arguments, **options):
        return patch(*arguments, **options | {"if_unchanged": False})

    monkeypatch.setattr(Informer, "patch", unguarded)


def without_seeing_its_own_writes(monkeypatch):
    monkeypatch.setattr(Store, "remember", lambda *_: None)


def without_retries(monkeypatch):
    monkeypatch.setattr(Outcome, "add_failure", lambda *_, **__: None)


def with_extra_units_recorded_only_in_memory(monkeypatch):
    """The record then ends with the process."""
    start = Trial.start_operator

    def start_without_it(trial):
        for kind in (kinds.CLIQUE, kinds.GROUP):
            for name in trial.sim.names(kind):
                if labels.SURGE_RECORD in trial.sim.get(kind, name).metadata.annotations:
                    trial.sim.patch(kind, name, annotating({labels.SURGE_RECORD: None}))
        start(trial)

    monkeypatch.setattr(Trial, "start_operator", start_without_it)


@pytest.mark.parametrize(
    ("weaken", "fault", "story", "problem"),
    [
        (
            with_extra_units_recorded_only_in_memory,
            faults.CRASH,
            "move-on-request",
            "without cause",
        ),
        (
            without_the_list_after_an_unanswered_write,
            faults.LOST_ANSWER,
            "scale-out",
            "pods were made",
        ),
        (without_retries, faults.LOST_REQUEST, "repair", "nothing woke"),
        (without_resource_versions, faults.LATE_COMMIT, "kueue-eviction", "without cause"),
        (without_seeing_its_own_writes, faults.STALE_VIEW, "repair", "pods were made"),
    ],
)
def test_the_campaign_notices_the_loss_of_a_safeguard(weaken, fault, story, problem, monkeypatch):
    calm_run(story)
    weaken(monkeypatch)

    results = (run(seed, among=[fault]) for seed in seeds_of(story))
    caught = (each for each in results if any(problem in found for found in each.problems))

    result = next(caught, None)
    assert result, "no schedule of the campaign noticed"
    monkeypatch.undo()
    assert run(result.seed, among=[fault]).problems == []


def test_the_command_prints_what_struck_and_fails_with_a_schedule(monkeypatch, capsys):
    arguments = ["--story=repair", f"--schedules={20 * len(STORIES)}", "--processes=1"]
    command.main(arguments)
    assert "| `crash` | " in capsys.readouterr().out

    without_retries(monkeypatch)

    with pytest.raises(SystemExit, match="--seed"):
        command.main(arguments)
    assert ", repair: " in capsys.readouterr().out


def test_a_seed_gives_the_same_run_whatever_the_hash_seed():
    seed = seeds_of("drain-in-rollout")[0]
    arguments = [sys.executable, "-m", "tests.chaos.memory", f"--seed={seed}"]

    first, second = (
        subprocess.check_output(arguments, cwd=ROOT, env=os.environ | {"PYTHONHASHSEED": each})
        for each in "12"
    )

    assert first == second
    assert b"FAULT" in first
