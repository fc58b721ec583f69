"""Checks that a cluster can be served before anything is written to it."""

import asyncio

from grove.api import kinds
from grove.api.crds import DEFINITIONS, needs_conversion_webhook
from grove.runtime import errors
from grove.runtime.api import Api
from grove.runtime.client import Client
from grove.runtime.objects import Json, Key

_INSTALL = "`grove crds --install`, or the chart's crdInstaller.enabled"
_TIMEOUT = 20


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
    if missing := [each.name for each in DEFINITIONS if each.name not in installed]:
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
