# Made from src/api by `TGSYNC_REGENERATE=1 cargo test --test deploy generated`.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: targetgroupbindings.elbv2.k8s.aws
spec:
  group: elbv2.k8s.aws
  names:
    kind: TargetGroupBinding
    plural: targetgroupbindings
    singular: targetgroupbinding
  scope: Namespaced
  versions:
  - additionalPrinterColumns:
    - jsonPath: .spec.serviceRef.name
      name: SERVICE-NAME
      type: string
    - jsonPath: .spec.serviceRef.port
      name: SERVICE-PORT
      type: string
    - jsonPath: .spec.targetType
      name: TARGET-TYPE
      type: string
    - jsonPath: .status.conditions[?(@.type=="Ready")].status
      name: READY
      type: string
    - jsonPath: .status.conditions[?(@.type=="Serving")].status
      name: SERVING
      type: string
    - jsonPath: .status.healthyTargets
      name: HEALTHY
      type: integer
    - jsonPath: .spec.targetGroupARN
      name: ARN
      priority: 1
      type: string
    - jsonPath: .spec.targetGroupName
      name: NAME
      priority: 2
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: AGE
      type: date
    name: v1beta1
    schema:
      openAPIV3Schema:
        description: Keeps a target group equal to the endpoints of a Service.
        properties:
          spec:
            description: Ties one port of a Service to an existing target group.
            properties:
              assumeRoleExternalId:
                description: The external id that the role's trust policy asks for.
                type: string
              iamRoleArnToAssume:
                description: A role in the account that owns the group.
                type: string
              ipAddressType:
                description: Must be the group's address family. Taken from the group when absent.
                enum:
                - ipv4
                - ipv6
                type: string
              multiClusterTargetGroup:
                description: Set when other clusters or bindings put targets in the same group.
                type: boolean
              networking:
                description: Security group rules that let the load balancer reach the targets.
                properties:
                  ingress:
                    description: Who may reach the targets, and on which ports.
                    items:
                      properties:
                        from:
                          description: The sources of the traffic.
                          items:
                            properties:
                              ipBlock:
                                description: A range of addresses.
                                properties:
                                  cidr:
                                    type: string
                                required:
                                - cidr
                                type: object
                              securityGroup:
                                description: The members of a security group. Wins over ipBlock.
                                properties:
                                  groupID:
                                    type: string
                                required:
                                - groupID
                                type: object
                            type: object
                          type: array
                        ports:
                          description: The ports to open to each source.
                          items:
                            properties:
                              port:
                                description: A number or a container port's name. Absent means every port.
                                x-kubernetes-int-or-string: true
                              protocol:
                                description: TCP when absent.
                                enum:
                                - TCP
                                - UDP
                                type: string
                            type: object
                          type: array
                      required:
                      - from
                      - ports
                      type: object
                    type: array
                type: object
              nodeSelector:
                description: Limits which nodes an instance binding registers.
                properties:
                  matchExpressions:
                    description: >-
                      matchExpressions is a list of label selector requirements. The requirements are
                      ANDed.
                    items:
                      description: >-
                        A label selector requirement is a selector that contains values, a key, and an
                        operator that relates the key and values.
                      properties:
                        key:
                          description: key is the label key that the selector applies to.
                          type: string
                        operator:
                          description: >-
                            operator represents a key's relationship to a set of values. Valid operators
                            are In, NotIn, Exists and DoesNotExist.
                          type: string
                        values:
                          description: >-
                            values is an array of string values. If the operator is In or NotIn, the values
                            array must be non-empty. If the operator is Exists or DoesNotExist, the values
                            array must be empty. This array is replaced during a strategic merge patch.
                          items:
                            type: string
                          type: array
                      required:
                      - key
                      - operator
                      type: object
                    type: array
                  matchLabels:
                    additionalProperties:
                      type: string
                    description: >-
                      matchLabels is a map of {key,value} pairs. A single {key,value} in the
                      matchLabels map is equivalent to an element of matchExpressions, whose key field is
                      "key", the operator is "In", and the values array contains only "value". The
                      requirements are ANDed.
                    type: object
                type: object
              serviceRef:
                description: The Service, in the binding's namespace, whose endpoints become targets.
                properties:
                  name:
                    description: The Service's name.
                    type: string
                  port:
                    description: One of its ports, by name or by number.
                    x-kubernetes-int-or-string: true
                required:
                - name
                - port
                type: object
              targetGroupARN:
                description: The group to manage. Give this or targetGroupName; this one wins.
                type: string
              targetGroupName:
                description: The group to manage, looked up by name.
                type: string
              targetGroupProtocol:
                description: The group's protocol. Taken from the group when absent.
                enum:
                - HTTP
                - HTTPS
                - TCP
                - TLS
                - UDP
                - TCP_UDP
                - QUIC
                - TCP_QUIC
                type: string
              targetType:
                description: Whether pods or nodes are registered. Taken from the group when absent.
                enum:
                - instance
                - ip
                type: string
              vpcID:
                description: Must be the group's VPC. Taken from the group when absent.
                type: string
            required:
            - serviceRef
            type: object
            x-kubernetes-validations:
            - message: set targetGroupARN or targetGroupName
              rule: >-
                has(self.targetGroupARN) && self.targetGroupARN != '' ||
                has(self.targetGroupName) && self.targetGroupName != ''
            - message: nodeSelector needs targetType instance
              rule: "!(has(self.targetType) && self.targetType == 'ip' && has(self.nodeSelector))"
            - message: iamRoleArnToAssume needs targetType ip
              rule: "!(has(self.targetType) && self.targetType == 'instance' && has(self.iamRoleArnToAssume) && self.iamRoleArnToAssume != '')"
            - message: the QUIC protocols need targetType ip
              rule: "!(has(self.targetType) && self.targetType == 'instance' && has(self.targetGroupProtocol) && self.targetGroupProtocol in ['QUIC', 'TCP_QUIC'])"
            - message: vpcID must be vpc- and 8, 17 or 32 lower-case hex digits
              rule: "!(has(self.vpcID) && self.vpcID != '') || self.vpcID.matches('^vpc-([0-9a-f]{8}|[0-9a-f]{17}|[0-9a-f]{32})$')"
            - message: "targetGroupARN must be like arn:aws:elasticloadbalancing:REGION:ACCOUNT:targetgroup/NAME/ID: copy it from AWS"
              rule: "!has(self.targetGroupARN) || self.targetGroupARN == '' || self.targetGroupARN.matches('^arn:aws[a-z-]*:elasticloadbalancing:[a-z0-9-]+:[0-9]{12}:targetgroup/[A-Za-z0-9-]+/[0-9a-z]+$')"
            - message: targetType cannot change unless the binding names another group too
              rule: "!(has(oldSelf.targetType) && (!has(self.targetType) || self.targetType != oldSelf.targetType)) || oldSelf.targetType == '' || (has(oldSelf.targetGroupARN) && (!has(self.targetGroupARN) || self.targetGroupARN != oldSelf.targetGroupARN)) || (has(oldSelf.targetGroupName) && (!has(self.targetGroupName) || self.targetGroupName != oldSelf.targetGroupName))"
            - message: ipAddressType cannot change unless the binding names another group too
              rule: "!(has(oldSelf.ipAddressType) && (!has(self.ipAddressType) || self.ipAddressType != oldSelf.ipAddressType)) || oldSelf.ipAddressType == '' || (has(oldSelf.targetGroupARN) && (!has(self.targetGroupARN) || self.targetGroupARN != oldSelf.targetGroupARN)) || (has(oldSelf.targetGroupName) && (!has(self.targetGroupName) || self.targetGroupName != oldSelf.targetGroupName))"
            - message: vpcID cannot change unless the binding names another group too
              rule: "!(has(oldSelf.vpcID) && (!has(self.vpcID) || self.vpcID != oldSelf.vpcID)) || oldSelf.vpcID == '' || (has(oldSelf.targetGroupARN) && (!has(self.targetGroupARN) || self.targetGroupARN != oldSelf.targetGroupARN)) || (has(oldSelf.targetGroupName) && (!has(self.targetGroupName) || self.targetGroupName != oldSelf.targetGroupName))"
          status:
            properties:
              conditions:
                description: >-
                  Ready says whether the group matches the endpoints, and Serving whether a
                  target can take traffic.
                items:
                  description: >-
                    Condition contains details for one aspect of the current state of this API
                    Resource.
                  properties:
                    lastTransitionTime:
                      description: >-
                        lastTransitionTime is the last time the condition transitioned from one status
                        to another. This should be when the underlying condition changed.  If that is not
                        known, then using the time when the API field changed is acceptable.
                      format: date-time
                      type: string
                    message:
                      description: >-
                        message is a human readable message indicating details about the transition.
                        This may be an empty string.
                      type: string
                    observedGeneration:
                      description: >-
                        observedGeneration represents the .metadata.generation that the condition was
                        set based upon. For instance, if .metadata.generation is currently 12, but the
                        .status.conditions[x].observedGeneration is 9, the condition is out of date with
                        respect to the current state of the instance.
                      format: int64
                      type: integer
                    reason:
                      description: >-
                        reason contains a programmatic identifier indicating the reason for the
                        condition's last transition. Producers of specific condition types may define expected
                        values and meanings for this field, and whether the values are considered a
                        guaranteed API. The value should be a CamelCase string. This field may not be empty.
                      type: string
                    status:
                      description: status of the condition, one of True, False, Unknown.
                      type: string
                    type:
                      description: type of condition in CamelCase or in foo.example.com/CamelCase.
                      type: string
                  required:
                  - lastTransitionTime
                  - message
                  - reason
                  - status
                  - type
                  type: object
                type: array
              healthyTargets:
                description: How many of its targets were healthy at the read that Serving names.
                format: int64
                type: integer
              observedGeneration:
                description: The last generation of the binding that was synced in full.
                format: int64
                type: integer
            type: object
        required:
        - spec
        title: TargetGroupBinding
        type: object
    served: true
    storage: true
    subresources:
      status: {}
  - additionalPrinterColumns:
    - jsonPath: .spec.serviceRef.name
      name: SERVICE-NAME
      type: string
    - jsonPath: .spec.serviceRef.port
      name: SERVICE-PORT
      type: string
    - jsonPath: .spec.targetType
      name: TARGET-TYPE
      type: string
    - jsonPath: .status.conditions[?(@.type=="Ready")].status
      name: READY
      type: string
    - jsonPath: .status.conditions[?(@.type=="Serving")].status
      name: SERVING
      type: string
    - jsonPath: .status.healthyTargets
      name: HEALTHY
      type: integer
    - jsonPath: .spec.targetGroupARN
      name: ARN
      priority: 1
      type: string
    - jsonPath: .spec.targetGroupName
      name: NAME
      priority: 2
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: AGE
      type: date
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: Keeps a target group equal to the endpoints of a Service.
        properties:
          spec:
            description: Ties one port of a Service to an existing target group.
            properties:
              assumeRoleExternalId:
                description: The external id that the role's trust policy asks for.
                type: string
              iamRoleArnToAssume:
                description: A role in the account that owns the group.
                type: string
              multiClusterTargetGroup:
                description: Set when other clusters or bindings put targets in the same group.
                type: boolean
              networking:
                description: Security group rules that let the load balancer reach the targets.
                properties:
                  ingress:
                    description: Who may reach the targets, and on which ports.
                    items:
                      properties:
                        from:
                          description: The sources of the traffic.
                          items:
                            properties:
                              ipBlock:
                                description: A range of addresses.
                                properties:
                                  cidr:
                                    type: string
                                required:
                                - cidr
                                type: object
                              securityGroup:
                                description: The members of a security group. Wins over ipBlock.
                                properties:
                                  groupID:
                                    type: string
                                required:
                                - groupID
                                type: object
                            type: object
                          type: array
                        ports:
                          description: The ports to open to each source.
                          items:
                            properties:
                              port:
                                description: A number or a container port's name. Absent means every port.
                                x-kubernetes-int-or-string: true
                              protocol:
                                description: TCP when absent.
                                enum:
                                - TCP
                                - UDP
                                type: string
                            type: object
                          type: array
                      required:
                      - from
                      - ports
                      type: object
                    type: array
                type: object
              serviceRef:
                description: The Service, in the binding's namespace, whose endpoints become targets.
                properties:
                  name:
                    description: The Service's name.
                    type: string
                  port:
                    description: One of its ports, by name or by number.
                    x-kubernetes-int-or-string: true
                required:
                - name
                - port
                type: object
              targetGroupARN:
                description: The group to manage. Give this or targetGroupName; this one wins.
                type: string
              targetGroupName:
                description: The group to manage, looked up by name.
                type: string
              targetType:
                description: Whether pods or nodes are registered. Taken from the group when absent.
                enum:
                - instance
                - ip
                type: string
            required:
            - serviceRef
            type: object
            x-kubernetes-validations:
            - message: "targetGroupARN must be like arn:aws:elasticloadbalancing:REGION:ACCOUNT:targetgroup/NAME/ID: copy it from AWS"
              rule: "!has(self.targetGroupARN) || self.targetGroupARN == '' || self.targetGroupARN.matches('^arn:aws[a-z-]*:elasticloadbalancing:[a-z0-9-]+:[0-9]{12}:targetgroup/[A-Za-z0-9-]+/[0-9a-z]+$')"
          status:
            properties:
              observedGeneration:
                description: The last generation of the binding that was synced in full.
                format: int64
                type: integer
            type: object
        required:
        - spec
        title: TargetGroupBinding
        type: object
    served: true
    storage: false
    subresources:
      status: {}
