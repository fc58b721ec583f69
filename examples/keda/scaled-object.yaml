# Scales the instances of set.yaml by their requests, and to zero after half an hour without any.
apiVersion: keda.sh/v1alpha1
kind: ScaledObject
metadata:
  name: llm
spec:
  scaleTargetRef:
    apiVersion: grove.io/v1alpha1
    kind: PodCliqueScalingGroup
    name: llm-0-instance # <set>-<set replica>-<group>
  minReplicaCount: 0
  maxReplicaCount: 4
  cooldownPeriod: 1800 # Longer than the model takes to load.
  initialCooldownPeriod: 1800
  advanced:
    horizontalPodAutoscalerConfig:
      behavior:
        scaleUp:
          policies: [{type: Pods, value: 1, periodSeconds: 300}] # Here Pods means instances.
        scaleDown:
          stabilizationWindowSeconds: 900
  triggers:
    - type: prometheus
      metadata:
        serverAddress: http://prometheus.monitoring.svc:9090
        # At zero no engine reports anything, so use a metric of your gateway or queue.
        query: sum(rate(gateway_requests_total{model="llm"}[2m]))
        threshold: "5" # Requests a second for each instance.
