"""What status, explain, rollout status and undo say of surge, partitions and role edits."""

import pytest

from grove.api import kinds
from grove.cli.rollout import _headline
from grove.cli.rollout_edits import restart
from grove.cli.screens import tree
from grove.insight import history
from grove.insight.causes import explain
from grove.insight.causes.cause import Evidence, Why
from grove.insight.outline import outline
from grove.insight.progress import RolloutState, progress_of, unreconciled
from tests.insight import test_capacity as on_nodes
from tests.insight.test_forecast_edits import running, serving
from tests.insight.test_rollouts import undo
from tests.reconcile.test_role_edits import EDITS, LEADER, WORKER, app, assert_as_if_new, g
from tests.reconcile.test_routing_revisions import manifest as disaggregated
from tests.reconcile.test_surge import NO_DIP
from tests.support.manifests import EXPLICIT, IN_ORDER, clique, group, pcs

RENAMED = clique("api"), LEADER, WORKER


def said(sim):
    progress = progress_of(sim.snapshot())
    return progress.state, f"{_headline(progress)}; {progress.message}"


def causes(sim):
    return {cause.why: cause.sentence for cause in explain(sim.snapshot(), Evidence(), sim.now)}


def rows(sim):
    drawn = tree.draw([(sim.pcs, outline(sim.snapshot(), {}))], None, None)
    return [" ".join("".join(span.text for span in line).strip("│├└─ ").split()) for line in drawn]


def has_row(sim, opening):
    return any(row.startswith(opening) for row in rows(sim))


def begun(first, edit):
    """New pods do not become ready."""
    sim = running(first)
    sim.starts = lambda pod: False
    return sim.apply(edit).settle()


def five(tag, pace=None, **fields):
    instances = group("g", "w", replicas=5, rollingUpdate=pace)
    return pcs(clique("w", 2, image=f"m:{tag}"), groups=[instances], **fields)


def test_a_set_partition_that_was_meant_for_instances_is_pointed_out():
    held = {"strategy": {"partition": 4}}
    sim = running(five("1", **held))
    assert said(sim)[1] == "Revision 1 is rolled out: 10 of 10 pods updated and ready; "

    state, words = said(sim.apply(five("2", **held)).settle())

    assert state is RolloutState.COMPLETE
    assert words.startswith("Revision 2 has updated nothing: 10 pods held back; ")
    assert "is 4 while the set has 1; for a canary within a set replica, use rollingUpdate" in words


@pytest.mark.parametrize("pace", [{}, NO_DIP], ids=str)
def test_a_rollout_ends_at_a_canary_and_says_what_is_held_back(pace):
    sim = running(five("1")).apply(five("2", pace | {"partition": 4})).settle()
    kept = "rollingUpdate.partition keeps 4 of 5 replicas of g on an earlier revision"

    assert said(sim) == (
        RolloutState.COMPLETE,
        "Revision 2 is rolled out up to the partition: 2 of 2 pods updated and ready, "
        f"8 pods held back; {kept}",
    )
    assert causes(sim) == {Why.OUTDATED_PODS: f"The update to revision 2 ends at a canary: {kept}"}
    assert "g keeps 4 of its units" in restart([], sim.snapshot(), {}).warnings[0]


def test_both_partitions_are_counted():
    paces = {"partition": 1}, None
    edit = serving("2", paces=paces, replicas=2, strategy={"partition": 1})

    progress = progress_of(running(serving(replicas=2)).apply(edit).settle().snapshot())

    assert (progress.state, progress.desired, progress.held) == (RolloutState.COMPLETE, 8, 4)
    assert (
        "holds back 1 of 2 set replicas; rollingUpdate.partition keeps 1 of 3" in progress.message
    )


def test_extra_units_are_shown_as_such_and_not_counted():
    sim = begun(serving(), serving("2", "2"))

    assert progress_of(sim.snapshot())[3:6] == (9, 3, 3)  # The leaders have not changed.
    assert unreconciled(sim.snapshot()) is None
    assert has_row(sim, "PodCliqueSet demo/app Available 9/9 pods")
    assert has_row(sim, "clique app-0-web Available 3/3 pods")
    assert has_row(sim, f"pod {sim.pods()['app-0-web-3'].metadata.name} (extra) Starting")
    assert has_row(sim, "scaled gang app-0-g-2 (extra)")
    assert has_row(sim, "group app-0-g[3] (extra) Unavailable 0/2 pods")


@pytest.mark.parametrize(
    ("first", "edit"),
    [
        (serving(sizes=(2, 2)), serving("2", "2", sizes=(2, 2))),
        (app(replicas=2), app(*RENAMED, replicas=2)),
        (app(replicas=2), app(LEADER, WORKER, replicas=2, strategy="OnDelete")),
        (app(replicas=2), app(groups=[g(minAvailable=2)], replicas=2)),
        (app(), app(groups=[g(name="h")])),
    ],
    ids=["surge", "rename a clique", "remove under OnDelete", "minimum", "rename a group"],
)
def test_a_rollout_neither_fails_nor_is_complete_before_the_end(first, edit):
    def objects():
        specs = {o.metadata.name: o.spec for k in (kinds.GROUP, kinds.CLIQUE) for o in sim.all(k)}
        return specs, sim.uids()

    sim, when_complete = running(first).apply(edit), []
    while sim.round():
        assert said(sim)[0] is not RolloutState.FAILED
        when_complete += [objects()] if said(sim)[0] is RolloutState.COMPLETE else []

    assert said(sim)[0] is RolloutState.COMPLETE
    assert all(found == objects() for found in when_complete)


