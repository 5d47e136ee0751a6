//! `tgsync status`.

use super::*;

#[tokio::test]
async fn it_names_the_leader_and_puts_the_worst_binding_first() -> Result<()> {
    let bed = bed().await?;
    let (good, lost) = (app(&bed, "good", 2).await?, app(&bed, "lost", 1).await?);
    App::new(&bed, "other", "api").await?.scale(1).await?;
    bed.aws.delete_group(lost.arn());
    let shell = Shell::of(&bed).await?.without("AWS_");
    let before = shell.run("status -A").await?.text(3);
    assert_has(&before, &["Leader: none", "no Lease was found", "--admin", "shop/good pending - - NoRecord"]);

    // Neither the Lease's name nor its namespace can be guessed.
    let lease = json!({"namespace": "other", "leaseName": "blue", "leaseDuration": "4s", "renewDeadline": "3s"});
    let daemon = leader_with(&bed, "first", json!({"leader": lease, "audit": {"enabled": false}})).await?;
    wait_reason(&bed, &lost, "TargetGroupNotFound").await?;
    let all = shell.run("status -A -o json").await?.json(3);
    assert!(all["leader"].as_str().is_some_and(|holder| holder.starts_with("first_")), "{all}");
    assert_eq!(column(&all["bindings"], "name"), ["lost", "api", "good"]);
    assert_eq!(column(&all["bindings"], "registered"), [json!(null), json!(1), json!(2)]);
    assert_eq!((&all["counts"]["failed"], &all["namespaces"]), (&json!(1), &Value::Null));
    assert_eq!(all["bindings"][2]["targetGroup"], good.arn());

    let healthy = shell.run("status -n other").await?.text(0);
    assert_has(&healthy, &["Lease other/blue is held by first_", "other/api synced 1", "1 binding in namespace other"]);
    assert_has(&shell.run("status").await?.text(0), &["0 bindings in namespace default. -A covers"]);
    shell.kubeconfig("two", &bed, |it| {
        let mut shop = it["contexts"][0].clone();
        (shop["name"], shop["context"]["namespace"]) = ("shop".into(), "shop".into());
        it["contexts"] = json!([it["contexts"][0], shop]);
    })?;
    let shop = shell.run("status --kubeconfig two --context shop").await?.text(3);
    assert_has(&shop, &["shop/lost failed", "TargetGroupNotFound", "2 bindings in namespace shop: 1 failed, 1 synced"]);

    // One install's leader says nothing of another's bindings.
    let leases = Api::namespaced(bed.cluster.client(), "shop");
    write_lease(&leases, "tgsync", 6, Timestamp::UNIX_EPOCH).await?;
    assert_has(&shell.run("status -n other").await?.text(3), &["Leader: not every install has one: pass --lease"]);
    shell.run("resync shop/good").await?.fails(5, "not every install has a leader");
    shell.run("status -n other --lease other/blue").await?.text(0);
    leases.delete("tgsync", &Default::default()).await?;

    // A leader that dies leaves its Lease held, and its records as they were.
    daemon.kill()?;
    daemon.exited().await?;
    patch(&lost.bindings(), "lost", json!({"spec": {"serviceRef": {"port": 81}}})).await?;
    let mut conditions = record(&bed, &good).await["status"]["conditions"].clone();
    let mut braked = conditions[0].clone();
    (braked["type"], braked["message"]) = ("Braked".into(), "a\u{1b}[2J\nb".into());
    conditions = json!([conditions[0], braked]);
    patch(&records(&bed, &good), "good", json!({"status": {"conditions": conditions}})).await?;
    let after = shell.run("status -n shop").await?.text(3);
    assert_has(
        &after,
        &["Leader: none", "has run out", "Braked: a\\u{1b}[2J\\nb\nshop/lost pending", "BindingChanged"],
    );
    assert_eq!(bed.cluster.writes_by(USER)?, []);
    Ok(())
}

#[tokio::test]
async fn an_observer_is_asked_through_its_admin_port() -> Result<()> {
    let bed = bed().await?;
    let (right, _wrong) = (app(&bed, "right", 1).await?, app(&bed, "wrong", 2).await?);
    right.preregister();
    let daemon = bed.daemon("a", json!({"mode": "observe"})).await?;
    until("it has read both groups", async || {
        metric(&daemon, "tgsync_out_of_sync_groups", &[]).await == 1.0
            && metric(&daemon, "tgsync_bindings", &[("state", "synced")]).await == 1.0
    })
    .await?;

    let (shell, admin) = (Shell::bare()?, daemon.admin_address());
    let text = shell.run(&format!("status --admin http://{admin}/")).await?.text(0);
    assert_has(
        &text,
        &["in mode observe", "DETAIL\nshop/wrong pending 0/2", "shop/right synced 1/1", "all namespaces"],
    );
    let other = shell.run(&format!("status --admin {admin} -n other -o json")).await?.json(0);
    assert_eq!((&other["source"], &other["bindings"]), (&json!("admin"), &json!([])));
    shell.run(&format!("status --admin {admin}/elsewhere")).await?.fails(1, "does not serve tgsync's bindings");
    Ok(())
}

#[tokio::test]
async fn a_binding_whose_record_a_quota_refuses_has_failed_until_the_quota_is_raised() -> Result<()> {
    let bed = bed().await?;
    let web = app(&bed, "web", 1).await?;
    bed.cluster.limit_records(web.namespace(), 0).await?;
    let _daemon = bed.daemon("a", no_audit()).await?;
    let shell = Shell::of(&bed).await?;
    wait_condition(&web, "Ready", "KubernetesError").await?;
    let report = shell.run("status -A").await?.text(3);
    assert_has(&report, &["shop/web failed", "exceeded quota: objects", "raise that ResourceQuota"]);

    bed.cluster.limit_records(web.namespace(), 1).await?;
    wait_reason(&bed, &web, "Synced").await?;
    wait_condition(&web, "Ready", "Synced").await?;
    assert!(web.is_in_sync());
    Ok(())
}
