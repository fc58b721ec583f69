"""Reads the claims of a clique's new pods, for the features whose edits depend on the devices."""

from collections.abc import Iterable, Iterator
from dataclasses import replace

from grove.api import kinds
from grove.api.base import Manifest, entries_of, part_of
from grove.api.meta import ObjectMeta
from grove.api.podclique import PodClique
from grove.plan.core.conditions import Failure
from grove.plan.core.writes import Create, Write
from grove.plan.model.feature import Feature, Scope, Source
from grove.plan.model.location import scope_of
from grove.plan.model.resolved import ResolvedSet
from grove.plan.model.view import View
from grove.plan.reconcile.effects import GetTemplate, Outcome, Steps
from grove.runtime.objects import Key


class ClaimReader:
    """Serves one reconcile of a clique."""

    def __init__(self, view: View, resolved: ResolvedSet, outcome: Outcome) -> None:
        self._view, self._resolved, self._outcome = view, resolved, outcome
        self._fetched: dict[Source, Manifest | Failure] = {}

    def completed(self, clique: PodClique, writes: Iterable[Write]) -> Steps[Iterable[Write]]:
        """The writes with the features' edits. They end before the first pod that must wait."""
        features = self._resolved.features
        scope = scope_of(self._resolved, clique) if features else None
        if scope is None or scope.clique is None:
            return writes
        # A pod may be built from an earlier template than its clique has.
        earlier = (c for t in scope.earlier for c in t.cliques if c.name == scope.clique.name)
        for pod_spec in (clique.spec.pod_spec, *(c.spec.pod_spec for c in earlier)):
            is_read = any(feature.reads_claims(scope, pod_spec) for feature in features)
            for _, source in self._sources(pod_spec) if is_read else ():
                self._fetched[source] = yield GetTemplate(source)
        return self._edited(scope, writes)

    def _edited(self, scope: Scope, writes: Iterable[Write]) -> Iterator[Write]:
        for write in writes:
            if not isinstance(write, Create):
                yield write
                continue
            spec: Manifest | None = write.manifest["spec"]
            for feature in self._resolved.features:
                if spec is not None and feature.reads_claims(scope, spec):
                    spec = self._edited_by(feature, scope, spec)
            if spec is None:
                return
            yield replace(write, manifest=write.manifest | {"spec": spec})

    def _edited_by(self, feature: Feature, scope: Scope, pod_spec: Manifest) -> Manifest | None:
        specs, cluster_info = {}, self._view.environment.cluster_info
        for name, source in self._sources(pod_spec):
            watched = self._view.stores[kinds.CLAIM].get(Key(source.namespace, source.name))
            found = self._fetched.get(source, watched.spec if watched else {})
            if not isinstance(found, Failure):
                specs[name] = found if source.kind == kinds.CLAIM else part_of(found, "spec")
            elif not cluster_info.offline:  # Without that object, the pod could not start anyway.
                failure = found._replace(code=feature.failure_code(kinds.CLIQUE, "SYNC"))
                self._outcome.add_failure(source.namespace, failure, refused=False)
                return None

        def find(name: str) -> ObjectMeta | None:
            owner = self._resolved.metadata
            if not cluster_info.has_resource(feature.kind, owner.namespace, name, [owner.uid]):
                return None
            stored = self._view.stores[feature.kind].get(Key(owner.namespace, name))
            uid = "unknown" if cluster_info.offline else ""
            return stored.metadata if stored else ObjectMeta(name, owner.namespace, uid=uid)

        return feature.with_claims_read(scope, pod_spec, specs, find)

    def _sources(self, pod_spec: Manifest) -> Iterator[tuple[str, Source]]:
        """Yields the name of each claim in the pod, and the object that it refers to."""
        namespace = self._resolved.metadata.namespace
        for claim in entries_of(pod_spec, "resourceClaims"):
            if name := claim.get("resourceClaimName"):
                yield str(claim.get("name")), Source(kinds.CLAIM, namespace, str(name))
            elif name := claim.get("resourceClaimTemplateName"):
                yield str(claim.get("name")), Source(kinds.CLAIM_TEMPLATE, namespace, str(name))
