//! Leader election on a watched Lease, the fence that stops a late leader from writing, and
//! the watches on the Leases of other writers.

pub mod election;
pub mod elector;
mod fence;
mod fitness;
pub mod former_self;
pub mod installs;
pub mod lbc;
mod lease;
mod rewinds;
mod timing;
mod write;

pub use fence::{Fence, Leadership};
pub use fitness::{Fitness, Impairment};
pub use lease::{LeaseNotes, LeaseTask, Signals};
