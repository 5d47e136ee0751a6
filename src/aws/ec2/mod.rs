//! The seven EC2 calls that tgsync makes, spoken directly: the SDK's EC2 crate is too heavy for so few.

mod client;
mod failure;
mod model;
#[cfg(test)]
mod properties;
#[cfg(test)]
pub mod tests;
mod transport;
mod xml;

pub use client::{Action, Client, Filter, MAX_FILTER_VALUES, Page};
pub use failure::{Code, Failure};
pub use model::{Described, GroupId, Instance, Interface, Protocol, Rule, SecurityGroup, Source, is_id};
