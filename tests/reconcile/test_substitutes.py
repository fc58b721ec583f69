"""Units that move by a substitute: for a drain, for a node's signal, or because a user asks."""

import pytest

from grove.api import kinds, labels
from grove.plan.core.keys import Replica
from grove.plan.core.pod_specs import REQUIRED
from grove.plan.disruption.report import moving_condition
from grove.plan.reconcile import disruption
from grove.plan.reconcile.effects import Outcome, StartWatch
from grove.runtime.objects import key_of
from tests.support.maintenance import KARPENTER, LAPSE, NO_DIP, Site, instances, pods, role
from tests.support.manifests import IN_ORDER, RACK, ZONE, budget, clique, group, on_kai, pack, pcs
from tests.support.quota import Quota
from tests.support.simulation import Simulation
from tests.support.views import WITH_SCHEDULERS

PATIENCE = 30


@pytest.fixture(params=[instances, pods])
def app(request):
    return request.param


def kind_of(site):
    return kinds.GROUP if site.sim.all(kinds.GROUP) else kinds.CLIQUE


@pytest.mark.parametrize(("size", "most"), [(1, 0), (1, 1), (3, 0)])
def test_a_substitute_serves_before_the_unit_goes(app, size, most):
    site = Site(app(size, most))
    node = site.node(0)

    assert site.sim.drain(node)
    assert list(site.settle().units()) == list(range(size + 1))
    assert site.moving().startswith("SubstituteStarting: ")
    assert f"since an eviction from node {node} waits" in site.sim.evict(site.hostname(0))

    site.finish_loading()

    assert list(site.units()) == list(range(1, size + 1))
    assert node not in site.sim.nodes()
    assert site.census.fewest_serving("g") == size
    assert len(site.sim.moves) == 1


def test_a_move_is_no_update_and_leaves_nothing_behind(app):
    site = Site(app(1, 0))
    before = site.sim.get(kind_of(site), "app-0-g")
    site.sim.drain(site.node(0))

    during = site.sim.settle().get(kind_of(site), "app-0-g").status
    assert (during.replicas, during.updated_replicas, during.update_progress) == (1, 1, None)
    assert site.sim.pcs.status.updated_replicas == 1

    after = site.finish_loading().sim.get(kind_of(site), "app-0-g")
    assert after.metadata.annotations.keys() == before.metadata.annotations.keys()
    assert site.moving() is after.status.condition("Moving") is None
    assert not any(
        labels.AVOIDED_NODES in c.metadata.annotations for c in site.sim.all(kinds.CLIQUE)
    )


def test_a_substitute_avoids_the_node_of_an_eviction_without_a_cordon(app):
    site = Site(app(1, 0))
    node = site.node(0)
    site.sim.evict(site.hostname(0))

    affinity = site.settle().units()[1][0].spec.affinity
    (term,) = next(iter(affinity["nodeAffinity"].values()))["nodeSelectorTerms"]
    assert term["matchFields"] == [{"key": "metadata.name", "operator": "NotIn", "values": [node]}]


def test_without_room_the_unit_keeps_serving_and_the_status_says_why(app):
    site = Site(app(1, 0))
    spare = site.in_another_rack()
    before = site.leave_free().sim.uids()

    assert site.sim.drain(node := site.node(0))
    assert site.wait(7200).sim.replaced_since(before) == []
    assert site.moving().startswith("WaitingForRoom: ")
    assert f"since an eviction from node {node} waits" in site.moving()
    assert ("nvidia.com/gpu" if app is instances else "cannot be scheduled") in site.moving()
    assert "waits for room" in site.sim.evict(site.hostname(0))

    site.datacenter.occupy(dict.fromkeys(spare, 0))
    assert set(site.drain(node).sim.nodes()) <= set(spare)
    assert site.census.fewest_serving("g") == 1


def test_the_status_names_a_quota(app):
    site = Site(app(1, 0))
    Quota(site.sim, len(site.sim.pods()))

    site.sim.drain(site.node(0))

    assert site.settle().moving().startswith("WaitingForRoom: ")
    assert "exceeded quota" in site.moving()


