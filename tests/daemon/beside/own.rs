//! Mode `own` behaves as `assist` for as long as LBC runs.

use k8s_openapi::api::core::v1::ConfigMap;
use testbed::Port;

use super::*;
use crate::{
    admission::{certify, gates_of_a_new_pod, label_namespace},
    commands::{Shell, assert_has, with_leases_of, write_lease},
    rule_support::simple_node,
};

const YIELDING: &str = "tgsync_yielding_to_lbc";

/// With a grace this long, an assisting tgsync writes only while LBC is down.
fn patient() -> Value {
    json!({"audit": {"enabled": false}, "lbc": {"grace": "1h"}})
}

fn leases(bed: &Testbed, namespace: &str) -> Api<Lease> {
    Api::namespaced(bed.cluster.client(), namespace)
}

async fn wait_assisted(bed: &Testbed, app: &App, assisted: bool) -> Result<()> {
    until(&format!("the record is assisted: {assisted}"), async || {
        let record = record(bed, app).await;
        !record.is_null() && (record["spec"]["assisted"] == true) == assisted
    })
    .await
}

async fn wait_log(daemon: &Daemon, words: &str) -> Result<()> {
    until(&format!("the log says {words:?}"), async || daemon.log().contains(words)).await
}

async fn assert_change_is_left_to_lbc(bed: &Testbed, app: &App, daemon: &Daemon) -> Result<()> {
    let mark = bed.aws.journal_len();
    swap_pod(app).await?;
    wait_metric(daemon, "tgsync_pending_targets", &[], 2.0).await?;
    wait_metric(daemon, "tgsync_decisions_total", &[("reason", "lbcs_turn")], 1.0).await?;
    assert!(writes(bed, mark).is_empty());
    Ok(())
}

#[tokio::test]
async fn it_starts_as_assist_beside_an_lbc_of_any_namespace_says_so_and_then_takes_over() -> Result<()> {
    let bed = bed().await?;
    let (web, unadopted) = (app(&bed, "web", 2).await?, app(&bed, "unadopted", 1).await?);
    adopt(&web).await?;
    write_lease(&leases(&bed, "default"), LBC_LEASE, 15, Timestamp::UNIX_EPOCH).await?;
    let lbc = LbcLease::hold(&bed, "lbc", 15).await?;
    let (shell, lease) = (Shell::of(&bed).await?, format!("lbc/{LBC_LEASE}"));
    assert_has(&shell.run("plan -A").await?.text(2), &[&lease, "once LBC has stopped", "1 to register"]);

    let daemon = leader_with(&bed, "a", patient()).await?;
    wait_reason(&bed, &unadopted, "LeftToLbc").await?;
    assert_change_is_left_to_lbc(&bed, &web, &daemon).await?;
    assert!(writes(&bed, 0).is_empty());
    assert_eq!(written_kinds(&bed, &daemon)?, ["leases", "targetgroupsyncs"].map(String::from).into());
    assert_eq!(metric(&daemon, YIELDING, &[]).await, 1.0);
    assert_has(&daemon.log(), &[&lease]);
    for status in ["status -A".into(), format!("status --admin {}", daemon.admin_address())] {
        assert_has(&shell.run(&status).await?.text(0), &["Warning:", &lease, "behaves as assist"]);
    }
    assert_has(&shell.run("plan -A").await?.text(2), &[&lease, "shop/unadopted LeftToLbc"]);
    assert_has(&shell.run("explain shop/web").await?.text(0), &[&lease, "follows LBC's rules"]);
    assert_has(&shell.run("doctor").await?.text(3), &[&lease, "behaves as assist"]);

    drop(lbc);
    leases(&bed, "lbc").delete(LBC_LEASE, &Default::default()).await?;
    unadopted.wait_in_sync().await?;
    web.wait_in_sync().await?;
    wait_assisted(&bed, &web, false).await?;
    assert_eq!(metric(&daemon, YIELDING, &[]).await, 0.0);
    assert_eq!(shell.run("status -A -o json").await?.json(0)["warnings"], json!([]));
    Ok(())
}

#[tokio::test]
async fn it_writes_nothing_beside_a_lease_that_may_be_live() -> Result<()> {
    let bed = bed().await?;
    let app = app(&bed, "web", 1).await?;
    write_lease(&leases(&bed, "kube-public"), LBC_LEASE, 3600, Timestamp::now()).await?;
    let daemon = bed.daemon("a", json!({})).await?;
    let waiting = (503, "waiting for LBC's Lease to expire\n".to_owned());
    until("it waits", async || daemon.get("/readyz").await.is_ok_and(|reply| reply == waiting)).await?;
    assert!(writes(&bed, 0).is_empty() && written_kinds(&bed, &daemon)?.is_empty());
    leases(&bed, "kube-public").delete(LBC_LEASE, &Default::default()).await?;
    app.wait_in_sync().await
}

