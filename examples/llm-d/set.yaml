# Prefill and decode for llm-d, updated with no dip, and with no request that mixes versions.
#
# Any edit replaces both roles, and all new pods get one new value of `grove.io/routing-revision`.
# router.yaml has the router pair only pods with the same value. An update needs room for one more
# instance of each role, which is 32 GPUs.
#
# ../inference-pool has the InferencePool for this set.
apiVersion: grove.io/v1alpha1
kind: PodCliqueSet
metadata:
  name: llm
spec:
  replicas: 1
  updateStrategy:
    type: Coherent
    updateScope: AllComponents
  template:
    podCliqueScalingGroups:
      - name: prefill
        cliqueNames: [pleader, pworker]
        replicas: 2
        minAvailable: 1
        rollingUpdate: &no-dip
          maxSurge: 1
          maxUnavailable: 0
        disruptionBudget: {maxUnavailable: 0} # A drain waits until a substitute serves.
      - name: decode
        cliqueNames: [dleader, dworker]
        replicas: 1
        minAvailable: 1
        rollingUpdate: *no-dip
        disruptionBudget: {maxUnavailable: 0}
    cliques:
      # Only leaders take requests, so only they have a role. The router counts the pods that do.
      - name: pleader
        labels: {llm-d.ai/role: prefill}
        spec:
          replicas: 1
          podSpec:
            terminationGracePeriodSeconds: 120 # For the requests that it has.
            containers:
              - name: vllm
                image: &image vllm/vllm-openai:v0.12.0
                command: &command
                  - vllm
                  - serve
                  - deepseek-ai/DeepSeek-V3
                  - --tensor-parallel-size=16
                  - --nnodes=$(GROVE_PCSG_TEMPLATE_NUM_PODS)
                  - --node-rank=$(GROVE_PCSG_POD_INDEX)
                  - --master-addr=$(LEADER)
                  - '--kv-transfer-config={"kv_connector": "NixlConnector", "kv_role": "kv_both"}'
                args: [--port=8000]
                env: &prefill-env
                  - name: LEADER
                    value: $(GROVE_PCSG_NAME)-$(GROVE_PCSG_INDEX)-pleader-0.$(GROVE_HEADLESS_SERVICE)
                  - &own-address
                    name: VLLM_NIXL_SIDE_CHANNEL_HOST
                    valueFrom: {fieldRef: {fieldPath: status.podIP}}
                readinessProbe:
                  httpGet: {path: /health, port: 8000}
                lifecycle: &linger
                  preStop: # Requests still come until the router has seen the deletion.
                    exec: {command: [sleep, "5"]}
                resources: &gpus
                  limits: {nvidia.com/gpu: 8}
      - name: pworker
        spec:
          replicas: 1
          podSpec:
            containers:
              - &worker
                name: vllm
                image: *image
                command: *command
                args: [--headless]
                env: *prefill-env
                resources: *gpus

      - name: dleader
        labels: {llm-d.ai/role: decode}
        spec:
          replicas: 1
          podSpec:
            terminationGracePeriodSeconds: 120
            initContainers:
              - name: sidecar # Has the prefill pod that the router chose go first.
                image: ghcr.io/llm-d/llm-d-routing-sidecar:v0.5.0
                args: [--port=8000, --vllm-port=8200, --connector=nixlv2, --secure-proxy=false]
                restartPolicy: Always
            containers:
              - name: vllm
                image: *image
                command: *command
                args: [--port=8200]
                env: &decode-env
                  - name: LEADER
                    value: $(GROVE_PCSG_NAME)-$(GROVE_PCSG_INDEX)-dleader-0.$(GROVE_HEADLESS_SERVICE)
                  - *own-address
                readinessProbe:
                  httpGet: {path: /health, port: 8200}
                lifecycle: *linger
                resources: *gpus
      - name: dworker
        spec:
          replicas: 1
          podSpec:
            containers:
              - <<: *worker
                env: *decode-env
