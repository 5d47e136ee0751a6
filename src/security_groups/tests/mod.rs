//! The task against a real API server and the simulated EC2.

mod authorizing;
mod hosts;
mod revoking;

use std::{
    collections::{BTreeMap, BTreeSet},
    net::IpAddr,
    num::NonZeroU32,
    time::Duration,
};

use anyhow::{Context, Result, ensure};
use kube::{
    Api, CustomResourceExt,
    api::{DynamicObject, Patch, PatchParams},
};
use serde_json::{Value, json};
use testbed::{
    ControlPlane,
    aws::{Action, Aws, Effect, Fault, FaultHandle, InterfaceSpec, Rule, VPC_ID},
    wait::{TIMEOUT, until},
    workload::binding_resource,
};
use tokio::sync::{mpsc, watch};

use super::{description::MARKER, task::REREAD, *};
use crate::{
    api::binding::{FINALIZER, TargetGroupBinding},
    aws::ec2,
    cluster::requests::Requests,
    leader::{Fence, Leadership},
    model::{Instant, ObjectKey, Term},
};

const AUTHORIZE: Action = Action::AuthorizeSecurityGroupIngress;
const REVOKE: Action = Action::RevokeSecurityGroupIngress;
const CLUSTER_TAG: &str = "kubernetes.io/cluster/test";
const BLOCK: &str = "10.1.0.0/16";

/// A task that leads and has been told that it knows every binding.
struct Rig {
    cluster: ControlPlane,
    aws: Aws,
    /// The only group of the instance `i-1`.
    nodes: String,
    /// A group to name as a source.
    balancer: String,
    updates: mpsc::UnboundedSender<Update>,
    replies: mpsc::UnboundedReceiver<RuleReply>,
    leadership: watch::Sender<Option<Leadership>>,
    task: tokio::task::JoinHandle<()>,
    revision: u64,
}

impl Rig {
    async fn start() -> Result<Self> {
        Self::start_with(REREAD, |_| {}).await
    }

