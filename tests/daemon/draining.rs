//! Safe draining: the sleep that new pods get, and evictions as the API server puts them to the webhook.

use k8s_openapi::api::core::v1::{Node, Pod};
use kube::{
    Api, ResourceExt,
    api::{ListParams, PostParams},
};
use testbed::{
    Deployments, Webhooks,
    tools::{self, Tool},
};

use crate::{
    admission::{label_namespace, new_pod},
    support::*,
};

const SAFE_DRAIN: &str = "tgsync.dev/safe-drain";

fn sleep(seconds: u64) -> Value {
    json!({"sleep": {"seconds": seconds}})
}

async fn sleep_of_a_new_pod(app: &App) -> Value {
    new_pod(app, |_| {}).await["spec"]["containers"][0]["lifecycle"]["preStop"].take()
}

#[tokio::test]
async fn a_new_pod_sleeps_keeps_its_own_hooks_and_is_not_changed_by_a_second_pass() -> Result<()> {
    let bed = bed().await?;
    let (web, unselected) = (app(&bed, "web", 0).await?, unbound(&bed, "unselected", 0).await?);
    let webhooks = Webhooks::register(&bed.cluster).await?;
    let _daemon = leader_with(&bed, "a", webhooks.config()?).await?;
    assert_eq!(sleep_of_a_new_pod(&web).await, Value::Null, "the namespace has not opted in");
    label_namespace(&bed, SAFE_DRAIN).await?;
    until("a sleep is injected", async || sleep_of_a_new_pod(&web).await == sleep(30)).await?;

    let hook = json!({"exec": {"command": ["flush"]}});
    let container = |name: &str, lifecycle: Value| json!({"name": name, "image": "x", "lifecycle": lifecycle});
    let with_company = |pod: &mut Value| {
        let containers = pod["spec"]["containers"].as_array_mut().unwrap();
        containers.extend([container("mesh", json!({"postStart": hook})), container("logs", json!({"preStop": hook}))]);
        pod["spec"]["initContainers"] = json!([{"name": "sidecar", "image": "x", "restartPolicy": "Always"}]);
        pod["spec"]["terminationGracePeriodSeconds"] = json!(5);
    };
    let mut spec = new_pod(&web, with_company).await["spec"].take();
    let lifecycles = [0, 1, 2].map(|position| spec["containers"][position]["lifecycle"].clone());
    let expected =
        [json!({"preStop": sleep(30)}), json!({"postStart": hook, "preStop": sleep(30)}), json!({"preStop": hook})];
    assert_eq!(lifecycles, expected);
    assert_eq!(spec["initContainers"][0]["lifecycle"], Value::Null);
    assert_eq!(spec["terminationGracePeriodSeconds"], 35);
    assert_eq!(spec["readinessGates"], json!([{"conditionType": web.gate_type()}]));
    assert_eq!(new_pod(&web, |pod| pod["spec"] = spec.clone()).await["spec"], spec);

    spec["containers"].as_array_mut().unwrap().push(container("added-later", Value::Null));
    let again = new_pod(&web, |pod| pod["spec"] = spec.clone()).await["spec"].take();
    assert_eq!(again["containers"][3]["lifecycle"]["preStop"], sleep(30));
    assert_eq!(again["terminationGracePeriodSeconds"], 35);

    for (grace, extended) in [(30, 60), (10, 40)] {
        spec["terminationGracePeriodSeconds"] = json!(grace);
        let again = new_pod(&web, |pod| pod["spec"] = spec.clone()).await;
        assert_eq!(again["spec"]["terminationGracePeriodSeconds"], extended);
    }

    let owner = json!([{"apiVersion": "batch/v1", "kind": "Job", "name": "migrate", "uid": "1"}]);
    let of_a_job = new_pod(&web, |pod| pod["metadata"]["ownerReferences"] = owner.clone()).await;
    for pod in [of_a_job, new_pod(&unselected, |_| {}).await] {
        let spec = &pod["spec"];
        assert!(spec["containers"][0]["lifecycle"].is_null() && spec["readinessGates"].is_null(), "{spec}");
        assert_eq!(spec["terminationGracePeriodSeconds"], 30);
    }
    Ok(())
}

#[tokio::test]
async fn the_sleep_follows_the_balancer_and_the_annotation_in_assist_and_with_a_stuck_engine() -> Result<()> {
    let bed = bed().await?;
    let (web, network) = (app(&bed, "web", 0).await?, unbound(&bed, "network", 0).await?);
    network.bind_with(json!({"targetGroupARN": bed.aws.create_group(GroupSpec::ip("nlb").protocol("TCP"))})).await?;
    let webhooks = Webhooks::register(&bed.cluster).await?;
    let mut config = webhooks.config()?;
    config["mode"] = json!("assist");
    let daemon = bed.daemon("a", config).await?;
    label_namespace(&bed, SAFE_DRAIN).await?;
    until("an NLB's pod sleeps longer", async || sleep_of_a_new_pod(&network).await == sleep(130)).await?;
    for (propagation, seconds) in [("1500ms", 12), ("soon", 30), (" 1m ", 70)] {
        annotate(&web, "tgsync.dev/propagation", propagation).await?;
        until(propagation, async || sleep_of_a_new_pod(&web).await == sleep(seconds)).await?;
    }
    assert_eq!(new_pod(&web, |_| {}).await["spec"]["readinessGates"], Value::Null, "the gates are LBC's");

    let _stuck = daemon.stop_main_thread()?;
    assert_eq!(sleep_of_a_new_pod(&web).await, sleep(70));
    Ok(())
}

