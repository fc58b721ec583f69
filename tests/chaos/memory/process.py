"""One operator process in memory, which sees the cluster only through its informers.

Its informers, its writer and its admission of evictions are the real ones. `Requests` hands what
they send to the in-memory cluster, by way of the faults.
"""

from collections import deque
from contextlib import closing
from dataclasses import is_dataclass, replace
from types import SimpleNamespace

from grove.offline.cluster import AlreadyExists
from grove.plan.core.conditions import Failure
from grove.plan.core.writes import Ungate, merged
from grove.plan.reconcile import effects
from grove.reconcilers.shared.admission import EvictionDriver
from grove.reconcilers.shared.writer import Writer
from grove.runtime import errors
from grove.runtime.api import Listing, PatchType
from grove.runtime.informer import Informer
from grove.runtime.objects import key_of
from tests.support.harness import Harness


def finish(coroutine):
    """Nothing in memory waits, so a coroutine ends without an event loop."""
    with closing(coroutine):
        try:
            coroutine.send(None)
        except StopIteration as end:
            return end.value
    raise AssertionError(f"{coroutine} waits")


class Requests:
    """Takes the place of an informer's `Api`. A read is answered from the cluster at once."""

    def __init__(self, kind, cluster, send):
        self.resource, self._cluster, self._send = kind, cluster, send
        self._objects = cluster.stores[kind]

    def through(self, client):
        return self

    async def get(self, key):
        return self._stored(key)

    async def list(self, namespace, *, labels):
        own = (o for o in sorted(self._objects, key=key_of) if o.metadata.namespace == namespace)
        found = [obj for obj in own if labels.matches(obj.metadata.labels)]
        return Listing(found, str(self._cluster.version))

    async def create(self, manifest):
        def store():
            try:
                return self._cluster.create(self.resource, manifest)
            except AlreadyExists:
                raise errors.AlreadyExists(409, "it exists") from None

        metadata = manifest["metadata"]
        name = metadata.get("name") or manifest["spec"]["hostname"]
        return self._send(store, "create", self.resource, name)

    async def patch(self, key, patch, *, type_, subresource):
        def store():
            guards = patch["metadata"]
            obj = self._stored(key, guards.get("uid"), guards.get("resourceVersion"))
            if type_ is PatchType.STRATEGIC:
                return self._ungate(obj, patch)
            manifest = self._cluster.manifest(self.resource, obj)
            is_news = any(merged(manifest.get(k), v) != manifest.get(k) for k, v in patch.items())
            # A patch that changes nothing causes no event, and so must wake no reconcile.
            return self._cluster.patch(self.resource, obj, patch) if is_news else obj

        verb = "release" if type_ is PatchType.STRATEGIC else "patch"
        return self._send(store, verb, self.resource, key.name, patch)

    async def delete(self, key, *, uid, resource_version, grace_seconds):
        def store():
            if self._objects.get(key):
                self._cluster.delete(self.resource, self._stored(key, uid, resource_version))
            return self._objects.get(key)

        return self._send(store, "delete", self.resource, key.name)

    def _ungate(self, pod, patch):
        if pod.gated:
            self._cluster.apply(Ungate(pod.metadata, patch))
        return self._objects.get(key_of(pod))

    def _stored(self, key, uid=None, version=None):
        if (obj := self._objects.get(key)) is None:
            raise errors.NotFound(404, "it does not exist")
        metadata = obj.metadata
        if uid not in (None, metadata.uid) or version not in (None, metadata.resource_version):
            raise errors.Conflict(409, "it has changed")
        return obj


class Informers(dict):
    """By kind. Each begins with a current list, and gets events only when they are delivered."""

    def __init__(self, cluster, send):
        self._cluster, self._send = cluster, send
        self.undelivered = deque()
        """The kind and the object of each event, and whether it is a deletion."""

    def __missing__(self, kind):
        def note(change):
            if change.new is None:  # A deletion has a version of its own.
                gone = _at_version(change.old, self._cluster.version + 1)
                self.undelivered.append((kind, gone, True))
            elif not change.replayed:
                self.undelivered.append((kind, change.new, False))

        stored = self._cluster.stores[kind]
        stored.subscribe(note)
        self[kind] = informer = Informer(Requests(kind, self._cluster, self._send))
        informer.finish_list(sorted(stored, key=key_of), str(self._cluster.version))
        return informer

    @property
    def by_kind(self):
        return self

    async def get_live(self, kind, key, client=None):
        try:
            return (await self[kind].get_live(key)).metadata
        except errors.NotFound:
            return None

    def deliver(self, is_held):
        """Delivers each kind's events in order, up to the first that is held."""
        events, self.undelivered, held = self.undelivered, deque(), set()
        for event in events:
            kind, obj, deleted = event
            if kind in held or is_held(kind):
                held.add(kind)
                self.undelivered.append(event)
            else:
                self[kind].watched(obj, deleted=deleted)


def _at_version(obj, version):
    fields = {"metadata": replace(obj.metadata, resource_version=str(version))}
    return replace(obj, **fields) if is_dataclass(obj) else obj.model_copy(update=fields)


class Operator(Harness):
    """`world` is the harness that has the true cluster and the clock."""

    def __init__(self, world, send, meanwhile):
        self._world, self._meanwhile = world, meanwhile
        self.informers = Informers(world.cluster, send)
        self._writer = Writer(self.informers, SimpleNamespace(record=lambda *_, **__: None))
        super().__init__(world.view.given_environment)
        self.cluster = world.cluster
        self._webhook = EvictionDriver(None, self.informers, self.context)

    @property
    def now(self):
        return self._world.now

    @now.setter
    def now(self, _):
        """A new process does not set the clock."""

    def allows_eviction(self, pod):
        """The webhook's failure policy is Fail."""
        try:
            return finish(self._webhook.admit(key_of(pod), dry_run=False)).refusal is None
        except errors.ClientError:
            return False

    def _stores(self):
        return self.informers

    def _run(self, steps, outcome, *, is_retry=False):
        try:
            return super()._run(steps, outcome, is_retry=is_retry)
        except errors.ClientError as error:  # A controller retries such a reconcile.
            outcome.add_failure("", Failure("", str(error)), refused=False)
            return None

    def _perform(self, effect, outcome, *, is_retry):
        match effect:
            case effects.SetStatus(owner, old, new):
                is_written = finish(self._writer.set_status(owner, old, new))
                outcome.stale |= not is_written
                return is_written
            case effects.Get(kind, key):
                self._meanwhile()
                return finish(self.informers.get_live(kind, key))
            case effects.List(kind, namespace, labels):
                self._meanwhile()
                finish(self.informers[kind].list_live(namespace, labels))
            case effects.Compute() | effects.Pause():
                self._meanwhile()
        return super()._perform(effect, outcome, is_retry=is_retry)

    def _write(self, owner, write, outcome):
        answer = finish(self._writer.apply(owner, [write]))
        self.writes += answer.applied
        outcome.merge(answer)
