# Generated from src/grove/api by `make generate`. Do not edit.
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: podgangs.scheduler.grove.io
spec:
  group: scheduler.grove.io
  names:
    kind: PodGang
    listKind: PodGangList
    plural: podgangs
    singular: podgang
    shortNames:
    - pg
    categories:
    - grove
  scope: Namespaced
  versions:
  - name: v1alpha1
    served: true
    storage: true
    subresources:
      status: {}
    additionalPrinterColumns:
    - name: Phase
      type: string
      jsonPath: .status.phase
    - name: Age
      type: date
      jsonPath: .metadata.creationTimestamp
    schema:
      openAPIV3Schema:
        description: A PodGang tells a scheduler which pods are of use only together. Grove keeps a base
          gang for each replica of a PodCliqueSet, and a scaled gang for each scaling group replica beyond
          the group's `minAvailable`.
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
            description: What a scheduler must place.
            properties:
              podgroups:
                description: One entry for each PodClique of the gang that is not scaled to zero.
                items:
                  description: The pods of one PodClique.
                  properties:
                    name:
                      description: The PodClique.
                      type: string
                    minReplicas:
                      description: How many of its pods the gang needs.
                      format: int32
                      minimum: 0
                      type: integer
                    podReferences:
                      description: Its live pods, sorted by name.
                      items:
                        description: A reference to an object.
                        properties:
                          namespace:
                            description: Its namespace.
                            type: string
                          name:
                            description: Its name.
                            type: string
                        required:
                        - namespace
                        - name
                        type: object
                      type: array
                    topologyConstraint:
                      description: Where the pods may be placed relative to each other.
                      properties:
                        packConstraint:
                          description: The topology level to pack pods into, as node label keys.
                          properties:
                            required:
                              type: string
                              description: The pods' nodes must agree on this label.
                            preferred:
                              type: string
                              description: The pods' nodes should agree on this label if there is room.
                          type: object
                      type: object
                  required:
                  - name
                  - minReplicas
                  - podReferences
                  type: object
                type: array
              priorityClassName:
                type: string
                description: The PriorityClass of the gang.
              topologyConstraint:
                description: Where the pods may be placed relative to each other.
                properties:
                  packConstraint:
                    description: The topology level to pack pods into, as node label keys.
                    properties:
                      required:
                        type: string
                        description: The pods' nodes must agree on this label.
                      preferred:
                        type: string
                        description: The pods' nodes should agree on this label if there is room.
                    type: object
                type: object
              topologyConstraintGroupConfigs:
                description: Constraints that cover several pod groups.
                items:
                  description: Pod groups that are placed together.
                  properties:
                    name:
                      description: Unique within the gang.
                      type: string
                    podGroupNames:
                      description: Entries of `podgroups`.
                      items:
                        type: string
                      type: array
                    topologyConstraint:
                      description: Where the pods may be placed relative to each other.
                      properties:
                        packConstraint:
                          description: The topology level to pack pods into, as node label keys.
                          properties:
                            required:
                              type: string
                              description: The pods' nodes must agree on this label.
                            preferred:
                              type: string
                              description: The pods' nodes should agree on this label if there is room.
                          type: object
                      type: object
                  required:
                  - name
                  - podGroupNames
                  type: object
                type: array
              reuseReservationRef:
                description: A gang whose place this one may take. Never written by Grove.
                properties:
                  namespace:
                    description: Its namespace.
                    type: string
                  name:
                    description: Its name.
                    type: string
                required:
                - namespace
                - name
                type: object
            required:
            - podgroups
            type: object
          status:
            description: How far the gang has come.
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
              phase:
                default: Pending
                description: Pending until every pod group has `minReplicas` pods scheduled, Starting
                  until as many are ready, then Running. It falls back when pods are lost.
                type: string
              lastScheduled:
                format: date-time
                type: string
                description: When the condition Scheduled last turned True.
              lastReady:
                format: date-time
                type: string
                description: When the condition Ready last turned True.
              placedIncarnation:
                format: int32
                minimum: 0
                type: integer
                description: The last incarnation of its cliques in which every scheduler had placed its
                  part.
              placementScore:
                type: number
                description: 'Written by schedulers: how good the placement is, where 1.0 is best.'
            type: object
        required:
        - spec
        type: object
