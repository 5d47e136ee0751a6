//! Two clusters that use `spec.networking` on one security group.

use testbed::aws::Rule;

use crate::{rule_support::*, support::*};

const OTHER_TAG: &str = "kubernetes.io/cluster/other";

/// Two clusters on the AWS of the first, whose nodes are all in one security group.
struct Pair {
    test: Testbed,
    other: Testbed,
    other_name: String,
    nodes: String,
    balancer: String,
}

impl Pair {
    async fn start(tags: &[&str]) -> Result<Self> {
        Self::start_with(Settings::default(), tags).await
    }

    async fn start_with(aws: Settings, tags: &[&str]) -> Result<Self> {
        let (test, other) = tokio::try_join!(bed_with(aws), bed())?;
        let tags: Vec<_> = tags.iter().map(|tag| (*tag, "shared")).collect();
        let nodes = test.aws.create_security_group("nodes", &tags);
        interface(&test, Some(0), &["10.0.0.1", POD_PREFIX], &[&nodes]);
        let balancer = test.aws.create_security_group("balancer", &[]);
        Ok(Self { test, other, other_name: "other".into(), nodes, balancer })
    }

    async fn other_leader(&self) -> Result<Daemon> {
        let options = DaemonOptions { env: self.test.aws.env("other"), ..Default::default() };
        let config = json!({"clusterName": self.other_name, "audit": {"enabled": false}});
        let daemon = self.other.daemon_with("other", config, options).await?;
        daemon.wait_settled().await?;
        Ok(daemon)
    }

    async fn bound_in_other(&self, name: &str, networking: Value) -> Result<App> {
        let app = unbound(&self.other, name, 1).await?;
        let arn = self.test.aws.create_group(GroupSpec::ip(format!("other-{name}")));
        app.bind_with(json!({"targetGroupARN": arn, "targetType": "ip", "networking": networking})).await?;
        Ok(app)
    }

    async fn wait_rules(&self, wanted: &[Rule]) -> Result<()> {
        wait_rules(&self.test, &self.nodes, wanted).await
    }
}

#[tokio::test]
async fn each_cluster_revokes_its_own_rules_and_never_the_others() -> Result<()> {
    let pair = Pair::start(&[CLUSTER_TAG, OTHER_TAG]).await?;
    let (bed, balancer) = (&pair.test, &pair.balancer);
    let (low, high) = (bound(bed, "low", tcp(balancer, 80)).await?, bound(bed, "high", tcp(balancer, 90)).await?);
    let first = leader(bed, "a").await?;
    pair.wait_rules(&[marked(balancer, 80, 90)]).await?;
    // The range lets its traffic in, but may narrow at any time.
    let theirs = pair.bound_in_other("middle", tcp(balancer, 85)).await?;
    let _other = pair.other_leader().await?;
    let their_rule = held(marked(balancer, 85, 85), "other");
    pair.wait_rules(&[marked(balancer, 80, 90), their_rule.clone()]).await?;

    stop(&first).await?;
    bed.aws.add_rule(&pair.nodes, marked(BLOCK, 22, 22));
    let _second = leader(bed, "b").await?;
    delete(&low).await?;
    delete(&high).await?;
    assert_eq!(bed.aws.rules(&pair.nodes), [their_rule].into());
    delete(&theirs).await?;
    assert_eq!(bed.aws.rules(&pair.nodes), [].into());
    Ok(())
}

#[tokio::test]
async fn a_rule_that_both_need_outlasts_the_need_of_its_maker() -> Result<()> {
    let pair = Pair::start(&[]).await?;
    let (bed, rule) = (&pair.test, marked(&pair.balancer, 80, 80));
    let ours = bound(bed, "web", tcp(&pair.balancer, 80)).await?;
    let _daemon = leader(bed, "a").await?;
    pair.wait_rules(&[held(rule.clone(), "test")]).await?;
    let theirs = pair.bound_in_other("web", tcp(&pair.balancer, 80)).await?;
    let _other = pair.other_leader().await?;
    pair.wait_rules(&[held(rule.clone(), "other+test")]).await?;

    delete(&ours).await?;
    assert_eq!(bed.aws.rules(&pair.nodes), [held(rule, "other")].into());
    delete(&theirs).await?;
    assert_eq!(bed.aws.rules(&pair.nodes), [].into());
    assert_eq!(rule_writes(bed, 0), [AUTHORIZE, UPDATE, UPDATE, REVOKE]);
    Ok(())
}

