//! Which nodes become targets of an instance group.

use k8s_openapi::api::core::v1::{Node, Service};
use kube::{
    Api,
    api::{Patch, PatchParams},
};
use testbed::workload::NODE;

use crate::support::*;

const NODE_PORT: u16 = 30080;
const FIRST: &str = "i-0123456789abcdef0";

fn nodes(bed: &Testbed) -> Api<Node> {
    Api::all(bed.cluster.client())
}

fn instance(number: u32) -> Target {
    Target::new(format!("i-{number:017x}"), NODE_PORT)
}

async fn add_node(bed: &Testbed, number: u32, labels: Value, mut spec: Value) -> Result<()> {
    if spec["providerID"].is_null() {
        spec["providerID"] = json!(format!("aws:///us-east-1a/{}", instance(number).id));
    }
    let status = json!({"conditions": [{"type": "Ready", "status": "True"}]});
    let node = json!({"metadata": {"name": format!("n{number}"), "labels": labels}, "spec": spec, "status": status});
    nodes(bed).create(&Default::default(), &serde_json::from_value(node)?).await?;
    Ok(())
}

async fn set_ready(bed: &Testbed, name: &str, status: &str, beat: u32) -> Result<()> {
    let condition =
        json!({"type": "Ready", "status": status, "lastHeartbeatTime": format!("2026-01-01T00:00:{beat:02}Z")});
    nodes(bed)
        .patch_status(name, &PatchParams::default(), &Patch::Merge(json!({"status": {"conditions": [condition]}})))
        .await?;
    Ok(())
}

/// A NodePort Service bound to an instance group, whose ARN is returned too.
async fn node_port_app(bed: &Testbed, service: Value, mut spec: Value) -> Result<(App, String)> {
    let app = unbound(bed, "web", 1).await?;
    let ports = json!([{"name": "http", "port": 80, "nodePort": NODE_PORT}]);
    patch(&app.api::<Service>(), "web", json!({"spec": {"type": "NodePort", "ports": ports}})).await?;
    patch(&app.api::<Service>(), "web", json!({"spec": service})).await?;
    let arn = bed.aws.create_group(GroupSpec::instance("nodes"));
    spec["targetGroupARN"] = json!(arn);
    app.bind_with(spec).await?;
    Ok((app, arn))
}

fn taint(key: &str, effect: &str) -> Value {
    json!({"taints": [{"key": key, "effect": effect}]})
}

#[tokio::test]
async fn every_exclusion_applies_and_a_node_without_an_instance_is_only_reported() -> Result<()> {
    let bed = bed().await?;
    let selector = json!({"matchExpressions": [{"key": "pool", "operator": "NotIn", "values": ["batch"]}]});
    let (app, arn) = node_port_app(
        &bed,
        json!({"type": "LoadBalancer", "externalTrafficPolicy": "Local"}),
        json!({"nodeSelector": selector}),
    )
    .await?;
    let cases = [
        (json!({}), json!({"unschedulable": true}), true),
        (json!({}), taint("karpenter.sh/disrupted", "PreferNoSchedule"), true),
        (json!({"node-role.kubernetes.io/master": ""}), json!({}), false),
        (json!({"node-role.kubernetes.io/control-plane": ""}), json!({}), false),
        (json!({"node.kubernetes.io/exclude-from-external-load-balancers": "false"}), json!({}), false),
        (json!({"alpha.service-controller.kubernetes.io/exclude-balancer": ""}), json!({}), false),
        (json!({"eks.amazonaws.com/compute-type": "fargate"}), json!({}), false),
        (json!({"pool": "batch"}), json!({}), false),
        (json!({}), taint("ToBeDeletedByClusterAutoscaler", "PreferNoSchedule"), false),
        (json!({}), taint("karpenter.sh/disrupted", "NoSchedule"), false),
        (json!({}), json!({"providerID": ""}), false),
        (json!({}), json!({"providerID": "eks-hybrid:///us-east-1/test/mi-0123456789abcdef0"}), false),
    ];
    let mut expected = vec![Target::new(FIRST, NODE_PORT)];
    for (number, (labels, spec, eligible)) in (0..).zip(cases) {
        add_node(&bed, number, labels, spec).await?;
        expected.extend(eligible.then(|| instance(number)));
    }
    let _daemon = leader(&bed, "a").await?;
    assert_eq!(bed.aws.members(&arn), expected.iter().cloned().collect());
    assert!(wait_event(&app, "TargetsSkipped").await?.message.unwrap().contains("(n10, n11)"));
    wait_reason(&bed, &app, "Synced").await?;

    // The same rules hold for later changes, and for a node that is deleted.
    patch(&nodes(&bed), "n0", json!({"metadata": {"labels": {"node-role.kubernetes.io/control-plane": ""}}})).await?;
    patch(&nodes(&bed), "n2", json!({"metadata": {"labels": null}})).await?;
    nodes(&bed).delete("n1", &Default::default()).await?;
    wait_members(&bed, &arn, [expected[0].clone(), instance(2)]).await?;
    delete_binding(&app).await?;
    wait_binding_gone(&app).await?;
    assert_eq!(bed.aws.members(&arn), [].into());
    Ok(())
}

