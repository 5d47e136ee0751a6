//! Groups whose pods all fail together. The engine's own tests have the finer rules.

use k8s_openapi::api::core::v1::Pod;
use kube::api::{Patch, PatchParams};
use testbed::PodRef;

use crate::support::*;

/// Fails the probes of the first `count` pods.
async fn fail(app: &App, pods: &[PodRef], count: usize) -> Result<()> {
    let status = json!({"status": {"conditions": [{"type": "ContainersReady", "status": "False"}]}});
    for pod in &pods[..count] {
        app.api::<Pod>().patch_status(&pod.name, &PatchParams::default(), &Patch::Merge(&status)).await?;
    }
    app.publish_waiting(&pods[count..], &pods[..count]).await
}

#[tokio::test]
async fn pods_that_fail_one_by_one_are_all_put_back_and_kept_through_a_restart_until_they_die() -> Result<()> {
    let bed = bed().await?;
    let app = app(&bed, "web", 3).await?;
    let (first, second) = (leader(&bed, "a").await?, standby(&bed, "b").await?);
    let pods = app.pods();
    let targets = |from: usize| pods[from..].iter().map(PodRef::target);
    for count in 1..=2 {
        fail(&app, &pods, count).await?;
        wait_members(&bed, app.arn(), targets(count)).await?;
    }

    // The standby has seen them leave too.
    stop(&first).await?;
    fail(&app, &pods, 3).await?;
    wait_members(&bed, app.arn(), targets(0)).await?;
    assert!(wait_reason(&bed, &app, "TooFewReady").await?.contains("probes"));
    assert_eq!(wait_event(&app, "BrakeEngaged").await?.type_.as_deref(), Some("Warning"));
    assert_eq!(metric(&second, "tgsync_braked_bindings", &[("cause", "too_few_ready")]).await, 1.0);

    stop(&second).await?;
    let mark = bed.aws.journal_len();
    let third = leader(&bed, "c").await?;
    assert!(writes(&bed, mark).is_empty());
    let (_, explained) = third.get("/v1/bindings/shop/web").await?;
    assert_eq!(explained.matches("kept by the brake: not ready").count(), 3, "{explained}");

    app.delete_pods(&pods[..1]).await?;
    wait_members(&bed, app.arn(), targets(1)).await?;
    app.publish(&[]).await?;
    wait_members(&bed, app.arn(), []).await?;
    until("the condition is gone", async || !record(&bed, &app).await.to_string().contains("Braked")).await
}

#[tokio::test]
async fn where_only_the_elected_pod_is_ready_the_brake_lets_go_as_soon_as_the_next_is() -> Result<()> {
    let bed = bed().await?;
    let app = app(&bed, "web", 3).await?;
    let pods = app.pods();
    let elect = async |elected: Option<usize>| {
        let (mut ready, mut passive) = (Vec::new(), Vec::new());
        for (number, pod) in pods.iter().enumerate() {
            let is_elected = elected == Some(number);
            let status = if is_elected { "True" } else { "False" };
            let status = json!({"status": {"conditions": [{"type": "ContainersReady", "status": status}]}});
            app.api::<Pod>().patch_status(&pod.name, &PatchParams::default(), &Patch::Merge(&status)).await?;
            if is_elected { &mut ready } else { &mut passive }.push(pod.clone());
        }
        app.publish_waiting(&ready, &passive).await
    };
    elect(Some(0)).await?;
    let _daemon = leader_with(&bed, "a", json!({"brake": {"recoveryGrace": "1h"}})).await?;

    for next in [1, 2, 0] {
        elect(None).await?;
        wait_reason(&bed, &app, "TooFewReady").await?;
        elect(Some(next)).await?;
        wait_members(&bed, app.arn(), [pods[next].target()]).await?;
        until("the condition is gone", async || !record(&bed, &app).await.to_string().contains("Braked")).await?;
    }
    Ok(())
}
