//! The compact form of a Node. It holds no times, so a heartbeat changes nothing in it.

use std::{collections::BTreeMap, net::IpAddr};

use serde::Deserialize;

use super::objects::{Compact, Labelled, Meta, Status, Truth};
use crate::model::InstanceId;

#[derive(Clone, Debug, PartialEq)]
pub struct Node {
    pub ready: Truth,
    pub labels: BTreeMap<String, String>,
    pub taints: Vec<Taint>,
    pub cordoned: bool,
    /// It is being deleted.
    pub ending: bool,
    /// `None` when `providerID` names no EC2 instance.
    pub instance: Option<InstanceId>,
    pub address: Option<IpAddr>,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default)]
pub struct Taint {
    pub key: String,
    pub effect: String,
}

/// A cloud provider sets the first on a stopped machine, and an administrator the second on a dead one.
const TAINTS_OF_THE_DEAD: [&str; 2] =
    ["node.cloudprovider.kubernetes.io/shutdown", "node.kubernetes.io/out-of-service"];

/// The node termination handler sets these on a machine that AWS is about to take back.
const TAINTS_OF_THE_RECLAIMED: [&str; 2] =
    ["aws-node-termination-handler/spot-itn", "aws-node-termination-handler/asg-lifecycle-termination"];

impl Node {
    /// Its pods will stop within minutes, whether or not they are evicted.
    pub fn is_being_reclaimed(&self) -> bool {
        self.taints.iter().any(|taint| TAINTS_OF_THE_RECLAIMED.contains(&taint.key.as_str()))
    }

    /// Nothing runs on it, whatever its pods still say.
    pub fn is_down(&self) -> bool {
        self.ready != Truth::True && self.taints.iter().any(|taint| TAINTS_OF_THE_DEAD.contains(&taint.key.as_str()))
    }

    pub fn label(&self, key: &str) -> Option<&str> {
        self.labels.get(key).map(String::as_str)
    }

    /// Fargate and hybrid nodes say so here.
    pub fn compute_type(&self) -> Option<&str> {
        self.label("eks.amazonaws.com/compute-type")
    }
}

impl Compact for Node {
    fn parse(meta: &Meta, json: &str) -> serde_json::Result<Self> {
        #[derive(Default, Deserialize)]
        #[serde(default)]
        struct Object {
            metadata: Labelled,
            spec: Spec,
            status: Status,
        }
        #[derive(Default, Deserialize)]
        #[serde(default)]
        struct Spec {
            #[serde(rename = "providerID")]
            provider_id: String,
            taints: Vec<Taint>,
            unschedulable: bool,
        }
        let Object { metadata, spec, status } = serde_json::from_str(json)?;
        let mut internal = status.addresses.iter().filter(|address| address.kind == "InternalIP");
        Ok(Self {
            ready: status.truth("Ready"),
            labels: metadata.labels,
            taints: spec.taints,
            cordoned: spec.unschedulable,
            ending: meta.deletion_timestamp.is_some(),
            instance: spec.provider_id.rsplit('/').next().and_then(InstanceId::parse),
            address: internal.find_map(|it| it.address.parse().ok()),
        })
    }
}
