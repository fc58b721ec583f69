"""Placement keeps to the nodes on which pods' volumes can be attached."""

import pytest

from grove.api import kinds
from grove.backends.kai.objects import POD_GROUP
from tests.support.datacenter import Datacenter
from tests.support.manifests import (
    EVERY_SCHEDULER,
    HOST,
    RACK,
    ZONE,
    budget,
    cached,
    clique,
    gpus,
    group,
    on_kai,
    pack,
    pcs,
    volume_claim,
)
from tests.support.node_forecasts import draining, losing
from tests.support.views import environment
from tests.support.volumes import CLAIM


class Site(Datacenter):
    """Its scheduler binds a pod only where its volumes are."""

    def __init__(self, **options):
        super().__init__(**options)
        self.places = {}
        self.refuses = lambda pod, node: any(
            self.nodes[node]["metadata"]["labels"][key] != value
            for key, value in filter(
                None, (self.places.get(v.claim_name) for v in pod.spec.volumes)
            )
        )

    def bind(self, sim, claim, key, value, *, by_label=False):
        term = {"matchExpressions": [{"key": key, "operator": "In", "values": [value]}]}
        volume = {"spec": {"nodeAffinity": {"required": {"nodeSelectorTerms": [term]}}}}
        metadata = {"name": claim, "labels": {key: value} if by_label else {}}
        sim.add(kinds.VOLUME, ({} if by_label else volume) | {"metadata": metadata})
        if claim not in sim.names(CLAIM):
            sim.add(CLAIM, volume_claim(claim))
        sim.patch(CLAIM, claim, {"spec": {"volumeName": claim}})
        self.places[claim] = key, value

    def bind_where_they_run(self, sim, key):
        for pod in (pod for pod in sim.pods().values() if pod.spec.volumes):
            value = self.nodes[pod.spec.node_name]["metadata"]["labels"][key]
            self.bind(sim, pod.spec.volumes[0].claim_name, key, value)


def workers(count=2, **fields):
    return clique("w", count, podSpec=gpus(8), **cached(), **fields)


@pytest.mark.parametrize(
    ("key", "values", "by_label"),
    [
        (ZONE, ["zone1", "zone1"], False),
        (ZONE, ["zone1", "zone1"], True),
        (HOST, ["rack2-node3", "rack2-node1"], False),
    ],
)
def test_a_gang_is_pinned_to_a_domain_that_its_volumes_reach(key, values, by_label):
    site = Site()
    sim = site.add(pcs(workers(), **pack("rack")))
    for index, value in enumerate(values):
        site.bind(sim, f"cache-app-0-w-{index}", key, value, by_label=by_label)

    site.settle()

    assert sim.domains(RACK) == {"rack2"}
    assert sim.timeouts == []


def test_a_claim_that_the_pod_spec_names_counts_too():
    volumes = [{"name": "weights", "persistentVolumeClaim": {"claimName": "weights"}}]
    site = Site()
    sim = site.add(pcs(clique("w", 2, podSpec=gpus(8) | {"volumes": volumes}), **pack("rack")))
    site.bind(sim, "weights", ZONE, "zone1")

    site.settle()

    assert sim.domains(ZONE) == {"zone1"}


def test_a_volume_with_the_deprecated_zone_label_suits_nodes_that_have_only_the_new_one():
    volumes = [{"name": "weights", "persistentVolumeClaim": {"claimName": "weights"}}]
    site = Site()
    sim = site.add(pcs(clique("w", 2, podSpec=gpus(8) | {"volumes": volumes}), **pack("rack")))
    site.bind(sim, "weights", "failure-domain.beta.kubernetes.io/zone", "zone1")
    site.places["weights"] = ZONE, "zone1"

    site.settle()

    assert sim.domains(ZONE) == {"zone1"}


