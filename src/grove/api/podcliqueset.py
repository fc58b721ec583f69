"""The PodCliqueSet, and the ControllerRevisions in which Grove stores its accepted templates."""

from enum import StrEnum
from typing import Annotated, Any, Literal

from pydantic import Field, model_validator

from grove.api import labels
from grove.api.autoscaling import AutoScaling
from grove.api.base import Count, CountOrPercent, Generation, Items, Model, Strings, schema
from grove.api.config import DEFAULT_SCHEDULER
from grove.api.disruption import DisruptionBudget
from grove.api.meta import ObjectMeta, Status, UpdateTimes, WorkloadStatus
from grove.api.podclique import PodCliqueSpec
from grove.api.scalinggroup import ScalingGroupSpec
from grove.api.sharing import ClaimTemplate, GroupSharing, SetSharing, Sharing
from grove.api.topology import TopologyConstraint

# In an atomic list, the defaults within it would be a conflict for every server-side apply.
_BY_NAME = schema(x_kubernetes_list_type="map", x_kubernetes_list_map_keys=["name"])


class StartupType(StrEnum):
    ANY_ORDER = "CliqueStartupTypeAnyOrder"
    IN_ORDER = "CliqueStartupTypeInOrder"
    EXPLICIT = "CliqueStartupTypeExplicit"


class UpdateType(StrEnum):
    ROLLING_RECREATE = "RollingRecreate"
    ON_DELETE = "OnDelete"
    COHERENT = "Coherent"


class UpdateScope(StrEnum):
    CHANGED_COMPONENTS = "ChangedComponents"
    ALL_COMPONENTS = "AllComponents"


class RecoveryPolicy(StrEnum):
    AFTER_DELAY = "RecreateAfterDelay"
    ON_POD_FAILURE = "RecreateOnPodFailure"
    ON_POD_RESTART = "RecreateOnPodRestart"


class RollingUpdate(Model):
    """The pace of updates, in pods for a clique and in replicas for a scaling group."""

    max_unavailable: CountOrPercent | None = None
    """How many may be unavailable at once: a number, or a percentage such as `25%`, which rounds
    down. It may be 0 with `maxSurge`. Defaults to 1, or under Coherent to `minAvailable`."""
    max_surge: CountOrPercent | None = None
    """How many may run beyond `replicas` during an update: a number, or a percentage, which rounds
    up. Each extra one takes the place of an old one once it is available. Defaults to 0."""
    partition: Count | None = None
    """This many stay on the old template in each set replica, so that the others are a canary."""
    progress_deadline: str | None = None
    """How long an update may go without progress before it is reported as stalled, such as
    `30m`. By default there is no deadline."""
    min_ready_seconds: Count | None = None
    """How long a new pod or replica must have been ready for the update to count on it."""


class CliqueTemplate(Model):
    """One role in the workload, such as frontend, prefill leader or decode worker."""

    name: str
    """A DNS label, unique in the set. It becomes part of PodClique names and pod hostnames."""
    labels: Strings = {}
    """Labels for the PodClique and its pods."""
    annotations: Strings = {}
    """Annotations for the PodClique and its pods."""
    spec: PodCliqueSpec
    rolling_update: RollingUpdate | None = None
    disruption_budget: DisruptionBudget | None = None
    topology_constraint: TopologyConstraint | None = None
    resource_sharing: Items[Sharing] = []
    """Resource claims shared within this clique."""

    @property
    def sizes(self) -> PodCliqueSpec:
        """What holds `replicas` and `minAvailable`, under the same name as in a group."""
        return self.spec


class GroupTemplate(ScalingGroupSpec):
    """Cliques that scale together, such as the leader and workers of one model instance."""

    name: str
    """A DNS label, unique in the set. It becomes part of PodClique names and pod hostnames."""
    annotations: Strings = {}
    """Annotations for the PodCliqueScalingGroup. They do not reach pods."""
    scale_config: AutoScaling | None = None
    """Autoscales the group."""
    recovery_policy: RecoveryPolicy | None = None
    """When a replica is recreated as a whole. RecreateAfterDelay, the default, waits for
    `terminationDelay`. RecreateOnPodFailure acts as soon as an available replica loses a pod or
    a container restarts, for engines that a rank cannot rejoin. RecreateOnPodRestart does that
    while the replica is still loading too."""
    rolling_update: RollingUpdate | None = None
    disruption_budget: DisruptionBudget | None = None
    topology_constraint: TopologyConstraint | None = None
    resource_sharing: Items[GroupSharing] = []
    """Resource claims shared within this group."""

    @property
    def sizes(self) -> ScalingGroupSpec:
        return self


