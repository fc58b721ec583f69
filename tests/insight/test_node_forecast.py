"""`grove forecast` in memory. tests/e2e/test_node_forecasts.py holds it against real drains."""

import random
from functools import partial

import pytest

from grove.api import kinds, labels
from grove.backends import kai, volcano
from grove.plan.core.writes import Create
from tests.reconcile.test_surge import NO_DIP
from tests.support.census import count
from tests.support.datacenter import Datacenter
from tests.support.maintenance import Site, instances, pods
from tests.support.manifests import (
    EXPLICIT,
    KAI,
    LPX,
    RACK,
    budget,
    clique,
    gpus,
    nvlink,
    on,
    pack,
    pcs,
    pod_spec,
)
from tests.support.node_forecasts import draining, losing, model, other_pod, pod_budget
from tests.support.placing import CONFIG, NODES
from tests.support.views import NOW, environment, seconds

WEB = {"matchLabels": {"app": "web"}}


def running(manifest, nodes=16, **options):
    datacenter = Datacenter(nodes, **options)
    sim = datacenter.add(manifest)
    datacenter.settle().wait(600)
    return datacenter, sim


def running_on(scheduler, manifest, racks):
    """`racks` has the rack of each instance, since the test's own scheduler knows no topology."""
    manifest["metadata"]["labels"] = {"kai.scheduler/queue": "default-queue"}
    template = manifest["spec"]["template"]
    template["cliques"] = [on(scheduler, each) for each in template["cliques"]]
    datacenter = Datacenter(16)
    datacenter.environment = environment(
        CONFIG["scheduler"], served=(kai.POD_GROUP, volcano.POD_GROUP), offline=True
    )
    datacenter.restart()
    datacenter.refuses = lambda pod, node: (
        NODES[node][RACK] != racks[int(pod.metadata.labels[labels.GROUP_REPLICA])]
    )
    sim = datacenter.add(manifest)
    datacenter.settle().wait(600)
    assert all(pod.ready for pod in sim.pods().values())
    return datacenter, sim


def rack_of(sim, prefix):
    (rack,) = sim.domains(RACK, prefix)
    return [node for node, found in NODES.items() if found[RACK] == rack]


def fill(datacenter, leaving=()):
    return datacenter.occupy(
        {n: datacenter.free(n) for n in datacenter.nodes if n not in leaving and datacenter.free(n)}
    )


def web(size=2, most=None, **spec):
    return clique("web", size, minAvailable=1, labels={"app": "web"}, **spec) | budget(most)


# Drains.


def test_an_instance_within_the_budget_is_evicted_and_comes_back_whole_in_one_rack():
    datacenter, sim = running(model(2))
    (node,) = sim.nodes("app-0-g-1-w")

    told = draining(datacenter, node)

    assert (told["safe"], told["finishes"], told.counts) == (True, True, {"app-0-g": (2, 1, 2)})
    assert told.summary == [("app-0-g[1]", "Evicted", "app-0-g[1]", "Serving")]
    (move,) = told.moves
    assert list(move["from"]["pods"].values()) == sim.nodes("app-0-g-1")
    assert list(move["to"]["pods"]) == ["app-0-g-1-l-0", "app-0-g-1-w-0"]
    assert node not in move["to"]["pods"].values()
    assert {NODES[n][RACK] for n in move["to"]["pods"].values()} == {move["to"]["domains"]["rack"]}
    assert move["planned"]


def test_a_lone_instance_serves_until_its_substitute_does():
    datacenter, sim = running(model(1, 0))

    told = draining(datacenter, *rack_of(sim, "app"))

    assert (told["safe"], told.counts) == (True, {"app-0-g": (1, 1, 1)})
    assert told.summary == [("app-0-g[0]", "Substituted", "app-0-g[1]", "Serving")]
    assert told.text().splitlines() == [
        "A drain of rack0-node0, rack0-node1, rack0-node2, rack0-node3 would finish, and no "
        "component would stop serving.",
        "",
        "PodCliqueSet demo/app",
        "  group app-0-g  lowest: 1 of 1 instance serving",
        "    app-0-g[0]  serves until replaced  rack0 (rack0-node0, rack0-node1) -> "
        "rack1 (rack1-node0, rack1-node1) as app-0-g[1]",
    ]


