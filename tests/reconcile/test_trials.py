"""Until a new unit serves, only the update's own trial runs the new template."""

import pytest

from grove.api import kinds
from grove.offline.driver import Refusal
from grove.plan.core.writes import Create
from tests.support.manifests import clique, group, pcs
from tests.support.quota import BACKOFF, Quota
from tests.support.simulation import Simulation


def standalone(tag, size=4, minimum=1, pace=None, **fields):
    return pcs(clique("w", size, minAvailable=minimum, image=f"m:{tag}", pace=pace), **fields)


def grouped(tag, size=4, minimum=1, pace=None, **fields):
    paced = {"rollingUpdate": pace} if pace else {}
    groups = [group("g", "w", replicas=size, minAvailable=minimum, **paced)]
    return pcs(clique("w", image=f"m:{tag}"), groups=groups, **fields)


EACH = pytest.mark.parametrize("build", [standalone, grouped])
BAD = pytest.mark.parametrize("bad", ["broken", "crashing", "huge"])


def ready(sim):
    return sum(pod.ready for pod in sim.pods().values())


def with_room_for(sim, pods):
    """Like a scheduler, this gives freed room to the pod that has waited longest."""

    def fits(pod):
        everyone = sim.all(kinds.POD)
        waiting = (p for p in everyone if not (p.scheduled or p.gated))
        first = min(waiting, key=lambda p: int(p.metadata.uid.removeprefix("uid-")))
        return sum(p.scheduled for p in everyone) < pods and first.metadata.uid == pod.metadata.uid

    sim.fits = fits
    return sim


@EACH
@BAD
def test_a_stalled_update_heals_and_scales_out_on_the_last_good_template(build, bad):
    sim = Simulation(build("1")).settle().apply(build(bad)).settle()

    sim.lose(list(sim.pods())[2]).settle()
    sim.apply(build(bad, 6)).restart().settle().wait(600).settle()

    assert sim.tags() == [bad, *"11111"]
    assert ready(sim) == 5


@EACH
def test_other_set_replicas_heal_and_are_added_on_the_last_good_template(build):
    sim = Simulation(build("1", 2, replicas=2)).settle()
    sim.apply(build("broken", 2, replicas=2)).settle()

    sim.lose(*sim.pods("app-1")).scale(kinds.SET, "app", 3).settle()

    assert sim.tags() == ["broken", *"11111"]


@EACH
def test_an_edit_that_also_scales_out_risks_only_its_trial(build):
    sim = Simulation(build("1")).settle()

    sim.apply(build("broken", 8)).settle()

    assert (sim.tags().count("broken"), ready(sim)) == (1, 7)


@EACH
def test_once_a_new_unit_serves_added_units_get_the_new_template(build):
    sim = Simulation(build("1")).settle()
    first = next(iter(sim.pods()))
    sim.starts = lambda pod: pod.spec.hostname == first
    sim.apply(build("2")).settle()

    sim.apply(build("2", 6)).settle()

    assert sim.tags() == [*"221122"]


@EACH
def test_a_trial_has_served_only_after_min_ready_seconds(build):
    pace = {"minReadySeconds": 60}
    sim = Simulation(build("1", pace=pace)).settle().wait(100).apply(build("2", pace=pace)).settle()

    assert sim.apply(build("2", 5, pace=pace)).settle().tags() == [*"21111"]
    assert sim.wait(60).settle().apply(build("2", 6, pace=pace)).settle().tags() == [*"221112"]


@EACH
def test_a_component_that_returns_from_zero_has_nothing_to_lose(build):
    sim = Simulation(build("1")).settle().apply(build("1", 0)).settle()
    sim.starts = lambda pod: False

    assert sim.apply(build("2")).settle().tags() == ["2"] * 4


@EACH
def test_a_template_that_never_served_is_not_fallen_back_on(build):
    sim = Simulation(build("broken")).settle()
    sim.starts = lambda pod: False

    assert sim.apply(build("2", 6)).settle().tags() == ["2"] * 6


