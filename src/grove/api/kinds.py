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


SET = Kind("grove.io/v1alpha1", "PodCliqueSet", "podcliquesets")
GROUP = Kind("grove.io/v1alpha1", "PodCliqueScalingGroup", "podcliquescalinggroups")
CLIQUE = Kind("grove.io/v1alpha1", "PodClique", "podcliques")
BINDING = Kind("grove.io/v1alpha1", "ClusterTopologyBinding", "clustertopologybindings")
GANG = Kind("scheduler.grove.io/v1alpha1", "PodGang", "podgangs")

POD = Kind("v1", "Pod", "pods")
NODE = Kind("v1", "Node", "nodes")
SERVICE = Kind("v1", "Service", "services")
HPA = Kind("autoscaling/v2", "HorizontalPodAutoscaler", "horizontalpodautoscalers")
REVISION = Kind("apps/v1", "ControllerRevision", "controllerrevisions")
PRIORITY_CLASS = Kind("scheduling.k8s.io/v1", "PriorityClass", "priorityclasses")
CRD = Kind("apiextensions.k8s.io/v1", "CustomResourceDefinition", "customresourcedefinitions")
