"""Checks whether a pod that left the cache without having been deleted still exists.

A pod that loses the label `managed-by` leaves one watch before it need have entered the other. In
between it would be taken for lost, and get a twin or have its group replica recreated.
"""

from collections.abc import Callable, Hashable
from contextlib import suppress
from typing import Generic, TypeVar

from grove.api import labels
from grove.api.core import Pod
from grove.reconcilers.cache import Cache
from grove.runtime.errors import NotFound
from grove.runtime.objects import Key, key_of
from grove.runtime.store import Change

K = TypeVar("K", bound=Hashable)


class VanishedPods(Generic[K]):
    """`key_for` gives the key whose next pass depends on a pod, and will `confirm` it."""

    def __init__(self, cache: Cache, key_for: Callable[[Pod], K | None]) -> None:
        self._cache, self._key_for = cache, key_for
        self._unconfirmed: dict[K, list[Key]] = {}
        cache.pods.subscribe(self._on_pod)

    def __contains__(self, key: K) -> bool:
        return key in self._unconfirmed

    async def confirm(self, key: K) -> None:
        """Afterwards, each such pod that still exists is in one of the two caches."""
        pods = self._unconfirmed.get(key, [])
        while pods:
            with suppress(NotFound):
                pod = await self._cache.pods.get_live(pods[0])
                found = pod.metadata.labels
                if labels.CLIQUE in found and found.get(labels.MANAGED_BY) != labels.OPERATOR:
                    self._cache.mislabelled_pods.remember(pod)
            del pods[0]
        self._unconfirmed.pop(key, None)

    def _on_pod(self, change: Change[Pod]) -> None:
        old = change.old
        if old and old.live and change.new is None and (key := self._key_for(old)) is not None:
            self._unconfirmed.setdefault(key, []).append(key_of(old))
