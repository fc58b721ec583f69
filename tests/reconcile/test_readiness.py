"""What `kubectl get`, kstatus and Argo CD's health check say of the states that a set reaches."""

import random

import pytest

from grove.api import kinds
from tests.support.gitops import argo_health, kstatus
from tests.support.manifests import IN_ORDER, budget, clique, instances, pcs, pod_spec
from tests.support.simulation import Simulation

GROUP = kinds.GROUP, "app-0-g"
HEALTHY, WAITING = ("Current", "Healthy"), ("InProgress", "Progressing")
STALLED, DEGRADED = ("Failed", "Degraded"), ("InProgress", "Degraded")


def verdicts(sim):
    manifest = sim.manifest(kinds.SET, sim.name)
    return kstatus(manifest), argo_health(manifest)["status"]


def shown(sim):
    """The columns SERVING and STATUS, and the verdicts."""
    status = sim.settle().pcs.status
    return f"{status.serving} {status.condition('Ready').reason}", verdicts(sim)


def verdicts_until_at_rest(sim, seed):
    """Each change of the verdicts from now on, with reconciles in a random order."""
    seen, chance = [verdicts(sim)], random.Random(seed)

    def note(_):
        if verdicts(sim) != seen[-1]:
            seen.append(verdicts(sim))

    sim.harness.view.sets.subscribe(note)
    while sim.round(chance=chance):
        pass
    sim.settle()
    return seen


def loading(sim, *, on=True):
    sim.starts = lambda pod: not on
    return sim


def test_a_set_is_not_healthy_before_all_its_units_have_served():
    sim = loading(Simulation(instances(3, others=[clique("web", 2)], replicas=2)))
    assert argo_health(sim.manifest(kinds.SET, "app"))["status"] == "Progressing"
    assert shown(sim) == ("0/10 Starting", WAITING)

    sim.starts = lambda pod: "-g-2-" not in pod.spec.hostname
    assert shown(sim.wait(7200)) == ("8/10 Starting", WAITING)
    assert sim.says("Available")[0] == "True"

    assert shown(loading(sim, on=False)) == ("10/10 Ready", HEALTHY)
    assert [sim.says(type_) for type_ in ("Reconciling", "Stalled", "Degraded")] == [None] * 3


def test_pods_that_get_ready_in_quick_succession_cost_the_set_one_write():
    sim, ready, writes = loading(Simulation(pcs(clique("w", 9)))).settle(), [], []
    sim.harness.view.sets.subscribe(lambda change: change.replayed or writes.append(change))
    sim.starts = lambda pod: pod.spec.hostname in ready

    for index in range(8, 0, -1):
        ready.append(f"app-0-w-{index}")
        sim.settle()

    assert (shown(sim.wait(5))[0], len(writes)) == ("8/9 Starting", 1)
    assert shown(sim.unready("app-0-w-8"))[0] == "7/9 Degraded"


def test_a_set_that_finds_no_nodes_says_so_and_never_stalls():
    sim = Simulation(instances(2, tag="huge")).settle()

    assert shown(sim.wait(7200)) == ("0/2 Unschedulable", WAITING)


def test_instances_that_are_down_show_while_the_set_is_available():
    sim = Simulation(instances(4)).settle()

    loading(sim).lose("app-0-g-1-w-0", "app-0-g-3-l-0")

    assert shown(sim) == ("2/4 Degraded", DEGRADED)
    assert (sim.says("Available")[0], sim.says("Degraded")) == ("True", ("True", "UnitsDown"))
    message = argo_health(sim.manifest(kinds.SET, "app"))["message"]
    assert message.startswith("Degraded, 2/4 serving: pod app-0-g-1-w-")
    assert shown(loading(sim, on=False)) == ("4/4 Ready", HEALTHY)


def test_a_set_stops_serving_with_its_last_replica_and_a_new_operator_knows():
    sim = loading(Simulation(instances(1, others=[clique("web")], replicas=2)).settle())
    assert shown(sim.lose("app-0-g-0-w-0")) == ("3/4 Degraded", DEGRADED)

    assert shown(sim.lose("app-1-web-0").restart()) == ("2/4 NotServing", DEGRADED)


