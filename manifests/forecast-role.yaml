# What `grove forecast` reads, across the cluster. docs/commands.md says what it does with less.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: grove-forecast
rules:
  - apiGroups: [grove.io]
    resources: [podcliquesets, podcliquescalinggroups, podcliques, clustertopologybindings]
    verbs: [list]
  - apiGroups: [scheduler.grove.io]
    resources: [podgangs]
    verbs: [list]
  - apiGroups: [""]
    resources: [nodes, pods]
    verbs: [list]
  - apiGroups: [apps]
    resources: [controllerrevisions]
    verbs: [list]
  - apiGroups: [policy]
    resources: [poddisruptionbudgets]
    verbs: [list]
  - apiGroups: [admissionregistration.k8s.io]
    resources: [validatingwebhookconfigurations]
    resourceNames:
      - grove-eviction-validating-webhook
      - grove-external-grove-eviction-validating-webhook
    verbs: [list]
