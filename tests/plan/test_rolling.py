"""RollingRecreate and OnDelete, and what all strategies share."""

from dataclasses import replace
from functools import partial

import pytest

from grove.api import kinds, labels
from grove.plan.core.conditions import Failure
from grove.plan.core.keys import Replica
from grove.plan.core.writes import Delete
from grove.plan.rollout import plan_rollout
from grove.plan.rollout.repairs import RestOfSet
from tests.support.manifests import IN_ORDER, clique, group, pcs
from tests.support.simulation import Simulation
from tests.support.views import environment

WEB, G = "app-0-web", "app-0-g"
IDLE, RUNNING = ("False", "NoActiveUpdate"), ("True", "Progressing")
STALLED = ("Unknown", "ProgressDeadlineExceeded")


def web(tag="1", size=4, minimum=1, pace=None, **fields):
    return pcs(clique("web", size, minAvailable=minimum, image=f"m:{tag}", pace=pace), **fields)


def instances(tag="1", size=3, minimum=1, pace=None, **fields):
    """Only the workers' image changes."""
    paced = {"rollingUpdate": pace} if pace else {}
    return pcs(
        clique("web"),
        clique("leader"),
        clique("worker", image=f"m:{tag}"),
        groups=[group("g", "leader", "worker", replicas=size, minAvailable=minimum, **paced)],
        **fields,
    )


def running(manifest):
    return Simulation(manifest).settle()


def slow(sim):
    """From now on, pods start only when the test says so."""
    sim.starts = lambda pod: False
    return sim


def finish(sim):
    sim.starts = lambda pod: True
    assert sim.settle().says("Progressing") == ("True", "Complete")
    assert sim.says("UpdateInProgress") == IDLE
    return sim


def worker_tags(sim):
    return sim.tags("app-0-g")[1::2]


@pytest.mark.parametrize(("budget", "tags"), [(None, "2111"), (3, "2221"), (9, "2222")])
def test_a_clique_gives_up_as_many_ready_pods_as_its_budget(budget, tags):
    pace = {"maxUnavailable": budget} if budget else None
    sim = slow(running(web(pace=pace))).apply(web("2", pace=pace)).settle()

    assert "".join(sim.tags()) == tags
    assert (
        sim.says("UpdateInProgress") == sim.says("UpdateInProgress", kinds.CLIQUE, WEB) == RUNNING
    )
    assert finish(sim).tags() == ["2"] * 4


def test_the_oldest_ready_pod_goes_first():
    sim = running(web()).wait(5).lose("app-0-web-0").settle()

    assert slow(sim).apply(web("2")).settle().tags() == ["1", "2", "1", "1"]


def test_a_ready_pod_that_once_crashed_counts_as_ready():
    sim = running(web())
    for hostname in sim.pods():
        sim.crash(hostname, recovers=True)

    assert slow(sim).apply(web("2")).settle().tags() == ["2", "1", "1", "1"]


def test_outdated_pods_that_are_starting_or_broken_go_first_and_use_up_the_budget():
    sim = slow(running(web())).lose("app-0-web-1").settle().crash("app-0-web-3")

    assert sim.apply(web("2")).settle().tags() == ["1", "1", "1", "2"]
    assert sim.heal("app-0-web-3").settle().tags() == ["1", "2", "1", "2"]
    assert finish(sim).tags() == ["2"] * 4


def test_a_group_replaces_whole_replicas_in_turn_and_no_other_component():
    sim = slow(running(instances()))
    before, cliques = sim.uids(), {c.metadata.uid for c in sim.all(kinds.CLIQUE)}

    sim.apply(instances("2")).settle()

    assert sim.replaced_since(before) == ["app-0-g-0-leader-0", "app-0-g-0-worker-0"]
    assert finish(sim).replaced_since(before) == [name for name in before if "-g-" in name]
    assert {c.metadata.uid for c in sim.all(kinds.CLIQUE)} == cliques


def test_a_replacement_in_a_replica_that_awaits_its_update_matches_the_other_ranks():
    sim = running(instances()).apply(instances("broken")).settle()

    assert worker_tags(sim.lose("app-0-g-2-worker-0").settle()) == ["broken", "1", "1"]


