"""Reconciles a PodClique: keeps one pod and its volume claims for each index, and reports on them.

Every pod is created with a scheduling gate. Its gang's reconcile, in `podgang`, removes the gate.
"""

from collections.abc import Iterator
from datetime import datetime
from functools import partial

from grove.api import kinds, labels
from grove.api.core import Builtin, Pod
from grove.api.meta import Owner, is_open
from grove.api.podclique import PodClique, PodCliqueStatus
from grove.api.podgang import PodGang
from grove.api.scalinggroup import PodCliqueScalingGroup, ScalingGroupStatus
from grove.api.volumes import VolumeClaim
from grove.plan.core import incarnations
from grove.plan.core.children import adoption, delete_stale, is_leftover
from grove.plan.core.conditions import Failure, is_on_its_way
from grove.plan.core.indices import Indices
from grove.plan.core.keys import (
    GangKey,
    Replica,
    controlling_clique,
    gang_key_of,
    group_replica_of,
    orphans_clique,
    scope_key_of,
    set_key_of,
    set_replica_of,
)
from grove.plan.core.writes import Create, Delete, Update, Write, earliest, finalizer_writes
from grove.plan.model.backend import PodMutation
from grove.plan.model.feature import original_of
from grove.plan.model.pod_choice import record_pod_indices
from grove.plan.model.resolved import ResolvedSet
from grove.plan.model.sizes import capped_clique, group_indices, record_capped_size
from grove.plan.reconcile.caches import VanishedPods
from grove.plan.reconcile.context import RECHECK, Context, Reconciler
from grove.plan.reconcile.effects import (
    Apply,
    Event,
    IsRetryDue,
    List,
    Outcome,
    Steps,
    When,
    write_failure,
)
from grove.plan.reconcile.pod_claims import ClaimReader
from grove.plan.reconcile.quota import QuotaTurns, refusal_of
from grove.plan.reconcile.triggers import (
    DEBOUNCE,
    Trigger,
    by,
    is_loss,
    ownership_changed,
    pod_changed,
    repairs,
)
from grove.plan.rollout.trial import pod_sources
from grove.plan.status.clique import CliqueReport
from grove.plan.workload import failover
from grove.plan.workload.pods import plan_pods, replaceable_at
from grove.plan.workload.volume_claims import claim_creations
from grove.runtime.objects import Key, Priority, key_of
from grove.runtime.store import Change

_Status = PodCliqueStatus | ScalingGroupStatus


