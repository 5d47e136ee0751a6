//! The security-group rules of targets that a binding leaves behind.

use k8s_openapi::{
    api::core::v1::Node, apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition,
};
use kube::Api;
use testbed::aws::Rule;

use crate::{rule_support::*, support::*};

const BINDING_CRD: &str = "targetgroupbindings.elbv2.k8s.aws";

fn short_id(app: &App) -> &str {
    &app.arn()[app.arn().len() - 8..]
}

/// `rule`, as it is while the targets of these applications hold it.
fn kept(rule: &Rule, apps: &[&App]) -> Rule {
    let ids: Vec<_> = apps.iter().map(|app| short_id(app)).collect();
    held(rule.clone(), &format!("test,tgsync.dev/kept={}", ids.join("+")))
}

async fn keep_targets(app: &App) -> Result<()> {
    patch(&app.bindings(), app.name(), json!({"metadata": {"annotations": {"tgsync.dev/keep-targets": "true"}}})).await
}

/// Makes and deletes another binding, which ends only once the leader has revoked all that it would.
async fn clean_up(bed: &Testbed, nodes: &str, name: &str) -> Result<()> {
    let app = bound(bed, name, tcp("10.9.0.0/16", 9)).await?;
    until("the passing rule is made", async || bed.aws.rules(nodes).contains(&marked("10.9.0.0/16", 9, 9))).await?;
    wait_observed(&app).await?;
    delete(&app).await
}

/// Returns the CRD, ready to be created again.
async fn delete_crd(bed: &Testbed) -> Result<String> {
    let definitions = Api::<CustomResourceDefinition>::all(bed.cluster.client());
    let mut crd = definitions.get(BINDING_CRD).await?;
    definitions.delete(BINDING_CRD, &Default::default()).await?;
    until("the CRD is gone", async || matches!(definitions.get_opt(BINDING_CRD).await, Ok(None))).await?;
    crd.metadata = kube::api::ObjectMeta { name: crd.metadata.name, ..Default::default() };
    crd.status = None;
    Ok(serde_json::to_string(&crd)?)
}

#[tokio::test]
async fn a_rule_stays_through_a_restart_until_the_kept_targets_are_gone() -> Result<()> {
    let bed = bed().await?;
    let (nodes, balancer) = simple_node(&bed);
    let (web, api) = (bound(&bed, "web", tcp(&balancer, 80)).await?, bound(&bed, "api", tcp(&balancer, 80)).await?);
    let gone = bound(&bed, "gone", tcp(BLOCK, 80)).await?;
    keep_targets(&web).await?;
    keep_targets(&gone).await?;
    let first = leader(&bed, "a").await?;
    wait_observed(&web).await?;
    assert!(!record(&bed, &web).await.to_string().contains("NoEffect"));
    delete(&web).await?;
    delete(&gone).await?;
    let rules = [kept(&marked(&balancer, 80, 80), &[&web]), kept(&marked(BLOCK, 80, 80), &[&gone])];
    assert_eq!(bed.aws.rules(&nodes), rules.clone().into());

    stop(&first).await?;
    let second = leader(&bed, "b").await?;
    delete(&api).await?;
    clean_up(&bed, &nodes, "passing").await?;
    assert_eq!(bed.aws.rules(&nodes), rules.into());
    assert!(web.is_in_sync());

    stop(&second).await?;
    bed.aws.set_members(web.arn(), []);
    bed.aws.delete_group(gone.arn());
    bound(&bed, "next", tcp(BLOCK, 90)).await?;
    let _third = leader(&bed, "c").await?;
    wait_rules(&bed, &nodes, &[marked(BLOCK, 90, 90)]).await
}