class HeadlessServiceConfig(Model):
    """The headless Service that gives the pods of each set replica their DNS names."""

    publish_not_ready_addresses: bool = True
    """Publish pods before they are ready, so that ranks can find each other while starting."""


class SetTemplate(Model):
    """What one replica of the set consists of."""

    cliques: Annotated[list[CliqueTemplate], _BY_NAME]
    """The roles."""
    pod_clique_scaling_groups: Annotated[Items[GroupTemplate], _BY_NAME] = []
    """Cliques that scale together. A clique in no group is standalone."""
    clique_startup_type: StartupType = StartupType.ANY_ORDER
    """The order in which cliques start: any, that of `cliques`, or as their `startsAfter` says.
    Cannot be changed."""
    priority_class_name: str | None = None
    """The PriorityClass of the gangs, and of pods that name none of their own."""
    headless_service_config: HeadlessServiceConfig | None = None
    termination_delay: str | None = None
    """How long a replica may stay below `minAvailable` before it is recreated, such as `90s` or
    `1h30m`. Defaults to 4h."""
    topology_constraint: TopologyConstraint | None = None
    resource_claim_templates: Items[ClaimTemplate] = []
    """Claim templates for `resourceSharing` at any level."""
    resource_sharing: Items[SetSharing] = []
    """Resource claims shared across the set."""

    def groups_by_member(self) -> dict[str, GroupTemplate]:
        groups = self.pod_clique_scaling_groups
        return {name: group for group in groups for name in group.clique_names}


class UpdateStrategy(Model):
    """How pods move to an edited template."""

    type: UpdateType = UpdateType.ROLLING_RECREATE
    """RollingRecreate replaces each component on its own, Coherent replaces the changed
    components together, and OnDelete replaces a pod only when you delete it."""
    update_scope: UpdateScope | None = None
    """ChangedComponents, the default, replaces what an edit has changed. AllComponents, under
    Coherent, replaces every component for any edit of a pod template, so that each value of the
    pod label grove.io/routing-revision has all roles."""
    paused: bool | None = None
    """While true, an update replaces nothing more. Scaling and recovery go on."""
    partition: Count | None = None
    """This many of the lowest set replicas keep their template, also for replacement pods."""


class PodCliqueSetSpec(Model):
    """The workload, and how many copies of it to run."""

    replicas: Count = 0
    """The number of copies of the whole template. An edit that omits it keeps the present one."""
    update_strategy: UpdateStrategy | None = None
    revision_history_limit: Count | None = None
    """How many earlier templates are kept although no pod runs them. Defaults to 10."""
    restarted_at: Strings = {}
    """By clique, the time of its last `grove rollout restart`. A new value replaces the clique's
    pods as an edit would. Omitting a clique changes nothing; an empty value withdraws a restart."""
    template: SetTemplate


class ReplicaUpdateProgress(UpdateTimes):
    """The update of one set replica."""

    replica_index: Count
    """The replica."""
    in_flight_epochs: Items[str] = []
    """Written by Go Grove only."""
    message: str | None = None
    """What the update is waiting for."""


class SetUpdateProgress(UpdateTimes):
    """The latest update of the set."""

    updated_pod_cliques_count: Count = 0
    """Standalone cliques that are updated, over all replicas."""
    total_pod_cliques_count: Count = 0
    """Standalone cliques, over all replicas."""
    updated_pod_clique_scaling_groups_count: Count = 0
    """Scaling groups that are updated, over all replicas."""
    total_pod_clique_scaling_groups_count: Count = 0
    """Scaling groups, over all replicas."""
    in_scope_standalone_pod_cliques: Items[str] = []
    """The standalone cliques that a Coherent update replaces."""
    in_scope_pod_clique_scaling_groups: Items[str] = []
    """The scaling groups that a Coherent update replaces."""
    failed_at_replicas: Count | None = None
    """Set while the new template is failing: the largest size at which it has. Below that size,
    the update replaces nothing more."""
    currently_updating: Items[ReplicaUpdateProgress] = []
    """The replicas being updated now."""


class GangSummary(Status):
    """The state of one gang."""

    name: str
    """The PodGang."""
    phase: Literal["Pending", "Starting", "Running", "Failed", "Succeeded"]
    """Its phase."""


