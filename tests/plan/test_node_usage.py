"""What placement counts of a node: DRA devices, resized pods, host ports and unbound pods."""

import tracemalloc

import pytest

from grove.api import kinds, labels
from grove.api.core import ForeignPod, Pod
from grove.plan.placement.node_cache import NodeCache
from grove.plan.placement.requirements import usage_of
from grove.runtime.codec import Codec, encode
from grove.sandbox import nodes
from tests.support.datacenter import GPU, Datacenter, host
from tests.support.manifests import RACK, clique, gpus, pack, pcs, pod_spec
from tests.support.views import NOW

DRIVER = "gpu.nvidia.com"
WHOLE_GPUS = f"device.driver == '{DRIVER}' && device.attributes['{DRIVER}'].type == 'gpu'"


def device_class(expression=WHOLE_GPUS):
    spec = {"extendedResourceName": GPU, "selectors": [{"cel": {"expression": expression}}]}
    return {"metadata": {"name": DRIVER}, "spec": spec}


def resource_slice(node, count=8, *, type_="gpu", driver=DRIVER, generation=1, **device):
    devices = [{"attributes": {"type": {"string": type_}, "index": {"int": 1}}, **device}] * count
    spec = {"driver": driver, "nodeName": node, "devices": devices}
    name = f"{node}-{driver}-{type_}-{generation}"
    return {
        "metadata": {"name": name},
        "spec": spec | {"pool": {"name": node, "generation": generation}},
    }


def without_listed_gpus(count):
    site = Datacenter(count)
    for node in site.harness.view.nodes:
        site.harness.cluster.patch(kinds.NODE, node, {"status": {"allocatable": {GPU: None}}})
    return site


def test_a_gang_is_placed_on_gpus_that_come_by_dra_and_no_gpu_is_given_twice():
    site = without_listed_gpus(12)
    first, second = (
        site.add(pcs(clique("w", 4, podSpec=gpus(8)), name=name, **pack("rack"))) for name in "ab"
    )
    for node in site.nodes:
        if node != "rack0-node0" and not node.startswith("rack2"):
            site.harness.cluster.create(kinds.RESOURCE_SLICE, resource_slice(node))
    site.settle()
    assert len(first.gated()) == 4

    site.harness.cluster.create(kinds.DEVICE_CLASS, device_class())
    site.settle()
    assert first.domains(RACK) == {"rack1"}
    assert second.progress().endswith("the best, rack0, has 24 free")

    site.harness.cluster.create(kinds.RESOURCE_SLICE, resource_slice("rack0-node0"))
    site.settle()
    assert second.domains(RACK) == {"rack0"}


@pytest.mark.parametrize(
    ("expression", "other", "free"),
    [
        (WHOLE_GPUS, {"type_": "mig"}, 2),
        (WHOLE_GPUS, {"driver": "nic.example.com"}, 2),
        (WHOLE_GPUS, {"generation": 0}, 2),
        (WHOLE_GPUS, {"generation": 2, "taints": [{"effect": "NoSchedule"}]}, 0),
        (f'device.driver == "{DRIVER}" && size(device.capacity) > 0', {"type_": "mig"}, 5),
        (f"{WHOLE_GPUS} || true", {"driver": "nic.example.com"}, 5),
    ],
)
def test_only_the_devices_that_a_class_may_select_count(expression, other, free):
    site = without_listed_gpus(1)
    site.harness.cluster.create(kinds.DEVICE_CLASS, device_class(expression))
    for manifest in resource_slice("rack0-node0", 2), resource_slice("rack0-node0", 3, **other):
        site.harness.cluster.create(kinds.RESOURCE_SLICE, manifest)

    app = site.add(pcs(clique("w", 2, podSpec=gpus(4))))

    assert app.settle().progress().endswith(f"which has {free} free")


def running(model, spec, name="p", annotations=None, **status):
    metadata = {"name": name, "uid": name, "resourceVersion": "1", "annotations": annotations or {}}
    metadata |= {"creationTimestamp": NOW.isoformat(), "labels": {"app": "web", "tier": "front"}}
    return Codec(model).object(encode({"metadata": metadata, "spec": spec, "status": status}))


def cpus(count):
    return {"resources": {"requests": {"cpu": count}}}


@pytest.mark.parametrize("model", [Pod, ForeignPod])
@pytest.mark.parametrize(
    ("wanted", "allocated", "actual", "reason", "counted"),
    [(2, 2, 8, "", 8), (2, 6, 4, "", 6), (9, 4, 4, "Deferred", 9), (999, 4, 4, "Infeasible", 4)],
)
def test_a_resized_pod_counts_as_in_kube_scheduler(
    model, wanted, allocated, actual, reason, counted
):
    has = {"name": "main", "allocatedResources": {"cpu": allocated}} | cpus(actual)
    pending = [{"type": "PodResizePending", "status": "True", "reason": reason}] if reason else []

    pod = running(
        model, pod_spec(container=cpus(wanted)), containerStatuses=[has], conditions=pending
    )

    assert dict(usage_of(pod))["cpu"] == counted * 1000


@pytest.mark.parametrize(
    ("first", "second", "fit"),
    [
        ("127.0.0.2", "127.0.0.3", True),
        ("127.0.0.2", "127.0.0.2", False),
        ("127.0.0.2", "0.0.0.0", False),
        ("", "127.0.0.2", False),
    ],
)
def test_host_ports_conflict_only_on_a_shared_address(first, second, fit):
    def role(name, address):
        port = {"containerPort": 80, "hostPort": 80, "hostIP": address}
        return clique(name, podSpec=pod_spec(container={"ports": [port]}))

    app = Datacenter(1).add(pcs(role("a", first), role("b", second)))

    assert all(app.settle().nodes()) == fit


@pytest.mark.parametrize(("annotations", "free"), [({labels.PLACEMENT: "{}"}, 0), ({}, 8000)])
def test_an_unbound_pod_that_grove_placed_takes_room_under_any_scheduler_name(annotations, free):
    cache = NodeCache()
    cache.set_node("rack0-node0", host(nodes.node(0)))
    cache.set_pod(running(Pod, gpus(8) | {"schedulerName": "second"}, annotations=annotations))
    snapshot = cache.snapshot()

    cache.assume_unbound(snapshot, NOW)

    assert snapshot.free(GPU) == [free]


def test_a_running_pod_of_another_workload_costs_little_memory():
    both = {part: {"cpu": "4", "memory": "8Gi", GPU: "1"} for part in ("requests", "limits")}
    spec = pod_spec(container={"resources": both}, nodeName="rack0-node0")
    status = {
        "startTime": NOW.isoformat(),
        "conditions": [{"type": type_, "status": "True"} for type_ in ("Ready", "Initialized")],
        "containerStatuses": [
            {"name": "main", "resources": both, "allocatedResources": both["requests"]}
        ],
    }
    codec, cache = Codec(ForeignPod), NodeCache()
    metadata = {"resourceVersion": "1", "labels": {"app": "web", "tier": "front"}}

    def read(name):
        identity = metadata | {"name": name, "uid": name}
        return codec.object(encode({"metadata": identity, "spec": spec, "status": status}))

    read("warm")
    tracemalloc.start()
    pods = [read(f"pod-{number}") for number in range(1000)]
    for pod in pods:
        cache.set_pod(pod)
    size, _ = tracemalloc.get_traced_memory()
    tracemalloc.stop()

    assert size / len(pods) < 1300
