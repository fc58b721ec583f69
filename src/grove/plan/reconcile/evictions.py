"""Admits evictions. Like a reconcile it does no I/O, and unlike one it also runs on a standby."""

from collections.abc import Iterator, Sequence
from datetime import timedelta
from functools import partial
from typing import NamedTuple

from grove.api import kinds
from grove.api.core import Pod
from grove.api.kinds import Kind
from grove.api.meta import Owner
from grove.api.podclique import PodClique
from grove.plan.core import incarnations
from grove.plan.core.disruptions import disruptions_of
from grove.plan.core.keys import (
    group_key_of,
    group_replica_of,
    is_leader,
    labelled_clique,
    set_key_of,
    set_replica_of,
)
from grove.plan.core.surge import surge_of
from grove.plan.disruption import admission
from grove.plan.disruption.admission import Candidate, Decision
from grove.plan.disruption.serving import ServingUnits
from grove.plan.model import revisions
from grove.plan.model.location import component_of
from grove.plan.model.replicas import CliqueState, GroupState
from grove.plan.model.resolved import ResolvedSet
from grove.plan.reconcile.context import Context
from grove.plan.reconcile.effects import Apply, Get, Outcome, Steps
from grove.plan.rollout.shutdown import plan_shutdown
from grove.runtime.objects import Key, key_of

_ATTEMPTS = 8
"""Each conflict means that another writer has got on, so few are needed."""
_ADOPTION_TIME = timedelta(minutes=10)
"""An orphan that has no owner after this long is not wanted."""
_MOST_READ = 8
"""Pods of one member, in one admission."""


class Verdict(NamedTuple):
    refusal: str | None = None
    """Why the eviction must be tried again later. None allows it."""
    reason: str = ""
    set_key: Key | None = None
    """None if no budget protects the pod."""


class _Protection(NamedTuple):
    resolved: ResolvedSet
    kind: Kind
    component: Key


