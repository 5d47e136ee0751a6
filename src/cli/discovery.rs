//! Finds the config of the install that a command is about, so that nobody has to pass it.

use anyhow::Context;
use serde_json::Value;

use super::session::Session;
use crate::{
    cluster::{binding::Binding, feeds::Kind, requests},
    config::{self, Config, Scope},
    model::{Name, ObjectKey},
};

const DEPLOYMENTS: &str = "/apis/apps/v1/deployments?labelSelector=app.kubernetes.io%2Fname%3Dtgsync";

/// What tells one install from another.
#[derive(Clone, Copy, Default)]
pub struct Clues<'a> {
    pub lease: Option<&'a ObjectKey>,
    pub namespaces: &'a [Name],
    pub binding: Option<&'a ObjectKey>,
}

struct Found {
    /// Such as "the Lease tgsync/tgsync".
    source: String,
    lease: ObjectKey,
    scope: Scope,
    /// A later release may have keys that this one does not know.
    config: anyhow::Result<Config>,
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
        found.retain(|it| clues.lease.is_none_or(|lease| *lease == it.lease));
        found
            .retain(|it| clues.namespaces.is_empty() || clues.namespaces.iter().any(|its| it.scope.has_namespace(its)));
        if let Some(key) = clues.binding {
            let binding = self.fetch::<Binding>(requests::path(Kind::Binding, Some(&key.namespace)), &key.name).await;
            let labels = binding.ok().flatten().map(|binding| binding.labels).unwrap_or_default();
            found.retain(|it| it.scope.covers(&key.namespace, &labels));
        }
        if found.len() > 1 {
            self.caveat =
                Some("Several installs fit, so this follows the default settings. --config chooses one.".into());
        } else if let Some(Found { source, lease, config, .. }) = found.pop() {
            self.config = config.with_context(|| {
                format!("cannot use the config in {source}: use the install's version of tgsync, or pass --config")
            })?;
            self.config.leader.default_to(&lease.namespace);
            self.configured = true;
            self.discovered_in = Some(source);
        }
        Ok(())
    }

    async fn in_leases(&self, named: Option<&ObjectKey>) -> anyhow::Result<Vec<Found>> {
        let mut found = Vec::new();
        for install in self.installs(named.cloned().as_slice()).await?.all.iter().filter(|it| it.is_at_work) {
            let Some(profile) = install.lease.holders_profile() else { continue };
            found.extend(profile.config.as_ref().map(|published| Found {
                source: format!("the Lease {}", install.key),
                lease: install.key.clone(),
                scope: profile.scope.clone(),
                config: published.config(),
            }));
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
        Some(Found {
            source,
            lease: config.leader.lease(namespace.as_str()).ok()?,
            scope: config.scope.clone(),
            config: Ok(config),
        })
    }
}
