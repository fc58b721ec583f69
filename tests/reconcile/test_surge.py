"""`maxSurge`, for a group's instances and a standalone clique's pods alike."""

import pytest

from grove.api import kinds, labels
from grove.plan.core.keys import Replica
from tests.reconcile.test_adoption import delete_and_orphan
from tests.support import manifests
from tests.support.census import Census, count, units
from tests.support.datacenter import Datacenter
from tests.support.manifests import clique, gpus, group, pcs
from tests.support.quota import BACKOFF, Quota
from tests.support.simulation import Simulation
from tests.support.views import WITH_SCHEDULERS

NO_DIP = {"maxSurge": 1, "maxUnavailable": 0}
PATIENCE = 30


class Kind:
    """Builds a set whose component `g` is a group, or a standalone clique."""

    def __init__(self, kind, strategy):
        self.kind, self.strategy = kind, strategy
        self.pods = 2 if kind == kinds.GROUP else 1

    def __call__(self, size, tag="1", pace=NO_DIP, others=(), **strategy):
        strategy, image = {"type": self.strategy} | strategy, f"m:{tag}"
        if self.kind == kinds.CLIQUE:
            own = clique("g", size, minAvailable=1, image=image, pace=pace)
            return pcs(own, *others, strategy=strategy)
        instances = group("g", "l", "w", replicas=size, rollingUpdate=pace)
        members = clique("l", image=image), clique("w", image=image)
        return pcs(*members, *others, groups=[instances], strategy=strategy)

    def room_for(self, sim, count):
        """Only this many units of `g` fit, terminating ones included."""

        def fits(pod):
            bound = {at for at, pods in units(sim).items() if any(p.scheduled for p in pods)}
            own = next(at for at, pods in units(sim).items() if pod in pods)
            return own[0] != "g" or len({at for at in {*bound, own} if at[0] == "g"}) <= count

        sim.fits = fits


@pytest.fixture(params=["RollingRecreate", "Coherent"])
def strategy(request):
    return request.param


@pytest.fixture(params=[kinds.GROUP, kinds.CLIQUE], ids=lambda kind: kind.kind)
def app(request, strategy):
    return Kind(request.param, strategy)


def tags(sim):
    """Of each unit of `g`, by index."""
    found = sorted(item for item in units(sim).items() if item[0][0] == "g")
    return [sim.image_of(pods[0]).partition(":")[2] for _, pods in found]


def extras(sim):
    return [name for name, pod in sim.pods().items() if labels.SURGE in pod.metadata.labels]


def rest(sim):
    while sim.settle().changes != sim.wait(4 * PATIENCE + 1).settle().changes:
        pass
    return sim


def assert_complete(sim, expected):
    assert tags(sim) == expected
    assert sim.says("Progressing") == ("True", "Complete")
    assert sim.says("UpdateInProgress") == ("False", "NoActiveUpdate")
    assert not extras(sim)
    for component in (*sim.all(kinds.GROUP), *sim.all(kinds.CLIQUE)):
        assert labels.SURGE_RECORD not in component.metadata.annotations


@pytest.mark.parametrize(("size", "surge"), [(1, 1), (1, 5), (3, 1), (5, 2), (4, "100%")])
def test_no_unit_stops_serving_and_each_is_loaded_once(app, size, surge):
    pace = {"maxSurge": surge, "maxUnavailable": 0}
    sim = Simulation(app(size, pace=pace)).settle()

    for tag in "23":
        census = Census(sim)
        sim.apply(app(size, tag, pace)).settle()

        assert_complete(sim, [tag] * size)
        assert census.fewest_serving("g") == size
        assert size < census.most_live("g") <= size + (size if surge == "100%" else surge)
        assert len(census.started["g"]) == size


@pytest.mark.parametrize(
    ("size", "surge", "unavailable", "most", "fewest"),
    [(10, "25%", "25%", 13, 8), (3, "1%", "1%", 4, 3), (3, 0, "1%", 3, 2), (6, 1, 2, 7, 4)],
)
@pytest.mark.parametrize("strategy", ["RollingRecreate"])
def test_surge_rounds_up_and_unavailability_down(app, size, surge, unavailable, most, fewest):
    pace = {"maxSurge": surge, "maxUnavailable": unavailable}
    sim = Simulation(app(size, pace=pace)).settle()
    census = Census(sim)

    sim.apply(app(size, "2", pace)).settle()

    assert_complete(sim, ["2"] * size)
    assert (census.most_live("g"), census.fewest_serving("g")) == (most, fewest)
    assert len(census.started["g"]) == size


