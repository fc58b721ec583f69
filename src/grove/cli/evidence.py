"""Reads what `grove explain` needs beyond a set's own objects, as far as the user may."""

import asyncio
from dataclasses import replace
from datetime import UTC, datetime

from grove.api import kinds, labels
from grove.api.core import Builtin, Node, Pod, Stateful
from grove.api.kinds import Kind
from grove.backends import BACKENDS
from grove.cli import lookup
from grove.cli.cluster import Session
from grove.insight.causes import Selection, pods_to_read
from grove.insight.causes.cause import Evidence
from grove.insight.pod_details import Event, PodDetails
from grove.insight.snapshot import Snapshot
from grove.plan.core.grouping import grouped
from grove.plan.model.cluster_info import ClusterInfo
from grove.plan.model.health import has_lost_its_node
from grove.runtime.api import Selector, named

_EVENT = Kind("v1", "Event", "events")
_EVENT_SECONDS = 10
_WITHOUT_EVENTS = "failures of volumes, networks and probes may go unnamed"


async def gather_evidence(
    session: Session, snapshot: Snapshot, selection: Selection | None
) -> Evidence:
    evidence = await _with_nodes(session, snapshot, await _queues_and_templates(session, snapshot))
    pods = pods_to_read(snapshot, evidence, datetime.now(UTC), selection)
    details, claim_events = dict[str, PodDetails](), dict[str, list[Event]]()
    try:
        async with asyncio.timeout(_EVENT_SECONDS):
            reads = (_read_pod(session, pod, details) for pod in pods)
            await asyncio.gather(_read_claims(session, snapshot, claim_events), *reads)
    except TimeoutError:
        session.warnings.append(f"Events took over {_EVENT_SECONDS} s, so {_WITHOUT_EVENTS}")
    return replace(evidence, pod_details=details, claim_events=claim_events)


async def _with_nodes(session: Session, snapshot: Snapshot, evidence: Evidence) -> Evidence:
    """Reads the nodes only if a pod on one is not ready."""
    unready = [pod for pod in snapshot.pods if pod.scheduled and not pod.ready]
    is_lost = any(map(has_lost_its_node, unready))
    consequence = "no rack or zone is named" if is_lost else None
    nodes = await session.try_list(kinds.NODE, Node, consequence) if unready else None
    if not nodes:
        return evidence
    return replace(evidence, nodes=nodes, bindings=await lookup.bindings(session) or {})


async def _read_pod(session: Session, pod: Pod, details: dict[str, PodDetails]) -> None:
    """Events are selected by UID, so none is of an earlier pod with the same name."""
    name, uid, namespace = pod.metadata.name, pod.metadata.uid, pod.metadata.namespace
    whole = await session.try_list(kinds.POD, Builtin, None, namespace, fields=named(name))
    spec = whole[0].spec if whole else {}
    details[uid], own = PodDetails(spec), Selector({"involvedObject.uid": uid})
    events = await session.try_list(_EVENT, Event, _WITHOUT_EVENTS, namespace, fields=own)
    details[uid] = PodDetails(spec, events or ())


async def _read_claims(
    session: Session, snapshot: Snapshot, events: dict[str, list[Event]]
) -> None:
    """Reads the claims' Events only if a pod that has a claim has no node."""
    if any(pod.spec.volumes and not pod.scheduled for pod in snapshot.pods):
        namespace = snapshot.pcs.metadata.namespace
        own = Selector({"involvedObject.kind": kinds.VOLUME_CLAIM.kind})
        found = await session.try_list(_EVENT, Event, _WITHOUT_EVENTS, namespace, fields=own)
        events.update(grouped(found or (), lambda event: event.involved_object.name))


async def _queues_and_templates(session: Session, snapshot: Snapshot) -> Evidence:
    """Reads the queues and claim templates, but only if the set uses them."""
    subsets = snapshot.resolved.accepted.by_scheduler if snapshot.resolved else {}
    backends = {n: BACKENDS[n](BACKENDS[n].Settings()) for n in subsets if n in BACKENDS}
    queues, made, namespace = {}, dict[str, list[Builtin]](), snapshot.pcs.metadata.namespace
    for name, backend in backends.items():
        kind = backend.queue_kind
        found = kind and await session.try_list(kind, Stateful, "queues are not checked")
        if kind is None or found is None:
            continue
        queues[kind], made[name] = {queue.metadata.name: queue for queue in found}, []
        consequence, own = "gangs are taken to be in the set's queue", labels.of_set(snapshot.name)
        for written in backend.writes:
            objects = await session.try_list(
                written, Builtin, consequence, namespace, Selector(own)
            )
            made[name] += objects or ()

    templates = None
    unbound = (pod for pod in snapshot.pods if not pod.scheduled)
    if any(c.resource_claim_template_name for pod in unbound for c in pod.spec.resource_claims):
        consequence = "claim templates are not checked"
        listed = await session.try_list(kinds.CLAIM_TEMPLATE, Builtin, consequence, namespace)
        templates = None if listed is None else {template.metadata.name for template in listed}
    cluster_info = ClusterInfo(served=frozenset(queues), objects=queues)
    return Evidence(backends, cluster_info, made, templates)
