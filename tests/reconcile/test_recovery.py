"""Gang termination across restarts, edits and updates."""

import pytest

from grove.api import kinds
from tests.support.manifests import clique, group, instances, pcs
from tests.support.simulation import Simulation

HOUR = 3600


def test_the_timer_survives_a_restart():
    cliques = clique("web", 2), clique("leader"), clique("worker")
    groups = [group("g", "leader", "worker", replicas=2)]
    sim = Simulation(pcs(*cliques, groups=groups, terminationDelay="1h")).settle()
    before = sim.uids()
    sim.crash("app-0-g-0-worker-0").settle()

    assert sim.wait(HOUR - 4).restart().settle().uids() == before
    sim.wait(4).settle()

    assert sim.replaced_since(before) == ["app-0-g-0-leader-0", "app-0-g-0-worker-0"]
    assert [notice.action for notice in sim.notices()] == ["PodCliqueScalingGroupReplicaDelete"]
    assert sim.progress().startswith("Complete")


def overdue_but_never_fitted():
    sim = Simulation(pcs(clique("web"), clique("big", image="m:huge"), terminationDelay="1h"))
    sim.settle().crash("app-0-web-0").settle().wait(24 * HOUR)
    assert sim.says("MinAvailableBreached", kinds.CLIQUE, "app-0-web")[0] == "True"
    return sim, sim.uids()


def test_a_restart_does_not_recreate_a_set_that_never_fitted():
    sim, before = overdue_but_never_fitted()

    assert sim.restart().settle().uids() == before
    assert sim.says("MinAvailableBreached", kinds.CLIQUE, "app-0-big")[0] == "True"


def test_scaling_away_what_never_fitted_lets_an_overdue_termination_happen():
    sim, before = overdue_but_never_fitted()
    assert sim.settle().uids() == before

    sim.scale(kinds.CLIQUE, "app-0-big", 0).settle()

    assert sim.uids()["app-0-web-0"] != before["app-0-web-0"]
    assert sim.progress().startswith("Complete")


def test_a_stalled_update_that_ends_in_gang_termination_keeps_the_old_template():
    def strict(tag):
        only = clique("w", 3, image=f"m:{tag}", pace={"progressDeadline": "1m"})
        return pcs(only, terminationDelay="1h")

    sim = Simulation(strict("1")).settle()
    before = sim.uids()

    sim.apply(strict("huge")).settle().wait(60).settle().wait(HOUR).settle()

    assert sim.replaced_since(before) == list(before)
    assert sorted(sim.tags()) == ["1", "1", "huge"]
    assert sum(pod.ready for pod in sim.pods().values()) == 2
    assert sim.apply(strict("2")).settle().progress().startswith("Complete")


def report(sim, hostname, *containers, ready_changed):
    condition = {"type": "Ready", "status": "False", "lastTransitionTime": ready_changed}
    status = {"phase": "Running", "conditions": [condition], "containerStatuses": list(containers)}
    return sim.patch(kinds.POD, sim.pods()[hostname].metadata.name, {"status": status}).settle()


@pytest.mark.parametrize(("was_ready", "recreated_after"), [(False, 3660), (True, 60)])
def test_a_pod_without_a_startup_probe_may_load_its_model_for_an_hour(was_ready, recreated_after):
    sim = Simulation(instances(1, terminationDelay="1m")).settle()
    sim.starts = lambda pod: False
    began = sim.lose("app-0-g-0-w-0").settle().now.isoformat()
    main = {"name": "main", "started": True, "state": {"running": {"startedAt": began}}}
    report(sim.wait(was_ready), "app-0-g-0-w-0", main, ready_changed=sim.now.isoformat())
    uids = sim.uids()

    assert sim.wait(recreated_after - 60).settle().wait(59).settle().uids() == uids
    assert sim.wait(1).settle().replaced_since(uids) == list(uids)


@pytest.mark.parametrize(("container", "recreates"), [("istio-proxy", False), ("main", True)])
def test_the_restart_of_an_injected_container_is_no_lost_rank(container, recreates):
    sim = Simulation(instances(1, group_fields={"recoveryPolicy": "RecreateOnPodFailure"})).settle()
    uids, restarted = sim.uids(), {"name": container, "restartCount": 1}

    report(sim, "app-0-g-0-w-0", restarted, ready_changed=sim.now.isoformat())

    assert bool(sim.replaced_since(uids)) == recreates