def test_an_extra_unit_is_preferred_to_an_unavailable_one(app):
    sim = Simulation(app(1, pace={"maxSurge": 1})).settle()
    census = Census(sim)

    sim.apply(app(1, "2", {"maxSurge": 1})).settle()

    assert_complete(sim, ["2"])
    assert census.fewest_serving("g") == 1


@pytest.mark.parametrize("strategy", ["RollingRecreate"])
def test_the_surge_does_not_shrink_near_the_end(app):
    pace = {"maxSurge": 3, "maxUnavailable": 0}
    sim = Simulation(app(6, pace=pace)).settle()
    sim.starts = lambda pod: False
    sim.apply(app(6, "2", pace)).settle()
    first = {pod.metadata.uid for pod in sim.pods().values()}

    sim.starts = lambda pod: pod.metadata.uid in first
    sim.settle()

    assert len(extras(sim)) == 3 * app.pods
    assert tags(sim).count("1") == 3


def test_an_old_unit_goes_only_after_min_ready_seconds(app):
    pace = NO_DIP | {"minReadySeconds": 60}
    sim = Simulation(app(1, pace=pace)).settle().wait(60).settle()

    sim.apply(app(1, "2", pace)).settle().wait(59).settle()
    assert tags(sim) == ["1", "2"]

    assert_complete(sim.wait(1).settle(), ["2"])


def test_the_next_extra_unit_waits_until_the_old_one_has_stopped(app):
    sim = Simulation(app(2)).settle()
    sim.stops = lambda pod: False

    sim.apply(app(2, "2")).settle()
    assert count(sim)["g"] == (3, 2)
    assert not extras(sim)

    for _ in range(app.pods):  # Their node no longer answers, and a worker stops after its leader.
        sim.wait(36).settle()
    assert sim.tags().count("2") == 2 * app.pods

    sim.stops = lambda pod: True
    assert_complete(sim.settle(), ["2", "2"])


@pytest.mark.parametrize("tag", ["broken", "crashing", "huge"])
def test_a_bad_template_and_its_revert_restart_nothing(app, tag):
    sim = Simulation(app(2)).settle()
    before, census = sim.uids(), Census(sim)

    rest(sim.apply(app(2, tag)))
    assert tags(sim) == ["1", "1", tag]
    assert "is extra for the update" in sim.progress()
    assert sim.says("Available")[0] == "True"

    assert_complete(sim.apply(app(2)).settle(), ["1", "1"])
    assert sim.uids() == before
    assert census.fewest_serving("g") == 2


def test_a_lost_pod_gets_the_last_good_template_beside_a_failing_extra_unit(app):
    sim = Simulation(app(2)).settle()
    lost = next(iter(sim.pods()))
    sim.apply(app(2, "broken")).settle()

    rest(sim.lose(lost))

    assert tags(sim) == ["1", "1", "broken"]
    assert count(sim)["g"].serving == 2


def test_a_second_edit_replaces_the_extra_unit_and_no_stable_one(app):
    sim = Simulation(app(2)).settle()
    census = Census(sim)
    sim.apply(app(2, "broken")).settle()

    sim.apply(app(2, "3")).settle()

    assert_complete(sim, ["3", "3"])
    assert (census.fewest_serving("g"), census.most_live("g")) == (2, 3)


def test_an_old_unit_that_is_down_counts_against_the_budget(app):
    sim = Simulation(app(3)).settle()
    sim.starts = lambda pod: False
    sim.apply(app(3, "2")).settle()
    extra = {sim.pods()[name].metadata.uid for name in extras(sim)}
    down = units(sim)["g", 1][0].spec.hostname
    sim.unready(down).settle()
    census = Census(sim)

    sim.starts = lambda pod: pod.metadata.uid in extra
    sim.settle()

    assert census.fewest_serving("g") == 2
    assert count(sim)["g"].serving == 3


