"""Sets with a disruption budget on the sandbox's nodes, and drains of those nodes, in memory."""

from grove.api import kinds
from tests.support.census import Census, units
from tests.support.datacenter import Datacenter
from tests.support.manifests import budget, clique, gpus, group, pack, pcs

KARPENTER = {"key": "karpenter.sh/disrupted", "effect": "NoSchedule"}
NO_DIP = {"maxSurge": 1, "maxUnavailable": 0}
DRIVER_UPGRADE = "nvidia.com/gpu-driver-upgrade-state"
LAPSE = 120
"""Seconds after which a grant or a refusal no longer stands."""
RETRY = 5
"""Seconds after which `kubectl drain` repeats an eviction."""


def role(name, count=1, tag="1", spec=None, **fields):
    """Each pod takes a whole node."""
    pod_spec = gpus(8) | (spec or {})
    pod_spec["containers"][0]["image"] = f"m:{tag}"
    return clique(name, count, podSpec=pod_spec, **fields)


def instances(size, most, tag="1", *, pace=None, spec=None, **fields):
    """A group `g` whose instances take two nodes in one rack."""
    own = group("g", "l", "w", replicas=size, rollingUpdate=pace) | budget(most) | pack("rack")
    return pcs(role("l", 1, tag, spec), role("w", 1, tag, spec), groups=[own], **fields)


def pods(size, most, tag="1", *, pace=None, spec=None, **fields):
    """A standalone clique `g`."""
    return pcs(role("g", size, tag, spec, minAvailable=1, pace=pace) | budget(most), **fields)


class Site:
    """One set on a `Datacenter`. From its start on, new pods load until `finish_loading`."""

    def __init__(self, manifest, **datacenter):
        self.datacenter = Datacenter(**datacenter)
        self.sim = self.datacenter.add(manifest).settle()
        self.census = Census(self.sim)
        self.sim.starts = lambda pod: False

    def finish_loading(self):
        self.sim.starts = lambda pod: True
        self.sim.settle().starts = lambda pod: False
        return self

    def settle(self):
        self.sim.settle()
        return self

    def wait(self, seconds):
        self.sim.settle().wait(seconds).settle()
        return self

    def units(self):
        """The pods of each unit of `g` that are not terminating, by index and then by hostname."""
        found = {i: [p for p in own if p.live] for (_, i), own in sorted(units(self.sim).items())}
        return {i: sorted(own, key=lambda p: p.spec.hostname) for i, own in found.items() if own}

    def hostname(self, index, rank=-1):
        return self.units()[index][rank].spec.hostname

    def node(self, index, rank=-1):
        return self.units()[index][rank].spec.node_name

    def free_nodes(self):
        return [name for name in self.datacenter.nodes if self.datacenter.free(name) == 8]

    def in_another_rack(self, count=2):
        """Free nodes of one rack that has none of the set's pods."""
        used = {node[:5] for node in self.sim.nodes()}
        return [name for name in self.free_nodes() if name[:5] not in used][:count]

    def leave_room_for_one_unit(self):
        return self.leave_free(*self.in_another_rack(len(self.units()[0])))

    def leave_free(self, *names):
        """Other workloads take every other free node."""
        self.datacenter.occupy({name: 8 for name in self.free_nodes() if name not in names})
        return self

    def taint(self, *names, taint=KARPENTER):
        for name in names:
            self.sim.patch(kinds.NODE, name, {"spec": {"taints": [taint] if taint else None}})
        return self

    def label(self, *names, value="upgrade-required"):
        for name in names:
            self.sim.patch(kinds.NODE, name, {"metadata": {"labels": {DRIVER_UPGRADE: value}}})
        return self

    def drain(self, *names):
        """Retries as kubectl does, while new pods load, until the nodes are empty."""
        for _ in range(50):
            if not self.sim.drain(*names):
                return self.settle()
            self.wait(RETRY).finish_loading()
        raise AssertionError(f"the drain does not finish: {self.moving()}")

    def moving(self):
        """The set's condition Moving as "reason: message", or None."""
        condition = self.sim.pcs.status.condition("Moving")
        return condition and f"{condition.reason}: {condition.message}"
