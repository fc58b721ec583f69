"""The objects of one set, or of all: listed once, and watched only if a command goes on."""

import asyncio
import time
from collections.abc import AsyncGenerator, Mapping
from typing import Any, NamedTuple, TypeVar

from grove.api import kinds, labels
from grove.api.core import Pod
from grove.api.kinds import Kind
from grove.api.meta import Object
from grove.api.podclique import PodClique
from grove.api.podcliqueset import PodCliqueSet
from grove.api.podgang import PodGang
from grove.api.revision import Revision
from grove.api.scalinggroup import PodCliqueScalingGroup
from grove.cli.cluster.session import Forbidden, Session, crds_missing, scope_of
from grove.cli.exits import CommandError
from grove.insight.snapshot import Snapshot, grouped
from grove.runtime import errors
from grove.runtime.api import Api, lacking, one_of
from grove.runtime.informer import Informer
from grove.runtime.objects import Key, key_of

T = TypeVar("T", bound=Object)

_FRAME_SECONDS = 0.25
_MANY = (kinds.POD, kinds.CLIQUE, kinds.GANG, kinds.GROUP)
"""These may be a moment old. The set and its revisions must show the user's last edit."""


class Needs(NamedTuple):
    """What a command cannot do without."""

    revisions: bool = True
    every_gang: bool = True
    """Otherwise the feed has only those that `gangs_of` cannot select, such as Go Grove's."""


EVERYTHING = Needs()


class Feed:
    def __init__(
        self, session: Session, name: str | None = None, needs: Needs = EVERYTHING
    ) -> None:
        self._session, self._needs = session, needs
        self._informers: dict[Kind, Informer[Any]] = {}
        self._own = own = labels.of_set(name) if name else labels.MANAGED
        named = {"metadata.name": name} if name else None
        self.sets = self._add(kinds.SET, PodCliqueSet, None, named)
        self._pods = self._add(kinds.POD, Pod, own)
        self._cliques = self._add(kinds.CLIQUE, PodClique, own)
        gangs = own if needs.every_gang else own | lacking(labels.SET_REPLICA)
        self._gangs = self._add(kinds.GANG, PodGang, gangs)
        self._groups = self._add(kinds.GROUP, PodCliqueScalingGroup, own)
        revisions = own | {labels.COMPONENT: labels.REVISION_COMPONENT}
        self._revisions = self._add(kinds.REVISION, Revision, revisions)

    def _add(
        self,
        kind: Kind,
        model: type[T],
        selector: Mapping[str, str] | None,
        fields: Mapping[str, str] | None = None,
    ) -> Informer[T]:
        api = Api(self._session.client, kind, model)
        self._informers[kind] = Informer(api, selector, fields, self._session.namespace)
        return self._informers[kind]

    async def fill(self) -> None:
        """Names every right that is missing, not only the first."""
        listing = (each.fill(may_lag=kind in _MANY) for kind, each in self._informers.items())
        outcomes = await asyncio.gather(*listing, return_exceptions=True)
        denied = []
        for kind, error in zip(list(self._informers), outcomes, strict=True):
            if not (isinstance(error, errors.ApiError) and error.code in (403, 404)):
                if error is not None:
                    raise error
            elif isinstance(error, errors.NotFound):
                raise crds_missing(kind)
            elif error.code == 404:
                raise error
            elif kind == kinds.REVISION and not self._needs.revisions:
                self._session.warn(kind, self._session.namespace, error, "no revision is shown")
                del self._informers[kind]
            else:
                denied.append(kind)
        if denied:
            raise self._forbidden("list", denied)

    async def gangs_of(self, replicas: set[int]) -> dict[Key, list[PodGang]]:
        """By set, at least those of its replicas with these numbers."""
        gangs = list(self._gangs)
        if replicas:
            selector = self._own | one_of(labels.SET_REPLICA, sorted(replicas))
            api, namespace = self._gangs.api, self._session.namespace
            gangs += (await api.list(namespace, labels=selector, may_lag=True)).items
        return grouped(gangs, set_of)

    def snapshots(self) -> list[Snapshot]:
        return self.around(sorted(self.sets, key=key_of))

    def around(self, sets: list[PodCliqueSet]) -> list[Snapshot]:
        """The sets need not be stored."""
        groups, cliques = grouped(self._groups, set_of), grouped(self._cliques, set_of)
        gangs, pods = grouped(self._gangs, set_of), grouped(self._pods, set_of)
        revisions = grouped(self._revisions, set_of)
        return [
            Snapshot(pcs, groups[key], cliques[key], gangs[key], pods[key], revisions[key])
            for pcs, key in zip(sets, map(key_of, sets), strict=True)
        ]

    @property
    def outage(self) -> str | None:
        """Why what it holds may be out of date."""
        failures = (each.failure for each in self._informers.values())
        return next((str(each) for each in failures if each), None)

    async def frames(self) -> AsyncGenerator[bool, None]:
        """Watches from where `fill` left off. Each frame says whether anything has changed."""
        changed = asyncio.Event()
        for informer in self._informers.values():
            informer.subscribe(lambda _: changed.set())
        changed.set()
        tasks = [asyncio.create_task(each.run()) for each in self._informers.values()]
        try:
            while True:
                self._check(tasks)
                started, fresh = time.monotonic(), changed.is_set()
                changed.clear()
                yield fresh
                # Drawing a large set must leave time to read the watches.
                await asyncio.sleep(max(_FRAME_SECONDS, 3 * (time.monotonic() - started)))
        finally:
            for task in tasks:
                task.cancel()
            await asyncio.gather(*tasks, return_exceptions=True)

    def _check(self, tasks: list[asyncio.Task[None]]) -> None:
        for task in tasks:
            if task.done():
                task.result()
        refused = {
            kind: each.failure
            for kind, each in self._informers.items()
            if isinstance(each.failure, errors.ApiError)
        }
        if denied := [kind for kind, error in refused.items() if "cannot watch" in str(error)]:
            raise self._forbidden("watch", denied)
        if error := next((each for each in refused.values() if each.code == 401), None):
            raise error

    def _forbidden(self, verb: str, denied: list[Kind]) -> CommandError:
        what, where = ", ".join(kind.resource for kind in denied), self._session.namespace
        return Forbidden(f"you may not {verb} {what} {scope_of(where)}")


def set_of(obj: Object) -> Key:
    return Key(obj.metadata.namespace, obj.metadata.labels.get(labels.PART_OF, ""))
