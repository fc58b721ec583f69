# KAI places the GPU workers, and kube-scheduler the router, which needs no GPU quota.
#   grove sandbox --config examples/disjoint/operator.yaml examples/disjoint/set.yaml
apiVersion: grove.io/v1alpha1
kind: PodCliqueSet
metadata:
  name: mixed
  labels:
    kai.scheduler/queue: default-queue
spec:
  replicas: 1
  template:
    cliques:
      - name: router
        spec:
          replicas: 1
          podSpec:
            containers:
              - name: router
                image: lmsysorg/sglang:v0.5.5
                command: [python3, -m, sglang_router.launch_router]
                args:
                  - --host=0.0.0.0
                  - --worker-urls
                  - http://$(GROVE_PCS_NAME)-$(GROVE_PCS_INDEX)-worker-0.$(GROVE_HEADLESS_SERVICE):30000
                  - http://$(GROVE_PCS_NAME)-$(GROVE_PCS_INDEX)-worker-1.$(GROVE_HEADLESS_SERVICE):30000
      - name: worker
        spec:
          replicas: 2
          podSpec:
            schedulerName: kai-scheduler
            containers:
              - name: sglang
                image: lmsysorg/sglang:v0.5.5
                command: [python3, -m, sglang.launch_server]
                args: [--model-path=Qwen/Qwen3-8B, --host=0.0.0.0]
                resources:
                  limits: {nvidia.com/gpu: 1}
