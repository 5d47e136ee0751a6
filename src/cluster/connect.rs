//! Finds the cluster the usual ways.

use anyhow::Context;

use super::{proxy, retry_after};

pub async fn connect() -> anyhow::Result<kube::Client> {
    let config =
        kube::Config::infer().await.context("no Kubernetes cluster is configured: run in a pod, or set KUBECONFIG")?;
    client(config).context("the Kubernetes client settings are unusable: check the kubeconfig")
}

/// It repeats a request only when the server says to. Its callers bound each request, and repeat the others.
pub fn client(mut config: kube::Config) -> Result<kube::Client, kube::Error> {
    config.default_retry = false;
    let variable = |name: &str| std::env::var(name).ok();
    let client = match config.proxy_url.take().and_then(|url| proxy::choose(&url, &config.cluster_url, variable)) {
        Some(proxy) => proxy::client(&config, &proxy),
        None => kube::Client::try_from(config),
    };
    client.map(retry_after::honoured_by)
}
