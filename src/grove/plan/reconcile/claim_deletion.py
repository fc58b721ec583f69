"""Deletes a set's PersistentVolumeClaims with it, under `whenDeleted: Delete`.

The set does not own them. The garbage collector would go by owner references that may be older than
the policy, and would take claims that an edit just before the deletion was meant to save."""

from collections.abc import Iterable, Iterator

from grove.api import kinds, labels
from grove.api.meta import Owner
from grove.api.podclique import Retention
from grove.api.podcliqueset import PodCliqueSet
from grove.api.volumes import VolumeClaim
from grove.plan.core import fields
from grove.plan.core.keys import set_key_of
from grove.plan.core.writes import Delete, finalizer_writes
from grove.plan.model.volume_claims import is_managed, place_of
from grove.plan.reconcile.context import Context, Reconciler
from grove.plan.reconcile.effects import Apply, Get, List, Outcome, StartWatch, Steps, When
from grove.plan.reconcile.triggers import DEBOUNCE, Trigger, by, edited
from grove.plan.resources import is_orphaning
from grove.runtime.objects import Key, key_of


class ClaimDeletionReconciler(Reconciler[Key]):
    name = "volume-deletion"

    def __init__(self, context: Context) -> None:
        super().__init__(context)
        self._going_with = self.view.volume_claims.index(_goes_with)
        self._concerned = self.view.sets.index(_key_if_concerned)

    def reconcile(self, key: Key, outcome: Outcome) -> Steps[When | None]:
        if key in self._concerned:
            yield StartWatch(kinds.VOLUME_CLAIM)
        pcs, cluster_info = self.view.sets.get(key), self.view.environment.cluster_info
        # An empty cache is no proof that there are no claims.
        if pcs is None or kinds.VOLUME_CLAIM in cluster_info.unanswered:
            return None
        owner = Owner(kinds.SET, pcs.metadata)
        wanted = _deletes_claims(pcs) or pcs.metadata.uid in self._going_with
        if wanted and pcs.metadata.terminating and not (yield from self._was_orphaned(pcs)):
            yield Apply(owner, self._deletions(pcs))
            if outcome.complete and kinds.VOLUME_CLAIM not in cluster_info.forbidden:
                # The view may lack a claim whose creation went unanswered.
                yield List(kinds.VOLUME_CLAIM, key.namespace, {labels.PART_OF: key.name})
                yield Apply(owner, self._deletions(pcs))
        if outcome.complete:
            yield Apply(owner, finalizer_writes(owner, labels.CLAIMS_FINALIZER, wanted=wanted))
        self.context.set_errors.report(key, (self.name, key), outcome.failures)
        return None

    def triggers(self) -> list[Trigger[Key]]:
        view = self.view
        return [
            Trigger("set", view.sets, by(_key_if_concerned), _may_change_finalizer),
            Trigger("claim", view.volume_claims, by(_set_if_going), edited, delay=DEBOUNCE),
            Trigger("cluster", view.cluster_changed, self._all, delay=DEBOUNCE),
        ]

    def set_of(self, key: Key) -> Key:
        return key

    def _all(self, _: None) -> Iterable[Key]:
        return list(self._concerned)

    def _was_orphaned(self, pcs: PodCliqueSet) -> Steps[bool]:
        """Whether a set was deleted with `--cascade=orphan`.

        The garbage collector may have finished that unseen. It leaves the set's revisions without
        an owner, which the cache may not show yet.
        """
        if is_orphaning(pcs.metadata):
            return True
        newest = max(self.view.revisions_of[key_of(pcs)], key=lambda r: r.revision, default=None)
        found = (yield Get(kinds.REVISION, key_of(newest))) if newest else None
        return found is not None and found.controller is None

    def _deletions(self, pcs: PodCliqueSet) -> Iterator[Delete]:
        """The set's last spec counts, even if it was never accepted."""
        policies = fields.retention_policies(pcs.spec.template)
        # The view has no template for a set that is past the limits.
        for claim in self._going_with[pcs.metadata.uid] if policies else ():
            policy = policies.get(place) if (place := place_of(claim)) else None
            if policy is None or policy.when_deleted is Retention.DELETE:
                yield Delete(kinds.VOLUME_CLAIM, claim.metadata, if_unchanged=True)


def _deletes_claims(pcs: PodCliqueSet) -> bool:
    policies = (c.spec.persistent_volume_claim_retention_policy for c in pcs.spec.template.cliques)
    return any(policy.when_deleted is Retention.DELETE for policy in filter(None, policies))


def _key_if_concerned(pcs: PodCliqueSet) -> Key | None:
    is_concerned = labels.CLAIMS_FINALIZER in pcs.metadata.finalizers or _deletes_claims(pcs)
    return key_of(pcs) if is_concerned else None


def _may_change_finalizer(old: PodCliqueSet, new: PodCliqueSet) -> bool:
    return edited(old, new) or old.metadata.finalizers != new.metadata.finalizers


def _goes_with(claim: VolumeClaim) -> str | None:
    """The UID of the set that a claim is to be deleted with."""
    return claim.metadata.annotations.get(labels.DELETE_WITH_SET) if is_managed(claim) else None


def _set_if_going(claim: VolumeClaim) -> Key | None:
    return set_key_of(claim) if _goes_with(claim) else None
