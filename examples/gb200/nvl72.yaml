# GB200 NVL72: a rack of 18 nodes with 4 GPUs each is one NVLink domain. Two things are needed.
# The constraint puts an instance's pods into one rack, and MNNVL lets them share GPU memory there.
apiVersion: grove.io/v1alpha1
kind: ClusterTopologyBinding
metadata:
  name: nvl72
spec:
  levels:
    - {domain: zone, key: topology.kubernetes.io/zone}
    - {domain: rack, key: nvidia.com/gpu.clique} # Set by NVIDIA's GPU Operator.
    - {domain: host, key: kubernetes.io/hostname}
---
apiVersion: grove.io/v1alpha1
kind: PodCliqueSet
metadata:
  name: wide
spec:
  replicas: 1
  template:
    podCliqueScalingGroups:
      - name: instance
        cliqueNames: [leader, worker]
        replicas: 2
        recoveryPolicy: RecreateOnPodFailure
        disruptionBudget: {maxUnavailable: 1} # Drains take one whole instance at a time.
        annotations:
          grove.io/mnnvl-group: ranks
          grove.io/mnnvl-scope: group-replica # One ComputeDomain for each instance.
        topologyConstraint:
          topologyName: nvl72
          pack: {required: rack}
    cliques:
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
                  limits: {nvidia.com/gpu: 4}
      - name: worker
        spec:
          replicas: 3
          podSpec: *rank
