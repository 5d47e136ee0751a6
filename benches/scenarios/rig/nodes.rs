//! Nodes, and instance bindings that register all of them.

use std::time::Instant;

use futures::{StreamExt, TryStreamExt, stream};
use k8s_openapi::api::core::v1::{Node, Service};
use kube::Api;
use kube::api::{DynamicObject, Patch, PatchParams, PostParams};
use serde_json::{from_value, json};
use testbed::aws::{Action, GroupSpec, Target};
use testbed::workload::{NODE, binding_resource};

use super::Rig;
use crate::lag::Change;

const SERVICE: &str = "on-nodes";
const NODE_PORT: u16 = 30080;
const AT_ONCE: usize = 8;

/// Nodes are numbered from 0.
pub struct Nodes {
    api: Api<Node>,
    pub arns: Vec<String>,
}

impl Nodes {
    /// The groups start out right. The node that the rig's pods are on is in none.
    pub async fn create(rig: &Rig, nodes: usize, bindings: usize) -> anyhow::Result<Self> {
        let mut made = Self { api: Api::all(rig.bed.cluster.client()), arns: Vec::new() };
        let excluded = json!({"metadata": {"labels": {"node.kubernetes.io/exclude-from-external-load-balancers": ""}}});
        made.api.patch(NODE, &PatchParams::default(), &Patch::Merge(excluded)).await?;
        let adding: Vec<_> = (0..nodes).map(|node| made.add(node)).collect();
        stream::iter(adding).buffered(AT_ONCE).try_collect::<()>().await?;

        let ports = json!([{"port": 80, "nodePort": NODE_PORT}]);
        let service = json!({"metadata": {"name": SERVICE}, "spec": {"type": "NodePort", "ports": ports}});
        rig.app(0).api::<Service>().create(&PostParams::default(), &from_value(service)?).await?;
        for name in (0..bindings).map(|number| format!("{SERVICE}-{number}")) {
            let arn = rig.aws().create_group(GroupSpec::instance(&name));
            rig.aws().set_members(&arn, (0..nodes).map(Self::target));
            let service = json!({"name": SERVICE, "port": 80});
            let spec = json!({"serviceRef": service, "targetGroupARN": arn, "targetType": "instance"});
            let binding = DynamicObject::new(&name, &binding_resource()).data(json!({"spec": spec}));
            rig.app(0).bindings().create(&PostParams::default(), &binding).await?;
            made.arns.push(arn);
        }
        Ok(made)
    }

    pub fn target(node: usize) -> Target {
        Target::new(format!("i-{node:017x}"), NODE_PORT)
    }

    pub async fn add(&self, node: usize) -> anyhow::Result<()> {
        let node = json!({
            "metadata": {"name": name(node)},
            "spec": {"providerID": format!("aws:///us-east-1a/{}", Self::target(node).id)},
            "status": {"conditions": [{"type": "Ready", "status": "True"}]},
        });
        self.api.create(&PostParams::default(), &from_value(node)?).await?;
        Ok(())
    }

    /// What a controller owes AWS from now on, if the node is added or turns ready.
    pub fn registrations(&self, node: usize) -> Vec<Change> {
        let (action, at) = (Action::RegisterTargets, Instant::now());
        self.arns.iter().map(|arn| Change { action, group: arn.clone(), target: Self::target(node), at }).collect()
    }

    pub async fn set_ready(&self, node: usize, ready: bool) -> anyhow::Result<()> {
        let condition = json!({"type": "Ready", "status": if ready { "True" } else { "False" }});
        let patch = Patch::Merge(json!({"status": {"conditions": [condition]}}));
        self.api.patch_status(&name(node), &PatchParams::default(), &patch).await?;
        Ok(())
    }

    /// Sets a label that nothing selects on.
    pub async fn relabel(&self, node: usize, value: usize) -> anyhow::Result<()> {
        let patch = Patch::Merge(json!({"metadata": {"labels": {"example.com/revision": value.to_string()}}}));
        self.api.patch(&name(node), &PatchParams::default(), &patch).await?;
        Ok(())
    }
}

fn name(node: usize) -> String {
    format!("worker-{node}")
}
