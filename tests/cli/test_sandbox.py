"""`grove sandbox`, each time with a control plane of its own."""

import asyncio
import json
import os
import re
import signal
import subprocess

import psutil
import pytest

from grove.api.scalars import printable
from grove.sandbox.cluster import GROVE
from tests.support.commands import grove, run
from tests.support.manifests import ROOT, clique, gpus, on_kai, pcs
from tests.support.waiting import eventually

pytestmark = pytest.mark.control_plane

EXAMPLE = ROOT / "examples" / "disaggregated.yaml"


@pytest.fixture
def scratch(tmp_path):
    """Where the sandbox keeps its folder."""
    (tmp_path / "scratch").mkdir()
    return tmp_path / "scratch"


def is_running(process):
    try:
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


async def test_installed_from_a_wheel_it_brings_the_example_up_and_shows_it(tmp_path, scratch):
    python, target = GROVE[0], tmp_path / "site"
    built = await run(python, "-m", "hatchling", "build", "-t", "wheel", "-d", tmp_path, cwd=ROOT)
    assert built.code == 0, built.stderr
    (wheel,) = tmp_path.glob("*.whl")
    await run(python, "-m", "pip", "install", "--no-deps", "--no-index", "--target", target, wheel)
    environment = os.environ | {"PYTHONPATH": str(target), "TMPDIR": str(scratch)}
    options = {"env": environment, "cwd": tmp_path}
    assert str(target) in (await run(python, "-c", "import grove; print(grove)", **options)).stdout

    result = await run(target / "bin" / "grove", "sandbox", "--once", EXAMPLE, **options)

    assert result.code == 0, result.stderr
    for row in (
        r"default/llm +Available",
        r"scaled gang llm-0-prefill-0 ",
        r"clique llm-0-router ",
        r"pod llm-0-router-\w+ +Ready +rev 1 +rack\d-node\d",
    ):
        assert re.search(row, result.stdout)
    assert list(scratch.iterdir()) == []


async def test_once_fails_when_a_set_is_not_available_in_time(tmp_path):
    file = tmp_path / 'a,"b".json'
    file.write_text(json.dumps(pcs(clique("w", podSpec=gpus(9)))))

    result = await grove("sandbox", "--once", "--timeout=0", file)

    assert result.code == 1
    assert result.stderr.splitlines()[-1].startswith("grove: default/app is not available: ")


async def test_its_webhooks_refuse_an_invalid_set_and_it_knows_every_scheduler(tmp_path):
    sets = [on_kai(clique("w")), pcs(clique("w"), name="bad", terminationDelay="1d")]
    (tmp_path / "sets.json").write_text("".join(map(json.dumps, sets)))

    result = await grove("sandbox", "--once", tmp_path / "sets.json")

    assert result.complaint().startswith('grove: kubectl: The PodCliqueSet "bad" is invalid: ')
    assert "spec.template.terminationDelay: '1d' is not a duration" in result.complaint()


@pytest.mark.parametrize(("ending", "code"), [(signal.SIGINT, 0), (signal.SIGKILL, -9)])
async def test_however_it_ends_no_process_and_no_file_remains(scratch, ending, code):
    process = await asyncio.create_subprocess_exec(
        *GROVE, "sandbox", stdout=subprocess.PIPE, env=os.environ | {"TMPDIR": str(scratch)}
    )
    try:
        await process.stdout.readuntil(f"export KUBECONFIG={scratch}".encode())
        children = psutil.Process(process.pid).children(recursive=True)
        assert len(children) == 6
    finally:
        process.send_signal(ending)

    assert await process.wait() == code

    def all_gone():
        assert list(filter(is_running, children)) == []
        assert list(scratch.iterdir()) == []

    await eventually(all_gone)


async def test_mistakes_are_refused_before_anything_starts(tmp_path):
    missing = await grove("sandbox", "--once", tmp_path / "typo.yaml")
    assets = await run(*GROVE, "sandbox", env=os.environ | {"KUBEBUILDER_ASSETS": str(tmp_path)})

    assert missing.complaint() == f"grove: there is no file {tmp_path / 'typo.yaml'}"
    assert f"no programs in {tmp_path}" in assets.complaint()


def test_text_from_the_cluster_cannot_steer_the_terminal():
    assert printable("é\x1b[2J[red]\n") == "é [2J[red] "
