"""Reads a cluster with the user's own rights."""

import asyncio
import time
from collections.abc import AsyncGenerator, Awaitable, Callable
from typing import Any, NamedTuple, TypeVar

import uvloop

from grove import __version__
from grove.api import kinds, labels
from grove.api.core import Pod
from grove.api.kinds import Kind
from grove.api.meta import Object
from grove.api.podclique import PodClique
from grove.api.podcliqueset import PodCliqueSet, Revision
from grove.api.podgang import PodGang
from grove.api.scalars import printable
from grove.api.scalinggroup import PodCliqueScalingGroup
from grove.cli import KUBECONFIG_ADVICE, CommandError
from grove.cli.flags import Target
from grove.insight.snapshot import Snapshot
from grove.plan.core.grouping import grouped
from grove.runtime import errors, logs
from grove.runtime.api import MATCH_ALL, Api, Selector, named
from grove.runtime.client import Client, Limits
from grove.runtime.credentials import Credentials
from grove.runtime.informer import Informer
from grove.runtime.objects import Json, Key, key_of

T = TypeVar("T")
ObjectT = TypeVar("ObjectT", bound=Object)

FIELD_MANAGER = "grove"
"""The API server takes this name from the start of the commands' user agent."""
_LIMITS = Limits(request_timeout=30)
_FRAME_SECONDS = 0.25
_MAY_LAG = (kinds.POD, kinds.CLIQUE, kinds.GANG, kinds.GROUP)
"""These lists may lag. Those of sets and revisions must show the user's last edit."""


class Forbidden(CommandError):
    pass


class Session:
    """A command's connection to the cluster, with its namespace and the warnings so far."""

    def __init__(self, client: Client, target: Target, context_namespace: str) -> None:
        self.client = client
        self.target = target
        self.context_namespace = context_namespace
        """The namespace of the kubeconfig context."""
        self.namespace = "" if target.all_namespaces else target.namespace or context_namespace
        self.warnings: list[str] = []
        """What the output lacks because the user may not read it."""

    @property
    def where(self) -> str:
        return f"namespace {self.namespace!r}" if self.namespace else "any namespace"

    @property
    def flags(self) -> list[str]:
        """The flags that make a suggested command reach the same cluster and namespace."""
        kubeconfig, context, *_ = self.target
        return [
            *(("-n", self.namespace) if self.namespace not in ("", self.context_namespace) else ()),
            *(("--context", context) if context else ()),
            *(("--kubeconfig", str(kubeconfig)) if kubeconfig else ()),
        ]

    async def try_list(
        self,
        kind: Kind,
        model: type[T],
        consequence: str | None,
        namespace: str = "",
        labels: Selector = MATCH_ALL,
        fields: Selector = MATCH_ALL,
    ) -> list[T] | None:
        """Lists objects that the command can do without, or warns of the `consequence`."""
        try:
            api = Api(self.client, kind, model)
            return (await api.list(namespace, labels=labels, fields=fields)).items
        except errors.ApiError as error:
            if consequence and error.code != 404:
                self.warn(kind, namespace, error, consequence)
            return None

    async def list_or_lack(
        self, kind: Kind, model: type[T], fields: Selector = MATCH_ALL, labels: Selector = MATCH_ALL
    ) -> list[T] | str:
        """Lists objects across the cluster, or says why that cannot be done."""
        try:
            return (
                await Api(self.client, kind, model).list("", labels=labels, fields=fields)
            ).items
        except errors.ApiError as error:
            return _lack(kind, "", error)

    async def stored_set(self, name: str) -> Json:
        """Returns the set's full JSON. It lists, so that one RBAC verb serves every command."""
        api: Api[Json] = Api(self.client, kinds.SET, dict)
        for stored in (await api.list(self.namespace, fields=named(name))).items:
            return stored
        raise CommandError(f"{name} has just been deleted")

    def warn(self, kind: Kind, namespace: str, error: errors.ApiError, consequence: str) -> None:
        self.warnings.append(f"{_lack(kind, namespace, error)}, so {consequence}")


