"""The last released Grove, taken from the repository's own history."""

import subprocess
import sys
from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory

from tests.support.manifests import ROOT

COMMIT = "add503a"
TAG = "released"
"""An operator pod with this image tag runs the release."""


@cache
def _checkout():
    """The folder is removed when this process ends."""
    folder = TemporaryDirectory(prefix="grove-release-")
    command = "git", "-C", ROOT, "archive", COMMIT, "src", "manifests"
    archive = subprocess.run(command, capture_output=True, check=False)
    if archive.returncode != 0:
        raise RuntimeError(
            f"cannot read the release {COMMIT}: {archive.stderr.decode().strip()}; "
            "in a shallow clone, run `git fetch --unshallow`"
        )
    subprocess.run(("tar", "-x", "-C", folder.name), input=archive.stdout, check=True)
    return folder


def path(*parts):
    return Path(_checkout().name, *parts)


def command(*arguments):
    """The command line of the release's `grove`."""
    start = f"import sys; sys.path.insert(0, {str(path('src'))!r}); import grove.__main__"
    return [sys.executable, "-c", start, *arguments]


async def install_crds(sandbox):
    await sandbox.kubectl("replace", "--filename", path("manifests/chart/crds"))