def test_a_retiring_clique_and_a_replica_that_waits_its_turn_are_shown():
    sim = begun(app(replicas=2), app(*RENAMED, replicas=2))

    assert has_row(sim, "clique app-0-web (retiring) Available 2/2 pods")
    assert has_row(sim, "replica 1 (earlier layout) Available 11/11 pods")
    assert has_row(sim, "replica 0 Unavailable")
    assert sim.pcs.status.available_replicas == 1
    waits = causes(sim)[Why.UPDATE_WAITS_FOR_COMPONENTS]
    assert waits.endswith("removes web only once what it has added is available: api")


def test_instances_with_their_earlier_members_count_as_available():
    cliques, groups, _ = EDITS["add a member"]

    sim = begun(app(), app(*cliques, groups=groups))

    assert has_row(sim, "replica 0 Available")
    assert [entry.pods for entry in history.history_entries(sim.snapshot())] == [6, 6]


@pytest.mark.parametrize(
    ("strategy", "why", "state"),
    [
        ({"paused": True}, Why.ROLLOUT_PAUSED, RolloutState.PAUSED),
        ({"partition": 1}, Why.OUTDATED_PODS, RolloutState.COMPLETE),
    ],
)
def test_a_layout_that_is_held_back_is_told_although_no_pod_is_outdated(strategy, why, state):
    sim = running(app()).apply(app(groups=[g(minAvailable=2)], strategy=strategy)).settle()

    assert list(causes(sim)) == [why]
    assert "1 set replica still on the layout of an earlier one" in causes(sim)[why]
    assert said(sim)[0] is state
    assert "has updated nothing" in said(sim)[1] or state is RolloutState.PAUSED


def test_explain_says_what_an_extra_instance_lacks_and_what_would_help():
    site, sim = on_nodes.running(on_nodes.engine(), 3)
    assert not on_nodes.completes(site, sim, on_nodes.engine("2"))

    *_, waiting = explain(sim.snapshot(), Evidence(), sim.now)

    assert list(causes(sim)) == [Why.NO_CAPACITY, Why.UPDATE_LACKS_ROOM]
    assert "waits for room for an extra replica of g, and takes nothing down" in waiting.sentence
    assert "needs 16 nvidia.com/gpu for 2 pods in the cluster, which has 8" in waiting.sentence
    assert "more room, or with a rollingUpdate.maxUnavailable above 0" in waiting.advice[0].text


def test_explain_names_a_repair_that_extra_units_give_way_to():
    sim = running(serving())
    sim.fits = lambda pod: False
    sim.lose("app-0-web-1").settle().apply(serving(worker="2")).settle()

    assert "adds no extra replica to g while a repair" in causes(sim)[Why.UPDATE_WAITS_FOR_REPAIR]


def test_explain_names_the_role_that_the_others_wait_for():
    sim = running(disaggregated(paces=[NO_DIP] * 3))
    sim.starts = lambda pod: "decode" not in pod.spec.hostname

    sim.apply(disaggregated("2", paces=[NO_DIP] * 3)).settle()

    waits = causes(sim)[Why.UPDATE_WAITS_FOR_COMPONENTS]
    assert "keeps router, prefill waiting until the new pods of decode are available" in waits


def test_an_extra_pod_that_fails_stalls_the_update():
    sim = running(serving()).apply(serving("broken")).settle()

    assert causes(sim)[Why.ROLLOUT_STALLED].endswith("the new pods of web do not come up")


@pytest.mark.parametrize("edit", EDITS)
def test_undo_reverts_a_role_edit(edit):
    cliques, groups, _ = EDITS[edit]
    sim = running(app()).apply(app(*cliques, groups=groups)).settle()

    assert_as_if_new(undo(sim).settle(), app())


@pytest.mark.parametrize("startup", [EXPLICIT, IN_ORDER])
def test_undo_reverts_the_startup_order(startup):
    def ordered(first, second):
        after = {"startsAfter": [first]} if startup == EXPLICIT else {}
        return pcs(clique(first), clique(second, **after), cliqueStartupType=startup)

    sim = running(ordered("a", "b")).apply(ordered("b", "a")).settle()
    before = sim.uids()

    undo(sim).settle()

    assert [c.spec.starts_after for c in sim.all(kinds.CLIQUE)] == [[], ["app-0-a"]]
    assert sim.uids() == before


def test_undo_brings_back_the_size_that_an_earlier_minimum_needs():
    first = app(groups=[g(minAvailable=3)])
    sim = running(first).apply(app(groups=[g(replicas=1, minAvailable=1)])).settle()

    assert_as_if_new(undo(sim).settle(), first)


def test_undo_under_all_components_finds_the_revision_before():
    sim = running(disaggregated()).apply(disaggregated("2")).settle()

    assert set(undo(sim).settle().tags("app-0-decode")) == {"1"}
    assert history.previous(undo(sim).snapshot()).revision == 3
