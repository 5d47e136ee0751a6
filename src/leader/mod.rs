//! Leader election on a watched Lease, the fence that stops a late leader from writing, and
//! the watches on the Leases of other writers.

pub mod election;
pub mod elector;
mod fence;
pub mod installs;
pub mod lbc;
mod lease;

pub use election::Fitness;
pub use fence::{Fence, Leadership};
pub use lease::{LeaseTask, Signals};
