//! What the replicas wrote to Kubernetes and when, on the word of the API server's audit log.

use std::collections::HashMap;
use std::fs;
use std::time::Duration;

use anyhow::{Context, ensure};
use k8s_openapi::jiff::Timestamp;
use kube::config::Kubeconfig;
use serde::Deserialize;
use serde_json::Value;

use super::crew::Crew;
use crate::rig::Rig;

/// Successful writes, oldest first.
#[derive(Clone)]
pub struct History {
    pub lease_writes: Vec<Write>,
    pub other_writes: Vec<Write>,
}

#[derive(Clone)]
pub struct Write {
    pub replica: String,
    pub received: Timestamp,
    pub object: Object,
    /// For a write of the Lease, the duration that it names.
    pub lasts: Duration,
}

#[derive(Clone, Default, Deserialize)]
#[serde(default)]
pub struct Object {
    pub resource: String,
    pub name: String,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Event {
    user: User,
    object_ref: Object,
    #[serde(default)]
    request_object: Value,
    response_status: Status,
    request_received_timestamp: String,
}

#[derive(Deserialize)]
struct User {
    username: String,
}

#[derive(Deserialize)]
struct Status {
    code: u16,
}

impl History {
    pub async fn read(rig: &Rig, crew: &Crew<'_>) -> anyhow::Result<Self> {
        let cluster = &rig.bed.cluster;
        let mut replicas = HashMap::new();
        for replica in crew.everyone() {
            let kubeconfig = Kubeconfig::read_from(cluster.kubeconfig_for(replica.user()).await?)?;
            let account = kubeconfig.auth_infos.into_iter().next().context("a kubeconfig has no user")?.name;
            replicas.insert(account, replica.name().to_owned());
        }

        let mut writes = Vec::new();
        let log = fs::read_to_string(cluster.dir().join("audit.log")).context("reading the audit log")?;
        // A killed API server can leave half a line.
        for event in log.lines().filter_map(|line| serde_json::from_str::<Event>(line).ok()) {
            if let Some(replica) = replicas.get(&event.user.username).filter(|_| event.response_status.code < 300) {
                let received = event.request_received_timestamp.parse()?;
                let lasts = Duration::from_secs(lease_seconds(&event.request_object).unwrap_or_default());
                writes.push(Write { replica: replica.clone(), received, object: event.object_ref, lasts });
            }
        }
        writes.sort_by_key(|write| write.received);
        let (lease_writes, other_writes): (Vec<_>, Vec<_>) =
            writes.into_iter().partition(|write| write.object.resource == "leases");
        ensure!(!lease_writes.is_empty() && !other_writes.is_empty(), "the audit log lacks the replicas' writes");
        Ok(Self { lease_writes, other_writes })
    }
}

/// The duration in a new Lease, or in a JSON Patch of one.
fn lease_seconds(body: &Value) -> Option<u64> {
    match body.as_array() {
        Some(steps) => steps.iter().find(|step| step["path"] == "/spec/leaseDurationSeconds")?["value"].as_u64(),
        None => body["spec"]["leaseDurationSeconds"].as_u64(),
    }
}
