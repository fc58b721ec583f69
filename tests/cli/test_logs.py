"""`grove logs`, against the real reconciles in memory and a model of the kubelet's logs."""

import asyncio
import json
import os
import pty
import signal
import time
from contextlib import AsyncExitStack

import pytest

from grove.api import kinds
from grove.cli.logs import reader
from grove.cli.logs.command import log_request
from grove.cli.logs.once import Reading
from grove.cli.logs.output import Output
from grove.cli.logs.sources import sources_in
from grove.runtime.client import Client
from grove.runtime.credentials import Credentials
from tests.support.commands import grove, started
from tests.support.log_server import LogServer
from tests.support.manifests import clique, group, instances, pcs, pod_spec
from tests.support.simulation import Simulation
from tests.support.waiting import eventually

LEADER, WORKER, WEB = "app-0-g-0-l-0", "app-0-g-0-w-0", "app-0-web-0"
RANK_0, RANK_1 = "app-0-g[0] rank 0", "app-0-g[0] rank 1"
NO_DIP = {"maxSurge": 1, "maxUnavailable": 0}
NODE_IS_DOWN = 500, 'Get "https://10.0.0.9:10250/containerLogs/a/b": dial tcp: no route to host'


def app(count=1, tag="1", pace=None):
    web = clique("web", image=f"m:{tag}", pace=pace)
    fields = {"rollingUpdate": pace} if pace else {}
    return instances(count, workers=1, tag=tag, others=[web], group_fields=fields)


@pytest.fixture
async def serve(tmp_path):
    async with AsyncExitStack() as stack:

        async def start(manifest=None, *, running=True):
            server = LogServer(Simulation(manifest or app()).settle())
            await stack.enter_async_context(server.serving(tmp_path))
            return server.start() if running else server

        yield start


def logs(server, *arguments):
    return grove("logs", f"--kubeconfig={server.kubeconfig}", *arguments)


def following(server, *arguments, **options):
    return started("logs", "-f", f"--kubeconfig={server.kubeconfig}", *arguments, **options)


def marked(output):
    pairs = (line.split(" | ", 1) for line in output.split("\n")[:-1])
    return [(mark.rstrip(), text) for mark, text in pairs]


def texts(output):
    return [text for _, text in marked(output)]


async def prints(command, *expected):
    def check():
        assert texts(command.stdout) == list(expected), command.stderr

    await eventually(check, timeout=20)


async def says(command, notice):
    def check():
        assert notice in command.stderr

    await eventually(check, timeout=20)


async def test_the_lines_of_all_ranks_are_marked_and_merged_by_time(serve):
    server = await serve()
    for age, hostname in zip(range(9, 0, -1), [WORKER, LEADER, WEB, WORKER], strict=False):
        server.log(hostname, f"[bold]{age}[/] :smile:", age=age)

    result = await logs(server, "app")

    assert result == (
        0,
        "app-0-g[0] rank 1 | [bold]9[/] :smile:\n"
        "app-0-g[0] rank 0 | [bold]8[/] :smile:\n"
        "app-0-web-0       | [bold]7[/] :smile:\n"
        "app-0-g[0] rank 1 | [bold]6[/] :smile:\n",
        "",
    )


async def test_each_form_of_a_name_selects_its_pods(serve):
    server = await serve(app(2))
    for hostname in (pods := server.sim.pods()):
        server.log(hostname, hostname)
    second = ["app-0-g-1-l-0", "app-0-g-1-w-0"]
    expected = {
        ("pcs/app",): list(pods),
        ("app-0-g",): [LEADER, WORKER, *second],
        ("app", "g"): [LEADER, WORKER, *second],
        ("app", "w"): [WORKER, second[1]],
        ("app", "web"): [WEB],
        ("app-0-g[1]",): second,
        ("app", "app-0-g[1]"): second,
        ("pg/app-0",): [LEADER, WORKER, WEB],
        ("app-0-g-0-w",): [WORKER],
        (WORKER,): [WORKER],
        (f"pod/{pods[WEB].metadata.name}",): [WEB],
    }

    results = await asyncio.gather(*(logs(server, *names) for names in expected))

    assert [sorted(texts(r.stdout)) for r in results] == list(map(sorted, expected.values()))


