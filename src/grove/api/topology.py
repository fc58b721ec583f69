"""ClusterTopologyBinding, and the constraints that refer to its levels."""

from typing import Annotated

from pydantic import ConfigDict

from grove.api.base import Generation, Items, Model, schema
from grove.api.meta import ObjectMeta, Status

DEFAULT_BINDING = "grove-topology"

_LABEL_PART = "([A-Za-z0-9][-A-Za-z0-9_.]*)?[A-Za-z0-9]"

DOMAIN_PATTERN, KEY_PATTERN = "^[a-z][a-z0-9-]*$", f"^({_LABEL_PART}/)?{_LABEL_PART}$"

Domain = Annotated[str, schema(minLength=1, maxLength=63, pattern=DOMAIN_PATTERN)]
NodeLabelKey = Annotated[str, schema(minLength=1, maxLength=63, pattern=KEY_PATTERN)]


class Pack(Model):
    """The topology domain to pack each instance into."""

    model_config = ConfigDict(
        json_schema_extra={
            "x-kubernetes-validations": [
                {
                    "rule": "has(self.required) || has(self.preferred)",
                    "message": "set required, preferred or both",
                    "reason": "FieldValueRequired",
                }
            ]
        }
    )

    required: Domain | None = None
    """All pods must share one domain of this level, such as `rack`."""
    preferred: Domain | None = None
    """The pods should share one domain of this level if there is room."""


class TopologyConstraint(Model):
    """Keeps the pods of each instance close together. Instances are placed independently."""

    model_config = ConfigDict(
        json_schema_extra={
            "x-kubernetes-validations": [
                {
                    "rule": "has(self.pack) || has(self.packDomain)",
                    "message": "say where to pack the pods, with pack.required or pack.preferred",
                    "reason": "FieldValueRequired",
                    "fieldPath": ".pack",
                },
                {
                    "rule": "!(has(self.packDomain) && has(self.pack) && has(self.pack.required))",
                    "message": "packDomain is the old name of this field; remove packDomain",
                    "fieldPath": ".pack.required",
                },
            ]
        }
    )

    topology_name: str | None = None
    """The ClusterTopologyBinding that defines the levels. Defaults to that of the enclosing
    scaling group or set, and then to `grove-topology`."""
    pack: Pack | None = None
    pack_domain: Domain | None = None
    """Deprecated: the old name of `pack.required`."""

    @property
    def domains(self) -> Pack:
        """The constraint's domains, from `pack` or from `packDomain`."""
        pack = self.pack or Pack()
        return Pack(required=pack.required or self.pack_domain, preferred=pack.preferred)


class TopologyLevel(Model):
    """One level of the cluster's topology."""

    domain: Domain
    """The name by which constraints refer to the level, such as `zone`, `rack` or `host`."""
    key: NodeLabelKey
    """The node label whose value tells the domains of this level apart."""


class SchedulerTopologyBinding(Model):
    """A scheduler's topology object that someone else manages."""

    scheduler_name: str
    """The scheduler profile."""
    topology_reference: str
    """The name of the scheduler's topology object."""


class BindingSpec(Model):
    """The levels of a topology."""

    levels: Annotated[list[TopologyLevel], schema(minItems=1)]
    """The levels, broadest first."""
    scheduler_topology_bindings: Items[SchedulerTopologyBinding] = []
    """Schedulers whose topology object Grove must compare with these levels, not write."""

    @property
    def keys(self) -> list[str]:
        return [level.key for level in self.levels]

    @property
    def references(self) -> dict[str, str]:
        """By scheduler, the topology objects that someone else manages."""
        return {e.scheduler_name: e.topology_reference for e in self.scheduler_topology_bindings}

    def key_of(self, domain: str | None) -> str | None:
        return next((level.key for level in self.levels if level.domain == domain), None)


class SchedulerTopologyStatus(SchedulerTopologyBinding):
    """How one scheduler's topology object compares with the binding."""

    in_sync: bool
    """Whether it has the binding's node labels, in order."""
    message: str | None = None
    """What differs."""
    scheduler_backend_topology_observed_generation: Generation | None = None
    """The generation of the object that was compared."""


class BindingStatus(Status):
    """Whether the schedulers agree with the binding."""

    observed_generation: Generation | None = None
    """The newest `metadata.generation` that the operator has acted on."""
    domains: str | None = None
    """The domains of all levels as `kubectl get` shows them, such as `zone,rack,host`."""
    scheduler_topology_statuses: Items[SchedulerTopologyStatus] = []
    """One entry for each topology-aware scheduler."""


class ClusterTopologyBinding(Model):
    """A ClusterTopologyBinding names the levels of the cluster's network, such as zone and rack,
    and binds each to a node label. Topology constraints of PodCliqueSets use these names."""

    metadata: ObjectMeta
    spec: BindingSpec
    status: BindingStatus = BindingStatus()
