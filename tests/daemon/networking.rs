//! `spec.networking`: rules in the security groups of a binding's targets.

use k8s_openapi::api::core::v1::{Node, Service};
use kube::Api;
use testbed::{
    PodRef,
    aws::{Rule, TargetType},
    workload::POD_PORT,
};

use crate::{rule_support::*, support::*};

/// A bound application of one pod, on a new node that is no EC2 instance of this account.
async fn app_on(bed: &Testbed, name: &str, labels: Value, provider: &str, address: &str) -> Result<PodRef> {
    let app = App::unbound(bed, "shop", name).await?;
    let ready = json!([{"type": "Ready", "status": "True"}]);
    let node = json!({
        "metadata": {"name": name, "labels": labels},
        "spec": {"providerID": provider},
        "status": {"conditions": ready, "addresses": [{"type": "InternalIP", "address": address}]},
    });
    Api::<Node>::all(bed.cluster.client()).create(&Default::default(), &serde_json::from_value(node)?).await?;
    let mut pods = app.add_pods_with(1, |pod| pod["spec"]["nodeName"] = json!(name)).await?;
    app.publish_with(&pods, |slice| slice.endpoints[0].node_name = Some(name.into())).await?;
    bind(&app, tcp(BLOCK, 80)).await?;
    Ok(pods.remove(0))
}

#[tokio::test]
async fn each_kind_of_pod_gets_rules_on_its_own_interface() -> Result<()> {
    let bed = bed().await?;
    let groups = ["primary", "secondary", "branch", "fargate", "hyperpod", "hybrid"];
    let [primary, secondary, branch, fargate, hyperpod, hybrid] =
        groups.map(|it| bed.aws.create_security_group(it, &[]));
    interface(&bed, Some(0), &["10.0.0.1"], &[&primary]);
    let plain = bound(&bed, "plain", tcp(BLOCK, 80)).await?;
    interface(&bed, Some(1), &[&plain.pods()[0].ip], &[&secondary]);

    let trunked = bound(&bed, "trunked", tcp(BLOCK, 80)).await?;
    let pod = trunked.pods().remove(0);
    let eni = json!([{"eniId": interface(&bed, None, &[&pod.ip], &[&branch]), "privateIp": pod.ip}]);
    let annotated = json!({"metadata": {"annotations": {"vpc.amazonaws.com/pod-eni": eni.to_string()}}});
    patch(&trunked.api::<k8s_openapi::api::core::v1::Pod>(), &pod.name, annotated).await?;

    let labels = json!({"eks.amazonaws.com/compute-type": "fargate"});
    let pod = app_on(&bed, "fargate", labels, "aws:///us-east-1a/0a1b/fargate-ip-10-0-0-2", "10.0.0.2").await?;
    interface(&bed, None, &[&pod.ip], &[&fargate]);
    let labels = json!({"sagemaker.amazonaws.com/compute-type": "hyperpod"});
    let pod = app_on(&bed, "hyperpod", labels, "aws:///use1-az1/sagemaker/cluster/hyperpod-a-i-0b", "10.0.0.3").await?;
    interface(&bed, None, &["10.0.0.3", &format!("{}/32", pod.ip)], &[&hyperpod]);
    let labels = json!({"eks.amazonaws.com/compute-type": "hybrid"});
    let pod = app_on(&bed, "hybrid", labels, "eks-hybrid:///us-east-1/test/hybrid", "10.0.0.4").await?;
    interface(&bed, None, &[&pod.ip], &[&hybrid]);

    let _daemon = leader(&bed, "a").await?;
    for group in [secondary, branch, fargate, hyperpod] {
        wait_rules(&bed, &group, &[marked(BLOCK, 80, 80)]).await?;
    }
    assert_eq!([bed.aws.rules(&primary), bed.aws.rules(&hybrid)], [[].into(), [].into()]);
    Ok(())
}

