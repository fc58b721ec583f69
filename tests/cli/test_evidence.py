"""`grove explain` answers also if the API server is slow to find Events."""

import asyncio

from grove.api import kinds
from grove.api.core import Builtin
from grove.cli import evidence
from tests.support.manifests import clique, pcs
from tests.support.simulation import Simulation


class SlowForEvents:
    def __init__(self, pod):
        self.warnings, self._pod = [], pod

    async def try_list(self, kind, *_, **__):
        if kind.kind == "Event":
            await asyncio.Future()
        return [self._pod] if kind == kinds.POD else None


async def test_events_that_take_too_long_cost_a_warning_and_not_the_answer(monkeypatch):
    monkeypatch.setattr(evidence, "_EVENT_SECONDS", 0.01)
    sim = Simulation(pcs(clique("w"))).settle().unready("app-0-w-0")
    metadata, spec = sim.pods()["app-0-w-0"].metadata, sim.pod_spec("app-0-w-0")
    session = SlowForEvents(Builtin(metadata, spec))

    found = await evidence.gather_evidence(session, sim.snapshot(), None)

    assert (found.pod_details[metadata.uid].spec, len(session.warnings)) == (spec, 1)
    assert session.warnings[0].startswith("Events took over")
