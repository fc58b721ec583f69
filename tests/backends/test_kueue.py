"""Sets that get their quota from Kueue, through the real reconciles."""

import random

import pytest

from grove.api import kinds, kueue, labels
from grove.insight.causes import explain
from grove.insight.causes.cause import Evidence, Why
from grove.offline.driver import Refusal
from tests.support.datacenter import GPU
from tests.support.maintenance import NO_DIP, RETRY, role
from tests.support.manifests import (
    GANG_SCHEDULING,
    HOST,
    RACK,
    ZONE,
    budget,
    clique,
    gpus,
    group,
    on_kueue,
    pack,
    pcs,
)
from tests.support.queues import CONFIG, QueuedDatacenter, instances
from tests.support.simulation import GRACE
from tests.support.views import environment

FIRST, SECOND = ["app-0-g-0-l-0", "app-0-g-0-w-0"], ["app-0-g-1-l-0", "app-0-g-1-w-0"]


def ready(sim):
    return [hostname for hostname, pod in sim.pods().items() if pod.ready]


def running(quota, manifest, **options):
    site = QueuedDatacenter(quota, **options)
    sim = site.add(manifest)
    site.settle()
    return site, sim


def with_rival(quota, manifest):
    """Another team waits for 8 GPUs, and takes any quota that is given back."""
    site, sim = running(quota, manifest)
    rival = site.add(on_kueue(role("r"), name="rival"))
    site.settle()
    assert (sim.gated(), rival.gated()) == ([], ["rival-0-r-0"])
    return site, sim, rival


def test_an_instance_waits_whole_and_runs_when_another_team_scales_in():
    site, first = running(40, instances(2, name="first"))
    second = site.add(instances(1))
    site.settle()

    assert second.gated() == FIRST
    assert second.progress() == (
        "WaitingForQuota: gang app-0 has gated pods until Kueue admits Workload app-0 in "
        f"LocalQueue team: insufficient unused quota for {GPU}, 8 more needed"
    )
    assert [c.why for c in explain(second.snapshot(), Evidence(), site.now)] == [
        Why.WAITING_FOR_QUOTA
    ]

    first.scale(kinds.GROUP, "first-0-g", 1)
    site.settle()
    assert (ready(second), site.usage, site.pending) == (FIRST, 32, [])


def test_pods_go_to_the_underlying_scheduler_and_to_the_nodes_of_their_flavor():
    toleration = {"key": "gpu", "operator": "Exists"}
    own = [
        {"key": "node.kubernetes.io/not-ready", "operator": "Exists", "tolerationSeconds": 300},
        {"key": "pool", "value": "a"},
        {"key": "pool", "operator": "Equal", "value": "b"},
    ]
    config = {"profiles": [{"name": "kueue", "config": {"underlyingSchedulerName": "packer"}}]}
    flavor = {"nodeLabels": {ZONE: "zone0"}, "tolerations": [toleration]}

    _, sim = running(16, instances(1, spec={"tolerations": own}), flavor=flavor, scheduler=config)

    spec = sim.pod_spec(FIRST[0])
    assert (spec["schedulerName"], spec["tolerations"]) == ("packer", [*own, toleration])
    assert sim.domains(ZONE) == {"zone0"}


def test_topology_placement_chooses_among_the_nodes_of_the_flavor():
    taken = {"rack2-node0": 8, "rack2-node1": 8, "rack2-node2": 8, "rack0-node0": 8}
    flavor = {"nodeLabels": {ZONE: "zone1"}}

    _, sim = running(16, instances(1, fields=pack("rack")), flavor=flavor, taken=taken)

    assert sim.domains(RACK) == {"rack3"}


def test_a_first_placement_holds_no_quota_for_a_part_of_its_minimum():
    site, sim = running(24, instances(2, others=[role("web", 3, minAvailable=2)]))
    assert (sim.released(), site.usage, site.pending) == ([], 0, ["app-0"])

    site.quota = 40
    site.settle()
    assert ready(sim) == [*FIRST, "app-0-web-0", "app-0-web-1", "app-0-web-2"]
    assert site.pending == ["app-0-g-0"]