def test_a_clique_below_its_minimum_serves_on_unless_what_it_lacks_is_broken():
    sim = loading(Simulation(pcs(clique("web", 3))).settle())

    assert shown(sim.lose("app-0-web-0"))[0] == "2/3 Degraded"
    assert shown(sim.crash("app-0-web-0"))[0] == "2/3 NotServing"


def test_a_set_that_is_recreated_for_a_breach_is_not_taken_for_a_new_one():
    sim = loading(Simulation(instances(1, terminationDelay="1m")).settle())
    before = sim.crash("app-0-g-0-w-0").settle().uids()

    assert shown(sim.wait(60)) == ("0/1 NotServing", DEGRADED)
    assert sim.replaced_since(before) == list(before)


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("pace", [{}, {"maxSurge": 1, "maxUnavailable": 0}], ids=["down", "surge"])
def test_a_good_update_is_in_progress_from_the_edit_to_its_end(pace, seed):
    def version(tag):
        web = clique("web", 2, image=f"m:{tag}")
        return instances(2, 1, tag, others=[web], group_fields={"rollingUpdate": pace}, replicas=2)

    sim = Simulation(version("1")).settle()

    assert verdicts_until_at_rest(sim.apply(version("2")), seed) == [WAITING, HEALTHY]
    assert set(sim.tags()) == {"2"}


def test_only_units_beyond_an_updates_budget_count_as_down():
    sim = loading(Simulation(instances(4)).settle()).apply(instances(4, tag="2"))
    assert (shown(sim), sim.says("Degraded")) == (("3/4 Updating", WAITING), None)

    sim.unready(*(name for name, pod in sim.pods().items() if pod.ready and "g-2" in name))

    assert shown(sim.settle().wait(29))[0] == "2/4 Updating"
    assert shown(sim.wait(1))[0] == "2/4 Degraded"


@pytest.mark.parametrize(
    ("pace", "serving"), [({}, "7/8"), ({"maxSurge": 1, "maxUnavailable": 0}, "8/8")]
)
def test_a_broken_image_is_never_healthy_and_stalls_after_ten_minutes(pace, serving):
    def version(tag):
        return instances(4, tag=tag, group_fields={"rollingUpdate": pace}, replicas=2)

    sim = Simulation(version("1")).settle()

    assert verdicts_until_at_rest(sim.apply(version("broken")), 0) == [WAITING]
    assert shown(sim.wait(599).restart()) == (f"{serving} PodsFailing", WAITING)
    assert shown(sim.wait(1)) == (f"{serving} PodsFailing", STALLED)
    assert "ImagePullBackOff" in sim.pcs.status.condition("Stalled").message

    assert verdicts_until_at_rest(sim.apply(version("2")), 0) == [WAITING, HEALTHY]


def test_a_slow_update_that_mends_a_broken_set_is_not_stalled_by_the_old_pods():
    sim = Simulation(instances(1, tag="broken", replicas=2)).settle()
    assert shown(sim.wait(600)) == ("0/2 PodsFailing", STALLED)

    loading(sim).apply(instances(1, tag="2", replicas=2)).settle()

    assert shown(sim.wait(3000))[1] == WAITING


def test_a_pod_that_crashed_and_now_loads_for_long_stalls_the_set_only_by_crashing_again():
    sim = loading(Simulation(pcs(clique("w")))).settle()

    def restart():
        container = {"name": "main", "state": {"running": {"startedAt": sim.now.isoformat()}}}
        container["lastState"] = {"terminated": {"exitCode": 1}}
        status = {"phase": "Running", "containerStatuses": [container]}
        return sim.patch(kinds.POD, *sim.names(kinds.POD), {"status": status}).settle()

    assert shown(restart().wait(1800)) == ("0/1 PodsFailing", WAITING)
    assert shown(restart()) == ("0/1 PodsFailing", STALLED)


def test_failing_pods_do_not_stall_a_set_while_more_units_come_to_serve():
    sim = loading(Simulation(pcs(clique("w", 2, image="m:broken"), clique("slow")))).settle()

    loading(sim.wait(500), on=False).settle()

    assert shown(sim.wait(500)) == ("1/3 PodsFailing", WAITING)
    assert shown(sim.wait(100))[1] == STALLED


