"""Carries out planned writes, a bounded number in each pass."""

import asyncio
import itertools
import re
from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from grove.api import kinds, labels
from grove.api.base import Model
from grove.api.core import Pod
from grove.api.kinds import Kind
from grove.api.meta import ObjectMeta, Owner
from grove.plan.core.children import delete_stale, is_leftover
from grove.plan.core.conditions import Failure
from grove.plan.core.writes import Create, Delete, Ungate, Update, Write, merge_patch
from grove.reconcilers import recognition, reporting
from grove.reconcilers.changes import Reported, edited
from grove.reconcilers.recognition import Unrecognisable
from grove.runtime import errors
from grove.runtime.api import PatchType
from grove.runtime.controller import Outdated, Refused, Requeue, Retry
from grove.runtime.events import EventRecorder
from grove.runtime.informer import Informer
from grove.runtime.objects import Key

_WRITES_PER_PASS = 64
_LARGEST_BATCH = 8
_MAX_DESCRIPTION = 2000
_REFUSALS = (400, 403, 422)
_REMOVE_GATE = {"schedulingGates": [{"name": labels.GATE, "$patch": "delete"}]}


class _Stale(Exception):
    """The plan rested on state that has changed. Nothing is wrong: decide again."""


@dataclass
class Outcome:
    done: list[Write] = field(default_factory=list)
    failures: list[Failure] = field(default_factory=list)
    retriable: bool = False
    """A write failed other than by a refusal."""
    refusals: set[Hashable] = field(default_factory=set)
    """Why the server, a quota or a policy refused writes."""
    stale: bool = False
    unfinished: bool = False
    """The plan had more writes than one pass may make."""
    uncertain: bool = False
    """A write that failed may have taken effect."""

    @property
    def complete(self) -> bool:
        return not (self.failures or self.stale or self.unfinished)

    def add_refusal(self, namespace: str, failure: Failure) -> None:
        self.failures.append(failure)
        self.refusals.add(_cause(namespace, failure))

    def conclude(self, requeue_at: float | None = None) -> Requeue | None:
        """End the pass as its writes demand, or else ask for another in `requeue_at` seconds."""
        if self.stale or self.retriable:
            raise Retry if self.retriable else Outdated
        if self.failures:
            raise Refused(frozenset(self.refusals or self.failures), requeue_at)
        if self.unfinished:
            return Requeue()
        return None if requeue_at is None else Requeue(requeue_at)