def test_a_first_placement_that_grows_while_it_waits_gets_one_new_workload():
    site, sim = running(8, instances(1, others=[role("web", 2, minAvailable=1)]))

    sim.scale(kinds.CLIQUE, "app-0-g-0-w", 2)
    site.settle()
    assert (sim.released(), list(map(site.demand, site.pending))) == ([], [32])

    site.quota = 40
    assert (site.settle().usage, len(ready(sim))) == (40, 5)


def test_a_member_above_its_minimum_is_admitted_with_its_instance():
    manifest = on_kueue(role("w", 3, minAvailable=2), groups=[group("g", "w")])
    site, sim = running(16, manifest)
    assert (sim.released(), site.demand("app-0")) == ([], 24)


def test_an_instance_that_grows_in_an_update_is_queued_whole_before_all_its_pods_exist():
    def manifest(size):
        return on_kueue(role("w", size, minAvailable=2), groups=[group("g", "w")])

    site, sim = running(16, manifest(2))

    sim.refuse(lambda kind, pod: kind == kinds.POD and pod["spec"]["hostname"].endswith("w-2"))
    sim.apply(manifest(3))
    site.settle()

    assert (sim.released(), site.usage, list(map(site.demand, site.pending))) == ([], 0, [24])


def test_a_rank_that_is_added_asks_for_the_flavor_of_its_peers():
    manifest = on_kueue(role("w", 2), groups=[group("g", "w")])
    site, sim = running(24, manifest, flavor={"nodeLabels": {ZONE: "zone0"}})

    sim.scale(kinds.CLIQUE, "app-0-g-0-w", 3)
    (added,) = site.settle().spec_of("app-0.g-0")["podSets"]

    assert (added["count"], added["template"]["spec"].get("nodeSelector")) == (1, {ZONE: "zone0"})
    assert (len(ready(sim)), site.usage) == (3, 24)


def test_a_clique_that_has_lost_all_its_quota_takes_none_for_a_part_of_its_minimum():
    site, sim = running(24, on_kueue(role("w", 3)))
    site.admits = lambda workload: False
    site.evict("app-0").settle()

    site.quota, site.admits = 16, lambda workload: True
    sim.delete(kueue.WORKLOAD, "app-0")

    assert (site.settle().usage, site.pending) == (0, ["app-0.w"])


def test_a_clique_grows_pod_by_pod_and_returns_from_zero_with_its_minimum():
    site, sim = running(24, on_kueue(clique("web"), role("w", 2)))

    sim.scale(kinds.CLIQUE, "app-0-w", 4)
    site.settle()
    assert (sim.gated(), site.usage) == (["app-0-w-3"], 24)

    sim.scale(kinds.CLIQUE, "app-0-w", 0)
    site.settle()
    assert (site.usage, list(site.workloads), ready(sim)) == (0, ["app-0"], ["app-0-web-0"])

    site.quota = 8
    sim.scale(kinds.CLIQUE, "app-0-w", 2)
    site.settle()
    assert (sim.gated(), site.usage) == (["app-0-w-0", "app-0-w-1"], 0)


def test_a_group_at_zero_gives_all_back_and_returns():
    site, sim = running(32, instances(2))

    sim.scale(kinds.GROUP, "app-0-g", 0)
    site.settle()
    assert site.workloads == {}

    sim.scale(kinds.GROUP, "app-0-g", 2)
    site.settle()
    assert ready(sim) == FIRST + SECOND


def test_quota_is_given_back_only_when_pods_have_stopped_or_are_overdue():
    site, sim, rival = with_rival(32, instances(2))
    site.lingering = True

    sim.scale(kinds.GROUP, "app-0-g", 1)
    site.settle().wait(GRACE).settle()
    assert rival.released() == []

    site.wait(5).settle()
    assert rival.gated() == []


@pytest.mark.parametrize("lost", [FIRST[:1], FIRST, SECOND[1:], FIRST + SECOND])
def test_a_replacement_keeps_the_quota_of_its_predecessor(lost):
    site, sim, rival = with_rival(32, instances(2))
    before = {name: w.metadata.uid for name, w in site.workloads.items()}

    sim.lose(*lost)
    site.settle().wait(3).settle()

    assert (ready(sim), rival.released()) == (FIRST + SECOND, [])
    assert {name: w.metadata.uid for name, w in site.workloads.items()} == before


