//! Everything that touches the Kubernetes API, and the index that the watches fill.

pub mod binding;
mod connect;
pub mod feeds;
#[cfg(test)]
pub mod fixtures;
pub mod index;
pub mod ledger;
pub mod node;
pub mod objects;
pub mod pod;
pub mod requests;
mod table;
pub mod watch;

pub use connect::connect;
