//! Calls to the webhook that a stopping replica must not fail, and the pods of those that did fail.

use k8s_openapi::{api::coordination::v1::Lease, jiff::Timestamp};
use kube::Api;
use testbed::{Port, Webhooks};

use crate::{
    admission::{certify, label_namespace, new_pod},
    support::*,
};

async fn wait_for_gates(app: &App) -> Result<()> {
    until("gates are injected", async || new_pod(app, |_| {}).await["spec"]["readinessGates"].is_array()).await
}

#[tokio::test]
async fn a_stopping_leader_releases_the_lease_first_and_goes_on_giving_gates_for_new_bindings_too() -> Result<()> {
    let (bed, port) = (bed().await?, Port::reserve()?);
    let web = app(&bed, "web", 0).await?;
    let mut config = certify(&bed, &port).await?;
    config["webhook"]["shutdownDelay"] = json!("1h");
    let daemon = leader_with(&bed, "a", config).await?;
    label_namespace(&bed, "elbv2.k8s.aws/pod-readiness-gate-inject").await?;
    wait_for_gates(&web).await?;

    daemon.terminate()?;
    let leases = Api::<Lease>::namespaced(bed.cluster.client(), "default");
    let holder = async || json!(leases.get("tgsync").await.ok())["spec"]["holderIdentity"].take();
    until("the Lease is released", async || holder().await == "").await?;
    assert!(new_pod(&web, |_| {}).await["spec"]["readinessGates"].is_array());

    let late = unbound(&bed, "late", 0).await?;
    late.bind_with(json!({"targetGroupARN": late.arn(), "targetType": "ip"})).await?;
    wait_for_gates(&late).await?;
    assert_eq!(daemon.get("/readyz").await?.0, 503);
    Ok(())
}

#[tokio::test]
async fn pods_made_while_no_replica_answered_are_counted_and_reported_until_they_are_replaced() -> Result<()> {
    let bed = bed().await?;
    let web = unbound(&bed, "web", 1).await?;
    web.bind().await?;
    let webhooks = Webhooks::register(&bed.cluster).await?;
    let bound_at = Timestamp::now().as_second();
    until("a pod would be newer than the binding", async || Timestamp::now().as_second() > bound_at).await?;
    let older = web.pods();
    let missed = web.add_pods(2).await?;
    let hook = json!({"preStop": {"exec": {"command": ["flush"]}}});
    let hooked = web.add_pods_with(1, |pod| pod["spec"]["containers"][0]["lifecycle"] = hook.clone()).await?;
    let jobs = web.add_pods_with(1, |pod| pod["spec"]["restartPolicy"] = json!("Never")).await?;
    web.publish(&[&older[..], &missed, &hooked, &jobs].concat()).await?;

    let daemon = leader_with(&bed, "a", webhooks.config()?).await?;
    let count = async |lack| metric(&daemon, "tgsync_missed_pods", &[("lacks", lack)]).await;
    let counts = async || [count("gate").await, count("sleep").await];
    assert_eq!(counts().await, [0.0, 0.0], "the namespace asks for nothing");
    label_namespace(&bed, "elbv2.k8s.aws/pod-readiness-gate-inject").await?;
    until("the gates are missed", async || counts().await == [3.0, 0.0]).await?;
    label_namespace(&bed, "tgsync.dev/safe-drain").await?;
    until("the sleeps are missed", async || counts().await == [3.0, 2.0]).await?;
    let warning = "pods of shop/web were created without their preStop sleep";
    until("it says so", async || daemon.log().contains(warning)).await?;

    wait_for_gates(&web).await?;
    web.publish(&[older, web.add_pods(1).await?].concat()).await?;
    until("nothing is missed", async || counts().await == [0.0, 0.0]).await
}
