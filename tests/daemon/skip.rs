//! What did not change costs nothing, and what did is never skipped.

use futures::future::try_join_all;
use k8s_openapi::{
    api::{
        core::v1::{Pod, Service},
        discovery::v1::EndpointSlice,
    },
    jiff::Timestamp,
};
use testbed::workload::TRIGGER_TIME;

use crate::support::*;

fn trigger_time(time: Option<String>) -> impl FnOnce(&mut EndpointSlice) {
    move |slice| slice.metadata.annotations = time.map(|time| [(TRIGGER_TIME.to_owned(), time)].into())
}

fn kubernetes_writes(bed: &Testbed, daemon: &Daemon) -> Result<usize> {
    Ok(bed.cluster.writes_by(daemon.user())?.iter().filter(|write| write.resource != "leases").count())
}

#[tokio::test]
async fn slice_rewrites_that_leave_membership_alone_cost_no_call_and_no_write() -> Result<()> {
    let bed = bed().await?;
    let app = app(&bed, "web", 3).await?;
    let daemon = leader(&bed, "a").await?;
    let (mark, written) = (bed.aws.journal_len(), kubernetes_writes(&bed, &daemon)?);
    assert!(written > 0);

    let mut pods = app.pods();
    for _ in 0..300 {
        let skips = metric(&daemon, "tgsync_skips_total", &[]).await;
        pods.rotate_left(1);
        app.publish(&pods).await?;
        until("the rewrite is skipped", async || metric(&daemon, "tgsync_skips_total", &[]).await > skips).await?;
    }
    daemon.wait_settled().await?;
    assert!(metric(&daemon, "tgsync_skips_total", &[("reason", "same_targets")]).await >= 300.0);
    assert_eq!((bed.aws.journal_len(), kubernetes_writes(&bed, &daemon)?), (mark, written));
    Ok(())
}

#[tokio::test]
async fn a_takeover_makes_no_call_and_no_write_for_unchanged_groups() -> Result<()> {
    let bed = bed().await?;
    let apps = fleet(&bed, 20).await?;
    let (first, second) = (leader(&bed, "a").await?, standby(&bed, "b").await?);
    until("the standby has listed the groups", async || metric(&second, "tgsync_cache_groups", &[]).await == 40.0)
        .await?;
    let mark = bed.aws.journal_len();
    stop(&first).await?;
    second.wait_settled().await?;
    assert_eq!(metric(&second, "tgsync_skips_total", &[("reason", "older_timestamp")]).await, 20.0);
    assert_eq!((bed.aws.journal_len(), kubernetes_writes(&bed, &second)?), (mark, 0));

    apps[7].scale(3).await?;
    apps[7].wait_in_sync().await?;
    let calls: Vec<_> = bed.aws.journal_since(mark).iter().map(|call| call.action).collect();
    assert_eq!(calls, [Action::RegisterTargets]);
    Ok(())
}

#[tokio::test]
async fn no_change_made_while_nobody_leads_is_skipped_whatever_its_time() -> Result<()> {
    let bed = bed().await?;
    let names = ["old", "missing", "future", "same-second", "garbled", "deleted", "untouched"];
    let apps = try_join_all(names.map(|name| app(&bed, name, 2))).await?;
    stop(&leader(&bed, "a").await?).await?;

    let reconciled: Timestamp = record(&bed, &apps[3]).await["status"]["reconciledAt"].as_str().unwrap().parse()?;
    let same_second = format!("{reconciled:.0}");
    let times = [Some("2001-01-01T00:00:00Z"), None, Some("2999-01-01T00:00:00Z"), Some(&same_second), Some("soon")];
    for (app, time) in apps.iter().zip(times) {
        app.publish_with(&app.add_pods(1).await?, trigger_time(time.map(Into::into))).await?;
        // With the API server's own times gone too, nothing but the set shows the change.
        patch(&app.api::<EndpointSlice>(), app.name(), json!({"metadata": {"managedFields": [{}]}})).await?;
    }
    delete_slice(&apps[5], "deleted").await?;

    let mark = bed.aws.journal_len();
    let second = leader(&bed, "b").await?;
    for app in &apps[..5] {
        assert_eq!(bed.aws.members(app.arn()), app.wanted(), "{}", app.name());
    }
    assert_eq!(bed.aws.members(apps[5].arn()), [].into());
    assert_eq!(actions_on(&bed, &apps[6], mark), []);
    assert_eq!(metric(&second, "tgsync_passes_total", &[("reason", "targets_differ_despite_timestamp")]).await, 4.0);
    Ok(())
}

#[tokio::test]
async fn a_service_port_removed_and_restored_while_nobody_leads_is_followed() -> Result<()> {
    let bed = bed().await?;
    let app = app(&bed, "web", 2).await?;
    stop(&leader(&bed, "a").await?).await?;
    for (name, port, members) in [("b", 81, [].into()), ("c", 80, app.wanted())] {
        patch(&app.api::<Service>(), "web", json!({"spec": {"ports": [{"name": "http", "port": port}]}})).await?;
        let config = json!({"audit": {"enabled": false}, "brake": {"backendGrace": "0s"}});
        stop(&leader_with(&bed, name, config).await?).await?;
        assert_eq!(bed.aws.members(app.arn()), members);
    }
    Ok(())
}

#[tokio::test]
async fn a_pod_that_terminates_under_the_real_slice_controller_while_nobody_leads_is_removed() -> Result<()> {
    let bed = bed().await?;
    let _controller = bed.cluster.start_controller_manager(&["endpointslice-controller"]).await?;
    let app = App::new(&bed, "shop", "web").await?;
    let pods = app.add_pods(3).await?;
    let first = bed.daemon("a", no_audit()).await?;
    wait_members(&bed, app.arn(), pods.iter().map(|pod| pod.target())).await?;
    stop(&first).await?;

    // No kubelet runs, so the pod stays terminating.
    app.api::<Pod>().delete(&pods[0].name, &Default::default()).await?;
    until("the controller marks it, and takes the trigger time off", async || {
        let slices = json!(app.api::<EndpointSlice>().list(&Default::default()).await.unwrap().items);
        slices.to_string().contains(r#""terminating":true"#)
            && slices[0]["metadata"]["annotations"][TRIGGER_TIME].is_null()
    })
    .await?;
    let _second = leader(&bed, "b").await?;
    assert_eq!(bed.aws.members(app.arn()), pods[1..].iter().map(|pod| pod.target()).collect());
    Ok(())
}
