"""What decisions need to know beyond the objects that they are about."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from grove.api.config import Startup, TopologyAwareScheduling
from grove.api.topology import DEFAULT_BINDING, BindingSpec
from grove.plan.model.backend import Backend, TopologyFormat
from grove.plan.model.cluster_info import ClusterInfo
from grove.plan.model.feature import Feature


@dataclass(frozen=True)
class Schedulers:
    backends: Mapping[str, Backend]
    """All, so that a set goes on running when its scheduler is taken out of the profiles."""
    enabled: Sequence[str]
    """Those in the profiles, which new sets may use."""
    default: str
    allow_disjoint: bool = False

    @property
    def topology_formats(self) -> dict[str, TopologyFormat]:
        """Of the schedulers that have a topology object, in the order of their names."""
        formats = ((name, self.backends[name].topology_format) for name in sorted(self.backends))
        return {name: format_ for name, format_ in formats if format_}


@dataclass(frozen=True)
class Environment:
    schedulers: Schedulers
    cluster_domain: str
    cluster_info: ClusterInfo = field(default_factory=ClusterInfo)
    startup: Startup = field(default_factory=Startup)
    topology: TopologyAwareScheduling = field(default_factory=TopologyAwareScheduling)
    features: Sequence[Feature] = ()

    @property
    def bindings(self) -> Mapping[str, BindingSpec]:
        """Those in effect. One that the configuration describes counts before it is created."""
        if implied := self.topology.implied_binding:
            return {DEFAULT_BINDING: implied, **self.cluster_info.bindings}
        return self.cluster_info.bindings if self.topology.enabled else {}