#[tokio::test]
async fn silent_nodes_stay_only_when_none_is_ready_and_heartbeats_cost_nothing() -> Result<()> {
    let bed = bed().await?;
    let (app, arn) = node_port_app(&bed, json!({}), json!({"targetType": "instance"})).await?;
    add_node(&bed, 1, json!({}), json!({})).await?;
    let daemon = leader(&bed, "a").await?;
    let looks =
        async || metric(&daemon, "tgsync_skips_total", &[]).await + metric(&daemon, "tgsync_passes_total", &[]).await;
    let (before, mark) = (looks().await, bed.aws.journal_len());
    for beat in 0..50 {
        set_ready(&bed, NODE, "True", beat).await?;
    }
    set_ready(&bed, NODE, "Unknown", 0).await?;
    wait_members(&bed, &arn, [instance(1)]).await?;
    assert_eq!((looks().await - before, bed.aws.journal_len() - mark), (1.0, 1));

    // The brake puts back the first node, and keeps the second until it is deleted.
    set_ready(&bed, "n1", "False", 0).await?;
    wait_members(&bed, &arn, [Target::new(FIRST, NODE_PORT), instance(1)]).await?;
    wait_reason(&bed, &app, "TooFewReady").await?;
    nodes(&bed).delete("n1", &Default::default()).await?;
    wait_members(&bed, &arn, [Target::new(FIRST, NODE_PORT)]).await?;

    stop(&daemon).await?;
    add_node(&bed, 1, json!({}), json!({})).await?;
    let _unbraked = leader_with(&bed, "b", json!({"brake": {"enabled": false}})).await?;
    wait_members(&bed, &arn, [instance(1)]).await?;
    set_ready(&bed, "n1", "False", 0).await?;
    wait_members(&bed, &arn, [Target::new(FIRST, NODE_PORT)]).await?;
    set_ready(&bed, NODE, "False", 0).await?;
    wait_members(&bed, &arn, []).await?;
    assert_eq!(wait_reason(&bed, &app, "NoEligibleNodes").await?, "no node is eligible: 2 not Ready");
    Ok(())
}

#[tokio::test]
async fn settings_choose_control_plane_cordoned_departing_and_local_nodes() -> Result<()> {
    let bed = bed().await?;
    let (app, arn) = node_port_app(&bed, json!({"externalTrafficPolicy": "Local"}), json!({})).await?;
    patch(&nodes(&bed), NODE, json!({"metadata": {"labels": {"node-role.kubernetes.io/control-plane": ""}}})).await?;
    let single = leader(&bed, "a").await?;
    assert!(wait_reason(&bed, &app, "NoEligibleNodes").await?.contains("nodes.includeControlPlane"));
    stop(&single).await?;

    add_node(&bed, 1, json!({}), json!({"unschedulable": true})).await?;
    add_node(&bed, 2, json!({}), taint("example.com/leaving", "NoExecute")).await?;
    add_node(&bed, 3, json!({}), taint("ToBeDeletedByClusterAutoscaler", "NoSchedule")).await?;
    let mut settings = json!({"includeControlPlane": true, "excludeCordoned": true, "departureTaints": [{"key": "example.com/leaving"}]});
    stop(&leader_with(&bed, "b", json!({"nodes": settings})).await?).await?;
    assert_eq!(bed.aws.members(&arn), [Target::new(FIRST, NODE_PORT), instance(3)].into());

    settings["honorLocalTrafficPolicy"] = json!(true);
    let _daemon = leader_with(&bed, "c", json!({"nodes": settings})).await?;
    assert_eq!(bed.aws.members(&arn), [Target::new(FIRST, NODE_PORT)].into());
    app.publish(&app.add_pods_with(1, |pod| pod["spec"]["nodeName"] = json!("n3")).await?).await?;
    wait_members(&bed, &arn, [instance(3)]).await
}

