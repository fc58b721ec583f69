"""Builders of what users write."""

from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
EXPLICIT = "CliqueStartupTypeExplicit"
IN_ORDER = "CliqueStartupTypeInOrder"


def pod_spec(image="model:1", container=None, **fields):
    return {"containers": [{"name": "main", "image": image, **(container or {})}], **fields}


def gpus(count):
    return pod_spec(container={"resources": {"limits": {"nvidia.com/gpu": count}}})


def clique(name, replicas=1, *, labels=None, annotations=None, **spec):
    return {
        "name": name,
        "labels": labels or {},
        "annotations": annotations or {},
        "spec": {"replicas": replicas, "podSpec": pod_spec(), **spec},
    }


def group(name, *members, **fields):
    return {"name": name, "cliqueNames": list(members), **fields}


def pcs(*cliques, name="app", replicas=1, groups=(), metadata=None, strategy=None, **template):
    return {
        "apiVersion": "grove.io/v1alpha1",
        "kind": "PodCliqueSet",
        "metadata": {"name": name, **(metadata or {})},
        "spec": {
            "replicas": replicas,
            **({"updateStrategy": {"type": strategy}} if strategy else {}),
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
