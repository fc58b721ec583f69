# A two-node model whose instances KEDA scales to zero and back: see scaled-object.yaml.
apiVersion: grove.io/v1alpha1
kind: PodCliqueSet
metadata:
  name: llm
spec:
  replicas: 1
  template:
    podCliqueScalingGroups:
      # KEDA owns the size. So the group has no `scaleConfig`, which would be a second autoscaler,
      # and no `replicas`. It starts with one instance.
      - name: instance
        cliqueNames: [leader, worker]
        recoveryPolicy: RecreateOnPodFailure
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
                  - --host=0.0.0.0
                  - --port=8000
                  - --tp-size=16
                  - --nnodes=$(GROVE_PCSG_TEMPLATE_NUM_PODS)
                  - --node-rank=$(GROVE_PCSG_POD_INDEX)
                  - --dist-init-addr=$(LEADER):20000
                env:
                  - name: LEADER
                    value: $(GROVE_PCSG_NAME)-$(GROVE_PCSG_INDEX)-leader-0.$(GROVE_HEADLESS_SERVICE)
                readinessProbe:
                  httpGet: {path: /health, port: 8000}
                resources:
                  limits: {nvidia.com/gpu: 8}
      - name: worker
        spec:
          replicas: 1
          podSpec: *rank
