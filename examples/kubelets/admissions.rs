//! A stream of new pods of the shop's, each of which the webhook must give its gate.

use std::time::Duration;

use anyhow::{Result, ensure};
use k8s_openapi::api::core::v1::Pod;
use kube::{Api, ResourceExt};
use serde_json::json;

use crate::{cluster::Cluster, shop::GATE};

const BETWEEN_PODS: Duration = Duration::from_millis(100);

/// Creates pods for as long as `work` takes, and returns how many. No node runs them.
pub async fn all_get_gates_during(cluster: &Cluster, work: impl Future<Output = Result<()>>) -> Result<usize> {
    let pods = Api::<Pod>::namespaced(cluster.control_plane.client(), "shop");
    let mut created = 0;
    tokio::select! {
        outcome = work => outcome?,
        outcome = create(&pods, &mut created) => outcome?,
    }
    cluster.sh("kubectl --namespace shop delete pods --selector stream").await?;
    ensure!(created > 0, "no pod was made meanwhile");
    Ok(created)
}

async fn create(pods: &Api<Pod>, created: &mut usize) -> Result<()> {
    let manifest = serde_json::from_value(json!({
        "metadata": {"generateName": "stream-", "labels": {"app": "web", "stream": ""}},
        "spec": {"schedulerName": "none", "containers": [{"name": "web", "image": "none"}]},
    }))?;
    loop {
        let pod = pods.create(&Default::default(), &manifest).await?;
        *created += 1;
        ensure!(json!(pod)["spec"]["readinessGates"] == json!([{"conditionType": GATE}]), "pod {created} got no gate");
        pods.delete(&pod.name_any(), &Default::default()).await?;
        tokio::time::sleep(BETWEEN_PODS).await;
    }
}
