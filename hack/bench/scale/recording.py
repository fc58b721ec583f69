"""What Grove made, written down so that the floor can make the very same."""

from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

import orjson

from grove.api import kinds, labels
from grove.runtime.api import Api
from grove.runtime.client import Client
from hack.bench.stage import NAMESPACE

KINDS = {
    kind.kind: kind
    for kind in (
        *(kinds.SET, kinds.REVISION),
        *(kinds.SERVICE, kinds.GROUP, kinds.CLIQUE, kinds.POD, kinds.GANG),
    )
}
"""Owners come before what they own."""

_SERVERS_OWN = ("resourceVersion", "generation", "creationTimestamp", "managedFields")


async def record(client: Client, file: Path) -> None:
    """One line for the sets with their revisions, then one for each set replica."""
    lines = defaultdict(list)
    for kind in KINDS.values():
        for obj in (await Api(client, kind, dict).list(NAMESPACE)).items:
            own = obj["metadata"].get("labels", {})
            if labels.SET_REPLICA in own:
                lines[own[labels.PART_OF], int(own[labels.SET_REPLICA])].append(_as_written(obj))
            elif kind != kinds.SERVICE:
                lines["", 0].append(_as_written(obj))
    file.write_bytes(b"\n".join(b"[%b]" % b",".join(lines[key]) for key in sorted(lines)))


def replay(file: Path) -> Iterator[list[dict]]:
    with file.open("rb") as lines:
        yield from map(orjson.loads, lines)


def _as_written(obj: dict) -> bytes:
    """Without what the server, the scheduler and the kubelet added."""
    for name in _SERVERS_OWN:
        obj["metadata"].pop(name, None)
    if obj["kind"] in (kinds.POD.kind, kinds.SERVICE.kind):
        del obj["status"]
    if obj["kind"] == kinds.POD.kind:
        spec = obj["spec"]
        del spec["nodeName"], spec["volumes"], spec["tolerations"]
        for container in spec["containers"]:
            del container["volumeMounts"]
    return orjson.dumps(obj)