def test_autoscalers_do_not_count_an_extra_unit(app):
    sim = Simulation(app(2)).settle()
    sim.starts = lambda pod: False
    sim.apply(app(2, "2")).settle()

    def counted():
        status = sim.get(app.kind, "app-0-g").status
        selector = status.selector if app.kind == kinds.GROUP else status.hpa_pod_selector
        return status.replicas, len(sim.selected_by(selector))

    assert count(sim)["g"].live == 3
    assert counted() == (2, 2)
    assert len(sim.selected_by(sim.pcs.status.hpa_pod_selector)) == 1

    sim.starts = lambda pod: True
    assert_complete(sim.settle(), ["2", "2"])
    assert counted() == (2, 2)
    assert len(sim.selected_by(sim.pcs.status.hpa_pod_selector)) == 1


@pytest.mark.parametrize("size", [1, 4])
def test_scaling_keeps_an_extra_unit_that_waits_and_makes_no_other(app, size):
    sim = Simulation(app(2)).settle()
    sim.apply(app(2, "huge")).settle()
    extra = {name: sim.uids()[name] for name in extras(sim)}

    rest(sim.scale(app.kind, "app-0-g", size))

    assert not sim.replaced_since(extra)
    assert extras(sim) == list(extra)
    assert count(sim)["g"] == (size + 1, size)


def test_a_scale_out_alone_makes_no_extra_unit(app):
    sim = Simulation(app(2)).settle()
    census = Census(sim)

    sim.apply(app(4)).settle()

    assert census.most_live("g") == 4


def test_a_pause_keeps_an_extra_unit_and_retires_nothing(app):
    sim = Simulation(app(2)).settle()
    sim.starts = lambda pod: False
    sim.apply(app(2, "2")).settle()
    sim.apply(app(2, "2", paused=True)).settle()

    sim.starts = lambda pod: True
    assert tags(rest(sim)) == ["1", "1", "2"]

    assert_complete(sim.apply(app(2, "2")).settle(), ["2", "2"])


@pytest.mark.parametrize("change", [{"partition": 1}, {"type": "OnDelete", "pace": None}])
def test_an_extra_unit_goes_when_the_update_no_longer_applies(app, change):
    sim = Simulation(app(2)).settle()
    before = sim.uids()
    sim.starts = lambda pod: False
    sim.apply(app(2, "2")).settle()

    sim.apply(app(2, "2", **change)).settle()

    assert sim.uids() == before


def test_without_room_the_update_waits_and_says_what_is_lacking(app):
    sim = Simulation(app(2)).settle()
    before = sim.uids()
    app.room_for(sim, 2)

    rest(sim.apply(app(2, "2")))

    assert not sim.replaced_since(before)
    assert sim.progress().startswith("Unschedulable: ")
    assert sim.progress().endswith("the update waits for room, since maxUnavailable is 0")
    app.room_for(sim, 3)
    assert_complete(sim.settle(), ["2", "2"])


def test_without_room_the_update_goes_on_within_max_unavailable(app):
    pace = {"maxSurge": 1, "maxUnavailable": 1}
    sim = Simulation(app(3, pace=pace)).settle()
    app.room_for(sim, 3)
    census = Census(sim)

    rest(sim.apply(app(3, "2", pace)))

    assert_complete(sim, ["2"] * 3)
    assert census.fewest_serving("g") == 2


def test_a_brief_lack_of_room_takes_nothing_down(app):
    sim = Simulation(app(1, pace={"maxSurge": 1})).settle()
    census = Census(sim)
    app.room_for(sim, 1)

    sim.apply(app(1, "2", {"maxSurge": 1})).settle().wait(PATIENCE - 1).settle()
    app.room_for(sim, 2)

    assert_complete(sim.settle(), ["2"])
    assert census.fewest_serving("g") == 1


@pytest.mark.parametrize(("unavailable", "expected"), [(0, ["1", "1"]), (1, ["2", "2"])])
def test_a_full_quota_counts_as_a_lack_of_room(app, unavailable, expected):
    pace = {"maxSurge": 1, "maxUnavailable": unavailable}
    sim = Simulation(app(2, pace=pace)).settle()
    quota = Quota(sim, 2 * app.pods)

    rest(sim.apply(app(2, "2", pace)))

    assert tags(sim) == expected
    assert ("exceeded quota" in sim.progress()) == (not unavailable)
    quota.pods = 100
    assert_complete(rest(sim.wait(BACKOFF)), ["2", "2"])


