"""`grove rollout undo`, `pause`, `resume` and `restart`: each is one patch of the set."""

from collections.abc import Callable
from datetime import UTC, datetime
from typing import NamedTuple

from grove.api import kinds, labels
from grove.api.base import Manifest
from grove.api.podcliqueset import UpdateType
from grove.cli import CommandError, lookup
from grove.cli.cluster import Session, run
from grove.cli.flags import Target
from grove.cli.rollout import find_revision
from grove.cli.rollout_patch import patch_set
from grove.cli.screens.lines import Terminal, warn
from grove.insight import history
from grove.insight.progress import invalid_spec_message
from grove.insight.snapshot import Snapshot
from grove.insight.undo import undo_patch
from grove.plan.core.layouts import clique_names_of, components_of
from grove.plan.core.writes import merged
from grove.runtime import errors
from grove.runtime.objects import Json, key_of


class Edit(NamedTuple):
    """The change that a command makes to a set, and the words that report it."""

    result: str
    spec: Manifest | None = None
    """A merge patch of the spec, or None if there is nothing to do."""
    warnings: tuple[str, ...] = ()
    operations: tuple[Json, ...] = ()
    """A JSON patch of the metadata, sent in the same request."""


Editor = Callable[[Snapshot, Manifest], Edit]
"""Computes an edit from the snapshot and the set's stored JSON."""


def undo(number: int | None, snapshot: Snapshot, stored: Manifest) -> Edit:
    chosen, refusal = find_revision(snapshot, number), invalid_spec_message(snapshot.pcs)
    if refusal and history.matches_spec(snapshot, snapshot.history[0]):
        raise CommandError(f"undo restores only pods, so correct the spec by hand: {refusal}")
    target = chosen if number else history.previous(snapshot)
    if target is None:
        raise CommandError(f"{snapshot.name} has no earlier revision to go back to")
    if history.matches_spec(snapshot, target):
        return Edit(f"is at revision {target.revision} already")
    spec = undo_patch(snapshot, stored, target)
    warnings = _strategy_warnings(snapshot)
    # A partition holds nothing back from the revision that it keeps units on.
    if target.data.generation_hash not in snapshot.history[0].data.held.values():
        now, then = snapshot.history[0].data.pod_template_hashes, target.data.pod_template_hashes
        warnings += _partition_warnings(snapshot, [c for c in now if now[c] != then.get(c)])
    if refusal:
        warnings += (f"undo restores only pods, so see that this is cured too: {refusal}",)
    return Edit(f"rolled back to the pods of revision {target.revision}", spec, warnings)


def pause(paused: bool, snapshot: Snapshot, _: Manifest) -> Edit:
    pcs, metadata = snapshot.pcs, snapshot.pcs.metadata
    if pcs.paused == paused:
        return Edit("is paused already" if paused else "is not paused")
    path = f"/metadata/annotations/{labels.PAUSED.replace('/', '~1')}"
    if not paused:
        spec = {"updateStrategy": {"paused": None}} if snapshot.pcs.strategy.paused else {}
        removal = ({"op": "remove", "path": path},) if labels.PAUSED in metadata.annotations else ()
        return Edit("resumed", spec, operations=removal)
    pausing = {"updateStrategy": {"paused": True}}
    if metadata.controller is None:
        return Edit("paused", pausing)
    # The set's controller may put the spec back, so pause by annotation too.
    parent: Json = {"op": "add", "path": "/metadata/annotations", "value": {}}
    add: Json = {"op": "add", "path": path, "value": "true"}
    return Edit("paused", pausing, operations=(add,) if metadata.annotations else (parent, add))