def test_beyond_the_budget_the_other_instances_get_substitutes():
    datacenter, sim = running(model(3))

    told = draining(datacenter, *sim.nodes())

    assert (told["safe"], told.counts) == (True, {"app-0-g": (3, 2, 3)})
    assert [move["from"]["unit"] for move in told.moves] == [f"app-0-g[{i}]" for i in range(3)]
    assert len({move["to"]["unit"] for move in told.moves}) == 3
    new = [node for move in told.moves for node in move["to"]["pods"].values()]
    assert len(set(new) - set(sim.nodes())) == 6
    assert told.notes == ["EvictionOrder"]


def test_a_drain_blocks_where_no_rack_has_room_for_the_substitute():
    datacenter, sim = running(model(1, 0))
    fill(datacenter, leaving=["rack2-node0", "rack3-node0"])
    pod = sim.pods()["app-0-g-0-w-0"]

    told = draining(datacenter, pod.spec.node_name)

    assert (told["safe"], told["finishes"], told.counts) == (False, False, {"app-0-g": (1, 1, 1)})
    (blocker,) = told["blockers"]
    assert (blocker["reason"], blocker["set"], told.moves) == ("WaitingForRoom", "app", [])
    assert "needs 16 nvidia.com/gpu for 2 pods in one rack" in blocker["message"]
    assert blocker["pods"] == [
        {"namespace": "demo", "name": pod.metadata.name, "node": pod.spec.node_name}
    ]
    assert "would not finish, but no component would stop serving" in told.text()


@pytest.mark.parametrize(
    ("most", "options", "exposure"),
    [(None, {}, "NoBudget"), (1, {"has_webhook": False}, "NoWebhook")],
)
def test_an_unprotected_component_stops_serving(most, options, exposure):
    datacenter, sim = running(model(2, most))

    told = draining(datacenter, *sim.nodes("app-0-g-0-w"), *sim.nodes("app-0-g-1-w"), **options)

    assert (told["safe"], told["finishes"], told.counts) == (False, True, {"app-0-g": (2, 0, 2)})
    assert (told["components"][0]["unprotected"], told["components"][0]["stopsServing"]) == (
        exposure,
        True,
    )
    assert "stops serving  unprotected: no " in told.text()
    assert told.notes == ["NoWebhook"] * len(options)


def test_the_default_budget_of_the_configuration_protects():
    datacenter, sim = running(model(1, None))
    config = {"disruption": {"defaultBudget": {"maxUnavailable": 1}}}

    told = draining(datacenter, *sim.nodes(), config=config)

    assert (told.counts, told["components"][0]["unprotected"]) == ({"app-0-g": (1, 1, 1)}, None)


def test_pods_of_a_standalone_clique_are_units():
    datacenter, sim = running(pcs(web(3, 1, podSpec=gpus(8))))

    told = draining(datacenter, *sim.nodes())

    assert (told["safe"], told.counts) == (True, {"app-0-web": (3, 2, 3)})
    assert [move["from"]["unit"] for move in told.moves] == [f"app-0-web-{i}" for i in range(3)]
    assert len({node for move in told.moves for node in move["to"]["pods"].values()}) == 3


def test_an_evicted_instance_without_room_stays_pending_although_the_drain_finishes():
    datacenter, sim = running(model(2))
    fill(datacenter)

    told = draining(datacenter, *sim.nodes("app-0-g-1"))

    assert (told["safe"], told.counts) == (True, {"app-0-g": (2, 1, 1)})
    (move,) = told.moves
    assert (move["state"], set(move["to"]["pods"].values())) == ("Pending", {None})
    assert "needs 16 nvidia.com/gpu" in move["message"]
    assert "(2 now, 1 in the end)" in told.text()
    assert "It would stay pending: " in told.text()


def test_empty_nodes_affect_nothing():
    datacenter, _ = running(model(2))

    told = draining(datacenter, "rack3-node3")

    assert (told["safe"], told["components"], told["notes"]) == (True, [], [])


