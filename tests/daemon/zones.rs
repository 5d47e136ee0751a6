//! Zones that are full, that the balancer lacks, or that AWS must be told.

use k8s_openapi::api::core::v1::{Node, Pod};
use kube::{
    Api,
    api::{Patch, PatchParams},
};
use testbed::{PodRef, aws::VPC_ID};

use crate::support::*;

/// Zone `b` has the subnet 10.2.0.0/16, and so on. Each has a node of its name.
async fn add_zone(bed: &Testbed, letter: char, number: u8) -> Result<()> {
    let zone = format!("us-east-1{letter}");
    bed.aws.create_subnet(VPC_ID, &format!("10.{number}.0.0/16"), &zone);
    let node = json!({
        "metadata": {"name": letter, "labels": {"topology.kubernetes.io/zone": zone}},
        "status": {"conditions": [{"type": "Ready", "status": "True"}]},
    });
    Api::<Node>::all(bed.cluster.client()).create(&Default::default(), &serde_json::from_value(node)?).await?;
    Ok(())
}

async fn add_pod(app: &App, node: char, ip: &str) -> Result<PodRef> {
    let pod = app.add_pods_with(1, |pod| pod["spec"]["nodeName"] = json!(node)).await?.remove(0);
    let moved = Patch::Merge(json!({"status": {"podIP": ip, "podIPs": [{"ip": ip}]}}));
    app.api::<Pod>().patch_status(&pod.name, &PatchParams::default(), &moved).await?;
    Ok(PodRef { ip: ip.into(), ..pod })
}

#[tokio::test]
async fn a_full_zone_keeps_no_pod_of_another_out_whichever_comes_first() -> Result<()> {
    let bed = bed_with(Settings { targets_per_zone: Some(3), ..Settings::default() }).await?;
    for (letter, number) in [('a', 1), ('b', 2), ('c', 3)] {
        add_zone(&bed, letter, number).await?;
    }
    let app = unbound(&bed, "web", 0).await?;
    let arn = bed.aws.create_group(GroupSpec::ip("no-cross-zone").cross_zone_off());
    app.bind_with(json!({"targetGroupARN": arn})).await?;
    let mut pods = Vec::new();
    for host in 1..=3 {
        pods.push(add_pod(&app, 'a', &format!("10.1.0.{host}")).await?);
    }
    app.publish(&pods).await?;
    let _daemon = leader(&bed, "a").await?;

    let too_many = [add_pod(&app, 'a', "10.1.0.4").await?];
    for (node, ip) in [('b', "10.2.0.1"), ('b', "10.2.0.2"), ('c', "10.3.0.1"), ('c', "10.3.0.2")] {
        pods.push(add_pod(&app, node, ip).await?);
    }
    app.publish(&[&pods[..], &too_many].concat()).await?;
    wait_members(&bed, &arn, pods.iter().map(PodRef::target)).await?;
    wait_reason(&bed, &app, "TargetsRefused").await?;

    pods.push(add_pod(&app, 'b', "10.2.0.3").await?);
    app.publish(&[&pods[..], &too_many].concat()).await?;
    wait_members(&bed, &arn, pods.iter().map(PodRef::target)).await?;

    app.publish(&[&pods[1..], &too_many].concat()).await?;
    wait_members(&bed, &arn, app.wanted()).await
}

#[tokio::test]
async fn an_address_in_no_subnet_gets_a_zone_and_is_removed_with_it_by_any_leader() -> Result<()> {
    let bed = bed_with(Settings { deregistration_needs_zone: true, ..Settings::default() }).await?;
    add_zone(&bed, 'b', 2).await?;
    let (app, zonal) = (app(&bed, "web", 0).await?, unbound(&bed, "zonal", 0).await?);
    let arn = bed.aws.create_group(GroupSpec::ip("no-cross-zone").cross_zone_off());
    zonal.bind_with(json!({"targetGroupARN": arn})).await?;
    let mut pods = Vec::new();
    for (owner, subnet) in [(&app, 0), (&zonal, 1)] {
        let mut own = Vec::new();
        for ip in [format!("10.9.{subnet}.1"), format!("10.9.{subnet}.2"), format!("10.2.{subnet}.1")] {
            own.push(add_pod(owner, 'b', &ip).await?);
        }
        owner.publish(&own).await?;
        pods.push(own);
    }
    let mut daemon = leader(&bed, "a").await?;
    assert_eq!(bed.aws.zone_of(app.arn(), &pods[0][0].target()).as_deref(), Some("all"));
    assert_eq!(bed.aws.zone_of(&arn, &pods[1][0].target()).as_deref(), Some("us-east-1b"));

    for gone in 0..2 {
        for ((owner, arn), pods) in [(&app, app.arn()), (&zonal, &arn)].into_iter().zip(&pods) {
            owner.delete_pods(&pods[gone..=gone]).await?;
            owner.publish(&pods[gone + 1..]).await?;
            wait_members(&bed, arn, owner.wanted()).await?;
        }
        stop(&daemon).await?;
        daemon = leader(&bed, "b").await?;
    }
    Ok(())
}

#[tokio::test]
async fn an_address_that_no_zone_helped_gets_in_once_its_node_has_one() -> Result<()> {
    let bed = bed().await?;
    add_zone(&bed, 'b', 2).await?;
    let nodes = Api::<Node>::all(bed.cluster.client());
    let zone = |zone: Value| json!({"metadata": {"labels": {"topology.kubernetes.io/zone": zone}}});
    patch(&nodes, "b", zone(Value::Null)).await?;
    let app = unbound(&bed, "web", 0).await?;
    let arn = bed.aws.create_group(GroupSpec::ip("no-cross-zone").cross_zone_off());
    app.bind_with(json!({"targetGroupARN": arn})).await?;
    app.publish(&[add_pod(&app, 'b', "192.168.0.1").await?]).await?;
    let _daemon = bed.daemon("a", json!({})).await?;
    wait_reason(&bed, &app, "TargetsRefused").await?;
    patch(&nodes, "b", zone(json!("us-east-1b"))).await?;
    wait_members(&bed, &arn, app.wanted()).await
}

#[tokio::test]
async fn a_gate_in_a_zone_that_the_balancer_lacks_stays_shut_and_says_so() -> Result<()> {
    let bed = bed_with_manual_health().await?;
    let app = app(&bed, "web", 0).await?;
    let pods = app.add_gated_pods(1).await?;
    app.publish_waiting(&[], &pods).await?;
    let _daemon = bed.daemon("a", json!({"gates": {"openWhenUnchecked": true}})).await?;
    app.wait_in_sync().await?;
    bed.aws.set_health(app.arn(), &pods[0].target(), Health::OutOfReach);
    let reason = async || app.gate(&pods[0]).await.and_then(|gate| gate.reason);
    until("the gate has AWS's reason", async || reason().await.as_deref() == Some("Target.NotInUse")).await?;
    let gate = app.gate(&pods[0]).await.unwrap();
    assert!(gate.status == "False" && gate.message.unwrap().contains("Zone is not enabled"));
    Ok(())
}