@pytest.mark.parametrize("lost", [FIRST, SECOND])
def test_a_second_pod_for_an_index_costs_its_instance_no_quota(lost):
    """A create request that has timed out may be stored after its retry."""
    site, sim, rival = with_rival(32, instances(2))
    sim.lose(*lost)
    site.settle(without="gang")
    original = sim.manifest(kinds.POD, sim.pods()[lost[0]].metadata.name)
    metadata = {k: original["metadata"][k] for k in ("labels", "annotations", "ownerReferences")}
    sim.add(kinds.POD, {"metadata": metadata | {"name": "twin"}, "spec": original["spec"]})

    site.settle(without="clique").settle().wait(3).settle()

    assert (ready(sim), rival.released()) == (FIRST + SECOND, [])


def test_a_replacement_waits_for_its_predecessor_and_is_not_deleted():
    site, sim = running(8, on_kueue(role("w")))
    site.lingering = True
    old = sim.pods()["app-0-w-0"].metadata.name
    sim.delete(kinds.POD, old)
    site.settle()
    waiting = sim.uids()
    assert sim.progress().startswith("WaitingForPredecessor")
    assert f"pod {old}, whose quota they get, has stopped" in sim.progress()

    site.lingering = False
    site.settle()
    assert (sim.uids(), ready(sim)) == (waiting, ["app-0-w-0"])


def test_a_recreated_replica_keeps_its_quota():
    site, sim, rival = with_rival(32, instances(2, terminationDelay="1m"))
    before = sim.uids()

    sim.crash(FIRST[0]).crash(SECOND[0])
    site.settle().wait(61).settle()

    assert sim.replaced_since(before) == FIRST + SECOND
    assert (ready(sim), rival.released()) == (FIRST + SECOND, [])


def test_a_recreated_scaled_gang_keeps_no_quota_that_its_base_gang_waits_for():
    site, sim = running(40, instances(2, others=[role("web")], terminationDelay="1m"))
    site.admits = lambda workload: False
    site.evict("app-0").settle()
    site.quota, site.admits = 24, lambda workload: True
    site.settle()
    assert ready(sim) == SECOND

    site.wait(61).settle()

    assert (ready(sim), site.pending) == ([*FIRST, "app-0-web-0"], ["app-0-g-0"])


def test_an_update_in_place_keeps_its_quota():
    site, sim, rival = with_rival(48, instances(2, others=[role("web", 2, minAvailable=1)]))

    sim.apply(instances(2, "2", others=[role("web", 2, "2", minAvailable=1)]))
    site.settle()

    assert (set(sim.tags()), sim.gated(), rival.released()) == ({"2"}, [], [])


def test_an_instance_whose_requests_change_is_queued_whole_again():
    def manifest(workers):
        return on_kueue(
            role("l"), clique("w", podSpec=gpus(workers)), groups=[group("g", "l", "w")]
        )

    site, sim = running(12, manifest(4))

    sim.apply(manifest(8))
    site.settle()
    assert (sim.released(), site.usage, list(map(site.demand, site.pending))) == ([], 0, [16])


def test_surge_waits_for_quota_and_gives_it_back():
    site, sim = running(40, instances(2, pace=NO_DIP))

    sim.apply(instances(2, "2", pace=NO_DIP))
    site.settle().wait(120).settle()
    assert ready(sim) == FIRST + SECOND
    assert sim.progress().startswith("WaitingForQuota")

    site.quota = 48
    site.settle()
    assert (sim.tags(), site.usage, site.pending) == (["2"] * 4, 32, [])


def test_surge_without_quota_goes_on_within_max_unavailable():
    pace = {"maxSurge": 1, "maxUnavailable": 1}
    site, sim = running(32, instances(2, pace=pace))

    sim.apply(instances(2, "2", pace=pace))
    for _ in range(4):
        site.settle().wait(60)

    assert (sim.tags(), sim.gated(), site.pending) == (["2"] * 4, [], [])


