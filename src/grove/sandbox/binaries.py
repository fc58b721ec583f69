"""Finds the control plane's programs, and fetches them on first use."""

import asyncio
import fcntl
import itertools
import os
import sys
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
    """Programs in KUBEBUILDER_ASSETS come first. Whatever it lacks comes from the cache."""
    found = {}
    if assets := os.environ.get("KUBEBUILDER_ASSETS"):
        folder = Path(assets).absolute()
        found = {name: folder / name for name in PROGRAMS if (folder / name).is_file()}
        if not found:
            raise SandboxError(f"there are no programs in {assets}; unset or {_ALTERNATIVE}")
    if len(found) < len(PROGRAMS):
        prefix = await _cached_prefix()
        found = {name: prefix / "bin" / name for name in PROGRAMS} | found
    return found


async def _cached_prefix() -> Path:
    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "grove"
    prefix = cache / f"kubernetes-{KUBERNETES_VERSION}"
    complete = prefix / ".complete"
    if complete.exists():
        return prefix
    try:
        prefix.mkdir(parents=True, exist_ok=True)
        with (cache / "fetch.lock").open("w") as lock:
            await _acquire(lock.fileno())
            if not complete.exists():
                await _fetch(cache, prefix)
                complete.touch()
    except OSError as error:
        raise SandboxError(
            f"cannot write to {cache}: {error.strerror}; set XDG_CACHE_HOME to a folder of yours"
        ) from error
    return prefix


async def _acquire(lock: int) -> None:
    """Polls, since a thread that blocks on the lock could not be interrupted."""
    for attempt in itertools.count():
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            break
        except BlockingIOError:
            if attempt == 0:
                print("Waiting for another sandbox to fetch Kubernetes", file=sys.stderr)
            await asyncio.sleep(0.5)


async def _fetch(cache: Path, prefix: Path) -> None:
    try:
        import rattler
    except ImportError:
        raise SandboxError(
            "fetching Kubernetes needs the `sandbox` extra; "
            f"run `pip install py-rattler`, or {_ALTERNATIVE}"
        ) from None

    print(f"Fetching Kubernetes {KUBERNETES_VERSION} into {cache} (once)", file=sys.stderr)
    try:
        records = await rattler.solve(
            [_CHANNEL],
            _PACKAGES,
            gateway=rattler.Gateway(cache_dir=cache / "index"),
            virtual_packages=rattler.VirtualPackage.detect(),
        )
        await rattler.install(records, prefix, cache_dir=cache / "packages", show_progress=True)
    except Exception as error:  # Its errors share no base class.
        reason = " ".join(str(error).split())
        raise SandboxError(
            f"cannot fetch Kubernetes from {_CHANNEL}: {reason}; try again, or {_ALTERNATIVE}"
        ) from error