def test_a_refusal_that_ends_during_a_reconcile_is_not_reported(app, monkeypatch):
    site, observed = Site(app(1, 0)), []
    Quota(site.sim, len(site.sim.pods()))
    monkeypatch.setattr(disruption, "moving_condition", lambda *args: observed.append(args))
    site.sim.drain(site.node(0))
    site.settle()

    for name in site.sim.names(kinds.CLIQUE):
        site.sim.patch(kinds.CLIQUE, name, {"status": {"lastErrors": None}})

    assert moving_condition(*observed[-1]).message.endswith("its pods have not been created")


def test_the_status_names_a_substitute_that_fails(app):
    site = Site(app(1, 0))
    site.sim.drain(site.node(0))

    site.sim.settle().crash(site.hostname(1))

    assert site.settle().moving().startswith("SubstituteFailing: ")
    assert site.census.fewest_serving("g") == 1


def test_a_drain_that_is_called_off_takes_a_waiting_substitute_with_it(app):
    site = Site(app(1, 0)).leave_free()
    before, node = site.sim.uids(), site.node(0)
    site.sim.drain(node)

    site.wait(LAPSE).sim.cordon(node, on=False)

    assert site.sim.settle().uids() == before
    assert site.moving() is None


def test_a_substitute_that_is_loading_is_finished_although_no_eviction_follows(app):
    site = Site(app(1, 0))
    site.sim.evict(site.hostname(0))

    assert list(site.wait(10 * LAPSE).finish_loading().units()) == [1]


def test_a_substitute_whose_node_is_drained_too_starts_again_elsewhere(app):
    site = Site(app(1, 0))
    site.sim.drain(first := site.node(0))
    site.sim.settle()

    assert site.sim.drain(second := site.node(1)) == {}

    assert {first, second}.isdisjoint(site.drain(first).sim.nodes())
    assert site.census.fewest_serving("g") == 1


def test_a_substitute_that_fails_on_a_node_in_trouble_starts_again_elsewhere(app):
    site = Site(app(1, 0))
    site.sim.drain(node := site.node(0))

    site.settle().taint(site.node(1)).sim.crash(site.hostname(1))

    assert node not in site.drain(node).sim.nodes()


def test_a_substitute_goes_to_a_unit_without_nodes_while_the_component_is_short(app):
    site = Site(app(2, 0)).leave_room_for_one_unit()
    site.taint(site.node(0)).settle()

    site.datacenter.drain(*(pod.spec.node_name for pod in site.units()[1]))

    assert site.wait(600).finish_loading().wait(600).census.counts[-1]["g"].serving == 2
    assert site.sim.moves == []


def test_a_move_that_only_waits_for_a_granted_eviction_blames_no_repair(app):
    site = Site(app(3, 1))
    site.sim.harness.admit_eviction(key_of(site.units()[0][0]))

    site.sim.drain(site.node(1))

    assert site.settle().moving().endswith("its substitute is about to be started")


def test_a_substitute_takes_over_at_once_when_its_unit_is_evicted_after_all(app):
    site = Site(app(3, 1))
    site.sim.unready(sick := site.hostname(2)).drain(node := site.node(0))
    substitute = site.settle().units()[3]

    assert site.sim.heal(sick).drain(node) == {}

    assert list(site.settle().units()) == [1, 2, 3]
    assert [p.metadata.uid for p in site.units()[3]] == [p.metadata.uid for p in substitute]


@pytest.mark.parametrize("serves", [True, False])
def test_the_substitute_of_a_unit_that_was_updated_meanwhile_stays_only_if_it_serves(app, serves):
    site = Site(app(2, 1))
    site.sim.apply(app(2, 1, "2")).settle()
    (old,) = (index for index, own in site.units().items() if own[0].ready)
    assert site.sim.drain(node := site.node(old))
    loading = site.settle().units()

    site.sim.starts = lambda pod: pod in loading[1 - old] or (serves and pod in loading[2])
    assert site.sim.settle(without="disruption").drain(node) == {}
    site.sim.settle(without="disruption").settle(without="rollout")

    assert set(site.units()) == {1 - old, 2 if serves else old}
    assert site.census.counts[-1]["g"].serving == 1 + serves
    assert set(site.finish_loading().sim.tags()) == {"2"}
    assert site.census.fewest_serving("g") == 1


