# A Prometheus rule file. It expects the operator's pods under job="grove-operator".
groups:
  - name: grove-operator
    rules:
      - alert: GroveNotReconciling
        # Only the leader has controllers. This holds with election off too.
        expr: absent(controller_runtime_active_workers{job="grove-operator", controller="podcliqueset"})
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: No Grove replica is reconciling, so lost pods are not replaced.
          description: Check the operator's pods, their logs, and who holds the Lease.
      - alert: GroveRestarting
        expr: changes(process_start_time_seconds{job="grove-operator"}[30m]) > 2
        labels: {severity: warning}
        annotations:
          summary: "Grove replica {{ $labels.instance }} keeps restarting."
          description: The last line of its previous log gives the cause.
      - alert: GroveCrashing
        expr: >-
          increase(controller_runtime_reconcile_panics_total{job="grove-operator"}[15m]) > 0
          or increase(controller_runtime_webhook_panics_total{job="grove-operator"}[15m]) > 0
        labels: {severity: warning}
        annotations:
          summary: A reconcile or an admission request of Grove crashed.
          description: This is a bug. The log has the traceback.
      - alert: GroveReconcileErrors
        expr: >-
          sum by (controller) (rate(controller_runtime_reconcile_errors_total{job="grove-operator"}[10m]))
          / sum by (controller) (rate(controller_runtime_reconcile_total{job="grove-operator"}[10m])) > 0.25
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value | humanizePercentage }} of the reconciles of {{ $labels.controller }} fail."
          description: See status.lastErrors of the sets, and the leader's log.
      - alert: GrovePassStuck
        expr: workqueue_longest_running_processor_seconds{job="grove-operator"} > 300
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "A reconcile of {{ $labels.controller }} has run for {{ $value | humanizeDuration }}."
          description: The API server, or another admission webhook, is slow to answer.
      - alert: GroveAdmissionSlow
        expr: >-
          histogram_quantile(0.99, sum by (webhook, le)
          (rate(controller_runtime_webhook_latency_seconds_bucket{job="grove-operator"}[10m]))) > 5
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.webhook }} takes {{ $value | humanizeDuration }}, of at most 10 s."
          description: Check the operator's CPU and the API server's latency.
      - alert: GroveCertificateExpiring
        expr: grove_webhook_certificate_expiry_timestamp_seconds{job="grove-operator"} - time() < 7 * 86400
        for: 15m
        labels: {severity: critical}
        annotations:
          summary: "Grove's webhook certificate expires in {{ $value | humanizeDuration }}."
          description: After that no set can be created or edited. Check what should renew it.
  - name: grove-workloads
    rules:
      # These look back 2 minutes, which bridges a change of leader and a crash loop's brief
      # readiness. They also resolve 2 minutes late.
      - alert: GroveSetNotServing
        expr: >-
          max by (namespace, podcliqueset) (max_over_time(
          grove_podcliqueset_condition{job="grove-operator", condition="Degraded", status="True", reason="NotServing"}[2m]))
        for: 4m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.namespace }}/{{ $labels.podcliqueset }} has stopped serving."
          description: "Run: grove explain -n {{ $labels.namespace }} {{ $labels.podcliqueset }}"
      - alert: GroveSetDegraded
        # A replacement has to load its model, which is no fault.
        expr: >-
          max by (namespace, podcliqueset) (max_over_time(
          grove_podcliqueset_condition{job="grove-operator", condition="Degraded", status="True", reason!="NotServing"}[2m]))
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.namespace }}/{{ $labels.podcliqueset }} serves, but some of its instances or pods are down."
          description: "Run: grove explain -n {{ $labels.namespace }} {{ $labels.podcliqueset }}"
      - alert: GroveSetUnavailable
        # A set that is only starting gets a whole hour to load its model.
        expr: >-
          max by (namespace, podcliqueset) (max_over_time(
          grove_podcliqueset_condition{job="grove-operator", condition="Available", status="False"}[2m]))
          unless on (namespace, podcliqueset) (
          max_over_time(grove_podcliqueset_condition{job="grove-operator", condition="Ready", reason="Starting"}[2m])
          unless on (namespace, podcliqueset) max_over_time(
          grove_podcliqueset_condition{job="grove-operator", condition="Available", status="False"}[2m] offset 30m))
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.namespace }}/{{ $labels.podcliqueset }} has unavailable replicas."
          description: Its condition Progressing says what it waits for.
      - alert: GroveSetBlocked
        expr: >-
          max by (namespace, podcliqueset, reason) (max_over_time(
          grove_podcliqueset_condition{job="grove-operator", condition="Progressing", status="False"}[2m]))
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.namespace }}/{{ $labels.podcliqueset }} cannot go on: {{ $labels.reason }}."
          description: The message of its condition Progressing gives the cause.
      - alert: GroveGangsPending
        expr: >-
          max_over_time(sum by (namespace, podcliqueset)
          (grove_podgangs{job="grove-operator", phase="Pending", reason!="PodGangEmpty"})[2m:15s]) > 0
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value }} gangs of {{ $labels.namespace }}/{{ $labels.podcliqueset }} have no nodes."
          description: The set's condition Progressing says what they need.
      - alert: GroveDrainBlocked
        # A drain also waits while a substitute loads its model, which is no fault.
        expr: >-
          max by (namespace, podcliqueset)
          (max_over_time(grove_eviction_wait_seconds{job="grove-operator"}[2m])) > 1800
        labels: {severity: warning}
        annotations:
          summary: "A drain has waited for {{ $labels.namespace }}/{{ $labels.podcliqueset }} for {{ $value | humanizeDuration }}."
          description: The set's condition Moving says what the drain waits for.
      - alert: GroveGangTerminated
        expr: >-
          sum by (namespace, podcliqueset, cause)
          (increase(grove_gang_terminations_total{job="grove-operator"}[15m])) > 0
        labels: {severity: warning}
        annotations:
          summary: "Grove recreated a replica of {{ $labels.namespace }}/{{ $labels.podcliqueset }}."
          description: The set's Events say which, and why.
