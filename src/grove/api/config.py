"""OperatorConfiguration: the file given to `grove operator --config`."""

import re
from datetime import timedelta
from functools import cached_property
from typing import Annotated, Any, ClassVar, Final, Literal, Self

from pydantic import BeforeValidator, ConfigDict, Field, field_validator, model_validator

from grove.api.base import Manifest, Model
from grove.api.disruption import DisruptionBudget
from grove.api.scalars import parse_duration, why_no_share
from grove.api.topology import DOMAIN_PATTERN, KEY_PATTERN, BindingSpec, TopologyLevel

SchedulerName = Literal["default-scheduler", "kai-scheduler", "volcano", "lpx-scheduler", "kueue"]
DEFAULT_SCHEDULER: Final = "default-scheduler"
KUBE_SCHEDULER_PROFILES: Final = (DEFAULT_SCHEDULER, "kueue")
"""The profiles whose pods kube-scheduler binds."""
LEASE_NAME = "grove-operator-leader-election"
_LABEL_VALUE = "^([A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?)?$"
_CUSTOMARY_DOMAINS = ("region", "zone", "datacenter", "block", "rack", "host", "numa")


def _duration(value: object) -> timedelta:
    return value if isinstance(value, timedelta) else parse_duration(str(value))


Duration = Annotated[timedelta, BeforeValidator(_duration)]
Port = Annotated[int, Field(ge=1, le=65535)]


class Section(Model):
    # Unknown keys are kept so that they can be warned about: files written for other releases
    # have some, and must keep working.
    model_config = ConfigDict(extra="allow", validate_by_name=False)

    zero_means_default: ClassVar[bool] = True

    @model_validator(mode="before")
    @classmethod
    def _drop_blanks(cls, data: Any) -> Any:
        if not isinstance(data, dict):
            return data
        blanks = (None, "", 0, "0s") if cls.zero_means_default else (None, "")
        return {str(key): value for key, value in data.items() if value not in blanks}

    def unknown_keys(self) -> list[str]:
        """Yield the dotted paths of keys, here or below, that mean nothing to Grove."""
        keys = list(self.model_extra or ())
        for name, info in type(self).model_fields.items():
            value = getattr(self, name)
            for section in value if isinstance(value, list) else [value]:
                if isinstance(section, Section):
                    keys += [f"{info.alias}.{key}" for key in section.unknown_keys()]
        return keys


class ClientConnection(Section):
    """Limits on requests to the API server."""

    qps: float = 0
    """Requests per second for each kind. By default the only limit is 8 writes in flight."""
    burst: Annotated[int, Field(ge=0)] = 120
    """Requests that may exceed `qps` at once."""
    content_type: str = ""
    """Ignored: Grove speaks JSON."""
    accept_content_types: str = ""
    """Ignored: Grove speaks JSON."""


class LeaderElection(Section):
    """The Lease by which operator processes exclude each other."""

    enabled: bool = False
    """Grove takes the Lease either way. The chart runs several replicas only if this is on."""
    lease_duration: Duration = timedelta(seconds=15)
    """How long a standby waits after the leader's last renewal."""
    renew_deadline: Duration = timedelta(seconds=10)
    """How long the leader tries to renew before it exits."""
    retry_period: Duration = timedelta(seconds=2)
    """How often the leader renews. A standby looks twice as often."""
    resource_lock: str = "leases"
    """Ignored: the lock is always a Lease."""
    resource_name: str = LEASE_NAME
    """A Lease of another name is taken as well as the default one, so that operators exclude each
    other across a change of this setting."""
    resource_namespace: str = ""
    """The Lease's namespace. By default the operator's. Outside a cluster, Grove then takes it in
    `default`, and in every namespace that has one."""

    @property
    def timing_flaw(self) -> str | None:
        if min(self.lease_duration, self.renew_deadline, self.retry_period) <= timedelta(0):
            return "leaseDuration, renewDeadline and retryPeriod must be positive"
        if self.lease_duration <= self.renew_deadline:
            return "leaseDuration must be longer than renewDeadline"
        if self.renew_deadline <= self.retry_period * 1.2:
            return "renewDeadline must be longer than 1.2 times retryPeriod"
        return None

    @model_validator(mode="after")
    def _check_timing(self) -> Self:
        """Check the durations, unless the election is off: Go Grove then accepts any."""
        if self.enabled and self.timing_flaw:
            raise ValueError(self.timing_flaw)
        return self


