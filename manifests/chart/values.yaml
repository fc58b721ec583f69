# Go Grove's values work unchanged, apart from `image`. Those that mean nothing here are ignored.

# Every replica serves admission, and one reconciles. Always 1 without leader election.
replicaCount: 2

image:
  repository: grove-operator
  # By default the chart's appVersion. One that starts with `sha256:` is used as a digest.
  tag: ""
  pullPolicy: IfNotPresent
imagePullSecrets: []

# The operator's configuration file. Every setting in docs/configuration.md may be given.
config:
  leaderElection:
    enabled: true
    resourceName: grove-operator-leader-election
  server:
    webhooks:
      # Unless you give a `port` for both, the pods listen on 10250 and the Service on 9443.
      # With `manual`, the Secret and each caBundle are yours to keep, as with cert-manager.
      certProvisionMode: auto
      secretName: grove-webhook-server-cert
      serverCertDir: /etc/grove-operator/webhook-certs
    healthProbes:
      # Whether the pods have probes.
      enable: true
      port: 9444
    metrics:
      port: 9445
  logLevel: info
  logFormat: json
  authorizer:
    enabled: false
    exemptServiceAccountUserNames:
      - system:serviceaccount:kube-system:horizontal-pod-autoscaler
      - system:serviceaccount:kai-scheduler:pod-grouper
      - system:serviceaccount:kai-scheduler:binder
  topologyAwareScheduling:
    enabled: false
  network:
    autoMNNVLEnabled: false
  scheduler:
    defaultProfileName: default-scheduler
    # The schedulers that new sets may use.
    profiles:
      - name: default-scheduler
      - name: kai-scheduler
  startup:
    # By default the operator's image, which the workloads' nodes must then be able to pull.
    image: ""
  # `defaultBudget: {maxUnavailable: 1}` protects every group and standalone clique that has no
  # disruptionBudget of its own. `nodeSignals` lists the taints and labels that make units move.
  disruption: {}

crdInstaller:
  # Upgrade the CRDs in an init container. Helm itself installs them once, and never upgrades them.
  enabled: true

resources:
  requests:
    cpu: 100m
    memory: 256Mi
    ephemeral-storage: 128Mi
  limits:
    memory: 1Gi
podSecurityContext:
  runAsNonRoot: true
  seccompProfile:
    type: RuntimeDefault
securityContext:
  # Not in podSecurityContext: containerd refuses a group for the pod unless it has a user too.
  runAsGroup: 65532
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities:
    drop: [ALL]
# For clusters whose API server cannot reach the pods' network. The pods then listen on 9443.
hostNetwork: false
podAnnotations: {}
nodeSelector: {}
tolerations: []
affinity: {}
# By default the replicas prefer different nodes.
topologySpreadConstraints: []

podDisruptionBudget:
  # Lets a drain take only one replica at a time. Left out if there is only one.
  enabled: true

priorityClass:
  # Create it, and run the operator with it.
  enabled: false
  name: grove-operator-priority-critical
  value: 999999550

deployment:
  env: []
  # Also the selector, which cannot change after the install.
  labels:
    app.kubernetes.io/name: grove-operator
    app.kubernetes.io/component: operator-deployment
    app.kubernetes.io/part-of: grove

service:
  name: grove-operator
  type: ClusterIP
  annotations: {}
  labels: {}

metrics:
  serviceMonitor:
    # For the Prometheus Operator, as is `prometheusRule`.
    enabled: false
    name: grove-operator-monitor
    labels: {}
  prometheusRule:
    enabled: false
    labels: {}
  dashboard:
    # A ConfigMap for Grafana's dashboard sidecar.
    enabled: false
    labels:
      grafana_dashboard: "1"

webhooks:
  # In base64. Used only in `manual` mode, as are the annotations below.
  caBundle: ""
  podCliqueSetDefaultingWebhook: {annotations: {}, labels: {}}
  podCliqueSetValidationWebhook: {annotations: {}, labels: {}}
  clusterTopologyValidationWebhook: {annotations: {}, labels: {}}
  authorizerWebhook: {annotations: {}, labels: {}}
  # Without annotations of its own, it gets those of podCliqueSetValidationWebhook.
  evictionWebhook: {annotations: {}, labels: {}}

webhookServerSecret:
  # In `auto` mode, render an empty Secret for the operator to fill, instead of letting it make its
  # own. A GitOps tool that heals drift would keep blanking that one.
  enabled: false
  labels: {}

serviceAccount:
  name: grove-operator
  # The pods mount a token of their own either way.
  automount: false
  labels: {}
clusterRole:
  name: grove:system:grove-operator
  labels: {}
clusterRoleBinding:
  name: grove:system:grove-operator
  labels: {}
leaseRole:
  name: grove:system:grove-operator-lease
  labels: {}
leaseRoleBinding:
  name: grove:system:grove-operator-lease
  labels: {}
