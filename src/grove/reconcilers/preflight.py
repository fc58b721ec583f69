"""Checks that a cluster can be served before anything is written to it."""

import asyncio

from grove.api import kinds
from grove.api.crds import DEFINITIONS
from grove.runtime import errors
from grove.runtime.api import Api
from grove.runtime.client import Client
from grove.runtime.objects import Json, Key

_INSTALL = "grove crds | kubectl apply --server-side --force-conflicts -f -"
_TIMEOUT = 20


class UnfitCluster(Exception):
    """The message says what to do about it."""


async def check_cluster(client: Client) -> None:
    server = await client.server()
    try:
        async with asyncio.timeout(_TIMEOUT):
            installed = await _installed_crds(client)
    except (errors.TransportError, TimeoutError) as error:
        raise UnfitCluster(
            f"{server}: {str(error) or 'the API server did not answer in time'}; check that the "
            "cluster is up and that the kubeconfig's current context points to it"
        ) from error
    except errors.ApiError as error:
        advice = {
            401: "log in again, or renew the kubeconfig's credentials",
            403: "use an account that may read CustomResourceDefinitions",
        }.get(error.code, "check that the API server is healthy")
        raise UnfitCluster(f"{server}: {error}; {advice}") from error

    if missing := [each.name for each in DEFINITIONS if each.name not in installed]:
        what = "Grove's CRDs" if len(missing) == len(DEFINITIONS) else ", ".join(missing)
        raise UnfitCluster(f"{server} lacks {what}; install with: {_INSTALL}")
    for definition in DEFINITIONS:
        if lacking := definition.missing_from(installed[definition.name]):
            raise UnfitCluster(
                f"the CRD {definition.name} is too old (it lacks {lacking[0].lstrip('.')}); "
                f"upgrade with: {_INSTALL}"
            )


async def _installed_crds(client: Client) -> dict[str, Json]:
    crds: Api[Json] = Api(client, kinds.CRD, dict)
    installed = {}
    for definition in DEFINITIONS:
        try:
            installed[definition.name] = await crds.get(Key("", definition.name))
        except errors.NotFound:
            continue
    return installed
