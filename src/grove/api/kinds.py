"""Where the API server serves each kind that Grove touches."""

from typing import NamedTuple


class Kind(NamedTuple):
    api_version: str
    kind: str
    plural: str

    @property
    def group(self) -> str:
        return self.api_version.rpartition("/")[0]

    @property
    def version(self) -> str:
        return self.api_version.rpartition("/")[2]

    @property
    def built_in(self) -> bool:
        """Whether Kubernetes itself serves it, so that it has no CRD."""
        return "." not in self.group or self.group.endswith(".k8s.io")

    @property
    def resource(self) -> str:
        """The kind's name for kubectl and RBAC, which is also the name of its CRD."""
        return f"{self.plural}.{self.group}" if self.group else self.plural


SET = Kind("grove.io/v1alpha1", "PodCliqueSet", "podcliquesets")
GROUP = Kind("grove.io/v1alpha1", "PodCliqueScalingGroup", "podcliquescalinggroups")
CLIQUE = Kind("grove.io/v1alpha1", "PodClique", "podcliques")
BINDING = Kind("grove.io/v1alpha1", "ClusterTopologyBinding", "clustertopologybindings")
GANG = Kind("scheduler.grove.io/v1alpha1", "PodGang", "podgangs")

POD = Kind("v1", "Pod", "pods")
POD_TEMPLATE = Kind("v1", "PodTemplate", "podtemplates")
NODE = Kind("v1", "Node", "nodes")
NAMESPACE = Kind("v1", "Namespace", "namespaces")
LIMIT_RANGE = Kind("v1", "LimitRange", "limitranges")
SECRET = Kind("v1", "Secret", "secrets")
VOLUME_CLAIM = Kind("v1", "PersistentVolumeClaim", "persistentvolumeclaims")
VOLUME = Kind("v1", "PersistentVolume", "persistentvolumes")
STORAGE_CLASS = Kind("storage.k8s.io/v1", "StorageClass", "storageclasses")
SERVICE = Kind("v1", "Service", "services")
HPA = Kind("autoscaling/v2", "HorizontalPodAutoscaler", "horizontalpodautoscalers")
REVISION = Kind("apps/v1", "ControllerRevision", "controllerrevisions")
PRIORITY_CLASS = Kind("scheduling.k8s.io/v1", "PriorityClass", "priorityclasses")
CLAIM = Kind("resource.k8s.io/v1", "ResourceClaim", "resourceclaims")
CLAIM_TEMPLATE = Kind("resource.k8s.io/v1", "ResourceClaimTemplate", "resourceclaimtemplates")
DEVICE_CLASS = Kind("resource.k8s.io/v1", "DeviceClass", "deviceclasses")
RESOURCE_SLICE = Kind("resource.k8s.io/v1", "ResourceSlice", "resourceslices")
POD_BUDGET = Kind("policy/v1", "PodDisruptionBudget", "poddisruptionbudgets")
CRD = Kind("apiextensions.k8s.io/v1", "CustomResourceDefinition", "customresourcedefinitions")
