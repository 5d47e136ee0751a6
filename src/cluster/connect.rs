//! Finds the cluster the usual ways.

use anyhow::Context;

/// A client that never retries by itself: its callers bound and repeat each request.
pub async fn connect() -> anyhow::Result<kube::Client> {
    let mut config =
        kube::Config::infer().await.context("no Kubernetes cluster is configured: run in a pod, or set KUBECONFIG")?;
    config.default_retry = false;
    kube::Client::try_from(config).context("the Kubernetes client settings are unusable: check the kubeconfig")
}