class CliqueReconciler(Reconciler[Key]):
    name = "podclique"

    def __init__(self, context: Context) -> None:
        super().__init__(context)
        self._uncertain: set[Key] = set()  # Cliques with a write that went unanswered.
        self._with_departures: set[Key] = set()  # Cliques with a pod that has gone or is going.
        self._vanished = VanishedPods(self.view, controlling_clique)
        self._quota = QuotaTurns(self.view)
        self._out_of_turn: set[Key] = set()  # Refused cliques that leave their quota to others.
        self.view.pods.subscribe(self._note_departure)

    def reconcile(self, key: Key, outcome: Outcome) -> Steps[When | None]:
        # Make sure that the view has all of the clique's pods. Their names are generated, so the
        # API server would not refuse a second pod for an index.
        if key in self._uncertain:
            yield List(kinds.POD, key.namespace, {labels.CLIQUE: key.name})
            self._uncertain.remove(key)
        yield from self._vanished.confirm(key)
        if (clique := self.view.cliques.get(key)) is None:
            self._with_departures.discard(key)
            self._out_of_turn.discard(key)
            return None
        owner = Owner(kinds.CLIQUE, clique.metadata)

        # Go Grove's finalizer guards nothing, and would block a deletion with no operator running.
        yield Apply(owner, finalizer_writes(owner, labels.CLIQUE_FINALIZER, wanted=False))
        if outcome.applied or outcome.stale or (resolved := self.sets.controlling(clique)) is None:
            return None
        capped = capped_clique(resolved, clique)
        records = record_capped_size(owner, clique.spec.replicas, capped.spec.replicas)
        present = self.view.pods_and_orphans_of(clique)
        yield Apply(owner, records or record_pod_indices(resolved, capped, present))
        if outcome.applied:  # The write triggers another reconcile, which sees its result.
            return None

        now = self.now()
        yield Apply(owner, self._broken_ranks(clique, now))
        if not outcome.complete:
            return None

        # Delete the pods that are surplus or have ended, and create gated ones for free indices.
        most, retry_is_due = self._quota.most_pods(clique), (yield IsRetryDue())
        refusal = self._standing_refusal(clique, most, retry_is_due=retry_is_due)

        creates = False

        def prepare_creation() -> PodMutation | None:
            """Is called only if pods are missing. Returns None if none may be created now."""
            nonlocal creates
            if not self._may_create(resolved, clique):
                return None
            if refusal:
                outcome.add_failure(key.namespace, refusal, refused=True)
                return None
            creates = True
            return self.context.gangs.pod_mutation(resolved, clique)

        pods, environment = self.view.pods_of(clique), self.view.environment
        sources = partial(pod_sources, resolved, partial(self.view.replica_at, resolved), now)
        plan = plan_pods(resolved, clique, pods, prepare_creation, environment, now, sources, most)
        writes, claims = plan.writes, ClaimReader(self.view, resolved, outcome)
        writes = (yield from claims.completed(clique, writes)) if creates else writes
        # Pods that the clique does not control yet may hold indices too, so they go first.
        yield Apply(owner, self._adoptions(owner) or self._relabellings(owner) or writes)
        if outcome.uncertain:
            self._uncertain.add(key)
        if resolved.has_volume_claims and not outcome.stale:
            yield from self._create_claims(resolved, clique, outcome)
        if outcome.stale:
            return None
        created = any(isinstance(write, Create) for write in outcome.applied)
        if created and outcome.complete and not clique.status.last_errors:
            return self.backpressure.debounce()  # The new pods are about to change.

        # Report on the pods.
        old = clique.status
        # Out of turn, a refusal is not retried. It stays in the status to keep the gang's place.
        failures = [*outcome.failures, *filter(None, [refusal] if most == 0 else [])]
        report = CliqueReport(resolved, clique, self.view.pods_of(clique), failures, self.now())
        new = report.status(awaited=self._awaited(resolved, clique, most))
        if is_on_its_way(new) and self.backpressure.may_delay_status(clique.metadata, old):
            return earliest((plan.requeue_at, self.now() + RECHECK))
        is_going = incarnations.of_last_update([clique]) > incarnations.of(clique)
        if (yield from self.set_status(owner, old, new)) and clique.spec.replicas and not is_going:
            yield from report_losses(owner, old, new)
        return earliest((plan.requeue_at, report.requeue_at))

    def triggers(self) -> list[Trigger[Key]]:
        view, debounce, low = self.view, self.backpressure.debounce, Priority.LOW
        owner, resources = by(controlling_clique), view.resource_stores.values()
        awaiting = self._awaiting_resource
        return [
            Trigger("clique", view.cliques, by(key_of), self.changed_externally),
            Trigger("pod", view.pods, owner, pod_changed, delay=debounce),
            Trigger("lost pod", view.pods, _with_lost_pod, priority=Priority.HIGH),
            repairs(self.sets.repairs_found, key_of),
            Trigger("orphan", view.pods, by(orphans_clique)),
            Trigger("mislabelled pod", view.mislabelled_pods, owner, ownership_changed),
            Trigger("base gang", view.pod_gangs, self._behind_base_gang, overflow=low),
            Trigger("turn at a quota", self._quota.changed, iter),
            Trigger("freed quota", view.pods, self._next_at_quota, delay=DEBOUNCE),
            Trigger("group", view.groups, self._members_now_wanted, priority=low),
            Trigger("set", self.sets.replicas_changed, self._cliques_in, priority=low),
            Trigger("lost claim", view.volume_claims, self._with_lost_claim),
            Trigger("cluster", view.cluster_changed, self._using_resources, priority=low),
            *(Trigger("resource", s, awaiting, priority=low, delay=DEBOUNCE) for s in resources),
        ]

    def set_of(self, key: Key) -> Key | None:
        clique = self.view.cliques.get(key)
        return set_key_of(clique) if clique else None

    def _create_claims(
        self, resolved: ResolvedSet, clique: PodClique, outcome: Outcome
    ) -> Steps[None]:
        view, kind = self.view, kinds.VOLUME_CLAIM
        writes = claim_creations(resolved, clique, view.pods_of(clique), view.volume_claims.get)
        info = view.environment.cluster_info
        if kind not in info.forbidden | info.unanswered:
            yield Apply(Owner(kinds.CLIQUE, clique.metadata), writes)
        elif first := next(writes, None):
            failure = write_failure(first, str(info.why_not_served(kind)), "List")
            outcome.add_failure(clique.metadata.namespace, failure, refused=True)

    def _may_create(self, resolved: ResolvedSet, clique: PodClique) -> bool:
        """A clique of a scaled gang creates no pods until the base gang has its own.

        Gated pods count against quotas. If all gangs created theirs at once, a tight quota could
        leave each of them short, and none would ever be released. Once the base gang has been
        placed, replacements do not wait, and nothing waits for replacements.
        """
        key = gang_key_of(clique)
        if key is None or key.group_replica is None:
            return True
        base = self.view.pod_gangs_by_gang[GangKey(key.set_replica)]
        if clique.status.fitted_at and any(map(self._is_placed, base)):
            return True
        return sum(map(self._has_its_pods, base)) >= len(resolved.accepted.by_scheduler)

    def _is_placed(self, base: PodGang) -> bool:
        replica = set_replica_of(base)
        groups = self.view.groups_in[replica] if replica else ()
        return base.status.placed_incarnation == incarnations.highest(groups)

    def _has_its_pods(self, base: PodGang) -> bool:
        """Whether a base gang lists its minimum of pods, apart from replacements."""
        short = (g.name for g in base.spec.podgroups if len(g.pod_references) < g.min_replicas)
        cliques = (self.view.cliques.get(Key(base.metadata.namespace, name)) for name in short)
        return all(c and c.status.fitted_at and self._is_placed(base) for c in cliques)

    def _awaited(self, resolved: ResolvedSet, clique: PodClique, most: int | None) -> str | None:
        """Why the clique does not create the pods that it lacks, if it does not."""
        if not self._may_create(resolved, clique):
            return f"base gang {clique.metadata.labels.get(labels.BASE_GANG)} has its own"
        return None if most is None else "a quota has room for the minimum of its gang"

    def _standing_refusal(
        self, clique: PodClique, most: int | None, *, retry_is_due: bool
    ) -> Failure | None:
        """The last refusal of a pod, if there is no reason to think that it has been lifted.

        Thousands of cliques may be refused, and need not all ask again after a restart or an edit.
        """
        key, status = key_of(clique), clique.status
        departed = key in self._with_departures  # That may have left room in a quota.
        self._with_departures.discard(key)
        if most == 0:
            self._out_of_turn.add(key)
            return refusal_of(clique)
        edited = status.observed_generation != clique.metadata.generation
        has_waited = key in self._out_of_turn
        self._out_of_turn.discard(key)
        return None if retry_is_due or departed or edited or has_waited else refusal_of(clique)

    def _broken_ranks(self, clique: PodClique, now: datetime) -> Iterator[Write]:
        """Deletes the rest of a failover engine, just before its pod that has ended is replaced."""
        if replica := group_replica_of(clique):
            present = incarnations.current(self.view.pods_of(clique), incarnations.of(clique))
            ended = (pod for pod in present if pod.finished and replaceable_at(pod) <= now)
            members = (m for m in self.view.members_in[replica] if key_of(m) != key_of(clique))
            pods = (pod for member in members for pod in self.view.pods_of(member))
            yield from (Delete(kinds.POD, p.metadata) for p in failover.other_ranks(ended, pods))

    def _adoptions(self, owner: Owner) -> list[Write]:
        """Adopts the pods that an earlier clique of this name orphaned, and deletes its others."""
        key = Key(owner.metadata.namespace, owner.metadata.name)
        named = (pod.metadata for pod in self.view.pods_by_owner_name[key])
        return [
            *(adoption(owner, kinds.POD, pod.metadata) for pod in self.view.orphaned_pods_of[key]),
            *(delete_stale(owner, kinds.POD, pod) for pod in named if is_leftover(pod, owner)),
        ]

    def _relabellings(self, owner: Owner) -> list[Write]:
        """Puts back the label by which Grove watches pods. A pod that is still gated is deleted."""
        return [
            Delete(kinds.POD, pod.metadata, if_unchanged=True)
            if pod.gated
            else Update(kinds.POD, pod.metadata, {"metadata": {"labels": labels.MANAGED}})
            for pod in self.view.mislabelled_pods_by_owner[owner.metadata.uid]
            if not pod.metadata.terminating and self.view.pods.get(key_of(pod)) is None
        ]

    def _note_departure(self, change: Change[Pod]) -> None:
        old, new = change.old, change.new
        if old and not (new and new.live) and (key := controlling_clique(old)):
            self._with_departures.add(key)

    # The keys of the triggers.

    def _with_lost_claim(self, change: Change[VolumeClaim]) -> Iterator[Key | None]:
        if change.new is None:
            yield from map(controlling_clique, self.view.pods_with_claim(key_of(change.objects[0])))

    def _next_at_quota(self, change: Change[Pod]) -> list[Key]:
        """The cliques whose turn it is, when another gang has given up a gated pod."""
        if not (change.old and change.old.gated and change.new is None):
            return []
        keys = self._quota.leading_in(change.old.metadata.namespace)
        self._with_departures.update(keys)
        return keys

    def _behind_base_gang(self, change: Change[PodGang]) -> list[Key]:
        """The cliques of scaled gangs, when their base gang gets its pods or loses them."""
        old, new = change.old, change.new
        key = gang_key_of(new) if new else None
        if not (new and key) or key.group_replica or change.replayed:
            return []
        had_them = bool(old and self._has_its_pods(old) and not ownership_changed(old, new))
        if had_them == self._has_its_pods(new):
            return []
        cliques = self.view.cliques_in[key.set_replica]
        return [key_of(clique) for clique in cliques if labels.BASE_GANG in clique.metadata.labels]

    def _members_now_wanted(self, change: Change[PodCliqueScalingGroup]) -> Iterator[Key]:
        """Members create no pods while their group does not want them, or is not the set's own."""
        old, new = change.old, change.new
        if not (old and new and (resolved := self.sets.controlling(new))):
            return
        before = Indices() if ownership_changed(old, new) else group_indices(resolved, old)
        if group_indices(resolved, new).first_not_in(before) is not None:
            for member in self.view.children_of(new.metadata):
                if (replica := group_replica_of(member)) and replica.number not in before:
                    yield key_of(member)

    def _cliques_in(self, replicas: list[Replica]) -> Iterator[Key]:
        return (key_of(clique) for replica in replicas for clique in self.view.cliques_in[replica])

    def _awaiting_resource(self, change: Change[Builtin]) -> Iterator[Key]:
        """Pods wait for their claims. When a replacement goes, an older claim counts again."""
        old, new, resource = change.old, change.new, change.objects[-1]
        is_new = new and (old is None or ownership_changed(old, new))
        matters = is_new or (new is None and original_of(resource.metadata.name).number)
        if matters and (scope := scope_key_of(resource)):
            yield from map(key_of, self.view.cliques_under(scope))

    def _using_resources(self, _: None) -> Iterator[Key]:
        """Pods stop waiting for their claims when it turns out whether Grove may list claims."""
        for key in map(key_of, self.view.sets):
            if (resolved := self.sets.get(key)) and (
                resolved.features or resolved.has_volume_claims
            ):
                yield from map(key_of, self.view.cliques_of[key])


def _with_lost_pod(change: Change[Pod]) -> list[Key | None]:
    return [controlling_clique(change.objects[0])] if is_loss(change) else []


def report_losses(owner: Owner, old: _Status, new: _Status) -> Steps[None]:
    """Warns when a clique or a group loses all of its nodes, unless Grove is replacing its pods."""
    intended = is_open(new.update_progress) or new.incarnation > old.incarnation
    if old.scheduled_replicas > 0 and new.scheduled_replicas == 0 and not intended:
        message = f"The number of scheduled replicas fell from {old.scheduled_replicas} to 0"
        yield Event(owner, "AllScheduledReplicasLost", message)