def test_a_new_volume_keeps_to_the_topologies_that_its_class_allows():
    site, claim = Site(), volume_claim(storageClassName="zonal")
    sim = site.add(pcs(clique("w", 2, podSpec=gpus(8), **cached(claim)), **pack("rack")))
    allowed = [{"matchLabelExpressions": [{"key": ZONE, "values": ["zone1"]}]}]
    sim.add(kinds.STORAGE_CLASS, {"metadata": {"name": "zonal"}, "allowedTopologies": allowed})

    site.settle()

    assert sim.domains(ZONE) == {"zone1"}


def test_a_gang_waits_for_the_nodes_of_its_volumes_until_a_claim_is_deleted():
    site = Site(taken={"rack2-node1": 8})
    sim = site.add(pcs(workers(), **pack("rack")))
    site.bind(sim, "cache-app-0-w-0", HOST, "rack2-node1")

    site.settle()
    assert sim.released() == []
    assert sim.progress().startswith("WaitingForRoom")
    assert sim.progress().endswith("its volumes can be attached only on some nodes")

    del site.places["cache-app-0-w-0"]
    sim.delete(CLAIM, "cache-app-0-w-0")
    site.settle()
    assert sim.progress().startswith("Complete")


@pytest.mark.parametrize("stuck", range(3))
def test_one_pod_whose_volume_is_out_of_reach_does_not_hold_up_a_minimum_of_the_others(stuck):
    site = Site()
    sim = site.add(pcs(workers(3, minAvailable=2)))
    for index in range(3):
        site.bind(sim, f"cache-app-0-w-{index}", HOST, f"rack{index}-node0")
    sim.cordon(f"rack{stuck}-node0")

    site.settle()

    assert sim.nodes() == ["" if index == stuck else f"rack{index}-node0" for index in range(3)]


@pytest.mark.parametrize("key", [HOST, RACK])
def test_an_instance_does_not_move_away_from_its_volumes(key):
    site = Site(taken={f"rack{rack}-node{node}": 8 for rack in range(4) for node in (2, 3)})
    sim = site.add(pcs(workers(), groups=[group("g", "w") | pack("rack")]))
    site.settle().bind_where_they_run(sim, key)
    survivor, lost = sim.pods()["app-0-g-0-w-0"], sim.nodes()[1]

    site.drain(lost).settle().wait(600).settle()

    assert sim.moves == []
    assert sim.pods()["app-0-g-0-w-0"].metadata.uid == survivor.metadata.uid


def test_an_instance_moves_within_the_zone_of_its_volumes():
    site = Site(taken={f"rack{rack}-node{node}": 8 for rack in range(4) for node in (2, 3)})
    site.occupy({"rack0-node0": 8, "rack1-node0": 8})
    sim = site.add(pcs(workers(), groups=[group("g", "w") | pack("rack")]))
    site.settle().bind_where_they_run(sim, ZONE)
    site.occupy({"rack0-node0": 0, "rack3-node2": 0})  # The tightest fit is now in another zone.
    assert sim.domains(RACK) == {"rack2"}

    site.drain(sim.nodes()[1]).settle().wait(60).settle()

    assert (len(sim.moves), sim.domains(RACK), sim.timeouts) == (1, {"rack3"}, [])


def test_on_kai_a_gang_without_claims_chooses_a_domain_that_suits_the_other_gangs():
    site, groups = Site(), [group("g", "w", replicas=2)]
    site.environment = environment(EVERY_SCHEDULER, served={POD_GROUP})
    sim = site.add(on_kai(clique("router"), workers(1), groups=groups, **pack("rack")))
    site.settle()
    sim.unready("app-0-g-0-w-0").scale(kinds.GROUP, "app-0-g", 1)
    site.settle().bind(sim, "cache-app-0-g-1-w-0", ZONE, "zone0")
    assert sim.domains(ZONE) == {"zone1"}

    sim.crash("app-0-router-0")
    site.settle().wait(5 * 3600).settle().wait(60).settle()

    assert list(sim.pods()) == ["app-0-g-1-w-0", "app-0-router-0"]
    assert sim.domains(ZONE) == {"zone0"}


