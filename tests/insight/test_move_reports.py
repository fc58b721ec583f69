"""What status, explain, rollout status and rollout restart say of moves and drains."""

import pytest

from grove.api import kinds, labels
from grove.cli import CommandError
from grove.cli.rollout_restart import units_to_move
from grove.cli.screens import tree
from grove.insight.causes import Selection, explain
from grove.insight.causes.cause import Evidence, Why
from grove.insight.outline import outline
from grove.insight.progress import RolloutState, unreconciled
from grove.plan.core.writes import annotating
from tests.insight.test_update_reports import causes, has_row, rows, said
from tests.reconcile.test_surge import NO_DIP
from tests.support.maintenance import KARPENTER, Site, instances
from tests.support.manifests import budget, clique, group, pcs
from tests.support.simulation import Simulation

LEADER, WEB = "app-0-g-0-leader-0", "app-0-web-0"
SIGNAL = {"spec": {"taints": [KARPENTER]}}


def app(most=0, size=1, tag="1", pace=None, **fields):
    members = clique("leader"), clique("worker", image=f"m:{tag}")
    groups = [group("g", "leader", "worker", replicas=size, rollingUpdate=pace, **budget(most))]
    return pcs(clique("web") | budget(most), *members, groups=groups, **fields)


def slow(manifest):
    """New pods do not become ready."""
    sim = Simulation(manifest).settle()
    sim.starts = lambda pod: False
    return sim


def full(manifest):
    """New pods find no node."""
    sim = Simulation(manifest).settle()
    sim.fits = lambda pod: False
    return sim


def drained(sim):
    assert sim.drain("node")
    return sim.settle()


def name_of(sim, hostname):
    return sim.pods()[hostname].metadata.name


def cause_of(sim, why, selection=None):
    found = explain(sim.snapshot(), Evidence(), sim.now, selection)
    return next(cause for cause in found if cause.why is why)


def marked_in_json(sim):
    def walk(entry):
        if entry["moving"] or entry["substitute"] or entry["extra"]:
            yield entry["kind"], entry["index"], entry["moving"], entry["substitute"]
        for child in entry["children"]:
            yield from walk(child)

    root = tree.as_json(sim.pcs, outline(sim.snapshot(), {}))
    return root["move"], list(walk(root))


@pytest.mark.parametrize(
    ("cause", "begin"),
    [
        ("eviction", drained),
        ("node_signal", lambda sim: sim.patch(kinds.NODE, "node", SIGNAL).settle()),
        ("request", lambda sim: sim.ask_to_move(LEADER, WEB).settle()),
    ],
)
def test_status_shows_which_units_move_and_why_and_their_substitutes(cause, begin):
    sim = slow(app())
    assert marked_in_json(sim) == (None, [])

    begin(sim)

    moving = f"(moving: {cause.replace('_', ' ')})"
    assert has_row(sim, "PodCliqueSet demo/app Available 3/3 pods")
    assert has_row(sim, f"group app-0-g[0] {moving} Available")
    assert has_row(sim, f"pod {name_of(sim, WEB)} {moving} Ready")
    assert has_row(sim, "group app-0-g[1] (substitute) Unavailable")
    assert has_row(sim, f"pod {name_of(sim, 'app-0-web-1')} (substitute) Starting")
    assert "Moving (SubstituteStarting): " in rows(sim)[1]
    move, marked = marked_in_json(sim)
    assert move["reason"] == "SubstituteStarting"
    assert marked == [
        ("Pod", 0, cause, False),
        ("Pod", 1, None, True),
        ("PodCliqueScalingGroup", 0, cause, False),
        ("PodGang", None, None, True),
        ("PodCliqueScalingGroup", 1, None, True),
    ]
    assert list(causes(sim)) == [Why.STARTING, Why.MOVING]
    assert causes(sim)[Why.MOVING].startswith("A drain waits") == (cause == "eviction")
    assert unreconciled(sim.snapshot()) is None


def test_a_substitute_is_told_from_the_extra_unit_of_an_update():
    sim = slow(app(size=2, pace=NO_DIP)).apply(app(size=2, tag="2", pace=NO_DIP)).settle()

    drained(sim)

    assert has_row(sim, "group app-0-g[2] (extra)")
    assert has_row(sim, "group app-0-g[3] (substitute)")
    assert has_row(sim, "group app-0-g[1] (moving: eviction)")  # It waits for its turn.


def test_explain_says_what_a_blocked_drain_waits_for_and_room_cures_it():
    sim = drained(full(app()))

    cause = cause_of(sim, Why.MOVE_LACKS_ROOM, Selection(["app-0-g-0-worker"]))

    assert cause.sentence.startswith("A drain waits: replica 0 of app-0-g is moving")
    assert "its substitute, replica 1, waits for room" in cause.sentence
    assert cause.advice[0].text.startswith("Make room for the substitute")
    sim.fits = lambda pod: True
    assert (sim.settle().drain("node"), causes(sim)) == ({}, {})


