//! Two installs, each with a Lease of its own, whose scopes overlap.

use std::time::Duration;

use k8s_openapi::{api::coordination::v1::Lease, jiff::Timestamp};
use kube::{
    Api,
    api::{Patch, PatchParams},
};
use tokio::task::JoinSet;

use crate::{
    beside::{wait_metric, written_kinds},
    commands::{Shell, assert_has, with_leases_of},
    rule_support::simple_node,
    support::*,
};

const LEFT: &str = "tgsync_other_install_bindings";

fn install(lease: &str) -> Value {
    json!({"audit": {"enabled": false}, "leader": {"namespace": "default", "leaseName": lease}})
}

fn shard(name: &str) -> Value {
    let mut config = install(name);
    config["scope"] = json!({"bindingSelector": {"matchLabels": {"shard": name}}});
    config
}

async fn label(app: &App, shard: &str) -> Result<()> {
    patch(&app.bindings(), app.name(), json!({"metadata": {"labels": {"shard": shard}}})).await
}

/// Swaps a pod, and returns the replica behind each write that this took.
async fn writers_of_a_change(bed: &Testbed, app: &App) -> Result<Vec<String>> {
    let mark = bed.aws.journal_len();
    swap_pod(app).await?;
    app.wait_in_sync().await?;
    until("the intent is closed", async || record(bed, app).await["status"]["intent"].is_null()).await?;
    Ok(calls_on(bed, app, mark).into_iter().filter(|call| call.action.is_write()).map(|call| call.caller).collect())
}

fn assert_wrote_only_its_lease(bed: &Testbed, daemon: &Daemon) -> Result<()> {
    assert_eq!(written_kinds(bed, daemon)?, ["leases".to_owned()].into());
    assert!(writes(bed, 0).iter().all(|call| call.caller != daemon.name()));
    Ok(())
}

#[tokio::test]
async fn the_newcomer_leaves_the_bindings_alone_and_says_who_has_them() -> Result<()> {
    let bed = bed().await?;
    let (web, doomed) = (app(&bed, "web", 2).await?, app(&bed, "doomed", 1).await?);
    // Its name sorts last, so only seniority can favour it.
    let _first = leader_with(&bed, "first", install("zulu")).await?;
    let _observer = leader_with(&bed, "observer", json!({"mode": "observe"})).await?;
    let second = leader_with(&bed, "second", install("alpha")).await?;
    assert_eq!(metric(&second, LEFT, &[]).await, 2.0);

    assert_eq!(writers_of_a_change(&bed, &web).await?, ["first", "first"]);
    let fresh = app(&bed, "fresh", 1).await?;
    let gated = fresh.add_gated_pods(1).await?;
    fresh.publish_waiting(&fresh.pods(), &gated).await?;
    until("the gate is open", async || fresh.gate(&gated[0]).await.is_some_and(|gate| gate.status == "True")).await?;
    delete_binding(&doomed).await?;
    wait_binding_gone(&doomed).await?;
    assert_wrote_only_its_lease(&bed, &second)?;

    let (shell, rival) = (Shell::of(&bed).await?, "the install with the Lease default/zulu has");
    shell.config("second.yaml", install("alpha"))?;
    assert_has(&second.log(), &[rival]);
    assert_has(&shell.run("status -A").await?.text(0), &[&format!("Warning: default/alpha: {rival}")]);
    let asked = shell.run(&format!("status --admin {}", second.admin_address())).await?.text(3);
    assert_has(&asked, &[&format!("OtherInstall: {rival} this binding")]);
    assert_has(&shell.run("explain shop/web --config second.yaml").await?.text(3), &[rival]);

    stop(&second).await?;
    let detached = shell.run("detach --to none --config second.yaml -o json").await?.json(0);
    assert_eq!((&detached["bindings"], &detached["records"]["count"]), (&json!(0), &json!(0)));
    Ok(())
}