def lone(is_instance, tag="1"):
    """One unit, which may never be down."""
    fields = budget(0) | {"rollingUpdate": {"maxSurge": 1, "maxUnavailable": 0}}
    role = workers(1) | {"labels": {"version": tag}}
    return pcs(role, groups=[group("g", "w", **fields)]) if is_instance else pcs(role | fields)


def with_a_retained_volume(is_instance, key):
    """The unit has been updated once, and so has left a volume at the next extra unit's index."""
    site = Site()
    sim = site.add(lone(is_instance))
    site.settle().bind_where_they_run(sim, key)
    site.settle().wait(60)
    sim.apply(lone(is_instance, "2"))
    site.settle().wait(60).settle().bind_where_they_run(sim, key)
    if is_instance:  # An extra instance does not take an index of the base gang.
        sim.apply(lone(is_instance, "3"))
        site.settle().wait(60).settle().bind_where_they_run(sim, key)
    site.settle().wait(60)
    return site, sim


@pytest.mark.parametrize("is_instance", [False, True])
@pytest.mark.parametrize("cause", ["drain", "update"])
def test_a_retained_local_volume_blocks_no_extra_unit(is_instance, cause):
    site, sim = with_a_retained_volume(is_instance, HOST)
    (node,), pods, retained = sim.nodes(), sim.uids(), sim.names(CLAIM)
    site.occupy({other: 8 for _, other in site.places.values() if other != node})

    if cause == "drain":
        assert sim.cordon(node).evict(*pods)
    else:
        sim.apply(lone(is_instance, "4"))
    for _ in range(6):
        site.settle().wait(40)

    assert sim.progress().startswith("Complete")
    assert len(sim.nodes()) == 1
    assert sim.nodes() != [node]
    assert len(sim.names(CLAIM)) == len(retained) + 1


@pytest.mark.parametrize(("key", "added"), [(ZONE, 0), (HOST, 1)])
def test_an_extra_unit_in_a_full_cluster_does_not_pile_up_claims(key, added):
    site, sim = with_a_retained_volume(False, key)
    retained = sim.names(CLAIM)
    site.occupy({node: 8 for node in site.nodes if node not in sim.nodes()})

    sim.apply(lone(False, "3"))
    for _ in range(10):
        site.settle().wait(40)
        for claim in set(sim.names(CLAIM)) - site.places.keys():
            site.bind(sim, claim, HOST, "rack3-node3")

    assert len(sim.names(CLAIM)) == len(retained) + added


def test_pods_without_volumes_choose_no_domain_that_would_shut_out_those_that_come_later():
    site = Site(taken={f"rack{rack}-node0": 8 for rack in range(3)} | {"rack3-node3": 8})
    site.occupy({f"rack{rack}-node{node}": 8 for rack in range(3) for node in (1, 2)})
    sim = site.add(pcs(clique("router"), workers(), groups=[group("g", "w")], **pack("rack")))
    site.settle().bind_where_they_run(sim, HOST)
    before = sim.nodes("app-0-g")
    site.occupy(dict.fromkeys((name for name in site.taken if name.startswith("rack1")), 0))

    sim.scale(kinds.GROUP, "app-0-g", 0).lose("app-0-router-0")
    site.settle()
    sim.scale(kinds.GROUP, "app-0-g", 1)
    site.settle()

    assert sim.nodes("app-0-g") == before


@pytest.mark.parametrize("forecast", [draining, losing])
def test_a_forecast_replaces_pods_with_claims_and_says_that_it_does_not_know_volumes(forecast):
    site = Site()
    sim = site.add(pcs(workers(minAvailable=1)))
    site.settle()

    told = forecast(site, sim.nodes()[0])

    assert told.counts == {"app-0-w": (2, 1, 2)}
    assert told.notes == ["UncheckedVolumes"]
