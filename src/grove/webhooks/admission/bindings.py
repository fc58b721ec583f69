"""Validates ClusterTopologyBindings, and warns when one that sets use changes or is deleted."""

from pydantic import ValidationError

from grove.api import kinds
from grove.api.base import Manifest
from grove.api.config_file import describe_errors
from grove.api.topology import BindingSpec
from grove.plan.validation import bounded
from grove.plan.validation.topology import check_binding, consequences
from grove.webhooks.admission import ClusterState
from grove.webhooks.protocol import AdmissionRequest, AdmissionResponse, MalformedRequest, invalid


class BindingAdmission:
    def __init__(self, cluster: ClusterState) -> None:
        self._cluster = cluster

    async def validate(self, request: AdmissionRequest) -> AdmissionResponse:
        request.expect(kinds.BINDING)
        new, old = _spec(request.object), _spec(request.old_object)
        if new == old:
            return AdmissionResponse()
        environment = self._cluster.environment()
        problems = list(bounded(check_binding(new, environment.schedulers))) if new else []
        warnings = [str(problem) for problem in problems if not problem.fatal]
        if errors := [problem for problem in problems if problem.fatal]:
            return invalid(request, request.name[:253], errors, warnings)
        if old and environment.topology.enabled:
            warnings += consequences(old, new, self._cluster.sets_bound_to(_name(request)))
        return AdmissionResponse(warnings=warnings)


def _name(request: AdmissionRequest) -> str:
    """Returns the binding's name, which the request itself lacks in a `deletecollection`."""
    metadata = (request.old_object or {}).get("metadata")
    return str(metadata.get("name")) if isinstance(metadata, dict) else request.name


def _spec(obj: Manifest | None) -> BindingSpec | None:
    try:
        return None if obj is None else BindingSpec.model_validate(obj.get("spec"), by_name=False)
    except ValidationError as error:
        causes = describe_errors(error)[:1000]
        raise MalformedRequest(
            f"the object is not a {kinds.BINDING.kind}: spec: {causes}"
        ) from None
