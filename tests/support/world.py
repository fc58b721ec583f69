"""The first replica of a set, for telling stories about its gangs with the decisions alone."""

import itertools
from dataclasses import replace
from functools import partial

from grove.api import kinds, labels
from grove.plan.core.keys import GangKey, Replica, gang_key_of
from grove.plan.core.keys import pod_gang_key_of as gang_of
from grove.plan.core.writes import Create, Delete, Ungate, merged
from grove.plan.gang.podgangs import gang_writes, pod_mutations, sync_backends
from grove.plan.gang.release import release
from grove.plan.model.gang import GangObjects, build_gang
from grove.plan.status.clique import clique_status
from grove.plan.workload.pods import plan_pods
from tests.support.views import NOW, Built, changed, seconds, view

_uids = itertools.count()


class World:
    def __init__(self, manifest, environment):
        self.built, self.environment = Built(manifest), environment
        self.resolved, self.cliques = self.built.resolved, dict(self.built.cliques)
        self.base = GangKey(Replica("demo", self.resolved.name, 0))
        self.stored = {}  # By UID: kind, manifest and view.
        self.history = []
        self.now = NOW + seconds(60)  # Every pod is as of NOW.
        self.admit = lambda kind, manifest: manifest
        """Stands for the server's admission. It may change an object, or refuse it with None."""

    # What there is.

    def views(self, kind):
        return [obj for each, _, obj in self.stored.values() if each == kind]

    def manifests(self, kind):
        return {m["metadata"]["name"]: m for each, m, _ in self.stored.values() if each == kind}

    def manifest_of(self, obj):
        return self.stored[obj.metadata.uid][1]

    def pods(self, clique=None):
        pods = sorted(self.views(kinds.POD), key=lambda pod: pod.spec.hostname)
        return [p for p in pods if p.live and clique in (None, p.metadata.labels[labels.CLIQUE])]

    def released(self):
        return [pod.spec.hostname for pod in self.pods() if not pod.gated]

    def gang(self, key=None):
        key = key or self.base
        cliques = [each for each in self.cliques.values() if gang_key_of(each) == key]
        pods = [each for each in self.views(kinds.POD) if gang_key_of(each) == key]
        objects = GangObjects(list(self.built.groups.values()), cliques, pods)
        return build_gang(self.resolved, key, objects)

    def results(self, key=None):
        gangs = self.views(kinds.GANG)
        return sync_backends(self.gang(key), gangs, self._objects_of, self.environment, self.now)

    def _objects_of(self, subgang):
        backend = self.environment.schedulers.backends.get(subgang.subset.scheduler)
        made = {kind: self.views(kind) for kind in (backend.writes if backend else ())}
        return {
            k: [obj for obj in each if gang_of(obj).name == subgang.name]
            for k, each in made.items()
        }

    # What the operator does. With a limit, it dies after that many writes.

    def clique_pass(self, name, limit=None):
        clique = self.cliques[name]
        pods = [pod for pod in self.views(kinds.POD) if pod.metadata.controlled_by(clique.metadata)]
        gang = self.gang(gang_key_of(clique))
        every = pod_mutations(gang, self._objects_of, self.environment) if gang else {}
        mutations = partial(every.get, name)
        plan = plan_pods(self.resolved, clique, pods, mutations, self.environment, NOW)
        self._write(itertools.islice(plan.writes, limit))
        if limit is None:
            status = clique_status(self.resolved, clique, self.pods(name), [], NOW)
            self.cliques[name] = changed(clique, status=status)

    def gang_pass(self, key=None, limit=None):
        self._write(itertools.islice(self._gang_writes(key or self.base), limit))

    def _gang_writes(self, key):
        gangs = [each for each in self.views(kinds.GANG) if gang_key_of(each) == key]
        yield from gang_writes(self.resolved, key, self.gang(key), gangs, self.environment)
        yield from [write for each in self.results(key) for write in each.writes]
        scheduled = self.gang().scheduled
        yield from list(release(self.gang(key), self.results(key), lambda: scheduled))

    def settle(self):
        for _ in range(10):
            before = len(self.history)
            for name in self.cliques:
                self.clique_pass(name)
            for key in dict.fromkeys(map(gang_key_of, self.cliques.values())):
                self.gang_pass(key)
            if len(self.history) == before:
                return self
        raise AssertionError(f"the operator does not come to rest: {self.history[-3:]}")

    def _write(self, writes):
        for write in writes:
            if isinstance(write, Create):
                if (manifest := self.admit(write.kind, write.manifest)) is None:
                    continue
                self.add(write.kind, manifest)
            elif isinstance(write, Delete):
                self.delete(self.stored[write.target.uid][2])
            elif isinstance(write, Ungate):
                self.patch(self.stored[write.target.uid][2], {"spec": {"schedulingGates": None}})
            else:
                self.patch(self.stored[write.target.uid][2], write.patch)
            self.history.append(write)

    # What others do.

    def add(self, kind, manifest):
        metadata, number = manifest["metadata"], next(_uids)
        name = metadata.get("name") or f"{metadata['generateName']}{number}"
        assert name not in self.manifests(kind), f"{kind.kind} {name} exists"
        self._store(kind, merged(manifest, {"metadata": {"name": name, "uid": f"uid-{number}"}}))

    def patch(self, obj, patch):
        kind, manifest, _ = self.stored[obj.metadata.uid]
        self._store(kind, merged(manifest, patch))

    def _store(self, kind, manifest):
        self.stored[manifest["metadata"]["uid"]] = kind, manifest, view(manifest)

    def delete(self, obj):
        """A bound pod lingers until it is removed."""
        if getattr(obj, "scheduled", False):
            self.patch(obj, {"metadata": {"deletionTimestamp": NOW}})
        else:
            self.remove(obj)

    def remove(self, obj):
        del self.stored[obj.metadata.uid]

    def bind(self, *pods):
        for pod in pods:
            assert not pod.gated
            self.patch(pod, {"spec": {"nodeName": "node"}})

    def run(self):
        """Until every pod is bound, by a scheduler that has room for all."""
        while waiting := [p for p in self.settle().pods() if not (p.gated or p.scheduled)]:
            self.bind(*waiting)
        assert all(pod.scheduled for pod in self.pods())
        return self

    def scale(self, name, replicas):
        self.cliques[name] = changed(self.cliques[name], spec={"replicas": replicas})

    def edit_metadata(self, **fields):
        self.resolved = replace(self.resolved, metadata=replace(self.resolved.metadata, **fields))
