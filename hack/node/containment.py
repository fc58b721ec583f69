"""Sets up new namespaces so that a kubelet runs in them, and cannot change the machine."""

import re
import socket
import subprocess
from pathlib import Path
from typing import NamedTuple

NODE_NAME, NODE_ADDRESS, BRIDGE = "node", "10.88.0.1", "cni0"
POD_RANGE, SERVICE_RANGE = "10.88.0.0/16", "10.96.0.0/16"
PRIVATE = ("/run", "/var/lib", "/var/log", "/dev/shm")
"""Folders that start empty, and end with the namespaces."""
SCRATCH = Path("/run/scratch")

# The kubelet sets these sysctls unless they read so already. No namespace separates them.
_KUBELETS_SYSCTLS = {"kernel/panic": 10, "kernel/panic_on_oops": 1, "vm/overcommit_memory": 1}
# Without an address of its own, a bridge takes one from its ports, which come and go with pods.
_BRIDGE_MAC = "02:00:0a:58:00:01"


class Mount(NamedTuple):
    path: str
    type: str
    options: list[str]


def hierarchies() -> list[Mount]:
    """The machine's cgroup v1 hierarchies."""
    return [mount for mount in _mounts() if mount.type == "cgroup"]


def contain(state: Path, busybox: Path) -> None:
    """Leave only `state` writable of the machine's files, and make the node's network."""
    cgroups = hierarchies()
    _protect_files(state)
    _protect_cgroups(cgroups)
    _protect_sysctls()
    # The kubelet needs shared mounts. Before this point, those above would spread to each other.
    _mount("--make-rshared", "/")
    _make_network(busybox)


def _protect_files(state: Path) -> None:
    paths = {mount.path for mount in _mounts() if not mount.path.startswith(("/proc", "/sys"))}
    _mount("--bind", state, state)
    for path in sorted(paths):
        _make_read_only(path)
    for path in PRIVATE:
        _mount("--types=tmpfs", "tmpfs", path)
    SCRATCH.mkdir()
    _cover("/etc/resolv.conf", f"nameserver {NODE_ADDRESS}")
    _cover("/etc/hosts", f"127.0.0.1 localhost\n{NODE_ADDRESS} {NODE_NAME}")


def _protect_cgroups(cgroups: list[Mount]) -> None:
    _mount("--types=sysfs", "--read-only", "sysfs", "/sys")
    _mount("--types=tmpfs", "tmpfs", "/sys/fs/cgroup")
    for path, _, options in cgroups:
        controllers = [o for o in options if o != "rw" and not o.startswith("release_agent=")]
        Path(path).mkdir(exist_ok=True)
        _mount("--types=cgroup", "--read-only", "-o", ",".join(controllers), "cgroup", path)
    _make_read_only("/sys/fs/cgroup")


def _protect_sysctls() -> None:
    _mount("--bind", "/proc/sys/net", "/proc/sys/net")
    _mount("--rbind", "/proc/sys", "/proc/sys")
    _make_read_only("/proc/sys")
    for name, value in _KUBELETS_SYSCTLS.items():
        _cover(f"/proc/sys/{name}", str(value))


def _make_network(busybox: Path) -> None:
    socket.sethostname(NODE_NAME)
    for arguments in (
        "link set lo up",
        f"link add {BRIDGE} type bridge",
        f"link set {BRIDGE} address {_BRIDGE_MAC} up",
        f"address add {NODE_ADDRESS}/{POD_RANGE.partition('/')[2]} dev {BRIDGE}",
        f"route add {SERVICE_RANGE} dev {BRIDGE}",
    ):
        subprocess.run([busybox, "ip", *arguments.split()], check=True)
    Path("/proc/sys/net/ipv4/ip_forward").write_text("1")


def _cover(path: str, content: str) -> None:
    """Put a file of our own over this one."""
    own, target = SCRATCH / Path(path).name, Path(path).resolve()
    own.write_text(content + "\n")
    if not target.exists():  # It is a link into one of the private folders.
        target.parent.mkdir(parents=True, exist_ok=True)
        target.touch()
    _mount("--bind", own, target)


def _make_read_only(path: str) -> None:
    """With `bind`, this changes only our mount. Without it, it would change the file system."""
    _mount("-o", "remount,bind,ro", path)


def _mount(*arguments: str | Path) -> None:
    subprocess.run(["mount", "--no-mtab", *arguments], check=True)


def _mounts() -> list[Mount]:
    rows = map(str.split, Path("/proc/self/mounts").read_text().splitlines())
    return [Mount(_unescaped(row[1]), row[2], row[3].split(",")) for row in rows]


def _unescaped(path: str) -> str:
    return re.sub(r"\\([0-7]{3})", lambda octal: chr(int(octal[1], 8)), path)
