"""The forecast of surge, partitions, AllComponents and role edits, against the real reconciles."""

import os
import random

import pytest

from grove.cli.screens import edit_forecast as screen
from grove.offline.edit_forecast import Action
from tests.reconcile.test_role_edits import EDITS, LEADER, WORKER, app
from tests.reconcile.test_routing_revisions import ROLES
from tests.reconcile.test_routing_revisions import manifest as disaggregated
from tests.reconcile.test_surge import NO_DIP
from tests.support.census import roles_by_revision
from tests.support.forecasts import Outcome, lows, predicted, steps
from tests.support.maintenance import Site, instances, pods
from tests.support.manifests import EXPLICIT, clique, group, pcs
from tests.support.simulation import Simulation


def serving(web="1", worker="1", sizes=(3, 3), paces=(NO_DIP, NO_DIP), **fields):
    return pcs(
        clique("web", sizes[0], minAvailable=1, image=f"m:{web}", pace=paces[0]),
        clique("l"),
        clique("w", image=f"m:{worker}"),
        groups=[group("g", "l", "w", replicas=sizes[1], rollingUpdate=paces[1])],
        **fields,
    )


def running(manifest):
    return Simulation(manifest).settle().wait(1)


def checked(sim, manifest):
    result, outcome = predicted(sim, manifest), Outcome(sim, manifest)
    outcome.check(result)
    assert lows(result) == {name: outcome.lowest[name] for name in lows(result)}
    return result, outcome


def text(result):
    drawn = screen.draw(result, None, folded=True, is_new=False)
    return "\n".join("".join(span.text for span in line) for line in drawn)


def test_an_extra_pod_takes_the_index_that_the_last_old_one_left():
    result, _ = checked(running(serving()), serving("2"))

    assert [f"{action} {names}" for _, action, names in steps(result)] == [
        *("create 0-web-3", "delete 0-web-0", "create 0-web-0", "delete 0-web-1"),
        *("create 0-web-1", "delete 0-web-2"),
    ]
    assert lows(result) == {"web": 3}
    assert "1. create  app-0-web-3 (extra)" in text(result)


def test_an_extra_instance_stays_out_of_the_base_gang():
    result, _ = checked(running(serving(sizes=(1, 2))), serving(worker="2", sizes=(1, 2)))

    assert steps(result) == [
        (1, "create", "0-g-2-l-0 0-g-2-w-0"),
        (2, "delete", "0-g-0-l-0 0-g-0-w-0"),
        (3, "create", "0-g-3-l-0 0-g-3-w-0"),
        (4, "delete", "0-g-1-l-0 0-g-1-w-0"),
    ]


def test_a_pod_that_is_replaced_moves_into_the_hole_that_a_surge_left():
    sim = running(serving(sizes=(1, 1))).apply(serving("2", sizes=(1, 1))).settle()

    result, _ = checked(sim, serving("3", sizes=(1, 1), paces=(None, None)))

    assert steps(result) == [(1, "delete", "0-web-1"), (1, "create", "0-web-0")]


@pytest.mark.parametrize("strategy", ["RollingRecreate", "Coherent"])
def test_percentages_round_as_the_operator_rounds_them(strategy):
    shape = {"sizes": (5, 4), "paces": [{"maxSurge": "30%", "maxUnavailable": "30%"}] * 2}

    result, _ = checked(running(serving(**shape)), serving("2", "2", **shape, strategy=strategy))

    assert lows(result) == {"web": 4, "g": 3}
    assert "hostnames may differ" in result.notes[0]


def test_a_partition_holds_units_in_each_set_replica_until_it_is_lowered():
    sim, paces = running(serving(replicas=2)), ({"partition": 2}, NO_DIP | {"partition": 1})

    canary, _ = checked(sim, serving("2", "2", paces=paces, replicas=2))
    rest, _ = checked(sim, serving("2", "2", paces=(None, NO_DIP), replicas=2))

    assert canary.notes == [
        "4 pods would stay on an earlier template until you lower rollingUpdate.partition of web.",
        "4 pods would stay on an earlier template until you lower rollingUpdate.partition of g.",
    ]
    assert (len(rest.hostnames(Action.RESTART)), rest.notes) == (4, [])


