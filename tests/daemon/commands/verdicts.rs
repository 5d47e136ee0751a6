//! The sentence that `tgsync explain` opens with, and the decisions that it lists.

use k8s_openapi::api::core::v1::Service;

use super::*;

async fn verdict(shell: &Shell, which: &str, code: i32) -> Result<String> {
    Ok(shell.run(&format!("explain {which}")).await?.text(code).lines().next().unwrap_or_default().into())
}

#[tokio::test]
async fn the_first_line_names_the_cause_of_a_503() -> Result<()> {
    let bed = bed().await?;
    let mut apps = std::collections::BTreeMap::new();
    for name in ["well", "unready", "sick", "misported", "unused", "denied"] {
        apps.insert(name, app(&bed, name, 1).await?);
    }
    app(&bed, "idle", 0).await?;
    let unported = unbound(&bed, "unported", 1).await?;
    unported
        .bind_with(json!({"targetGroupARN": unported.arn(), "serviceRef": {"name": "unported", "port": 81}}))
        .await?;
    let misported = &apps["misported"];
    misported.publish_with(&misported.pods(), |slice| slice.ports.as_mut().unwrap()[0].port = Some(8081)).await?;
    let nodes = unbound(&bed, "nodes", 0).await?;
    patch(&nodes.api::<Service>(), "nodes", json!({"spec": {"type": "NodePort"}})).await?;
    let hosts = bed.aws.create_group(GroupSpec::instance("hosts"));
    nodes.bind_with(json!({"targetGroupARN": hosts})).await?;
    let _daemon = leader(&bed, "a").await?;

    set_health(&bed, &hosts, bed.aws.members(&hosts), Health::Unhealthy);
    let unready = &apps["unready"];
    unready.set_ready(&unready.pods()[0], false).await?;
    unready.publish_waiting(&[], &unready.pods()).await?;
    for (name, health) in [
        ("well", Health::Healthy),
        ("sick", Health::Unhealthy),
        ("misported", Health::Unhealthy),
        ("unused", Health::Unused),
    ] {
        set_health(&bed, apps[name].arn(), bed.aws.members(apps[name].arn()), health);
    }
    bed.aws.inject(refusal(403, "AccessDenied").caller("a").group(apps["denied"].arn()));
    swap_pod(&apps["denied"]).await?;
    wait_reason(&bed, &apps["denied"], "AccessDenied").await?;

    let shell = Shell::of(&bed).await?;
    for (name, words) in [
        ("well", "is in sync and serving: 1 of 1 targets healthy."),
        ("idle", "is not serving: Service idle has no pods"),
        ("nodes", "is not serving: Service nodes has no pods"),
        ("unready", "has no ready pod"),
        ("sick", "is not serving: its targets are unhealthy"),
        (
            "misported",
            "is not serving: the port is probably wrong, as its targets have port 8081 and the pod declares 8080",
        ),
        ("unported", "is not in sync (BackendNotFound): Service unported has no port 81"),
        ("unused", "is not serving: no load balancer uses the group"),
        ("denied", "is not in sync, because AWS denies tgsync access"),
    ] {
        assert_has(&verdict(&shell, &format!("shop/{name}"), 0).await?, &[&format!("shop/{name} {words}")]);
    }
    let sick = shell.run("explain shop/sick -o json").await?.json(0);
    assert_eq!((&sick["serving"]["reason"], &sick["serving"]["healthy"]), (&json!("Unhealthy"), &json!(0)));
    assert_has(&sick["verdict"].to_string(), &["Target.FailedHealthChecks"]);

    // The leader's word needs no AWS access.
    let keyless = Shell::of(&bed).await?.without("AWS_");
    assert_has(&verdict(&keyless, "shop/denied", 3).await?, &["AWS denies tgsync access"]);
    assert_has(&verdict(&keyless, "shop/idle", 3).await?, &["has no pods"]);
    Ok(())
}

#[tokio::test]
async fn a_backlog_shows_in_status_explain_and_the_binding_with_its_wait() -> Result<()> {
    let bed = bed().await?;
    let apps = fleet(&bed, 78).await?;
    let slow = json!({"audit": {"enabled": false}, "rateLimits": {"registration": {"perSecond": 0.5, "burst": 2}}});
    let _daemon = leader_with(&bed, "a", slow).await?;
    for app in &apps {
        swap_pod(app).await?;
    }
    let last = &apps[77];
    assert_has(&wait_condition(last, "Ready", "Syncing").await?["message"].to_string(), &["backlog", "until about"]);

    let shell = Shell::of(&bed).await?;
    let status = shell.run("status -A -o json").await?.json(0);
    let rows = status["bindings"].as_array().expect("it is a list");
    let row_of = |app: &App| rows.iter().find(|row| row["name"] == app.name()).expect("each has a row");
    let waiting: Vec<&App> = apps.iter().filter(|app| !app.is_in_sync()).collect();
    assert!(waiting.len() > 40 && waiting.iter().all(|app| row_of(app)["state"] == "pending"), "{status:#}");
    let wait = row_of(last)["waitSeconds"].as_u64().expect("it has an estimate");
    assert!((150..=312).contains(&wait), "156 writes at one in 2 s do not take {wait} s");
    assert_has(&shell.run("status -A").await?.text(0), &["pending", "m more)"]);
    let said = verdict(&shell, &format!("{}/{}", last.namespace(), last.name()), 0).await?;
    assert_has(&said, &["is behind its endpoints by 2 targets: a change waits in a backlog", "from now"]);
    Ok(())
}

#[tokio::test]
async fn it_finds_a_binding_by_its_group_and_lists_decisions_that_outlast_their_leader() -> Result<()> {
    let bed = bed().await?;
    let web = unbound(&bed, "web", 2).await?;
    let arn = bed.aws.create_group(GroupSpec::ip("Prod-Web"));
    web.bind_with(json!({"targetGroupARN": arn})).await?;
    let pods = web.pods();
    let first = leader(&bed, "a").await?;
    web.set_ready(&pods[0], false).await?;
    web.publish_waiting(&pods[1..], &pods[..1]).await?;
    wait_members(&bed, &arn, [pods[1].target()]).await?;
    stop(&first).await?;
    let second = leader(&bed, "b").await?;
    web.delete_pods(&pods).await?;
    web.publish(&[]).await?;
    wait_members(&bed, &arn, []).await?;
    second.wait_settled().await?;

    let shell = Shell::of(&bed).await?;
    for which in [&arn, "Prod-Web"] {
        let found = shell.run(&format!("explain {which} -o json")).await?.json(0);
        assert_eq!((&found["namespace"], &found["name"]), (&json!("shop"), &json!("web")));
        assert_eq!(column(&found["decisions"], "action"), ["register", "deregister", "deregister"]);
        assert_eq!(column(&found["decisions"], "why"), ["ready", "not ready", "stopping or gone"]);
    }
    let line = format!("ago) deregister {} ({}) stopping or gone", pods[1].name, spelled([pods[1].target()])[0]);
    assert_has(&shell.run("explain shop/web").await?.text(0), &["WHEN DECISION", &line]);
    let plain = app(&bed, "plain", 0).await?;
    assert_has(&verdict(&shell, plain.name(), 0).await?, &["shop/plain "]);
    shell.run("explain Absent").await?.fails(4, "no binding has the group Absent");
    shell.run("explain arn:aws:s3").await?.fails(64, "an ARN is");
    Ok(())
}
