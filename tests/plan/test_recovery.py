"""Gang termination, and recreating a replica when it loses a rank."""

import pytest

from grove.api import kinds, labels
from grove.backends.kai.objects import POD_GROUP
from grove.insight.causes import explain
from grove.insight.causes.cause import Evidence
from grove.plan.core.keys import GangKey, Replica
from tests.support.manifests import DISJOINT, clique, disjoint, group, pcs
from tests.support.simulation import Simulation
from tests.support.views import environment, seconds

DELAY = 600
FIRST = Replica("demo", "app", 0)
SECOND_INSTANCE = ["app-0-g-1-leader-0", "app-0-g-1-worker-0", "app-0-g-1-worker-1"]


def serving(tag="1", *, minimum=2, policy=None, pace=None, **fields):
    options = {"recoveryPolicy": policy, "rollingUpdate": pace}
    return pcs(
        clique("web", 2, image=f"m:{tag}", pace=pace),
        clique("leader"),
        clique("worker", 2, image=f"m:{tag}"),
        groups=[group("g", "leader", "worker", replicas=3, minAvailable=minimum, **options)],
        terminationDelay=f"{DELAY}s",
        **fields,
    )


def running(manifest=None):
    sim = Simulation(manifest or serving()).settle()
    return sim, sim.uids()


def recreations(sim):
    return [n.action for n in sim.notices() if not n.message.endswith("its template has changed")]


def test_a_broken_clique_recreates_its_set_replica_after_the_delay_and_no_other():
    sim, before = running(serving(replicas=2))
    kept = {obj.metadata.uid for k in (kinds.CLIQUE, kinds.GROUP, kinds.GANG) for obj in sim.all(k)}

    sim.crash("app-0-web-1").settle()

    assert sim.termination_plan(FIRST).requeue_at == sim.now + seconds(DELAY)
    assert sim.wait(DELAY - 1).settle().uids() == before
    assert sim.wait(1).settle().replaced_since(before) == list(sim.pods("app-0"))
    assert recreations(sim) == ["PodCliqueSetReplicaDelete"]
    assert {
        obj.metadata.uid for k in (kinds.CLIQUE, kinds.GROUP, kinds.GANG) for obj in sim.all(k)
    } == kept
    assert sim.says("Progressing") == ("True", "Complete")


def test_losing_pods_whose_replacements_find_no_node_is_a_breach_that_terminates():
    sim, before = running()
    sim.fits = lambda pod: False

    sim.lose("app-0-web-0").lose("app-0-web-1").settle().wait(DELAY).settle()

    assert sim.replaced_since(before) == list(before)


def test_recovering_in_time_resets_the_timer():
    sim, before = running()

    sim.crash("app-0-web-0").settle().wait(DELAY - 1).heal("app-0-web-0").settle()

    assert sim.crash("app-0-web-0").settle().wait(DELAY - 1).settle().uids() == before


def test_a_breach_that_healed_while_the_operator_was_down_costs_nothing():
    sim, _ = running()
    sim.crash("app-0-web-0").settle().heal("app-0-web-0").wait(10 * DELAY)

    assert sim.says("MinAvailableBreached", kinds.CLIQUE, "app-0-web")[0] == "True"
    assert sim.termination_plan(FIRST).writes == []


def test_one_group_replica_that_is_both_unscheduled_and_broken_goes_alone():
    sim, before = running()
    sim.fits = lambda pod: False

    sim.lose("app-0-g-1-leader-0").crash("app-0-g-1-worker-0").settle().wait(DELAY).settle()

    assert sim.replaced_since(before) == SECOND_INSTANCE
    assert recreations(sim) == ["PodCliqueScalingGroupReplicaDelete"]


def test_a_group_below_its_minimum_takes_its_set_replica_counting_from_when_it_fell_below():
    sim, before = running()

    sim.crash("app-0-g-0-leader-0").settle().wait(100).crash("app-0-g-2-leader-0").settle()

    assert sim.wait(DELAY - 1).settle().uids() == before
    assert sim.wait(1).settle().replaced_since(before) == list(before)


def test_scaled_counts_survive():
    sim, _ = running()
    sim.scale(kinds.CLIQUE, "app-0-web", 5).scale(kinds.GROUP, "app-0-g", 4)
    before = sim.scale(kinds.CLIQUE, "app-0-g-0-worker", 3).settle().uids()
    for index in range(4):
        sim.crash(f"app-0-web-{index}")

    sim.settle().wait(DELAY).settle()

    assert sim.replaced_since(before) == list(before) == list(sim.pods())


