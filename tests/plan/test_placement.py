"""Gangs on kube-scheduler, over time: where they land, when they wait, and when they give up."""

import random

import pytest

from grove.api import kinds, labels
from grove.plan.core.pod_specs import PREFERRED, REQUIRED
from grove.plan.core.writes import annotating
from grove.plan.placement.cycle import Cycle
from grove.plan.placement.pod_tree import Affinity, PlacementRecord, pinned
from grove.plan.reconcile.placement import CYCLE
from tests.support.datacenter import Datacenter
from tests.support.manifests import (
    DISJOINT,
    GANG_SCHEDULING,
    HOST,
    LPX,
    RACK,
    ZONE,
    clique,
    gpus,
    group,
    on,
    pack,
    pcs,
)
from tests.support.simulation import GRACE
from tests.support.views import Built, environment
from tests.support.workload_api import V135, V137_COMPOSITE

TIMEOUT = 300


def full(*racks):
    return {f"rack{rack}-node{node}": 8 for rack in racks for node in range(4)}


def workers(count, name="app", *, size=8, spec=None, **fields):
    minimum = {"minAvailable": fields.pop("minimum")} if "minimum" in fields else {}
    return pcs(
        clique("w", count, podSpec=gpus(size) | (spec or {}), **minimum), name=name, **fields
    )


def serving(instances=2, **fields):
    """Two half-node pods on one host, and instances of two whole nodes."""
    return pcs(
        clique("front", 2, podSpec=gpus(4)) | pack("host"),
        clique("leader", podSpec=gpus(8)),
        clique("worker", podSpec=gpus(8)),
        groups=[group("g", "leader", "worker", replicas=instances) | pack("rack")],
        **pack("zone"),
        **fields,
    )


def assert_packed(app):
    for replica in range(app.pcs.spec.replicas):
        home = f"app-{replica}"
        assert len(app.domains(ZONE, home)) == len(app.domains(HOST, f"{home}-front")) == 1
        for instance in range(app.get(kinds.GROUP, f"{home}-g").spec.replicas):
            assert len(app.domains(RACK, f"{home}-g-{instance}")) == 1


@pytest.mark.parametrize("config", [GANG_SCHEDULING, {}], ids=["gangs", "plain"])
def test_nested_constraints_hold_through_replacement_and_scaling(config):
    taken = {"rack0-node0": 1, "rack0-node1": 1, "rack0-node2": 8, "rack2-node0": 6}
    site = Datacenter(taken=taken, config=config)
    app = site.add(serving())
    site.settle()
    assert app.domains(ZONE) == {"zone0"}
    assert_packed(app)

    for hostname in app.pods():
        app.lose(hostname)
        site.settle()
        assert_packed(app)

    app.scale(kinds.GROUP, "app-0-g", 3)
    site.settle()
    assert app.gated() == ["app-0-g-2-leader-0", "app-0-g-2-worker-0"]
    assert "in zone zone0, where its other pods are" in app.progress()
    site.occupy({"rack0-node0": 0, "rack0-node1": 0, "rack0-node2": 0}).settle()
    assert_packed(app)


def test_a_set_replicas_domain_is_chosen_with_room_for_its_scaled_gangs():
    site = Datacenter(taken=full(0))
    app = site.add(serving(3))
    site.settle()
    assert app.domains(ZONE) == {"zone1"}

    site = Datacenter()
    app = site.add(serving(2, replicas=2))
    site.settle()
    assert_packed(app)
    assert app.domains(ZONE) == {"zone0", "zone1"}


def test_when_nothing_fits_nothing_is_released_and_the_set_says_why():
    site = Datacenter(taken={f"rack{r}-node{n}": 1 for r in range(4) for n in range(3)}, config={})
    app = site.add(serving(1))

    site.settle()

    assert len(app.gated()) == 4
    assert app.progress() == (
        "WaitingForRoom: gang app-0 waits for room: group g needs 16 nvidia.com/gpu for 2 pods in "
        "one rack of zone zone0, and the best, rack0, has 29 free, but not on nodes where these "
        "pods fit"
    )
    site.occupy({"rack3-node0": 0}).settle()
    assert app.progress().startswith("Complete")
    assert app.domains(RACK, "app-0-g") == {"rack3"}


