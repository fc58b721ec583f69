"""A whole set over time, driven by the decisions alone, in any order of passes.

It is no API server: it holds what the decisions wrote, and plays scheduler and kubelet. A pod with
the image tag `broken` cannot be pulled, one with `crashing` crashes, and one with `huge` finds no
node.
"""

import itertools
from contextlib import suppress
from functools import partial

from grove.api import kinds, labels
from grove.insight.snapshot import Snapshot
from grove.plan.core import incarnations
from grove.plan.core.keys import GangKey, Replica, gang_key_of, group_replica_of, set_replica_of
from grove.plan.core.writes import Create, Delete, Ungate, merged
from grove.plan.gang.podgangs import gang_writes, pod_mutations, sync_backends
from grove.plan.gang.release import head_start, release
from grove.plan.model import revisions
from grove.plan.model.gang import GangObjects, build_gang
from grove.plan.model.location import location_in
from grove.plan.model.replicas import ReplicaCliques, SetReplicaState
from grove.plan.model.resolved import ResolvedSet
from grove.plan.placement.place import PlacementResult
from grove.plan.recovery.ranks import plan_ranks
from grove.plan.recovery.termination import plan_termination, regressed_since
from grove.plan.rollout import is_stepping, plan_rollout, step_hold
from grove.plan.status.aggregate import (
    StatusAggregator,
    summarise_group_replica,
    summarise_set_replica,
)
from grove.plan.status.clique import clique_status
from grove.plan.status.gang import gang_status, is_partly_placed
from grove.plan.status.group import group_status
from grove.plan.status.set import set_status
from grove.plan.validation import validate_set
from grove.plan.workload import startup
from grove.plan.workload.cliques import member_writes
from grove.plan.workload.pods import plan_pods
from grove.plan.workload.set_replica import ReplicaObjects, replica_writes
from grove.plan.workload.takeover import inherited_revision
from grove.reconcilers.cache import troubled_set
from grove.reconcilers.surroundings import gang_of
from tests.support.views import ENVIRONMENT, NOW, seconds, view

_UNSCHEDULABLE = {"type": "PodScheduled", "status": "False", "reason": "Unschedulable"}
_NO_IMAGE = {"name": "main", "state": {"waiting": {"reason": "ImagePullBackOff"}}}


def _group_name_of(clique):
    return clique.metadata.labels.get(labels.GROUP)


def _gang_name_of(obj):
    return gang_of(obj).name


class _Gone(LookupError):
    pass


