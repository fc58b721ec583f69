"""Reconciles the objects that features give to the pods of one scope, such as ResourceClaims."""

import itertools
from collections.abc import Iterable, Iterator
from functools import partial
from typing import Any

from grove.api import kinds
from grove.api.core import Pod, PodClaim
from grove.api.kinds import Kind
from grove.api.meta import Object, ObjectMeta, Owner
from grove.api.podclique import PodClique
from grove.api.podcliqueset import PodCliqueSet
from grove.plan import resources
from grove.plan.core import keys
from grove.plan.core.conditions import Failure
from grove.plan.core.keys import Replica, ScopeKey
from grove.plan.core.writes import Create, Delete, Write, earliest
from grove.plan.model.feature import Feature, Source, original_of
from grove.plan.reconcile.context import Context, Reconciler
from grove.plan.reconcile.effects import Apply, Event, GetTemplate, Outcome, StartWatch, Steps, When
from grove.plan.reconcile.triggers import (
    DEBOUNCE,
    Trigger,
    builtin_edited,
    by,
    edited,
    ownership_changed,
)
from grove.plan.resources import CliqueOrGroup, ResourceSync, ScopeState, claim_labels
from grove.plan.resources.replacements import ResourceHistory
from grove.plan.resources.shared_claims import claims_on, shared_claim_writes
from grove.runtime.objects import Key, key_of
from grove.runtime.store import Change