def test_without_gang_scheduling_only_a_requirement_holds_pods_back():
    site = Datacenter(4, config={})
    plain, wishing = site.add(workers(5, "plain")), site.add(workers(5, **pack(preferred="rack")))

    site.settle()

    assert plain.gated() == wishing.gated() == []
    assert not any(labels.PLACEMENT in p.metadata.annotations for p in plain.pods().values())


def test_a_preference_is_met_where_it_can_be_and_a_replacement_is_drawn_to_it():
    site = Datacenter(taken={"rack3-node0": 8, "rack2-node0": 8, "rack1-node0": 8})
    app = site.add(workers(4, size=7, **pack(preferred="rack")))
    site.settle()
    assert app.domains(RACK) == {"rack0"}

    app.lose("app-0-w-0")
    site.settle()
    assert app.domains(RACK) == {"rack0"}

    site.occupy({app.nodes()[0]: 8})
    app.lose("app-0-w-0")
    site.settle()
    assert app.domains(RACK) == {"rack0", "rack1"}


@pytest.mark.parametrize("deleted", [False, True], ids=["scaled to zero", "deleted"])
def test_of_two_gangs_that_do_not_both_fit_one_runs_and_the_other_holds_nothing(deleted):
    site = Datacenter(6)
    first, second = site.add(workers(4, "a")), site.add(workers(4, "b"))

    site.settle()
    assert (all(first.nodes()), len(second.gated())) == (True, 4)
    assert first.progress().startswith("Complete")
    assert second.progress().startswith("WaitingForRoom")
    assert second.progress().endswith("for 4 pods in the cluster, which has 16 free")

    if deleted:
        first.delete(kinds.SET, "a")
    else:
        first.scale(kinds.SET, "a", 0)
    site.settle()
    assert all(second.nodes())
    assert second.progress().startswith("Complete")


def test_priority_goes_before_age_and_a_gang_that_cannot_fit_blocks_no_other():
    site = Datacenter(4, taken=full(0))
    sets = {}
    for name, count, priority in ("huge", 9, 9), ("old", 2, 0), ("a-new", 2, 0), ("vip", 2, 5):
        sets[name] = site.add(workers(count, name, spec={"priority": priority}))
        site.settle().wait(10)

    site.occupy(dict.fromkeys(full(0), 0)).settle()

    assert [name for name, each in sets.items() if not each.gated()] == ["old", "vip"]


def test_room_that_comes_free_node_by_node_is_kept_for_the_gang_that_is_next():
    site = Datacenter(2)
    leaving = site.add(workers(2, "leaving"))
    site.settle()
    large = site.add(workers(2, "large"))
    site.settle().wait(1)
    small = site.add(workers(1, "small"))
    site.lingering = True
    leaving.scale(kinds.SET, "leaving", 0)
    site.settle()

    leaving.remove(kinds.POD, leaving.all(kinds.POD)[0].metadata.name)
    site.settle()
    assert small.gated()
    site.lingering = False
    site.settle()
    assert all(large.nodes())


def test_a_minimum_is_released_without_its_surplus_which_then_waits_at_the_scheduler():
    site = Datacenter(3)
    app = site.add(workers(5, minimum=2))

    site.settle().wait(TIMEOUT * 2).settle()

    assert (sum(map(bool, app.nodes())), app.gated(), app.timeouts) == (3, [], [])


def test_a_serving_gang_keeps_its_nodes_and_its_replacement_outranks_a_waiting_gang():
    site = Datacenter(4)
    app = site.add(workers(4, **pack("rack")))
    site.settle()
    waiting, kept, lost = site.add(workers(1, "waiting")), app.uids(), app.nodes()[0]
    site.occupy({lost: 8})
    app.lose("app-0-w-0")

    site.settle().wait(TIMEOUT * 3).settle()
    assert (app.replaced_since(kept), app.gated(), app.timeouts) == (["app-0-w-0"], [], [])

    site.occupy({lost: 0})
    site.harness.run("placement", CYCLE)  # Before the scheduler tries again.
    assert waiting.settle(without=("node",)).gated()
    site.settle()
    assert (all(app.nodes()), bool(waiting.gated())) == (True, True)