@pytest.mark.parametrize(
    ("build", "hostname"), [(web, "app-0-web-2"), (instances, "app-0-g-2-worker-0")]
)
def test_a_hiccup_during_a_stalled_update_does_not_spread_the_bad_template(build, hostname):
    sim = running(build()).apply(build("broken")).settle()

    assert sim.crash(hostname).settle().tags().count("broken") == 1


@pytest.mark.parametrize("build", [web, instances])
@pytest.mark.parametrize("tag", ["broken", "huge"])
def test_a_template_that_never_worked_is_replaced_everywhere_at_once(build, tag):
    sim = slow(running(build(tag, minimum=2))).apply(build("2", minimum=2)).settle()

    assert tag not in sim.tags()
    finish(sim)


@pytest.mark.parametrize("build", [web, instances])
def test_the_deadline_is_reported_and_a_revert_replaces_only_what_it_broke(build):
    pace = {"progressDeadline": "10m"}
    sim = running(build(pace=pace)).apply(build("broken", pace=pace)).settle()
    serving = {name: pod.metadata.uid for name, pod in sim.pods().items() if pod.ready}

    assert sim.wait(599).settle().says("UpdateInProgress") == RUNNING
    assert sim.wait(1).settle().says("UpdateInProgress") == STALLED
    assert sim.says("Progressing") == ("False", "ProgressDeadlineExceeded")
    assert sim.tags().count("broken") == 1

    finish(sim.apply(build(pace=pace)))
    assert set(sim.replaced_since(serving)) <= {"app-0-g-0-leader-0"}


@pytest.mark.parametrize("build", [web, instances])
def test_a_new_unit_must_stay_ready_and_each_one_restarts_the_deadline(build):
    pace = {"minReadySeconds": 60, "progressDeadline": "90s"}
    sim = running(build(size=3, pace=pace)).apply(build("2", size=3, pace=pace)).settle()

    for updated in (1, 2, 3):
        assert sim.wait(59).settle().tags().count("2") == updated
        assert sim.says("UpdateInProgress") == RUNNING
        sim.wait(1).settle()
    assert sim.says("UpdateInProgress") == IDLE


def test_set_replicas_take_turns_and_bad_edits_all_fall_on_the_same_one():
    sim = running(web(size=1, replicas=3))

    for tag in "broken", "huge", "broken":
        assert sim.apply(web(tag, size=1, replicas=3)).settle().tags() == [tag, "1", "1"]
    (turn,) = sim.pcs.status.update_progress.currently_updating
    assert turn.replica_index == 0
    assert turn.message.endswith("is in ImagePullBackOff")
    assert finish(sim.apply(web("2", size=1, replicas=3))).tags() == ["2"] * 3


def test_the_replica_with_least_to_lose_goes_first():
    sim = slow(running(web(size=1, replicas=3))).crash("app-2-web-0").settle()

    assert sim.apply(web("2", size=1, replicas=3)).settle().tags() == ["1", "1", "2"]


def test_a_replica_that_has_never_fitted_does_not_hold_up_the_others():
    sim = Simulation(web(size=1, replicas=3))
    sim.fits = lambda pod: pod.spec.hostname != "app-2-web-0"

    sim.settle().apply(web("2", size=1, replicas=3)).settle()

    assert sim.tags() == ["2"] * 3
    assert sim.says("UpdateInProgress") == IDLE


@pytest.mark.parametrize(
    ("build", "kind", "name"), [(web, kinds.CLIQUE, WEB), (instances, kinds.GROUP, G)]
)
def test_what_scaling_adds_after_the_trial_is_born_new_and_not_replaced(build, kind, name):
    sim = slow(running(build())).apply(build("2")).settle()
    for hostname in [name for name, pod in sim.pods().items() if not pod.ready]:
        sim.heal(hostname)
    before = sim.settle().uids()

    added = dict(sim.scale(kind, name, 6).settle().uids().items() - before.items())

    assert added
    assert finish(sim).replaced_since(added) == []


def test_scaling_away_what_is_being_updated_moves_on_and_no_count_exceeds_its_total():
    sim = slow(running(instances(replicas=3))).crash("app-2-web-0").settle()
    sim.apply(instances("2", replicas=3)).settle()
    assert sim.pcs.status.update_progress.currently_updating[0].replica_index == 2

    sim.scale(kinds.SET, "app", 1).scale(kinds.GROUP, G, 1)
    progress = sim.settle(without=("replica", "members")).pcs.status.update_progress

    assert progress.currently_updating[0].replica_index == 0
    assert (progress.updated_pod_cliques_count, progress.total_pod_cliques_count) == (1, 1)
    assert finish(sim).get(kinds.GROUP, G).status.update_progress.updated_pod_cliques_count == 2


