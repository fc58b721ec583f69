"""After the first placement, a replaced or added unit depends on no other component's nodes."""

import pytest

from grove.api import kinds, labels
from grove.plan.core.writes import annotating
from tests.support.datacenter import Datacenter
from tests.support.manifests import GANG_SCHEDULING, RACK, clique, gpus, group, pcs
from tests.support.simulation import Simulation


def disaggregated(prefill=2, decode=2):
    def member(name, rack):
        return clique(name, podSpec=gpus(8) | {"nodeSelector": {RACK: rack}})

    groups = [group("p", "pl", "pw", replicas=prefill), group("d", "dw", replicas=decode)]
    return pcs(member("pl", "rack0"), member("pw", "rack0"), member("dw", "rack1"), groups=groups)


def with_pools(config):
    site = Datacenter(config=config)
    site.refuses = lambda pod, node: not node.startswith(pod.spec.node_selector[RACK])
    return site


def running(sim):
    return [hostname for hostname, pod in sim.pods("app-0-d").items() if pod.ready]


@pytest.mark.parametrize("config", [{}, GANG_SCHEDULING], ids=["plain", "held until it fits"])
@pytest.mark.parametrize("instances_lost", [1, 2])
@pytest.mark.parametrize("victim", ["app-0-d-0-dw-0", "app-0-d-1-dw-0"])
def test_decode_heals_and_scales_while_prefill_has_no_node(config, instances_lost, victim):
    site = with_pools(config)
    sim = site.add(disaggregated())
    site.settle().wait(60)
    for hostname in (f"app-0-p-{index}-pw-0" for index in range(instances_lost)):
        node = sim.pods()[hostname].spec.node_name
        sim.lose(hostname)
        site.occupy({node: 8})
    site.settle().wait(60)

    sim.lose(victim).scale(kinds.GROUP, "app-0-d", 3).settle()

    assert len(running(sim)) == 3
    assert not sim.pods()["app-0-p-0-pw-0"].scheduled


@pytest.mark.parametrize("config", [{}, GANG_SCHEDULING], ids=["plain", "held until it fits"])
def test_decode_heals_although_its_base_gang_has_lost_every_node(config):
    site = with_pools(config)
    sim = site.add(disaggregated())
    site.settle().wait(60)
    nodes = sim.nodes("app-0-p-0")

    sim.lose(*sim.pods("app-0-p-0"), "app-0-d-0-dw-0")
    site.occupy(dict.fromkeys(nodes, 8)).settle().wait(60).settle()

    assert len(running(sim)) == 2
    assert sim.nodes("app-0-p-0") == ["", ""]


def test_decode_does_not_wait_for_replacements_that_prefill_is_refused():
    sim = Simulation(disaggregated()).settle()
    sim.refuse(lambda kind, manifest: "-p-" in manifest["metadata"].get("generateName", ""))

    sim.lose("app-0-p-0-pw-0").settle().lose("app-0-d-1-dw-0")
    sim.scale(kinds.GROUP, "app-0-d", 4).settle()

    assert len(running(sim)) == 4


def test_added_instances_let_the_scheduler_try_a_returning_minimum_first():
    sim = Simulation(disaggregated(prefill=0)).settle()
    step = sim.node_step
    sim.node_step = lambda pod: "-p-" in pod.spec.hostname or step(pod)

    sim.apply(disaggregated(prefill=1, decode=3)).settle()
    assert sim.gated() == ["app-0-d-2-dw-0"]
    (hold,) = sim.get(kinds.GANG, "app-0-d-1").status.holds
    assert (hold.reason, hold.pod_cliques) == ("BaseGang", ["app-0-d-2-dw"])

    assert sim.wait(30).settle().gated() == []


def test_an_instance_that_waits_for_room_says_when_it_waits_for_its_base_gang_too():
    sim = with_pools(GANG_SCHEDULING).add(disaggregated(prefill=0, decode=5)).settle()
    step = sim.node_step
    sim.node_step = lambda pod: "-p-" in pod.spec.hostname or step(pod)

    def holds():
        return [hold.reason for hold in sim.settle().get(kinds.GANG, "app-0-d-3").status.holds]

    assert holds() == ["Room"]
    sim.scale(kinds.GROUP, "app-0-p", 1)
    assert holds() == ["BaseGang"]
    sim.wait(30)
    assert holds() == ["Room"]


def test_a_recreated_set_replica_is_placed_like_a_new_one():
    sim = Simulation(disaggregated()).settle()
    sim.fits = lambda pod: "pw" not in pod.spec.hostname

    sim.patch(kinds.GROUP, "app-0-d", annotating({labels.INCARNATION: "1"}))

    assert sim.settle().wait(600).settle().gated() == [
        "app-0-d-1-dw-0",
        "app-0-p-1-pl-0",
        "app-0-p-1-pw-0",
    ]


@pytest.mark.parametrize("index", [0, 1], ids=["base gang", "scaled gang"])
def test_an_instance_that_has_lost_every_pod_takes_no_node_until_it_is_whole(index):
    sim = Simulation(disaggregated()).settle()
    sim.refuse(lambda kind, manifest: manifest["spec"].get("hostname", "").endswith("-pw-0"))

    sim.lose(*sim.pods(f"app-0-p-{index}")).settle()
    assert sim.gated() == [f"app-0-p-{index}-pl-0"]

    sim.refuse(lambda kind, manifest: False).wait(60).settle()
    assert sim.progress().startswith("Complete")
