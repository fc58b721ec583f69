"""The extra GPUs that `grove diff` predicts, and whether it finds room where the operator does."""

from dataclasses import replace

import pytest

from grove.api import kinds
from grove.api.core import ForeignPod
from grove.offline.capacity import Consequence
from grove.runtime.codec import Codec, encode
from tests.insight.test_forecast_edits import text
from tests.reconcile.test_surge import NO_DIP
from tests.support.datacenter import GPU, Datacenter
from tests.support.forecasts import predicted
from tests.support.manifests import RACK, clique, gpus, group, pack, pcs


def engine(tag="1", pace=NO_DIP, *, each=8, count=1, within=None, spec=None, more=(), **fields):
    """Instances of two pods."""
    pod_spec = gpus(each) | (spec or {})
    pod_spec["containers"][0]["image"] = f"m:{tag}"
    instances = group("g", "w", replicas=count, rollingUpdate=pace, **(within or {}))
    return pcs(clique("w", 2, podSpec=pod_spec), *more, groups=[instances], **fields)


def running(manifest, nodes):
    site = Datacenter(nodes)
    sim = site.add(manifest)
    site.settle()
    return site, sim


def free_nodes(site, sim):
    used = {pod.spec.node_name for pod in sim.pods().values()}
    return [name for name in site.nodes if name not in used]


def fitted(site, sim, manifest):
    result = predicted(sim, manifest)
    own = (Codec(ForeignPod).object(encode(pod)) for pod in sim.manifests(kinds.POD).values())
    bound = [pod for pod in (*own, *site.harness.foreign_pods) if pod.spec.node_name]
    result.fit = result.demand.fit(sim.all(kinds.NODE), bound)
    return result


def completes(site, sim, manifest):
    sim.apply(manifest)
    site.settle()
    return sim.says("Progressing") == ("True", "Complete")


@pytest.mark.parametrize(
    ("edit", "extra"),
    [
        ({"tag": "2"}, 4),
        ({"tag": "2", "pace": {"maxSurge": "100%", "maxUnavailable": 0}}, 12),
        ({"tag": "2", "pace": None}, 0),
        ({"each": 4, "pace": None}, 24),
        ({"each": 4}, 28),
        ({"each": 1}, 2),
        ({"tag": "2", "count": 2}, 0),
        ({"replicas": 3}, 12),
        ({"more": [clique("e", podSpec=gpus(1))]}, 2),
    ],
    ids=str,
)
def test_the_peak_is_counted_above_what_the_set_has(edit, extra):
    shape = {"each": 2, "count": 3, "replicas": 2}
    _, sim = running(engine(**shape), 4)

    devices = predicted(sim, engine(**shape | edit)).demand.extra_devices

    assert devices == ({GPU: extra} if extra else {})


def test_a_surge_of_pods_without_devices_says_nothing_of_them():
    _, sim = running(pcs(clique("w", pace=NO_DIP)), 1)

    assert "peak" not in text(predicted(sim, pcs(clique("w", image="m:2", pace=NO_DIP))))


@pytest.mark.parametrize("taken", [0, 1])
def test_one_gpu_decides_whether_every_extra_instance_fits(taken):
    site, sim = running(engine(count=3), 8)
    site.occupy({free_nodes(site, sim)[0]: taken})

    result = fitted(site, sim, engine("2", count=3))

    assert result.fit.fits == completes(site, sim, engine("2", count=3)) == (not taken)
    assert f"needs 16 more {GPU} than it has now" in text(result)
    assert ("would wait for room and take nothing down" if taken else "That fits") in text(result)


