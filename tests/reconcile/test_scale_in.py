"""A scale-in removes what does not serve first, and what stays keeps its name."""

import pytest

from grove.api import kinds, labels
from grove.insight.progress import progress_of
from grove.plan.core.writes import annotating
from tests.support.manifests import EXPLICIT, clique, group, instances, pcs, without_replicas
from tests.support.simulation import Simulation


def grouped(tag="1", count=3, **fields):
    return pcs(clique("w", image=f"m:{tag}"), groups=[group("g", "w", replicas=count)], **fields)


def standalone(tag="1"):
    return pcs(clique("w", 3, minAvailable=1, image=f"m:{tag}"))


def replicated(tag="1"):
    return pcs(clique("w", image=f"m:{tag}"), replicas=3)


EACH = pytest.mark.parametrize(
    ("build", "target", "hostname"),
    [
        (grouped, (kinds.GROUP, "app-0-g"), "app-0-g-{}-w-0".format),
        (standalone, (kinds.CLIQUE, "app-0-w"), "app-0-w-{}".format),
        (replicated, (kinds.SET, "app"), "app-{}-w-0".format),
    ],
    ids=["group", "clique", "set"],
)


@EACH
def test_a_healthy_component_loses_its_highest_indices(build, target, hostname):
    sim = Simulation(build()).settle()

    assert list(sim.scale(*target, 1).settle().pods()) == [hostname(0)]


@EACH
def test_the_unit_that_a_bad_image_has_broken_goes_first(build, target, hostname):
    sim = Simulation(build()).settle().apply(build("broken")).settle()
    uid = sim.uids()[hostname(1)]
    sim.patch(kinds.SET, "app", {"spec": {"updateStrategy": {"paused": True}}}).settle()

    sim.scale(*target, 1).settle()

    assert sim.uids() == {hostname(1): uid}
    assert sim.says("Available")[0] == "True"


@EACH
@pytest.mark.parametrize("lagging", [(), "group", "set", "members", "clique"])
def test_a_unit_that_is_reloading_goes_first_whatever_the_statuses_say(
    build, target, hostname, lagging
):
    sim = Simulation(build()).settle()
    uid = sim.uids()[hostname(2)]

    sim.unready(hostname(0), hostname(1)).scale(*target, 1)
    sim.restart().settle(without=lagging).settle().restart().settle()

    assert sim.uids() == {hostname(2): uid}
    assert sim.progress().startswith("Complete")
    assert progress_of(sim.snapshot())[::3] == ("Complete", 1)
    assert sim.selected_by(sim.pcs.status.hpa_pod_selector) == [hostname(2)]


@EACH
def test_holes_are_filled_from_the_lowest_and_survive_updates(build, target, hostname):
    sim = Simulation(build()).settle().unready(hostname(0), hostname(1))
    sim.scale(*target, 1).settle().scale(*target, 2).settle()
    assert list(sim.pods()) == [hostname(0), hostname(2)]

    sim.apply({"spec": build("2")["spec"] | {"replicas": sim.pcs.spec.replicas}}).settle()

    assert sim.tags() == ["2", "2"]
    assert sim.progress().startswith("Complete")


def test_among_serving_instances_the_outdated_and_then_the_cheaper_go():
    sim = Simulation(grouped(count=4, strategy="OnDelete")).settle()
    sim.apply(grouped("2", 4, strategy="OnDelete")).settle().lose("app-0-g-3-w-0").settle()
    costly = sim.pods()["app-0-g-1-w-0"].metadata.name
    sim.patch(kinds.POD, costly, annotating({"controller.kubernetes.io/pod-deletion-cost": "9"}))

    sim.scale(kinds.GROUP, "app-0-g", 2).settle()

    assert list(sim.pods()) == ["app-0-g-1-w-0", "app-0-g-3-w-0"]


def with_a_hole(**fields):
    web = clique("web", startsAfter=["w"])
    sim = Simulation(instances(others=[web], cliqueStartupType=EXPLICIT, **fields)).settle()
    return sim.unready("app-0-g-0-w-0").scale(kinds.GROUP, "app-0-g", 1).settle()


def test_an_instance_outside_the_base_gang_stands_for_its_group_in_the_startup_order():
    sim = with_a_hole().unready("app-0-g-1-w-0").settle()

    assert not sim.lose("app-0-web-0").settle().pods()["app-0-web-0"].ready
    assert sim.heal("app-0-g-1-w-0").settle().progress().startswith("Complete")


def test_a_recreated_set_replica_has_a_whole_base_gang_again():
    sim = with_a_hole(terminationDelay="1m")

    sim.crash("app-0-g-1-w-0").settle().wait(60).settle()

    assert sim.names(kinds.GANG) == ["app-0"]
    assert sim.serving() == ["app-0-g-0-l-0"]


def test_a_damaged_record_of_indices_creates_no_surplus():
    sim = Simulation(grouped()).settle()
    uids = sim.uids()

    for record in ("0-140000@0", "junk", None):
        sim.patch(kinds.GROUP, "app-0-g", annotating({labels.INDICES: record}))
        assert sim.settle(without="group").settle().uids() == uids


def test_removing_replicas_from_the_manifest_keeps_every_size():
    manifest = instances(5, 3, others=[clique("web", 4)], replicas=2)
    sim = Simulation(manifest).settle().scale(kinds.GROUP, "app-1-g", 6).settle()
    uids = sim.uids()

    sim.apply(without_replicas(manifest)).settle().restart().settle()

    assert sim.uids() == uids
    assert sim.progress().startswith("Complete")
