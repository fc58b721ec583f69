"""The sandbox's control plane with one real node, and the images that the tests run."""

import asyncio
import os
import shutil
import sys
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from pathlib import Path

from grove.api import kinds
from grove.runtime.api import Api
from grove.runtime.client import Client
from grove.runtime.credentials import Credentials
from grove.sandbox import SandboxError
from grove.sandbox.cluster import Sandbox
from grove.sandbox.control_plane import ControlPlane
from grove.sandbox.processes import ProcessGroup
from hack.node import configs, images
from hack.node.containment import NODE_ADDRESS, SCRATCH
from hack.node.programs import Programs
from tests.support.commands import run

GO_SETTINGS = {"GOGC": "400", "GOMAXPROCS": "1"}
"""The run is bound by the CPU, so Go's programs collect less often and keep no idle threads."""


@asynccontextmanager
async def open_cluster(programs: Programs, logs: Path) -> AsyncIterator[Sandbox]:
    """Run the cluster without an operator. Its logs, and those of its pods, go to `logs`."""
    with ProcessGroup() as processes:
        plane = ControlPlane(processes, programs.control_plane, configs.CONTROL_PLANE_FLAGS)
        configs.write(processes.folder, programs, plane.kubeconfig(), pod_logs=logs / "pods")
        try:
            async with Client(Credentials(plane.kubeconfig()), "grove-tests") as client:
                cluster = Sandbox(processes, plane, client)
                await asyncio.gather(
                    cluster.start_control_plane(()), _start_runtime(cluster, programs)
                )
                await _start_node(cluster, programs)
                yield cluster
        finally:
            (logs / "cluster").mkdir()
            for log in processes.folder.glob("*.log"):
                shutil.copy(log, logs / "cluster")


async def _start_runtime(cluster: Sandbox, programs: Programs) -> None:
    folder = programs.debian / "usr/bin"
    _start(cluster, programs, folder / "containerd", "--config=containerd.toml")
    archive = cluster.folder / "images.tar"
    await asyncio.to_thread(images.write, archive, programs.busybox)

    async def answers() -> bool:
        return configs.RUNTIME_SOCKET.exists() and (await run(folder / "ctr", "version")).code == 0

    await cluster.wait_for("containerd", answers)
    result = await run(folder / "ctr", "--namespace=k8s.io", "images", "import", archive)
    if result.code != 0:
        raise SandboxError(f"cannot import the images: {result.stderr.strip()}")
    archive.unlink()


async def _start_node(cluster: Sandbox, programs: Programs) -> None:
    flags = f"--kubeconfig={cluster.kubeconfig}", f"--node-ip={NODE_ADDRESS}"
    _start(cluster, programs, programs.conda / "kubelet", "--config=kubelet.yaml", *flags)
    _start(cluster, programs, programs.conda / "coredns", "-conf=Corefile")

    async def is_ready() -> bool:
        nodes = (await Api(cluster.client, kinds.NODE, dict).list()).items
        conditions = (each for node in nodes for each in node["status"].get("conditions", ()))
        return any((each["type"], each["status"]) == ("Ready", "True") for each in conditions)

    await cluster.wait_for("the node", is_ready)
    # It reads its address from the Node.
    _start(cluster, programs, programs.conda / "kube-proxy", "--config=kube-proxy.yaml")
    print("The node is ready.", file=sys.stderr)


def _start(cluster: Sandbox, programs: Programs, program: Path, *arguments: str) -> None:
    """The environment leads to the unpacked packages, and has none of the user's proxies."""
    root = programs.debian
    env = GO_SETTINGS | {
        "PATH": f"{root}/usr/bin:{root}/usr/sbin:{os.environ['PATH']}",
        "LD_LIBRARY_PATH": ":".join(map(str, root.glob("usr/lib/*-linux-gnu"))),
        "TMPDIR": str(SCRATCH),
    }
    cluster.supervise(cluster.processes.start(program.name, [program, *arguments], env))