def test_a_drain_says_that_its_substitute_waits_for_quota():
    site, sim = running(16, instances(1, fields=budget(0)))
    node = sim.nodes()[0]

    assert sim.drain(node)
    site.settle().wait(RETRY).settle()
    moving = sim.pcs.status.condition("Moving")
    assert moving.reason == "WaitingForRoom"
    assert "insufficient unused quota" in moving.message

    site.quota = 32
    site.settle()
    assert (node in sim.nodes(), len(ready(sim)), site.usage) == (False, 2, 16)


def test_an_evicted_instance_stops_whole_and_is_queued_again():
    site, sim = running(32, instances(2))
    site.lingering, site.admits = True, lambda workload: False
    before = sim.uids()

    site.evict("app-0-g-0").settle()
    assert (sim.replaced_since(before), sim.gated(), site.usage) == (SECOND, SECOND, 32)
    assert sim.events("EvictedByKueue") == ["Kueue evicted Workload app-0-g-0: to make room"]

    site.lingering = False
    site.settle()
    assert (site.usage, site.workloads["app-0-g-0"].says("Requeued")) == (16, True)
    assert sim.progress().startswith("WaitingForQuota")

    site.admits = lambda workload: True
    site.settle()
    assert ready(sim) == FIRST + SECOND


def test_kueue_decides_when_a_workload_that_timed_out_is_queued_again():
    site, sim = running(16, instances(1))

    site.evict("app-0", "PodsReadyTimeout").settle()

    assert (sim.gated(), site.workloads["app-0"].says("Requeued")) == (FIRST, False)


def test_a_deactivated_workload_stays_so_when_its_set_replica_is_recreated():
    def manifest(tag):
        return instances(1, others=[role("web", 1, tag, pace=NO_DIP)], terminationDelay="1m")

    site, sim = running(32, manifest("1"))
    sim.apply(manifest("2"))
    assert len(site.settle().workloads) == 2
    site.admits = lambda workload: workload.spec.active

    sim.patch(kueue.WORKLOAD, "app-0", {"spec": {"active": False}})
    site.evict("app-0").settle().wait(61).settle()
    assert sim.released() == []
    assert "it is deactivated" in sim.progress()

    sim.patch(kueue.WORKLOAD, "app-0", {"spec": {"active": True}})
    assert (site.settle().usage, len(ready(sim))) == (24, 3)


def test_a_set_that_is_recreated_under_its_name_frees_the_quota_of_the_old_one():
    site, sim = running(16, instances(1))

    sim.remove(kinds.SET, "app").add(kinds.SET, instances(1))
    site.settle()

    assert (ready(sim), site.usage, site.pending) == (FIRST, 16, [])


def test_a_finished_workload_is_replaced():
    site, sim = running(16, instances(1))
    before = sim.uids()

    site.set_conditions("app-0", Finished=(True, "Failed", "a check rejected it"))
    site.quota = 32
    site.settle()

    assert (sim.replaced_since(before), ready(sim)) == (FIRST, FIRST)
    assert [w.says("Finished") for w in site.workloads.values()] == [False]


def test_a_deleted_workload_stops_no_pod_and_is_made_again():
    site, sim = running(16, instances(1))
    before, spec = sim.uids(), site.spec_of("app-0")

    sim.delete(kueue.WORKLOAD, "app-0")
    site.settle()

    assert (sim.uids(), site.spec_of("app-0"), site.usage) == (before, spec, 16)


def test_one_serving_unit_keeps_a_started_workload_ready():
    site = QueuedDatacenter(24)
    sim = site.add(instances(1, others=[role("web")]))

    def pods_ready():
        return site.settle().workloads["app-0"].condition("PodsReady").get("reason")

    sim.starts = lambda pod: "web" in pod.spec.hostname
    assert pods_ready() is None
    sim.starts = lambda pod: True
    assert pods_ready() == "Started"
    sim.unready(FIRST[0])
    assert pods_ready() == "Started"
    sim.unready("app-0-web-0")
    assert pods_ready() == "WaitForRecovery"
    sim.heal(FIRST[0])
    assert pods_ready() == "Recovered"