def test_one_write_commits_it_and_no_new_pod_joins_the_old_ones():
    sim, before = running()
    sim.crash("app-0-web-0").settle().wait(DELAY)

    assert len(sim.termination_plan(FIRST).writes) == 1
    sim.run("termination", FIRST)
    sim.settle(without=("termination", "members"))

    assert [pod.gated for pod in sim.pods("app-0-web").values()] == [True, True]
    assert sim.termination_plan(FIRST).writes == []
    assert sim.settle().replaced_since(before) == list(before)


def test_a_recreated_member_is_to_be_placed_anew_even_before_its_status_says_so():
    sim, _ = running()
    sim.crash("app-0-g-1-leader-0").settle().wait(DELAY).run("termination", FIRST)

    members = sim.gang(GangKey(FIRST)).members

    anew = [name for name, member in members.items() if not member.established]
    assert anew == ["app-0-g-1-leader", "app-0-g-1-worker"]


def test_a_set_that_never_fitted_is_left_alone_even_if_what_did_fit_fails():
    sim = Simulation(serving())
    sim.fits = lambda pod: "worker" not in pod.spec.hostname
    while sim.round():
        sim.wait(DELAY)  # However slow the operator is.

    sim.crash("app-0-web-0").crash("app-0-g-0-leader-0").settle().wait(100 * DELAY).settle()

    assert sim.says("MinAvailableBreached", kinds.GROUP, "app-0-g")[0] == "True"
    assert recreations(sim) == []


def test_what_was_never_ready_keeps_its_pods_and_their_logs():
    sim = Simulation(serving())
    sim.starts = lambda pod: False

    sim.settle().crash("app-0-web-0").settle().wait(100 * DELAY).settle()

    assert recreations(sim) == []


def test_a_higher_minimum_that_was_never_met_is_no_regression():
    sim, _ = running()
    sim.scale(kinds.CLIQUE, "app-0-web", 1).settle()
    sim.fits = lambda pod: False

    sim.scale(kinds.CLIQUE, "app-0-web", 2).settle().wait(100 * DELAY).settle()

    assert recreations(sim) == []


def test_a_recreated_replica_that_stays_pending_is_not_recreated_again():
    sim, _ = running(serving(minimum=3))
    sim.crash("app-0-g-0-leader-0").settle()
    sim.fits = lambda pod: False

    sim.wait(DELAY).settle().wait(100 * DELAY).settle()

    assert len(recreations(sim)) == 1
    flag = "GangTerminationInProgress", kinds.GROUP, "app-0-g"
    assert sim.says(*flag) == ("True", "GangTerminationActive")
    sim.fits = lambda pod: True
    assert sim.settle().says(*flag) is None


def test_a_sibling_that_regresses_anew_is_not_shielded_by_a_group_that_still_recovers():
    groups = [group("g", "a"), group("h", "b")]
    sim, _ = running(pcs(clique("a"), clique("b"), groups=groups, terminationDelay=f"{DELAY}s"))
    sim.fits = lambda pod: "-g-" not in pod.spec.hostname
    sim.crash("app-0-g-0-a-0").settle().wait(DELAY).settle()
    assert sim.says("GangTerminationInProgress", kinds.GROUP, "app-0-g")

    sim.crash("app-0-h-0-b-0").settle().wait(2 * DELAY).settle()

    assert len(recreations(sim)) == 2


@pytest.mark.parametrize("hostname", ["app-0-web-0", "app-0-g-1-leader-0"])
def test_repeats_wait_ever_longer_until_a_quiet_time_forgives_them(hostname):
    sim, _ = running()

    def patience():
        due = sim.crash(hostname).settle().termination_plan(FIRST).requeue_at
        waited, sim.now = due - sim.now, due
        sim.settle()
        return waited / seconds(DELAY)

    assert [patience() for _ in range(6)] == [1, 2, 4, 8, 16, 16]
    sim.wait(DELAY + 3600)
    assert patience() == 1
    assert len(recreations(sim)) == 7


