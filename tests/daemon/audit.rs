//! What others change in AWS is found and put right.

use k8s_openapi::api::coordination::v1::Lease;
use kube::Api;

use crate::support::*;

fn audited(bed: &Testbed, mark: usize, caller: &str) -> Vec<String> {
    let reads = bed.aws.journal_since(mark).into_iter().filter(|call| call.action == Action::DescribeTargetHealth);
    reads.filter(|call| call.caller == caller).filter_map(|call| call.group).collect()
}

#[tokio::test]
async fn drift_is_repaired_and_counted_and_a_fight_is_reported() -> Result<()> {
    let bed = bed().await?;
    let app = app(&bed, "web", 2).await?;
    let config = json!({"audit": {"interval": "2s"}, "aws": {"readLag": "0s"}, "sync": {"quietPeriod": "100ms"}});
    let daemon = leader_with(&bed, "a", config).await?;
    wait_reason(&bed, &app, "Healthy").await?;
    wait_reread(&bed, app.arn()).await?;
    let (written, mark) = (record(&bed, &app).await, bed.aws.journal_len());
    until("two audits have run", async || audited(&bed, mark, "a").len() >= 2).await?;
    assert_eq!(record(&bed, &app).await, written, "an audit that found nothing wrote the record");

    for round in 1..=3 {
        bed.aws.set_members(app.arn(), [app.pods()[0].target()]);
        app.wait_in_sync().await?;
        assert_eq!(metric(&daemon, "tgsync_drift_total", &[]).await, f64::from(round));
    }
    wait_event(&app, "RepeatedDrift").await?;
    until("the report is withdrawn", async || !record(&bed, &app).await["status"].to_string().contains("Contested"))
        .await
}

#[tokio::test]
async fn the_next_leader_goes_on_where_the_last_left_off() -> Result<()> {
    let bed = bed().await?;
    let apps = fleet(&bed, 16).await?;
    let config = json!({"audit": {"interval": "1s"}});
    let first = leader_with(&bed, "a", config.clone()).await?;
    let second = bed.daemon("b", config).await?;
    second.wait_ready().await?;
    let mark = bed.aws.journal_len();
    until("the audit is under way", async || audited(&bed, mark, "a").len() >= 5).await?;
    stop(&first).await?;

    let last = audited(&bed, mark, "a").pop().unwrap();
    let lease = json!(Api::<Lease>::namespaced(bed.cluster.client(), "default").get("tgsync").await?);
    assert!(lease["metadata"]["annotations"]["tgsync.dev/audit-cursor"].is_string());
    until("the audit has gone on", async || audited(&bed, mark, "b").len() >= 3).await?;
    let mut order: Vec<&str> = apps.iter().map(App::arn).collect();
    order.sort();
    let expected: Vec<&str> = order.iter().cycle().skip_while(|arn| **arn != last).skip(1).take(3).copied().collect();
    assert_eq!(audited(&bed, mark, "b")[..3], expected);
    Ok(())
}
