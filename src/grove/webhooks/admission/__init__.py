"""The admission handlers: defaulting, validation and the authorizer."""

from collections.abc import Mapping
from typing import Protocol

from grove.api.meta import ObjectMeta
from grove.api.podcliqueset import PodCliqueSet, SetTemplate
from grove.plan.model.accepted import AcceptedTemplate
from grove.plan.model.environment import Environment
from grove.plan.model.view import View


class ClusterState(Protocol):
    """The reconcilers' cached state. Admission reads the same, so the two cannot disagree."""

    @property
    def view(self) -> View: ...
    def accepted(self, metadata: ObjectMeta) -> AcceptedTemplate | None: ...
    def environment(self) -> Environment: ...
    def environment_of(self, pcs: PodCliqueSet) -> Environment: ...
    def sets_bound_to(self, binding: str) -> Mapping[str, SetTemplate]: ...
    async def look_for_binding(self, name: str) -> None: ...
