# Made from src/api by `TGSYNC_REGENERATE=1 cargo test --test deploy generated`.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: targetgroupsyncs.tgsync.dev
spec:
  group: tgsync.dev
  names:
    kind: TargetGroupSync
    plural: targetgroupsyncs
    shortNames:
    - tgs
    singular: targetgroupsync
  scope: Namespaced
  versions:
  - additionalPrinterColumns:
    - jsonPath: .status.conditions[?(@.type=="Ready")].status
      name: Ready
      type: string
    - jsonPath: .status.conditions[?(@.type=="Ready")].reason
      name: Reason
      type: string
    - jsonPath: .status.targetCount
      name: Targets
      type: integer
    - jsonPath: .status.conditions[?(@.type=="Serving")].reason
      name: Serving
      type: string
    - jsonPath: .status.reconciledAt
      name: Reconciled
      type: date
    - jsonPath: .spec.targetGroup.arn
      name: Group
      priority: 1
      type: string
    - jsonPath: .status.conditions[?(@.type=="Ready")].message
      name: Message
      priority: 1
      type: string
    - jsonPath: .status.conditions[?(@.type=="Serving")].message
      name: Health
      priority: 1
      type: string
    name: v1
    schema:
      openAPIV3Schema:
        description: >-
          What tgsync last did for the TargetGroupBinding of the same name. Safe to
          delete; not meant to be edited.
        properties:
          spec:
            description: Which binding and group a record is about.
            properties:
              assisted:
                description: >-
                  Written beside another controller, so the group may have changed without the
                  record.
                type: boolean
              bindingGeneration:
                format: int64
                type: integer
              bindingUID:
                type: string
              format:
                description: The layout of this record. A replica rebuilds one whose format it does not know.
                format: int32
                type: integer
              shared:
                description: The group is shared, and the record lists only this cluster's targets.
                type: boolean
              targetGroup:
                description: Absent until the binding's group has been found.
                properties:
                  arn:
                    description: A well-formed target group ARN.
                    type: string
                  ipAddressType:
                    description: The address family of a group's targets.
                    enum:
                    - ipv4
                    - ipv6
                    type: string
                  port:
                    format: int32
                    type: integer
                  protocol:
                    type: string
                  targetType:
                    description: What a group's targets are.
                    enum:
                    - ip
                    - instance
                    - lambda
                    - alb
                    - other
                    type: string
                  vpcID:
                    type: string
                required:
                - arn
                - ipAddressType
                - targetType
                type: object
            required:
            - bindingGeneration
            - bindingUID
            - format
            type: object
          status:
            properties:
              conditions:
                default: []
                items:
                  description: >-
                    Type and reason are free text here, so that those of a later release still
                    parse.
                  properties:
                    lastTransitionTime:
                      type: string
                    message:
                      type: string
                    reason:
                      type: string
                    status:
                      enum:
                      - "True"
                      - "False"
                      - Unknown
                      type: string
                    type:
                      type: string
                  required:
                  - lastTransitionTime
                  - message
                  - reason
                  - status
                  - type
                  type: object
                type: array
              driftStreak:
                default: 0
                description: How many audits in a row found the group changed by someone else.
                format: int32
                type: integer
              endpointsChangedAt:
                description: The newest time found on those slices.
                type: string
              intent:
                description: >-
                  Present while a write may be on its way to AWS, so that targets cannot be
                  trusted.
                properties:
                  term:
                    description: One unbroken stretch of leadership. Unlike `leaseTransitions`, it never repeats.
                    type: string
                required:
                - term
                type: object
              reconciledAt:
                type: string
              slices:
                default: []
                description: The EndpointSlices that the leader was working from.
                items:
                  properties:
                    generation:
                      format: int64
                      type: integer
                    uid:
                      type: string
                  required:
                  - generation
                  - uid
                  type: object
                type: array
              targetCount:
                format: int64
                type: integer
              targets:
                description: >-
                  The group's members that are the binding's own. Absent means unknown, which is
                  not the same as empty.
                items:
                  type: string
                type: array
              writer:
                description: The leader's term that wrote this record.
                type: string
            required:
            - reconciledAt
            - writer
            type: object
        required:
        - spec
        title: TargetGroupSync
        type: object
    served: true
    storage: true
