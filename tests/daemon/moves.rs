//! Bindings that are edited to name another group.

use k8s_openapi::api::core::v1::{ConfigMap, Service};

use crate::support::*;

/// Starts a move of an app whose targets are healthy. Returns the new group once that is filled.
async fn begin_move(bed: &Testbed, app: &App) -> Result<String> {
    set_health(bed, app.arn(), app.wanted(), Health::Healthy);
    let next = bed.aws.create_group(GroupSpec::ip(format!("{}-next", app.name())));
    edit_spec(app, json!({"targetGroupARN": next})).await?;
    wait_members(bed, &next, app.wanted()).await?;
    Ok(next)
}

async fn wait_moved(bed: &Testbed, app: &App, to: &str) -> Result<()> {
    until("the move is over", async || {
        let record = record(bed, app).await;
        record["spec"]["targetGroup"]["arn"] == to && record["metadata"]["annotations"].is_null()
    })
    .await
}

#[tokio::test]
async fn both_groups_stay_in_sync_through_a_crash_until_the_new_one_has_a_healthy_target() -> Result<()> {
    let bed = bed_with_manual_health().await?;
    let app = app(&bed, "web", 2).await?;
    let first = leader(&bed, "a").await?;
    let next = begin_move(&bed, &app).await?;
    let message = wait_reason(&bed, &app, "Moving").await?;
    assert!(message.contains(app.arn()) && message.contains(&next), "{message}");
    assert_eq!(wait_event(&app, "Moving").await?.message, Some(message));

    app.scale(3).await?;
    app.wait_in_sync().await?;
    wait_members(&bed, &next, app.wanted()).await?;
    first.kill()?;
    app.scale(1).await?;
    app.scale(2).await?;
    let _second = bed.daemon("b", no_audit()).await?;
    wait_members(&bed, &next, app.wanted()).await?;
    wait_reread(&bed, &next).await?;
    app.wait_in_sync().await?;
    assert_eq!(binding(&app).await["status"]["observedGeneration"], 1);

    bed.aws.set_health(&next, &app.pods()[0].target(), Health::Healthy);
    wait_moved(&bed, &app, &next).await?;
    assert_eq!((bed.aws.members(app.arn()), bed.aws.members(&next)), ([].into(), app.wanted()));
    until("the edit is observed", async || binding(&app).await["status"]["observedGeneration"] == 2).await
}

#[tokio::test]
async fn a_move_ends_when_the_old_group_is_deleted_or_has_no_balancer() -> Result<()> {
    let bed = bed_with_manual_health().await?;
    let (deleted, unused) = (app(&bed, "deleted", 1).await?, app(&bed, "unused", 1).await?);
    let _daemon = leader(&bed, "a").await?;
    let next = [begin_move(&bed, &deleted).await?, begin_move(&bed, &unused).await?];
    bed.aws.delete_group(deleted.arn());
    set_health(&bed, unused.arn(), unused.wanted(), Health::Unused);
    wait_moved(&bed, &deleted, &next[0]).await?;
    wait_moved(&bed, &unused, &next[1]).await?;
    assert_eq!(bed.aws.members(unused.arn()), [].into());
    Ok(())
}

#[tokio::test]
async fn a_move_that_is_called_off_or_deleted_while_nobody_leads_leaves_nothing_behind() -> Result<()> {
    let bed = bed_with_manual_health().await?;
    let (back, deleted) = (app(&bed, "back", 2).await?, app(&bed, "deleted", 2).await?);
    let first = leader(&bed, "a").await?;
    let next = [begin_move(&bed, &back).await?, begin_move(&bed, &deleted).await?];
    first.kill()?;
    let mark = bed.aws.journal_len();
    edit_spec(&back, json!({"targetGroupARN": back.arn()})).await?;
    delete_binding(&deleted).await?;

    let _second = leader(&bed, "b").await?;
    wait_binding_gone(&deleted).await?;
    wait_moved(&bed, &back, back.arn()).await?;
    for arn in [&next[0], &next[1], deleted.arn()] {
        assert_eq!(bed.aws.members(arn), [].into());
    }
    assert!(calls_on(&bed, &back, mark).iter().all(|call| !call.action.is_write()));
    Ok(())
}

