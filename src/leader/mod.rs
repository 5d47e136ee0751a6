//! Leader election on a watched Lease, and the fence that stops a late leader from writing.

mod election;
mod fence;
mod lease;

pub use fence::{Fence, Leadership};
pub use lease::{Elector, Signals};