def test_the_first_sight_of_a_set_starts_no_update_and_an_edit_starts_exactly_one():
    sim = slow(running(web()))
    assert sim.pcs.status.update_progress is None

    sim.apply(web("2")).run("set")
    started = sim.pcs.status.update_progress

    assert (started.update_started_at, started.update_ended_at) == (sim.now, None)
    assert sim.pcs.status.observed_generation == 1
    assert sim.run("clique", "app-0-web").run("set").pcs.status.observed_generation == 2
    assert (
        finish(sim.wait(9)).pcs.status.update_progress.update_started_at
        == started.update_started_at
    )


def test_children_that_run_before_their_set_has_reported_start_no_update():
    sim = Simulation(instances())
    sim.run("set", limit=1)

    sim.settle(without="set")

    assert sim.pcs.status.current_generation_hash is None
    assert all(pod.ready for pod in sim.pods().values())
    assert [c.status.update_progress for c in sim.all(kinds.CLIQUE)] == [None] * 7


def test_an_unchanged_component_takes_the_new_generation_with_no_pod_event():
    sim = running(instances()).apply(instances("broken")).settle()

    newest = sim.pcs.status.current_generation_hash
    assert sim.get(kinds.CLIQUE, WEB).status.current_pod_clique_set_generation_hash == newest
    assert sim.get(kinds.GROUP, G).status.current_pod_clique_set_generation_hash != newest


def test_a_child_that_claims_the_new_generation_with_old_pods_is_not_updated():
    sim = running(web(strategy="OnDelete")).apply(web("2", strategy="OnDelete")).settle()
    claim = {"currentPodCliqueSetGenerationHash": sim.pcs.status.current_generation_hash}

    sim.patch(kinds.CLIQUE, WEB, {"status": claim})

    assert sim.settle().pcs.status.updated_replicas == 0


@pytest.mark.parametrize(
    "stale",
    [
        None,
        {
            "currentPodCliqueSetGenerationHash": "stale",
            "updateProgress": {"podCliqueSetGenerationHash": "stale", "podTemplateHash": "stale"},
        },
    ],
)
def test_stale_or_missing_statuses_converge_and_cost_no_pod(stale):
    sim = running(instances())
    before = sim.uids()
    for kind in kinds.GROUP, kinds.CLIQUE:
        for child in sim.all(kind):
            sim.patch(kind, child.metadata.name, {"status": stale})

    assert finish(sim).uids() == before


def test_reordering_lists_replaces_nothing():
    manifest = instances()
    sim = running(manifest)
    before, template = sim.uids(), manifest["spec"]["template"]

    sim.apply(pcs(*template["cliques"][::-1], groups=template["podCliqueScalingGroups"]))

    assert finish(sim).uids() == before
    assert sim.pcs.status.update_progress is None


def test_a_changed_member_that_has_no_pods_restarts_no_other():
    sim = running(instances(size=1)).scale(kinds.CLIQUE, "app-0-g-0-worker", 0).settle()
    before = sim.uids()

    assert finish(sim.apply(instances("2", size=1))).uids() == before
    assert sim.scale(kinds.CLIQUE, "app-0-g-0-worker", 1).settle().tags("app-0-g-0-w") == ["2"]


def test_the_status_of_a_set_does_not_grow_with_its_replicas():
    def status(replicas):
        sim = slow(running(web(size=1, replicas=replicas)))
        return sim.apply(web("2", size=1, replicas=replicas)).settle().pcs.status.manifest()

    assert len(str(status(9))) <= len(str(status(2))) + 4  # Pod names have serial numbers.


@pytest.mark.parametrize(("build", "prefix"), [(web, WEB), (instances, G)])
@pytest.mark.parametrize("tag", ["broken", "crashing", "2"])
def test_the_last_good_unit_survives_a_hiccup_while_the_new_one_is_not_ready(build, prefix, tag):
    sim = slow(running(build(size=2))).apply(build(tag, size=2)).settle()
    survivor = list(sim.pods(prefix))[-1]

    assert sim.crash(survivor).settle().tags(survivor) == ["1"]


