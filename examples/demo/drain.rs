//! The last act: a node is drained, in a cluster of its own in which Kubernetes's controllers run the pods.

use std::path::Path;
use std::time::Instant;

use anyhow::Result;
use serde_json::json;
use testbed::{Deployments, Testbed, Webhooks};

use crate::view::{View, duration};

/// More than AWS's quota can remove while the pods sleep.
const APPS: usize = 80;

pub async fn play(tgsync: &Path, view: &View) -> Result<()> {
    view.event(&format!("Starting a second cluster, with {APPS} Deployments and safe draining"));
    let bed = Testbed::start(tgsync).await?;
    let deployments = Deployments::create(&bed, APPS).await?;
    let webhooks = Webhooks::register(&bed.cluster).await?;
    let mut replicas = Vec::new();
    for name in ["tgsync-a", "tgsync-b"] {
        let mut config = webhooks.config()?;
        config["drain"] = json!({"propagation": format!("{}s", Deployments::PROPAGATION.as_secs())});
        replicas.push(bed.daemon(name, config).await?);
        replicas[0].wait_settled().await?;
    }
    replicas[1].wait_ready().await?;

    view.event(&format!(
        "Draining a node with a pod of each. A pod sleeps {} s, and gets requests for {} s after its removal",
        Deployments::SLEEP.as_secs(),
        Deployments::PROPAGATION.as_secs(),
    ));
    let started = Instant::now();
    deployments.evict_all().await?;
    view.event("tgsync has admitted the last eviction");
    deployments.until_exited(APPS).await?;
    view.event(&format!(
        "The node is empty after {}. Pods cut off while they still got requests: {} of {APPS}",
        duration(started.elapsed()),
        deployments.cut_off(),
    ));
    Ok(())
}
