//! The rules of targets that stay until their replacements work, and of bindings that must write nothing.

use k8s_openapi::api::core::v1::Service;
use testbed::{PodRef, aws::InterfaceSpec};

use crate::{rule_support::*, support::*};

/// Gives a pod an interface of its own, and returns that interface's security group.
fn own_group(bed: &Testbed, device: u32, pod: &PodRef) -> String {
    let group = bed.aws.create_security_group(&pod.name, &[(CLUSTER_TAG, "owned")]);
    interface(bed, Some(device), &[&pod.ip], &[&group]);
    group
}

#[tokio::test]
async fn the_last_working_targets_keep_their_rules_and_their_replacements_get_theirs() -> Result<()> {
    let bed = bed_with_manual_health().await?;
    let web = bound(&bed, "web", tcp(BLOCK, 80)).await?;
    let blue = web.pods().remove(0);
    let green = web.add_pods_with(1, |pod| pod["metadata"]["labels"]["colour"] = json!("green")).await?.remove(0);
    let (of_blue, of_green) = (own_group(&bed, 0, &blue), own_group(&bed, 1, &green));
    let first = leader(&bed, "a").await?;
    wait_observed(&web).await?;
    bed.aws.set_health(web.arn(), &blue.target(), Health::Healthy);
    stop(&first).await?;

    patch(&web.api::<Service>(), "web", json!({"spec": {"selector": {"colour": "green"}}})).await?;
    web.publish(std::slice::from_ref(&green)).await?;
    edit(&web, tcp(BLOCK, 90)).await?;
    let mark = bed.aws.journal_len();
    let _second = bed.daemon("b", no_audit()).await?;
    wait_rules(&bed, &of_green, &[marked(BLOCK, 90, 90)]).await?;
    wait_reason(&bed, &web, "LastWorkingTargets").await?;
    wait_reread(&bed, web.arn()).await?;
    assert!(!rule_writes(&bed, mark).contains(&REVOKE));

    bed.aws.set_health(web.arn(), &green.target(), Health::Healthy);
    wait_rules(&bed, &of_blue, &[]).await?;
    assert!(web.is_in_sync());
    Ok(())
}

#[tokio::test]
async fn a_moves_new_group_gets_its_rules_while_the_old_group_keeps_its_own() -> Result<()> {
    let bed = bed_with_manual_health().await?;
    let (web, nodes) = (unbound(&bed, "web", 1).await?, bed.aws.create_group(GroupSpec::instance("nodes")));
    let of_node = bed.aws.create_security_group("nodes", &[(CLUSTER_TAG, "owned")]);
    interface(&bed, Some(0), &["10.0.0.1"], &[&of_node]);
    let of_pod = own_group(&bed, 1, &web.pods()[0]);
    let ports = json!([{"name": "http", "port": 80, "nodePort": 30080}]);
    patch(&web.api::<Service>(), "web", json!({"spec": {"type": "NodePort", "ports": ports}})).await?;
    web.bind_with(json!({"targetGroupARN": nodes, "networking": tcp(BLOCK, 30080)})).await?;
    let _daemon = leader(&bed, "a").await?;
    wait_observed(&web).await?;
    set_health(&bed, &nodes, bed.aws.members(&nodes), Health::Healthy);

    edit_spec(&web, json!({"targetGroupARN": web.arn(), "networking": tcp(BLOCK, 8080)})).await?;
    wait_rules(&bed, &of_pod, &[marked(BLOCK, 8080, 8080)]).await?;
    wait_reread(&bed, web.arn()).await?;
    assert!(bed.aws.rules(&of_node).contains(&marked(BLOCK, 30080, 30080)));

    set_health(&bed, web.arn(), web.wanted(), Health::Healthy);
    wait_rules(&bed, &of_node, &[]).await?;
    assert!(bed.aws.members(&nodes).is_empty());
    Ok(())
}

