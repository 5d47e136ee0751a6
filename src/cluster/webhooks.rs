//! The webhook configurations, of which tgsync reads and writes only the certificates that they trust.

use k8s_openapi::ByteString;
use kube::{
    api::{GetParams, Patch},
    core::Request,
};
use serde::{Deserialize, Serialize, de::IgnoredAny};

use super::{
    Error,
    objects::{Compact, Meta},
    requests::{Requests, patch_params},
    watch::Source,
};
use crate::model::{Name, Version};

#[derive(Clone, Copy, Debug)]
pub enum ConfigurationKind {
    Mutating,
    Validating,
}

impl ConfigurationKind {
    pub const ALL: [Self; 2] = [Self::Mutating, Self::Validating];

    fn path(self) -> &'static str {
        match self {
            Self::Mutating => "/apis/admissionregistration.k8s.io/v1/mutatingwebhookconfigurations",
            Self::Validating => "/apis/admissionregistration.k8s.io/v1/validatingwebhookconfigurations",
        }
    }

    /// For a watch of the one with this name.
    pub fn source(self, name: &Name) -> Source {
        Source { path: self.path().into(), labels: None, fields: Some(format!("metadata.name={name}")) }
    }
}

/// As it is also a strategic merge patch, it must have no field that tgsync does not mean to write.
#[derive(Deserialize, Serialize)]
pub struct Configuration {
    metadata: Metadata,
    #[serde(default)]
    webhooks: Vec<Webhook>,
}

#[derive(Deserialize, Serialize)]
#[serde(rename_all = "camelCase")]
struct Metadata {
    name: Name,
    resource_version: Version,
}

#[derive(Deserialize, Serialize)]
#[serde(rename_all = "camelCase")]
struct Webhook {
    name: String,
    client_config: ClientConfig,
}

#[derive(Deserialize, Serialize)]
#[serde(rename_all = "camelCase")]
struct ClientConfig {
    #[serde(default)]
    ca_bundle: ByteString,
}

impl Compact for Configuration {
    fn parse(_: &Meta, json: &str) -> serde_json::Result<Self> {
        serde_json::from_str(json)
    }
}

impl Configuration {
    pub async fn read(kube: &Requests, kind: ConfigurationKind, name: &Name) -> Result<Option<Self>, Error> {
        let request = Request::new(kind.path()).get(name.as_str(), &GetParams::default())?;
        tokio::time::timeout(kube.timeout, kube.fetch(request)).await?
    }

    /// The `caBundle` of each webhook.
    pub fn bundles(&mut self) -> impl Iterator<Item = &mut Vec<u8>> {
        self.webhooks.iter_mut().map(|webhook| &mut webhook.client_config.ca_bundle.0)
    }

    /// Fails with 409 if the configuration has changed since it was read.
    pub async fn write_bundles(&self, kube: &Requests, kind: ConfigurationKind) -> Result<(), Error> {
        let name = self.metadata.name.as_str();
        let request = Request::new(kind.path()).patch(name, &patch_params(), &Patch::Strategic(self))?;
        tokio::time::timeout(kube.timeout, kube.client.request::<IgnoredAny>(request)).await??;
        Ok(())
    }
}
