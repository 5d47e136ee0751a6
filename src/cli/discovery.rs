//! Finds the config of the install that a command is about, so that nobody has to pass it.

use anyhow::Context;
use serde_json::Value;

use super::session::Session;
use crate::{
    cluster::{binding::Binding, feeds::Kind, requests},
    config::{self, Config},
    model::{Name, ObjectKey},
};

const DEPLOYMENTS: &str = "/apis/apps/v1/deployments?labelSelector=app.kubernetes.io%2Fname%3Dtgsync";

/// What tells one install from another.
#[derive(Clone, Copy, Default)]
pub struct Clues<'a> {
    pub lease: Option<&'a ObjectKey>,
    pub namespace: Option<&'a Name>,
    pub binding: Option<&'a ObjectKey>,
}

struct Found {
    /// Such as "the Lease tgsync/tgsync".
    source: String,
    config: Config,
}

impl Session {
    /// Takes on the config of the one install that fits, unless `--config` has given one.
    pub async fn discover_config(&mut self, clues: Clues<'_>) -> anyhow::Result<()> {
        if self.configured {
            return Ok(());
        }
        let mut found = self.in_leases(clues.lease).await?;
        if found.is_empty() {
            // Mode observe has no Lease, and nor has an install that cannot start.
            found = self.in_deployments().await;
        }
        if let Some(lease) = clues.lease {
            found.retain(|it| it.config.leader.lease("").is_ok_and(|its| its == *lease));
        }
        if let Some(namespace) = clues.namespace {
            found.retain(|it| it.config.scope.has_namespace(namespace));
        }
        if let Some(key) = clues.binding {
            let binding = self.fetch::<Binding>(requests::path(Kind::Binding, Some(&key.namespace)), &key.name).await;
            let labels = binding.ok().flatten().map(|binding| binding.labels).unwrap_or_default();
            found.retain(|it| it.config.scope.covers(&key.namespace, &labels));
        }
        if let Ok([Found { source, config }]) = <[Found; 1]>::try_from(found) {
            self.config = config;
            self.configured = true;
            self.discovered_in = Some(source);
        }
        Ok(())
    }

    async fn in_leases(&self, named: Option<&ObjectKey>) -> anyhow::Result<Vec<Found>> {
        let mut found = Vec::new();
        for install in self.installs(named.cloned().as_slice()).await?.all.iter().filter(|it| it.is_at_work) {
            let Some(published) = install.lease.holders_profile().and_then(|it| it.config.as_ref()) else { continue };
            let source = format!("the Lease {}", install.key);
            let mut config = published.config().with_context(|| {
                format!("cannot use the config in {source}: use the install's version of tgsync, or pass --config")
            })?;
            config.leader.default_to(&install.key.namespace);
            found.push(Found { source, config });
        }
        Ok(found)
    }

    /// Those of the chart, as far as the user may read them.
    async fn in_deployments(&self) -> Vec<Found> {
        let list = self.get::<Value>(DEPLOYMENTS).await.unwrap_or_default();
        let mut found = Vec::new();
        for deployment in list["items"].as_array().into_iter().flatten().filter(|it| it["spec"]["replicas"] != 0) {
            found.extend(self.in_deployment(deployment).await);
        }
        found
    }

    async fn in_deployment(&self, deployment: &Value) -> Option<Found> {
        let namespace = Name::label(deployment["metadata"]["namespace"].as_str()?)?;
        let source = format!("the Deployment {namespace}/{}", deployment["metadata"]["name"].as_str()?);
        let pod = &deployment["spec"]["template"];
        let volume = pod["spec"]["volumes"].as_array()?.iter().find(|volume| volume["name"] == "config")?;
        let text = match volume["configMap"]["name"].as_str().and_then(Name::subdomain) {
            Some(name) => {
                let map: Value = self.get(&format!("/api/v1/namespaces/{namespace}/configmaps/{name}")).await.ok()?;
                map["data"]["tgsync.yaml"].clone()
            }
            None => pod["metadata"]["annotations"]["tgsync.dev/config"].clone(),
        };
        let mut config = config::load_text(text.as_str()?, &source).ok()?;
        config.leader.default_to(&namespace);
        Some(Found { source, config })
    }
}
