//! The order in which tokens are spent. How fast is the benchmarks' business.

use crate::support::*;

fn slow_writes() -> Value {
    json!({"audit": {"enabled": false}, "rateLimits": {"registration": {"perSecond": 1, "burst": 1}}})
}

#[tokio::test]
async fn on_a_first_start_a_change_overtakes_the_reads_and_right_groups_get_no_write() -> Result<()> {
    let bed = bed().await?;
    let apps = fleet(&bed, 120).await?;
    let daemon = bed.daemon("a", no_audit()).await?;
    until("reading has begun", async || {
        bed.aws.journal().iter().any(|call| call.action == Action::DescribeTargetHealth)
    })
    .await?;
    let unread = apps.iter().find(|app| calls_on(&bed, app, 0).is_empty()).unwrap();
    unread.scale(3).await?;
    unread.wait_in_sync().await?;
    assert!(metric(&daemon, "tgsync_queue_depth", &[("class", "first_read")]).await > 20.0);

    daemon.wait_settled().await?;
    assert_eq!(writes(&bed, 0).len(), 1);
    let journal = bed.aws.journal();
    assert_eq!(journal.iter().filter(|call| call.action == Action::DescribeTargetHealth).count(), 120);
    assert!(journal.iter().all(|call| call.outcome != Outcome::Throttled));
    Ok(())
}

#[tokio::test]
async fn a_group_with_no_live_target_overtakes_a_backlog_whose_intents_stay_closed() -> Result<()> {
    let bed = bed().await?;
    let apps = fleet(&bed, 30).await?;
    let daemon = leader_with(&bed, "a", slow_writes()).await?;
    let (stranded, backlog) = apps.split_last().unwrap();
    for app in backlog {
        app.scale(3).await?;
    }
    let open = records(&bed, stranded).list(&Default::default()).await?;
    assert!(open.iter().filter(|record| !record.data["status"]["intent"].is_null()).count() <= 10);

    stranded.publish(&stranded.add_pods(2).await?).await?;
    let mark = bed.aws.journal_len();
    until("it is written to", async || !actions_on(&bed, stranded, mark).is_empty()).await?;
    assert_eq!(actions_on(&bed, stranded, mark)[0], Action::RegisterTargets);
    assert!(writes(&bed, mark).len() <= 3);
    assert!(metric(&daemon, "tgsync_queue_depth", &[("class", "change")]).await > 10.0);
    Ok(())
}

#[tokio::test]
async fn changes_that_pile_up_cost_one_call() -> Result<()> {
    let bed = bed().await?;
    let app = app(&bed, "web", 1).await?;
    let daemon =
        leader_with(&bed, "a", json!({"leader": {"leaseDuration": "2m"}, "aws": {"callTimeout": "1m"}})).await?;
    let held = bed.aws.inject(Fault::new(Effect::HoldReply).action(Action::RegisterTargets).times(1));
    let mark = bed.aws.journal_len();
    app.scale(2).await?;
    until("the first write is in flight", async || held.hits() == 1).await?;
    // The fifth pod comes and goes without AWS hearing of it.
    for pods in [3, 4, 5, 4] {
        let seen = metric(&daemon, "tgsync_passes_total", &[]).await;
        app.scale(pods).await?;
        until("the change is seen", async || metric(&daemon, "tgsync_passes_total", &[]).await > seen).await?;
    }
    held.release();
    app.wait_in_sync().await?;
    assert_eq!(calls_on(&bed, &app, mark).iter().map(|call| call.targets.len()).collect::<Vec<_>>(), [1, 2]);
    Ok(())
}

#[tokio::test]
async fn either_throttling_code_lowers_the_rate_and_every_attempt_is_ours() -> Result<()> {
    let bed = bed().await?;
    let app = app(&bed, "web", 1).await?;
    for (name, code) in [("a", "Throttling"), ("b", "ThrottlingException")] {
        let daemon = leader(&bed, name).await?;
        let rate = async || metric(&daemon, "tgsync_rate_limit_per_second", &[("bucket", "registration")]).await;
        assert_eq!(rate().await, 4.0);
        let _throttled = bed.aws.inject(refusal(400, code).action(Action::RegisterTargets).times(2));
        app.scale(app.pods().len() + 1).await?;
        app.wait_in_sync().await?;
        assert!(rate().await < 3.5);
        // Had the SDK retried by itself, the daemon would have counted fewer.
        assert_eq!(metric(&daemon, "tgsync_aws_calls_total", &[("outcome", "throttled")]).await, 2.0);
        stop(&daemon).await?;
    }
    Ok(())
}

#[tokio::test]
async fn a_group_that_fails_or_hangs_delays_no_other() -> Result<()> {
    let bed = bed().await?;
    let apps = fleet(&bed, 7).await?;
    let _daemon =
        leader_with(&bed, "a", json!({"leader": {"leaseDuration": "1h"}, "aws": {"callTimeout": "30m"}})).await?;
    let (good, bad) = apps.split_last().unwrap();
    let mut faults = Vec::new();
    for (number, app) in bad.iter().enumerate() {
        let fault = [Fault::new(Effect::HoldRequest), refusal(500, "InternalFailure"), refusal(403, "AccessDenied")];
        faults.push(bed.aws.inject(fault.into_iter().nth(number % 3).unwrap().group(app.arn())));
        app.scale(3).await?;
    }
    until("all are failing", async || faults.iter().all(|fault| fault.hits() > 0)).await?;
    swap_pod(good).await?;
    good.wait_in_sync().await?;
    assert!(wait_reason(&bed, &bad[2], "AccessDenied").await?.contains("RegisterTargets"));

    faults.iter().for_each(|fault| fault.release());
    until("all have caught up", async || apps.iter().all(App::is_in_sync)).await
}
