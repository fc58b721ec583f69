"""Dynamo's controllers act beside Grove's, at any moment between two of Grove's writes."""

import random

import pytest

from grove.api import kinds
from grove.backends.kai.objects import POD_GROUP
from grove.plan.core.writes import Delete
from tests.support import dynamo
from tests.support.dynamo import graph
from tests.support.manifests import EVERY_SCHEDULER, clique, group, pcs, pod_spec
from tests.support.simulation import Simulation
from tests.support.views import environment

RESTART = {"nvidia.com/restartAt": "1"}
SURGE = {"maxSurge": 1, "maxUnavailable": 0}


def running(manifest):
    return Simulation(manifest, environment(EVERY_SCHEDULER, served={POD_GROUP})).settle()


def with_surge(manifest):
    template = manifest["spec"]["template"]
    for component in template["cliques"][0], template["podCliqueScalingGroups"][0]:
        component["rollingUpdate"] = SURGE
    return manifest


@pytest.mark.parametrize("seed", range(2))
@pytest.mark.parametrize("shape", [dict, with_surge])
@pytest.mark.parametrize(
    ("name", "edit"), [("app-0-fe", "annotations"), ("app-0-d", "of_instances")]
)
def test_a_restart_looks_done_only_once_every_pod_has_a_ready_successor(name, edit, shape, seed):
    sim, chance = running(shape(graph(frontends=2))), random.Random(seed)
    old, kind = set(sim.uids(name).values()), dynamo.COMPONENTS[name]

    def looks_done():
        return dynamo.is_restarted(sim.manifest(kinds.SET, "app"), sim.manifest(kind, name))

    def check(_):
        new = [pod for pod in sim.pods(name).values() if pod.metadata.uid not in old and pod.ready]
        assert not looks_done() or len(new) == len(old)

    sim.apply(shape(graph(frontends=2, **{edit: RESTART})))
    for store in (sim.harness.cluster.stores[each] for each in (kinds.SET, kind)):
        store.subscribe(check)
    while sim.round(chance=chance):
        pass

    sim.settle()
    assert looks_done()


@pytest.mark.parametrize("strategy", ["OnDelete", {"paused": True}, {"partition": 1}])
def test_an_edit_that_replaces_no_pod_yet_is_observed_all_the_same(strategy):
    sim = running(graph(strategy=strategy))

    sim.apply(graph(strategy=strategy, annotations=RESTART, of_instances=RESTART)).settle()

    assert sim.pcs.status.observed_generation == sim.pcs.metadata.generation == 2


def test_a_creation_and_a_scaling_are_observed_by_their_first_status():
    sim = Simulation(pcs(clique("w"))).run("set")
    assert sim.pcs.status.observed_generation == 1

    sim.settle().scale(kinds.SET, "app", 3).run("set")
    assert sim.pcs.status.observed_generation == 2


FAILOVER = {"nvidia.com/dynamo-failover-engine-group-member": "true"}
ENGINE = ["app-0-g-1-ldr-1", "app-0-g-1-wkr-1"]


def with_failover():
    """Each instance has two engines of two ranks, and pods that hold the weights for both."""
    spec = pod_spec(restartPolicy="Never")
    ranks = (clique(name, 2, labels=FAILOVER, podSpec=spec) for name in ("ldr", "wkr"))
    groups = [group("g", "ldr", "wkr", "gms", replicas=2)]
    return Simulation(pcs(*ranks, clique("gms", 2, podSpec=spec), groups=groups)).settle()


def end(sim, hostname):
    state = {"terminated": {"exitCode": 1, "finishedAt": sim.now.isoformat()}}
    status = {"phase": "Failed", "containerStatuses": [{"name": "main", "state": state}]}
    return sim.patch(kinds.POD, sim.pods()[hostname].metadata.name, {"status": status})


def test_a_failed_rank_stays_until_dynamo_has_deleted_its_engine():
    sim = with_failover().wait(3600)
    before = sim.uids()

    end(sim, ENGINE[0]).settle().wait(29).settle()
    assert sim.replaced_since(before) == []

    sim.writes.clear()
    assert sim.lose(*ENGINE).settle().wait(60).settle().replaced_since(before) == ENGINE
    assert not any(isinstance(write, Delete) for write in sim.writes)


@pytest.mark.parametrize("failed", [ENGINE[:1], ENGINE])
@pytest.mark.parametrize("writes_before_a_crash", range(3))
def test_without_dynamo_the_whole_engine_is_replaced_and_no_other(failed, writes_before_a_crash):
    sim = with_failover()
    before = sim.uids()
    for hostname in failed:
        end(sim, hostname)

    sim.settle().wait(30).run("clique", "app-0-g-1-ldr", limit=writes_before_a_crash)

    assert sim.restart().settle().replaced_since(before) == ENGINE
    assert all(pod.ready for pod in sim.pods().values())


def test_a_failed_pod_without_the_label_is_replaced_at_once_and_alone():
    sim = with_failover()
    before = sim.uids()

    assert end(sim, "app-0-g-1-gms-1").settle().replaced_since(before) == ["app-0-g-1-gms-1"]