@pytest.mark.parametrize(
    ("scope", "sizes", "pace", "without", "in_the_end"),
    [
        ("AllComponents", (1, 1, 1), NO_DIP, [], True),
        ("AllComponents", (2, 3, 4), NO_DIP, [], True),
        ("AllComponents", (2, 3, 4), None, [], True),
        ("AllComponents", (2, 1, 2), None, [1], True),
        (None, (2, 2, 2), None, [2], False),
    ],
)
def test_it_names_the_steps_with_no_whole_revision(scope, sizes, pace, without, in_the_end):
    sim = running(disaggregated("1", sizes, [pace] * 3, scope))

    result, outcome = checked(sim, disaggregated("2", sizes, [pace] * 3, scope))

    assert result.whole_revision[:3] == (without, True, in_the_end)
    assert outcome.always_served(ROLES) == (not without)
    assert (f"serving at step {without[0]}" if without else "At every step") in text(result)


@pytest.mark.parametrize("replicas", [1, 2])
def test_it_promises_no_whole_revision_where_one_component_can_get_ahead(replicas):
    shape = {"sizes": (2, 2), "paces": (None, None), "replicas": replicas}
    sim, edit = running(serving(**shape)), serving("2", "2", **shape)

    result = predicted(sim, edit)
    sim.starts = lambda pod: "web" in pod.spec.hostname
    sim.apply(edit).settle()

    assert {"web", "g"} not in roles_by_revision(sim).values()
    assert result.whole_revision.depends_on_timing == (replicas == 1)
    assert ("At every step" in text(result)) == (replicas == 2)


def test_it_is_quiet_about_revisions_where_that_tells_nothing():
    alone = predicted(running(pcs(clique("w"))), pcs(clique("w", image="m:2")))
    mixed = predicted(running(serving()).apply(serving("2")).settle(), serving("3"))
    scaled = predicted(running(serving()), serving(sizes=(4, 3)))

    assert alone.whole_revision is scaled.whole_revision is None
    assert not any("revision" in text(result) for result in (alone, mixed, scaled))


@pytest.mark.parametrize(
    ("edit", "strategy"),
    [
        *((edit, "RollingRecreate") for edit in EDITS),
        *((edit, "OnDelete") for edit in ("rename a clique", "add a member", "move a clique in")),
        *((edit, {"partition": 1}) for edit in ("rename a group", "move a member out")),
    ],
    ids=str,
)
def test_a_role_edit_does_what_was_predicted(edit, strategy):
    cliques, groups, _ = EDITS[edit]

    checked(running(app(replicas=2)), app(*cliques, groups=groups, replicas=2, strategy=strategy))


def test_a_removed_clique_goes_after_the_added_one_in_one_set_replica_after_another():
    result = predicted(running(app(replicas=2)), app(clique("api"), LEADER, WORKER, replicas=2))

    assert steps(result) == [
        (1, "create", "0-api-0"),
        (2, "delete", "0-web-0 0-web-1"),
        (3, "create", "1-api-0"),
        (4, "delete", "1-web-0 1-web-1"),
    ]


def test_a_paused_role_edit_changes_no_pod_until_it_is_resumed():
    sim, cliques = running(app()), (clique("api"), LEADER, WORKER)

    paused, _ = checked(sim, app(*cliques, strategy={"paused": True}))
    resumed, _ = checked(sim, app(*cliques))

    assert paused.moves == []
    assert paused.notes[-1].startswith("1 set replica would keep the components, minimums and")
    assert steps(resumed) == [(1, "create", "0-api-0"), (2, "delete", "0-web-0 0-web-1")]


def test_a_removed_clique_stays_for_the_units_that_a_partition_holds():
    groups = [group("g", "l", "w", replicas=3, rollingUpdate={"partition": 1})]

    result, _ = checked(running(app()), app(LEADER, clique("w", 2, image="m:2"), groups=groups))

    assert result.notes[-1].startswith("web would stay until the other components are updated")


def test_a_new_startup_order_restarts_nothing():
    def ordered(*parents):
        return app(clique("web", startsAfter=parents), LEADER, WORKER, cliqueStartupType=EXPLICIT)

    result, _ = checked(running(ordered("l")), ordered("w"))

    assert (result.moves, result.notes) == ([], [])