#[tokio::test]
async fn an_instance_is_registered_anyway_and_gets_rules_in_the_tagged_group_of_its_first_interface() -> Result<()> {
    let bed = bed().await?;
    let other = bed.aws.create_security_group("other", &[(CLUSTER_TAG, "owned")]);
    let chosen = bed.aws.create_security_group("chosen", &[(CLUSTER_TAG, "owned"), ("role", "nodes")]);
    interface(&bed, Some(1), &["10.0.0.2"], &[&other]);
    interface(&bed, Some(0), &["10.0.0.1"], &[&other, &chosen]);
    let app = unbound(&bed, "web", 1).await?;
    let ports = json!([{"name": "http", "port": 80, "targetPort": POD_PORT, "nodePort": 30080}]);
    patch(&app.api::<Service>(), "web", json!({"spec": {"type": "NodePort", "ports": ports}})).await?;
    let arn = bed.aws.create_group(GroupSpec { target_type: TargetType::Instance, ..GroupSpec::ip("nodes") });
    let named = networking(BLOCK, json!([{"port": "http"}]));
    app.bind_with(json!({"targetGroupARN": arn, "targetType": "instance", "networking": named})).await?;

    let _daemon = bed.daemon("a", json!({"networking": {"securityGroupTags": {"role": "nodes"}}})).await?;
    assert!(wait_reason(&bed, &app, "NetworkingFailed").await?.contains("only an ip binding"));
    wait_members(&bed, &arn, [Target::new(INSTANCE, 30080)]).await?;
    edit(&app, tcp(BLOCK, 30080)).await?;
    wait_reason(&bed, &app, "Synced").await?;
    assert_eq!([bed.aws.rules(&chosen), bed.aws.rules(&other)], [[marked(BLOCK, 30080, 30080)].into(), [].into()]);
    Ok(())
}

#[tokio::test]
async fn needs_are_merged_and_go_with_their_bindings_while_unmarked_rules_stay() -> Result<()> {
    let bed = bed().await?;
    let (nodes, balancer) = simple_node(&bed);
    let by_hand = Rule { description: None, ..marked(BLOCK, 80, 80) };
    bed.aws.add_rule(&nodes, by_hand.clone());
    let web = bound(&bed, "web", networking(&balancer, json!([{"port": "http"}]))).await?;
    let api = bound(&bed, "api", tcp(&balancer, 443)).await?;
    let ports = json!([{"port": 80}, {"port": 90}, {"protocol": "UDP"}]);
    let direct = bound(&bed, "direct", networking(BLOCK, ports)).await?;
    let _daemon = leader(&bed, "a").await?;
    let udp = Rule { protocol: "udp".into(), ..marked(BLOCK, 0, 65535) };
    wait_rules(&bed, &nodes, &[marked(&balancer, 443, POD_PORT), by_hand.clone(), marked(BLOCK, 90, 90), udp]).await?;

    let mark = bed.aws.journal_len();
    delete(&web).await?;
    assert!(bed.aws.rules(&nodes).contains(&marked(&balancer, 443, 443)));
    assert_eq!(rule_writes(&bed, mark), [AUTHORIZE, REVOKE]);
    delete(&direct).await?;
    assert_eq!(bed.aws.rules(&nodes), [marked(&balancer, 443, 443), by_hand.clone()].into());
    edit(&api, Value::Null).await?;
    wait_rules(&bed, &nodes, &[by_hand]).await
}

#[tokio::test]
async fn unrestricted_rules_stay_apart_and_a_full_group_revokes_first() -> Result<()> {
    let bed = bed_with(Settings { rules_per_security_group: 2, ..Settings::default() }).await?;
    let (nodes, balancer) = simple_node(&bed);
    bound(&bed, "web", tcp(&balancer, 80)).await?;
    let api = bound(&bed, "api", tcp(&balancer, 443)).await?;
    let _daemon = leader_with(&bed, "a", json!({"networking": {"restrictedRules": false}})).await?;
    wait_rules(&bed, &nodes, &[marked(&balancer, 80, 80), marked(&balancer, 443, 443)]).await?;
    let mark = bed.aws.journal_len();
    edit(&api, tcp(&balancer, 444)).await?;
    wait_rules(&bed, &nodes, &[marked(&balancer, 80, 80), marked(&balancer, 444, 444)]).await?;
    assert_eq!(rule_writes(&bed, mark), [REVOKE, AUTHORIZE]);
    Ok(())
}

