# Made from the chart by `TGSYNC_REGENERATE=1 cargo test --test deploy generated`.
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: tgsync
  namespace: "kube-system"
  labels:
    app.kubernetes.io/name: tgsync
    app.kubernetes.io/instance: "tgsync"
    app.kubernetes.io/version: "0.2.0"
spec:
  # Unlike minAvailable, this lets a drain evict a lone replica.
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels:
      app.kubernetes.io/name: tgsync
      app.kubernetes.io/instance: "tgsync"
---
apiVersion: v1
kind: ServiceAccount
metadata:
  name: "tgsync"
  namespace: "kube-system"
  labels:
    app.kubernetes.io/name: tgsync
    app.kubernetes.io/instance: "tgsync"
    app.kubernetes.io/version: "0.2.0"
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  annotations:
    argocd.argoproj.io/sync-options: Prune=false,Delete=false
    helm.sh/resource-policy: keep
    kustomize.toolkit.fluxcd.io/prune: disabled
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
        description: What tgsync last did for the TargetGroupBinding of the same name.
          Safe to delete; not meant to be edited.
        properties:
          spec:
            description: Which binding and group a record is about.
            properties:
              assisted:
                description: Written beside another controller, so the group may have
                  changed without the record.
                type: boolean
              bindingGeneration:
                format: int64
                type: integer
              bindingUID:
                type: string
              format:
                description: The layout of this record. A replica rebuilds one whose
                  format it does not know.
                format: int32
                type: integer
              shared:
                description: The group is shared, and the record lists only this cluster's
                  targets.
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
                  description: Type and reason are free text here, so that those of
                    a later release still parse.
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
                description: How many audits in a row found the group changed by someone
                  else.
                format: int32
                type: integer
              endpointsChangedAt:
                description: The newest time found on those slices.
                type: string
              intent:
                description: Present while a write may be on its way to AWS, so that
                  targets cannot be trusted.
                properties:
                  term:
                    description: One unbroken stretch of leadership. Unlike `leaseTransitions`,
                      it never repeats.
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
                description: The group's members that are the binding's own. Absent
                  means unknown, which is not the same as empty.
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
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: tgsync
  labels:
    app.kubernetes.io/name: tgsync
    app.kubernetes.io/instance: "tgsync"
    app.kubernetes.io/version: "0.2.0"
rules:
  - apiGroups: [""]
    resources: [nodes]
    verbs: [list, watch]
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    verbs: [list, watch]
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    resourceNames: ["aws-load-balancer-controller-leader"]
    verbs: [get, list, watch]
  - apiGroups: [elbv2.k8s.aws]
    resources: [targetgroupbindings]
    verbs: [get, list, watch, patch]
  - apiGroups: [""]
    resources: [services, pods]
    verbs: [get, list, watch]
  - apiGroups: [discovery.k8s.io]
    resources: [endpointslices]
    verbs: [list, watch]
  - apiGroups: [tgsync.dev]
    resources: [targetgroupsyncs]
    verbs: [get, list, watch, create, update, patch]
  - apiGroups: [""]
    resources: [pods/status]
    verbs: [patch]
  - apiGroups: [elbv2.k8s.aws]
    resources: [targetgroupbindings/status]
    verbs: [patch]
  - apiGroups: [""]
    resources: [events]
    verbs: [create, patch]
  - apiGroups: [""]
    resources: [configmaps]
    verbs: [get, create, patch, delete]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: tgsync
  labels:
    app.kubernetes.io/name: tgsync
    app.kubernetes.io/instance: "tgsync"
    app.kubernetes.io/version: "0.2.0"
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: tgsync}
subjects:
  - kind: ServiceAccount
    name: "tgsync"
    namespace: "kube-system"
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: tgsync-lease
  namespace: "kube-system"
  labels:
    app.kubernetes.io/name: tgsync
    app.kubernetes.io/instance: "tgsync"
    app.kubernetes.io/version: "0.2.0"
