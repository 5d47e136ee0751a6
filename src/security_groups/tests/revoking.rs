//! What may be revoked, and what must stay.

use std::sync::atomic::{AtomicU16, Ordering::Relaxed};

use super::*;

#[tokio::test]
async fn a_rule_without_the_marker_stays_even_if_it_lost_it_just_now() -> Result<()> {
    let mut rig = Rig::start().await?;
    rig.aws.add_rule(&rig.nodes, unmarked(BLOCK, 80, 80));
    rig.bind("a", need(BLOCK, 80)).await?;
    rig.bind("b", need(BLOCK, 90)).await?;
    rig.aws.add_rule(&rig.nodes, unmarked(BLOCK, 90, 90));
    rig.delete("b").await?;
    rig.delete("a").await?;
    assert_eq!(rig.calls(0, &[AUTHORIZE, REVOKE]), [AUTHORIZE]);
    Ok(())
}

#[tokio::test]
async fn rules_stay_for_bindings_that_are_out_of_scope_or_unknown() -> Result<()> {
    let mut rig = Rig::start().await?;
    let [foreign, unknown, forgotten] = ["10.2.0.0/16", "10.3.0.0/16", "10.4.0.0/16"];
    for (name, source) in [("foreign", foreign), ("unknown", unknown)] {
        rig.store(name, &need(source, 80)).await?;
        rig.aws.add_rule(&rig.nodes, marked(source, 1, 1));
    }
    rig.send("unknown", RuleRequest::Unknown);
    rig.bind("forgotten", need(forgotten, 1)).await?;
    rig.updates.send(Update::Forget(ObjectKey::new("shop", "forgotten")))?;
    rig.bind("web", need(BLOCK, 80)).await?;
    rig.delete("web").await?;
    assert_eq!(rig.aws.rules(&rig.nodes), [foreign, unknown, forgotten].map(|it| marked(it, 1, 1)).into());

    rig.bind("unknown", need(unknown, 80)).await?;
    rig.wait_rules(&rig.nodes, &[marked(foreign, 1, 1), marked(unknown, 80, 80), marked(forgotten, 1, 1)]).await
}

#[tokio::test]
async fn a_need_that_arrives_during_the_last_read_saves_its_rule() -> Result<()> {
    let mut rig = Rig::start().await?;
    rig.bind("old", need(BLOCK, 80)).await?;
    rig.bind("other", need("10.2.0.0/16", 80)).await?;
    let held = rig.aws.inject(Fault::new(Effect::HoldReply).action(Action::DescribeSecurityGroups));
    rig.bindings().delete("old", &Default::default()).await?;
    rig.send("old", RuleRequest::Withdrawn);
    until("the group is being read", async || held.hits() > 0).await?;
    rig.store("new", &need(BLOCK, 80)).await?;
    rig.send("new", RuleRequest::Rules(need(BLOCK, 80)));
    held.release();
    rig.answer().await?;
    assert_eq!(rig.calls(0, &[AUTHORIZE, REVOKE]), [AUTHORIZE, AUTHORIZE]);
    Ok(())
}

#[tokio::test]
async fn a_new_leader_changes_nothing_before_it_knows_all_and_then_sweeps() -> Result<()> {
    let mut rig = Rig::start().await?;
    let balancer = rig.balancer.clone();
    let left = rig.aws.create_security_group("left", &[(CLUSTER_TAG, "shared")]);
    let strange = rig.aws.create_security_group("strange", &[("kubernetes.io/cluster/other", "owned")]);
    for group in [&rig.nodes, &left, &strange] {
        rig.aws.add_rule(group, bare(&balancer, 80, 90));
    }
    rig.updates.send(Update::Complete(false))?;
    rig.bind("web", need(&balancer, 80)).await?;
    rig.bind("api", need(&balancer, 90)).await?;
    assert_eq!(rig.calls(0, &[AUTHORIZE, REVOKE]), []);
    rig.updates.send(Update::Complete(true))?;
    rig.wait_rules(&left, &[]).await?;
    assert_eq!(rig.calls(0, &[AUTHORIZE, REVOKE]), [REVOKE]);
    Ok(())
}

#[tokio::test]
async fn a_deletion_that_an_earlier_leader_left_is_finished() -> Result<()> {
    let mut rig = Rig::start().await?;
    let spec = json!({"providerID": "aws:///us-east-1a/i-1"});
    let node = json!({"apiVersion": "v1", "kind": "Node", "metadata": {"name": "node"}, "spec": spec});
    rig.cluster.apply_yaml(&node.to_string()).await?;
    rig.store("web", &need(BLOCK, 80)).await?;
    rig.aws.add_rule(&rig.nodes, bare(BLOCK, 80, 80));
    let denied = rig.refuse(REVOKE, 403, "UnauthorizedOperation");
    fails_with(rig.delete("web").await, "IAM policy")?;
    denied.release();
    let absent = Effect::Error { status: 400, code: "InvalidPermission.NotFound".into() };
    rig.aws.inject(Fault::new(absent).action(REVOKE).times(1));
    rig.answer().await?;
    assert_eq!(rig.aws.rules(&rig.nodes), [].into());
    Ok(())
}

#[tokio::test]
async fn nothing_is_revoked_without_a_list_and_only_a_forbidden_one_ends_a_withdrawal() -> Result<()> {
    static CODE: AtomicU16 = AtomicU16::new(500);
    let refuse = async || {
        let code = CODE.load(Relaxed);
        let status = json!({"kind": "Status", "status": "Failure", "code": code, "message": "no", "reason": "No"});
        (http::StatusCode::from_u16(code).unwrap(), axum::Json(status))
    };
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await?;
    let config = kube::Config::new(format!("http://{}", listener.local_addr()?).parse()?);
    tokio::spawn(axum::serve(listener, axum::Router::new().fallback(refuse)).into_future());
    let mut rig = Rig::start_with(REREAD, |task| task.kube.client = config.try_into().unwrap()).await?;

    rig.bind("web", need(BLOCK, 80)).await?;
    fails_with(rig.delete("web").await, "cannot be listed")?;
    CODE.store(403, Relaxed);
    rig.answer().await?;
    assert_eq!(rig.aws.rules(&rig.nodes), [marked(BLOCK, 80, 80)].into());
    Ok(())
}