async def test_mistakes_get_one_line(serve):
    server = await serve()
    expected = {
        ("ap",): "there is no PodCliqueSet 'ap' in namespace 'demo'; did you mean 'app'?",
        ("app-0-g[3]",): "there is no instance app-0-g[3]; the group has app-0-g[0]",
        ("app", "wep"): "app has no clique or group 'wep'; did you mean 'web'?",
        ("app", "-c", "mian"): "app has no container 'mian'; did you mean 'main'?",
        ("app", "--since=1d"): "--since: '1d' is not a duration",
        ("app", "--since=-1s"): "--since must not be negative",
        ("app", "-f", "-p"): "give either --follow or --previous",
        ("app", "-f", "--max-log-requests=2"): "app has 3 logs, and at most 2 are followed at once",
    }

    results = await asyncio.gather(*(logs(server, *arguments) for arguments in expected))

    for result, complaint in zip(results, expected.values(), strict=True):
        assert result.complaint().startswith(f"grove: {complaint}")
    assert server.requests == []


async def test_since_tail_timestamps_and_json(serve):
    server = await serve()
    for age in (7200, 60, 30):
        server.log(WORKER, f"{age}", age=age)

    since, tail, stamped, as_json = await asyncio.gather(
        logs(server, "app", "--since=1h"),
        logs(server, "app", "--tail=1"),
        logs(server, "app", "--tail=1", "--timestamps"),
        logs(server, "app", "--tail=1", "-ojson"),
    )

    assert (texts(since.stdout), texts(tail.stdout)) == (["60", "30"], ["30"])
    entry = json.loads(as_json.stdout)
    assert texts(stamped.stdout) == [f"{entry.pop('time')} 30"]
    assert entry == {
        "version": 1,
        "pod": server.sim.pods()[WORKER].metadata.name,
        "hostname": WORKER,
        "container": "main",
        "instance": "app-0-g[0]",
        "rank": 1,
        "text": "30",
    }


async def test_containers_are_chosen_as_by_kubectl_or_by_name(serve):
    def named(*names):
        return [{"name": name, "image": "m:1"} for name in names]

    default = "kubectl.kubernetes.io/default-container"
    members = (
        clique("l", podSpec={"containers": named("proxy", "head")}, annotations={default: "head"}),
        clique("w", podSpec=pod_spec(initContainers=named("fetch")), annotations={default: "gone"}),
    )
    web = clique("web", startsAfter=["l"], annotations={default: "grove-initc"})
    order = {"cliqueStartupType": "CliqueStartupTypeExplicit"}
    server = await serve(pcs(*members, web, groups=[group("g", "l", "w")], **order))
    server.start(WORKER, container="fetch")
    for hostname, name in [(LEADER, "proxy"), (LEADER, "head"), (WORKER, "fetch")]:
        server.log(hostname, name, container=name)
    server.log(WORKER, "worker")
    server.log(WEB, "web")

    usual, one, two = await asyncio.gather(
        logs(server, "app"),
        logs(server, "app", "-c", "fetch"),
        logs(server, "app", "g", "-c", "head", "-c", "main"),
    )

    assert texts(usual.stdout) == ["head", "worker", "web"]
    assert usual.stderr.endswith("default container; -c also takes fetch, proxy\n")
    assert one == (0, f"{RANK_1} | fetch\n", f"grove: {WEB}, {RANK_0}: no container fetch\n")
    assert marked(two.stdout) == [(f"{RANK_0} head", "head"), (f"{RANK_1} main", "worker")]


