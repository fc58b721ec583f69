"""Gives a shared ResourceClaim the labels that its pods' schedulers need, such as KAI's queue."""

from collections.abc import Sequence

from grove.api import kinds
from grove.api.core import Pod
from grove.plan.core.keys import labelled_pod_gang
from grove.plan.model.accepted import AcceptedTemplate
from grove.plan.model.cluster_view import ClusterView
from grove.plan.model.feature import PodResource
from grove.runtime.objects import Key


def labelled(
    claim: PodResource, users: Sequence[Pod], accepted: AcceptedTemplate, view: ClusterView
) -> PodResource:
    """A gang may be in another queue than its set names, so the labels follow the refused pods.

    While no pod is refused, a label that the claim has keeps its value.
    """
    live = view.stores[kinds.CLAIM].get(Key(accepted.metadata.namespace, claim.name))
    refused = {labelled_pod_gang(pod) for pod in users if pod.live and pod.unschedulable}
    backends, added = view.given_environment.schedulers.backends, dict[str, str]()
    for scheduler, subset in accepted.by_scheduler.items():
        if backend := backends.get(scheduler):
            made = [o for gang in refused for k in backend.writes for o in view.made_for(gang, k)]
            kept = live.metadata.labels if live and not made else {}
            added |= {k: kept.get(k, v) for k, v in backend.claim_labels(subset, made).items()}
    return claim._replace(labels={**added, **claim.labels})