#[tokio::test]
async fn leftovers_are_stripped_unless_a_binding_out_of_scope_may_need_them() -> Result<()> {
    let bed = bed().await?;
    let (nodes, balancer) = simple_node(&bed);
    let unused = bed.aws.create_security_group("unused", &[(CLUSTER_TAG, "shared")]);
    bind(&App::unbound(&bed, "elsewhere", "foreign").await?, tcp(&balancer, 80)).await?;
    for group in [&nodes, &unused] {
        bed.aws.add_rule(group, bare(&balancer, 80, 80));
        bed.aws.add_rule(group, bare("10.2.0.0/16", 80, 80));
    }
    let web = bound(&bed, "web", tcp(BLOCK, 80)).await?;
    let _daemon = leader_with(&bed, "a", json!({"scope": {"namespaces": ["shop"]}})).await?;
    wait_rules(&bed, &unused, &[bare(&balancer, 80, 80)]).await?;
    delete(&web).await?;
    assert_eq!(bed.aws.rules(&nodes), [bare(&balancer, 80, 80)].into());
    Ok(())
}

#[tokio::test]
async fn broken_bindings_say_why_keep_their_targets_and_block_nobody() -> Result<()> {
    let bed = bed().await?;
    let (nodes, _) = simple_node(&bed);
    let broken = [
        (bound(&bed, "cidr", tcp("10.0.0.0/99", 80)).await?, "has cidr"),
        (bound(&bed, "peer", tcp("sg-0bad", 80)).await?, "InvalidGroup.NotFound"),
        (bound(&bed, "ports", networking("10.2.0.0/16", json!([]))).await?, "has no ports"),
    ];
    let good = bound(&bed, "good", tcp(BLOCK, 80)).await?;
    let _daemon = bed.daemon("a", no_audit()).await?;
    for (app, cause) in &broken {
        assert!(wait_reason(&bed, app, "NetworkingFailed").await?.contains(cause));
        wait_event(app, "FailedNetworkReconcile").await?;
        app.wait_in_sync().await?;
    }
    wait_rules(&bed, &nodes, &[marked(BLOCK, 80, 80)]).await?;
    delete(&good).await?;
    assert_eq!(bed.aws.rules(&nodes), [].into());
    delete(&broken[1].0).await
}

#[tokio::test]
async fn a_binding_is_held_until_its_rules_are_revoked() -> Result<()> {
    let bed = bed().await?;
    let (nodes, _) = simple_node(&bed);
    let web = bound(&bed, "web", tcp(BLOCK, 80)).await?;
    let first = leader(&bed, "a").await?;
    wait_rules(&bed, &nodes, &[marked(BLOCK, 80, 80)]).await?;
    let denied = bed.aws.inject(refusal(403, "UnauthorizedOperation").action(REVOKE));
    delete_binding(&web).await?;
    until("revoking has been tried again", async || denied.hits() > 1).await?;
    assert_eq!(binding(&web).await["metadata"]["finalizers"], json!([FINALIZER]));

    stop(&first).await?;
    denied.release();
    let _second = bed.daemon("b", no_audit()).await?;
    wait_binding_gone(&web).await?;
    assert_eq!(bed.aws.rules(&nodes), [].into());
    Ok(())
}

