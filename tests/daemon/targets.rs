//! Which endpoints become targets, and how they get to AWS.

use k8s_openapi::api::{
    core::v1::{Node, Pod, Service},
    discovery::v1::EndpointSlice,
};
use kube::{
    Api,
    api::{Patch, PatchParams},
};
use testbed::aws::Health;

use crate::support::*;

#[tokio::test]
async fn a_group_follows_its_pods_and_registers_before_it_deregisters() -> Result<()> {
    let bed = bed().await?;
    let app = app(&bed, "web", 3).await?;
    let daemon = leader(&bed, "a").await?;
    assert_eq!(bed.aws.members(app.arn()), app.wanted());

    let mark = bed.aws.journal_len();
    swap_pod(&app).await?;
    app.wait_in_sync().await?;
    assert_eq!(actions_on(&bed, &app, mark), [Action::RegisterTargets, Action::DeregisterTargets]);

    daemon.wait_settled().await?;
    let binding = binding(&app).await;
    assert_eq!(binding["metadata"]["finalizers"], json!([FINALIZER]));
    assert_eq!(binding["status"]["observedGeneration"], binding["metadata"]["generation"]);
    let event = wait_event(&app, "SuccessfullyReconciled").await?;
    assert_eq!((event.type_.as_deref(), event.count), (Some("Normal"), Some(2)));
    assert_eq!(event.source.unwrap().component.unwrap(), "targetGroupBinding");
    let record = record(&bed, &app).await;
    assert_eq!(record["metadata"]["ownerReferences"][0]["uid"], binding["metadata"]["uid"]);
    assert_eq!((&record["status"]["targetCount"], &record["status"]["intent"]), (&json!(3), &Value::Null));
    Ok(())
}

#[tokio::test]
async fn ports_are_found_by_name_or_number_across_slices_with_duplicates() -> Result<()> {
    let bed = bed().await?;
    let app = App::unbound(&bed, "shop", "web").await?;
    let ports = json!([{"name": "http", "port": 80}, {"name": "admin", "port": 81}]);
    patch(&app.api::<Service>(), "web", json!({"spec": {"ports": ports}})).await?;
    let pods = app.add_pods(3).await?;
    for (name, listed, admin) in [("one", &pods[..2], 9000), ("two", &pods[1..], 9001)] {
        let ports = json!([{"name": "http", "port": 8080}, {"name": "admin", "port": admin}]);
        let edit = |slice: &mut EndpointSlice| {
            slice.metadata.name = Some(name.into());
            slice.ports = serde_json::from_value(ports).unwrap();
        };
        app.publish_with(listed, edit).await?;
    }
    app.bind().await?;
    let _daemon = leader(&bed, "a").await?;
    assert_eq!(bed.aws.members(app.arn()), pods.iter().map(|pod| pod.target()).collect());
    assert_eq!(writes(&bed, 0)[0].targets.len(), 3);

    patch(&app.bindings(), "web", json!({"spec": {"serviceRef": {"port": "admin"}}})).await?;
    let admin = [(0, 9000), (1, 9000), (1, 9001), (2, 9001)].map(|(pod, port)| Target::new(&pods[pod].ip, port));
    wait_members(&bed, app.arn(), admin).await?;
    until("generation 2 is observed", async || binding(&app).await["status"]["observedGeneration"] == 2).await
}

#[tokio::test]
async fn a_name_is_enough_and_the_group_decides_the_address_family() -> Result<()> {
    let bed = bed().await?;
    let app = unbound(&bed, "web", 1).await?;
    let ipv6 = |slice: &mut EndpointSlice| {
        slice.metadata.name = Some("web-v6".into());
        slice.address_type = "IPv6".into();
        slice.endpoints.iter_mut().for_each(|endpoint| endpoint.addresses = vec!["fd00::a".into()]);
    };
    app.publish_with(&app.pods(), ipv6).await?;
    let arn = bed.aws.create_group(GroupSpec::ip("web-six").ipv6().untagged());
    app.bind_with(json!({"targetGroupName": "web-six"})).await?;
    let _daemon = leader(&bed, "a").await?;
    assert_eq!(bed.aws.members(&arn), [Target::new("fd00::a", 8080)].into());
    assert_eq!(record(&bed, &app).await["status"]["targets"], json!(["[fd00::a]:8080"]));
    Ok(())
}

