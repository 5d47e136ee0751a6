//! Which pods are targets, by the slices that Kubernetes's own controller writes.

use k8s_openapi::api::core::v1::{Node, Pod, Service};
use kube::{
    Api,
    api::{Patch, PatchParams},
};
use testbed::{PodRef, Process};

use crate::support::*;

async fn slice_controller(bed: &Testbed) -> Result<Process> {
    bed.cluster.start_controller_manager(&["endpointslice-controller"]).await
}

async fn set_status(app: &App, pod: &PodRef, status: Value) -> Result<()> {
    let patch = Patch::Strategic(json!({"status": status}));
    app.api::<Pod>().patch_status(&pod.name, &PatchParams::default(), &patch).await?;
    Ok(())
}

fn conditions(all: &[(&str, &str)]) -> Value {
    json!({"conditions": all.iter().map(|(kind, status)| json!({"type": kind, "status": status})).collect::<Vec<_>>()})
}

async fn wait_pods(bed: &Testbed, app: &App, pods: &[PodRef]) -> Result<()> {
    wait_members(bed, app.arn(), pods.iter().map(PodRef::target)).await
}

async fn add_node(bed: &Testbed, name: &str) -> Result<()> {
    let node = json!({"metadata": {"name": name}, "status": conditions(&[("Ready", "True")])});
    Api::<Node>::all(bed.cluster.client()).create(&Default::default(), &serde_json::from_value(node)?).await?;
    Ok(())
}

#[tokio::test]
async fn the_groups_protocol_picks_among_ports_of_one_number() -> Result<()> {
    let bed = bed().await?;
    let _controller = slice_controller(&bed).await?;
    let mut expected = Vec::new();
    for (protocol, listed, port) in
        [("UDP", ["TCP", "UDP"], 5302), ("TCP", ["UDP", "TCP"], 5302), ("TLS", ["TCP", "UDP"], 5301)]
    {
        let app = App::unbound(&bed, "shop", &protocol.to_lowercase()).await?;
        let ports = (1..)
            .zip(listed)
            .map(|(n, it)| json!({"name": format!("p{n}"), "port": 53, "protocol": it, "targetPort": 5300 + n}));
        patch(&app.api::<Service>(), app.name(), json!({"spec": {"ports": ports.collect::<Vec<_>>()}})).await?;
        let arn = bed.aws.create_group(GroupSpec::ip(format!("dns-{protocol}")).protocol(protocol));
        app.bind_with(json!({"targetGroupARN": arn, "serviceRef": {"name": app.name(), "port": 53}})).await?;
        expected.push((arn, Target::new(&app.add_pods(1).await?[0].ip, port)));
    }
    let _daemon = leader(&bed, "a").await?;
    for (arn, target) in expected {
        wait_members(&bed, &arn, [target]).await?;
    }
    Ok(())
}

#[tokio::test]
async fn a_terminating_pod_goes_though_its_service_publishes_unready_addresses() -> Result<()> {
    let bed = bed().await?;
    let _controller = slice_controller(&bed).await?;
    let app = App::new(&bed, "shop", "web").await?;
    patch(&app.api::<Service>(), "web", json!({"spec": {"publishNotReadyAddresses": true}})).await?;
    let pods = app.add_pods(3).await?;
    app.set_ready(&pods[2], false).await?;
    let _daemon = leader(&bed, "a").await?;
    wait_pods(&bed, &app, &pods).await?;
    // No kubelet runs, so the pod stays terminating.
    app.api::<Pod>().delete(&pods[0].name, &Default::default()).await?;
    wait_pods(&bed, &app, &pods[1..]).await
}

#[tokio::test]
async fn pods_and_nodes_overrule_a_stale_slice_but_not_in_assist() -> Result<()> {
    let bed = bed().await?;
    let controller = slice_controller(&bed).await?;
    let app = App::new(&bed, "shop", "web").await?;
    let mut pods = app.add_pods(3).await?;
    for node in ["deleted", "stopped"] {
        add_node(&bed, node).await?;
        pods.extend(app.add_pods_with(1, |pod| pod["spec"]["nodeName"] = json!(node)).await?);
    }
    pods.extend(app.add_pods(1).await?);
    let daemon = leader(&bed, "a").await?;
    wait_pods(&bed, &app, &pods).await?;
    controller.kill()?;
    controller.exited().await?;

    set_status(&app, &pods[0], json!({"phase": "Failed"})).await?;
    App::unbound(&bed, "other", "stranger").await?.add_pod_at(&pods[0].ip).await?;
    wait_pods(&bed, &app, &pods[1..]).await?;

    app.api::<Pod>().delete(&pods[1].name, &Default::default()).await?;
    wait_pods(&bed, &app, &pods[2..]).await?;

    let disrupted = |reason| json!({"conditions": [{"type": "DisruptionTarget", "status": "True", "reason": reason}]});
    set_status(&app, &pods[5], disrupted("EvictionByEvictionAPI")).await?;
    set_status(&app, &pods[2], disrupted("TerminationByKubelet")).await?;
    wait_pods(&bed, &app, &pods[3..]).await?;

    let nodes = Api::<Node>::all(bed.cluster.client());
    nodes.delete("deleted", &Default::default()).await?;
    wait_pods(&bed, &app, &pods[4..]).await?;

    let silent = Patch::Merge(json!({"status": conditions(&[("Ready", "Unknown")])}));
    nodes.patch_status("stopped", &PatchParams::default(), &silent).await?;
    let taint = json!({"key": "node.cloudprovider.kubernetes.io/shutdown", "effect": "NoSchedule"});
    patch(&nodes, "stopped", json!({"spec": {"taints": [taint]}})).await?;
    wait_pods(&bed, &app, &pods[5..]).await?;

    // LBC goes by the slice, and would put them all back.
    stop(&daemon).await?;
    let _assistant = bed.daemon("b", json!({"mode": "assist"})).await?;
    wait_pods(&bed, &app, &pods).await
}