def test_a_new_replica_whose_pod_keeps_ending_counts_against_its_template():
    sim = slow(running(instances())).apply(instances("2")).settle()
    for _ in range(3):
        sim.fail("app-0-g-0-worker-0").settle()

    assert worker_tags(sim.crash("app-0-g-1-worker-0").settle()) == ["2", "1", "1"]


def test_ranks_of_one_engine_that_fall_with_the_first_are_replaced_at_once():
    sim = slow(running(web(minimum=4))).apply(web("2", minimum=4)).settle()

    for index in 1, 2, 3:
        sim.crash(f"app-0-web-{index}").settle()

    assert sim.tags() == ["2"] * 4


def test_a_broken_old_parent_does_not_block_the_new_unit_that_waits_for_it():
    def ordered(tag):
        return instances(tag, minimum=2, cliqueStartupType=IN_ORDER)

    sim = slow(running(ordered("1"))).apply(ordered("2")).settle()

    finish(sim.crash("app-0-g-1-leader-0"))


def test_a_pod_that_has_never_fitted_does_not_keep_the_turn():
    sim = Simulation(web(size=3, replicas=2, pace={"maxUnavailable": 2}))
    sim.fits = lambda pod: pod.spec.hostname != "app-0-web-2"

    sim.settle().apply(web("2", size=3, replicas=2, pace={"maxUnavailable": 2})).settle()

    assert sim.tags() == ["2"] * 6


@pytest.mark.parametrize("strategy", ["RollingRecreate", "Coherent"])
def test_a_group_larger_than_the_cluster_finishes_whichever_replica_gets_the_room(strategy):
    def crowded(tag):
        instances = group("g", "w", replicas=4, rollingUpdate={"maxUnavailable": 2})
        return pcs(clique("w", image=f"m:{tag}"), groups=[instances], replicas=2, strategy=strategy)

    sim = Simulation(crowded("1"))
    sim.fits = lambda pod: sum(p.scheduled for p in sim.pods(pod.spec.hostname[:5]).values()) < 3

    sim.settle().apply(crowded("2")).settle()

    assert sim.tags() == ["2"] * 8
    assert sim.says("UpdateInProgress") == IDLE
    assert sim.pods()["app-0-g-3-w-0"].ready


@pytest.mark.parametrize("build", [web, instances])
@pytest.mark.parametrize("strategy", ["RollingRecreate", "Coherent"])
def test_a_new_unit_that_never_stays_ready_misses_the_deadline(build, strategy):
    options = {"pace": {"progressDeadline": "10m", "minReadySeconds": 120}, "strategy": strategy}
    sim = running(build(**options)).apply(build("2", **options)).settle()
    (hostname,) = (name for name, pod in sim.pods().items() if sim.image_of(pod) == "m:2")

    for _ in range(2):
        sim.wait(30).crash(hostname).settle().wait(300).heal(hostname).settle()

    assert sim.says("UpdateInProgress") == STALLED


def test_an_updated_replica_that_flaps_does_not_hide_a_stall():
    pace = {"progressDeadline": "10m"}
    sim = slow(running(instances(pace=pace))).apply(instances("2", pace=pace)).settle()
    sim.heal("app-0-g-0-leader-0").heal("app-0-g-0-worker-0").settle()

    for _ in range(2):
        sim.wait(300).crash("app-0-g-0-worker-0").settle().heal("app-0-g-0-worker-0").settle()

    assert sim.says("UpdateInProgress") == STALLED


@pytest.mark.parametrize("build", [web, instances])
def test_a_broken_replica_keeps_the_turn_through_a_spell_of_on_delete(build):
    broken = partial(build, "broken", size=1, replicas=2)
    sim = running(build(size=1, replicas=2)).apply(broken()).settle()

    sim.apply(broken(strategy="OnDelete")).settle().apply(broken()).settle()

    assert sim.tags().count("broken") == 1


def test_a_pass_reads_only_the_group_replicas_that_changed():
    sim = running(instances()).apply(instances("broken")).settle()
    set_replica, memo, read = sim.set_replica(Replica("demo", "app", 0)), {}, []
    plan_rollout(set_replica, RestOfSet(), memo, sim.now)
    del memo["demo", G, 1]

    def members_in(replica):
        read.append(replica.number)
        return set_replica.members_in(replica)

    plan_rollout(replace(set_replica, members_in=members_in), RestOfSet(), memo, sim.now)

    assert read == [1]