async def test_a_container_that_has_not_started_says_what_it_waits_for(serve):
    spec = pod_spec(initContainers=[{"name": "fetch", "image": "m:1"}])
    server = await serve(pcs(clique("web", podSpec=spec)), running=False)
    server.start(WEB, container="fetch")

    result = await logs(server, "app")

    assert (result.code, result.stdout) == (1, "")
    assert result.stderr.splitlines()[1:] == [
        f"grove: {WEB}: no log yet: it waits for the init container fetch; see -c fetch",
        "grove: no container has started; see `grove explain`, or wait with -f",
    ]


async def test_a_container_that_ended_without_ever_starting_has_no_log(serve):
    server = await serve()
    unknown = {"terminated": {"exitCode": 137, "reason": "ContainerStatusUnknown"}}
    containers = [{"name": "main", "state": unknown}]
    status = {"phase": "Failed", "reason": "Evicted", "containerStatuses": containers}
    server.sim.patch(kinds.POD, server.sim.pods()[WEB].metadata.name, {"status": status})

    assert await logs(server, "app") == (
        0,
        "",
        f"grove: {WEB}: no log: its pod has ended (Evicted)\n",
    )


async def test_previous_shows_the_ranks_that_have_restarted(serve):
    server = await serve()
    none = await logs(server, "app", "-p")
    server.log(WORKER, "out of memory", end=b"")
    server.restart_unreported(WORKER)
    server.report(WORKER)
    server.log(WORKER, "again")

    result = await logs(server, "app", "g", "-p")

    assert (none.code, "there is no previous log" in none.stderr) == (1, True)
    assert (result.code, marked(result.stdout)) == (0, [(RANK_1, "out of memory")])
    assert result.stderr == f"grove: {RANK_0}: no previous log: the container has not restarted\n"


async def test_no_log_can_steer_a_terminal_and_only_a_terminal_gets_colour(serve):
    server = await serve()
    server.log(WEB, b"\x1b[31mred\x1b[2J\x1b]0;title\x07\tcaf\xe9 \xc2\x9b\xe2\x82\xac", "1%\r2%")
    plain = "red\\x1b]0;title\\x07\tcaf\\xe9 \\x9b€"

    async def on_a_terminal(**variables):
        ours, theirs = pty.openpty()
        env = {"TERM": "xterm", **variables}
        with os.fdopen(ours, "rb", 0) as screen, os.fdopen(theirs, "wb") as terminal:
            flags = f"--kubeconfig={server.kubeconfig}", WEB
            with started("logs", *flags, stdout=terminal, env=env) as command:
                assert await command.ended() == 0
            return screen.read(4096).decode().splitlines()[0]

    assert texts((await logs(server, WEB)).stdout) == [plain, "1%", "2%"]
    assert await on_a_terminal() == f"\x1b[36m{WEB} |\x1b[0m \x1b[31m{plain}\x1b[0m"
    assert await on_a_terminal(NO_COLOR="1") == f"{WEB} | {plain}"


async def test_a_log_that_cannot_be_read_fails_the_command_after_the_others(serve):
    server = await serve(app(2))
    server.refusals = dict.fromkeys([LEADER, WORKER], NODE_IS_DOWN)
    server.trailers[WEB] = b"unable to retrieve container logs for containerd://1"
    other = server.sim.pods()["app-0-g-1-l-0"], server.sim.pods()["app-0-g-1-w-0"]
    for pod in (*other, server.sim.pods()[WEB]):
        server.sim.patch(kinds.POD, pod.metadata.name, {"spec": {"nodeName": "healthy"}})
    server.log("app-0-g-1-l-0", "a", "b", "c")
    server.cuts["app-0-g-1-l-0"] = [(40, False), (65, True)]

    result = await logs(server, "app", "--max-log-requests=1")

    node = server.sim.pods()[LEADER].spec.node_name
    assert (result.code, texts(result.stdout), server.most_open) == (1, ["a", "b", "c"], 1)
    assert sorted(result.stderr.splitlines()) == [
        f"grove: {RANK_0}, {RANK_1}: cannot get logs from node {node}: dial tcp: no route to host",
        f"grove: {WEB}: unable to retrieve container logs for containerd://1",
        "grove: could not read 3 of 5 logs",
    ]


