//! The engine: one state machine that turns events and replies into calls.
//!
//! It does no I/O and is handed the time. A standby does everything but make the calls for its
//! groups, so its plans and queues are ready at the moment that it takes over.
//!
//! Each part owns its state, changes it in methods that are named for events, and lends it to the
//! others to read. A part uses only those that are listed before it here. Start at `engine`, or
//! follow one change through them in `docs/architecture.md`.

// What every part uses.
mod context;

mod outbox;

mod worklist;

mod failures;

// What each group should hold, and what it does.
mod catalog;

mod lbc;

mod binding;

mod group;

// What follows from that.
mod rules;

mod waits;

mod problem;

mod kube;

mod pods;

mod dispatch;

mod evictions;

mod report;

mod engine;

#[cfg(test)]
mod tests;

pub use context::{Policy, Role};
pub use engine::{Engine, Input};
pub use evictions::{Eviction, Hold};
pub use outbox::{
    Action, AssistReason, AwsJob, Decision, Injection, KubeJob, Measurement, Outbox, Purpose, SyncedBy, Topic,
};
pub use pods::Lack;
pub use report::Report;
