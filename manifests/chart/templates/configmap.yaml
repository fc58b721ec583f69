{{- /*
The pods carry their own configuration. Those of the first release mount a ConfigMap instead, which
has to stay while they may run: if the upgrade fails, they could not be replaced without it.
*/}}
{{- $mounted := dict }}
{{- range (lookup "apps/v1" "ReplicaSet" .Release.Namespace "").items }}
  {{- if and .spec.replicas (eq (dig "metadata" "labels" "release" "" .) $.Release.Name) }}
    {{- range .spec.template.spec.volumes }}
      {{- $name := dig "configMap" "name" "" . }}
      {{- if hasPrefix "grove-operator-cm-" $name }}
        {{- $_ := set $mounted $name (lookup "v1" "ConfigMap" $.Release.Namespace $name) }}
      {{- end }}
    {{- end }}
  {{- end }}
{{- end }}
{{- range $name, $live := $mounted }}
{{- if $live }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ $name }}
  namespace: {{ $.Release.Namespace | quote }}
  labels: {{- toYaml $live.metadata.labels | nindent 4 }}
immutable: true
data: {{- toYaml $live.data | nindent 2 }}
{{- end }}
{{- end }}
