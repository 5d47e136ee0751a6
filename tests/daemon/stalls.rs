//! Syncing goes on when one part of the leader stalls and the rest of it runs.

use crate::support::*;

#[tokio::test]
async fn a_leader_whose_log_is_blocked_goes_on_syncing_and_still_exits() -> Result<()> {
    let bed = bed_with(Settings::unlimited()).await?;
    let app = app(&bed, "web", 2).await?;
    let fast = json!({"perSecond": 100});
    let config = json!({"audit": {"enabled": false}, "rateLimits": {"registration": fast, "account": fast}});
    let first = bed.daemon_with("a", config, DaemonOptions { log_to_pipe: true, ..Default::default() }).await?;
    first.wait_settled().await?;
    let second = standby(&bed, "b").await?;

    first.block_log()?;
    // Each write to AWS is logged.
    for _ in 0..40 {
        swap_pod(&app).await?;
        app.wait_in_sync().await?;
    }
    assert!(writes(&bed, 0).iter().all(|call| call.caller == "a"));
    assert!(first.is_leader().await && !second.is_leader().await);
    assert_eq!(metric(&first, "tgsync_leader_terms_total", &[]).await, 1.0);

    stop(&first).await?;
    second.wait_leader().await
}

#[tokio::test]
async fn a_leader_whose_engine_is_stuck_gives_way_and_stands_by_once_it_runs_again() -> Result<()> {
    let bed = bed().await?;
    let app = app(&bed, "web", 2).await?;
    let (first, second) = (leader(&bed, "a").await?, standby(&bed, "b").await?);

    let stuck = first.stop_main_thread()?;
    let mark = bed.aws.journal_len();
    swap_pod(&app).await?;
    second.wait_leader().await?;
    app.wait_in_sync().await?;

    drop(stuck);
    until("it stands by", async || metric(&first, "tgsync_leader", &[]).await == 0.0).await?;
    first.wait_ready().await?;
    swap_pod(&app).await?;
    app.wait_in_sync().await?;
    assert!(writes(&bed, mark).iter().all(|call| call.caller == "b"));

    // Only taking over again shows that it is as ready as it says.
    stop(&second).await?;
    swap_pod(&app).await?;
    app.wait_in_sync().await
}
