"""Patches a set for a `grove rollout` command, and leaves no field to the command's field manager.

The API server gives each field that a request changes to the client that sent it. A server-side
apply of the set's manifest would then conflict with this command."""

from collections.abc import Sequence

from grove.api import kinds
from grove.cli.cluster import FIELD_MANAGER, Session
from grove.cli.screens.lines import warn
from grove.plan.core.writes import merged
from grove.plan.workload.pod_manifest import part_of
from grove.runtime import errors
from grove.runtime.api import Api, PatchType
from grove.runtime.objects import Json, Key

_ENTRIES = "/metadata/managedFields"
_ATTEMPTS = 5
"""The server sorts the entries by time, so a status write can move them between two requests."""


async def patch_set(session: Session, stored: Json, operations: Sequence[Json]) -> None:
    """Raises an error only if the edit was not made."""
    api: Api[Json] = Api(session.client, kinds.SET, dict)
    key = Key(stored["metadata"]["namespace"], stored["metadata"]["name"])
    appliers = {entry["manager"] for entry in _entries(stored) if _applies_pod_specs(entry)}
    edited = await api.patch(key, operations, type_=PatchType.OPERATIONS)
    for attempt in range(_ATTEMPTS):
        try:
            edited = await session.stored_set(key.name) if attempt else edited
            if handover := _handover(_entries(edited), appliers):
                await api.patch(key, handover, type_=PatchType.OPERATIONS)
        except errors.ClientError as error:
            cause = str(error)
        else:
            return
    warn([f"the next server-side apply of {key} may need --force-conflicts: {cause}"])


def _entries(stored: Json) -> list[Json]:
    return list(stored["metadata"].get("managedFields", ()))


def _applies_pod_specs(entry: Json) -> bool:
    cliques = part_of(entry, "fieldsV1", "f:spec", "f:template", "f:cliques").values()
    specs = (part_of(clique, "f:spec", "f:podSpec") for clique in cliques)
    return entry["operation"] == "Apply" and any(specs)


def _handover(entries: Sequence[Json], appliers: set[str]) -> list[Json]:
    """Returns a patch that removes the command's entries, and gives `appliers` their template.

    An apply then removes what an undo has added. A pause or a restart belongs to nobody, and so
    outlasts a manifest that does not mention it.
    """
    own = [
        position
        for position, entry in enumerate(entries)
        if (entry["manager"], entry["operation"]) == (FIELD_MANAGER, "Update")
    ]
    template: Json = {}
    for position in own:
        template = merged(template, part_of(entries[position], "fieldsV1", "f:spec", "f:template"))
    tests, changes = [], list[Json]()
    for position, entry in enumerate(entries):
        path = f"{_ENTRIES}/{position}"
        if position in own:
            change: Json = {"op": "remove", "path": path}
        elif template and entry["manager"] in appliers and entry["operation"] == "Apply":
            fields = merged(entry["fieldsV1"], {"f:spec": {"f:template": template}})
            change = {"op": "replace", "path": path, "value": entry | {"fieldsV1": fields}}
        else:
            continue
        tests.append({"op": "test", "path": path, "value": entry})
        changes.append(change)
    return [*tests, *reversed(changes)]  # A removal shifts the entries after it.
