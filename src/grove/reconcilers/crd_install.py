"""Installs or upgrades Grove's CRDs, which Helm does only at the first install."""

import asyncio
from collections.abc import AsyncIterator

from grove.api import kinds
from grove.api.crds import DEFINITIONS, Definition, needs_conversion_webhook
from grove.reconcilers.preflight import UnfitCluster, installed_crds
from grove.runtime import errors
from grove.runtime.api import Api
from grove.runtime.client import Client
from grove.runtime.objects import Json, Key

_MANAGER = "grove-crd-installer"
_NO_CONVERSION = {"spec": {"conversion": {"strategy": "None", "webhook": None}}}
_ESTABLISH_SECONDS, _POLL_SECONDS = 30, 0.1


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
        causes = [each["message"] for each in conditions if each["status"] == "False"]
        raise UnfitCluster(
            f"the CRD {key} is not served after {_ESTABLISH_SECONDS} s: "
            f"{'; '.join(causes) or 'the API server gives no reason'}"
        ) from None
