"""Builders of what users write."""

import itertools
import json
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
EXPLICIT = "CliqueStartupTypeExplicit"
IN_ORDER = "CliqueStartupTypeInOrder"
ALL, EACH = "AllReplicas", "PerReplica"
KAI, LPX = "kai-scheduler", "lpx-scheduler"

# Values for the `scheduler` section of the operator's configuration.
EVERY_SCHEDULER = {"profiles": [{"name": KAI}, {"name": "volcano"}, {"name": LPX}]}
DISJOINT = EVERY_SCHEDULER | {"allowDisjointSchedulers": True}
GANG_SCHEDULING = {"profiles": [{"name": "default-scheduler", "config": {"gangScheduling": True}}]}

ZONE, RACK, HOST = "topology.kubernetes.io/zone", "sandbox.grove.io/rack", "kubernetes.io/hostname"
LEVELS = {"zone": ZONE, "rack": RACK, "host": HOST}


def dump(manifest):
    return json.dumps(manifest, indent=2).encode()


def pod_spec(image="model:1", container=None, **fields):
    return {"containers": [{"name": "main", "image": image, **(container or {})}], **fields}


def gpus(count):
    return pod_spec(container={"resources": {"limits": {"nvidia.com/gpu": count}}})


def clique(name, replicas=1, *, labels=None, annotations=None, image="model:1", pace=None, **spec):
    return {
        "name": name,
        "labels": labels or {},
        "annotations": annotations or {},
        "spec": {"replicas": replicas, "podSpec": pod_spec(image), **spec},
        **({"rollingUpdate": pace} if pace else {}),
    }


def group(name, *members, **fields):
    return {"name": name, "cliqueNames": list(members), **fields}


def budget(most):
    """To be merged into a clique or a group."""
    return {} if most is None else {"disruptionBudget": {"maxUnavailable": most}}


def pack(required=None, preferred=None, name=None):
    """To be merged into a clique or a group, or passed to `pcs`."""
    domains = {k: v for k, v in {"required": required, "preferred": preferred}.items() if v}
    return {"topologyConstraint": {"pack": domains, **({"topologyName": name} if name else {})}}


def nvlink(name, scope=None):
    return {"grove.io/mnnvl-group": name} | ({"grove.io/mnnvl-scope": scope} if scope else {})


def claim_template(name, device_class="gpu.nvidia.com", **metadata):
    request = {"name": "device", "exactly": {"deviceClassName": device_class}}
    spec = {"spec": {"devices": {"requests": [request]}}}
    return {"name": name, "templateSpec": spec | ({"metadata": metadata} if metadata else {})}


def volume_claim(name="cache", mode="ReadWriteOnce", metadata=None, **spec):
    given = {"accessModes": [mode], "resources": {"requests": {"storage": "10Gi"}}} | spec
    return {"metadata": {"name": name, **(metadata or {})}, "spec": given}


def cached(*claims, **policy):
    """Fields for `clique`: volume claim templates, by default one named `cache`, and a policy."""
    retention = {"persistentVolumeClaimRetentionPolicy": policy} if policy else {}
    return {"volumeClaimTemplates": list(claims or [volume_claim()]), **retention}


def sharing(*entries):
    """To be merged like `pack`. An entry is a name, a scope, and perhaps further fields."""
    return {"resourceSharing": [{"name": e[0], "scope": e[1], **dict(*e[2:])} for e in entries]}


def binding(name="grove-topology", levels=LEVELS, **references):
    """`levels` are keys by domain, or pairs. `kai` names a Topology that is someone else's."""
    pairs = levels.items() if isinstance(levels, dict) else levels
    spec = {"levels": [{"domain": domain, "key": key} for domain, key in pairs]}
    if references:
        spec["schedulerTopologyBindings"] = [
            {"schedulerName": KAI if scheduler == "kai" else scheduler, "topologyReference": to}
            for scheduler, to in references.items()
        ]
    head = {"apiVersion": "grove.io/v1alpha1", "kind": "ClusterTopologyBinding"}
    return head | {"metadata": {"name": name}, "spec": spec}


