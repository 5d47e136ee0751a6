//! Bindings that are deleted, edited, broken or at odds with each other.

use k8s_openapi::api::core::v1::Service;

use crate::support::*;

#[tokio::test]
async fn deleting_a_binding_takes_its_targets_out_and_keeps_foreign_finalizers() -> Result<()> {
    let bed = bed().await?;
    let app = app(&bed, "web", 2).await?;
    patch(&app.bindings(), "web", json!({"metadata": {"finalizers": ["example.com/keep"]}})).await?;
    let _daemon = leader(&bed, "a").await?;
    bed.aws.set_members(app.arn(), app.wanted().into_iter().chain([Target::new("10.9.9.9", 80)]));

    let denied = bed.aws.inject(refusal(403, "AccessDenied").action(Action::DeregisterTargets));
    delete_binding(&app).await?;
    assert!(wait_event(&app, "FailedCleanup").await?.message.unwrap().contains("IAM policy"));
    let held = binding(&app).await;
    assert_eq!(held["status"]["conditions"][0]["reason"], "FailedCleanup");
    assert_eq!(held["metadata"]["finalizers"], json!(["example.com/keep", FINALIZER]));

    denied.release();
    until("our finalizer is off", async || {
        binding(&app).await["metadata"]["finalizers"] == json!(["example.com/keep"])
    })
    .await?;
    assert_eq!(bed.aws.members(app.arn()), [Target::new("10.9.9.9", 80)].into());
    Ok(())
}

#[tokio::test]
async fn a_binding_whose_group_is_gone_says_so_and_can_be_deleted() -> Result<()> {
    let bed = bed().await?;
    let (noticed, unnoticed) = (app(&bed, "noticed", 1).await?, app(&bed, "unnoticed", 1).await?);
    let _daemon = leader(&bed, "a").await?;
    bed.aws.delete_group(noticed.arn());
    bed.aws.delete_group(unnoticed.arn());
    noticed.scale(2).await?;
    assert!(wait_reason(&bed, &noticed, "TargetGroupNotFound").await?.contains(noticed.arn()));
    for app in [noticed, unnoticed] {
        delete_binding(&app).await?;
        wait_binding_gone(&app).await?;
    }
    Ok(())
}

#[tokio::test]
async fn a_group_that_is_made_again_under_its_name_is_filled() -> Result<()> {
    let bed = bed().await?;
    let app = unbound(&bed, "web", 1).await?;
    app.bind_with(json!({"targetGroupName": "web"})).await?;
    let _daemon = leader(&bed, "a").await?;
    bed.aws.delete_group(app.arn());
    let again = bed.aws.create_group(GroupSpec::ip("web"));
    assert_ne!(again, app.arn());
    app.scale(2).await?;
    wait_members(&bed, &again, app.wanted()).await
}

#[tokio::test]
async fn a_binding_moves_to_another_group_only_once_that_one_exists() -> Result<()> {
    let bed = bed().await?;
    let app = unbound(&bed, "web", 1).await?;
    app.bind_with(json!({"targetGroupName": "web"})).await?;
    let _daemon = leader(&bed, "a").await?;
    patch(&app.bindings(), "web", json!({"spec": {"targetGroupName": "next"}})).await?;
    wait_reason(&bed, &app, "TargetGroupNotFound").await?;
    app.scale(2).await?;
    app.wait_in_sync().await?;

    let next = bed.aws.create_group(GroupSpec::ip("next"));
    wait_members(&bed, &next, app.wanted()).await?;
    wait_members(&bed, app.arn(), []).await
}

#[tokio::test]
async fn a_missing_service_empties_the_group_after_a_grace_with_events() -> Result<()> {
    let bed = bed().await?;
    let app = app(&bed, "web", 2).await?;
    let _daemon = leader_with(&bed, "a", json!({"brake": {"backendGrace": "3s"}})).await?;
    app.api::<Service>().delete("web", &Default::default()).await?;
    assert!(wait_event(&app, "BrakeEngaged").await?.message.unwrap().contains("brake.backendGrace"));
    wait_members(&bed, app.arn(), []).await?;
    let event = wait_event(&app, "BackendNotFound").await?;
    assert_eq!(event.type_.as_deref(), Some("Warning"));
    assert!(event.message.unwrap().contains("Service web does not exist"));
    Ok(())
}

