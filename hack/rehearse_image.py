"""Carries out the Dockerfile with no container engine, in a temporary folder.

This Python stands for the base image. So it shows that the steps and the entry point work from
the files that the build is given, and nothing of the base image itself.
"""

import json
import os
import re
import shlex
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
_IN_THE_IMAGE = re.compile(r"(?<![\w.:-])/(?=source|tools|opt/)")


def instructions() -> Iterator[tuple[str, str]]:
    lines = (ROOT / "Dockerfile").read_text().replace("\\\n", " ").splitlines()
    for line in lines:
        if line and not line.startswith("#"):
            verb, _, rest = line.partition(" ")
            if verb not in ("ARG", "USER"):
                yield verb, rest


def copy(sources: list[str], target: Path) -> None:
    given = [line[1:] for line in (ROOT / ".dockerignore").read_text().split() if line[0] == "!"]
    for source in sources:
        if source not in given:
            sys.exit(f".dockerignore keeps {source} from the build")
        if (ROOT / source).is_dir():
            shutil.copytree(ROOT / source, target, ignore=shutil.ignore_patterns("__pycache__"))
        else:
            shutil.copy(ROOT / source, target)


def rehearse(root: Path) -> None:
    (root / "bin").mkdir()
    (root / "bin/python").symlink_to(Path(sys.executable).resolve())
    base = {name: value for name, value in os.environ.items() if not name.startswith("PYTHON")}
    base["PATH"] = f"{root}/bin:{os.defpath}"
    env, folder = base, root
    for verb, text in instructions():
        rest = _IN_THE_IMAGE.sub(f"{root}/", text)
        match verb, shlex.split(rest):
            case "FROM", _:
                env, folder = dict(base), root
            case "ENV", pairs:
                env |= dict(pair.replace("$PATH", env["PATH"]).split("=", 1) for pair in pairs)
            case "WORKDIR", [path]:
                (folder := Path(path)).mkdir()
            case "COPY", ["--from=build", kept, same] if kept == same:
                for left_behind in set(root.iterdir()) - {root / "bin", Path(kept).parent}:
                    shutil.rmtree(left_behind)
            case "COPY", [*sources, target]:
                copy(sources, folder / target)
            case "RUN", _:
                subprocess.run(
                    rest, shell=True, cwd=folder, env=env | {"PIP_QUIET": "1"}, check=True
                )
            case "ENTRYPOINT", _:
                check(json.loads(rest), env, root)
            case _:
                sys.exit(f"cannot rehearse: {verb} {text}")


def check(entrypoint: list[str], env: dict[str, str], root: Path) -> None:
    """With no cluster to be found, it gets as far as saying so: after all of its imports."""
    lost = env | {"KUBECONFIG": str(root / "none")}
    result = subprocess.run(entrypoint, cwd=root, env=lost, capture_output=True, check=False)
    if b"there is no kubeconfig" not in result.stderr:
        sys.exit(f"the entry point failed: {result.stderr.decode()}")
    pins = {_canonical(line) for line in (ROOT / "constraints.txt").read_text().splitlines()}
    installed = _packages(root)
    if loose := [pin for pin in installed if _canonical(pin) not in pins]:
        sys.exit(f"not pinned in constraints.txt: {', '.join(loose)}")
    print(f"The Dockerfile's steps install {len(installed)} packages, and its entry point runs.")


def check_arm64(root: Path) -> None:
    """The build takes only wheels, so each pinned package needs one for that architecture too."""
    tags = "manylinux2014", "manylinux_2_28", "manylinux_2_34"  # The base image has glibc 2.36.
    command = [sys.executable, "-m", "pip", "download", "--quiet", "--disable-pip-version-check"]
    command += "--only-binary=:all:", "--no-deps", f"--dest={root / 'arm64'}"
    command += (f"--platform={tag}_aarch64" for tag in tags)
    subprocess.run([*command, *_packages(root)], check=True)
    print("Each of them has a wheel for arm64.")


def _packages(root: Path) -> list[str]:
    """Those that the steps have installed, apart from Grove."""
    pins = (path.stem.replace("-", "==") for path in root.glob("opt/**/*.dist-info"))
    return [pin for pin in pins if not pin.startswith("grove_")]


def _canonical(pin: str) -> str:
    return pin.lower().replace("-", "_")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        rehearse(Path(scratch))
        check_arm64(Path(scratch))