#[tokio::test]
async fn the_newcomer_revokes_no_rule_of_a_binding_that_the_first_is_still_emptying() -> Result<()> {
    let bed = bed().await?;
    let (nodes, _) = simple_node(&bed);
    let app = unbound(&bed, "web", 1).await?;
    let ingress = json!([{"from": [{"ipBlock": {"cidr": "10.1.0.0/16"}}], "ports": [{"port": 80}]}]);
    app.bind_with(json!({"targetGroupARN": app.arn(), "networking": {"ingress": ingress}})).await?;
    let _first = leader_with(&bed, "first", install("first")).await?;
    let second = leader_with(&bed, "second", install("second")).await?;

    let outage = bed.aws.inject(refusal(503, "ServiceUnavailable").action(Action::DeregisterTargets));
    delete_binding(&app).await?;
    until("the removal has failed thrice", async || outage.hits() >= 3).await?;
    assert_eq!(bed.aws.rules(&nodes).len(), 1);
    outage.release();
    wait_binding_gone(&app).await?;
    assert!(bed.aws.rules(&nodes).is_empty());
    assert_wrote_only_its_lease(&bed, &second)
}

#[tokio::test]
async fn a_failover_or_a_restart_hands_nothing_over_and_the_end_of_the_first_install_does() -> Result<()> {
    let bed = bed().await?;
    let app = app(&bed, "web", 2).await?;
    let crashing = leader_with(&bed, "crashing", install("first")).await?;
    let heir = bed.daemon("heir", install("first")).await?;
    heir.wait_ready().await?;
    let second = leader_with(&bed, "second", install("second")).await?;

    crashing.kill()?;
    assert_eq!(writers_of_a_change(&bed, &app).await?, ["heir", "heir"]);
    stop(&heir).await?;
    swap_pod(&app).await?;
    let restarted = leader_with(&bed, "restarted", install("first")).await?;
    app.wait_in_sync().await?;
    assert_wrote_only_its_lease(&bed, &second)?;

    stop(&restarted).await?;
    assert_eq!(writers_of_a_change(&bed, &app).await?, ["second", "second"]);
    let returned = leader_with(&bed, "returned", install("first")).await?;
    assert_eq!(writers_of_a_change(&bed, &app).await?, ["second", "second"]);
    assert_wrote_only_its_lease(&bed, &returned)
}

#[tokio::test]
async fn a_binding_passes_on_as_soon_as_the_first_installs_scope_does_not_cover_it() -> Result<()> {
    let bed = bed().await?;
    let (moved, dropped) = (app(&bed, "moved", 2).await?, app(&bed, "dropped", 2).await?);
    label(&moved, "blue").await?;
    let wide = leader_with(&bed, "wide", install("blue")).await?;
    let rest = leader_with(&bed, "rest", install("rest")).await?;
    stop(&wide).await?;
    let _blue = leader_with(&bed, "blue", shard("blue")).await?;
    wait_metric(&rest, LEFT, &[], 1.0).await?;
    assert_eq!(writers_of_a_change(&bed, &dropped).await?, ["rest", "rest"]);
    assert_eq!(writers_of_a_change(&bed, &moved).await?, ["blue", "blue"]);

    let mark = bed.aws.journal_len();
    label(&moved, "none").await?;
    wait_metric(&rest, LEFT, &[], 0.0).await?;
    assert_eq!(writers_of_a_change(&bed, &moved).await?, ["rest", "rest"]);
    label(&moved, "blue").await?;
    wait_metric(&rest, LEFT, &[], 1.0).await?;
    assert_eq!(writers_of_a_change(&bed, &moved).await?, ["blue", "blue"]);
    assert!(!actions_on(&bed, &moved, mark).contains(&Action::DescribeTargetHealth), "each goes on from the record");
    Ok(())
}

/// Stands in for the replica `old_1` of a release that publishes no scope, as far as its Lease goes.
async fn hold_lease_without_scope(bed: &Testbed) -> Result<JoinSet<()>> {
    let leases = Api::<Lease>::namespaced(bed.cluster.client(), "default");
    let renew = async move || {
        let now = format!("{:.6}", Timestamp::now());
        let spec = json!({"holderIdentity": "old_1", "leaseDurationSeconds": 6, "renewTime": now});
        let lease =
            json!({"apiVersion": "coordination.k8s.io/v1", "kind": "Lease", "metadata": {"name": "old"}, "spec": spec});
        leases.patch("old", &PatchParams::apply("tgsync").force(), &Patch::Apply(lease)).await
    };
    renew().await?;
    let mut renewals = JoinSet::new();
    renewals.spawn(async move {
        while renew().await.is_ok() {
            tokio::time::sleep(Duration::from_millis(500)).await;
        }
    });
    Ok(renewals)
}

