"""`volumeClaimTemplates`: which claims a pod gets, and what it waits for."""

import pytest

from grove.api import kinds, labels
from grove.insight import history
from grove.insight.causes import explain
from grove.insight.causes.cause import Evidence
from grove.insight.undo import undo_patch
from grove.offline.render import render
from grove.offline.validation import validate_set
from grove.plan.core import incarnations
from grove.plan.core.surge import surge_of
from grove.plan.workload.startup import RELEASED, WAITING
from tests.support.manifests import (
    IN_ORDER,
    budget,
    cached,
    clique,
    group,
    pcs,
    pod_spec,
    sharing,
    volume_claim,
)
from tests.support.manifests import claim_template as device_template
from tests.support.simulation import GRACE, Simulation
from tests.support.views import environment
from tests.support.volumes import CLAIM, DELETE, claims, model, mounted, rest, web

SURGE = {"maxSurge": 1, "maxUnavailable": 0}


def test_each_pod_gets_a_claim_from_the_whole_template():
    metadata = {"labels": {"tier": "fast", labels.CLIQUE: "other"}, "annotations": {"a": "b"}}
    source = {"kind": "VolumeSnapshot", "name": "weights", "apiGroup": "snapshot.storage.k8s.io"}
    claim = volume_claim(metadata=metadata, dataSource=source, selector={"matchLabels": {"a": "b"}})
    own = [{"name": "cache", "emptyDir": {}}, {"name": "shm", "emptyDir": {}}]
    sim = Simulation(pcs(clique("web", 2, podSpec=pod_spec(volumes=own), **cached(claim)))).settle()

    assert sim.names(CLAIM) == ["cache-app-0-web-0", "cache-app-0-web-1"]
    stored = sim.manifest(CLAIM, "cache-app-0-web-1")
    assert stored["spec"] == claim["spec"]
    assert stored["metadata"]["annotations"] == {"a": "b"}
    assert stored["metadata"]["labels"] == labels.of_set("app") | {
        "tier": "fast",
        labels.SET_REPLICA: "0",
        labels.CLIQUE: "app-0-web",
        labels.POD_INDEX: "1",
        labels.CLAIM_TEMPLATE: "cache",
    }
    assert sim.pod_spec("app-0-web-1")["volumes"] == [
        {"name": "cache", "persistentVolumeClaim": {"claimName": "cache-app-0-web-1"}},
        own[1],
    ]


def terminate(sim):
    sim.crash("app-0-g-0-l-0").crash("app-0-g-1-l-0").settle().wait(5 * 3600)


REPLACEMENTS = {
    "lost": (model(policy=DELETE), lambda sim: sim.lose("app-0-g-1-w-1")),
    "failed": (model(policy=DELETE), lambda sim: sim.fail("app-0-g-1-w-1")),
    "evicted": (model(policy=DELETE, fields=budget(1)), lambda sim: sim.evict("app-0-g-1-w-1")),
    "recreated": (
        model(policy=DELETE, fields={"recoveryPolicy": "RecreateOnPodFailure"}),
        lambda sim: sim.lose("app-0-g-1-w-1"),
    ),
    "terminated": (model(policy=DELETE), terminate),
    "clique deleted": (model(policy=DELETE), lambda sim: sim.delete(kinds.CLIQUE, "app-0-g-1-w")),
    "group deleted": (model(policy=DELETE), lambda sim: sim.delete(kinds.GROUP, "app-0-g")),
    "rolled": (model(policy=DELETE), lambda sim: sim.apply(model("2", policy=DELETE))),
    "coherent": (
        model(policy=DELETE, strategy="Coherent"),
        lambda sim: sim.apply(model("2", policy=DELETE, strategy="Coherent")),
    ),
    "standalone rolled": (web(**DELETE), lambda sim: sim.apply(web(tag="2", **DELETE))),
    "on delete": (
        web(1, strategy="OnDelete", **DELETE),
        lambda sim: (
            sim.apply(web(1, "2", strategy="OnDelete", **DELETE)).settle().lose("app-0-web-0")
        ),
    ),
}


@pytest.mark.parametrize("way", REPLACEMENTS)
def test_a_replacement_gets_the_same_claim_even_under_delete(way):
    manifest, replace = REPLACEMENTS[way]
    sim = Simulation(manifest).settle()
    pods, before = sim.uids(), mounted(sim)

    replace(sim)
    rest(sim)

    assert sim.replaced_since(pods)
    assert mounted(sim) == before
    assert len(claims(sim)) == len(pods)


