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

{{/* Go Grove and the first release take no Lease with the election off, so no two pods overlap. */}}
{{- define "grove.replicas" -}}
{{- $replicas := int .Values.replicaCount -}}
{{- if .Values.config.leaderElection.enabled }}{{ $replicas }}{{ else }}{{ min $replicas 1 }}{{ end -}}
{{- end -}}

{{/* Not empty if the operator makes its own certificates. */}}
{{- define "grove.autoCertificates" -}}
{{- if ne (toString .Values.config.server.webhooks.certProvisionMode) "manual" }}true{{ end -}}
{{- end -}}

{{/* Private GKE clusters let the API server reach only 443 and 10250. On a host, that is the kubelet's. */}}
{{- define "grove.webhookPort" -}}
{{- .Values.config.server.webhooks.port | default (.Values.hostNetwork | default false | ternary 9443 10250) | int -}}
{{- end -}}

{{- define "grove.webhookServicePort" -}}
{{- .Values.config.server.webhooks.port | default 9443 | int -}}
{{- end -}}

{{- define "grove.config" -}}
{{- $config := deepCopy .Values.config -}}
{{- $_ := unset $config.server.healthProbes "enable" -}}
{{- $_ := set $config.server.webhooks "port" (include "grove.webhookPort" . | int) -}}
{{- if not $config.startup.image -}}
{{- $_ := mergeOverwrite $config.startup (dict "image" (include "grove.image" .) "nonRootImage" true) -}}
{{- end -}}
{{- mergeOverwrite $config (dict
  "apiVersion" "operator.config.grove.io/v1alpha1"
  "kind" "OperatorConfiguration"
  "leaderElection" (dict "resourceNamespace" .Release.Namespace)
  "server" (dict "webhooks" (dict "serviceName" .Values.service.name "serviceNamespace" .Release.Namespace))
) | toYaml -}}
{{- end -}}

{{- define "grove.tokenMount" -}}
name: token
mountPath: /var/run/secrets/kubernetes.io/serviceaccount
readOnly: true
{{- end -}}