@pytest.mark.parametrize("successor_comes", [True, False])
def test_room_is_kept_from_a_pods_end_until_its_successor_is_there(successor_comes):
    site = Datacenter(2)
    app = site.add(workers(2))
    site.settle()
    waiting = site.add(workers(1, "waiting"))
    site.settle()
    app.lose("app-0-w-0")

    site.settle(without="clique app")
    assert waiting.gated()

    late = () if successor_comes else "clique app"
    site.settle(without=late).wait(30).settle(without=late)
    assert bool(waiting.gated()) == successor_comes


def test_room_is_kept_for_an_instance_whose_old_pods_go_one_by_one():
    site = Datacenter(2)
    roles = (clique(name, podSpec=gpus(8)) for name in "ab")
    app = site.add(pcs(*roles, groups=[group("g", "a", "b")]))
    site.settle()
    waiting = site.add(workers(1, "waiting"))
    site.settle()

    for name in "app-0-g-0-a", "app-0-g-0-b":
        app.patch(kinds.CLIQUE, name, {"metadata": {"annotations": {labels.INCARNATION: "1"}}})
    app.settle(without=("clique app-0-g-0-b",))
    site.harness.run("placement", CYCLE)

    assert waiting.settle().gated()
    site.settle()
    assert all(app.nodes())


@pytest.mark.parametrize("seed", range(6))
def test_an_update_on_a_full_cluster_does_not_take_its_own_room(seed):
    def version(image):
        small, large = (gpus(count) | {"hostname": image} for count in (1, 8))
        roles = (
            clique("front", 8, podSpec=small, pace={"maxUnavailable": 3}),
            clique("w", 2, podSpec=large),
        )
        return pcs(*roles, groups=[group("g", "w") | pack("rack")])

    site = Datacenter(3)
    app = site.add(version("a"))
    site.settle()
    before = app.uids()

    app.apply(version("b"))
    site.settle(random.Random(seed))

    assert (app.replaced_since(before), app.progress()[:8]) == (list(before), "Complete")


@pytest.mark.parametrize("seed", [None, *range(2)])
def test_an_update_on_a_full_cluster_loses_no_node_to_a_waiting_gang(seed):
    def version(image):
        spec = gpus(8)
        spec["containers"][0]["image"] = image
        return pcs(
            clique("front", 2, podSpec=spec) | pack("rack"),
            clique("leader", podSpec=spec),
            clique("worker", podSpec=spec),
            groups=[group("g", "leader", "worker", replicas=2) | pack("rack")],
        )

    site = Datacenter(6)
    app = site.add(version("model:1"))
    site.settle()
    waiting = site.add(workers(1, "waiting"))
    assert waiting.settle().progress().startswith("WaitingForRoom")
    before, in_line = app.uids(), waiting.uids()

    app.apply(version("model:2"))
    site.settle(None if seed is None else random.Random(seed))

    assert (app.replaced_since(before), app.progress()[:8]) == (list(before), "Complete")
    assert (waiting.uids(), waiting.gated()) == (in_line, ["waiting-0-w-0"])


@pytest.mark.parametrize("seed", [None, *range(5)])
def test_a_recreated_set_replica_loses_no_node_to_a_waiting_gang(seed):
    site = Datacenter(7)
    app = site.add(serving(3, terminationDelay="3s"))
    site.settle()
    waiting, before = site.add(workers(1, "waiting")), app.uids()
    app.crash("app-0-front-0")

    site.settle().wait(3).settle(None if seed is None else random.Random(seed))

    assert app.replaced_since(before) == list(before)
    assert (all(app.nodes()), bool(waiting.gated())) == (True, True)


