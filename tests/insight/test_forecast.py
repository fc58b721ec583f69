"""What `grove diff` predicts, against what all of the operator's decisions then do."""

import random

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from grove.api import kinds
from grove.insight.snapshot import Snapshot
from grove.offline.edit_forecast import Action, forecast
from grove.offline.ordered import OrderedDriver
from grove.plan.validation import validate_set
from tests.support.forecasts import lows, predicted, steps
from tests.support.manifests import clique, group, pcs
from tests.support.simulation import Simulation
from tests.support.views import ENVIRONMENT, NOW, changed, view


def serving(web="1", worker="1", *, pods=3, instances=3, ranks=1, least=1, budget=None, **fields):
    pace = {"maxUnavailable": budget} if budget else None
    paced = {"rollingUpdate": pace} if pace else {}
    return pcs(
        clique("web", pods, minAvailable=least, image=f"m:{web}", pace=pace),
        clique("leader"),
        clique("worker", ranks, minAvailable=1, image=f"m:{worker}"),
        groups=[group("g", "leader", "worker", replicas=instances, minAvailable=least, **paced)],
        **fields,
    )


def running(manifest):
    return Simulation(manifest).settle().wait(1)


class Course:
    """Carries an edit out. Pods start one at a time, and only when nothing else can happen."""

    def __init__(self, sim, manifest, chance=None):
        before, started = sim.uids(), set()
        self.order, self.lowest = [], {"web": 10**9, "g": 10**9}
        sim.starts = lambda pod: pod.metadata.uid in started
        self._sim, self._replicas = sim, min(sim.pcs.spec.replicas, manifest["spec"]["replicas"])
        sim.apply(manifest)
        while True:
            sim.settle().wait(1)
            self._measure()
            self.order.append(set(sim.replaced_since(before)).difference(*self.order))
            waiting = [pod for pod in sim.pods().values() if pod.scheduled and not pod.ready]
            if not waiting:
                break
            started.update(
                p.metadata.uid for p in ([chance.choice(waiting)] if chance else waiting)
            )
        after = sim.uids()
        self.created, self.deleted = after.keys() - before.keys(), before.keys() - after.keys()
        self.restarted = set(sim.replaced_since(before)) - self.deleted

    def _measure(self):
        ready = {name for name, pod in self._sim.pods().items() if pod.ready}
        for home in (f"app-{replica}" for replica in range(self._replicas)):
            web = sum(name.startswith(f"{home}-web") for name in ready)
            roles = [[f"{home}-g-{j}-{role}" for role in ("leader", "worker")] for j in range(9)]
            whole = sum(all(any(n.startswith(r) for n in ready) for r in pair) for pair in roles)
            self.lowest = {"web": min(self.lowest["web"], web), "g": min(self.lowest["g"], whole)}

    def check(self, result):
        created = set(result.hostnames(Action.CREATE))
        assert created == self.created
        assert set(result.hostnames(Action.DELETE)) == self.deleted
        assert set(result.hostnames(Action.RESTART)) - created == self.restarted


def test_components_roll_side_by_side_and_set_replicas_in_turn():
    sim, edit = running(serving(replicas=2, pods=2)), serving("2", "2", replicas=2, pods=2)

    result = predicted(sim, edit)

    assert steps(result) == [
        (1, "restart", "0-web-0 0-g-0-leader-0 0-g-0-worker-0"),
        (2, "restart", "0-web-1 0-g-1-leader-0 0-g-1-worker-0"),
        (3, "restart", "0-g-2-leader-0 0-g-2-worker-0"),
        (4, "restart", "1-web-0 1-g-0-leader-0 1-g-0-worker-0"),
        (5, "restart", "1-web-1 1-g-1-leader-0 1-g-1-worker-0"),
        (6, "restart", "1-g-2-leader-0 1-g-2-worker-0"),
    ]
    assert (lows(result), result.fewest_replicas) == ({"web": 1, "g": 2}, 2)
    order = [sorted(names) for names in Course(sim, edit).order if names]
    assert order == [sorted(f"app-{name}" for name in step[2].split()) for step in steps(result)]


