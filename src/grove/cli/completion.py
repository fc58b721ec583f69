"""Shell completion of names. After any error it offers nothing."""

from collections.abc import Awaitable, Callable
from contextlib import suppress
from pathlib import Path

import typer

from grove.api import kinds
from grove.api.core import Builtin
from grove.api.podcliqueset import PodCliqueSet
from grove.cli import CommandError, lookup
from grove.cli.cluster import Session, run
from grove.cli.flags import Target
from grove.insight.history import components_of
from grove.runtime.api import named
from grove.runtime.credentials import Credentials
from grove.runtime.errors import CredentialsError

_TIMEOUT_SECONDS = 3


def sets(context: typer.Context) -> list[str]:
    async def read(session: Session) -> list[str]:
        found = await session.try_list(kinds.SET, Builtin, None, session.namespace)
        return [pcs.metadata.name for pcs in found or ()]

    return _query(context, read)


def components(context: typer.Context) -> list[str]:
    async def read(session: Session) -> list[str]:
        fields = named(lookup.parse(context.params.get("name") or "")[1])
        found = await session.try_list(
            kinds.SET, PodCliqueSet, None, session.namespace, fields=fields
        )
        return [name for pcs in found or () for name in components_of(pcs)]

    return _query(context, read)


def namespaces(context: typer.Context) -> list[str]:
    async def read(session: Session) -> list[str]:
        return [
            namespace.metadata.name
            for namespace in await session.try_list(kinds.NAMESPACE, Builtin, None) or ()
        ]

    return _query(context, read)


def contexts(context: typer.Context) -> list[str]:
    with suppress(CredentialsError):
        return Credentials.find(_target(context).kubeconfig).contexts()
    return []


def _target(context: typer.Context) -> Target:
    given = context.params
    kubeconfig = Path(given["kubeconfig"]) if given.get("kubeconfig") else None
    everywhere = bool(given.get("all_namespaces"))
    return Target(kubeconfig, given.get("context"), given.get("namespace"), everywhere)


def _query(context: typer.Context, read: Callable[[Session], Awaitable[list[str]]]) -> list[str]:
    with suppress(CommandError, TimeoutError):
        return run(_target(context), read, timeout=_TIMEOUT_SECONDS)
    return []
