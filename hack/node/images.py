"""Makes the node's images from busybox and this Python, since the node reaches no registry."""

import hashlib
import io
import json
import platform
import re
import subprocess
import sys
import sysconfig
import tarfile
from collections.abc import Iterator, Mapping
from pathlib import Path

from tests.support import engine

PAUSE = "pause:1"
# It does nothing, and stops when asked.
_IDLE = ["sh", "-c", "trap exit TERM; sleep 86400 & wait"]
_UNUSED_LIBRARY = re.compile(r"(site|dist)-packages|^(test|idlelib|ensurepip|config-)|\.opt-\d\.")


def write(archive: Path, busybox: Path) -> None:
    """Write all images as one archive, in the format of `docker save`."""
    applets = subprocess.check_output([busybox, "--list"], text=True).split()
    links = {f"bin/{name}": "busybox" for name in applets if name != "busybox"}
    base = _layer({"bin/busybox": busybox}, links)
    python = Path(sys.executable).resolve()
    runtime = {str(path): path for path in _python_files(python)}
    top = _layer(runtime | {"engine.py": Path(engine.PROGRAM)}, {})
    images = [
        ([PAUSE, "model:1", "model:2"], [base], _IDLE),
        (list(engine.IMAGES), [base, top], [str(python), "-IS", "/engine.py"]),
    ]

    blobs, manifest = {}, []
    for tags, layers, command in images:
        named = {hashlib.sha256(layer).hexdigest(): layer for layer in layers}
        config = {
            "os": "linux",
            "architecture": {"x86_64": "amd64", "aarch64": "arm64"}[platform.machine()],
            "config": {"Cmd": command, "Env": ["PATH=/bin"]},
            "rootfs": {"type": "layers", "diff_ids": [f"sha256:{digest}" for digest in named]},
        }
        config_name = f"{len(manifest)}.json"
        blobs |= named | {config_name: json.dumps(config).encode()}
        manifest.append({"Config": config_name, "RepoTags": tags, "Layers": list(named)})
    blobs["manifest.json"] = json.dumps(manifest).encode()
    with tarfile.open(archive, "w") as tar:
        for name, content in blobs.items():
            tar.addfile(_entry(name, size=len(content)), io.BytesIO(content))


def _python_files(python: Path) -> Iterator[Path]:
    """The interpreter, its standard library, and the shared libraries that they load."""
    library = Path(sysconfig.get_path("stdlib"))
    folders = (each for each in library.iterdir() if not _UNUSED_LIBRARY.search(each.name))
    paths = (path for each in folders for path in (each, *each.rglob("*")))
    files = [path for path in paths if path.is_file() and not _UNUSED_LIBRARY.search(path.name)]
    modules = [path for path in files if path.suffix == ".so"]
    needs = subprocess.run(["ldd", python, *modules], capture_output=True, text=True, check=False)
    yield from (python, *files)
    yield from map(Path, re.findall(r"(/\S+) \(0x", needs.stdout))


def _layer(files: Mapping[str, Path], links: Mapping[str, str]) -> bytes:
    content = io.BytesIO()
    with tarfile.open(fileobj=content, mode="w", dereference=True) as tar:
        tar.addfile(_entry("tmp", type=tarfile.DIRTYPE, mode=0o1777))
        for name, path in files.items():
            tar.add(path, name)
        for name, target in links.items():
            tar.addfile(_entry(name, type=tarfile.SYMTYPE, linkname=target))
    return content.getvalue()


def _entry(name: str, **fields: object) -> tarfile.TarInfo:
    entry = tarfile.TarInfo(name)
    for field, value in fields.items():
        setattr(entry, field, value)
    return entry