# Pause and partition.


def test_a_pause_returns_to_the_last_template_that_ran_and_not_to_one_that_was_only_tried():
    def staged(tag, **strategy):
        return web(tag, size=1, replicas=2, strategy=strategy)

    sim = running(staged("1")).apply(staged("broken")).settle().lose("app-1-web-0").settle()
    assert sim.tags() == ["broken", "1"]
    sim.apply(staged("broken", paused=True)).settle()
    assert sim.lose("app-1-web-0").settle().tags() == ["broken", "1"]

    slow(sim).apply(staged("2")).settle().apply(staged("2", paused=True)).settle()
    assert sim.heal("app-0-web-0").settle().lose("app-0-web-0").settle().tags() == ["2", "1"]


def test_a_deleted_member_returns_on_the_template_of_its_siblings():
    def both(tag, **strategy):
        cliques = (clique(name, image=f"m:{tag}") for name in "ab")
        return pcs(*cliques, groups=[group("g", "a", "b", replicas=2)], strategy=strategy)

    sim = slow(running(both("1"))).apply(both("2")).settle()

    sim.delete(kinds.CLIQUE, "app-0-g-1-b")
    sim.settle(without="rollout").apply(both("2", paused=True)).settle().delete(
        kinds.CLIQUE, "app-0-g-0-b"
    )

    assert sim.settle().tags() == ["2", "2", "1", "1"]


def test_a_group_that_is_at_zero_during_a_paused_edit_returns_on_the_old_template():
    sim = running(instances()).scale(kinds.GROUP, G, 0).settle()

    sim.apply(instances("2", strategy={"paused": True})).settle()

    assert worker_tags(sim.scale(kinds.GROUP, G, 1).settle()) == ["1"]


@pytest.mark.parametrize("build", [web, instances])
def test_a_pause_stops_an_update_and_its_deadline(build):
    pace = {"progressDeadline": "10m"}
    sim = slow(running(build(pace=pace))).apply(build("2", pace=pace)).settle()

    sim.apply(build("2", pace=pace, strategy={"paused": True})).settle()
    sim.starts = lambda pod: True

    assert sim.wait(9999).settle().tags().count("2") == 1
    assert sim.says("UpdateInProgress") == ("True", "Paused")
    assert sim.says("Progressing") == ("True", "UpdatePaused")
    assert slow(sim).apply(build("2", pace=pace)).settle().says("UpdateInProgress") == RUNNING
    finish(sim)


@pytest.mark.parametrize("strategy", [{"paused": True}, {"partition": 2}])
def test_what_is_withheld_heals_and_scales_on_the_old_template(strategy):
    def both(tag, **fields):
        manifest = instances(tag, priorityClassName=f"p{tag}", **fields)
        manifest["spec"]["template"]["cliques"][0] = clique("web", image=f"m:{tag}")
        manifest["spec"]["revisionHistoryLimit"] = 0
        return manifest

    sim = Simulation(both("1"), environment(priority_classes=frozenset({"p1", "p2"}))).settle()
    sim.apply(both("2", strategy=strategy)).settle()

    sim.lose("app-0-web-0").lose("app-0-g-0-worker-0").scale(kinds.GROUP, G, 4)
    sim.delete(kinds.CLIQUE, "app-0-g-1-worker")
    sim.scale(kinds.SET, "app", 2).settle()

    assert sim.tags() == ["1"] * 16
    specs = [sim.manifest(kinds.POD, pod.metadata.name)["spec"] for pod in sim.pods().values()]
    assert {spec["priorityClassName"] for spec in specs} == {"p1"}


def test_reaching_the_partition_ends_the_update_and_lowering_it_starts_another():
    def canary(partition):
        return web("2", size=1, replicas=3, strategy={"partition": partition})

    sim = running(web(size=1, replicas=3)).apply(canary(2)).settle()

    assert sim.tags() == ["1", "1", "2"]
    assert sim.says("UpdateInProgress") == IDLE
    assert sim.pcs.status.update_progress.update_ended_at
    assert "below updateStrategy.partition" in sim.pcs.status.condition("Progressing").message
    assert slow(sim).apply(canary(0)).settle().pcs.status.update_progress.update_ended_at is None
    assert finish(sim).tags() == ["2"] * 3