#[tokio::test]
async fn it_yields_each_time_that_lbc_comes_back_and_does_not_flap_while_lbc_changes_its_leader() -> Result<()> {
    let bed = bed().await?;
    let app = app(&bed, "web", 2).await?;
    let daemon = leader_with(&bed, "a", patient()).await?;
    let checkpoint = async || binding(&app).await["metadata"]["annotations"]["elbv2.k8s.aws/checkpoint"].clone();
    for round in 1..=2 {
        let first = LbcLease::hold(&bed, "lbc", 4).await?;
        wait_assisted(&bed, &app, true).await?;
        drop(first);
        wait_metric(&daemon, "tgsync_lbc_lease", &[("state", "expired")], 1.0).await?;
        let second = LbcLease::hold(&bed, "lbc", 4).await?;
        wait_metric(&daemon, "tgsync_lbc_lease", &[("state", "live")], 1.0).await?;
        assert_eq!(daemon.log().matches("WARN the AWS Load Balancer Controller").count(), round);

        // LBC leaves a target that no record knows of.
        adopt(&app).await?;
        let kept = app.pods()[0].target();
        bed.aws.set_members(app.arn(), [kept]);
        drop(second);
        wait_assisted(&bed, &app, false).await?;
        app.wait_in_sync().await?;
        until("the checkpoint is emptied", async || checkpoint().await == "").await?;
    }
    Ok(())
}

#[tokio::test]
async fn a_write_that_is_in_flight_when_lbc_comes_back_is_not_lost_sight_of() -> Result<()> {
    let bed = bed().await?;
    let app = app(&bed, "web", 1).await?;
    let config = json!({"audit": {"enabled": false}, "lbc": {"grace": "100ms"}, "aws": {"callTimeout": "5s"}});
    let daemon = leader_with(&bed, "a", config).await?;
    let before = app.pods();
    let held = bed.aws.inject(Fault::new(Effect::HoldRequest).action(Action::RegisterTargets).times(1));
    app.scale(2).await?;
    until("the write has left", async || held.hits() == 1).await?;

    let _lbc = LbcLease::hold(&bed, "lbc", 15).await?;
    app.publish(&before).await?;
    wait_assisted(&bed, &app, true).await?;
    assert!(record(&bed, &app).await["status"]["intent"].is_object());
    held.release();
    until("the late target is removed", async || actions_on(&bed, &app, 0).contains(&Action::DeregisterTargets))
        .await?;
    daemon.wait_settled().await?;
    assert!(app.is_in_sync());
    Ok(())
}

#[tokio::test]
async fn security_group_rules_are_lbcs_while_it_runs() -> Result<()> {
    let bed = bed().await?;
    let (nodes, _) = simple_node(&bed);
    let ports = || bed.aws.rules(&nodes).iter().map(|rule| rule.from).collect::<Vec<_>>();
    let app = app(&bed, "web", 1).await?;
    let open = async |port: u16| {
        let ingress = json!([{"from": [{"ipBlock": {"cidr": "10.1.0.0/16"}}], "ports": [{"port": port}]}]);
        patch(&app.bindings(), "web", json!({"spec": {"networking": {"ingress": ingress}}})).await
    };
    open(80).await?;
    let daemon = leader_with(&bed, "a", json!({"lbc": {"grace": "100ms"}})).await?;
    assert_eq!(ports(), [80]);

    let lbc = LbcLease::hold(&bed, "lbc", 3).await?;
    wait_assisted(&bed, &app, true).await?;
    open(81).await?;
    until("it has seen the edit", async || record(&bed, &app).await["spec"]["bindingGeneration"] == 3).await?;
    daemon.wait_settled().await?;
    assert_eq!(ports(), [80]);
    drop(lbc);
    until("the rule follows the spec", async || ports() == [81]).await
}

#[tokio::test]
async fn while_lbc_runs_gates_are_still_injected_and_none_is_released() -> Result<()> {
    let (bed, port) = (bed().await?, Port::reserve()?);
    let (left_to_lbc, orphan) = (app(&bed, "web", 0).await?, unbound(&bed, "orphan", 0).await?);
    let gated = orphan.add_gated_pods(1).await?.remove(0);
    let lbc = LbcLease::hold(&bed, "lbc", 3).await?;
    let mut config = certify(&bed, &port).await?;
    config["gates"] = json!({"releaseAfter": "10ms"});
    let _daemon = leader_with(&bed, "a", config).await?;
    wait_reason(&bed, &left_to_lbc, "LeftToLbc").await?;
    label_namespace(&bed, "elbv2.k8s.aws/pod-readiness-gate-inject").await?;
    until("a gate is injected", async || gates_of_a_new_pod(&left_to_lbc).await.contains(&left_to_lbc.gate_type()))
        .await?;
    assert_eq!(orphan.gate(&gated).await, None);

    drop(lbc);
    until("the gate is released", async || orphan.gate(&gated).await.is_some_and(|gate| gate.status == "True")).await
}

