"""Reconciles the PersistentVolumeClaims of one clique with its retention policy.

Claims outlive their clique, so the clique's own reconcile, which creates them, cannot do this."""

from collections.abc import Callable, Iterable, Iterator
from typing import TypeVar

from grove.api import kinds
from grove.api.core import Pod
from grove.api.meta import Object
from grove.api.podclique import RetentionPolicy
from grove.api.podcliqueset import PodCliqueSet
from grove.api.volumes import VolumeClaim
from grove.plan.core import fields, keys
from grove.plan.core.keys import Replica, ScopeKey
from grove.plan.core.writes import Delete, Write
from grove.plan.model.resolved import ResolvedSet
from grove.plan.model.volume_claims import made_for, place_of, templated_claims
from grove.plan.reconcile.context import Context, Reconciler
from grove.plan.reconcile.effects import Apply, Get, Outcome, Steps, When
from grove.plan.reconcile.triggers import DEBOUNCE, Trigger, by, edited
from grove.plan.resources.retention import CliqueClaims, indices_in_use
from grove.runtime.objects import Key, key_of
from grove.runtime.store import Change, Index

C = TypeVar("C", bound=Object)


class RetentionReconciler(Reconciler[ScopeKey]):
    name = "volume-retention"

    def __init__(self, context: Context) -> None:
        super().__init__(context)
        self._by_scope = self.view.volume_claims.index(_scope_if_made)
        self._by_set = self._index(keys.set_key_of)
        self._by_group = self._index(keys.group_key_of)

    def reconcile(self, key: ScopeKey, outcome: Outcome) -> Steps[When | None]:
        set_key = Key(key.namespace, key.set_name)
        writes = list(self._writes(key))
        if any(isinstance(write, Delete) for write in writes):
            # The view may show a scale-in before the change to Retain that came first.
            yield Get(kinds.SET, set_key)
            writes = list(self._writes(key))
        if resolved := self.sets.get(set_key):
            yield Apply(resolved.owner, writes)
        self.context.set_errors.report(set_key, (self.name, key), outcome.failures)
        return None

    def triggers(self) -> list[Trigger[ScopeKey]]:
        view, sets = self.view, self.sets
        return [
            Trigger("claim", view.volume_claims, by(_scope_if_made), edited, delay=DEBOUNCE),
            Trigger("pod", view.pods, self._of_pod, delay=DEBOUNCE),
            Trigger("clique", view.cliques, self._of_clique, edited, delay=DEBOUNCE),
            Trigger("group", view.groups, self._of_group, edited, delay=DEBOUNCE),
            Trigger("set replicas", sets.replicas_changed, self._of_replicas, delay=DEBOUNCE),
            Trigger("set templates", sets.templates_changed, self._of_set, delay=DEBOUNCE),
            Trigger("set", view.sets, self._of_edited_set, delay=DEBOUNCE),
        ]

    def _writes(self, key: ScopeKey) -> Iterable[Write]:
        resolved, claims = self.sets.get(Key(key.namespace, key.set_name)), self._by_scope[key]
        if not (resolved and claims and (policy := self._policy(resolved, claims[0]))):
            return ()
        view, group_key = self.view, keys.group_key_of(claims[0])
        group = self._if_controlled(view.groups.get(group_key) if group_key else None)
        clique = self._if_controlled(view.cliques.get(Key(key.namespace, key.name)))
        pods = view.pods_and_orphans_of(clique) if clique else []
        in_use = indices_in_use(resolved, claims[0], group, clique, pods)
        return CliqueClaims(resolved, policy, in_use, self._has_pod).writes(claims)

    def _index(self, key_for: Callable[[Object], Key | None]) -> Index[Key, VolumeClaim]:
        return self.view.volume_claims.index(lambda c: key_for(c) if made_for(c) else None)

    def _policy(self, resolved: ResolvedSet, claim: VolumeClaim) -> RetentionPolicy | None:
        """None for a clique that an edit has removed, and while an edit of the policy is not yet
        accepted, since that edit may be meant to save the claims."""
        place, pcs = place_of(claim), self.view.sets.get(key_of(resolved))
        if place is None or pcs is None:
            return None
        policy = resolved.retention_policies.get(place)
        return policy if policy == fields.retention_policies(pcs.spec.template).get(place) else None

    def _if_controlled(self, child: C | None) -> C | None:
        return child if child and self.sets.controlling(child) else None

    def _has_pod(self, claim: VolumeClaim) -> bool:
        return bool(self.view.pods_with_claim(key_of(claim)))

    # The keys of the triggers.

    def _of_pod(self, change: Change[Pod]) -> Iterator[ScopeKey | None]:
        if change.old is None or change.new is None:
            names = (claim.key for claim in templated_claims(change.objects[0]))
            yield from map(_scope_if_made, filter(None, map(self.view.volume_claims.get, names)))

    def _of_clique(self, change: Change[Object]) -> Iterator[ScopeKey]:
        clique = change.objects[-1]
        if self._by_scope and (set_key := keys.set_key_of(clique)):
            key = ScopeKey(*set_key, kinds.CLIQUE, clique.metadata.name)
            yield from [key] if key in self._by_scope else []

    def _of_group(self, change: Change[Object]) -> Iterable[ScopeKey | None]:
        return map(keys.scope_key_of, self._by_group[key_of(change.objects[-1])])

    def _of_replicas(self, replicas: list[Replica]) -> Iterator[ScopeKey | None]:
        for replica in replicas:
            yield from map(keys.scope_key_of, self.view.made_claims_in[replica])

    def _of_set(self, key: Key) -> Iterable[ScopeKey | None]:
        return map(keys.scope_key_of, self._by_set[key])

    def _of_edited_set(self, change: Change[PodCliqueSet]) -> Iterable[ScopeKey | None]:
        """An edit that was never accepted may be taken back."""
        old, new = change.old, change.new
        if not (old and new and key_of(new) in self._by_set and edited(old, new)):
            return ()
        before, after = (fields.retention_policies(pcs.spec.template) for pcs in (old, new))
        return self._of_set(key_of(new)) if before != after else ()


def _scope_if_made(claim: VolumeClaim) -> ScopeKey | None:
    return keys.scope_key_of(claim) if made_for(claim) else None
