"""The nodes of a trial that drains, fills or adds some."""

from typing import NamedTuple

from grove.api import kinds
from grove.runtime.api import Selector
from grove.runtime.objects import Key
from grove.sandbox.nodes import node
from tests.support.manifests import HOST, RACK, ZONE

OWNER = "chaos.grove.io/trial"
"""The label of a trial's nodes, and the taint that keeps other trials' pods off them."""
POOL = "chaos.grove.io/pool"


class Node(NamedTuple):
    name: str
    pool: str = "main"
    rack: str = "a"

    def key(self, ns):
        return Key("", f"{ns.name}-{self.name}")


DRAINED, OTHER = Node("drained", "drained"), Node("other")
"""A story that has the first must leave no pod on it."""


async def add(ns, *nodes):
    for each in nodes:
        name = each.key(ns).name
        own = {HOST: name, RACK: each.rack, ZONE: "zone", OWNER: ns.name, POOL: each.pool}
        spec = {"taints": [{"key": OWNER, "effect": "NoSchedule"}]}
        manifest = node(0) | {"metadata": {"name": name, "labels": own}, "spec": spec}
        await ns.api(kinds.NODE).apply(manifest, field_manager="test")


async def remove_all(ns):
    api = ns.api(kinds.NODE)
    for each in (await api.list(labels=Selector({OWNER: ns.name}))).items:
        await api.delete(Key("", each["metadata"]["name"]), uid=each["metadata"]["uid"])


async def patch_drained_node(ns, patch):
    await ns.api(kinds.NODE).patch(DRAINED.key(ns), patch)


async def pods_on_drained_node(ns):
    return list(await ns.list(kinds.POD, fields=Selector({"spec.nodeName": DRAINED.key(ns).name})))
