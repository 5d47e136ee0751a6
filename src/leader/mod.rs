//! Leader election on a watched Lease, and the fence that stops a late leader from writing.

pub mod election;
pub mod elector;
mod fence;
pub mod lbc;
mod lease;

pub use election::Fitness;
pub use fence::{Fence, Leadership};
pub use lease::{LeaseTask, Signals};
