"""A command's connection, and its failures in one line each."""

import asyncio
from collections.abc import Awaitable, Callable, Mapping
from typing import TypeVar

import uvloop

from grove import __version__
from grove.api import kinds
from grove.api.kinds import Kind
from grove.api.text import printable
from grove.cli.cluster import Target
from grove.cli.exits import KUBECONFIG_ADVICE, CommandError
from grove.runtime import errors, logs
from grove.runtime.api import Api
from grove.runtime.client import Client, Limits
from grove.runtime.credentials import Credentials
from grove.runtime.objects import Json

T = TypeVar("T")

_LIMITS = Limits(request_timeout=30)


class Forbidden(CommandError):
    pass


class Session:
    def __init__(self, client: Client, target: Target, usual_namespace: str) -> None:
        self.client = client
        self.target = target
        self.usual_namespace = usual_namespace
        """The context's."""
        self.namespace = "" if target.all_namespaces else target.namespace or usual_namespace
        self.warnings: list[str] = []
        """What the answer lacks, since the user may not read it."""

    @property
    def where(self) -> str:
        return f"namespace {self.namespace!r}" if self.namespace else "any namespace"

    @property
    def flags(self) -> list[str]:
        """What makes a suggested command reach the same cluster and namespace."""
        kubeconfig, context, *_ = self.target
        return [
            *(("-n", self.namespace) if self.namespace not in ("", self.usual_namespace) else ()),
            *(("--context", context) if context else ()),
            *(("--kubeconfig", str(kubeconfig)) if kubeconfig else ()),
        ]

    async def glance(
        self,
        kind: Kind,
        model: type[T],
        loss: str | None,
        namespace: str = "",
        labels: Mapping[str, str] | None = None,
        fields: Mapping[str, str] | None = None,
    ) -> list[T] | None:
        """Lists what the command can do without. If that fails, it warns of the `loss`."""
        try:
            api = Api(self.client, kind, model)
            return (await api.list(namespace, labels=labels, fields=fields)).items
        except errors.ApiError as error:
            if loss and error.code != 404:
                self.warn(kind, namespace, error, loss)
            return None

    async def stored_set(self, name: str) -> Json:
        """Whole, as no model has it. By a list, so that one verb is enough for every command."""
        api: Api[Json] = Api(self.client, kinds.SET, dict)
        for stored in (await api.list(self.namespace, fields={"metadata.name": name})).items:
            return stored
        raise CommandError(f"{name} has just been deleted")

    def warn(self, kind: Kind, namespace: str, error: errors.ApiError, loss: str) -> None:
        lack = f"cannot list {kind.resource} ({error})"
        if error.code == 403:
            lack = f"you may not list {kind.resource} {scope_of(namespace)}"
        self.warnings.append(f"{lack}, so {loss}")


def scope_of(namespace: str) -> str:
    return f"in namespace {namespace!r}" if namespace else "across the cluster"


def run(
    target: Target, work: Callable[[Session], Awaitable[T]], *, patience: float | None = None
) -> T:
    """With `patience`, nobody is prompted, and `TimeoutError` is raised after so many seconds."""
    logs.configure("critical", "text")

    async def connected() -> T:
        may_prompt = patience is None
        credentials = Credentials.find(target.kubeconfig, target.context, may_prompt=may_prompt)
        client = Client(credentials, f"grove/{__version__}", _LIMITS)
        async with client, asyncio.timeout(patience):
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
