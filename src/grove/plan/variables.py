"""The GROVE_* environment variables, by which pods find each other."""

from collections.abc import Callable

from grove.api import labels, names
from grove.api.base import Manifest
from grove.plan.blueprint import Replica

CONTAINER_LISTS = ("initContainers", "containers")


def of_pod(replica: Replica, clique: str, cluster_domain: str, *, member: bool) -> list[Manifest]:
    service = names.replica(replica.parent, replica.number)
    return [
        _value("GROVE_PCS_NAME", replica.parent),
        _value("GROVE_PCS_INDEX", replica.number),
        _value("GROVE_PCLQ_NAME", clique),
        _value("GROVE_HEADLESS_SERVICE", f"{service}.{replica.namespace}.svc.{cluster_domain}"),
        _label("GROVE_PCLQ_POD_INDEX", labels.POD_INDEX),
        *([_label("GROVE_PCSG_POD_INDEX", labels.GROUP_POD_INDEX)] if member else []),
    ]


def of_group(template_pods: int) -> list[Manifest]:
    return [
        _label("GROVE_PCSG_NAME", labels.GROUP),
        _value("GROVE_PCSG_TEMPLATE_NUM_PODS", template_pods),
        _label("GROVE_PCSG_INDEX", labels.GROUP_REPLICA),
    ]


def inject(pod_spec: Manifest, variables: list[Manifest]) -> Manifest:
    """Put the variables first in every container, so that the user's own can refer to them."""
    injected = [variable["name"] for variable in variables]

    def with_variables(container: Manifest) -> Manifest:
        own = [each for each in container.get("env", ()) if each.get("name") not in injected]
        return container | {"env": [*variables, *own]}

    return with_each_container(pod_spec, with_variables)


def with_each_container(pod_spec: Manifest, edit: Callable[[Manifest], Manifest]) -> Manifest:
    lists = (key for key in CONTAINER_LISTS if key in pod_spec)
    return pod_spec | {key: list(map(edit, pod_spec[key])) for key in lists}


def _value(name: str, value: object) -> Manifest:
    return {"name": name, "value": str(value)}


def _label(name: str, label: str) -> Manifest:
    return {"name": name, "valueFrom": {"fieldRef": {"fieldPath": f"metadata.labels['{label}']"}}}
