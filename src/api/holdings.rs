//! What a record says beyond its members: which targets are the binding's own, and where it is moving.
//!
//! This is an annotation of the record, since a CRD of an earlier release would drop new fields.
//! A group at rest needs none.

use std::{collections::BTreeMap, sync::Arc};

use serde::{Deserialize, Serialize};

use crate::model::{GroupInfo, Target, Targets, Uid};

pub const ANNOTATION: &str = "tgsync.dev/holdings";

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Holdings {
    /// In the group of `spec.targetGroup`.
    #[serde(flatten)]
    pub here: GroupHoldings,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub destination: Option<Destination>,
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
}

/// The group that a binding is moving to. To a new leader it is as if under an open intent.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Destination {
    pub target_group: Arc<GroupInfo>,
    /// It has taken over, and the old group is being emptied.
    pub has_taken_over: bool,
    #[serde(flatten)]
    pub there: GroupHoldings,
}