@pytest.mark.parametrize("seed", range(3))
def test_a_missed_deadline_stalls_the_set_but_not_the_edit_that_follows(seed):
    def version(tag):
        return instances(2, tag=tag, group_fields={"rollingUpdate": {"progressDeadline": "2m"}})

    sim = Simulation(version("1")).settle().apply(version("huge")).settle().wait(120).settle()
    assert shown(sim.wait(30)) == ("1/2 ProgressDeadlineExceeded", STALLED)

    seen = verdicts_until_at_rest(sim.apply(version("2")), seed)

    assert seen == [WAITING, HEALTHY]


def test_an_invalid_edit_stalls_at_once_although_all_serves():
    sim = Simulation(instances(2)).settle()

    assert shown(sim.apply(instances(2, cliqueStartupType=IN_ORDER))) == (
        "2/2 InvalidSpec",
        STALLED,
    )
    assert shown(sim.apply(instances(2))) == ("2/2 Ready", HEALTHY)


def test_a_refused_write_stalls_a_set_only_if_it_lasts():
    sim = Simulation(instances(1)).refuse(lambda kind, _: kind == kinds.POD)

    assert shown(sim) == ("0/1 WriteFailed", WAITING)
    assert shown(sim.wait(600)) == ("0/1 WriteFailed", STALLED)


def test_a_pause_counts_only_while_it_holds_an_update_back():
    sim = Simulation(instances(2, strategy={"paused": True}))
    assert shown(sim) == ("2/2 Ready", HEALTHY)

    sim.apply(instances(2, tag="2", strategy={"paused": True})).settle()

    assert shown(sim.wait(7200)) == ("2/2 UpdatePaused", ("InProgress", "Suspended"))


@pytest.mark.parametrize(
    "held",
    [
        {"strategy": "OnDelete"},
        {"strategy": {"partition": 1}},
        {"group_fields": {"rollingUpdate": {"partition": 1}}},
    ],
)
def test_pods_that_the_spec_keeps_outdated_are_healthy_until_it_asks_for_more(held):
    sim = Simulation(instances(2, replicas=2, **held)).settle()
    assert shown(sim.apply(instances(2, tag="2", replicas=2, **held))) == (
        "4/4 OutdatedPods",
        HEALTHY,
    )

    loading(sim).apply(instances(3, tag="2", replicas=2, **held))
    assert verdicts_until_at_rest(sim, 0) == [WAITING]
    loading(sim, on=False).settle()

    seen = verdicts_until_at_rest(sim.apply(instances(3, tag="2", replicas=2)), 0)
    assert (seen, set(sim.tags())) == ([WAITING, HEALTHY], {"2"})


@pytest.mark.parametrize("seed", range(3))
def test_an_autoscaler_leaves_a_set_healthy_and_an_edit_of_its_size_does_not(seed):
    sim = loading(Simulation(instances(2, others=[clique("web", 3)])).settle())

    sim.scale(*GROUP, 4).scale(kinds.CLIQUE, "app-0-web", 1)
    assert verdicts_until_at_rest(sim, seed) == [HEALTHY]
    assert shown(sim) == ("3/5 Scaling", HEALTHY)

    loading(sim, on=False).settle()
    loading(sim).apply(instances(5, others=[clique("web", 3)]))
    assert verdicts_until_at_rest(sim, seed) == [WAITING]


@pytest.mark.parametrize("target", [GROUP, (kinds.SET, "app")], ids=["group", "set"])
def test_zero_is_healthy_and_the_way_back_is_no_outage(target):
    sim, degraded = loading(Simulation(instances(1)).settle()), set()
    sim.after_write = lambda _: degraded.add(sim.says("Degraded"))

    assert shown(sim.scale(*target, 0)) == ("0/0 ScaledToZero", HEALTHY)
    assert shown(sim.scale(*target, 2)) == ("0/2 Starting", WAITING)
    assert degraded == {None}


