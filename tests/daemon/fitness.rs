//! Somebody who can do the work leads, when the leader or the API server is slow or half broken.

use std::time::Duration;

use testbed::DeadWebhook;

use crate::support::*;

/// Only a release lets a standby lead within a test.
fn long_lease() -> Value {
    json!({"leader": {"leaseDuration": "1h"}, "audit": {"enabled": false}})
}

async fn gave_way(daemon: &Daemon, reason: &str) -> f64 {
    metric(daemon, "tgsync_leader_gave_way_total", &[("reason", reason)]).await
}

async fn wait_impaired(daemon: &Daemon, reason: &str, value: f64) -> Result<()> {
    until("the impairment shows", async || metric(daemon, "tgsync_impaired", &[("reason", reason)]).await == value)
        .await
}

#[tokio::test]
async fn the_lease_grows_while_every_write_is_slow_and_shrinks_afterwards() -> Result<()> {
    let bed = bed().await?;
    let app = app(&bed, "web", 2).await?;
    // The usual timeout for a record is too short here too.
    let config = json!({
        "leader": {"maxLeaseDuration": "10s"}, "kubernetes": {"requestTimeout": "1s"}, "audit": {"enabled": false},
    });
    let daemon = leader_with(&bed, "a", config).await?;
    let duration = async || metric(&daemon, "tgsync_lease_duration_seconds", &[]).await;
    let webhook = DeadWebhook::install(&bed.cluster, 2000..2200).await?;
    until("the Lease is long", async || duration().await == 10.0).await?;
    swap_pod(&app).await?;
    app.wait_in_sync().await?;

    webhook.remove().await?;
    until("the Lease shrinks", async || duration().await < 10.0).await?;
    assert!(daemon.log().contains("the Lease has a new duration seconds=10"));
    assert_eq!(metric(&daemon, "tgsync_leader_gave_way_total", &[]).await, 0.0, "reads were quick throughout");
    Ok(())
}

#[tokio::test]
async fn a_leader_with_a_slow_link_gives_way() -> Result<()> {
    let bed = bed().await?;
    let first = bed.daemon_with("a", long_lease(), DaemonOptions { proxy: true, ..Default::default() }).await?;
    first.wait_settled().await?;
    let second = standby(&bed, "b").await?;
    first.proxy().delay(Duration::from_millis(1600));
    second.wait_leader().await?;
    assert_eq!(gave_way(&first, "slow_link").await, 1.0);
    assert!(first.log().contains("the link to the API server is slow; giving way"));
    Ok(())
}

#[tokio::test]
async fn a_leader_that_cannot_use_aws_gives_way_and_is_fit_again_once_it_can() -> Result<()> {
    let bed = bed().await?;
    let app = app(&bed, "web", 2).await?;
    let replicas = [leader_with(&bed, "a", long_lease()).await?, bed.daemon("b", long_lease()).await?];
    replicas[1].wait_ready().await?;
    let faults = [refusal(400, "ExpiredToken"), refusal(403, "AccessDenied")];
    for (leader, fault) in replicas.iter().zip(faults) {
        let fault = bed.aws.inject(fault.caller(leader.name()));
        swap_pod(&app).await?;
        app.wait_in_sync().await?;
        assert_eq!(gave_way(leader, "no_aws").await, 1.0);
        wait_impaired(leader, "no_aws", 1.0).await?;
        fault.release();
        wait_impaired(leader, "no_aws", 0.0).await?;
    }
    Ok(())
}

#[tokio::test]
async fn one_failing_group_unseats_nobody_and_a_lone_leader_without_aws_leads_on() -> Result<()> {
    let bed = bed().await?;
    let app = app(&bed, "web", 2).await?;
    let daemon = leader(&bed, "a").await?;
    let probes =
        async |outcome| metric(&daemon, "tgsync_aws_calls_total", &[("purpose", "probe"), ("outcome", outcome)]).await;
    let of_group = bed.aws.inject(refusal(500, "InternalFailure").group(app.arn()));
    swap_pod(&app).await?;
    until("two probes have succeeded", async || probes("ok").await >= 2.0).await?;
    assert_eq!(gave_way(&daemon, "no_aws").await, 0.0);

    let of_all = bed.aws.inject(refusal(400, "ExpiredToken"));
    until("it gives way", async || gave_way(&daemon, "no_aws").await == 1.0).await?;
    daemon.wait_leader().await?;
    of_group.release();
    of_all.release();
    app.wait_in_sync().await
}

#[tokio::test]
async fn withheld_events_are_found_by_a_list_and_cost_the_leader_its_readiness_and_the_lease() -> Result<()> {
    let bed = bed().await?;
    let app = app(&bed, "web", 2).await?;
    let config = json!({
        "leader": {"leaseDuration": "1h", "staleAfter": "2s"}, "kubernetes": {"watchTimeout": "5s"},
        "audit": {"enabled": false},
    });
    let first = bed.daemon_with("a", config, DaemonOptions { watch_filter: true, ..Default::default() }).await?;
    first.wait_settled().await?;
    first.watch_filter().withhold("/endpointslices");
    swap_pod(&app).await?;
    app.wait_in_sync().await?;
    assert_eq!(first.get("/readyz").await?, (503, "waiting for the slice watch\n".to_owned()));
    assert_eq!(metric(&first, "tgsync_watch_relists_total", &[("kind", "pod")]).await, 1.0, "bookmarks vouch for it");

    let second = standby(&bed, "b").await?;
    second.wait_leader().await?;
    assert!(gave_way(&first, "stale_view").await >= 1.0);
    first.watch_filter().restore();
    first.wait_ready().await
}

#[tokio::test]
async fn a_restarted_container_does_not_wait_for_its_former_self_but_a_namesake_does() -> Result<()> {
    let bed = bed().await?;
    let mut daemon = leader_with(&bed, "a", long_lease()).await?;
    daemon.restart().await?;
    daemon.wait_leader().await?;

    daemon.freeze()?;
    let namesake = standby(&bed, "a").await?;
    until("it has seen the Lease", async || metric(&namesake, "tgsync_lease_duration_seconds", &[]).await == 3600.0)
        .await?;
    stop(&namesake).await?;
    assert_eq!(bed.cluster.writes_by(namesake.user())?, []);
    Ok(())
}
