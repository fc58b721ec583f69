"""Finds the control plane's programs, and fetches them on first use."""

import asyncio
import fcntl
import itertools
import os
import sys
from collections.abc import Awaitable, Callable, Sequence
from pathlib import Path

from grove.sandbox import SandboxError

PROGRAMS = ("etcd", "kube-apiserver", "kube-controller-manager", "kube-scheduler", "kubectl")
KUBERNETES_VERSION = "1.34.3"

_CHANNEL = "conda-forge"
_PACKAGES = (
    f"kubernetes-server =={KUBERNETES_VERSION}",
    f"kubernetes-client =={KUBERNETES_VERSION}",
    "etcd >=3.4.16",
)
_ALTERNATIVE = f"set KUBEBUILDER_ASSETS to a folder with {', '.join(PROGRAMS)}"


async def locate() -> dict[str, Path]:
    """Find each program in KUBEBUILDER_ASSETS, or else in the cache."""
    found = {}
    if assets := os.environ.get("KUBEBUILDER_ASSETS"):
        folder = Path(assets).absolute()
        found = {name: folder / name for name in PROGRAMS if (folder / name).is_file()}
        if not found:
            raise SandboxError(f"there are no programs in {assets}; unset or {_ALTERNATIVE}")
    if len(found) < len(PROGRAMS):
        prefix = await cached(f"Kubernetes {KUBERNETES_VERSION}", _PACKAGES, _ALTERNATIVE)
        found = {name: prefix / "bin" / name for name in PROGRAMS} | found
    return found


def cache_folder() -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "grove"


async def cached(title: str, packages: Sequence[str], alternative: str) -> Path:
    """Return a folder with these packages. `alternative` is the advice if fetching fails."""
    return await filled_once(title, lambda prefix: _fetch(title, packages, alternative, prefix))


async def filled_once(title: str, fill: Callable[[Path], Awaitable[None]]) -> Path:
    """Return a folder in the cache, and call `fill` on it unless an earlier call has succeeded."""
    cache = cache_folder()
    prefix = cache / title.lower().replace(" ", "-")
    complete = prefix / ".complete"
    if complete.exists():
        return prefix
    try:
        prefix.mkdir(parents=True, exist_ok=True)
        with (cache / "fetch.lock").open("w") as lock:
            await _acquire(lock.fileno())
            if not complete.exists():
                await fill(prefix)
                complete.touch()
    except OSError as error:
        raise SandboxError(
            f"cannot write to {cache}: {error.strerror}; set XDG_CACHE_HOME to a folder of yours"
        ) from error
    return prefix


async def _acquire(lock: int) -> None:
    """Take the lock by polling, since a thread that blocks on it could not be interrupted."""
    for attempt in itertools.count():
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            break
        except BlockingIOError:
            if attempt == 0:
                print("Waiting for another process to finish its download", file=sys.stderr)
            await asyncio.sleep(0.5)


async def _fetch(title: str, packages: Sequence[str], alternative: str, prefix: Path) -> None:
    cache = prefix.parent
    try:
        import rattler
    except ImportError:
        raise SandboxError(
            f"fetching {title} needs the `sandbox` extra; "
            f"run `pip install py-rattler`, or {alternative}"
        ) from None

    print(f"Fetching {title} into {cache} (once)", file=sys.stderr)
    try:
        records = await rattler.solve(
            [_CHANNEL],
            packages,
            gateway=rattler.Gateway(cache_dir=cache / "index"),
            virtual_packages=rattler.VirtualPackage.detect(),
        )
        await rattler.install(records, prefix, cache_dir=cache / "packages", show_progress=True)
    except Exception as error:  # Its errors share no base class.
        reason = " ".join(str(error).split())
        raise SandboxError(
            f"cannot fetch {title} from {_CHANNEL}: {reason}; try again, or {alternative}"
        ) from error