#[tokio::test]
async fn an_ownership_config_map_has_tgsyncs_finalizer_only_while_lbc_is_away() -> Result<()> {
    let bed = bed().await?;
    let app = unbound(&bed, "web", 1).await?;
    app.bind_with(json!({"targetGroupARN": app.arn(), "multiClusterTargetGroup": true})).await?;
    let _daemon = leader(&bed, "a").await?;
    let ledger = async || json!(app.api::<ConfigMap>().get("aws-lbc-targets-web").await.unwrap());
    let before = ledger().await;
    assert_eq!(before["metadata"]["finalizers"], json!(["tgsync.dev/ownership"]));

    let lbc = LbcLease::hold(&bed, "lbc", 3).await?;
    until("the finalizer is off", async || ledger().await["metadata"]["finalizers"].is_null()).await?;
    assert_eq!(ledger().await["data"], before["data"]);
    drop(lbc);
    until("it is back", async || ledger().await["metadata"]["finalizers"] == before["metadata"]["finalizers"]).await
}

#[tokio::test]
async fn the_config_can_excuse_lbc_or_say_where_it_is() -> Result<()> {
    let bed = bed().await?;
    let app = app(&bed, "web", 1).await?;
    let _lbc = LbcLease::hold(&bed, "lbc", 15).await?;
    for (lbc, yields) in [
        (json!({"refuseWhileLive": false}), false),
        (json!({"leaseNamespace": "lbc"}), true),
        (json!({"leaseNamespace": "kube-system"}), false),
    ] {
        let daemon = leader_with(&bed, "a", json!({"lbc": lbc})).await?;
        wait_assisted(&bed, &app, yields).await?;
        assert_eq!(metric(&daemon, YIELDING, &[]).await, f64::from(yields), "{lbc}");
        stop(&daemon).await?;
    }
    Ok(())
}

#[tokio::test]
async fn with_fewer_rights_it_reads_what_it_may_and_reports_the_rest() -> Result<()> {
    let bed = bed().await?;
    let app = app(&bed, "web", 2).await?;
    let options = with_leases_of(&bed, "narrow", &["default"]).await?;
    let daemon = bed.daemon_with("a", json!({"lbc": {"leaseNamespace": "lbc"}}), options).await?;
    app.wait_in_sync().await?;
    let denied = format!("may not read LBC's Lease lbc/{LBC_LEASE}");
    wait_log(&daemon, &denied).await?;
    assert_eq!(metric(&daemon, "tgsync_leases_forbidden", &[]).await, 2.0);
    assert_has(&Shell::of(&bed).await?.run("status -A").await?.text(0), &[&denied]);
    stop(&daemon).await?;

    let options = with_leases_of(&bed, "wider", &["default", "kube-system"]).await?;
    let daemon = bed.daemon_with("b", patient(), options).await?;
    daemon.wait_settled().await?;
    wait_log(&daemon, "outside default and kube-system").await?;
    let _lbc = LbcLease::hold(&bed, "kube-system", 15).await?;
    wait_assisted(&bed, &app, true).await?;
    assert_change_is_left_to_lbc(&bed, &app, &daemon).await
}

#[tokio::test]
async fn under_tenancy_a_tenants_lease_stops_nothing() -> Result<()> {
    let bed = bed().await?;
    let app = app(&bed, "web", 1).await?;
    let _forged = LbcLease::hold(&bed, "tenant", 15).await?;
    let tenancy = json!({"enabled": true, "rules": [{"namespaces": ["shop", "tenant"], "groupTags": {}}]});
    let daemon = leader_with(&bed, "a", json!({"tenancy": tenancy})).await?;
    wait_log(&daemon, "ignoring a tenant's Lease").await?;
    assert!(app.is_in_sync());
    let _real = LbcLease::hold(&bed, "lbc", 15).await?;
    wait_metric(&daemon, YIELDING, &[], 1.0).await
}

#[tokio::test]
async fn podless_targets_and_the_old_group_of_a_move_outlast_a_spell_of_lbc() -> Result<()> {
    let bed = bed_with_manual_health().await?;
    let (podless, moving) = (app(&bed, "podless", 1).await?, app(&bed, "moving", 1).await?);
    annotate(&podless, "tgsync.dev/podless-endpoints", "true").await?;
    adopt(&podless).await?;
    adopt(&moving).await?;
    let _daemon = leader(&bed, "a").await?;
    set_health(&bed, moving.arn(), moving.wanted(), Health::Healthy);
    let next = bed.aws.create_group(GroupSpec::ip("next"));
    edit_spec(&moving, json!({"targetGroupARN": next})).await?;
    wait_members(&bed, &next, moving.wanted()).await?;

    let lbc = LbcLease::hold(&bed, "lbc", 3).await?;
    assert_has(&wait_reason(&bed, &podless, "LeftToLbc").await?, &["podless"]);
    assert_has(&wait_reason(&bed, &moving, "LeftToLbc").await?, &["another group"]);
    set_health(&bed, &next, moving.wanted(), Health::Healthy);
    drop(lbc);
    wait_members(&bed, moving.arn(), []).await
}
