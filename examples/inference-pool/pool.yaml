# A Gateway API InferencePool over the set `llm` of ../keda or ../llm-d.
# The Gateway, the HTTPRoute to this pool and the endpoint picker are installed separately.
apiVersion: inference.networking.k8s.io/v1
kind: InferencePool
metadata:
  name: llm
spec:
  selector:
    matchLabels:
      app.kubernetes.io/part-of: llm
      grove.io/serving: "true" # Only on the leader of an instance whose ranks are all ready.
  targetPorts:
    - number: 8000
  endpointPickerRef:
    name: llm-epp
    port: {number: 9002}