#[tokio::test]
async fn large_changes_go_in_batches_of_200() -> Result<()> {
    let bed = bed().await?;
    let app = unbound(&bed, "web", 1).await?;
    let pod = app.pods().remove(0);
    let many: Vec<_> = (0..450)
        .map(|n| testbed::PodRef { ip: format!("10.200.{}.{}", n / 200, n % 200 + 1), ..pod.clone() })
        .collect();
    app.publish(&many).await?;
    app.bind().await?;
    let _daemon = leader(&bed, "a").await?;
    app.publish(&[]).await?;
    app.wait_in_sync().await?;
    let sizes: Vec<_> = writes(&bed, 0).iter().map(|call| call.targets.len()).collect();
    assert_eq!(sizes, [200, 200, 50, 200, 200, 50]);
    Ok(())
}

#[tokio::test]
async fn draining_targets_are_absent_but_unhealthy_draining_ones_are_members() -> Result<()> {
    let bed = bed().await?;
    let app = app(&bed, "web", 3).await?;
    let pods = app.pods();
    let first = leader(&bed, "a").await?;
    app.publish(&pods[..1]).await?;
    app.wait_in_sync().await?;
    stop(&first).await?;
    assert_eq!(bed.aws.draining(app.arn()).len(), 2);

    bed.aws.set_health(app.arn(), &pods[0].target(), Health::UnhealthyDraining);
    records(&bed, &app).delete("web", &Default::default()).await?;
    app.publish(&pods[1..2]).await?;
    let mark = bed.aws.journal_len();
    let _second = leader(&bed, "b").await?;
    let sent: Vec<_> = writes(&bed, mark).into_iter().map(|call| (call.action, call.targets)).collect();
    assert_eq!(
        sent,
        [(Action::RegisterTargets, vec![pods[1].target()]), (Action::DeregisterTargets, vec![pods[0].target()])]
    );
    Ok(())
}

#[tokio::test]
async fn changes_of_a_node_or_a_pod_alone_reach_the_group() -> Result<()> {
    let bed = bed().await?;
    let app = app(&bed, "web", 2).await?;
    let pods = app.pods();
    // As for pods that wait on a readiness gate: containers ready, endpoint not.
    let gated = |slice: &mut EndpointSlice| {
        slice.endpoints.iter_mut().for_each(|endpoint| endpoint.conditions.as_mut().unwrap().ready = Some(false));
    };
    app.publish_with(&pods, gated).await?;
    let _daemon = leader_with(&bed, "a", json!({"audit": {"enabled": false}, "brake": {"enabled": false}})).await?;
    assert_eq!(bed.aws.members(app.arn()), app.wanted());

    app.delete_pods(&pods[..1]).await?;
    wait_members(&bed, app.arn(), [pods[1].target()]).await?;

    let nodes = Api::<Node>::all(bed.cluster.client());
    for (ready, members) in [("False", vec![]), ("Unknown", vec![pods[1].target()])] {
        let status = json!({"status": {"conditions": [{"type": "Ready", "status": ready}]}});
        nodes.patch_status(testbed::workload::NODE, &PatchParams::default(), &Patch::Merge(status)).await?;
        wait_members(&bed, app.arn(), members).await?;
    }
    Ok(())
}

#[tokio::test]
async fn an_endpoint_that_moves_between_slices_is_not_deregistered() -> Result<()> {
    let bed = bed().await?;
    let app = app(&bed, "web", 2).await?;
    let pods = app.pods();
    let other = |slice: &mut EndpointSlice| slice.metadata.name = Some("other".into());
    app.publish_with(&[], other).await?;
    let daemon = leader_with(&bed, "a", json!({"sync": {"moveGrace": "1h"}})).await?;
    let mark = bed.aws.journal_len();

    // The new pod's registration shows that the daemon has seen the gap.
    let added = app.add_pods(1).await?.remove(0);
    app.publish(&[pods[0].clone(), added.clone()]).await?;
    until("the new pod is in", async || bed.aws.members(app.arn()).contains(&added.target())).await?;
    until("the intent is closed", async || record(&bed, &app).await["status"]["intent"].is_null()).await?;
    app.publish_with(&pods[1..], other).await?;
    daemon.wait_settled().await?;
    assert_eq!(actions_on(&bed, &app, mark), [Action::RegisterTargets]);
    Ok(())
}

#[tokio::test]
async fn a_refused_address_does_not_keep_the_others_out() -> Result<()> {
    let bed = bed().await?;
    let app = app(&bed, "web", 5).await?;
    let mut good = app.pods();
    let bad = good.remove(2);
    bed.aws.refuse_target(&bad.ip);
    let _daemon = bed.daemon("a", no_audit()).await?;
    wait_members(&bed, app.arn(), good.iter().map(|pod| pod.target())).await?;
    assert!(wait_reason(&bed, &app, "TargetsRefused").await?.contains(&bad.ip));

    bed.aws.accept_target(&bad.ip);
    app.wait_in_sync().await?;
    wait_reason(&bed, &app, "Synced").await.map(drop)
}

