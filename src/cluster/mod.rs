//! Everything that touches the Kubernetes API, and the index that the watches fill.

pub mod binding;
mod connect;
mod error;
pub mod feeds;
#[cfg(test)]
pub mod fixtures;
pub mod index;
pub mod labels;
pub mod lease;
pub mod ledger;
pub mod namespace;
pub mod node;
pub mod objects;
pub mod pager;
pub mod pod;
mod proxy;
pub mod requests;
mod retry_after;
pub mod sleep;
mod table;
mod view;
pub mod watch;
pub mod webhooks;

pub use connect::{client, connect};
pub use error::Error;
pub use view::View;
