"""Reads LeaderWorkerSets and DisaggregatedSets. Defaults are those of their own controllers."""

from collections.abc import Iterator
from dataclasses import dataclass
from enum import StrEnum
from typing import Annotated

from grove.api.base import Count, CountOrPercent, Manifest, Model, Opaque, schema
from grove.api.kinds import Kind
from grove.offline.convert.remarks import Remark
from grove.plan.core.defaults import without_nulls
from grove.plan.core.fields import FieldError
from grove.webhooks.admission import schemas

LEADER_WORKER_SET = Kind("leaderworkerset.x-k8s.io/v1", "LeaderWorkerSet", "leaderworkersets")
DISAGGREGATED_SET = Kind("disaggregatedset.x-k8s.io/v1", "DisaggregatedSet", "disaggregatedsets")
LWS_PREFIX, DS_PREFIX = "leaderworkerset.sigs.k8s.io/", "disaggregatedset.x-k8s.io/"

_MAX_SUBGROUPS = 99
_Positive = Annotated[int, schema(format="int32", minimum=1)]


def _one_of(*values: str) -> object:
    return schema(enum=list(values))


class RestartPolicy(StrEnum):
    ON_POD_RESTART = "RecreateGroupOnPodRestart"
    AFTER_START = "RecreateGroupAfterStart"
    NONE = "None"
    DEFAULT = "Default"
    """The old name of `None`."""


class PodTemplate(Model):
    metadata: Opaque = {}
    spec: Opaque


class SubGroupPolicy(Model):
    sub_group_policy_type: Annotated[str, _one_of("LeaderWorker", "LeaderExcluded")] = (
        "LeaderWorker"
    )
    sub_group_size: _Positive


class LeaderWorkerTemplate(Model):
    leader_template: PodTemplate | None = None
    worker_template: PodTemplate
    size: _Positive = 1
    restart_policy: RestartPolicy = RestartPolicy.ON_POD_RESTART
    sub_group_policy: SubGroupPolicy | None = None
    volume_claim_templates: list[Opaque] = []
    persistent_volume_claim_retention_policy: Opaque = {}


class RollingUpdateConfiguration(Model):
    max_unavailable: CountOrPercent | None = None
    max_surge: CountOrPercent | None = None
    partition: Count | None = None


class RolloutStrategy(Model):
    type: Annotated[str, _one_of("RollingUpdate")] = "RollingUpdate"
    rolling_update_configuration: RollingUpdateConfiguration | None = None


class NetworkConfig(Model):
    subdomain_policy: Annotated[str, _one_of("Shared", "UniquePerReplica")] = "Shared"


class GroupSpec(Model):
    replicas: Count | None = None
    leader_worker_template: LeaderWorkerTemplate
    rollout_strategy: RolloutStrategy = RolloutStrategy()
    startup_policy: Annotated[str, _one_of("LeaderCreated", "LeaderReady")] = "LeaderCreated"
    network_config: NetworkConfig | None = None
    group_identity: str | None = None


class LeaderWorkerSet(Model):
    metadata: Opaque = {}
    spec: GroupSpec
    status: Opaque = {}


class Scaling(Model):
    mode: Annotated[str, _one_of("Static", "External")] = "Static"


class RoleSpec(Model):
    name: str
    scaling: Scaling = Scaling()
    metadata: Opaque = {}
    spec: GroupSpec


class PlacementPolicy(Model):
    type: Annotated[str, _one_of("None", "ExclusiveSlice", "ExclusiveTopology")] = "None"
    topology: str = ""


class DisaggregatedSpec(Model):
    roles: Annotated[list[RoleSpec], schema(minItems=1)]
    slices: _Positive = 1
    placement_policy: PlacementPolicy = PlacementPolicy()


class DisaggregatedSet(Model):
    metadata: Opaque = {}
    spec: DisaggregatedSpec
    status: Opaque = {}


