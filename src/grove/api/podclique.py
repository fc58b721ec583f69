"""PodClique: pods that play one role and share one pod spec."""

from enum import StrEnum
from typing import Annotated

from pydantic import Field

from grove.api.autoscaling import AutoScaling
from grove.api.base import Compact, Count, Items, Manifest, Model, Opaque, schema
from grove.api.meta import ObjectMeta, UpdateTimes, WorkloadStatus
from grove.api.scalars import Time


class Retention(StrEnum):
    RETAIN = "Retain"
    DELETE = "Delete"


class RetentionPolicy(Model):
    """When the claims from `volumeClaimTemplates` are deleted. Replacing a pod deletes none."""

    when_deleted: Retention = Retention.RETAIN
    """What happens to the claims when the set is deleted."""
    when_scaled: Retention = Retention.RETAIN
    """What happens to the claims of an index that the clique, its group or the set gives up."""


def claim_template_name(template: Manifest) -> str:
    """The name of an entry of `volumeClaimTemplates`, or nothing if it has none."""
    metadata = template.get("metadata")
    name = metadata.get("name") if isinstance(metadata, dict) else None
    return name if isinstance(name, str) else ""


class PodCliqueSpec(Model):
    """The pods of a clique."""

    role_name: str | None = None
    """A description of the role for people and tools. It has no effect."""
    compact_pod_spec: Compact = Field(alias="podSpec")
    """The spec of every pod, as in `kubectl explain pod.spec`. Grove sets `hostname` and
    `subdomain`, and adds a scheduling gate and the GROVE_* variables. `schedulerName` selects
    a scheduler profile of the operator."""
    replicas: Count = 1
    """The number of pods. At 0 the clique leaves its gang and blocks nothing. An edit of a
    set that omits it keeps the present number."""
    min_available: Count | None = None
    """How many pods are scheduled together with the rest of the gang, and must be ready for the
    clique to be available. A member of a scaling group needs all its pods by default. For a
    standalone clique it defaults to the first value of `replicas`, or in v1beta1 to 1."""
    starts_after: Items[str] = []
    """The cliques to start before this one, under CliqueStartupTypeExplicit: clique names in a
    template, PodClique names in a PodClique."""
    auto_scaling_config: AutoScaling | None = None
    """Autoscales the clique. Not allowed on a member of a scaling group."""
    volume_claim_templates: Annotated[Items[Opaque], schema(x_kubernetes_list_type="atomic")] = []
    """PersistentVolumeClaims, as in a StatefulSet. Each pod gets a claim named
    `<name>-<pod hostname>` from each, as the volume `<name>`. Adding, removing or renaming one
    updates the pods. Any other edit applies only to claims that are created later."""
    persistent_volume_claim_retention_policy: RetentionPolicy | None = None

    @property
    def pod_spec(self) -> Manifest:
        return self.compact_pod_spec.manifest()

    def manifest(self) -> Manifest:
        """Dump the spec. The pod spec is shared, since a copy is slow: do not change it."""
        fields = self.model_dump(mode="json", exclude_none=True, exclude={"compact_pod_spec"})
        first = {"roleName": fields["roleName"]} if "roleName" in fields else {}
        return first | {"podSpec": self.pod_spec} | fields

    @property
    def quorum(self) -> int:
        """`minAvailable`, lowered to `replicas`: scaling in on purpose is not a failure."""
        return min(self.replicas, self.min_available or self.replicas)


class SelectedPods(Model):
    """Written by older releases of Go Grove only."""

    current: str
    """The pod being replaced."""
    completed: Items[str] = []
    """The pods already replaced."""


class CliqueUpdateProgress(UpdateTimes):
    """The latest update of a clique's pods."""

    pod_clique_set_generation_hash: str
    """The set's generation hash that the update moves to."""
    pod_template_hash: str
    """The pod template hash that the update moves to."""
    last_progressed_at: Time | None = None
    """When a pod was last replaced. Absent unless `progressDeadline` is running."""
    failed_at_replicas: Count | None = None
    """Set while the new template is failing: the largest size at which it has. Below that size,
    the update replaces nothing more."""
    updated_scheduled_replicas: Count = 0
    """Updated pods that are bound to a node."""
    ready_pods_selected_to_update: SelectedPods | None = None


class PodCliqueStatus(WorkloadStatus):
    """The state of a clique's pods. No count includes terminating pods."""

    replicas: Count = 0
    """Pods that exist."""
    ready_replicas: Count = 0
    """Pods that are ready."""
    scheduled_replicas: Count = 0
    """Pods that are bound to a node."""
    schedule_gated_replicas: Count = 0
    """Pods that a scheduling gate, Grove's or another, still holds back."""
    updated_replicas: Count = 0
    """Pods built from the set's newest template."""
    held_back_replicas: Count = 0
    """Pods that `rollingUpdate.partition` keeps on the old template."""
    accepted_replicas: Count | None = None
    """A copy of `spec.replicas`, or of its last value within the limits."""
    established: bool = False
    """Whether the clique has had its minimum bound to nodes since it was last at zero, or had all
    its pods recreated."""
    fitted_at: Time | None = None
    """When the clique first had its minimum bound to nodes since it was last at zero."""
    most_scheduled_replicas: Count = 0
    """The most pods, up to its present size, that it has had bound at once."""
    most_serving_replicas: Count = 0
    """The most pods, up to its present size, that it has had ready at once. 0 on a member."""
    was_available: bool = False
    """Whether the clique has had its present minimum ready. Until then it is never recreated for
    being below it."""
    incarnation: Count = 0
    """The value of the annotation grove.io/incarnation that this status describes."""
    hpa_pod_selector: str | None = None
    """The label selector of the scale subresource. Absent on members of a scaling group."""
    current_pod_template_hash: str | None = None
    """The last pod template hash that all pods had, and on which the clique has not failed to
    start."""
    current_pod_clique_set_generation_hash: str | None = None
    """The set's generation hash that all pods have reached."""
    served_generation_hash: str | None = None
    """The last generation hash of the set on which one of the pods has been available. Absent on
    members of a scaling group."""
    last_scheduled: Time | None = None
    """When the condition PodCliqueScheduled last turned True."""
    update_progress: CliqueUpdateProgress | None = None


class PodClique(Model):
    """A PodClique is a group of identical pods that play one role, such as the workers of one
    model instance. Grove creates it from a PodCliqueSet; you may scale it, and other edits are
    undone."""

    metadata: ObjectMeta
    spec: PodCliqueSpec
    status: PodCliqueStatus = Field(default_factory=PodCliqueStatus)
