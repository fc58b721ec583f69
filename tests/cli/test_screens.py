"""What the commands draw."""

import io
import json
import re
import sys

import pytest

from grove.api import kinds
from grove.api.core import Node
from grove.api.topology import BindingSpec
from grove.cli import explain
from grove.cli.flags import move_leading_flags
from grove.cli.screens import changes, lines, tree
from grove.cli.screens.lines import BAD, Span, Terminal
from grove.insight.causes.cause import Advice, Cause, Why
from grove.insight.history import FieldChange
from grove.insight.outline import outline
from grove.insight.topology import addresses, gpu_usage
from grove.runtime.codec import Codec, encode
from grove.sandbox import nodes
from tests.support.datacenter import Datacenter
from tests.support.manifests import binding, clique, gpus, group, pack, pcs
from tests.support.simulation import Simulation

HOSTILE = "é[red]\x1b]0;title\x07\x9b2J\u202e\n:smile:"
NODES = [Codec(Node).object(encode(nodes.node(number))) for number in range(16)]
ADDRESSES = addresses(NODES, {"any": BindingSpec.model_validate(binding()["spec"])})


def text_of(drawn):
    return ["".join(span.text for span in line).rstrip() for line in drawn]


def words(drawn):
    return [" ".join(line.split()) for line in text_of(drawn)]


def picture(sim, width=None, rows=None):
    return tree.draw([(sim.pcs, outline(sim.snapshot(), ADDRESSES))], width, rows)


@pytest.fixture(scope="module")
def placed():
    site = Datacenter(taken={"rack3-node3": 3})
    instances = group("instance", "worker", replicas=2) | pack("rack")
    tenant = site.add(pcs(clique("worker", 2, podSpec=gpus(8)), groups=[instances]))
    site.settle()
    return tenant


def test_a_tree_has_every_level_with_its_revision_scheduler_node_and_domain(placed):
    first, second = (pod.metadata.name for pod in placed.pods("app-0-instance-0").values())

    assert words(picture(placed))[:8] == [
        "PodCliqueSet demo/app Available 4/4 pods rev 1 1/1 replica",
        "└ replica 0 Available 4/4 pods",
        "├ gang app-0 Running 2/2 pods default-scheduler zone1/rack3",
        "│ └ group app-0-instance[0] Available 2/2 pods zone1/rack3",
        "│ └ clique app-0-instance-0-worker Available 2/2 pods",
        f"│ ├ pod {first} Ready rev 1 rack3-node0 zone1/rack3",
        f"│ └ pod {second} Ready rev 1 rack3-node1 zone1/rack3",
        "└ scaled gang app-0-instance-0 Running 2/2 pods default-scheduler zone1/rack2",
    ]


@pytest.mark.parametrize("width", [60, 80, 160])
def test_a_narrow_terminal_loses_no_word_and_no_line_overflows(placed, width):
    def said(drawn):
        return [word for line in words(drawn) for word in line.split() if word not in "│├└"]

    drawn = picture(placed, width)

    assert said(drawn) == said(picture(placed))
    assert max(map(len, text_of(drawn))) <= width


def test_a_large_set_folds_what_is_well_and_keeps_what_is_not():
    sim = Simulation(pcs(clique("w", 20, minAvailable=1), replicas=10)).settle()
    broken = sim.crash("app-7-w-13").settle().pods()["app-7-w-13"].metadata.name

    for rows in (60, 23, 12):
        drawn = words(picture(sim, 80, rows))
        assert len(drawn) <= rows
        assert any(f"pod {broken} NotReady" in line for line in drawn)
    assert drawn[-1] == "└ … 7 more replicas, 140/140 pods ready"
    assert sum("├ pod " in line or "└ pod " in line for line in words(picture(sim))) == 200


@pytest.mark.parametrize("width", [None, 40, 80])
def test_no_width_shows_a_replica_whose_gangs_would_not_be_read(width):
    sim = Simulation(pcs(clique("w"), replicas=21)).settle().crash("app-19-w-0").settle()
    sets = [(sim.pcs, outline(sim.snapshot(), ADDRESSES))]

    for rows in range(1, 100, 3):
        text = "\n".join(words(tree.draw(sets, width, rows)))
        drawn = set(map(int, re.findall(r"[├└] replica (\d+)", text)))
        assert drawn <= tree.replicas_in_view(sets, rows)
    assert tree.replicas_in_view(sets, 60) == {*range(16), 19}


def test_readiness_comes_from_the_pods_even_if_no_operator_has_counted_them():
    sim = Simulation(pcs(clique("w"), groups=[group("g", "w", replicas=2)])).settle()

    assert outline(sim.crash("app-0-g-0-w-0").snapshot(), {}).state == "Available"
    assert outline(sim.lose("app-0-g-1-w-0").snapshot(), {}).state == "Unavailable"


