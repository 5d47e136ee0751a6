//! One leader at a time, and a warm standby afterwards.

use k8s_openapi::api::coordination::v1::Lease;
use kube::Api;

use crate::support::*;

fn leases(bed: &Testbed) -> Api<Lease> {
    Api::namespaced(bed.cluster.client(), "default")
}

async fn wait_demoted(daemon: &Daemon) -> Result<()> {
    until("it stands by", async || metric(daemon, "tgsync_leader", &[]).await == 0.0).await
}

#[tokio::test]
async fn sigterm_ends_the_call_in_flight_closes_its_intent_and_releases_the_lease() -> Result<()> {
    let bed = bed().await?;
    let app = app(&bed, "web", 1).await?;
    // With a Lease this long, only a release lets the standby lead within the test.
    let config = json!({"leader": {"leaseDuration": "1h"}, "aws": {"callTimeout": "1m"}});
    let (first, second) = (leader_with(&bed, "a", config).await?, standby(&bed, "b").await?);
    let held = bed.aws.inject(Fault::new(Effect::HoldReply).action(Action::RegisterTargets));
    let mark = bed.aws.journal_len();
    app.scale(2).await?;
    until("the write is in flight", async || held.hits() == 1).await?;

    first.terminate()?;
    until("it is stopping", async || first.get("/readyz").await.is_ok_and(|(status, _)| status == 503)).await?;
    assert!(json!(leases(&bed).get("tgsync").await?)["spec"]["holderIdentity"].as_str().unwrap().starts_with("a_"));
    held.release();
    assert!(first.exited().await?.success());
    second.wait_settled().await?;
    assert_eq!(actions_on(&bed, &app, mark), [Action::RegisterTargets]);
    assert_eq!(json!(leases(&bed).get("tgsync").await?)["spec"]["leaseTransitions"], 1);
    Ok(())
}

#[tokio::test]
async fn a_frozen_leader_with_a_backlog_writes_nothing_when_woken_and_stands_by() -> Result<()> {
    let bed = bed().await?;
    let apps = fleet(&bed, 20).await?;
    let slow = json!({"audit": {"enabled": false}, "rateLimits": {"registration": {"perSecond": 0.5, "burst": 1}}});
    let (first, second) = (leader_with(&bed, "a", slow).await?, standby(&bed, "b").await?);
    for app in &apps {
        app.scale(3).await?;
    }
    // Frozen just after a write, it has none half sent, and by its waking has a token and an intent.
    let mark = bed.aws.journal_len();
    until("a write has gone through", async || writes(&bed, mark).iter().any(|call| call.outcome == Outcome::Ok))
        .await?;
    assert!(metric(&first, "tgsync_queue_depth", &[("class", "change")]).await >= 10.0);
    first.freeze()?;

    second.wait_leader().await?;
    let (mark, written) = (bed.aws.journal_len(), bed.cluster.writes_by(first.user())?.len());
    first.thaw()?;
    wait_demoted(&first).await?;
    first.wait_ready().await?;
    second.wait_settled().await?;
    assert!(apps.iter().all(App::is_in_sync));
    assert!(writes(&bed, mark).iter().all(|call| call.caller == "b"));
    let late = bed.cluster.writes_by(first.user())?.split_off(written);
    assert!(late.iter().all(|write| write.resource == "leases" && [409, 422].contains(&write.code)), "{late:?}");

    // It is a standby in deed too.
    stop(&second).await?;
    apps[0].scale(4).await?;
    apps[0].wait_in_sync().await
}

#[tokio::test]
async fn a_leader_cut_off_from_the_api_server_stands_by_and_stays_alive() -> Result<()> {
    let bed = bed().await?;
    let app = app(&bed, "web", 2).await?;
    let first = bed.daemon_with("a", no_audit(), DaemonOptions { proxy: true, ..Default::default() }).await?;
    first.wait_settled().await?;
    let second = standby(&bed, "b").await?;
    first.proxy().hold();
    second.wait_leader().await?;
    assert_eq!(metric(&first, "tgsync_leader", &[]).await, 0.0);
    assert!(metric(&second, "tgsync_takeover_seconds", &[]).await >= 2.0);
    let gap = |log: String| Some(log.split_once(" gap=")?.1.starts_with(|c: char| c.is_ascii_digit()));
    assert_eq!((gap(first.log()), gap(second.log())), (None, Some(true)), "only a takeover logs a gap, as a time");

    swap_pod(&app).await?;
    app.wait_in_sync().await?;
    first.proxy().restore();
    stop(&second).await?;
    swap_pod(&app).await?;
    app.wait_in_sync().await?;
    assert_eq!(metric(&first, "tgsync_leader_terms_total", &[]).await, 2.0);
    Ok(())
}