#[tokio::test]
async fn a_leader_that_never_knew_the_binding_keeps_its_rules_and_no_others() -> Result<()> {
    let bed = bed().await?;
    let nodes = bed.aws.create_security_group("untagged", &[]);
    interface(&bed, Some(0), &["10.0.0.1", POD_PREFIX], &[&nodes]);
    let (web, api) = (bound(&bed, "web", tcp(BLOCK, 80)).await?, bound(&bed, "api", tcp(BLOCK, 90)).await?);
    keep_targets(&web).await?;
    let first = leader(&bed, "a").await?;
    tokio::try_join!(wait_observed(&web), wait_observed(&api))?;
    stop(&first).await?;
    tokio::try_join!(delete_binding(&web), delete_binding(&api))?;

    let _second = bed.daemon("b", no_audit()).await?;
    tokio::try_join!(wait_binding_gone(&web), wait_binding_gone(&api))?;
    wait_rules(&bed, &nodes, &[kept(&marked(BLOCK, 80, 80), &[&web])]).await
}

#[tokio::test]
async fn a_binding_whose_spec_has_turned_invalid_keeps_its_rules_too() -> Result<()> {
    let bed = bed().await?;
    let (nodes, _) = simple_node(&bed);
    let web = bound(&bed, "web", tcp(BLOCK, 80)).await?;
    keep_targets(&web).await?;
    let first = leader(&bed, "a").await?;
    wait_observed(&web).await?;
    stop(&first).await?;
    let spec = json!({"serviceRef": {"name": "Not a name"}, "networking": tcp("10.2.0.0/16", 80)});
    patch(&web.bindings(), "web", json!({"spec": spec})).await?;
    delete_binding(&web).await?;

    let _second = bed.daemon("b", no_audit()).await?;
    wait_binding_gone(&web).await?;
    assert_eq!(bed.aws.rules(&nodes), [kept(&marked(BLOCK, 80, 80), &[&web])].into());
    Ok(())
}

#[tokio::test]
async fn a_new_binding_frees_the_rule_only_once_the_group_has_no_other_targets() -> Result<()> {
    let bed = bed().await?;
    let (nodes, _) = simple_node(&bed);
    let old = unbound(&bed, "old", 1).await?;
    let spec =
        |port| json!({"targetGroupARN": old.arn(), "multiClusterTargetGroup": true, "networking": tcp(BLOCK, port)});
    old.bind_with(spec(80)).await?;
    keep_targets(&old).await?;
    let _daemon = leader(&bed, "a").await?;
    wait_observed(&old).await?;
    delete(&old).await?;

    // In a shared group, the new binding leaves the kept targets alone.
    let new = unbound(&bed, "new", 1).await?;
    new.bind_with(spec(90)).await?;
    wait_observed(&new).await?;
    let mark = bed.aws.journal_len();
    until("the targets are looked at twice", async || calls_on(&bed, &old, mark).len() >= 2).await?;
    assert_eq!(bed.aws.rules(&nodes), [kept(&marked(BLOCK, 80, 80), &[&old]), marked(BLOCK, 90, 90)].into());
    bed.aws.set_members(old.arn(), new.wanted());
    wait_rules(&bed, &nodes, &[marked(BLOCK, 90, 90)]).await
}

#[tokio::test]
async fn a_move_keeps_the_rules_of_the_targets_in_the_old_group() -> Result<()> {
    let bed = bed().await?;
    let (nodes, _) = simple_node(&bed);
    let web = unbound(&bed, "web", 1).await?;
    web.bind_with(json!({"targetGroupName": "web", "networking": tcp(BLOCK, 80)})).await?;
    keep_targets(&web).await?;
    let _daemon = leader(&bed, "a").await?;
    wait_observed(&web).await?;
    patch(&web.bindings(), "web", json!({"spec": {"targetGroupName": "next", "networking": tcp(BLOCK, 90)}})).await?;
    let rules = [marked(BLOCK, 80, 80), marked(BLOCK, 90, 90)];
    wait_rules(&bed, &nodes, &rules).await?;
    clean_up(&bed, &nodes, "before").await?;
    assert_eq!(bed.aws.rules(&nodes), rules.clone().into(), "the next group does not exist yet");

    let next = bed.aws.create_group(GroupSpec::ip("next"));
    wait_members(&bed, &next, web.wanted()).await?;
    wait_observed(&web).await?;
    clean_up(&bed, &nodes, "after").await?;
    assert_eq!(bed.aws.rules(&nodes), rules.map(|rule| kept(&rule, &[&web])).into());
    Ok(())
}

