apiVersion: v1
kind: Service
metadata:
  name: {{ .Values.service.name | quote }}
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "grove.labels" (list . "operator-service" .Values.service) | nindent 4 }}
  {{- with .Values.service.annotations }}
  annotations: {{- toYaml . | nindent 4 }}
  {{- end }}
spec:
  type: {{ .Values.service.type }}
  selector: {{- toYaml .Values.deployment.labels | nindent 4 }}
  ports:
    - name: metrics
      protocol: TCP
      port: {{ .Values.config.server.metrics.port }}
      targetPort: metrics
    - name: webhooks
      protocol: TCP
      port: {{ include "grove.webhookServicePort" . }}
      targetPort: webhooks