async def test_a_node_that_does_not_answer_is_given_up(serve, monkeypatch):
    server = await serve()
    server.hanging.add(WEB)
    monkeypatch.setattr(reader, "ANSWER_SECONDS", 0.1)
    (source,) = sources_in(server.sim.pods()[WEB], ())

    async with Client(Credentials(server.kubeconfig), "test") as client:
        log = reader.Reader(client, source, reader.Window(time.monotonic()), print)
        with pytest.raises(reader.Unreachable, match=r"no answer in 0\.1 s"):
            await log.follow(catch_up=False)


async def test_a_response_that_stalls_is_resumed_and_not_blamed_on_its_node(
    serve, monkeypatch, capsys
):
    server = await serve()
    server.log(WEB, "a", "b")
    server.cuts[WEB], server.stalling = [(40, False)], {WEB}
    monkeypatch.setattr(reader, "ANSWER_SECONDS", 1)
    pod, request = server.sim.pods()[WEB], log_request([], None, -1, 1)
    output = Output(timestamps=False, as_json=False)

    async with Client(Credentials(server.kubeconfig), "test") as client:
        reading = Reading(client, output, request, previous=False)
        await reading.run(dict.fromkeys(sources_in(pod, ()), pod))

    assert capsys.readouterr() == (f"{WEB} | a\n{WEB} | b\n", "")


async def test_a_container_and_a_component_are_completed(serve):
    server = await serve()

    async def offered(words):
        line = f"grove logs --kubeconfig {server.kubeconfig} {words} "
        env = {"COMP_WORDS": line, "COMP_CWORD": str(len(line.split()))}
        return (await grove(env=env | {"_GROVE_COMPLETE": "complete_bash"})).stdout.split()

    offers = await asyncio.gather(*map(offered, ["", "app", "app -c"]))

    assert offers == [["app"], ["g", "l", "w", "web"], ["main"]]


# With --follow.


async def test_earlier_lines_are_merged_and_a_response_that_is_cut_is_resumed(serve):
    server = await serve()
    server.log(WORKER, "left out", age=5)
    server.log(WORKER, "first", age=4)
    server.log(LEADER, "second", age=3)
    with following(server, "app-0-g[0]", "--tail=1") as command:
        await prints(command, "first", "second")

        server.cuts[LEADER] = [(100, False), (10, False), (140, True), (0, True)]
        server.log(LEADER, *["same"] * 6, "last")

        await eventually(lambda: not server.cuts[LEADER])
        server.log(LEADER, "later")
        await prints(command, "first", "second", *["same"] * 6, "last", "later")
        assert command.stderr == ""


async def test_with_tail_0_what_is_written_between_two_responses_is_not_lost(serve):
    server = await serve()
    server.log(WEB, "old", age=60)
    with following(server, WEB, "--tail=0") as command:
        await eventually(lambda: server.open == 1)
        server.cuts[WEB] = [(0, False)]
        server.log(WEB, "new")

        await prints(command, "new")


async def test_a_restart_loses_no_line_even_while_no_response_is_open(serve):
    server = await serve()
    server.log(WEB, "one")
    with following(server, WEB, "--tail=1") as command:
        await prints(command, "one")

        server.cuts[WEB] = [(0, True)]
        server.log(WEB, "two")
        server.log(WEB, "dying", end=b"")
        server.restart_unreported(WEB)

        await prints(command, "one", "two", "dying")
        server.log(WEB, "again", "and again")
        server.report(WEB)
        await prints(command, "one", "two", "dying", "again", "and again")
        await says(command, f"{WEB}: container ended with exit code 137 (OOMKilled)")
        assert "missing" not in command.stderr


