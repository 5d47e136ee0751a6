//! A group's last working targets stay until their replacements work.

use std::collections::BTreeSet;

use k8s_openapi::api::core::v1::{Pod, Service};
use testbed::PodRef;

use crate::support::*;

/// An app whose pods are registered and healthy, and its leader.
async fn serving(bed: &Testbed, pods: usize) -> Result<(App, Daemon)> {
    let app = app(bed, "web", pods).await?;
    let daemon = leader(bed, "a").await?;
    set_health(bed, app.arn(), app.wanted(), Health::Healthy);
    Ok((app, daemon))
}

async fn green_pods(app: &App, count: usize) -> Result<Vec<PodRef>> {
    app.add_pods_with(count, |pod| pod["metadata"]["labels"]["colour"] = json!("green")).await
}

/// Moves the selector, and then the slice as Kubernetes would.
async fn select_green(app: &App, listed: &[PodRef]) -> Result<()> {
    patch(&app.api::<Service>(), app.name(), json!({"spec": {"selector": {"colour": "green"}}})).await?;
    app.publish(listed).await
}

fn targets(pods: &[PodRef]) -> BTreeSet<Target> {
    pods.iter().map(PodRef::target).collect()
}

#[tokio::test]
async fn blue_pods_stay_through_restarts_while_they_live_until_a_green_one_is_healthy() -> Result<()> {
    let bed = bed_with_manual_health().await?;
    let (app, first) = serving(&bed, 3).await?;
    let (blue, green) = (app.pods(), green_pods(&app, 2).await?);
    select_green(&app, &green).await?;

    let message = wait_reason(&bed, &app, "LastWorkingTargets").await?;
    assert!(blue.iter().all(|pod| message.contains(&pod.ip)), "{message}");
    assert_eq!(wait_event(&app, "LastWorkingTargets").await?.message, Some(message));
    wait_members(&bed, app.arn(), targets(&[&blue[..], &green].concat())).await?;
    let (_, explained) = first.get("/v1/bindings/shop/web").await?;
    assert_eq!(explained.matches("kept until a wanted target is healthy").count(), 3, "{explained}");
    assert!(explained.contains(r#""state":"pending""#), "{explained}");

    stop(&first).await?;
    let (mark, version) = (bed.aws.journal_len(), record(&bed, &app).await["metadata"]["resourceVersion"].take());
    let _second = bed.daemon("b", no_audit()).await?;
    wait_reread(&bed, app.arn()).await?;
    assert!(writes(&bed, mark).is_empty());
    assert_eq!(record(&bed, &app).await["metadata"]["resourceVersion"], version);

    app.delete_pods(&blue[..1]).await?;
    bed.aws.set_health(app.arn(), &blue[1].target(), Health::Unhealthy);
    wait_members(&bed, app.arn(), targets(&[&blue[2..], &green].concat())).await?;
    bed.aws.set_health(app.arn(), &green[1].target(), Health::Healthy);
    app.wait_in_sync().await?;
    wait_reason(&bed, &app, "Synced").await?;
    let holdings = holdings(&record(&bed, &app).await);
    assert_eq!(holdings, json!({"backend": "web:80", "health": holdings["health"]}));
    Ok(())
}

#[tokio::test]
async fn a_swap_in_two_steps_waits_too() -> Result<()> {
    let bed = bed_with_manual_health().await?;
    let (app, _daemon) = serving(&bed, 2).await?;
    let (blue, green) = (app.pods(), green_pods(&app, 2).await?);
    app.publish(&[&blue[..], &green].concat()).await?;
    app.wait_in_sync().await?;
    let both = app.wanted();
    select_green(&app, &green).await?;
    wait_reason(&bed, &app, "LastWorkingTargets").await?;
    assert_eq!(bed.aws.members(app.arn()), both);
    set_health(&bed, app.arn(), targets(&green), Health::Healthy);
    app.wait_in_sync().await
}

#[tokio::test]
async fn a_selector_whose_pods_have_no_address_yet_cuts_nothing_and_one_that_matches_nothing_does() -> Result<()> {
    let bed = bed_with_manual_health().await?;
    let (app, _daemon) = serving(&bed, 2).await?;
    let blue = app.wanted();
    let pending = json!({
        "metadata": {"name": "pending", "labels": {"app": "web", "colour": "green"}},
        "spec": {"containers": [{"name": "web", "image": "web"}]},
    });
    app.api::<Pod>().create(&Default::default(), &serde_json::from_value(pending)?).await?;
    select_green(&app, &[]).await?;
    wait_reason(&bed, &app, "LastWorkingTargets").await?;
    assert_eq!(bed.aws.members(app.arn()), blue);

    app.api::<Pod>().delete("pending", &Default::default()).await?;
    app.wait_in_sync().await
}

#[tokio::test]
async fn an_ordinary_rollout_and_a_scale_to_zero_cost_no_read() -> Result<()> {
    let bed = bed_with_manual_health().await?;
    let (app, _daemon) = serving(&bed, 2).await?;
    let mark = bed.aws.journal_len();
    for old in app.pods() {
        app.publish(&[app.pods(), app.add_pods(1).await?].concat()).await?;
        app.wait_in_sync().await?;
        app.delete_pods(&[old]).await?;
        app.publish(&app.pods()[1..]).await?;
        app.wait_in_sync().await?;
    }
    for pods in [1, 0] {
        app.delete_pods(&app.pods()[pods..]).await?;
        app.publish(&app.pods()[..pods]).await?;
        app.wait_in_sync().await?;
    }
    let (add, remove) = (Action::RegisterTargets, Action::DeregisterTargets);
    assert_eq!(actions_on(&bed, &app, mark), [add, remove, add, remove, remove, remove]);
    Ok(())
}

#[tokio::test]
async fn a_group_that_no_balancer_uses_has_nothing_to_wait_for() -> Result<()> {
    let bed = bed_with_manual_health().await?;
    let (app, _daemon) = serving(&bed, 2).await?;
    set_health(&bed, app.arn(), app.wanted(), Health::Unused);
    select_green(&app, &green_pods(&app, 2).await?).await?;
    app.wait_in_sync().await
}

#[tokio::test]
async fn a_full_group_makes_room_in_steps() -> Result<()> {
    let bed = bed_with_manual_health().await?;
    bed.aws.configure(|settings| settings.targets_per_group = 4);
    let (app, _daemon) = serving(&bed, 4).await?;
    let (blue, green) = (app.wanted(), green_pods(&app, 4).await?);
    select_green(&app, &green).await?;
    let registered = || Vec::from_iter(bed.aws.members(app.arn()).intersection(&targets(&green)).cloned());
    until("half are replaced", async || registered().len() == 2).await?;
    wait_reread(&bed, app.arn()).await?;
    assert_eq!(bed.aws.members(app.arn()).intersection(&blue).count(), 2);
    set_health(&bed, app.arn(), registered(), Health::Healthy);
    app.wait_in_sync().await
}

#[tokio::test]
async fn assist_waits_as_well_and_leaves_foreign_targets() -> Result<()> {
    let bed = bed_with_manual_health().await?;
    let app = app(&bed, "web", 2).await?;
    patch(&app.bindings(), "web", json!({"metadata": {"finalizers": [FINALIZER]}})).await?;
    mark_as_served(&app).await?;
    let rescue = Target::new("10.200.0.1", 8080);
    register_by_hand(
        &bed,
        app.arn(),
        &Vec::from_iter(app.wanted().into_iter().chain([rescue.clone()])),
        Health::Healthy,
    );
    let _daemon = leader_with(&bed, "a", json!({"mode": "assist", "lbc": {"grace": "1s"}})).await?;

    let (before, green) = (bed.aws.members(app.arn()), green_pods(&app, 1).await?);
    select_green(&app, &green).await?;
    wait_members(&bed, app.arn(), before.iter().cloned().chain(targets(&green))).await?;
    wait_reason(&bed, &app, "LastWorkingTargets").await?;
    wait_reread(&bed, app.arn()).await?;
    assert!(bed.aws.members(app.arn()).is_superset(&before));
    set_health(&bed, app.arn(), targets(&green), Health::Healthy);
    wait_members(&bed, app.arn(), [green[0].target(), rescue]).await
}

#[tokio::test]
async fn a_new_service_over_the_same_pods_cuts_nothing_while_it_has_no_slice() -> Result<()> {
    let bed = bed_with_manual_health().await?;
    let (app, _daemon) = serving(&bed, 2).await?;
    let services = app.api::<Service>();
    let spec = json!(services.get("web").await?.spec);
    let renamed =
        json!({"metadata": {"name": "renamed"}, "spec": {"selector": spec["selector"], "ports": spec["ports"]}});
    services.create(&Default::default(), &serde_json::from_value(renamed)?).await?;
    let mark = bed.aws.journal_len();
    edit_spec(&app, json!({"serviceRef": {"name": "renamed"}})).await?;
    wait_reason(&bed, &app, "LastWorkingTargets").await?;
    assert!(writes(&bed, mark).is_empty());
    Ok(())
}

#[tokio::test]
async fn a_full_group_gives_up_half_only_once_while_nothing_new_fits() -> Result<()> {
    let bed = bed_with_manual_health().await?;
    let (app, _daemon) = serving(&bed, 8).await?;
    bed.aws.configure(|settings| settings.targets_per_group = 1);
    select_green(&app, &green_pods(&app, 2).await?).await?;
    wait_reason(&bed, &app, "TargetsRefused").await?;
    assert_eq!(bed.aws.members(app.arn()).len(), 4);
    Ok(())
}
