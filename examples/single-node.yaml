# A model that fits on one node: three independent servers with one GPU each.
# Scale it with: kubectl scale pclq/small-0-server --replicas=5
apiVersion: grove.io/v1alpha1
kind: PodCliqueSet
metadata:
  name: small
spec:
  replicas: 1
  template:
    cliques:
      - name: server
        disruptionBudget: {maxUnavailable: 1} # Drains take one server at a time.
        spec:
          replicas: 3
          minAvailable: 1 # One server is enough to answer requests.
          podSpec:
            containers:
              - name: vllm
                image: vllm/vllm-openai:v0.11.0
                args: [--model, Qwen/Qwen3-8B]
                ports:
                  - containerPort: 8000
                readinessProbe:
                  httpGet: {path: /health, port: 8000}
                resources:
                  limits: {nvidia.com/gpu: 1}
