# The configuration file of llm-d's endpoint picker, for set.yaml. It is not for `kubectl apply`.
apiVersion: llm-d.ai/v1
kind: EndpointPickerConfig
plugins:
  # Chooses one revision for each request before the profiles run, so it belongs to none of them.
  # Despite its name it needs no DisaggregatedSet: it reads only the labels of pods.
  - type: disaggregatedset-rollout-screener
    parameters:
      scope:
        # Grove gives the second label to the leaders of whole instances, and to no worker.
        labelSelector: app.kubernetes.io/part-of=llm,grove.io/serving=true
      revisionGating:
        revisionLabelKey: grove.io/routing-revision
        roleLabelKey: llm-d.ai/role
        requiredRoles: [prefill, decode] # A revision that lacks one gets no requests.
        mode: max-role # Revisions share the requests as they share the role with the most pods.
  - type: prefill-filter
  - type: decode-filter
  - type: queue-scorer
  - type: max-score-picker
  - type: always-disagg-pd-decider
  - type: disagg-profile-handler
    parameters:
      deciders: {prefill: always-disagg-pd-decider}
schedulingProfiles:
  - name: prefill
    plugins: [{pluginRef: prefill-filter}, {pluginRef: queue-scorer}, {pluginRef: max-score-picker}]
  - name: decode
    plugins: [{pluginRef: decode-filter}, {pluginRef: queue-scorer}, {pluginRef: max-score-picker}]