async fn write_record_as_old(bed: &Testbed, app: &App) -> Result<()> {
    let status = json!({"writer": "old_1/1", "reconciledAt": Timestamp::now().to_string()});
    patch(&records(bed, app), app.name(), json!({"status": status})).await
}

#[tokio::test]
async fn an_install_that_publishes_no_scope_keeps_the_bindings_whose_records_it_keeps() -> Result<()> {
    let bed = bed().await?;
    let (neglected, relabelled) = (app(&bed, "neglected", 2).await?, app(&bed, "relabelled", 2).await?);
    // The Lease keeps the scope that this one published, as after a rollback.
    stop(&leader_with(&bed, "earlier", install("old")).await?).await?;
    let _old = hold_lease_without_scope(&bed).await?;
    write_record_as_old(&bed, &neglected).await?;

    let new = leader_with(&bed, "new", install("new")).await?;
    assert_eq!(metric(&new, LEFT, &[]).await, 2.0);
    assert_wrote_only_its_lease(&bed, &new)?;
    label(&relabelled, "new").await?;
    wait_metric(&new, LEFT, &[], 1.0).await?;
    assert_eq!(writers_of_a_change(&bed, &relabelled).await?, ["new", "new"]);
    assert_eq!(metric(&new, LEFT, &[]).await, 1.0);

    assert_eq!(writers_of_a_change(&bed, &neglected).await?, ["new", "new"]);
    write_record_as_old(&bed, &neglected).await?;
    wait_metric(&new, LEFT, &[], 1.0).await?;
    assert_eq!(record(&bed, &neglected).await["status"]["writer"], "old_1/1");
    assert_has(&new.log(), &["the install with the Lease default/old has"]);
    Ok(())
}

#[tokio::test]
async fn installs_that_cannot_see_each_other_do_not_fight_and_the_last_one_left_takes_over() -> Result<()> {
    let bed = bed().await?;
    let app = app(&bed, "web", 2).await?;
    let options = with_leases_of(&bed, "narrow", &["default"]).await?;
    let mut both = Vec::new();
    for name in ["one", "two"] {
        let daemon = bed.daemon_with(name, install(name), options.clone()).await?;
        daemon.wait_settled().await?;
        both.push(daemon);
    }
    writers_of_a_change(&bed, &app).await?;
    until("one has given way", async || metric(&both[0], LEFT, &[]).await + metric(&both[1], LEFT, &[]).await == 1.0)
        .await?;
    if metric(&both[0], LEFT, &[]).await == 1.0 {
        both.reverse();
    }
    let (winner, loser) = (&both[0], &both[1]);
    winner.wait_settled().await?;
    let mark = bed.aws.journal_len();
    assert_eq!(writers_of_a_change(&bed, &app).await?, [winner.name(); 2]);
    assert_eq!(actions_on(&bed, &app, mark).len(), 2);
    assert_has(&loser.log(), &[&format!("the install of the replica {}_", winner.name())]);

    stop(winner).await?;
    assert_eq!(writers_of_a_change(&bed, &app).await?, [loser.name(); 2]);
    Ok(())
}

#[tokio::test]
async fn an_install_that_cannot_see_others_takes_neither_its_last_leader_nor_a_resync_for_one() -> Result<()> {
    let bed = bed().await?;
    let app = app(&bed, "web", 2).await?;
    let options = with_leases_of(&bed, "narrow", &["default"]).await?;
    let first = bed.daemon_with("a", no_audit(), options.clone()).await?;
    first.wait_settled().await?;
    let heir = bed.daemon_with("b", no_audit(), options).await?;
    heir.wait_ready().await?;
    let status = json!({"writer": record(&bed, &app).await["status"]["writer"], "reconciledAt": Timestamp::now()});
    stop(&first).await?;
    heir.wait_settled().await?;

    // A write of the last leader's lands late.
    patch(&records(&bed, &app), "web", json!({"status": status})).await?;
    Shell::of(&bed).await?.run("resync shop/web").await?.text(0);
    assert_eq!(writers_of_a_change(&bed, &app).await?, ["b", "b"]);
    assert!(!heir.log().contains("the install of"), "{}", heir.log_tail());
    Ok(())
}
