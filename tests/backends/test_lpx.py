"""Dynamo names lpx-scheduler on every clique of a set, although it places only those with LPUs."""

import pytest

from grove.api import kinds
from grove.backends.kai.objects import POD_GROUP
from grove.backends.lpx import Lpx
from grove.plan.validation import validate_set
from tests.support.manifests import KAI, LPX, clique, gpus, group, pcs, pod_spec
from tests.support.simulation import Simulation
from tests.support.views import environment, lines, verdict, view

DEFAULT = "default-scheduler"
WITH_KAI = environment({"profiles": [{"name": LPX}, {"name": KAI}]}, served={POD_GROUP})
WITHOUT_KAI = environment({"profiles": [{"name": LPX}]}, served={POD_GROUP})


def lpus(count=8, resource="lpu.nvidia.com/lpu", bound="limits"):
    return pod_spec(container={"resources": {bound: {resource: count}}})


def hybrid(agent=None, conductor=None, **others):
    specs = {"agt": agent or lpus(), "cond": conductor or gpus(1), **others}
    return pcs(
        *(clique(name, podSpec=spec | {"schedulerName": LPX}) for name, spec in specs.items()),
        groups=[group("lpx", "agt", "cond")],
        metadata={"labels": {"kai.scheduler/queue": "default-queue"}},
    )


def schedulers(sim):
    assert all(pod.ready for pod in sim.settle().pods().values())
    return {name.split("-")[-2]: pod.spec.scheduler_name for name, pod in sim.pods().items()}


def of_an_earlier_release(monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(Lpx, "fallbacks", lambda *_: ())
        return Simulation(hybrid(), WITH_KAI).settle()


def test_a_clique_without_lpus_goes_to_kai_with_the_sets_queue():
    sim = Simulation(hybrid(), WITH_KAI)

    assert schedulers(sim) == {"agt": LPX, "cond": KAI}
    gangs = {g.metadata.name: [p.name for p in g.spec.podgroups] for g in sim.all(kinds.GANG)}
    assert gangs == {f"app-0-{LPX}": ["app-0-lpx-0-agt"], f"app-0-{KAI}": ["app-0-lpx-0-cond"]}
    (pod_group,) = sim.all(POD_GROUP)
    assert pod_group.spec["queue"] == "default-queue"
    assert sim.events("SpecWarning") == []


@pytest.mark.parametrize(
    ("agent", "expected"),
    [
        (lpus(resource="nvidia.com/lpu", bound="requests"), LPX),
        (pod_spec(initContainers=[lpus()["containers"][0] | {"name": "init"}]), LPX),
        (lpus("0"), KAI),
    ],
)
def test_any_request_for_an_lpu_counts(agent, expected):
    assert schedulers(Simulation(hybrid(agent), WITH_KAI))["agt"] == expected


@pytest.mark.parametrize(
    ("first", "later", "expected"), [(WITH_KAI, WITHOUT_KAI, KAI), (WITHOUT_KAI, WITH_KAI, DEFAULT)]
)
def test_without_kai_it_goes_to_kube_scheduler_and_a_set_keeps_its_choice(first, later, expected):
    sim = Simulation(hybrid(), first).settle()
    sim.environment = later

    sim.restart().apply(hybrid(conductor=gpus(2), added=pod_spec()))

    assert schedulers(sim) == {"agt": LPX, "cond": expected, "added": expected}
    assert schedulers(sim.apply(hybrid())) == {"agt": LPX, "cond": expected}


@pytest.mark.parametrize("edited", [hybrid(conductor=lpus()), hybrid(agent=gpus(1))])
def test_an_edit_cannot_take_a_clique_to_another_scheduler(edited):
    accepted = verdict(hybrid(), None, WITH_KAI).accepted

    (error,) = lines(validate_set(view(edited), accepted, WITH_KAI).lasting_errors)

    assert "schedulerName: cannot be changed from" in error


def test_a_set_of_an_earlier_release_stays_as_it_is_and_says_so_at_an_edit(monkeypatch):
    sim = of_an_earlier_release(monkeypatch)
    before = sim.uids()

    assert sim.restart().settle().uids() == before
    assert schedulers(sim.apply(hybrid(conductor=gpus(2)))) == {"agt": LPX, "cond": LPX}
    (warning,) = sim.events("SpecWarning")
    assert "requests no LPU" in warning
    assert "create the set again" in warning


@pytest.mark.parametrize("in_use", [LPX, KAI, DEFAULT])
def test_a_takeover_keeps_the_scheduler_that_has_bound_the_pods(in_use, monkeypatch):
    sim = of_an_earlier_release(monkeypatch)
    name, before = sim.pods()["app-0-lpx-0-cond-0"].metadata.name, sim.uids()
    sim.patch(kinds.POD, name, {"spec": {"schedulerName": in_use}})

    assert sim.remove(kinds.REVISION, "app-rev-1").restart().settle().uids() == before
    assert schedulers(sim.lose(*before)) == {"agt": LPX, "cond": in_use}