async def test_a_container_that_has_ended_is_read_once_until_it_starts_again(serve):
    server = await serve()
    server.log(WEB, "dying", end=b"")
    server.run_of(WEB).has_ended = True
    server.report(WEB)
    with following(server, WEB) as command:
        await prints(command, "dying")
        assert len(server.requests) == 1

        server.start(WEB).log(WEB, "again")

        await prints(command, "dying", "again")


async def test_a_pod_is_followed_to_its_last_line_and_its_replacement_from_the_first(serve):
    server = await serve()
    sim, old = server.sim, server.sim.pods()[WORKER].metadata.name
    with following(server, old, "--tail=1") as command:
        await eventually(lambda: server.open == 1)
        run, fits, sim.fits = server.run_of(WORKER), sim.fits, lambda pod: False
        sim.lose(WORKER).settle()
        await says(command, f"{RANK_1}: pod {old} is deleted")
        await says(command, f"{RANK_1}: no log yet: its pod has no node")
        run.lines.append((time.time(), b"last words"))
        run.has_ended = True
        await prints(command, "last words")

        sim.fits = fits
        sim.settle()
        server.start(WORKER).log(WORKER, "one", "two")

        await prints(command, "last words", "one", "two")
        assert f"{RANK_1}: new pod {sim.pods()[WORKER].metadata.name}" in command.stderr
        assert "missing" not in command.stderr


@pytest.mark.parametrize("end", [b"\n", b""])
async def test_the_kubelets_error_about_a_removed_container_is_a_normal_end(serve, end):
    server = await serve()
    with following(server, WEB) as command:
        await eventually(lambda: server.open == 1)
        server.log(WEB, "last words", end=end)
        server.trailers[WEB] = (
            b"rpc error: code = NotFound desc = an error occurred when try to find container "
            b'"b45a": not found'
        )
        server.sim.lose(WEB)

        await prints(command, "last words")
        await says(command, "has no pods")
        assert "missing" not in command.stderr


async def test_a_last_line_without_an_end_is_no_gap_when_the_log_is_gone_at_the_next_request(serve):
    server = await serve()
    server.log(WEB, "first")
    with following(server, WEB) as command:
        await prints(command, "first")
        server.refusals[WEB] = 400, "container main is terminated"
        server.log(WEB, "last words", end=b"")
        server.run_of(WEB).has_ended = True
        await eventually(lambda: len(server.requests) > 1)

        server.sim.lose(WEB)

        await prints(command, "first", "last words")
        await says(command, "has no pods")
        assert "missing" not in command.stderr


async def test_new_instances_are_followed_up_to_the_limit(serve):
    server = await serve()
    with following(server, "app-0-g", "--max-log-requests=3") as command:
        await eventually(lambda: server.open == 2)
        server.sim.scale(kinds.GROUP, "app-0-g", 2).settle()
        server.start("app-0-g-1-l-0").log("app-0-g-1-l-0", "leader")
        await prints(command, "leader")
        server.start("app-0-g-1-w-0").log("app-0-g-1-w-0", "worker")
        await says(command, "app-0-g[1] rank 1: not followed until another pod is gone; raise --")

        server.run_of(LEADER).has_ended = True
        server.sim.lose(LEADER)

        await prints(command, "leader", "worker")
        assert server.most_open == 3


@pytest.mark.parametrize(
    ("name", "successor", "notice"),
    [
        ("app-0-g[0]", ["app-0-g[1] rank 0", "app-0-g[1] rank 1"], "app-0-g[1] takes the place of"),
        (WORKER, ["app-0-g[1] rank 1"], "app-0-g[1] takes the place of app-0-g[0]"),
        (WEB, ["app-0-web-1"], f"app-0-web-1 takes the place of {WEB}"),
    ],
)
@pytest.mark.parametrize("by", ["update", "move"])
async def test_an_extra_unit_is_followed_once_it_takes_over(serve, by, name, successor, notice):
    server = await serve(app(pace=NO_DIP))
    with following(server, name) as command:
        await eventually(lambda: server.open == len(successor))
        if by == "update":
            server.sim.apply(app(tag="2", pace=NO_DIP)).settle()
        else:
            server.sim.ask_to_move(LEADER, WEB).settle()
        server.start()
        for hostname in server.sim.pods():
            server.log(hostname, "new")

        await prints(command, *["new"] * len(successor))
        assert sorted(mark for mark, _ in marked(command.stdout)) == successor
        assert notice in command.stderr


