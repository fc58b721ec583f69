"""ResourceClaims that many pods share: one for a set, a group or a clique, or for each replica."""

from collections.abc import Iterator

from grove.api import kinds, labels, names
from grove.api.base import Manifest
from grove.api.capacity import PodClaim
from grove.api.kinds import Kind
from grove.api.sharing import ChildFilter, GroupSharing, SetSharing, Sharing
from grove.features.pod_claims import with_claims
from grove.features.sharing import rules
from grove.plan import paths
from grove.plan.feature import Action, Companion, Feature, Source, Submission
from grove.plan.intent import Intent
from grove.plan.problems import Problem
from grove.plan.sites import Site
from grove.plan.validation.naming import is_label

_LEVELS = {kinds.SET: "PCS", kinds.GROUP: "PCSG", kinds.CLIQUE: "PCLQ"}


class ClaimSharing(Feature):
    kind = kinds.CLAIM

    def is_used_by(self, intent: Intent) -> bool:
        return any(level.resource_sharing for _, level in paths.levels(intent.template))

    def validate(self, submission: Submission) -> Iterator[Problem]:
        return rules.check(submission)

    def sources(self, intent: Intent) -> Iterator[tuple[str, Source]]:
        for path, level in paths.levels(intent.template):
            for position, entry in enumerate(level.resource_sharing):
                if isinstance(source := _template(intent, entry), Source):
                    yield f"{path}.resourceSharing[{position}]", source

    def companions(self, site: Site) -> Iterator[Companion]:
        for name, entry in _claims_at(site):
            own = site.labels | {labels.COMPONENT: "resource-claim"}
            yield Companion(name, own, _template(site.intent, entry))

    def needs(self, pod: Site, pod_spec: Manifest) -> list[str]:
        claims = (claim for site in pod.and_enclosing() for claim in _claims_at(site))
        return [name for name, entry in claims if _reaches(entry, pod)]

    def pod_spec(self, site: Site, pod_spec: Manifest) -> Manifest:
        claims = [
            {
                "name": name if is_label(name) else names.hashed(name, name),
                "resourceClaimName": name,
            }
            for name in self.needs(site, pod_spec)
        ]
        return with_claims(pod_spec, claims)

    def reference(self, claim: PodClaim) -> str:
        return claim.resource_claim_name

    def failure_code(self, site_kind: Kind, action: Action) -> str:
        return f"ERR_SYNC_{_LEVELS[site_kind]}_RESOURCE_CLAIM"


def _claims_at(site: Site) -> Iterator[tuple[str, Sharing]]:
    scope, infix = ("AllReplicas", "all") if site.index is None else ("PerReplica", site.index)
    entries = (entry for entry in site.level.resource_sharing if entry.scope == scope)
    return ((f"{site.name}-{infix}-{entry.name}", entry) for entry in entries)


def _template(intent: Intent, entry: Sharing) -> Manifest | Source:
    for inline in () if entry.namespace else intent.template.resource_claim_templates:
        if inline.name == entry.name:
            return inline.template_spec
    return Source(kinds.CLAIM_TEMPLATE, entry.namespace or intent.metadata.namespace, entry.name)


def _reaches(entry: Sharing, pod: Site) -> bool:
    """Each list of a filter is matched against its own kind."""
    only = entry.filter if isinstance(entry, SetSharing | GroupSharing) else None
    if only is None or (pod.clique and pod.clique.name in only.child_clique_names):
        return True
    groups = only.child_scaling_group_names if isinstance(only, ChildFilter) else ()
    return pod.group is not None and pod.group.name in groups
