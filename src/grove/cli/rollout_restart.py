"""`grove rollout restart`: restarts components, or asks the operator to move chosen units."""

from collections.abc import Mapping, Sequence
from functools import partial

from grove.api import kinds, labels
from grove.api.core import Builtin
from grove.cli import CommandError, lookup
from grove.cli.cluster import Session, run
from grove.cli.flags import Target
from grove.cli.rollout_edits import apply_edit, refusal_of, report, restart
from grove.cli.rollout_patch import patch_set
from grove.insight.history import components_of
from grove.insight.snapshot import Snapshot
from grove.insight.units import NamedUnit, units_by_name
from grove.plan.core.conditions import abridged
from grove.plan.model.resolved import pods_to_move
from grove.runtime import errors
from grove.runtime.api import Api, Selector
from grove.runtime.objects import Json, key_of

_ATTEMPTS = 20
"""An attempt fails only because another request has succeeded, so this many can run at once."""
_ANNOTATIONS = "/metadata/annotations"


def run_restart(target: Target, name: str, named: list[str], *, as_json: bool) -> None:
    async def restart_or_move(session: Session) -> None:
        snapshot = (await lookup.find_one_set(session, name)).snapshots()[0]
        if not (units := units_to_move(named, snapshot)):
            await apply_edit(session, snapshot, partial(restart, named), as_json=as_json)
            return
        changed = await _request(session, snapshot, units)
        what = ", ".join(unit.name for unit in units)
        result = f"will move {what}" if changed else f"has been asked to move {what} already"
        report(snapshot, result, changed=changed, as_json=as_json)

    run(target, restart_or_move)


def units_to_move(named: Sequence[str], snapshot: Snapshot) -> list[NamedUnit]:
    """Returns the units with these names, or none if all are names of components."""
    components = components_of(snapshot.pcs)
    if not (others := [name for name in named if name not in components]):
        return []
    known = units_by_name(snapshot)
    for name in (given for given in others if given not in known):
        raise CommandError(_unknown(name, snapshot, known))
    if len(others) < len(named):
        raise CommandError("name components to restart, or instances and pods to move, not both")
    if snapshot.pcs.metadata.terminating:
        raise CommandError(f"{snapshot.name} is being deleted")
    units = list({known[name].name: known[name] for name in others}.values())
    for unit in units:
        if unit.is_extra:
            raise CommandError(f"{unit.name} is an extra unit; try again once it has taken over")
        if not unit.bound_pods:
            raise CommandError(f"{unit.name} has no node to leave; see `grove explain`")
    return units


def _unknown(name: str, snapshot: Snapshot, known: Mapping[str, NamedUnit]) -> str:
    if not name.startswith(f"{snapshot.name}-"):
        advice = lookup.suggest(name, list(components_of(snapshot.pcs)))
        return f"{snapshot.name} has no clique or group {name!r}; {advice}"
    # No guess is made, because units that differ in one digit are different units.
    units = abridged([each for each, unit in known.items() if unit.name == each])
    advice = f"it can move {units}" if units else "it has no pods"
    return f"{snapshot.name} has no instance or pod {name!r}; {advice}"


async def _request(session: Session, snapshot: Snapshot, units: Sequence[NamedUnit]) -> bool:
    """Adds a pod of each unit to the set's annotation. Returns False if each has one there."""
    key, stored = key_of(snapshot.pcs), await session.stored_set(snapshot.name)
    for _ in range(_ATTEMPTS):
        before = stored["metadata"]
        asked = pods_to_move(before.get("annotations", {}))
        new = [u for u in units if not any(pod.metadata.name in asked for pod in u.bound_pods)]
        if not new:
            return False
        names = await _existing(session, snapshot, asked)
        names |= {unit.bound_pods[0].metadata.name for unit in new}
        operations = _swap(snapshot, before, ",".join(sorted(names)))
        try:
            await patch_set(session, stored, operations)
        except errors.ApiError as error:
            stored = await session.stored_set(snapshot.name)
            if stored["metadata"]["uid"] != snapshot.pcs.metadata.uid:
                break
            if stored["metadata"].get("annotations") == before.get("annotations"):
                raise refusal_of(session, error) from error
        else:
            return True
    raise CommandError(f"{key} was edited just now; look again, then retry")


async def _existing(session: Session, snapshot: Snapshot, names: frozenset[str]) -> set[str]:
    """Returns the names that pods still have. The snapshot may be older than another's request."""
    if names <= {pod.metadata.name for pod in snapshot.pods}:
        return set(names)
    own = Selector(labels.of_set(snapshot.name))
    pods = await Api(session.client, kinds.POD, Builtin).list(session.namespace, labels=own)
    return {pod.metadata.name for pod in pods.items} & names


def _swap(snapshot: Snapshot, metadata: Json, value: str) -> list[Json]:
    """Returns a patch that sets the annotation only if it is still as in `metadata`.

    The API server lets a test for null pass if the field is absent.
    """
    path, old = _ANNOTATIONS, None
    if annotations := metadata.get("annotations"):
        path += f"/{labels.MOVE.replace('/', '~1')}"
        old = annotations.get(labels.MOVE)
    return [
        {"op": "test", "path": "/metadata/uid", "value": snapshot.pcs.metadata.uid},
        {"op": "test", "path": path, "value": old},
        {"op": "add", "path": path, "value": value if annotations else {labels.MOVE: value}},
    ]
