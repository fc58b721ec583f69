"""Shared ResourceClaims that a pod on a dead node still holds."""

import random

import pytest

from grove.api import kinds
from grove.plan.core.writes import Create
from tests.support.datacenter import Datacenter
from tests.support.manifests import (
    ALL,
    EACH,
    RACK,
    claim_template,
    clique,
    gpus,
    group,
    pack,
    pcs,
    pod_spec,
    sharing,
)
from tests.support.simulation import GRACE, Simulation

CLAIM = kinds.CLAIM


class Allocating(Simulation):
    """As in Kubernetes, a claim stays on the node of its bound pods until the last has gone."""

    def __init__(self, manifest, *, node_local=True):
        super().__init__(manifest)
        self.dead, self.node_local = set(), node_local

    def claims(self, prefix=""):
        pods = self.pods(prefix).values()
        return {claim.resource_claim_name for pod in pods for claim in pod.spec.resource_claims}

    def is_ready(self):
        return bool(self.pods()) and all(pod.ready for pod in self.pods().values())

    def kill_node(self, *, noticed=True):
        """The node of all pods dies. If that is `noticed`, its pods are marked as not ready."""
        for pod in self.pods().values():
            self.dead.add(pod.spec.node_name)
            unready = {"status": {"conditions": [{"type": "Ready", "status": "False"}]}}
            self.patch(kinds.POD, pod.metadata.name, unready if noticed else {})
        return self

    def evict(self, prefix=""):
        """Deletes pods, and lets all but the last second of their grace period pass."""
        for pod in self.pods(prefix).values():
            self.delete(kinds.POD, pod.metadata.name)
        claims = self.names(CLAIM)
        assert self.settle().wait(GRACE - 1).settle().names(CLAIM) == claims
        return self.wait(1)

    def node_step(self, pod):
        if pod.spec.node_name in self.dead:
            return
        if pod.gated or pod.scheduled:
            super().node_step(pod)
            for name in _claims_of(pod) if pod.metadata.terminating else ():
                if not self._holders(name) and name in self.names(CLAIM):
                    self.patch(CLAIM, name, {"metadata": {"finalizers": None}, "status": None})
        elif node := self._node_for(pod):
            allocation = {"nodeSelector": {"nodeSelectorTerms": [node]}} if self.node_local else {}
            for name in _claims_of(pod):
                protected = {"finalizers": ["resource.kubernetes.io/delete-protection"]}
                self.patch(
                    CLAIM, name, {"metadata": protected, "status": {"allocation": allocation}}
                )
            self.patch(kinds.POD, pod.metadata.name, {"spec": {"nodeName": node}, "status": None})
        elif not pod.unschedulable:
            verdict = {"type": "PodScheduled", "status": "False", "reason": "Unschedulable"}
            self.patch(kinds.POD, pod.metadata.name, {"status": {"conditions": [verdict]}})

    def _holders(self, name):
        return [pod for pod in self.all(kinds.POD) if pod.scheduled and name in _claims_of(pod)]

    def _node_for(self, pod):
        usable = {
            claim.metadata.name for claim in self.all(CLAIM) if not claim.metadata.terminating
        }
        if not (usable >= _claims_of(pod) and self.fits(pod)):
            return None
        holders = (p for name in _claims_of(pod) for p in self._holders(name) if self.node_local)
        tied = {holder.spec.node_name for holder in holders}
        nodes = (f"spare-{number}" for number in range(15))
        return next((node for node in nodes if node not in self.dead and tied <= {node}), None)


def _claims_of(pod):
    return {claim.resource_claim_name for claim in pod.spec.resource_claims}


def model(level="group", scope=EACH, image="model:1", **fields):
    shared = {level: sharing(("t", scope))}
    return pcs(
        clique("w", 2, image=image) | shared.get("clique", {}),
        groups=[group("g", "w") | shared.get("group", {})],
        resourceClaimTemplates=[claim_template("t")],
        **shared.get("set", {}) | fields,
    )


def replaced(names, number=1):
    return {f"{name}.replacement-{number}" for name in names}


@pytest.mark.parametrize("scope", [ALL, EACH])
@pytest.mark.parametrize("level", ["set", "group", "clique"])
def test_evicted_pods_get_new_claims_and_the_old_ones_go_in_the_end(level, scope):
    sim = Allocating(model(level, scope)).settle()
    old, in_pod = sim.claims(), sim.pod_spec("app-0-g-0-w-0")["containers"]

    sim.kill_node().evict().settle()
    assert (sim.is_ready(), sim.claims()) == (True, replaced(old))
    assert sim.pod_spec("app-0-g-0-w-0")["containers"] == in_pod
    assert len(sim.events("ResourceClaimReplaced")) == len(old)

    uids = sim.uids()
    sim.restart().settle().wait(300).settle()
    assert {c.metadata.name for c in sim.all(CLAIM) if c.metadata.terminating} == old

    sim.dead.clear()
    assert (set(sim.settle().names(CLAIM)), sim.uids()) == (replaced(old), uids)


@pytest.mark.parametrize(
    "recreate",
    [lambda sim: sim.settle().wait(10), lambda sim: sim.apply(model(image="model:2"))],
    ids=["recovery", "update"],
)
def test_a_recreated_instance_gets_a_new_claim(recreate):
    sim = Allocating(model(terminationDelay="10s")).settle()
    before = sim.uids()

    recreate(sim.kill_node()).settle().wait(GRACE + 5).settle()

    assert (sim.is_ready(), sim.replaced_since(before)) == (True, list(before))
    assert sim.claims() == {"app-0-g-0-t.replacement-1"}