#[tokio::test]
async fn deleting_the_crd_of_the_bindings_leaves_their_targets_and_rules() -> Result<()> {
    use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition;

    let bed = bed().await?;
    let (nodes, balancer) = simple_node(&bed);
    let mut apps = fleet(&bed, 10).await?;
    apps.push(bound(&bed, "web", tcp(&balancer, 80)).await?);
    let shared = unbound(&bed, "shared", 2).await?;
    shared.bind_with(json!({"targetGroupARN": shared.arn(), "multiClusterTargetGroup": true})).await?;
    // It would get the group, and put its own pods in, if the older binding merely went first.
    let heir = unbound(&bed, "z-heir", 1).await?;
    let daemon = leader(&bed, "a").await?;
    heir.bind_with(json!({"targetGroupARN": apps[0].arn()})).await?;
    wait_reason(&bed, &heir, "Conflict").await?;
    apps.push(shared);
    wait_rules(&bed, &nodes, &[marked(&balancer, 80, 80)]).await?;

    let mark = bed.aws.journal_len();
    let (definitions, name) =
        (Api::<CustomResourceDefinition>::all(bed.cluster.client()), "targetgroupbindings.elbv2.k8s.aws");
    definitions.delete(name, &Default::default()).await?;
    until("the CRD is gone", async || matches!(definitions.get_opt(name).await, Ok(None))).await?;
    stop(&daemon).await?;
    assert_eq!(bed.aws.journal_since(mark).iter().filter(|call| call.action == Action::DeregisterTargets).count(), 0);
    assert!(apps[1..].iter().all(App::is_in_sync));
    let kept = format!("test,tgsync.dev/kept={}", &apps[10].arn()[apps[10].arn().len() - 8..]);
    assert_eq!(bed.aws.rules(&nodes), [held(marked(&balancer, 80, 80), &kept)].into());
    Ok(())
}

#[tokio::test]
async fn under_tenancy_a_binding_opens_only_its_own_ports_unless_the_policy_allows_more() -> Result<()> {
    let bed = bed().await?;
    let (nodes, _) = simple_node(&bed);
    let world = "0.0.0.0/0";
    let tenant = App::unbound(&bed, "shop", "web").await?;
    let with_health_port = |pod: &mut Value| pod["spec"]["containers"][0]["ports"] = json!([{"containerPort": 9000}]);
    tenant.publish(&tenant.add_pods_with(1, with_health_port).await?).await?;
    bind(&tenant, networking(world, json!([{}]))).await?;
    let rules = json!([
        {"namespaces": ["*"], "groupTags": {}},
        {"namespaces": ["platform"], "groupTags": {"Name": "edge"}, "anyPort": true},
    ]);
    let _daemon =
        leader_with(&bed, "a", json!({"tenancy": {"enabled": true, "rules": rules}, "cache": {"taggingApi": false}}))
            .await?;

    assert!(wait_reason(&bed, &tenant, "NetworkingFailed").await?.contains("opens every port"));
    edit(&tenant, networking(world, json!([{"port": POD_PORT}, {"port": 22}]))).await?;
    until("port 22 is refused", async || record(&bed, &tenant).await.to_string().contains("opens port 22")).await?;
    assert!(tenant.is_in_sync() && bed.aws.rules(&nodes).is_empty());

    edit(&tenant, networking(world, json!([{"port": POD_PORT}, {"port": 9000}]))).await?;
    let platform = App::unbound(&bed, "platform", "edge").await?;
    platform.scale(1).await?;
    bind(&platform, networking(BLOCK, json!([{}]))).await?;
    wait_rules(&bed, &nodes, &[marked(world, POD_PORT, POD_PORT), marked(world, 9000, 9000), marked(BLOCK, 0, 65535)])
        .await
}