@pytest.mark.parametrize(
    ("manifest", "kind", "name"),
    [
        (web(), kinds.CLIQUE, "app-0-web"),
        (model(), kinds.GROUP, "app-0-g"),
        (model(replicas=2), kinds.SET, "app"),
    ],
)
@pytest.mark.parametrize("size", [0, 1])
def test_a_pod_that_is_scaled_away_and_back_gets_the_same_claim(manifest, kind, name, size):
    sim = Simulation(manifest).settle()
    before, replicas = mounted(sim), sim.get(kind, name).spec.replicas

    rest(sim.scale(kind, name, size))
    assert len(sim.pods()) < len(before)
    rest(sim.restart().scale(kind, name, replicas))

    assert mounted(sim) == before


@pytest.mark.parametrize("policy", [{}, DELETE])
@pytest.mark.parametrize("how", ["lost", "updated"])
def test_a_replacement_keeps_its_index_beside_a_hole(policy, how):
    def manifest(tag):
        devices = sharing(("gpu", "PerReplica"))
        served = web(3, tag, extra=devices, **policy)
        served["spec"]["template"]["resourceClaimTemplates"] = [device_template("gpu")]
        return served

    sim = Simulation(manifest("1")).settle()
    rest(sim.unready("app-0-web-0").scale(kinds.CLIQUE, "app-0-web", 2))
    pods, before = sim.uids(), mounted(sim)
    assert list(before) == ["app-0-web-1", "app-0-web-2"]

    rest(sim.lose("app-0-web-2").restart() if how == "lost" else sim.apply(manifest("2")))

    assert "app-0-web-2" in sim.replaced_since(pods)
    assert mounted(sim) == before


@pytest.mark.parametrize("policy", [{}, DELETE])
@pytest.mark.parametrize("how", ["surge", "scale-in"])
def test_a_recreated_set_replica_keeps_the_indices_and_claims_of_its_instances(policy, how):
    fields = {"rollingUpdate": SURGE} if how == "surge" else {}
    sim = Simulation(model(fields=fields, policy=policy)).settle()
    if how == "surge":
        rest(sim.apply(model("2", fields=fields, policy=policy)))
    else:
        rest(sim.unready("app-0-g-0-l-0").scale(kinds.GROUP, "app-0-g", 1))
    pods, before = sim.uids(), mounted(sim)
    assert "app-0-g-0-l-0" not in pods

    for leader in (name for name in pods if "-l-" in name):
        sim.crash(leader)
    rest(sim.settle().wait(5 * 3600))

    assert incarnations.of(sim.get(kinds.GROUP, "app-0-g")) == 1
    assert sim.replaced_since(pods) == list(pods)
    assert mounted(sim) == before


@pytest.mark.parametrize("order", [["db", "w"], ["w", "db"]])
def test_instances_that_keep_their_indices_keep_the_startup_order_too(order):
    roles = {"db": clique("db"), "w": clique("w", **cached())}
    groups = [group("g", "w", replicas=2)]
    sim = Simulation(pcs(*map(roles.get, order), groups=groups, cliqueStartupType=IN_ORDER))
    rest(sim.settle().unready("app-0-g-0-w-0").scale(kinds.GROUP, "app-0-g", 1))
    first, second = ({"db": "app-0-db-0", "w": "app-0-g-1-w-0"}[name] for name in order)

    sim.crash("app-0-db-0").settle().starts = lambda pod: False
    sim.wait(5 * 3600).settle().wait(2 * GRACE).settle()
    assert sim.pods()[second].metadata.annotations[labels.STARTUP] == WAITING
    assert not sim.pods()[first].gated

    sim.starts = lambda pod: True
    assert rest(sim).pods()[second].metadata.annotations[labels.STARTUP] == RELEASED


def test_a_pod_that_is_lost_just_after_a_promotion_keeps_its_claim():
    def manifest(tag):
        return web(tag=tag, extra={"rollingUpdate": SURGE}, **DELETE)

    sim = Simulation(manifest("1")).settle().apply(manifest("2"))
    sim.starts = lambda pod: False
    before = claims(sim.settle())
    sim.starts = lambda pod: True
    sim.settle(without="clique")
    assert surge_of(sim.get(kinds.CLIQUE, "app-0-web")).retired == (sim.uids()["app-0-web-0"],)

    sim.starts = lambda pod: False
    sim.lose("app-0-web-2").settle()

    assert mounted(sim)["app-0-web-2"] == [before["cache-app-0-web-2"]]


