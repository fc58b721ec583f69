"""A binding's levels as a KAI Topology."""

from collections.abc import Sequence

from grove.api.base import Manifest
from grove.backends.kai.api import TOPOLOGY
from grove.plan.backend import TopologyFormat
from grove.plan.validation.naming import is_subdomain

_MAX_LEVELS = 16
_HOSTNAME = "kubernetes.io/hostname"


def _spec(keys: Sequence[str]) -> Manifest:
    return {"levels": [{"nodeLabel": key} for key in keys]}


def _keys(spec: Manifest) -> list[str]:
    """A level's alias is no concern of ours."""
    return [str(level.get("nodeLabel")) for level in spec.get("levels", ())]


def _flaw(keys: Sequence[str]) -> str | None:
    if len(keys) > _MAX_LEVELS:
        return f"KAI takes at most {_MAX_LEVELS} levels"
    if len(set(keys)) < len(keys):
        return "KAI takes each node label only once"
    if _HOSTNAME in keys[:-1]:
        return f"KAI takes {_HOSTNAME} only as the last level"
    for key in keys:
        if "/" in key and not is_subdomain(key.partition("/")[0]):
            return f"KAI needs a lower-case DNS name before the '/' of {key}"
    return None


FORMAT = TopologyFormat(TOPOLOGY, _spec, _keys, _flaw)
