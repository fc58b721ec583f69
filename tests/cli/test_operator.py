"""Each way of failing to start gives one line that says what to do."""

import json
import os
import socket

import pytest
import yaml

from grove import __version__
from grove.api import kinds
from grove.api.crds import DEFINITIONS
from grove.runtime.api import Api
from grove.runtime.objects import Key
from grove.sandbox.cluster import GROVE, open_sandbox
from tests.support.commands import grove, run
from tests.support.proxy import Fault, kubeconfig_for

INSTALL = "`grove crds --install`, or the chart's crdInstaller.enabled"


async def test_version_and_crds_are_printed():
    assert (await grove("operator", "-v")).stdout == f"grove {__version__}\n"
    printed = yaml.safe_load_all((await run(*GROVE, "crds")).stdout)
    assert list(printed) == [definition.manifest() for definition in DEFINITIONS]


async def test_an_unknown_flag():
    result = await grove("operator", "--confg=x")

    assert (result.code, "--confg" in result.complaint()) == (1, True)


@pytest.mark.parametrize(
    ("content", "code", "complaint"),
    [
        (None, 2, "No such file or directory; correct --config"),
        ("logFormat: xml", 2, "logFormat: should be 'json' or 'text', not 'xml'"),
        ("startup: {securityContext: {runAsUsr: 1}}", 2, "did you mean 'runAsUser'?"),
        ("startup: {resources: {limits: {cpu: lots}}}", 2, "startup.resources.limits"),
        (
            "scheduler: {profiles: [{name: default-scheduler, config: {gangScheduling: maybe}}]}",
            5,
            "profile default-scheduler: gangScheduling: should be a valid boolean",
        ),
    ],
)
async def test_a_bad_configuration(tmp_path, content, code, complaint):
    config, kubeconfig = (
        tmp_path / "config.yaml",
        kubeconfig_for(tmp_path / "k", "http://127.0.0.1:1"),
    )
    if content:
        config.write_text(content)

    result = await grove("operator", f"--config={config}", f"--kubeconfig={kubeconfig}")

    assert complaint in result.complaint()
    assert result.code == code


async def test_no_kubeconfig(tmp_path):
    environment = {k: v for k, v in os.environ.items() if not k.startswith("KUBE")}

    result = await run(*GROVE, "operator", env=environment | {"HOME": str(tmp_path)})

    assert "no kubeconfig at ~/.kube/config; name a working one with" in result.complaint()
    assert result.code == 4


async def test_an_unreachable_server(tmp_path):
    with socket.socket() as not_listening:
        not_listening.bind(("127.0.0.1", 0))
        server = f"https://127.0.0.1:{not_listening.getsockname()[1]}"

        result = await grove("operator", f"--kubeconfig={kubeconfig_for(tmp_path / 'k', server)}")

    assert result.complaint().startswith(f"grove: {server}: cannot connect to the API server")
    assert "check that the cluster is up" in result.stderr


async def test_a_refused_token(sandbox, tmp_path):
    cluster = yaml.safe_load(sandbox.kubeconfig.read_text())["clusters"][0]["cluster"]

    result = await grove("operator", f"--kubeconfig={kubeconfig_for(tmp_path / 'k', **cluster)}")

    assert "Unauthorized; log in again" in result.complaint()


@pytest.mark.control_plane
async def test_missing_crds():
    async with open_sandbox(node_count=0) as bare:
        await bare.kubectl("delete", "crd", "--all")

        result = await grove("operator", f"--kubeconfig={bare.kubeconfig}")

        assert result.complaint().endswith(f"lacks Grove's CRDs; install them with {INSTALL}")
        install = "crds", "--install", f"--kubeconfig={bare.kubeconfig}"
        assert (await grove(*install)).stdout == "".join(f"{d.name} created\n" for d in DEFINITIONS)

        crds, key = Api(bare.client, kinds.CRD, dict), Key("", kinds.GANG.resource)
        newer = (await crds.get(key))["spec"]
        status = newer["versions"][0]["schema"]["openAPIV3Schema"]["properties"]["status"]
        status["properties"]["invented"] = {"type": "string"}
        await crds.patch(key, {"spec": newer})
        again = (await grove(*install)).stdout
        assert (again.count(" unchanged\n"), again.count(f"{key} kept, since")) == (4, 1)
        assert (await crds.get(key))["spec"] == newer


@pytest.mark.parametrize(
    ("fault", "complaint"),
    [
        (Fault("GET", "", status=200, body=b'{"status": "ok"}'), "not one of a Kubernetes API"),
        (
            Fault("GET", "", status=404, body=b"nginx"),
            "HTTP 404: nginx; check the server's address",
        ),
    ],
)
async def test_a_server_that_is_not_kubernetes(proxy, fault, complaint):
    proxy.faults = [fault]

    assert complaint in (await grove("operator", f"--kubeconfig={proxy.kubeconfig}")).complaint()


async def test_crds_that_would_drop_our_fields(sandbox, proxy):
    name = "podgangs.scheduler.grove.io"
    old = json.dumps(await Api(sandbox.client, kinds.CRD, dict).get(Key("", name)))
    proxy.faults = [Fault("GET", name, status=200, body=old.replace("lastReady", "x").encode())]

    result = await grove("operator", f"--kubeconfig={proxy.kubeconfig}")

    assert result.complaint().endswith(f"(it lacks status.lastReady); upgrade it with {INSTALL}")