@EACH
@pytest.mark.parametrize("minimum", [1, 4])
def test_units_that_are_briefly_unready_are_spared(build, minimum):
    sim = Simulation(build("1", minimum=minimum)).settle()
    uids, flapping = sim.uids(), list(sim.pods())[:3]

    sim.unready(*flapping).settle().apply(build("broken", minimum=minimum)).settle()

    assert sim.replaced_since(uids) == flapping[:1]


@EACH
@pytest.mark.parametrize("strategy", ["RollingRecreate", "Coherent"])
@pytest.mark.parametrize("added_with_the_edit", [False, True])
def test_units_that_never_had_nodes_do_not_stall_an_update(build, strategy, added_with_the_edit):
    first = build("1", 3 if added_with_the_edit else 6, strategy=strategy)
    sim, serving = with_room_for(Simulation(first), 3).settle(), []
    sim.after_write = lambda _: serving.append(ready(sim))

    sim.apply(build("2", 6, strategy=strategy)).settle()

    assert sim.tags() == ["2"] * 6
    assert (min(serving), ready(sim)) == (2, 3)
    assert sim.says("UpdateInProgress") == ("False", "NoActiveUpdate")


@EACH
def test_units_that_a_quota_refuses_do_not_stall_an_update(build):
    sim = Simulation(build("1", 6))
    Quota(sim, 3)

    sim.settle().apply(build("2", 6))
    for _ in range(6):
        sim.settle().wait(BACKOFF)

    assert (sim.tags(), ready(sim)) == (["2"] * 3, 3)


@EACH
@BAD
def test_units_without_nodes_do_not_widen_the_budget_of_a_bad_update(build, bad):
    sim = Simulation(build("1", 5))
    usually = sim.fits
    sim.fits = lambda pod: usually(pod) and sum(p.scheduled for p in sim.all(kinds.POD)) < 3

    sim.settle().apply(build(bad, 5)).settle().wait(600).settle()

    assert ready(sim) == 2


@EACH
@pytest.mark.parametrize("refusal", ["a policy denies it", "exceeded quota: team"])
def test_a_trial_that_admission_refuses_holds_up_no_healing_or_scale_out(build, refusal):
    def admit(write):
        if isinstance(write, Create) and write.kind == kinds.POD and "m:2" in str(write.manifest):
            raise Refusal(refusal)
        return write

    sim = Simulation(build("1")).settle()
    sim.admit = admit
    sim.apply(build("2")).settle()

    sim.lose(list(sim.pods())[1]).apply(build("2", 6)).settle().wait(BACKOFF).settle()
    written = len(sim.writes)

    assert (sim.tags(), ready(sim)) == (["1"] * 5, 5)
    assert sim.wait(BACKOFF).settle().writes[written:] == []


@EACH
def test_reverting_a_template_that_has_crashed_everywhere_replaces_all_at_once(build):
    sim = Simulation(build("1")).settle().apply(build("2")).settle()
    for hostname in sim.pods():
        sim.crash(hostname)
    sim.starts = lambda pod: False

    assert sim.settle().apply(build("1")).settle().tags() == ["1"] * 4


@EACH
def test_a_replica_that_first_serves_on_an_earlier_template_sets_its_timers(build):
    pace, held = {"minReadySeconds": 30}, {"type": "RollingRecreate", "paused": True}
    sim = Simulation(build("1", pace=pace)).settle(without=("node",))

    sim.apply(build("2", pace=pace, strategy=held)).settle()  # Fails if a timer is missing.

    assert sim.tags() == ["1"] * 4
    assert ready(sim) == 4


def test_a_clique_is_on_the_newest_generation_as_soon_as_its_minimum_serves():
    on_delete = {"type": "OnDelete"}
    sim = Simulation(standalone("1", 2, strategy=on_delete)).settle()
    sim.apply(standalone("2", 2, strategy=on_delete)).settle()
    sim.lose("app-0-w-0", "app-0-w-1").settle(without=("node",)).settle(without=("clique",))

    sim.unready("app-0-w-1").run("clique", "app-0-w")

    status = sim.get(kinds.CLIQUE, "app-0-w").status
    assert status.current_pod_clique_set_generation_hash == sim.resolved.revision.generation_hash
