"""Edits of a set's layout: its components, their members and minimums, and the startup order."""

import random

import pytest

from grove.api import kinds, labels
from tests.reconcile.test_adoption import GENERATED, from_backup
from tests.reconcile.test_surge import NO_DIP, rest
from tests.support import manifests
from tests.support.census import Census, count
from tests.support.manifests import EXPLICIT, IN_ORDER, clique, group, pcs
from tests.support.simulation import Simulation
from tests.support.views import WITH_SCHEDULERS

WEB = clique("web", 2, minAvailable=1)
LEADER, WORKER = clique("l"), clique("w", 2)


def g(*members, name="g", **fields):
    return group(name, *(members or "lw"), **{"replicas": 3} | fields)


def app(*cliques, groups=None, build=pcs, **fields):
    return build(*(cliques or (WEB, LEADER, WORKER)), groups=groups or [g()], **fields)


EDITS = {
    "add a clique": ([WEB, LEADER, WORKER, clique("cache", 2)], [g()], ()),
    "remove a clique": ([LEADER, WORKER], [g()], ("web",)),
    "rename a clique": ([clique("api", 2), LEADER, WORKER], [g()], ("web",)),
    "add a group": ([WEB, LEADER, WORKER, clique("e")], [g(), g("e", name="h")], ()),
    "rename a group": ([WEB, LEADER, WORKER], [g(name="h")], ("g",)),
    "add a member": ([WEB, LEADER, WORKER, clique("x")], [g(*"lwx")], ("g",)),
    "remove the first member": ([WEB, WORKER], [g("w")], ("g",)),
    "replace all members": ([WEB, clique("x"), clique("y")], [g(*"xy")], ("g",)),
    "move a member out": ([WEB, LEADER, WORKER], [g("l")], ("g",)),
    "move a clique in": ([WEB, LEADER, WORKER], [g("l", "w", "web")], ("g", "web")),
    "split a group": ([WEB, LEADER, WORKER], [g("l"), g("w", name="h")], ("g",)),
    "raise a clique's minimum": ([clique("web", 2, minAvailable=2), LEADER, WORKER], [g()], ()),
    "raise a group's minimum": ([WEB, LEADER, WORKER], [g(minAvailable=3)], ()),
}
"""The cliques and groups after each edit, and the components whose pods it replaces or deletes."""


def hostnames_and_ranks(sim):
    return {name: sim.variables(name) for name in sim.pods()}


def assert_as_if_new(sim, manifest, env=None):
    """The set has the pods and sizes that it would have if it had been created so."""
    new = Simulation(manifest, *filter(None, [env])).settle()
    assert sim.says("Progressing") == ("True", "Complete")
    assert sim.says("UpdateInProgress") == ("False", "NoActiveUpdate")
    assert sim.pcs.status.updated_replicas == sim.pcs.spec.replicas
    assert hostnames_and_ranks(sim) == hostnames_and_ranks(new)
    for kind in (kinds.GROUP, kinds.CLIQUE):
        minimums = [
            {o.metadata.name: o.spec.min_available for o in s.all(kind)} for s in (sim, new)
        ]
        assert minimums[0] == minimums[1]
    listed = (g for gang in sim.all(kinds.GANG) for g in gang.spec.podgroups)
    assert sorted(r.name for g in listed for r in g.pod_references) == sim.names(kinds.POD)


@pytest.mark.parametrize("strategy", ["RollingRecreate", "Coherent"])
@pytest.mark.parametrize("edit", EDITS)
def test_an_edit_and_its_revert_restart_only_what_differs(edit, strategy):
    cliques, groups, replaced = EDITS[edit]
    first, edited = (
        app(replicas=2, strategy=strategy),
        app(*cliques, groups=groups, replicas=2, strategy=strategy),
    )
    sim, chance = Simulation(first).settle(), random.Random(edit)
    before = sim.uids()

    for manifest in (edited, first):
        sim.apply(manifest)
        while sim.round(chance=chance):
            sim.restart() if chance.random() < 0.1 else None
        assert_as_if_new(rest(sim), manifest)
        assert sim.replaced_since(before) == [n for n in before if n.split("-")[2] in replaced]


@pytest.mark.parametrize("build", [manifests.on_kai, manifests.on_volcano])
@pytest.mark.parametrize("edit", EDITS)
def test_the_schedulers_objects_follow_an_edit(edit, build):
    cliques, groups, _ = EDITS[edit]
    env, edited = WITH_SCHEDULERS, app(*cliques, groups=groups, build=build)
    sim = Simulation(app(build=build), env).settle()

    assert_as_if_new(rest(sim.apply(edited)), edited, env)


def state(sim, replica):
    prefix = f"app-{replica}-"
    objects = (o for kind in (kinds.GROUP, kinds.CLIQUE) for o in sim.all(kind))
    own = (obj for obj in objects if obj.metadata.name.startswith(prefix))
    return sorted(sim.pods(prefix)), {obj.metadata.name: obj.spec for obj in own}


