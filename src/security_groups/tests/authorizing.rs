//! Authorizing, and what gets in its way.

use super::*;

#[tokio::test]
async fn needs_merge_and_a_range_is_replaced_before_it_goes() -> Result<()> {
    let mut rig = Rig::start().await?;
    let balancer = rig.balancer.clone();
    rig.bind("web", need(&balancer, 80)).await?;
    let mark = rig.aws.journal_len();
    rig.bind("api", need(&balancer, 90)).await?;
    rig.wait_rules(&rig.nodes, &[marked(&balancer, 80, 90)]).await?;
    rig.delete("web").await?;
    assert_eq!(rig.aws.rules(&rig.nodes), [marked(&balancer, 90, 90)].into());
    assert_eq!(rig.calls(mark, &[AUTHORIZE, REVOKE]), [AUTHORIZE, REVOKE, AUTHORIZE, REVOKE]);
    rig.delete("api").await?;
    assert_eq!(rig.aws.rules(&rig.nodes), [].into());
    Ok(())
}

#[tokio::test]
async fn a_broken_binding_keeps_its_old_rules_and_blocks_nobody() -> Result<()> {
    let mut rig = Rig::start().await?;
    let balancer = rig.balancer.clone();
    rig.bind("a", need(&balancer, 80)).await?;
    rig.bind("b", need("10.2.0.0/16", 80)).await?;
    fails_with(rig.bind("a", need("sg-0bad", 80)).await, "InvalidGroup.NotFound")?;
    fails_with(rig.bind("b", need("10.2.0.0/61", 80)).await, "has cidr")?;
    rig.bind("good", need(BLOCK, 80)).await?;
    rig.delete("good").await?;
    assert_eq!(rig.aws.rules(&rig.nodes), [marked(&balancer, 80, 80), marked("10.2.0.0/16", 80, 80)].into());
    rig.bind("a", need(BLOCK, 80)).await?;
    rig.delete("b").await?;
    rig.wait_rules(&rig.nodes, &[marked(BLOCK, 80, 80)]).await
}

#[tokio::test]
async fn a_full_group_revokes_first_but_never_a_rule_in_use() -> Result<()> {
    let mut rig = Rig::start().await?;
    let balancer = rig.balancer.clone();
    rig.aws.configure(|settings| settings.rules_per_security_group = 2);
    rig.bind("web", need(&balancer, 80)).await?;
    rig.bind("dns", need(BLOCK, 53)).await?;
    rig.bind("dns", need(BLOCK, 54)).await?;
    fails_with(rig.bind("api", need(&balancer, 90)).await, "raise the quota")?;
    assert_eq!(rig.aws.rules(&rig.nodes), [marked(&balancer, 80, 80), marked(BLOCK, 54, 54)].into());
    rig.delete("dns").await?;
    rig.wait_rules(&rig.nodes, &[marked(&balancer, 80, 90)]).await
}

#[tokio::test]
async fn duplicates_and_throttling_pass_unnoticed_and_a_denial_is_reported() -> Result<()> {
    let mut rig = Rig::start().await?;
    rig.bind("a", need(BLOCK, 80)).await?;
    rig.aws.add_rule(&rig.nodes, unmarked(BLOCK, 81, 81));
    rig.bind("b", need(BLOCK, 81)).await?;
    let throttle = Effect::Error { status: 503, code: "RequestLimitExceeded".into() };
    rig.aws.inject(Fault::new(throttle).action(AUTHORIZE).times(2));
    rig.bind("c", need(BLOCK, 82)).await?;

    let denied = rig.refuse(AUTHORIZE, 403, "UnauthorizedOperation");
    fails_with(rig.bind("d", need(BLOCK, 83)).await, "IAM policy")?;
    denied.release();
    rig.answer().await?;
    assert_eq!(rig.aws.rules(&rig.nodes).len(), 4);
    Ok(())
}

#[tokio::test]
async fn a_reread_repairs_drift() -> Result<()> {
    let mut rig = Rig::start_with(Duration::from_millis(500), |_| {}).await?;
    rig.bind("web", need(BLOCK, 80)).await?;
    let rules = vec![marked(BLOCK, 80, 80)];
    let revoke = testbed::aws::Request::RevokeSecurityGroupIngress { group: rig.nodes.clone(), rules };
    rig.aws.add_rule(&rig.nodes, marked(BLOCK, 22, 22));
    rig.aws.call("operator", revoke).await.unwrap();
    rig.wait_rules(&rig.nodes, &[marked(BLOCK, 80, 80)]).await
}

#[tokio::test]
async fn only_a_leader_with_a_networking_binding_calls_ec2() -> Result<()> {
    let mut rig = Rig::start().await?;
    let quiet = Duration::from_millis(300);
    tokio::time::sleep(quiet).await;
    rig.leadership.send_replace(None);
    rig.store("web", &need(BLOCK, 80)).await?;
    rig.send("web", RuleRequest::Rules(need(BLOCK, 80)));
    tokio::time::sleep(quiet).await;
    assert_eq!(rig.aws.journal_len(), 0);

    let held = rig.aws.inject(Fault::new(Effect::HoldReply).action(Action::DescribeSecurityGroups));
    let fence = rig.lead(2);
    until("the group is being read", async || held.hits() > 0).await?;
    fence.shut();
    held.release();
    tokio::time::sleep(quiet).await;
    assert_eq!(rig.calls(0, &[AUTHORIZE]), []);

    rig.lead(3);
    rig.answer().await?;
    drop(rig.updates);
    Ok(tokio::time::timeout(TIMEOUT, rig.task).await??)
}

#[tokio::test]
async fn a_write_that_hangs_holds_up_only_its_own_group() -> Result<()> {
    let mut rig = Rig::start().await?;
    let other = rig.aws.create_security_group("other", &[(CLUSTER_TAG, "owned")]);
    rig.interface(Some(("i-2", 0)), &["10.0.0.2"], &[&other]);
    let hang = rig.aws.inject(Fault::new(Effect::HoldRequest).action(AUTHORIZE).group(&rig.nodes));
    fails_with(rig.bind("stuck", need(BLOCK, 80)).await, "not yet answered")?;

    rig.bind("web", RequiredAccess { hosts: [Host::Instance("i-2".into())].into(), ..need(BLOCK, 80) }).await?;
    assert_eq!((rig.aws.rules(&other), hang.hits()), ([marked(BLOCK, 80, 80)].into(), 1));
    hang.release();
    rig.wait_rules(&rig.nodes, &[marked(BLOCK, 80, 80)]).await
}