#[tokio::test]
async fn a_binding_that_cannot_be_honoured_says_why_changes_nothing_and_delays_nobody() -> Result<()> {
    let bed = bed().await?;
    let instances = bed.aws.create_group(GroupSpec::instance("nodes"));
    let more_instances = bed.aws.create_group(GroupSpec::instance("more"));
    let role = bed.aws.create_role(testbed::aws::ACCOUNT, "shop", None);
    let cases = [
        (json!({"targetGroupARN": "web\u{1b}[2J"}), "InvalidSpec", r#"not "web\u{1b}[2J""#),
        (json!({"targetGroupARN": null}), "InvalidSpec", "set targetGroupARN or targetGroupName"),
        (json!({"serviceRef": {"name": "../secrets/x", "port": 80}}), "InvalidSpec", "serviceRef.name"),
        (json!({"targetGroupARN": null, "targetGroupName": "absent"}), "TargetGroupNotFound", "absent does not exist"),
        (json!({"ipAddressType": "ipv6"}), "TargetGroupMismatch", "the group's is ipv4"),
        (json!({"vpcID": "vpc-00000000"}), "TargetGroupMismatch", "vpcID"),
        (json!({"targetGroupARN": instances, "targetType": "ip"}), "TargetGroupMismatch", "the group's is instance"),
        (json!({"iamRoleArnToAssume": "shop"}), "InvalidSpec", "iamRoleArnToAssume must look like"),
        (
            json!({"nodeSelector": {"matchExpressions": [{"key": "a", "operator": "Near"}]}}),
            "InvalidSpec",
            "nodeSelector",
        ),
        (
            json!({"targetGroupARN": more_instances, "iamRoleArnToAssume": role}),
            "TargetGroupMismatch",
            "needs a group of type ip",
        ),
    ];
    let mut broken = Vec::new();
    for (number, (fields, reason, cause)) in cases.into_iter().enumerate() {
        let app = unbound(&bed, &format!("broken-{number}"), 1).await?;
        bed.aws.set_members(app.arn(), [Target::new("10.9.9.9", 80)]);
        let mut spec = json!({"targetGroupARN": app.arn()});
        spec.as_object_mut().unwrap().extend(fields.as_object().unwrap().clone());
        app.bind_with(spec).await?;
        broken.push((app, reason, cause));
    }
    let good = app(&bed, "good", 1).await?;
    let daemon = leader(&bed, "a").await?;
    assert!(good.is_in_sync());
    for (app, reason, cause) in &broken {
        let message = wait_reason(&bed, app, reason).await?;
        assert!(message.contains(cause), "{message}");
        assert_eq!(wait_event(app, "FailedReconcile").await?.message, Some(message));
        delete_binding(app).await?;
        wait_binding_gone(app).await?;
    }
    assert!(writes(&bed, 0).iter().all(|call| call.group.as_deref() == Some(good.arn())));
    assert!(!daemon.log().contains('\u{1b}'));
    Ok(())
}

#[tokio::test]
async fn every_field_without_effect_is_named_while_targets_sync() -> Result<()> {
    let bed = bed().await?;
    let app = unbound(&bed, "web", 1).await?;
    let spec = json!({
        "targetGroupARN": app.arn(), "targetGroupName": "another", "nodeSelector": {},
        "assumeRoleExternalId": "id", "targetGroupProtocol": "UDP",
    });
    app.bind_with(spec).await?;
    patch(&app.bindings(), "web", json!({"metadata": {"annotations": {"tgsync.dev/keep-targets": "yes"}}})).await?;
    let _daemon = leader(&bed, "a").await?;
    assert!(app.is_in_sync());
    let message = wait_reason(&bed, &app, "NoEffect").await?;
    for field in ["targetGroupName", "nodeSelector", "assumeRoleExternalId", "targetGroupProtocol", "keep-targets"] {
        assert!(message.contains(field), "{message}");
    }
    assert_eq!(wait_event(&app, "FieldIgnored").await?.message, Some(message));

    // The unclear annotation is read in the way that removes less.
    delete_binding(&app).await?;
    wait_binding_gone(&app).await?;
    assert!(app.is_in_sync());
    Ok(())
}

#[tokio::test]
async fn the_older_of_two_bindings_keeps_a_group_and_hands_it_on_without_a_gap() -> Result<()> {
    let bed = bed().await?;
    let older = app(&bed, "z-older", 2).await?;
    let _daemon = leader(&bed, "a").await?;
    let mark = bed.aws.journal_len();
    let (passing, heir) = (unbound(&bed, "passing", 1).await?, unbound(&bed, "heir", 1).await?);
    for newer in [&passing, &heir] {
        newer.bind_with(json!({"targetGroupARN": older.arn()})).await?;
        assert!(wait_reason(&bed, newer, "Conflict").await?.contains("shop/z-older"));
    }
    delete_binding(&passing).await?;
    wait_binding_gone(&passing).await?;
    assert!(writes(&bed, mark).is_empty());

    delete_binding(&older).await?;
    wait_members(&bed, older.arn(), heir.wanted()).await?;
    wait_binding_gone(&older).await?;
    let order: Vec<_> = writes(&bed, mark).iter().map(|call| call.action).collect();
    assert_eq!(order, [Action::RegisterTargets, Action::DeregisterTargets]);
    Ok(())
}

#[tokio::test]
async fn deleting_both_bindings_of_a_group_at_once_still_empties_it() -> Result<()> {
    let bed = bed().await?;
    let older = app(&bed, "older", 2).await?;
    let _daemon = leader(&bed, "a").await?;
    let heir = unbound(&bed, "heir", 1).await?;
    heir.bind_with(json!({"targetGroupARN": older.arn()})).await?;
    wait_reason(&bed, &heir, "Conflict").await?;
    tokio::try_join!(delete_binding(&older), delete_binding(&heir))?;
    tokio::try_join!(wait_binding_gone(&older), wait_binding_gone(&heir))?;
    assert_eq!(bed.aws.members(older.arn()), [].into());
    Ok(())
}

#[tokio::test]
async fn a_binding_can_opt_to_keep_its_targets_when_it_is_deleted() -> Result<()> {
    let bed = bed().await?;
    let app = app(&bed, "web", 2).await?;
    let _daemon = leader(&bed, "a").await?;
    patch(&app.bindings(), "web", json!({"metadata": {"annotations": {"tgsync.dev/keep-targets": "true"}}})).await?;
    let mark = bed.aws.journal_len();
    delete_binding(&app).await?;
    wait_binding_gone(&app).await?;
    assert_eq!((bed.aws.members(app.arn()), bed.aws.journal_len()), (app.wanted(), mark));
    Ok(())
}

#[tokio::test]
async fn targets_that_aws_calls_invalid_do_not_block_a_deletion() -> Result<()> {
    let bed = bed().await?;
    let apps = [app(&bed, "invalid-target", 2).await?, app(&bed, "validation-error", 2).await?];
    let _daemon = leader(&bed, "a").await?;
    for (app, code) in apps.iter().zip(["InvalidTarget", "ValidationError"]) {
        let refused = bed.aws.inject(refusal(400, code).action(Action::DeregisterTargets).group(app.arn()));
        delete_binding(app).await?;
        wait_binding_gone(app).await?;
        assert_eq!(refused.hits(), 3, "the batch, and then each target alone");
    }
    Ok(())
}

#[tokio::test]
async fn a_dead_webhook_on_bindings_is_reported_and_nothing_is_registered_without_a_finalizer() -> Result<()> {
    let (bed, closed) = (bed().await?, testbed::Port::reserve()?);
    let adopted = app(&bed, "adopted", 1).await?;
    let _daemon = leader(&bed, "a").await?;
    let webhook = |operations: &[&str]| {
        let resources = ["targetgroupbindings", "targetgroupbindings/status"];
        let rule = json!({"apiGroups": ["elbv2.k8s.aws"], "apiVersions": ["*"], "resources": resources, "operations": operations});
        let webhook = json!({
            "name": "dead.example.com", "clientConfig": {"url": format!("https://{}", closed.address())},
            "rules": [rule], "sideEffects": "None", "admissionReviewVersions": ["v1"],
        });
        let kind = "ValidatingWebhookConfiguration";
        json!({"apiVersion": "admissionregistration.k8s.io/v1", "kind": kind, "metadata": {"name": "dead"}, "webhooks": [webhook]}).to_string()
    };
    bed.cluster.apply_yaml(&webhook(&["UPDATE"])).await?;
    let touch = json!({"metadata": {"labels": {"touched": "yes"}}});
    until("updates are refused", async || patch(&adopted.bindings(), "adopted", touch.clone()).await.is_err()).await?;

    let (new, right) = (app(&bed, "new", 1).await?, app(&bed, "right", 0).await?);
    delete_binding(&adopted).await?;
    for (app, reason) in
        [(&new, "FailedAddFinalizer"), (&right, "FailedUpdateStatus"), (&adopted, "FailedRemoveFinalizer")]
    {
        assert!(wait_event(app, reason).await?.message.unwrap().contains("dead.example.com"));
    }
    wait_reason(&bed, &new, "Syncing").await?;
    assert_eq!(bed.aws.members(new.arn()), [].into());

    bed.cluster.apply_yaml(&webhook(&["CONNECT"])).await?;
    new.wait_in_sync().await?;
    wait_binding_gone(&adopted).await
}
