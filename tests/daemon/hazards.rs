//! Writes of unknown fate, and records that cannot be trusted. Lagging watches need scripted
//! events, and are in the engine's own tests.

use k8s_openapi::api::core::v1::Namespace;
use kube::Api;

use crate::support::*;

const READ: Action = Action::DescribeTargetHealth;

/// Adds a pod whose registration the simulator holds up, then takes the pod out again.
async fn register_in_vain(
    bed: &Testbed,
    app: &App,
    effect: Effect,
    meanwhile: impl FnOnce() -> Result<()>,
) -> Result<testbed::aws::FaultHandle> {
    let held = bed.aws.inject(Fault::new(effect).action(Action::RegisterTargets).times(1));
    let before = app.pods();
    app.scale(before.len() + 1).await?;
    until("the registration is held", async || held.hits() == 1).await?;
    assert!(record(bed, app).await["status"]["intent"]["term"].is_string(), "a write left before its intent");
    meanwhile()?;
    app.publish(&before).await?;
    Ok(held)
}

#[tokio::test]
async fn a_target_leaked_by_a_dead_leader_is_removed_without_a_look_at_any_other_group() -> Result<()> {
    let bed = bed().await?;
    let apps = fleet(&bed, 30).await?;
    let (first, second) = (leader(&bed, "a").await?, standby(&bed, "b").await?);
    let app = &apps[17];
    let mark = bed.aws.journal_len();
    let _held = register_in_vain(&bed, app, Effect::HoldReply, || first.kill()).await?;
    assert_eq!(bed.aws.members(app.arn()).len(), 3);

    until("the intent is restamped", async || {
        record(&bed, app).await["status"]["intent"]["term"].as_str().is_some_and(|term| term.starts_with("b_"))
    })
    .await?;
    second.wait_settled().await?;
    assert_eq!(bed.aws.members(app.arn()), app.wanted());
    assert_eq!(actions_on(&bed, app, mark), [Action::RegisterTargets, READ, Action::DeregisterTargets, READ]);
    assert!(bed.aws.journal_since(mark).iter().all(|call| call.group.as_ref().is_none_or(|arn| arn == app.arn())));
    Ok(())
}

/// Lets a held write land after the first recovery read, and checks that the second finds it.
async fn land_between_the_reads(bed: &Testbed, app: &App, held: testbed::aws::FaultHandle, mark: usize) -> Result<()> {
    let was_read = || calls_on(bed, app, mark).iter().any(|call| call.action == READ && call.outcome == Outcome::Ok);
    until("the first read is over", async || was_read()).await?;
    assert!(app.is_in_sync());
    held.release();
    until("the late target is removed", async || bed.aws.draining(app.arn()).len() == 1).await?;
    assert!(app.is_in_sync());
    assert_eq!(actions_on(bed, app, mark), [Action::RegisterTargets, READ, READ, Action::DeregisterTargets]);
    Ok(())
}

#[tokio::test]
async fn a_dead_leaders_write_that_lands_after_the_first_read_is_caught_by_the_second() -> Result<()> {
    let bed = bed().await?;
    let app = app(&bed, "web", 2).await?;
    let (first, _second) = (leader(&bed, "a").await?, standby(&bed, "b").await?);
    let mark = bed.aws.journal_len();
    let held = register_in_vain(&bed, &app, Effect::HoldRequest, || first.kill()).await?;
    land_between_the_reads(&bed, &app, held, mark).await
}

#[tokio::test]
async fn a_write_that_times_out_and_lands_late_is_caught_by_the_second_read() -> Result<()> {
    let bed = bed().await?;
    let app = app(&bed, "web", 2).await?;
    let daemon = leader(&bed, "a").await?;
    let mark = bed.aws.journal_len();
    let held = register_in_vain(&bed, &app, Effect::HoldRequest, || Ok(())).await?;
    land_between_the_reads(&bed, &app, held, mark).await?;
    assert_eq!(metric(&daemon, "tgsync_aws_calls_total", &[("outcome", "timed_out")]).await, 1.0);
    Ok(())
}

#[tokio::test]
async fn a_read_that_lags_a_write_does_not_erase_it() -> Result<()> {
    let bed = bed_with(Settings { read_lag: std::time::Duration::from_secs(3600), ..Settings::default() }).await?;
    let app = app(&bed, "web", 2).await?;
    let config = json!({"aws": {"readLag": "1h"}});
    let _daemon = leader_with(&bed, "a", config).await?;
    assert!(app.is_in_sync());

    // The lost record brings a read, which still shows the group empty.
    let mark = bed.aws.journal_len();
    records(&bed, &app).delete("web", &Default::default()).await?;
    until("the record is back", async || !record(&bed, &app).await.is_null()).await?;
    app.scale(1).await?;
    app.wait_in_sync().await?;
    assert_eq!(actions_on(&bed, &app, mark), [READ, Action::DeregisterTargets]);
    Ok(())
}

