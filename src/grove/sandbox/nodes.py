"""Simulated GPU nodes, in racks of four and zones of two racks."""

from grove.api.base import Manifest

ZONE_LABEL = "topology.kubernetes.io/zone"
RACK_LABEL = "sandbox.grove.io/rack"
LEVELS = {"zone": ZONE_LABEL, "rack": RACK_LABEL, "host": "kubernetes.io/hostname"}
DEFAULT_COUNT, GPUS = 16, 8

_NODES_PER_RACK, _RACKS_PER_ZONE = 4, 2
_RESOURCES = {
    "cpu": "128",
    "memory": "2Ti",
    "ephemeral-storage": "10Ti",
    "pods": "110",
    "nvidia.com/gpu": str(GPUS),
}


def node(number: int) -> Manifest:
    rack, slot = divmod(number, _NODES_PER_RACK)
    name = f"rack{rack}-node{slot}"
    return {
        "apiVersion": "v1",
        "kind": "Node",
        "metadata": {
            "name": name,
            "labels": {
                "kubernetes.io/hostname": name,
                "kubernetes.io/os": "linux",
                "kubernetes.io/arch": "amd64",
                ZONE_LABEL: f"zone{rack // _RACKS_PER_ZONE}",
                RACK_LABEL: f"rack{rack}",
                "nvidia.com/gpu.present": "true",
                "nvidia.com/gpu.clique": f"nvlink{rack}",
            },
        },
        "status": {
            "capacity": _RESOURCES,
            "allocatable": _RESOURCES,
            "addresses": [{"type": "InternalIP", "address": loopback_address(1, number)}],
            "conditions": [{"type": "Ready", "status": "True", "reason": "Simulated"}],
        },
    }


def loopback_address(network: int, number: int) -> str:
    """Return a simulated node's or pod's address, on loopback so that no traffic leaves."""
    high, low = divmod(number % (256 * 254), 254)
    return f"127.{network}.{high}.{low + 1}"