def test_pods_on_an_unreachable_node_hold_the_drain_for_good():
    datacenter, sim = running(model(2))
    (node,) = sim.nodes("app-0-g-1-w")
    taint = {"key": "node.kubernetes.io/unreachable", "effect": "NoExecute"}
    sim.patch(kinds.NODE, node, {"spec": {"taints": [taint]}})

    told = draining(datacenter, node)

    assert (told.reasons, told.counts) == (["StuckTerminating"], {"app-0-g": (2, 1, 2)})


@pytest.mark.parametrize(("ago", "reasons"), [(10, []), (600, ["StuckTerminating"])])
def test_a_pod_that_is_long_overdue_holds_the_drain(ago, reasons):
    deadline = (NOW - seconds(ago)).isoformat()
    pod = other_pod("slow", "rack0-node0", deletionTimestamp=deadline)

    assert draining(Datacenter(2), "rack0-node0", other_pods=[pod]).reasons == reasons


def test_an_instance_with_a_compute_domain_moves_although_none_is_read():
    datacenter, sim = running(model(1, 0, fields={"annotations": nvlink("ranks")}))
    assert all(pod.spec.resource_claims for pod in sim.pods().values())

    told = draining(datacenter, *sim.nodes())

    assert (told.summary, told.notes) == (
        [("app-0-g[0]", "Substituted", "app-0-g[1]", "Serving")],
        [],
    )


# Other workloads.


def test_evicted_pods_of_other_workloads_take_the_room_that_a_substitute_needs():
    datacenter, sim = running(model(1, 0))
    fill(datacenter, leaving=["rack3-node0", "rack3-node1"])
    (node,) = sim.nodes("app-0-g-0-w")

    assert draining(datacenter, node)["safe"]
    told = draining(datacenter, node, "rack1-node0")

    assert told.reasons == ["WaitingForRoom"]
    assert told["otherPods"]["replaced"] == [{"namespace": "demo", "name": "on-rack1-node0"}]


def test_daemons_and_static_pods_stay_and_a_bare_pod_is_not_replaced():
    datacenter = Datacenter(1)
    others = [
        other_pod("daemon", "rack0-node0", owner="DaemonSet"),
        other_pod("static", "rack0-node0", annotations={"kubernetes.io/config.mirror": "x"}),
        other_pod("bare", "rack0-node0", owner=None),
        other_pod("web", "rack0-node0"),
    ]

    told = draining(datacenter, "rack0-node0", other_pods=others)

    names = {fate: [pod["name"] for pod in own] for fate, own in told["otherPods"].items()}
    assert (told["safe"], names) == (
        True,
        {"replaced": [], "pending": ["web"], "notReplaced": ["bare"]},
    )
    assert told.text().endswith(
        "would lose 2 pods. There is no room to replace demo/web. No controller replaces demo/bare."
    )


SYNC_FAILED = {"conditions": [{"reason": "SyncFailed", "message": "no scale"}]}
NOT_WEB = {"matchExpressions": [{"key": "app", "operator": "NotIn", "values": ["web"]}]}
ANY_APP = {"matchExpressions": [{"key": "app", "operator": "Exists"}]}


@pytest.mark.parametrize(
    ("budgets", "nodes", "ready", "reasons"),
    [
        ([pod_budget(WEB, 1)], 2, True, []),  # The second goes once the first is back.
        ([pod_budget(WEB, 1)], 1, True, ["PodDisruptionBudget"]),
        ([pod_budget(WEB, 2)], 2, True, ["PodDisruptionBudget"]),
        ([pod_budget(ANY_APP, 2)], 2, True, ["PodDisruptionBudget"]),
        ([pod_budget({}, 2)], 2, True, ["PodDisruptionBudget"]),
        ([pod_budget(None, 2), pod_budget(NOT_WEB, 2, "other")], 2, True, []),
        ([pod_budget(WEB, 0, status=SYNC_FAILED)], 2, True, ["PodDisruptionBudget"]),
        ([pod_budget(WEB, 0), pod_budget({}, 0, "all")], 2, True, ["SeveralPodDisruptionBudgets"]),
        ([pod_budget(WEB, 1)], 2, False, ["PodDisruptionBudget"]),
        ([pod_budget(WEB, 1, unhealthyPodEvictionPolicy="AlwaysAllow")], 2, False, []),
    ],
)
def test_pod_disruption_budgets_count_as_in_the_api_server(budgets, nodes, ready, reasons):
    others = [other_pod(name, "rack0-node0", ready=ready, labels={"app": "web"}) for name in "ab"]

    told = draining(Datacenter(nodes), "rack0-node0", other_pods=others, pod_budgets=budgets)

    assert told.reasons == reasons


