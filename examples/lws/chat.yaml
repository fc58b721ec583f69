# A LeaderWorkerSet and its Service, as input for: grove convert examples/lws/chat.yaml
---
apiVersion: leaderworkerset.x-k8s.io/v1
kind: LeaderWorkerSet
metadata:
  name: chat
spec:
  replicas: 2
  leaderWorkerTemplate:
    size: 2
    workerTemplate:
      spec:
        containers:
          - name: sglang
            image: lmsysorg/sglang:v0.5.5
            command: [python3, -m, sglang.launch_server]
            args:
              - --model-path=deepseek-ai/DeepSeek-V3
              - --host=0.0.0.0
              - --tp-size=16
              - --nnodes=$(LWS_GROUP_SIZE)
              - --node-rank=$(LWS_WORKER_INDEX)
              - --dist-init-addr=$(LWS_LEADER_ADDRESS):20000
            readinessProbe:
              httpGet: {path: /health, port: 30000}
            resources:
              requests: {cpu: 8}
              limits: {nvidia.com/gpu: 8}
---
apiVersion: v1
kind: Service
metadata:
  name: chat-api
spec:
  selector:
    leaderworkerset.sigs.k8s.io/name: chat
    leaderworkerset.sigs.k8s.io/worker-index: "0"
  ports:
    - port: 30000
