//! What the applications of one testbed share.

use std::collections::HashSet;
use std::net::Ipv4Addr;
use std::sync::atomic::{AtomicU32, Ordering};

use anyhow::Result;
use k8s_openapi::api::core::v1::{Namespace, Node};
use kube::api::PostParams;
use kube::{Api, Client};
use serde_json::{from_value, json};
use tokio::sync::{Mutex, OnceCell};

use super::manifests;
use crate::aws::Aws;

/// Lower addresses are left for nodes, and for targets that tests make up.
const FIRST_POD_ADDRESS: Ipv4Addr = Ipv4Addr::new(10, 64, 0, 1);

pub struct Site {
    pub client: Client,
    pub aws: Aws,
    node: OnceCell<Node>,
    namespaces: Mutex<HashSet<String>>,
    pods: AtomicU32,
}

impl Site {
    pub fn new(client: Client, aws: Aws) -> Self {
        Self { client, aws, node: OnceCell::new(), namespaces: Mutex::default(), pods: AtomicU32::new(0) }
    }

    /// Creates the node and `namespace`, unless they exist.
    pub async fn prepare(&self, namespace: &str) -> Result<()> {
        let params = PostParams::default();
        let nodes = Api::<Node>::all(self.client.clone());
        let node = from_value(manifests::node())?;
        self.node.get_or_try_init(|| nodes.create(&params, &node)).await?;

        let mut known = self.namespaces.lock().await;
        if !known.contains(namespace) {
            let object: Namespace = from_value(json!({"metadata": {"name": namespace}}))?;
            match Api::all(self.client.clone()).create(&params, &object).await {
                Err(kube::Error::Api(status)) if status.is_already_exists() => {}
                outcome => drop(outcome?),
            }
            known.insert(namespace.to_owned());
        }
        Ok(())
    }

    /// A name and an address that no other pod of this testbed has had.
    pub fn next_pod(&self, app: &str) -> (String, String) {
        let serial = self.pods.fetch_add(1, Ordering::Relaxed);
        let address = Ipv4Addr::from_bits(FIRST_POD_ADDRESS.to_bits() + serial);
        (format!("{app}-{serial}"), address.to_string())
    }
}