class PodCliqueSetStatus(WorkloadStatus):
    """The state of the set. The condition Ready says whether it runs as its spec asks,
    Available whether every replica can serve, and Progressing what it is waiting for."""

    replicas: Count = 0
    """A copy of `spec.replicas`, or of its last value within the limits."""
    available_replicas: Count = 0
    """Replicas in which every standalone clique and scaling group has `minAvailable` ready."""
    updated_replicas: Count = 0
    """Available replicas that run the current template."""
    units: Count = 0
    """The replicas of scaling groups and the pods of standalone cliques that the set is to have,
    over all its replicas. The extra units of an update or a move are not counted."""
    serving_units: Count = 0
    """Those of them that are available or ready."""
    serving: str | None = None
    """Both numbers as `kubectl get` shows them, such as `3/4`."""
    ready_generation: Generation | None = None
    """The last `metadata.generation` at which the set has been Ready."""
    hpa_pod_selector: str | None = None
    """The label selector of the scale subresource. It selects one pod of each replica."""
    current_generation_hash: str | None = None
    """Names the current pod templates of all cliques together."""
    settled_generation_hash: str | None = None
    """The last generation hash that all replicas had reached. What is created below the partition,
    or during a pause, is built from it."""
    pod_gang_statuses: Items[GangSummary] = []
    """Never written: read the PodGangs themselves."""
    update_progress: SetUpdateProgress | None = None


class PodCliqueSet(Model):
    """A PodCliqueSet describes a whole inference workload: its roles (cliques), which of them
    scale together (scaling groups), and how many pods of each must run for it to serve. Grove
    creates the pods and releases them to the scheduler in gangs."""

    metadata: ObjectMeta
    spec: PodCliqueSetSpec
    status: PodCliqueSetStatus = PodCliqueSetStatus()

    @model_validator(mode="before")
    @classmethod
    def _keep_replicas(cls, raw: Any) -> Any:
        """Without the webhooks, a set whose `replicas` was removed keeps the size in its status."""
        match raw:
            case {"spec": dict(spec), "status": {"replicas": size, "observedGeneration": seen}}:
                return raw | {"spec": {"replicas": size} | spec} if seen else raw
        return raw

    @property
    def has_run(self) -> bool:
        """Whether an operator has accepted it, also if it has since come back from a backup.

        Go Grove puts its finalizer on every such set.
        """
        marked = labels.ACCEPTED in self.metadata.annotations
        return marked or labels.SET_FINALIZER in self.metadata.finalizers

    @property
    def strategy(self) -> UpdateStrategy:
        return self.spec.update_strategy or UpdateStrategy()

    @property
    def paused(self) -> bool:
        """Whether the spec or an annotation pauses rollouts. A set's owner may undo the former."""
        annotated = self.metadata.annotations.get(labels.PAUSED, "false") != "false"
        return bool(self.strategy.paused) or annotated


class RevisionData(Model):
    template: SetTemplate
    """The template as it was written, with defaults filled in."""
    pod_template_hashes: dict[str, str]
    """The name of each clique's pod template. Stored, never recomputed, so that a release that
    hashes differently still recognises every pod."""
    generation_hash: str
    """The name of all pod templates together with the layout."""
    routing_revision: str | None = None
    """The name of all pod templates together, where that is not `generation_hash`."""
    layout_hash: str | None = None
    """The name of the layout: the components, their members, minimums and startup order. None for
    the layout that the set began with."""
    held: Strings = {}
    """For each component with a `rollingUpdate.partition`, as `clique/NAME` or `group/NAME`, the
    generation hash that the partition keeps units on."""
    default_scheduler: str = DEFAULT_SCHEDULER
    """The scheduler of cliques that name none: the operator's default when it first saw the set."""
    fallback_schedulers: dict[str, str] = Field({}, exclude_if=lambda value: not value)
    """For each clique that its own scheduler cannot place, the scheduler that places it."""
    enrols_dra_gpus: bool = Field(False, exclude_if=lambda value: not value)
    """Whether GPUs that come by DRA get NVLink. The pods of a set that began without it may share
    nodes, and a node has only one channel."""
    aliases: dict[str, dict[str, str]] = Field({}, exclude_if=lambda value: not value)
    """For each clique, further hashes under which a pod template was adopted, and its own."""
    gang_names: Strings = {}
    """The names of adopted gangs, by the names that Grove would have given them."""
    fixed_annotations: Strings = {}
    """Those of the set's own annotations that pods are built from."""


class Revision(Model):
    metadata: ObjectMeta
    revision: int
    data: RevisionData
