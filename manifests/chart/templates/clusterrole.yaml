{{- $config := .Values.config -}}
{{- $profiles := dict -}}
{{- range $config.scheduler.profiles }}{{ $_ := set $profiles .name (.config | default dict) }}{{ end -}}
{{- $gangs := dig "default-scheduler" "gangScheduling" false $profiles -}}
{{- $topology := $config.topologyAwareScheduling.enabled -}}
{{- $manage := "[get, list, watch, create, patch, delete]" -}}
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ .Values.clusterRole.name | quote }}
  labels: {{- include "grove.labels" (list . "operator-rbac" .Values.clusterRole) | nindent 4 }}
rules:
  - apiGroups: [grove.io]
    resources: [podcliquesets]
    verbs: [get, list, watch, patch]
  - apiGroups: [grove.io]
    resources: [podcliquescalinggroups, podcliques]
    verbs: {{ $manage }}
  - apiGroups: [scheduler.grove.io]
    resources: [podgangs]
    verbs: {{ $manage }}
  - apiGroups: [grove.io]
    resources: [clustertopologybindings]
    verbs: [get, list, watch{{ if and $topology $config.topologyAwareScheduling.levels }}, create{{ end }}]
  - apiGroups: [grove.io]
    resources:
      - podcliquesets/status
      - podcliquescalinggroups/status
      - podcliques/status
      - clustertopologybindings/status
    verbs: [patch]
  - apiGroups: [scheduler.grove.io]
    resources: [podgangs/status]
    verbs: [patch]
  # For blockOwnerDeletion, where the API server enforces the permissions of owner references.
  - apiGroups: [grove.io]
    resources:
      - podcliquesets/finalizers
      - podcliquescalinggroups/finalizers
      - podcliques/finalizers
      - clustertopologybindings/finalizers
    verbs: [update]
  - apiGroups: [scheduler.grove.io]
    resources: [podgangs/finalizers]
    verbs: [update]
  - apiGroups: [""]
    resources: [pods, services]
    verbs: {{ $manage }}
  # To tell node autoscalers that a held gang lacks nodes.
  - apiGroups: [""]
    resources: [pods/status]
    verbs: [patch]
  # For volumeClaimTemplates, and to place pods where their volumes can be attached.
  - apiGroups: [""]
    resources: [persistentvolumeclaims]
    verbs: {{ $manage }}
  - apiGroups: [""]
    resources: [persistentvolumes]
    verbs: [list, watch]
  - apiGroups: [storage.k8s.io]
    resources: [storageclasses]
    verbs: [list, watch]
  - apiGroups: [apps]
    resources: [controllerrevisions]
    verbs: {{ $manage }}
  - apiGroups: [autoscaling]
    resources: [horizontalpodautoscalers]
    verbs: {{ $manage }}
  - apiGroups: [resource.k8s.io]
    resources: [resourceclaims]
    verbs: {{ $manage }}
  - apiGroups: [resource.k8s.io]
    resources: [resourceclaimtemplates]
    verbs: [get]
  - apiGroups: [scheduling.k8s.io]
    resources: [priorityclasses]
    verbs: [list, watch]
  # So that the startup init container keeps to a namespace's limits, and to OpenShift's user range.
  - apiGroups: [""]
    resources: [limitranges, namespaces]
    verbs: [list, watch]
  - apiGroups: [""]
    resources: [events]
    verbs: [create, patch]
  # Admission checks pod specs in dry runs, and asks what a set's author may read.
  - apiGroups: [""]
    resources: [podtemplates]
    verbs: [create]
  - apiGroups: [authorization.k8s.io]
    resources: [subjectaccessreviews]
    verbs: [create]
  # Also with NVLink off: the domains made before must be released when their sets go.
  - apiGroups: [resource.nvidia.com]
    resources: [computedomains]
    verbs: [get, list, watch, patch, delete{{ if $config.network.autoMNNVLEnabled }}, create{{ end }}]
  - apiGroups: [apiextensions.k8s.io]
    resources: [customresourcedefinitions]
    resourceNames:
      {{- range $path, $_ := .Files.Glob "crds/*.yaml" }}
      - {{ base $path | trimSuffix ".yaml" }}
      {{- end }}
    verbs: [get{{ if .Values.crdInstaller.enabled }}, create, patch{{ end }}]
  # To learn when these are installed, and which fields they have.
  - apiGroups: [apiextensions.k8s.io]
    resources: [customresourcedefinitions]
    resourceNames:
      - computedomains.resource.nvidia.com
      - podgroups.scheduling.run.ai
      - queues.scheduling.run.ai
      - topologies.kai.scheduler
      - podgroups.scheduling.volcano.sh
      - queues.scheduling.volcano.sh
      - workloads.kueue.x-k8s.io
      - localqueues.kueue.x-k8s.io
      - resourceflavors.kueue.x-k8s.io
      - workloadpriorityclasses.kueue.x-k8s.io
    verbs: [list, watch]
  {{- if include "grove.autoCertificates" . }}
  # To write each caBundle.
  {{- $names := dict }}
  {{- range (.Files.Get "files/webhooks.yaml" | fromYaml).configurations }}
  {{- $_ := set $names .kind (append (get $names .kind | default list) .metadata.name) }}
  {{- end }}
  {{- range $kind, $ofKind := $names }}
  - apiGroups: [admissionregistration.k8s.io]
    resources: [{{ lower $kind }}s]
    resourceNames: {{- toYaml $ofKind | nindent 6 }}
    verbs: [get, list, watch, patch]
  {{- end }}
  {{- else }}
  # To name the pods whose evictions must wait while no replica answers.
  - apiGroups: [admissionregistration.k8s.io]
    resources: [validatingwebhookconfigurations]
    resourceNames: [{{ (.Files.Get "files/webhooks.yaml" | fromYaml).configurations.evictionWebhook.metadata.name }}]
    verbs: [get, list, watch, patch]
  {{- end }}
  - apiGroups: [""]
    resources: [nodes]
    verbs: [list, watch]
  # Placement on kube-scheduler counts DRA devices, and spares pods that have a budget.
  - apiGroups: [resource.k8s.io]
    resources: [deviceclasses, resourceslices]
    verbs: [list, watch]
  - apiGroups: [policy]
    resources: [poddisruptionbudgets]
    verbs: [list, watch]
  {{- if $gangs }}
  - apiGroups: [scheduling.k8s.io]
    resources: [workloads, podgroups, compositepodgroups]
    verbs: {{ $manage }}
  {{- end }}
  # Also for a scheduler that is not in the profiles: sets that it had before go on running.
  - apiGroups: [scheduling.run.ai]
    resources: [podgroups]
    verbs: {{ $manage }}
  - apiGroups: [scheduling.run.ai]
    resources: [queues]
    verbs: [list, watch]
  # Also with topology off: a binding is kept in step with its Topology all the same.
  - apiGroups: [kai.scheduler]
    resources: [topologies]
    verbs: [get, list, watch, create, delete]
  - apiGroups: [scheduling.volcano.sh]
    resources: [podgroups]
    verbs: {{ $manage }}
  - apiGroups: [scheduling.volcano.sh]
    resources: [queues]
    verbs: [list, watch]
  # Also without the profile kueue: a namespace's default LocalQueue applies to every set in it.
  - apiGroups: [kueue.x-k8s.io]
    resources: [workloads]
    verbs: {{ $manage }}
  - apiGroups: [kueue.x-k8s.io]
    resources: [workloads/status]
    verbs: [patch]
  - apiGroups: [kueue.x-k8s.io]
    resources: [localqueues, resourceflavors, workloadpriorityclasses]
    verbs: [list, watch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: {{ .Values.clusterRoleBinding.name | quote }}
  labels: {{- include "grove.labels" (list . "operator-rbac" .Values.clusterRoleBinding) | nindent 4 }}
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: {{ .Values.clusterRole.name | quote }}
subjects:
  - kind: ServiceAccount
    name: {{ .Values.serviceAccount.name | quote }}
    namespace: {{ .Release.Namespace | quote }}