@pytest.mark.parametrize(
    ("pace", "nodes", "consequence"),
    [
        ({"maxSurge": 1, "maxUnavailable": 1}, 4, Consequence.WITHIN_MAX_UNAVAILABLE),
        ({"maxSurge": 2, "maxUnavailable": 0}, 6, Consequence.FEWER_EXTRAS),
    ],
)
def test_it_says_how_the_update_goes_on_without_room(pace, nodes, consequence):
    site, sim = running(engine(count=2), nodes)

    (lack,) = fitted(site, sim, engine("2", pace, count=2)).fit.lacks

    assert (lack.step, lack.component, lack.consequence) == (1, "g", consequence)
    assert f"needs 16 {GPU} for 2 pods in the cluster, which has 0 free" in lack.message
    sim.apply(engine("2", pace, count=2))
    for _ in range(3):  # An update gives up on an extra unit only after a while.
        site.settle()
        sim.wait(60)
    assert sim.tags() == ["2"] * 4


@pytest.mark.parametrize("level", ["group", "set"])
@pytest.mark.parametrize("has_room", [True, False])
def test_a_required_domain_must_have_the_room(level, has_room):
    shape = {"within": pack("rack")} if level == "group" else pack("rack")
    site, sim = running(engine(**shape), 8)
    free = free_nodes(site, sim)
    home = site.nodes[sim.pods()["app-0-g-0-w-0"].spec.node_name]["metadata"]["labels"][RACK]
    near = [name for name in free if site.nodes[name]["metadata"]["labels"][RACK] == home]
    far = [name for name in free if name not in near]
    # An instance may go to any one rack. A set replica must stay in its own.
    full = [near[0], *(far[1:] if level == "group" else ())]
    site.occupy({} if has_room else dict.fromkeys(full, 8))

    fit = fitted(site, sim, engine("2", **shape)).fit

    assert fit.fits == completes(site, sim, engine("2", **shape)) == has_room
    assert all("rack" in lack.message for lack in fit.lacks)


def test_taints_and_selectors_keep_new_pods_off_nodes():
    site, sim = running(engine(), 4)
    for name in free_nodes(site, sim):
        sim.patch(kinds.NODE, name, {"spec": {"taints": [{"key": "x", "effect": "NoSchedule"}]}})
    tolerant = {"tolerations": [{"key": "x", "operator": "Exists"}]}

    def fits(spec):
        return fitted(site, sim, engine("2", spec=spec)).fit.fits

    assert [fits({}), fits(tolerant)] == [False, True]
    assert fits(tolerant | {"nodeSelector": {"pool": "other"}}) is False


def test_larger_replacements_are_found_not_to_fit_at_their_own_step():
    site, sim = running(engine(pace=None, each=4, count=2), 3)

    (lack,) = fitted(site, sim, engine(pace=None, count=2)).fit.lacks

    assert (lack.step, lack.consequence) == (2, Consequence.PENDING)


def test_an_extra_instance_that_waits_already_still_counts_as_extra():
    site, sim = running(engine(), 2)
    assert not completes(site, sim, engine("2"))

    result = fitted(site, sim, engine("2"))

    assert (result.demand.extra_devices, result.fit.fits) == ({GPU: 16}, False)


def test_it_does_not_guess_without_the_binding_or_about_pod_affinity():
    site, sim = running(engine(within=pack("rack")), 4)
    apart = {
        "affinity": {"podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": []}}
    }
    result = fitted(site, sim, engine("2", within=pack("rack"), spec=apart))
    assert "fits the cluster now, though pod affinity" in text(result)

    environment = result.demand.environment
    topology = environment.topology.model_copy(update={"levels": []})
    unread = replace(environment.cluster_info, bindings={})
    blind = replace(environment, topology=topology, cluster_info=unread)
    fit = replace(result.demand, environment=blind).fit(sim.all(kinds.NODE), [])

    assert (fit.fits, "ClusterTopologyBinding" in fit.caveat) == (None, True)


def test_the_fit_is_unknown_where_the_gpus_come_by_dra():
    site, sim = running(engine(), 4)
    for node in site.nodes:
        sim.patch(kinds.NODE, node, {"status": {"allocatable": {GPU: None}}})

    fit = fitted(site, sim, engine("2")).fit

    assert (fit.fits, fit.caveat) == (None, f"{GPU} comes by DRA, whose devices are not counted")