def test_pods_that_race_with_a_coherent_step_may_cost_the_whole_budget():
    shape = {"least": 2, "budget": 3}
    sim, edit = running(serving(**shape)), serving("2", pods=4, strategy="Coherent", **shape)

    result = predicted(sim, edit)
    sim.starts = lambda pod: False
    sim.apply(edit).settle(without="node")  # The step is taken before the added pod has its node.

    assert "the order may differ" in result.notes[0]
    assert lows(result)["web"] == Course(sim, edit).lowest["web"] == 1


@pytest.mark.parametrize("strategy", ["RollingRecreate", "Coherent"])
def test_a_component_that_grows_is_at_its_lowest_before_the_added_pods_are_ready(strategy):
    sim, edit = running(serving(pods=2)), serving("2", pods=4, strategy=strategy)

    assert lows(predicted(sim, edit))["web"] == Course(sim, edit).lowest["web"] == 2


def test_it_warns_of_troubled_pods_unless_the_edit_replaces_them_or_adds_none():
    sim = running(serving("broken", pods=2, instances=2))

    def notes(*tags, instances=2):
        return predicted(sim, serving(*tags, pods=2, instances=instances)).notes

    (warning,) = notes("broken", instances=3)
    assert warning.startswith("The set has 2 other pods without nodes or failing")
    assert notes("broken", "2") == [warning]
    assert notes("2") == notes("broken", instances=1) == []


def test_a_component_with_no_surplus_takes_its_set_replica_down():
    sim = running(serving(replicas=2, pods=1))

    result = predicted(sim, serving("2", replicas=2, pods=1))

    assert (lows(result), result.fewest_replicas) == ({"web": 0}, 1)


def test_a_broken_set_replica_and_its_broken_pod_go_first():
    sim = running(serving(replicas=2, least=3)).crash("app-1-web-2").settle()

    result = predicted(sim, serving("2", replicas=2, least=3))

    assert result.hostnames(Action.RESTART)[:2] == ["app-1-web-2", "app-1-web-0"]
    assert result.fewest_replicas == 1


def test_set_replicas_that_differ_only_in_the_age_of_pods_keep_their_own_order():
    sim = running(serving(replicas=3, instances=1))
    sim.lose("app-1-web-0").settle().wait(1).lose("app-2-web-1").settle().wait(1)

    def restarts(**sizes):
        result = predicted(sim, serving("2", replicas=3, instances=1, **sizes))
        return " ".join(names for _, action, names in steps(result) if action == "restart")

    assert restarts() == "0-web-0 0-web-1 0-web-2 1-web-1 1-web-2 1-web-0 2-web-0 2-web-2 2-web-1"
    assert restarts(pods=2) == "0-web-0 0-web-1 1-web-1 1-web-0 2-web-0 2-web-1"


def test_set_replicas_in_the_same_state_are_reconciled_once(monkeypatch):
    sim = running(serving(replicas=2)).apply(serving(replicas=4)).settle().wait(1)
    built, build = [], OrderedDriver.build

    def counted(driver, resolved, key, **options):
        built.append(key.number)
        return build(driver, resolved, key, **options)

    monkeypatch.setattr(OrderedDriver, "build", counted)
    result = predicted(sim, serving("2", replicas=7))

    assert built == [0, 4]
    # The added replicas begin on the template that has served, apart from the update's trial.
    assert len(set(result.hostnames(Action.RESTART))) == 7 * 3 - 1
    assert len(set(result.hostnames(Action.CREATE))) == 3 * 9


def test_coherent_steps_that_overlap_are_counted_at_their_worst():
    shape = {"pods": 6, "instances": 6, "least": 2, "budget": 3, "strategy": "Coherent"}
    sim = running(serving(**shape))

    result = predicted(sim, serving("2", "2", **shape))

    assert [len(step[2].split()) for step in steps(result)] == [6, 6, 6]
    assert lows(result) == {"web": 3, "g": 3}


def test_new_pods_use_up_the_budget_before_any_old_one_goes():
    result = predicted(running(serving(pods=1)), serving("2", pods=2))

    assert steps(result) == [(1, "create", "0-web-1"), (2, "restart", "0-web-0")]
    assert lows(result) == {"web": 1}


