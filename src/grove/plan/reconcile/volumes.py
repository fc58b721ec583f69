"""Wakes the gangs whose holds or placement depend on a claim, a volume or a StorageClass."""

from collections.abc import Iterable, Iterator

from grove.api.core import Pod
from grove.api.volumes import StorageClass, Volume, VolumeClaim
from grove.plan.core.keys import GangKey, gang_key_of
from grove.plan.model.view import View
from grove.plan.model.volume_claims import templated_claims
from grove.plan.reconcile.triggers import DEBOUNCE, Trigger, edited
from grove.runtime.objects import Key, key_of
from grove.runtime.store import Change


class VolumeTriggers:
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
