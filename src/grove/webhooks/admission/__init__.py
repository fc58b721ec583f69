"""The admission handlers: defaulting, validation, evictions and the authorizer."""

from collections.abc import Mapping
from typing import Protocol

from grove.api.meta import ObjectMeta
from grove.api.podclique import PodClique
from grove.api.podcliqueset import PodCliqueSet, SetTemplate
from grove.plan.model.accepted import AcceptedTemplate
from grove.plan.model.environment import Environment
from grove.plan.model.view import View
from grove.plan.reconcile.evictions import Verdict
from grove.runtime.objects import Key


class ClusterState(Protocol):
    """The reconcilers' cached state. Admission reads the same, so the two cannot disagree."""

    @property
    def view(self) -> View: ...
    def accepted(self, metadata: ObjectMeta) -> AcceptedTemplate | None: ...
    def environment(self) -> Environment: ...
    def environment_of(self, pcs: PodCliqueSet) -> Environment: ...
    def sets_bound_to(self, binding: str) -> Mapping[str, SetTemplate]: ...
    async def look_for_binding(self, name: str) -> None: ...


class Budgets(Protocol):
    """Decides about evictions by the disruption budgets, and records them in the cluster."""

    def protects(self, clique: PodClique) -> bool: ...
    def component_of(self, pod: Key) -> Key | None: ...
    async def keep_prepared(self) -> None: ...
    async def admit(self, pod: Key, *, dry_run: bool) -> Verdict: ...
