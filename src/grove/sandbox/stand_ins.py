"""Stand-ins for what schedulers and drivers would install: CRDs that take any field, and queues."""

from collections.abc import Collection, Iterator

from grove.api import kinds
from grove.api.base import Manifest
from grove.api.kinds import Kind
from grove.backends import BACKENDS, volcano
from grove.backends.kai import api as kai
from grove.features.mnnvl import COMPUTE_DOMAIN

_QUEUES: dict[Kind, Manifest] = {
    kai.QUEUE: {"metadata": {"name": "default-queue"}, "spec": {}},
    volcano.QUEUE: {"metadata": {"name": "default"}, "spec": {}, "status": {"state": "Open"}},
}


def definitions(schedulers: Collection[str]) -> Iterator[Manifest]:
    yield definition(COMPUTE_DOMAIN, "Namespaced")
    for backend in (BACKENDS[name] for name in schedulers):
        yield from (definition(kind, "Namespaced") for kind in backend.writes)
        yield from (definition(kind, "Cluster") for kind in backend.reads)


def definition(kind: Kind, scope: str) -> Manifest:
    schema = {"type": "object", "x-kubernetes-preserve-unknown-fields": True}
    version = {"name": kind.version, "served": True, "storage": True}
    version["subresources"] = {"status": {}}
    return {
        "apiVersion": kinds.CRD.api_version,
        "kind": kinds.CRD.kind,
        "metadata": {"name": kind.resource},
        "spec": {
            "group": kind.group,
            "names": {"kind": kind.kind, "plural": kind.plural},
            "scope": scope,
            "versions": [version | {"schema": {"openAPIV3Schema": schema}}],
        },
    }


def default_queues(installed: Collection[Kind]) -> Iterator[tuple[Kind, Manifest]]:
    for kind, queue in _QUEUES.items():
        if kind in installed:
            yield kind, {"apiVersion": kind.api_version, "kind": kind.kind, **queue}