def test_a_count_that_was_scaled_stays_unless_the_template_changes_it():
    sim = running(serving()).scale(kinds.CLIQUE, "app-0-web", 5).settle()

    assert steps(predicted(sim, serving())) == []
    assert steps(predicted(sim, serving(pods=4))) == [(1, "delete", "0-web-4")]


def test_a_default_that_is_spelt_out_restarts_nothing():
    edit = serving()
    edit["spec"]["template"]["cliques"][0]["spec"]["podSpec"]["hostNetwork"] = False

    assert predicted(running(serving()), edit).moves == []


def test_a_revert_restarts_only_what_the_bad_edit_reached():
    sim = running(serving()).apply(serving("broken")).settle()

    assert steps(predicted(sim, serving())) == [(1, "restart", "0-web-0")]


@pytest.mark.parametrize(
    ("strategy", "restarts", "until"),
    [
        ({"paused": True}, 0, "6 pods would stay on an earlier template until you resume"),
        ({"partition": 1}, 3, "3 pods would stay on an earlier template until you lower"),
        ("OnDelete", 0, "6 pods would stay on an earlier template until you delete them"),
    ],
)
def test_what_is_held_back_is_counted_with_its_reason(strategy, restarts, until):
    result = predicted(running(serving(replicas=2)), serving("2", replicas=2, strategy=strategy))

    assert len(result.hostnames(Action.RESTART)) == restarts
    assert [note[: len(until)] for note in result.notes] == [until]


def test_units_that_never_had_nodes_put_the_forecast_in_doubt():
    sim = Simulation(serving())
    sim.fits = lambda pod: "-g-2-" not in pod.spec.hostname

    (note,) = predicted(sim.settle(), serving(worker="2")).notes

    assert note.startswith("g has 1 replica without nodes")


def test_a_new_set_only_creates():
    new = view(serving(pods=1, instances=1))
    accepted = validate_set(new, None, ENVIRONMENT).accepted

    result = forecast(Snapshot(new), new, accepted, ENVIRONMENT, NOW)

    assert steps(result) == [(1, "create", "0-web-0 0-g-0-leader-0 0-g-0-worker-0")]


def test_a_set_with_no_revision_is_compared_as_at_a_takeover():
    sim = running(serving())
    snapshot, edit = sim.snapshot(), changed(sim.pcs, spec=dict(view(serving("2")).spec))
    bare = Snapshot(sim.pcs, snapshot.groups, snapshot.cliques, snapshot.pod_gangs, snapshot.pods)

    result = forecast(bare, edit, validate_set(edit, None, ENVIRONMENT).accepted, ENVIRONMENT, NOW)

    assert result.hostnames(Action.RESTART) == [f"app-0-web-{index}" for index in range(3)]


SIZES = st.fixed_dictionaries(
    {
        "replicas": st.integers(1, 2),
        "pods": st.integers(2, 4),
        "instances": st.integers(2, 3),
        "ranks": st.integers(1, 2),
    }
)
STRATEGIES = ["RollingRecreate", "Coherent", "OnDelete", {"partition": 1}, {"paused": True}]


@settings(max_examples=12)
@given(SIZES, st.none() | SIZES, st.sampled_from(STRATEGIES), st.integers(0, 2**16))
def test_any_edit_does_what_was_predicted_and_never_serves_less(sizes, resized, strategy, seed):
    chance = random.Random(seed)
    least, budget = chance.choice([(1, None), (2, None), (1, 2), (2, 3)])
    shape = {"least": least, "budget": None if strategy == "OnDelete" else budget}
    sim = running(serving(**sizes, **shape))
    edit = serving(
        *chance.choice(["12", "21", "22"]), **resized or sizes, **shape, strategy=strategy
    )

    result = predicted(sim, edit)

    course = Course(sim, edit, chance)
    course.check(result)
    for component, lowest in lows(result).items():
        assert course.lowest[component] >= lowest
        if strategy != "Coherent" and not resized:
            assert course.lowest[component] == lowest
