{{- $metrics := .Values.metrics -}}
{{- if $metrics.serviceMonitor.enabled }}
{{- $service := include "grove.labels" (list . "operator-service" .Values.service) | fromYaml }}
---
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata:
  name: {{ $metrics.serviceMonitor.name | quote }}
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "grove.labels" (list . "operator-monitor" $metrics.serviceMonitor) | nindent 4 }}
spec:
  selector:
    matchLabels: {{- omit $service "chart" | toYaml | nindent 6 }}
  endpoints:
    - port: metrics
      # So that `namespace` stays that of the set, and does not become the operator's.
      honorLabels: true
{{- end }}
{{- if $metrics.prometheusRule.enabled }}
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  name: grove-operator
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "grove.labels" (list . "operator-monitor" $metrics.prometheusRule) | nindent 4 }}
spec: {{- .Files.Get "files/alerts.yaml" | replace "job=\"grove-operator\"" (printf "job=%q" .Values.service.name) | nindent 2 }}
{{- end }}
{{- if $metrics.dashboard.enabled }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: grove-operator-dashboard
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "grove.labels" (list . "operator-monitor" $metrics.dashboard) | nindent 4 }}
data:
  grove.json: {{ .Files.Get "files/dashboard.json" | toJson }}
{{- end }}
