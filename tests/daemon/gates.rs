//! Pods that wait for their targets to turn healthy.

use std::time::Duration;

use k8s_openapi::api::core::v1::{PodCondition, Service};
use testbed::{PodRef, aws::Health};

use crate::support::*;

/// No target turns healthy unless the test says so.
async fn gated_bed() -> Result<Testbed> {
    bed_with(Settings { health_check_delay: Duration::from_secs(3600), ..Settings::default() }).await
}

async fn add_waiting(app: &App) -> Result<PodRef> {
    let pods = app.add_gated_pods(1).await?;
    app.publish_waiting(&app.pods(), &pods).await?;
    Ok(pods[0].clone())
}

async fn wait_gate(app: &App, pod: &PodRef, status: &str, reason: &str) -> Result<PodCondition> {
    let is = |gate: PodCondition| gate.status == status && gate.reason.unwrap_or_default() == reason;
    let waited = until(&format!("the gate is {status} {reason}"), async || app.gate(pod).await.is_some_and(is)).await;
    let gate = app.gate(pod).await;
    waited.map_err(|error| error.context(format!("{gate:?}")))?;
    Ok(gate.unwrap())
}

#[tokio::test]
async fn a_gate_follows_its_targets_health_until_it_opens_and_then_polling_ends() -> Result<()> {
    let bed = gated_bed().await?;
    let (app, other) = (app(&bed, "web", 1).await?, app(&bed, "other", 1).await?);
    let daemon = leader(&bed, "a").await?;
    let start = bed.aws.journal_len();
    let held = bed.aws.inject(Fault::new(Effect::HoldRequest).action(Action::RegisterTargets).times(1));
    let pod = add_waiting(&app).await?;
    let first = wait_gate(&app, &pod, "False", "Elb.RegistrationInProgress").await?;
    held.release();
    app.wait_in_sync().await?;

    bed.aws.set_health(app.arn(), &pod.target(), Health::Unused);
    wait_gate(&app, &pod, "False", "Target.NotInUse").await?;
    let written = bed.cluster.writes_by(daemon.user())?.iter().filter(|write| write.resource == "pods").count();
    let mark = bed.aws.journal_len();
    until("it is polled twice more", async || actions_on(&bed, &app, mark).len() >= 3).await?;
    assert_eq!(bed.cluster.writes_by(daemon.user())?.iter().filter(|write| write.resource == "pods").count(), written);
    assert_eq!(app.gate(&pod).await.unwrap().last_transition_time, first.last_transition_time);

    bed.aws.set_health(app.arn(), &pod.target(), Health::Healthy);
    assert_ne!(wait_gate(&app, &pod, "True", "").await?.last_transition_time, first.last_transition_time);
    until("no pod waits", async || metric(&daemon, "tgsync_gated_pods", &[]).await == 0.0).await?;
    assert_eq!(actions_on(&bed, &other, start), []);

    // Another pod's wait shows the first one unhealthy, and its gate stays open.
    bed.aws.set_health(app.arn(), &pod.target(), Health::Unhealthy);
    let next = add_waiting(&app).await?;
    app.wait_in_sync().await?;
    bed.aws.set_health(app.arn(), &next.target(), Health::Healthy);
    wait_gate(&app, &next, "True", "").await?;
    assert_eq!(app.gate(&pod).await.unwrap().status, "True");
    Ok(())
}

#[tokio::test]
async fn a_waiting_gate_survives_a_failover_and_a_setting_opens_an_unchecked_one() -> Result<()> {
    let bed = gated_bed().await?;
    let mut waiting = Vec::new();
    for name in ["unused", "unchecked", "unhealthy"] {
        let app = app(&bed, name, 0).await?;
        waiting.push((add_waiting(&app).await?, app));
    }
    stop(&leader(&bed, "a").await?).await?;
    for ((pod, app), health) in waiting.iter().zip([Health::Unused, Health::Unavailable, Health::Unhealthy]) {
        bed.aws.set_health(app.arn(), &pod.target(), health);
    }

    let second = bed.daemon("b", json!({"gates": {"openWhenUnchecked": true}})).await?;
    let gates =
        [("True", "Target.NotInUse"), ("True", "Target.HealthCheckDisabled"), ("False", "Target.FailedHealthChecks")];
    for ((pod, app), (status, reason)) in waiting.iter().zip(gates) {
        wait_gate(app, pod, status, reason).await?;
    }
    assert!(metric(&second, "tgsync_passes_total", &[("reason", "gate_waiting")]).await >= 1.0);
    Ok(())
}