def test_a_pod_disruption_budget_also_holds_what_grove_would_let_go():
    datacenter, sim = running(pcs(web(2, 1, podSpec=gpus(8))))

    told = draining(datacenter, sim.nodes()[0], pod_budgets=[pod_budget(WEB, 2)])

    assert (told.reasons, told.counts) == (["PodDisruptionBudget"], {"app-0-web": (2, 2, 2)})
    assert told["blockers"][0]["message"] == (
        "PodDisruptionBudget demo/pdb needs 2 healthy pods, and has 2"
    )


# Losses.


def test_the_loss_of_a_rack_is_what_then_happens():
    datacenter, sim = running(model(3, 0))
    rack = rack_of(sim, "app-0-g-0")

    told = losing(datacenter, *rack)

    before, lost = sim.uids(), [h for h, pod in sim.pods().items() if pod.spec.node_name in rack]
    for node in rack:
        sim.remove(kinds.NODE, node)
    sim.lose(*lost)
    datacenter.settle().wait(5).settle()
    assert (told["safe"], told["finishes"], told.counts) == (True, None, {"app-0-g": (3, 1, 3)})
    assert {move["cause"] for move in told.moves} == {"Lost"}
    assert told["components"][0]["unprotected"] is None
    assert {h: node for move in told.moves for h, node in move["to"]["pods"].items()} == {
        hostname: sim.pods()[hostname].spec.node_name for hostname in sim.replaced_since(before)
    }


def test_a_lost_rank_alone_is_replaced_in_its_rack():
    datacenter, sim = running(model(1))

    told = losing(datacenter, *sim.nodes("app-0-g-0-w"))

    (move,) = told.moves
    assert (told["safe"], told.counts) == (False, {"app-0-g": (1, 0, 1)})
    assert list(move["from"]["pods"]) == list(move["to"]["pods"]) == ["app-0-g-0-w-0"]
    assert move["from"]["domains"] == move["to"]["domains"]


def test_an_instance_moves_whole_if_its_rack_has_no_room_for_the_lost_rank():
    datacenter, sim = running(model(2))

    (move,) = losing(datacenter, *sim.nodes("app-0-g-0-w")).moves

    assert (len(move["from"]["pods"]), len(move["to"]["pods"]), move["state"]) == (2, 2, "Serving")
    assert move["from"]["domains"]["rack"] != move["to"]["domains"]["rack"]


@pytest.mark.parametrize(
    ("delay", "counts", "notes"),
    [("1m", {"app-0-web": (2, 0, 0)}, ["GangTermination"]), ("4h", {}, ["GangTermination"])],
)
def test_gang_termination_takes_components_that_were_not_on_the_nodes(delay, counts, notes):
    datacenter, sim = running(model(1, others=[web()], terminationDelay=delay))
    fill(datacenter)

    told = losing(datacenter, *sim.nodes("app-0-g-0-w"))

    assert (told.counts, told.notes) == (counts | {"app-0-g": (1, 0, 0)}, notes)
    assert [move["cause"] for move in told.moves] == ["Recreated"] * 2 * len(counts) + ["Lost"]


# Schedulers that place gangs themselves.


def test_a_gang_scheduler_keeps_an_instance_in_one_rack():
    datacenter, sim = running_on(KAI, model(1, 0), ["rack0"])
    fill(datacenter, leaving=["rack1-node0", "rack2-node0", "rack3-node0", "rack3-node1"])

    told = draining(datacenter, *sim.nodes())

    (move,) = told.moves
    assert sorted(move["to"]["pods"].values()) == ["rack3-node0", "rack3-node1"]
    assert (told.counts, move["planned"]) == ({"app-0-g": (1, 1, 1)}, False)
    assert "-> ~rack3 (rack3-node0, rack3-node1)" in told.text()
    assert "one of those that the scheduler may choose" in told.text()


