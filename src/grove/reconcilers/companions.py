"""The objects that features give to the pods of one set, group, replica or clique."""

from collections.abc import Iterable, Iterator
from typing import Any

from grove.api import kinds
from grove.api.core import Pod
from grove.api.kinds import Kind
from grove.api.meta import ObjectMeta, Owner
from grove.api.podclique import PodClique
from grove.api.podcliqueset import PodCliqueSet
from grove.plan.core.conditions import Failure
from grove.plan.core.keys import Replica, ScopeKey, group_replica_of, scope_key_of
from grove.plan.core.writes import Write, earliest
from grove.plan.model.feature import Action, Feature, Source
from grove.plan.resources.sync import (
    INDICES_AHEAD,
    CliqueOrGroup,
    ResourceSync,
    ScopeState,
    indices_due,
    kind_of,
)
from grove.reconcilers.cache import controlling_clique, set_key_of
from grove.reconcilers.changes import GATHER, edited, relinked
from grove.reconcilers.context import Context, now, seconds_until
from grove.reconcilers.templates import Templates
from grove.reconcilers.writer import Outcome
from grove.runtime.controller import Requeue
from grove.runtime.objects import Key, key_of
from grove.runtime.store import Change


class CompanionReconciler:
    def __init__(self, context: Context, workers: int) -> None:
        self._context = context
        self._cache = cache = context.cache
        self._features = context.environment().features
        self._stores = stores = context.surroundings.companions
        self._at = {kind: store.index(scope_key_of) for kind, store in stores.items()}
        self._templates = Templates(context.client)
        self._users: dict[tuple[Kind, Key], dict[str, Pod]] = {}
        self.controller = context.controller("companions", self.reconcile, workers, _set_key)
        for store in stores.values():
            self.controller.watch(store, scope_key_of, when=edited)
        cache.pods.subscribe(self._on_pod)
        cache.cliques.subscribe(self._on_holder)
        cache.groups.subscribe(self._on_holder)
        cache.sets.subscribe(self._on_set)
        context.blueprints.subscribe(self._on_replica)
        context.blueprints.observe(self._enqueue_set)
        context.surroundings.observe(self._enqueue_all)

    async def reconcile(self, home: ScopeKey) -> Requeue | None:
        resolved = self._context.blueprints.get(_set_key(home))
        for feature in resolved.features if resolved else ():
            self._stores[feature.kind].demand()
            await self._stores[feature.kind].synced.wait()
        context, outcome, times, troubles = self._context, Outcome(), [], []
        for feature in self._features:
            resource_sync = self._stock(home, feature)
            if resource_sync.wanted or resource_sync.live:
                troubles += [
                    (feature, each) for each in await self._sync(home, resource_sync, outcome)
                ]
                times.append(resource_sync.requeue_at(now()))
        pcs = self._cache.sets.get(_set_key(home))
        if context.set_failures.post(_set_key(home), home, outcome.failures) and pcs:
            for feature, trouble in troubles:
                context.warn(Owner(kinds.SET, pcs.metadata), f"{feature.kind.kind}Missing", trouble)
        return outcome.conclude(seconds_until(earliest(times)))

    def _stock(self, home: ScopeKey, feature: Feature) -> ResourceSync:
        blueprints, pcs = self._context.blueprints, self._cache.sets.get(_set_key(home))
        holder, store = self._holder(home), self._stores[feature.kind]
        governed = holder is not None and blueprints.governing(holder) is not None
        the_set, resolved = pcs.metadata if pcs else None, blueprints.get(_set_key(home))
        own = self._cache.pods_and_orphans_of(holder) if isinstance(holder, PodClique) else []
        indices = indices_due(own, self._at[feature.kind][home])
        scope_state = ScopeState(
            home.kind, home.number, the_set, resolved, holder, governed, indices
        )
        wanted = scope_state.wanted(feature)
        named = filter(None, (store.get(Key(home.namespace, each.name)) for each in wanted))
        live = {o.metadata.name: o.metadata for o in (*self._at[feature.kind][home], *named)}

        def users(name: str) -> list[Pod]:
            """The pods of another set may never leave, and must not keep a deleted one."""
            pods = self._users.get((feature.kind, Key(home.namespace, name)), {}).values()
            return [p for p in pods if not scope_state.leaving or set_key_of(p) == _set_key(home)]

        return ResourceSync(feature, scope_state.owner(feature), wanted, live, users)

    async def _sync(
        self, home: ScopeKey, resource_sync: ResourceSync, outcome: Outcome
    ) -> list[str]:
        """Returns why pod resources are missing, where no failed write says so."""
        feature, cluster_info = resource_sync.feature, self._context.environment().cluster_info
        # Without an owner there are only finalizers to release, which needs none.
        owner = resource_sync.owner or Owner(kinds.SET, ObjectMeta(home.set_name, home.namespace))

        async def write(writes: Iterable[Write], action: Action = "SYNC") -> None:
            before, code = len(outcome.failures), feature.failure_code(home.kind, action)
            await self._context.writer.apply(owner, writes, outcome)
            outcome.failures[before:] = [f._replace(code=code) for f in outcome.failures[before:]]

        await write(resource_sync.removals(now()), "DELETE")
        await write(resource_sync.repairs())
        kind, missing = feature.kind.kind, resource_sync.missing
        troubles = [
            f"{kind} {name} was deleted, and is made again once it is gone"
            for name in resource_sync.lost
        ]
        if missing and (obstacle := feature.why_unavailable(cluster_info)):
            troubles.append(f"cannot create {kind} {missing[0].name}: {obstacle}")
        elif missing:
            sources = sorted(
                {each.template for each in missing if isinstance(each.template, Source)}
            )
            found = {source: await self._templates.read(source) for source in sources}
            await write(
                resource_sync.creations({s: t for s, t in found.items() if isinstance(t, dict)})
            )
            unread = [each for each in found.values() if isinstance(each, str)]
            troubles += unread
            outcome.retriable |= bool(unread)
        blind = feature.kind in cluster_info.forbidden | cluster_info.unanswered
        code = feature.failure_code(home.kind, "LIST" if blind else "SYNC")
        outcome.failures += (Failure(code, trouble) for trouble in troubles)
        return troubles

    def _holder(self, home: ScopeKey) -> CliqueOrGroup | None:
        key = Key(home.namespace, home.name)
        if home.kind == kinds.CLIQUE:
            return self._cache.cliques.get(key)
        return self._cache.groups.get(key) if home.kind == kinds.GROUP else None

    def _on_pod(self, change: Change[Pod]) -> None:
        pod, uid = change.objects[-1], change.objects[-1].metadata.uid
        if change.old is None and pod.spec.resource_claims and pod.index:
            clique = self._cache.cliques.get(controlling_clique(pod) or Key("", ""))
            if clique and clique.spec.replicas > INDICES_AHEAD:
                self._enqueue([scope_key_of(pod)], GATHER)
        for feature in self._features if pod.spec.resource_claims else ():
            for name in filter(None, map(feature.reference, pod.spec.resource_claims)):
                key = Key(pod.metadata.namespace, name)
                users = self._users.setdefault((feature.kind, key), {})
                users[uid] = pod
                if change.new is None:
                    del users[uid]
                if not users:
                    del self._users[feature.kind, key]
                resource = self._stores[feature.kind].get(key)
                if resource and not (change.new and pod.live):
                    self._enqueue([scope_key_of(resource)], GATHER)

    def _on_holder(self, change: Change[Any]) -> None:
        if not (change.old and change.new) or edited(change.old, change.new):
            self._enqueue(_homes_of(change.objects[-1]))
        if change.old and change.new and relinked(change.old, change.new):
            members = self._cache.children_of(change.new.metadata)
            self._enqueue(
                h for each in members if isinstance(each, CliqueOrGroup) for h in _homes_of(each)
            )

    def _on_set(self, change: Change[PodCliqueSet]) -> None:
        if change.new and change.new.metadata.terminating:
            self._enqueue_set(key_of(change.new))

    def _on_replica(self, replica: Replica) -> None:
        namespace, name, number = replica
        self._enqueue([ScopeKey(namespace, name, kinds.SET, name, number)])
        holders: list[CliqueOrGroup] = [
            *self._cache.groups_in[replica],
            *self._cache.cliques_in[replica],
        ]
        for holder in holders:
            self._enqueue(_homes_of(holder))

    def _enqueue_set(self, key: Key) -> None:
        existing = (
            scope_key_of(each)
            for kind in self._stores
            for each in self._context.surroundings.companions_of(key, kind)
        )
        self._enqueue([ScopeKey(*key, kinds.SET, key.name), *existing])

    def _enqueue_all(self) -> None:
        """Those that could not be created are known by their failures."""
        for pcs in self._cache.sets:
            sources = self._context.set_failures.sources(key_of(pcs))
            self._enqueue(each for each in sources if isinstance(each, ScopeKey))

    def _enqueue(self, homes: Iterable[ScopeKey | None], delay: float = 0) -> None:
        """A set that uses no feature costs no pass."""
        for home in filter(None, homes):
            resolved = self._context.blueprints.get(_set_key(home))
            if (resolved and resolved.features) or any(home in at for at in self._at.values()):
                self.controller.queue.add(home, delay=delay)


def _set_key(home: ScopeKey) -> Key:
    return Key(home.namespace, home.set_name)


def _homes_of(holder: CliqueOrGroup) -> Iterator[ScopeKey]:
    """A group's replicas come and go with their cliques."""
    if set_key := set_key_of(holder):
        yield ScopeKey(*set_key, kind_of(holder), holder.metadata.name)
        if replica := group_replica_of(holder):
            yield ScopeKey(*set_key, kinds.GROUP, replica.parent, replica.number)
