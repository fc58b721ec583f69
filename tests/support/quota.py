"""A stand-in for a ResourceQuota on pods, for a `Simulation`."""

from grove.api import kinds
from grove.offline.driver import Refusal
from grove.plan.core.writes import Create

BACKOFF = 60
"""Seconds after which the in-memory driver has retried whatever was refused."""
_EXCEEDED = "exceeded quota: team, requested: pods=1"


class Quota:
    def __init__(self, sim, pods):
        self.pods = pods
        self.refused = []
        """For each refused pod, the name of its clique."""
        self._sim = sim
        sim.admit = self._admit

    def _admit(self, write):
        is_new_pod = isinstance(write, Create) and write.kind == kinds.POD
        if is_new_pod and len(list(self._sim.harness.view.pods)) >= self.pods:
            prefix = write.manifest["metadata"]["generateName"]
            self.refused.append(write.manifest["metadata"]["ownerReferences"][0]["name"])
            # Like the API server, this names a pod that differs with each attempt.
            raise Refusal(f'pods "{prefix}{len(self.refused):05}" is forbidden: {_EXCEEDED}')
        return write
