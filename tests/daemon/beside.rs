//! The three modes, beside a stand-in for the AWS Load Balancer Controller (LBC).

use std::{collections::BTreeSet, time::Duration};

use k8s_openapi::{
    api::{coordination::v1::Lease, core::v1::Service},
    jiff::Timestamp,
};
use kube::{
    Api,
    api::{Patch, PatchParams},
};
use testbed::aws::Health;
use tokio::task::JoinHandle;

use crate::{commands::LBC_LEASE, support::*};

mod own;

/// Renews LBC's Lease until it is dropped.
struct LbcLease(JoinHandle<()>);

impl LbcLease {
    async fn hold(bed: &Testbed, namespace: &str, seconds: u32) -> Result<Self> {
        let metadata = json!({"name": namespace});
        bed.cluster
            .apply_yaml(&json!({"apiVersion": "v1", "kind": "Namespace", "metadata": metadata}).to_string())
            .await?;
        let leases = Api::<Lease>::namespaced(bed.cluster.client(), namespace);
        let holder = format!("lbc-{:x}", fastrand::u32(..));
        let renew = move || {
            let now = format!("{:.6}", Timestamp::now());
            let spec = json!({"holderIdentity": holder, "leaseDurationSeconds": seconds, "renewTime": now});
            let lease = json!({"apiVersion": "coordination.k8s.io/v1", "kind": "Lease", "metadata": {"name": LBC_LEASE}, "spec": spec});
            let leases = leases.clone();
            async move { leases.patch(LBC_LEASE, &PatchParams::apply("lbc"), &Patch::Apply(lease)).await }
        };
        renew().await?;
        Ok(Self(tokio::spawn(async move {
            while renew().await.is_ok() {
                tokio::time::sleep(Duration::from_millis(200)).await;
            }
        })))
    }
}

impl Drop for LbcLease {
    fn drop(&mut self) {
        self.0.abort();
    }
}

/// Leaves a binding and its group as LBC does.
async fn adopt(app: &App) -> Result<()> {
    app.preregister();
    let metadata = json!({"finalizers": [FINALIZER], "annotations": {"elbv2.k8s.aws/checkpoint": "digest"}});
    patch(&app.bindings(), app.name(), json!({"metadata": metadata})).await?;
    let status = Patch::Merge(json!({"status": {"observedGeneration": binding(app).await["metadata"]["generation"]}}));
    app.bindings().patch_status(app.name(), &PatchParams::default(), &status).await?;
    Ok(())
}

pub fn written_kinds(bed: &Testbed, daemon: &Daemon) -> Result<BTreeSet<String>> {
    Ok(bed.cluster.writes_by(daemon.user())?.into_iter().map(|write| write.resource).collect())
}

pub async fn wait_metric(daemon: &Daemon, name: &str, labels: &[(&str, &str)], value: f64) -> Result<()> {
    until(&format!("{name}{labels:?} is {value}"), async || metric(daemon, name, labels).await == value).await
}

#[tokio::test]
async fn assist_leaves_changes_to_a_live_lbc_and_takes_over_from_a_dead_one() -> Result<()> {
    let bed = bed_with(Settings { health_check_delay: Duration::from_secs(3600), ..Settings::default() }).await?;
    let app = app(&bed, "web", 2).await?;
    adopt(&app).await?;
    let lbc = LbcLease::hold(&bed, "default", 40).await?;
    // With a grace this long, only the Lease can make it step in.
    let daemon = leader_with(&bed, "a", json!({"mode": "assist", "lbc": {"grace": "1h"}})).await?;
    swap_pod(&app).await?;
    wait_metric(&daemon, "tgsync_pending_targets", &[], 2.0).await?;
    assert_eq!(metric(&daemon, "tgsync_lbc_lease", &[("state", "live")]).await, 1.0);
    assert!(writes(&bed, 0).is_empty());

    // LBC gets as far as its removal.
    bed.aws.set_members(app.arn(), [app.pods()[0].target()]);
    drop(lbc);
    app.wait_in_sync().await?;
    assert_eq!(writes(&bed, 0).iter().map(|call| call.action).collect::<Vec<_>>(), [Action::RegisterTargets]);
    wait_metric(&daemon, "tgsync_assists_total", &[("reason", "lbc_down")], 1.0).await?;

    let gated = app.add_gated_pods(1).await?;
    app.publish_waiting(&app.pods(), &gated).await?;
    app.wait_in_sync().await?;
    let mark = bed.aws.journal_len();
    until("it is polled", async || actions_on(&bed, &app, mark).len() >= 2).await?;
    assert_eq!(app.gate(&gated[0]).await, None);
    bed.aws.set_health(app.arn(), &gated[0].target(), Health::Healthy);
    until("the gate is open", async || app.gate(&gated[0]).await.is_some_and(|gate| gate.status == "True")).await?;

    // LBC has no brake, so nor has `assist`.
    app.api::<Service>().delete("web", &Default::default()).await?;
    wait_members(&bed, app.arn(), []).await?;
    assert_eq!(written_kinds(&bed, &daemon)?, ["leases", "pods", "targetgroupsyncs"].map(String::from).into());
    Ok(())
}

