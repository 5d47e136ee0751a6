//! An admission webhook that never answers, so that writes are slow, or hang and then fail.

use std::ops::Range;
use std::time::Duration;

use anyhow::Result;
use k8s_openapi::api::admissionregistration::v1::ValidatingWebhookConfiguration;
use kube::Api;
use serde_json::json;
use tokio::net::TcpListener;
use tokio::task::{JoinHandle, JoinSet};

use super::ControlPlane;
use crate::Port;

const NAME: &str = "dead.testbed.tgsync.dev";

/// Holds up the writes of every user but the admin.
pub struct DeadWebhook {
    configurations: Api<ValidatingWebhookConfiguration>,
    task: JoinHandle<()>,
    _port: Port,
}

impl DeadWebhook {
    /// Each write waits for some number of `milliseconds`, and then succeeds.
    pub async fn install(cluster: &ControlPlane, milliseconds: Range<u64>) -> Result<Self> {
        Self::install_for(cluster, "true", milliseconds).await
    }

    /// The same for only those writes for which the CEL `condition` holds.
    pub async fn install_for(cluster: &ControlPlane, condition: &str, milliseconds: Range<u64>) -> Result<Self> {
        Self::start(cluster, condition, milliseconds, "Ignore").await
    }

    /// The writes for which the CEL `condition` holds hang until the API server gives up, after 10 s, and then fail.
    pub async fn failing_closed(cluster: &ControlPlane, condition: &str) -> Result<Self> {
        Self::start(cluster, condition, 30_000..30_001, "Fail").await
    }

    async fn start(cluster: &ControlPlane, condition: &str, milliseconds: Range<u64>, policy: &str) -> Result<Self> {
        let port = Port::reserve()?;
        let task = tokio::spawn(hang_up_late(TcpListener::bind(port.address()).await?, milliseconds));
        let configuration = json!({"metadata": {"name": NAME}, "webhooks": [{
            "name": NAME,
            "clientConfig": {"url": format!("https://{}", port.address())},
            "rules": [{"operations": ["*"], "apiGroups": ["*"], "apiVersions": ["*"], "resources": ["*/*"]}],
            "matchConditions": [{"name": "users", "expression": "request.userInfo.username.startsWith('user-')"}, {"name": "chosen", "expression": condition}],
            "failurePolicy": policy, "timeoutSeconds": 30, "sideEffects": "None", "admissionReviewVersions": ["v1"],
        }]});
        let webhook = Self { configurations: Api::all(cluster.client()), task, _port: port };
        webhook.configurations.create(&Default::default(), &serde_json::from_value(configuration)?).await?;
        Ok(webhook)
    }

    pub async fn remove(self) -> Result<()> {
        self.configurations.delete(NAME, &Default::default()).await?;
        Ok(())
    }
}

impl Drop for DeadWebhook {
    fn drop(&mut self) {
        self.task.abort();
    }
}

async fn hang_up_late(listener: TcpListener, milliseconds: Range<u64>) {
    let mut connections = JoinSet::new();
    while let Ok((connection, _)) = listener.accept().await {
        let delay = Duration::from_millis(fastrand::u64(milliseconds.clone()));
        connections.spawn(async move {
            tokio::time::sleep(delay).await;
            drop(connection);
        });
        while connections.try_join_next().is_some() {}
    }
}
