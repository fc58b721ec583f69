"""The node's programs, fetched on first use into the sandbox's cache."""

import subprocess
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path

from grove.sandbox import SandboxError, binaries
from hack import tools

_DEBIAN_PACKAGES = (
    "busybox-static",
    "containerd",
    "containernetworking-plugins",
    "nftables",
    # The libraries of nftables that a minimal system lacks.
    *("libnftables1", "libnftnl11", "libxtables12", "libmnl0", "libjansson4"),
    *("libedit2", "libbsd0"),
)
_CONDA_PACKAGES = (
    "crun ==1.27",
    "coredns ==1.8.4",
    f"kubernetes-node =={binaries.KUBERNETES_VERSION}",
)
# The machine's own hooks would refresh its caches.
_APT_CONFIG = """
#clear APT::Update::Post-Invoke;
#clear APT::Update::Post-Invoke-Success;
Dir::State::Lists "{folder}/lists";
Dir::Cache "{folder}";
"""


@dataclass(frozen=True)
class Programs:
    control_plane: dict[str, Path]
    conda: Path
    """The folder with kubelet, kube-proxy, crun and coredns."""
    debian: Path
    """The root under which Debian's packages are unpacked."""

    @property
    def busybox(self) -> Path:
        return self.debian / "bin/busybox"


async def locate() -> Programs:
    await tools.locate("helm")  # It renders the operator's rights, once the network is gone.
    title = f"Node programs {binaries.KUBERNETES_VERSION}"
    conda = await binaries.cached(title, _CONDA_PACKAGES, "use `make kind-e2e`")
    debian = await binaries.filled_once("Node packages Debian 12", _unpack_debian_packages)
    return Programs(await binaries.locate(), conda / "bin", debian)


async def _unpack_debian_packages(root: Path) -> None:
    """Nothing is installed, so no daemon starts, and the machine's package lists stay as is."""
    print(f"Fetching Debian's packages into {root} (once)", file=sys.stderr)
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        (folder / "lists/partial").mkdir(parents=True)
        (folder / "apt.conf").write_text(_APT_CONFIG.format(folder=folder))
        apt = "apt-get", f"--config-file={folder}/apt.conf"
        _run(folder, *apt, "update", "--error-on=any")
        _run(folder, *apt, "download", *_DEBIAN_PACKAGES)
        for package in folder.glob("*.deb"):
            _run(folder, "dpkg", "-x", package, root)


def _run(folder: Path, *command: str | Path) -> None:
    result = subprocess.run(command, cwd=folder, capture_output=True, text=True, check=False)
    if result.returncode != 0:
        raise SandboxError(f"cannot fetch Debian's packages: {result.stderr.strip()}")