def test_a_size_past_the_limits_is_not_counted():
    sim = Simulation(instances(2)).settle().scale(*GROUP, 2**31 - 1).settle()

    assert shown(sim.wait(30)) == ("2/2 LimitExceeded", STALLED)


def reasons_from_now(sim):
    """Collects the reasons of Ready."""
    seen = set()
    sim.harness.view.sets.subscribe(
        lambda change: change.replayed or seen.add(change.new.status.condition("Ready").reason)
    )
    return seen


@pytest.mark.parametrize("seed", range(4))
def test_statuses_that_lag_a_good_update_never_degrade_the_set(seed):
    def version(tag):
        return instances(3, tag=tag, others=[clique("web", 3, image=f"m:{tag}")])

    sim = Simulation(version("1")).settle()
    reasons = reasons_from_now(sim)

    verdicts_until_at_rest(sim.apply(version("2")), seed)

    assert reasons == {"Ready", "Updating"}


def test_a_canary_that_loads_during_a_pause_is_not_down_but_a_later_loss_is():
    sim = loading(Simulation(instances(3)).settle()).apply(instances(3, tag="2")).settle()
    sim.apply(instances(3, tag="2", strategy={"paused": True})).settle()
    assert shown(sim.wait(3000)) == ("2/3 UpdatePaused", ("InProgress", "Suspended"))

    loading(loading(sim, on=False).settle()).lose("app-0-g-1-w-0").settle()

    assert shown(sim.wait(30))[0] == "2/3 Degraded"


DRAINED = [
    pytest.param(pcs(clique("w", 3) | budget(1)), "app-0-w-0", id="clique"),
    pytest.param(instances(3, group_fields=budget(1)), "app-0-g-1-w-0", id="group"),
    pytest.param(
        instances(3, group_fields=budget(1) | {"minAvailable": 3}), "app-0-g-1-w-0", id="minimum"
    ),
]


@pytest.mark.parametrize(("manifest", "victim"), DRAINED)
def test_an_eviction_within_the_budget_degrades_no_set(manifest, victim):
    sim = loading(Simulation(manifest).settle())
    reasons = reasons_from_now(sim)

    assert sim.evict(victim) is None
    assert shown(sim.settle().wait(1800)) == ("2/3 Replacing", WAITING)

    assert verdicts_until_at_rest(loading(sim, on=False), 0) == [WAITING, HEALTHY]
    assert reasons <= {"Replacing", "Ready"}


@pytest.mark.parametrize(("has_room", "delay"), [(True, 3600), (False, 30)])
def test_an_evicted_unit_is_down_if_its_replacement_finds_no_node_or_never_serves(has_room, delay):
    sim = loading(Simulation(instances(3, group_fields=budget(1))).settle())
    sim.fits = lambda pod: has_room
    sim.evict("app-0-g-1-w-0")

    assert shown(sim.settle().wait(delay)) == ("2/3 Degraded", DEGRADED)


@pytest.mark.parametrize("target", [GROUP, (kinds.CLIQUE, "app-0-web")], ids=["group", "clique"])
def test_a_deleted_component_is_down_until_its_successor_serves(target):
    sim = loading(Simulation(instances(2, others=[clique("web", 2)])).settle())

    assert shown(sim.delete(*target).restart()) == ("2/4 NotServing", DEGRADED)
    edited = instances(2, others=[clique("web", 2)], terminationDelay="1h")
    assert shown(sim.apply(edited)) == ("2/4 NotServing", DEGRADED)
    assert shown(loading(sim, on=False)) == ("4/4 Ready", HEALTHY)


def test_what_an_edit_adds_to_a_ready_set_is_not_down():
    sim = loading(Simulation(instances(1)).settle())

    sim.apply(instances(1, others=[clique("web")], replicas=2)).settle()

    assert sim.says("Degraded") is None