#[tokio::test]
async fn a_note_holds_a_rule_whose_description_may_not_be_changed() -> Result<()> {
    let pair = Pair::start(&[CLUSTER_TAG]).await?;
    let (bed, rule) = (&pair.test, marked(&pair.balancer, 80, 80));
    let _denied = deny_descriptions(bed);
    let ours = bound(bed, "web", tcp(&pair.balancer, 80)).await?;
    let first = leader(bed, "a").await?;
    pair.wait_rules(&[held(rule.clone(), "test")]).await?;
    let theirs = pair.bound_in_other("web", tcp(&pair.balancer, 80)).await?;
    let _other = pair.other_leader().await?;
    let both = [rule.clone(), note_on(&rule, "clusters=other")];
    pair.wait_rules(&both).await?;

    delete(&ours).await?;
    assert_eq!(bed.aws.rules(&pair.nodes), both.into());
    delete(&theirs).await?;
    assert_eq!(bed.aws.rules(&pair.nodes), [rule].into());
    // Its maker sees at its next read that it is the last holder.
    stop(&first).await?;
    bound(bed, "api", tcp(BLOCK, 80)).await?;
    let _second = leader(bed, "b").await?;
    pair.wait_rules(&[marked(BLOCK, 80, 80)]).await
}

#[tokio::test]
async fn a_note_holds_a_rule_whose_description_has_no_room_for_both_names() -> Result<()> {
    let pair = Pair { other_name: "o".repeat(100), ..Pair::start(&[]).await? };
    let (bed, name, rule) = (&pair.test, "t".repeat(100), marked(BLOCK, 80, 80));
    let ours = bound(bed, "web", tcp(BLOCK, 80)).await?;
    let _daemon = leader_with(bed, "a", json!({"clusterName": name})).await?;
    pair.wait_rules(&[held(rule.clone(), &name)]).await?;
    let theirs = pair.bound_in_other("web", tcp(BLOCK, 80)).await?;
    let _other = pair.other_leader().await?;
    let note = note_on(&rule, &format!("clusters={}", pair.other_name));
    pair.wait_rules(&[held(rule.clone(), &name), note.clone()]).await?;

    delete(&ours).await?;
    assert_eq!(bed.aws.rules(&pair.nodes), [held(rule, &pair.other_name), note].into());
    delete(&theirs).await?;
    assert_eq!(bed.aws.rules(&pair.nodes), [].into());
    Ok(())
}

#[tokio::test]
async fn a_rule_that_is_revoked_just_as_another_cluster_takes_hold_of_it_comes_back() -> Result<()> {
    let pair = Pair::start(&[]).await?;
    let (bed, rule) = (&pair.test, marked(BLOCK, 80, 80));
    let ours = bound(bed, "web", tcp(BLOCK, 80)).await?;
    let (_daemon, _other) = (leader(bed, "a").await?, pair.other_leader().await?);
    pair.wait_rules(&[held(rule.clone(), "test")]).await?;
    let late = bed.aws.inject(Fault::new(Effect::HoldRequest).action(REVOKE));
    delete_binding(&ours).await?;
    until("the rule is being revoked", async || late.hits() > 0).await?;
    pair.bound_in_other("web", tcp(BLOCK, 80)).await?;
    pair.wait_rules(&[held(rule.clone(), "other+test")]).await?;
    late.release();
    pair.wait_rules(&[held(rule, "other")]).await?;
    assert_eq!(rule_writes(bed, 0), [AUTHORIZE, REVOKE, UPDATE, AUTHORIZE]);
    Ok(())
}