def test_a_replacement_waits_for_its_terminating_predecessor_and_takes_no_others_node():
    site = Datacenter(3)
    app = site.add(
        pcs(clique("f", podSpec=gpus(8)), clique("w", 2, podSpec=gpus(8)), groups=[group("g", "w")])
    )
    site.settle().lingering = True
    before = app.pods()
    for pod in before.values():
        app.delete(kinds.POD, pod.metadata.name)
    app.remove(kinds.POD, before["app-0-g-0-w-0"].metadata.name)

    site.settle()
    assert "app-0-f-0" in app.gated()
    assert app.progress().endswith("terminating pods will make room")
    site.lingering = False
    site.settle()
    assert all(app.nodes())


def test_after_a_restart_what_broke_meanwhile_gets_in_line_before_old_newcomers():
    site = Datacenter(2)
    app = site.add(workers(2))
    site.settle()
    waiting = site.add(workers(1, "waiting"))
    site.settle().sets.remove(app.lose("app-0-w-0"))  # Its passes are late.

    site.wait(60).restart().settle()
    site.sets.append(app)
    site.settle().wait(5).settle()

    assert (all(app.nodes()), bool(waiting.gated())) == (True, True)


def test_after_a_restart_the_repair_with_the_least_choice_goes_first():
    site = Datacenter(8)
    app = site.add(serving(1))
    site.settle()
    (rack,) = app.domains(RACK, "app-0-g")
    others = {node for node in site.nodes if node.startswith(rack)} - set(app.nodes("app-0-g"))
    for hostname in "app-0-front-0", "app-0-front-1", "app-0-g-0-leader-0":
        app.lose(hostname)

    site.occupy(dict.fromkeys(others, 8)).restart().settle()

    assert all(app.nodes())
    assert_packed(app)


def test_a_timeout_is_forgiven_once_the_minimum_is_bound():
    site = Datacenter(2)
    site.refuses = lambda pod, node: node == "rack0-node0" and not app.timeouts
    app = site.add(workers(3, minimum=2))
    site.settle().wait(TIMEOUT).settle()
    rival = site.add(workers(2, "a"))  # As old as the timeout, and first by its name.
    site.settle()

    for hostname in app.pods():
        app.lose(hostname)
    site.settle()

    assert (len(app.timeouts), sum(map(bool, app.nodes())), len(rival.gated())) == (1, 2, 2)


def test_a_gang_that_stays_partly_placed_gives_its_nodes_back_and_tries_elsewhere():
    site = Datacenter(8)
    site.refuses = lambda pod, node: node == "rack0-node0"
    app = site.add(workers(4, **pack("rack")))

    site.settle().wait(TIMEOUT - 1).settle()
    assert (sum(map(bool, app.nodes())), app.timeouts) == (3, [])

    site.restart().wait(1).settle().wait(5).settle()
    assert app.timeouts == ["PodClique app-0-w has 3 of 4 pods bound"]
    assert app.domains(RACK) == {"rack1"}


def test_a_serving_gang_whose_podgang_is_made_anew_does_not_time_out():
    site = Datacenter(4)
    app = site.add(workers(4))
    site.settle().wait(TIMEOUT * 2).occupy({app.nodes()[0]: 8})
    kept = app.lose("app-0-w-0").uids()
    app.remove(kinds.GANG, "app-0")

    site.settle().wait(TIMEOUT * 2).settle()

    assert app.replaced_since(kept) == []


def test_after_a_timeout_the_next_gang_has_its_turn():
    site = Datacenter(4)
    site.refuses = lambda pod, node: pod.spec.hostname == "a-0-w-0"
    stuck, next_ = site.add(workers(4, "a")), site.add(workers(4, "b"))

    site.settle().wait(TIMEOUT).settle()

    assert (len(stuck.gated()), all(next_.nodes())) == (4, True)


def test_cliques_that_were_each_placed_once_but_never_together_still_time_out():
    site = Datacenter(4)
    app = site.add(pcs(clique("a", podSpec=gpus(8)), clique("b", podSpec=gpus(8))))

    site.refuses = lambda pod, node: pod.spec.hostname == f"app-0-{'ab'[len(app.timeouts) % 2]}-0"

    for attempt in range(4):
        site.settle()
        assert len(app.timeouts) == attempt
        site.wait(TIMEOUT)