class WebhookServer(Section):
    bind_address: str = ""
    """By default all interfaces, or only loopback if `--webhook-url` names that."""
    port: Port = 2750
    """The port of `--webhook-url` takes its place."""
    server_cert_dir: str = "/etc/grove-operator/webhook-certs"
    """In `manual` mode, the folder of `tls.crt` and `tls.key`. A renewed pair is picked up."""
    secret_name: str = "grove-webhook-server-cert"
    """In `auto` mode, the Secret in which the replicas keep their certificates."""
    cert_provision_mode: Literal["auto", "manual"] = "auto"
    """With `auto`, Grove makes and renews the certificate, and writes each `caBundle`. With
    `manual`, both are yours."""
    service_name: str = "grove-operator"
    """In `auto` mode, the Service that the certificate is for."""
    service_namespace: str = ""
    """The operator's namespace, with that Service and the Secret. By default the pod's. If there
    is none, `auto` serves admission only under `--webhook-url`."""


class ProbeServer(Section):
    bind_address: str = ""
    """By default all interfaces in a cluster, and loopback outside."""
    port: Port = 2751
    """For `/healthz` and `/readyz`."""


class MetricsServer(ProbeServer):
    port: Port = 2752
    """For `/metrics`."""


class Servers(Section):
    webhooks: WebhookServer = WebhookServer()
    health_probes: ProbeServer = ProbeServer()
    metrics: MetricsServer = MetricsServer()

    def bound_to(self, address: str) -> Self:
        moved = {
            name: getattr(self, name).model_copy(update={"bind_address": address})
            for name in type(self).model_fields
        }
        return self.model_copy(update=moved)


class Debugging(Section):
    zero_means_default = False

    enable_profiling: bool = False
    """Ignored: these are Go's profiles."""
    pprof_bind_host: str = "127.0.0.1"
    """Ignored."""
    pprof_bind_port: Annotated[int, Field(ge=0, le=65535)] = 2753
    """Ignored."""


class Workers(Section):
    zero_means_default = False

    concurrent_syncs: Annotated[int, Field(gt=0)] = 10
    """How many objects of the kind are reconciled at once. One more worker only repairs."""


class FewerWorkers(Workers):
    concurrent_syncs: Annotated[int, Field(gt=0)] = 5
    """How many objects of the kind are reconciled at once. One more worker only repairs."""


class Controllers(Section):
    pod_clique_set: Workers = Workers()
    pod_clique: Workers = Workers()
    pod_clique_scaling_group: FewerWorkers = FewerWorkers()
    pod_gang: FewerWorkers = FewerWorkers()


class Authorizer(Section):
    enabled: bool = False
    """Lets only the operator change what it generates. It needs the webhooks."""
    exempt_service_account_user_names: list[str] = []
    """Users who may too, such as `system:serviceaccount:NAMESPACE:NAME`."""


class LevelConfig(Section):
    domain: Annotated[str, Field(max_length=63, pattern=DOMAIN_PATTERN)]
    """The name of the level, such as `rack`."""
    key: Annotated[str, Field(max_length=63, pattern=KEY_PATTERN)]
    """Its node label."""


class TopologyAwareScheduling(Section):
    enabled: bool = False
    """Lets sets have topology constraints. Turned off again, those of stored sets lapse."""
    levels: list[LevelConfig] = []
    """Creates the binding `grove-topology` with these levels, whenever it does not exist. If all
    have customary names (region, zone, datacenter, block, rack, host, numa), they are put in that
    order. Otherwise list the broadest first."""

    @model_validator(mode="after")
    def _check_levels(self) -> Self:
        domains = [level.domain for level in self.levels]
        for values in (domains, [level.key for level in self.levels]):
            if twice := next((value for value in values if values.count(value) > 1), None):
                raise ValueError(f"{twice!r} is in two levels; remove one")
        return self

    @cached_property
    def implied_binding(self) -> BindingSpec | None:
        levels = [TopologyLevel(domain=level.domain, key=level.key) for level in self.levels]
        if all(level.domain in _CUSTOMARY_DOMAINS for level in levels):
            levels.sort(key=lambda level: _CUSTOMARY_DOMAINS.index(level.domain))
        return BindingSpec(levels=levels) if self.enabled and levels else None


class Network(Section):
    auto_mnnvl_enabled: Annotated[bool, Field(alias="autoMNNVLEnabled")] = False
    """Lets sets ask for multi-node NVLink. It needs NVIDIA's DRA driver. Turned off again, sets
    keep the ComputeDomains that they have and get no new ones."""
    cluster_domain: str = "cluster.local"
    """The cluster's DNS suffix, used in GROVE_HEADLESS_SERVICE."""


class Startup(Section):
    image: str = "busybox:1.37"
    """The image of the init container that holds a pod back until its parents are ready. It
    needs `sh`, `grep` and `sleep`."""
    non_root_image: bool = False
    """Says that the image has a numeric user other than root, so that the container needs no
    `runAsUser`. The chart sets it for the operator's image."""
    resources: Manifest = {}
    """The container's. By default it has requests and limits of 100m and 32Mi, or the nearest that
    the namespace's LimitRanges allow."""
    security_context: Manifest = {}
    """Merged over the one that Grove derives from the pod. A null removes a field."""


