# One zone for the whole service, one rack for each model instance, and one host for the routers.
# The levels are those of the binding `grove-topology`, which the sandbox has too.
apiVersion: grove.io/v1alpha1
kind: PodCliqueSet
metadata:
  name: packed
spec:
  replicas: 1
  template:
    topologyConstraint:
      pack: {required: zone}
    podCliqueScalingGroups:
      - name: instance
        cliqueNames: [leader, worker]
        replicas: 2
        topologyConstraint:
          pack: {required: rack} # Each instance on its own: two may be in different racks.
    cliques:
      - name: router
        topologyConstraint:
          pack: {preferred: host}
        spec:
          replicas: 2
          podSpec:
            containers:
              - name: router
                image: lmsysorg/sglang:v0.5.5
                command: [python3, -m, sglang_router.launch_router, --host=0.0.0.0]
      - name: leader
        spec:
          replicas: 1
          podSpec: &rank
            containers:
              - name: sglang
                image: lmsysorg/sglang:v0.5.5
                command: [python3, -m, sglang.launch_server]
                args:
                  - --model-path=deepseek-ai/DeepSeek-V3
                  - --tp-size=16
                  - --nnodes=$(GROVE_PCSG_TEMPLATE_NUM_PODS)
                  - --node-rank=$(GROVE_PCSG_POD_INDEX)
                  - --dist-init-addr=$(GROVE_PCSG_NAME)-$(GROVE_PCSG_INDEX)-leader-0.$(GROVE_HEADLESS_SERVICE):20000
                resources:
                  limits: {nvidia.com/gpu: 8}
      - name: worker
        spec:
          replicas: 1
          podSpec: *rank
