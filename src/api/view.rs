//! What a replica thinks of its bindings, as the admin port serves it and the commands print it.
//!
//! Reasons are free text here, so that a command can read those of a later daemon.

use serde::{Deserialize, Serialize};

use crate::{
    api::record::ConditionStatus,
    config::Mode,
    model::{Arn, HealthCount, Name, Reason, Serving, ServingReason, Target, Timestamp},
};

/// `GET /v1/bindings`
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Overview {
    pub mode: Mode,
    pub leading: bool,
    /// What an operator should know about the whole replica.
    #[serde(default)]
    pub warnings: Vec<Box<str>>,
    pub bindings: Vec<BindingView>,
}

#[derive(
    Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, strum::IntoStaticStr, strum::EnumIter, strum::EnumCount,
)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum BindingState {
    Synced,
    Pending,
    Failed,
    Deleting,
    /// `assist` cannot handle it safely.
    LeftToLbc,
    Paused,
    /// No install has it in scope. Only a command can find that.
    Unserved,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct BindingView {
    pub namespace: Name,
    pub name: Name,
    pub state: BindingState,
    /// As in the `Ready` condition of its record.
    pub reason: Box<str>,
    pub message: Box<str>,
    pub target_group: Option<Arn>,
    pub wanted: usize,
    /// `None` until the group's members are known.
    pub registered: Option<usize>,
    /// What a sync would write now. Of the bindings that share a group, only one lists these.
    pub register: Vec<Target>,
    pub deregister: Vec<Target>,
    pub out_of_sync_seconds: Option<f64>,
    /// Why the brake keeps targets, while it does.
    pub brake: Option<Box<str>>,
    /// What stays until its replacement is healthy, and the way out.
    pub waiting: Option<Box<str>>,
    /// The targets that stay because they are not its own, and the ways out.
    pub foreign_targets: Option<Box<str>>,
    /// The second group that it holds during a move.
    pub second_group: Option<SecondGroupView>,
    pub last_pass: Option<LastPass>,
    /// `None` while nothing is known of that.
    pub serving: Option<ServingView>,
    /// About when the quota will have served the change that waits for it.
    pub expected_at: Option<Timestamp>,
}

/// As in the condition `Serving`.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ServingView {
    pub status: ConditionStatus,
    pub reason: Box<str>,
    pub message: Box<str>,
    #[serde(flatten)]
    pub count: Option<HealthCount>,
}

impl ServingView {
    /// `None` for a reason that only a later daemon has.
    pub fn known_reason(&self) -> Option<ServingReason> {
        self.reason.parse().ok()
    }
}

impl From<Serving> for ServingView {
    fn from(Serving { reason, message, count }: Serving) -> Self {
        Self { status: reason.is_serving().into(), reason: <&str>::from(reason).into(), message, count }
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct SecondGroupView {
    pub target_group: Arn,
    pub register: Vec<Target>,
    pub deregister: Vec<Target>,
}

impl BindingView {
    /// `None` for a reason that only a later daemon has.
    pub fn known_reason(&self) -> Option<Reason> {
        self.reason.parse().ok()
    }
}

/// The skip rule's latest decision, made at takeover and whenever the binding's inputs change.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct LastPass {
    pub at: Timestamp,
    pub skipped: bool,
    /// The label in `tgsync_skips_total` or `tgsync_passes_total`.
    pub reason: Box<str>,
    pub message: Box<str>,
}

/// `GET /v1/bindings/NAMESPACE/NAME`
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Explanation {
    #[serde(flatten)]
    pub binding: BindingView,
    pub candidates: Vec<Candidate>,
}

/// An endpoint or a node, or a member of the group that is neither.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Candidate {
    /// Of the pod or the node.
    pub name: Option<Name>,
    pub target: Option<Target>,
    pub wanted: bool,
    pub why: Box<str>,
}