def test_a_recreated_group_replica_times_out_alone():
    site = Datacenter(8)
    manifest = serving(2)
    manifest["spec"]["template"]["podCliqueScalingGroups"][0] |= {
        "minAvailable": 2,
        "recoveryPolicy": "RecreateOnPodFailure",
    }
    app = site.add(manifest)
    site.settle()
    site.refuses = lambda pod, node: pod.spec.hostname == "app-0-g-1-worker-0"
    app.lose("app-0-g-1-worker-0")
    site.settle()
    before = app.uids()

    site.wait(TIMEOUT).settle()

    assert len(app.timeouts) == 1
    assert app.replaced_since(before) == ["app-0-g-1-leader-0", "app-0-g-1-worker-0"]


def test_an_instance_that_has_lost_its_pods_one_by_one_gets_another_rack():
    site = Datacenter()
    app = site.add(serving(1))
    site.settle()
    (old,) = app.domains(RACK, "app-0-g")
    site.occupy(full(0, 1))

    for hostname, pod in app.pods("app-0-g").items():
        app.remove(kinds.POD, pod.metadata.name)
        site.settle()
        assert hostname in app.pods()
    site.occupy({node: 0 for node in full(0, 1) if not node.startswith(old)}).settle()

    assert app.domains(RACK, "app-0-g") != {old}
    assert_packed(app)


def test_a_base_gang_that_lost_all_its_pods_returns_to_its_scaled_gangs():
    site = Datacenter()
    app = site.add(serving(2))
    site.settle()
    site.occupy(full(2))  # Makes the other zone the tighter one.

    for hostname in (*app.pods("app-0-front"), *app.pods("app-0-g-0")):
        app.lose(hostname)
    site.settle()

    assert app.domains(ZONE) == {"zone0"}


def test_a_scaled_gang_that_waits_for_room_follows_its_base_gang_to_another_rack():
    site = Datacenter(taken=full(0, 1, 2, 3) | {"rack0-node0": 0})
    groups = [group("g", "w", replicas=2)]
    app = site.add(pcs(clique("w", podSpec=gpus(8)), groups=groups, **pack("rack")))
    assert app.settle().progress().startswith("WaitingForRoom")
    assert "in rack rack0, where its other pods are" in app.progress()

    site.occupy({"rack1-node0": 0, "rack1-node1": 0, "rack0-node0": 1}).settle()
    app.delete(kinds.POD, app.pods()["app-0-g-0-w-0"].metadata.name).settle()

    assert [pod.ready for pod in app.pods().values()] == [True, True]
    assert app.domains(RACK) == {"rack1"}


def with_idle_workers(site, **fields):
    """A frontend that serves, while two whole-node workers have returned from zero."""
    app = site.add(pcs(clique("front", podSpec=gpus(1)), clique("w", 2, podSpec=gpus(8)), **fields))
    site.settle()
    app.scale(kinds.CLIQUE, "app-0-w", 0)
    site.settle()
    return app.scale(kinds.CLIQUE, "app-0-w", 2)


@pytest.mark.parametrize("fields", [{}, pack("zone")], ids=["plain", "packed"])
def test_a_frontend_is_not_held_for_workers_that_return_and_do_not_fit(fields):
    site = Datacenter(4)
    app = with_idle_workers(site, **fields)
    site.occupy(dict.fromkeys(site.nodes, 1)).settle()

    app.lose("app-0-front-0")
    site.settle()

    assert app.gated() == ["app-0-w-0", "app-0-w-1"]


def test_a_frontend_is_not_given_up_with_workers_that_return_and_do_not_bind():
    site = Datacenter(4)
    app = with_idle_workers(site, **pack("zone"))
    site.refuses = lambda pod, node: pod.spec.hostname == "app-0-w-0"
    app.lose("app-0-front-0")
    site.settle()
    before = app.uids("app-0-front")

    site.wait(TIMEOUT).settle()

    assert (len(app.timeouts), app.replaced_since(before)) == (1, [])


def test_the_only_pod_of_a_gang_is_replaced_without_waiting_for_room():
    site = Datacenter(1)
    app = site.add(workers(1))
    site.settle().occupy({"rack0-node0": 8})

    app.lose("app-0-w-0")
    site.settle()

    assert app.progress().startswith("Unschedulable")


