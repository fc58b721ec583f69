{{- $name := .Values.config.server.webhooks.secretName -}}
{{- $enabled := .Values.webhookServerSecret.enabled -}}
{{- /* Helm would delete one that an earlier revision made, and the authority with it. */ -}}
{{- $owner := lookup "v1" "Secret" .Release.Namespace $name | dig "metadata" "annotations" "meta.helm.sh/release-name" "" -}}
{{- if and (include "grove.autoCertificates" .) (or $enabled (eq $owner .Release.Name)) -}}
apiVersion: v1
kind: Secret
metadata:
  name: {{ $name | quote }}
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "grove.labels" (list . "webhook" .Values.webhookServerSecret) | nindent 4 }}
type: kubernetes.io/tls
{{- if $enabled }}
{{- /*
The type demands both keys. Under `data` they would conflict with the operator's values in every
server-side apply, as in Helm 4. This way an apply blanks them, and the operator fills them again.
*/}}
stringData:
  tls.crt: ""
  tls.key: ""
{{- end }}
{{- end }}
