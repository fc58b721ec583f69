"""The sentences of `grove explain`, for states that the reconciles have brought about."""

from grove.api import kinds
from grove.backends.kai.objects import POD_GROUP
from grove.insight.causes import Selection, explain
from grove.insight.causes.cause import Evidence, Why
from tests.support.datacenter import Datacenter
from tests.support.manifests import DISJOINT, IN_ORDER, LPX, clique, disjoint, gpus, pack, pcs
from tests.support.simulation import Simulation
from tests.support.views import environment


def explained(sim, clique_name, *reasons):
    """The sentences about one clique, whose causes must be just these, in this order."""
    causes = explain(sim.snapshot(), Evidence(), sim.now, Selection([clique_name]))
    assert [cause.why for cause in causes] == list(reasons)
    return [cause.sentence for cause in causes]


def test_a_gang_that_fits_no_domain_is_told_its_size():
    site = Datacenter()
    sim = site.add(pcs(clique("w", 5, podSpec=gpus(8)), **pack("rack")))
    site.settle()

    (root,) = explained(sim, "app-0-w", Why.NO_DOMAIN_FITS)

    assert sim.progress().startswith("WaitingForRoom")
    assert "needs 40 nvidia.com/gpu for 5 pods in one rack, and the best" in root


def test_the_placed_part_of_a_gang_names_the_scheduler_that_it_waits_for():
    manifest = disjoint(second=clique("lpu", image="m:huge"))
    sim = Simulation(manifest, environment(DISJOINT, served={POD_GROUP})).settle()
    verdict = {"type": "PodScheduled", "status": "False", "reason": "Unschedulable"}
    verdict["message"] = "0/4 nodes are available: 4 Insufficient nvidia.com/gpu."
    unplaced = sim.pods()["app-0-g-0-lpu-0"].metadata.name
    sim.patch(kinds.POD, unplaced, {"status": {"conditions": [verdict]}}).settle()

    reasons = Why.NO_CAPACITY, Why.WAITING_FOR_OTHER_SCHEDULER, Why.TERMINATION_COUNTDOWN
    _, other, _ = explained(sim, "app-0-g-0-gpu", *reasons)

    assert f"until {LPX} can place its part, app-0-{LPX}" in other
    assert sim.events("PartlyPlaced")


def test_a_clique_names_the_parent_whose_image_cannot_be_pulled():
    cliques = clique("store", image="m:broken"), clique("api")
    sim = Simulation(pcs(*cliques, cliqueStartupType=IN_ORDER)).settle()
    waiting = {"name": "main", "image": "m:broken"}
    waiting["state"] = {"waiting": {"reason": "ImagePullBackOff"}}
    store = sim.pods()["app-0-store-0"].metadata.name
    sim.patch(kinds.POD, store, {"status": {"containerStatuses": [waiting]}}).settle()

    root, effect = explained(sim, "app-0-api", Why.IMAGE_PULL, Why.WAITING_FOR_PARENTS)

    assert sim.progress().startswith("PodsFailing")
    assert "cannot pull image m:broken (ImagePullBackOff)" in root
    assert effect.endswith("starts only once its parents are ready: app-0-store")