def test_a_stored_group_with_no_minimum_needs_one_replica():
    sim, before = running(serving(minimum=1))
    sim.patch(kinds.GROUP, "app-0-g", {"spec": {"minAvailable": None}})

    sim.crash("app-0-g-0-leader-0").crash("app-0-g-1-leader-0").settle(without="replica")

    assert sim.says("MinAvailableBreached", kinds.GROUP, "app-0-g")[0] == "False"
    assert len(sim.wait(DELAY).settle().replaced_since(before)) == 6


def test_pods_that_end_instead_of_restarting_do_not_reset_the_timer():
    sim, _ = running()
    sim.starts = lambda pod: False

    for _ in range(3):
        sim.fail("app-0-g-1-worker-0").settle().wait(DELAY // 2).settle()

    assert recreations(sim) == ["PodCliqueScalingGroupReplicaDelete"]


def test_scaling_away_the_spare_replicas_starts_the_set_replicas_timer_only_then():
    sim, _ = running(serving(minimum=1))
    sim.crash("app-0-g-0-leader-0").settle().wait(DELAY - 1)

    # The spares go, since they have lost their nodes before Grove could see them as breached.
    sim.lose(*(name for name in sim.pods("app-0-g") if "-g-0-" not in name))
    sim.scale(kinds.GROUP, "app-0-g", 1).run("group", "app-0-g").settle()

    assert recreations(sim.wait(DELAY - 1).settle()) == []
    assert recreations(sim.wait(1).settle()) == ["PodCliqueSetReplicaDelete"]


@pytest.mark.parametrize("kind", [kinds.CLIQUE, kinds.GROUP])
def test_the_timer_waits_while_a_component_that_returns_from_zero_has_no_room(kind):
    groups = [group("w", "w")] if kind == kinds.GROUP else []
    sim, _ = running(pcs(clique("web"), clique("w"), groups=groups, terminationDelay=f"{DELAY}s"))
    sim.scale(kind, "app-0-w", 0).settle().fits = lambda pod: False
    sim.scale(kind, "app-0-w", 1).settle().crash("app-0-web-0").settle().wait(9 * DELAY).settle()

    sim.fits = lambda pod: True

    assert recreations(sim.settle().wait(DELAY - 1).settle()) == []
    assert len(recreations(sim.wait(1).settle())) == 1


def test_the_members_of_a_recreated_replica_are_released_together():
    sim, _ = running()

    sim.crash("app-0-g-1-leader-0").settle().wait(DELAY).settle(without="clique app-0-g-1-worker")

    assert sim.pods()["app-0-g-1-leader-0"].gated


# During an update.


@pytest.mark.parametrize("tag", ["huge", "crashing"])
@pytest.mark.parametrize("strategy", ["RollingRecreate", "Coherent"])
def test_recreating_a_replica_whose_update_has_stalled_does_not_spread_the_template(tag, strategy):
    def stalling(tag):
        pace = {"progressDeadline": "1m", "maxUnavailable": 2}
        return pcs(
            clique("web", 3, minAvailable=2, image=f"m:{tag}", pace=pace),
            clique("w", image=f"m:{tag}"),
            groups=[group("g", "w", replicas=3, minAvailable=2, rollingUpdate=pace)],
            strategy=strategy,
            terminationDelay=f"{DELAY}s",
        )

    sim, _ = running(stalling("1"))
    sim.apply(stalling(tag)).settle().starts = lambda pod: False

    sim.wait(60).settle().wait(DELAY).settle()

    assert recreations(sim) == ["PodCliqueSetReplicaDelete"]
    assert sim.tags() == ["1"] * 6
    sim.starts = lambda pod: True
    assert sorted(sim.settle().tags("app-0-web")) == sorted(sim.tags("app-0-g")) == ["1", tag, tag]
    assert sim.apply(stalling("2")).settle().tags() == ["2"] * 6


def ranks(tag, **fields):
    return pcs(clique("w", 3, image=f"m:{tag}"), terminationDelay=f"{DELAY}s", **fields)


@pytest.mark.parametrize(("crashes", "patience"), [(True, 300), (False, 3600)])
def test_an_update_does_not_wait_for_good_for_a_recreated_replica(crashes, patience):
    sim, _ = running(ranks("1"))
    sim.starts = lambda pod: sim.image_of(pod) == "m:2"
    sim.apply(ranks("2", strategy={"paused": True})).crash("app-0-w-0").settle().wait(
        DELAY
    ).settle()
    if crashes:
        sim.crash("app-0-w-0")

    assert sim.apply(ranks("2")).wait(patience - 1).settle().tags() == ["1"] * 3
    assert sim.wait(1).settle().tags() == ["2"] * 3


def test_an_old_recreation_does_not_hold_back_a_revert_to_its_template():
    sim, _ = running(ranks("1"))
    sim.crash("app-0-w-0").settle().wait(DELAY).settle().apply(ranks("2")).settle()

    assert sim.apply(ranks("1")).settle().tags() == ["1"] * 3


def test_a_recreated_clique_creates_no_pod_before_it_is_back_on_the_template_that_ran():
    def only(tag):
        return pcs(clique("w", 2, image=f"m:{tag}", pace={"progressDeadline": "1m"}))

    sim, _ = running(only("1"))
    sim.apply(only("huge")).settle().wait(60).settle().wait(4 * 3600)

    assert sim.settle(without="replica").tags() == []
    assert sorted(sim.settle().tags()) == ["1", "huge"]


def test_what_an_update_is_replacing_is_exempt_however_long_it_takes():
    sim, _ = running(serving(minimum=3))

    sim.apply(serving("huge", minimum=3)).settle().wait(100 * DELAY).settle()

    for kind, name in (kinds.CLIQUE, "app-0-web"), (kinds.GROUP, "app-0-g"):
        assert sim.says("MinAvailableBreached", kind, name) == ("Unknown", "UpdateInProgress")
    assert recreations(sim) == []


def test_other_units_recover_during_a_stalled_update_and_keep_their_template():
    sim, before = running(serving(minimum=1))
    sim.apply(serving("broken", minimum=1)).settle()

    sim.crash("app-0-g-1-leader-0").settle().wait(DELAY).settle()

    assert set(SECOND_INSTANCE) <= set(sim.replaced_since(before))
    assert sim.tags("app-0-g-1") == ["1"] * 3


@pytest.mark.parametrize(
    ("options", "passed"),
    [({"pace": {"progressDeadline": "1h"}}, 3600), ({"strategy": {"paused": True}}, 0)],
)
def test_past_the_deadline_or_paused_nothing_is_exempt(options, passed):
    sim, _ = running()
    sim.apply(serving("2", pace=options.get("pace")))
    sim.starts = lambda pod: False
    sim.settle().crash("app-0-web-0").apply(serving("2", **options)).settle().wait(passed).settle()

    assert sim.says("MinAvailableBreached", kinds.CLIQUE, "app-0-web")[0] == "True"
    assert recreations(sim.wait(DELAY).settle()) == ["PodCliqueSetReplicaDelete"]


# Half placed.


def split():
    manifest = disjoint(terminationDelay=f"{DELAY}s")
    return Simulation(manifest, environment(DISJOINT, served=frozenset({POD_GROUP})))


def released(sim, prefix):
    return [name for name, pod in sim.pods(prefix).items() if not pod.gated]


@pytest.mark.parametrize(
    ("instance", "action"),
    [
        ("app-0-g-0", "PodCliqueSetReplicaDelete"),
        ("app-0-g-1", "PodCliqueScalingGroupReplicaDelete"),
    ],
)
def test_a_half_placed_gang_gives_up_its_nodes_and_the_other_part_goes_first(instance, action):
    sim = split()
    sim.fits = lambda pod: pod.spec.hostname != f"{instance}-lpu-0"
    assert recreations(sim.settle().wait(DELAY - 1).settle()) == []

    sim.wait(1).settle()

    assert recreations(sim) == [action]
    assert released(sim, instance) == [f"{instance}-lpu-0"]
    assert "held back" in sim.pcs.status.condition("GangSchedulingDegraded").message
    sim.fits = lambda pod: True
    assert sim.settle().says("Progressing") == ("True", "Complete")
    assert sim.says("GangSchedulingDegraded") is None


def test_a_base_replica_that_is_half_placed_after_its_update_goes_alone():
    huge = disjoint(second=clique("lpu", image="m:huge"), terminationDelay=f"{DELAY}s")
    sim = split().settle().apply(huge).settle()
    other = sim.uids("app-0-g-1")

    sim.wait(DELAY).settle()

    assert recreations(sim) == ["PodCliqueScalingGroupReplicaDelete"]
    assert released(sim, "app-0-g-0") == ["app-0-g-0-lpu-0"]
    assert sim.replaced_since(other) == []


def test_the_hold_of_the_other_parts_ends_and_the_next_round_waits_longer():
    sim = split()
    sim.fits = lambda pod: "lpu" not in pod.spec.hostname
    sim.settle().wait(DELAY).settle()

    assert len(released(sim.wait(DELAY).settle(), "app-0-g-0")) == 3
    assert len(recreations(sim.wait(2 * DELAY - 1).settle())) == 1
    assert len(recreations(sim.wait(1).settle())) == 2


def test_a_part_that_returns_from_zero_and_finds_no_room_costs_the_serving_part_nothing():
    sim = split().settle().scale(kinds.CLIQUE, "app-0-g-0-lpu", 0).settle()
    sim.fits = lambda pod: False

    sim.scale(kinds.CLIQUE, "app-0-g-0-lpu", 1).settle().wait(100 * DELAY).settle()

    assert sim.says("GangSchedulingDegraded") == ("True", "PartlyPlaced")
    assert recreations(sim) == []


# RecreateOnPodFailure.

EAGER = serving(policy="RecreateOnPodFailure")


def restart(sim, hostname):
    sim.crash(hostname, recovers=True)


def end_a_container(sim, hostname):
    containers = [{"name": "main", "state": {"terminated": {"exitCode": 0}}}]
    sim.patch(
        kinds.POD, sim.pods()[hostname].metadata.name, {"status": {"containerStatuses": containers}}
    )


@pytest.mark.parametrize("mishap", [Simulation.lose, Simulation.fail, restart, end_a_container])
def test_losing_a_rank_recreates_its_replica_at_once_even_if_it_was_replaced_meanwhile(mishap):
    sim, before = running(EAGER)

    mishap(sim, "app-0-g-1-worker-1")
    sim.settle(without="members")

    assert sim.settle().replaced_since(before) == SECOND_INSTANCE
    assert recreations(sim) == ["PodCliqueScalingGroupReplicaDelete"]


def test_without_the_policy_only_the_lost_pod_is_replaced_and_turning_it_on_forgets_that():
    sim, before = running(EAGER)

    sim.apply(serving()).settle().lose("app-0-g-1-worker-1").settle().apply(EAGER).settle()

    assert sim.replaced_since(before) == ["app-0-g-1-worker-1"]


def test_restarts_before_the_replica_is_available_do_not_count():
    sim = Simulation(EAGER)
    sim.starts = lambda pod: "leader" in pod.spec.hostname

    restart(sim.settle(), "app-0-g-1-leader-0")
    sim.settle().starts = lambda pod: True

    assert recreations(sim.settle()) == []


def test_the_event_says_how_the_container_ended():
    sim, _ = running(EAGER)

    (notice,) = sim.crash("app-0-g-1-worker-1").settle().notices()

    assert "ended (main: Error, exit code 1)" in notice.message


FROM_START = serving(policy="RecreateOnPodRestart")


def loading(manifest, pending=()):
    """The second instance's pods run and are not ready, apart from those that are `pending`."""
    sim = Simulation(manifest)
    sim.starts = lambda pod: pod.spec.hostname not in SECOND_INSTANCE
    sim.settle().unready(*(name for name in SECOND_INSTANCE if name not in pending)).settle()
    return sim, sim.uids()


@pytest.mark.parametrize("mishap", [Simulation.lose, Simulation.fail, restart, end_a_container])
def test_on_pod_restart_a_rank_that_fails_while_the_model_loads_recreates_its_replica(mishap):
    sim, before = loading(FROM_START)

    mishap(sim, "app-0-g-1-worker-1")

    assert sim.settle().replaced_since(before) == SECOND_INSTANCE


@pytest.mark.parametrize("mishap", [Simulation.lose, restart])
def test_on_pod_restart_an_early_failure_counts_once_all_pods_have_started(mishap):
    sim, before = loading(FROM_START, pending=["app-0-g-1-worker-0"])

    mishap(sim, "app-0-g-1-leader-0")

    assert recreations(sim.settle()) == []
    pending = [name for name, pod in sim.pods().items() if pod.status.phase == "Pending"]
    assert sim.unready(*pending).settle().replaced_since(before) == SECOND_INSTANCE


def test_on_pod_restart_an_init_container_may_retry():
    manifest = serving(policy="RecreateOnPodRestart")
    worker = manifest["spec"]["template"]["cliques"][2]["spec"]["podSpec"]
    worker["initContainers"] = [{"name": "fetch", "image": "m:1"}]
    sim, before = loading(manifest, pending=["app-0-g-1-worker-0"])
    retried = {"initContainerStatuses": [{"name": "fetch", "restartCount": 3}]}

    sim.patch(kinds.POD, sim.pods()["app-0-g-1-worker-0"].metadata.name, {"status": retried})

    assert sim.unready("app-0-g-1-worker-0").settle().uids() == before


@pytest.mark.parametrize("policy", ["RecreateOnPodRestart", None])
def test_on_pod_restart_a_replica_that_keeps_failing_as_it_loads_is_reported_until_it_serves(
    policy,
):
    sim, _ = loading(FROM_START)

    def fail_after_a_long_load():
        sim.unready(*SECOND_INSTANCE).settle().wait(900).crash("app-0-g-1-worker-1").settle()
        return sim.progress(), [c.sentence for c in explain(sim.snapshot(), Evidence(), sim.now)]

    assert fail_after_a_long_load()[0].startswith("PodsNotReady")
    progress, causes = fail_after_a_long_load()
    loop = "has been recreated 2 times without serving, last because a container of pod"
    assert progress.startswith(f"PodsFailing: replica 1 of app-0-g {loop}")
    assert causes[0].startswith(f"Instance app-0-g[1] {loop}")
    assert sim.wait(600).settle().says("Stalled") == ("Unknown", "PodsFailing")
    sim.crash("app-0-g-1-worker-1").settle(without="set").settle()  # The set sees no failing pod.
    assert sim.says("Stalled") == ("True", "PodsFailing")

    sim.apply(serving(policy=policy)).settle()
    for hostname in SECOND_INSTANCE:
        sim.heal(hostname)

    assert explain(sim.settle().snapshot(), Evidence(), sim.now) == []
    assert loop not in fail_after_a_long_load()[0]


def test_turning_on_pod_restart_on_forgives_the_restarts_of_a_replica_that_serves():
    sim, before = running()

    restart(sim, "app-0-g-1-worker-1")

    assert sim.settle().apply(FROM_START).settle().uids() == before


def test_on_pod_restart_a_template_that_crashes_is_retried_slowly_and_does_not_spread():
    sim, before = running(FROM_START)

    sim.apply(serving("crashing", policy="RecreateOnPodRestart")).settle()
    for _ in range(12):
        sim.wait(300).settle()

    instances = {name.split("-")[3] for name in sim.replaced_since(before) if "-g-" in name}
    assert instances == {"0"}
    assert 12 <= len(recreations(sim)) <= 14
    assert sim.progress().startswith("PodsFailing")


def test_scaling_a_member_is_no_loss_and_its_new_ranks_are_watched():
    sim, _ = running(EAGER)

    for size in 1, 3:
        sim.scale(kinds.CLIQUE, "app-0-g-1-worker", size).settle()

    assert recreations(sim) == []
    assert len(recreations(sim.lose("app-0-g-1-worker-2").settle())) == 1


def test_scaling_out_does_not_excuse_a_loss():
    sim, _ = running(EAGER)

    sim.lose("app-0-g-1-worker-1").scale(kinds.CLIQUE, "app-0-g-1-worker", 3).settle()

    assert len(recreations(sim)) == 1


def test_a_replica_that_keeps_losing_ranks_is_recreated_ever_more_slowly():
    sim, _ = running(EAGER)
    sim.lose("app-0-g-1-leader-0").settle()

    for count, pause in enumerate([10, 20, 40, 80, 160, 300, 300], 1):
        sim.lose("app-0-g-1-leader-0").settle()
        assert len(recreations(sim.wait(pause - 1).settle())) == count
        assert len(recreations(sim.wait(1).settle())) == count + 1


def test_records_never_reach_pods():
    sim, _ = running(EAGER)

    sim.lose("app-0-g-1-leader-0").settle().lose("app-0-g-1-leader-0").settle()

    assert sim.pods()["app-0-g-1-leader-0"].metadata.annotations == {
        labels.INCARNATION: "1",
        labels.POD_INDEX_OFFSET: "0",
    }
