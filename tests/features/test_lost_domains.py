"""Running pods whose ComputeDomain was deleted have no NVLink until they are recreated."""

import random

import pytest

from grove.api import kinds
from grove.features.mnnvl import COMPUTE_DOMAIN as DOMAIN
from grove.insight.causes import explain
from grove.insight.causes.cause import Evidence
from tests.support.manifests import budget, clique, gpus, group, nvlink, pack, pcs
from tests.support.simulation import Simulation
from tests.support.views import ENVIRONMENT, environment


def model(instances=3, scope=None, *, solo=0, size=1, of_group=(), **fields):
    """A leader has no GPU, and so no claim."""
    return pcs(
        clique("router"),
        clique("solo", solo, minAvailable=1, podSpec=gpus(1)),
        clique("l"),
        clique("w", 2, podSpec=gpus(size)),
        groups=[group("g", "l", "w", replicas=instances, **dict(of_group))],
        metadata={"annotations": nvlink("x", scope)},
        **fields,
    )


def without_domains(sim, *names):
    for name in names or sim.names(DOMAIN):
        sim.wait(1).delete(DOMAIN, name)
    return sim


def serving_instances(sim):
    ready = [name.rsplit("-", 2)[0] for name, pod in sim.pods().items() if pod.ready]
    return sum("-g-" in name and ready.count(name) == 3 for name in set(ready))


def recreate(sim, seed=0):
    """Returns the fewest instances that served after any write."""
    counts, chance = [], random.Random(seed)
    sim.after_write = lambda _: counts.append(serving_instances(sim))
    while sim.round(chance=chance):
        pass
    assert sim.settle().progress().startswith("Complete")
    assert sim.says("Moving") is None
    return min(counts)


@pytest.mark.parametrize("seed", range(2))
@pytest.mark.parametrize(
    ("manifest", "fewest"),
    [
        (model(), 2),
        (model(of_group={"rollingUpdate": {"maxUnavailable": 2}}), 1),
        (model(of_group={"rollingUpdate": {"maxUnavailable": 2}} | budget(1)), 2),
        (model(1, of_group=budget(1)), 1),
        (model(1, of_group={"rollingUpdate": {"maxUnavailable": 0, "maxSurge": 1}}), 1),
        (model(1, replicas=3), 2),
    ],
)
def test_whole_instances_are_recreated_within_their_budget(manifest, fewest, seed):
    sim = Simulation(manifest).settle()
    before = sim.uids()

    assert recreate(without_domains(sim), seed) == fewest

    assert sim.replaced_since(before) == [name for name in before if "-g-" in name]
    assert len(sim.uids()) == len(before)


def test_only_the_instance_of_that_domain_is_recreated_even_after_a_restart():
    sim = Simulation(model(scope="group-replica")).settle()
    before = sim.uids()

    without_domains(sim, "app-0-g-1-x").settle(without="disruption").restart().settle()

    assert sim.replaced_since(before) == list(sim.pods("app-0-g-1"))
    assert "it has lost ComputeDomain app-0-g-1-x" in sim.notices()[-1].message


def test_a_unit_that_is_down_goes_at_once_and_the_others_say_what_they_wait_for():
    sim = Simulation(model(0, solo=3)).settle()
    before, sim.starts = sim.uids(), lambda pod: False

    without_domains(sim.unready("app-0-solo-1")).settle().wait(3600).settle()

    assert sim.replaced_since(before) == ["app-0-solo-1"]
    assert sim.says("Moving") == ("True", "WaitingForBudget")
    sentences = [cause.sentence for cause in explain(sim.snapshot(), Evidence(), sim.now)]
    assert any("since it has lost ComputeDomain app-0-x" in each for each in sentences)
    sim.starts = lambda pod: True
    assert sim.settle().replaced_since(before) == list(sim.pods("app-0-solo"))


@pytest.mark.parametrize("seed", range(3))
def test_an_update_and_the_recreation_do_not_both_spend_the_budget(seed):
    sim = Simulation(model()).settle()

    assert recreate(without_domains(sim).apply(model(size=2)), seed) == 2


@pytest.mark.parametrize("where", [environment(mnnvl=False), environment(bindings=[])])
def test_pods_stay_while_their_successors_could_not_start(where):
    sim = Simulation(model(of_group=pack("rack"))).settle()
    before, sim.environment = sim.uids(), where

    assert without_domains(sim.restart()).settle().uids() == before

    sim.environment = ENVIRONMENT
    assert recreate(sim.restart()) == 2


def test_a_pod_that_was_scheduled_after_its_domain_was_created_stays_although_it_is_older():
    sim = Simulation(model(0, solo=1)).settle()
    before, pod = sim.uids(), sim.pods()["app-0-solo-0"].metadata.name

    without_domains(sim)
    scheduled = {"type": "PodScheduled", "status": "True", "lastTransitionTime": sim.now}
    conditions = [scheduled, *sim.manifest(kinds.POD, pod)["status"]["conditions"]]

    assert (
        sim.patch(kinds.POD, pod, {"status": {"conditions": conditions}}).settle().uids() == before
    )
