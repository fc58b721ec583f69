# The operator's configuration for set.yaml.
apiVersion: operator.config.grove.io/v1alpha1
kind: OperatorConfiguration
scheduler:
  allowDisjointSchedulers: true
  profiles:
    - name: kai-scheduler
