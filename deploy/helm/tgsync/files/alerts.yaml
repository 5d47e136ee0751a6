# Prometheus rules for tgsync. docs/alerts.md has a runbook entry for each.
#
# An install is the replicas that share a namespace and a job. Every expression joins with
# tgsync_build_info, which gives it the cluster's name and lets the chart limit it to one release.
# The label `cluster` need not exist: it keeps replicas apart where many clusters share a store.
groups:
  - name: tgsync
    rules:
      - alert: TgsyncDown
        expr: |
          absent(tgsync_build_info)
          or on () (
            group by (cluster, cluster_name, namespace, job) (last_over_time(tgsync_build_info[1h]))
            unless on (cluster, namespace, job) tgsync_build_info
          )
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: No replica of tgsync answers a scrape.
          runbook: docs/alerts.md#tgsyncdown

      - alert: TgsyncNoLeader
        expr: |
          max by (cluster, cluster_name, namespace, job) (
            tgsync_leader
            * on (cluster, namespace, job, instance) group_left (cluster_name) tgsync_build_info
            unless on (cluster, namespace, job, instance) tgsync_mode_info{mode="observe"}
          ) == 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: No replica leads, so tgsync changes no target.
          runbook: docs/alerts.md#tgsyncnoleader

      - alert: TgsyncNoWarmStandby
        expr: |
          sum by (cluster, cluster_name, namespace, job) (
            (0 * (tgsync_impaired == 1) or on (cluster, namespace, job, instance) tgsync_ready * (1 - tgsync_leader))
            * on (cluster, namespace, job, instance) group_left (cluster_name) tgsync_build_info
            unless on (cluster, namespace, job, instance) tgsync_mode_info{mode="observe"}
          ) == 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: No standby is ready to take over.
          runbook: docs/alerts.md#tgsyncnowarmstandby

      - alert: TgsyncAwsCallsFailing
        expr: |
          sum by (cluster, cluster_name, namespace, job) (
            rate(tgsync_aws_calls_total{action=~".*Targets|DescribeTargetHealth", outcome=~"unavailable|timed_out|credentials|denied"}[2m])
            * on (cluster, namespace, job, instance) group_left (cluster_name) tgsync_build_info
            unless on (cluster, namespace, job, instance) tgsync_mode_info{mode="observe"}
          ) > 0
          unless on (cluster, namespace, job)
          rate(tgsync_aws_calls_total{action=~".*Targets|DescribeTargetHealth", outcome="ok"}[2m]) > 0
        for: 3m
        labels: {severity: critical}
        annotations:
          summary: Calls on target groups fail, and none succeeds.
          runbook: docs/alerts.md#tgsyncawscallsfailing

      # A group that waits for a retry is in no queue. One that is out of sync may be so for good, as
      # with a refused target, so that counts only while calls fail for a passing reason.
      - alert: TgsyncOldBacklog
        expr: |
          max by (cluster, cluster_name, namespace, job) (
            (
              tgsync_queue_oldest_seconds{class=~"no_live_target|recovery|change"}
              or tgsync_out_of_sync_oldest_seconds
              and on (cluster, namespace, job, instance)
              rate(tgsync_aws_calls_total{outcome=~"unavailable|timed_out|credentials|throttled"}[2m]) > 0
            )
            * on (cluster, namespace, job, instance) group_left (cluster_name) tgsync_build_info
            and on (cluster, namespace, job, instance) tgsync_leader == 1
            unless on (cluster, namespace, job, instance) tgsync_mode_info{mode="observe"}
          ) > 60
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: A change has waited {{ $value | humanizeDuration }} for its call to AWS.
          runbook: docs/alerts.md#tgsyncoldbacklog

      - alert: TgsyncThrottled
        expr: |
          sum by (cluster, cluster_name, namespace, job) (
            rate(tgsync_aws_calls_total{outcome="throttled"}[5m])
            * on (cluster, namespace, job, instance) group_left (cluster_name) tgsync_build_info
          )
          /
          sum by (cluster, cluster_name, namespace, job) (
            rate(tgsync_aws_calls_total[5m])
            * on (cluster, namespace, job, instance) group_left (cluster_name) tgsync_build_info
          ) > 0.05
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: AWS throttles {{ $value | humanizePercentage }} of tgsync's calls.
          runbook: docs/alerts.md#tgsyncthrottled

      - alert: TgsyncBindingsFailing
        expr: |
          max by (cluster, cluster_name, namespace, job, state) (
            tgsync_bindings{state=~"failed|deleting"}
            * on (cluster, namespace, job, instance) group_left (cluster_name) tgsync_build_info
            and on (cluster, namespace, job, instance) tgsync_leader == 1
          ) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "Bindings that stay in the state {{ $labels.state }}: {{ $value }}."
          runbook: docs/alerts.md#tgsyncbindingsfailing

      # Some Services are scaled to zero for good, so only a rise counts.
      - alert: TgsyncGroupsEmptied
        expr: |
          max by (cluster, cluster_name, namespace, job) (
            tgsync_groups{health="empty"}
            * on (cluster, namespace, job, instance) group_left (cluster_name) tgsync_build_info
            and on (cluster, namespace, job, instance) tgsync_leader == 1
          )
          - on (cluster, namespace, job) group_left ()
          min_over_time(
            max by (cluster, namespace, job) (
              tgsync_groups{health="empty"} and on (cluster, namespace, job, instance) tgsync_leader == 1
            )[1h:1m]
          ) > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "Target groups that have turned empty in the last hour: {{ $value }}."
          runbook: docs/alerts.md#tgsyncgroupsemptied

      - alert: TgsyncGroupsUnhealthy
        expr: |
          max by (cluster, cluster_name, namespace, job) (
            tgsync_groups{health="unhealthy"}
            * on (cluster, namespace, job, instance) group_left (cluster_name) tgsync_build_info
            and on (cluster, namespace, job, instance) tgsync_leader == 1
          ) > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "Target groups with no healthy target: {{ $value }}."
          runbook: docs/alerts.md#tgsyncgroupsunhealthy

      - alert: TgsyncPaused
        expr: |
          max by (cluster, cluster_name, namespace, job) (
            tgsync_bindings{state="paused"}
            * on (cluster, namespace, job, instance) group_left (cluster_name) tgsync_build_info
            and on (cluster, namespace, job, instance) tgsync_leader == 1
          ) > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "Bindings that are paused: {{ $value }}."
          runbook: docs/alerts.md#tgsyncpaused

      - alert: TgsyncBrakeEngaged
        expr: |
          max by (cluster, cluster_name, namespace, job, cause) (
            tgsync_braked_bindings
            * on (cluster, namespace, job, instance) group_left (cluster_name) tgsync_build_info
            and on (cluster, namespace, job, instance) tgsync_leader == 1
            unless on (cluster, namespace, job, instance) tgsync_mode_info{mode="observe"}
          ) > 0
        for: 1m
        labels: {severity: warning}
        annotations:
          summary: "Bindings whose targets the brake keeps ({{ $labels.cause }}): {{ $value }}."
          runbook: docs/alerts.md#tgsyncbrakeengaged

      - alert: TgsyncRepeatedDrift
        expr: |
          max by (cluster, cluster_name, namespace, job) (
            tgsync_contested_groups
            * on (cluster, namespace, job, instance) group_left (cluster_name) tgsync_build_info
            and on (cluster, namespace, job, instance) tgsync_leader == 1
            unless on (cluster, namespace, job, instance) tgsync_mode_info{mode="observe"}
          ) > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "Target groups that something else keeps changing: {{ $value }}."
          runbook: docs/alerts.md#tgsyncrepeateddrift

      - alert: TgsyncYieldingToLbc
        expr: |
          max by (cluster, cluster_name, namespace, job) (
            tgsync_yielding_to_lbc
            * on (cluster, namespace, job, instance) group_left (cluster_name) tgsync_build_info
            and on (cluster, namespace, job, instance) tgsync_leader == 1
          ) > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: The AWS Load Balancer Controller runs, so mode own behaves as assist.
          runbook: docs/alerts.md#tgsyncyieldingtolbc

      - alert: TgsyncOtherInstall
        expr: |
          max by (cluster, cluster_name, namespace, job) (
            tgsync_other_install_bindings
            * on (cluster, namespace, job, instance) group_left (cluster_name) tgsync_build_info
            and on (cluster, namespace, job, instance) tgsync_leader == 1
          ) > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "Bindings in scope that another install has: {{ $value }}."
          runbook: docs/alerts.md#tgsyncotherinstall

      - alert: TgsyncLateRemovals
        expr: |
          sum by (cluster, cluster_name, namespace, job) (
            increase(tgsync_late_removals_total{cause="waited"}[10m])
            * on (cluster, namespace, job, instance) group_left (cluster_name) tgsync_build_info
          ) > 0
        labels: {severity: warning}
        annotations:
          summary: Pods have stopped while their load balancer still sent to them.
          runbook: docs/alerts.md#tgsynclateremovals

      - alert: TgsyncEvictionsHeld
        expr: |
          sum by (cluster, cluster_name, namespace, job) (
            increase(tgsync_evictions_total{verdict="held"}[2m])
            * on (cluster, namespace, job, instance) group_left (cluster_name) tgsync_build_info
          ) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: Evictions have been waiting for AWS's quota for ten minutes.
          runbook: docs/alerts.md#tgsyncevictionsheld

      - alert: TgsyncMissedPods
        expr: |
          max by (cluster, cluster_name, namespace, job, lacks) (
            tgsync_missed_pods
            * on (cluster, namespace, job, instance) group_left (cluster_name) tgsync_build_info
          ) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "Pods that were created without their {{ $labels.lacks }}: {{ $value }}."
          runbook: docs/alerts.md#tgsyncmissedpods
