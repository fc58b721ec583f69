# Each rank keeps the model on a volume of its own, so that its replacement downloads nothing.
# The claims stay when the group is scaled in, and when the set is deleted.
apiVersion: grove.io/v1alpha1
kind: PodCliqueSet
metadata:
  name: cached
spec:
  replicas: 1
  template:
    podCliqueScalingGroups:
      - name: model
        cliqueNames: [rank]
        replicas: 2
    cliques:
      - name: rank
        spec:
          replicas: 2
          volumeClaimTemplates:
            - metadata:
                name: cache
              spec:
                accessModes: [ReadWriteOnce]
                resources:
                  requests: {storage: 500Gi}
          persistentVolumeClaimRetentionPolicy:
            whenDeleted: Retain
            whenScaled: Retain
          podSpec:
            containers:
              - name: sglang
                image: lmsysorg/sglang:v0.5.3
                command: [python3, -m, sglang.launch_server]
                args:
                  - --model-path=Qwen/Qwen3-235B-A22B
                  - --tp=16
                  - --nnodes=2
                  - --node-rank=$(GROVE_PCLQ_POD_INDEX)
                  - --dist-init-addr=$(GROVE_PCLQ_NAME)-0.$(GROVE_HEADLESS_SERVICE):29500
                env:
                  - {name: HF_HOME, value: /cache}
                volumeMounts:
                  - {name: cache, mountPath: /cache}
                resources:
                  limits: {nvidia.com/gpu: 8}
