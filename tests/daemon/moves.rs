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
        record["spec"]["targetGroup"]["arn"] == to && holdings(&record)["secondGroup"].is_null()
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

#[tokio::test]
async fn the_old_group_takes_no_target_of_a_service_that_was_named_with_the_new_one() -> Result<()> {
    let bed = bed_with_manual_health().await?;
    let (web, admin) = (app(&bed, "web", 3).await?, unbound(&bed, "admin", 1).await?);
    stop(&leader(&bed, "a").await?).await?;
    set_health(&bed, web.arn(), web.wanted(), Health::Healthy);
    edit_spec(&web, json!({"targetGroupARN": admin.arn(), "serviceRef": {"name": "admin"}})).await?;
    let mark = bed.aws.journal_len();
    let _second = bed.daemon("b", no_audit()).await?;
    admin.wait_in_sync().await?;
    web.scale(2).await?;
    web.wait_in_sync().await?;

    set_health(&bed, admin.arn(), admin.wanted(), Health::Healthy);
    wait_moved(&bed, &web, admin.arn()).await?;
    assert_eq!(bed.aws.members(web.arn()), [].into());
    assert!(!actions_on(&bed, &web, mark).contains(&Action::RegisterTargets));
    Ok(())
}

#[tokio::test]
async fn nodes_stay_when_their_service_loses_its_node_port_with_the_move() -> Result<()> {
    let bed = bed_with_manual_health().await?;
    let (web, nodes) = (unbound(&bed, "web", 1).await?, bed.aws.create_group(GroupSpec::instance("nodes")));
    let service = web.api::<Service>();
    patch(&service, "web", json!({"spec": {"type": "NodePort"}})).await?;
    web.bind_with(json!({"targetGroupARN": nodes})).await?;
    let _daemon = leader(&bed, "a").await?;
    let serving = bed.aws.members(&nodes);
    set_health(&bed, &nodes, serving.clone(), Health::Healthy);

    patch(&service, "web", json!({"spec": {"type": "ClusterIP"}})).await?;
    edit_spec(&web, json!({"targetGroupARN": web.arn()})).await?;
    wait_reason(&bed, &web, "Moving").await?;
    wait_reread(&bed, web.arn()).await?;
    assert_eq!((serving.len(), bed.aws.members(&nodes)), (1, serving));
    set_health(&bed, web.arn(), web.wanted(), Health::Healthy);
    wait_moved(&bed, &web, web.arn()).await
}

#[tokio::test]
async fn a_binding_that_waits_for_the_old_group_gets_it_only_after_the_takeover() -> Result<()> {
    let bed = bed_with_manual_health().await?;
    let (web, waiting) = (app(&bed, "web", 2).await?, unbound(&bed, "waiting", 0).await?);
    let _daemon = leader(&bed, "a").await?;
    waiting.bind_with(json!({"targetGroupARN": web.arn()})).await?;
    wait_reason(&bed, &waiting, "Conflict").await?;
    let next = begin_move(&bed, &web).await?;
    wait_reread(&bed, &next).await?;
    assert!(web.is_in_sync());
    set_health(&bed, &next, web.wanted(), Health::Healthy);
    wait_moved(&bed, &web, &next).await?;
    wait_members(&bed, web.arn(), []).await
}

#[tokio::test]
async fn the_role_of_the_old_group_is_known_after_an_edit_that_nobody_sees() -> Result<()> {
    let bed = bed().await?;
    let (web, far) =
        (unbound(&bed, "web", 2).await?, bed.aws.create_group(GroupSpec::ip("far").in_account("210987654321")));
    let role = bed.aws.create_role("210987654321", "shop", None);
    web.bind_with(json!({"targetGroupARN": far, "iamRoleArnToAssume": role})).await?;
    stop(&leader(&bed, "a").await?).await?;
    assert_eq!(bed.aws.members(&far), web.wanted());
    edit_spec(&web, json!({"targetGroupARN": web.arn(), "iamRoleArnToAssume": null})).await?;
    let _second = bed.daemon("b", no_audit()).await?;
    wait_moved(&bed, &web, web.arn()).await?;
    assert_eq!((bed.aws.members(&far), web.is_in_sync()), ([].into(), true));
    Ok(())
}

#[tokio::test]
async fn the_new_group_opens_gates_while_the_old_one_cannot_be_emptied() -> Result<()> {
    let bed = bed_with_manual_health().await?;
    let web = app(&bed, "web", 1).await?;
    let _daemon = leader(&bed, "a").await?;
    let next = begin_move(&bed, &web).await?;
    let denial = bed.aws.inject(refusal(403, "AccessDenied").action(Action::DeregisterTargets));
    set_health(&bed, &next, web.wanted(), Health::Healthy);
    wait_reason(&bed, &web, "AccessDenied").await?;

    let (serving, gated) = (web.pods(), web.add_gated_pods(1).await?);
    web.publish_waiting(&serving, &gated).await?;
    wait_members(&bed, &next, web.wanted()).await?;
    bed.aws.set_health(&next, &gated[0].target(), Health::Healthy);
    until("the gate opens", async || web.gate(&gated[0]).await.is_some_and(|gate| gate.status == "True")).await?;
    denial.release();
    wait_moved(&bed, &web, &next).await
}

#[tokio::test]
async fn a_move_that_is_called_off_leaves_the_targets_of_others_though_the_binding_adopts() -> Result<()> {
    let bed = bed_with_manual_health().await?;
    let (web, wrong) = (app(&bed, "web", 1).await?, bed.aws.create_group(GroupSpec::ip("wrong")));
    let theirs = [Target::new("10.200.0.1", 8080)];
    register_by_hand(&bed, &wrong, &theirs, Health::Healthy);
    annotate(&web, "tgsync.dev/adopt", "true").await?;
    let _daemon = leader(&bed, "a").await?;
    set_health(&bed, web.arn(), web.wanted(), Health::Healthy);
    edit_spec(&web, json!({"targetGroupARN": wrong})).await?;
    wait_members(&bed, &wrong, web.wanted().into_iter().chain(theirs.clone())).await?;
    edit_spec(&web, json!({"targetGroupARN": web.arn()})).await?;
    wait_moved(&bed, &web, web.arn()).await?;
    assert_eq!(bed.aws.members(&wrong), theirs.into());
    Ok(())
}

#[tokio::test]
async fn the_old_group_is_emptied_beside_an_invalid_rival_and_when_only_the_account_of_a_name_changes() -> Result<()> {
    let bed = bed().await?;
    let (web, rival) = (unbound(&bed, "web", 1).await?, unbound(&bed, "rival", 0).await?);
    web.bind_with(json!({"targetGroupName": "web"})).await?;
    let _daemon = leader(&bed, "a").await?;
    rival.bind_with(json!({"targetGroupARN": web.arn(), "targetType": "instance"})).await?;
    wait_reason(&bed, &rival, "TargetGroupMismatch").await?;

    let namesake = bed.aws.create_group(GroupSpec::ip("web").in_account("210987654321"));
    edit_spec(&web, json!({"iamRoleArnToAssume": bed.aws.create_role("210987654321", "shop", None)})).await?;
    wait_moved(&bed, &web, &namesake).await?;
    assert_eq!((bed.aws.members(web.arn()), bed.aws.members(&namesake)), ([].into(), web.wanted()));
    Ok(())
}