#[tokio::test]
async fn a_lost_or_unreadable_record_costs_one_read_and_no_write() -> Result<()> {
    let bed = bed().await?;
    let apps = fleet(&bed, 4).await?;
    stop(&leader(&bed, "a").await?).await?;
    let records = records(&bed, &apps[0]);
    records.delete(apps[0].name(), &Default::default()).await?;
    patch(&records, apps[1].name(), json!({"status": {"targets": ["not a target"]}})).await?;
    patch(&records, apps[2].name(), json!({"spec": {"format": 99}, "status": {"targets": []}})).await?;
    let strangers = json!({"spec": {"bindingUID": "6f1c2a9e-3b7d-4c58-9a10-5e8d7c4b2f63"}, "status": {"targets": []}});
    patch(&records, apps[3].name(), strangers).await?;

    let mark = bed.aws.journal_len();
    let _daemon = leader(&bed, "b").await?;
    for app in &apps {
        assert_eq!(actions_on(&bed, app, mark), [READ], "{}", app.name());
        assert_eq!(record(&bed, app).await["status"]["targets"].as_array().map(Vec::len), Some(2));
    }
    Ok(())
}

#[tokio::test]
async fn cleanup_in_a_namespace_that_is_going_needs_no_record_and_survives_a_failover() -> Result<()> {
    let bed = bed().await?;
    let app = app(&bed, "web", 2).await?;
    let (first, _second) = (leader(&bed, "a").await?, standby(&bed, "b").await?);
    let held = bed.aws.inject(Fault::new(Effect::HoldRequest).action(Action::DeregisterTargets).caller("a"));

    // What the namespace controller does. From here on the API server refuses to create a record.
    Api::<Namespace>::all(bed.cluster.client()).delete("shop", &Default::default()).await?;
    records(&bed, &app).delete("web", &Default::default()).await?;
    delete_binding(&app).await?;
    until("the first leader is cleaning up", async || held.hits() == 1).await?;
    first.kill()?;

    wait_binding_gone(&app).await?;
    assert_eq!(bed.aws.members(app.arn()), [].into());
    assert_eq!(actions_on(&bed, &app, 0).last(), Some(&READ), "the finalizer went before the second read");
    Ok(())
}

#[tokio::test]
async fn the_other_controllers_checkpoint_voids_the_record_and_is_emptied() -> Result<()> {
    const CHECKPOINT: &str = "elbv2.k8s.aws/checkpoint";
    let bed = bed().await?;
    let app = app(&bed, "web", 2).await?;
    stop(&leader(&bed, "a").await?).await?;
    patch(&app.bindings(), "web", json!({"metadata": {"annotations": {CHECKPOINT: "digest"}}})).await?;
    bed.aws.set_members(app.arn(), []);
    register_by_hand(&bed, app.arn(), &[Target::new("10.9.9.9", 80)], Health::Unhealthy);

    let daemon = leader(&bed, "b").await?;
    app.wait_in_sync().await?;
    daemon.wait_settled().await?;
    assert_eq!(bed.aws.members(app.arn()), app.wanted());
    assert_eq!(binding(&app).await["metadata"]["annotations"][CHECKPOINT], "");
    Ok(())
}

#[tokio::test]
async fn a_status_that_is_on_its_way_does_not_land_on_a_binding_that_was_made_again() -> Result<()> {
    let bed = bed().await?;
    let app = app(&bed, "web", 1).await?;
    let of_status = "has(request.subResource) && request.subResource == 'status'";
    let _webhook = testbed::DeadWebhook::install_for(&bed.cluster, of_status, 3000..3001).await?;
    let daemon = bed.daemon("a", no_audit()).await?;
    wait_reason(&bed, &app, "Synced").await?;

    delete_binding(&app).await?;
    // It fails if tgsync has been quicker.
    let _ = patch(&app.bindings(), "web", json!({"metadata": {"finalizers": null}})).await;
    wait_binding_gone(&app).await?;
    app.bind_with(json!({"targetGroupName": "absent"})).await?;
    let has_ended = || bed.cluster.writes_by(daemon.user()).unwrap().iter().any(|write| write.subresource == "status");
    until("the write of the status has ended", async || has_ended()).await?;
    assert_eq!(binding(&app).await["status"], Value::Null);
    Ok(())
}
