"""KAI's kinds and keys."""

from grove.api.kinds import Kind

POD_GROUP = Kind("scheduling.run.ai/v2alpha2", "PodGroup", "podgroups")
QUEUE = Kind("scheduling.run.ai/v2", "Queue", "queues")
TOPOLOGY = Kind("kai.scheduler/v1alpha1", "Topology", "topologies")

QUEUE_KEY = "kai.scheduler/queue"
NODE_POOL_KEY = "kai.scheduler/node-pool"
TOPOLOGY_KEY = "kai.scheduler/topology"
SUBGROUP_KEY = "kai.scheduler/subgroup-name"
POD_GROUP_KEY = "pod-group-name"
SKIP_GROUPER = {"kai.scheduler/skip-podgrouper": "true"}