def test_the_evicted_unit_gets_the_spare_room_before_a_substitute_does(app):
    site = Site(app(3, 1))
    site.leave_room_for_one_unit()
    nodes = [pod.spec.node_name for index in (0, 1) for pod in site.units()[index]]

    site.sim.drain(*nodes)

    assert site.wait(PATIENCE).finish_loading().census.counts[-1]["g"].serving == 3


def test_a_substitute_waits_for_a_repair_in_another_set_replica(app):
    site = Site(app(1, 0, replicas=2))
    lost, spare = site.sim.nodes("app-1-"), site.in_another_rack()
    site.leave_free().datacenter.drain(*lost).settle()

    site.sim.drain(site.node(0))
    assert site.wait(PATIENCE).moving().startswith("WaitingForRepair: ")

    site.datacenter.occupy(dict.fromkeys(spare[: len(lost)], 0))
    assert set(site.settle().sim.nodes("app-1-")) <= set(spare)
    assert site.moving().startswith("WaitingForRoom: ")


def test_a_rolling_upgrade_of_all_nodes_keeps_the_budget_and_the_racks():
    site = Site(instances(3, 1))
    names = list(site.datacenter.nodes)

    for batch in (names[first::4] for first in range(4)):
        site.drain(*batch).finish_loading().sim.cordon(*batch, on=False)
        assert all(len(site.sim.domains(RACK, f"app-0-g-{i}-")) == 1 for i in site.units())

    assert site.census.fewest_serving("g") == 2
    assert len(site.units()) == 3


def test_a_move_survives_restarts(app):
    site = Site(app(1, 0))
    site.sim.starts = lambda pod: True
    site.sim.drain(site.node(0))

    for _ in range(8):
        site.sim.restart().round()
        site.sim.round()

    assert list(site.settle().units()) == [1]
    assert len(site.census.started["g"]) == site.census.fewest_serving("g") == 1


def test_on_kai_a_substitute_keeps_to_the_sets_required_domain():
    own = group("g", "w") | budget(0)
    sim = Simulation(on_kai(role("w"), groups=[own], **pack("zone")), WITH_SCHEDULERS).settle()

    sim.drain("node")

    (term,) = next(iter(sim.settle().pod_spec("app-0-g-1-w-0")["affinity"]["podAffinity"].values()))
    assert term["topologyKey"] == ZONE


# Updates.


@pytest.mark.parametrize("strategy", [{"paused": True}, {"partition": 1}])
def test_a_move_keeps_a_template_that_is_held_back(app, strategy):
    site = Site(app(1, 0))
    site.sim.apply(app(1, 0, "2", strategy=strategy)).settle()

    assert set(site.drain(site.node(0)).sim.tags()) == {"1"}


def test_a_move_keeps_the_proportions_of_a_canary(app):
    site = Site(app(2, 0))
    site.sim.apply(app(2, 0, "2", pace={"partition": 1}))
    before = sorted(site.finish_loading().sim.tags())

    assert set(before) == {"1", "2"}
    assert sorted(site.drain(*site.sim.nodes()).sim.tags()) == before


def test_under_on_delete_a_substitute_gets_the_newest_template(app):
    site = Site(app(1, 0, strategy="OnDelete"))
    site.sim.apply(app(1, 0, "2", strategy="OnDelete")).settle()

    assert set(site.drain(site.node(0)).sim.tags()) == {"2"}


@pytest.mark.parametrize("tag", ["broken", "crashing"])
def test_a_failing_substitute_is_tried_again_after_an_edit(app, tag):
    site = Site(app(1, 0, strategy="OnDelete"))
    site.sim.apply(app(1, 0, tag, strategy="OnDelete")).settle().drain(site.node(0))
    assert site.settle().moving().startswith("SubstituteFailing: ")

    site.sim.apply(app(1, 0, "2", strategy="OnDelete"))

    assert set(site.drain(site.node(0)).sim.tags()) == {"2"}


def test_a_drain_finishes_during_an_update_to_a_broken_template(app):
    site = Site(app(2, 1))
    site.sim.apply(app(2, 1, "broken")).settle()

    assert site.node(1) not in site.drain(site.node(1)).sim.nodes()
    assert site.census.fewest_serving("g") == 1


def test_a_broken_extra_unit_gives_its_room_to_a_drain(app):
    site = Site(app(1, 0, pace=NO_DIP))
    site.leave_room_for_one_unit()
    site.sim.apply(app(1, 0, "broken", pace=NO_DIP)).settle()

    assert site.node(0) not in site.drain(site.node(0)).sim.nodes()
    assert site.census.fewest_serving("g") == 1