def test_an_extra_unit_that_waits_leaves_freed_room_to_a_repair(app):
    sim = Simulation(app(2)).settle()
    app.room_for(sim, 2)
    sim.apply(app(2, "2")).settle()
    assert extras(sim)

    sim.stops, sim.fits = lambda pod: False, lambda pod: False
    for pod in units(sim)["g", 0]:
        sim.delete(kinds.POD, pod.metadata.name)
    sim.settle()

    assert not extras(sim)
    sim.stops = lambda pod: True
    app.room_for(sim, 2)
    assert count(sim.settle())["g"].serving == 2


def engine(name, size, tag="1", pace=NO_DIP):
    pod_spec = gpus(8)
    pod_spec["containers"][0]["image"] = f"m:{tag}"
    return clique(name, size, minAvailable=1, podSpec=pod_spec, pace=pace)


@pytest.mark.parametrize("config", [{}, manifests.GANG_SCHEDULING], ids=["plain", "gangs"])
@pytest.mark.parametrize("replica", [0, 1])
def test_an_extra_unit_that_is_loading_gives_its_node_to_a_repair(config, replica):
    def manifest(tag):
        return pcs(engine("a", 1, tag), engine("b", 1), replicas=2)

    datacenter = Datacenter(5, config=config)
    sim = datacenter.add(manifest("1"))
    datacenter.settle()
    sim.starts = lambda pod: sim.image_of(pod) == "m:1"
    sim.apply(manifest("2")).settle()
    assert all(sim.nodes())

    datacenter.drain(*sim.nodes(f"app-{replica}-b"))
    rest(sim)

    assert all(sim.pods()[f"app-{n}-{name}-0"].ready for n in range(2) for name in "ab")


def test_a_repair_that_never_fits_delays_an_update_and_does_not_block_it(app):
    sim = Simulation(app(2, others=[clique("other")])).settle()
    sim.fits = lambda pod: False
    sim.lose("app-0-other-0").apply(app(2, "2", others=[clique("other")])).settle()
    assert not extras(sim.wait(PATIENCE + 299).settle())

    assert not extras(sim.wait(1).settle())  # It was tried, and has given way.
    sim.fits = lambda pod: "other" not in pod.spec.hostname
    assert tags(sim.wait(599).settle()) == ["1", "1"]

    assert tags(sim.wait(1).settle()) == ["2", "2"]


def test_a_repair_that_lacks_gpus_holds_up_no_update_that_needs_none():
    def manifest(tag):
        return pcs(clique("router", image=f"m:{tag}", pace=NO_DIP), engine("b", 2))

    datacenter = Datacenter(2)
    sim = datacenter.add(manifest("1"))
    datacenter.settle().drain(sim.nodes("app-0-b")[0])
    rest(sim)

    rest(sim.apply(manifest("2")))

    assert sim.tags("app-0-router") == ["2"]


@pytest.mark.parametrize("build", [pcs, manifests.on_kai, manifests.on_volcano, manifests.on_lpx])
def test_an_extra_instance_is_a_gang_of_its_own_in_every_update(build):
    def manifest(tag):
        members = clique("l", image=f"m:{tag}"), clique("w", 2, image=f"m:{tag}")
        return build(*members, groups=[group("g", "l", "w", rollingUpdate=NO_DIP)])

    sim = Simulation(manifest("1"), WITH_SCHEDULERS).settle()
    for tag in "234":
        sim.starts = lambda pod: False
        sim.apply(manifest(tag)).settle()

        (name,) = {sim.pods()[pod].metadata.labels[labels.GANG] for pod in extras(sim)}
        listed = sim.get(kinds.GANG, name).spec.podgroups
        assert sum(len(each.pod_references) for each in listed) == len(extras(sim)) == 3
        assert name != "app-0"
        sim.starts = lambda pod: True
        assert_complete(sim.settle(), [tag])


@pytest.mark.parametrize("size", [1, 3])
def test_an_extra_pod_gets_a_claim_of_its_own(size):
    def manifest(tag):
        own = clique("g", size, minAvailable=1, image=f"m:{tag}", pace=NO_DIP)
        own |= manifests.sharing(("gpu", manifests.EACH))
        return pcs(own, resourceClaimTemplates=[manifests.claim_template("gpu")])

    sim = Simulation(manifest("1")).settle()

    assert_complete(sim.apply(manifest("2")).settle(), ["2"] * size)
    assert sim.names(kinds.CLAIM) == [f"{hostname}-gpu" for hostname in sim.pods()]


