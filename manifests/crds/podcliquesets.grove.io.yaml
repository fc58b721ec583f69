# Generated from src/grove/api by `make generate`. Do not edit.
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: podcliquesets.grove.io
spec:
  group: grove.io
  names:
    kind: PodCliqueSet
    listKind: PodCliqueSetList
    plural: podcliquesets
    singular: podcliqueset
    shortNames:
    - pcs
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
    - name: Replicas
      type: integer
      jsonPath: .spec.replicas
    - name: Available
      type: integer
      jsonPath: .status.availableReplicas
    - name: Updated
      type: integer
      jsonPath: .status.updatedReplicas
    - name: PCLQs-Updated
      type: integer
      jsonPath: .status.updateProgress.updatedPodCliquesCount
    - name: PCLQs-Total
      type: integer
      jsonPath: .status.updateProgress.totalPodCliquesCount
    - name: PCSGs-Updated
      type: integer
      jsonPath: .status.updateProgress.updatedPodCliqueScalingGroupsCount
    - name: PCSGs-Total
      type: integer
      jsonPath: .status.updateProgress.totalPodCliqueScalingGroupsCount
    - name: Progress
      type: string
      jsonPath: .status.conditions[?(@.type=="Progressing")].reason
      priority: 1
    - name: Age
      type: date
      jsonPath: .metadata.creationTimestamp
    schema:
      openAPIV3Schema:
        description: 'A PodCliqueSet describes a whole inference workload: its roles (cliques), which
          of them scale together (scaling groups), and how many pods of each must run for it to serve.
          Grove creates the pods and releases them to the scheduler in gangs.'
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
            description: The workload, and how many copies of it to run.
            properties:
              replicas:
                default: 0
                description: The number of copies of the whole template.
                format: int32
                minimum: 0
                type: integer
              updateStrategy:
                description: How pods move to an edited template.
                properties:
                  type:
                    enum:
                    - RollingRecreate
                    - OnDelete
                    - Coherent
                    type: string
                    default: RollingRecreate
                    description: RollingRecreate replaces each component on its own, Coherent replaces
                      the changed components together, and OnDelete replaces a pod only when you delete
                      it.
                  paused:
                    type: boolean
                    description: While true, an update replaces nothing more. Scaling and recovery go
                      on.
                  partition:
                    format: int32
                    minimum: 0
                    type: integer
                    description: Set replicas with a lower index keep their template, also for replacement
                      pods.
                type: object
              revisionHistoryLimit:
                format: int32
                minimum: 0
                type: integer
                description: How many earlier templates are kept although no pod runs them. Defaults to
                  10.
              template:
                description: What one replica of the set consists of.
                properties:
                  cliques:
                    description: The roles. None can be added or removed later.
                    items:
                      description: One role in the workload, such as frontend, prefill leader or decode
                        worker.
                      properties:
                        name:
                          description: A DNS label, unique in the set. It becomes part of PodClique names
                            and pod hostnames.
                          type: string
                        labels:
                          additionalProperties:
                            type: string
                          description: Labels for the PodClique and its pods.
                          type: object
                        annotations:
                          additionalProperties:
                            type: string
                          description: Annotations for the PodClique and its pods.
                          type: object
                        spec:
                          description: The pods of a clique.
                          properties:
                            roleName:
                              type: string
                              description: A description of the role for people and tools. It has no effect.
                            podSpec:
                              description: The spec of every pod, as in `kubectl explain pod.spec`. Grove
                                sets `hostname` and `subdomain`, and adds a scheduling gate and the GROVE_*
                                variables. `schedulerName` selects a scheduler profile of the operator.
                              type: object
                              x-kubernetes-preserve-unknown-fields: true
                            replicas:
                              default: 1
                              description: The number of pods. At 0 the clique leaves its gang and blocks
                                nothing.
                              format: int32
                              minimum: 0
                              type: integer
                            minAvailable:
                              format: int32
                              minimum: 0
                              type: integer
                              description: How many pods are scheduled together with the rest of the gang,
                                and must be ready for the clique to be available. Defaults to the first
                                value of `replicas`, or in v1beta1 to 1. Cannot be changed.
                            startsAfter:
                              description: 'The cliques to start before this one, under CliqueStartupTypeExplicit:
                                clique names in a template, PodClique names in a PodClique.'
                              items:
                                type: string
                              type: array
                            autoScalingConfig:
                              description: Autoscales the clique. Not allowed on a member of a scaling
                                group.
                              properties:
                                minReplicas:
                                  format: int32
                                  minimum: 0
                                  type: integer
                                  description: The fewest replicas to scale in to. Defaults to `replicas`,
                                    or in v1beta1 to `minAvailable`.
                                maxReplicas:
                                  default: 0
                                  description: The most replicas to scale out to. Must be at least `minReplicas`
                                    and `replicas`.
                                  format: int32
                                  minimum: 0
                                  type: integer
                                metrics:
                                  description: What to scale on, as in `kubectl explain hpa.spec.metrics`.
                                    Defaults to 80% CPU.
                                  items:
                                    type: object
                                    x-kubernetes-preserve-unknown-fields: true
                                  type: array
                                  x-kubernetes-list-type: atomic
                              type: object
                          required:
                          - podSpec
                          type: object
                        rollingUpdate:
                          description: The pace of updates, in pods for a clique and in replicas for a
                            scaling group.
                          properties:
                            maxUnavailable:
                              format: int32
                              minimum: 0
                              type: integer
                              description: How many may be unavailable at once. Defaults to 1, or under
                                Coherent to `minAvailable`.
                            progressDeadline:
                              type: string
                              description: How long an update may go without progress before it is reported
                                as stalled, such as `30m`. By default there is no deadline.
                            minReadySeconds:
                              format: int32
                              minimum: 0
                              type: integer
                              description: How long a new pod or replica must have been ready for the
                                update to count on it.
                          type: object
                        topologyConstraint:
                          description: Keeps the pods of each instance close together. Instances are placed
                            independently.
                          properties:
                            topologyName:
                              type: string
                              description: The ClusterTopologyBinding that defines the levels. Defaults
                                to that of the enclosing scaling group or set, and then to `grove-topology`.
                            pack:
                              description: The topology domain to pack each instance into.
                              properties:
                                required:
                                  maxLength: 63
                                  minLength: 1
                                  pattern: ^[a-z][a-z0-9-]*$
                                  type: string
                                  description: All pods must share one domain of this level, such as `rack`.
                                preferred:
                                  maxLength: 63
                                  minLength: 1
                                  pattern: ^[a-z][a-z0-9-]*$
                                  type: string
                                  description: The pods should share one domain of this level if there
                                    is room.
                              type: object
                              x-kubernetes-validations:
                              - message: set required, preferred or both
                                reason: FieldValueRequired
                                rule: has(self.required) || has(self.preferred)
                            packDomain:
                              maxLength: 63
                              minLength: 1
                              pattern: ^[a-z][a-z0-9-]*$
                              type: string
                              description: 'Deprecated: the old name of `pack.required`.'
                          type: object
                          x-kubernetes-validations:
                          - fieldPath: .pack
                            message: say where to pack the pods, with pack.required or pack.preferred
                            reason: FieldValueRequired
                            rule: has(self.pack) || has(self.packDomain)
                          - fieldPath: .pack.required
                            message: packDomain is the old name of this field; remove packDomain
                            rule: '!(has(self.packDomain) && has(self.pack) && has(self.pack.required))'
                        resourceSharing:
                          description: Resource claims shared within this clique.
                          items:
                            description: A ResourceClaim made from a template and shared by pods.
                            properties:
                              name:
                                description: An entry of `resourceClaimTemplates`, or else a ResourceClaimTemplate
                                  object.
                                type: string
                              namespace:
                                type: string
                                description: Where the ResourceClaimTemplate object is. Defaults to the
                                  set's namespace.
                              scope:
                                description: One claim for all replicas at this level, or one for each.
                                enum:
                                - AllReplicas
                                - PerReplica
                                type: string
                            required:
                            - name
                            - scope
                            type: object
                          type: array
                      required:
                      - name
                      - spec
                      type: object
                    type: array
                    x-kubernetes-list-map-keys:
                    - name
                    x-kubernetes-list-type: map
                  podCliqueScalingGroups:
                    description: Cliques that scale together. A clique in no group is standalone.
                    items:
                      description: Cliques that scale together, such as the leader and workers of one
                        model instance.
                      properties:
                        replicas:
                          default: 1
                          description: The number of copies of the member cliques. At 0 the group blocks
                            nothing.
                          format: int32
                          minimum: 0
                          type: integer
                        minAvailable:
                          default: 1
                          description: How many replicas belong to the base gang, and must be available
                            for the group to be. Each further replica is a gang of its own. Cannot be
                            changed.
                          format: int32
                          minimum: 0
                          type: integer
                        cliqueNames:
                          description: The member cliques, by their names in the set's template. Cannot
                            be changed.
                          items:
                            type: string
                          type: array
                        name:
                          description: A DNS label, unique in the set. It becomes part of PodClique names
                            and pod hostnames.
                          type: string
                        annotations:
                          additionalProperties:
                            type: string
                          description: Annotations for the PodCliqueScalingGroup. They do not reach pods.
                          type: object
                        scaleConfig:
                          description: Autoscales the group.
                          properties:
                            minReplicas:
                              format: int32
                              minimum: 0
                              type: integer
                              description: The fewest replicas to scale in to. Defaults to `replicas`,
                                or in v1beta1 to `minAvailable`.
                            maxReplicas:
                              default: 0
                              description: The most replicas to scale out to. Must be at least `minReplicas`
                                and `replicas`.
                              format: int32
                              minimum: 0
                              type: integer
                            metrics:
                              description: What to scale on, as in `kubectl explain hpa.spec.metrics`.
                                Defaults to 80% CPU.
                              items:
                                type: object
                                x-kubernetes-preserve-unknown-fields: true
                              type: array
                              x-kubernetes-list-type: atomic
                          type: object
                        recoveryPolicy:
                          enum:
                          - RecreateAfterDelay
                          - RecreateOnPodFailure
                          type: string
                          description: When a replica is recreated as a whole. RecreateAfterDelay, the
                            default, waits for `terminationDelay`. RecreateOnPodFailure acts as soon as
                            an available replica loses a pod or a container restarts, for engines that
                            a rank cannot rejoin.
                        rollingUpdate:
                          description: The pace of updates, in pods for a clique and in replicas for a
                            scaling group.
                          properties:
                            maxUnavailable:
                              format: int32
                              minimum: 0
                              type: integer
                              description: How many may be unavailable at once. Defaults to 1, or under
                                Coherent to `minAvailable`.
                            progressDeadline:
                              type: string
                              description: How long an update may go without progress before it is reported
                                as stalled, such as `30m`. By default there is no deadline.
                            minReadySeconds:
                              format: int32
                              minimum: 0
                              type: integer
                              description: How long a new pod or replica must have been ready for the
                                update to count on it.
                          type: object
                        topologyConstraint:
                          description: Keeps the pods of each instance close together. Instances are placed
                            independently.
                          properties:
                            topologyName:
                              type: string
                              description: The ClusterTopologyBinding that defines the levels. Defaults
                                to that of the enclosing scaling group or set, and then to `grove-topology`.
                            pack:
                              description: The topology domain to pack each instance into.
                              properties:
                                required:
                                  maxLength: 63
                                  minLength: 1
                                  pattern: ^[a-z][a-z0-9-]*$
                                  type: string
                                  description: All pods must share one domain of this level, such as `rack`.
                                preferred:
                                  maxLength: 63
                                  minLength: 1
                                  pattern: ^[a-z][a-z0-9-]*$
                                  type: string
                                  description: The pods should share one domain of this level if there
                                    is room.
                              type: object
                              x-kubernetes-validations:
                              - message: set required, preferred or both
                                reason: FieldValueRequired
                                rule: has(self.required) || has(self.preferred)
                            packDomain:
                              maxLength: 63
                              minLength: 1
                              pattern: ^[a-z][a-z0-9-]*$
                              type: string
                              description: 'Deprecated: the old name of `pack.required`.'
                          type: object
                          x-kubernetes-validations:
                          - fieldPath: .pack
                            message: say where to pack the pods, with pack.required or pack.preferred
                            reason: FieldValueRequired
                            rule: has(self.pack) || has(self.packDomain)
                          - fieldPath: .pack.required
                            message: packDomain is the old name of this field; remove packDomain
                            rule: '!(has(self.packDomain) && has(self.pack) && has(self.pack.required))'
                        resourceSharing:
                          description: Resource claims shared within this group.
                          items:
                            description: A ResourceClaim shared by the pods of a scaling group.
                            properties:
                              name:
                                description: An entry of `resourceClaimTemplates`, or else a ResourceClaimTemplate
                                  object.
                                type: string
                              namespace:
                                type: string
                                description: Where the ResourceClaimTemplate object is. Defaults to the
                                  set's namespace.
                              scope:
                                description: One claim for all replicas at this level, or one for each.
                                enum:
                                - AllReplicas
                                - PerReplica
                                type: string
                              filter:
                                description: Limits a claim to some pods. Without it every pod gets the
                                  claim.
                                properties:
                                  childCliqueNames:
                                    description: The cliques whose pods get the claim.
                                    items:
                                      type: string
                                    type: array
                                type: object
                            required:
                            - name
                            - scope
                            type: object
                          type: array
                      required:
                      - cliqueNames
                      - name
                      type: object
                    type: array
                    x-kubernetes-list-map-keys:
                    - name
                    x-kubernetes-list-type: map
                  cliqueStartupType:
                    enum:
                    - CliqueStartupTypeAnyOrder
                    - CliqueStartupTypeInOrder
                    - CliqueStartupTypeExplicit
                    type: string
                    default: CliqueStartupTypeAnyOrder
                    description: 'The order in which cliques start: any, that of `cliques`, or as their
                      `startsAfter` says. Cannot be changed.'
                  priorityClassName:
                    type: string
                    description: The PriorityClass of the gangs, and of pods that name none of their own.
                  headlessServiceConfig:
                    description: The headless Service that gives the pods of each set replica their DNS
                      names.
                    properties:
                      publishNotReadyAddresses:
                        default: true
                        description: Publish pods before they are ready, so that ranks can find each other
                          while starting.
                        type: boolean
                    type: object
                  terminationDelay:
                    type: string
                    description: How long a replica may stay below `minAvailable` before it is recreated,
                      such as `90s` or `1h30m`. Defaults to 4h.
                  topologyConstraint:
                    description: Keeps the pods of each instance close together. Instances are placed
                      independently.
                    properties:
                      topologyName:
                        type: string
                        description: The ClusterTopologyBinding that defines the levels. Defaults to that
                          of the enclosing scaling group or set, and then to `grove-topology`.
                      pack:
                        description: The topology domain to pack each instance into.
                        properties:
                          required:
                            maxLength: 63
                            minLength: 1
                            pattern: ^[a-z][a-z0-9-]*$
                            type: string
                            description: All pods must share one domain of this level, such as `rack`.
                          preferred:
                            maxLength: 63
                            minLength: 1
                            pattern: ^[a-z][a-z0-9-]*$
                            type: string
                            description: The pods should share one domain of this level if there is room.
                        type: object
                        x-kubernetes-validations:
                        - message: set required, preferred or both
                          reason: FieldValueRequired
                          rule: has(self.required) || has(self.preferred)
                      packDomain:
                        maxLength: 63
                        minLength: 1
                        pattern: ^[a-z][a-z0-9-]*$
                        type: string
                        description: 'Deprecated: the old name of `pack.required`.'
                    type: object
                    x-kubernetes-validations:
                    - fieldPath: .pack
                      message: say where to pack the pods, with pack.required or pack.preferred
                      reason: FieldValueRequired
                      rule: has(self.pack) || has(self.packDomain)
                    - fieldPath: .pack.required
                      message: packDomain is the old name of this field; remove packDomain
                      rule: '!(has(self.packDomain) && has(self.pack) && has(self.pack.required))'
                  resourceClaimTemplates:
                    description: Claim templates for `resourceSharing` at any level.
                    items:
                      description: A claim template that `resourceSharing` entries of this set can name.
                      properties:
                        name:
                          description: Unique within the set.
                          type: string
                        templateSpec:
                          description: The claim to create, as in `kubectl explain resourceclaimtemplate.spec`.
                          type: object
                          x-kubernetes-preserve-unknown-fields: true
                      required:
                      - name
                      - templateSpec
                      type: object
                    type: array
                  resourceSharing:
                    description: Resource claims shared across the set.
                    items:
                      description: A ResourceClaim shared by the pods of a set.
                      properties:
                        name:
                          description: An entry of `resourceClaimTemplates`, or else a ResourceClaimTemplate
                            object.
                          type: string
                        namespace:
                          type: string
                          description: Where the ResourceClaimTemplate object is. Defaults to the set's
                            namespace.
                        scope:
                          description: One claim for all replicas at this level, or one for each.
                          enum:
                          - AllReplicas
                          - PerReplica
                          type: string
                        filter:
                          description: Limits a claim to some pods. Without it every pod gets the claim.
                          properties:
                            childCliqueNames:
                              description: The cliques whose pods get the claim.
                              items:
                                type: string
                              type: array
                            childScalingGroupNames:
                              description: The scaling groups whose pods get the claim.
                              items:
                                type: string
                              type: array
                          type: object
                      required:
                      - name
                      - scope
                      type: object
                    type: array
                required:
                - cliques
                type: object
            required:
            - template
            type: object
          status:
            description: The state of the set. The condition Available says whether every replica can
              serve, and Progressing what the set is waiting for.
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
              availableReplicas:
                default: 0
                description: Replicas in which every standalone clique and scaling group has `minAvailable`
                  ready.
                format: int32
                minimum: 0
                type: integer
              updatedReplicas:
                default: 0
                description: Available replicas that run the current template.
                format: int32
                minimum: 0
                type: integer
              hpaPodSelector:
                type: string
                description: The label selector of the scale subresource. It selects all pods of the set.
              currentGenerationHash:
                type: string
                description: Names the current pod templates of all cliques together.
              settledGenerationHash:
                type: string
                description: The last generation hash that all replicas had reached. What is created below
                  the partition, or during a pause, is built from it.
              podGangStatuses:
                description: 'Never written: read the PodGangs themselves.'
                items:
                  description: The state of one gang.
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
                    name:
                      description: The PodGang.
                      type: string
                    phase:
                      description: Its phase.
                      enum:
                      - Pending
                      - Starting
                      - Running
                      - Failed
                      - Succeeded
                      type: string
                  required:
                  - name
                  - phase
                  type: object
                type: array
              updateProgress:
                description: The latest update of the set.
                properties:
                  updateStartedAt:
                    format: date-time
                    type: string
                    description: When the update began.
                  updateEndedAt:
                    format: date-time
                    type: string
                    description: When the update finished. Absent while it runs.
                  updatedPodCliquesCount:
                    default: 0
                    description: Standalone cliques that are updated, over all replicas.
                    format: int32
                    minimum: 0
                    type: integer
                  totalPodCliquesCount:
                    default: 0
                    description: Standalone cliques, over all replicas.
                    format: int32
                    minimum: 0
                    type: integer
                  updatedPodCliqueScalingGroupsCount:
                    default: 0
                    description: Scaling groups that are updated, over all replicas.
                    format: int32
                    minimum: 0
                    type: integer
                  totalPodCliqueScalingGroupsCount:
                    default: 0
                    description: Scaling groups, over all replicas.
                    format: int32
                    minimum: 0
                    type: integer
                  inScopeStandalonePodCliques:
                    description: The standalone cliques that a Coherent update replaces.
                    items:
                      type: string
                    type: array
                  inScopePodCliqueScalingGroups:
                    description: The scaling groups that a Coherent update replaces.
                    items:
                      type: string
                    type: array
                  currentlyUpdating:
                    description: The replicas being updated now.
                    items:
                      description: The update of one set replica.
                      properties:
                        updateStartedAt:
                          format: date-time
                          type: string
                          description: When the update began.
                        updateEndedAt:
                          format: date-time
                          type: string
                          description: When the update finished. Absent while it runs.
                        replicaIndex:
                          description: The replica.
                          format: int32
                          minimum: 0
                          type: integer
                        inFlightEpochs:
                          description: Written by Go Grove only.
                          items:
                            type: string
                          type: array
                        message:
                          type: string
                          description: What the update is waiting for.
                      required:
                      - replicaIndex
                      type: object
                    type: array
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
    - name: Replicas
      type: integer
      jsonPath: .spec.replicas
    - name: Available
      type: integer
      jsonPath: .status.availableReplicas
    - name: Updated
      type: integer
      jsonPath: .status.updatedReplicas
    - name: PCLQs-Updated
      type: integer
      jsonPath: .status.updateProgress.updatedPodCliquesCount
    - name: PCLQs-Total
      type: integer
      jsonPath: .status.updateProgress.totalPodCliquesCount
    - name: PCSGs-Updated
      type: integer
      jsonPath: .status.updateProgress.updatedPodCliqueScalingGroupsCount
    - name: PCSGs-Total
      type: integer
      jsonPath: .status.updateProgress.totalPodCliqueScalingGroupsCount
    - name: Progress
      type: string
      jsonPath: .status.conditions[?(@.type=="Progressing")].reason
      priority: 1
    - name: Age
      type: date
      jsonPath: .metadata.creationTimestamp
    schema:
      openAPIV3Schema:
        description: 'A PodCliqueSet describes a whole inference workload: its roles (cliques), which
          of them scale together (scaling groups), and how many pods of each must run for it to serve.
          Grove creates the pods and releases them to the scheduler in gangs.'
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
            description: The workload, and how many copies of it to run.
            properties:
              replicas:
                default: 0
                description: The number of copies of the whole template.
                format: int32
                minimum: 0
                type: integer
              updateStrategy:
                description: How pods move to an edited template.
                properties:
                  type:
                    enum:
                    - RollingRecreate
                    - OnDelete
                    - Coherent
                    type: string
                    default: RollingRecreate
                    description: RollingRecreate replaces each component on its own, Coherent replaces
                      the changed components together, and OnDelete replaces a pod only when you delete
                      it.
                  paused:
                    type: boolean
                    description: While true, an update replaces nothing more. Scaling and recovery go
                      on.
                  partition:
                    format: int32
                    minimum: 0
                    type: integer
                    description: Set replicas with a lower index keep their template, also for replacement
                      pods.
                type: object
              revisionHistoryLimit:
                format: int32
                minimum: 0
                type: integer
                description: How many earlier templates are kept although no pod runs them. Defaults to
                  10.
              template:
                description: What one replica of the set consists of.
                properties:
                  cliques:
                    description: The roles. None can be added or removed later.
                    items:
                      description: One role in the workload, such as frontend, prefill leader or decode
                        worker.
                      properties:
                        name:
                          description: A DNS label, unique in the set. It becomes part of PodClique names
                            and pod hostnames.
                          type: string
                        labels:
                          additionalProperties:
                            type: string
                          description: Labels for the PodClique and its pods.
                          type: object
                        annotations:
                          additionalProperties:
                            type: string
                          description: Annotations for the PodClique and its pods.
                          type: object
                        spec:
                          description: The pods of a clique.
                          properties:
                            roleName:
                              type: string
                              description: A description of the role for people and tools. It has no effect.
                            podSpec:
                              description: The spec of every pod, as in `kubectl explain pod.spec`. Grove
                                sets `hostname` and `subdomain`, and adds a scheduling gate and the GROVE_*
                                variables. `schedulerName` selects a scheduler profile of the operator.
                              type: object
                              x-kubernetes-preserve-unknown-fields: true
                            replicas:
                              default: 1
                              description: The number of pods. At 0 the clique leaves its gang and blocks
                                nothing.
                              format: int32
                              minimum: 0
                              type: integer
                            minAvailable:
                              format: int32
                              minimum: 0
                              type: integer
                              description: How many pods are scheduled together with the rest of the gang,
                                and must be ready for the clique to be available. Defaults to the first
                                value of `replicas`, or in v1beta1 to 1. Cannot be changed.
                            startsAfter:
                              description: 'The cliques to start before this one, under CliqueStartupTypeExplicit:
                                clique names in a template, PodClique names in a PodClique.'
                              items:
                                type: string
                              type: array
                            autoScalingConfig:
                              description: Autoscales the clique. Not allowed on a member of a scaling
                                group.
                              properties:
                                minReplicas:
                                  format: int32
                                  minimum: 0
                                  type: integer
                                  description: The fewest replicas to scale in to. Defaults to `replicas`,
                                    or in v1beta1 to `minAvailable`.
                                maxReplicas:
                                  default: 0
                                  description: The most replicas to scale out to. Must be at least `minReplicas`
                                    and `replicas`.
                                  format: int32
                                  minimum: 0
                                  type: integer
                                metrics:
                                  description: What to scale on, as in `kubectl explain hpa.spec.metrics`.
                                    Defaults to 80% CPU.
                                  items:
                                    type: object
                                    x-kubernetes-preserve-unknown-fields: true
                                  type: array
                                  x-kubernetes-list-type: atomic
                              type: object
                          required:
                          - podSpec
                          type: object
                        rollingUpdate:
                          description: The pace of updates, in pods for a clique and in replicas for a
                            scaling group.
                          properties:
                            maxUnavailable:
                              format: int32
                              minimum: 0
                              type: integer
                              description: How many may be unavailable at once. Defaults to 1, or under
                                Coherent to `minAvailable`.
                            progressDeadline:
                              type: string
                              description: How long an update may go without progress before it is reported
                                as stalled, such as `30m`. By default there is no deadline.
                            minReadySeconds:
                              format: int32
                              minimum: 0
                              type: integer
                              description: How long a new pod or replica must have been ready for the
                                update to count on it.
                          type: object
                        topologyConstraint:
                          description: Keeps the pods of each instance close together. Instances are placed
                            independently.
                          properties:
                            topologyName:
                              type: string
                              description: The ClusterTopologyBinding that defines the levels. Defaults
                                to that of the enclosing scaling group or set, and then to `grove-topology`.
                            pack:
                              description: The topology domain to pack each instance into.
                              properties:
                                required:
                                  maxLength: 63
                                  minLength: 1
                                  pattern: ^[a-z][a-z0-9-]*$
                                  type: string
                                  description: All pods must share one domain of this level, such as `rack`.
                                preferred:
                                  maxLength: 63
                                  minLength: 1
                                  pattern: ^[a-z][a-z0-9-]*$
                                  type: string
                                  description: The pods should share one domain of this level if there
                                    is room.
                              type: object
                              x-kubernetes-validations:
                              - message: set required, preferred or both
                                reason: FieldValueRequired
                                rule: has(self.required) || has(self.preferred)
                            packDomain:
                              maxLength: 63
                              minLength: 1
                              pattern: ^[a-z][a-z0-9-]*$
                              type: string
                              description: 'Deprecated: the old name of `pack.required`.'
                          type: object
                          x-kubernetes-validations:
                          - fieldPath: .pack
                            message: say where to pack the pods, with pack.required or pack.preferred
                            reason: FieldValueRequired
                            rule: has(self.pack) || has(self.packDomain)
                          - fieldPath: .pack.required
                            message: packDomain is the old name of this field; remove packDomain
                            rule: '!(has(self.packDomain) && has(self.pack) && has(self.pack.required))'
                        resourceSharing:
                          description: Resource claims shared within this clique.
                          items:
                            description: A ResourceClaim made from a template and shared by pods.
                            properties:
                              name:
                                description: An entry of `resourceClaimTemplates`, or else a ResourceClaimTemplate
                                  object.
                                type: string
                              namespace:
                                type: string
                                description: Where the ResourceClaimTemplate object is. Defaults to the
                                  set's namespace.
                              scope:
                                description: One claim for all replicas at this level, or one for each.
                                enum:
                                - AllReplicas
                                - PerReplica
                                type: string
                            required:
                            - name
                            - scope
                            type: object
                          type: array
                      required:
                      - name
                      - spec
                      type: object
                    type: array
                    x-kubernetes-list-map-keys:
                    - name
                    x-kubernetes-list-type: map
                  podCliqueScalingGroups:
                    description: Cliques that scale together. A clique in no group is standalone.
                    items:
                      description: Cliques that scale together, such as the leader and workers of one
                        model instance.
                      properties:
                        replicas:
                          default: 1
                          description: The number of copies of the member cliques. At 0 the group blocks
                            nothing.
                          format: int32
                          minimum: 0
                          type: integer
                        minAvailable:
                          default: 1
                          description: How many replicas belong to the base gang, and must be available
                            for the group to be. Each further replica is a gang of its own. Cannot be
                            changed.
                          format: int32
                          minimum: 0
                          type: integer
                        cliqueNames:
                          description: The member cliques, by their names in the set's template. Cannot
                            be changed.
                          items:
                            type: string
                          type: array
                        name:
                          description: A DNS label, unique in the set. It becomes part of PodClique names
                            and pod hostnames.
                          type: string
                        annotations:
                          additionalProperties:
                            type: string
                          description: Annotations for the PodCliqueScalingGroup. They do not reach pods.
                          type: object
                        scaleConfig:
                          description: Autoscales the group.
                          properties:
                            minReplicas:
                              format: int32
                              minimum: 0
                              type: integer
                              description: The fewest replicas to scale in to. Defaults to `replicas`,
                                or in v1beta1 to `minAvailable`.
                            maxReplicas:
                              default: 0
                              description: The most replicas to scale out to. Must be at least `minReplicas`
                                and `replicas`.
                              format: int32
                              minimum: 0
                              type: integer
                            metrics:
                              description: What to scale on, as in `kubectl explain hpa.spec.metrics`.
                                Defaults to 80% CPU.
                              items:
                                type: object
                                x-kubernetes-preserve-unknown-fields: true
                              type: array
                              x-kubernetes-list-type: atomic
                          type: object
                        recoveryPolicy:
                          enum:
                          - RecreateAfterDelay
                          - RecreateOnPodFailure
                          type: string
                          description: When a replica is recreated as a whole. RecreateAfterDelay, the
                            default, waits for `terminationDelay`. RecreateOnPodFailure acts as soon as
                            an available replica loses a pod or a container restarts, for engines that
                            a rank cannot rejoin.
                        rollingUpdate:
                          description: The pace of updates, in pods for a clique and in replicas for a
                            scaling group.
                          properties:
                            maxUnavailable:
                              format: int32
                              minimum: 0
                              type: integer
                              description: How many may be unavailable at once. Defaults to 1, or under
                                Coherent to `minAvailable`.
                            progressDeadline:
                              type: string
                              description: How long an update may go without progress before it is reported
                                as stalled, such as `30m`. By default there is no deadline.
                            minReadySeconds:
                              format: int32
                              minimum: 0
                              type: integer
                              description: How long a new pod or replica must have been ready for the
                                update to count on it.
                          type: object
                        topologyConstraint:
                          description: Keeps the pods of each instance close together. Instances are placed
                            independently.
                          properties:
                            topologyName:
                              type: string
                              description: The ClusterTopologyBinding that defines the levels. Defaults
                                to that of the enclosing scaling group or set, and then to `grove-topology`.
                            pack:
                              description: The topology domain to pack each instance into.
                              properties:
                                required:
                                  maxLength: 63
                                  minLength: 1
                                  pattern: ^[a-z][a-z0-9-]*$
                                  type: string
                                  description: All pods must share one domain of this level, such as `rack`.
                                preferred:
                                  maxLength: 63
                                  minLength: 1
                                  pattern: ^[a-z][a-z0-9-]*$
                                  type: string
                                  description: The pods should share one domain of this level if there
                                    is room.
                              type: object
                              x-kubernetes-validations:
                              - message: set required, preferred or both
                                reason: FieldValueRequired
                                rule: has(self.required) || has(self.preferred)
                            packDomain:
                              maxLength: 63
                              minLength: 1
                              pattern: ^[a-z][a-z0-9-]*$
                              type: string
                              description: 'Deprecated: the old name of `pack.required`.'
                          type: object
                          x-kubernetes-validations:
                          - fieldPath: .pack
                            message: say where to pack the pods, with pack.required or pack.preferred
                            reason: FieldValueRequired
                            rule: has(self.pack) || has(self.packDomain)
                          - fieldPath: .pack.required
                            message: packDomain is the old name of this field; remove packDomain
                            rule: '!(has(self.packDomain) && has(self.pack) && has(self.pack.required))'
                        resourceSharing:
                          description: Resource claims shared within this group.
                          items:
                            description: A ResourceClaim shared by the pods of a scaling group.
                            properties:
                              name:
                                description: An entry of `resourceClaimTemplates`, or else a ResourceClaimTemplate
                                  object.
                                type: string
                              namespace:
                                type: string
                                description: Where the ResourceClaimTemplate object is. Defaults to the
                                  set's namespace.
                              scope:
                                description: One claim for all replicas at this level, or one for each.
                                enum:
                                - AllReplicas
                                - PerReplica
                                type: string
                              filter:
                                description: Limits a claim to some pods. Without it every pod gets the
                                  claim.
                                properties:
                                  childCliqueNames:
                                    description: The cliques whose pods get the claim.
                                    items:
                                      type: string
                                    type: array
                                type: object
                            required:
                            - name
                            - scope
                            type: object
                          type: array
                      required:
                      - cliqueNames
                      - name
                      type: object
                    type: array
                    x-kubernetes-list-map-keys:
                    - name
                    x-kubernetes-list-type: map
                  cliqueStartupType:
                    enum:
                    - CliqueStartupTypeAnyOrder
                    - CliqueStartupTypeInOrder
                    - CliqueStartupTypeExplicit
                    type: string
                    default: CliqueStartupTypeAnyOrder
                    description: 'The order in which cliques start: any, that of `cliques`, or as their
                      `startsAfter` says. Cannot be changed.'
                  priorityClassName:
                    type: string
                    description: The PriorityClass of the gangs, and of pods that name none of their own.
                  headlessServiceConfig:
                    description: The headless Service that gives the pods of each set replica their DNS
                      names.
                    properties:
                      publishNotReadyAddresses:
                        default: true
                        description: Publish pods before they are ready, so that ranks can find each other
                          while starting.
                        type: boolean
                    type: object
                  terminationDelay:
                    type: string
                    description: How long a replica may stay below `minAvailable` before it is recreated,
                      such as `90s` or `1h30m`. Defaults to 4h.
                  topologyConstraint:
                    description: Keeps the pods of each instance close together. Instances are placed
                      independently.
                    properties:
                      topologyName:
                        type: string
                        description: The ClusterTopologyBinding that defines the levels. Defaults to that
                          of the enclosing scaling group or set, and then to `grove-topology`.
                      pack:
                        description: The topology domain to pack each instance into.
                        properties:
                          required:
                            maxLength: 63
                            minLength: 1
                            pattern: ^[a-z][a-z0-9-]*$
                            type: string
                            description: All pods must share one domain of this level, such as `rack`.
                          preferred:
                            maxLength: 63
                            minLength: 1
                            pattern: ^[a-z][a-z0-9-]*$
                            type: string
                            description: The pods should share one domain of this level if there is room.
                        type: object
                        x-kubernetes-validations:
                        - message: set required, preferred or both
                          reason: FieldValueRequired
                          rule: has(self.required) || has(self.preferred)
                      packDomain:
                        maxLength: 63
                        minLength: 1
                        pattern: ^[a-z][a-z0-9-]*$
                        type: string
                        description: 'Deprecated: the old name of `pack.required`.'
                    type: object
                    x-kubernetes-validations:
                    - fieldPath: .pack
                      message: say where to pack the pods, with pack.required or pack.preferred
                      reason: FieldValueRequired
                      rule: has(self.pack) || has(self.packDomain)
                    - fieldPath: .pack.required
                      message: packDomain is the old name of this field; remove packDomain
                      rule: '!(has(self.packDomain) && has(self.pack) && has(self.pack.required))'
                  resourceClaimTemplates:
                    description: Claim templates for `resourceSharing` at any level.
                    items:
                      description: A claim template that `resourceSharing` entries of this set can name.
                      properties:
                        name:
                          description: Unique within the set.
                          type: string
                        templateSpec:
                          description: The claim to create, as in `kubectl explain resourceclaimtemplate.spec`.
                          type: object
                          x-kubernetes-preserve-unknown-fields: true
                      required:
                      - name
                      - templateSpec
                      type: object
                    type: array
                  resourceSharing:
                    description: Resource claims shared across the set.
                    items:
                      description: A ResourceClaim shared by the pods of a set.
                      properties:
                        name:
                          description: An entry of `resourceClaimTemplates`, or else a ResourceClaimTemplate
                            object.
                          type: string
                        namespace:
                          type: string
                          description: Where the ResourceClaimTemplate object is. Defaults to the set's
                            namespace.
                        scope:
                          description: One claim for all replicas at this level, or one for each.
                          enum:
                          - AllReplicas
                          - PerReplica
                          type: string
                        filter:
                          description: Limits a claim to some pods. Without it every pod gets the claim.
                          properties:
                            childCliqueNames:
                              description: The cliques whose pods get the claim.
                              items:
                                type: string
                              type: array
                            childScalingGroupNames:
                              description: The scaling groups whose pods get the claim.
                              items:
                                type: string
                              type: array
                          type: object
                      required:
                      - name
                      - scope
                      type: object
                    type: array
                required:
                - cliques
                type: object
            required:
            - template
            type: object
          status:
            description: The state of the set. The condition Available says whether every replica can
              serve, and Progressing what the set is waiting for.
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
              availableReplicas:
                default: 0
                description: Replicas in which every standalone clique and scaling group has `minAvailable`
                  ready.
                format: int32
                minimum: 0
                type: integer
              updatedReplicas:
                default: 0
                description: Available replicas that run the current template.
                format: int32
                minimum: 0
                type: integer
              hpaPodSelector:
                type: string
                description: The label selector of the scale subresource. It selects all pods of the set.
              currentGenerationHash:
                type: string
                description: Names the current pod templates of all cliques together.
              settledGenerationHash:
                type: string
                description: The last generation hash that all replicas had reached. What is created below
                  the partition, or during a pause, is built from it.
              podGangStatuses:
                description: 'Never written: read the PodGangs themselves.'
                items:
                  description: The state of one gang.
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
                    name:
                      description: The PodGang.
                      type: string
                    phase:
                      description: Its phase.
                      enum:
                      - Pending
                      - Starting
                      - Running
                      - Failed
                      - Succeeded
                      type: string
                  required:
                  - name
                  - phase
                  type: object
                type: array
              updateProgress:
                description: The latest update of the set.
                properties:
                  updateStartedAt:
                    format: date-time
                    type: string
                    description: When the update began.
                  updateEndedAt:
                    format: date-time
                    type: string
                    description: When the update finished. Absent while it runs.
                  updatedPodCliquesCount:
                    default: 0
                    description: Standalone cliques that are updated, over all replicas.
                    format: int32
                    minimum: 0
                    type: integer
                  totalPodCliquesCount:
                    default: 0
                    description: Standalone cliques, over all replicas.
                    format: int32
                    minimum: 0
                    type: integer
                  updatedPodCliqueScalingGroupsCount:
                    default: 0
                    description: Scaling groups that are updated, over all replicas.
                    format: int32
                    minimum: 0
                    type: integer
                  totalPodCliqueScalingGroupsCount:
                    default: 0
                    description: Scaling groups, over all replicas.
                    format: int32
                    minimum: 0
                    type: integer
                  inScopeStandalonePodCliques:
                    description: The standalone cliques that a Coherent update replaces.
                    items:
                      type: string
                    type: array
                  inScopePodCliqueScalingGroups:
                    description: The scaling groups that a Coherent update replaces.
                    items:
                      type: string
                    type: array
                  currentlyUpdating:
                    description: The replicas being updated now.
                    items:
                      description: The update of one set replica.
                      properties:
                        updateStartedAt:
                          format: date-time
                          type: string
                          description: When the update began.
                        updateEndedAt:
                          format: date-time
                          type: string
                          description: When the update finished. Absent while it runs.
                        replicaIndex:
                          description: The replica.
                          format: int32
                          minimum: 0
                          type: integer
                        inFlightEpochs:
                          description: Written by Go Grove only.
                          items:
                            type: string
                          type: array
                        message:
                          type: string
                          description: What the update is waiting for.
                      required:
                      - replicaIndex
                      type: object
                    type: array
                type: object
            type: object
        required:
        - spec
        type: object