@pytest.mark.parametrize("strategy", ["RollingRecreate", {"paused": True}], ids=str)
@pytest.mark.parametrize("tag", ["1", "2", "3"])
def test_an_edit_in_the_middle_of_a_surge(tag, strategy):
    sim = running(serving(replicas=2))
    sim.starts = lambda pod: False
    sim.apply(serving("2", "2", replicas=2)).settle()

    result, _ = checked(sim, serving(tag, tag, replicas=2, strategy=strategy))

    assert ((1, "delete", "0-web-3 0-g-3-l-0 0-g-3-w-0") in steps(result)) == (tag != "2")


@pytest.mark.parametrize("goes_on", [True, False])
@pytest.mark.parametrize("edit", ["rename a clique", "split a group", "add a member"])
def test_an_edit_in_the_middle_of_a_role_edit(edit, goes_on):
    cliques, groups, _ = EDITS[edit]
    sim, edited = running(app(replicas=2)), app(*cliques, groups=groups, replicas=2)
    sim.starts = lambda pod: False
    sim.apply(edited).settle()

    result, _ = checked(sim, edited if goes_on else app(replicas=2))

    assert any(name.startswith("app-1") for m in result.moves for name in m.hostnames) == goes_on


PACES = [
    None,
    NO_DIP,
    {"maxSurge": 1},
    {"maxSurge": "50%", "maxUnavailable": 0},
    {"maxUnavailable": "50%"},
    {"partition": 1},
    NO_DIP | {"partition": 2},
]


@pytest.mark.parametrize("seed", range(8 * int(os.environ.get("GROVE_FUZZ_EFFORT", "1"))))
def test_any_two_edits_in_a_row_do_what_was_predicted(seed):
    chance = random.Random(seed)
    shape = {"sizes": [chance.randint(1, 4) for _ in "ab"], "replicas": chance.randint(1, 2)}
    sim = running(serving(**shape))

    for tag in "23":
        strategy, paces = {"type": chance.choice(["RollingRecreate", "Coherent"])}, PACES
        if chance.random() < 0.3:
            strategy, paces = {"type": "Coherent", "updateScope": "AllComponents"}, PACES[:5]
        tags = chance.choice([(tag, "1"), ("1", tag), (tag, tag)])
        edit = serving(*tags, paces=chance.choices(paces, k=2), strategy=strategy, **shape)
        if chance.random() < 0.3:
            edit["spec"]["template"]["cliques"].append(clique(f"added{tag}"))
        checked(sim, edit)


def test_a_set_replica_that_has_the_newest_layout_is_updated_before_one_that_is_behind():
    def edited(tag, partition, *added):
        strategy = {"type": "RollingRecreate", "partition": partition}
        return pcs(clique("web", image=f"m:{tag}"), *added, replicas=2, strategy=strategy)

    sim = running(edited("1", 1))
    sim.apply(edited("1", 1, clique("cache"))).settle()

    result, outcome = checked(sim, edited("2", 0, clique("cache")))

    assert result.hostnames(Action.RESTART) == list(outcome.deleted)
    assert list(outcome.deleted) == ["app-1-web-0", "app-0-web-0"]


@pytest.mark.parametrize("has_room", [True, False])
@pytest.mark.parametrize(("build", "new"), [(instances, "0-g-2-l-0 0-g-2-w-0"), (pods, "0-g-2")])
def test_a_substitute_is_not_taken_for_an_extra_unit_of_the_update(build, new, has_room):
    site = Site(build(1, 0, pace=NO_DIP))
    (site if has_room else site.leave_free()).taint(site.node(0)).wait(1)
    assert list(site.units()) == [0, 1]

    same = predicted(site.sim, build(1, 0, pace=NO_DIP))
    edit = predicted(site.sim, build(1, 0, "2", pace=NO_DIP))

    assert (same.moves, same.demand.extra_devices, same.notes) == ([], {}, [])
    assert steps(edit) == [(1, "create", new), (2, "delete", new.replace("g-2", "g-0"))]
    assert "Units of g are moving off their nodes, so hostnames may differ." in edit.notes
