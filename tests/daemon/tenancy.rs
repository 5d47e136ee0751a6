//! The policy on which groups and roles a namespace may bind.

use crate::support::*;

fn policy(role: &str) -> Value {
    let rules = json!([
        {"namespaces": ["shop", "blog"], "groupTags": {"team": "{namespace}"}, "roles": [role]},
        {"namespaces": ["platform"], "groupTags": {}},
    ]);
    json!({"tenancy": {"enabled": true, "rules": rules}})
}

async fn bound(bed: &Testbed, namespace: &str, name: &str, spec: Value) -> Result<App> {
    let app = App::unbound(bed, namespace, name).await?;
    app.scale(1).await?;
    app.bind_with(spec).await?;
    Ok(app)
}

#[tokio::test]
async fn a_refused_binding_changes_nothing_and_cannot_squat_on_a_group() -> Result<()> {
    let bed = bed().await?;
    let (allowed, other) =
        (bed.aws.create_role("210987654321", "shop", None), bed.aws.create_role("210987654321", "admin", None));
    let shops = bed.aws.create_group(GroupSpec::ip("shops").tag("team", "shop"));
    let far = bed.aws.create_group(GroupSpec::ip("far").in_account("210987654321").tag("team", "shop"));
    let (untagged, stray) = (bed.aws.create_group(GroupSpec::ip("untagged").untagged()), Target::new("10.9.9.9", 80));
    bed.aws.set_members(&untagged, [stray.clone()]);
    let refused = [
        (bound(&bed, "blog", "a", json!({"targetGroupARN": shops})).await?, "bind a group with these tags"),
        (bound(&bed, "shop", "b", json!({"targetGroupARN": untagged})).await?, "bind a group with these tags"),
        (
            bound(&bed, "shop", "c", json!({"targetGroupARN": far, "iamRoleArnToAssume": other})).await?,
            "assume this role",
        ),
        (bound(&bed, "stranger", "d", json!({"targetGroupARN": shops})).await?, "bind any group"),
    ];
    patch(&refused[1].0.bindings(), "b", json!({"metadata": {"finalizers": [FINALIZER]}})).await?;
    let own = bound(&bed, "shop", "own", json!({"targetGroupARN": shops})).await?;
    let remote = bound(&bed, "shop", "remote", json!({"targetGroupARN": far, "iamRoleArnToAssume": allowed})).await?;
    let free = bound(&bed, "platform", "free", json!({"targetGroupName": "free"})).await?;

    let _daemon = leader_with(&bed, "a", policy(&allowed)).await?;
    for (app, why) in &refused {
        assert!(wait_reason(&bed, app, "Forbidden").await?.contains(why), "{}", app.name());
        delete_binding(app).await?;
        wait_binding_gone(app).await?;
    }
    assert_eq!(
        [&shops, &far, &untagged].map(|arn| bed.aws.members(arn)),
        [own.wanted(), remote.wanted(), [stray].into()]
    );
    assert!(free.is_in_sync());
    assert_eq!(writes(&bed, 0).len(), 3);
    assert!(bed.aws.sessions().iter().all(|session| session.role == allowed));
    Ok(())
}

#[tokio::test]
async fn the_policy_works_without_the_tagging_api_and_waits_while_tags_are_unknown() -> Result<()> {
    let bed = bed().await?;
    let _denied = bed.aws.inject(refusal(400, "AccessDeniedException").action(Action::GetResources));
    let unknown = bed.aws.inject(refusal(403, "AccessDenied").action(Action::DescribeTags));
    let arn = bed.aws.create_group(GroupSpec::ip("shops").tag("team", "shop"));
    let app = bound(&bed, "shop", "web", json!({"targetGroupARN": arn})).await?;
    let _daemon = bed.daemon("a", policy("arn:aws:iam::1:role/unused")).await?;
    assert!(wait_reason(&bed, &app, "AccessDenied").await?.contains("DescribeTags"));
    assert!(writes(&bed, 0).is_empty());
    unknown.release();
    wait_members(&bed, &arn, app.wanted()).await
}

#[tokio::test]
async fn a_move_to_a_group_that_is_forbidden_or_taken_keeps_the_old_one_in_sync() -> Result<()> {
    let bed = bed().await?;
    let [own, _, taken] = [("own", "shop"), ("blogs", "blog"), ("taken", "shop")]
        .map(|(name, team)| bed.aws.create_group(GroupSpec::ip(name).tag("team", team)));
    let mover = bound(&bed, "shop", "mover", json!({"targetGroupName": "own"})).await?;
    let occupant = bound(&bed, "shop", "occupant", json!({"targetGroupName": "taken"})).await?;
    let _daemon = leader_with(&bed, "a", policy("arn:aws:iam::1:role/unused")).await?;
    for (name, reason) in [("blogs", "Forbidden"), ("taken", "TargetGroupInUse")] {
        patch(&mover.bindings(), "mover", json!({"spec": {"targetGroupName": name}})).await?;
        wait_reason(&bed, &mover, reason).await?;
        swap_pod(&mover).await?;
        wait_members(&bed, &own, mover.wanted()).await?;
    }
    assert_eq!(bed.aws.members(&taken), occupant.wanted());
    delete_binding(&occupant).await?;
    wait_members(&bed, &taken, mover.wanted()).await
}