rules:
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    resourceNames: ["tgsync"]
    verbs: [get, list, watch, patch]
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    verbs: [create]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: tgsync-lease
  namespace: "kube-system"
  labels:
    app.kubernetes.io/name: tgsync
    app.kubernetes.io/instance: "tgsync"
    app.kubernetes.io/version: "0.2.0"
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: tgsync-lease}
subjects:
  - kind: ServiceAccount
    name: "tgsync"
    namespace: "kube-system"
---
apiVersion: v1
kind: Service
metadata:
  name: tgsync
  namespace: "kube-system"
  labels:
    app.kubernetes.io/name: tgsync
    app.kubernetes.io/instance: "tgsync"
    app.kubernetes.io/version: "0.2.0"
spec:
  selector:
    app.kubernetes.io/name: tgsync
    app.kubernetes.io/instance: "tgsync"
  ports:
    - {name: admin, port: 9090, targetPort: admin}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: tgsync
  namespace: "kube-system"
  labels:
    app.kubernetes.io/name: tgsync
    app.kubernetes.io/instance: "tgsync"
    app.kubernetes.io/version: "0.2.0"
spec:
  replicas: 2
  strategy:
    type: RollingUpdate
    # There may be no node for one more replica, so one makes room while the others stay warm.
    rollingUpdate: {maxSurge: 0, maxUnavailable: 1}
  selector:
    matchLabels:
      app.kubernetes.io/name: tgsync
      app.kubernetes.io/instance: "tgsync"
  template:
    metadata:
      labels:
        app.kubernetes.io/name: tgsync
        app.kubernetes.io/instance: "tgsync"
        app.kubernetes.io/version: "0.2.0"
        # Only pods with this label repel each other, so an update that drops the rule can start.
        tgsync.dev/one-per-node: "true"
    spec:
      serviceAccountName: "tgsync"
      automountServiceAccountToken: true
      enableServiceLinks: false
      priorityClassName: "system-cluster-critical"
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        runAsGroup: 65532
        fsGroup: 65532
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: tgsync
          image: "tgsync:0.2.0"
          imagePullPolicy: IfNotPresent
          args: [run, --config, /etc/tgsync/config/tgsync.yaml]
          env:
            - name: POD_NAME
              valueFrom: {fieldRef: {fieldPath: metadata.name}}
            - name: POD_NAMESPACE
              valueFrom: {fieldRef: {fieldPath: metadata.namespace}}
          ports:
            - name: admin
              containerPort: 9090
          # tgsync gives its engine 5 s to answer either probe.
          livenessProbe:
            httpGet: {path: /healthz, port: admin}
            periodSeconds: 10
            timeoutSeconds: 6
          readinessProbe:
            httpGet: {path: /readyz, port: admin}
            periodSeconds: 2
            timeoutSeconds: 6
          resources:
            requests:
              cpu: 100m
              memory: 96Mi
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          terminationMessagePolicy: FallbackToLogsOnError
          volumeMounts:
            - {name: config, mountPath: /etc/tgsync/config, readOnly: true}
      volumes:
        - name: config
          configMap: {name: "tgsync"}
      affinity:
        podAntiAffinity:
          requiredDuringSchedulingIgnoredDuringExecution:
            - topologyKey: kubernetes.io/hostname
              labelSelector:
                matchLabels:
                  app.kubernetes.io/name: tgsync
                  app.kubernetes.io/instance: "tgsync"
                  tgsync.dev/one-per-node: "true"
      topologySpreadConstraints:
        - topologyKey: topology.kubernetes.io/zone
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          matchLabelKeys: [pod-template-hash]
          labelSelector:
            matchLabels:
              app.kubernetes.io/name: tgsync
              app.kubernetes.io/instance: "tgsync"
