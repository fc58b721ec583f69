"""Grove's CustomResourceDefinitions and their OpenAPI schemas, generated from the models."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import yaml

from grove.api import kinds
from grove.api.base import Manifest, Model
from grove.api.kinds import Kind
from grove.api.podclique import PodClique, PodCliqueSpec
from grove.api.podcliqueset import GroupTemplate, PodCliqueSet, PodCliqueSetSpec
from grove.api.podgang import PodGang
from grove.api.scalinggroup import PodCliqueScalingGroup
from grove.api.topology import ClusterTopologyBinding


def _column(name: str, path: str, type_: str = "integer", *, wide: bool = False) -> Manifest:
    return {"name": name, "type": type_, "jsonPath": path} | ({"priority": 1} if wide else {})


def _condition_column(name: str, condition: str, field: str, *, wide: bool = True) -> Manifest:
    path = f'.status.conditions[?(@.type=="{condition}")].{field}'
    return _column(name, path, "string", wide=wide)


def _update_column(name: str, count: str) -> Manifest:
    """Such a column is blank until the first update, so only `-o wide` shows it."""
    return _column(name, f".status.updateProgress.{count}", wide=True)


# Deleting a CRD deletes every workload, so Argo CD and Flux must not do it by themselves.
_NEVER_PRUNED = {
    "argocd.argoproj.io/sync-options": "Prune=false,Delete=false",
    "kustomize.toolkit.fluxcd.io/prune": "disabled",
}
_AGE = _column("Age", ".metadata.creationTimestamp", "date")
_MIN_AVAILABLE = _column("MinAvail", ".spec.minAvailable")
_REPLICAS = _column("Replicas", ".spec.replicas")
_AVAILABLE = _column("Available", ".status.availableReplicas")
_SCHEDULED = _column("Scheduled", ".status.scheduledReplicas")
_UPDATED = _column("Updated", ".status.updatedReplicas")
_CLIQUES_UPDATED = _update_column("PCLQs-Updated", "updatedPodCliquesCount")
_CLIQUES_TOTAL = _update_column("PCLQs-Total", "totalPodCliquesCount")
_PHASE = _column("Phase", ".status.phase", "string")
# The API server prints only the first match of a path such as `.spec.levels[*].domain`.
_DOMAINS = _column("Domains", ".status.domains", "string")
_DRIFT = _condition_column("Drift", "SchedulerTopologyDrift", "status")
_PROGRESS = _condition_column("Progress", "Progressing", "reason")
_BREACHED = _condition_column("MinBreached", "MinAvailableBreached", "status")
_UPDATE = _condition_column("Update", "UpdateInProgress", "reason")


@dataclass(frozen=True)
class Definition:
    kind: Kind
    model: type[Model]
    short_name: str
    columns: list[Manifest]
    selector_path: str | None = None
    scope: str = "Namespaced"
    versions: tuple[str, ...] = ("v1alpha1", "v1beta1")

    @property
    def name(self) -> str:
        return self.kind.resource

    @cached_property
    def fields(self) -> tuple[str, ...]:
        """The paths of all fields in the schema."""
        return tuple(field_paths(structural_schema(self.model)))

    def manifest(self) -> Manifest:
        return {
            "apiVersion": kinds.CRD.api_version,
            "kind": kinds.CRD.kind,
            "metadata": {"name": self.name, "annotations": dict(_NEVER_PRUNED)},
            "spec": {
                "group": self.kind.group,
                "names": {
                    "kind": self.kind.kind,
                    "listKind": f"{self.kind.kind}List",
                    "plural": self.kind.plural,
                    "singular": self.kind.kind.lower(),
                    "shortNames": [self.short_name],
                    "categories": ["grove"],
                },
                "scope": self.scope,
                "versions": [self._version(version) for version in self.versions],
            },
        }

    def _version(self, version: str) -> Manifest:
        subresources: Manifest = {"status": {}}
        if self.selector_path:
            subresources["scale"] = {
                "specReplicasPath": ".spec.replicas",
                "statusReplicasPath": ".status.replicas",
                "labelSelectorPath": self.selector_path,
            }
        return {
            "name": version,
            "served": True,
            "storage": version == self.kind.version,
            "subresources": subresources,
            "additionalPrinterColumns": [*self.columns, _AGE],
            "schema": {"openAPIV3Schema": structural_schema(self.model)},
        }

    def missing_from(self, installed: Manifest) -> list[str]:
        """List the fields that an installed CRD lacks, and the API server would drop."""
        present = self._fields_of(installed)
        if not present:
            return [f"version {self.kind.version}"]
        return [path for path in self.fields if path not in present]

    def is_superseded_by(self, installed: Manifest) -> bool:
        """Whether the installed CRD has more fields, and so is newer: no release removes one."""
        return self._fields_of(installed).keys() > set(self.fields)

    def _fields_of(self, crd: Manifest) -> dict[str, None]:
        return {
            path: None
            for version in crd["spec"]["versions"]
            if version["name"] == self.kind.version and version["served"]
            for path in field_paths(version["schema"]["openAPIV3Schema"])
        }


def needs_conversion_webhook(installed: Manifest) -> bool:
    """Whether a CRD converts by webhook, as only Go Grove's CRDs do."""
    return bool(installed["spec"].get("conversion", {}).get("strategy") == "Webhook")


