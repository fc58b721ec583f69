"""Reads a cluster with the user's own rights."""

from pathlib import Path
from typing import NamedTuple


class Target(NamedTuple):
    """kubectl's flags."""

    kubeconfig: Path | None = None
    context: str | None = None
    namespace: str | None = None
    all_namespaces: bool = False