def test_a_sound_extra_unit_keeps_its_room_and_ends_the_drain(app):
    site = Site(app(1, 0, pace=NO_DIP))
    site.leave_room_for_one_unit()
    site.sim.apply(app(1, 0, "2", pace=NO_DIP))
    extra = site.settle().units()[1]
    site.sim.drain(site.node(0))

    site.wait(3600).finish_loading()

    assert [p.metadata.uid for p in extra] == list(site.sim.uids().values())


# Nodes that announce trouble.


def test_a_mere_cordon_moves_nothing(app):
    site = Site(app(1, 0))
    before = site.sim.uids()

    assert site.sim.cordon(site.node(0)).settle().uids() == before


@pytest.mark.parametrize(
    "node",
    [
        {"spec": {"taints": [KARPENTER]}},
        {"spec": {"taints": [{"key": "ToBeDeletedByClusterAutoscaler", "effect": "NoSchedule"}]}},
        {
            "spec": {
                "taints": [
                    {
                        "key": "DeletionCandidateOfClusterAutoscaler",
                        "effect": "PreferNoSchedule",
                        "value": "1",
                    }
                ]
            }
        },
        {"metadata": {"labels": {"nvidia.com/gpu-driver-upgrade-state": "upgrade-required"}}},
        {"metadata": {"labels": {"dgxc.nvidia.com/nvsentinel-state": "quarantined"}}},
    ],
)
def test_a_unit_moves_off_a_node_with_a_signal_without_a_dip(app, node):
    site = Site(app(2, 1))
    site.sim.patch(kinds.NODE, name := site.node(0), node)

    assert f"since node {name} has the " in site.settle().moving()
    assert name not in site.finish_loading().sim.nodes()
    assert site.census.fewest_serving("g") == 2


def test_the_next_move_follows_one_that_ended_before_it_was_reported(app):
    site = Site(app(2, 0))
    site.sim.starts = lambda pod: True
    site.taint(*(marked := site.sim.nodes())).sim.run("disruption", 0)

    site.sim.settle(without="disruption").settle()

    assert set(marked).isdisjoint(site.sim.nodes())


def test_a_new_operator_waits_for_the_nodes_before_it_judges_a_move(app):
    site = Site(app(1, 0)).leave_free()
    harness = site.taint(site.node(0)).settle().sim.restart().run("set").harness
    reconciler = harness.queues["disruption"].reconciler

    first = next(reconciler.reconcile(Replica("demo", "app", 0), Outcome()))

    assert first == StartWatch(kinds.NODE, wait=True)


def test_other_values_and_components_without_a_budget_move_nothing(app):
    done, unprotected = Site(app(1, 0)), Site(app(1, None))

    assert not done.label(done.node(0), value="upgrade-done").finish_loading().sim.moves
    assert not unprotected.label(unprotected.node(0)).finish_loading().sim.moves


def test_the_signals_are_a_setting(app):
    site = Site(app(1, 0), disruption={"nodeSignals": [{"taint": "example.com/soon"}]})

    assert not site.taint(site.node(0)).finish_loading().sim.moves
    site.taint(site.node(0), taint={"key": "example.com/soon", "effect": "NoSchedule"})
    assert site.finish_loading().sim.moves


@pytest.mark.parametrize(("most", "at_once"), [(0, 1), (1, 1), (2, 2)])
def test_moves_are_paced_by_the_budget(app, most, at_once):
    site = Site(app(4, most))
    marked = site.sim.nodes()

    assert len(site.taint(*marked).wait(1).units()) == 4 + at_once
    assert site.moving().endswith("; 3 more to move")
    assert set(marked).isdisjoint(site.finish_loading().sim.nodes())
    assert site.census.fewest_serving("g") == 4


@pytest.mark.parametrize("mark", [Site.label, Site.taint])
def test_with_every_node_marked_nothing_moves_until_one_is_done(app, mark):
    site = Site(app(2, 1, spec={"tolerations": [{"key": KARPENTER["key"], "operator": "Exists"}]}))
    before, done = site.sim.uids(), site.in_another_rack()

    mark(site, *site.datacenter.nodes).wait(3600).finish_loading()
    assert site.sim.replaced_since(before) == []

    site.label(*done, value="upgrade-done").taint(*done, taint=None).wait(PATIENCE).finish_loading()
    assert set(done) <= set(site.sim.nodes())