def test_what_is_missing_at_zero_or_left_over_has_a_row():
    sim = Simulation(pcs(clique("w"), groups=[group("g", "w")], replicas=2))
    assert words(picture(sim))[1:3] == [
        "│ Unobserved: no operator has seen this spec yet",
        "├ replica 0 NotCreated 0/0 pods",
    ]

    sim.settle().scale(kinds.GROUP, "app-0-g", 0).settle(without="node")

    assert "group app-0-g ScaledToZero" in "\n".join(words(picture(sim)))
    assert any("pod app-0-g-0-w-" in line and "Terminating" in line for line in words(picture(sim)))


def test_the_floor_shows_whose_gpus_are_where_and_folds_what_the_sets_do_not_use(placed):
    own = list(placed.pods("app-0-instance-0").values())
    others = list(placed.pods("app-0-instance-1").values())
    cluster = gpu_usage(NODES, ADDRESSES, own, others)

    whole, folded = (words(tree.draw_topology(cluster, "demo", 80, rows)) for rows in (None, 21))

    assert whole[0] == "cluster █▒······ 32/128"
    assert {"│ ├ rack2-node0 ▒▒▒▒▒▒▒▒ 8/8", "├ rack3-node1 ████████ 8/8 app-0"} <= set(whole)
    assert "├ rack3-node1 ████████ 8/8 app-0" in folded
    assert "└ … 2 more nodes ········ 0/16" in folded


def test_a_bar_shows_even_the_smallest_share():
    parts = [(1, Span("a")), (0, Span("b")), (500, Span("c"))]

    assert text_of([lines.bar(parts, 1000, 8)]) == ["accc····"]


def test_an_explanation_leads_with_the_root_and_aims_its_commands_at_the_same_cluster():
    look = Advice("Look:", ("kubectl", "logs", "a b"))
    causes = [
        Cause(Why.CRASH_LOOP, "It crashes", [look], noun="pod", more=2),
        Cause(Why.WAITING_FOR_PARENTS, "They wait.", [look]),
    ]

    assert text_of(explain.draw(causes, "", ["-n", "prod", "--context", "eu"], 80)) == [
        "It crashes. The same goes for 2 more pods.",
        "",
        "What to do:",
        "  Look:",
        "    kubectl logs 'a b' -n prod --context eu",
        "",
        "Also:",
        "- They wait.",
    ]


def test_changes_are_told_once_for_all_cliques_and_text_is_never_mistaken_for_a_number():
    path = "spec.template.cliques[{}].spec.podSpec.containers[main].{}".format
    found = [
        *(FieldChange(path(name, "image"), "m:1", "m:2") for name in "ab"),
        FieldChange(path("a", "args"), ["--x", "--y=1"], ["--x", "--y=2"]),
        FieldChange("spec.replicas", 1, "1"),
    ]

    assert words(changes.draw(found, 80)) == [
        *("cliques a, b: containers[main].image", "- m:1", "+ m:2"),
        *("clique a: containers[main].args", "- --y=1", "+ --y=2"),
        *("spec.replicas", "- 1", '+ "1"'),
    ]
    assert changes.summarize(found) == "image m:2 (a, b); args (a); spec.replicas"


class Output(io.TextIOWrapper):
    def __init__(self, *, tty):
        super().__init__(io.BytesIO(), "utf-8")
        self.isatty = lambda: tty

    def text(self):
        self.flush()
        return self.buffer.getvalue().decode()


@pytest.fixture
def output(monkeypatch):
    def redirect(*, tty, **variables):
        for name in ("NO_COLOR", "FORCE_COLOR", "TTY_COMPATIBLE"):
            monkeypatch.delenv(name, raising=False)
        for name, value in ({"TERM": "xterm"} | variables).items():
            monkeypatch.setenv(name, value)
        monkeypatch.setattr(sys, "stdout", stream := Output(tty=tty))
        return stream

    return redirect


@pytest.mark.parametrize(
    ("setting", "expected"),
    [
        ({"tty": True}, "\x1b[31m└ é[red] ]0;title  2J  :smile:\x1b[0m\n"),
        ({"tty": True, "NO_COLOR": "1"}, "└ é[red] ]0;title  2J  :smile:\n"),
        ({"tty": False}, "└ é[red] ]0;title  2J  :smile:\n"),
    ],
)
def test_text_from_the_cluster_is_neither_markup_nor_an_escape(output, setting, expected):
    stream = output(**setting)

    Terminal().show([[Span(f"└ {HOSTILE}", BAD)]])

    assert stream.text() == expected


def test_json_keeps_that_text_whole_and_harmless(output):
    stream = output(tty=True)

    Terminal().json({"message": f"{HOSTILE}\x7f🙂"}, one_line=True)

    assert json.loads(stream.text()) == {"version": 1, "message": f"{HOSTILE}\x7f🙂"}
    assert stream.text().removesuffix("\n").isprintable()


@pytest.mark.parametrize(
    ("typed", "meant"),
    [
        ("-n a status llm", "status -n a llm"),
        ("--context=c -A rollout history llm", "rollout history --context=c -A llm"),
        ("status -n a", "status -n a"),
        ("--help", "--help"),
    ],
)
def test_the_flags_that_choose_a_cluster_may_come_first(typed, meant):
    assert move_leading_flags(typed.split()) == meant.split()