def _lack(kind: Kind, namespace: str, error: errors.ApiError) -> str:
    if error.code == 403:
        return f"you may not list {kind.resource} {scope_of(namespace)}"
    return f"cannot list {kind.resource} ({error})"


def scope_of(namespace: str) -> str:
    return f"in namespace {namespace!r}" if namespace else "across the cluster"


def run(
    target: Target, work: Callable[[Session], Awaitable[T]], *, timeout: float | None = None
) -> T:
    """Connects, runs `work`, and turns the client's errors into one-line `CommandError`s.

    With a `timeout`, no credential plugin may prompt, and `TimeoutError` can be raised.
    """
    logs.configure("critical", "text")

    async def connected() -> T:
        may_prompt = timeout is None
        credentials = Credentials.find(target.kubeconfig, target.context, may_prompt=may_prompt)
        client = Client(credentials, f"{FIELD_MANAGER}/{__version__}", _LIMITS)
        async with client, asyncio.timeout(timeout):
            session = Session(client, target, await credentials.default_namespace())
            try:
                return await work(session)
            except (errors.ApiError, errors.TransportError) as error:
                raise CommandError(_describe(await client.server(), error)) from error

    try:
        return uvloop.run(connected())
    except errors.CredentialsError as error:
        advice = "" if str(error).endswith("?") else f"; {KUBECONFIG_ADVICE}"
        raise CommandError(printable(f"{error}{advice}")) from error
    except CommandError as error:
        raise CommandError(printable(str(error)), error.code) from error


def _describe(server: str, error: errors.ClientError) -> str:
    if not isinstance(error, errors.ApiError):
        return f"{server}: {error}; check that the cluster is up, and that this is its context"
    if error.code == 401:
        return f"{server} does not accept your credentials; log in again"
    return f"{server}: {error}"


def crds_missing(kind: Kind) -> CommandError:
    what = "Grove is not installed" if kind == kinds.SET else "Grove is installed only in part"
    return CommandError(
        f"{what} in this cluster: it has no {kind.resource}; check the context, or see "
        "`grove crds --help`"
    )


class ListOptions(NamedTuple):
    """Says whether revisions are required, and whether to list every gang up front.

    Without `every_gang`, only those gangs are listed that `gangs_of` cannot select, such as Go
    Grove's.
    """

    revisions: bool = True
    every_gang: bool = True


ALL_OBJECTS = ListOptions()