@pytest.mark.parametrize("held", [{"paused": True}, {"partition": 1}], ids=str)
@pytest.mark.parametrize("edit", EDITS)
def test_a_replica_that_is_held_back_heals_and_scales_as_it_was(edit, held):
    cliques, groups, _ = EDITS[edit]
    sim = Simulation(app()).settle()
    before = state(sim, 0)

    edited = app(*cliques, groups=groups, strategy=held)
    edited["spec"]["revisionHistoryLimit"] = 0
    sim.apply(edited).settle()
    assert sim.says("Progressing")[1] == ("UpdatePaused" if "paused" in held else "OutdatedPods")
    assert sim.pcs.status.updated_replicas == 0
    sim.lose(*sim.pods()).delete(kinds.CLIQUE, "app-0-web").delete(kinds.GROUP, "app-0-g")
    sim.restart().settle().scale(kinds.GROUP, "app-0-g", 1).settle()
    sim.scale(kinds.GROUP, "app-0-g", 3).settle()

    assert state(sim, 0) == before
    assert all(pod.ready for pod in sim.pods().values())


@pytest.mark.parametrize("strategy", ["RollingRecreate", "Coherent", "OnDelete"])
def test_a_broken_role_reaches_one_replica_and_the_one_it_replaces_stays(strategy):
    def renamed(tag, replicas=2):
        api = clique("api", 2, image=f"m:{tag}")
        return app(api, LEADER, WORKER, replicas=replicas, strategy=strategy)

    sim = Simulation(app(replicas=2, strategy=strategy)).settle()
    before = sim.uids()

    rest(sim.apply(renamed("broken", replicas=3)))
    assert not sim.replaced_since(before)
    assert [name for name in sim.names(kinds.CLIQUE) if "api" in name] == ["app-0-api"]
    assert len(sim.pods("app-2-web")) == 2
    assert sim.says("Progressing")[1] == "PodsFailing"
    assert sim.lose("app-0-web-0").settle().pods()["app-0-web-0"].ready

    reverted = app(replicas=3, strategy=strategy)
    assert_as_if_new(sim.apply(reverted).settle(), reverted)
    assert sim.replaced_since(before) == ["app-0-web-0"]
    assert_as_if_new(sim.apply(renamed("2")).settle(), renamed("2"))


def test_a_renamed_group_serves_until_its_successor_does():
    sim = Simulation(app()).settle()
    census = Census(sim)

    sim.apply(app(groups=[g(name="h", rollingUpdate=NO_DIP)])).settle()

    assert min(counts["g"].serving + counts["h"].serving for counts in census.counts) == 3
    assert sim.names(kinds.GROUP) == ["app-0-h"]


@pytest.mark.parametrize(("pace", "fewest"), [(None, 2), (NO_DIP, 3)])
def test_instances_get_other_members_within_the_budget(pace, fewest):
    sim = Simulation(app(groups=[g(rollingUpdate=pace)])).settle()
    census = Census(sim)

    sim.apply(app(WEB, LEADER, clique("x", 3), groups=[g(*"lx", rollingUpdate=pace)])).settle()

    assert census.fewest_serving("g") == fewest
    assert {name.split("-")[4] for name in sim.pods("app-0-g")} == {"l", "x"}
    assert count(sim)["g"] == (3, 3)


def test_an_instance_keeps_its_members_beside_a_broken_trial():
    sim = Simulation(app()).settle()
    sim.apply(app(WEB, LEADER, clique("x", image="m:broken"), groups=[g(*"lx")])).settle()

    sim.lose("app-0-g-1-w-0").delete(kinds.CLIQUE, "app-0-g-2-w").scale(kinds.GROUP, "app-0-g", 4)

    assert count(sim.settle())["g"] == (4, 3)
    assert sim.get(kinds.GROUP, "app-0-g").status.available_replicas == 3
    assert sim.variables("app-0-g-3-w-1")["GROVE_PCSG_TEMPLATE_NUM_PODS"] == "3"


def test_under_on_delete_an_instance_gets_other_members_when_it_loses_a_pod():
    sim = Simulation(app(strategy="OnDelete")).settle()
    before = sim.uids()
    sim.apply(app(WEB, LEADER, clique("x"), groups=[g(*"lx")], strategy="OnDelete")).settle()
    assert sim.uids() == before

    sim.lose("app-0-g-1-w-0").settle()

    assert list(sim.pods("app-0-g-1")) == ["app-0-g-1-l-0", "app-0-g-1-x-0"]


