"""Taking over from Go Grove, with each of its ways to name gangs and with KAI."""

import pytest

from grove.api import kinds, labels
from grove.backends.kai.objects import POD_GROUP
from grove.plan.core.writes import Delete
from tests.support.go_grove import GENERATION, Leftovers, as_stored, as_written, owned_by
from tests.support.manifests import EVERY_SCHEDULER, KAI
from tests.support.simulation import Simulation
from tests.support.views import environment


@pytest.fixture(
    params=[(False, KAI), (True, KAI), (True, "default-scheduler")],
    ids=["stable on KAI", "epochs on KAI", "epochs"],
)
def left(request):
    """What Go Grove has left, before any reconcile, and the scheduler that it used."""
    epochs, scheduler = request.param
    sim = Simulation(as_stored(), environment(EVERY_SCHEDULER, served={POD_GROUP}))
    for kind, manifest, owner in Leftovers(epochs=epochs, scheduler=scheduler).objects:
        sim.add(kind, owned_by(manifest, *owner, sim.get(*owner).metadata.uid))
    for hostname in sim.pods():
        sim.heal(hostname)
    return sim, scheduler


def kept(sim):
    return {o.metadata.uid for kind in (kinds.GANG, POD_GROUP, kinds.CLIQUE) for o in sim.all(kind)}


def test_a_takeover_deletes_nothing_and_selects_one_pod_for_each_replica(left):
    sim, _ = left
    before = sim.uids()

    status = sim.settle().pcs.status

    assert sim.progress().startswith("Complete")
    assert (status.current_generation_hash, status.update_progress) == (GENERATION, None)
    assert [write for write in sim.writes if isinstance(write, Delete)] == []
    assert sim.uids() == before
    sim.wait(5).settle()  # The selectors change only once the adopted pods have their labels.
    assert len(sim.selected_by(sim.pcs.status.hpa_pod_selector)) == 1
    assert len(sim.selected_by(sim.get(kinds.GROUP, "app-0-g").status.selector)) == 3


def test_the_next_update_keeps_the_gangs_and_their_scheduler(left):
    sim, scheduler = left
    before, objects = sim.uids(), kept(sim)

    sim.settle().apply(as_written(worker="m:2")).settle()

    assert sim.progress().startswith("Complete")
    assert sim.replaced_since(before) == list(sim.pods("app-0-g"))
    assert kept(sim) == objects
    assert {sim.pod_spec(hostname)["schedulerName"] for hostname in before} == {scheduler}


def test_a_second_takeover_keeps_the_pods_that_go_grove_has_updated_in_between(left):
    sim, _ = left
    before = sim.settle().uids()
    sim.apply(as_stored(web="m:2"))
    image = as_stored(web="m:2")["spec"]["template"]["cliques"][0]["spec"]["podSpec"]
    hashed = {"metadata": {"labels": {labels.TEMPLATE_HASH: "goweb2"}}}
    status = {"currentPodTemplateHash": "goweb2", "updateProgress": None}
    sim.patch(kinds.CLIQUE, "app-0-web", hashed | {"spec": {"podSpec": image}, "status": status})
    for pod in sim.pods("app-0-web").values():
        sim.patch(kinds.POD, pod.metadata.name, hashed)
    status = {"observedGeneration": sim.pcs.metadata.generation, "currentGenerationHash": "go2"}
    sim.patch(kinds.SET, "app", {"status": status})

    sim.restart().settle()

    assert sim.uids() == before
    assert sim.progress().startswith("Complete")
    assert sim.pcs.status.current_generation_hash == "go2"
