"""The operator's configuration, backends and features, and the cluster's state, as one value."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from grove.api.config import Disruption, Startup, TopologyAwareScheduling
from grove.api.topology import DEFAULT_BINDING, BindingSpec
from grove.plan.model.backend import Backend, TopologyFormat
from grove.plan.model.cluster_info import ClusterInfo
from grove.plan.model.feature import Feature


@dataclass(frozen=True)
class Schedulers:
    backends: Mapping[str, Backend]
    """Every backend, so that a set keeps running when its scheduler's profile is removed."""
    enabled: Sequence[str]
    """The schedulers that have a profile. New sets may use only these."""
    default: str
    allow_disjoint: bool = False
    in_use: Mapping[str, str] = field(default_factory=dict)
    """For a set that is being taken over, the schedulers that have bound its cliques' pods."""

    @property
    def topology_formats(self) -> dict[str, TopologyFormat]:
        """The formats of the schedulers that have a topology object, sorted by scheduler."""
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
    disruption: Disruption = field(default_factory=Disruption)

    @property
    def bindings(self) -> Mapping[str, BindingSpec]:
        """The bindings in effect. One that the configuration implies counts before it exists."""
        if implied := self.topology.implied_binding:
            return {DEFAULT_BINDING: implied, **self.cluster_info.bindings}
        return self.cluster_info.bindings if self.topology.enabled else {}