class SetInformers:
    """Informers for the objects of one set, or of all. They watch only while `frames` runs."""

    def __init__(
        self, session: Session, name: str | None = None, options: ListOptions = ALL_OBJECTS
    ) -> None:
        self._session, self._options = session, options
        self._informers: dict[Kind, Informer[Any]] = {}
        self._own = own = Selector(labels.of_set(name) if name else labels.MANAGED)
        self.sets = self._add(
            kinds.SET, PodCliqueSet, MATCH_ALL, named(name) if name else MATCH_ALL
        )
        self.pods = self._add(kinds.POD, Pod, own)
        self.cliques = self._add(kinds.CLIQUE, PodClique, own)
        gangs = own if options.every_gang else own.does_not_exist(labels.SET_REPLICA)
        self._gangs = self._add(kinds.GANG, PodGang, gangs)
        self.groups = self._add(kinds.GROUP, PodCliqueScalingGroup, own)
        revisions = own.equal({labels.COMPONENT: labels.REVISION_COMPONENT})
        self._revisions = self._add(kinds.REVISION, Revision, revisions)

    def _add(
        self,
        kind: Kind,
        model: type[ObjectT],
        own: Selector,
        fields: Selector = MATCH_ALL,
    ) -> Informer[ObjectT]:
        api = Api(self._session.client, kind, model)
        self._informers[kind] = Informer(api, own, fields, self._session.namespace)
        return self._informers[kind]

    async def fill(self) -> None:
        """Lists every kind once. Its error names every missing permission, not only the first."""
        listing = (
            informer.fill(may_lag=kind in _MAY_LAG) for kind, informer in self._informers.items()
        )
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
            elif kind == kinds.REVISION and not self._options.revisions:
                self._session.warn(kind, self._session.namespace, error, "no revision is shown")
                del self._informers[kind]
            else:
                denied.append(kind)
        if denied:
            raise self._forbidden("list", denied)

    async def gangs_of(self, replicas: set[int]) -> dict[Key, list[PodGang]]:
        """Returns gangs by set, including at least those of the given set replicas."""
        gangs = list(self._gangs)
        if replicas:
            wanted = self._own.one_of(labels.SET_REPLICA, sorted(replicas))
            api, namespace = self._gangs.api, self._session.namespace
            gangs += (await api.list(namespace, labels=wanted, may_lag=True)).items
        return grouped(gangs, set_of)

    def snapshots(self) -> list[Snapshot]:
        return self.snapshots_of(sorted(self.sets, key=key_of))

    def snapshots_of(self, sets: list[PodCliqueSet]) -> list[Snapshot]:
        """Returns a snapshot for each of the sets, which need not be stored."""
        groups, cliques = grouped(self.groups, set_of), grouped(self.cliques, set_of)
        gangs, pods = grouped(self._gangs, set_of), grouped(self.pods, set_of)
        revisions = grouped(self._revisions, set_of)
        return [
            Snapshot(pcs, groups[key], cliques[key], gangs[key], pods[key], revisions[key])
            for pcs, key in zip(sets, map(key_of, sets), strict=True)
        ]

    def pods_without_set(self) -> list[Pod]:
        """The pods of sets that are gone, which may run on as orphans."""
        return [pod for pod in self.pods if self.sets.get(set_of(pod)) is None]

    @property
    def outage(self) -> str | None:
        """The error that may have left the objects out of date, if there is one."""
        failures = (informer.failure for informer in self._informers.values())
        return next((str(error) for error in failures if error), None)

    async def frames(self) -> AsyncGenerator[bool, None]:
        """Watches from where `fill` left off, and yields at intervals whether anything changed."""
        changed = asyncio.Event()
        for informer in self._informers.values():
            informer.subscribe(lambda _: changed.set())
        changed.set()
        tasks = [asyncio.create_task(informer.run()) for informer in self._informers.values()]
        try:
            while True:
                self._raise_watch_errors(tasks)
                started, fresh = time.monotonic(), changed.is_set()
                changed.clear()
                yield fresh
                # Drawing a large set must leave time to read the watches.
                await asyncio.sleep(max(_FRAME_SECONDS, 3 * (time.monotonic() - started)))
        finally:
            for task in tasks:
                task.cancel()
            await asyncio.gather(*tasks, return_exceptions=True)

    def _raise_watch_errors(self, tasks: list[asyncio.Task[None]]) -> None:
        for task in tasks:
            if task.done():
                task.result()
        refused = {
            kind: informer.failure
            for kind, informer in self._informers.items()
            if isinstance(informer.failure, errors.ApiError)
        }
        if denied := [kind for kind, error in refused.items() if "cannot watch" in str(error)]:
            raise self._forbidden("watch", denied)
        if error := next((failure for failure in refused.values() if failure.code == 401), None):
            raise error

    def _forbidden(self, verb: str, denied: list[Kind]) -> CommandError:
        what, where = ", ".join(kind.resource for kind in denied), self._session.namespace
        return Forbidden(f"you may not {verb} {what} {scope_of(where)}")


def set_of(obj: Object) -> Key:
    return Key(obj.metadata.namespace, obj.metadata.labels.get(labels.PART_OF, ""))