    async fn start_with(reread: Duration, edit: impl FnOnce(&mut SecurityGroupTask)) -> Result<Self> {
        let cluster = ControlPlane::start().await?;
        cluster.apply_yaml(&serde_json::to_string(&TargetGroupBinding::crd())?).await?;
        cluster.apply_yaml(r#"{"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": "shop"}}"#).await?;
        let aws = Aws::start(Default::default()).await?;
        let nodes = aws.create_security_group("nodes", &[(CLUSTER_TAG, "owned")]);
        let balancer = aws.create_security_group("balancer", &[]);
        let (updates, heard) = mpsc::unbounded_channel();
        let (answers, replies) = mpsc::unbounded_channel();
        let leadership = watch::Sender::new(None);
        let quota = (20.0, NonZeroU32::new(50).unwrap());
        let mut task = SecurityGroupTask {
            settings: Settings {
                cluster_name: "test".into(),
                restricted_rules: true,
                group_tags: BTreeMap::new(),
                reads: quota,
                writes: quota,
                retry: Default::default(),
            },
            ec2: ec2::tests::client(&aws.url(), TIMEOUT),
            load_balancing: Box::new(|call| panic!("no target is left behind, so {call:?} is not called for")),
            kube: Requests { client: cluster.client(), timeout: TIMEOUT },
            updates: heard,
            replies: answers,
            leadership: leadership.subscribe(),
            observe: Box::new(|_, _, _| {}),
        };
        edit(&mut task);
        let task = tokio::spawn(task.run_rereading(reread));
        let rig = Self { cluster, aws, nodes, balancer, updates, replies, leadership, task, revision: 0 };
        rig.interface(Some(("i-1", 0)), &["10.0.0.1"], &[&rig.nodes]);
        rig.lead(1);
        rig.updates.send(Update::Complete(true))?;
        Ok(rig)
    }

    fn lead(&self, term: u64) -> Fence {
        let fence = Fence::new(Instant::now() + Duration::from_secs(3600));
        self.leadership.send_replace(Some(Leadership {
            succeeds: None,
            term: Term::new("test", term),
            fence: fence.clone(),
        }));
        fence
    }

    /// Those of `held` that have a slash are prefixes.
    fn interface(&self, instance: Option<(&str, u32)>, held: &[&str], groups: &[&String]) -> String {
        let (prefixes, addresses) = held.iter().map(ToString::to_string).partition(|it| it.contains('/'));
        let instance = instance.map(|(id, index)| (id.into(), index));
        let security_groups = groups.iter().map(ToString::to_string).collect();
        self.aws.create_interface(InterfaceSpec { instance, addresses, prefixes, security_groups })
    }

    fn bindings(&self) -> Api<DynamicObject> {
        Api::namespaced_with(self.cluster.client(), "shop", &binding_resource())
    }

    /// Writes a binding to the API server, without telling the task.
    async fn store(&self, name: &str, need: &RequiredAccess) -> Result<()> {
        let spec = json!({"serviceRef": {"name": name, "port": 80}, "networking": {"ingress": need.rules}});
        let mut binding = DynamicObject::new(name, &binding_resource()).data(json!({"spec": spec}));
        binding.metadata.finalizers = Some(vec![FINALIZER.into()]);
        self.bindings().patch(name, &PatchParams::apply("test"), &Patch::Apply(binding)).await?;
        Ok(())
    }

    fn send(&mut self, name: &str, request: RuleRequest) {
        self.revision += 1;
        self.updates
            .send(Update::Request { key: ObjectKey::new("shop", name), revision: self.revision, request })
            .unwrap();
    }

    /// The next answer to the latest request, with a problem as an error.
    async fn answer(&mut self) -> Result<()> {
        loop {
            let reply = tokio::time::timeout(TIMEOUT, self.replies.recv()).await?.context("the task ended")?;
            if reply.revision == self.revision {
                return reply.result.map_err(|problem| anyhow::anyhow!(problem.message));
            }
        }
    }

    async fn bind(&mut self, name: &str, need: RequiredAccess) -> Result<()> {
        self.store(name, &need).await?;
        self.send(name, RuleRequest::Rules(need));
        self.answer().await
    }

    async fn delete(&mut self, name: &str) -> Result<()> {
        self.bindings().delete(name, &Default::default()).await?;
        self.send(name, RuleRequest::Withdrawn);
        self.answer().await
    }

    async fn wait_rules(&self, group: &str, wanted: &[Rule]) -> Result<()> {
        let wanted: BTreeSet<_> = wanted.iter().cloned().collect();
        let waited = until("the group has the wanted rules", async || self.aws.rules(group) == wanted).await;
        waited.with_context(|| format!("wanted {wanted:?}, has {:?}", self.aws.rules(group)))
    }

    fn calls(&self, mark: usize, actions: &[Action]) -> Vec<Action> {
        self.aws.journal_since(mark).iter().map(|call| call.action).filter(|it| actions.contains(it)).collect()
    }

    fn refuse(&self, action: Action, status: u16, code: &str) -> FaultHandle {
        self.aws.inject(Fault::new(Effect::Error { status, code: code.into() }).action(action))
    }
}

/// TCP from a group or a block to the instance `i-1`.
fn need(source: &str, port: u16) -> RequiredAccess {
    let peer: Value = if source.starts_with("sg-") {
        json!({"securityGroup": {"groupID": source}})
    } else {
        json!({"ipBlock": {"cidr": source}})
    };
    RequiredAccess {
        rules: serde_json::from_value(json!([{"from": [peer], "ports": [{"port": port, "protocol": "TCP"}]}])).unwrap(),
        target_group: TargetGroup::BehindRole,
        targets: [].into(),
        earlier_rules: EarlierRules::Go,
        hosts: [Host::Instance("i-1".into())].into(),
        named_ports: None,
        allowed_ports: None,
        vpc: Some(VPC_ID.into()),
    }
}

/// A rule as this cluster makes it.
fn marked(source: &str, from: u16, to: u16) -> Rule {
    let description = Some(format!("{MARKER},tgsync.dev/clusters=test"));
    Rule { protocol: "tcp".into(), from, to, source: source.into(), description }
}

/// A rule as LBC makes it.
fn bare(source: &str, from: u16, to: u16) -> Rule {
    Rule { description: Some(MARKER.into()), ..marked(source, from, to) }
}

fn unmarked(source: &str, from: u16, to: u16) -> Rule {
    Rule { description: None, ..marked(source, from, to) }
}

fn fails_with(result: Result<()>, expected: &str) -> Result<()> {
    let message = result.err().context("it succeeded")?.to_string();
    ensure!(message.contains(expected), "expected {expected:?} in: {message}");
    Ok(())
}