def test_the_budget_that_explain_names_lets_a_blocked_drain_go_on():
    sim = drained(full(app()))
    assert "Only 100% gives up the last unit" in cause_of(sim, Why.MOVE_LACKS_ROOM).advice[2].text

    assert sim.apply(app(1)).settle().drain("node")
    assert not sim.apply(app("100%")).settle().drain("node")


def test_the_command_that_explain_names_calls_a_drain_off():
    sim = drained(full(app()))
    assert cause_of(sim, Why.MOVE_LACKS_ROOM).advice[-1].command == ("kubectl", "uncordon", "node")

    sim.cordon("node", on=False).settle().wait(120).settle()

    assert (causes(sim), marked_in_json(sim)) == ({}, (None, []))


def test_the_command_that_explain_names_calls_a_request_off():
    sim = full(app(None)).ask_to_move(LEADER).settle()
    command = cause_of(sim, Why.MOVE_LACKS_ROOM).advice[-1].command
    assert command == ("kubectl", "annotate", "pcs/app", "grove.io/move-")

    sim.patch(kinds.SET, "app", annotating({labels.MOVE: None})).settle()

    assert (causes(sim), marked_in_json(sim)) == ({}, (None, []))


def test_explain_puts_the_failure_of_a_substitute_first():
    sim = drained(slow(app()))

    sim.crash("app-0-g-1-worker-0").settle()

    assert next(iter(causes(sim))) is Why.CRASH_LOOP
    assert "its substitute, replica 1, fails" in causes(sim)[Why.SUBSTITUTE_FAILING]


def test_explain_names_a_repair_that_a_move_waits_for():
    sim = full(app(size=2)).lose("app-0-g-1-worker-0").settle()

    sim.ask_to_move(LEADER).settle()

    assert "Replica 0 of app-0-g is moving" in causes(sim)[Why.MOVE_WAITS_FOR_REPAIR]


def test_explain_names_a_drain_that_an_update_waits_for():
    sim = drained(full(app(pace=NO_DIP))).apply(app(tag="2", pace=NO_DIP)).settle()

    assert "adds no extra replica to g while a drain" in causes(sim)[Why.UPDATE_WAITS_FOR_DRAIN]
    assert Why.UPDATE_WAITS_FOR_REPAIR not in causes(sim)


@pytest.mark.parametrize("strategy", [None, "OnDelete", {"paused": True}], ids=str)
@pytest.mark.parametrize("hostname", [LEADER, WEB])
def test_rollout_status_waits_for_a_move_that_was_asked_for(hostname, strategy):
    sim = Simulation(app(None, strategy=strategy)).settle()
    before = sim.uids()
    gone = [name for name in before if ("-g-" in name) == ("-g-" in hostname)]

    sim.ask_to_move(hostname)

    assert said(sim)[1].endswith(f"{name_of(sim, hostname)} has yet to move")
    while sim.round():
        assert said(sim)[0] is RolloutState.PROGRESSING or sim.replaced_since(before) == gone
    assert (said(sim)[0], sim.replaced_since(before)) == (RolloutState.COMPLETE, gone)


def without_room_for_a_gang():
    site = Site(instances(1, 0)).leave_free()
    assert site.sim.drain(site.node(0))
    return site.sim.settle()


@pytest.mark.parametrize("blocked", [lambda: drained(full(app())), without_room_for_a_gang])
def test_rollout_status_does_not_wait_for_a_drain(blocked):
    assert said(blocked())[0] is RolloutState.COMPLETE


def test_status_says_once_what_a_substitute_lacks():
    note = rows(without_room_for_a_gang())[1]

    assert note.startswith("Moving (WaitingForRoom): replica 0 of app-0-g is moving")
    assert note.count("it needs 16 nvidia.com/gpu") == 1


def test_restart_takes_an_instance_by_its_name_or_a_pods_and_leaves_components_alone():
    sim = Simulation(app(size=2)).settle()
    web, rank = name_of(sim, WEB), name_of(sim, "app-0-g-1-worker-0")

    units = units_to_move(["app-0-g[1]", web, rank], sim.snapshot())

    assert [unit.name for unit in units] == ["app-0-g[1]", web]
    assert units_to_move(["g", "web"], sim.snapshot()) == units_to_move([], sim.snapshot()) == []


@pytest.mark.parametrize(
    ("named", "complaint"),
    [
        (["app-0-g[7]"], r"no instance or pod 'app-0-g\[7]'; it can move app-0-g\[0], app-0-g\[1]"),
        (["app-0-g-0"], "no instance or pod 'app-0-g-0'"),  # The gang of instance 1.
        (["wokrer"], "no clique or group 'wokrer'; did you mean 'worker'"),
        (["web", "app-0-g[0]"], "not both"),
        (["app-0-g[1]"], "has no node to leave"),
        (["app-0-g[2]"], "is an extra unit"),
    ],
)
def test_restart_refuses_what_it_cannot_move(named, complaint):
    sim = full(app()).scale(kinds.GROUP, "app-0-g", 2).settle().ask_to_move(LEADER).settle()

    with pytest.raises(CommandError, match=complaint):
        units_to_move(named, sim.snapshot())
