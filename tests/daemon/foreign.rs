//! Targets that a binding did not register: another cluster's, a person's, and those from before a backup.

use std::collections::BTreeSet;

use k8s_openapi::{api::core::v1::ConfigMap, jiff::Timestamp};

use crate::support::*;

/// Targets of another cluster.
fn theirs(count: usize) -> Vec<Target> {
    (1..=count).map(|host| Target::new(format!("10.200.0.{host}"), 8080)).collect()
}

fn with(app: &App, others: &[Target]) -> BTreeSet<Target> {
    app.wanted().into_iter().chain(others.iter().cloned()).collect()
}

/// Creation times are whole seconds.
async fn wait_for_the_next_second() -> Result<()> {
    let began = Timestamp::now().as_second();
    until("the clock has moved on", async || Timestamp::now().as_second() > began).await
}

#[tokio::test]
async fn a_new_binding_with_a_misspelt_service_writes_nothing_and_names_the_ways_out() -> Result<()> {
    let bed = bed().await?;
    let app = unbound(&bed, "web", 2).await?;
    register_by_hand(&bed, app.arn(), &theirs(20), Health::Healthy);
    app.bind_with(json!({"targetGroupARN": app.arn(), "serviceRef": {"name": "wbe", "port": 80}})).await?;
    let _daemon = leader(&bed, "a").await?;

    let message = wait_reason(&bed, &app, "ForeignTargets").await?;
    for words in ["10.200.0.1:8080", "10.200.0.20:8080", "tgsync.dev/adopt", "multiClusterTargetGroup"] {
        assert!(message.contains(words), "{message}");
    }
    assert_eq!(wait_event(&app, "ForeignTargets").await?.message, Some(message));

    // Nor does the right Service, or adoption by a binding that has nothing to put in their place.
    edit_spec(&app, json!({"serviceRef": {"name": "web"}})).await?;
    wait_reread(&bed, app.arn()).await?;
    assert!(binding(&app).await["status"]["observedGeneration"].is_null());
    assert_eq!(record(&bed, &app).await["status"]["targets"], json!([]));
    edit_spec(&app, json!({"serviceRef": {"name": "wbe"}})).await?;
    annotate(&app, "tgsync.dev/adopt", "true").await?;
    wait_reread(&bed, app.arn()).await?;
    assert!(writes(&bed, 0).is_empty());
    Ok(())
}

#[tokio::test]
async fn a_restored_binding_makes_no_write_from_first_to_last() -> Result<()> {
    let bed = bed().await?;
    let app = app(&bed, "web", 2).await?;
    stop(&leader(&bed, "a").await?).await?;
    // The backup has the record too, but the restore gives the binding a new UID and the pods new addresses.
    let (first_cluster, mut backup) = (app.wanted(), record(&bed, &app).await);
    patch(&app.bindings(), "web", json!({"metadata": {"finalizers": null}})).await?;
    delete_binding(&app).await?;
    records(&bed, &app).delete("web", &Default::default()).await?;
    app.scale(0).await?;
    app.scale(2).await?;
    app.bind().await?;
    patch(&app.bindings(), "web", json!({"metadata": {"finalizers": [FINALIZER]}})).await?;
    backup["metadata"] = json!({"name": "web"});
    records(&bed, &app).create(&Default::default(), &serde_json::from_value(backup)?).await?;

    let mark = bed.aws.journal_len();
    let second = leader(&bed, "b").await?;
    wait_reason(&bed, &app, "ForeignTargets").await?;
    stop(&second).await?;
    let _third = leader(&bed, "c").await?;
    delete_binding(&app).await?;
    wait_binding_gone(&app).await?;
    assert_eq!((writes(&bed, mark).len(), bed.aws.members(app.arn())), (0, first_cluster));
    Ok(())
}