---
apiVersion: flowcontrol.apiserver.k8s.io/v1
kind: FlowSchema
metadata:
  name: tgsync-lease
  labels:
    app.kubernetes.io/name: tgsync
    app.kubernetes.io/instance: "tgsync"
    app.kubernetes.io/version: "0.2.0"
spec:
  priorityLevelConfiguration: {name: leader-election}
  matchingPrecedence: 250
  distinguisherMethod: {type: ByUser}
  rules:
    - subjects:
        - kind: ServiceAccount
          serviceAccount:
            name: "tgsync"
            namespace: "kube-system"
      resourceRules:
        - apiGroups: [coordination.k8s.io]
          resources: [leases]
          verbs: [get, create, patch]
          namespaces: ["kube-system"]
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: tgsync
  labels:
    app.kubernetes.io/name: tgsync
    app.kubernetes.io/instance: "tgsync"
    app.kubernetes.io/version: "0.2.0"
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - {apiGroups: [""], apiVersions: ["*"], resources: [configmaps], operations: [CREATE, UPDATE, DELETE]}
      - apiGroups: [admissionregistration.k8s.io]
        apiVersions: ["*"]
        resources: [mutatingwebhookconfigurations, validatingwebhookconfigurations]
        operations: [UPDATE]
  matchConditions:
    - name: is-tgsync
      expression: "request.userInfo.username == \"system:serviceaccount:kube-system:tgsync\""
  variables:
    - {name: isConfigMap, expression: "request.resource.resource == 'configmaps'"}
    - {name: new, expression: dyn(object)}
    - {name: old, expression: dyn(oldObject)}
    # All that can be set in a webhook configuration but the caBundles.
    - name: newMetadata
      expression: >-
        [variables.new.metadata].map(it, [
          dyn(it.?labels), dyn(it.?annotations), dyn(it.?ownerReferences), dyn(it.?finalizers)])
    - name: newWebhooks
      expression: >-
        variables.new.?webhooks.orValue([]).map(it, [
          dyn(it.name), dyn(it.clientConfig.?url), dyn(it.clientConfig.?service), dyn(it.?rules),
          dyn(it.?namespaceSelector), dyn(it.?objectSelector), dyn(it.?matchConditions), dyn(it.?matchPolicy),
          dyn(it.?failurePolicy), dyn(it.?reinvocationPolicy), dyn(it.?sideEffects), dyn(it.?timeoutSeconds),
          dyn(it.?admissionReviewVersions)])
    - name: oldMetadata
      expression: >-
        [variables.old.metadata].map(it, [
          dyn(it.?labels), dyn(it.?annotations), dyn(it.?ownerReferences), dyn(it.?finalizers)])
    - name: oldWebhooks
      expression: >-
        variables.old.?webhooks.orValue([]).map(it, [
          dyn(it.name), dyn(it.clientConfig.?url), dyn(it.clientConfig.?service), dyn(it.?rules),
          dyn(it.?namespaceSelector), dyn(it.?objectSelector), dyn(it.?matchConditions), dyn(it.?matchPolicy),
          dyn(it.?failurePolicy), dyn(it.?reinvocationPolicy), dyn(it.?sideEffects), dyn(it.?timeoutSeconds),
          dyn(it.?admissionReviewVersions)])
  validations:
    - expression: "!variables.isConfigMap || request.name.startsWith('aws-lbc-targets-')"
      reason: Forbidden
      message: tgsync may write only the ConfigMaps of shared groups, whose names begin with aws-lbc-targets-
    - expression: >-
        variables.isConfigMap ||
        (variables.newMetadata == variables.oldMetadata && variables.newWebhooks == variables.oldWebhooks)
      reason: Forbidden
      message: tgsync may change nothing in a webhook configuration but the caBundles
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: tgsync
  labels:
    app.kubernetes.io/name: tgsync
    app.kubernetes.io/instance: "tgsync"
    app.kubernetes.io/version: "0.2.0"
spec:
  policyName: tgsync
  validationActions: [Deny]
