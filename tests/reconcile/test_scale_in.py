"""A scale-in removes what does not serve first, and what stays keeps its name."""

import pytest

from grove.api import kinds, labels
from grove.insight.causes import explain
from grove.insight.causes.cause import Evidence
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
@pytest.mark.parametrize("bad", ["broken", "crashing", "huge"])
@pytest.mark.parametrize("size", [1, 2])
def test_a_failing_trial_goes_first_and_is_not_repeated_on_what_serves(
    build, target, hostname, bad, size
):
    sim = Simulation(build()).settle().apply(build(bad)).settle()
    serving = {name: sim.uids()[name] for name in map(hostname, range(1, 1 + size))}

    sim.scale(*target, size).settle().restart().wait(3600).settle()

    assert sim.uids() == serving
    assert sim.says("Progressing") == ("False", "TrialFailed")
    assert sim.says("UpdateInProgress") == ("Unknown", "TrialFailed")
    assert progress_of(sim.snapshot()).state == "Failed"
    assert explain(sim.snapshot(), Evidence(), sim.now)[0].why == "RolloutStalled"
    assert sim.lose(hostname(1)).settle().tags() == ["1"] * size

    sim.apply({"spec": build("2")["spec"] | {"replicas": sim.pcs.spec.replicas}})
    assert sim.settle().tags() == ["2"] * size


@EACH
def test_a_trial_that_was_only_starting_is_repeated(build, target, hostname):
    sim = Simulation(build()).settle()
    sim.starts = lambda pod: False
    sim.apply(build("2")).settle().scale(*target, 2).settle()

    sim.starts = lambda pod: True

    assert sim.settle().tags() == ["2", "2"]


@pytest.mark.parametrize("lost", ["its group", "some instances"])
def test_a_set_keeps_the_replica_in_which_most_serves(lost):
    sim = Simulation(grouped(replicas=2)).settle()
    if lost == "its group":
        sim.scale(kinds.GROUP, "app-0-g", 0).settle()
    else:
        sim.unready("app-0-g-1-w-0", "app-0-g-2-w-0")

    assert list(sim.scale(kinds.SET, "app", 1).settle().pods()) == [
        f"app-1-g-{i}-w-0" for i in range(3)
    ]


def test_a_healthy_set_keeps_its_lowest_replica_even_if_that_is_smaller():
    sim = Simulation(grouped(replicas=2)).settle().scale(kinds.GROUP, "app-0-g", 1).settle()

    assert list(sim.scale(kinds.SET, "app", 1).settle().pods()) == ["app-0-g-0-w-0"]


def test_a_partition_holds_back_as_many_replicas_as_it_says_despite_holes():
    sim = Simulation(replicated()).settle().unready("app-0-w-0").scale(kinds.SET, "app", 2).settle()

    sim.apply(pcs(clique("w", image="m:2"), replicas=2, strategy={"partition": 1})).settle()

    assert (list(sim.pods()), sim.tags()) == (["app-1-w-0", "app-2-w-0"], ["1", "2"])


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
    progress = progress_of(sim.snapshot())
    assert (progress.state, progress.desired) == ("Complete", 1)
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