@dataclass(frozen=True, slots=True)
class Role:
    """A LeaderWorkerSet, or one of those that a DisaggregatedSet stands for."""

    name: str | None
    """None for a LeaderWorkerSet of its own."""
    prefix: str
    """What precedes `metadata` and `spec` in the paths of its fields."""
    metadata: Manifest
    spec: GroupSpec
    is_autoscaled: bool = False

    @property
    def template(self) -> LeaderWorkerTemplate:
        return self.spec.leader_worker_template

    @property
    def template_path(self) -> str:
        return f"{self.prefix}spec.leaderWorkerTemplate"


@dataclass(frozen=True, slots=True)
class Source:
    """An object of either kind."""

    kind: Kind
    metadata: Manifest
    roles: list[Role]
    slices: int = 1
    placement: PlacementPolicy | None = None

    @property
    def name(self) -> str:
        return str(self.metadata["name"])

    @property
    def namespace(self) -> str | None:
        return self.metadata.get("namespace")


def kind_of(raw: Manifest) -> Kind | None:
    """Goes by the kind in any case, so that a mistyped object is not passed through."""
    kinds = (LEADER_WORKER_SET, DISAGGREGATED_SET)
    return next((kind for kind in kinds if kind.kind.lower() == raw["kind"].lower()), None)


def read(raw: Manifest, kind: Kind) -> Source | list[Remark]:
    """Returns the object, or its errors."""
    model = LeaderWorkerSet if kind is LEADER_WORKER_SET else DisaggregatedSet
    errors = [*_identity_errors(raw, kind), *schemas.shape_problems(raw, model)]
    if not errors:
        source = _source(model.model_validate(without_nulls(raw | {"status": None})))
        if not (errors := list(_content_errors(source))):
            return source
    return [Remark("error", error.path, error.message) for error in errors]


def _source(found: LeaderWorkerSet | DisaggregatedSet) -> Source:
    if isinstance(found, LeaderWorkerSet):
        role = Role(None, "", found.metadata, found.spec)
        return Source(LEADER_WORKER_SET, found.metadata, [role])
    roles = [
        Role(r.name, f"spec.roles[{i}].", r.metadata, r.spec, r.scaling.mode == "External")
        for i, r in enumerate(found.spec.roles)
    ]
    placement = found.spec.placement_policy if found.spec.placement_policy.type != "None" else None
    return Source(DISAGGREGATED_SET, found.metadata, roles, found.spec.slices, placement)


def _identity_errors(raw: Manifest, kind: Kind) -> Iterator[FieldError]:
    for field, expected in (("apiVersion", kind.api_version), ("kind", kind.kind)):
        if raw[field] != expected:
            yield FieldError(field, f"must be {expected}, not {raw[field]!r}")
    if not (isinstance(metadata := raw.get("metadata"), dict) and metadata.get("name")):
        yield FieldError("metadata.name", "is required; add it")


def _content_errors(source: Source) -> Iterator[FieldError]:
    if source.placement and not source.placement.topology:
        yield FieldError("spec.placementPolicy.topology", "is required; add a node label")
    metadata, pod_spec = schemas.builtin("ObjectMeta"), schemas.builtin("PodSpec")
    for role in source.roles:
        template, path = role.template, role.template_path
        yield from schemas.check(role.metadata, metadata, f"{role.prefix}metadata")
        for name, pod in (
            ("leader", template.leader_template),
            ("worker", template.worker_template),
        ):
            if pod:
                yield from schemas.check(pod.metadata, metadata, f"{path}.{name}Template.metadata")
                yield from schemas.check(pod.spec, pod_spec, f"{path}.{name}Template.spec")
        if policy := template.sub_group_policy:
            field, size = f"{path}.subGroupPolicy.subGroupSize", policy.sub_group_size
            leaderless = policy.sub_group_policy_type == "LeaderExcluded"
            if (template.size - 1) % size and (leaderless or template.size % size):
                yield FieldError(
                    field, f"{size} does not divide {template.size} pods into subgroups"
                )
            elif template.size // size > _MAX_SUBGROUPS:
                yield FieldError(
                    field, f"each subgroup needs a clique, so {_MAX_SUBGROUPS} is most"
                )
