//! Calls for the caller to make. Each job comes back with its reply, and says what that is for.

use std::time::Duration;

use crate::{
    aws::Call,
    cluster::requests::Notice,
    model::{Access, AccountId, Name, ObjectKey, Uid},
    schedule::{Slot, Ticket},
    sync::context::Role,
};

/// `None` is tgsync's own account.
pub type AccountKey = Option<AccountId>;

#[derive(Debug)]
pub struct AwsJob {
    pub call: Call,
    pub access: Access,
    /// The engine's role when it left, whose fence a write must pass.
    pub role: Role,
    pub timeout: Duration,
    pub(in crate::sync) purpose: Purpose,
    pub(in crate::sync) account: AccountKey,
    pub(in crate::sync) ticket: Ticket,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::IntoStaticStr)]
#[strum(serialize_all = "snake_case")]
pub enum Purpose {
    Change,
    Recovery,
    Check,
    Gate,
    FirstRead,
    Retry,
    Audit,
    Inventory,
    Networking,
    Probe,
}

#[derive(Debug)]
pub struct KubeJob {
    pub key: ObjectKey,
    /// Of the binding, or for a gate of the pod.
    pub uid: Uid,
    /// The engine's role when it left, whose fence a write must pass.
    pub role: Role,
    pub(in crate::sync) work: KubeWork,
}

#[derive(Debug)]
pub enum KubeWork {
    Task {
        task: KubeTask,
        /// The Events to publish if it succeeds.
        notices: Vec<Notice>,
        priority: Priority,
        slot: Slot,
    },
    Gate {
        pod: Name,
        slot: Slot,
    },
    /// Looks whether the binding that some gates name really does not exist.
    GateRelease,
}

/// Each has a pool of its own, so that none holds up another.
#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::EnumCount)]
pub enum Priority {
    /// Intents, ledgers and deletions.
    Urgent,
    Routine,
    Event,
}

/// The kinds of request about a binding. At most one of each is in flight.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, strum::EnumIter, strum::IntoStaticStr)]
#[strum(serialize_all = "snake_case")]
pub enum KubeTask {
    Finalizer,
    /// Looks whether the binding still exists.
    Binding,
    Snapshot,
    Ledger,
    Record,
    /// Empties LBC's checkpoint.
    Checkpoint,
    /// Writes the binding's own status.
    Status,
    Event,
}

impl KubeWork {
    /// Its name in metrics.
    pub fn label(&self) -> &'static str {
        match self {
            Self::Task { task, .. } => task.into(),
            Self::Gate { .. } | Self::GateRelease => "gate",
        }
    }
}
