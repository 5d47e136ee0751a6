//! Shorthands that the tests of security-group rules share.

use std::collections::BTreeSet;

use testbed::aws::{FaultHandle, InterfaceSpec, Rule};

use crate::support::*;

const MARKER: &str = "elbv2.k8s.aws/targetGroupBinding=shared";
pub const CLUSTER_TAG: &str = "kubernetes.io/cluster/test";
pub const INSTANCE: &str = "i-0123456789abcdef0";
/// Holds the address of every pod.
pub const POD_PREFIX: &str = "10.64.0.0/16";
pub const BLOCK: &str = "10.1.0.0/16";
pub const AUTHORIZE: Action = Action::AuthorizeSecurityGroupIngress;
pub const REVOKE: Action = Action::RevokeSecurityGroupIngress;
pub const UPDATE: Action = Action::UpdateSecurityGroupRuleDescriptionsIngress;

/// An interface of the node at `device`, or of no instance. Those of `held` that have a slash are prefixes.
pub fn interface(bed: &Testbed, device: Option<u32>, held: &[&str], groups: &[&str]) -> String {
    let (prefixes, addresses) = held.iter().map(ToString::to_string).partition(|it| it.contains('/'));
    let instance = device.map(|device| (INSTANCE.into(), device));
    let security_groups = groups.iter().map(ToString::to_string).collect();
    bed.aws.create_interface(InterfaceSpec { instance, addresses, prefixes, security_groups })
}

/// Gives the node one interface for all pods, and returns its group and a group for the load balancer.
pub fn simple_node(bed: &Testbed) -> (String, String) {
    let nodes = bed.aws.create_security_group("nodes", &[(CLUSTER_TAG, "owned")]);
    interface(bed, Some(0), &["10.0.0.1", POD_PREFIX], &[&nodes]);
    (nodes, bed.aws.create_security_group("balancer", &[]))
}

pub fn networking(source: &str, ports: Value) -> Value {
    let peer = match source.starts_with("sg-") {
        true => json!({"securityGroup": {"groupID": source}}),
        false => json!({"ipBlock": {"cidr": source}}),
    };
    json!({"ingress": [{"from": [peer], "ports": ports}]})
}

pub fn tcp(source: &str, port: u16) -> Value {
    networking(source, json!([{"port": port}]))
}

pub async fn bind(app: &App, networking: Value) -> Result<()> {
    app.bind_with(json!({"targetGroupARN": app.arn(), "targetType": "ip", "networking": networking})).await
}

pub async fn bound(bed: &Testbed, name: &str, networking: Value) -> Result<App> {
    let app = unbound(bed, name, 1).await?;
    bind(&app, networking).await?;
    Ok(app)
}

pub async fn edit(app: &App, networking: Value) -> Result<()> {
    patch(&app.bindings(), app.name(), json!({"spec": {"networking": networking}})).await
}

pub async fn delete(app: &App) -> Result<()> {
    delete_binding(app).await?;
    wait_binding_gone(app).await
}

/// Waits until the binding's present spec has its targets and its rules.
pub async fn wait_observed(app: &App) -> Result<()> {
    until("the binding's generation is observed", async || {
        let binding = binding(app).await;
        binding["status"]["observedGeneration"] == binding["metadata"]["generation"]
    })
    .await
}

/// A rule as LBC makes it.
pub fn bare(source: &str, from: u16, to: u16) -> Rule {
    Rule { protocol: "tcp".into(), from, to, source: source.into(), description: Some(MARKER.into()) }
}

/// A rule as the testbed's cluster makes it.
pub fn marked(source: &str, from: u16, to: u16) -> Rule {
    held(bare(source, from, to), "test")
}

pub fn held(rule: Rule, holders: &str) -> Rule {
    Rule { description: Some(format!("{MARKER},tgsync.dev/clusters={holders}")), ..rule }
}

/// The first note in a group.
pub fn note_on(rule: &Rule, holder: &str) -> Rule {
    let description = Some(format!("tgsync.dev/note-on-rule-from={},tgsync.dev/{holder}", rule.source));
    Rule { source: "127.1.0.1/32".into(), description, ..rule.clone() }
}

/// As an IAM policy does that lacks the action.
pub fn deny_descriptions(bed: &Testbed) -> FaultHandle {
    bed.aws.inject(refusal(403, "UnauthorizedOperation").action(UPDATE))
}

pub async fn wait_rules(bed: &Testbed, group: &str, wanted: &[Rule]) -> Result<()> {
    let wanted: BTreeSet<Rule> = wanted.iter().cloned().collect();
    let waited = until("the security group has the wanted rules", async || bed.aws.rules(group) == wanted).await;
    waited.map_err(|error| error.context(format!("wanted {wanted:?}, {group} has {:?}", bed.aws.rules(group))))
}

pub fn rule_writes(bed: &Testbed, mark: usize) -> Vec<Action> {
    let applied = bed.aws.journal_since(mark).into_iter().filter(|call| call.outcome == Outcome::Ok);
    applied.map(|call| call.action).filter(|action| [AUTHORIZE, REVOKE, UPDATE].contains(action)).collect()
}
