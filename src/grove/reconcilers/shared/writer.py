"""Sends planned writes to the API server, and reports what became of them."""

import asyncio
import itertools
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any

from grove.api import kinds, labels
from grove.api.base import Manifest, Model
from grove.api.core import Pod
from grove.api.kinds import Kind
from grove.api.meta import ObjectMeta, Owner
from grove.plan.core.children import delete_stale, is_leftover
from grove.plan.core.writes import Create, Delete, Ungate, Update, Write, alike, merge_patch
from grove.plan.reconcile.effects import Outcome, cause_of, name_is_taken, write_failure
from grove.reconcilers.shared.reporting import Reporter
from grove.runtime import errors
from grove.runtime.api import PatchType
from grove.runtime.events import EventRecorder
from grove.runtime.informer import Informer
from grove.runtime.objects import Key

_LARGEST_BATCH = 8
_REFUSALS = (400, 403, 422)
_REMOVE_GATE = {"schedulingGates": [{"name": labels.GATE, "$patch": "delete"}]}


class _Stale(Exception):
    """A write rested on state that has changed."""


class _Unrecognisable(errors.Invalid):
    """Admission has changed a part of an object by which Grove finds it."""

    def __init__(self, what: str) -> None:
        super().__init__(
            422,
            f"an admission webhook or policy changes its {what}, without which Grove would not "
            "recognise it; exempt Grove's objects from that change",
        )