#[tokio::test]
async fn a_bare_rule_in_one_clusters_group_stays_while_another_needs_it() -> Result<()> {
    let pair = Pair::start(&[CLUSTER_TAG]).await?;
    let (bed, rule) = (&pair.test, bare(BLOCK, 80, 80));
    bed.aws.add_rule(&pair.nodes, rule.clone());
    let ours = bound(bed, "web", tcp(BLOCK, 80)).await?;
    let theirs = pair.bound_in_other("web", tcp(BLOCK, 80)).await?;
    let (_daemon, _other) = (leader(bed, "a").await?, pair.other_leader().await?);
    let shared = held(rule.clone(), "(unnamed)+other");
    pair.wait_rules(std::slice::from_ref(&shared)).await?;
    delete(&ours).await?;
    assert_eq!(bed.aws.rules(&pair.nodes), [shared].into());
    // The other cluster cannot know that its maker is done with it.
    delete(&theirs).await?;
    assert_eq!(bed.aws.rules(&pair.nodes), [rule].into());
    Ok(())
}

#[tokio::test]
async fn bare_rules_are_never_rewritten_and_go_only_from_a_group_that_is_this_clusters_alone() -> Result<()> {
    let bed = bed().await?;
    let _denied = deny_descriptions(&bed);
    let group = |name, tags: &[&str]| {
        let id = bed.aws.create_security_group(name, &tags.iter().map(|tag| (*tag, "owned")).collect::<Vec<_>>());
        bed.aws.add_rule(&id, bare(BLOCK, 80, 80));
        id
    };
    let (alone, unused) = (group("alone", &[CLUSTER_TAG]), group("unused", &[CLUSTER_TAG]));
    let (both, untagged) = (group("both", &[CLUSTER_TAG, OTHER_TAG]), group("untagged", &[]));
    let visited = group("visited", &[CLUSTER_TAG]);
    bed.aws.add_rule(&visited, held(marked(BLOCK, 90, 90), "other"));
    let app = unbound(&bed, "web", 4).await?;
    for (device, (pod, group)) in (0..).zip(app.pods().iter().zip([&alone, &both, &untagged, &visited])) {
        interface(&bed, Some(device), &[&pod.ip], &[group]);
    }
    bind(&app, tcp(BLOCK, 80)).await?;

    let daemon = leader(&bed, "a").await?;
    wait_rules(&bed, &unused, &[]).await?;
    assert_eq!(rule_writes(&bed, 0), [REVOKE]);
    delete(&app).await?;
    assert_eq!([alone, both, untagged, visited].map(|it| bed.aws.rules(&it).len()), [0, 1, 1, 2]);
    assert!(bed.aws.journal().iter().all(|call| call.action != UPDATE));
    until("the log names what stays", async || daemon.log().contains("names no cluster")).await
}

#[tokio::test]
async fn a_range_stays_for_a_cluster_that_finds_no_room_for_a_rule_of_its_own() -> Result<()> {
    let pair = Pair::start_with(Settings { rules_per_security_group: 1, ..Settings::default() }, &[]).await?;
    let (bed, balancer, range) = (&pair.test, &pair.balancer, marked(&pair.balancer, 80, 90));
    let ours = bound(bed, "web", networking(balancer, json!([{"port": 80}, {"port": 90}]))).await?;
    let _daemon = leader(bed, "a").await?;
    pair.wait_rules(std::slice::from_ref(&range)).await?;
    let theirs = pair.bound_in_other("middle", tcp(balancer, 85)).await?;
    let _other = pair.other_leader().await?;
    pair.wait_rules(&[held(range.clone(), "other+test")]).await?;

    delete(&ours).await?;
    assert_eq!(bed.aws.rules(&pair.nodes), [held(range, "other")].into());
    delete(&theirs).await?;
    assert_eq!(bed.aws.rules(&pair.nodes), [].into());
    Ok(())
}
