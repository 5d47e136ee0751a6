# Made from config/tgsync.yaml by `TGSYNC_REGENERATE=1 cargo test --test deploy generated`.
# Every key of tgsync's config file, at its default. Only clusterName is required.
# Check a file with `tgsync config check FILE`. Durations look like 500ms, 6s or 1m30s.

# Names this cluster in logs, in metrics and in role sessions, and picks out its security groups.
clusterName: prod

# own: tgsync is the only controller of the bindings in its scope.
# assist: it runs beside the AWS Load Balancer Controller (LBC), and writes only when that is late.
# observe: it reports what `own` would change, and writes nothing.
mode: own

# Which bindings this install serves. One that leaves the scope keeps its targets.
scope:
  # Empty means every namespace.
  namespaces: []
  # A label selector on bindings. Empty means every binding.
  bindingSelector:
    matchLabels: {}
    matchExpressions: []

leader:
  # Where the Lease lives. Unset means POD_NAMESPACE, or else the kubeconfig's namespace.
  namespace: null
  # Each install needs its own. Where scopes overlap, the install that was there first has the binding.
  leaseName: tgsync
  # How long standbys wait after the last renewal, while the API server is quick. This is the failover
  # time after a crash. Left out, it is 2s, or as much more as the other times need.
  leaseDuration: 2s
  # While its writes are slow, the Lease lasts longer, up to this. The next two times grow in step.
  maxLeaseDuration: 30s
  # A leader that has not renewed for this long stops writing and stands by. Unset means 80% of leaseDuration.
  renewDeadline: null
  # How often the leader renews. Unset means a quarter of renewDeadline, kept between 350ms and 1s.
  renewInterval: null
  # A leader with a watch that has been down, or has withheld events, for this long hands the Lease to a standby.
  staleAfter: 10s

admin:
  # Serves /metrics, /healthz, /readyz and read-only JSON. The address [::] takes IPv4 too.
  listen: "[::]:9090"
  # The JSON under /v1 names target groups and pod addresses, so only callers on loopback get it, as
  # with `kubectl port-forward`. This opens it to everyone who can reach the port.
  allowRemote: false
  # The metric tgsync_binding_failing names up to so many bindings that have failed or cannot serve.
  # Each is a series of its own, so it is off by default.
  failingBindingSeries: 0

log:
  # error, warn, info or debug.
  level: info
  # text or json.
  format: text

# AWS's buckets are shared by everything in the account and region. The rates below are AWS's
# own, and the bursts a little under. Lower them to leave a fixed share to others. Each account
# that a binding's role leads to gets buckets of its own.
rateLimits:
  # Every load-balancing call, on top of its own bucket.
  account: {perSecond: 10, burst: 36}
  # DescribeTargetHealth and DescribeTargetGroups.
  reads: {perSecond: 10, burst: 36}
  # RegisterTargets and DeregisterTargets.
  registration: {perSecond: 4, burst: 18}
  # GetResources. Every replica has this bucket, and AWS allows 15 a second in all.
  tagging: {perSecond: 5, burst: 5}
  # For each EC2 Describe action.
  ec2Reads: {perSecond: 20, burst: 90}
  # For each action that changes security group rules.
  ec2Writes: {perSecond: 5, burst: 45}
  # The part of each burst that gate polls, first reads, audits and listings leave for changes.
  reservePercent: 25
  # Throttling lowers a rate, but not below this part of it.
  floorPercent: 25
  # The tokens that a new leader starts with, since the last one may have spent AWS's.
  takeoverBurst: 4

sync:
  # When no endpoint is ready, keep the nodes that have stopped reporting, or their pods.
  failOpen: true
  # How long a group must go without a write before its intent is closed.
  quietPeriod: 1s
  # How long a target is kept when its endpoint may only be moving to another slice.
  moveGrace: 1s
  # How long a node that has failed, or a pod that has failed twice, must be ready before it returns. This
  # doubles with each further failure, but no target is held out for more than eight times as long in all.
  steadyPeriod: 15s
  # `keep` leaves targets that a binding did not register for as long as they work. `remove` has
  # every binding adopt them, as the annotation tgsync.dev/adopt does for one.
  foreignTargets: keep

# Keeps the targets of live pods and nodes when all turn unready together. Not used by `assist`.
brake:
  # Off means that unready targets, and those of a missing Service, go at once.
  enabled: true
  # Engage as soon as the ready share of a group falls below this. At 0, only when none is ready.
  floorPercent: 0
  # Targets that left for being unready this long before it engages are registered again.
  window: 5m
  # How long it stays on after enough are ready again, so that the others can follow. It lets go
  # sooner once as many are ready as before.
  recoveryGrace: 15s
  # How long targets are kept when the binding's Service or port is missing.
  backendGrace: 1m