class Writer:
    def __init__(self, informers: Mapping[Kind, Informer[Any]], events: EventRecorder) -> None:
        self._informers = informers
        self._events = events
        self._failure_log = reporting.FailureLog()
        self._reporting_on: set[str] = set()  # UIDs

    def disturbed(self, old: Reported, new: Reported) -> bool:
        """Whether it was edited, or its status changed other than by a write that is awaited.

        One that went unanswered may land, or come into view, after the pass that followed it.
        """
        return edited(old, new) or (
            new.metadata.uid not in self._reporting_on and old.status != new.status
        )

    async def apply(
        self, owner: Owner, writes: Iterable[Write], outcome: Outcome | None = None
    ) -> Outcome:
        """Write in order, adding to `outcome`. A failure never stops writes of another kind."""
        outcome = outcome or Outcome()
        planned = list(itertools.islice(writes, _WRITES_PER_PASS + 1))
        outcome.unfinished |= len(planned) > _WRITES_PER_PASS
        for _, alike in itertools.groupby(planned[:_WRITES_PER_PASS], lambda w: (w.kind, type(w))):
            await self._apply_alike(owner, list(alike), outcome)
        return outcome

    async def set_status(self, owner: Owner, old: Model, new: Model, outcome: Outcome) -> bool:
        """Write a status if it differs, and return whether it was written."""
        if old == new:
            return False
        # Sent whole, since `old` may be mostly defaults that the server does not have.
        after = new.manifest()
        patch = {"status": after | merge_patch(old.manifest(), after)}
        self._reporting_on.add(owner.metadata.uid)
        try:
            await self._informers[owner.kind].patch(owner.metadata, patch, subresource="status")
        except (errors.Conflict, errors.NotFound):
            outcome.stale = True
            return False
        finally:
            self._reporting_on.discard(owner.metadata.uid)
        return True

    async def _apply_alike(self, owner: Owner, writes: Sequence[Write], outcome: Outcome) -> None:
        """Batches double in size, so that pods which are all doomed cost one request.

        Objects of other kinds differ from each other, and one's failure says nothing of the next.
        """
        done: list[tuple[Write, str]] = []
        start, size = 0, 1
        while batch := writes[start : start + size]:
            attempts = [self._attempt(owner, each, outcome) for each in batch]
            names = await asyncio.gather(*attempts) if len(batch) > 1 else [await attempts[0]]
            done += [(write, name) for write, name in zip(batch, names, strict=True) if name]
            if writes[0].kind == kinds.POD and not all(names):
                break
            start, size = start + size, min(size * 2, _LARGEST_BATCH)
        if done:
            outcome.done += [write for write, _ in done]
            reporting.succeeded(self._events, owner, writes[0], [name for _, name in done])
            reporting.announce(self._events, owner, (write for write, _ in done))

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
            outcome.uncertain |= error.may_have_committed
            failure = _failure(write, error)
            if isinstance(error, errors.ApiError) and error.code in _REFUSALS:
                outcome.add_refusal(owner.metadata.namespace, failure)
            else:
                outcome.retriable = True
                outcome.failures.append(failure)
            self._failure_log.write(_cause(owner.metadata.namespace, failure), failure)
            reporting.failed(self._events, owner, write, failure)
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
        stored = await informer.patch(write.target, write.patch, if_unchanged=write.if_unchanged)
        wanted = write.patch.get("metadata", {}).get("labels", {})
        recognition.check_labels(
            wanted, stored.metadata, {*labels.LOCATING, *informer.labels.equalities}
        )

    async def _relabel(self, write: Create, stored: ObjectMeta) -> None:
        """Put back the labels by which an object is found, if someone has changed them."""
        keys = {*labels.LOCATING, *self._informers[write.kind].labels.equalities}
        wanted = write.manifest["metadata"].get("labels", {})
        if changed := recognition.changed_labels(wanted, stored, keys):
            patch = {"metadata": {"labels": changed}}
            await self._patch(Update(write.kind, stored, patch, if_unchanged=False))

    async def _create_pod(self, write: Create) -> ObjectMeta:
        """Pod names are generated, so pods that Grove does not recognise would pile up."""
        informer, manifest = self._informers[kinds.POD], write.manifest
        if write.dry_run_first:
            result = await informer.api.create(manifest, dry_run=True)
            recognition.check_pod(manifest, result)
            wanted = manifest["metadata"]["labels"]
            recognition.check_labels(wanted, result.metadata, labels.LOCATING)
        pod: Pod = await informer.create(manifest)
        try:
            recognition.check_pod(manifest, pod)
            await self._relabel(write, pod.metadata)
        except Unrecognisable:
            await informer.delete(pod.metadata)
            raise
        return pod.metadata

    async def _create(self, owner: Owner, write: Create) -> str:
        informer, metadata = self._informers[write.kind], write.manifest["metadata"]
        try:
            if write.kind == kinds.POD:
                return (await self._create_pod(write)).name
            created: ObjectMeta = (await informer.create(write.manifest)).metadata
            await self._relabel(write, created)
            return created.name
        except errors.Invalid as error:
            unknown = {
                f for f in write.optional_fields if f'unknown field "spec.{f}"' in str(error)
            }
            if not unknown:
                raise
            spec = {k: v for k, v in write.manifest["spec"].items() if k not in unknown}
            return await self._create(
                owner, replace(write, manifest=write.manifest | {"spec": spec}, optional_fields=())
            )
        except errors.AlreadyExists:
            if "name" not in metadata:
                raise _Stale from None  # The server drew a name that was taken.
        key = Key(metadata.get("namespace", ""), metadata["name"])
        try:
            live = (await informer.get_live(key)).metadata
        except errors.NotFound:
            raise _Stale from None
        if "ownerReferences" in metadata and not live.controlled_by(owner.metadata):
            if is_leftover(live, owner):
                await self._send(owner, delete_stale(owner, write.kind, live))
                raise _Stale
            holder = live.controller
            whose = f"belongs to {holder.kind} {holder.name}" if holder else "is not Grove's"
            raise errors.AlreadyExists(
                409, f"one of that name exists and {whose}; delete it, or rename the set"
            )
        await self._relabel(write, live)  # It is ours, but may have been out of sight.
        raise _Stale

    async def _confirm_alive(self, owner: Owner) -> None:
        """One that is gone must take back no orphans, and take its heir's for no garbage."""
        key = Key(owner.metadata.namespace, owner.metadata.name)
        live = (await self._informers[owner.kind].get_live(key)).metadata
        if live.uid != owner.metadata.uid or live.terminating:
            raise _Stale


def _cause(namespace: str, failure: Failure) -> Hashable:
    """Without its numbers, the text is the same for all replicas that it applies to."""
    return namespace, re.sub(r"[0-9]+", "", failure.description)


def _failure(write: Write, error: errors.ClientError) -> Failure:
    reason = str(error)
    if isinstance(write, Create):
        metadata = write.manifest["metadata"]
        name = metadata.get("name") or f"{metadata['generateName']}*"
        if prefix := metadata.get("generateName"):
            # The server names the pod it would have made. That name differs with each attempt,
            # and would make each attempt a new status.
            reason = re.sub(rf"{re.escape(prefix[:58])}[a-z0-9]{{5}}\b", name, reason)
    else:
        name = write.target.name
    verb, kind = type(write).__name__, write.kind.kind
    description = f"cannot {verb.lower()} {kind} {name}: {reason}"
    action = "Recognise" if isinstance(error, Unrecognisable) else verb
    return Failure(f"ERR_{action}_{kind}".upper(), description[:_MAX_DESCRIPTION])
