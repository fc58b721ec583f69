"""The first process in the new namespaces. It starts the cluster, and runs pytest on it."""

import asyncio
import os
import shutil
import sys
import tempfile
from pathlib import Path

from grove.sandbox import SandboxError
from grove.sandbox.cluster import Sandbox
from hack.node import containment, programs
from hack.node.cluster import GO_SETTINGS, open_cluster
from tests.support.audit import Audit
from tests.support.operator import Operator

# The startup init container runs an image that the node has. It asks for little CPU, since the
# sets of all tests have to fit at once.
_CONFIG = {"startup": {"image": "model:1", "resources": {"requests": {"cpu": "1m"}}}}
_PYTEST = (sys.executable, "-m", "pytest", "-p", "no:cacheprovider", "-m", "real_nodes")


async def main(state: Path, arguments: list[str]) -> int:
    found = await programs.locate()
    containment.contain(state, found.busybox)
    os.environ["TMPDIR"] = tempfile.tempdir = str(containment.SCRATCH)
    os.environ["HYPOTHESIS_STORAGE_DIRECTORY"] = str(containment.SCRATCH / "hypothesis")
    os.environ |= GO_SETTINGS
    async with open_cluster(found, logs=state) as cluster:
        audit, operator = Audit(cluster), Operator(cluster)
        await operator.start(config=_CONFIG, webhook_url=True)
        code = await _run_pytest(cluster, arguments)
        cluster.check_running()
        operator.process.check_running()
        errors = [entry for entry in operator.log() if entry["level"] == "error"]
        if faults := [*errors, *audit.new_denials()]:
            raise SandboxError(f"the operator logged an error or lacked a right: {faults}")
    if code == 0:
        for folder in state.iterdir():
            shutil.rmtree(folder)
    return code


async def _run_pytest(cluster: Sandbox, arguments: list[str]) -> int:
    env = os.environ | {
        "GROVE_TEST_CLUSTER": str(cluster.kubeconfig),
        "GROVE_TEST_NODE": "1",
        "PATH": f"{cluster.kubectl_path.parent}:{os.environ['PATH']}",
    }
    # Collecting only the end-to-end tests saves each process seconds.
    command = *_PYTEST, "--override-ini=testpaths=tests/e2e", "--timeout=480", *arguments
    return await (await asyncio.create_subprocess_exec(*command, env=env)).wait()


def _reap_until_the_end_of(child: int) -> int:
    """The first process inherits every orphan, such as containerd's shims."""
    while True:
        pid, status = os.wait()
        if pid == child:
            return os.waitstatus_to_exitcode(status)


if __name__ == "__main__":
    if os.getpid() != 1:
        sys.exit("This changes mounts and routes, so start it only through `make test-node`.")
    try:
        if child := os.fork():
            sys.exit(_reap_until_the_end_of(child))
        sys.exit(asyncio.run(main(Path(sys.argv[1]), sys.argv[2:])))
    except SandboxError as error:
        sys.exit(str(error))
    except KeyboardInterrupt:
        sys.exit(130)