# The AWS Load Balancer Controller.
lbc:
  # The only namespace in which its Lease counts. Unset means any.
  leaseNamespace: null
  # Its --leader-election-id.
  leaseName: aws-load-balancer-controller-leader
  # `own` behaves as `assist` while that Lease is live. Turn this off only if LBC's
  # --watch-namespace is outside tgsync's scope.
  refuseWhileLive: true
  # How long `assist` leaves a change to LBC, and how long LBC may go without visible progress.
  grace: 2s
  # The most of rateLimits.reads that `assist` and `observe` spend on watching LBC at work.
  readPercent: 30

# Rereads groups in the background, to repair what others changed in AWS.
audit:
  # Off means that a group is read only when its record cannot be trusted.
  enabled: true
  # The least time between two audits of one group.
  interval: 1m
  # The most of rateLimits.reads that audits may use.
  readPercent: 20

# Which nodes an instance binding registers.
nodes:
  # Let in nodes with the master or control-plane role, as a single-node cluster needs.
  includeControlPlane: false
  # Leave out nodes that are marked unschedulable.
  excludeCordoned: false
  # With externalTrafficPolicy Local, register only nodes that run one of the Service's pods.
  honorLocalTrafficPolicy: false
  # A node with one of these is about to go. Without an effect, any effect matches.
  departureTaints:
    - {key: ToBeDeletedByClusterAutoscaler}
    - {key: karpenter.sh/disrupted, effect: NoSchedule}

# Pod readiness gates.
gates:
  # How often a group is read while a pod waits. This grows 5-fold after 2 minutes, 15-fold after 10.
  pollInterval: 1s
  # The most of rateLimits.reads that these polls may use.
  readPercent: 60
  # Open the gate when nothing checks the target: the group has no load balancer, or no health check.
  openWhenUnchecked: false
  # How long a gate's binding or its Service must be missing, or not select the pod, before the gate
  # is opened. The time does not run while the group keeps the old pods.
  releaseAfter: 10s

# Taking a pod's target out in time, before the pod stops.
drain:
  # How long an Application Load Balancer goes on sending to a target after its removal.
  propagation: 20s
  # The same for a Network Load Balancer.
  networkPropagation: 120s
  # How long a removal may wait for AWS's quota. An injected sleep is the propagation plus this.
  slack: 10s

# Gives new pods their readiness gates, sleeps and QUIC server ids, and paces evictions. webhook.yaml
# registers it.
webhook:
  # Not in mode `observe`.
  enabled: false
  # How many replicas serve it. Each admits its share of the evictions that there is room for.
  replicas: 2
  # Serves HTTPS.
  listen: "[::]:9443"
  # The certificate chain in PEM, reloaded when it changes. `tgsync run --self-signed` needs no files.
  certFile: /etc/tgsync/tls/tls.crt
  # Its private key in PEM.
  keyFile: /etc/tgsync/tls/tls.key
  # How long a self-signed certificate lasts, from 10s to 24h. The replica renews it halfway through.
  certificateValidity: 24h
  # How long a replica goes on answering after SIGTERM, while its Service forgets it. It gives up
  # the Lease first. Keep this well under the pod's grace period.
  shutdownDelay: 5s

# For bindings with spec.networking.
networking:
  # Merge the rules for one source group into a single range from the lowest port to the highest.
  # When off, each port has a rule of its own.
  restrictedRules: true
  # More tags that pick out the cluster's security group, on an interface that has several.
  securityGroupTags: {}

# Limits which groups and roles a namespace may bind. When on, a binding needs a rule that allows it.
tenancy:
  # Off means that any namespace may bind any group.
  enabled: false
  # Each lists namespaces, the tags that a group must have, and the roles that may be assumed.
  # Without anyPort, spec.networking may open only ports of the binding's own pods or Service.
  # - namespaces: ["*"]
  #   groupTags: {team: "{namespace}"}
  #   roles: [arn:aws:iam::123456789012:role/shop]
  #   anyPort: false
  rules: []

# What every replica knows of the account's target groups.
cache:
  # Poll the tagging API, which costs no load-balancing quota. When this is off, or the API is
  # out of reach, DescribeTargetGroups is polled.
  taggingApi: true
  # How often that poll runs.
  refreshInterval: 1m
  # The most groups kept. One that is dropped is looked up again when it is needed.
  maxGroups: 50000

aws:
  # The limit for a call on one group. For a minute after a slow one, calls get four times as long.
  # Listings always get five times as long.
  callTimeout: 3s
  # How long after a write a read may still not show it.
  readLag: 2s
  # The most targets in one call.
  batchSize: 200

kubernetes:
  # The limit for one request about a binding. For a minute after a slow one, requests get three times as long.
  requestTimeout: 5s
  # Each watch is renewed about this often, which bounds how long a silent one goes unnoticed.
  watchTimeout: 15s
  # Objects in one page of a list. Memory at start grows with this, and with the size of a pod.
  pageSize: 500

# The delay after a failure doubles each time, up to these.
retry:
  # Timeouts, server errors and broken connections.
  outageMaxDelay: 5s
  # Denied access, missing groups and refused targets. What Kubernetes refuses waits a minute at most
  # if targets or pods depend on it.
  refusalMaxDelay: 5m