#[tokio::test]
async fn a_restored_ownership_list_gives_no_right_to_its_working_targets() -> Result<()> {
    let bed = bed().await?;
    let app = unbound(&bed, "web", 1).await?;
    let (listed, unlisted) = (&theirs(3)[..2], &theirs(3)[2..]);
    register_by_hand(&bed, app.arn(), listed, Health::Healthy);
    register_by_hand(&bed, app.arn(), unlisted, Health::Unhealthy);
    let list =
        json!({"metadata": {"name": "aws-lbc-targets-web"}, "data": {"targets": "10.200.0.1:8080,10.200.0.2:8080"}});
    app.api::<ConfigMap>().create(&Default::default(), &serde_json::from_value(list)?).await?;
    app.bind_with(json!({"targetGroupARN": app.arn(), "multiClusterTargetGroup": true})).await?;
    let first = leader(&bed, "a").await?;
    until("it is served", async || binding(&app).await["status"]["observedGeneration"] == 1).await?;
    assert_eq!(bed.aws.members(app.arn()), with(&app, &theirs(3)));

    // Being served now gives it no right either, and one that stops working goes.
    stop(&first).await?;
    let _second = leader(&bed, "b").await?;
    bed.aws.set_health(app.arn(), &listed[0], Health::Unhealthy);
    wait_members(&bed, app.arn(), with(&app, &theirs(3)[1..])).await?;
    delete_binding(&app).await?;
    wait_binding_gone(&app).await?;
    assert_eq!(bed.aws.members(app.arn()), theirs(3)[1..].iter().cloned().collect());
    Ok(())
}

#[tokio::test]
async fn a_deletion_takes_out_only_our_targets_also_those_whose_pods_ended_while_nobody_led() -> Result<()> {
    let bed = bed().await?;
    let app = app(&bed, "web", 3).await?;
    stop(&leader(&bed, "a").await?).await?;
    register_by_hand(&bed, app.arn(), &theirs(2), Health::Healthy);
    app.scale(1).await?;
    delete_binding(&app).await?;
    let _daemon = leader(&bed, "b").await?;
    wait_binding_gone(&app).await?;
    assert_eq!(bed.aws.members(app.arn()), theirs(2).into_iter().collect());
    Ok(())
}

#[tokio::test]
async fn rescue_targets_stay_and_are_reported_until_they_fail_and_one_of_ours_works() -> Result<()> {
    let bed = bed_with_manual_health().await?;
    let app = app(&bed, "web", 2).await?;
    let config = json!({"audit": {"interval": "1s"}});
    let first = leader_with(&bed, "a", config.clone()).await?;
    set_health(&bed, app.arn(), app.wanted(), Health::Unhealthy);
    let (rescue, mark) = (theirs(2), bed.aws.journal_len());
    register_by_hand(&bed, app.arn(), &rescue[..1], Health::Initial);
    register_by_hand(&bed, app.arn(), &rescue[1..], Health::Unhealthy);

    let event = wait_event(&app, "ForeignTargets").await?;
    assert!(event.message.unwrap().contains("10.200.0.1:8080"));
    let (_, explained) = first.get("/v1/bindings/shop/web").await?;
    assert!(explained.contains("kept as a foreign target") && explained.contains("tgsync.dev/adopt"), "{explained}");
    assert_eq!(record(&bed, &app).await["status"]["targetCount"], 2);
    stop(&first).await?;
    let _second = leader_with(&bed, "b", config).await?;
    wait_reread(&bed, app.arn()).await?;
    assert!(writes(&bed, mark).is_empty());

    set_health(&bed, app.arn(), app.wanted(), Health::Healthy);
    wait_members(&bed, app.arn(), with(&app, &rescue[..1])).await?;
    bed.aws.set_health(app.arn(), &rescue[0], Health::Unused);
    app.wait_in_sync().await?;
    until("the condition is gone", async || {
        let record = record(&bed, &app).await;
        !format!("{} {}", record["status"], holdings(&record)).contains("10.200.")
    })
    .await
}