def test_a_clique_that_moves_off_a_dead_node_gets_a_new_claim_for_that_nodes_pod_only():
    ranks = clique("w", 4, podSpec=gpus(8)) | pack("rack") | sharing(("t", EACH))
    site = Datacenter(8)
    app = site.add(pcs(ranks, resourceClaimTemplates=[claim_template("t")])).settle()
    lost = app.pods()["app-0-w-0"]
    (held,) = _claims_of(lost)
    app.patch(CLAIM, held, {"status": {"allocation": {"nodeSelector": {"nodeSelectorTerms": []}}}})
    app.stops = lambda pod: pod.metadata.uid != lost.metadata.uid
    site.refuses = lambda pod, node: held in _claims_of(pod)

    site.drain(lost.spec.node_name).settle().wait(GRACE + 5).settle().wait(55).settle()

    assert (len(app.moves), app.domains(RACK)) == (1, {"rack1"})
    claims = [name for pod in app.pods().values() for name in _claims_of(pod)]
    assert claims == [f"{held}.replacement-1", "app-0-w-1-t", "app-0-w-2-t", "app-0-w-3-t"]


def test_a_recreation_on_a_live_node_keeps_the_claim():
    sim = Allocating(model()).settle()
    uid = sim.get(CLAIM, "app-0-g-0-t").metadata.uid

    sim.apply(model(image="model:2")).settle().restart().wait(3600).settle()

    assert (sim.tags(), [claim.metadata.uid for claim in sim.all(CLAIM)]) == (["2", "2"], [uid])


def test_a_pod_whose_node_may_be_alive_has_a_minute_to_end():
    sim = Allocating(model()).settle()

    sim.kill_node(noticed=False).evict().settle().wait(59).settle()
    assert sim.names(CLAIM) == ["app-0-g-0-t"]

    assert sim.wait(1).settle().is_ready()


def test_a_claim_stays_while_a_pod_that_is_not_terminating_has_it():
    sim = Allocating(model()).settle()

    sim.kill_node().evict("app-0-g-0-w-0").settle().wait(3600).settle()
    assert sim.names(CLAIM) == ["app-0-g-0-t"]

    assert sim.evict("app-0-g-0-w-1").settle().is_ready()


def test_a_claim_that_other_nodes_can_use_stays_even_if_its_pods_find_no_node():
    sim = Allocating(model(), node_local=False).settle()
    sim.fits = lambda pod: False

    sim.kill_node().evict().settle().wait(3600).settle()

    assert sim.names(CLAIM) == ["app-0-g-0-t"]


def test_a_replacement_is_replaced_in_turn():
    sim = Allocating(model()).settle()

    for _ in range(2):
        sim.kill_node().evict().settle().wait(300).settle()

    assert (sim.is_ready(), sim.claims()) == (True, {"app-0-g-0-t.replacement-2"})


@pytest.mark.parametrize("level", ["group", "clique"])
def test_a_deleted_claim_that_cannot_go_does_not_block_a_scale_out(level):
    sim = Allocating(model(level)).settle()
    old = sim.claims()
    sim.kill_node().scale(kinds.GROUP, "app-0-g", 0).settle().wait(GRACE + 300).settle()
    assert all(claim.metadata.terminating for claim in sim.all(CLAIM))

    sim.scale(kinds.GROUP, "app-0-g", 1).settle()

    assert (sim.is_ready(), sim.claims(), sim.pcs.status.last_errors) == (True, replaced(old), [])


class Killed(Exception):
    pass


def test_pods_stay_together_if_the_old_claim_comes_free_just_after_it_was_replaced():
    def kill(write):
        if isinstance(write, Create) and write.kind == CLAIM:
            raise Killed

    sim = Allocating(model()).settle()
    sim.after_write = kill
    with pytest.raises(Killed):
        sim.kill_node().evict().settle()
    sim.dead.clear()
    sim.node_step(sim.pods()["app-0-g-0-w-0"])
    sim.lose("app-0-g-0-w-1").restart().settle(without=("resources", "node"))
    assert len(sim.claims()) == 2

    assert (sim.settle().is_ready(), sim.names(CLAIM)) == (True, ["app-0-g-0-t"])


@pytest.mark.parametrize("seed", range(8))
def test_all_pods_end_up_with_one_claim_in_any_order_and_with_restarts(seed):
    chance, sim = random.Random(seed), Allocating(model()).settle()
    sim.after_write = lambda write: sim.restart() if chance.random() < 0.2 else None

    sim.kill_node().evict()
    while sim.round(chance=chance):
        pass

    assert (sim.settle().is_ready(), sim.claims()) == (True, {"app-0-g-0-t.replacement-1"})


def test_a_pod_that_names_the_claim_itself_follows_its_replacement():
    own = pod_spec(resourceClaims=[{"name": "own", "resourceClaimName": "app-all-t"}])
    only = {"filter": {"childCliqueNames": ["a"]}}
    shared = sharing(("t", ALL, only)) | {"resourceClaimTemplates": [claim_template("t")]}
    sim = Allocating(pcs(clique("a"), clique("b", podSpec=own), **shared)).settle()

    sim.kill_node().evict().settle()

    assert (sim.is_ready(), sim.claims()) == (True, replaced(["app-all-t"]))


def test_another_sets_pod_that_names_the_old_claim_is_not_recreated_without_end():
    sim = Allocating(model("set", ALL)).settle()
    own = pod_spec(resourceClaims=[{"name": "own", "resourceClaimName": "app-all-t"}])
    other = Simulation(pcs(clique("b", podSpec=own), name="other"), harness=sim.harness)
    other.fits = lambda pod: False
    sim.kill_node().evict().settle()
    before = other.uids()

    sim.restart().settle()

    assert (sim.claims(), other.uids(), len(before)) == (replaced(["app-all-t"]), before, 1)