@pytest.mark.parametrize("scheduler", [{}, GANG_SCHEDULING])
def test_a_default_local_queue_admits_the_gang_of_any_scheduler_whole(scheduler):
    site, sim = running(8, pcs(role("w", 2)), queues=["default"], scheduler=scheduler)
    assert (sim.released(), site.pending) == ([], ["app-0"])
    assert sim.pods()["app-0-w-0"].metadata.annotations[kueue.PARENT_KEY]

    sim.delete(kueue.LOCAL_QUEUE, "default")
    site.settle()
    assert (len(ready(sim)), site.workloads) == (2, {})


def test_a_default_local_queue_leaves_running_pods_and_pod_groups_alone():
    grouped = role("own", labels={kueue.POD_GROUP_KEY: "theirs"})
    site, sim = running(0, pcs(role("w", 2), grouped), queues=[])
    before = sim.uids()

    site.add_queue("default").settle()
    assert (sim.uids(), site.workloads) == (before, {})

    sim.lose("app-0-own-0")
    site.settle()
    assert (sim.gated(), site.workloads) == ([], {})


def test_a_waiting_set_follows_its_label_to_another_queue():
    site, sim = running(16, instances(1, queue="taem"))
    assert sim.progress().endswith("LocalQueue taem doesn't exist")

    sim.patch(kinds.SET, "app", {"metadata": {"labels": {kueue.QUEUE_KEY: "team"}}})
    site.settle()

    assert (ready(sim), len(site.workloads)) == (FIRST, 1)


def test_an_instance_changes_its_queue_only_whole():
    site, sim, rival = with_rival(16, instances(1))
    site.add_queue("new")
    sim.patch(kinds.SET, "app", {"metadata": {"labels": {kueue.QUEUE_KEY: "new"}}})

    for rank in FIRST:
        site.settle().sets[0].lose(rank)
        site.settle()
        assert (ready(sim), rival.released()) == (FIRST, [])

    sim.lose(*FIRST)
    assert [site.spec_of(name)["queueName"] for name in site.settle().pending] == ["new"]


def test_a_workload_has_its_priority_class_once_that_exists():
    site, sim = running(16, instances(1, labels={kueue.PRIORITY_KEY: "high"}))
    assert sim.progress().endswith("until WorkloadPriorityClass high exists")

    site.cluster.create(kueue.PRIORITY_CLASS, {"metadata": {"name": "high"}, "value": 900})
    spec = site.settle().spec_of("app-0")

    assert (spec["priority"], spec["priorityClassRef"]["name"]) == (900, "high")


def test_more_cliques_than_a_workload_has_pod_sets_are_admitted_together():
    site, sim = running(20, on_kueue(*(clique(f"c{n}", podSpec=gpus(1)) for n in range(20))))
    sim.lose("app-0-c7-0")
    site.settle()

    assert (len(ready(sim)), list(site.workloads)) == (20, ["app-0"])
    assert len(site.spec_of("app-0")["podSets"]) == 1


def test_pods_get_what_an_admission_check_adds():
    site = QueuedDatacenter(8)
    sim = site.add(on_kueue(role("w")))
    site.admits = lambda workload: False
    (pod_set,) = site.settle().workloads["app-0"].spec.pod_sets
    update = {"name": pod_set.name, "annotations": {"a": "b"}, "nodeSelector": {RACK: "rack1"}}

    site.set_conditions("app-0", {"admissionChecks": [{"name": "c", "podSetUpdates": [update]}]})
    site.admits = lambda workload: True
    site.settle()

    assert sim.pods()["app-0-w-0"].metadata.annotations["a"] == "b"
    assert sim.domains(RACK) == {"rack1"}


def test_a_pod_follows_the_node_that_kueue_assigns_until_that_has_no_room():
    site = QueuedDatacenter(8)
    site.assigns = {"topologyAssignment": {"levels": [HOST]}}
    sim = site.add(on_kueue(role("w")))

    def ungate_on_the_assigned_node():
        (pod,) = site.settle().sets[0].pods().values()
        assert pod.other_gates == [kueue.TOPOLOGY_GATE]
        spec = {"nodeSelector": {HOST: "rack0-node1"}, "schedulingGates": [{"name": labels.GATE}]}
        sim.patch(kinds.POD, pod.metadata.name, {"spec": spec})
        site.settle()

    ungate_on_the_assigned_node()
    assert sim.nodes() == ["rack0-node1"]

    site.drain("rack0-node1")
    ungate_on_the_assigned_node()
    assert (ready(sim), site.usage) == (["app-0-w-0"], 8)