class Writer:
    """Writes through the informers, so that the view shows each write as soon as it returns."""

    def __init__(self, informers: Mapping[Kind, Informer[Any]], events: EventRecorder) -> None:
        self._informers, self._reporter = informers, Reporter(events)

    async def apply(self, owner: Owner, writes: Iterable[Write]) -> Outcome:
        """Writes in order. A failure never stops writes of another kind or pod template."""
        outcome = Outcome()
        for _, run in itertools.groupby(outcome.take(writes), alike):
            await self._apply_alike(owner, list(run), outcome)
        return outcome

    async def set_status(self, owner: Owner, old: Model, new: Model) -> bool:
        """Returns False if the object has changed since it was read."""
        # The status is sent whole, since `old` may be mostly defaults that the server lacks.
        after = new.manifest()
        patch = {"status": after | merge_patch(old.manifest(), after)}
        try:
            await self._informers[owner.kind].patch(owner.metadata, patch, subresource="status")
        except (errors.Conflict, errors.NotFound):
            return False
        return True

    async def _apply_alike(self, owner: Owner, writes: Sequence[Write], outcome: Outcome) -> None:
        """Sends batches that double in size, so that pods which would all fail cost one request.

        Objects of other kinds differ from each other, so one's failure says nothing of the next.
        """
        done: list[tuple[Write, str]] = []
        start, size = 0, 1
        while batch := writes[start : start + size]:
            attempts = [self._attempt(owner, write, outcome) for write in batch]
            names = await asyncio.gather(*attempts) if len(batch) > 1 else [await attempts[0]]
            done += [(write, name) for write, name in zip(batch, names, strict=True) if name]
            if writes[0].kind == kinds.POD and not all(names):
                break
            start, size = start + size, min(size * 2, _LARGEST_BATCH)
        if done:
            outcome.applied += [write for write, _ in done]
            self._reporter.succeeded(owner, done)

    async def _attempt(self, owner: Owner, write: Write, outcome: Outcome) -> str | None:
        """Returns the name of the object if the write succeeded."""
        try:
            return await self._send(owner, write)
        except (_Stale, errors.Conflict):
            outcome.stale = True
        except errors.ClientError as error:
            if isinstance(error, errors.NotFound) and not isinstance(write, Create):
                outcome.stale = True
                return None
            namespace = owner.metadata.namespace
            action = "Recognise" if isinstance(error, _Unrecognisable) else None
            failure = write_failure(write, str(error), action)
            refused = isinstance(error, errors.ApiError) and error.code in _REFUSALS
            outcome.add_failure(namespace, failure, refused=refused)
            outcome.uncertain |= error.may_have_committed
            self._reporter.failed(owner, write, failure, cause_of(namespace, failure))
        return None

    async def _send(self, owner: Owner, write: Write) -> str:
        informer = self._informers[write.kind]
        match write:
            case Create():
                return await self._create(owner, write)
            case Update():
                if write.adopts:
                    await self._confirm_alive(owner)
                await self._patch(write)
            case Delete():
                if write.new_owner:
                    await self._confirm_alive(write.new_owner)
                await informer.delete(write.target, if_unchanged=write.if_unchanged)
            case Ungate():
                patch = write.patch | {"spec": write.patch.get("spec", {}) | _REMOVE_GATE}
                await informer.patch(
                    write.target, patch, if_unchanged=False, type_=PatchType.STRATEGIC
                )
        return write.target.name

    async def _patch(self, write: Update) -> None:
        informer = self._informers[write.kind]
        stored = await informer.patch(
            write.target,
            write.patch,
            if_unchanged=write.if_unchanged,
            subresource=write.subresource,
        )
        wanted = write.patch.get("metadata", {}).get("labels", {})
        _check_labels(wanted, stored.metadata, self._locating_labels(write.kind))

    async def _create(self, owner: Owner, write: Create) -> str:
        informer, metadata = self._informers[write.kind], write.manifest["metadata"]
        try:
            if write.kind == kinds.POD:
                # The garbage collector may take a clique's pods before its deletion is answered.
                if self._informers[owner.kind].may_be_gone(owner.metadata):
                    raise _Stale
                return (await self._create_pod(write)).name
            created: ObjectMeta = (await informer.create(write.manifest)).metadata
            await self._relabel(write, created)
            return created.name
        except errors.Invalid as error:
            # The API server names an unknown field only in its message.
            unknown = {
                f for f in write.optional_fields if f'unknown field "spec.{f}"' in str(error)
            }
            if not unknown:
                raise
            spec = {k: v for k, v in write.manifest["spec"].items() if k not in unknown}
            manifest = write.manifest | {"spec": spec}
            return await self._create(owner, replace(write, manifest=manifest, optional_fields=()))
        except errors.AlreadyExists:
            if "name" in metadata:  # Otherwise the server has generated a name that was taken.
                await self._resolve_conflict(owner, write)
            raise _Stale from None

    async def _create_pod(self, write: Create) -> ObjectMeta:
        """Deletes the pod again if Grove would not recognise it, since such pods would pile up."""
        informer, manifest = self._informers[kinds.POD], write.manifest
        if write.dry_run_first:
            result = await informer.api.create(manifest, dry_run=True)
            _check_pod(manifest, result)
            _check_labels(manifest["metadata"]["labels"], result.metadata, labels.LOCATING)
        pod: Pod = await informer.create(manifest)
        try:
            _check_pod(manifest, pod)
            await self._relabel(write, pod.metadata)
        except _Unrecognisable:
            await informer.delete(pod.metadata)
            raise
        return pod.metadata

    async def _resolve_conflict(self, owner: Owner, write: Create) -> None:
        """Deals with the object that has the name already, or raises if it is someone else's."""
        metadata = write.manifest["metadata"]
        key = Key(metadata.get("namespace", ""), metadata["name"])
        try:
            live = (await self._informers[write.kind].get_live(key)).metadata
        except errors.NotFound:
            return
        if write.kind == kinds.VOLUME_CLAIM:
            return  # It may hold someone else's data, and Grove's labels would make it the set's.
        if "ownerReferences" not in metadata or live.controlled_by(owner.metadata):
            await self._relabel(write, live)  # It may have been out of sight for lack of labels.
        elif is_leftover(live, owner):
            await self._send(owner, delete_stale(owner, write.kind, live))
        else:
            raise errors.AlreadyExists(409, name_is_taken(live))

    async def _relabel(self, write: Create, stored: ObjectMeta) -> None:
        """Puts back the labels by which an object is found, if someone has changed them."""
        wanted = write.manifest["metadata"].get("labels", {})
        if changed := _changed_labels(wanted, stored, self._locating_labels(write.kind)):
            patch = {"metadata": {"labels": changed}}
            await self._patch(Update(write.kind, stored, patch, if_unchanged=False))

    def _locating_labels(self, kind: Kind) -> set[str]:
        return {*labels.LOCATING, *self._informers[kind].labels.equalities}

    async def _confirm_alive(self, owner: Owner) -> None:
        """Rereads the owner: a deleted one must not adopt, or delete its successor's children."""
        key = Key(owner.metadata.namespace, owner.metadata.name)
        live = (await self._informers[owner.kind].get_live(key)).metadata
        if live.uid != owner.metadata.uid or live.terminating:
            raise _Stale


def _changed_labels(
    wanted: Mapping[str, str | None], stored: ObjectMeta, keys: Collection[str]
) -> dict[str, str | None]:
    """The wanted values of those among `keys` that have another. None stands for no label."""
    return {k: v for k, v in wanted.items() if k in keys and stored.labels.get(k) != v}


def _check_labels(
    wanted: Mapping[str, str | None], stored: ObjectMeta, keys: Collection[str]
) -> None:
    if changed := _changed_labels(wanted, stored, keys):
        raise _Unrecognisable(f"label {min(changed)}")


def _check_pod(manifest: Manifest, pod: Pod) -> None:
    """Raises for changes that would have Grove lose sight of a new pod, or replace it at once."""
    sent, stored = manifest["metadata"], pod.metadata
    _check_labels(sent["labels"], stored, (labels.MANAGED_BY, labels.TEMPLATE_HASH))
    if str(pod.index) != sent["labels"][labels.POD_INDEX]:
        raise _Unrecognisable("spec.hostname")
    if stored.controller is None or stored.controller.uid != sent["ownerReferences"][0]["uid"]:
        raise _Unrecognisable("ownerReferences")
    if stored.annotations.get(labels.INCARNATION, "0") != sent["annotations"][labels.INCARNATION]:
        raise _Unrecognisable(f"annotation {labels.INCARNATION}")
