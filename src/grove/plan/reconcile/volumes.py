"""The step of a gang's reconcile that keeps its pods where their volumes are, and its triggers."""

from collections.abc import Iterable, Iterator, Sequence

from grove.api import kinds
from grove.api.base import part_of
from grove.api.core import Pod
from grove.api.volumes import StorageClass, Volume, VolumeClaim
from grove.plan.core.keys import GangKey, gang_key_of
from grove.plan.core.pod_specs import REQUIRED, narrowed_selector
from grove.plan.core.writes import Ungate
from grove.plan.gang.podgangs import BackendResult
from grove.plan.model.view import View
from grove.plan.model.volume_claims import templated_claims
from grove.plan.placement.nodes import NodeIndex
from grove.plan.placement.requirements import node_info
from grove.plan.placement.volumes import VolumeTopology
from grove.plan.reconcile.effects import StartWatch, Steps
from grove.plan.reconcile.set_domains import bound_domains
from grove.plan.reconcile.triggers import DEBOUNCE, Trigger, edited
from grove.runtime.objects import Key, key_of
from grove.runtime.store import Change


def keep_to_volumes(
    view: View, key: GangKey, results: Sequence[BackendResult], ungates: list[Ungate]
) -> Steps[list[Ungate]]:
    """Limits a scheduler's choice to the domains that suit all claims of the set replica.

    The scheduler sees only one gang's volumes, and could shut the other gangs out for good.
    """
    for result in results if ungates and key.set_replica in view.made_claims_in else ():
        subgang, label = result.subgang, result.packing.of_set.required
        if result.placement_policy or not (label and subgang.members):
            continue
        yield StartWatch(kinds.NODE)
        if any(bound_domains(view, key.set_replica, subgang, label)):
            continue
        volumes = VolumeTopology(view).of_any_index(subgang.members[0].location, None)
        nodes = NodeIndex(map(node_info, view.nodes if volumes else ()))
        if suited := sorted(filter(None, nodes.domains_for(label, volumes))):
            within = {pod.metadata.uid: _within(pod, label, suited) for pod in subgang.pods}
            ungates = [within.get(ungate.target.uid, ungate) for ungate in ungates]
    return ungates


def _within(pod: Pod, label: str, domains: list[str]) -> Ungate:
    added = {"matchExpressions": [{"key": label, "operator": "In", "values": domains}]}
    selector = narrowed_selector(part_of(pod.spec.affinity, "nodeAffinity", REQUIRED), added)
    return Ungate(pod.metadata, {"spec": {"affinity": {"nodeAffinity": {REQUIRED: selector}}}})


class VolumeTriggers:
    """Wakes the gangs whose holds or placement depend on a claim, a volume or a StorageClass."""

    def __init__(self, view: View) -> None:
        self._view, claims = view, view.volume_claims
        self._by_volume = claims.index(lambda claim: claim.spec.volume_name or None)
        self._unbound_by_class = claims.index(
            lambda claim: None if claim.spec.volume_name else claim.class_name
        )

    def triggers(self) -> list[Trigger[GangKey]]:
        view = self._view
        return [
            Trigger("claim", view.volume_claims, self._of_claim, _changed, delay=DEBOUNCE),
            Trigger("volume", view.volumes, self._of_volume, _changed, delay=DEBOUNCE),
            Trigger("storage class", view.storage_classes, self._of_class, delay=DEBOUNCE),
            Trigger("pod of a claim", view.pods, self._of_successor, delay=DEBOUNCE),
        ]

    def _waiting_for(self, claims: Iterable[Key]) -> Iterator[GangKey | None]:
        pods = (pod for claim in claims for pod in self._view.pods_with_claim(claim))
        return (gang_key_of(pod) for pod in pods if not pod.scheduled)

    def _of_claim(self, change: Change[VolumeClaim]) -> Iterator[GangKey | None]:
        return self._waiting_for([key_of(change.objects[0])])

    def _of_volume(self, change: Change[Volume]) -> Iterator[GangKey | None]:
        return self._waiting_for(map(key_of, self._by_volume[change.objects[0].metadata.name]))

    def _of_class(self, change: Change[StorageClass]) -> Iterator[GangKey | None]:
        name = change.objects[0].metadata.name
        return self._waiting_for(map(key_of, self._unbound_by_class[name]))

    def _of_successor(self, change: Change[Pod]) -> Iterator[GangKey | None]:
        """A successor is in another gang if its set was created again with other minimums."""
        pod = change.objects[-1]
        if not (change.new and pod.live):
            yield from self._waiting_for(claim.key for claim in templated_claims(pod))


def _changed(old: VolumeClaim | Volume, new: VolumeClaim | Volume) -> bool:
    return old.spec != new.spec or edited(old, new)