def test_a_pod_that_the_scheduler_keeps_refusing_does_not_keep_its_room():
    site = Datacenter(2)
    site.refuses = lambda pod, node: pod.spec.hostname == "stuck-0-w-1"
    site.add(workers(2, "stuck", minimum=1))
    site.settle()
    app = site.add(workers(1))

    site.settle()
    assert app.progress().endswith("has 0 free; 8 more are kept for other pods")
    assert site.harness.queues["placement"].timers[CYCLE] == site.wait(30).now
    site.settle()
    assert all(app.nodes())


def test_room_is_not_kept_for_good_on_account_of_a_pod_that_never_terminates():
    site = Datacenter(2)
    leaving = site.add(workers(1, "leaving"))
    site.settle().lingering = True
    leaving.scale(kinds.SET, "leaving", 0)
    _, small = site.add(workers(2, "large")), site.add(workers(1, "small"))

    site.settle()
    assert small.gated()
    assert site.harness.queues["placement"].timers[CYCLE] == site.wait(GRACE + 60).now
    site.settle()
    assert all(small.nodes())


def test_a_scaled_gang_that_waits_for_its_base_gang_keeps_its_room_for_a_while():
    site = Datacenter(2)
    app = site.add(pcs(clique("w", podSpec=gpus(8)), groups=[group("g", "w", replicas=2)]))
    site.settle()
    site.refuses = lambda pod, node: pod.spec.hostname == "app-0-g-0-w-0"
    app.patch(kinds.GROUP, "app-0-g", annotating({labels.INCARNATION: "1"}))
    site.settle().wait(30)
    newcomers = [site.add(workers(1, name)) for name in "ab"]

    site.settle().wait(30).settle()
    assert [bool(each.gated()) for each in newcomers] == [False, True]
    site.wait(TIMEOUT).settle()
    assert not newcomers[1].gated()


def test_a_clique_that_only_prefers_neither_holds_up_nor_endangers_those_that_require():
    site = Datacenter(4, config={})
    required = [clique(name, 2, podSpec=gpus(4)) | pack("host") for name in "ab"]
    app = site.add(pcs(*required, clique("w", 6, podSpec=gpus(9)) | pack(preferred="rack")))
    site.settle()
    assert (app.gated(), all(app.nodes("app-0-a") + app.nodes("app-0-b"))) == ([], True)

    site.occupy({app.nodes("app-0-b")[0]: 4})
    app.lose("app-0-b-0")
    site.settle().wait(TIMEOUT * 2).settle()
    assert app.timeouts == []


def test_scaled_gangs_stay_together_while_their_base_gang_has_no_pods():
    site = Datacenter(8)
    groups = [group("g", "w", replicas=2)]
    app = site.add(pcs(clique("w", podSpec=gpus(8)), groups=groups, **pack("rack")))
    site.settle().occupy({f"rack1-node{n}": 8 for n in range(3)})

    app.scale(kinds.CLIQUE, "app-0-g-0-w", 0).scale(kinds.GROUP, "app-0-g", 3)
    site.settle()
    assert app.domains(RACK) == {"rack0"}

    site.occupy({"rack0-node0": 8, "rack0-node1": 8})
    for hostname in app.pods():
        app.lose(hostname)
    site.settle().wait(30).settle()
    assert len({node[:5] for node in app.nodes() if node}) == 1


def test_pods_that_were_adopted_all_over_stay_and_replacements_join_most_of_them():
    site = Datacenter(8, taken={"rack1-node0": 8, "rack1-node1": 8}, config={})
    site.environment = environment(topology={"enabled": False})
    app = site.add(workers(5, **pack("rack")))
    site.settle()
    before, site.environment = app.uids(), environment()

    site.occupy({"rack1-node0": 0, "rack1-node1": 0}).wait(TIMEOUT).settle()
    assert app.replaced_since(before) == []
    app.lose("app-0-w-0")
    site.settle()
    assert app.nodes()[0].startswith("rack0")


