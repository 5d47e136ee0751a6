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
  - apiGroups: [elbv2.k8s.aws]
    resources: [targetgroupbindings]
    verbs: [list, watch]
  - apiGroups: [""]
    resources: [services, pods]
    verbs: [list, watch]
  - apiGroups: [discovery.k8s.io]
    resources: [endpointslices]
    verbs: [list, watch]
  - apiGroups: [""]
    resources: [configmaps]
    verbs: [get]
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
  replicas: 1
  strategy:
    type: RollingUpdate
    rollingUpdate: {maxSurge: 1, maxUnavailable: 0}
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
    spec:
      serviceAccountName: "tgsync"
      automountServiceAccountToken: true
      enableServiceLinks: false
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
      topologySpreadConstraints:
        - topologyKey: topology.kubernetes.io/zone
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          matchLabelKeys: [pod-template-hash]
          labelSelector:
            matchLabels:
              app.kubernetes.io/name: tgsync
              app.kubernetes.io/instance: "tgsync"
        - topologyKey: kubernetes.io/hostname
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          matchLabelKeys: [pod-template-hash]
          labelSelector:
            matchLabels:
              app.kubernetes.io/name: tgsync
              app.kubernetes.io/instance: "tgsync"
