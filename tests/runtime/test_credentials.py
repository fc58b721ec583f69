import asyncio
import json
import math
import os
import sys
import tempfile
import time
from datetime import UTC, datetime
from pathlib import Path

import pytest
import yaml
from yarl import URL

from grove.api import kinds
from grove.runtime import errors
from grove.runtime.access import proxy_for
from grove.runtime.api import Api
from grove.runtime.client import Client
from grove.runtime.credentials import Credentials
from grove.webhooks.certs import pki
from tests.support.commands import grove
from tests.support.endpoints import Pair
from tests.support.proxy import kubeconfig_for
from tests.support.waiting import eventually, running

PLUGIN = """
import pathlib, sys
folder = pathlib.Path(sys.argv[1])
with (folder / "runs").open("a") as runs:
    runs.write("x")
print((folder / "credential.json").read_text())
"""
EXEC_API = "client.authentication.k8s.io/v1"


@pytest.fixture
def admin(sandbox):
    config = yaml.safe_load(sandbox.kubeconfig.read_text())
    return config["clusters"][0]["cluster"], config["users"][0]["user"]["token"]


def plugin_user(folder):
    command = {"command": sys.executable, "args": ["-c", PLUGIN, str(folder)]}
    return {"exec": {"apiVersion": EXEC_API, **command}}


def plugin_returns(folder, **status):
    credential = {"apiVersion": EXEC_API, "kind": "ExecCredential", "status": status}
    (folder / "credential.json").write_text(json.dumps(credential))


async def test_a_token_file_is_read_again_after_a_401(admin, tmp_path):
    (cluster, token), token_file = admin, tmp_path / "token"
    token_file.write_text("expired")
    path = kubeconfig_for(tmp_path / "config", user={"tokenFile": str(token_file)}, **cluster)

    async with Client(Credentials(path), "test") as client:
        nodes = Api(client, kinds.NODE, dict)
        with pytest.raises(errors.ApiError, match="Unauthorized"):
            await nodes.list()
        token_file.write_text(f"{token}\n")

        assert len((await nodes.list()).items) == 16


async def test_certificates_of_a_kubeconfig_or_a_plugin_leave_no_file_behind_and_none_open(
    admin, tmp_path, monkeypatch
):
    cluster, _ = admin
    assert "certificate-authority-data" in cluster
    key = pki.new_key()
    plugin_returns(
        tmp_path,
        clientCertificateData=pki.self_signed_pem(key, "user").decode(),
        clientKeyData=pki.key_pem(key).decode(),
    )
    path = kubeconfig_for(tmp_path / "config", user=plugin_user(tmp_path), **cluster)
    scratch = tmp_path / "scratch"
    scratch.mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(scratch))

    await Credentials(path).get()

    assert list(scratch.iterdir()) == []
    open_files = [each.resolve() for each in Path("/proc/self/fd").iterdir()]
    assert [each for each in open_files if each.parent == scratch] == []


async def test_an_exec_plugin_runs_once_for_all_who_were_refused(admin, tmp_path):
    cluster, token = admin
    credentials = Credentials(
        kubeconfig_for(tmp_path / "config", user=plugin_user(tmp_path), **cluster)
    )
    plugin_returns(tmp_path, token="revoked")
    await credentials.get()
    plugin_returns(tmp_path, token=token, expirationTimestamp="2999-01-01T00:00:00Z")

    async with Client(credentials, "test") as client:
        await asyncio.gather(*(Api(client, kinds.NODE, dict).list() for _ in range(10)))

    assert (tmp_path / "runs").read_text() == "xx"


async def test_a_refresh_never_moves_to_another_cluster_or_loses_what_worked(tmp_path):
    path = kubeconfig_for(tmp_path / "config", "https://127.0.0.1:1")
    credentials = Credentials(path)
    first = await credentials.get()

    for spoil in (
        lambda: kubeconfig_for(path, "https://127.0.0.1:2", {"token": "other"}),
        path.unlink,
    ):
        spoil()
        credentials.reject(first)
        again = await credentials.get()
        assert (again.server, again.headers) == (first.server, first.headers)
        first = again


async def test_the_plugin_of_a_kubeconfig_that_is_gone_still_runs(tmp_path):
    path = kubeconfig_for(tmp_path / "config", "https://127.0.0.1:1", plugin_user(tmp_path))
    credentials = Credentials(path)
    plugin_returns(tmp_path, token="old", expirationTimestamp="0001-01-01T00:00:00Z")
    first = await credentials.get()
    assert first.refresh_at == math.inf

    path.unlink()
    plugin_returns(tmp_path, token="new")
    credentials.reject(first)

    assert (await credentials.get()).headers == (("Authorization", "Bearer new"),)


