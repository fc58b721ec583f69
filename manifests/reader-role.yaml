# What `grove status`, `explain`, `diff`, `rollout status` and `rollout history` need in a
# namespace. docs/commands.md says what further rights add.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: grove-reader
rules:
  - apiGroups: [grove.io]
    resources: [podcliquesets, podcliquescalinggroups, podcliques]
    verbs: [list, watch]
  - apiGroups: [scheduler.grove.io]
    resources: [podgangs]
    verbs: [list, watch]
  - apiGroups: [""]
    resources: [pods]
    verbs: [list, watch]
  - apiGroups: [""]
    resources: [events]
    verbs: [list]
  - apiGroups: [apps]
    resources: [controllerrevisions]
    verbs: [list, watch]
---
# What `grove logs` needs besides. It is a role of its own, since logs may hold users' prompts.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: grove-log-reader
rules:
  - apiGroups: [""]
    resources: [pods/log]
    verbs: [get]
