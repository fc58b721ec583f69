{{- if and (include "grove.autoCertificates" .) .Values.webhookServerSecret.enabled -}}
apiVersion: v1
kind: Secret
metadata:
  name: {{ .Values.config.server.webhooks.secretName | quote }}
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "grove.labels" (list . "webhook" .Values.webhookServerSecret) | nindent 4 }}
type: kubernetes.io/tls
{{- /*
The type demands both keys. Under `data` they would conflict with the operator's values in every
server-side apply, as in Helm 4. This way an apply blanks them, and the operator fills them again.
*/}}
stringData:
  tls.crt: ""
  tls.key: ""
{{- end }}