def test_raising_the_partition_takes_back_a_template_that_a_replica_never_ran():
    sim = running(web(size=1, replicas=2)).apply(web("broken", size=1, replicas=2)).settle()

    sim.apply(web("broken", size=1, replicas=2, strategy={"partition": 2})).settle()

    assert sim.lose("app-0-web-0").lose("app-1-web-0").settle().tags() == ["1", "1"]


@pytest.mark.parametrize(("limit", "kept"), [(None, 5), (2, 3), (0, 1)])
def test_history_is_kept_up_to_its_limit(limit, kept):
    sim = running(web(size=1))
    for tag in "2345":
        manifest = web(tag, size=1)
        finish(sim.apply(manifest | {"spec": manifest["spec"] | {"revisionHistoryLimit": limit}}))

    assert sorted(each.revision for each in sim.all(kinds.REVISION)) == [1, 2, 3, 4, 5][-kept:]


# OnDelete, and changes of strategy.


def test_on_delete_deletes_nothing_and_its_update_is_over_at_once():
    sim = (
        running(instances(strategy="OnDelete")).apply(instances("2", strategy="OnDelete")).settle()
    )

    assert not [write for write in sim.writes if isinstance(write, Delete)]
    for obj in sim.pcs, sim.get(kinds.GROUP, G), sim.get(kinds.CLIQUE, "app-0-g-1-worker"):
        progress = obj.status.update_progress
        assert progress.update_started_at == progress.update_ended_at == sim.now
    assert worker_tags(sim.lose("app-0-g-1-worker-0").settle()) == ["1", "2", "1"]


@pytest.mark.parametrize("build", [web, instances])
def test_switching_to_on_delete_closes_an_update_and_switching_back_rolls_what_is_left(build):
    sim = slow(running(build(minimum=3, size=3))).apply(build("2", minimum=3, size=3)).settle()

    sim.apply(build("2", minimum=3, size=3, strategy="OnDelete")).settle()

    for obj in sim.pcs, *sim.all(kinds.GROUP), *sim.all(kinds.CLIQUE):
        assert obj.status.says("UpdateInProgress", "False")
        assert not obj.status.says("MinAvailableBreached", "Unknown")
    assert finish(sim.apply(build("2", minimum=3, size=3))).tags().count("2") == 3


@pytest.mark.parametrize("strategy", ["Coherent", "OnDelete"])
def test_a_change_of_only_the_strategy_starts_nothing(strategy):
    sim = running(instances())
    before = sim.uids()

    assert finish(sim.apply(instances(strategy=strategy))).uids() == before
    assert sim.pcs.status.update_progress is None


def test_malformed_labels_and_records_crash_nothing():
    sim = running(instances())
    junk = dict.fromkeys(labels.BOOKKEEPING, "-x") | {labels.LAST_RECOVERY: '{"at": 1}'}
    before = sim.uids()

    for member in sim.all(kinds.CLIQUE):
        metadata = {"annotations": junk, "labels": {labels.TEMPLATE_HASH: "1-2"}}
        sim.patch(kinds.CLIQUE, member.metadata.name, {"metadata": metadata})

    assert finish(sim).uids() == before


@pytest.mark.parametrize("is_stored", [True, False])
def test_an_undo_takes_no_other_pod_while_a_deletion_may_yet_be_stored(is_stored, monkeypatch):
    sim = slow(running(web(size=2))).apply(web("2", 2)).settle()
    sim.starts = lambda pod: True
    before, late = sim.settle(without="rollout").uids(), []

    def time_out(owner, write, outcome):
        late.append(write)
        outcome.add_failure("", Failure("", "the request timed out"), refused=False)
        outcome.uncertain = True

    with monkeypatch.context() as patch:
        patch.setattr(sim.harness, "_write", time_out)
        sim.harness.run("rollout", Replica(sim.pcs.metadata.namespace, "app", 0))
    slow(sim).apply(web("1", 2)).settle(without="rollout").wait(29).settle()
    assert (len(late), sim.uids()) == (1, before)

    if is_stored:
        sim.harness.cluster.apply(*late)
    sim.settle().wait(1).settle()

    assert sim.replaced_since(before) == [f"{WEB}-{int(is_stored)}"]
    finish(sim)
