# Generated from src/grove/api by `make generate`. Do not edit.
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: podcliques.grove.io
spec:
  group: grove.io
  names:
    kind: PodClique
    listKind: PodCliqueList
    plural: podcliques
    singular: podclique
    shortNames:
    - pclq
    categories:
    - grove
  scope: Namespaced
  versions:
  - name: v1alpha1
    served: true
    storage: true
    subresources:
      status: {}
      scale:
        specReplicasPath: .spec.replicas
        statusReplicasPath: .status.replicas
        labelSelectorPath: .status.hpaPodSelector
    additionalPrinterColumns:
    - name: MinAvail
      type: integer
      jsonPath: .spec.minAvailable
    - name: Replicas
      type: integer
      jsonPath: .spec.replicas
    - name: Ready
      type: integer
      jsonPath: .status.readyReplicas
    - name: Scheduled
      type: integer
      jsonPath: .status.scheduledReplicas
    - name: Updated
      type: integer
      jsonPath: .status.updatedReplicas
    - name: Gated
      type: integer
      jsonPath: .status.scheduleGatedReplicas
      priority: 1
    - name: MinBreached
      type: string
      jsonPath: .status.conditions[?(@.type=="MinAvailableBreached")].status
      priority: 1
    - name: Update
      type: string
      jsonPath: .status.conditions[?(@.type=="UpdateInProgress")].reason
      priority: 1
    - name: Age
      type: date
      jsonPath: .metadata.creationTimestamp
    schema:
      openAPIV3Schema:
        description: A PodClique is a group of identical pods that play one role, such as the workers
          of one model instance. Grove creates it from a PodCliqueSet; you may scale it, and other edits
          are undone.
        properties:
          apiVersion:
            type: string
            description: The group and version of this schema.
          kind:
            type: string
            description: The kind of this object.
          metadata:
            type: object
          spec:
            description: The pods of a clique.
            properties:
              roleName:
                type: string
                description: A description of the role for people and tools. It has no effect.
              podSpec:
                description: The spec of every pod, as in `kubectl explain pod.spec`. Grove sets `hostname`
                  and `subdomain`, and adds a scheduling gate and the GROVE_* variables. `schedulerName`
                  selects a scheduler profile of the operator.
                type: object
                x-kubernetes-preserve-unknown-fields: true
              replicas:
                default: 1
                description: The number of pods. At 0 the clique leaves its gang and blocks nothing.
                format: int32
                minimum: 0
                type: integer
              minAvailable:
                format: int32
                minimum: 0
                type: integer
                description: How many pods are scheduled together with the rest of the gang, and must
                  be ready for the clique to be available. Defaults to the first value of `replicas`,
                  or in v1beta1 to 1. Cannot be changed.
              startsAfter:
                description: 'The cliques to start before this one, under CliqueStartupTypeExplicit: clique
                  names in a template, PodClique names in a PodClique.'
                items:
                  type: string
                type: array
              autoScalingConfig:
                description: Autoscales the clique. Not allowed on a member of a scaling group.
                properties:
                  minReplicas:
                    format: int32
                    minimum: 0
                    type: integer
                    description: The fewest replicas to scale in to. Defaults to `replicas`, or in v1beta1
                      to `minAvailable`.
                  maxReplicas:
                    default: 0
                    description: The most replicas to scale out to. Must be at least `minReplicas` and
                      `replicas`.
                    format: int32
                    minimum: 0
                    type: integer
                  metrics:
                    description: What to scale on, as in `kubectl explain hpa.spec.metrics`. Defaults
                      to 80% CPU.
                    items:
                      type: object
                      x-kubernetes-preserve-unknown-fields: true
                    type: array
                    x-kubernetes-list-type: atomic
                type: object
            required:
            - podSpec
            type: object
          status:
            description: The state of a clique's pods. No count includes terminating pods.
            properties:
              conditions:
                description: The current state, one entry for each aspect.
                items:
                  description: One aspect of an object's current state.
                  properties:
                    type:
                      description: The aspect, in CamelCase.
                      type: string
                    status:
                      description: Whether the aspect holds.
                      enum:
                      - 'True'
                      - 'False'
                      - Unknown
                      type: string
                    reason:
                      description: Why, in one CamelCase word that programs can match.
                      type: string
                    message:
                      default: ''
                      description: Why, for people.
                      type: string
                    lastTransitionTime:
                      description: When `status` last changed.
                      format: date-time
                      type: string
                    observedGeneration:
                      format: int64
                      type: integer
                      description: The `metadata.generation` that this condition describes.
                  required:
                  - type
                  - status
                  - reason
                  - lastTransitionTime
                  type: object
                type: array
              observedGeneration:
                format: int64
                type: integer
                description: The newest `metadata.generation` that the operator has acted on.
              lastErrors:
                description: Requests for this object or its children that are failing now. Cleared on
                  success.
                items:
                  description: A request of the operator that failed.
                  properties:
                    code:
                      description: What was attempted, as ERR_<ACTION>_<KIND>.
                      type: string
                    description:
                      description: The API server's reason.
                      type: string
                    observedAt:
                      description: When this error first occurred.
                      format: date-time
                      type: string
                  required:
                  - code
                  - description
                  - observedAt
                  type: object
                type: array
              replicas:
                default: 0
                description: Pods that exist.
                format: int32
                minimum: 0
                type: integer
              readyReplicas:
                default: 0
                description: Pods that are ready.
                format: int32
                minimum: 0
                type: integer
              scheduledReplicas:
                default: 0
                description: Pods that are bound to a node.
                format: int32
                minimum: 0
                type: integer
              scheduleGatedReplicas:
                default: 0
                description: Pods that a scheduling gate, Grove's or another, still holds back.
                format: int32
                minimum: 0
                type: integer
              updatedReplicas:
                default: 0
                description: Pods built from the set's newest template.
                format: int32
                minimum: 0
                type: integer
              acceptedReplicas:
                format: int32
                minimum: 0
                type: integer
                description: A copy of `spec.replicas`, or of its last value within the limits.
              established:
                default: false
                description: Whether the clique has had its minimum bound to nodes since it was last at
                  zero, or had all its pods recreated.
                type: boolean
              fittedAt:
                format: date-time
                type: string
                description: When the clique first had its minimum bound to nodes since it was last at
                  zero.
              mostScheduledReplicas:
                default: 0
                description: The most pods, up to its present size, that it has had bound at once.
                format: int32
                minimum: 0
                type: integer
              wasAvailable:
                default: false
                description: Whether the clique has had its present minimum ready. Until then it is never
                  recreated for being below it.
                type: boolean
              incarnation:
                default: 0
                description: The value of the annotation grove.io/incarnation that this status describes.
                format: int32
                minimum: 0
                type: integer
              hpaPodSelector:
                type: string
                description: The label selector of the scale subresource. Absent on members of a scaling
                  group.
              currentPodTemplateHash:
                type: string
                description: The last pod template hash that all pods had, and on which the clique has
                  not failed to start.
              currentPodCliqueSetGenerationHash:
                type: string
                description: The set's generation hash that all pods have reached.
              lastScheduled:
                format: date-time
                type: string
                description: When the condition PodCliqueScheduled last turned True.
              updateProgress:
                description: The latest update of a clique's pods.
                properties:
                  updateStartedAt:
                    format: date-time
                    type: string
                    description: When the update began.
                  updateEndedAt:
                    format: date-time
                    type: string
                    description: When the update finished. Absent while it runs.
                  podCliqueSetGenerationHash:
                    description: The set's generation hash that the update moves to.
                    type: string
                  podTemplateHash:
                    description: The pod template hash that the update moves to.
                    type: string
                  lastProgressedAt:
                    format: date-time
                    type: string
                    description: When a pod was last replaced. Absent unless `progressDeadline` is running.
                  updatedScheduledReplicas:
                    default: 0
                    description: Updated pods that are bound to a node.
                    format: int32
                    minimum: 0
                    type: integer
                  readyPodsSelectedToUpdate:
                    description: Written by older releases of Go Grove only.
                    properties:
                      current:
                        description: The pod being replaced.
                        type: string
                      completed:
                        description: The pods already replaced.
                        items:
                          type: string
                        type: array
                    required:
                    - current
                    type: object
                required:
                - podCliqueSetGenerationHash
                - podTemplateHash
                type: object
            type: object
        required:
        - spec
        type: object
  - name: v1beta1
    served: true
    storage: false
    subresources:
      status: {}
      scale:
        specReplicasPath: .spec.replicas
        statusReplicasPath: .status.replicas
        labelSelectorPath: .status.hpaPodSelector
    additionalPrinterColumns:
    - name: MinAvail
      type: integer
      jsonPath: .spec.minAvailable
    - name: Replicas
      type: integer
      jsonPath: .spec.replicas
    - name: Ready
      type: integer
      jsonPath: .status.readyReplicas
    - name: Scheduled
      type: integer
      jsonPath: .status.scheduledReplicas
    - name: Updated
      type: integer
      jsonPath: .status.updatedReplicas
    - name: Gated
      type: integer
      jsonPath: .status.scheduleGatedReplicas
      priority: 1
    - name: MinBreached
      type: string
      jsonPath: .status.conditions[?(@.type=="MinAvailableBreached")].status
      priority: 1
    - name: Update
      type: string
      jsonPath: .status.conditions[?(@.type=="UpdateInProgress")].reason
      priority: 1
    - name: Age
      type: date
      jsonPath: .metadata.creationTimestamp
    schema:
      openAPIV3Schema:
        description: A PodClique is a group of identical pods that play one role, such as the workers
          of one model instance. Grove creates it from a PodCliqueSet; you may scale it, and other edits
          are undone.
        properties:
          apiVersion:
            type: string
            description: The group and version of this schema.
          kind:
            type: string
            description: The kind of this object.
          metadata:
            type: object
          spec:
            description: The pods of a clique.
            properties:
              roleName:
                type: string
                description: A description of the role for people and tools. It has no effect.
              podSpec:
                description: The spec of every pod, as in `kubectl explain pod.spec`. Grove sets `hostname`
                  and `subdomain`, and adds a scheduling gate and the GROVE_* variables. `schedulerName`
                  selects a scheduler profile of the operator.
                type: object
                x-kubernetes-preserve-unknown-fields: true
              replicas:
                default: 1
                description: The number of pods. At 0 the clique leaves its gang and blocks nothing.
                format: int32
                minimum: 0
                type: integer
              minAvailable:
                format: int32
                minimum: 0
                type: integer
                description: How many pods are scheduled together with the rest of the gang, and must
                  be ready for the clique to be available. Defaults to the first value of `replicas`,
                  or in v1beta1 to 1. Cannot be changed.
              startsAfter:
                description: 'The cliques to start before this one, under CliqueStartupTypeExplicit: clique
                  names in a template, PodClique names in a PodClique.'
                items:
                  type: string
                type: array
              autoScalingConfig:
                description: Autoscales the clique. Not allowed on a member of a scaling group.
                properties:
                  minReplicas:
                    format: int32
                    minimum: 0
                    type: integer
                    description: The fewest replicas to scale in to. Defaults to `replicas`, or in v1beta1
                      to `minAvailable`.
                  maxReplicas:
                    default: 0
                    description: The most replicas to scale out to. Must be at least `minReplicas` and
                      `replicas`.
                    format: int32
                    minimum: 0
                    type: integer
                  metrics:
                    description: What to scale on, as in `kubectl explain hpa.spec.metrics`. Defaults
                      to 80% CPU.
                    items:
                      type: object
                      x-kubernetes-preserve-unknown-fields: true
                    type: array
                    x-kubernetes-list-type: atomic
                type: object
            required:
            - podSpec
            type: object
          status:
            description: The state of a clique's pods. No count includes terminating pods.
            properties:
              conditions:
                description: The current state, one entry for each aspect.
                items:
                  description: One aspect of an object's current state.
                  properties:
                    type:
                      description: The aspect, in CamelCase.
                      type: string
                    status:
                      description: Whether the aspect holds.
                      enum:
                      - 'True'
                      - 'False'
                      - Unknown
                      type: string
                    reason:
                      description: Why, in one CamelCase word that programs can match.
                      type: string
                    message:
                      default: ''
                      description: Why, for people.
                      type: string
                    lastTransitionTime:
                      description: When `status` last changed.
                      format: date-time
                      type: string
                    observedGeneration:
                      format: int64
                      type: integer
                      description: The `metadata.generation` that this condition describes.
                  required:
                  - type
                  - status
                  - reason
                  - lastTransitionTime
                  type: object
                type: array
              observedGeneration:
                format: int64
                type: integer
                description: The newest `metadata.generation` that the operator has acted on.
              lastErrors:
                description: Requests for this object or its children that are failing now. Cleared on
                  success.
                items:
                  description: A request of the operator that failed.
                  properties:
                    code:
                      description: What was attempted, as ERR_<ACTION>_<KIND>.
                      type: string
                    description:
                      description: The API server's reason.
                      type: string
                    observedAt:
                      description: When this error first occurred.
                      format: date-time
                      type: string
                  required:
                  - code
                  - description
                  - observedAt
                  type: object
                type: array
              replicas:
                default: 0
                description: Pods that exist.
                format: int32
                minimum: 0
                type: integer
              readyReplicas:
                default: 0
                description: Pods that are ready.
                format: int32
                minimum: 0
                type: integer
              scheduledReplicas:
                default: 0
                description: Pods that are bound to a node.
                format: int32
                minimum: 0
                type: integer
              scheduleGatedReplicas:
                default: 0
                description: Pods that a scheduling gate, Grove's or another, still holds back.
                format: int32
                minimum: 0
                type: integer
              updatedReplicas:
                default: 0
                description: Pods built from the set's newest template.
                format: int32
                minimum: 0
                type: integer
              acceptedReplicas:
                format: int32
                minimum: 0
                type: integer
                description: A copy of `spec.replicas`, or of its last value within the limits.
              established:
                default: false
                description: Whether the clique has had its minimum bound to nodes since it was last at
                  zero, or had all its pods recreated.
                type: boolean
              fittedAt:
                format: date-time
                type: string
                description: When the clique first had its minimum bound to nodes since it was last at
                  zero.
              mostScheduledReplicas:
                default: 0
                description: The most pods, up to its present size, that it has had bound at once.
                format: int32
                minimum: 0
                type: integer
              wasAvailable:
                default: false
                description: Whether the clique has had its present minimum ready. Until then it is never
                  recreated for being below it.
                type: boolean
              incarnation:
                default: 0
                description: The value of the annotation grove.io/incarnation that this status describes.
                format: int32
                minimum: 0
                type: integer
              hpaPodSelector:
                type: string
                description: The label selector of the scale subresource. Absent on members of a scaling
                  group.
              currentPodTemplateHash:
                type: string
                description: The last pod template hash that all pods had, and on which the clique has
                  not failed to start.
              currentPodCliqueSetGenerationHash:
                type: string
                description: The set's generation hash that all pods have reached.
              lastScheduled:
                format: date-time
                type: string
                description: When the condition PodCliqueScheduled last turned True.
              updateProgress:
                description: The latest update of a clique's pods.
                properties:
                  updateStartedAt:
                    format: date-time
                    type: string
                    description: When the update began.
                  updateEndedAt:
                    format: date-time
                    type: string
                    description: When the update finished. Absent while it runs.
                  podCliqueSetGenerationHash:
                    description: The set's generation hash that the update moves to.
                    type: string
                  podTemplateHash:
                    description: The pod template hash that the update moves to.
                    type: string
                  lastProgressedAt:
                    format: date-time
                    type: string
                    description: When a pod was last replaced. Absent unless `progressDeadline` is running.
                  updatedScheduledReplicas:
                    default: 0
                    description: Updated pods that are bound to a node.
                    format: int32
                    minimum: 0
                    type: integer
                  readyPodsSelectedToUpdate:
                    description: Written by older releases of Go Grove only.
                    properties:
                      current:
                        description: The pod being replaced.
                        type: string
                      completed:
                        description: The pods already replaced.
                        items:
                          type: string
                        type: array
                    required:
                    - current
                    type: object
                required:
                - podCliqueSetGenerationHash
                - podTemplateHash
                type: object
            type: object
        required:
        - spec
        type: object