class Simulation:
    def __init__(self, manifest, environment=ENVIRONMENT):
        self.environment, self.now = environment, NOW
        self.resolved = None
        self.writes = []
        self.changes = 0
        self.fits = lambda pod: not self.image_of(pod).endswith(":huge")
        self.starts = lambda pod: True
        self.before_write = self.after_write = lambda write: None
        self._objects = {}  # By kind and name: manifest and view.
        self._indexes = {}  # By kind, until an object of that kind changes.
        self._serial = itertools.count()
        self.name = manifest["metadata"]["name"]
        self.add(kinds.SET, manifest)

    # What there is.

    def all(self, kind):
        return [obj for _, obj in self._objects.get(kind, {}).values()]

    def get(self, kind, name):
        if name not in self._objects.get(kind, ()):
            raise _Gone(name)
        return self._objects[kind][name][1]

    def manifest(self, kind, name):
        return self._objects[kind][name][0]

    @property
    def pcs(self):
        return self.get(kinds.SET, self.name)

    def pods(self, prefix=""):
        """Those that are not terminating, by hostname."""
        pods = sorted(self.all(kinds.POD), key=lambda pod: pod.spec.hostname)
        present = (pod for pod in pods if not pod.metadata.terminating)
        return {pod.spec.hostname: pod for pod in present if pod.spec.hostname.startswith(prefix)}

    def uids(self, prefix=""):
        return {name: pod.metadata.uid for name, pod in self.pods(prefix).items()}

    def replaced_since(self, uids):
        now = self.uids()
        return [name for name, uid in uids.items() if now.get(name) != uid]

    def image_of(self, pod):
        return self.manifest(kinds.POD, pod.metadata.name)["spec"]["containers"][0]["image"]

    def tags(self, prefix=""):
        return [self.image_of(pod).partition(":")[2] for pod in self.pods(prefix).values()]

    def snapshot(self):
        """As a command would read it."""
        subgangs = (kinds.GROUP, kinds.CLIQUE, kinds.GANG, kinds.POD, kinds.REVISION)
        return Snapshot(self.pcs, *map(self.all, subgangs))

    def pods_of(self, clique):
        return [pod for pod in self.all(kinds.POD) if pod.metadata.controlled_by(clique.metadata)]

    def says(self, type_, kind=kinds.SET, name=None):
        condition = self.get(kind, name or self.name).status.condition(type_)
        return condition and (condition.status, condition.reason)

    def notices(self):
        return [write.notice for write in self.writes if getattr(write, "notice", None)]

    def _where(self, kind, key_of, key):
        indexes = self._indexes.setdefault(kind, {})
        if key_of not in indexes:
            indexes[key_of] = {}
            for obj in self.all(kind):
                indexes[key_of].setdefault(key_of(obj), []).append(obj)
        return list(indexes[key_of].get(key, ()))

    # What users and nodes do.

    def apply(self, manifest):
        stored = self.manifest(kinds.SET, self.name)
        self._store(kinds.SET, stored | {"spec": manifest["spec"]})
        return self

    def scale(self, kind, name, replicas):
        self.patch(kind, name, {"spec": {"replicas": replicas}})
        return self

    def wait(self, count):
        self.now += seconds(count)
        return self

    def lose(self, hostname):
        self.remove(kinds.POD, self.pods()[hostname].metadata.name)
        return self

    def crash(self, hostname, *, recovers=False):
        container = {"restartCount": 1, "lastState": {"terminated": {"exitCode": 1}}}
        self._set_pod_status(self.pods()[hostname], ready=recovers, **container)
        return self

    def fail(self, hostname):
        self.patch(kinds.POD, self.pods()[hostname].metadata.name, {"status": {"phase": "Failed"}})
        return self

    def heal(self, hostname):
        self._set_pod_status(self.pods()[hostname], ready=True)
        return self

    def _set_pod_status(self, pod, /, *, ready, **container):
        since = self.now.isoformat()
        status = {
            "phase": "Running",
            "conditions": [{"type": "Ready", "status": str(ready), "lastTransitionTime": since}],
            "containerStatuses": [{"name": "main", "ready": ready} | container],
        }
        self.patch(kinds.POD, pod.metadata.name, {"status": status})

    def node_pass(self, name, limit=None):
        """One step in the life of a pod."""
        pod = self.get(kinds.POD, name)
        if pod.metadata.terminating:
            self.remove(kinds.POD, name)
        elif not pod.scheduled:
            if not pod.gated and self.fits(pod):
                self.patch(kinds.POD, name, {"spec": {"nodeName": "node"}, "status": None})
            elif not (pod.gated or pod.unschedulable):
                self.patch(kinds.POD, name, {"status": {"conditions": [_UNSCHEDULABLE]}})
        elif pod.status.phase == "Pending" and not startup.is_waiting(pod):
            self._start(pod)

    def _start(self, pod):
        tag = self.image_of(pod).partition(":")[2]
        if tag == "broken" and not pod.containers:
            self.patch(kinds.POD, pod.metadata.name, {"status": {"containerStatuses": [_NO_IMAGE]}})
        elif tag == "crashing":
            self.crash(pod.spec.hostname)
        elif tag != "broken" and self.starts(pod):
            self._set_pod_status(pod, ready=True)

    # What the operator does. With a limit, it dies after that many writes.

    def passes(self):
        """All that could run now."""
        yield "set", self.set_pass
        if self.resolved is None:
            return
        children = [obj for kind in (kinds.CLIQUE, kinds.GROUP) for obj in self.all(kind)]
        numbers = {*range(self.resolved.replicas), *(set_replica_of(c).number for c in children)}
        for replica in (Replica("demo", self.name, number) for number in sorted(numbers)):
            for each in (self.replica_pass, self.rollout_pass, self.termination_pass):
                yield f"{each.__name__} {replica}", partial(each, replica)
        for group in self.all(kinds.GROUP):
            name = group.metadata.name
            yield f"group {name}", partial(self.group_pass, name)
            members = self._where(kinds.CLIQUE, _group_name_of, name)
            numbers = {*range(group.spec.replicas), *(group_replica_of(m).number for m in members)}
            for number in sorted(numbers):
                yield f"members {name} {number}", partial(self.member_pass, name, number)
        for name in self._objects.get(kinds.CLIQUE, ()):
            yield f"clique {name}", partial(self.clique_pass, name)
        keys = map(gang_key_of, (*self.all(kinds.CLIQUE), *self.all(kinds.GANG)))
        for key in dict.fromkeys(filter(None, keys)):
            yield f"gang {key}", partial(self.gang_pass, key)
        for name in self._objects.get(kinds.POD, ()):
            yield f"node {name}", partial(self.node_pass, name)

    def round(self, *, without=(), chance=None):
        """One pass of everything, by `chance` shuffled and cut short. Says if anything changed."""
        before, passes = self.changes, list(self.passes())
        for name, run in chance.sample(passes, len(passes)) if chance else passes:
            if not name.startswith(without):
                with suppress(_Gone):
                    run(limit=chance.choice([None] * 6 + [0, 1]) if chance else None)
        return self.changes > before

    def settle(self, *, without=()):
        for _ in range(300):
            if not self.round(without=without):
                return self
        raise AssertionError(f"the operator does not come to rest: {self.writes[-3:]}")

    def set_pass(self, limit=None):
        pcs = self.pcs
        previous = revisions.last_accepted(pcs.metadata, self.all(kinds.REVISION))
        verdict = validate_set(pcs, previous, self.environment)
        assert not verdict.lasting_errors

        def inheritance():
            return [inherited_revision(pcs, verdict.accepted, self.all(kinds.CLIQUE), self.pods_of)]

        self._write(revisions.record(verdict.accepted, self.all(kinds.REVISION), inheritance))
        history = revisions.history_of(pcs.metadata, self.all(kinds.REVISION))
        self.resolved = resolved = ResolvedSet.of(
            pcs, *(each.data for each in history), features=self.environment.features
        )
        in_use = {pod.template_hash for pod in self.all(kinds.POD)}.__contains__
        kept = pcs.spec.revision_history_limit
        self._write(revisions.prune(history, in_use, kept, resolved.settled_hash))
        if limit is None:
            total = StatusAggregator(range(resolved.replicas)).total(
                resolved.replicas, self._summarise
            )
            troubled = [gang for gang in self.all(kinds.GANG) if troubled_set(gang)]
            status = set_status(
                pcs, (resolved, total), [], [], troubled, self.environment, self.now
            )
            self._report(kinds.SET, pcs, status)
            self.resolved = resolved.with_status(status)

    def _summarise(self, number):
        live = self._replica_objects(Replica("demo", self.name, number))
        return summarise_set_replica(self.resolved, number, live.cliques, live.groups)

    def _replica_objects(self, replica):
        of = partial(self._where, key_of=set_replica_of, key=replica)
        standalone = [c for c in of(kinds.CLIQUE) if labels.GROUP not in c.metadata.labels]
        return ReplicaObjects(of(kinds.SERVICE), of(kinds.HPA), standalone, of(kinds.GROUP))

    def replica_pass(self, replica, limit=None):
        live = self._replica_objects(replica)
        self._write(replica_writes(self.resolved, replica.number, live), limit)

    def set_replica(self, replica):
        live = self._replica_objects(replica)
        members_in = partial(self._where, kinds.CLIQUE, group_replica_of)
        return SetReplicaState(
            self.resolved,
            replica.number,
            live.groups,
            live.cliques,
            members_in,
            self.pods_of,
            self._indices_in,
        )

    def _indices_in(self, group):
        members = self._where(kinds.CLIQUE, _group_name_of, group.metadata.name)
        return {group_replica_of(member).number for member in members}

    def rollout_pass(self, replica, limit=None):
        self._write(plan_rollout(self.set_replica(replica), {}, self.now).writes, limit)

    def termination_plan(self, replica):
        gangs, cliques = (
            self._where(k, set_replica_of, replica) for k in (kinds.GANG, kinds.CLIQUE)
        )
        keys = {gang_key_of(gang) for gang in gangs if is_partly_placed(gang)}
        split = [(self.gang(key), self._where(kinds.GANG, gang_key_of, key)) for key in keys]
        regressed = [clique for clique in cliques if regressed_since(clique.status)]
        return plan_termination(self.set_replica(replica), regressed, split, self.now)

    def termination_pass(self, replica, limit=None):
        self._write(self.termination_plan(replica).writes, limit)

    def _members(self, group, number):
        return self._where(kinds.CLIQUE, group_replica_of, Replica("demo", group, number))

    def group_pass(self, name, limit=None):
        group = self.get(kinds.GROUP, name)

        def summarise(number):
            location = location_in(self.resolved, group, number)
            return summarise_group_replica(location, group, self._members(name, number))

        total = StatusAggregator(range(group.spec.replicas)).total(group.spec.replicas, summarise)
        self._report(kinds.GROUP, group, group_status(self.resolved, group, total, [], self.now)[0])

    def member_pass(self, name, number, limit=None):
        group, members = self.get(kinds.GROUP, name), partial(self._members, name, number)
        self._write(member_writes(self.resolved, group, number, members()), limit)
        if limit is None and number < group.spec.replicas:
            location = location_in(self.resolved, group, number)
            replica_cliques = ReplicaCliques(
                location, group.metadata, members(), self.pods_of, incarnations.of(group)
            )
            self._write(
                plan_ranks(
                    replica_cliques, {p.metadata.name: p for p in self.all(kinds.POD)}.get, self.now
                ).writes
            )

    def clique_pass(self, name, limit=None):
        clique = self.get(kinds.CLIQUE, name)

        def new_mutation():
            gang = self.gang(gang_key_of(clique))
            return gang and pod_mutations(gang, self._objects_of, self.environment).get(name)

        pods = self.pods_of(clique)
        self._write(
            plan_pods(self.resolved, clique, pods, new_mutation, self.environment, self.now).writes,
            limit,
        )
        if limit is None:
            status = clique_status(self.resolved, clique, self.pods_of(clique), [], self.now)
            self._report(kinds.CLIQUE, clique, status)

    def gang_pass(self, key, limit=None):
        def has_pods(pod_gang):
            gangs = (pod.metadata.labels[labels.GANG] for pod in self.all(kinds.POD) if pod.live)
            return pod_gang.metadata.name in gangs

        def results():
            return sync_backends(gang, gangs(), self._objects_of, self.environment, self.now)

        gang, gangs = self.gang(key), partial(self._where, kinds.GANG, gang_key_of, key)
        self._write(gang_writes(self.resolved, key, gang, gangs(), self.environment, has_pods))
        if gang is None:
            return
        self._write([write for each in results() for write in each.writes])
        gang, holds = self.gang(key), [head_start(gang, self.now)]
        if is_stepping(self.resolved, key.set_replica.number):
            holds.append(step_hold(self.set_replica(key.set_replica), {}, self.now))
        base = self.gang(GangKey(key.set_replica))
        ungates = release(gang, results(), lambda: base.scheduled, list(filter(None, holds)))
        course = self.place_gang(key, gang, results(), list(ungates))
        self._write([*course.deletions, *course.ungates, *startup.start(gang)], limit)
        for each in (siblings := results()) if limit is None else ():
            if each.pod_gang:
                status, _ = gang_status(each, siblings, self.now, holds[0], course.shortfall)
                self._report(kinds.GANG, each.pod_gang, status)

    def place_gang(self, key, gang, results, ungates):
        """With no nodes to choose from, every pod goes as it is."""
        return PlacementResult(ungates)

    def gang(self, key):
        groups = self._where(kinds.GROUP, set_replica_of, key.set_replica)
        of = partial(self._where, key_of=gang_key_of, key=key)
        return build_gang(self.resolved, key, GangObjects(groups, of(kinds.CLIQUE), of(kinds.POD)))

    def _objects_of(self, subgang):
        backend = self.environment.schedulers.backends[subgang.subset.scheduler]
        return {k: self._where(k, _gang_name_of, subgang.name) for k in backend.writes}

    def _report(self, kind, obj, status):
        if status != obj.status:
            self._store(
                kind, self.manifest(kind, obj.metadata.name) | {"status": status.manifest()}
            )

    def _write(self, writes, limit=None):
        for write in list(itertools.islice(writes, limit)):
            self.before_write(write)
            self.writes.append(write)
            if isinstance(write, Create):
                self.add(write.kind, write.manifest)
            elif isinstance(write, Delete):
                self.delete(write.kind, write.target.name)
            elif isinstance(write, Ungate):
                self.patch(kinds.POD, write.target.name, write.patch)
                self.patch(kinds.POD, write.target.name, {"spec": {"schedulingGates": None}})
            else:
                self.patch(write.kind, write.target.name, write.patch)
            self.after_write(write)

    # The store.

    def add(self, kind, manifest):
        metadata, number = manifest["metadata"], next(self._serial)
        name = metadata.get("name") or f"{metadata['generateName']}{number}"
        if name in self._objects.get(kind, {}):  # Out of sight, for lack of labels.
            return self.patch(kind, name, {"metadata": {"labels": metadata["labels"]}})
        born = {
            "name": name,
            "uid": f"uid-{self.name}-{number}",
            "creationTimestamp": self.now,
            "generation": 1,
        }
        return self._store(kind, manifest | {"metadata": metadata | born})

    def patch(self, kind, name, patch):
        self._store(kind, merged(self.manifest(kind, name), patch))

    def delete(self, kind, name):
        """A bound pod lingers, and what a deleted object owned goes too."""
        obj = self.get(kind, name)
        if kind == kinds.POD and obj.scheduled:
            return self.patch(kind, name, {"metadata": {"deletionTimestamp": self.now}})
        self.remove(kind, name)
        for each in list(self._objects):
            for child in self.all(each):
                if child.metadata.controlled_by(obj.metadata):
                    self.delete(each, child.metadata.name)
        return None

    def remove(self, kind, name):
        del self._objects[kind][name]
        self._indexes.pop(kind, None)
        self.changes += 1

    def _store(self, kind, manifest):
        objects, name = self._objects.setdefault(kind, {}), manifest["metadata"]["name"]
        if name in objects and objects[name][0].get("spec") != manifest.get("spec"):
            generation = manifest["metadata"]["generation"] + 1
            manifest = manifest | {"metadata": manifest["metadata"] | {"generation": generation}}
        objects[name] = manifest, view(manifest)
        self._indexes.pop(kind, None)
        self.changes += 1
