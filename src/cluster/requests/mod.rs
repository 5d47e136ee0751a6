//! Single requests to the API server, as opposed to watches.
//!
//! The engine states what it wants as an `Ask`, and `send` hands each to the file that makes the request.

mod discovery;
mod events;
mod ledger;
mod protocol;
mod send;
mod slowness;
mod snapshot;
#[cfg(test)]
mod tests;
mod transport;
mod writes;

pub use protocol::{Answer, Ask, NodeChoice, Notice, NoticeReason, Snapshot, StatusChange};
pub use slowness::Slowness;
pub use transport::{FIELD_MANAGER, Requests, patch_params, path, post_params};