async def test_a_plugins_certificate_is_renewed_before_it_expires_and_no_request_waits(
    tmp_path, monkeypatch
):
    def issue(expiry):
        pair = Pair.new("user")
        data = {
            "clientCertificateData": pair.certificate.decode(),
            "clientKeyData": pair.key.decode(),
        }
        plugin_returns(tmp_path, expirationTimestamp=expiry, **data)

    path = kubeconfig_for(tmp_path / "config", "https://127.0.0.1:1", plugin_user(tmp_path))
    credentials, expiry = Credentials(path), datetime(2999, 1, 1, tzinfo=UTC)
    issue(expiry.isoformat())
    first = await credentials.get()
    issue(None)

    async def is_renewed():
        return (await credentials.get()).tls is not first.tls

    assert first.refresh_at == pytest.approx(expiry.timestamp() - 60, abs=1)
    monkeypatch.setattr(time, "time", lambda: expiry.timestamp() - 30)
    assert await credentials.get() is first
    await eventually(is_renewed)


async def test_a_caller_that_gives_up_does_not_end_the_plugin(tmp_path):
    os.mkfifo(tmp_path / "credential.json")
    path = kubeconfig_for(tmp_path / "config", "https://127.0.0.1:1", plugin_user(tmp_path))
    credentials = Credentials(path)
    async with running(credentials.get()):
        await eventually((tmp_path / "runs").exists)

    await asyncio.gather(asyncio.to_thread(plugin_returns, tmp_path, token="t"), credentials.get())

    assert (tmp_path / "runs").read_text() == "x"


async def test_an_administrator_who_impersonates_has_only_that_users_rights(admin, ns, tmp_path):
    cluster, token = admin
    path = kubeconfig_for(tmp_path / "config", user={"token": token, "as": "viewer"}, **cluster)

    result = await grove("rollout", "pause", "app", f"--kubeconfig={path}", "-n", ns.name)

    assert "you may not list podcliquesets" in result.complaint()


async def test_in_a_pod_its_namespace_is_the_default_but_not_the_operators_own(
    tmp_path, monkeypatch
):
    (tmp_path / "token").write_text("t")
    (tmp_path / "namespace").write_text("of-pod")
    monkeypatch.setattr("grove.runtime.credentials.POD_ACCOUNT", tmp_path)
    monkeypatch.delenv("POD_NAMESPACE", raising=False)
    for name, value in ("HOST", "127.0.0.1"), ("PORT", "1"):
        monkeypatch.setenv(f"KUBERNETES_SERVICE_{name}", value)

    credentials = Credentials.find(kubeconfig_for(tmp_path / "config", "https://127.0.0.1:1"))

    assert (await credentials.default_namespace(), credentials.pod_namespace()) == ("of-pod", "")


@pytest.mark.parametrize(
    ("no_proxy", "exempt"),
    [
        ("example.test", {"example.test", "api.example.test"}),
        (".example.test", {"api.example.test"}),
        ("*.EXAMPLE.test:6443", {"api.example.test"}),
        ("example.test:443", set()),
        ("fd00::/8", {"[fd00::1]"}),
        ("[fd00::1]:6443", {"[fd00::1]"}),
    ],
)
def test_no_proxy_has_the_rules_of_go(no_proxy, exempt):
    hosts = "example.test", "api.example.test", "notexample.test", "[fd00::1]"
    environ = {"HTTPS_PROXY": "proxy.test:3128", "no_proxy": no_proxy}

    assert {h for h in hosts if not proxy_for(URL(f"https://{h}:6443"), "", environ)} == exempt


GOOD = """\
current-context: c
contexts: [{name: c, context: {cluster: c, user: u}}]
clusters: [{name: c, cluster: {server: "https://127.0.0.1:1"}}]
users: [{name: u, user: {token: SECRET}}]
"""


@pytest.mark.parametrize(
    ("content", "complaint"),
    [
        ("", "it sets no current-context"),
        ("just text", "it does not hold clusters"),
        (GOOD.replace("SECRET}", "SECRET"), "not valid YAML in line 4"),
        (GOOD.replace("current-context: c", "current-context: d"), "with name d"),
        (GOOD.replace("{token: SECRET}", "SECRET"), "user u: should be a mapping"),
        (GOOD.replace("SECRET", "[SECRET]"), "user u: token: Input should be a valid string"),
        (GOOD.replace("users: [", "users: [{name: u}, "), "two users have the name u"),
        (
            GOOD.replace('{server: "https://127.0.0.1:1"}', "{}"),
            "cluster c: server: Field required",
        ),
        (GOOD.replace("SECRET", "!!bool SECRET"), "not valid YAML"),
        (GOOD.replace("token: SECRET", "tokenFile: SECRET"), "cannot read the file in tokenFile"),
        (GOOD.replace("token:", "client-certificate-data: YQ==, client-key:"), "in client-key"),
        (GOOD.replace("server:", "certificate-authority-data: '***', server:"), "authority-data"),
        (GOOD.replace("server:", "tls-server-name: a..b, server:"), "tls-server-name"),
        (GOOD.replace("https://", ""), "must start with https://"),
        (GOOD.replace("SECRET", '"SECRET\\nx"'), "the token contains a line break"),
    ],
)
async def test_a_bad_kubeconfig_is_explained_in_one_line_without_its_token(
    tmp_path, content, complaint
):
    (tmp_path / "config").write_text(content)

    with pytest.raises(errors.CredentialsError) as raised:
        await Credentials.find(tmp_path / "config").get()

    (line,) = str(raised.value).splitlines()
    assert line.startswith(f"cannot use kubeconfig {tmp_path / 'config'}: ")
    assert complaint in line
    assert "SECRET" not in line
