//! The ConfigMap that lists which targets of a shared group are one binding's.
//!
//! Its name and format are the AWS Load Balancer Controller's, so that either can take over.

use k8s_openapi::api::core::v1::ConfigMap;
use kube::{
    Resource,
    api::{DeleteParams, GetParams, Patch},
    core::Request,
};
use serde::Deserialize;
use serde_json::json;

use super::{
    objects::{Compact, Meta},
    requests::{Answer, Requests, patch_params, post_params},
    watch::Error,
};
use crate::model::{Name, ObjectKey, Target, Targets, Version};

/// Keeps the ConfigMap through the deletion of its namespace, until the targets are out.
pub const FINALIZER: &str = "tgsync.dev/ownership";
/// The rest of the ConfigMap's name is its binding's.
pub const PREFIX: &str = "aws-lbc-targets-";

/// The default stands for a ConfigMap that does not exist.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Ledger {
    pub version: Option<Version>,
    pub targets: Targets,
    pub held: bool,
    pub deleting: bool,
    pub other_finalizers: Vec<Box<str>>,
}

#[derive(Clone, Debug)]
pub enum LedgerAsk {
    Get,
    /// Stores it, if it is still at its version.
    Put(Ledger),
    Delete,
}

impl Ledger {
    pub fn with(&self, targets: Targets, held: bool) -> Self {
        Self { targets, held, ..self.clone() }
    }
}

impl Compact for Ledger {
    fn parse(meta: &Meta, json: &str) -> serde_json::Result<Self> {
        #[derive(Default, Deserialize)]
        #[serde(default)]
        struct Object {
            data: Data,
        }
        #[derive(Default, Deserialize)]
        #[serde(default)]
        struct Data {
            targets: String,
        }
        let listed = serde_json::from_str::<Object>(json)?.data.targets;
        let (ours, other_finalizers): (Vec<_>, _) = meta.finalizers.iter().cloned().partition(|it| **it == *FINALIZER);
        Ok(Self {
            version: Some(meta.resource_version),
            targets: listed.split(',').filter_map(|entry| Target::parse(entry.trim())).collect(),
            held: !ours.is_empty(),
            deleting: meta.deletion_timestamp.is_some(),
            other_finalizers,
        })
    }
}

impl Requests {
    pub(super) async fn ledger(&self, binding: &ObjectKey, ask: LedgerAsk) -> Result<Answer, Error> {
        let name = Name::from(format!("{PREFIX}{}", binding.name).as_str());
        let maps = Request::new(ConfigMap::url_path(&(), Some(binding.namespace.as_str())));
        let (applied, current) = match ask {
            LedgerAsk::Get => (true, self.fetch(maps.get(name.as_str(), &GetParams::default())?).await?),
            LedgerAsk::Put(ledger) => {
                let listed: Vec<String> = ledger.targets.iter().map(|target| format!("{target:#}")).collect();
                let finalizers =
                    ledger.other_finalizers.iter().map(AsRef::as_ref).chain(ledger.held.then_some(FINALIZER));
                let body = json!({
                    "metadata": {"name": name, "resourceVersion": ledger.version, "finalizers": finalizers.collect::<Vec<&str>>()},
                    "data": {"targets": listed.join(",")},
                });
                let write = match ledger.version {
                    Some(_) => maps.patch(name.as_str(), &patch_params(), &Patch::Merge(body))?,
                    None => maps.create(&post_params(), serde_json::to_vec(&body)?)?,
                };
                self.swap(&maps, &name, write).await?
            }
            LedgerAsk::Delete => {
                match self
                    .client
                    .request_text(maps.delete(name.as_str(), &DeleteParams::default())?)
                    .await
                    .map_err(Error::from)
                {
                    Err(error) if !error.has_code(404) => return Err(error),
                    _ => (true, None),
                }
            }
        };
        Ok(Answer::Ledger { applied, current: current.unwrap_or_default() })
    }
}
