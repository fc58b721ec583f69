"""PodCliqueScalingGroup: cliques that scale together."""

from pydantic import Field

from grove.api.base import Count, Items, Model
from grove.api.meta import ObjectMeta, UpdateTimes, WorkloadStatus
from grove.api.scalars import Time


class ScalingGroupSpec(Model):
    """The size and members of a scaling group."""

    replicas: Count = 1
    """The number of copies of the member cliques. At 0 the group blocks nothing. An edit of a
    set that omits it keeps the present number."""
    min_available: Count = 1
    """How many replicas belong to the base gang, and must be available for the group to be.
    Each further replica is a gang of its own. A change moves no running pod to another gang."""
    clique_names: list[str]
    """The member cliques, by their names in the set's template. A change replaces every
    replica."""

    @property
    def quorum(self) -> int:
        """`minAvailable`, lowered to `replicas`: scaling in on purpose is not a failure."""
        return min(self.replicas, self.min_available)


class SelectedReplicas(Model):
    """Written by older releases of Go Grove only."""

    current: Count
    """The replica being replaced."""
    completed: Items[Count] = []
    """The replicas already replaced."""


class GroupUpdateProgress(UpdateTimes):
    """The latest update of a group's replicas."""

    pod_clique_set_generation_hash: str
    """The set's generation hash that the update moves to."""
    last_progressed_at: Time | None = None
    """When a replica was last replaced. Absent unless `progressDeadline` is running."""
    failed_at_replicas: Count | None = None
    """Set while the new template is failing: the largest size at which it has. Below that size,
    the update replaces nothing more."""
    updated_pod_cliques_count: Count = 0
    """Member cliques that are updated."""
    total_pod_cliques_count: Count = 0
    """Member cliques over all replicas."""
    ready_replica_indices_selected_to_update: SelectedReplicas | None = None


class ScalingGroupStatus(WorkloadStatus):
    """The state of a group's replicas."""

    replicas: Count = 0
    """A copy of `spec.replicas`, or of its last value within the limits."""
    scheduled_replicas: Count = 0
    """Replicas in which every clique has `minAvailable` scheduled pods."""
    available_replicas: Count = 0
    """Replicas in which every clique has `minAvailable` ready pods."""
    updated_replicas: Count = 0
    """Available replicas that run the current template."""
    most_scheduled_replicas: Count = 0
    """The most replicas, up to its present size, that it has had scheduled at once."""
    most_serving_replicas: Count = 0
    """The most replicas, up to its present size, that it has had available at once."""
    outdated_replicas: Count = 0
    """Replicas that are on an earlier template, in whole or in part."""
    held_back_replicas: Count = 0
    """Those of them that `rollingUpdate.partition` keeps on the old template."""
    incarnation: Count = 0
    """The value of the annotation grove.io/incarnation that this status describes."""
    selector: str | None = None
    """The label selector of the scale subresource. It selects rank 0 of each replica."""
    current_pod_clique_set_generation_hash: str | None = None
    """The set's generation hash that all replicas have reached."""
    served_generation_hash: str | None = None
    """The last generation hash of the set on which one of the replicas has been available."""
    update_progress: GroupUpdateProgress | None = None


class PodCliqueScalingGroup(Model):
    """A PodCliqueScalingGroup scales several PodCliques as one unit, such as the leader and the
    workers of a multi-node model instance. Grove creates it from a PodCliqueSet; you may scale
    it, and other edits are undone."""

    metadata: ObjectMeta
    spec: ScalingGroupSpec
    status: ScalingGroupStatus = Field(default_factory=ScalingGroupStatus)

    @property
    def available(self) -> bool:
        return self.status.available_replicas >= self.spec.quorum
