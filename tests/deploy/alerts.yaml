# For `promtool test rules`. Each alert fires, and stays quiet in the cases that look like its own.
rule_files: [../../deploy/helm/tgsync/files/alerts.yaml]
evaluation_interval: 1m
tests:
  - name: nothing was ever scraped
    interval: 1m
    input_series:
      - {series: 'up{job="tgsync"}', values: 0x30}
    alert_rule_test:
      - {eval_time: 1m, alertname: TgsyncDown, exp_alerts: []}
      - eval_time: 3m
        alertname: TgsyncDown
        exp_alerts:
          - exp_labels: {severity: critical}
            exp_annotations:
              summary: "No replica of tgsync answers a scrape."
              runbook: docs/alerts.md#tgsyncdown

  - name: one shard vanishes, while the other only replaces a pod
    interval: 1m
    input_series:
      - {series: 'tgsync_build_info{job="tgsync", instance="a", cluster_name="prod"}', values: 1x4 stale}
      - {series: 'tgsync_mode_info{job="tgsync", instance="a", mode="own"}', values: 1x4 stale}
      - {series: 'tgsync_build_info{job="shard", instance="b", cluster_name="prod"}', values: 1x4 stale}
      - {series: 'tgsync_mode_info{job="shard", instance="b", mode="own"}', values: 1x4 stale}
      - {series: 'tgsync_build_info{job="shard", instance="c", cluster_name="prod"}', values: 1x30}
      - {series: 'tgsync_mode_info{job="shard", instance="c", mode="own"}', values: 1x30}
    alert_rule_test:
      - {eval_time: 6m, alertname: TgsyncDown, exp_alerts: []}
      - eval_time: 8m
        alertname: TgsyncDown
        exp_alerts:
          - exp_labels: {severity: critical, cluster_name: prod, job: tgsync}
            exp_annotations:
              summary: "No replica of tgsync answers a scrape."
              runbook: docs/alerts.md#tgsyncdown

  - name: a failover is no alert, and another shard's leader hides none
    interval: 1m
    input_series:
      - {series: 'tgsync_build_info{job="tgsync", instance="a", cluster_name="prod"}', values: 1x30}
      - {series: 'tgsync_mode_info{job="tgsync", instance="a", mode="own"}', values: 1x30}
      - {series: 'tgsync_leader{job="tgsync", instance="a"}', values: 1 1 0x28}
      - {series: 'tgsync_build_info{job="tgsync", instance="b", cluster_name="prod"}', values: 1x30}
      - {series: 'tgsync_mode_info{job="tgsync", instance="b", mode="own"}', values: 1x30}
      - {series: 'tgsync_leader{job="tgsync", instance="b"}', values: 0 0 0 1x5 0x20}
      - {series: 'tgsync_build_info{job="shard", instance="c", cluster_name="prod"}', values: 1x30}
      - {series: 'tgsync_mode_info{job="shard", instance="c", mode="own"}', values: 1x30}
      - {series: 'tgsync_leader{job="shard", instance="c"}', values: 1x30}
    alert_rule_test:
      - {eval_time: 2m, alertname: TgsyncNoLeader, exp_alerts: []}
      - {eval_time: 3m, alertname: TgsyncNoLeader, exp_alerts: []}
      - eval_time: 11m
        alertname: TgsyncNoLeader
        exp_alerts:
          - exp_labels: {severity: critical, cluster_name: prod, job: tgsync}
            exp_annotations:
              summary: "No replica leads, so tgsync changes no target."
              runbook: docs/alerts.md#tgsyncnoleader

  - name: a cold standby is no standby, whatever another shard has
    interval: 1m
    input_series:
      - {series: 'tgsync_build_info{job="tgsync", instance="a", cluster_name="prod"}', values: 1x30}
      - {series: 'tgsync_mode_info{job="tgsync", instance="a", mode="own"}', values: 1x30}
      - {series: 'tgsync_leader{job="tgsync", instance="a"}', values: 1x30}
      - {series: 'tgsync_ready{job="tgsync", instance="a"}', values: 1x30}
      - {series: 'tgsync_build_info{job="tgsync", instance="b", cluster_name="prod"}', values: 1x30}
      - {series: 'tgsync_mode_info{job="tgsync", instance="b", mode="own"}', values: 1x30}
      - {series: 'tgsync_leader{job="tgsync", instance="b"}', values: 0x30}
      - {series: 'tgsync_ready{job="tgsync", instance="b"}', values: 1x4 0x25}
      - {series: 'tgsync_build_info{job="shard", instance="c", cluster_name="prod"}', values: 1x30}
      - {series: 'tgsync_mode_info{job="shard", instance="c", mode="assist"}', values: 1x30}
      - {series: 'tgsync_leader{job="shard", instance="c"}', values: 1x30}
      - {series: 'tgsync_ready{job="shard", instance="c"}', values: 1x30}
      - {series: 'tgsync_build_info{job="shard", instance="d", cluster_name="prod"}', values: 1x30}
      - {series: 'tgsync_mode_info{job="shard", instance="d", mode="assist"}', values: 1x30}
      - {series: 'tgsync_leader{job="shard", instance="d"}', values: 0x30}
      - {series: 'tgsync_ready{job="shard", instance="d"}', values: 1x30}
    alert_rule_test:
      - {eval_time: 14m, alertname: TgsyncNoWarmStandby, exp_alerts: []}
      - eval_time: 16m
        alertname: TgsyncNoWarmStandby
        exp_alerts:
          - exp_labels: {severity: warning, cluster_name: prod, job: tgsync}
            exp_annotations:
              summary: "No standby is ready to take over."
              runbook: docs/alerts.md#tgsyncnowarmstandby

  - name: a standby whose credentials fail is not warm
    interval: 1m
    input_series:
      - {series: 'tgsync_build_info{job="tgsync", instance="b", cluster_name="prod"}', values: 1x30}
      - {series: 'tgsync_leader{job="tgsync", instance="b"}', values: 0x30}
      - {series: 'tgsync_ready{job="tgsync", instance="b"}', values: 1x30}
      - {series: 'tgsync_impaired{job="tgsync", instance="b", reason="no_aws"}', values: 0x14 1x15}
      - {series: 'tgsync_impaired{job="tgsync", instance="b", reason="slow_link"}', values: 0x30}
    alert_rule_test:
      - {eval_time: 24m, alertname: TgsyncNoWarmStandby, exp_alerts: []}
      - eval_time: 26m
        alertname: TgsyncNoWarmStandby
        exp_alerts:
          - exp_labels: {severity: warning, cluster_name: prod, job: tgsync}
            exp_annotations:
              summary: "No standby is ready to take over."
              runbook: docs/alerts.md#tgsyncnowarmstandby

  - name: an observer needs no leader or standby, and works nothing off
    interval: 1m
    input_series:
      - {series: 'tgsync_build_info{job="tgsync", instance="a", cluster_name="prod"}', values: 1x30}
      - {series: 'tgsync_mode_info{job="tgsync", instance="a", mode="observe"}', values: 1x30}
      - {series: 'tgsync_leader{job="tgsync", instance="a"}', values: 1x30}
      - {series: 'tgsync_ready{job="tgsync", instance="a"}', values: 1x30}
      - {series: 'tgsync_queue_oldest_seconds{job="tgsync", instance="a", class="change"}', values: 900x30}
      - {series: 'tgsync_braked_bindings{job="tgsync", instance="a", cause="too_few_ready"}', values: 1x30}
      - {series: 'tgsync_contested_groups{job="tgsync", instance="a"}', values: 1x30}
      - {series: 'tgsync_build_info{job="starting", instance="b", cluster_name="prod"}', values: 1x30}
      - {series: 'tgsync_mode_info{job="starting", instance="b", mode="observe"}', values: 1x30}
      - {series: 'tgsync_leader{job="starting", instance="b"}', values: 0x30}
      - {series: 'tgsync_ready{job="starting", instance="b"}', values: 0x30}
    alert_rule_test:
      - {eval_time: 20m, alertname: TgsyncNoLeader, exp_alerts: []}
      - {eval_time: 20m, alertname: TgsyncNoWarmStandby, exp_alerts: []}
      - {eval_time: 20m, alertname: TgsyncOldBacklog, exp_alerts: []}
      - {eval_time: 20m, alertname: TgsyncBrakeEngaged, exp_alerts: []}
      - {eval_time: 20m, alertname: TgsyncRepeatedDrift, exp_alerts: []}

  - name: only the leader's changes are a backlog
    interval: 1m
    input_series:
      - {series: 'tgsync_build_info{job="tgsync", instance="a", cluster_name="prod"}', values: 1x30}
      - {series: 'tgsync_mode_info{job="tgsync", instance="a", mode="own"}', values: 1x30}
      - {series: 'tgsync_leader{job="tgsync", instance="a"}', values: 1x30}
      - {series: 'tgsync_queue_oldest_seconds{job="tgsync", instance="a", class="change"}', values: 5x9 90x20}
      - {series: 'tgsync_queue_oldest_seconds{job="tgsync", instance="a", class="first_read"}', values: 900x30}
      - {series: 'tgsync_build_info{job="tgsync", instance="b", cluster_name="prod"}', values: 1x30}
      - {series: 'tgsync_mode_info{job="tgsync", instance="b", mode="own"}', values: 1x30}
      - {series: 'tgsync_leader{job="tgsync", instance="b"}', values: 0x30}
      - {series: 'tgsync_queue_oldest_seconds{job="tgsync", instance="b", class="change"}', values: 900x30}
    alert_rule_test:
      - {eval_time: 14m, alertname: TgsyncOldBacklog, exp_alerts: []}
      - eval_time: 16m
        alertname: TgsyncOldBacklog
        exp_alerts:
          - exp_labels: {severity: warning, cluster_name: prod, job: tgsync}
            exp_annotations:
              summary: "A change has waited 1m 30s for its call to AWS."
              runbook: docs/alerts.md#tgsyncoldbacklog

  - name: a change that waits for retries is a backlog, and a refused target is none
    interval: 1m
    input_series:
      - {series: 'tgsync_build_info{job="tgsync", instance="a", cluster_name="prod"}', values: 1x30}
      - {series: 'tgsync_mode_info{job="tgsync", instance="a", mode="own"}', values: 1x30}
      - {series: 'tgsync_leader{job="tgsync", instance="a"}', values: 1x30}
      - {series: 'tgsync_out_of_sync_oldest_seconds{job="tgsync", instance="a"}', values: 120x30}
      - {series: 'tgsync_aws_calls_total{job="tgsync", instance="a", action="RegisterTargets", outcome="unavailable"}', values: 0+9x30}
      - {series: 'tgsync_aws_calls_total{job="tgsync", instance="a", action="RegisterTargets", outcome="ok"}', values: 0+9x30}
      - {series: 'tgsync_build_info{job="refused", instance="b", cluster_name="prod"}', values: 1x30}
      - {series: 'tgsync_mode_info{job="refused", instance="b", mode="own"}', values: 1x30}
      - {series: 'tgsync_leader{job="refused", instance="b"}', values: 1x30}
      - {series: 'tgsync_out_of_sync_oldest_seconds{job="refused", instance="b"}', values: 120x30}
      - {series: 'tgsync_aws_calls_total{job="refused", instance="b", action="RegisterTargets", outcome="invalid"}', values: 0+1x30}
    alert_rule_test:
      - eval_time: 10m
        alertname: TgsyncOldBacklog
        exp_alerts:
          - exp_labels: {severity: warning, cluster_name: prod, job: tgsync}
            exp_annotations:
              summary: "A change has waited 2m 0s for its call to AWS."
              runbook: docs/alerts.md#tgsyncoldbacklog
      - {eval_time: 10m, alertname: TgsyncAwsCallsFailing, exp_alerts: []}

  - name: no call on a group succeeds, although the tagging API answers and another shard works
    interval: 1m
    input_series:
      - {series: 'tgsync_build_info{job="tgsync", instance="a", cluster_name="prod"}', values: 1x30}
      - {series: 'tgsync_mode_info{job="tgsync", instance="a", mode="own"}', values: 1x30}
      - {series: 'tgsync_aws_calls_total{job="tgsync", instance="a", action="RegisterTargets", outcome="timed_out"}', values: 0x9 9+9x20}
      - {series: 'tgsync_aws_calls_total{job="tgsync", instance="a", action="RegisterTargets", outcome="ok"}', values: 0+9x9 81x20}
      - {series: 'tgsync_aws_calls_total{job="tgsync", instance="a", action="GetResources", outcome="ok"}', values: 0+1x30}
      - {series: 'tgsync_build_info{job="shard", instance="b", cluster_name="prod"}', values: 1x30}
      - {series: 'tgsync_mode_info{job="shard", instance="b", mode="own"}', values: 1x30}
      - {series: 'tgsync_aws_calls_total{job="shard", instance="b", action="RegisterTargets", outcome="ok"}', values: 0+9x30}
      - {series: 'tgsync_build_info{job="trial", instance="c", cluster_name="prod"}', values: 1x30}
      - {series: 'tgsync_mode_info{job="trial", instance="c", mode="observe"}', values: 1x30}
      - {series: 'tgsync_aws_calls_total{job="trial", instance="c", action="DescribeTargetHealth", outcome="denied"}', values: 0+9x30}
    alert_rule_test:
      - {eval_time: 12m, alertname: TgsyncAwsCallsFailing, exp_alerts: []}
      - eval_time: 16m
        alertname: TgsyncAwsCallsFailing
        exp_alerts:
          - exp_labels: {severity: critical, cluster_name: prod, job: tgsync}
            exp_annotations:
              summary: "Calls on target groups fail, and none succeeds."
              runbook: docs/alerts.md#tgsyncawscallsfailing

  - name: throttling must be heavy and last
    interval: 1m
    input_series:
      - {series: 'tgsync_build_info{job="tgsync", instance="a", cluster_name="prod"}', values: 1x30}
      - {series: 'tgsync_mode_info{job="tgsync", instance="a", mode="own"}', values: 1x30}
      - {series: 'tgsync_aws_calls_total{job="tgsync", instance="a", outcome="ok"}', values: 0+90x30}
      - {series: 'tgsync_aws_calls_total{job="tgsync", instance="a", outcome="throttled"}', values: 0+10x30}
      - {series: 'tgsync_build_info{job="light", instance="b", cluster_name="prod"}', values: 1x30}
      - {series: 'tgsync_mode_info{job="light", instance="b", mode="own"}', values: 1x30}
      - {series: 'tgsync_aws_calls_total{job="light", instance="b", outcome="ok"}', values: 0+99x30}
      - {series: 'tgsync_aws_calls_total{job="light", instance="b", outcome="throttled"}', values: 0+1x30}
      - {series: 'tgsync_build_info{job="burst", instance="c", cluster_name="prod"}', values: 1x30}
      - {series: 'tgsync_mode_info{job="burst", instance="c", mode="own"}', values: 1x30}
      - {series: 'tgsync_aws_calls_total{job="burst", instance="c", outcome="ok"}', values: 0+90x30}
      - {series: 'tgsync_aws_calls_total{job="burst", instance="c", outcome="throttled"}', values: 0 0 500x28}
    alert_rule_test:
      - {eval_time: 10m, alertname: TgsyncThrottled, exp_alerts: []}
      - eval_time: 20m
        alertname: TgsyncThrottled
        exp_alerts:
          - exp_labels: {severity: warning, cluster_name: prod, job: tgsync}
            exp_annotations:
              summary: "AWS throttles 10% of tgsync's calls."
              runbook: docs/alerts.md#tgsyncthrottled

  - name: failing bindings are counted once, through a failover
    interval: 1m
    input_series:
      - {series: 'tgsync_build_info{job="tgsync", instance="a", cluster_name="prod"}', values: 1x30}
      - {series: 'tgsync_mode_info{job="tgsync", instance="a", mode="own"}', values: 1x30}
      - {series: 'tgsync_leader{job="tgsync", instance="a"}', values: 1x7 0x22}
      - {series: 'tgsync_bindings{job="tgsync", instance="a", state="failed"}', values: 2x30}
      - {series: 'tgsync_bindings{job="tgsync", instance="a", state="deleting"}', values: 0 3 0x28}
      - {series: 'tgsync_bindings{job="tgsync", instance="a", state="synced"}', values: 9x30}
      - {series: 'tgsync_build_info{job="tgsync", instance="b", cluster_name="prod"}', values: 1x30}
      - {series: 'tgsync_mode_info{job="tgsync", instance="b", mode="own"}', values: 1x30}
      - {series: 'tgsync_leader{job="tgsync", instance="b"}', values: 0x7 1x22}
      - {series: 'tgsync_bindings{job="tgsync", instance="b", state="failed"}', values: 2x30}
    alert_rule_test:
      - {eval_time: 14m, alertname: TgsyncBindingsFailing, exp_alerts: []}
      - eval_time: 16m
        alertname: TgsyncBindingsFailing
        exp_alerts:
          - exp_labels: {severity: warning, cluster_name: prod, job: tgsync, state: failed}
            exp_annotations:
              summary: "Bindings that stay in the state failed: 2."
              runbook: docs/alerts.md#tgsyncbindingsfailing

  - name: the brake names its cause
    interval: 1m
    input_series:
      - {series: 'tgsync_build_info{job="tgsync", instance="a", cluster_name="prod"}', values: 1x30}
      - {series: 'tgsync_mode_info{job="tgsync", instance="a", mode="own"}', values: 1x30}
      - {series: 'tgsync_leader{job="tgsync", instance="a"}', values: 1x30}
      - {series: 'tgsync_braked_bindings{job="tgsync", instance="a", cause="too_few_ready"}', values: 0x4 3x25}
      - {series: 'tgsync_braked_bindings{job="tgsync", instance="a", cause="backend_missing"}', values: 0x30}
    alert_rule_test:
      - {eval_time: 4m, alertname: TgsyncBrakeEngaged, exp_alerts: []}
      - eval_time: 7m
        alertname: TgsyncBrakeEngaged
        exp_alerts:
          - exp_labels: {severity: warning, cluster_name: prod, job: tgsync, cause: too_few_ready}
            exp_annotations:
              summary: "Bindings whose targets the brake keeps (too_few_ready): 3."
              runbook: docs/alerts.md#tgsyncbrakeengaged

  - name: a contested group is repeated drift
    interval: 1m
    input_series:
      - {series: 'tgsync_build_info{job="tgsync", instance="a", cluster_name="prod"}', values: 1x30}
      - {series: 'tgsync_mode_info{job="tgsync", instance="a", mode="own"}', values: 1x30}
      - {series: 'tgsync_leader{job="tgsync", instance="a"}', values: 1x30}
      - {series: 'tgsync_contested_groups{job="tgsync", instance="a"}', values: 0x9 1x20}
    alert_rule_test:
      - {eval_time: 12m, alertname: TgsyncRepeatedDrift, exp_alerts: []}
      - eval_time: 16m
        alertname: TgsyncRepeatedDrift
        exp_alerts:
          - exp_labels: {severity: warning, cluster_name: prod, job: tgsync}
            exp_annotations:
              summary: "Target groups that something else keeps changing: 1."
              runbook: docs/alerts.md#tgsyncrepeateddrift

  - name: LBC comes back beside mode own, and goes again
    interval: 1m
    input_series:
      - {series: 'tgsync_build_info{job="tgsync", instance="a", cluster_name="prod"}', values: 1x30}
      - {series: 'tgsync_leader{job="tgsync", instance="a"}', values: 1x30}
      - {series: 'tgsync_yielding_to_lbc{job="tgsync", instance="a"}', values: 0x9 1x10 0x10}
    alert_rule_test:
      - {eval_time: 12m, alertname: TgsyncYieldingToLbc, exp_alerts: []}
      - eval_time: 16m
        alertname: TgsyncYieldingToLbc
        exp_alerts:
          - exp_labels: {severity: warning, cluster_name: prod, job: tgsync}
            exp_annotations:
              summary: "The AWS Load Balancer Controller runs, so mode own behaves as assist."
              runbook: docs/alerts.md#tgsyncyieldingtolbc
      - {eval_time: 22m, alertname: TgsyncYieldingToLbc, exp_alerts: []}

  - name: two installs cover one binding for a while
    interval: 1m
    input_series:
      - {series: 'tgsync_build_info{job="tgsync", instance="a", cluster_name="prod"}', values: 1x30}
      - {series: 'tgsync_leader{job="tgsync", instance="a"}', values: 1x30}
      - {series: 'tgsync_other_install_bindings{job="tgsync", instance="a"}', values: 0x9 1x10 0x10}
    alert_rule_test:
      - {eval_time: 12m, alertname: TgsyncOtherInstall, exp_alerts: []}
      - eval_time: 16m
        alertname: TgsyncOtherInstall
        exp_alerts:
          - exp_labels: {severity: warning, cluster_name: prod, job: tgsync}
            exp_annotations:
              summary: "Bindings in scope that another install has: 1."
              runbook: docs/alerts.md#tgsyncotherinstall
      - {eval_time: 22m, alertname: TgsyncOtherInstall, exp_alerts: []}

  - name: two clusters in one store may use the same pod address
    interval: 1m
    input_series:
      - {series: 'tgsync_build_info{cluster="east", job="tgsync", instance="a", cluster_name="prod"}', values: 1x30}
      - {series: 'tgsync_leader{cluster="east", job="tgsync", instance="a"}', values: 0x30}
      - {series: 'tgsync_build_info{cluster="west", job="tgsync", instance="a", cluster_name="test"}', values: 1x30}
      - {series: 'tgsync_leader{cluster="west", job="tgsync", instance="a"}', values: 1x30}
    alert_rule_test:
      - eval_time: 3m
        alertname: TgsyncNoLeader
        exp_alerts:
          - exp_labels: {severity: critical, cluster_name: prod, job: tgsync, cluster: east}
            exp_annotations:
              summary: "No replica leads, so tgsync changes no target."
              runbook: docs/alerts.md#tgsyncnoleader

  - name: a long drain, with one removal late and others whose sleep is too short
    interval: 1m
    input_series:
      - {series: 'tgsync_build_info{job="tgsync", instance="a", cluster_name="prod"}', values: 1x40}
      - {series: 'tgsync_evictions_total{job="tgsync", instance="a", verdict="held"}', values: 0+50x20 1000x20}
      - {series: 'tgsync_late_removals_total{job="tgsync", instance="a", cause="short_sleep"}', values: 0+1x40}
      - {series: 'tgsync_late_removals_total{job="tgsync", instance="a", cause="waited"}', values: 0x12 1x28}
    alert_rule_test:
      - {eval_time: 8m, alertname: TgsyncEvictionsHeld, exp_alerts: []}
      - {eval_time: 8m, alertname: TgsyncLateRemovals, exp_alerts: []}
      - eval_time: 15m
        alertname: TgsyncEvictionsHeld
        exp_alerts:
          - exp_labels: {severity: warning, cluster_name: prod, job: tgsync}
            exp_annotations:
              summary: Evictions have been waiting for AWS's quota for ten minutes.
              runbook: docs/alerts.md#tgsyncevictionsheld
      - eval_time: 15m
        alertname: TgsyncLateRemovals
        exp_alerts:
          - exp_labels: {severity: warning, cluster_name: prod, job: tgsync}
            exp_annotations:
              summary: Pods have stopped while their load balancer still sent to them.
              runbook: docs/alerts.md#tgsynclateremovals
      - {eval_time: 30m, alertname: TgsyncEvictionsHeld, exp_alerts: []}
      - {eval_time: 30m, alertname: TgsyncLateRemovals, exp_alerts: []}

  - name: five groups have always been empty, and then two more are, one turns unhealthy and three bindings are paused
    interval: 1m
    input_series:
      - {series: 'tgsync_build_info{job="tgsync", instance="a", cluster_name="prod"}', values: 1x90}
      - {series: 'tgsync_leader{job="tgsync", instance="a"}', values: 1x90}
      - {series: 'tgsync_groups{job="tgsync", instance="a", health="empty"}', values: 5x10 7x80}
      - {series: 'tgsync_groups{job="tgsync", instance="a", health="unhealthy"}', values: 0x10 1x80}
      - {series: 'tgsync_bindings{job="tgsync", instance="a", state="paused"}', values: 0x10 3x80}
    alert_rule_test:
      - {eval_time: 10m, alertname: TgsyncGroupsEmptied, exp_alerts: []}
      - {eval_time: 13m, alertname: TgsyncGroupsUnhealthy, exp_alerts: []}
      - {eval_time: 13m, alertname: TgsyncPaused, exp_alerts: []}
      - eval_time: 20m
        alertname: TgsyncGroupsEmptied
        exp_alerts:
          - exp_labels: {severity: warning, cluster_name: prod, job: tgsync}
            exp_annotations:
              summary: "Target groups that have turned empty in the last hour: 2."
              runbook: docs/alerts.md#tgsyncgroupsemptied
      - eval_time: 20m
        alertname: TgsyncGroupsUnhealthy
        exp_alerts:
          - exp_labels: {severity: warning, cluster_name: prod, job: tgsync}
            exp_annotations:
              summary: "Target groups with no healthy target: 1."
              runbook: docs/alerts.md#tgsyncgroupsunhealthy
      - eval_time: 20m
        alertname: TgsyncPaused
        exp_alerts:
          - exp_labels: {severity: warning, cluster_name: prod, job: tgsync}
            exp_annotations:
              summary: "Bindings that are paused: 3."
              runbook: docs/alerts.md#tgsyncpaused
      - {eval_time: 80m, alertname: TgsyncGroupsEmptied, exp_alerts: []}

  - name: both replicas see the same two pods without a sleep
    interval: 1m
    input_series:
      - {series: 'tgsync_build_info{job="tgsync", instance="a", cluster_name="prod"}', values: 1x30}
      - {series: 'tgsync_build_info{job="tgsync", instance="b", cluster_name="prod"}', values: 1x30}
      - {series: 'tgsync_missed_pods{job="tgsync", instance="a", lacks="sleep"}', values: 2x30}
      - {series: 'tgsync_missed_pods{job="tgsync", instance="b", lacks="sleep"}', values: 2x30}
      - {series: 'tgsync_missed_pods{job="tgsync", instance="a", lacks="gate"}', values: 0x30}
    alert_rule_test:
      - {eval_time: 10m, alertname: TgsyncMissedPods, exp_alerts: []}
      - eval_time: 20m
        alertname: TgsyncMissedPods
        exp_alerts:
          - exp_labels: {severity: warning, cluster_name: prod, job: tgsync, lacks: sleep}
            exp_annotations:
              summary: "Pods that were created without their sleep: 2."
              runbook: docs/alerts.md#tgsyncmissedpods
