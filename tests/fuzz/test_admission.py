"""A damaged request is admitted or refused with a cause. It never meets a bug."""

import json
from collections import Counter
from types import SimpleNamespace

import yaml

from grove.api import kinds
from grove.offline.render import render
from grove.plan.reconcile.evictions import Evictions
from grove.plan.validation import validate_set
from grove.webhooks import protocol
from grove.webhooks.admission.edits import BindingAdmission, SetAdmission
from grove.webhooks.admission.evictions import EvictionAdmission
from grove.webhooks.admission.schemas import read
from tests.support.drains import eviction
from tests.support.fuzzing import attempts, mutated
from tests.support.manifests import (
    EVERY_SCHEDULER,
    ROOT,
    binding,
    budget,
    chat,
    clique,
    on_kai,
    on_volcano,
    pcs,
)
from tests.support.simulation import Simulation
from tests.support.views import NothingStored, environment

ENVELOPE = {"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview"}
ENVIRONMENT = environment(EVERY_SCHEDULER)
EXAMPLES = [
    document
    for name in ("gb200/nvl72.yaml", "shared-claims.yaml")
    for document in yaml.safe_load_all((ROOT / "examples" / name).read_text())
    if document["kind"] == "PodCliqueSet"
]
SETS = [
    *EXAMPLES,
    chat(),
    on_kai(clique("w", pace={"progressDeadline": "1m"})),
    on_volcano(clique("w")),
    pcs(
        clique("w", 4, pace={"maxSurge": "25%", "maxUnavailable": 0, "partition": 1}),
        strategy={"type": "Coherent", "updateScope": "AllComponents"},
    ),
]


def damaged_request(sound, chance):
    """Mostly its object, which users write, and at times the envelope or the stored object."""
    kind = {"group": "grove.io", "version": chance.choice(["v1alpha1", "v1beta1"])}
    request = {"uid": "u", "kind": kind | {"kind": sound["kind"]}, "namespace": "default"}
    request |= {"operation": "CREATE", "userInfo": {"username": "admin"}}
    request["object"] = mutated(sound, chance)
    if chance.random() < 0.4:
        old = mutated(sound, chance) if chance.random() < 0.5 else sound
        request |= {"operation": "UPDATE", "oldObject": old}
    request = mutated(request, chance) if chance.random() < 0.1 else request
    return json.dumps(ENVELOPE | {"request": request}).encode()


async def verdict(handler, body):
    try:
        answer = await handler(protocol.parse(body))
    except protocol.MalformedRequest as error:
        assert str(error)  # noqa: PT017
        return "malformed"
    response = json.loads(answer.encode("u"))["response"]
    if response.get("status", {}).get("code") == 429:
        assert "disruptionBudget needs" in response["status"]["message"]
    else:
        assert response["allowed"] or response["status"]["details"]["causes"]
    return "admitted" if response["allowed"] else "refused"


async def test_of_a_set(sandbox):
    admission = SetAdmission(NothingStored(ENVIRONMENT), sandbox.client)
    verdicts = Counter()
    for chance in attempts(250):
        body = damaged_request(chance.choice(SETS), chance)

        assert await verdict(admission.default, body) != "refused"
        verdicts[await verdict(admission.validate, body)] += 1
    assert len(verdicts) == 3, verdicts


async def test_of_a_binding():
    admission, verdicts = BindingAdmission(NothingStored(ENVIRONMENT)), Counter()
    for chance in attempts(250):
        verdicts[await verdict(admission.validate, damaged_request(binding(kai="t"), chance))] += 1
    assert len(verdicts) == 3, verdicts


async def test_of_an_eviction():
    sim = Simulation(pcs(clique("w") | budget(0))).settle()
    evictions, (name,) = Evictions(sim.harness.context), sim.names(kinds.POD)

    async def admit(pod, *, dry_run):
        return sim.harness.admit_eviction(pod, dry_run=dry_run)

    budgets = SimpleNamespace(component_of=evictions.component_of, admit=admit)
    admission, verdicts = EvictionAdmission(sim.harness.view, budgets), Counter()
    kind = {"group": "policy", "version": "v1", "kind": "Eviction"}
    sound = {"uid": "u", "kind": kind, "operation": "CREATE", "namespace": "demo", "name": name}
    sound |= {"dryRun": False, "object": eviction(name, dryRun=["All"])}
    for chance in attempts(250):
        body = json.dumps(ENVELOPE | {"request": mutated(sound, chance)}).encode()
        verdicts[await verdict(admission.validate, body)] += 1
    assert len(verdicts) == 3, verdicts


def test_without_webhooks_a_set_that_passes_review_can_be_built():
    built = 0
    for chance in attempts(500):
        raw = mutated(chance.choice(SETS), chance)
        parsed = read(raw) if isinstance(raw, dict) else None
        if parsed and not (found := validate_set(parsed, None, ENVIRONMENT)).lasting_errors:
            built += len(list(render(parsed, found.accepted, ENVIRONMENT))) > 0
    assert built > 20