def test_an_extra_unit_does_not_wait_for_a_pod_on_a_dead_node():
    sim = Simulation(web(2, extra={"rollingUpdate": SURGE})).settle()
    old = sim.pods()["app-0-web-1"].metadata.name
    sim.stops = lambda pod: pod.metadata.name != old
    sim.scale(kinds.CLIQUE, "app-0-web", 1).settle().wait(3600).settle()

    rest(sim.apply(web(2, "2", extra={"rollingUpdate": SURGE})).settle().wait(3600))

    assert sim.tags() == ["2"]


@pytest.mark.parametrize(("policy", "most"), [({}, 4), (DELETE, 3)])
def test_surge_leaves_a_bounded_number_of_claims(policy, most):
    sim = Simulation(web(extra={"rollingUpdate": SURGE}, **policy)).settle()
    for tag in "23456":
        rest(sim.apply(web(tag=tag, extra={"rollingUpdate": SURGE}, **policy)))
        assert sim.tags() == [tag] * 3
        assert len(mounted(sim)) == 3
    assert len(claims(sim)) == most


@pytest.mark.parametrize(("policy", "most"), [({}, 12), (DELETE, 6)])
def test_surge_and_substitutes_of_instances_leave_a_bounded_number_of_claims(policy, most):
    fields = {"rollingUpdate": SURGE} | budget(0)
    sim = Simulation(model(fields=fields, policy=policy)).settle()
    for tag in "234":
        rest(sim.apply(model(tag, fields=fields, policy=policy)))
        moving = next(iter(sim.pods()))
        rest(sim.ask_to_move(moving)).ask_to_move()
        assert moving not in sim.pods()
        assert len(mounted(sim)) == 6
    assert len(claims(sim)) == most


def stop_slowly(sim, hostname):
    old = sim.pods()[hostname].metadata.name
    sim.stops = lambda pod: pod.metadata.name != old
    sim.delete(kinds.POD, old).settle()
    return old


@pytest.mark.parametrize(
    "modes", [["ReadWriteOnce"], ["ReadWriteOncePod"], ["ReadWriteOnce", "ReadOnlyMany"]]
)
def test_a_successor_waits_for_the_volume_for_as_long_as_its_predecessor_exists(modes):
    sim = Simulation(web(claim=volume_claim(accessModes=modes))).settle()
    old = stop_slowly(sim, "app-0-web-1")

    wait = f"until pod {old} has given up PersistentVolumeClaim cache-app-0-web-1"
    assert sim.progress() == f"WaitingForVolume: gang app-0 has gated pods {wait}"
    assert [hold.reason for hold in sim.get(kinds.GANG, "app-0").status.holds] == ["Volume"]
    assert explain(sim.snapshot(), Evidence(), sim.now)[0].why == "WaitingForVolume"

    sim.wait(3600).settle()
    assert f"{wait}; the pod is overdue on node node, and if that node is shut" in sim.progress()
    sim.lose("app-0-web-0").scale(kinds.CLIQUE, "app-0-web", 4).settle()
    assert sim.gated() == ["app-0-web-1"]

    assert sim.remove(kinds.POD, old).settle().gated() == []


def test_a_successor_does_not_wait_for_a_shared_volume_or_a_pod_that_has_ended():
    shared = Simulation(web(claim=volume_claim(mode="ReadWriteMany"))).settle()
    stop_slowly(shared, "app-0-web-1")
    assert shared.gated() == []

    sim = Simulation(web()).settle()
    old = stop_slowly(sim, "app-0-web-1")
    assert sim.patch(kinds.POD, old, {"status": {"phase": "Failed"}}).settle().gated() == []


def test_no_rank_of_a_recreated_instance_takes_a_node_while_one_waits_for_its_volume():
    sim = Simulation(model(fields={"recoveryPolicy": "RecreateOnPodFailure"})).settle()
    old = stop_slowly(sim, "app-0-g-1-w-1")

    sim.wait(2 * GRACE).settle()

    assert sim.gated() == list(sim.pods("app-0-g-1"))
    holds = sim.get(kinds.GANG, "app-0-g-0").status.holds
    assert [hold.reason for hold in holds] == ["Volume", "Incomplete"]
    assert sim.remove(kinds.POD, old).settle().gated() == []


def test_a_deleted_claim_is_made_again_for_the_next_pod():
    sim, name = Simulation(web(1)).settle(), "cache-app-0-web-0"
    before = claims(sim)
    sim.patch(CLAIM, name, {"metadata": {"finalizers": ["kubernetes.io/pvc-protection"]}})

    sim.delete(CLAIM, name).lose("app-0-web-0").settle()
    assert sim.progress().endswith(f"{name}, which is being deleted, is gone and made again")
    rest(sim.remove(CLAIM, name))

    assert claims(sim)[name] != before[name]