class SchedulerProfile(Section):
    name: SchedulerName
    """Also the `schedulerName` by which a clique chooses the profile."""
    config: Manifest = {}
    """Settings of that scheduler's backend."""


class Scheduler(Section):
    profiles: list[SchedulerProfile] = []
    """The schedulers that sets may use. `default-scheduler` is always among them."""
    default_profile_name: str = DEFAULT_SCHEDULER
    """The profile of cliques that name no scheduler. A set keeps the one it started with."""
    allow_disjoint_schedulers: bool = False
    """Lets the cliques of one set use different schedulers. No gang is then placed atomically.
    Turning it off again stops only new sets."""

    @property
    def enabled_profiles(self) -> list[SchedulerProfile]:
        if any(profile.name == DEFAULT_SCHEDULER for profile in self.profiles):
            return self.profiles
        return [*self.profiles, SchedulerProfile(name=DEFAULT_SCHEDULER)]

    @model_validator(mode="after")
    def _check_names(self) -> Self:
        names = [profile.name for profile in self.enabled_profiles]
        for name in names:
            if names.count(name) > 1:
                raise ValueError(f"profile {name!r} is listed twice; remove one")
        if self.default_profile_name not in names:
            raise ValueError(
                f"defaultProfileName {self.default_profile_name!r} is not in profiles; "
                f"add it there, or choose one of: {', '.join(names)}"
            )
        return self


class NodeSignal(Section):
    taint: str = ""
    """The key of a taint, with any effect."""
    label: str = ""
    """Or the key of a label."""
    values: list[Annotated[str, Field(pattern=_LABEL_VALUE)]] = []
    """The values of the taint or label that count. By default all do."""

    @model_validator(mode="after")
    def _check_key(self) -> Self:
        if bool(self.taint) == bool(self.label):
            raise ValueError("give either a taint or a label")
        if not re.fullmatch(KEY_PATTERN, key := self.taint or self.label):
            raise ValueError(
                f"{key!r} is not a key; give the key alone, and its values in `values`"
            )
        return self


_DRIVER_UPGRADE = ("upgrade", "cordon", "wait-for-jobs", "pod-deletion", "drain")


class Disruption(Section):
    default_budget: DisruptionBudget | None = None
    """The `disruptionBudget` of each group and standalone clique that has none, such as
    `{maxUnavailable: 1}`."""
    node_signals: list[NodeSignal] = [
        NodeSignal(taint="karpenter.sh/disrupted"),
        NodeSignal(taint="DeletionCandidateOfClusterAutoscaler"),
        NodeSignal(taint="ToBeDeletedByClusterAutoscaler"),
        NodeSignal(taint="cloud.google.com/impending-node-termination"),
        NodeSignal(
            label="nvidia.com/gpu-driver-upgrade-state",
            values=[f"{state}-required" for state in _DRIVER_UPGRADE],
        ),
        NodeSignal(
            label="dgxc.nvidia.com/nvsentinel-state",
            values=["quarantined", "draining", "drain-failed"],
        ),
    ]
    """Units with a budget move off a node that has one of these. A list replaces the default
    one, which docs/maintenance.md shows, and `[]` turns such moves off."""

    @field_validator("default_budget", mode="before")
    @classmethod
    def _check_budget(cls, budget: Any) -> Any:
        """Pydantic would read `true` as 1."""
        most = budget.get("maxUnavailable", 0) if isinstance(budget, dict) else 0
        if type(most) not in (int, str):
            raise ValueError("maxUnavailable: must be a whole number, or a percentage such as 25%")
        if flaw := why_no_share(most):
            raise ValueError(f"maxUnavailable: {flaw}")
        return budget


class OperatorConfiguration(Section):
    """Read once, at start. An empty or zero value selects the default."""

    api_version: Literal[
        "operator.config.grove.io/v1alpha1", "operator.config.grove.io/v1beta1"
    ] = "operator.config.grove.io/v1alpha1"
    kind: Literal["OperatorConfiguration"] = "OperatorConfiguration"
    runtime_client_connection: ClientConnection = ClientConnection()
    leader_election: LeaderElection = LeaderElection()
    server: Servers = Servers()
    debugging: Debugging = Debugging()
    controllers: Controllers = Controllers()
    log_level: Literal["debug", "info", "error"] = "info"
    log_format: Literal["json", "text"] = "json"
    authorizer: Authorizer = Authorizer()
    topology_aware_scheduling: TopologyAwareScheduling = TopologyAwareScheduling()
    network: Network = Network()
    scheduler: Scheduler = Scheduler()
    startup: Startup = Startup()
    disruption: Disruption = Disruption()