#[tokio::test]
async fn a_service_without_a_node_port_leaves_the_group_as_it_is() -> Result<()> {
    let bed = bed().await?;
    let (app, arn) = node_port_app(&bed, json!({}), json!({})).await?;
    let _daemon = leader(&bed, "a").await?;
    patch(
        &app.api::<Service>(),
        "web",
        json!({"spec": {"type": "ClusterIP", "ports": [{"name": "http", "port": 80}]}}),
    )
    .await?;
    assert!(wait_reason(&bed, &app, "NoNodePort").await?.contains("make it a NodePort Service"));
    assert_eq!(bed.aws.members(&arn), [Target::new(FIRST, NODE_PORT)].into());

    let ports = json!([{"name": "http", "port": 80, "nodePort": 30081}]);
    patch(&app.api::<Service>(), "web", json!({"spec": {"type": "NodePort", "ports": ports}})).await?;
    wait_members(&bed, &arn, [Target::new(FIRST, 30081)]).await
}

#[tokio::test]
async fn a_node_port_that_passes_to_another_service_goes_at_once_whatever_keeps_it() -> Result<()> {
    let bed = bed().await?;
    let (app, arn) = node_port_app(&bed, json!({}), json!({})).await?;
    let other = unbound(&bed, "other", 0).await?;
    let _daemon = leader(&bed, "a").await?;
    let set_node_port = async |app: &App, port: Option<u16>| {
        let kind = if port.is_some() { "NodePort" } else { "ClusterIP" };
        let spec = json!({"type": kind, "ports": [{"name": "http", "port": 80, "nodePort": port}]});
        patch(&app.api::<Service>(), app.name(), json!({"spec": spec})).await
    };
    set_node_port(&app, None).await?;
    wait_reason(&bed, &app, "NoNodePort").await?;
    set_node_port(&other, Some(NODE_PORT)).await?;
    wait_members(&bed, &arn, []).await?;

    set_node_port(&app, Some(30081)).await?;
    wait_members(&bed, &arn, [Target::new(FIRST, 30081)]).await?;
    app.api::<Service>().delete("web", &Default::default()).await?;
    wait_reason(&bed, &app, "BackendMissing").await?;
    set_node_port(&other, Some(30081)).await?;
    wait_members(&bed, &arn, []).await
}

#[tokio::test]
async fn a_watch_that_replays_a_past_not_ready_removes_nothing() -> Result<()> {
    let bed = bed().await?;
    let (_app, arn) = node_port_app(&bed, json!({}), json!({})).await?;
    for number in 1..=2 {
        add_node(&bed, number, json!({}), json!({})).await?;
    }
    let config = json!({"audit": {"enabled": false}, "leader": {"leaseDuration": "60s", "renewDeadline": "50s", "renewInterval": "20s"}});
    let daemon = bed.daemon_with("a", config, DaemonOptions { proxy: true, ..Default::default() }).await?;
    daemon.wait_settled().await?;
    // A first removal is always confirmed, and after it the leader has come to trust its watches.
    nodes(&bed).delete("n2", &Default::default()).await?;
    wait_members(&bed, &arn, [Target::new(FIRST, NODE_PORT), instance(1)]).await?;
    daemon.wait_settled().await?;

    // The watch gets as far as the ballast, which comes after the fault and before its end.
    let snapshots = async || metric(&daemon, "tgsync_kube_requests_total", &[("request", "snapshot")]).await;
    let (mark, before) = (bed.aws.journal_len(), snapshots().await);
    daemon.proxy().hold();
    set_ready(&bed, "n1", "False", 0).await?;
    for ballast in [json!("x".repeat(250_000)), Value::Null] {
        patch(&nodes(&bed), "n1", json!({"metadata": {"annotations": {"ballast": ballast}}})).await?;
    }
    set_ready(&bed, "n1", "True", 0).await?;
    daemon.proxy().ration(100_000);
    until("the node is looked up or removed", async || snapshots().await > before || bed.aws.journal_len() > mark)
        .await?;
    daemon.wait_settled().await?;
    assert!(writes(&bed, mark).is_empty());
    Ok(())
}
