{{/* Takes the root, a component's name, and that component's values. */}}
{{- define "grove.labels" -}}
{{- $root := index . 0 -}}
{{- $standard := dict
  "app.kubernetes.io/name" "grove-operator"
  "app.kubernetes.io/component" (index . 1)
  "app.kubernetes.io/part-of" "grove"
  "chart" (printf "%s-%s" $root.Chart.Name $root.Chart.Version | replace "+" "_")
  "release" $root.Release.Name
-}}
{{- mergeOverwrite $standard (index . 2 | default dict | dig "labels" dict | default dict) | toYaml -}}
{{- end -}}

{{- define "grove.image" -}}
{{- $tag := .Values.image.tag | default .Chart.AppVersion -}}
{{- $tag = kindIs "string" $tag | ternary $tag (int64 $tag | toString) -}}
{{- printf "%s%s%s" .Values.image.repository (hasPrefix "sha256:" $tag | ternary "@" ":") $tag -}}
{{- end -}}

{{/* Without an election, two replicas would both act. */}}
{{- define "grove.replicas" -}}
{{- $replicas := int .Values.replicaCount -}}
{{- if .Values.config.leaderElection.enabled }}{{ $replicas }}{{ else }}{{ min $replicas 1 }}{{ end -}}
{{- end -}}

{{/* Not empty if the operator makes its own certificates. */}}
{{- define "grove.autoCertificates" -}}
{{- if ne (toString .Values.config.server.webhooks.certProvisionMode) "manual" }}true{{ end -}}
{{- end -}}

{{- define "grove.config" -}}
{{- $config := deepCopy .Values.config -}}
{{- $_ := unset $config.server.healthProbes "enable" -}}
{{- mergeOverwrite $config (dict
  "apiVersion" "operator.config.grove.io/v1alpha1"
  "kind" "OperatorConfiguration"
  "leaderElection" (dict "resourceNamespace" .Release.Namespace)
  "server" (dict "webhooks" (dict "serviceName" .Values.service.name "serviceNamespace" .Release.Namespace))
  "startup" (dict "image" (dig "startup" "image" "" $config | default (include "grove.image" .)))
) | toYaml -}}
{{- end -}}

{{/* A new configuration gets a new name, and so rolls the pods. */}}
{{- define "grove.configMapName" -}}
grove-operator-cm-{{ printf "%s\n" (include "grove.config" .) | sha256sum | trunc 8 }}
{{- end -}}

{{- define "grove.tokenMount" -}}
name: token
mountPath: /var/run/secrets/kubernetes.io/serviceaccount
readOnly: true
{{- end -}}
