"""Programs that lint and tests need, fetched on first use. As a script, it runs one."""

import asyncio
import os
import sys
from pathlib import Path

from grove.sandbox import SandboxError, binaries

_PACKAGES = {
    "actionlint": ("actionlint", "1.7.12"),
    "helm": ("kubernetes-helm", "4.2.0"),
    "prometheus": ("prometheus", "2.34.0"),
    "shellcheck": ("shellcheck", "0.11.0"),
}


async def locate(name: str) -> Path:
    """A variable such as HELM names a program to use instead."""
    if own := os.environ.get(name.upper()):
        return Path(own)
    package, version = _PACKAGES[name]
    alternative = f"set {name.upper()} to the path of your own"
    prefix = await binaries.cached(f"{name} {version}", [f"{package} =={version}"], alternative)
    return prefix / "bin" / name


if __name__ == "__main__":
    try:
        program = asyncio.run(locate(sys.argv[1]))
    except SandboxError as error:
        sys.exit(str(error))
    os.execvp(program, sys.argv[1:])
