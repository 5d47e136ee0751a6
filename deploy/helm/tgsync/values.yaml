# The cluster's name. This is the only value that is required.
clusterName: ""

# own: tgsync is the only controller of the bindings in its scope.
# assist: it runs beside the AWS Load Balancer Controller (LBC), and writes only when that is late.
# observe: it reports what `own` would change, and writes nothing.
mode: own

# Any other key of the daemon's config; files/defaults.yaml explains them all. The rights, the ports
# and the webhooks follow what is set here. leader.leaseName defaults to the Deployment's name.
config: {}
# Read the config from the key tgsync.yaml of this ConfigMap instead. The values above must still
# agree with it, and a change to it does not roll the pods.
existingConfigMap: ""

image:
  # No image is published under this name. Build and push one, and name it here.
  repository: tgsync
  # Empty means the chart's appVersion.
  tag: ""
  # Wins over the tag.
  digest: ""
  pullPolicy: IfNotPresent
imagePullSecrets: []

aws:
  # The role for IAM roles for service accounts (IRSA). EKS Pod Identity needs no value.
  roleArn: ""
  # Empty leaves AWS_REGION to EKS.
  region: ""

# Unset means 2, or 1 in observe.
replicas: null
# Never run two replicas on one node. Turn this off when there are fewer nodes than replicas.
antiAffinity: true
podDisruptionBudget:
  enabled: true
# Gives the Lease's writes the API server's priority level for elections, so that no list holds them up.
flowSchema:
  enabled: true
# Unset means system-cluster-critical, or none in observe. Empty means none.
priorityClassName: null

# Peak memory was 49 MiB at 1,500 bindings and 299 MiB at 15,000. There is no limit, because
# replicas hold the same data and would all reach it together.
resources:
  requests:
    cpu: 100m
    memory: 96Mi

crds:
  # Install and upgrade the TargetGroupSync CRD. Only one release in a cluster can.
  targetGroupSync: true
  # true: in mode own, create the TargetGroupBinding CRD if Helm sees that the cluster has none.
  # always: install and upgrade it. This is for `helm template` and Argo CD, which see no cluster.
  # Never use it where the CRD is LBC's.
  targetGroupBinding: true

# Safe draining, readiness gates and QUIC server ids, for the namespaces that ask for them.
webhook:
  # Unset means on, except in mode observe. In mode assist it serves only safe draining.
  enabled: null
  # By default each replica issues and renews its own certificate. Or name a Secret with tls.crt and
  # tls.key, for the host SERVICE.NAMESPACE.svc, and give the authority that signed it, in PEM.
  existingSecret: ""
  caBundle: ""
  # Or have cert-manager issue it.
  certManager:
    enabled: false
    # An issuer that fills in ca.crt. Empty means a CA of the chart's own.
    issuerRef: {}

serviceAccount:
  create: true
  # Empty means the Deployment's name.
  name: ""
  annotations: {}

rbac:
  create: true
  # Rights on ConfigMaps, which bindings with multiClusterTargetGroup need.
  sharedGroups: true
  # An admission policy that confines what RBAC cannot: of the ConfigMaps, tgsync may write only the
  # lists of shared groups, and of its webhook configurations only the certificates. It needs Kubernetes 1.30.
  admissionPolicy: true
  # With config.scope.namespaces, still list the bindings of all namespaces. Without that, no
  # security group rule is ever revoked.
  listAllBindings: true

# These two need the Prometheus Operator. `labels` are for its selectors.
serviceMonitor:
  enabled: false
  labels: {}
  interval: 15s
prometheusRule:
  enabled: false
  labels: {}
  # Added to every alert.
  alertLabels: {}
  # Names of alerts to leave out.
  without: []
  # Label matchers for this install's replicas. Empty fits the ServiceMonitor.
  matchers: ""

# A ConfigMap for Grafana's dashboard sidecar.
dashboard:
  enabled: false
  # Empty means the release's.
  namespace: ""
  labels:
    grafana_dashboard: "1"
  annotations: {}

networkPolicy:
  enabled: false
  # Who may reach the admin port. The webhook's port stays open, for the API server.
  adminFrom:
    - namespaceSelector:
        matchLabels:
          kubernetes.io/metadata.name: monitoring
  # Empty leaves egress open. Rules must allow DNS, the API server and AWS.
  egress: []

# Empty means the release's name, with -tgsync added unless it has that word.
fullnameOverride: ""
podLabels: {}
podAnnotations: {}
nodeSelector: {}
nodeAffinity: {}
tolerations: []
env: []
extraVolumes: []
extraVolumeMounts: []