#[tokio::test]
async fn assist_leaves_alone_what_needs_more_than_targets_and_says_so() -> Result<()> {
    let bed = bed().await?;
    let rules = json!({"ingress": [{"from": [{"ipBlock": {"cidr": "10.0.0.0/8"}}], "ports": [{"port": 8080}]}]});
    let mut apps = Vec::new();
    for (name, spec) in [
        ("shared", json!({"multiClusterTargetGroup": true})),
        ("untyped", json!({"targetType": null})),
        ("new-port", json!({"networking": rules})),
        ("deleted", json!({})),
        ("same-port", json!({"networking": rules})),
    ] {
        let app = app(&bed, name, 2).await?;
        patch(&app.bindings(), name, json!({"spec": spec})).await?;
        adopt(&app).await?;
        apps.push(app);
    }
    let unadopted = app(&bed, "unadopted", 1).await?;
    let [shared, untyped, new_port, deleted, same_port] = &apps[..] else { unreachable!() };
    delete_binding(deleted).await?;
    new_port.publish_with(&new_port.pods(), |slice| slice.ports.as_mut().unwrap()[0].port = Some(9000)).await?;
    for app in [shared, untyped, same_port] {
        swap_pod(app).await?;
    }

    let daemon = bed.daemon("a", json!({"mode": "assist", "lbc": {"grace": "100ms"}})).await?;
    for (app, why) in
        [(shared, "ConfigMap"), (untyped, "targetType"), (new_port, "security group"), (&unadopted, "not adopted")]
    {
        assert!(wait_reason(&bed, app, "LeftToLbc").await?.contains(why), "{}", app.name());
    }
    same_port.wait_in_sync().await?;
    daemon.wait_settled().await?;
    assert!(writes(&bed, 0).iter().all(|call| call.group.as_deref() == Some(same_port.arn())));
    assert_eq!(metric(&daemon, "tgsync_bindings", &[("state", "left_to_lbc")]).await, 4.0);
    assert_eq!(metric(&daemon, "tgsync_assists_total", &[("reason", "lbc_late")]).await, 2.0);
    assert_eq!(written_kinds(&bed, &daemon)?, ["leases", "targetgroupsyncs"].map(String::from).into());
    Ok(())
}

#[tokio::test]
async fn observe_reports_what_it_would_change_and_how_long_that_took_and_writes_nothing() -> Result<()> {
    let bed = bed().await?;
    let (app, shared) = (app(&bed, "web", 2).await?, app(&bed, "shared", 1).await?);
    patch(&shared.bindings(), "shared", json!({"spec": {"multiClusterTargetGroup": true}})).await?;
    bed.aws.set_members(shared.arn(), shared.wanted().into_iter().chain([Target::new("10.9.9.9", 80)]));
    app.preregister();
    let daemon = leader_with(&bed, "a", json!({"mode": "observe", "lbc": {"grace": "100ms"}})).await?;
    daemon.wait_ready().await?;
    let old = app.pods()[0].clone();
    swap_pod(&app).await?;
    let mark = bed.aws.journal_len();
    until("the group is read twice", async || actions_on(&bed, &app, mark).len() >= 2).await?;
    assert_eq!(metric(&daemon, "tgsync_out_of_sync_groups", &[]).await, 1.0);
    assert!(metric(&daemon, "tgsync_out_of_sync_oldest_seconds", &[]).await > 0.0);

    let web: Value = serde_json::from_str(&daemon.get("/v1/bindings/shop/web").await?.1)?;
    assert_eq!(web["register"], json!([format!("{}:8080", app.pods()[1].ip)]));
    assert_eq!(web["deregister"], json!([format!("{}:8080", old.ip)]));
    let wanted: Vec<_> = web["candidates"].as_array().unwrap().iter().map(|it| &it["wanted"]).collect();
    assert_eq!(wanted, [true, true, false]);
    assert_eq!(daemon.get("/v1/bindings/shop/none").await?.0, 404);

    app.preregister();
    wait_metric(&daemon, "tgsync_out_of_sync_seconds_count", &[("ended_by", "other")], 1.0).await?;

    // A shared group's ledger knows nothing of this pod.
    shared.scale(2).await?;
    bed.aws.set_members(shared.arn(), shared.wanted().into_iter().chain([Target::new("10.9.9.9", 80)]));
    daemon.wait_settled().await?;
    shared.scale(1).await?;
    let mark = bed.aws.journal_len();
    until("the shared group is read twice", async || actions_on(&bed, &shared, mark).len() >= 2).await?;
    assert_eq!(metric(&daemon, "tgsync_pending_targets", &[("operation", "deregister")]).await, 1.0);
    shared.preregister();
    daemon.wait_settled().await?;
    let all: Value = serde_json::from_str(&daemon.get("/v1/bindings").await?.1)?;
    assert_eq!(
        [&all["mode"], &all["bindings"][0]["state"], &all["bindings"][1]["state"]],
        ["observe", "synced", "synced"]
    );
    stop(&daemon).await?;
    assert!(writes(&bed, 0).is_empty() && written_kinds(&bed, &daemon)?.is_empty());
    Ok(())
}