#[tokio::test]
async fn a_group_at_its_quota_makes_room_and_fills_what_fits() -> Result<()> {
    let bed = bed_with(Settings { targets_per_group: 5, ..Settings::default() }).await?;
    let app = app(&bed, "web", 5).await?;
    let _daemon = leader(&bed, "a").await?;
    app.publish(&app.add_pods(8).await?).await?;
    assert!(wait_reason(&bed, &app, "TargetsRefused").await?.contains("raise the target quota"));
    let members = bed.aws.members(app.arn());
    assert!(members.len() == 5 && members.is_subset(&app.wanted()), "{members:?}");
    Ok(())
}

#[tokio::test]
async fn endpoints_without_a_pod_count_only_for_a_binding_that_opts_in() -> Result<()> {
    let bed = bed().await?;
    let app = app(&bed, "web", 3).await?;
    let pods = app.pods();
    let by_hand = |slice: &mut EndpointSlice| {
        slice.endpoints[1..].iter_mut().for_each(|endpoint| endpoint.target_ref = None);
        slice.endpoints[2].conditions.as_mut().unwrap().ready = Some(false);
    };
    app.publish_with(&pods, by_hand).await?;
    let _daemon = leader(&bed, "a").await?;
    assert_eq!(bed.aws.members(app.arn()), [pods[0].target()].into());
    patch(&app.bindings(), "web", json!({"metadata": {"annotations": {"tgsync.dev/podless-endpoints": "true"}}}))
        .await?;
    wait_members(&bed, app.arn(), [pods[0].target(), pods[1].target()]).await
}

#[tokio::test]
async fn each_state_of_an_endpoint_its_pod_and_its_node_is_in_or_out() -> Result<()> {
    let bed = bed().await?;
    let app = App::unbound(&bed, "shop", "web").await?;
    patch(&app.api::<Service>(), "web", json!({"spec": {"ports": [{"port": 80}]}})).await?;
    let silent =
        json!({"metadata": {"name": "silent"}, "status": {"conditions": [{"type": "Ready", "status": "Unknown"}]}});
    Api::<Node>::all(bed.cluster.client()).create(&Default::default(), &serde_json::from_value(silent)?).await?;
    let (ready, unready) = (testbed::workload::NODE, json!({"ready": false, "serving": true}));
    let cases = [
        (json!({}), "False", ready, true),
        (unready.clone(), "True", ready, true),
        (json!({}), "True", "absent", false),
        (json!({"ready": true, "terminating": true}), "True", ready, false),
        (unready.clone(), "False", ready, false),
        (unready.clone(), "True", "absent", false),
        (json!({"ready": false, "terminating": true}), "True", ready, false),
        (json!({"ready": false, "terminating": true}), "True", "silent", false),
        (unready.clone(), "True", "silent", false),
    ];
    let mut pods = Vec::new();
    for (_, containers, node, _) in &cases {
        let pod = app.add_pods_with(1, |pod| pod["spec"]["nodeName"] = json!(node)).await?.remove(0);
        let status =
            Patch::Merge(json!({"status": {"conditions": [{"type": "ContainersReady", "status": containers}]}}));
        app.api::<Pod>().patch_status(&pod.name, &PatchParams::default(), &status).await?;
        pods.push(pod);
    }
    // The Service's port has no name, so it matches the slice's, whatever that is called.
    let publish_from = async |first: usize| {
        let conditions = cases[first..].iter().map(|case| serde_json::from_value(case.0.clone()).unwrap());
        let edit = |slice: &mut EndpointSlice| {
            slice.endpoints.iter_mut().zip(conditions).for_each(|(it, new)| it.conditions = new)
        };
        app.publish_with(&pods[first..], edit).await
    };
    publish_from(0).await?;
    app.bind().await?;
    let first = leader(&bed, "a").await?;
    let expected = pods.iter().zip(&cases).filter(|(_, case)| case.3).map(|(pod, _)| pod.target());
    assert_eq!(bed.aws.members(app.arn()), expected.collect());

    publish_from(2).await?;
    wait_members(&bed, app.arn(), [pods[8].target()]).await?;
    stop(&first).await?;
    let _second = leader_with(&bed, "b", json!({"sync": {"failOpen": false}})).await?;
    assert_eq!(bed.aws.members(app.arn()), [].into());
    Ok(())
}