def test_a_substitute_names_no_node_that_keeps_it_out_anyway(app):
    """Karpenter adds no node for a pod with `matchFields`."""
    site = Site(app(1, 0))

    site.taint(site.node(0)).settle()

    required = site.units()[1][0].spec.affinity["nodeAffinity"][REQUIRED]
    assert not any("matchFields" in term for term in required["nodeSelectorTerms"])


def test_with_too_many_tainted_nodes_to_name_a_unit_does_not_move_from_one_to_the_next(app):
    site = Site(app(1, 0), count=68)
    candidate = {"key": "DeletionCandidateOfClusterAutoscaler", "effect": "PreferNoSchedule"}

    site.taint(*site.datacenter.nodes, taint=candidate).finish_loading()

    assert site.moving().endswith("cannot avoid more than 64 tainted nodes that admit it")
    assert site.node(0) not in site.drain(site.node(0)).sim.nodes()
    assert len(site.sim.moves) == 1


def test_a_drain_gets_room_before_another_components_move_does():
    groups = [group("ga", "a") | budget(0), group("gb", "b") | budget(0)]
    site = Site(pcs(role("a"), role("b"), groups=groups))
    spare, (marked, drained) = site.free_nodes()[0], site.sim.nodes()
    site.leave_free().taint(marked).wait(60).sim.drain(drained)

    site.wait(60).datacenter.occupy({spare: 0})

    assert site.drain(drained).sim.nodes("app-0-gb-") == [spare]


def test_a_drain_falls_back_on_nodes_that_are_only_queued(app):
    site = Site(app(2, 0))
    site.label(*site.datacenter.nodes).wait(3600)

    assert site.node(1) not in site.drain(site.node(1)).sim.nodes()
    assert site.census.fewest_serving("g") == 2


def test_an_instance_that_crashes_on_a_quarantined_node_gives_up_its_other_nodes():
    site = Site(instances(1, 0))
    rack = site.node(0)[:5]
    site.leave_free(next(name for name in site.free_nodes() if name.startswith(rack)))

    before = site.sim.uids()

    site.taint(node := site.node(0)).sim.crash(site.hostname(0))
    assert site.wait(3600).sim.replaced_since(before) == []
    site.sim.crash(site.hostname(0), times=3)

    assert node not in site.wait(PATIENCE).finish_loading().sim.nodes()
    assert site.census.counts[-1]["g"] == (1, 1)


# Moves that a user asks for.


def test_a_chosen_unit_moves_off_all_its_nodes_without_a_budget(app):
    site = Site(app(3, None))
    before, left = site.sim.uids(), {pod.spec.node_name for pod in site.units()[1]}
    hostnames = [pod.spec.hostname for pod in site.units()[1]]

    site.sim.ask_to_move(hostnames[0])

    assert left.isdisjoint(site.finish_loading().sim.nodes())
    assert site.wait(3600).sim.replaced_since(before) == hostnames
    assert site.census.fewest_serving("g") == 3


def test_a_chosen_unit_stays_on_its_node_if_no_other_has_room():
    sim = Simulation(pcs(role("a"))).settle()
    sim.node_names = lambda pod: ["node"]

    sim.ask_to_move("app-0-a-0").settle().wait(PATIENCE).settle()

    assert [pod.index != 0 and pod.ready for pod in sim.pods().values()] == [True]


def test_a_request_changes_nothing_for_other_components():
    groups = [group("g", "l", replicas=2)]
    sim = Simulation(
        pcs(clique("p"), clique("l"), groups=groups, cliqueStartupType=IN_ORDER)
    ).settle()
    before = sim.manifests(kinds.CLIQUE)["app-0-g-1-l"]

    assert sim.ask_to_move("app-0-p-0").settle().manifests(kinds.CLIQUE)["app-0-g-1-l"] == before


def test_units_move_again_and_again_within_few_indices(app):
    site = Site(app(2, 0))

    for _ in range(5):
        site.sim.ask_to_move(site.hostname(min(site.units())))
        assert max(site.finish_loading().units()) <= 3