#[tokio::test]
async fn a_move_that_cannot_be_made_yet_keeps_the_earlier_rules_across_a_restart() -> Result<()> {
    let bed = bed().await?;
    let (nodes, _) = simple_node(&bed);
    let web = unbound(&bed, "web", 1).await?;
    web.bind_with(json!({"targetGroupName": "web", "networking": tcp(BLOCK, 80)})).await?;
    let first = leader(&bed, "a").await?;
    wait_observed(&web).await?;
    stop(&first).await?;
    patch(&web.bindings(), "web", json!({"spec": {"targetGroupName": "next", "networking": tcp(BLOCK, 90)}})).await?;
    let _second = bed.daemon("b", no_audit()).await?;
    let both = [marked(BLOCK, 80, 80), marked(BLOCK, 90, 90)];
    wait_rules(&bed, &nodes, &both).await?;
    clean_up(&bed, &nodes, "passing").await?;
    assert_eq!(bed.aws.rules(&nodes), both.into());
    bed.aws.create_group(GroupSpec::ip("next"));
    wait_rules(&bed, &nodes, &[marked(BLOCK, 90, 90)]).await
}

#[tokio::test]
async fn a_note_keeps_a_bare_rule_whose_description_may_not_be_changed() -> Result<()> {
    let bed = bed().await?;
    let (nodes, balancer) = simple_node(&bed);
    let _denied = deny_descriptions(&bed);
    let rule = bare(&balancer, 80, 80);
    bed.aws.add_rule(&nodes, rule.clone());
    let web = bound(&bed, "web", tcp(&balancer, 80)).await?;
    keep_targets(&web).await?;
    let first = leader(&bed, "a").await?;
    wait_observed(&web).await?;
    delete(&web).await?;

    stop(&first).await?;
    let _second = leader(&bed, "b").await?;
    clean_up(&bed, &nodes, "passing").await?;
    assert_eq!(bed.aws.rules(&nodes), [note_on(&rule, &format!("kept={}", short_id(&web))), rule.clone()].into());
    bind(&web, tcp(&balancer, 80)).await?;
    wait_rules(&bed, &nodes, &[rule]).await?;
    delete(&web).await?;
    wait_rules(&bed, &nodes, &[]).await
}

#[tokio::test]
async fn a_deletion_finishes_even_if_there_is_no_room_for_the_note() -> Result<()> {
    let bed = bed_with(Settings { rules_per_security_group: 2, ..Settings::default() }).await?;
    let (nodes, _) = simple_node(&bed);
    let _denied = deny_descriptions(&bed);
    let (web, api) = (bound(&bed, "web", tcp(BLOCK, 80)).await?, bound(&bed, "api", tcp(BLOCK, 90)).await?);
    keep_targets(&web).await?;
    let _daemon = leader(&bed, "a").await?;
    tokio::try_join!(wait_observed(&web), wait_observed(&api))?;
    delete(&web).await?;
    delete(&api).await?;
    let rule = marked(BLOCK, 80, 80);
    wait_rules(&bed, &nodes, &[note_on(&rule, &format!("kept={}", short_id(&web))), rule]).await
}

