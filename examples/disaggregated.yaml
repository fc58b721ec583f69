# Prefill and decode as separate two-node instances behind a router.
#
# The base gang holds the least that can serve: one router pod, one prefill instance and one
# decode instance. The second prefill instance is a scaled gang, which waits until the base gang
# has its nodes. Scale each phase by itself:
#   kubectl scale pcsg/llm-0-prefill --replicas=3
#   kubectl scale pcsg/llm-0-decode --replicas=2
#
# Uncomment the three budgets to keep each component serving while nodes are drained.
apiVersion: grove.io/v1alpha1
kind: PodCliqueSet
metadata:
  name: llm
spec:
  replicas: 1
  template:
    podCliqueScalingGroups:
      - name: prefill
        cliqueNames: [pleader, pworker]
        replicas: 2
        minAvailable: 1
        # disruptionBudget: {maxUnavailable: 1}
      - name: decode
        cliqueNames: [dleader, dworker]
        replicas: 1
        minAvailable: 1
        # disruptionBudget: {maxUnavailable: 1}
    cliques:
      - name: router
        # disruptionBudget: {maxUnavailable: 1}
        spec:
          replicas: 2
          minAvailable: 1
          podSpec:
            containers:
              - name: router
                image: lmsysorg/sglang:v0.5.5
                command: [python3, -m, sglang_router.launch_router]
                args:
                  - --host=0.0.0.0
                  - --pd-disaggregation
                  - --service-discovery # Needs a ServiceAccount that may watch pods.
                  - --prefill-selector=phase=prefill
                  - --decode-selector=phase=decode
                resources:
                  requests: {cpu: 2, memory: 4Gi}

      - name: pleader
        labels: {phase: prefill}
        spec:
          replicas: 1
          podSpec: &prefill
            containers:
              - &engine
                name: sglang
                image: lmsysorg/sglang:v0.5.5
                command: [python3, -m, sglang.launch_server]
                args:
                  - --model-path=deepseek-ai/DeepSeek-V3
                  - --host=0.0.0.0
                  - --tp-size=16
                  - --disaggregation-mode=$(PHASE)
                  - --nnodes=$(GROVE_PCSG_TEMPLATE_NUM_PODS)
                  - --node-rank=$(GROVE_PCSG_POD_INDEX)
                  - --dist-init-addr=$(LEADER):20000
                env:
                  - name: PHASE
                    value: prefill
                  - name: LEADER
                    value: $(GROVE_PCSG_NAME)-$(GROVE_PCSG_INDEX)-pleader-0.$(GROVE_HEADLESS_SERVICE)
                resources:
                  limits: {nvidia.com/gpu: 8}
      - name: pworker
        spec:
          replicas: 1
          podSpec: *prefill

      - name: dleader
        labels: {phase: decode}
        spec:
          replicas: 1
          podSpec: &decode
            containers:
              - <<: *engine
                env:
                  - name: PHASE
                    value: decode
                  - name: LEADER
                    value: $(GROVE_PCSG_NAME)-$(GROVE_PCSG_INDEX)-dleader-0.$(GROVE_HEADLESS_SERVICE)
      - name: dworker
        spec:
          replicas: 1
          podSpec: *decode
