"""A set as NVIDIA Dynamo writes it, and how Dynamo reads its status."""

from grove.api import kinds
from tests.support.manifests import KAI, clique, group, pcs, pod_spec

COMPONENTS = {"app-0-fe": kinds.CLIQUE, "app-0-d": kinds.GROUP}
_PEERS = "$(GROVE_PCSG_NAME)-$(GROVE_PCSG_INDEX)-d-{}.$(GROVE_HEADLESS_SERVICE)"
_VARIABLES = {
    "LEADER": _PEERS.format("ldr-0"),
    "WORKERS": f"{_PEERS.format('wkr-0')},{_PEERS.format('wkr-1')}",
    "RANK": "$(GROVE_PCSG_POD_INDEX)",
    "FIRST": "$(GROVE_PCLQ_NAME)-0.$(GROVE_HEADLESS_SERVICE)",
}


def graph(*, frontends=1, instances=1, annotations=None, of_instances=None, **fields):
    """In Dynamo's shape: a single-node component, and one of three nodes, with annotations."""
    env = [{"name": name, "value": value} for name, value in _VARIABLES.items()]
    spec = pod_spec(
        container={"env": env},
        restartPolicy="Never",
        schedulerName=KAI,
        serviceAccountName="default",
    )

    def role(name, replicas, minimum, **options):
        own = {"nvidia.com/selector": name, "kai.scheduler/queue": "default-queue"}
        return clique(name, replicas, minAvailable=minimum, labels=own, podSpec=spec, **options)

    return pcs(
        role("fe", frontends, 1, annotations=annotations),
        role("d-ldr", 1, 1, annotations=of_instances),
        role("d-wkr", 2, 2, annotations=of_instances),
        groups=[group("d", "d-ldr", "d-wkr", replicas=instances)],
        terminationDelay="15m",
        headlessServiceConfig={"publishNotReadyAddresses": True},
        **fields,
    )


def _is_ready(component):
    wanted, status = component["spec"]["replicas"], component.get("status", {})
    ready = "readyReplicas" if component["kind"] == "PodClique" else "availableReplicas"
    counts = {status.get(field) for field in ("replicas", "updatedReplicas", ready)}
    observed = status.get("observedGeneration", 0) >= component["metadata"]["generation"]
    return observed and (wanted == 0 or counts == {wanted})


def _is_observed(whole):
    return whole.get("status", {}).get("observedGeneration") == whole["metadata"]["generation"]


def is_restarted(whole, component):
    """Unlike a rollout, a restart is judged without comparing hashes."""
    return _is_observed(whole) and _is_ready(component)


def is_rolled_out(whole, components):
    """Takes the manifests of the set and of its `COMPONENTS`."""
    return _is_observed(whole) and all(
        _is_ready(component)
        and component["status"].get("currentPodCliqueSetGenerationHash")
        == whole["status"]["currentGenerationHash"]
        and "updateEndedAt" in component["status"].get("updateProgress", {"updateEndedAt": ""})
        for component in components
    )
