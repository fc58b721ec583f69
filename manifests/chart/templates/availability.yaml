{{- if and .Values.podDisruptionBudget.enabled (gt (include "grove.replicas" . | int) 1) }}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: grove-operator
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "grove.labels" (list . "operator-budget" nil) | nindent 4 }}
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels: {{- toYaml .Values.deployment.labels | nindent 6 }}
{{- end }}
{{- if .Values.priorityClass.enabled }}
---
apiVersion: scheduling.k8s.io/v1
kind: PriorityClass
metadata:
  name: {{ .Values.priorityClass.name | quote }}
  labels: {{- include "grove.labels" (list . "operator-priority" nil) | nindent 4 }}
value: {{ int64 .Values.priorityClass.value }}
description: For Grove's operator, without which no PodCliqueSet can be changed or healed.
{{- end }}
