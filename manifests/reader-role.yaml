# What `grove status`, `explain`, `logs`, `diff`, `rollout status` and `rollout history` need in a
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
  # Only `grove logs` needs this. Remove it for readers who must not see prompts or other log text.
  - apiGroups: [""]
    resources: [pods/log]
    verbs: [get]
  - apiGroups: [apps]
    resources: [controllerrevisions]
    verbs: [list, watch]
