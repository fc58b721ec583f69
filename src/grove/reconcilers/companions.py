"""The objects that features give to the pods of one set, group, replica or clique."""

from collections.abc import Collection, Iterable, Iterator
from datetime import datetime
from functools import partial
from typing import Any

from grove.api import kinds
from grove.api.base import Manifest
from grove.api.core import Builtin, Pod
from grove.api.kinds import Kind
from grove.api.meta import Owner
from grove.api.podcliqueset import PodCliqueSet
from grove.plan.blueprint import Replica, group_replica_of
from grove.plan.companions import Holder, Home, Stock, home_of, kind_of, owner_for, sites_at
from grove.plan.feature import Feature, Source
from grove.plan.status.conditions import Failure
from grove.plan.teardown import is_orphaning
from grove.plan.writes import Write, earliest
from grove.reconcilers.cache import set_key_of
from grove.reconcilers.changes import edited
from grove.reconcilers.context import Context, new_controller, now, seconds_until
from grove.reconcilers.writer import Outcome
from grove.runtime import errors
from grove.runtime.api import Api
from grove.runtime.controller import Requeue
from grove.runtime.objects import Key, key_of
from grove.runtime.store import Change


class CompanionReconciler:
    def __init__(self, context: Context, workers: int) -> None:
        self._context = context
        self._cache = cache = context.cache
        self._features = context.environment().features
        self._stores = stores = context.surroundings.companions
        self._at = {kind: store.index(home_of) for kind, store in stores.items()}
        self._users: dict[tuple[Kind, Key], dict[str, Pod]] = {}
        self.controller = new_controller("companions", self.reconcile, workers)
        for store in stores.values():
            self.controller.watch(store, home_of, when=edited)
        cache.pods.subscribe(self._on_pod)
        cache.cliques.subscribe(self._on_holder)
        cache.groups.subscribe(self._on_holder)
        cache.sets.subscribe(self._on_set)
        context.blueprints.subscribe(self._on_replica)
        context.blueprints.observe(self._enqueue_set)
        context.surroundings.observe(self._enqueue_all)

    async def reconcile(self, home: Home) -> Requeue | None:
        blueprint = self._context.blueprints.get(_set_key(home))
        for feature in blueprint.features if blueprint else ():
            self._stores[feature.kind].demand()
            await self._stores[feature.kind].synced.wait()
        outcome, times = Outcome(), []
        for stock in self._stocks(home):
            times.append(await self._sync(home, stock, outcome))
        self._context.set_failures.post(_set_key(home), home, outcome.failures)
        return outcome.conclude(seconds_until(earliest(times)))

    def _stocks(self, home: Home) -> Iterator[Stock]:
        blueprints, pcs = self._context.blueprints, self._cache.sets.get(_set_key(home))
        blueprint, holder = blueprints.get(_set_key(home)), self._holder(home)
        sites = []
        if blueprint and (home.kind == kinds.SET or (holder and blueprints.governing(holder))):
            sites = sites_at(blueprint, holder, home.number) if blueprint.features else []
        # A set that has yet to have its first pass must not be taken to want nothing.
        leaving = pcs and pcs.metadata.terminating and not is_orphaning(pcs.metadata)
        for feature in self._features:
            owner, store, used = (
                None,
                self._stores[feature.kind],
                blueprint and feature in blueprint.features,
            )
            if pcs and (blueprint or leaving):
                owner = owner_for(feature, Owner(kinds.SET, pcs.metadata), holder)
            wanted = [each for site in sites for each in feature.companions(site)] if used else []
            named = filter(None, (store.get(Key(home.namespace, each.name)) for each in wanted))
            live = {o.metadata.name: o.metadata for o in (*self._at[feature.kind][home], *named)}
            if wanted or live:
                yield Stock(feature, owner, wanted, live, partial(self._users_of, feature, home))

    async def _sync(self, home: Home, stock: Stock, outcome: Outcome) -> datetime | None:
        feature, started = stock.feature, now()
        # Without an owner there are only finalizers to release, which needs none.
        owner = stock.owner or Owner(kinds.SET, next(iter(stock.live.values())))

        async def write(writes: Iterable[Write], *, deleting: bool = False) -> None:
            before, code = len(outcome.failures), feature.failure_code(home.kind, deleting=deleting)
            await self._context.writer.apply(owner, writes, outcome)
            outcome.failures[before:] = [f._replace(code=code) for f in outcome.failures[before:]]

        await write(stock.removals(started), deleting=True)
        await write(stock.repairs())
        troubles = [
            f"{feature.kind.kind} {name} was deleted, and is made again once it is gone"
            for name in stock.lost
        ]
        obstacle = feature.why_unavailable(self._context.environment().facts)
        if obstacle and stock.missing:
            troubles.append(
                f"cannot create {feature.kind.kind} {stock.missing[0].name}: {obstacle}"
            )
        elif stock.missing:
            templates, unread = await self._read_templates(stock)
            await write(stock.creations(templates))
            troubles += unread
            outcome.retriable |= bool(unread)  # Templates are not watched.
        for trouble in troubles:
            self._context.warn(owner, f"{feature.kind.kind}Missing", trouble)
            outcome.failures.append(
                Failure(feature.failure_code(home.kind, deleting=False), trouble)
            )
        return stock.look_again(started)

    async def _read_templates(self, stock: Stock) -> tuple[dict[Source, Manifest], list[str]]:
        templates, troubles = {}, []
        for source in sorted({c.template for c in stock.missing if isinstance(c.template, Source)}):
            key = Key(source.namespace, source.name)
            try:
                templates[source] = (
                    await Api(self._context.client, source.kind, Builtin).get(key)
                ).spec
            except errors.ClientError as error:
                troubles.append(f"cannot read {source.kind.kind} {key}: {error}")
        return templates, troubles

    def _holder(self, home: Home) -> Holder | None:
        key = Key(home.namespace, home.name)
        if home.kind == kinds.CLIQUE:
            return self._cache.cliques.get(key)
        return self._cache.groups.get(key) if home.kind == kinds.GROUP else None

    def _users_of(self, feature: Feature, home: Home, name: str) -> Collection[Pod]:
        return list(self._users.get((feature.kind, Key(home.namespace, name)), {}).values())

    def _on_pod(self, change: Change[Pod]) -> None:
        pod, uid = change.objects[-1], change.objects[-1].metadata.uid
        for feature in self._features if pod.spec.resource_claims else ():
            for name in filter(None, map(feature.reference, pod.spec.resource_claims)):
                key = Key(pod.metadata.namespace, name)
                users = self._users.setdefault((feature.kind, key), {})
                users[uid] = pod
                if change.new is None:
                    del users[uid]
                if not users:
                    del self._users[feature.kind, key]
                companion = self._stores[feature.kind].get(key)
                if companion and not (change.new and pod.live):
                    self._enqueue([home_of(companion)])

    def _on_holder(self, change: Change[Any]) -> None:
        if not (change.old and change.new) or edited(change.old, change.new):
            self._enqueue(_homes_of(change.objects[-1]))

    def _on_set(self, change: Change[PodCliqueSet]) -> None:
        if change.new and change.new.metadata.terminating:
            self._enqueue_set(key_of(change.new))

    def _on_replica(self, replica: Replica) -> None:
        namespace, name, number = replica
        self._enqueue([Home(namespace, name, kinds.SET, name, number)])
        holders: list[Holder] = [*self._cache.groups_in[replica], *self._cache.cliques_in[replica]]
        for holder in holders:
            self._enqueue(_homes_of(holder))

    def _enqueue_set(self, key: Key) -> None:
        existing = map(home_of, self._context.surroundings.companions_of(key))
        self._enqueue([Home(*key, kinds.SET, key.name), *existing])

    def _enqueue_all(self) -> None:
        """Those that could not be created are known by their failures."""
        for pcs in self._cache.sets:
            sources = self._context.set_failures.sources(key_of(pcs))
            self._enqueue(each for each in sources if isinstance(each, Home))

    def _enqueue(self, homes: Iterable[Home | None]) -> None:
        """A set that uses no feature costs no pass."""
        for home in filter(None, homes):
            blueprint = self._context.blueprints.get(_set_key(home))
            if (blueprint and blueprint.features) or any(home in at for at in self._at.values()):
                self.controller.queue.add(home)


def _set_key(home: Home) -> Key:
    return Key(home.namespace, home.set_name)


def _homes_of(holder: Holder) -> Iterator[Home]:
    """A group's replicas come and go with their cliques."""
    if set_key := set_key_of(holder):
        yield Home(*set_key, kind_of(holder), holder.metadata.name)
        if replica := group_replica_of(holder):
            yield Home(*set_key, kinds.GROUP, replica.parent, replica.number)