def restart(named: list[str], snapshot: Snapshot, _: Manifest) -> Edit:
    known, strategy = history.components_of(snapshot.pcs), snapshot.pcs.strategy
    if refusal := invalid_spec_message(snapshot.pcs):
        raise CommandError(f"the spec is not in effect, so correct it first: {refusal}")
    if strategy.type is UpdateType.ON_DELETE:
        raise CommandError("under OnDelete, Grove replaces no pod by itself; delete the pods")
    if snapshot.pcs.paused:
        raise CommandError(f"{snapshot.name} is paused; run `grove rollout resume` first")
    cliques = list(dict.fromkeys(clique for name in named or known for clique in known[name]))
    result = f"restarted: {', '.join(cliques)}" if named else "restarted"
    spec = history.restart_patch(cliques, datetime.now(UTC))
    return Edit(result, spec, _strategy_warnings(snapshot) + _partition_warnings(snapshot, cliques))


def _strategy_warnings(snapshot: Snapshot) -> tuple[str, ...]:
    """Returns the reasons why the update strategy would keep pods from changing."""
    strategy = snapshot.pcs.strategy
    if strategy.type is UpdateType.ON_DELETE:
        return ("the strategy is OnDelete, so no pod is replaced until you delete it",)
    if snapshot.pcs.paused:
        return ("the set is paused, so no pod changes until `grove rollout resume`",)
    if strategy.partition:
        return (f"set replicas below {strategy.partition} keep their pods, as the partition says",)
    return ()


def _partition_warnings(snapshot: Snapshot, cliques: list[str]) -> tuple[str, ...]:
    """Names the components of these cliques that keep some units as they are."""
    return tuple(
        f"{role.name} keeps {pace.partition} of its units as they are, by rollingUpdate.partition"
        for role, component in components_of(snapshot.pcs.spec.template).items()
        if (pace := component.rolling_update) and pace.partition
        if not set(cliques).isdisjoint(clique_names_of(component))
    )


def run_edit(target: Target, name: str, editor: Editor, *, as_json: bool) -> None:
    async def find_and_edit(session: Session) -> None:
        snapshot = (await lookup.find_one_set(session, name)).snapshots()[0]
        await apply_edit(session, snapshot, editor, as_json=as_json)

    run(target, find_and_edit)


async def apply_edit(
    session: Session, snapshot: Snapshot, editor: Editor, *, as_json: bool
) -> None:
    stored = await session.stored_set(snapshot.name)
    edit = editor(snapshot, stored)
    if edit.spec is not None:
        await _patch(session, snapshot, stored, edit)
    warn(edit.warnings)
    report(snapshot, edit.result, changed=edit.spec is not None, as_json=as_json)


def report(snapshot: Snapshot, result: str, *, changed: bool, as_json: bool) -> None:
    key = key_of(snapshot.pcs)
    if as_json:
        Terminal().json(key._asdict() | {"changed": changed, "message": result})
    else:
        Terminal().say(f"{kinds.SET.kind} {key} {result}")


async def _patch(session: Session, snapshot: Snapshot, stored: Manifest, edit: Edit) -> None:
    """Replaces the spec, provided that the set's generation is still the one that was read.

    A resource version would not do, because the status changes all the time during a rollout.
    """
    metadata, key = snapshot.pcs.metadata, key_of(snapshot.pcs)
    operations: list[Json] = [
        {"op": "test", "path": "/metadata/uid", "value": metadata.uid},
        {"op": "test", "path": "/metadata/generation", "value": metadata.generation},
        {"op": "replace", "path": "/spec", "value": merged(stored["spec"], edit.spec)},
        *edit.operations,
    ]
    try:
        await patch_set(session, stored, operations)
    except errors.ApiError as error:
        now = (await session.stored_set(key.name))["metadata"]
        if (now["uid"], now["generation"]) != (metadata.uid, metadata.generation):
            raise CommandError(f"{key} was edited just now; look again, then retry") from error
        raise refusal_of(session, error) from error


def refusal_of(session: Session, error: errors.ApiError) -> CommandError:
    if error.code == 403 and "cannot patch resource" in str(error):
        message = f"you may not patch {kinds.SET.resource} in {session.where}"
        return CommandError(f"{message}; ask for that right")
    return CommandError(f"the cluster refuses the change: {error}")
