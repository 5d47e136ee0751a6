//! Pure decisions: which targets a group should have, and what it takes to get there.
//!
//! Nothing here does I/O or reads a clock.

mod desired;
mod diff;
mod fit;
mod instances;
mod members;
mod skip;
#[cfg(test)]
mod tests;

pub use desired::{Backend, Desired, Query, View, desired};
pub use diff::Diff;
pub use fit::{Permit, check_group, ignored, permit};
pub use instances::instances;
pub use members::Members;
pub use skip::{Pass, Skip, Verdict, is_behind, verdict};