def pcs(*cliques, name="app", replicas=1, groups=(), metadata=None, strategy=None, **template):
    """`strategy` is a type, or a whole `updateStrategy`."""
    strategy = {"type": strategy} if isinstance(strategy, str) else strategy
    return {
        "apiVersion": "grove.io/v1alpha1",
        "kind": "PodCliqueSet",
        "metadata": {"name": name, **(metadata or {})},
        "spec": {
            "replicas": replicas,
            **({"updateStrategy": strategy} if strategy else {}),
            "template": {
                "cliques": list(cliques),
                "podCliqueScalingGroups": list(groups),
                **template,
            },
        },
    }


def chat(**fields):
    """A frontend, and three two-role prefill instances of which two are in the base gang."""
    return pcs(
        clique(
            "frontend",
            2,
            minAvailable=1,
            startsAfter=["worker"],
            autoScalingConfig={"maxReplicas": 5},
        ),
        clique("leader", 1),
        clique("worker", 2, startsAfter=["leader"]),
        name="chat",
        groups=[group("prefill", "leader", "worker", replicas=3, minAvailable=2)],
        cliqueStartupType=EXPLICIT,
        **fields,
    )


def instances(count=2, workers=2, tag="1", *, others=(), group_fields=None, **fields):
    """A group `g` of instances, each with a leader `l` and workers `w`."""
    members = clique("l", image=f"m:{tag}"), clique("w", workers, image=f"m:{tag}")
    groups = [group("g", "l", "w", replicas=count, **(group_fields or {}))]
    return pcs(*others, *members, groups=groups, **fields)


def without_replicas(manifest):
    """As a manifest is once autoscalers own every size."""
    if isinstance(manifest, dict):
        return {k: without_replicas(v) for k, v in manifest.items() if k != "replicas"}
    return list(map(without_replicas, manifest)) if isinstance(manifest, list) else manifest


def on(scheduler, clique):
    """A clique on lpx also gets an LPU, without which another scheduler would place it."""
    spec = clique["spec"]["podSpec"] | {"schedulerName": scheduler}
    if scheduler == LPX:
        main, *others = spec["containers"]
        resources = main.get("resources", {})
        limits = resources.get("limits", {}) | {"nvidia.com/lpu": "1"}
        spec["containers"] = [main | {"resources": resources | {"limits": limits}}, *others]
    return clique | {"spec": clique["spec"] | {"podSpec": spec}}


def on_kai(*cliques, queue="default-queue", labels=None, annotations=None, **fields):
    labels = ({"kai.scheduler/queue": queue} if queue else {}) | (labels or {})
    metadata = {"labels": labels, "annotations": annotations or {}}
    return pcs(*(on(KAI, each) for each in cliques), metadata=metadata, **fields)


def on_volcano(*cliques, queue=None, **fields):
    metadata = {"annotations": {"scheduling.grove.io/volcano-queue": queue} if queue else {}}
    return pcs(*(on("volcano", each) for each in cliques), metadata=metadata, **fields)


def on_kueue(*cliques, queue="team", labels=None, **fields):
    labels = ({"kueue.x-k8s.io/queue-name": queue} if queue else {}) | (labels or {})
    return pcs(*(on("kueue", each) for each in cliques), metadata={"labels": labels}, **fields)


def on_lpx(*cliques, **fields):
    return pcs(*(on(LPX, entry) for entry in cliques), **fields)


def on_several(*cliques, **fields):
    """Even the members of a group differ."""
    schedulers = itertools.cycle(["default-scheduler", KAI, "volcano", LPX])
    queue = {"labels": {"kai.scheduler/queue": "default-queue"}}
    return pcs(*map(on, schedulers, cliques), metadata=queue, **fields)


def disjoint(*, first=None, second=None, name="app", **fields):
    """A group with a member on KAI and one on lpx. Its second replica is a scaled gang."""
    return pcs(
        on(KAI, first or clique("gpu", 2)),
        on(LPX, second or clique("lpu")),
        name=name,
        groups=[group("g", "gpu", "lpu", replicas=2)],
        metadata={"labels": {"kai.scheduler/queue": "default-queue"}},
        **fields,
    )
