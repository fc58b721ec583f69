"""`grove explain` classifies by codes, so the operator's messages can be reworded freely."""

from dataclasses import replace

import pytest

from grove.api import kinds
from grove.insight.causes import explain
from grove.insight.causes.cause import Evidence, Why
from grove.offline.driver import Refusal
from grove.plan.core.writes import Create
from tests.support.datacenter import Datacenter
from tests.support.manifests import clique, gpus, pack, pcs, pod_spec, sharing
from tests.support.simulation import Simulation
from tests.support.views import environment

QUOTA = 'pods "w" is forbidden: exceeded quota: team, requested: pods=1'
MISLEADING = (
    "gang: it needs room in the cluster, and no node suits their selectors and tolerations; "
    "ResourceClaimTemplate not found"
)


def held(workers):
    site = Datacenter()
    sim = site.add(pcs(workers))
    site.settle()
    return sim


def refused(reason):
    def admit(write):
        if isinstance(write, Create) and write.kind == kinds.POD:
            raise Refusal(reason)
        return write

    sim = Simulation(pcs(clique("w")))
    sim.admit = admit
    return sim.settle()


def without_template():
    manifest = pcs(clique("w"), **sharing(("absent", "AllReplicas")))
    return Simulation(manifest, environment(served={kinds.CLAIM})).settle()


STATES = {
    Why.NO_CAPACITY: lambda: held(clique("w", 17, podSpec=gpus(8))),
    Why.NO_DOMAIN_FITS: lambda: held(clique("w", 5, podSpec=gpus(8)) | pack("rack")),
    Why.NO_MATCHING_NODE: lambda: held(clique("w", 2, podSpec=pod_spec(nodeSelector={"a": "b"}))),
    Why.CLAIM_TEMPLATE_MISSING: without_template,
    Why.QUOTA_EXCEEDED: lambda: refused(QUOTA),
    Why.WRITE_FAILED: lambda: refused("a policy denies it"),
    Why.INVALID_SPEC: lambda: Simulation(pcs(clique("w"), clique("w"))).settle(),
}


def with_statuses(snapshot, edit):
    """Applies `edit` to the status of each of Grove's objects, as JSON."""

    def edited(obj):
        status = type(obj.status).model_validate(edit(obj.status.manifest()))
        return obj.model_copy(update={"status": status})

    lists = ("groups", "cliques", "pod_gangs")
    children = {name: list(map(edited, getattr(snapshot, name))) for name in lists}
    return replace(snapshot, pcs=edited(snapshot.pcs), **children)


def reworded(value, words, key=None):
    """Replaces every message with `words`, and keeps only what it quotes of the API server."""
    if isinstance(value, dict):
        return {name: reworded(item, words, name) for name, item in value.items()}
    if isinstance(value, list):
        return [reworded(item, words) for item in value]
    if key in ("message", "description"):
        return f"{words} ({QUOTA})" if QUOTA in value else words
    return value


def causes(sim, edit=lambda status: status):
    return explain(with_statuses(sim.snapshot(), edit), Evidence(), sim.now)


@pytest.mark.parametrize("words", ["something is wrong", MISLEADING])
@pytest.mark.parametrize("why", STATES)
def test_rewording_the_operators_messages_changes_no_classification(why, words):
    sim = STATES[why]()

    before, after = causes(sim), causes(sim, lambda status: reworded(status, words))

    assert before[0].why is why
    assert [(c.why, c.advice) for c in after] == [(c.why, c.advice) for c in before]
    assert words[1:] in after[0].sentence


def test_a_gang_status_without_a_shortfall_is_quoted_whole():
    sim = STATES[Why.NO_CAPACITY]()

    (cause,) = causes(sim, lambda status: status | {"shortfall": None})

    assert cause.why is Why.UNSCHEDULABLE
    assert cause.sentence.startswith("Gang app-0 waits for room: it needs 136 nvidia.com/gpu")


def test_an_error_without_a_reason_is_quoted_whole():
    def without_reasons(status):
        errors = [error | {"reason": None} for error in status.get("lastErrors", ())]
        return status | {"lastErrors": errors}

    root, *_ = causes(without_template(), without_reasons)

    assert root.why is Why.WRITE_FAILED
    assert root.sentence.startswith("Cannot read ResourceClaimTemplate demo/absent")


def test_the_shortfall_is_cleared_once_the_gang_fits():
    site = Datacenter()
    sim = site.add(pcs(clique("w", 17, podSpec=gpus(8))))
    site.settle()
    assert sim.get(kinds.GANG, "app-0").status.shortfall.reason == "NoCapacity"

    sim.scale(kinds.CLIQUE, "app-0-w", 2)
    site.settle()

    assert sim.get(kinds.GANG, "app-0").status.shortfall is None