#[tokio::test]
async fn adopted_targets_go_once_a_wanted_one_is_healthy_and_an_unclear_annotation_adopts_nothing() -> Result<()> {
    let bed = bed_with_manual_health().await?;
    let (annotated, unclear) = (unbound(&bed, "annotated", 1).await?, unbound(&bed, "unclear", 1).await?);
    for (app, value) in [(&annotated, " True"), (&unclear, "yes")] {
        register_by_hand(&bed, app.arn(), &theirs(2), Health::Healthy);
        app.bind().await?;
        annotate(app, "tgsync.dev/adopt", value).await?;
    }
    let replace = async |app: &App| {
        assert!(wait_reason(&bed, app, "LastWorkingTargets").await?.contains("10.200.0.2:8080"));
        wait_members(&bed, app.arn(), with(app, &theirs(2))).await?;
        set_health(&bed, app.arn(), app.wanted(), Health::Healthy);
        app.wait_in_sync().await
    };
    let first = bed.daemon("a", no_audit()).await?;
    replace(&annotated).await?;
    assert!(wait_reason(&bed, &unclear, "NoEffect").await?.contains("tgsync.dev/adopt is unclear"));
    assert!(calls_on(&bed, &unclear, 0).iter().all(|call| !call.action.is_write()));

    stop(&first).await?;
    let _second = bed.daemon("b", json!({"sync": {"foreignTargets": "remove"}})).await?;
    replace(&unclear).await
}

#[tokio::test]
async fn a_first_install_takes_over_what_lbc_has_served_with_no_annotation() -> Result<()> {
    let bed = bed_with_manual_health().await?;
    let (right, stale, reused) =
        (app(&bed, "right", 2).await?, app(&bed, "stale", 2).await?, app(&bed, "reused", 2).await?);
    for app in [&right, &stale, &reused] {
        register_by_hand(&bed, app.arn(), &Vec::from_iter(app.wanted()), Health::Healthy);
        mark_as_served(app).await?;
    }
    // LBC stopped before it saw every pod of one replaced, and a pod of another pass its address on.
    let gone = stale.wanted();
    stale.scale(0).await?;
    stale.scale(2).await?;
    let passed_on = reused.pods().remove(1);
    reused.scale(1).await?;
    wait_for_the_next_second().await?;
    App::unbound(&bed, "blog", "other").await?.add_pod_at(&passed_on.ip).await?;

    let _daemon = leader(&bed, "a").await?;
    reused.wait_in_sync().await?;
    wait_members(&bed, stale.arn(), gone.iter().cloned().chain(stale.wanted())).await?;
    set_health(&bed, stale.arn(), gone, Health::Unhealthy);
    set_health(&bed, stale.arn(), stale.wanted(), Health::Healthy);
    stale.wait_in_sync().await?;
    assert_eq!(actions_on(&bed, &right, 0), [Action::DescribeTargetHealth]);
    Ok(())
}

#[tokio::test]
async fn a_target_that_was_registered_just_before_a_crash_is_known_as_ours() -> Result<()> {
    let bed = bed().await?;
    let app = app(&bed, "web", 1).await?;
    let first = bed.daemon("a", json!({"audit": {"enabled": false}, "sync": {"quietPeriod": "1h"}})).await?;
    // All go in under one intent, which is never closed.
    for pods in 1..=3 {
        app.scale(pods).await?;
        app.wait_in_sync().await?;
    }
    first.kill()?;
    app.scale(1).await?;
    let _second = leader(&bed, "b").await?;
    assert!(app.is_in_sync());
    Ok(())
}

#[tokio::test]
async fn what_is_ours_stays_known_through_an_edit_that_nobody_sees() -> Result<()> {
    let bed = bed().await?;
    let edits = [
        ("to-shared", false, json!({"multiClusterTargetGroup": true})),
        ("from-shared", true, json!({"multiClusterTargetGroup": false})),
        ("other-service", false, json!({"serviceRef": {"name": "to-shared"}})),
        ("bad-arn", false, json!({"targetGroupARN": "web"})),
    ];
    let mut apps = Vec::new();
    for (name, is_shared, _) in &edits {
        let app = unbound(&bed, name, 2).await?;
        app.bind_with(json!({"targetGroupARN": app.arn(), "multiClusterTargetGroup": is_shared})).await?;
        apps.push(app);
    }
    stop(&leader(&bed, "a").await?).await?;
    let mut ended = Vec::new();
    for (app, (.., edit)) in apps.iter().zip(edits) {
        register_by_hand(&bed, app.arn(), &theirs(1), Health::Healthy);
        ended.push(app.pods()[1].target());
        app.scale(1).await?;
        edit_spec(app, edit).await?;
    }
    let _daemon = bed.daemon("b", no_audit()).await?;
    for (app, ended) in apps.iter().zip(ended) {
        until(app.name(), async || !bed.aws.members(app.arn()).contains(&ended)).await?;
    }
    for app in [&apps[0], &apps[1], &apps[3]] {
        assert_eq!(bed.aws.members(app.arn()), with(app, &theirs(1)), "{}", app.name());
    }
    wait_members(&bed, apps[2].arn(), with(&apps[0], &theirs(1))).await
}

