import asyncio
import json
import sys

import pytest
import yaml

from grove.api import kinds
from grove.runtime import errors
from grove.runtime.api import Api
from grove.runtime.client import Client
from grove.runtime.credentials import Credentials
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


@pytest.mark.parametrize("content", ["", "just text", "a: [", "current-context: missing"])
async def test_a_malformed_kubeconfig_is_named_in_one_line(tmp_path, content):
    (tmp_path / "config").write_text(content)

    with pytest.raises(errors.CredentialsError) as raised:
        await Credentials.find(tmp_path / "config").get()

    (line,) = str(raised.value).splitlines()
    assert str(tmp_path / "config") in line