class Evictions:
    def __init__(self, context: Context) -> None:
        self._context, self._view = context, context.view
        self._resolved: dict[Key | None, ResolvedSet | None] = {}
        self._serving = ServingUnits(context.view)
        self._view.sets.subscribe(lambda change: self._forget(key_of(change.objects[0])))
        self._view.revisions.subscribe(lambda change: self._forget(set_key_of(change.objects[0])))

    def protects(self, clique: PodClique) -> bool:
        """Whether a budget covers the pods of a member or a standalone clique."""
        return self._protection(clique) is not None

    def component_of(self, pod: Key) -> Key | None:
        """The group or standalone clique whose budget covers a pod, going by the cache alone."""
        clique = self._clique_of(pod)
        return protection.component if clique and (protection := self._protection(clique)) else None

    def prepare(self) -> Iterator[None]:
        """Reads the large groups that have a budget, in short steps, so that no admission must."""
        for key in self._serving.large_groups:
            while (state := self._protected_group(key)) and self._serving.catch_up(state):
                yield

    def admit(self, key: Key, *, dry_run: bool = False) -> Steps[Verdict]:
        # A cache that lags must not let a pod go. What is read here is small.
        if self._view.pods.get(key) is None and self._may_be_protected(key):
            yield Get(kinds.POD, key)
        if (pod := self._view.pods.get(key)) is None or not (pod.live and pod.scheduled):
            return Verdict()
        if self._clique_of(key) is None and self._may_be_protected(key):
            yield Get(kinds.CLIQUE, labelled_clique(pod))
        if not ((clique := self._clique_of(key)) and (protection := self._protection(clique))):
            return Verdict()
        yield Get(protection.kind, protection.component)
        if self._awaits_adoption(protection, clique):
            return _verdict(admission.unadopted(protection.component.name), protection)
        may_serve = yield from self._may_still_serve(protection, pod)

        for _ in range(_ATTEMPTS):
            decision = self._decide(protection, key, may_serve=may_serve)
            if dry_run or decision.write is None:
                break
            owner = Owner(decision.write.kind, decision.write.target)
            outcome: Outcome = yield Apply(owner, [decision.write])
            if outcome.applied or (decision.refusal and not outcome.stale):
                break
        else:
            decision = decision if decision.refusal else admission.busy(protection.component.name)
        return _verdict(decision, protection)

    def _decide(self, protection: _Protection, key: Key, *, may_serve: bool) -> Decision:
        pod, now = self._view.pods.get(key), self._context.now()
        state = self._state(protection, pod) if pod else None
        if not (pod and state and pod.live):
            return Decision()
        surge = surge_of(state.live)
        if isinstance(state, CliqueState):
            unit = Candidate(pod.metadata.uid, pod.ready, pod.index in surge.indices)
            is_going = unit.id in surge.retired or incarnations.of(pod) < incarnations.of(
                state.clique
            )
        else:
            index = at.number if (at := group_replica_of(pod)) else 0
            replica = state.replica_cliques(index)
            if index not in state.indices and index not in surge.indices:
                must_wait = not is_leader(pod) and plan_shutdown(replica, now) is not None
                return admission.finishing_requests(pod) if must_wait else Decision()
            unit = Candidate(replica.unit_id, may_serve or replica.serves, index in surge.indices)
            is_going = all(p is not pod for s in replica.clique_states for p in replica.pods_of(s))
        if is_going:
            return Decision()
        return admission.decide(pod, unit, state, protection.resolved, self._serving.of(state), now)

    def _awaits_adoption(self, protection: _Protection, clique: PodClique) -> bool:
        """Whether a set or group that was made anew has yet to adopt what the pod belongs to."""
        component = self._view.stores[protection.kind].get(protection.component) or clique
        owners = protection.resolved.metadata, component.metadata
        is_recent = self._context.now() < max(o.creation_timestamp for o in owners) + _ADOPTION_TIME
        return is_recent and not (clique.metadata.controller and component.metadata.controller)

    def _may_still_serve(self, protection: _Protection, pod: Pod) -> Steps[bool]:
        """A unit that is down goes freely, so the cache must be right about that.

        Returns True if an instance looks down, and the API server does not bear that out. It reads
        by name, since a list costs the API server as much as the whole namespace.
        """
        state, at = self._state(protection, pod), group_replica_of(pod)
        if not (isinstance(state, GroupState) and at):
            if not pod.ready:
                yield Get(kinds.POD, key_of(pod))
            return False
        if incarnations.of(pod) > state.replica_cliques(at.number).incarnation:
            yield Get(kinds.CLIQUE, labelled_clique(pod))
        replica = state.replica_cliques(at.number)
        has_grant = replica.unit_id in disruptions_of(state.group).granted
        if replica.serves or has_grant or at.number not in state.indices:
            return False
        found = {member.template.name: member for member in replica.clique_states}
        for template in replica.location.templates:
            key = Key(pod.metadata.namespace, replica.location.clique_name(template.name))
            member = found.get(template.name)
            if (
                yield from self._is_short(
                    key, replica.pods_of(member) if member else (), replica.incarnation
                )
            ):
                return False
        return True

    def _is_short(self, key: Key, pods: Sequence[Pod], incarnation: int) -> Steps[bool]:
        """Whether a member lacks its minimum of ready pods, by its status or by the pods."""
        clique, unready = self._view.cliques.get(key), [pod for pod in pods if not pod.ready]
        if clique and len(pods) - len(unready) >= clique.spec.quorum:
            return False
        if not ((yield Get(kinds.CLIQUE, key)) and (clique := self._view.cliques.get(key))):
            return True
        spec, status = clique.spec, clique.status
        if status.ready_replicas < spec.quorum or status.incarnation < incarnation:
            return True
        spare = spec.replicas - spec.quorum
        for pod_key in map(key_of, unready[:_MOST_READ]):
            exists = yield Get(kinds.POD, pod_key)
            spare -= not (exists and (pod := self._view.pods.get(pod_key)) and pod.ready)
            if spare < 0:
                return True
        return False

    def _state(self, protection: _Protection, pod: Pod) -> CliqueState | GroupState | None:
        replica = set_replica_of(pod)
        states = (
            self._view.set_replica(protection.resolved, replica).component_states if replica else ()
        )
        is_group, name = protection.kind == kinds.GROUP, protection.component.name
        own = (s for s in states if isinstance(s, GroupState) == is_group)
        return next((state for state in own if state.live.metadata.name == name), None)

    def _protected_group(self, key: Key) -> GroupState | None:
        group = self._view.groups.get(key)
        resolved = self._set(set_key) if group and (set_key := set_key_of(group)) else None
        state = self._view.group_state(resolved, group) if group and resolved else None
        return state if state and resolved and resolved.budget_of(state.template) else None

    def _clique_of(self, key: Key) -> PodClique | None:
        """A pod that is not cached yet is judged by its name, which begins with its clique's."""
        pod = self._view.pods.get(key)
        by_name = Key(key.namespace, key.name.rpartition("-")[0])
        return self._view.cliques.get(labelled_clique(pod) if pod else by_name)

    def _may_be_protected(self, pod: Key) -> bool:
        """Whether a pod's name begins like those of a set that has a budget."""
        words = pod.name.split("-")
        names = ("-".join(words[:end]) for end, word in enumerate(words) if end and word.isdigit())
        sets = filter(None, (self._set(Key(pod.namespace, name)) for name in names))
        return any(resolved.has_budgets for resolved in sets)

    def _protection(self, clique: PodClique) -> _Protection | None:
        key, replica = set_key_of(clique), set_replica_of(clique)
        if not (key and replica and (resolved := self._set(key))):
            return None
        template = component_of(resolved.at(replica.number), clique)
        if not (template and resolved.budget_of(template)):
            return None
        group = group_key_of(clique)
        return _Protection(
            resolved, kinds.GROUP if group else kinds.CLIQUE, group or key_of(clique)
        )

    def _set(self, key: Key) -> ResolvedSet | None:
        """A standby publishes no sets, and a new leader has yet to, so they build their own."""
        if published := self._context.sets.get(key):
            return published
        pcs = self._view.sets.get(key)
        if pcs is None or pcs.metadata.terminating:
            return None
        if key not in self._resolved:
            history = revisions.history_of(pcs.metadata, self._view.revisions_of[key])
            budget = self._view.given_environment.disruption.default_budget
            data = (revision.data for revision in history)
            resolved = ResolvedSet.of(pcs, *data, default_budget=budget) if history else None
            self._resolved[key] = resolved and resolved.with_layouts(
                partial(self._view.children_on, key)
            )
        return self._resolved[key]

    def _forget(self, key: Key | None) -> None:
        self._resolved.pop(key, None)


def _verdict(decision: Decision, protection: _Protection) -> Verdict:
    return Verdict(decision.refusal, decision.reason or "", key_of(protection.resolved))