#[tokio::test]
async fn an_invalid_binding_keeps_its_living_targets_and_gives_up_an_address_that_has_passed_on() -> Result<()> {
    let bed = bed().await?;
    let other = App::unbound(&bed, "shop", "other").await?;
    let edits = [
        ("bad-service", json!({"serviceRef": {"name": "../web"}}), "InvalidSpec"),
        ("bad-role", json!({"iamRoleArnToAssume": "shop"}), "InvalidSpec"),
        ("bad-vpc", json!({"vpcID": "vpc-00000000"}), "TargetGroupMismatch"),
    ];
    let mut apps = Vec::new();
    for (name, ..) in &edits {
        apps.push(app(&bed, name, 3).await?);
    }
    let first = leader(&bed, "a").await?;
    let mark = bed.aws.journal_len();
    for (app, (_, edit, reason)) in apps.iter().zip(edits) {
        edit_spec(app, edit).await?;
        wait_reason(&bed, app, reason).await?;
    }
    assert_eq!(bed.aws.journal_len(), mark);

    let pass_on_last_address = async |app: &App| {
        let pods = app.pods();
        app.scale(pods.len() - 1).await?;
        other.add_pod_at(&pods[pods.len() - 1].ip).await
    };
    for app in &apps {
        pass_on_last_address(app).await?;
        app.wait_in_sync().await?;
    }
    stop(&first).await?;
    for app in &apps {
        pass_on_last_address(app).await?;
    }
    let _second = leader(&bed, "b").await?;
    for app in &apps {
        app.wait_in_sync().await?;
    }
    assert!(writes(&bed, mark).iter().all(|call| call.action == Action::DeregisterTargets));
    Ok(())
}

#[tokio::test]
async fn a_binding_that_is_told_to_share_at_first_contact_never_removes_the_others_targets() -> Result<()> {
    let bed = bed().await?;
    let app = app(&bed, "web", 2).await?;
    register_by_hand(&bed, app.arn(), &theirs(2), Health::Healthy);
    let _daemon = leader(&bed, "a").await?;
    wait_reason(&bed, &app, "ForeignTargets").await?;
    edit_spec(&app, json!({"multiClusterTargetGroup": true})).await?;
    wait_reason(&bed, &app, "Synced").await?;
    let record = record(&bed, &app).await;
    assert!(!record.to_string().contains("10.200.0."), "{record}");
    assert_eq!(bed.aws.members(app.arn()), with(&app, &theirs(2)));
    Ok(())
}

#[tokio::test]
async fn a_deletion_with_no_record_takes_out_the_targets_that_have_failed() -> Result<()> {
    let bed = bed().await?;
    let app = app(&bed, "web", 0).await?;
    let (working, failed) = (theirs(1), [Target::new("10.64.9.9", 8080)]);
    register_by_hand(&bed, app.arn(), &working, Health::Healthy);
    register_by_hand(&bed, app.arn(), &failed, Health::Unhealthy);
    mark_as_served(&app).await?;
    patch(&app.bindings(), "web", json!({"metadata": {"finalizers": [FINALIZER]}})).await?;
    delete_binding(&app).await?;
    let _daemon = leader(&bed, "a").await?;
    wait_binding_gone(&app).await?;
    assert_eq!(bed.aws.members(app.arn()), with(&app, &working));
    Ok(())
}
