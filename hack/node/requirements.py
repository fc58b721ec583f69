"""What the real node needs of a machine."""

import os
import platform
import shutil
import sys
import tempfile
from pathlib import Path

from grove.sandbox import binaries
from hack.node import containment
from tests.support.manifests import ROOT

_COMMANDS = ("unshare", "setpriv", "mount", "apt-get", "dpkg", "ldd")
_CONTROLLERS = {"cpu", "cpuacct", "cpuset", "memory"}


def unmet() -> str | None:
    """Say what this machine lacks, if anything."""
    if sys.platform != "linux":
        return "it needs Linux"
    if os.geteuid() != 0:
        return "it needs root"
    if missing := [command for command in _COMMANDS if not shutil.which(command)]:
        return f"it needs {', '.join(missing)} on the PATH"
    system = platform.freedesktop_os_release()
    if (system["ID"], system.get("VERSION_ID")) != ("debian", "12"):
        return f"it uses the packages of Debian 12, and this is {system['PRETTY_NAME']}"
    if not _CONTROLLERS.issubset(o for each in containment.hierarchies() for o in each.options):
        return "it has been tried only with cgroup v1, which this machine does not mount"
    folders = ROOT, sys.prefix, sys.base_prefix, binaries.cache_folder(), tempfile.gettempdir()
    for needed in folders:
        for private in containment.PRIVATE:
            if Path(needed).resolve().is_relative_to(private):
                return f"it has a {private} of its own, which would hide {needed}"
    return None
