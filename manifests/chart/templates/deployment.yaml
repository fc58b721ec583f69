{{- $server := .Values.config.server -}}
{{- $labels := include "grove.labels" (list . "operator-deployment" .Values.deployment) -}}
{{- $election := .Values.config.leaderElection -}}
{{- $lease := $election.enabled | default false | ternary $election.resourceName "" -}}
{{- $before := lookup "apps/v1" "Deployment" .Release.Namespace "grove-operator" | dig "metadata" "annotations" "grove.io/lease" $lease -}}
apiVersion: apps/v1
kind: Deployment
metadata:
  name: grove-operator
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- $labels | nindent 4 }}
  annotations:
    grove.io/lease: {{ $lease | quote }}
spec:
  replicas: {{ include "grove.replicas" . }}
  selector:
    matchLabels: {{- toYaml .Values.deployment.labels | nindent 6 }}
  strategy:
    {{- /* Old pods may be of a release that takes only the configured Lease, or none. */}}
    {{- if and $lease (eq $lease $before) }}
    type: RollingUpdate
    {{- /* On the host's network a new pod needs a node of its own, and there may be none to spare. */}}
    rollingUpdate: {maxSurge: 1, maxUnavailable: {{ if .Values.hostNetwork }}1{{ else }}0{{ end }}}
    {{- else }}
    type: Recreate
    {{- end }}
  template:
    metadata:
      labels: {{- $labels | nindent 8 }}
      annotations:
        {{- with .Values.podAnnotations }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
        {{- /* Here, and not in a ConfigMap, the pods of every ReplicaSet can always be replaced. */}}
        grove.io/config: | {{- include "grove.config" . | nindent 10 }}
    spec:
      serviceAccountName: {{ .Values.serviceAccount.name | quote }}
      enableServiceLinks: false
      {{- if .Values.hostNetwork }}
      hostNetwork: true
      dnsPolicy: ClusterFirstWithHostNet
      {{- end }}
      {{- if .Values.priorityClass.enabled }}
      priorityClassName: {{ .Values.priorityClass.name | quote }}
      {{- end }}
      {{- range $field := list "imagePullSecrets" "nodeSelector" "tolerations" "affinity" }}
      {{- with get $.Values $field }}
      {{ $field }}: {{- toYaml . | nindent 8 }}
      {{- end }}
      {{- end }}
      topologySpreadConstraints:
        {{- with .Values.topologySpreadConstraints }}
        {{- toYaml . | nindent 8 }}
        {{- else }}
        - topologyKey: kubernetes.io/hostname
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: {{- toYaml .Values.deployment.labels | nindent 14 }}
          matchLabelKeys: [pod-template-hash]
        {{- end }}
      securityContext: {{- toYaml .Values.podSecurityContext | nindent 8 }}
      {{- if .Values.crdInstaller.enabled }}
      initContainers:
        - name: crd-installer
          image: {{ include "grove.image" . | quote }}
          imagePullPolicy: {{ .Values.image.pullPolicy }}
          command: [grove, crds, --install]
          {{- with .Values.deployment.env }}
          env: {{- toYaml . | nindent 12 }}
          {{- end }}
          terminationMessagePolicy: FallbackToLogsOnError
          resources: {{- toYaml .Values.resources | nindent 12 }}
          securityContext: {{- toYaml .Values.securityContext | nindent 12 }}
          volumeMounts:
            - {{- include "grove.tokenMount" . | nindent 14 }}
      {{- end }}
      containers:
        - name: grove-operator
          image: {{ include "grove.image" . | quote }}
          imagePullPolicy: {{ .Values.image.pullPolicy }}
          args: [--config=/etc/grove-operator/config/config.yaml]
          {{- with .Values.deployment.env }}
          env: {{- toYaml . | nindent 12 }}
          {{- end }}
          ports:
            - {name: webhooks, containerPort: {{ include "grove.webhookPort" . }}}
            - {name: probes, containerPort: {{ $server.healthProbes.port }}}
            - {name: metrics, containerPort: {{ $server.metrics.port }}}
          {{- if $server.healthProbes.enable }}
          startupProbe:
            httpGet: {path: /healthz, port: probes}
            periodSeconds: 2
            timeoutSeconds: 5
            failureThreshold: 60
          livenessProbe:
            httpGet: {path: /healthz, port: probes}
            timeoutSeconds: 5
          readinessProbe:
            httpGet: {path: /readyz, port: probes}
            periodSeconds: 5
            timeoutSeconds: 5
          {{- end }}
          lifecycle:
            # The API servers go on calling a pod until they hear that it is leaving.
            preStop:
              sleep: {seconds: 5}
          terminationMessagePolicy: FallbackToLogsOnError
          resources: {{- toYaml .Values.resources | nindent 12 }}
          securityContext: {{- toYaml .Values.securityContext | nindent 12 }}
          volumeMounts:
            - {{- include "grove.tokenMount" . | nindent 14 }}
            - {name: config, mountPath: /etc/grove-operator/config, readOnly: true}
            - {name: tmp, mountPath: /tmp}
            {{- if not (include "grove.autoCertificates" .) }}
            - {name: certificates, mountPath: {{ $server.webhooks.serverCertDir | quote }}, readOnly: true}
            {{- end }}
      volumes:
        - name: token
          projected:
            sources:
              - serviceAccountToken: {path: token, expirationSeconds: 43200}
              - configMap:
                  name: kube-root-ca.crt
                  items: [{key: ca.crt, path: ca.crt}]
              - downwardAPI:
                  items: [{path: namespace, fieldRef: {fieldPath: metadata.namespace}}]
        - name: config
          downwardAPI:
            items:
              - path: config.yaml
                fieldRef: {fieldPath: "metadata.annotations['grove.io/config']"}
        # Python's TLS reads keys only from files, and these should not reach a disk.
        - name: tmp
          emptyDir: {medium: Memory, sizeLimit: 8Mi}
        {{- if not (include "grove.autoCertificates" .) }}
        - name: certificates
          secret: {secretName: {{ $server.webhooks.secretName | quote }}}
        {{- end }}
