# A model that spans two nodes. Each replica of the scaling group is one instance of it:
# a leader that serves HTTP, and a worker that finds the leader by its DNS name.
# Add an instance with: kubectl scale pcsg/large-0-instance --replicas=3
apiVersion: grove.io/v1alpha1
kind: PodCliqueSet
metadata:
  name: large
spec:
  replicas: 1
  template:
    podCliqueScalingGroups:
      - name: instance
        cliqueNames: [leader, worker]
        replicas: 2
        minAvailable: 1 # The second instance is a gang of its own, released after the first.
        recoveryPolicy: RecreateOnPodFailure # A lost rank cannot rejoin, so restart them all.
        disruptionBudget: {maxUnavailable: 1} # Drains take one whole instance at a time.
        rollingUpdate:
          minReadySeconds: 5
          progressDeadline: 30m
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
                  - --tp-size=16
                  - --nnodes=$(GROVE_PCSG_TEMPLATE_NUM_PODS)
                  - --node-rank=$(GROVE_PCSG_POD_INDEX)
                  - --dist-init-addr=$(LEADER):20000
                env:
                  - name: LEADER
                    value: $(GROVE_PCSG_NAME)-$(GROVE_PCSG_INDEX)-leader-0.$(GROVE_HEADLESS_SERVICE)
                resources:
                  limits: {nvidia.com/gpu: 8}
      - name: worker
        spec:
          replicas: 1
          podSpec: *rank
