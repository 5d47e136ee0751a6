//! What the commands find out about the install and the cluster by themselves.

use k8s_openapi::api::core::v1::Service;

use super::*;

fn check(report: &Value, name: &str) -> String {
    let check = report["checks"].as_array().into_iter().flatten().find(|it| it["check"] == name);
    check.map_or_else(|| panic!("{report:#}"), |it| format!("{} {} {}", it["result"], it["detail"], it["fix"]))
}

#[tokio::test]
async fn they_take_the_config_from_the_lease_or_else_from_the_deployment() -> Result<()> {
    let bed = bed().await?;
    app(&bed, "web", 1).await?;
    App::new(&bed, "other", "api").await?.scale(1).await?;
    let shell = Shell::of(&bed).await?;
    let pod = json!({
        "metadata": {"labels": {"app": "a"}, "annotations": {"tgsync.dev/config": "clusterName: prod\nmode: observe\n"}},
        "spec": {"containers": [{"name": "a", "image": "a"}], "volumes": [{"name": "config", "downwardAPI": {}}]},
    });
    let deployment = json!({
        "apiVersion": "apps/v1", "kind": "Deployment",
        "metadata": {"namespace": "other", "name": "sync", "labels": {"app.kubernetes.io/name": "tgsync"}},
        "spec": {"selector": {"matchLabels": {"app": "a"}}, "template": pod},
    });
    bed.cluster.apply_yaml(&deployment.to_string()).await?;
    let report = shell.run("doctor -o json").await?.json(0);
    assert_has(&check(&report, "config"), &["found in the Deployment other/sync, with mode observe"]);

    let config = json!({"mode": "assist", "scope": {"namespaces": ["shop"]}, "leader": {"namespace": "shop", "leaseName": "blue"}});
    let _daemon = leader_with(&bed, "a", config).await?;
    let plan = shell.run("plan -o json").await?.json(0);
    assert_eq!((&plan["mode"], &plan["namespaces"]), (&json!("assist"), &json!(["shop"])));
    assert_eq!(plan["configFrom"], "the Lease shop/blue");
    let elsewhere = shell.run("plan -n other -o json").await?.json(2);
    assert_eq!((&elsewhere["mode"], &elsewhere["configFrom"]), (&json!("own"), &Value::Null));
    shell.config("own.yaml", json!({"scope": {"namespaces": ["other"]}}))?;
    assert_eq!(shell.run("plan --config own.yaml -o json").await?.json(2)["mode"], "own");
    Ok(())
}

#[tokio::test]
async fn a_binding_that_is_relabelled_out_of_every_scope_is_unserved() -> Result<()> {
    let bed = bed().await?;
    let (web, kept) = (app(&bed, "web", 3).await?, app(&bed, "kept", 1).await?);
    let label = async |app: &App, shard: &str| {
        patch(&app.bindings(), app.name(), json!({"metadata": {"labels": {"shard": shard}}})).await
    };
    label(&web, "blue").await?;
    label(&kept, "blue").await?;
    let scope = json!({"scope": {"bindingSelector": {"matchLabels": {"shard": "blue"}}}});
    let daemon = leader_with(&bed, "a", scope.clone()).await?;
    let shell = Shell::of(&bed).await?;
    shell.config("blue.yaml", scope)?;
    shell.run("status -A").await?.text(0);
    assert_has(&check(&shell.run("doctor -o json").await?.json(0), "unserved"), &["ok"]);

    label(&web, "bleu").await?;
    for flags in ["", "--config blue.yaml"] {
        let status = shell.run(&format!("status -A -o json {flags}")).await?.json(3);
        assert_eq!(column(&status["bindings"], "state"), ["unserved", "synced"]);
        let report = shell.run(&format!("doctor -o json {flags}")).await?.json(3);
        assert_has(&check(&report, "unserved"), &["failed", "shop/web", "correct their labels"]);
    }
    assert!(shell.run("explain shop/web").await?.text(0).starts_with("shop/web is unserved"));
    shell.run("wait shop/web").await?.fails(5, "no install of tgsync has it in scope");
    let renewals = lbc_running(&bed).await?;
    assert_has(&shell.run("status -A").await?.out, &["left_to_lbc", "only LBC can serve it"]);
    lbc_long_gone(&bed, renewals).await?;

    stop(&daemon).await?;
    let status = shell.run("status -A -o json").await?.json(3);
    assert_eq!(column(&status["bindings"], "reason"), ["NoLeader", "NoLeader"]);
    Ok(())
}

#[tokio::test]
async fn auto_modes_bindings_are_named_as_not_tgsyncs() -> Result<()> {
    let bed = bed().await?;
    add_an_auto_mode_binding(&bed).await?;
    let shell = Shell::of(&bed).await?;
    assert_has(&shell.run("plan").await?.text(0), &["EKS Auto Mode has 1 binding of its own", "not tgsync's"]);
    assert_eq!(shell.run("plan -o json").await?.json(0)["autoModeBindings"], 1);
    assert_eq!(shell.run("plan -n shop -o json").await?.json(0)["autoModeBindings"], 0);
    assert_has(&check(&shell.run("doctor -o json").await?.json(0), "auto-mode"), &["warning", "eks.amazonaws.com/v1"]);
    Ok(())
}

#[tokio::test]
async fn doctor_says_what_a_node_and_a_rollout_cost_in_quota() -> Result<()> {
    let bed = bed().await?;
    app(&bed, "web", 15).await?;
    for number in 0..50 {
        let app = App::unbound(&bed, "shop", &format!("nodes-{number}")).await?;
        patch(&app.api::<Service>(), app.name(), json!({"spec": {"type": "NodePort"}})).await?;
        let arn = bed.aws.create_group(GroupSpec::instance(format!("hosts-{number}")));
        app.bind_with(json!({"targetGroupARN": arn, "targetType": "instance"})).await?;
    }
    let shell = Shell::of(&bed).await?;
    assert_has(
        &check(&shell.run("doctor -o json").await?.json(0), "capacity"),
        &[
            "ok",
            "takes 21s (102 writes)",
            "up to 3s (30 writes)",
            "costs 100 writes for 50 instance bindings",
            "nodeSelector",
        ],
    );
    shell.config("shard.yaml", json!({"rateLimits": {"registration": {"perSecond": 0.5}}}))?;
    let report = shell.run("doctor -o json --config shard.yaml").await?.json(0);
    assert_has(&check(&report, "capacity"), &["warning", "takes 2m", "rateLimits.registration"]);
    Ok(())
}
