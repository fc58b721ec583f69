# The operator's configuration for nvl72.yaml.
apiVersion: operator.config.grove.io/v1alpha1
kind: OperatorConfiguration
topologyAwareScheduling:
  enabled: true
network:
  autoMNNVLEnabled: true
scheduler:
  profiles:
    - name: default-scheduler
      config: {gangScheduling: true}
