"""What the startup init container takes from its pod, its namespace and the configuration."""

import subprocess
from dataclasses import replace

import pytest

from grove.api.config import Startup
from grove.plan.workload.startup import add_init_container
from tests.support.manifests import pod_spec
from tests.support.views import environment
from tests.support.waiting import eventually

CONFINED = {
    "allowPrivilegeEscalation": False,
    "readOnlyRootFilesystem": True,
    "capabilities": {"drop": ["ALL"]},
}
NON_ROOT = {"runAsNonRoot": True, "seccompProfile": {"type": "RuntimeDefault"}}


def container(spec=None, parents=("a",), limits=(), uid_range="", **settings):
    where = environment(
        limit_ranges=lambda _: [{"limits": [each]} for each in limits],
        namespace_annotations=lambda _: {"openshift.io/sa.scc.uid-range": uid_range},
    )
    where = replace(where, startup=Startup.model_validate(settings))
    return add_init_container(spec or pod_spec(), "demo", parents, where)["initContainers"][-1]


@pytest.mark.parametrize(
    ("of_pod", "of_container", "options", "expected"),
    [
        (None, None, {}, {}),
        (NON_ROOT, None, {"nonRootImage": True}, NON_ROOT),
        (None, NON_ROOT, {"uid_range": "5000/10"}, NON_ROOT | {"runAsUser": 5000}),
        (
            None,
            {"seccompProfile": {"type": "Localhost"}},
            {},
            {"seccompProfile": {"type": "RuntimeDefault"}},
        ),
        (NON_ROOT, None, {}, NON_ROOT | {"runAsUser": 65534}),
        (None, NON_ROOT | {"runAsUser": 7}, {}, NON_ROOT | {"runAsUser": 7}),
        (
            {"runAsUser": 7, "runAsGroup": 8},
            {"runAsUser": 9},
            {},
            {"runAsUser": 7, "runAsGroup": 8},
        ),
        ({"runAsUser": 0}, None, {"nonRootImage": True}, {"runAsUser": 65534}),
        (
            NON_ROOT,
            None,
            {"securityContext": {"runAsUser": None, "seccompProfile": None}},
            {"runAsNonRoot": True},
        ),
        (None, None, {"securityContext": {"runAsUser": 5}}, {"runAsUser": 5}),
    ],
    ids=[
        "nothing that anyuid or restricted-v2 forbids",
        "the image's user",
        "a user of OpenShift's range",
        "not the application's own profile",
        "an image that may be root",
        "a container's user",
        "the pod's user",
        "never the pod's root",
        "fields removed",
        "a field set",
    ],
)
def test_its_security_context(of_pod, of_container, options, expected):
    spec = pod_spec(container={"securityContext": of_container}, securityContext=of_pod)

    assert container(spec, **options)["securityContext"] == CONFINED | expected


@pytest.mark.parametrize(
    ("limits", "expected"),
    [
        ([], {"cpu": "100m", "memory": "32Mi"}),
        ([{"type": "Pod", "min": {"cpu": "1"}}], {"cpu": "100m", "memory": "32Mi"}),
        (
            [
                {"type": "Container", "min": {"memory": "1Gi"}, "max": {"cpu": "50m"}},
                {"type": "Container", "min": {"memory": "64Mi", "cpu": "10m"}},
            ],
            {"cpu": "50m", "memory": "1Gi"},
        ),
    ],
)
def test_its_resources_are_within_the_namespaces_limits(limits, expected):
    assert container(limits=limits)["resources"] == {"requests": expected, "limits": expected}


def test_its_resources_can_be_set():
    given = {"requests": {"cpu": "1m"}}

    assert container(resources=given)["resources"] == given


@pytest.fixture
def script(tmp_path):
    (tmp_path / "state").write_text("waiting")
    shell, _, *arguments, _ = container(parents=[f"p{n}" for n in range(12)])["command"]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with subprocess.Popen([shell, "-xc", *arguments, tmp_path], **pipes) as process:
        assert any(b"wait" in line.split() for line in process.stderr), "it did not wait"
        yield process
        process.kill()


def test_the_script_says_what_it_waits_for(script):
    assert script.stdout.readline().endswith(
        b"ready: p0, p1, p2, p3, p4, p5, p6, p7, p8, p9 and 2 more\n"
    )


async def test_the_script_exits_well_once_released_however_often_its_file_is_rewritten(
    script, tmp_path
):
    def rewritten_until_it_ends():
        (tmp_path / "next").write_text("released")
        (tmp_path / "next").replace(tmp_path / "state")
        return script.poll() is not None

    await eventually(rewritten_until_it_ends)
    assert script.returncode == 0


def test_the_script_ends_on_sigterm_without_letting_the_pod_start(script):
    script.terminate()

    assert script.wait() == 1