@pytest.mark.parametrize("parent", ["alone", "in a group"])
def test_an_instance_outside_the_base_gang_still_starts_after_its_parents(parent):
    def manifest(tag):
        groups = [group("g", "w", rollingUpdate=NO_DIP), group("h", "etcd")]
        return pcs(
            clique("etcd"),
            clique("w", image=f"m:{tag}", startsAfter=["etcd"]),
            groups=groups[: 1 + (parent != "alone")],
            cliqueStartupType=manifests.EXPLICIT,
        )

    sim = Simulation(manifest("1")).settle().apply(manifest("2")).settle()
    (etcd,) = (name for name in sim.pods() if "etcd" in name)

    sim.unready(etcd).settle().lose("app-0-g-1-w-0").settle()
    assert sim.says("Progressing", kinds.GROUP, "app-0-g")[1] == "WaitingForParents"

    assert_complete(sim.heal(etcd).settle(), ["2"])
    recreation = {"metadata": {"annotations": {labels.INCARNATION: "5"}}}
    assert_complete(sim.patch(kinds.CLIQUE, "app-0-g-1-w", recreation).settle(), ["2"])


def test_a_parent_that_starts_after_the_group_does_not_hold_up_its_instances():
    def manifest(tag):
        return pcs(
            clique("l", image=f"m:{tag}"),
            clique("web", startsAfter=["l"]),
            clique("w", startsAfter=["web"]),
            groups=[group("g", "l", "w", rollingUpdate=NO_DIP)],
            cliqueStartupType=manifests.EXPLICIT,
        )

    sim = Simulation(manifest("1")).settle().apply(manifest("2")).settle()

    assert_complete(sim.lose(*sim.pods()).settle(), ["2"])


def test_on_kai_an_extra_instance_is_tied_to_its_set_replicas_domain():
    def manifest(tag):
        groups = [group("g", "w", rollingUpdate=NO_DIP)]
        return manifests.on_kai(
            clique("w", image=f"m:{tag}"), groups=groups, **manifests.pack("zone")
        )

    sim = Simulation(manifest("1"), WITH_SCHEDULERS).settle()
    old = sim.pods()["app-0-g-0-w-0"].metadata.labels

    sim.apply(manifest("2")).settle()

    affinity = sim.pod_spec("app-0-g-1-w-0")["affinity"]["podAffinity"]
    (term,) = affinity["requiredDuringSchedulingIgnoredDuringExecution"]
    assert term["topologyKey"] == manifests.ZONE
    assert term["labelSelector"]["matchLabels"].items() <= old.items()


def test_orphaning_the_set_keeps_an_extra_unit_that_is_loading(app):
    sim = Simulation(app(2)).settle()
    sim.starts = lambda pod: False
    before = sim.apply(app(2, "2")).settle().uids()

    delete_and_orphan(sim, kinds.SET, "app")

    assert rest(sim.settle().add(kinds.SET, app(2, "2"))).uids() == before


@pytest.mark.parametrize("record", [None, "junk", "7", "orphaned"])
def test_a_group_that_has_lost_the_record_of_its_indices_keeps_its_instances(record):
    app = Kind(kinds.GROUP, "RollingRecreate")
    sim = Simulation(app(2)).settle().apply(app(2, "2")).settle()
    before = sim.uids()

    if record == "orphaned":
        delete_and_orphan(sim, kinds.GROUP, "app-0-g")
    else:
        sim.patch(kinds.GROUP, "app-0-g", {"metadata": {"annotations": {labels.INDICES: record}}})
        sim.run("members", Replica("demo", "app-0-g", 2))

    assert rest(sim).uids() == before


@pytest.mark.parametrize("size", [1, 3])
def test_units_that_all_crash_get_the_fix_without_room_for_an_extra_one(app, size):
    sim = Simulation(app(size)).settle()
    app.room_for(sim, size)
    sim.starts = lambda pod: sim.image_of(pod) == "m:2" or not sim.crash(pod.spec.hostname)
    for hostname in sim.pods():
        sim.crash(hostname)

    assert_complete(rest(sim.settle().apply(app(size, "2"))), ["2"] * size)