#[tokio::test]
async fn gates_that_nothing_will_open_are_released_but_not_those_of_another_install() -> Result<()> {
    let bed = gated_bed().await?;
    let (deleted, no_service) = (app(&bed, "deleted", 0).await?, app(&bed, "no-service", 0).await?);
    let (foreign, never_bound) = (app(&bed, "foreign", 0).await?, unbound(&bed, "never-bound", 0).await?);
    patch(&foreign.bindings(), "foreign", json!({"metadata": {"labels": {"shard": "other"}}})).await?;
    let mut pods = Vec::new();
    for app in [&deleted, &no_service, &never_bound, &foreign] {
        pods.push(add_waiting(app).await?);
    }
    let scope = json!({"bindingSelector": {"matchExpressions": [{"key": "shard", "operator": "DoesNotExist"}]}});
    let daemon = leader_with(&bed, "a", json!({"scope": scope, "gates": {"releaseAfter": "500ms"}})).await?;
    delete_binding(&deleted).await?;
    no_service.api::<Service>().delete("no-service", &Default::default()).await?;
    for (app, pod) in [&deleted, &no_service, &never_bound].into_iter().zip(&pods) {
        assert!(wait_gate(app, pod, "True", "").await?.message.unwrap().contains("is gone"));
    }
    let checks = async || metric(&daemon, "tgsync_kube_requests_total", &[("request", "gate")]).await;
    let before = checks().await;
    until("the foreign binding has been looked for again", async || checks().await >= before + 2.0).await?;
    assert_eq!(foreign.gate(&pods[3]).await, None);
    Ok(())
}

#[tokio::test]
async fn a_new_pod_of_the_same_name_does_not_inherit_the_old_ones_health() -> Result<()> {
    let bed = gated_bed().await?;
    let app = app(&bed, "web", 0).await?;
    let _daemon = bed.daemon("a", no_audit()).await?;
    let old = add_waiting(&app).await?;
    app.wait_in_sync().await?;
    let poll = bed.aws.inject(Fault::new(Effect::HoldRequest).action(Action::DescribeTargetHealth).times(1));
    until("a poll for the old pod is out", async || poll.hits() == 1).await?;
    bed.aws.set_health(app.arn(), &old.target(), Health::Healthy);

    app.delete_pods(std::slice::from_ref(&old)).await?;
    let gates = json!([{"conditionType": app.gate_type()}]);
    let namesake =
        |pod: &mut Value| (pod["metadata"]["name"], pod["spec"]["readinessGates"]) = (json!(old.name), gates.clone());
    let new = PodRef { name: old.name.clone(), ..app.add_pods_with(1, namesake).await?.remove(0) };
    app.publish_waiting(&[], std::slice::from_ref(&new)).await?;
    poll.release();
    app.wait_in_sync().await?;
    bed.aws.set_health(app.arn(), &new.target(), Health::Unhealthy);
    wait_gate(&app, &new, "False", "Target.FailedHealthChecks").await.map(drop)
}

#[tokio::test]
async fn a_misnamed_port_opens_no_gate_for_as_long_as_the_old_pods_are_kept() -> Result<()> {
    let bed = gated_bed().await?;
    let (web, witness) = (app(&bed, "web", 2).await?, unbound(&bed, "never-bound", 0).await?);
    let _daemon = leader_with(&bed, "a", json!({"gates": {"releaseAfter": "300ms"}})).await?;
    let old = web.pods();

    patch(&web.api::<Service>(), "web", json!({"spec": {"ports": [{"name": "htpp", "port": 81}]}})).await?;
    wait_reason(&bed, &web, "BackendMissing").await?;
    let new = add_waiting(&web).await?;
    // Two later pods are released in turn, so the time for this one has passed twice over.
    for _ in 0..2 {
        wait_gate(&witness, &add_waiting(&witness).await?, "True", "").await?;
    }
    assert_eq!(web.gate(&new).await, None);
    assert_eq!(bed.aws.members(web.arn()), old.iter().map(PodRef::target).collect());

    web.delete_pods(&old).await?;
    wait_members(&bed, web.arn(), []).await?;
    wait_gate(&web, &new, "True", "").await.map(drop)
}