#[tokio::test]
async fn a_deleted_lease_is_put_back_by_its_holder() -> Result<()> {
    let bed = bed().await?;
    let (first, second) = (leader(&bed, "a").await?, standby(&bed, "b").await?);
    leases(&bed).delete("tgsync", &Default::default()).await?;
    until("the Lease is back", async || leases(&bed).get("tgsync").await.is_ok()).await?;
    assert_eq!(metric(&first, "tgsync_leader_terms_total", &[]).await, 1.0);
    assert!(first.is_leader().await && !second.is_leader().await);
    Ok(())
}

#[tokio::test]
async fn an_api_server_restart_with_a_relist_removes_nothing_and_syncing_resumes() -> Result<()> {
    let bed = bed().await?;
    let apps = fleet(&bed, 5).await?;
    let daemon = leader_with(&bed, "a", json!({"kubernetes": {"pageSize": 2}})).await?;
    bed.cluster.compact_and_restart().await?;
    until("pods are listed again", async || {
        metric(&daemon, "tgsync_watch_relists_total", &[("kind", "pod")]).await >= 2.0
    })
    .await?;
    daemon.wait_ready().await?;
    daemon.wait_settled().await?;
    assert!(writes(&bed, 0).is_empty());
    swap_pod(&apps[0]).await?;
    apps[0].wait_in_sync().await
}

#[tokio::test]
async fn a_leader_that_loses_a_watch_gives_way_to_a_standby_that_has_it() -> Result<()> {
    let bed = bed().await?;
    let app = app(&bed, "web", 2).await?;
    let grant = async |core: &[&str]| {
        let others = ["elbv2.k8s.aws", "tgsync.dev", "discovery.k8s.io", "coordination.k8s.io"];
        let role = json!({
            "apiVersion": "rbac.authorization.k8s.io/v1", "kind": "ClusterRole", "metadata": {"name": "limited"},
            "rules": [
                {"apiGroups": others, "resources": ["*"], "verbs": ["*"]},
                {"apiGroups": [""], "resources": core, "verbs": ["*"]},
            ],
        });
        let binding = json!({
            "apiVersion": "rbac.authorization.k8s.io/v1", "kind": "ClusterRoleBinding", "metadata": {"name": "limited"},
            "roleRef": {"apiGroup": "rbac.authorization.k8s.io", "kind": "ClusterRole", "name": "limited"},
            "subjects": [{"apiGroup": "rbac.authorization.k8s.io", "kind": "User", "name": "limited"}],
        });
        bed.cluster.apply_yaml(&format!("{role}\n---\n{binding}")).await
    };
    grant(&["services", "nodes", "events", "pods"]).await?;
    let mut kubeconfig: Value = serde_json::from_slice(&std::fs::read(bed.cluster.kubeconfig_for("limited").await?)?)?;
    kubeconfig["users"][0]["user"]["as"] = json!("limited");
    let path = bed.cluster.dir().join("limited.json");
    std::fs::write(&path, kubeconfig.to_string())?;

    // With a Lease this long, only a release lets the standby lead within the test.
    let config = json!({"leader": {"leaseDuration": "1h", "staleAfter": "1s"}, "kubernetes": {"watchTimeout": "1s"}});
    let env = vec![("KUBECONFIG".to_owned(), path.display().to_string())];
    let first = bed.daemon_with("a", config, DaemonOptions { env, ..Default::default() }).await?;
    first.wait_settled().await?;
    let second = standby(&bed, "b").await?;
    grant(&["services", "nodes", "events"]).await?;
    second.wait_leader().await?;
    swap_pod(&app).await?;
    app.wait_in_sync().await?;
    assert_eq!(first.get("/readyz").await?, (503, "waiting for the pod watch\n".to_owned()));
    Ok(())
}

#[tokio::test]
async fn a_lease_that_was_made_by_hand_with_nothing_in_it_is_taken() -> Result<()> {
    let bed = bed().await?;
    let empty = serde_json::from_value(json!({"metadata": {"name": "tgsync"}}))?;
    leases(&bed).create(&Default::default(), &empty).await?;
    let daemon = leader(&bed, "a").await?;
    assert_eq!(metric(&daemon, "tgsync_lease_duration_seconds", &[]).await, 2.0);
    Ok(())
}
