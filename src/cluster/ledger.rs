//! The ConfigMap that lists which targets of a shared group are one binding's.
//!
//! Its name and format are the AWS Load Balancer Controller's, so that either can take over.

use serde::Deserialize;
use sha2::{Digest, Sha256};

use super::objects::{Compact, Meta};
use crate::model::{Name, Target, Targets, Timestamp, Uid, Version};

/// Keeps the ConfigMap through the deletion of its namespace, until the targets are out.
pub const FINALIZER: &str = "tgsync.dev/ownership";
/// The rest of the ConfigMap's name is its binding's.
const PREFIX: &str = "aws-lbc-targets-";

/// For a binding whose name is too long for that, and which LBC therefore cannot serve.
const PREFIX_OF_DIGESTS: &str = "tgsync-targets-";

pub fn name_for(binding: &Name) -> Name {
    Name::subdomain(&format!("{PREFIX}{binding}")).unwrap_or_else(|| {
        let digest: String = Sha256::digest(binding.as_str()).iter().map(|byte| format!("{byte:02x}")).collect();
        format!("{PREFIX_OF_DIGESTS}{digest}").as_str().into()
    })
}

/// The default stands for a ConfigMap that does not exist.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Ledger {
    pub version: Option<Version>,
    pub targets: Targets,
    /// When the API server stored it, by the clock that dates pods too.
    pub stored_at: Option<Timestamp>,
    /// The name of its binding.
    pub binding: Option<Name>,
    /// The binding that tgsync last wrote it for. LBC names none.
    pub written_for: Option<Uid>,
    /// The stored list is not this binding's, as after a restore. `targets` has only those that are.
    pub is_inherited: bool,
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
    /// What to store for `binding`.
    pub fn with(&self, binding: Uid, targets: Targets, held: bool) -> Self {
        Self { targets, held, written_for: Some(binding), is_inherited: false, ..self.clone() }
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
        let named = meta.name.as_str().strip_prefix(PREFIX).map(Name::from);
        Ok(Self {
            version: Some(meta.resource_version),
            targets: listed.split(',').filter_map(|entry| Target::parse(entry.trim())).collect(),
            stored_at: meta.newest_time(),
            binding: named.or_else(|| meta.annotations.binding.clone()),
            written_for: meta.annotations.binding_uid.as_ref().and_then(|text| text.parse().ok()),
            is_inherited: false,
            held: !ours.is_empty(),
            deleting: meta.deletion_timestamp.is_some(),
            other_finalizers,
        })
    }
}
