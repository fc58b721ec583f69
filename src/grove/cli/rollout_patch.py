"""Patches a set for a `grove rollout` command, and leaves no field to the command's field manager.

The API server gives each field that a request changes to the client that sent it. A server-side
apply of the set's manifest would then conflict with this command."""

from collections.abc import Iterable, Iterator, Sequence

from grove.api import kinds
from grove.api.base import part_of
from grove.cli.cluster import FIELD_MANAGER, Session
from grove.cli.screens.lines import warn
from grove.runtime import errors
from grove.runtime.api import Api, PatchType
from grove.runtime.objects import Json, Key

_ENTRIES = "/metadata/managedFields"
_TEMPLATE = "f:spec", "f:template"
_ATTEMPTS = 5
"""The server sorts the entries by time, so a status write can move them between two requests."""

_Path = tuple[str, ...]


async def patch_set(session: Session, stored: Json, operations: Sequence[Json]) -> None:
    """Raises an error only if the edit was not made."""
    api: Api[Json] = Api(session.client, kinds.SET, dict)
    key = Key(stored["metadata"]["namespace"], stored["metadata"]["name"])
    edited = await api.patch(key, operations, type_=PatchType.OPERATIONS)
    for attempt in range(_ATTEMPTS):
        try:
            edited = await session.stored_set(key.name) if attempt else edited
            if handover := _handover(_entries(stored), _entries(edited)):
                await api.patch(key, handover, type_=PatchType.OPERATIONS)
        except errors.ClientError as error:
            cause = str(error)
        else:
            return
    warn([f"the next server-side apply of {key} may need --force-conflicts: {cause}"])


def _entries(stored: Json) -> list[Json]:
    return list(stored["metadata"].get("managedFields", ()))


def _handover(before: Sequence[Json], after: Sequence[Json]) -> list[Json]:
    """Returns a patch that removes the command's entries, and gives appliers their fields."""
    gains = _gains(before, {path for e in filter(_is_own, after) for path in _template_paths(e)})
    tests, changes = [], list[Json]()
    for position, entry in enumerate(after):
        path = f"{_ENTRIES}/{position}"
        if _is_own(entry):
            change: Json = {"op": "remove", "path": path}
        elif _is_apply(entry) and (gain := gains.pop(entry["manager"], None)):
            change = {"op": "replace", "path": path, "value": _with(entry, entry["fieldsV1"], gain)}
        else:
            continue
        tests.append({"op": "test", "path": path, "value": entry})
        changes.append(change)
    # The server has dropped the entry of an applier that lost all its fields.
    dropped = (e for e in filter(_is_apply, before) if gains.get(e["manager"]))
    values = (_with(entry, {}, gains[entry["manager"]]) for entry in dropped)
    additions = ({"op": "add", "path": f"{_ENTRIES}/-", "value": value} for value in values)
    return [*tests, *additions, *reversed(changes)]  # A removal shifts the entries after it.


def _gains(before: Sequence[Json], taken: set[_Path]) -> dict[str, set[_Path]]:
    """By applier, the fields of the template that it gets.

    Each gets back what it had. What an undo has added goes to the one with most pod specs, whose
    next apply removes it. A pause or a restart belongs to nobody, and so outlasts a manifest that
    does not mention it.
    """
    had = {entry["manager"]: _template_paths(entry) for entry in filter(_is_apply, before)}
    gains = {manager: paths & taken for manager, paths in had.items()}
    specs = {manager: sum("f:podSpec" in path for path in paths) for manager, paths in had.items()}
    if any(specs.values()):
        added = taken.difference(*map(_template_paths, before))
        gains[max(specs, key=specs.__getitem__)] |= added
    return gains


def _is_own(entry: Json) -> bool:
    return (entry["manager"], entry["operation"]) == (FIELD_MANAGER, "Update")


def _is_apply(entry: Json) -> bool:
    return entry["operation"] == "Apply" and not entry.get("subresource")


def _template_paths(entry: Json) -> set[_Path]:
    template = part_of(entry, "fieldsV1", *_TEMPLATE)
    return set(_paths(template, _TEMPLATE)) if template else set()


def _paths(fields: Json, parent: _Path) -> Iterator[_Path]:
    """The key "." stands for the parent itself, and so does an empty mapping."""
    if not fields:
        yield parent
    for key, inner in fields.items():
        yield from _paths(inner, parent if key == "." else (*parent, key))


def _with(entry: Json, fields: Json, paths: Iterable[_Path]) -> Json:
    tree: Json = {}
    for path in (*(_paths(fields, ()) if fields else ()), *paths):
        node = tree
        for key in (*path, "."):
            node = node.setdefault(key, {})
    return entry | {"fieldsV1": tree}