#[tokio::test]
async fn under_tenancy_no_range_opens_the_ports_between_those_of_tenants() -> Result<()> {
    let bed = bed().await?;
    let (nodes, balancer) = simple_node(&bed);
    bed.aws.add_rule(&nodes, bare(&balancer, 80, 9000));
    let tenant = App::unbound(&bed, "shop", "web").await?;
    let with_health_port = |pod: &mut Value| pod["spec"]["containers"][0]["ports"] = json!([{"containerPort": 9000}]);
    tenant.publish(&tenant.add_pods_with(1, with_health_port).await?).await?;
    bind(&tenant, networking(&balancer, json!([{"port": POD_PORT}, {"port": 9000}]))).await?;
    bound(&bed, "neighbour", tcp(&balancer, 80)).await?;
    let platform = App::unbound(&bed, "platform", "edge").await?;
    platform.scale(1).await?;
    bind(&platform, networking(&balancer, json!([{"port": 443}, {"port": 445}]))).await?;
    let rules = json!([
        {"namespaces": ["*"], "groupTags": {}},
        {"namespaces": ["platform"], "groupTags": {"Name": "edge"}, "anyPort": true},
    ]);
    let config = json!({"tenancy": {"enabled": true, "rules": rules}, "cache": {"taggingApi": false}});
    let first = leader_with(&bed, "a", config.clone()).await?;
    let wanted =
        [(80, 80), (443, 445), (POD_PORT, POD_PORT), (9000, 9000)].map(|(from, to)| marked(&balancer, from, to));
    wait_rules(&bed, &nodes, &wanted).await?;
    assert_eq!(rule_writes(&bed, 0), [AUTHORIZE, REVOKE]);

    // A new leader leaves the range alone while it does not know that the policy allows it.
    stop(&first).await?;
    let (mark, tags) =
        (bed.aws.journal_len(), bed.aws.inject(Fault::new(Effect::HoldReply).action(Action::DescribeTags)));
    bed.aws.add_rule(&nodes, marked(BLOCK, 22, 22));
    let _second = bed.daemon("b", config).await?;
    until("the tags are being read", async || tags.hits() > 0).await?;
    wait_rules(&bed, &nodes, &wanted).await?;
    assert_eq!(rule_writes(&bed, mark), [REVOKE]);
    Ok(())
}

#[tokio::test]
async fn a_new_leader_keeps_the_earlier_rules_of_a_binding_until_its_edit_works() -> Result<()> {
    let bed = bed().await?;
    let (nodes, balancer) = simple_node(&bed);
    let web = bound(&bed, "web", tcp(&balancer, 80)).await?;
    let mut daemon = leader(&bed, "a").await?;
    wait_observed(&web).await?;
    let _denied = bed.aws.inject(refusal(403, "UnauthorizedOperation").action(AUTHORIZE).caller("denied"));
    for (name, source, cause) in [
        ("refused", "sg-0bad", "InvalidGroup"),
        ("invalid", "10.0.0.0/99", "has cidr"),
        ("denied", BLOCK, "IAM policy"),
    ] {
        stop(&daemon).await?;
        edit(&web, tcp(source, 80)).await?;
        let api = bound(&bed, name, tcp(&balancer, 80)).await?;
        daemon = bed.daemon(name, no_audit()).await?;
        until("the edit fails", async || record(&bed, &web).await.to_string().contains(cause)).await?;
        wait_observed(&api).await?;
        delete(&api).await?;
        assert_eq!(bed.aws.rules(&nodes), [marked(&balancer, 80, 80)].into(), "{name}");
    }
    stop(&daemon).await?;
    let _last = leader(&bed, "b").await?;
    wait_rules(&bed, &nodes, &[marked(BLOCK, 80, 80)]).await?;
    assert_eq!(rule_writes(&bed, 0), [AUTHORIZE, AUTHORIZE, REVOKE]);
    Ok(())
}

#[tokio::test]
async fn a_new_leader_finds_leftovers_in_a_group_that_has_neither_a_target_nor_the_tag() -> Result<()> {
    let bed = bed().await?;
    simple_node(&bed);
    let former = bed.aws.create_security_group("former", &[]);
    let others = [bare(BLOCK, 81, 81), held(marked(BLOCK, 82, 82), "other")];
    let stray_note = note_on(&marked(BLOCK, 83, 83), "clusters=test");
    for rule in others.iter().cloned().chain([marked(BLOCK, 80, 80), stray_note]) {
        bed.aws.add_rule(&former, rule);
    }
    bound(&bed, "web", tcp(BLOCK, 80)).await?;
    let _daemon = leader(&bed, "a").await?;
    wait_rules(&bed, &former, &others).await
}

#[tokio::test]
async fn the_nodes_of_eks_auto_mode_get_rules_though_ec2_hides_them() -> Result<()> {
    let bed = bed().await?;
    let (nodes, balancer) = simple_node(&bed);
    bed.aws.manage_instance(INSTANCE);
    let app = bound(&bed, "web", tcp(&balancer, POD_PORT)).await?;
    let _daemon = leader(&bed, "a").await?;
    wait_observed(&app).await?;
    assert_eq!(bed.aws.rules(&nodes).len(), 1);
    Ok(())
}
