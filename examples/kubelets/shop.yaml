apiVersion: v1
kind: Namespace
metadata: {name: shop}
---
apiVersion: v1
kind: Service
metadata: {name: web, namespace: shop}
spec:
  selector: {app: web}
  ports: [{name: http, port: 80, targetPort: 8080}]
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: web, namespace: shop}
spec:
  replicas: 2
  strategy:
    rollingUpdate: {maxSurge: 2, maxUnavailable: 0}
  selector:
    matchLabels: {app: web}
  template:
    metadata:
      labels: {app: web}
    spec:
      containers:
        - name: web
          image: registry.example.com/busybox
          imagePullPolicy: Never
          # Like most servers, it stops on SIGTERM.
          command: [sh, -c, "trap exit TERM; httpd -f -p 8080 & wait"]
          ports: [{containerPort: 8080}]
          readinessProbe: {tcpSocket: {port: 8080}, periodSeconds: 2, timeoutSeconds: 5}
      # One on each node, unless a node is cordoned.
      topologySpreadConstraints:
        - topologyKey: kubernetes.io/hostname
          maxSkew: 1
          whenUnsatisfiable: DoNotSchedule
          nodeTaintsPolicy: Honor
          matchLabelKeys: [pod-template-hash]
          labelSelector:
            matchLabels: {app: web}
---
# A way in to each node's processes.
apiVersion: apps/v1
kind: DaemonSet
metadata: {name: shell, namespace: kube-system}
spec:
  selector:
    matchLabels: {app: shell}
  template:
    metadata:
      labels: {app: shell}
    spec:
      hostPID: true
      hostNetwork: true
      containers:
        - name: shell
          image: registry.example.com/busybox
          imagePullPolicy: Never
          securityContext: {privileged: true}
