# Generated from src/grove/api by `make generate`. Do not edit.
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: clustertopologybindings.grove.io
spec:
  group: grove.io
  names:
    kind: ClusterTopologyBinding
    listKind: ClusterTopologyBindingList
    plural: clustertopologybindings
    singular: clustertopologybinding
    shortNames:
    - ct
    categories:
    - grove
  scope: Cluster
  versions:
  - name: v1alpha1
    served: true
    storage: true
    subresources:
      status: {}
    additionalPrinterColumns:
    - name: Domains
      type: string
      jsonPath: .spec.levels[*].domain
    - name: Age
      type: date
      jsonPath: .metadata.creationTimestamp
    schema:
      openAPIV3Schema:
        description: A ClusterTopologyBinding names the levels of the cluster's network, such as zone
          and rack, and binds each to a node label. Topology constraints of PodCliqueSets use these names.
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
            description: The levels of a topology.
            properties:
              levels:
                description: The levels, broadest first.
                items:
                  description: One level of the cluster's topology.
                  properties:
                    domain:
                      description: The name by which constraints refer to the level, such as `zone`, `rack`
                        or `host`.
                      maxLength: 63
                      minLength: 1
                      pattern: ^[a-z][a-z0-9-]*$
                      type: string
                    key:
                      description: The node label whose value tells the domains of this level apart.
                      maxLength: 63
                      minLength: 1
                      pattern: ^(([A-Za-z0-9][-A-Za-z0-9_.]*)?[A-Za-z0-9]/)?([A-Za-z0-9][-A-Za-z0-9_.]*)?[A-Za-z0-9]$
                      type: string
                  required:
                  - domain
                  - key
                  type: object
                minItems: 1
                type: array
              schedulerTopologyBindings:
                description: Schedulers whose topology object Grove must compare with these levels, not
                  write.
                items:
                  description: A scheduler's topology object that someone else manages.
                  properties:
                    schedulerName:
                      description: The scheduler profile.
                      type: string
                    topologyReference:
                      description: The name of the scheduler's topology object.
                      type: string
                  required:
                  - schedulerName
                  - topologyReference
                  type: object
                type: array
            required:
            - levels
            type: object
          status:
            description: Whether the schedulers agree with the binding.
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
              schedulerTopologyStatuses:
                description: One entry for each topology-aware scheduler.
                items:
                  description: How one scheduler's topology object compares with the binding.
                  properties:
                    schedulerName:
                      description: The scheduler profile.
                      type: string
                    topologyReference:
                      description: The name of the scheduler's topology object.
                      type: string
                    inSync:
                      description: Whether it has the binding's node labels, in order.
                      type: boolean
                    message:
                      type: string
                      description: What differs.
                    schedulerBackendTopologyObservedGeneration:
                      format: int64
                      type: integer
                      description: The generation of the object that was compared.
                  required:
                  - schedulerName
                  - topologyReference
                  - inSync
                  type: object
                type: array
            type: object
        required:
        - spec
        type: object
  - name: v1beta1
    served: true
    storage: false
    subresources:
      status: {}
    additionalPrinterColumns:
    - name: Domains
      type: string
      jsonPath: .spec.levels[*].domain
    - name: Age
      type: date
      jsonPath: .metadata.creationTimestamp
    schema:
      openAPIV3Schema:
        description: A ClusterTopologyBinding names the levels of the cluster's network, such as zone
          and rack, and binds each to a node label. Topology constraints of PodCliqueSets use these names.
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
            description: The levels of a topology.
            properties:
              levels:
                description: The levels, broadest first.
                items:
                  description: One level of the cluster's topology.
                  properties:
                    domain:
                      description: The name by which constraints refer to the level, such as `zone`, `rack`
                        or `host`.
                      maxLength: 63
                      minLength: 1
                      pattern: ^[a-z][a-z0-9-]*$
                      type: string
                    key:
                      description: The node label whose value tells the domains of this level apart.
                      maxLength: 63
                      minLength: 1
                      pattern: ^(([A-Za-z0-9][-A-Za-z0-9_.]*)?[A-Za-z0-9]/)?([A-Za-z0-9][-A-Za-z0-9_.]*)?[A-Za-z0-9]$
                      type: string
                  required:
                  - domain
                  - key
                  type: object
                minItems: 1
                type: array
              schedulerTopologyBindings:
                description: Schedulers whose topology object Grove must compare with these levels, not
                  write.
                items:
                  description: A scheduler's topology object that someone else manages.
                  properties:
                    schedulerName:
                      description: The scheduler profile.
                      type: string
                    topologyReference:
                      description: The name of the scheduler's topology object.
                      type: string
                  required:
                  - schedulerName
                  - topologyReference
                  type: object
                type: array
            required:
            - levels
            type: object
          status:
            description: Whether the schedulers agree with the binding.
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
              schedulerTopologyStatuses:
                description: One entry for each topology-aware scheduler.
                items:
                  description: How one scheduler's topology object compares with the binding.
                  properties:
                    schedulerName:
                      description: The scheduler profile.
                      type: string
                    topologyReference:
                      description: The name of the scheduler's topology object.
                      type: string
                    inSync:
                      description: Whether it has the binding's node labels, in order.
                      type: boolean
                    message:
                      type: string
                      description: What differs.
                    schedulerBackendTopologyObservedGeneration:
                      format: int64
                      type: integer
                      description: The generation of the object that was compared.
                  required:
                  - schedulerName
                  - topologyReference
                  - inSync
                  type: object
                type: array
            type: object
        required:
        - spec
        type: object
