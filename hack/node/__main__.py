"""Runs the tests marked `real_nodes` on a real node. Its arguments go to pytest.

This process fetches what the node needs. All else happens in new namespaces, in `hack.node.init`.
"""

import asyncio
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from grove.sandbox import SandboxError
from hack.node import programs, requirements

_TIME_LIMIT_SECONDS = 600
_NAMESPACES = ("--net", "--mount", "--pid", "--uts", "--ipc", "--cgroup")
# unshare dies with this process, the first process inside dies with unshare, and the rest with it.
_UNSHARE = ("setpriv", "--pdeathsig=KILL", "unshare", *_NAMESPACES, "--fork", "--kill-child")


def main(arguments: list[str]) -> int:
    if unmet := requirements.unmet():
        raise SandboxError(f"The real node cannot run here: {unmet}.")
    if refusal := subprocess.run([*_UNSHARE, "true"], capture_output=True, check=False).stderr:
        raise SandboxError(f"The real node cannot run here: {refusal.decode().strip()}.")
    asyncio.run(programs.locate())

    state = Path(tempfile.mkdtemp(prefix="grove-node-"))
    command = [*_UNSHARE, "--mount-proc", sys.executable, "-m", "hack.node.init", state, *arguments]
    try:
        return subprocess.run(command, timeout=_TIME_LIMIT_SECONDS, check=False).returncode
    except subprocess.TimeoutExpired:
        raise SandboxError(f"The run was ended after {_TIME_LIMIT_SECONDS} s.") from None
    finally:
        _report_or_remove(state)


def _report_or_remove(state: Path) -> None:
    """A run that has passed empties the folder itself."""
    if any(state.iterdir()):
        print(f"The logs of the cluster and of its pods are in {state}", file=sys.stderr)
    else:
        shutil.rmtree(state)


if __name__ == "__main__":
    try:
        sys.exit(main(sys.argv[1:]))
    except SandboxError as error:
        sys.exit(str(error))
    except KeyboardInterrupt:
        sys.exit(130)