#[tokio::test]
async fn rules_outlast_a_crd_that_comes_back_empty_and_is_filled_one_by_one() -> Result<()> {
    let bed = bed().await?;
    let (nodes, balancer) = simple_node(&bed);
    let specs = [tcp(&balancer, 80), tcp(&balancer, 90), tcp(BLOCK, 80)];
    let mut apps = Vec::new();
    for (name, spec) in ["low", "high", "direct"].into_iter().zip(&specs) {
        apps.push(bound(&bed, name, spec.clone()).await?);
    }
    let first = leader(&bed, "a").await?;
    futures::future::try_join_all(apps.iter().map(wait_observed)).await?;
    let crd = delete_crd(&bed).await?;
    stop(&first).await?;
    bed.cluster.apply_yaml(&crd).await?;
    let _second = leader(&bed, "b").await?;
    clean_up(&bed, &nodes, "passing").await?;
    let (range, direct) = (marked(&balancer, 80, 90), marked(BLOCK, 80, 80));
    let (low, high, third) = (&apps[0], &apps[1], &apps[2]);
    assert_eq!(bed.aws.rules(&nodes), [kept(&range, &[low, high]), kept(&direct, &[third])].into());

    let mark = bed.aws.journal_len();
    let steps =
        [[kept(&range, &[high]), kept(&direct, &[third])], [range.clone(), kept(&direct, &[third])], [range, direct]];
    for ((app, spec), rules) in apps.iter().zip(specs).zip(steps) {
        bind(app, spec).await?;
        wait_rules(&bed, &nodes, &rules).await?;
    }
    assert_eq!(rule_writes(&bed, mark), [UPDATE; 3]);
    Ok(())
}

#[tokio::test]
async fn a_rule_with_more_target_groups_than_it_can_name_stays_for_good() -> Result<()> {
    let bed = bed().await?;
    let (nodes, balancer) = simple_node(&bed);
    let mut apps = Vec::new();
    for n in 0..21 {
        apps.push(bound(&bed, &format!("app-{n}"), tcp(&balancer, 80)).await?);
    }
    let _daemon = leader(&bed, "a").await?;
    futures::future::try_join_all(apps.iter().map(wait_observed)).await?;
    let crd = delete_crd(&bed).await?;
    bed.cluster.apply_yaml(&crd).await?;
    clean_up(&bed, &nodes, "passing").await?;
    assert_eq!(bed.aws.rules(&nodes), [held(marked(&balancer, 80, 80), "test,tgsync.dev/kept=*")].into());
    Ok(())
}

#[tokio::test]
async fn a_deletion_in_a_move_keeps_the_rule_for_the_targets_of_both_groups() -> Result<()> {
    let bed = bed_with_manual_health().await?;
    let (nodes, _) = simple_node(&bed);
    let (web, next) = (bound(&bed, "web", tcp(BLOCK, 80)).await?, unbound(&bed, "next", 0).await?);
    keep_targets(&web).await?;
    let _daemon = leader(&bed, "a").await?;
    wait_observed(&web).await?;
    set_health(&bed, web.arn(), web.wanted(), Health::Healthy);
    edit_spec(&web, json!({"targetGroupARN": next.arn()})).await?;
    wait_members(&bed, next.arn(), web.wanted()).await?;
    delete(&web).await?;
    assert_eq!(bed.aws.rules(&nodes), [kept(&marked(BLOCK, 80, 80), &[&web, &next])].into());
    Ok(())
}

#[tokio::test]
async fn a_new_leader_finds_the_rules_to_keep_though_no_node_is_an_instance() -> Result<()> {
    let bed = bed().await?;
    let web = unbound(&bed, "web", 1).await?;
    let group = bed.aws.create_security_group("fargate", &[]);
    interface(&bed, None, &[&web.pods()[0].ip], &[&group]);
    Api::<Node>::all(bed.cluster.client()).delete_collection(&Default::default(), &Default::default()).await?;
    let fargate = json!({"providerID": "aws:///us-east-1a/0a1b/fargate-ip"});
    let node = json!({"metadata": {"name": testbed::workload::NODE}, "spec": fargate});
    Api::<Node>::all(bed.cluster.client()).create(&Default::default(), &serde_json::from_value(node)?).await?;
    bind(&web, tcp(BLOCK, 80)).await?;
    keep_targets(&web).await?;
    let first = leader(&bed, "a").await?;
    wait_observed(&web).await?;
    stop(&first).await?;

    // The edit hides from the next leader that there are rules at all.
    edit(&web, Value::Null).await?;
    delete_binding(&web).await?;
    let _second = bed.daemon("b", no_audit()).await?;
    wait_binding_gone(&web).await?;
    assert_eq!(bed.aws.rules(&group), [kept(&marked(BLOCK, 80, 80), &[&web])].into());
    Ok(())
}
