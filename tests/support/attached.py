"""A cluster with real nodes and Grove installed, in the place of the sandbox."""

import os
import shutil
from contextlib import asynccontextmanager
from pathlib import Path

from grove.runtime.client import Client
from grove.runtime.credentials import Credentials
from grove.sandbox.cluster import Sandbox

KUBECONFIG = os.environ.get("GROVE_TEST_CLUSTER")
"""Never $KUBECONFIG: the tests must not wander into a cluster that someone cares about."""
ON_THE_NODE = "GROVE_TEST_NODE" in os.environ
"""Whether the cluster is that of `make test-node`, whose network and DNS the tests share."""


class Attached:
    control_plane = None
    kubectl = Sandbox.kubectl

    def __init__(self, client, folder):
        self.client, self.folder = client, folder
        self.kubeconfig, self.kubectl_path = Path(KUBECONFIG), shutil.which("kubectl")


@asynccontextmanager
async def attach(folder):
    async with Client(Credentials(Path(KUBECONFIG)), "grove-tests") as client:
        yield Attached(client, folder)