def test_a_gang_scheduler_binds_no_part_of_an_instance():
    datacenter, sim = running_on(KAI, model(2), ["rack0", "rack1"])
    fill(datacenter, leaving=["rack2-node0", "rack3-node0"])

    (move,) = losing(datacenter, *sim.nodes("app-0-g-1")).moves

    assert (move["state"], set(move["to"]["pods"].values())) == ("Pending", {None})
    assert "in one rack" in move["message"]


@pytest.mark.parametrize("scheduler", [KAI, "volcano", LPX])
@pytest.mark.parametrize(("free", "reasons"), [(1, ["WaitingForRoom"]), (2, [])])
def test_every_gang_scheduler_needs_room_for_a_whole_substitute(scheduler, free, reasons):
    manifest = model(1, 0, fields={"topologyConstraint": None})
    datacenter, sim = running_on(scheduler, manifest, ["rack0"])
    fill(datacenter, leaving=["rack2-node0", "rack3-node0"][:free])

    told = draining(datacenter, *sim.nodes())

    assert (told.reasons, told.counts) == (reasons, {"app-0-g": (1, 1, 1)})


def test_a_gang_scheduler_puts_a_lost_rank_beside_its_peer():
    datacenter, sim = running_on(KAI, model(1), ["rack2"])

    (move,) = losing(datacenter, *sim.nodes("app-0-g-0-w")).moves

    assert (move["state"], move["to"]["domains"]["rack"]) == ("Serving", "rack2")


def test_a_gang_scheduler_keeps_a_substitute_in_the_zone_of_its_set():
    datacenter, sim = running_on(KAI, model(2, 0, **pack("zone")), ["rack2", "rack2"])

    (move,) = draining(datacenter, *sim.nodes("app-0-g-0")).moves

    assert move["to"]["domains"] == {"zone": "zone1", "rack": "rack3"}


# Clusters that are not at rest.


def test_new_pods_get_the_toleration_that_admission_gave_the_old_ones():
    def tolerating(write):
        if not (isinstance(write, Create) and write.kind == kinds.POD):
            return write
        spec = write.manifest["spec"] | {"tolerations": [{"key": "gpu", "operator": "Exists"}]}
        return Create(kinds.POD, write.manifest | {"spec": spec})

    datacenter = Datacenter()
    sim = datacenter.add(model(1, 0))
    sim.admit = tolerating
    for node in datacenter.nodes:
        sim.patch(kinds.NODE, node, {"spec": {"taints": [{"key": "gpu", "effect": "NoSchedule"}]}})
    datacenter.settle()

    told = draining(datacenter, *sim.nodes())

    assert told.summary == [("app-0-g[0]", "Substituted", "app-0-g[1]", "Serving")]


def test_a_broken_instance_uses_up_the_budget():
    datacenter, sim = running(model(3))
    sim.crash("app-0-g-2-w-0").settle()

    told = draining(datacenter, *sim.nodes("app-0-g-0"))

    assert (told.counts, told.notes) == ({"app-0-g": (2, 2, 2)}, ["NotServing"])
    assert [move["cause"] for move in told.moves] == ["Substituted"]


def test_a_pod_that_crashes_on_the_drained_node_recovers_elsewhere():
    datacenter, sim = running(model(1, 0))
    sim.crash("app-0-g-0-w-0").settle()

    told = draining(datacenter, *sim.nodes("app-0-g-0-w"))

    assert (told["safe"], told.counts) == (True, {"app-0-g": (0, 0, 1)})


def test_a_template_that_fails_now_fails_on_other_nodes_too():
    datacenter, sim = running(pcs(web(1, podSpec=pod_spec("m:broken"))))

    told = draining(datacenter, *sim.nodes())

    assert (told["safe"], told.counts) == (True, {"app-0-web": (0, 0, 0)})
    assert told.summary == [("app-0-web-0", "Evicted", "app-0-web-0", "NotReady")]