def test_no_pod_of_an_instance_is_released_while_another_cannot_be_admitted():
    site = QueuedDatacenter(16)
    sim = site.add(instances(1))

    def admit(write):
        if "-w-" in getattr(write, "target", sim.pcs.metadata).name and write.kind == kinds.POD:
            raise Refusal("a policy denies it")
        return write

    sim.admit = admit
    site.settle()

    assert (sim.released(), sim.says("Progressing")) == ([], ("False", "WriteFailed"))


def test_admitted_gangs_that_each_hold_a_part_of_their_nodes_do_not_wait_for_good():
    site = QueuedDatacenter(64, count=6)
    names = list(site.nodes)
    for name, own in ("first", names[:3]), ("later", names[3:]):
        site.refuses = lambda pod, node, name=name, own=own: (
            node not in own or pod.metadata.labels[labels.PART_OF] != name
        )
        site.add(on_kueue(role("w", 4), groups=[group("g", "w")], name=name))
        site.settle().wait(1)
    site.refuses = lambda pod, node: False
    assert [len(ready(sim)) for sim in site.settle().sets] == [3, 3]

    site.wait(60).settle()

    assert [len(ready(sim)) for sim in site.sets] == [4, 0]


def test_without_kueue_its_sets_wait_and_say_why():
    site = QueuedDatacenter(16)
    site.environment = environment(CONFIG)
    sim = site.add(instances(1))
    site.settle()

    assert sim.released() == []
    assert "does not serve workloads.kueue.x-k8s.io" in sim.progress()


@pytest.mark.parametrize("seed", [0, 2, 14, 20])
def test_random_events_never_pass_the_quota_and_leave_none_unused(seed):
    chance = random.Random(seed)
    pace = chance.choice([NO_DIP, None])

    def manifest(tag, name):
        web = role("web", 2, tag, minAvailable=1, pace=pace)
        return instances(2, tag, pace=pace, others=[web], name=name)

    site = QueuedDatacenter(chance.choice([40, 56, 72]), count=32)
    sets = [site.add(manifest("1", name)) for name in ("a", "b")]
    for step in range(12):
        sim = chance.choice(sets)
        site.settle(chance).lingering = chance.random() < 0.3
        admitted = sorted(site.workloads.keys() - set(site.pending))
        match chance.randrange(6):
            case 0:
                sim.scale(kinds.GROUP, f"{sim.name}-0-g", chance.randrange(4))
            case 1:
                sim.scale(kinds.CLIQUE, f"{sim.name}-0-web", chance.randrange(4))
            case 2:
                sim.apply(manifest(f"v{step}", sim.name))
            case 3 if sim.pods():
                sim.delete(kinds.POD, chance.choice(list(sim.pods().values())).metadata.name)
            case 4 if admitted:
                site.evict(chance.choice(admitted))
            case _:
                site.restart().wait(40)

    site.quota, site.lingering = 256, False
    for _ in range(4):
        site.settle().wait(60)
    assert [sim.progress() for sim in sets] == ["Complete: all pods are ready"] * 2
    assert (site.usage, site.pending) == (8 * sum(len(sim.pods()) for sim in sets), [])


@pytest.mark.parametrize(("kind", "name"), [(kinds.GROUP, "app-0-g"), (kinds.SET, "app")])
def test_quota_is_given_back_if_the_last_pods_stop_while_the_operator_is_down(kind, name):
    site, sim = running(32, instances(2))
    site.lingering = True
    sim.scale(kind, name, 0).settle()
    for pod in sim.names(kinds.POD):
        sim.remove(kinds.POD, pod)
    assert site.usage == 32

    site.restart().settle(without="set").settle()

    assert site.usage == 0
