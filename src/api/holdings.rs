//! What a record says beyond its members: which targets are the binding's own, and what an edit may take
//! out of its spec.
//!
//! This is an annotation of the record, since a CRD of an earlier release would drop new fields.

use std::{collections::BTreeMap, sync::Arc};

use serde::{Deserialize, Serialize};

use crate::model::{GroupInfo, HealthCount, RewindCount, Target, Targets, Timestamp, Uid};

pub const ANNOTATION: &str = "tgsync.dev/holdings";

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Holdings {
    /// In the group of `spec.targetGroup`.
    #[serde(flatten)]
    pub here: GroupHoldings,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub second_group: Option<Box<SecondGroup>>,
    /// Its targets rest on security-group rules.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub has_rules: bool,
    /// The Lease's count of restores of etcd, when this was written.
    #[serde(skip_serializing_if = "RewindCount::is_zero")]
    pub rewinds: RewindCount,
    /// The read that the condition `Serving` rests on.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub health: Option<HealthCount>,
    /// About when the quota will have served the change that waits for it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub expected_at: Option<Timestamp>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct GroupHoldings {
    /// Own targets that may be registered, though nothing else lists them. A target is here before
    /// its registration leaves, so that no later leader takes it for another's.
    #[serde(skip_serializing_if = "Targets::is_empty")]
    pub unconfirmed: Targets,
    /// Own targets that stay though they are unwanted, each with the UID of its pod or Service.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub kept: BTreeMap<Target, Option<Uid>>,
    /// Members that are not the binding's own.
    #[serde(skip_serializing_if = "Targets::is_empty")]
    pub foreign: Targets,
    /// Own members whose pod or node has ended, so that a pod which has the address now is not taken for theirs.
    #[serde(skip_serializing_if = "Targets::is_empty")]
    pub dead: Targets,
    /// The Service and the port that the group is served from.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub backend: Option<BackendName>,
    /// The ARN of the role with which the group is reached.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub role: Option<Box<str>>,
}

impl GroupHoldings {
    /// The other fields are not worth a write of their own.
    pub fn has_the_same_owners(&self, other: &Self) -> bool {
        (&self.unconfirmed, &self.kept, &self.foreign) == (&other.unconfirmed, &other.kept, &other.foreign)
    }
}

/// A binding's `serviceRef`, as `NAME:PORT`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct BackendName(pub Box<str>);

/// The group that a binding is moving to, or has just moved from. To a new leader it is as if under an open intent.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct SecondGroup {
    pub target_group: Arc<GroupInfo>,
    #[serde(flatten)]
    pub there: GroupHoldings,
}