#[tokio::test]
async fn a_restored_binding_changes_no_rule_from_first_to_last() -> Result<()> {
    let bed = bed().await?;
    let (nodes, _) = simple_node(&bed);
    let web = bound(&bed, "web", tcp(BLOCK, 80)).await?;
    // The backup has tgsync's config too, and so the first cluster's name.
    let of_first_cluster = bed.aws.create_security_group("first", &[(CLUSTER_TAG, "owned")]);
    bed.aws.add_rule(&of_first_cluster, marked(BLOCK, 80, 80));
    register_by_hand(&bed, web.arn(), &[Target::new("10.200.0.1", 8080)], Health::Healthy);

    let daemon = leader(&bed, "a").await?;
    wait_reason(&bed, &web, "ForeignTargets").await?;
    wait_reread(&bed, web.arn()).await?;
    delete(&web).await?;
    daemon.wait_settled().await?;
    assert_eq!((rule_writes(&bed, 0), bed.aws.rules(&nodes)), (vec![], [].into()));
    Ok(())
}

#[tokio::test]
async fn a_cluster_of_the_same_name_leaves_the_rules_of_hosts_that_are_not_its_own() -> Result<()> {
    let bed = bed().await?;
    let (nodes, _) = simple_node(&bed);
    let idle = unbound(&bed, "idle", 1).await?;
    let used_by = |name: &str, instance: Option<(&str, u32)>, address: &str| {
        let group = bed.aws.create_security_group(name, &[(CLUSTER_TAG, "owned")]);
        bed.aws.add_rule(&group, marked(BLOCK, 80, 80));
        bed.aws.add_rule(&group, bare(BLOCK, 443, 443));
        bed.aws.create_interface(InterfaceSpec {
            instance: instance.map(|(id, device)| (id.into(), device)),
            addresses: vec![address.into()],
            prefixes: Vec::new(),
            security_groups: vec![group.clone()],
        });
        group
    };
    let their_node = used_by("their-node", Some(("i-0fedcba9876543210", 0)), "10.0.9.1");
    let their_pod = used_by("their-pod", None, "10.0.9.2");
    let our_node = used_by("our-node", Some((INSTANCE, 1)), "10.0.0.2");
    let our_pod = used_by("our-pod", None, &idle.pods()[0].ip);

    let web = bound(&bed, "web", tcp(BLOCK, 90)).await?;
    let _daemon = leader(&bed, "a").await?;
    wait_rules(&bed, &nodes, &[marked(BLOCK, 90, 90)]).await?;
    tokio::try_join!(wait_rules(&bed, &our_node, &[]), wait_rules(&bed, &our_pod, &[]))?;
    delete(&web).await?;
    assert_eq!([their_node, their_pod].map(|group| bed.aws.rules(&group).len()), [2, 2]);
    Ok(())
}

#[tokio::test]
async fn a_move_that_drops_networking_keeps_the_old_groups_rules_across_a_restart() -> Result<()> {
    let bed = bed_with_manual_health().await?;
    let (nodes, _) = simple_node(&bed);
    let (web, next) = (bound(&bed, "web", tcp(BLOCK, 80)).await?, unbound(&bed, "next", 0).await?);
    let other = bound(&bed, "other", tcp("10.9.0.0/16", 9)).await?;
    let first = leader(&bed, "a").await?;
    tokio::try_join!(wait_observed(&web), wait_observed(&other))?;
    set_health(&bed, web.arn(), web.wanted(), Health::Healthy);
    stop(&first).await?;

    edit_spec(&web, json!({"targetGroupARN": next.arn(), "networking": null})).await?;
    let _second = bed.daemon("b", no_audit()).await?;
    wait_members(&bed, next.arn(), web.wanted()).await?;
    delete(&other).await?;
    assert!(bed.aws.rules(&nodes).contains(&marked(BLOCK, 80, 80)));

    set_health(&bed, next.arn(), web.wanted(), Health::Healthy);
    wait_rules(&bed, &nodes, &[]).await?;
    wait_observed(&web).await
}
