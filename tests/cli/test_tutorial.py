"""The tutorial's commands, typed one after the other into the sandbox that it starts."""

import asyncio
import os
import re
import shlex
import signal
import subprocess
from functools import partial
from pathlib import Path

import pytest

from grove.sandbox.cluster import GROVE
from tests.support.commands import grove, run
from tests.support.manifests import ROOT
from tests.support.waiting import eventually

pytestmark = pytest.mark.control_plane

TUTORIAL = (ROOT / "docs" / "tutorial.md").read_text()
LEFT_TO_CHANCE = {
    r"(router|leader|worker)-[a-z0-9]{5}\b": r"\1-SUFFIX",
    r"(?m)(rev \d+ +)rack\d-node\d": r"\1NODE",
    r"(?m)(  zone0)(/rack\d)?$": r"\1",
    r"(?m)(8/8  )llm.*": r"\1GANGS",
    r"(?m)^(\d+ +)\d+[sm]\w* +": r"\1AGE ",
    # In the drain: the nodes, whether a router is on the drained one, and kubectl's retries.
    r"(drain of |node/)rack\d-node\d": r"\1NODE",
    r"~?\w+ \(rack\d-node\d[^)]*\)": "PLACE",
    r"(?m)^ +(clique llm-0-router  lowest|llm-0-router-\w+ ).*\n": "",
    r"(?m)^(evicting pod default|pod)/llm-0-router.*\n": "",
    r"(?s)(will retry after 5s[^\n]*\n).*(node/NODE drained)": r"\1\2",
}


def steps_in(page):
    """Each command with the output that is shown for it."""
    blocks = re.findall(r"(?ms)^```console\n(.*?)^```", page)
    steps = [step for block in blocks for step in re.split(r"(?m)^\$ ", block)[1:]]
    return [tuple(step.split("\n", 1)) for step in steps]


def masked(output):
    for pattern, mask in LEFT_TO_CHANCE.items():
        output = re.sub(pattern, mask, output)
    return output


@pytest.fixture
async def second_terminal(tmp_path, monkeypatch):
    (start,) = re.findall(r"(?m)^grove (sandbox .*)", TUTORIAL)
    process = await asyncio.create_subprocess_exec(*GROVE, *start.split(), stdout=subprocess.PIPE)
    try:
        greeting = (await process.stdout.readuntil(b"Logs are in")).decode()
        (kubeconfig,) = shlex.split(re.search(r"export KUBECONFIG=(.*)", greeting)[1])
        (kubectl,) = shlex.split(re.search(r"alias kubectl=(.*)", greeting)[1])
        monkeypatch.setenv("KUBECONFIG", kubeconfig)
        monkeypatch.setenv("KUBECACHEDIR", str(tmp_path / "cache"))
        monkeypatch.setenv("PATH", str(Path(kubectl).parent), prepend=os.pathsep)
        (tmp_path / "examples").symlink_to(ROOT / "examples")
        monkeypatch.chdir(tmp_path)
        yield
    finally:
        process.send_signal(signal.SIGINT)
        await process.wait()


async def prints(command, shown):
    program, *arguments = shlex.split(os.path.expandvars(command))
    if command.startswith("kubectl drain"):  # Its errors stand between its other lines.
        program, arguments = "sh", ["-c", f"{command} --timeout=2m 2>&1"]
    result = await (grove(*arguments) if program == "grove" else run(program, *arguments))
    output = result.stdout
    if command.startswith("grove rollout status"):  # A terminal keeps only the last line.
        output = "".join(output.splitlines(keepends=True)[-1:])

    warnings = "".join(re.findall(r"(?m)^warning: .*\n", shown))
    assert (result.stderr, masked(output)) == (warnings, masked(shown.removeprefix(warnings))), (
        command
    )
    assert result.code == (command.startswith("grove diff") or "stops serving" in shown)


async def test_each_command_prints_what_the_tutorial_shows(second_terminal, monkeypatch):
    steps = steps_in(TUTORIAL)
    assert len(steps) == TUTORIAL.count("\n$ ") > 0

    for command, shown in steps:
        if assignment := re.fullmatch(r"(\w+)=\$\((.*)\)", command):
            monkeypatch.setenv(assignment[1], (await run(*shlex.split(assignment[2]))).stdout)
            continue
        step = partial(prints, command, shown)
        only_reads = command.startswith("grove") and "undo" not in command
        await (eventually(step) if only_reads else step())


def test_the_output_in_the_readme_is_the_tutorials():
    quoted = steps_in((ROOT / "README.md").read_text())

    assert quoted
    assert [each for each in quoted if each not in steps_in(TUTORIAL)] == []