DEFINITIONS = (
    Definition(
        kinds.SET,
        PodCliqueSet,
        "pcs",
        [
            _REPLICAS,
            _AVAILABLE,
            _UPDATED,
            _CLIQUES_UPDATED,
            _CLIQUES_TOTAL,
            _update_column("PCSGs-Updated", "updatedPodCliqueScalingGroupsCount"),
            _update_column("PCSGs-Total", "totalPodCliqueScalingGroupsCount"),
            _column("Serving", ".status.serving", "string"),
            _condition_column("Status", "Ready", "reason", wide=False),
            _PROGRESS,
        ],
        selector_path=".status.hpaPodSelector",
    ),
    Definition(
        kinds.CLIQUE,
        PodClique,
        "pclq",
        [
            _MIN_AVAILABLE,
            _REPLICAS,
            _column("Ready", ".status.readyReplicas"),
            _SCHEDULED,
            _UPDATED,
            _column("Gated", ".status.scheduleGatedReplicas", wide=True),
            _BREACHED,
            _UPDATE,
            _PROGRESS,
        ],
        selector_path=".status.hpaPodSelector",
    ),
    Definition(
        kinds.GROUP,
        PodCliqueScalingGroup,
        "pcsg",
        [
            _MIN_AVAILABLE,
            _REPLICAS,
            _AVAILABLE,
            _SCHEDULED,
            _UPDATED,
            _CLIQUES_UPDATED,
            _CLIQUES_TOTAL,
            _BREACHED,
            _UPDATE,
            _PROGRESS,
        ],
        selector_path=".status.selector",
    ),
    Definition(kinds.GANG, PodGang, "pg", [_PHASE], versions=("v1alpha1",)),
    Definition(kinds.BINDING, ClusterTopologyBinding, "ct", [_DOMAINS, _DRIFT], scope="Cluster"),
)


class _Dumper(yaml.SafeDumper):
    """Repeats shared values instead of using anchors, which some manifest tools mishandle."""

    def ignore_aliases(self, data: object) -> bool:
        return True


def as_yaml(*definitions: Definition) -> str:
    manifests = [definition.manifest() for definition in definitions]
    return yaml.dump_all(manifests, Dumper=_Dumper, sort_keys=False, explicit_start=True, width=100)


def structural_schema(model: type[Model]) -> Manifest:
    root = model.model_json_schema()
    root["properties"] = {
        "apiVersion": {"type": "string", "description": "The group and version of this schema."},
        "kind": {"type": "string", "description": "The kind of this object."},
        # The API server allows a CRD to say nothing more about metadata.
        **(root["properties"] | {"metadata": {"type": "object"}}),
    }
    root["required"] = ["spec"]
    if model is PodCliqueSet:
        # The API server would fill in a default before Grove could see that `replicas` was removed.
        for part in (PodCliqueSetSpec, GroupTemplate, PodCliqueSpec):
            del root["$defs"][part.__name__]["properties"]["replicas"]["default"]
    inlined = inlined_schema(root)
    if model is PodCliqueSet:
        # kstatus takes an object without a status for healthy, so it would not wait for a new set.
        inlined["properties"]["status"]["default"] = {"observedGeneration": 0}
    return inlined


def inlined_schema(root: Manifest) -> Manifest:
    """Replace the references in a JSON schema from pydantic with their definitions."""
    return _inline({key: root[key] for key in root if key != "$defs"}, root["$defs"])


def _inline(node: Manifest, definitions: Manifest) -> Manifest:
    """Resolve references and optional types. What a field says wins over what its type says."""
    node = dict(node)
    if "anyOf" in node:
        (present,) = (option for option in node.pop("anyOf") if option.get("type") != "null")
        return _inline(present | node, definitions)
    if "$ref" in node:
        return _inline(definitions[node.pop("$ref").rpartition("/")[2]] | node, definitions)

    node.pop("title", None)
    if not isinstance(node.get("default"), str | int):
        node.pop("default", None)
    if "description" in node:
        node["description"] = " ".join(node["description"].split())
    if "properties" in node:
        node["properties"] = {
            name: _inline(child, definitions) for name, child in node["properties"].items()
        }
    if "items" in node:
        node["items"] = _inline(node["items"], definitions)
    return node


def field_paths(schema: Manifest, prefix: str = "") -> Iterator[str]:
    """Yield every field that a schema declares, such as `.spec.template.cliques[].name`."""
    for name, child in schema.get("properties", {}).items():
        yield f"{prefix}.{name}"
        yield from field_paths(child, f"{prefix}.{name}")
    if "items" in schema:
        yield from field_paths(schema["items"], f"{prefix}[]")