def test_a_removed_role_stays_beside_the_units_that_a_partition_holds_back():
    def manifest(partition):
        worker = clique("w", 2, image="m:2")
        return app(LEADER, worker, groups=[g(rollingUpdate={"partition": partition})])

    sim = Simulation(app()).settle().apply(manifest(2)).settle()

    assert len(sim.pods("app-0-web")) == 2
    assert sim.says("UpdateInProgress") == ("False", "NoActiveUpdate")
    assert_as_if_new(sim.apply(manifest(0)).settle(), manifest(0))


def gangs(sim):
    return {name: pod.metadata.labels[labels.GANG] for name, pod in sim.pods().items()}


@pytest.mark.parametrize(("old", "new"), [(1, 3), (3, 1), (2, 1)])
def test_a_groups_minimum_moves_no_pod_that_has_a_node_to_another_gang(old, new):
    edited = app(groups=[g(minAvailable=new)])
    sim = Simulation(app(groups=[g(minAvailable=old)])).settle()
    before = gangs(sim)

    assert gangs(sim.apply(edited).settle()) == before
    assert gangs(sim.lose("app-0-g-1-l-0").restart().settle()) == before

    sim.lose(*sim.pods("app-0-g")).settle()
    assert gangs(sim) == gangs(Simulation(edited).settle())
    assert_as_if_new(sim, edited)


def test_a_lower_minimum_lets_a_set_start_that_did_not_fit():
    sim = Simulation(app(groups=[g(minAvailable=3)]))
    sim.refuse(
        lambda kind, made: kind == kinds.POD and "-g-2-" in made["spec"]["hostname"]
    ).settle()
    assert not sim.released()

    rest(sim.apply(app(groups=[g(minAvailable=2)])))

    assert sim.says("Available")[0] == "True"


def test_a_raised_minimum_that_does_not_fit_recreates_nothing():
    def manifest(minimum):
        return pcs(clique("web", 3, minAvailable=minimum), terminationDelay="1m")

    sim = Simulation(manifest(1))
    sim.fits = lambda pod: pod.index < 2
    before = sim.settle().uids()

    rest(sim.apply(manifest(3)))

    assert sim.uids() == before
    assert sim.says("Available")[0] == "False"


@pytest.mark.parametrize("type_", [EXPLICIT, IN_ORDER])
def test_another_startup_order_restarts_nothing_and_holds_for_new_pods(type_):
    def manifest(first, second):
        after = {"startsAfter": [first]} if type_ == EXPLICIT else {}
        return pcs(clique(first), clique(second, **after), cliqueStartupType=type_)

    sim = Simulation(manifest("a", "b")).settle()
    before = sim.uids()

    assert sim.apply(manifest("b", "a")).settle().uids() == before

    sim.starts = lambda pod: pod.spec.hostname != "app-0-b-0"
    sim.lose(*before).settle()
    assert sim.says("Progressing", kinds.CLIQUE, "app-0-a")[1] == "WaitingForParents"


def test_a_new_minimum_keeps_the_routing_revision_and_a_new_role_does_not():
    strategy = {"type": "Coherent", "updateScope": "AllComponents"}
    sim = Simulation(app(strategy=strategy)).settle()
    before = sim.uids()

    def tokens():
        return {pod.metadata.labels[labels.ROUTING_REVISION] for pod in sim.pods().values()}

    first = tokens()
    sim.apply(app(groups=[g(replicas=4, minAvailable=2)], strategy=strategy)).settle()
    assert not sim.replaced_since(before)
    assert tokens() == first

    sim.apply(app(clique("api"), LEADER, WORKER, strategy=strategy)).settle()
    assert len(tokens() - first) == len(tokens()) == 1


@pytest.mark.parametrize("with_pods", [True, False])
def test_a_restore_keeps_a_role_that_is_retiring_and_the_edit_in_its_replica(with_pods):
    def manifest(name, tag):
        return pcs(WEB, clique(name, 2, image=f"m:{tag}"), replicas=2)

    source = rest(Simulation(manifest("a", "1")).settle().apply(manifest("b", "broken")))
    the_set = from_backup(source.manifest(kinds.SET, "app"))
    sim = Simulation(the_set).remove(kinds.SET, "app")
    for kind in (kind for kind in reversed(GENERATED) if with_pods or kind != kinds.POD):
        for name in source.names(kind):
            sim.add(kind, from_backup(source.manifest(kind, name)))

    rest(sim.settle().add(kinds.SET, the_set))

    assert list(sim.pods()) == list(source.pods())
    assert_as_if_new(rest(sim.apply(manifest("b", "2"))), manifest("b", "2"))


def test_removing_the_record_of_the_layout_brings_back_no_role():
    sim = Simulation(pcs(clique("a"))).settle().apply(pcs(clique("b"))).settle()
    before = sim.apply(pcs(clique("b"), strategy={"paused": True})).settle().uids()

    sim.patch(kinds.CLIQUE, "app-0-b", {"metadata": {"annotations": {labels.LAYOUT: None}}})

    assert sim.run("set").run("replica", 0).settle().uids() == before