#[tokio::test]
async fn an_address_that_its_pod_has_given_up_goes_though_a_stale_slice_lists_it() -> Result<()> {
    let bed = bed().await?;
    let controller = slice_controller(&bed).await?;
    let app = App::new(&bed, "shop", "web").await?;
    let pods = app.add_pods(2).await?;
    let _daemon = leader(&bed, "a").await?;
    wait_pods(&bed, &app, &pods).await?;
    controller.kill()?;
    controller.exited().await?;
    let moved = Patch::Merge(json!({"status": {"podIP": "10.0.250.1", "podIPs": [{"ip": "10.0.250.1"}]}}));
    app.api::<Pod>().patch_status(&pods[0].name, &PatchParams::default(), &moved).await?;
    wait_pods(&bed, &app, &pods[1..]).await
}

#[tokio::test]
async fn an_unready_pod_is_registered_only_while_it_waits_on_a_load_balancers_gate() -> Result<()> {
    const DRAIN: &str = "example.com/serving";
    let bed = bed_with_manual_health().await?;
    let _controller = slice_controller(&bed).await?;
    let app = App::new(&bed, "shop", "web").await?;
    let mut pods = Vec::new();
    for gates in
        [vec![DRAIN.to_owned()], vec![DRAIN.to_owned(), app.gate_type()], vec![], vec![app.gate_type()], vec![]]
    {
        let gates: Vec<_> = gates.iter().map(|kind| json!({"conditionType": kind})).collect();
        let pod = app.add_pods_with(1, |pod| pod["spec"]["readinessGates"] = json!(gates)).await?.remove(0);
        set_status(&app, &pod, conditions(&[(DRAIN, "True")])).await?;
        pods.push(pod);
    }
    let _daemon = leader(&bed, "a").await?;
    wait_pods(&bed, &app, &pods).await?;
    for pod in pods[..4].iter().rev() {
        set_status(&app, pod, conditions(&[(DRAIN, "False"), ("Ready", "False")])).await?;
    }
    wait_pods(&bed, &app, &pods[3..]).await
}

#[tokio::test]
async fn the_gate_of_a_pod_that_the_selector_has_left_is_released_once_its_successors_work() -> Result<()> {
    let bed = bed_with_manual_health().await?;
    let _controller = slice_controller(&bed).await?;
    let canary = App::new(&bed, "shop", "canary").await?;
    let (serving, left) = (canary.add_pods(1).await?.remove(0), canary.add_gated_pods(1).await?.remove(0));
    let _daemon = leader_with(&bed, "a", json!({"gates": {"releaseAfter": "100ms"}})).await?;
    wait_pods(&bed, &canary, &[serving.clone(), left.clone()]).await?;
    bed.aws.set_health(canary.arn(), &serving.target(), Health::Healthy);

    let next = canary.add_pods_with(1, |pod| pod["metadata"]["labels"]["app"] = json!("next")).await?.remove(0);
    patch(&canary.api::<Service>(), "canary", json!({"spec": {"selector": {"app": "next"}}})).await?;
    wait_reason(&bed, &canary, "LastWorkingTargets").await?;
    wait_reread(&bed, canary.arn()).await?;
    assert_eq!(canary.gate(&left).await.unwrap().status, "False");

    bed.aws.set_health(canary.arn(), &next.target(), Health::Healthy);
    until("the gate is open", async || canary.gate(&left).await.is_some_and(|gate| gate.status == "True")).await?;
    assert_eq!(canary.gate(&left).await.unwrap().reason.as_deref(), Some("NotATarget"));
    Ok(())
}

#[tokio::test]
async fn a_gate_is_released_by_the_selector_without_a_group_but_never_without_a_selector() -> Result<()> {
    let bed = bed_with_manual_health().await?;
    let (by_hand, groupless) = (app(&bed, "by-hand", 1).await?, unbound(&bed, "groupless", 0).await?);
    patch(&by_hand.api::<Service>(), "by-hand", json!({"spec": {"selector": null}})).await?;
    let unlisted = by_hand.add_gated_pods(1).await?.remove(0);
    let _daemon = leader_with(&bed, "a", json!({"gates": {"releaseAfter": "100ms"}})).await?;

    groupless.bind_with(json!({"targetGroupName": "absent"})).await?;
    let pods = groupless.add_gated_pods(2).await?;
    patch(&groupless.api::<Pod>(), &pods[0].name, json!({"metadata": {"labels": {"app": "other"}}})).await?;
    until("the gate is open", async || groupless.gate(&pods[0]).await.is_some_and(|it| it.status == "True")).await?;
    assert!(groupless.gate(&pods[1]).await.is_none() && by_hand.gate(&unlisted).await.is_none());
    Ok(())
}
