"""Everything that the operator would create for a new set."""

from collections.abc import Iterable, Iterator
from dataclasses import replace

from grove.api import kinds, labels, names
from grove.api.base import Manifest, entries_of
from grove.api.meta import ObjectMeta
from grove.api.podcliqueset import PodCliqueSet
from grove.api.scalars import EPOCH
from grove.offline.cluster import FIRST_VERSION
from grove.offline.ordered import OrderedDriver
from grove.plan.core.children import without
from grove.plan.core.keys import Replica
from grove.plan.core.writes import Create, Write
from grove.plan.model.accepted import AcceptedTemplate
from grove.plan.model.environment import Environment
from grove.plan.model.resolved import ResolvedSet
from grove.runtime.objects import key_of

_MOST_WRITES = 1000
"""After this many, the next set replica is built in an empty cluster, which bounds memory."""


def render(
    saved: PodCliqueSet, accepted: AcceptedTemplate, environment: Environment
) -> Iterator[Manifest]:
    """Yields each object as it is first written. Owners have no UID, and gangs list no pods."""
    # Whatever else a saved set says of itself is about the cluster that it was saved from.
    given = saved.metadata
    annotations = without(given.annotations, [labels.ACCEPTED])
    metadata = ObjectMeta(
        given.name, given.namespace or "default", labels=given.labels, annotations=annotations
    )
    # The defaulting webhook stores the defaults, which depend on the version of the API.
    spec = saved.spec.model_copy(update={"template": accepted.template})
    pcs = PodCliqueSet(metadata=metadata, spec=spec)
    # Pods must not wait for claims whose template only a cluster has.
    unlisted = frozenset(feature.kind for feature in environment.features)
    cluster_info = replace(environment.cluster_info, unlisted=unlisted)
    environment = replace(environment, cluster_info=cluster_info)

    driver, resolved, shared = _publish(pcs, environment)
    yield from _created(shared)
    for number in resolved.indices:
        if driver.cluster.version > FIRST_VERSION + _MOST_WRITES:
            driver, resolved, _ = _publish(pcs, environment)
        yield from _created(driver.build(resolved, Replica(*key_of(pcs), number)))


def _publish(
    pcs: PodCliqueSet, environment: Environment
) -> tuple[OrderedDriver, ResolvedSet, list[Write]]:
    """Reconciles the set in an empty cluster. The writes are those that all replicas share."""
    driver, key = OrderedDriver(environment, EPOCH), key_of(pcs)
    driver.admit = _without_users_spec
    driver.cluster.add(kinds.SET, [pcs])
    writes = list(driver.run("podcliqueset", key))
    resolved = driver.context.sets.get(key)
    assert resolved, "the set has passed validation"
    return driver, resolved, [*writes, *driver.resources(resolved, kinds.SET, key.name)]


def _without_users_spec(write: Write) -> Write:
    """Stores only Grove's own fields of a pod spec, since no API server has checked the others."""
    if not (isinstance(write, Create) and write.kind == kinds.POD):
        return write
    own_fields = "hostname", *write.optional_fields
    spec = {field: write.manifest["spec"].get(field) for field in own_fields}
    spec["schedulingGates"] = [{"name": labels.GATE}]
    spec["volumes"] = [v for v in entries_of(write.manifest["spec"], "volumes") if _is_own(v, spec)]
    return Create(kinds.POD, write.manifest | {"spec": spec})


def _is_own(volume: Manifest, pod_spec: Manifest) -> bool:
    name = volume.get("name")
    source = {"claimName": names.volume_claim(str(name), pod_spec["hostname"])}
    return isinstance(name, str) and volume.get("persistentVolumeClaim") == source


def _created(writes: Iterable[Write]) -> Iterator[Manifest]:
    for manifest in (write.manifest for write in writes if isinstance(write, Create)):
        metadata = manifest["metadata"]
        owners = [without(owner, ["uid"]) for owner in metadata.get("ownerReferences", ())]
        yield manifest | {"metadata": metadata | ({"ownerReferences": owners} if owners else {})}