class ResourceReconciler(Reconciler[ScopeKey]):
    """Creates resources before the pods that refer to them, and deletes them after those pods."""

    name = "companions"

    def __init__(self, context: Context) -> None:
        super().__init__(context)
        self._features = self.view.environment.features
        # By original resource, then by the name that the pod refers to and the pod's UID.
        self._users: dict[tuple[Kind, Key], dict[tuple[str, str], Pod]] = {}
        self.view.pods.subscribe(self._track_users)
        self._claims_by_owner = self.view.stores[kinds.CLAIM].index(keys.controller_uid)
        guarded = (self.view.stores[f.kind] for f in self._features if f.finalizer)
        self._unprotected_in = [store.index(_namespace_if_no_owner) for store in guarded]

    def reconcile(self, key: ScopeKey, outcome: Outcome) -> Steps[When | None]:
        set_key, times, troubles = self.set_of(key), [], []
        resolved = self.sets.get(set_key)
        for feature in resolved.features if resolved else ():
            yield StartWatch(feature.kind)

        for feature in self._features:
            sync = self._observe(key, feature)
            if sync.wanted or sync.live:
                causes = yield from self._sync(key, sync, outcome)
                troubles += [(f"{feature.kind.kind}Missing", cause) for cause in causes]
                times.append(sync.requeue_at(self.now()))

        pcs = self.view.sets.get(set_key)
        if self.context.set_errors.report(set_key, key, outcome.failures) and pcs:
            for reason, message in troubles:
                yield Event(Owner(kinds.SET, pcs.metadata), reason, message)
        return earliest(times)

    def triggers(self) -> list[Trigger[ScopeKey]]:
        view, in_use, stores = self.view, self._if_in_use, self.view.resource_stores.values()
        return [
            Trigger("pod", view.pods, in_use(self._affected_by_pod), delay=DEBOUNCE),
            Trigger("clique", view.cliques, in_use(self._affected_by_owner), edited),
            Trigger("group", view.groups, in_use(self._affected_by_owner), edited),
            Trigger("deleted set", view.sets, in_use(self._of_deleted_set)),
            Trigger("set replicas", self.sets.replicas_changed, in_use(self._scopes_in)),
            Trigger("set templates", self.sets.templates_changed, in_use(self._scopes_of_set)),
            Trigger("namespace", view.stores[kinds.NAMESPACE], self._unprotected),
            Trigger("pod of a shared claim", view.pods, self._with_shared_claim, delay=DEBOUNCE),
            Trigger("shared claim", view.stores[kinds.CLAIM], self._of_shared_claim, edited),
            Trigger("cluster", view.cluster_changed, in_use(self._failing)),
            *(
                Trigger("scheduler object", store, self._claims_of_refused_pods, builtin_edited)
                for store in view.scheduler_stores.values()
            ),
            *(Trigger("resource", store, by(keys.scope_key_of), edited) for store in stores),
        ]

    def set_of(self, key: ScopeKey) -> Key:
        return Key(key.namespace, key.set_name)

    def _observe(self, key: ScopeKey, feature: Feature) -> ResourceSync:
        """Collects the feature's resources that the scope wants, and those that it has."""
        view, set_key = self.view, self.set_of(key)
        pcs, labelled = view.sets.get(set_key), view.resources_in[feature.kind][key]
        name = Key(key.namespace, key.name)
        child = None if key.kind == kinds.SET else view.stores[key.kind].get(name)
        pods = view.pods_and_orphans_of(child) if isinstance(child, PodClique) else []
        state = ScopeState(
            key.kind,
            key.number,
            pcs.metadata if pcs else None,
            self.sets.get(set_key),
            child,
            child is not None and self.sets.controlling(child) is not None,
            resources.indices_due(pods, labelled),
            pods,
        )
        wanted, store, histories = state.wanted(feature), view.stores[feature.kind], []
        if feature.finalizer is None:  # Kubernetes keeps such a resource while a pod holds it.
            histories = [self._history(feature, Key(key.namespace, w.name)) for w in wanted]
            wanted = [
                w._replace(name=found.name) for w, found in zip(wanted, histories, strict=True)
            ]
        if feature.kind == kinds.CLAIM and (resolved := state.resolved):
            wanted = [
                claim_labels.labelled(w, found.users.get(w.name, ()), resolved.accepted, view)
                for w, found in zip(wanted, histories, strict=True)
            ]
        named = filter(None, (store.get(Key(key.namespace, w.name)) for w in wanted))
        live = {obj.metadata.name: obj.metadata for obj in (*labelled, *named)}

        def users(name: str) -> list[Pod]:
            """The pods of another set may never leave, and must not keep a deleted set."""
            original = Key(key.namespace, original_of(name).name)
            found = self._users_by_name(feature.kind, original).get(name, ())
            return [pod for pod in found if not state.leaving or keys.set_key_of(pod) == set_key]

        namespace = view.stores[kinds.NAMESPACE].get(Key("", key.namespace))
        return ResourceSync(
            feature,
            state.owner(feature),
            wanted,
            live,
            users,
            histories,
            namespace.metadata if namespace else None,
            set_is_gone=pcs is None,
        )

    def _history(self, feature: Feature, original: Key) -> ResourceHistory:
        existing = self.view.with_replacements(feature.kind, original)
        users = self._users_by_name(feature.kind, original)
        return ResourceHistory(feature, original.name, existing, users, self.now())

    def _users_by_name(self, kind: Kind, original: Key) -> dict[str, list[Pod]]:
        found: dict[str, list[Pod]] = {}
        for (name, _), pod in self._users.get((kind, original), {}).items():
            found.setdefault(name, []).append(pod)
        return found

    def _sync(self, key: ScopeKey, sync: ResourceSync, outcome: Outcome) -> Steps[list[str]]:
        """Returns why resources are missing, where no failed write says so."""
        feature, cluster_info = sync.feature, self.view.environment.cluster_info
        code = partial(feature.failure_code, key.kind)
        # With no owner there are only finalizers to remove, which takes none.
        owner = sync.owner or Owner(kinds.SET, ObjectMeta(key.set_name, key.namespace))
        yield Apply(owner, sync.removals(self.now()), code("DELETE"))
        yield Apply(owner, list(sync.protections()) or sync.repairs(), code("SYNC"))
        yield Apply(owner, self._outdated_pods(key, sync))
        yield from self._share(sync, code("SYNC"))

        kind, missing = feature.kind.kind, sync.missing
        unlisted = feature.kind in cluster_info.forbidden | cluster_info.unanswered
        failure = partial(Failure, code("LIST" if unlisted else "SYNC"))
        failures = [
            failure(f"{kind} {name} was deleted, and is made again once it is gone")
            for name in sync.lost
        ]
        if missing and (obstacle := feature.why_unavailable(cluster_info)):
            failures.append(failure(f"cannot create {kind} {missing[0].name}: {obstacle}"))
        elif missing:
            templates = {}
            for source in sorted({m.template for m in missing if isinstance(m.template, Source)}):
                if isinstance(found := (yield GetTemplate(source)), Failure):
                    failures.append(failure(found.description, found.reason))
                    outcome.retriable = True
                else:
                    templates[source] = found
            created = yield Apply(owner, sync.creations(templates), code("SYNC"))
            yield from self._report_replacements(key, kind, created)
        outcome.failures += failures
        return [found.description for found in failures]

    def _share(self, sync: ResourceSync, error_code: str) -> Steps[None]:
        feature = sync.feature
        for name, live in sync.live.items():
            if live.terminating or feature.claim_spec(live) is None:
                continue
            users = sync.users(name)
            if any(claim for pod in users for claim in claims_on(feature, name, pod)):
                yield StartWatch(kinds.CLAIM)
            writes = shared_claim_writes(feature, live, users, self._claims_by_owner[live.uid])
            yield Apply(Owner(feature.kind, live), writes, error_code)

    def _outdated_pods(self, key: ScopeKey, sync: ResourceSync) -> Iterator[Write]:
        """Deletes the set's unbound pods that refer to a resource which has been replaced.

        Another set's pod has the name from its user, and would only come back with it.
        """
        pods = (pod for history in sync.histories for pod in history.outdated)
        own = {p.metadata.uid: p.metadata for p in pods if keys.set_key_of(p) == self.set_of(key)}
        return (Delete(kinds.POD, pod, if_unchanged=True) for pod in own.values())

    def _report_replacements(self, key: ScopeKey, kind: str, created: Outcome) -> Steps[None]:
        pcs = self.view.sets.get(self.set_of(key))
        for name in (
            w.manifest["metadata"]["name"] for w in created.applied if isinstance(w, Create)
        ):
            if pcs and original_of(name).number:
                message = f"{kind} {name} replaces one that is held by pods which do not terminate"
                yield Event(Owner(kinds.SET, pcs.metadata), f"{kind}Replaced", message)

    def _references(self, pod: Pod) -> Iterator[tuple[Kind, Key, str]]:
        """Yields the kind and the original of each resource, and the name that the pod has."""
        for feature in self._features if pod.spec.resource_claims else ():
            for name in filter(None, map(feature.reference, pod.spec.resource_claims)):
                yield feature.kind, Key(pod.metadata.namespace, original_of(name).name), name

    def _track_users(self, change: Change[Pod]) -> None:
        pod = change.objects[-1]
        for kind, original, name in self._references(pod):
            users = self._users.setdefault((kind, original), {})
            users[name, pod.metadata.uid] = pod
            if change.new is None:
                del users[name, pod.metadata.uid]
            if not users:
                del self._users[kind, original]

    # The keys of the triggers.

    def _if_in_use(self, scopes_of: Any) -> Any:
        """Filters a trigger's keys, so that a set that uses no feature costs no reconcile."""

        def is_in_use(key: ScopeKey | None) -> bool:
            if key is None:
                return False
            resolved, indexes = self.sets.get(self.set_of(key)), self.view.resources_in.values()
            return bool(resolved and resolved.features) or any(key in index for index in indexes)

        return lambda event: filter(is_in_use, scopes_of(event))

    def _affected_by_pod(self, change: Change[Pod]) -> Iterator[ScopeKey | None]:
        """A large clique's claims follow its new pods, and a pod that ends frees its own.

        A pod that finds no node may need a claim replaced, or may refer to one that has been.
        """
        pod = change.objects[-1]
        if change.old is None and pod.spec.resource_claims and pod.index:
            clique = self.view.cliques.get(keys.controlling_clique(pod) or Key("", ""))
            if clique and clique.spec.replicas > resources.INDICES_AHEAD:
                yield keys.scope_key_of(pod)
        is_well = change.new and pod.live and not any(p.unschedulable for p in change.objects)
        for kind, original, name in self._references(pod):
            for newest in self.view.with_replacements(kind, original)[-1:]:
                if not is_well or newest.metadata.name != name:
                    yield keys.scope_key_of(newest)

    def _with_shared_claim(self, change: Change[Pod]) -> Iterator[ScopeKey | None]:
        if change.old is None:
            pod = change.objects[0]
            claims = (claim for claim in pod.spec.resource_claims if claim.resource_claim_name)
            yield from self._scopes_behind(pod.metadata.namespace, claims)

    def _of_shared_claim(self, change: Change[Object]) -> Iterator[ScopeKey | None]:
        metadata = change.objects[-1].metadata
        return self._scopes_behind(metadata.namespace, [PodClaim("", metadata.name)])

    def _scopes_behind(
        self, namespace: str, claims: Iterable[PodClaim]
    ) -> Iterator[ScopeKey | None]:
        """The scopes of the resources that pods share by these claims."""
        for claim, feature in itertools.product(claims, self._features):
            found = self.view.stores[feature.kind].get(Key(namespace, feature.reference(claim)))
            if found and feature.kind != kinds.CLAIM:
                yield keys.scope_key_of(found)

    def _claims_of_refused_pods(self, change: Change[Object]) -> Iterator[ScopeKey | None]:
        """The labels of a refused pod's claims follow its gang's queue."""
        pods = self.view.live_pods_by_pod_gang[keys.pod_gang_key_of(change.objects[-1])]
        for pod in (pod for pod in pods if pod.spec.resource_claims and pod.unschedulable):
            for kind, original, _ in self._references(pod):
                yield from map(keys.scope_key_of, self.view.with_replacements(kind, original))

    def _affected_by_owner(self, change: Change[Any]) -> Iterator[ScopeKey]:
        yield from _scopes_of([change.objects[-1]])
        if change.old and change.new and ownership_changed(change.old, change.new):
            children = self.view.children_of(change.new.metadata)
            yield from _scopes_of(child for child in children if isinstance(child, CliqueOrGroup))

    def _of_deleted_set(self, change: Change[PodCliqueSet]) -> Iterator[ScopeKey | None]:
        if change.new is None or change.new.metadata.terminating:
            yield from self._scopes_of_set(key_of(change.objects[-1]))

    def _unprotected(self, change: Change[Object]) -> Iterator[ScopeKey | None]:
        """A new namespace may reach the view after the resources in it."""
        for index in self._unprotected_in:
            yield from map(keys.scope_key_of, index[change.objects[-1].metadata.name])

    def _scopes_in(self, replicas: list[Replica]) -> Iterator[ScopeKey]:
        for replica in replicas:
            namespace, name, number = replica
            yield ScopeKey(namespace, name, kinds.SET, name, number)
            yield from _scopes_of([*self.view.groups_in[replica], *self.view.cliques_in[replica]])

    def _scopes_of_set(self, key: Key) -> Iterator[ScopeKey | None]:
        yield ScopeKey(*key, kinds.SET, key.name)
        for index in self.view.resources_of.values():
            yield from map(keys.scope_key_of, index[key])

    def _failing(self, _: None) -> Iterator[ScopeKey]:
        """Scopes whose resources could not be created are known only by their failures."""
        for pcs in self.view.sets:
            sources = self.context.set_errors.sources(key_of(pcs))
            yield from (source for source in sources if isinstance(source, ScopeKey))


def _namespace_if_no_owner(resource: Object) -> str | None:
    owners = (reference.kind for reference in resource.metadata.owner_references)
    return None if kinds.NAMESPACE.kind in owners else resource.metadata.namespace


def _scopes_of(children: Iterable[CliqueOrGroup]) -> Iterator[ScopeKey]:
    """Each child's own scope, and for a member that of its group replica, which goes with it."""
    for child in children:
        if set_key := keys.set_key_of(child):
            yield ScopeKey(*set_key, keys.kind_of(child), child.metadata.name)
            if replica := keys.group_replica_of(child):
                yield ScopeKey(*set_key, kinds.GROUP, replica.parent, replica.number)
