"""The example for llm-d: its router's settings fit the labels that its set's pods get."""

from collections import Counter, defaultdict

import yaml

from grove.api import kinds
from tests.support.manifests import ROOT
from tests.support.simulation import Simulation

FOLDER = ROOT / "examples/llm-d"


def test_the_router_counts_only_leaders_and_has_a_whole_revision_throughout_an_update():
    screener = yaml.safe_load((FOLDER / "router.yaml").read_text())["plugins"][0]["parameters"]
    gating, text = screener["revisionGating"], (FOLDER / "set.yaml").read_text()
    sim = Simulation(yaml.safe_load(text)).settle()

    def whole_revisions():
        pods, roles = sim.pods(), defaultdict(Counter)
        for pod in (pods[name] for name in sim.selected_by(screener["scope"]["labelSelector"])):
            own = pod.metadata.labels
            roles[own[gating["revisionLabelKey"]]][own[gating["roleLabelKey"]]] += pod.ready
        required = gating["requiredRoles"]
        return {token: n for token, n in roles.items() if all(n[role] for role in required)}

    seen = [whole_revisions()]
    sim.after_write = lambda _: seen.append(whole_revisions())
    sim.apply(yaml.safe_load(text.replace("routing-sidecar:v", "routing-sidecar:next-"))).settle()

    assert all(seen)
    assert [*seen[0].values()] == [*seen[-1].values()] == [{"prefill": 2, "decode": 1}]
    assert seen[0].keys() != seen[-1].keys()
    assert len(sim.all(kinds.POD)) == 6
