# Generated from src/grove/api by `make generate`. Do not edit.
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: podcliquescalinggroups.grove.io
spec:
  group: grove.io
  names:
    kind: PodCliqueScalingGroup
    listKind: PodCliqueScalingGroupList
    plural: podcliquescalinggroups
    singular: podcliquescalinggroup
    shortNames:
    - pcsg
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
        labelSelectorPath: .status.selector
    additionalPrinterColumns:
    - name: MinAvail
      type: integer
      jsonPath: .spec.minAvailable
    - name: Replicas
      type: integer
      jsonPath: .spec.replicas
    - name: Available
      type: integer
      jsonPath: .status.availableReplicas
    - name: Scheduled
      type: integer
      jsonPath: .status.scheduledReplicas
    - name: Updated
      type: integer
      jsonPath: .status.updatedReplicas
    - name: PCLQs-Updated
      type: integer
      jsonPath: .status.updateProgress.updatedPodCliquesCount
    - name: PCLQs-Total
      type: integer
      jsonPath: .status.updateProgress.totalPodCliquesCount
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
        description: A PodCliqueScalingGroup scales several PodCliques as one unit, such as the leader
          and the workers of a multi-node model instance. Grove creates it from a PodCliqueSet; you may
          scale it, and other edits are undone.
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
            description: The size and members of a scaling group.
            properties:
              replicas:
                default: 1
                description: The number of copies of the member cliques. At 0 the group blocks nothing.
                format: int32
                minimum: 0
                type: integer
              minAvailable:
                default: 1
                description: How many replicas belong to the base gang, and must be available for the
                  group to be. Each further replica is a gang of its own. Cannot be changed.
                format: int32
                minimum: 0
                type: integer
              cliqueNames:
                description: The member cliques, by their names in the set's template. Cannot be changed.
                items:
                  type: string
                type: array
            required:
            - cliqueNames
            type: object
          status:
            description: The state of a group's replicas.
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
                description: A copy of `spec.replicas`, or of its last value within the limits.
                format: int32
                minimum: 0
                type: integer
              scheduledReplicas:
                default: 0
                description: Replicas in which every clique has `minAvailable` scheduled pods.
                format: int32
                minimum: 0
                type: integer
              availableReplicas:
                default: 0
                description: Replicas in which every clique has `minAvailable` ready pods.
                format: int32
                minimum: 0
                type: integer
              updatedReplicas:
                default: 0
                description: Available replicas that run the current template.
                format: int32
                minimum: 0
                type: integer
              mostScheduledReplicas:
                default: 0
                description: The most replicas, up to its present size, that it has had scheduled at once.
                format: int32
                minimum: 0
                type: integer
              outdatedReplicas:
                default: 0
                description: Replicas that are on an earlier template, in whole or in part.
                format: int32
                minimum: 0
                type: integer
              incarnation:
                default: 0
                description: The value of the annotation grove.io/incarnation that this status describes.
                format: int32
                minimum: 0
                type: integer
              selector:
                type: string
                description: The label selector of the scale subresource. It selects the pods of all members.
              currentPodCliqueSetGenerationHash:
                type: string
                description: The set's generation hash that all replicas have reached.
              updateProgress:
                description: The latest update of a group's replicas.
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
                  lastProgressedAt:
                    format: date-time
                    type: string
                    description: When a replica was last replaced. Absent unless `progressDeadline` is
                      running.
                  updatedPodCliquesCount:
                    default: 0
                    description: Member cliques that are updated.
                    format: int32
                    minimum: 0
                    type: integer
                  totalPodCliquesCount:
                    default: 0
                    description: Member cliques over all replicas.
                    format: int32
                    minimum: 0
                    type: integer
                  readyReplicaIndicesSelectedToUpdate:
                    description: Written by older releases of Go Grove only.
                    properties:
                      current:
                        description: The replica being replaced.
                        format: int32
                        minimum: 0
                        type: integer
                      completed:
                        description: The replicas already replaced.
                        items:
                          format: int32
                          minimum: 0
                          type: integer
                        type: array
                    required:
                    - current
                    type: object
                required:
                - podCliqueSetGenerationHash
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
        labelSelectorPath: .status.selector
    additionalPrinterColumns:
    - name: MinAvail
      type: integer
      jsonPath: .spec.minAvailable
    - name: Replicas
      type: integer
      jsonPath: .spec.replicas
    - name: Available
      type: integer
      jsonPath: .status.availableReplicas
    - name: Scheduled
      type: integer
      jsonPath: .status.scheduledReplicas
    - name: Updated
      type: integer
      jsonPath: .status.updatedReplicas
    - name: PCLQs-Updated
      type: integer
      jsonPath: .status.updateProgress.updatedPodCliquesCount
    - name: PCLQs-Total
      type: integer
      jsonPath: .status.updateProgress.totalPodCliquesCount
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
        description: A PodCliqueScalingGroup scales several PodCliques as one unit, such as the leader
          and the workers of a multi-node model instance. Grove creates it from a PodCliqueSet; you may
          scale it, and other edits are undone.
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
            description: The size and members of a scaling group.
            properties:
              replicas:
                default: 1
                description: The number of copies of the member cliques. At 0 the group blocks nothing.
                format: int32
                minimum: 0
                type: integer
              minAvailable:
                default: 1
                description: How many replicas belong to the base gang, and must be available for the
                  group to be. Each further replica is a gang of its own. Cannot be changed.
                format: int32
                minimum: 0
                type: integer
              cliqueNames:
                description: The member cliques, by their names in the set's template. Cannot be changed.
                items:
                  type: string
                type: array
            required:
            - cliqueNames
            type: object
          status:
            description: The state of a group's replicas.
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
                description: A copy of `spec.replicas`, or of its last value within the limits.
                format: int32
                minimum: 0
                type: integer
              scheduledReplicas:
                default: 0
                description: Replicas in which every clique has `minAvailable` scheduled pods.
                format: int32
                minimum: 0
                type: integer
              availableReplicas:
                default: 0
                description: Replicas in which every clique has `minAvailable` ready pods.
                format: int32
                minimum: 0
                type: integer
              updatedReplicas:
                default: 0
                description: Available replicas that run the current template.
                format: int32
                minimum: 0
                type: integer
              mostScheduledReplicas:
                default: 0
                description: The most replicas, up to its present size, that it has had scheduled at once.
                format: int32
                minimum: 0
                type: integer
              outdatedReplicas:
                default: 0
                description: Replicas that are on an earlier template, in whole or in part.
                format: int32
                minimum: 0
                type: integer
              incarnation:
                default: 0
                description: The value of the annotation grove.io/incarnation that this status describes.
                format: int32
                minimum: 0
                type: integer
              selector:
                type: string
                description: The label selector of the scale subresource. It selects the pods of all members.
              currentPodCliqueSetGenerationHash:
                type: string
                description: The set's generation hash that all replicas have reached.
              updateProgress:
                description: The latest update of a group's replicas.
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
                  lastProgressedAt:
                    format: date-time
                    type: string
                    description: When a replica was last replaced. Absent unless `progressDeadline` is
                      running.
                  updatedPodCliquesCount:
                    default: 0
                    description: Member cliques that are updated.
                    format: int32
                    minimum: 0
                    type: integer
                  totalPodCliquesCount:
                    default: 0
                    description: Member cliques over all replicas.
                    format: int32
                    minimum: 0
                    type: integer
                  readyReplicaIndicesSelectedToUpdate:
                    description: Written by older releases of Go Grove only.
                    properties:
                      current:
                        description: The replica being replaced.
                        format: int32
                        minimum: 0
                        type: integer
                      completed:
                        description: The replicas already replaced.
                        items:
                          format: int32
                          minimum: 0
                          type: integer
                        type: array
                    required:
                    - current
                    type: object
                required:
                - podCliqueSetGenerationHash
                type: object
            type: object
        required:
        - spec
        type: object