/// A write a second leaves room for three evictions on each of two replicas.
async fn replica(bed: &Testbed, webhooks: &Webhooks, name: &str) -> Result<Daemon> {
    let mut config = webhooks.config()?;
    config["drain"] = json!({"propagation": format!("{}s", Deployments::PROPAGATION.as_secs())});
    config["rateLimits"] = json!({"registration": {"perSecond": 1, "burst": 1}});
    let daemon = bed.daemon(name, config).await?;
    daemon.wait_ready().await?;
    Ok(daemon)
}

async fn pods_to_drain(bed: &Testbed) -> Result<Vec<String>> {
    let on_the_node = ListParams::default().fields(&format!("spec.nodeName={}", Deployments::DRAINED_NODE));
    Ok(Api::<Pod>::all(bed.cluster.client()).list(&on_the_node).await?.iter().map(Pod::name_any).collect())
}

#[tokio::test]
async fn kubectl_drains_a_node_through_two_replicas_and_prints_why_it_waits() -> Result<()> {
    let bed = bed().await?;
    let deployments = Deployments::create(&bed, 12).await?;
    let webhooks = Webhooks::register(&bed.cluster).await?;
    let first = replica(&bed, &webhooks, "a").await?;
    first.wait_settled().await?;
    let replicas = [first, replica(&bed, &webhooks, "b").await?];

    let mut kubectl = tokio::process::Command::new(tools::find(Tool::Kubectl).await?);
    kubectl.env_clear().env("HOME", bed.cluster.dir()).env("KUBECONFIG", bed.cluster.kubeconfig());
    let drained =
        kubectl.args(["drain", Deployments::DRAINED_NODE, "--timeout=3m"]).kill_on_drop(true).output().await?;
    let complaints = String::from_utf8(drained.stderr)?;
    assert!(drained.status.success(), "{complaints}");
    assert!(complaints.contains("tgsync holds this eviction for up to about"), "{complaints}");
    assert_eq!((deployments.exits(), deployments.cut_off()), (12, 0));
    for daemon in &replicas {
        assert!(metric(daemon, "tgsync_evictions_total", &[("verdict", "admitted")]).await > 0.0);
    }
    Ok(())
}

#[tokio::test]
async fn no_eviction_waits_for_a_dry_run_on_a_reclaimed_node_or_once_every_replica_is_down() -> Result<()> {
    let bed = bed().await?;
    let deployments = Deployments::create(&bed, 12).await?;
    let webhooks = Webhooks::register(&bed.cluster).await?;
    let daemon = replica(&bed, &webhooks, "a").await?;
    daemon.wait_settled().await?;
    let pods = pods_to_drain(&bed).await?;
    let dry_run = || json!({"dryRun": ["All"]});
    for pod in &pods {
        assert_eq!(deployments.evict(pod, dry_run()).await?, Ok(()));
    }

    bed.aws.inject(refusal(503, "ServiceUnavailable").action(Action::DeregisterTargets));
    let mut held = Vec::new();
    for pod in &pods {
        held.extend(deployments.evict(pod, json!({})).await?.err().map(|_| pod));
    }
    assert!((5..=9).contains(&held.len()), "{held:?}");
    assert!(metric(&daemon, "tgsync_evictions_total", &[("verdict", "held")]).await >= 5.0);

    let nodes = Api::<Node>::all(bed.cluster.client());
    let taints = json!([{"key": "aws-node-termination-handler/spot-itn", "effect": "NoSchedule"}]);
    patch(&nodes, Deployments::DRAINED_NODE, json!({"spec": {"taints": taints}})).await?;
    until("it is admitted", async || matches!(deployments.evict(held[0], json!({})).await, Ok(Ok(())))).await?;
    for pod in &held[1..3] {
        assert_eq!(deployments.evict(pod, json!({})).await?, Ok(()));
    }
    patch(&nodes, Deployments::DRAINED_NODE, json!({"spec": {"taints": null}})).await?;

    stop(&daemon).await?;
    for pod in &held[3..] {
        assert_eq!(deployments.evict(pod, json!({})).await?, Ok(()));
    }
    let pod = json!({"metadata": {"name": "new"}, "spec": {"containers": [{"name": "app", "image": "x"}]}});
    deployments.apps()[0].api::<Pod>().create(&PostParams::default(), &serde_json::from_value(pod)?).await?;
    Ok(())
}

#[tokio::test]
async fn a_drain_finishes_while_aws_fails_and_the_late_removals_are_counted() -> Result<()> {
    let bed = bed().await?;
    let deployments = Deployments::create(&bed, 10).await?;
    let webhooks = Webhooks::register(&bed.cluster).await?;
    let daemon = replica(&bed, &webhooks, "a").await?;
    daemon.wait_settled().await?;
    let outage = bed.aws.inject(refusal(503, "ServiceUnavailable"));
    deployments.evict_all().await?;
    assert!(metric(&daemon, "tgsync_evictions_total", &[("verdict", "held")]).await > 0.0);
    outage.release();
    let late = async || metric(&daemon, "tgsync_late_removals_total", &[("cause", "waited")]).await;
    until("a late removal is counted", async || late().await > 0.0).await
}