@pytest.mark.parametrize("release", [V135, V137_COMPOSITE], ids=str)
def test_with_the_workload_api_the_surplus_follows_the_minimum_into_a_domain_for_both(release):
    site = Datacenter(8, taken={"rack0-node0": 8})
    site.environment = environment(GANG_SCHEDULING, served=release.kinds)
    app = site.add(workers(4, minimum=2, **pack("rack")))

    site.settle().wait(5).settle()

    assert app.domains(RACK) == {"rack1"}
    assert app.pods()["app-0-w-0"].scheduling_group is not None


def test_another_schedulers_part_waits_with_a_part_that_does_not_fit():
    site = Datacenter(1, taken={"rack0-node0": 8}, config=DISJOINT)
    app = site.add(pcs(clique("w", podSpec=gpus(8)) | pack("host"), on(LPX, clique("lpu"))))

    site.settle()
    assert app.gated() == ["app-0-lpu-0", "app-0-w-0"]
    site.occupy({"rack0-node0": 0}).settle()
    assert all(app.nodes())


def test_a_pod_with_anothers_gate_is_promised_no_room():
    site = Datacenter(4)
    queued = site.add(workers(4, "a", spec={"schedulingGates": [{"name": "example.com/queue"}]}))
    other = site.add(workers(4, "b"))

    site.settle()

    assert all(other.nodes())
    assert "is held by scheduling gates: example.com/queue" in queued.progress()


@pytest.mark.parametrize("seed", range(8))
def test_constraints_hold_in_any_order_of_passes_and_with_restarts(seed):
    chance, site = random.Random(seed), Datacenter(taken={"rack0-node0": 3, "rack3-node1": 8})
    app = site.add(serving(2, replicas=2))
    app.after_write = lambda write: site.restart() if chance.random() < 0.03 else None

    for _ in range(3):
        site.settle(chance).wait(TIMEOUT).settle()
        site.wait(5).settle()  # Requests may wait that long after a restart.
        for prefix in "app-0", "app-1":
            for key, names in (ZONE, [""]), (HOST, ["-front"]), (RACK, ["-g-0", "-g-1"]):
                for name in names:
                    bound = filter(None, app.nodes(prefix + name))
                    assert len({site.nodes[n]["metadata"]["labels"][key] for n in bound}) <= 1
            assert all(app.nodes(f"{prefix}-front") + app.nodes(f"{prefix}-g-0"))
        for hostname in chance.sample(sorted(app.pods()), 5):
            app.lose(hostname)


def test_pins_add_to_a_pods_own_affinity_and_take_nothing_from_it():
    own = {"key": "model", "operator": "Exists"}
    wish = {"weight": 5, "preference": {"matchExpressions": [own]}}
    terms = [{"matchExpressions": [own]}, {}]
    affinity = {"nodeAffinity": {REQUIRED: {"nodeSelectorTerms": terms}, PREFERRED: [wish]}}
    (pod,) = Built(workers(1, spec={"affinity": affinity})).pods("app-0-w", "gated")

    patch = pinned(pod, Affinity({ZONE: "z"}, {RACK: "r"}), PlacementRecord(node="n")).patch

    zone, rack = (
        {"key": k, "operator": "In", "values": [v]} for k, v in ((ZONE, "z"), (RACK, "r"))
    )
    assert patch["spec"]["affinity"]["nodeAffinity"] == {
        REQUIRED: {"nodeSelectorTerms": [{"matchExpressions": [own, zone]}, {}]},
        PREFERRED: [wish, {"weight": 100, "preference": {"matchExpressions": [rack]}}],
    }


def test_a_gang_whose_search_crashes_holds_up_no_other(monkeypatch):
    def find(self, options, *rest):
        if any("bad" in pod for pod, _ in options[0].all_pods()):
            raise OverflowError("a bug")
        return search(self, options, *rest)

    search = Cycle.find
    monkeypatch.setattr(Cycle, "find", find)
    datacenter = Datacenter()
    bad, good = datacenter.add(workers(2, "bad")), datacenter.add(workers(2, "good"))

    datacenter.settle()

    assert bad.says("Progressing") == ("True", "WaitingForRoom")
    assert "a bug" in bad.pcs.status.condition("Progressing").message
    assert good.says("Progressing") == ("True", "Complete")