@pytest.mark.parametrize(
    ("lost", "said"),
    [
        (["app-0-g-0-w-0"], "4/5 Degraded"),
        (["app-0-g-0-w-0", "app-0-g-1-w-0"], "3/5 NotServing"),
        (["app-0-web-0"], "4/5 Degraded"),
    ],
)
def test_units_that_went_down_under_a_release_that_did_not_count_them_are_down(lost, said):
    sim = Simulation(instances(2, others=[clique("web", 3, minAvailable=1)])).settle()
    sim.fits = lambda pod: False
    sim.lose(*lost).settle()

    for target in (GROUP, (kinds.CLIQUE, "app-0-web")):
        sim.patch(*target, {"status": {"mostServingReplicas": 0}})
    sim.patch(kinds.SET, "app", {"status": {"conditions": [], "readyGeneration": None}})

    assert shown(sim.restart())[0] == said


def test_a_set_that_an_autoscaler_grows_is_ready_again_after_a_loss():
    sim = loading(Simulation(instances(2)).settle()).scale(*GROUP, 4).settle()

    sim.unready("app-0-g-0-w-0").settle().heal("app-0-g-0-w-0")

    assert shown(sim) == ("2/4 Scaling", HEALTHY)


def test_a_new_operator_calls_no_set_ready_before_it_has_tried_the_failed_writes():
    sim = Simulation(instances(1)).refuse(lambda kind, _: kind == kinds.SERVICE).settle()
    assert shown(sim.wait(600)) == ("1/1 WriteFailed", STALLED)

    assert verdicts_until_at_rest(sim.restart().run("set"), 0) == [STALLED]

    sim.refuse(lambda *_: False).restart().settle()
    assert shown(sim.wait(15)) == ("1/1 Ready", HEALTHY)


def crash_loop(sim, rounds):
    """The container runs for 20 s, is ready meanwhile, and then backs off for a minute."""
    (name,), last = sim.names(kinds.POD), {}

    def report(state, restarts):
        is_up = bool(state["running"])
        container = {"name": "main", "ready": is_up, "state": state, "lastState": last}
        ready = {"type": "Ready", "status": str(is_up), "lastTransitionTime": sim.now.isoformat()}
        status = {"containerStatuses": [container | {"restartCount": restarts}]}
        return sim.patch(kinds.POD, name, {"status": status | {"conditions": [ready]}}).settle()

    for restarts in range(rounds):
        run = {"startedAt": sim.now.isoformat()}
        yield report({"running": run, "waiting": None}, restarts)
        run["finishedAt"] = sim.wait(20).settle().now.isoformat()
        last = {"terminated": run | {"exitCode": 1}}
        report({"waiting": {"reason": "CrashLoopBackOff"}, "running": None}, restarts)
        sim.wait(60).settle()


def test_a_crash_loop_without_a_probe_is_never_healthy_and_stalls_until_a_run_lasts():
    sim = Simulation(pcs(clique("w"))).settle()
    runs = crash_loop(sim, 12)

    seen = [shown(next(runs)) for _ in range(12)]

    assert {columns for columns, _ in seen[2:]} == {"1/1 PodsFailing"}
    assert [verdict for _, verdict in seen[2:]] == [WAITING] * 7 + [STALLED] * 3
    assert shown(sim.wait(39))[1] == STALLED
    assert shown(sim.wait(1)) == ("1/1 Ready", HEALTHY)


def test_a_container_that_passes_its_probe_after_crashes_is_healthy_at_once():
    spec = pod_spec(container={"readinessProbe": {"tcpSocket": {"port": 80}}})
    runs = crash_loop(Simulation(pcs(clique("w", podSpec=spec))).settle(), 4)

    assert [shown(sim) for sim in runs] == [("1/1 Ready", HEALTHY)] * 4


@pytest.mark.parametrize("gets_ready", [False, True])
def test_pods_that_end_instead_of_restarting_keep_failing_between_pods_and_stall(gets_ready):
    sim, said = loading(Simulation(pcs(clique("w"))), on=not gets_ready).settle(), set()
    for _ in range(2):
        sim.wait(100).fail("app-0-w-0").settle()
    sim.after_write = lambda _: said.add(sim.says("Progressing")[1])

    for _ in range(7):
        sim.wait(300).settle().fail("app-0-w-0").settle(without="node").settle()

    assert (said, verdicts(sim)) == ({"PodsFailing"}, STALLED)
