{{- $values := .Values -}}
{{- $manual := not (include "grove.autoCertificates" .) -}}
{{- $generated := .Files.Get "files/webhooks.yaml" | fromYaml -}}
{{- $account := printf "system:serviceaccount:%s:%s" .Release.Namespace $values.serviceAccount.name -}}
{{- $exempt := concat (list $account) $generated.alwaysExempt ($values.config.authorizer.exemptServiceAccountUserNames | default list) -}}
{{- range $key, $configuration := $generated.configurations }}
{{- if or (ne $key "authorizerWebhook") $values.config.authorizer.enabled }}
{{- $own := get $values.webhooks $key | default dict }}
{{- $annotations := $own.annotations }}
{{- /* Values from before this webhook existed must get it a caBundle too. */}}
{{- if and (eq $key "evictionWebhook") (not $annotations) }}
  {{- $annotations = $values.webhooks.podCliqueSetValidationWebhook.annotations }}
{{- end }}
{{- /* The operator writes each path, with a token. One without a token stays while it is in use. */}}
{{- $paths := dict }}
{{- if not $manual }}
  {{- range (lookup $configuration.apiVersion $configuration.kind "" $configuration.metadata.name).webhooks }}
    {{- $_ := set $paths .name (dig "clientConfig" "service" "path" "" .) }}
  {{- end }}
{{- end }}
{{- range $configuration.webhooks }}
  {{- if and (not $manual) (ne (get $paths .name) .clientConfig.service.path) }}
    {{- $_ := unset .clientConfig.service "path" }}
  {{- end }}
  {{- $_ := mergeOverwrite .clientConfig.service (dict "name" $values.service.name "namespace" $.Release.Namespace "port" (include "grove.webhookServicePort" $ | int)) }}
  {{- if and $manual $values.webhooks.caBundle }}
    {{- $_ := set .clientConfig "caBundle" $values.webhooks.caBundle }}
  {{- end }}
  {{- range .matchConditions }}
    {{- $_ := set . "expression" (replace "[\"EXEMPT_USERS\"]" ($exempt | uniq | toJson) .expression) }}
  {{- end }}
{{- end }}
---
apiVersion: {{ $configuration.apiVersion }}
kind: {{ $configuration.kind }}
metadata:
  name: {{ $configuration.metadata.name }}
  labels: {{- include "grove.labels" (list $ $configuration.metadata.name $own) | nindent 4 }}
  {{- if and $manual $annotations }}
  annotations: {{- toYaml $annotations | nindent 4 }}
  {{- end }}
webhooks: {{- toYaml $configuration.webhooks | nindent 2 }}
{{- end }}
{{- end }}
