"""The label `grove.io/routing-revision`, and `updateScope: AllComponents`."""

import random

import pytest

from grove.api import kinds, labels
from grove.plan.core.keys import Replica
from tests.reconcile.test_surge import NO_DIP, extras, rest
from tests.support.census import Census, roles_by_revision, units
from tests.support.manifests import clique, group, pcs
from tests.support.simulation import Simulation

ROLES = {"router", "prefill", "decode"}


def manifest(tag="1", sizes=(2, 2, 2), paces=(None,) * 3, scope="AllComponents", **strategy):
    """`tag` is that of the decode workers alone."""
    router = clique("router", sizes[0], minAvailable=1, pace=paces[0])
    return pcs(
        router,
        clique("p"),
        clique("dl"),
        clique("dw", image=f"m:{tag}"),
        groups=[
            group("prefill", "p", replicas=sizes[1], rollingUpdate=paces[1]),
            group("decode", "dl", "dw", replicas=sizes[2], rollingUpdate=paces[2]),
        ],
        strategy={"type": "Coherent", "updateScope": scope} | strategy,
    )


def tokens(sim, prefix=""):
    return {pod.metadata.labels[labels.ROUTING_REVISION] for pod in sim.pods(prefix).values()}


def run(sim, seed):
    chance = random.Random(seed)
    while sim.round(chance=chance):
        pass
    return rest(sim)


def test_all_pods_of_one_template_have_one_token():
    sim = Simulation(manifest(scope=None)).settle()
    first = sim.pcs.status.current_generation_hash
    assert tokens(sim) == {first}

    sim.apply(manifest("2", scope=None)).settle()

    assert tokens(sim, "app-0-decode") == {sim.pcs.status.current_generation_hash} != {first}
    assert tokens(sim, "app-0-prefill") == tokens(sim, "app-0-router") == {first}


@pytest.mark.parametrize("scope", [None, "AllComponents"])
def test_a_healed_pod_has_the_token_of_the_template_that_built_it(scope):
    sim = Simulation(manifest(scope=scope)).settle()
    first = tokens(sim)
    sim.apply(manifest("2", scope=scope, paused=True)).settle()

    sim.lose("app-0-router-0", "app-0-prefill-0-p-0", "app-0-decode-1-dl-0").settle()

    assert tokens(sim) == first


def test_an_edit_of_one_role_replaces_all_and_a_revert_brings_the_token_back():
    sim = Simulation(manifest()).settle()
    before, first = sim.uids(), tokens(sim)

    sim.apply(manifest("2")).settle()

    assert sim.replaced_since(before) == list(before)
    assert list(roles_by_revision(sim).values()) == [ROLES]
    assert tokens(sim) != first
    assert tokens(sim.apply(manifest()).settle()) == first


def test_a_change_of_the_scope_or_of_a_size_restarts_nothing():
    sim = Simulation(manifest(scope=None)).settle()
    before = sim.uids()
    sim.apply(manifest(sizes=(3, 3, 3))).settle()
    assert not sim.replaced_since(before)

    before = sim.apply(manifest("2")).settle().uids()
    sim.apply(manifest("2", sizes=(3, 3, 3), scope="ChangedComponents")).settle()
    assert not sim.replaced_since(before)
    assert len(tokens(sim)) == 1


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize(
    ("sizes", "paces"),
    [
        ((1, 1, 1), (NO_DIP,) * 3),
        ((1, 2, 6), (NO_DIP,) * 3),
        ((2, 2, 4), (None,) * 3),
        ((2, 1, 5), (None, {"maxSurge": 1}, {"maxSurge": 2, "maxUnavailable": 1})),
    ],
)
def test_some_revision_always_has_every_role(sizes, paces, seed):
    sim = Simulation(manifest("1", sizes, paces)).settle()
    census = Census(sim)

    run(sim.apply(manifest("2", sizes, paces)), seed)

    assert all(ROLES in revisions.values() for revisions in census.revisions)
    assert sim.says("Progressing") == ("True", "Complete")
    assert [len(census.started[role]) for role in ("router", "prefill", "decode")] == list(sizes)


@pytest.mark.parametrize("paces", [(None,) * 3, (NO_DIP,) * 3, (NO_DIP, None, NO_DIP)])
@pytest.mark.parametrize("sizes", [(2, 2, 2), (2, 2, 7), (3, 5, 2)])
def test_the_last_old_units_of_all_roles_go_together(sizes, paces):
    """Whenever the update waits for a pod to start, the old revision has all roles or none."""
    sim = Simulation(manifest("1", sizes, paces)).settle()
    (old,) = tokens(sim)
    sim.starts = lambda pod: False
    sim.apply(manifest("2", sizes, paces)).settle()

    while starting := [name for name, pod in sim.pods().items() if not pod.ready]:
        assert roles_by_revision(sim).get(old, ROLES) == ROLES
        sim.heal(starting[0]).settle()

    assert sim.says("Progressing") == ("True", "Complete")


def test_a_broken_role_leaves_the_old_revision_whole_and_healing():
    paces = (NO_DIP,) * 3
    sim = Simulation(manifest("1", (1, 1, 1), paces)).settle()
    before, (old,) = sim.uids(), tokens(sim)
    rest(sim.apply(manifest("broken", (1, 1, 1), paces)))
    assert not sim.replaced_since(before)

    rest(sim.lose("app-0-router-0").unready("app-0-prefill-0-p-0")).heal("app-0-prefill-0-p-0")
    assert roles_by_revision(sim.settle())[old] == ROLES

    sim.apply(manifest("1", (1, 1, 1), paces)).settle()
    assert sim.replaced_since(before) == ["app-0-router-0"]
    assert not extras(sim)


def test_a_role_without_room_for_its_extra_unit_keeps_its_only_old_one():
    paces = ({"maxSurge": 1},) * 3
    sim = Simulation(manifest("1", (1, 1, 1), paces)).settle()
    before = sim.uids()

    rest(sim.apply(manifest("huge", (1, 1, 1), paces)))

    assert not sim.replaced_since(before)
    assert sim.says("Progressing") == ("True", "Unschedulable")


def test_a_lone_unit_without_surge_is_replaced_all_the_same():
    sim = Simulation(manifest("1", (2, 1, 3))).settle()

    sim.apply(manifest("2", (2, 1, 3))).settle()

    assert list(roles_by_revision(sim).values()) == [ROLES]
    assert sim.says("Progressing") == ("True", "Complete")


def test_a_canary_leaves_two_whole_revisions():
    paces = [NO_DIP | {"partition": held} for held in (1, 1, 3)]
    sim = Simulation(manifest("1", (2, 2, 4), paces)).settle()

    sim.apply(manifest("2", (2, 2, 4), paces)).settle()

    assert list(roles_by_revision(sim).values()) == [ROLES, ROLES]
    assert len(units(sim)) == 8
    assert sim.says("UpdateInProgress", kinds.SET) == ("False", "NoActiveUpdate")


def test_the_ranks_of_an_instance_agree_on_the_token_if_an_edit_comes_between_their_writes():
    sim = Simulation(manifest(scope=None)).settle()
    sim.apply(manifest("2", scope=None)).settle(without="members")
    sim.run("members", Replica("demo", "app-0-decode", 0), limit=1)

    sim.apply(manifest("3", scope=None, paused=True)).settle()

    assert len(tokens(sim, "app-0-decode-0")) == 1
