{{- $name := .Values.config.server.webhooks.secretName -}}
{{- $enabled := .Values.webhookServerSecret.enabled -}}
{{- $live := lookup "v1" "Secret" .Release.Namespace $name -}}
{{- $annotations := dig "metadata" "annotations" dict $live -}}
{{- $ours := eq (get $annotations "meta.helm.sh/release-name") .Release.Name -}}
{{- /*
Helm would delete a Secret that an earlier revision made, and the authority with it, so it is
rendered once more and marked to be kept. Helm refuses to take over one that the operator made.
*/ -}}
{{- $leaving := and $ours (not $enabled) (not (hasKey $annotations "helm.sh/resource-policy")) -}}
{{- if and (include "grove.autoCertificates" .) (or $leaving (and $enabled (or $ours (not $live)))) -}}
apiVersion: v1
kind: Secret
metadata:
  name: {{ $name | quote }}
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "grove.labels" (list . "webhook" .Values.webhookServerSecret) | nindent 4 }}
  {{- if $leaving }}
  annotations:
    helm.sh/resource-policy: keep
  {{- end }}
type: kubernetes.io/tls
{{- /*
The type demands both keys. Under `data` they would conflict with the operator's values in every
server-side apply, as in Helm 4. This way an apply blanks them, and the operator fills them again.
*/}}
stringData:
  tls.crt: ""
  tls.key: ""
{{- end }}
