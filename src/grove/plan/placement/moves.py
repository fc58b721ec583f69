"""Finds the cliques that are stuck in a required domain, and asks for room to move them to."""

from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from datetime import timedelta

from grove.api import labels
from grove.api.core import Named, Pod, by_index
from grove.plan.gang.podgangs import BackendResult
from grove.plan.model.backend import PlacementPolicy
from grove.plan.model.gang import Gang
from grove.plan.placement import requests
from grove.plan.placement.layout import GangLayout, NodeLabels, Peers
from grove.plan.placement.nodes import Reservation
from grove.plan.placement.pod_tree import own_affinity, pod_id
from grove.plan.placement.requests import Departure, PlacementGroup, PlacementRequest, Tier
from grove.plan.placement.requirements import requirements_of, usage_of
from grove.plan.placement.volumes import VolumeTopology

StuckPods = Mapping[str, Sequence[Pod]]
"""By clique, the pods that it lacks for its minimum."""

NO_PEERS = Peers(lambda: None, lambda: ())
NO_POLICY = PlacementPolicy(holds=False, timeout=timedelta(0))


def layouts_of(
    gang: Gang,
    results: Iterable[BackendResult],
    labels_of: NodeLabels,
    peers: Peers,
    volumes: VolumeTopology,
) -> Iterator[GangLayout]:
    """Yields each subgang that has constraints, whether Grove or its scheduler enforces them.

    A scheduler that enforces them itself places each gang without regard to the others.
    """
    for result in results:
        if result.packing.binding and (pod_gang := result.pod_gang):
            policy = result.placement_policy
            own = (policy or NO_POLICY, result.packing, labels_of, peers if policy else NO_PEERS)
            yield GangLayout(gang, result.subgang, pod_gang, *own, volumes)


def stuck_pods(layout: GangLayout, *, waits_for_room: bool) -> StuckPods:
    """Finds the cliques that have lost their minimum, and that bound pods tie to a domain.

    Released pods count once their scheduler has refused them and preempts nothing for them. Gated
    pods count if the gang `waits_for_room`.
    """
    stuck = {}
    for member in layout.subgang.members:
        lacking = member.quorum - member.bound_pods
        if lacking > 0 and (member.established or member.recreated):
            refused = [p for p in member.pods if is_refused(p) or (waits_for_room and p.gated)]
            scopes = layout.scopes_of(member) if len(refused) >= lacking else ()
            if any(scope.required and scope.bound for scope in scopes):
                stuck[member.name] = by_index(refused)[:lacking]
    return stuck


def request_for(
    layout: GangLayout, name: str, cliques: Collection[str], stuck: StuckPods, bound: Iterable[Pod]
) -> PlacementRequest:
    """Asks for the room that `cliques` would need if the `bound` pods were gone."""
    here = [member for member in layout.subgang.members if member.name in cliques]
    lacking = {
        member.name: {pod_id(pod): requirements_of(pod.spec) for pod in stuck.get(member.name, ())}
        for member in here
    }
    vacated = [Reservation(pod.spec.node_name, usage_of(pod)) for pod in bound]
    departure = Departure(requests.tree_of(layout, here, lacking), sorted(vacated))

    anew = {m.name: replace(m, pods=list(map(_as_new, m.pods))) for m in here}
    subgang = replace(layout.subgang, members=[anew.get(m.name, m) for m in layout.subgang.members])
    after = replace(layout, subgang=subgang, gang=replace(layout.gang, subgangs=[subgang]))
    pods = [pod for member in anew.values() for pod in member.pods]
    request = requests.for_group(after, PlacementGroup(name, list(anew.values())), pods)
    key = request.sort_key._replace(tier=Tier.MOVE)
    request = replace(request, sort_key=key, optional=False, chooses_for_set=False)
    return replace(request, move=departure, gives_way=False)


def is_refused(pod: Pod) -> bool:
    return pod.unschedulable and not pod.status.nominated_node_name


def _as_new(pod: Pod) -> Pod:
    """The pod as its replacement will be. A pod tells more than its template."""
    gates, affinity = (Named(labels.GATE),), own_affinity(pod)
    return replace(
        pod, spec=replace(pod.spec, node_name="", scheduling_gates=gates, affinity=affinity)
    )
