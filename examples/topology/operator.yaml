# The operator's configuration for set.yaml. It creates the binding `grove-topology`.
apiVersion: operator.config.grove.io/v1alpha1
kind: OperatorConfiguration
topologyAwareScheduling:
  enabled: true
  levels:
    - {domain: zone, key: topology.kubernetes.io/zone}
    - {domain: rack, key: sandbox.grove.io/rack} # Your nodes have another label for this.
    - {domain: host, key: kubernetes.io/hostname}
