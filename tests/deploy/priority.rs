//! The chart's FlowSchema, on an API server with Priority and Fairness.

use kube::{
    Client, Config,
    config::{KubeConfigOptions, Kubeconfig},
};
use testbed::ControlPlane;

use crate::support::*;

/// The UID of the level at which the API server served the request.
async fn level_of(client: &Client, method: &str, path: &str) -> Result<Value> {
    let request = http::Request::builder().method(method).uri(path).body(Vec::new().into())?;
    let reply = client.send(request).await?;
    Ok(json!(reply.headers().get("x-kubernetes-pf-prioritylevel-uid").context("no level")?.to_str()?))
}

#[tokio::test]
async fn the_lease_is_written_at_the_level_for_elections_and_lists_are_not() -> Result<()> {
    let cluster = ControlPlane::start_with_priority_and_fairness().await?;
    kubectl(&cluster, &["create", "namespace", NAMESPACE]).await?;
    install(&cluster, "tgsync", json!({})).await?;
    let kubeconfig = Kubeconfig::read_from(cluster.service_account_kubeconfig(NAMESPACE, "tgsync").await?)?;
    let mut config = Config::from_custom_kubeconfig(kubeconfig, &KubeConfigOptions::default()).await?;
    config.proxy_url = None;
    let client = Client::try_from(config)?;
    let elections = get(&cluster, &["prioritylevelconfiguration", "leader-election"]).await?["metadata"]["uid"].take();

    let leases = format!("/apis/coordination.k8s.io/v1/namespaces/{NAMESPACE}/leases");
    let lease = format!("{leases}/tgsync");
    for (method, path) in [("PATCH", &lease), ("GET", &lease), ("POST", &leases)] {
        until("the schema is in force", async || level_of(&client, method, path).await.is_ok_and(|it| it == elections))
            .await?;
    }
    for list in ["/api/v1/pods", "/apis/coordination.k8s.io/v1/leases"] {
        assert_ne!(level_of(&client, "GET", list).await?, elections);
    }
    Ok(())
}