def test_a_refused_claim_keeps_the_gang_gated_and_is_reported():
    sim = Simulation(model())
    sim.refuse(lambda kind, m: kind == CLAIM and m["metadata"]["name"].endswith("0-w-1")).settle()

    cause = "cannot create PersistentVolumeClaim cache-app-0-g-0-w-1: exceeded quota"
    assert sim.progress() == f"WriteFailed: {cause}"
    assert sim.released() == []
    rest(sim.refuse(lambda *_: False))


def test_refused_pods_leave_no_claims():
    sim = Simulation(web()).refuse(lambda kind, _: kind == kinds.POD).settle()
    assert sim.progress().startswith("WriteFailed")
    assert claims(sim) == {}


def test_an_operator_that_may_not_list_claims_says_so():
    sim = Simulation(web(), environment(forbidden={CLAIM})).settle()
    assert "the operator may not list persistentvolumeclaims" in sim.progress()
    sim.environment = environment()
    rest(sim)


def test_a_claim_that_does_not_wait_for_its_pod_is_bound_first():
    claim, name = volume_claim(storageClassName="fast"), "cache-app-0-web-0"
    sim = Simulation(web(1, claim=claim), environment(served={kinds.STORAGE_CLASS})).settle()
    assert sim.progress().endswith("is bound to a volume; its StorageClass fast does not exist")

    sim.add(kinds.STORAGE_CLASS, {"metadata": {"name": "fast"}}).settle()
    assert sim.progress().endswith(f"{name} is bound to a volume")

    rest(sim.patch(CLAIM, name, {"spec": {"volumeName": "disk"}}))


def test_only_the_names_of_the_templates_update_pods():
    sim = Simulation(pcs(clique("web", 2, image="m:1", minAvailable=1))).settle()
    pods = sim.uids()

    rest(sim.apply(web(2)))
    assert sim.replaced_since(pods) == list(mounted(sim)) == list(pods)

    pods, larger = sim.uids(), volume_claim(resources={"requests": {"storage": "1Ti"}})
    rest(sim.apply(web(3, claim=larger, whenScaled="Delete")))
    assert sim.replaced_since(pods) == []
    sizes = [m["spec"]["resources"]["requests"]["storage"] for m in sim.manifests(CLAIM).values()]
    assert sorted(sizes) == ["10Gi", "10Gi", "1Ti"]
    assert "only to claims that are created from now on" in sim.events("SpecWarning")[-1]

    rest(sim.apply(web(3, claim=volume_claim("disk"))))
    assert {v.name for pod in sim.pods().values() for v in pod.spec.volumes} == {"disk"}
    assert len(claims(sim)) == 6


def test_a_pod_that_a_partition_holds_back_keeps_the_volumes_of_its_revision():
    held = {"rollingUpdate": {"partition": 1}}
    sim = Simulation(web(2, extra=held)).settle()
    sim.apply(web(2, "2", claim=volume_claim("disk"), extra=held)).settle()

    sim.lose(*sim.pods()).settle()

    volumes = [pod.spec.volumes[0].name for pod in sim.pods().values()]
    assert sorted(zip(sim.tags(), volumes, strict=True)) == [("1", "cache"), ("2", "disk")]


def test_a_set_that_is_made_again_with_other_gangs_waits_for_the_old_pods():
    old = Simulation(model()).settle()
    last = stop_slowly(old, "app-0-g-1-w-1")
    old.delete(kinds.SET, "app").settle()

    sim = Simulation(model(fields={"minAvailable": 2}), harness=old.harness)
    sim.stops = old.stops
    assert sim.settle().wait(3600).settle().released() == []

    assert sim.remove(kinds.POD, last).settle().gated() == []


def test_an_undo_brings_the_old_claims_back():
    sim = Simulation(web()).settle()
    before = mounted(sim)
    snapshot = rest(sim.apply(web(claim=volume_claim("disk")))).snapshot()

    spec = undo_patch(snapshot, sim.manifest(kinds.SET, "app"), history.previous(snapshot))

    assert mounted(rest(sim.patch(kinds.SET, "app", {"spec": spec}))) == before


def test_render_shows_the_claims_that_the_operator_creates():
    admitted = validate_set(model(), environment()).admitted
    rendered = [m for m in render(*admitted, environment()) if m["kind"] == CLAIM.kind]

    def essence(claim):
        return claim["metadata"]["labels"], claim["spec"]

    created = Simulation(model()).settle().manifests(CLAIM)
    assert len(created) == 6
    assert {m["metadata"]["name"]: essence(m) for m in rendered} == {
        name: essence(claim) for name, claim in created.items()
    }