async def test_a_node_that_is_unreachable_gets_one_line_while_the_others_go_on(serve):
    server = await serve()
    server.sim.patch(kinds.POD, server.sim.pods()[WEB].metadata.name, {"spec": {"nodeName": "up"}})
    node = server.sim.pods()[LEADER].spec.node_name
    server.refusals = dict.fromkeys([LEADER, WORKER], NODE_IS_DOWN)
    server.log(LEADER, "leader")
    with following(server, "app") as command:
        server.log(WEB, "web")
        await prints(command, "web")
        await eventually(lambda: len(server.requests) > 6)

        server.refusals = {}

        await prints(command, "web", "leader")
        await says(command, "answers again")
        assert command.stderr.splitlines() == [
            f"grove: cannot get logs from node {node}: dial tcp: no route to host; trying again",
            f"grove: node {node} answers again",
        ]


async def test_an_outage_of_the_api_server_is_reported_once_and_loses_nothing(serve):
    server = await serve()
    server.log(WEB, "before")
    with following(server, "app") as command:
        await prints(command, "before")
        server.is_down = True
        await says(command, "trying again")
        server.log(WEB, "during")

        server.is_down = False

        await prints(command, "before", "during")
        await says(command, "grove: the API server answers again")
        assert len(command.stderr.splitlines()) == 2


async def test_lines_that_a_rotation_took_during_an_outage_are_reported(serve):
    server = await serve()
    server.log(WEB, "before")
    with following(server, WEB) as command:
        await prints(command, "before")
        server.is_down = True
        await says(command, "trying again")
        await eventually(lambda: server.open == 0)
        server.run_of(WEB).lines.clear()
        server.log(WEB, "after")

        server.is_down = False

        await prints(command, "before", "after")
        await says(command, f"{WEB}: lines may be missing here")


async def test_lines_that_may_be_lost_with_their_pod_are_reported(serve):
    server = await serve()
    server.refusals[WEB], pod = NODE_IS_DOWN, server.sim.pods()[WEB].metadata.name
    with following(server, WEB) as command:
        await says(command, "cannot get logs")

        server.sim.lose(WEB)

        await says(command, f"{WEB}: the last lines of pod {pod} may be missing")
        await says(command, "has no pods; waiting")


@pytest.mark.parametrize("flags", [(), ("-f",)])
async def test_a_missing_right_is_named(serve, flags):
    server = await serve()
    denial = 'pods "a" is forbidden: User "u" cannot get resource "pods/log" in API group ""'
    server.refusals = dict.fromkeys(server.sim.pods(), (403, denial))

    assert (await logs(server, "app", *flags)).complaint() == (
        "grove: you may not get pods/log in namespace 'demo'; ask for that right"
    )


@pytest.mark.parametrize("size", [1, 10**6], ids=["quiet", "blocked"])
@pytest.mark.parametrize("ending", ["Ctrl-C", "closed pipe"])
async def test_it_ends_quietly(serve, ending, size):
    server = await serve()
    server.log(WEB, "x" * size)
    ours, theirs = os.pipe()
    os.set_blocking(ours, False)
    with (
        os.fdopen(ours, "rb", 0) as head,
        os.fdopen(theirs, "wb") as pipe,
        following(server, WEB, stdout=pipe) as command,
    ):
        await eventually(lambda: bool(head.read(1)), timeout=20)

        if ending == "Ctrl-C":
            command.fork.send_signal(signal.SIGINT)
        else:
            head.close()

        code = await command.ended()
        assert (code, command.stderr) == (-signal.SIGINT if ending == "Ctrl-C" else 1, "")