#[tokio::test]
async fn two_bindings_can_swap_groups_with_no_gap() -> Result<()> {
    let bed = bed_with_manual_health().await?;
    let (left, right) = (app(&bed, "left", 1).await?, app(&bed, "right", 1).await?);
    let _daemon = leader(&bed, "a").await?;
    for (app, other) in [(&left, &right), (&right, &left)] {
        set_health(&bed, app.arn(), app.wanted(), Health::Healthy);
        edit_spec(app, json!({"targetGroupARN": other.arn()})).await?;
    }
    for app in [&left, &right] {
        wait_members(&bed, app.arn(), left.wanted().into_iter().chain(right.wanted())).await?;
    }
    for (app, other) in [(&left, &right), (&right, &left)] {
        wait_reason(&bed, app, "LastWorkingTargets").await?;
        set_health(&bed, other.arn(), app.wanted(), Health::Healthy);
        wait_members(&bed, other.arn(), app.wanted()).await?;
    }
    Ok(())
}

#[tokio::test]
async fn a_move_between_shared_groups_touches_only_this_clusters_targets() -> Result<()> {
    let bed = bed_with_manual_health().await?;
    let app = unbound(&bed, "web", 2).await?;
    app.bind_with(json!({"targetGroupARN": app.arn(), "multiClusterTargetGroup": true})).await?;
    let _daemon = leader(&bed, "a").await?;
    let next = begin_move(&bed, &app).await?;
    let theirs = [Target::new("10.200.0.1", 8080)];
    for arn in [app.arn(), &next] {
        register_by_hand(&bed, arn, &theirs, Health::Healthy);
    }
    wait_reread(&bed, &next).await?;
    assert!(bed.aws.members(app.arn()).is_superset(&app.wanted()));

    set_health(&bed, &next, app.wanted(), Health::Healthy);
    wait_moved(&bed, &app, &next).await?;
    assert_eq!(bed.aws.members(app.arn()), theirs.clone().into());
    delete_binding(&app).await?;
    wait_binding_gone(&app).await?;
    assert_eq!(bed.aws.members(&next), theirs.into());
    assert_eq!(app.api::<ConfigMap>().get_opt("aws-lbc-targets-web").await?, None);
    Ok(())
}

#[tokio::test]
async fn a_move_to_a_group_of_another_type_or_account_keeps_the_old_one_in_sync() -> Result<()> {
    let bed = bed_with_manual_health().await?;
    let (to_nodes, abroad) = (app(&bed, "to-nodes", 1).await?, app(&bed, "abroad", 1).await?);
    let ports = json!([{"name": "http", "port": 80, "nodePort": 30080}]);
    patch(&to_nodes.api::<Service>(), "to-nodes", json!({"spec": {"type": "NodePort", "ports": ports}})).await?;
    let _daemon = leader(&bed, "a").await?;
    let nodes = bed.aws.create_group(GroupSpec::instance("nodes"));
    let far = bed.aws.create_group(GroupSpec::ip("far").in_account("210987654321"));
    let role = bed.aws.create_role("210987654321", "shop", None);
    edit_spec(&to_nodes, json!({"targetGroupARN": nodes, "targetType": "instance"})).await?;
    edit_spec(&abroad, json!({"targetGroupARN": far, "iamRoleArnToAssume": role, "vpcID": null})).await?;

    for (app, next) in [(&to_nodes, &nodes), (&abroad, &far)] {
        wait_reason(&bed, app, "Moving").await?;
        app.scale(2).await?;
        app.wait_in_sync().await?;
        until("the new group is filled", async || !bed.aws.members(next).is_empty()).await?;
        set_health(&bed, next, bed.aws.members(next), Health::Healthy);
        wait_moved(&bed, app, next).await?;
        assert_eq!(bed.aws.members(app.arn()), [].into());
    }
    Ok(())
}
