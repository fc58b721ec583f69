"""Whether a set's topology constraints are in effect."""

from collections.abc import Iterator

from grove.api.podcliqueset import SetTemplate
from grove.plan.environment import Environment
from grove.plan.status.conditions import LEVELS_UNAVAILABLE, Finding
from grove.plan.topology.constraints import binding_of, lost_domains, named_binding

_ANYWHERE = "so new pods may land anywhere"


def levels_finding(template: SetTemplate, environment: Environment) -> Iterator[Finding]:
    name = binding_of(template)
    binding = environment.bindings.get(name or "")
    if not environment.topology.enabled:
        if name:
            message = f"topologyAwareScheduling is off in the operator's configuration, {_ANYWHERE}"
            yield Finding(LEVELS_UNAVAILABLE, None, "TopologyAwareSchedulingDisabled", message)
    elif name and binding is None:
        message = f"there is no ClusterTopologyBinding {name}, {_ANYWHERE}"
        reason = "ClusterTopologyNotFound" if named_binding(template) else "TopologyNameMissing"
        yield Finding(LEVELS_UNAVAILABLE, None, reason, message)
    elif binding and (lost := lost_domains(template, binding)):
        message = f"binding {name} has no level {', '.join(lost)}, so new pods are not packed by it"
        yield Finding(LEVELS_UNAVAILABLE, True, "ClusterTopologyLevelsUnavailable", message)
    else:
        message = "every level that the set names exists"
        yield Finding(LEVELS_UNAVAILABLE, False, "AllClusterTopologyLevelsAvailable", message)