def test_a_pod_that_the_real_scheduler_refuses_despite_room_stays_pending():
    datacenter = Datacenter(config={})
    datacenter.refuses = lambda pod, node: pod.spec.hostname == "app-0-web-1"
    sim = datacenter.add(pcs(web(2)))
    datacenter.settle()

    told = losing(datacenter, *sim.nodes("app-0-web-0"), config={"scheduler": {}})

    assert told.counts == {"app-0-web": (1, 0, 1)}


def test_a_gang_that_its_real_scheduler_refuses_despite_room_takes_none():
    datacenter, sim = running_on(KAI, model(1, 0), ["rack0", "in no rack"])
    sim.scale(kinds.GROUP, "app-0-g", 2).settle()

    told = losing(datacenter, *sim.nodes("app-0-g-0"))

    assert told.counts == {"app-0-g": (1, 0, 1)}


def test_a_drain_during_an_update_shares_its_budget():
    datacenter, sim = running(model(3))
    sim.starts = lambda pod: False
    sim.apply(model(3, 1, "2")).settle()
    assert sum(pod.ready for pod in sim.pods().values()) == 4
    serving = [pod.spec.node_name for pod in sim.pods().values() if pod.ready]

    told = draining(datacenter, *serving)

    (before, lowest, _), *_ = told.counts.values()
    assert (told["safe"], before, lowest) == (True, 2, 2)
    assert (len(told.moves), told.notes[:2]) == (2, ["Updating", "NotServing"])


@pytest.mark.parametrize("seed", range(12))
def test_a_random_drain_ends_as_forecast_whatever_the_set_is_doing(seed):
    chance = random.Random(seed)
    build, pace = chance.choice([instances, pods]), chance.choice([None, NO_DIP])
    manifest = partial(build, chance.randint(1, 4), chance.choice([None, 0, 1, "50%"]), pace=pace)
    site = Site(manifest()).wait(600)
    site.leave_free(*chance.sample(site.free_nodes(), chance.choice([0, 4, 8])))
    [
        lambda: site.sim.apply(manifest("2")),
        lambda: site.sim.apply(manifest("broken")),
        lambda: site.sim.crash(site.hostname(0)),
        lambda: site.taint(site.node(0)),
    ][seed % 4]()
    used = sorted(set(filter(None, site.wait(1).sim.nodes())))
    nodes = chance.sample(used, chance.randint(1, min(3, len(used))))

    told = draining(site.datacenter, *nodes)

    site.census.counts[:] = [count(site.sim)]
    for _ in range(6):
        if not (refused := site.sim.drain(*nodes)):
            break
        site.wait(15).wait(45).finish_loading()
    site.wait(15)
    assert told["finishes"] == (not refused)
    assert told.counts["app-0-g"][1] == site.census.fewest_serving("g")


def test_a_substitute_waits_for_the_cliques_that_it_starts_after():
    manifest = model(1, 0, cliqueStartupType=EXPLICIT)
    manifest["spec"]["template"]["cliques"][1]["spec"]["startsAfter"] = ["l"]
    datacenter, sim = running(manifest)

    told = draining(datacenter, *sim.nodes())

    assert (told["safe"], told.counts) == (True, {"app-0-g": (1, 1, 1)})


def test_sets_and_set_replicas_elsewhere_only_take_up_room():
    datacenter, sim = running(model(1, 0, replicas=2), nodes=8)
    datacenter.add(model(1, name="other"))
    datacenter.settle()
    free = [node for node in datacenter.nodes if datacenter.free(node)]

    told = draining(datacenter, *sim.nodes("app-1"))

    assert list(told.components) == ["app-1-g"]
    assert sorted(told.moves[0]["to"]["pods"].values()) == free


def test_a_long_forecast_is_folded():
    datacenter, sim = running(pcs(web(20)), nodes=2)

    told = losing(datacenter, *sim.nodes())

    assert "… 8 more moves; --unfold shows them" in told.text()
    assert told.text(folded=False).count(" lost ") == 20
