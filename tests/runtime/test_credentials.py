import asyncio
import json
import sys
import tempfile
from pathlib import Path

import pytest
import yaml

from grove.api import kinds
from grove.runtime import errors
from grove.runtime.api import Api
from grove.runtime.client import Client
from grove.runtime.credentials import Credentials
from grove.webhooks import pki
from tests.support.commands import run
from tests.support.proxy import kubeconfig_for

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

    async with Client(Credentials(str(path)), "test") as client:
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

    await Credentials(str(path)).get()

    assert list(scratch.iterdir()) == []
    open_files = [each.resolve() for each in Path("/proc/self/fd").iterdir()]
    assert [each for each in open_files if each.parent == scratch] == []


async def test_an_exec_plugin_runs_once_for_all_who_were_refused(admin, tmp_path):
    cluster, token = admin
    credentials = Credentials(
        str(kubeconfig_for(tmp_path / "config", user=plugin_user(tmp_path), **cluster))
    )
    plugin_returns(tmp_path, token="revoked")
    await credentials.get()
    plugin_returns(tmp_path, token=token, expirationTimestamp="2999-01-01T00:00:00Z")

    async with Client(credentials, "test") as client:
        await asyncio.gather(*(Api(client, kinds.NODE, dict).list() for _ in range(10)))

    assert (tmp_path / "runs").read_text() == "xx"


async def test_a_refresh_never_moves_to_another_cluster_or_loses_what_worked(tmp_path):
    path = kubeconfig_for(tmp_path / "config", "http://127.0.0.1:1")
    credentials = Credentials(str(path))
    first = await credentials.get()

    for spoil in (lambda: kubeconfig_for(path, "http://127.0.0.1:2"), path.unlink):
        spoil()
        credentials.reject(first)
        assert await credentials.get() is first


async def test_of_several_files_the_first_chooses_the_context_as_in_kubectl(tmp_path):
    (tmp_path / "empty").touch()
    for port, name in enumerate(("dev", "prod"), 1):
        file = kubeconfig_for(tmp_path / name, f"http://127.0.0.1:{port}")
        file.write_text(file.read_text().replace("test", name))
    paths = ":".join(str(tmp_path / name) for name in ("absent", "empty", "dev", "prod"))

    assert (await Credentials(paths).get()).server == "http://127.0.0.1:1"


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
        (GOOD.replace("user: {token: SECRET}", "token: SECRET"), "Expected key user"),
        (GOOD.replace('{server: "https://127.0.0.1:1"}', "{}"), "lacks a well-formed cluster"),
        (GOOD.replace("https://", ""), "must start with https://"),
        (GOOD.replace("SECRET", '"SECRET\\nx"'), "the token contains a line break"),
        (GOOD.replace("token: SECRET", "exec: {apiVersion: v, command: /no/x}"), "cannot find"),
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


async def test_credentials_need_no_generated_client_and_leave_the_library_whole():
    script = """
import sys
imported = []
sys.addaudithook(lambda event, details: event == "import" and imported.append(details[0]))
import grove.runtime.credentials
print("kubernetes_asyncio.client.models" in imported)
import kubernetes_asyncio
print("kubernetes_asyncio.client.models" in imported)
print(kubernetes_asyncio.config.kube_config.ApiClient.__name__)
"""
    result = await run(sys.executable, "-c", script)

    assert (result.stdout.split(), result.stderr) == (["False", "True", "ApiClient"], "")
