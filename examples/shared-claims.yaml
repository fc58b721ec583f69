# An engine and its standby share two GPUs, so that the standby can take over with the weights
# already in memory. Each replica of the group gets a ResourceClaim of its own.
apiVersion: grove.io/v1alpha1
kind: PodCliqueSet
metadata:
  name: standby
spec:
  replicas: 1
  template:
    resourceClaimTemplates:
      - name: gpus
        templateSpec:
          spec:
            devices:
              requests:
                - name: gpu
                  exactly: {deviceClassName: gpu.nvidia.com, count: 2}
    podCliqueScalingGroups:
      - name: pair
        cliqueNames: [engine, spare]
        replicas: 2
        resourceSharing:
          - {name: gpus, scope: PerReplica}
    cliques:
      - name: engine
        spec:
          replicas: 1
          podSpec: &engine
            containers:
              - name: vllm
                image: vllm/vllm-openai:v0.11.0
                args: [--model=Qwen/Qwen3-32B, --tensor-parallel-size=2]
      - name: spare
        spec:
          replicas: 1
          podSpec: *engine
