"""What the operator needs of a cluster before it acts: its CRDs, and the Leases to hold."""

import asyncio
from collections.abc import AsyncIterator, Callable, Coroutine
from functools import partial
from typing import Any

from grove.api import kinds
from grove.api.config import LEASE_NAME, LeaderElection
from grove.api.core import Builtin
from grove.api.crds import DEFINITIONS, Definition, needs_conversion_webhook
from grove.runtime import errors
from grove.runtime.api import Api
from grove.runtime.client import Client
from grove.runtime.election import LEASES, Elector, ForeignLeases, Timing
from grove.runtime.objects import Json, Key

_INSTALL = "`grove crds --install`, or the chart's crdInstaller.enabled"
_TIMEOUT = 20
_MANAGER = "grove-crd-installer"
_NO_CONVERSION = {"spec": {"conversion": {"strategy": "None", "webhook": None}}}
_ESTABLISH_SECONDS, _POLL_SECONDS = 30, 0.1


class UnfitCluster(Exception):
    """The message says what to do about it."""


async def installed_crds(client: Client) -> dict[str, Json]:
    """Those of Grove's that the cluster has, by name."""
    server = await client.server()
    try:
        async with asyncio.timeout(_TIMEOUT):
            return await _read_crds(client)
    except (errors.TransportError, TimeoutError) as error:
        raise UnfitCluster(
            f"{server}: {str(error) or 'the API server did not answer in time'}; check that the "
            "cluster is up and that the kubeconfig's current context points to it"
        ) from error
    except errors.ApiError as error:
        advice = {
            401: "log in again, or renew the kubeconfig's credentials",
            403: "use an account that may read CustomResourceDefinitions",
        }.get(error.code, "check the server's address and health")
        raise UnfitCluster(f"{server}: {error}; {advice}") from error


async def check_cluster(client: Client) -> None:
    server, installed = await client.server(), await installed_crds(client)
    if missing := [crd.name for crd in DEFINITIONS if crd.name not in installed]:
        what = "Grove's CRDs" if len(missing) == len(DEFINITIONS) else ", ".join(missing)
        raise UnfitCluster(f"{server} lacks {what}; install them with {_INSTALL}")
    for definition in DEFINITIONS:
        if needs_conversion_webhook(installed[definition.name]):
            raise UnfitCluster(
                f"the CRD {definition.name} needs Go Grove's conversion webhook; once Go Grove is "
                f"stopped, upgrade it with {_INSTALL}"
            )
    for definition in DEFINITIONS:
        if lacking := definition.missing_from(installed[definition.name]):
            raise UnfitCluster(
                f"the CRD {definition.name} is too old (it lacks {lacking[0].lstrip('.')}); "
                f"upgrade it with {_INSTALL}"
            )


async def _read_crds(client: Client) -> dict[str, Json]:
    crds: Api[Json] = Api(client, kinds.CRD, dict)
    installed = {}
    for definition in DEFINITIONS:
        try:
            crd = await crds.get(Key("", definition.name))
        except errors.NotFound:
            continue
        if crd.get("kind") != kinds.CRD.kind:
            raise errors.TransportError("the answer is not one of a Kubernetes API server")
        installed[definition.name] = crd
    return installed


async def install_crds(client: Client) -> AsyncIterator[tuple[str, str]]:
    """Yields the name of each CRD, and what became of it."""
    crds: Api[Json] = Api(client, kinds.CRD, dict)
    installed = await installed_crds(client)
    for definition in DEFINITIONS:
        try:
            yield definition.name, await _install(crds, definition, installed.get(definition.name))
        except errors.ClientError as error:
            raise UnfitCluster(f"cannot install the CRD {definition.name}: {error}") from error


async def _install(crds: Api[Json], definition: Definition, before: Json | None) -> str:
    key = Key("", definition.name)
    if before is not None and needs_conversion_webhook(before):
        # Apply cannot remove a field that another manager has set.
        await crds.patch(key, _NO_CONVERSION)
    elif before is not None and definition.is_superseded_by(before):
        # As after a rollback. Ours would drop the newer fields from every stored object.
        return "kept, since it is of a newer release"
    after = await crds.apply(definition.manifest(), field_manager=_MANAGER)
    await _established(crds, key)
    if before is None:
        return "created"
    return "unchanged" if after["spec"] == before["spec"] else "upgraded"


async def _established(crds: Api[Json], key: Key) -> None:
    conditions: list[Json] = []
    try:
        async with asyncio.timeout(_ESTABLISH_SECONDS):
            while True:
                conditions = (await crds.get(key)).get("status", {}).get("conditions") or []
                if any((c["type"], c["status"]) == ("Established", "True") for c in conditions):
                    return
                await asyncio.sleep(_POLL_SECONDS)
    except TimeoutError:
        causes = [c["message"] for c in conditions if c["status"] == "False"]
        raise UnfitCluster(
            f"the CRD {key} is not served after {_ESTABLISH_SECONDS} s: "
            f"{'; '.join(causes) or 'the API server gives no reason'}"
        ) from None


class Leadership:
    """The Leases that an operator must hold, so that no two in a cluster ever act at once."""

    def __init__(self, client: Client, election: LeaderElection, home: str) -> None:
        """`home` is the namespace that the operator is installed in, if any."""
        self._client, self._election = client, election
        namespace, names = election.resource_namespace or home, {LEASE_NAME, election.resource_name}
        self._own = [Key(namespace or "default", name) for name in names]
        self._foreign: list[Key] = []
        leases = Api(client, LEASES, Builtin)
        self._elsewhere = {} if namespace else {n: ForeignLeases(leases, n) for n in names}

    async def find_leases(self) -> None:
        """Call it before the other methods."""
        try:
            for leases in self._elsewhere.values():
                self._foreign += await leases.find()
        except errors.ClientError as error:
            raise UnfitCluster(
                f"cannot tell whether another operator is running: {error}; allow it, or set "
                "leaderElection.resourceNamespace to the namespace of their Lease"
            ) from error

    def elector(self) -> Elector:
        election = LeaderElection() if self._election.timing_flaw else self._election
        periods = election.lease_duration, election.renew_deadline, election.retry_period
        timing = Timing(*(period.total_seconds() for period in periods))
        return Elector(self._client, self._own, timing, self._foreign)

    def services(self) -> dict[str, Callable[[], Coroutine[Any, Any, None]]]:
        """Tasks that end the operator when one that is newly installed starts."""
        watches = self._elsewhere.items()
        return {f"the watch of {name}": partial(other.watch, self._own) for name, other in watches}
