//! The application whose pods are the targets.

use std::collections::BTreeSet;

use anyhow::Result;
use serde_json::{Value, json};
use testbed::aws::Target;

use crate::cluster::{Cluster, until};

pub const GATE: &str = "target-health.elbv2.k8s.aws/web";
const PORT: u16 = 8080;

pub async fn bind(cluster: &Cluster) -> Result<()> {
    let binding = json!({
        "apiVersion": "elbv2.k8s.aws/v1beta1",
        "kind": "TargetGroupBinding",
        "metadata": {"namespace": "shop", "name": "web"},
        "spec": {"targetGroupARN": cluster.group, "serviceRef": {"name": "web", "port": 80}},
    });
    cluster.control_plane.apply_yaml(&binding.to_string()).await
}

pub fn has_condition(pod: &Value, kind: &str) -> bool {
    let mut conditions = pod["status"]["conditions"].as_array().into_iter().flatten();
    conditions.any(|condition| condition["type"] == kind && condition["status"] == "True")
}

pub fn is_terminating(pod: &Value) -> bool {
    !pod["metadata"]["deletionTimestamp"].is_null()
}

pub fn target(pod: &Value) -> Option<Target> {
    Some(Target::new(pod["status"]["podIP"].as_str()?, PORT))
}

/// Waits until the shop has `count` ready pods, and the group holds just those.
pub async fn wait_in_sync(cluster: &Cluster, count: usize) -> Result<()> {
    until(&format!("the group holds the shop's {count} ready pods"), async || {
        let pods = cluster.pods("shop").await?;
        let ready = pods.iter().filter(|pod| has_condition(pod, "Ready") && !is_terminating(pod));
        let wanted: BTreeSet<_> = ready.filter_map(target).collect();
        Ok(wanted.len() == count && cluster.aws.members(&cluster.group) == wanted)
    })
    .await
}

/// Waits until the last old pod has gone too.
pub async fn wait_rolled_out(cluster: &Cluster) -> Result<()> {
    cluster.sh("kubectl --namespace shop rollout status deployment/web").await?;
    until("the old pods are gone", async || Ok(cluster.pods("shop").await?.len() == 2)).await?;
    wait_in_sync(cluster, 2).await
}

pub async fn restart(cluster: &Cluster) -> Result<()> {
    cluster.sh("kubectl --namespace shop rollout restart deployment/web").await.map(drop)
}
